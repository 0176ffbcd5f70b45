//! Finds a gap in a recording that is more likely a missing file or a wrong clock than a lull.

use corewise_model::doubts::Doubt;
use corewise_model::units::Share;
use jiff::Timestamp;

/// Many sites are silent for a night.
const LEAST_SECONDS: i64 = 86_400;
const LEAST_SHARE: Share = Share(0.1);
/// So many requests are needed to know the usual gap, and a silence is over so many of those.
const MANY: i64 = 100;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Silence {
    requests: i64,
    first: Timestamp,
    last: Timestamp,
    longest: (Timestamp, Timestamp),
}

impl Silence {
    /// Times come in order.
    pub fn count(&mut self, time: Timestamp) {
        if self.requests == 0 {
            self.first = time;
        } else if seconds((self.last, time)) > seconds(self.longest) {
            self.longest = (self.last, time);
        }
        (self.requests, self.last) = (self.requests + 1, time);
    }

    pub fn doubt(&self) -> Option<Doubt> {
        let (gap, span) = (seconds(self.longest), seconds((self.first, self.last)));
        let ((from, to), share) = (self.longest, Share::of(gap as f64, span as f64));
        let is_unusual = self.requests >= MANY && gap > MANY * (span - gap) / self.requests;
        (is_unusual && gap >= LEAST_SECONDS && share > LEAST_SHARE).then_some(Doubt::long_silence(from, to, share))
    }
}

fn seconds((from, to): (Timestamp, Timestamp)) -> i64 {
    to.as_second() - from.as_second()
}
