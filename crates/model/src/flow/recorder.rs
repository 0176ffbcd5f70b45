//! Records a [`Flow`]. Times are passed in, and come from a clock that stands still between a deployment's turns.

use std::time::Duration;

use super::{CLEAR_DEVIATIONS, ClassLatencies, Flow, FlowSpec, LatencyCounts, LevelCounts, level_of};
use crate::units::rounded;

pub struct FlowRecorder {
    active: usize,
    /// The time up to which the levels have been credited.
    now: Duration,
    /// Whether clients can become active.
    is_open: bool,
    levels: Vec<LevelCounts>,
    /// The responses after which the client stayed active, by level.
    stayed_by_level: Vec<f64>,
    /// All such responses, and the clients that have ceased to be active. These two also count while closed.
    stayed: f64,
    finished: f64,
    /// The class of each table, and its latencies by level.
    tables: Vec<(Option<String>, Vec<LatencyCounts>)>,
}

impl FlowRecorder {
    /// It begins closed, with no active client. Table 0 is for all requests, and the next ones for the spec's classes.
    pub fn new(spec: &FlowSpec) -> Self {
        let classes = [None].into_iter().chain(spec.classes.iter().cloned().map(Some));
        let tables = classes.map(|class| (class, Vec::new())).collect();
        Self {
            active: 0,
            now: Duration::ZERO,
            is_open: false,
            levels: Vec::new(),
            stayed_by_level: Vec::new(),
            stayed: 0.0,
            finished: 0.0,
            tables,
        }
    }

    /// Clients can become active from now on.
    pub fn open(&mut self, now: Duration) {
        self.advance(now);
        self.is_open = true;
    }

    /// No client becomes active from now on, while the active ones finish.
    pub fn close(&mut self, now: Duration) {
        self.advance(now);
        self.is_open = false;
    }

    /// A client becomes active. Returns the level that it found. One that comes while the recorder is closed, to refill
    /// the queue at the start of a turn, is not counted as an arrival.
    #[inline]
    pub fn arrive(&mut self, now: Duration) -> usize {
        let found = level_of(self.active);
        self.advance(now).into_iter().for_each(|counts| counts.arrivals += 1.0);
        self.active += 1;
        found
    }

    /// A client has had a response, and stays active for its next request.
    #[inline]
    pub fn stay_active(&mut self, now: Duration) {
        self.stayed += 1.0;
        if self.advance(now).is_some() {
            *at(&mut self.stayed_by_level, level_of(self.active)) += 1.0;
        }
    }

    #[inline]
    pub fn depart(&mut self, now: Duration) {
        self.advance(now).into_iter().for_each(|counts| counts.departures += 1.0);
        self.deactivate();
    }

    /// A client that has more to send stops because its turn is over. That is not counted as a departure.
    #[inline]
    pub fn withdraw(&mut self, now: Duration) {
        self.advance(now);
        self.deactivate();
    }

    #[inline]
    fn deactivate(&mut self) {
        (self.active, self.finished) = (self.active.saturating_sub(1), self.finished + 1.0);
    }

    /// Adds the latency of a request, or of a page, whose client found that level.
    #[inline]
    pub fn record(&mut self, table: usize, found: usize, latency: Duration) {
        if let Some((_, by_level)) = self.tables.get_mut(table) {
            at(by_level, found).record(latency);
        }
    }

    /// Credits the time since the last event to the present level, and returns that level's counts. None while closed.
    #[inline]
    fn advance(&mut self, now: Duration) -> Option<&mut LevelCounts> {
        let seconds = now.saturating_sub(self.now).as_secs_f64();
        self.now = self.now.max(now);
        let counts = self.is_open.then(|| at(&mut self.levels, level_of(self.active)))?;
        counts.seconds += seconds;
        Some(counts)
    }

    /// While a queue of pages with several requests grows, much of the server's work goes into pages that have not ended. The
    /// departures then understate the speed that it would keep, so each response counts as its share of a departure.
    fn count_unfinished_pages(&mut self) {
        let [arrivals, departures] = self
            .levels
            .iter()
            .fold([0.0; 2], |[arrivals, departures], it| [arrivals + it.arrivals, departures + it.departures]);
        if arrivals - departures > CLEAR_DEVIATIONS * arrivals.sqrt() {
            let responses_each = 1.0 + self.stayed / self.finished.max(1.0);
            for (level, counts) in self.levels.iter_mut().enumerate() {
                counts.departures =
                    rounded((counts.departures + *at(&mut self.stayed_by_level, level)) / responses_each, 5);
            }
        }
    }

    pub fn finish(mut self) -> Flow {
        self.count_unfinished_pages();
        let short = |(level, counts): (usize, LevelCounts)| {
            (level, LevelCounts { seconds: rounded(counts.seconds, 5), ..counts })
        };
        let levels = self.levels.into_iter().enumerate().filter(|(_, counts)| *counts != LevelCounts::default());
        let table = |(class, by_level): (_, Vec<LatencyCounts>)| {
            let by_level = by_level.into_iter().enumerate().filter(|(_, counts)| !counts.is_empty()).collect();
            ClassLatencies { class, by_level }
        };
        Flow { levels: levels.map(short).collect(), latencies: self.tables.into_iter().map(table).collect() }
    }
}

#[inline]
fn at<T: Clone + Default>(items: &mut Vec<T>, index: usize) -> &mut T {
    if index >= items.len() {
        items.resize(index + 1, T::default());
    }
    &mut items[index]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_and_events_go_to_the_level_at_which_they_happened() {
        let (mut recorder, secs) = (FlowRecorder::new(&FlowSpec::default()), Duration::from_secs);
        recorder.open(secs(0));
        assert_eq!([recorder.arrive(secs(1)), recorder.arrive(secs(3))], [0, 1]);
        recorder.depart(secs(7));
        recorder.close(secs(7));
        recorder.depart(secs(8));
        [secs(5), secs(1), secs(6)].into_iter().for_each(|latency| recorder.record(0, 1, latency));
        let flow = recorder.finish();
        let counts = Vec::from_iter(flow.levels.iter().map(|(_, counts)| <[f64; 3]>::from(*counts)));
        assert_eq!(counts, [[1.0, 1.0, 0.0], [2.0, 1.0, 0.0], [4.0, 0.0, 1.0]]);
        let (level, latencies) = &flow.latencies[0].by_level[0];
        assert_eq!((*level, latencies.sum()), (1, 12.0));
        let holds =
            |((least, most, count), value): ((f64, f64, f64), f64)| (least..most).contains(&value) && count == 1.0;
        assert_eq!(latencies.buckets().zip([1.0, 5.0, 6.0]).filter(|&bucket| holds(bucket)).count(), 3);
    }

    /// The departures in a second in which 100 clients with pages of `size` requests arrive, and `responses` come in turn.
    fn departures(size: usize, responses: usize) -> f64 {
        let (mut recorder, now) = (FlowRecorder::new(&FlowSpec::default()), Duration::from_secs(1));
        recorder.open(Duration::ZERO);
        (0..100).for_each(|_| _ = recorder.arrive(now));
        for response in 0..100 * size {
            if response == responses {
                recorder.close(now);
            }
            if response < 100 * (size - 1) { recorder.stay_active(now) } else { recorder.depart(now) }
        }
        recorder.finish().levels.iter().map(|(_, counts)| counts.departures).sum()
    }

    #[test]
    fn work_on_unfinished_pages_counts_as_departures_only_where_the_queue_grew() {
        assert_eq!([departures(20, 1200), departures(1, 60), departures(20, 1990)], [60.0, 60.0, 90.0]);
    }
}
