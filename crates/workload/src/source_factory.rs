//! Prepares a workload once for all event loops, and creates each loop's request source.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use corewise_model::classes::PAGE;
use corewise_model::failure::{FailureCause, Halt};
use corewise_model::load::Load;
use corewise_model::load_profile::LoadProfile;
use corewise_model::recording::Fidelity;
use corewise_model::text::BadInput;
use corewise_model::trial::{Mix, TrialPurpose, TrialSpec};
use rand_pcg::Pcg64Mcg;

use crate::browsing::{Browsing, Navigator};
use crate::exchange::Exchanges;
use crate::mix::RequestMix;
use crate::pick::{ENTRIES, Pick, Picker};
use crate::prepared_step::{PreparedStep, TrialContext};
use crate::protocol::Protocol;
use crate::recording::Playlist;
use crate::recording::replayer::{ReplayParams, Replayer};
use crate::request::{EncodedRequest, Origin};
use crate::schedule::{LoadShare, Schedule};
use crate::sequences::Sequences;
use crate::session::Session;
use crate::setup::shared::SharedSetupRun;
use crate::setup::store::SetupStore;
use crate::source::{Completion, EndEffects, Inspection, Preparation, ScheduledRequest, Source};
use crate::values::ValueGenerator;
use crate::visitors::{VisitLoad, Visitors};
use crate::{Requests, Traffic, Visits, Workload};

/// A probe with a transcript sends at most so many requests or visits.
const MAX_TRANSCRIBED: usize = 1000;

pub struct SourceFactory<'a> {
    workload: &'a Workload,
    steps: Arc<[PreparedStep]>,
    values: ValueGenerator,
    setups: Arc<SetupStore>,
    traffic: PreparedTraffic<'a>,
    /// The stages of the load, from the start of its warm-up.
    profile: Option<Arc<LoadProfile>>,
    /// How many requests or visits a probe makes.
    probe_count: usize,
}

enum PreparedTraffic<'a> {
    SharedSetup,
    Requests(Picker),
    Visits { visits: &'a Visits, navigator: Navigator, page_class: usize },
    Recorded { playlist: &'a Playlist, origin: Origin<'a>, segment: Option<usize> },
}

impl Workload {
    /// For the trial `spec`, and any that continue it.
    pub fn source_factory<'a>(
        &'a self,
        origin: Origin<'a>,
        sequences: &Sequences,
        setups: Arc<SetupStore>,
        spec: &TrialSpec,
    ) -> Result<SourceFactory<'a>, BadInput> {
        let classes: HashMap<_, _> = self.classes().into_iter().map(|class| class.name).zip(0..).collect();
        let (is_setup, is_probe) = (spec.purpose == TrialPurpose::Setup, spec.load == Load::OneOfEach);
        let context = TrialContext {
            classes: &classes,
            template: &self.template,
            expect_status: &self.expect_status,
            origin,
            protocol: if is_setup && matches!(self.protocol, Protocol::WebSocket(_)) {
                &Protocol::Http
            } else {
                &self.protocol
            },
            is_probe,
            has_transcript: spec.has_transcript,
            has_shared_setup: !self.setup.is_empty(),
            setup_statuses: if is_setup { &[] } else { &self.setup_again },
        };
        let steps = if is_setup { self.setup.steps[..].into() } else { self.steps() };
        let mut steps = steps.iter().map(|step| PreparedStep::new(step, &context)).collect::<Result<Vec<_>, _>>()?;
        // A probe sends the first entry of a list, or its first session.
        if let Traffic::Requests(Requests { pick: Pick::InTurn, .. })
        | Traffic::Visits(Visits { browsing: Browsing::Scripts { pick: Pick::InTurn, .. }, .. }) = self.traffic
            && is_probe
            && steps.len() > 1
        {
            sequences.use_first(ENTRIES);
        }
        let narrowed = match &spec.mix {
            Some(Mix::Mostly(class)) => self.narrowed_to(class),
            _ => None,
        };
        let (traffic, probe_count) = match &self.traffic {
            _ if is_setup => (PreparedTraffic::SharedSetup, 0),
            Traffic::Requests(_) if is_probe => {
                if spec.has_transcript {
                    steps.truncate(MAX_TRANSCRIBED);
                } else {
                    steps.sort_by_key(|step| step.class);
                    steps.dedup_by_key(|step| step.class);
                }
                (PreparedTraffic::Requests(Picker::from_first(steps.len())), steps.len())
            }
            Traffic::Requests(requests) => {
                let pick =
                    if let Some(Traffic::Requests(narrowed)) = &narrowed { &narrowed.pick } else { &requests.pick };
                (PreparedTraffic::Requests(pick.picker(steps.len(), sequences)?), 0)
            }
            Traffic::Recorded(playlist) => (PreparedTraffic::Recorded { playlist, origin, segment: spec.segment }, 0),
            Traffic::Visits(visits) => {
                let mut scripts = if is_probe { visits.browsing.probe(spec.has_transcript) } else { Vec::new() };
                scripts.truncate(if spec.has_transcript { MAX_TRANSCRIBED } else { usize::MAX });
                let navigator = match &narrowed {
                    _ if is_probe => Navigator::through(&scripts),
                    Some(Traffic::Visits(narrowed)) => Navigator::new(&narrowed.browsing, sequences)?,
                    _ => Navigator::new(&visits.browsing, sequences)?,
                };
                let page_class = classes.get(PAGE).copied().unwrap_or_default();
                (PreparedTraffic::Visits { visits, navigator, page_class }, scripts.len())
            }
        };
        let values = ValueGenerator::new(&self.variables, sequences);
        let profile = spec.profile.as_ref().map(|profile| profile.after(spec.warmup).into());
        Ok(SourceFactory { workload: self, steps: steps.into(), values, setups, traffic, profile, probe_count })
    }
}

