//! The busiest minute of requests that come in time order.

use std::collections::VecDeque;

use jiff::Timestamp;

const MINUTE: i64 = 60;

#[derive(Default)]
pub struct PeakMinute {
    /// The requests in each second of the last minute that had any.
    seconds: VecDeque<(i64, u64)>,
    in_last_minute: u64,
    /// The requests in the busiest minute, and the second of the first of them.
    most: (u64, i64),
}

impl PeakMinute {
    pub fn count(&mut self, time: Timestamp) {
        let now = time.as_second();
        while let Some((_, count)) = self.seconds.pop_front_if(|(second, _)| *second <= now - MINUTE) {
            self.in_last_minute -= count;
        }
        match self.seconds.back_mut() {
            Some((second, count)) if *second == now => *count += 1,
            _ => self.seconds.push_back((now, 1)),
        }
        self.in_last_minute += 1;
        if self.in_last_minute > self.most.0 {
            self.most = (self.in_last_minute, self.seconds[0].0);
        }
    }

    /// The requests per second in the busiest minute, and its start.
    pub fn rate(&self) -> (f64, Timestamp) {
        (self.most.0 as f64 / MINUTE as f64, Timestamp::from_second(self.most.1).unwrap_or_default())
    }
}
