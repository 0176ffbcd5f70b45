//! A point in a recording as users name it: a date and time, or an offset from its first request.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use corewise_model::text::BadInput;
use corewise_model::units::Span;
use corewise_model::{refuse, stored_as_text};
use jiff::Timestamp;

use crate::calendar::{self, DateOrder};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordingTime {
    At(Timestamp),
    AfterStart(Span),
}

impl RecordingTime {
    pub fn resolve(self, start: Timestamp) -> Timestamp {
        match self {
            Self::At(time) => time,
            Self::AfterStart(Span(offset)) => start.checked_add(offset).unwrap_or(Timestamp::MAX),
        }
    }
}

impl FromStr for RecordingTime {
    type Err = BadInput;

    /// A time with no zone is UTC, as `trace info` prints them.
    fn from_str(text: &str) -> Result<Self, BadInput> {
        let text = text.trim();
        let dated = text.contains(['-', '/']).then(|| {
            let [one, other] = DateOrder::BOTH.map(|order| calendar::parse(text, order));
            one.filter(|_| one == other)?.timestamp().filter(|&time| time >= Timestamp::UNIX_EPOCH)
        });
        match (dated.flatten(), offset(text.trim_start_matches('+'))) {
            (Some(time), _) => Ok(Self::At(time)),
            (None, Some(offset)) => Ok(Self::AfterStart(Span(offset))),
            (None, None) => refuse!(
                "'{text}' is neither a time such as 2026-03-01T14:00:00Z nor an offset from the first request such as \
                 90s, 2h30m or 1d"
            ),
        }
    }
}

fn offset(text: &str) -> Option<Duration> {
    let span = |text: &str| text.parse::<Span>().ok().map(|span| span.0);
    match text.split_once('d').filter(|(days, _)| days.parse::<f64>().is_ok()) {
        Some((days, "")) => span(&format!("{}h", days.parse::<f64>().ok()? * 24.0)),
        Some((days, rest)) => span(&format!("{}h{rest}", days.parse::<f64>().ok()? * 24.0)),
        None => span(text),
    }
}

impl fmt::Display for RecordingTime {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::At(time) => time.fmt(out),
            Self::AfterStart(offset) => offset.fmt(out),
        }
    }
}

stored_as_text!(RecordingTime);
