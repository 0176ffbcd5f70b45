//! What is timed within a response, and how long an endless one is held open.

use corewise_model::classes::{EVENT_GAP, FIRST_BYTE, FIRST_EVENT};
use corewise_model::units::Span;
use serde::{Deserialize, Serialize};

use crate::json_path;
use crate::step::Step;

/// The ends of the paths of language models' APIs. Their own clients send a request again if its connection fails, and
/// llama.cpp's server needs that: it closes the connection after each stream without saying so.
const COMPLETION_PATHS: [&str; 4] = ["/completions", "/completion", "/v1/responses", "/v1/messages"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StreamOptions {
    pub timing: Timing,
    /// The time after its head at which each response is closed, and counts as complete.
    pub hold: Option<Span>,
}

/// What is timed besides a response's end. Each includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Timing {
    #[default]
    Nothing,
    FirstByte,
    /// The events of each response that is a stream.
    Events,
    /// A response that is no stream fails.
    RequiredEvents,
}

impl Timing {
    /// The derived classes that take the times.
    pub fn classes(self) -> &'static [&'static str] {
        match self {
            Self::Nothing => &[],
            Self::FirstByte => &[FIRST_BYTE],
            Self::Events | Self::RequiredEvents => &[FIRST_BYTE, FIRST_EVENT, EVENT_GAP],
        }
    }
}

impl Step {
    pub(crate) fn asks_for_stream(&self) -> bool {
        self.headers.iter().any(|(name, value)| accepts_events(name, value.fixed())) || self.sets_stream()
    }

    /// Whether its JSON body has `"stream": true`, as a request for a language model's completion does.
    pub(crate) fn sets_stream(&self) -> bool {
        let mut body = Vec::new();
        self.body.write_sample(&mut body);
        json_path::find(&body, [Some("stream")].into_iter()) == ["true"]
    }

    pub(crate) fn has_completion_path(&self) -> bool {
        let mut target = Vec::new();
        self.path.write_sample(&mut target);
        let path = target.split(|&byte| byte == b'?').next().unwrap_or_default();
        COMPLETION_PATHS.iter().any(|end| path.ends_with(end.as_bytes()))
    }
}

/// Whether a request's header asks for server-sent events.
pub(crate) fn accepts_events(name: &str, value: Option<&[u8]>) -> bool {
    name.eq_ignore_ascii_case("accept") && memchr::memmem::find(value.unwrap_or_default(), b"event-stream").is_some()
}
