//! Finds a gap in a recording that is more likely a missing file or a wrong clock than a lull.

use corewise_model::doubts::Doubt;
use corewise_model::units::Share;
use jiff::Timestamp;

/// The shortest gap that raises a doubt. Many sites are idle overnight.
const MIN_SECONDS: i64 = 86_400;
/// The gap must also exceed this share of the recording.
const MIN_SHARE: Share = Share(0.1);
/// The fewest requests from which the mean gap is known.
const MIN_REQUESTS: i64 = 100;
/// The gap must be this many times the mean gap.
const MIN_GAP_RATIO: i64 = 100;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Silence {
    requests: i64,
    first: Timestamp,
    last: Timestamp,
    longest: (Timestamp, Timestamp),
}

impl Silence {
    /// Adds a request. Times must come in order.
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
        let is_unusual = self.requests >= MIN_REQUESTS && gap > MIN_GAP_RATIO * (span - gap) / self.requests;
        (is_unusual && gap >= MIN_SECONDS && share > MIN_SHARE).then_some(Doubt::long_silence(from, to, share))
    }
}

fn seconds((from, to): (Timestamp, Timestamp)) -> i64 {
    to.as_second() - from.as_second()
}
