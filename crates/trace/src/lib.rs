//! Recorded traffic: importers, the trace format, sampling and anonymising.
//!
//! [`Recording::open`] reads any recording as [`Record`]s in time order, and a [`Writer`] stores them as a trace.

mod format;
mod input;
mod kind;
mod log;
mod moment;
mod notes;
mod order;
mod record;
mod recording;
pub mod sample;
mod source;
mod survey;
mod time;

pub use format::Writer;
pub use kind::request_type;
pub use log::LogFormat;
pub use moment::Moment;
pub use notes::Notes;
pub use record::{Parts, Record};
pub use recording::{Options, Recording};
pub use source::is_recording;
pub use survey::Survey;
