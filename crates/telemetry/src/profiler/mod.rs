//! Looks inside the server through perf_event: sampled call chains, or exact counts of events.

mod access;
mod counting;
mod sampling;
mod symbols;

use corewise_host::Watch;
use corewise_model::doubt::Caveat;
use corewise_model::measurement::{Measurement, Reading};
use corewise_model::profile::ProfileDoubt;
use corewise_model::trial::Instrument;

use counting::Counting;
pub use counting::passes;
use sampling::Sampling;

/// An instrument at work on the server's tiers. Dropping it takes it off.
pub struct Attached(Kind);

/// Each is at work, or has the reason why not.
enum Kind {
    Profiler(Result<Sampling, String>),
    Counters(Result<Counting, String>),
}

impl Attached {
    /// Sets it up, which may take a while, before the load begins.
    pub fn new(instrument: &Instrument, tiers: &[Watch]) -> Self {
        // Each thread of the server may need descriptors of its own.
        corewise_sys::descriptors::raise_limit();
        Self(match instrument {
            Instrument::Profiler => Kind::Profiler(Sampling::new(tiers)),
            Instrument::Counters(events) => Kind::Counters(Counting::new(events, tiers)),
        })
    }

    /// At the start of the measured interval.
    pub fn start(&mut self) {
        match &mut self.0 {
            Kind::Profiler(sampling) => sampling.iter().for_each(Sampling::start),
            Kind::Counters(counting) => counting.iter().for_each(Counting::mark),
        }
    }

    /// At its end.
    pub fn stop(&mut self) {
        match &mut self.0 {
            Kind::Profiler(sampling) => sampling.iter().for_each(Sampling::stop),
            Kind::Counters(counting) => counting.iter().for_each(Counting::mark),
        }
    }

    /// Adds what it saw, or why it saw nothing, while the server still runs.
    pub fn finish(self, measurement: &mut Measurement) -> Vec<Caveat> {
        let doubts = match self.0 {
            Kind::Profiler(sampling) => {
                let seen = sampling.and_then(Sampling::finish);
                let failure = seen.as_ref().err().map(|reason| ProfileDoubt::Unavailable { reason: reason.clone() });
                record(seen, &mut measurement.profile).into_iter().chain(failure).collect()
            }
            Kind::Counters(counting) => record(counting.and_then(Counting::finish), &mut measurement.counters),
        };
        doubts.into_iter().map(Caveat::from).collect()
    }
}

/// What an instrument saw and its doubts, or why it saw nothing.
type Seen<T> = Result<(T, Vec<ProfileDoubt>), String>;

fn record<T>(seen: Seen<T>, place: &mut Option<Reading<T>>) -> Vec<ProfileDoubt> {
    let (reading, doubts) = match seen {
        Ok((value, doubts)) => (Reading::Value(value), doubts),
        Err(reason) => (Reading::Unavailable(reason), Vec::new()),
    };
    *place = Some(reading);
    doubts
}
