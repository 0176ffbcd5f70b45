//! The request source for independent requests. Static ones are sent from bytes that were built once.

use std::time::Duration;

use corewise_model::failure::{FailureCause, Halt};
use rand_pcg::Pcg64Mcg;

use crate::exchange::Exchanges;
use crate::pick::Picker;
use crate::prepared_step::PreparedStep;
use crate::request::EncodedRequest;
use crate::schedule::Schedule;
use crate::session::Session;
use crate::source::{Completion, EndEffects, Inspection, ScheduledRequest, Source};

/// A request's id is the index of a static step, or else the number of steps plus the id of an exchange.
pub struct RequestMix {
    exchanges: Exchanges,
    picker: Picker,
    schedule: Schedule,
    random: Pcg64Mcg,
    /// The values and cookies of each exchange, by its id.
    sessions: Vec<Session>,
    reads_headers: bool,
}

impl RequestMix {
    pub fn new(exchanges: Exchanges, picker: Picker, schedule: Schedule, random: Pcg64Mcg) -> Self {
        let reads_headers = exchanges.steps.iter().any(|step| step.reads_headers);
        Self { exchanges, picker, schedule, random, sessions: Vec::new(), reads_headers }
    }

    pub fn set_schedule(&mut self, schedule: Schedule, random: Pcg64Mcg) {
        (self.schedule, self.random) = (schedule, random);
    }

    #[inline]
    fn exchange(&self, request: &ScheduledRequest) -> Option<usize> {
        request.id.checked_sub(self.exchanges.steps.len())
    }

    fn begin_exchange(&mut self, step: usize) -> Option<usize> {
        let id = self.exchanges.next_id();
        self.sessions.resize_with(self.sessions.len().max(id + 1), Session::default);
        self.sessions[id].clear();
        Some(self.exchanges.steps.len() + self.exchanges.begin(step, &mut self.sessions[id], &mut self.random)?)
    }
}

impl Source for RequestMix {
    #[inline]
    fn next_time(&self, end: Duration) -> Option<Duration> {
        self.schedule.next_time().filter(|&scheduled_at| scheduled_at < end && self.exchanges.halt.is_none())
    }

    #[inline]
    fn take(&mut self, now: Duration, _: Duration) -> Option<ScheduledRequest> {
        let scheduled_at = self.schedule.take(now, &mut self.random)?;
        let step = self.picker.next(&mut self.random);
        let PreparedStep { class, per_mb_class, is_static, .. } = self.exchanges.steps[step];
        let id = if is_static { step } else { self.begin_exchange(step)? };
        Some(ScheduledRequest::new(scheduled_at, class, per_mb_class, 0, id))
    }

    #[inline]
    fn encoded(&self, request: &ScheduledRequest) -> &EncodedRequest {
        match self.exchange(request) {
            None => &self.exchanges.steps[request.id].encoded,
            Some(id) => self.exchanges.encoded(id),
        }
    }

    fn describe(&self, request: &ScheduledRequest) -> String {
        self.exchange(request)
            .map_or_else(|| &self.exchanges.steps[request.id], |id| self.exchanges.step_of(id))
            .describe()
    }

    fn reads_headers(&self) -> bool {
        self.reads_headers
    }

    #[inline]
    fn header(&mut self, request: &ScheduledRequest, name: &str, value: &[u8]) {
        if let Some(id) = self.exchange(request) {
            // A cookie matters only to the redirects of the same request.
            let session = self.exchanges.step_of(id).follows_redirects.then_some(&mut self.sessions[id]);
            self.exchanges.header(id, session, name, value);
        }
    }

    #[inline]
    fn content(&mut self, request: &ScheduledRequest, bytes: &[u8]) {
        if let Some(id) = self.exchange(request) {
            self.exchanges.content(id, bytes);
        }
    }

    fn redirect(&mut self, request: &ScheduledRequest, status: u16) -> bool {
        self.exchange(request).is_some_and(|id| self.exchanges.redirect(id, status, &self.sessions[id]))
    }

    #[inline]
    fn check(&mut self, request: &ScheduledRequest, status: u16) -> Result<(), FailureCause> {
        match self.exchange(request) {
            None => self.exchanges.steps[request.id].check_status(status),
            Some(id) => self.exchanges.check(id, status, &mut self.sessions[id], &mut self.random),
        }
    }

    fn inspect(&self, request: &ScheduledRequest, status: Option<u16>) -> Inspection {
        self.exchange(request).map(|id| self.exchanges.inspect(id, status, &self.sessions[id])).unwrap_or_default()
    }

    #[inline]
    fn ended(&mut self, request: &ScheduledRequest, now: Duration, _: Completion) -> EndEffects {
        if let Some(id) = self.exchange(request) {
            self.exchanges.end(id);
        }
        self.schedule.request_ended(now);
        EndEffects::default()
    }

    fn halt(&self) -> Option<&Halt> {
        self.exchanges.halt.as_ref()
    }

    fn end_turn(&mut self, end: Duration, _: Duration) {
        self.schedule.end_turn(end);
    }
}
