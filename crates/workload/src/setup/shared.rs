//! The request source that runs the shared set-up once, and publishes what it has captured.

use std::time::Duration;

use corewise_model::failure::{FailureCause, Halt};
use rand_pcg::Pcg64Mcg;

use crate::exchange::Exchanges;
use crate::request::EncodedRequest;
use crate::session::Session;
use crate::source::{Completion, EndEffects, Inspection, ScheduledRequest, Source};

pub struct SharedSetupRun {
    exchanges: Exchanges,
    session: Session,
    /// How often the set-up has succeeded before.
    runs: u64,
    step: usize,
    /// None while a request is in flight, and at the end.
    next: Option<Duration>,
    random: Pcg64Mcg,
}

impl SharedSetupRun {
    /// A run after the first begins at the step `again_from`, with the values and cookies of the last.
    pub fn new(exchanges: Exchanges, again_from: usize, random: Pcg64Mcg) -> Self {
        let mut last = Default::default();
        exchanges.setups.update(&mut last);
        let (runs, session) = (last.0, Session::clone(&last.1));
        let step = if runs == 0 { 0 } else { again_from };
        Self { exchanges, session, runs, step, next: Some(Duration::ZERO), random }
    }
}

impl Source for SharedSetupRun {
    fn next_time(&self, end: Duration) -> Option<Duration> {
        self.next.filter(|&time| time < end)
    }

    fn take(&mut self, now: Duration, _: Duration) -> Option<ScheduledRequest> {
        self.next.take()?;
        let id = self.exchanges.begin(self.step, &mut self.session, &mut self.random)?;
        Some(ScheduledRequest { is_setup: true, ..ScheduledRequest::new(now, 0, None, 0, id) })
    }

    fn encoded(&self, request: &ScheduledRequest) -> &EncodedRequest {
        self.exchanges.encoded(request.id)
    }

    fn describe(&self, request: &ScheduledRequest) -> String {
        self.exchanges.step_of(request.id).describe()
    }

    fn header(&mut self, request: &ScheduledRequest, name: &str, value: &[u8]) {
        self.exchanges.header(request.id, Some(&mut self.session), name, value);
    }

    fn content(&mut self, request: &ScheduledRequest, bytes: &[u8]) {
        self.exchanges.content(request.id, bytes);
    }

    fn redirect(&mut self, request: &ScheduledRequest, status: u16) -> bool {
        self.exchanges.redirect(request.id, status, &self.session)
    }

    fn check(&mut self, request: &ScheduledRequest, status: u16) -> Result<(), FailureCause> {
        self.exchanges.check(request.id, status, &mut self.session, &mut self.random)
    }

    fn inspect(&self, request: &ScheduledRequest, status: Option<u16>) -> Inspection {
        self.exchanges.inspect(request.id, status, &self.session)
    }

    fn ended(&mut self, request: &ScheduledRequest, now: Duration, completion: Completion) -> EndEffects {
        self.exchanges.end(request.id);
        self.step += 1;
        match completion {
            Completion::Ok if self.step < self.exchanges.steps.len() => self.next = Some(now),
            Completion::Ok => self.exchanges.setups.publish(self.runs + 1, std::mem::take(&mut self.session)),
            _ => {}
        }
        EndEffects::default()
    }

    fn halt(&self) -> Option<&Halt> {
        self.exchanges.halt.as_ref()
    }

    fn end_turn(&mut self, _: Duration, _: Duration) {}
}
