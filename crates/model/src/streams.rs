//! What is measured of responses that are streams of events, besides the latencies of their classes.

use serde::{Deserialize, Serialize};

use crate::units::Share;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StreamCounts {
    /// The events that arrived within the measured interval.
    pub arrived: u64,
    /// The sum of the times for which streams were open within the interval.
    pub open_seconds: f64,
    /// The events of the ok requests that were scheduled in the interval.
    pub events: u64,
    /// The events of the other requests that were scheduled in it.
    pub failed_events: u64,
    /// The tokens of the ok requests, by the server's own usage figures.
    pub output_tokens: u64,
    /// How many of the ok requests were a language model's completions that had no usage figures.
    pub without_usage: u64,
}

/// The throughput of streams.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct StreamRates {
    /// Those of ok requests. Of a language model's completions, only the events with content count.
    pub events_per_second: f64,
    /// By the server's own usage figures. Null unless the responses are completions and all have those.
    pub output_tokens_per_second: Option<f64>,
    /// The completions that had no usage figures.
    pub completions_without_usage: u64,
    /// The mean number of streams that were open. Null at a capacity.
    pub mean_open: Option<f64>,
}

impl StreamCounts {
    pub fn merge(&mut self, other: Self) {
        self.arrived += other.arrived;
        self.open_seconds += other.open_seconds;
        self.events += other.events;
        self.failed_events += other.failed_events;
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.without_usage += other.without_usage;
    }

    /// The throughput over an interval of so many seconds. It goes by when events arrived, since long streams would
    /// mostly end after the interval, and leaves out the share of the streams that failed.
    pub fn over(&self, seconds: f64) -> StreamRates {
        let per_second = |total: f64| Share::of(total, seconds).0;
        let rates = self.at_rate(per_second(self.arrived as f64), self.events + self.failed_events);
        StreamRates { mean_open: Some(per_second(self.open_seconds)), ..rates }
    }

    /// The throughput at a `rate` of requests or events, given that these counts are those of so many of them.
    pub fn at_rate(&self, rate: f64, counted: u64) -> StreamRates {
        let per_second = |count: u64| rate * Share::of(count as f64, counted as f64).0;
        let has_usage = self.output_tokens > 0 && self.without_usage == 0;
        StreamRates {
            events_per_second: per_second(self.events),
            output_tokens_per_second: has_usage.then(|| per_second(self.output_tokens)),
            completions_without_usage: self.without_usage,
            mean_open: None,
        }
    }
}
