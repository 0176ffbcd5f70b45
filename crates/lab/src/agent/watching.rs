//! Watches one host's part of the server through a trial.

use std::thread;
use std::time::{Duration, Instant};

use corewise_host::{Steal, Watch};
use corewise_model::doubts::Doubt;
use corewise_model::measurement::{Measurement, Reading};
use corewise_model::placement::Plan;
use corewise_model::trial::{Load, Mishap, Purpose, TrialSpec};
use corewise_model::units::Share;
use corewise_stack::Running;
use corewise_telemetry::profiler::Attached;
use corewise_telemetry::{Pace, Recorder};

use super::talk::{Stopped, Talk};
use crate::protocol::{Attempt, Sight};

/// How often a trial is looked in on. Each look takes a little from the CPUs that are being measured.
const GLANCE: Duration = Duration::from_millis(100);
/// Of one CPU, for seeing that the server lives. With hundreds of workers to count, that is done less often.
const FOR_VIGIL: Share = Share(0.001);
/// A dying server's sockets close a moment before its end can be seen.
const DYING: Duration = Duration::from_millis(50);
/// The kernel counts CPU time in ticks of 10 ms, so less than this in a shorter trial can be chance.
const MOST_FOR_OTHERS: Share = Share(0.15);
const LONG_ENOUGH: Duration = Duration::from_millis(900);

pub struct Watching<'a> {
    pub plan: &'a Plan,
    pub watches: &'a [Watch],
    /// None unless corewise started the server.
    pub stack: Option<&'a mut Running>,
    pub talk: &'a Talk,
}

impl Watching<'_> {
    /// None if the trial is called off before it begins. The mishap is a crash.
    pub fn through(self, spec: &TrialSpec) -> Option<Attempt<Sight>> {
        let attached = spec.instrument.as_ref().map(|instrument| Attached::new(instrument, self.watches));
        let began = self.talk.ready()?;
        Some(self.from(began + *spec.warmup, spec, attached))
    }

    fn from(mut self, start: Instant, spec: &TrialSpec, mut attached: Option<Attached>) -> Attempt<Sight> {
        let mut stopped = None;
        self.attend(&mut stopped, Some(start), || ())?;
        attached.iter_mut().for_each(Attached::start);
        let (mut recorder, before) = (Recorder::start(self.watches, *spec.duration), Steal::sample(&self.plan.server));
        self.attend(&mut stopped, Some(start + *spec.duration), || recorder.glance())?;
        recorder.stop();
        let (after, is_long) = (Steal::sample(&self.plan.server), start.elapsed() >= LONG_ENOUGH);
        attached.iter_mut().for_each(Attached::stop);
        self.attend(&mut stopped, None, || ())?;
        if self.stack.is_some() && stopped.is_some_and(|stopped| stopped.had_failures) {
            thread::sleep(DYING);
        }
        self.crashed().map_or(Ok(()), Err)?;

        let hosts = Vec::from_iter((!self.plan.server.is_empty()).then(|| after.since(&before)));
        let mut measurement = Measurement { tiers: recorder.tier_use(), hosts, ..Measurement::default() };
        // A probe is over before the kernel's counters have moved.
        if spec.load != Load::OneOfEach {
            let replicas = self.plan.replicas.iter().map(|replica| replica.cpus.clone()).collect();
            measurement.telemetry = vec![recorder.finish(replicas, spec.purpose == Purpose::Inspect)];
        }
        // What a generator on its cores takes has a doubt of its own.
        let all = after.worked_since(&before).filter(|_| is_long && self.plan.shared.is_empty());
        let others = all.zip(measurement.server_cpu()).map(|(all, own)| Share(all.0.min(1.0) - own.0));
        let displaced = |share| Doubt::busy_cores(&self.plan.server, share);
        let unwatched = measurement.tiers.iter().find_map(|tier| match &tier.cpu {
            Reading::Unavailable(reason) => Some(Doubt::server_cpu_unavailable(reason)),
            Reading::Value(_) => None,
        });
        let doubts = others.filter(|&share| share > MOST_FOR_OTHERS).map(displaced).into_iter().chain(unwatched);
        let mut doubts: Vec<_> = doubts.collect();
        doubts.extend(attached.into_iter().flat_map(|attached| attached.finish(&mut measurement)));
        Ok(Sight { measurement, doubts, host_settings: Vec::new() })
    }

    /// Waits until a moment, or until the trial is `stopped`.
    fn attend(&mut self, stopped: &mut Option<Stopped>, until: Option<Instant>, mut look: impl FnMut()) -> Attempt<()> {
        let left = || until.map_or(GLANCE, |until| until.saturating_duration_since(Instant::now()));
        let mut vigil = Pace::new(FOR_VIGIL, Duration::ZERO);
        while stopped.is_none() && !left().is_zero() {
            if vigil.is_due() {
                vigil.spend(|| self.crashed()).map_or(Ok(()), Err)?;
            }
            look();
            *stopped = self.talk.pause(GLANCE.min(left())).err();
        }
        Ok(())
    }

    /// Also pins the workers that are new.
    fn crashed(&mut self) -> Option<Mishap> {
        self.stack.as_mut()?.crashed()
    }
}
