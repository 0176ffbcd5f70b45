//! Observes the server through perf_event: sampled call stacks, or exact event counts.

mod access;
mod arch;
mod counting;
mod interpreters;
mod sampling;
mod symbols;

use corewise_host::TierProcesses;
use corewise_model::doubts::Doubt;
use corewise_model::measurement::Measurement;
use corewise_model::reading::Reading;
use corewise_model::trial::Instrument;

use access::InstrumentResult;
use counting::EventCounter;
pub use counting::passes;
use sampling::StackSampler;
pub use symbols::needs_profiling_options;

/// An instrument that is attached to the server's tiers, or why it could not start. Dropping it detaches it.
pub enum AttachedInstrument {
    Profiler(Result<StackSampler, String>),
    Counters(Result<EventCounter, String>),
}

impl AttachedInstrument {
    /// Attaches the instrument. This may be slow, so call it before the load begins.
    pub fn new(instrument: &Instrument, tiers: &[TierProcesses]) -> Self {
        // Each thread of the server may need descriptors of its own.
        corewise_sys::descriptors::raise_limit();
        match instrument {
            Instrument::Profiler => Self::Profiler(StackSampler::new(tiers)),
            Instrument::Counters(events) => Self::Counters(EventCounter::new(events, tiers)),
        }
    }

    /// Marks the start of the measured interval.
    pub fn start(&mut self) {
        match self {
            Self::Profiler(sampler) => sampler.iter().for_each(StackSampler::start),
            Self::Counters(counter) => counter.iter().for_each(EventCounter::mark),
        }
    }

    /// Marks the end of the measured interval.
    pub fn stop(&mut self) {
        match self {
            Self::Profiler(sampler) => sampler.iter().for_each(StackSampler::stop),
            Self::Counters(counter) => counter.iter().for_each(EventCounter::mark),
        }
    }

    /// Stores the result, or why there is none, in `measurement`. The server must still be running.
    pub fn finish(self, measurement: &mut Measurement) -> Vec<Doubt> {
        match self {
            Self::Profiler(sampler) => {
                let result = sampler.and_then(StackSampler::finish).map(|((profile, waits), doubts)| {
                    measurement.waits = waits;
                    (profile, doubts)
                });
                let failure = result.as_ref().err().map(|reason| Doubt::profile_unavailable(reason));
                record(result, &mut measurement.profile).into_iter().chain(failure).collect()
            }
            Self::Counters(counter) => record(counter.and_then(EventCounter::finish), &mut measurement.counters),
        }
    }
}

fn record<T>(result: InstrumentResult<T>, place: &mut Option<Reading<T>>) -> Vec<Doubt> {
    let (reading, doubts) = match result {
        Ok((value, doubts)) => (Reading::Value(value), doubts),
        Err(reason) => (Reading::Unavailable(reason), Vec::new()),
    };
    *place = Some(reading);
    doubts
}
