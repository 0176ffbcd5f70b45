//! Combines the figures of several windows: as measured, and weighted to represent the whole recording.

use std::time::Duration;

use corewise_model::load::Load;
use corewise_model::measurement::Measurement;
use corewise_model::recording::RecordingSegment;
use corewise_model::results::replay::{Extrapolation, WindowFigures};
use corewise_model::results::{Latencies, LoadResult, RequestRates};
use corewise_model::slo::Slo;
use corewise_model::trial::Trial;
use corewise_model::units::{Share, Span};
use corewise_stats::Histogram;

/// The windows' measurements end to end. The server's CPU use is that of the busiest window.
pub fn joined(windows: &[Trial]) -> Option<Measurement> {
    windows.iter().filter_map(Trial::measurement).cloned().reduce(|mut all, next| {
        let duration = Span(*all.duration + *next.duration);
        if next.server_cpu() > all.server_cpu() {
            all.tiers.clone_from(&next.tiers);
        }
        all.merge(next);
        Measurement { duration, ..all }
    })
}

/// Weights the `trials` of the `sampled` windows. None unless every window was measured to its end.
pub fn extrapolate(sampled: &[RecordingSegment], load: Load, slos: &[Slo], trials: &[Trial]) -> Option<Extrapolation> {
    let sent = sampled.iter().filter(|window| window.requests > 0);
    let (mut windows, mut latencies, mut rate) = (Vec::new(), Vec::new(), RequestRates { offered: 0.0, achieved: 0.0 });
    let (mut requests, mut errors) = (0.0, 0.0);
    for (index, window) in sent.enumerate() {
        let trial = trials.get(index)?;
        let measured = trial.measurement().filter(|measured| !measured.interrupted)?;
        let LoadResult { verdict, rate: own, all, .. } = LoadResult::new(&trial.spec, measured, slos);
        let RecordingSegment { start, weight, .. } = *window;
        windows.push(WindowFigures { start, weight, verdict, rate: own, latency_ms: all.latency_ms });
        // A weight is a share of time, and a busy window has more requests in its time.
        let (each, observed) = (window.weight / window.seconds, measured.observed(None));
        requests += each * observed.scheduled() as f64;
        errors += each * observed.errors() as f64;
        latencies.extend((each > 0.0).then(|| (each, observed.latency())));
        rate.offered += window.weight * own.offered;
        rate.achieved += window.weight * own.achieved;
    }
    if let Load::Rate(_) = load {
        // An empty window takes no time at a fixed rate.
        let weight: f64 = windows.iter().map(|window| window.weight).sum();
        rate = RequestRates { offered: rate.offered / weight, achieved: rate.achieved / weight };
    }
    Some(Extrapolation { rate, latency_ms: mixture(&latencies, slos), errors: Share::of(errors, requests), windows })
}

/// The latencies of a weighted mixture of histograms.
fn mixture(parts: &[(f64, Histogram)], slos: &[Slo]) -> Latencies {
    let sum = |of: &dyn Fn(&Histogram) -> f64| parts.iter().map(|(each, part)| each * of(part)).sum::<f64>();
    let (count, max) = (sum(&|part| part.count() as f64), parts.iter().filter_map(|(_, part)| part.max()).max());
    let millis = |time: Duration| time.as_secs_f64() * 1e3;
    let quantile = |share: f64| {
        // The slack absorbs the rounding of 1 - 0.9.
        let beyond = (1.0 - share) * (1.0 + 1e-9);
        let (mut low, mut high) = (Duration::ZERO, max?);
        while high - low > (high / 2000).max(Duration::from_nanos(1)) {
            let middle = (low + high) / 2;
            *if sum(&|part| part.count_over(middle) as f64) > beyond * count { &mut low } else { &mut high } = middle;
        }
        Some(millis(high))
    };
    let mean = max.map(|_| sum(&|part| part.mean().map_or(0.0, millis) * part.count() as f64) / count);
    Latencies::from_quantiles(mean, max.map(millis), quantile, slos)
}
