//! Recorded traffic: importers, the trace format, sampling and anonymising.
//!
//! [`Recording::open`] reads any recording as [`Record`]s in time order, and a [`Writer`] stores them as a trace.

mod anonymize;
mod calendar;
mod capture;
mod client;
mod entry;
mod format;
mod har;
mod input;
mod json;
mod kind;
mod log;
mod moment;
mod notes;
mod order;
mod placeholder;
mod record;
mod recording;
pub mod sample;
mod silence;
mod source;
mod survey;
mod text;
mod time;

pub use anonymize::Anonymizer;
pub use format::Writer;
pub use kind::request_type;
pub use log::LogFormat;
pub use moment::Moment;
pub use notes::Notes;
pub use record::{Parts, Record};
pub use recording::{Options, Recording};
pub use source::is_recording;
pub use survey::Survey;
