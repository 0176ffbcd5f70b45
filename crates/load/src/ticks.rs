//! Reports what one event loop did in each second of a trial, as it goes.

use std::collections::VecDeque;
use std::sync::mpsc::Sender;
use std::time::Duration;

use corewise_model::tally::{RequestOutcome, Tally};
use corewise_model::timeline::Tick;
use corewise_model::units::Share;

/// Its times count from the start of the measured interval.
pub struct TickRecorder {
    out: Sender<Tick>,
    tick: Tick,
    /// The requests that ended in this second: by how many seconds earlier they were scheduled, and by class.
    ended: VecDeque<Vec<Tally>>,
    classes: usize,
}

impl TickRecorder {
    pub fn new(out: Sender<Tick>, share: Share, classes: usize) -> Self {
        Self { out, tick: Tick { share, ..Tick::default() }, ended: VecDeque::new(), classes }
    }

    /// Reports the seconds before `now`, and returns the one that it is in.
    #[inline]
    pub fn at(&mut self, now: Duration) -> &mut Tick {
        while u64::from(self.tick.second) < now.as_secs() {
            self.report();
        }
        &mut self.tick
    }

    #[inline]
    pub fn record(&mut self, class: usize, scheduled_at: Duration, now: Duration, outcome: RequestOutcome) {
        let age = u64::from(self.at(now).second).saturating_sub(scheduled_at.as_secs()) as usize;
        while self.ended.len() <= age {
            self.ended.push_back(vec![Tally::COARSE; self.classes]);
        }
        self.ended[age][class].record(outcome);
    }

    #[cold]
    pub fn report(&mut self) {
        let Tick { second, share, .. } = self.tick;
        let mut tick = std::mem::replace(&mut self.tick, Tick { second: second + 1, share, ..Tick::default() });
        for (classes, scheduled) in self.ended.drain(..).zip((0..=second).rev()) {
            let used = classes.into_iter().enumerate().filter(|(_, tally)| tally.scheduled() > 0);
            tick.ended.extend(used.map(|(class, tally)| (scheduled, class, tally)));
        }
        _ = self.out.send(tick);
    }
}
