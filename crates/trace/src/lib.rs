//! Recorded traffic: importers, the trace format, sampling and anonymising.
//!
//! [`Recording::open`] reads any recording as [`Record`]s in time order, and a [`TraceWriter`] stores them as a trace.

mod anonymize;
mod calendar;
mod capture;
mod client;
mod detect;
mod entry;
mod format;
mod har;
mod input;
mod json;
mod log;
mod moment;
mod notes;
mod order;
mod placeholder;
mod record;
mod recording;
mod request_type;
pub mod sample;
mod silence;
mod source;
mod summary;
mod text;
mod time;

pub use anonymize::Anonymizer;
pub use detect::is_recording;
pub use format::TraceWriter;
pub use log::LogFormat;
pub use moment::RecordingTime;
pub use notes::ReadNotes;
pub use record::{Record, RecordParts};
pub use recording::{ReadOptions, Recording};
pub use request_type::request_type;
pub use summary::TraceSummarizer;
