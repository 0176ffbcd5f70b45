//! A load test second by second: the rates, latency, errors and CPU use, and when its SLOs were broken.

mod breaches;
mod builder;
mod points;

pub use self::breaches::Breach;
pub use self::builder::{LiveReading, Tick, Timeline, TimelineBuilder};
pub use self::points::TimelinePoint;
