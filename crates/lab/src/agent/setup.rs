//! Keeps the set-up that all users share up to date. In each trial one generator runs it, and the controller passes what
//! it gives on to the others.

use std::io;
use std::time::{Duration, Instant};

use corewise_load::GeneratorJob;
use corewise_model::failure::{Failure, Halt};
use corewise_model::measurement::Measurement;
use corewise_workload::setup::store::SetupVersion;

use super::channel::ControlChannel;
use crate::protocol::{Slot, Update};

/// After a failure or a status that asks for it, it runs again no sooner than this.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct SetupSchedule {
    /// What the controller knows, and when that run of the set-up was first seen.
    known: (SetupVersion, Option<Instant>),
    /// Whether the controller has forgotten that, as it does when the target is stopped.
    is_forgotten: bool,
    /// When it last failed or ran because a status asked for it.
    last_retry: Option<Instant>,
    /// What its runs add to the present trial's measurement.
    pub measured: Measurement,
}

impl SetupSchedule {
    /// The schedule for the same server, when that is a target again.
    pub fn resumed(self) -> Self {
        Self { is_forgotten: true, ..self }
    }

    /// Exchanges the set-up's state with the other generators. The one that can `run` it does so if that is due.
    pub fn review(
        &mut self,
        job: &GeneratorJob,
        slot: Slot,
        run: Option<impl FnOnce() -> io::Result<Measurement>>,
        channel: &ControlChannel,
    ) -> io::Result<()> {
        if job.workload.setup.is_empty() {
            return Ok(());
        }
        self.receive(job, slot, channel);
        let SetupVersion { runs, is_stale } = job.setups.version();
        let has_expired = job.workload.setup.every.zip(self.known.1).is_some_and(|(every, at)| at.elapsed() >= *every);
        let may_retry = self.last_retry.is_none_or(|at| at.elapsed() >= RETRY_INTERVAL);
        let is_due = if runs == 0 { self.measured.halt.is_none() } else { may_retry && (is_stale || has_expired) };
        if let Some(run) = run.filter(|_| is_due) {
            let Measurement { setup_requests, transcript, failures, halt, .. } = run()?;
            self.last_retry = (is_stale || !failures.is_empty()).then(Instant::now);
            // Once it has worked, the requests go on with what it gave, and fail if that is no longer accepted.
            let mut failures =
                Vec::from_iter(failures.into_iter().map(|it| Failure { class: "set-up".to_owned(), ..it }));
            let halt = halt.or_else(|| failures.pop_if(|_| runs == 0).map(Halt::SetupFailed));
            self.measured.merge(Measurement { setup_requests, transcript, failures, halt, ..Measurement::default() });
        }
        if std::mem::take(&mut self.is_forgotten) || job.setups.version() > self.known.0 {
            let state = job.setups.state();
            self.note(state.version);
            channel.update(Update::Setup(slot, state.into()));
        }
        Ok(())
    }

    /// Takes what the other generators have said.
    pub fn receive(&mut self, job: &GeneratorJob, slot: Slot, channel: &ControlChannel) {
        if let Some(state) = channel.take_setup(slot) {
            self.note(state.version);
            job.setups.merge(state);
        }
    }

    fn note(&mut self, version: SetupVersion) {
        let (known, since) = self.known;
        self.known = (known.max(version), if version.runs > known.runs { Some(Instant::now()) } else { since });
    }
}
