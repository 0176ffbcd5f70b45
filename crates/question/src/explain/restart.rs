//! Restarts Node.js or a JVM for the profiler's trial. The lab then starts it with the options that name its functions.

use corewise_model::trial::{Instrument, Trial, TrialSpec};
use corewise_model::units::Span;

use crate::driver::warm_up::Warming;

/// The longest warm-up, as a multiple of the trial's duration. A server that never settled gets this.
const MAX_WARM_UP_FACTOR: f64 = 2.0;
/// The shortest warm-up, as such a multiple. Compilers are still busy when throughput has nearly stopped rising.
const MIN_WARM_UP_FACTOR: f64 = 1.0;

/// Adds the restart, and as long a warm-up as the first start needed. `history` is the deployment's capacity search.
pub fn if_needed(spec: TrialSpec, history: &[&Trial]) -> TrialSpec {
    let is_needed = history.iter().filter_map(|trial| trial.measurement()).any(|it| it.needs_profiling_options);
    if !is_needed || spec.instrument != Some(Instrument::Profiler) {
        return spec;
    }
    let [least, most] = [MIN_WARM_UP_FACTOR, MAX_WARM_UP_FACTOR].map(|factor| factor * spec.duration.as_secs_f64());
    let seconds = Warming::of(history).seconds.map_or(most, |seconds| seconds.clamp(least, most));
    TrialSpec { restart: true, warmup: Span::from_secs(seconds), ..spec }
}
