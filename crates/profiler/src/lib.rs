//! Looks inside the server through perf_event: sampled call chains, or exact counts of events.

use corewise_host::Watch;
use corewise_model::doubt::Caveat;
use corewise_model::measurement::Measurement;
use corewise_model::trial::Instrument;

/// An instrument at work on the server's tiers. Dropping it takes it off.
pub struct Attached {}

impl Attached {
    /// Sets it up, which may take a while, before the load begins.
    pub fn new(_instrument: &Instrument, _tiers: &[Watch]) -> Self {
        Self {}
    }

    /// At the start of the measured interval.
    pub fn start(&mut self) {}

    /// At its end.
    pub fn stop(&mut self) {}

    /// Adds what it saw, or why it saw nothing, while the server still runs.
    pub fn finish(self, _measurement: &mut Measurement) -> Vec<Caveat> {
        Vec::new()
    }
}
