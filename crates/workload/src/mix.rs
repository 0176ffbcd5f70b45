//! The request source for independent requests. Static ones are sent from bytes that were built once.

use std::sync::Arc;
use std::time::Duration;

use corewise_model::failure::FailureCause;
use rand_pcg::Pcg64Mcg;

use crate::cookies::CookieJar;
use crate::exchange::Exchanges;
use crate::pick::Picker;
use crate::prepared_step::PreparedStep;
use crate::request::EncodedRequest;
use crate::schedule::Schedule;
use crate::source::{Completion, EndEffects, ScheduledRequest, Source};
use crate::values::{Bindings, ValueGenerator};

/// A request's id is the index of a static step, or else the number of steps plus the id of an exchange.
pub struct RequestMix {
    steps: Arc<[PreparedStep]>,
    picker: Picker,
    schedule: Schedule,
    random: Pcg64Mcg,
    values: ValueGenerator,
    bindings: Bindings,
    exchanges: Exchanges,
}

impl RequestMix {
    pub fn new(
        steps: Arc<[PreparedStep]>,
        picker: Picker,
        values: ValueGenerator,
        schedule: Schedule,
        random: Pcg64Mcg,
    ) -> Self {
        Self { steps, picker, schedule, random, values, bindings: Bindings::default(), exchanges: Exchanges::default() }
    }

    pub fn set_schedule(&mut self, schedule: Schedule, random: Pcg64Mcg) {
        (self.schedule, self.random) = (schedule, random);
    }

    #[inline]
    fn exchange(&self, request: &ScheduledRequest) -> Option<usize> {
        request.id.checked_sub(self.steps.len())
    }

    fn begin_exchange(&mut self, step: usize) -> usize {
        self.bindings.clear();
        self.values.draw(&mut self.bindings, &self.steps[step].variables, &mut self.random);
        self.steps.len() + self.exchanges.begin(&self.steps, step, &self.values, &self.bindings, &CookieJar::default())
    }
}

impl Source for RequestMix {
    #[inline]
    fn next_time(&self, end: Duration) -> Option<Duration> {
        self.schedule.next_time().filter(|&scheduled_at| scheduled_at < end)
    }

    #[inline]
    fn take(&mut self, now: Duration, _: Duration) -> Option<ScheduledRequest> {
        let scheduled_at = self.schedule.take(now, &mut self.random)?;
        let step = self.picker.next(&mut self.random);
        let PreparedStep { class, per_mb_class, is_static, .. } = self.steps[step];
        let id = if is_static { step } else { self.begin_exchange(step) };
        Some(ScheduledRequest::new(scheduled_at, class, per_mb_class, 0, id))
    }

    #[inline]
    fn encoded(&self, request: &ScheduledRequest) -> &EncodedRequest {
        match self.exchange(request) {
            None => &self.steps[request.id].encoded,
            Some(id) => &self.exchanges.get(id).encoded,
        }
    }

    fn describe(&self, request: &ScheduledRequest) -> String {
        self.steps[self.exchange(request).map_or(request.id, |id| self.exchanges.get(id).step)].describe()
    }

    fn reads_headers(&self) -> bool {
        false
    }

    #[inline]
    fn header(&mut self, _: &ScheduledRequest, _: &str, _: &[u8]) {}

    #[inline]
    fn content(&mut self, request: &ScheduledRequest, bytes: &[u8]) {
        if let Some(id) = self.exchange(request) {
            self.exchanges.append_body(id, bytes);
        }
    }

    #[inline]
    fn check(&mut self, request: &ScheduledRequest, status: u16) -> Result<(), FailureCause> {
        match self.exchange(request).map(|id| self.exchanges.get(id)) {
            None => self.steps[request.id].check_status(status),
            Some(exchange) => exchange.check(&self.steps[exchange.step], status),
        }
    }

    #[inline]
    fn ended(&mut self, request: &ScheduledRequest, now: Duration, _: Completion) -> EndEffects {
        if let Some(id) = self.exchange(request) {
            self.exchanges.end(id);
        }
        self.schedule.request_ended(now);
        EndEffects::default()
    }

    fn end_turn(&mut self, end: Duration, _: Duration) {
        self.schedule.end_turn(end);
    }
}
