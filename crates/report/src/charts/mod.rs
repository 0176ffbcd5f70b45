//! The charts and other figures of the HTML report, as data for its templates.

pub mod axis;
pub mod chart;
pub mod deployment;
pub mod latency;
pub mod placement;
pub mod ratios;
mod search;
mod speed;
pub mod telemetry;
mod timeline;
mod workers;
