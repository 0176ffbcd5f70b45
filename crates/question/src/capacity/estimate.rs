//! Estimates the load at which an SLO breaks.

use corewise_model::slo::{Clause, Slo, SloCondition, Statistic};
use corewise_stats::crossing::{Crossing, CurveSample, Noise};

use super::evidence::{Evidence, Observations};
use super::{bounds, standing_queue};

/// How much the speed of even a quiet server varies from one second to the next.
const SPEED_NOISE: f64 = 0.025;
/// Caps on the budget used, for a mean and for a share of misses. How far an overloaded queue grows depends more on a
/// trial's length than on its load.
const MEAN_CEILING: f64 = 10.0;
const MISS_CEILING: f64 = 30.0;

/// Judges the observations by `slo`, and estimates the capacity that they point to.
pub fn evaluate<'a>(slo: &'a Slo, observations: &'a Observations) -> Evidence<'a> {
    let verdicts = observations.kept.iter().map(|obs| (obs, obs.trial.verdict(slo))).collect();
    let mut evidence = Evidence { slo, verdicts, limit: None };
    let found = by_standing_queue(&evidence).or_else(|| tightest(&evidence));
    evidence.limit = found.map(|(clause, crossing)| (clause, bounds::corrected(crossing, clause, &evidence)));
    evidence
}

fn by_standing_queue<'a>(evidence: &Evidence<'a>) -> Option<(&'a Clause, Crossing)> {
    let found =
        evidence.slo.clauses.iter().filter_map(|clause| Some((clause, standing_queue::crossing(clause, evidence)?)));
    found.min_by(|a, b| a.1.estimate.total_cmp(&b.1.estimate))
}

/// Fits each clause, and returns the one that breaks first. Clauses that break within its interval can lower its bounds.
fn tightest<'a>(evidence: &Evidence<'a>) -> Option<(&'a Clause, Crossing)> {
    let slo = evidence.slo;
    let samples = |clause| evidence.verdicts.iter().filter_map(move |&(obs, verdict)| obs.sample(verdict, clause, slo));
    let mut clauses: Vec<(_, Vec<_>)> = slo.clauses.iter().map(|clause| (clause, samples(clause).collect())).collect();
    let erratic = evidence.stalls_dominate();
    let ever_broken = |samples: &[CurveSample]| samples.iter().any(|sample| sample.least > 1.0);
    if clauses.iter().any(|(_, samples)| ever_broken(samples)) {
        clauses.retain(|(_, samples)| ever_broken(samples));
    }
    let fits = clauses.iter().filter_map(|(clause, samples)| Some((*clause, fit(clause, samples, erratic)?)));
    let fits: Vec<_> = fits.collect();
    let &(clause, tightest) = fits.iter().min_by(|a, b| a.1.estimate.total_cmp(&b.1.estimate))?;
    let rivals = fits.iter().map(|&(_, crossing)| crossing).filter(|rival| rival.estimate <= tightest.high);
    let lower = |all: Crossing, by: Crossing| Crossing { low: all.low.min(by.low), high: all.high.min(by.high), ..all };
    Some((clause, rivals.fold(tightest, lower)))
}

/// Finds the load at which one clause breaks, by fitting a curve to the SLO budget that each trial used. Queueing
/// theory predicts the noise. `erratic` says that stalls dominate, which makes trials scatter at any load.
fn fit(clause: &Clause, samples: &[CurveSample], erratic: bool) -> Option<Crossing> {
    // With exponential service, n requests near the knee fix the capacity to no better than `queueing / sqrt(n)`.
    // A share of misses also varies at least as a count does.
    let noise = |queueing: f64, allowed: f64| {
        move |rate: f64| Noise {
            of_level: queueing * queueing / rate + SPEED_NOISE * SPEED_NOISE,
            of_value: 1.0 / (rate * allowed),
            erratic,
        }
    };
    let of_misses =
        |allowed: f64| Crossing::of(samples, (1.0 / allowed).clamp(1.1, MISS_CEILING), noise(3.3, allowed.max(1e-6)));
    match clause.condition {
        SloCondition::Latency(Statistic::Mean, _) => {
            Crossing::of(&added_by_load(samples), MEAN_CEILING, noise(2.0, 100.0))
        }
        SloCondition::Latency(Statistic::Percentile(share), _) => of_misses(1.0 - share.0),
        SloCondition::Errors(share) => of_misses(share.0),
    }
}

/// Subtracts nearly all of the latency that is present at any load, and rescales so that the limit stays at 1. With 100
/// ms responses and a limit of 105 ms, the curve would otherwise be almost flat.
fn added_by_load(samples: &[CurveSample]) -> Vec<CurveSample> {
    let lowest = samples.iter().map(|sample| sample.most).filter(|&most| most < 1.0).reduce(f64::min);
    let fixed = lowest.map_or(0.0, |lowest| (1.1 * lowest - 0.1).max(0.0));
    let added = |used: f64| (used - fixed).max(0.0) / (1.0 - fixed);
    samples
        .iter()
        .map(|sample| CurveSample { least: added(sample.least), most: added(sample.most), ..*sample })
        .collect()
}
