//! Measures the host and the server during a trial. [`TelemetryRecorder`] reads time series from /proc and /sys, and
//! [`profiler`] samples call stacks or counts hardware events. docs/reference/explain.md lists what is read.

pub mod host;
mod kernel_file;
mod pace;
pub mod pages;
pub mod profiler;
mod recorder;
mod series;
pub mod state;
pub mod thread_series;
mod threads;
pub mod throttling;
mod tier;

pub use pace::Pace;
pub use recorder::TelemetryRecorder;