impl SourceFactory<'_> {
    fn schedule(&self, load: Load, share: LoadShare, random: &mut Pcg64Mcg) -> Schedule {
        Schedule::new(load, self.workload.arrivals, self.probe_count, share, random).following(self.profile.as_ref())
    }

    fn visit_load<'a>(&'a self, visits: &'a Visits, page_class: usize, load: Load, share: LoadShare) -> VisitLoad<'a> {
        let (profile, arrivals, probe_count) = (self.profile.as_ref(), self.workload.arrivals, self.probe_count);
        VisitLoad { visits, load, profile, arrivals, share, probe_count, page_class }
    }

    fn exchanges(&self) -> Exchanges {
        Exchanges::new(self.steps.clone(), self.values.for_another_loop(), self.setups.clone())
    }

    /// The first step's request, each time with new values. Each opens a WebSocket before the load begins.
    pub fn upgrade_requests(&self, share: LoadShare, seed: u64) -> impl Iterator<Item = Vec<u8>> + use<> {
        let (mut exchanges, mut random) = (self.exchanges(), share.random(!seed));
        std::iter::from_fn(move || {
            exchanges.steps.first()?;
            let id = exchanges.begin(0, &mut Session::default(), &mut random)?;
            let request = exchanges.encoded(id).bytes.clone();
            exchanges.end(id);
            Some(request)
        })
    }

    pub fn source(&self, load: Load, share: LoadShare, seed: u64) -> Result<AnySource, BadInput> {
        let exchanges = self.exchanges();
        let mut random = share.random(seed);
        Ok(AnySource(match &self.traffic {
            PreparedTraffic::SharedSetup => {
                SourceKind::SharedSetup(SharedSetupRun::new(exchanges, self.workload.setup.again_from, random).into())
            }
            PreparedTraffic::Requests(picker) => {
                let schedule = self.schedule(load, share, &mut random);
                SourceKind::RequestMix(RequestMix::new(exchanges, picker.clone(), schedule, random))
            }
            PreparedTraffic::Visits { visits, navigator, page_class } => {
                let visit_load = self.visit_load(visits, *page_class, load, share);
                SourceKind::Visitors(Visitors::new(&visit_load, exchanges, navigator.clone(), random)?.into())
            }
            &PreparedTraffic::Recorded { playlist, origin, segment } => {
                let params = ReplayParams { workload: self.workload, origin, segment, load, share, seed };
                SourceKind::Replayer(Replayer::new(playlist, &params).map_err(unreadable)?.into())
            }
        }))
    }

    /// Gives one of its sources the load and seed of the next trial. Returns the clients that are no longer needed.
    pub fn set_load(
        &self,
        AnySource(source): &mut AnySource,
        load: Load,
        share: LoadShare,
        seed: u64,
    ) -> Result<Vec<usize>, BadInput> {
        let mut random = share.random(seed);
        match (source, &self.traffic) {
            (SourceKind::RequestMix(mix), _) => {
                mix.set_schedule(self.schedule(load, share, &mut random), random);
            }
            (SourceKind::Visitors(visitors), &PreparedTraffic::Visits { visits, page_class, .. }) => {
                return visitors.set_load(&self.visit_load(visits, page_class, load, share), random);
            }
            (SourceKind::Replayer(replayer), &PreparedTraffic::Recorded { playlist, origin, segment }) => {
                let params = ReplayParams { workload: self.workload, origin, segment, load, share, seed };
                replayer.set_load(playlist, &params).map_err(unreadable)?;
            }
            _ => return Err(BadInput("the source belongs to another workload".to_owned())),
        }
        Ok(Vec::new())
    }
}

