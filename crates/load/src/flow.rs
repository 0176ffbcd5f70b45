//! Feeds a trial's [`FlowRecorder`] from the requests of one event loop, over all the trial's turns.

use std::ops::Range;
use std::time::Duration;

use corewise_model::flow::{Flow, FlowRecorder, FlowSpec, level_of};
use corewise_model::tally::RequestOutcome;
use corewise_workload::Class;
use corewise_workload::source::{Activity, NextMove, ScheduledRequest};

/// Marks a client that was already waiting when this turn began, in place of the level that it found. All such clients enter
/// at once, so each counts as having found the others. Their number is known only by the time of the first response.
const LEFT_OVER: u16 = u16::MAX;

/// Where a turn is in its measured interval.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Before,
    Within,
    After,
}

/// Its methods take the time in the turn, and the turn's measured interval.
pub struct FlowTracker {
    recorder: FlowRecorder,
    /// The latency tables of each class.
    tables: Vec<Vec<usize>>,
    /// The active clients. The recorder is told of those from the warm-up when the interval begins.
    active: usize,
    /// The level that each client found on becoming active.
    levels_found: Vec<u16>,
    /// How many clients the last turn left over.
    left_over: usize,
    phase: Phase,
    /// The recorder's time at the start of this turn's interval.
    elapsed: Duration,
}

impl FlowTracker {
    pub fn new(spec: &FlowSpec, classes: &[Class]) -> Self {
        let tables = |class: &Class| {
            let own = spec.classes.iter().zip(1..).filter(|(name, _)| **name == class.name).map(|(_, table)| table);
            own.chain((!class.derived).then_some(0)).collect()
        };
        let (recorder, tables) = (FlowRecorder::new(spec), classes.iter().map(tables).collect());
        Self {
            recorder,
            tables,
            active: 0,
            levels_found: Vec::new(),
            left_over: 0,
            phase: Phase::Before,
            elapsed: Duration::ZERO,
        }
    }

    /// Opens and closes the recorder as the interval's ends pass. Returns the recorder's time, or none in the warm-up.
    #[inline]
    fn advance(&mut self, now: Duration, window: &Range<Duration>) -> Option<Duration> {
        if self.phase == Phase::Before {
            if now < window.start || window.is_empty() {
                return None;
            }
            (0..self.active).for_each(|_| _ = self.recorder.arrive(self.elapsed));
            self.recorder.open(self.elapsed);
            self.phase = Phase::Within;
        }
        if self.phase == Phase::Within && now >= window.end {
            self.recorder.close(self.elapsed + (window.end - window.start));
            self.phase = Phase::After;
        }
        Some(self.elapsed + now.saturating_sub(window.start))
    }

    /// Notes a request that is sent or waits for the server, and sets the level that its client found.
    #[inline]
    pub fn began(&mut self, request: &mut ScheduledRequest, now: Duration, window: &Range<Duration>) {
        let levels = &mut self.levels_found;
        if request.client >= levels.len() {
            levels.resize(request.client + 1, 0);
        }
        match request.activity {
            Activity::Begins => levels[request.client] = level_of(self.active) as u16,
            Activity::Resumes | Activity::Refills => {
                (levels[request.client], self.left_over) = (LEFT_OVER, self.left_over + 1)
            }
            Activity::Continues => {}
        }
        request.level_found = levels[request.client];
        if request.activity == Activity::Continues {
            return;
        }
        match self.advance(now, window) {
            // A client that the last turn left over is no arrival, so it enters while the recorder is closed.
            Some(time) if request.activity != Activity::Begins && self.phase == Phase::Within => {
                self.recorder.close(time);
                self.recorder.arrive(time);
                self.recorder.open(time);
            }
            Some(time) => _ = self.recorder.arrive(time),
            None => {}
        }
        self.active += 1;
    }

    #[inline]
    pub fn ended(&mut self, next_move: NextMove, now: Duration, window: &Range<Duration>) {
        if next_move == NextMove::SamePage || (next_move == NextMove::NextPage && now < window.end) {
            self.advance(now, window).into_iter().for_each(|time| self.recorder.stay_active(time));
            return;
        }
        match self.advance(now, window) {
            Some(time) if next_move == NextMove::Departs => self.recorder.depart(time),
            Some(time) => self.recorder.withdraw(time),
            None => {}
        }
        self.active = self.active.saturating_sub(1);
    }

    /// The level that an active client would find if it arrived now.
    pub fn present_level(&self) -> u16 {
        level_of(self.active.saturating_sub(1)) as u16
    }

    /// Adds a lag-corrected outcome to its class's tables, if it has a latency.
    #[inline]
    pub fn record(&mut self, class: usize, level_found: u16, outcome: RequestOutcome) {
        if let RequestOutcome::Ok(latency) | RequestOutcome::TimedOut(latency) = outcome {
            let found =
                if level_found == LEFT_OVER { level_of(self.left_over.saturating_sub(1)) } else { level_found.into() };
            self.tables[class].iter().for_each(|&table| self.recorder.record(table, found, latency));
        }
    }

    pub fn end_turn(&mut self, now: Duration, window: &Range<Duration>) {
        if let Some(time) = self.advance(now.max(window.end), window) {
            // These are clients whose next page was held back by `--max-rate`.
            (0..self.active).for_each(|_| self.recorder.withdraw(time));
            self.elapsed = time;
        }
        (self.active, self.left_over, self.phase) = (0, 0, Phase::Before);
    }

    pub fn finish(self) -> Flow {
        self.recorder.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_from_the_last_turn_has_found_the_queue_that_this_turn_began_with() {
        let (now, window) = (Duration::ZERO, Duration::ZERO..Duration::from_secs(1));
        let mut tracker = FlowTracker { levels_found: vec![2], ..FlowTracker::new(&FlowSpec::default(), &[]) };
        tracker.tables.push(vec![0]);
        let mut requests = Vec::from_iter((0..20).map(|client| {
            let activity = if client == 0 { Activity::Resumes } else { Activity::Refills };
            ScheduledRequest { activity, ..ScheduledRequest::new(now, 0, None, client, client) }
        }));
        requests.iter_mut().for_each(|request| tracker.began(request, now, &window));
        tracker.record(0, requests[0].level_found, RequestOutcome::Ok(window.end));
        assert_eq!(tracker.finish().latencies[0].by_level[0].0, 19);
    }
}
