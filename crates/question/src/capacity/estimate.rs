//! Estimates the load at which an SLO breaks.

use corewise_model::slo::{Clause, Slo};
use corewise_stats::crossing::{Crossing, CurveSample};

use super::evidence::{Evidence, Observations};
use super::{bounds, fit, standing_queue};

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
    let samples = |clause| {
        (
            clause,
            evidence.verdicts.iter().filter_map(|&(obs, verdict)| obs.sample(verdict, clause, evidence.slo)).collect(),
        )
    };
    let mut clauses: Vec<(_, Vec<CurveSample>)> = evidence.slo.clauses.iter().map(samples).collect();
    let erratic = evidence.stalls_dominate();
    let ever_broken = |samples: &[CurveSample]| samples.iter().any(|sample| sample.least > 1.0);
    if clauses.iter().any(|(_, samples)| ever_broken(samples)) {
        clauses.retain(|(_, samples)| ever_broken(samples));
    }
    let fitted =
        |(clause, samples): &(&'a Clause, Vec<CurveSample>)| Some((*clause, fit::crossing(clause, samples, erratic)?));
    let fits: Vec<_> = clauses.iter().filter_map(fitted).collect();
    let &(clause, tightest) = fits.iter().min_by(|a, b| a.1.estimate.total_cmp(&b.1.estimate))?;
    let rivals = fits.iter().map(|&(_, crossing)| crossing).filter(|rival| rival.estimate <= tightest.high);
    Some((
        clause,
        rivals.fold(tightest, |all, rival| Crossing {
            low: all.low.min(rival.low),
            high: all.high.min(rival.high),
            ..all
        }),
    ))
}
