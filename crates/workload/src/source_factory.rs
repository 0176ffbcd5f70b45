//! Prepares a workload once for all event loops, and creates each loop's request source.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use corewise_model::failure::FailureCause;
use corewise_model::load::Load;
use corewise_model::recording::Fidelity;
use corewise_model::text::BadInput;

use crate::browsing::{Browsing, Navigator};
use crate::mix::RequestMix;
use crate::pick::{ENTRIES, Pick, Picker};
use crate::prepared_step::{PreparedStep, TrialContext};
use crate::recording::Playlist;
use crate::recording::replayer::{ReplayParams, Replayer};
use crate::request::{EncodedRequest, Origin};
use crate::schedule::{LoadShare, Schedule};
use crate::sequences::Sequences;
use crate::source::{Completion, EndEffects, ScheduledRequest, Source};
use crate::values::ValueGenerator;
use crate::visitors::{VisitLoad, Visitors};
use crate::{PAGE, Requests, Traffic, Visits, Workload};

pub struct SourceFactory<'a> {
    workload: &'a Workload,
    steps: Arc<[PreparedStep]>,
    values: ValueGenerator,
    traffic: PreparedTraffic<'a>,
    /// How many requests or visits a probe makes.
    probe_count: usize,
}

enum PreparedTraffic<'a> {
    Requests(Picker),
    Visits { visits: &'a Visits, navigator: Navigator, page_class: usize },
    Recorded { playlist: &'a Playlist, origin: Origin<'a>, segment: Option<usize> },
}

impl Workload {
    /// Of the `load`, it matters here only whether it is a probe. `segment` is the part of a recording to replay.
    pub fn source_factory<'a>(
        &'a self,
        origin: Origin<'a>,
        sequences: &Sequences,
        load: Load,
        segment: Option<usize>,
    ) -> Result<SourceFactory<'a>, BadInput> {
        let classes: HashMap<_, _> = self.classes().into_iter().map(|class| class.name).zip(0..).collect();
        let is_probe = load == Load::OneOfEach;
        let Self { template, expect_status, .. } = self;
        let context = TrialContext { classes: &classes, template, expect_status, origin, is_probe };
        let mut steps =
            self.steps().iter().map(|step| PreparedStep::new(step, &context)).collect::<Result<Vec<_>, _>>()?;
        // A probe sends the first entry of a list, or its first session.
        if let Traffic::Requests(Requests { pick: Pick::InTurn, .. })
        | Traffic::Visits(Visits { browsing: Browsing::Scripts { pick: Pick::InTurn, .. }, .. }) = self.traffic
            && is_probe
            && steps.len() > 1
        {
            sequences.use_first(ENTRIES);
        }
        let (traffic, probe_count) = match &self.traffic {
            Traffic::Requests(_) if is_probe => {
                steps.sort_by_key(|step| step.class);
                steps.dedup_by_key(|step| step.class);
                (PreparedTraffic::Requests(Picker::from_first(steps.len())), steps.len())
            }
            Traffic::Requests(requests) => {
                (PreparedTraffic::Requests(requests.pick.picker(steps.len(), sequences)?), 0)
            }
            Traffic::Recorded(playlist) => (PreparedTraffic::Recorded { playlist, origin, segment }, 0),
            Traffic::Visits(visits) => {
                let scripts = if is_probe { visits.browsing.probe() } else { Vec::new() };
                let navigator = match is_probe {
                    true => Navigator::through(&scripts),
                    false => Navigator::new(&visits.browsing, sequences)?,
                };
                let page_class = classes.get(PAGE).copied().unwrap_or_default();
                (PreparedTraffic::Visits { visits, navigator, page_class }, scripts.len())
            }
        };
        let values = ValueGenerator::new(&self.variables, sequences);
        Ok(SourceFactory { workload: self, steps: steps.into(), values, traffic, probe_count })
    }
}

impl SourceFactory<'_> {
    pub fn source(&self, load: Load, share: LoadShare, seed: u64) -> Result<AnySource, BadInput> {
        let (steps, arrivals) = (self.steps.clone(), self.workload.arrivals);
        let (values, mut random) = (self.values.clone(), share.random(seed));
        Ok(AnySource(match &self.traffic {
            PreparedTraffic::Requests(picker) => {
                let schedule = Schedule::new(load, arrivals, self.probe_count, share, &mut random);
                SourceKind::RequestMix(RequestMix::new(steps, picker.clone(), values, schedule, random))
            }
            PreparedTraffic::Visits { visits, navigator, page_class } => {
                let visit_load =
                    VisitLoad { visits, load, arrivals, share, probe_count: self.probe_count, page_class: *page_class };
                SourceKind::Visitors(Visitors::new(&visit_load, steps, navigator.clone(), values, random)?)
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
        let (arrivals, mut random) = (self.workload.arrivals, share.random(seed));
        match (source, &self.traffic) {
            (SourceKind::RequestMix(mix), _) => {
                mix.set_schedule(Schedule::new(load, arrivals, self.probe_count, share, &mut random), random);
            }
            (SourceKind::Visitors(visitors), &PreparedTraffic::Visits { visits, page_class, .. }) => {
                let visit_load = VisitLoad { visits, load, arrivals, share, probe_count: self.probe_count, page_class };
                return visitors.set_load(&visit_load, random);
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

enum SourceKind {
    RequestMix(RequestMix),
    Visitors(Visitors),
    Replayer(Box<Replayer>),
}

macro_rules! delegate {
    ($any:expr, $source:ident => $call:expr) => {
        match $any {
            SourceKind::RequestMix($source) => $call,
            SourceKind::Visitors($source) => $call,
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

    fn fast_forward(&mut self, latency: Duration) -> bool {
        delegate!(&mut self.0, source => source.fast_forward(latency))
    }

    fn end_turn(&mut self, end: Duration, now: Duration) {
        delegate!(&mut self.0, source => source.end_turn(end, now));
    }

    fn finish(&mut self) -> io::Result<Option<Fidelity>> {
        delegate!(&mut self.0, source => source.finish())
    }
}
