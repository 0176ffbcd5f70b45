//! Picks a representative part of a recording. docs/reference/sampling.md gives the method.

mod cluster;
mod series;
mod slice;
mod timeline;
mod windows;

pub use series::read_series;
pub use slice::{FilteredRecording, RecordFilter};
pub use timeline::Timeline;
pub use windows::{SampleOptions, choose_windows, sample_doubts};