fn unreadable(error: io::Error) -> BadInput {
    BadInput(format!("cannot read the recording: {error}"))
}

/// Any kind of request source. It is an enum and not a trait object, so that the event loop can inline its methods.
pub struct AnySource(SourceKind);

#[allow(clippy::large_enum_variant, reason = "the kind with the highest rates is reached without a pointer")]
enum SourceKind {
    RequestMix(RequestMix),
    Visitors(Box<Visitors>),
    SharedSetup(Box<SharedSetupRun>),
    Replayer(Box<Replayer>),
}

macro_rules! delegate {
    ($any:expr, $source:ident => $call:expr) => {
        match $any {
            SourceKind::RequestMix($source) => $call,
            SourceKind::Visitors($source) => $call,
            SourceKind::SharedSetup($source) => $call,
            SourceKind::Replayer($source) => $call,
        }
    };
}

impl Source for AnySource {
    #[inline]
    fn next_time(&self, end: Duration) -> Option<Duration> {
        delegate!(&self.0, source => source.next_time(end))
    }

    #[inline]
    fn take(&mut self, now: Duration, end: Duration) -> Option<ScheduledRequest> {
        delegate!(&mut self.0, source => source.take(now, end))
    }

    #[inline]
    fn encoded(&self, request: &ScheduledRequest) -> &EncodedRequest {
        delegate!(&self.0, source => source.encoded(request))
    }

    fn describe(&self, request: &ScheduledRequest) -> String {
        delegate!(&self.0, source => source.describe(request))
    }

    #[inline]
    fn reads_headers(&self) -> bool {
        delegate!(&self.0, source => source.reads_headers())
    }

    #[inline]
    fn header(&mut self, request: &ScheduledRequest, name: &str, value: &[u8]) {
        delegate!(&mut self.0, source => source.header(request, name, value));
    }

    #[inline]
    fn content(&mut self, request: &ScheduledRequest, bytes: &[u8]) {
        delegate!(&mut self.0, source => source.content(request, bytes));
    }

    #[inline]
    fn discarded(&mut self, request: &ScheduledRequest, count: usize) {
        delegate!(&mut self.0, source => source.discarded(request, count));
    }

    #[inline]
    fn check(&mut self, request: &ScheduledRequest, status: u16) -> Result<(), FailureCause> {
        delegate!(&mut self.0, source => source.check(request, status))
    }

    #[inline]
    fn ended(&mut self, request: &ScheduledRequest, now: Duration, completion: Completion) -> EndEffects {
        delegate!(&mut self.0, source => source.ended(request, now, completion))
    }

    fn redirect(&mut self, request: &ScheduledRequest, status: u16) -> bool {
        delegate!(&mut self.0, source => source.redirect(request, status))
    }

    fn inspect(&self, request: &ScheduledRequest, status: Option<u16>) -> Inspection {
        delegate!(&self.0, source => source.inspect(request, status))
    }

    fn halt(&self) -> Option<&Halt> {
        delegate!(&self.0, source => source.halt())
    }

    fn prepare(&mut self, preparation: Preparation, latency: Duration) -> bool {
        delegate!(&mut self.0, source => source.prepare(preparation, latency))
    }

    fn end_turn(&mut self, end: Duration, now: Duration) {
        delegate!(&mut self.0, source => source.end_turn(end, now));
    }

    fn finish(&mut self) -> io::Result<Option<Fidelity>> {
        delegate!(&mut self.0, source => source.finish())
    }
}
