//! Diagnoses any trials, whichever question ran them.

use corewise_model::deployment::Deployment;
use corewise_model::doubts::{Doubt, DoubtCode};
use corewise_model::finding::FindingCode;
use corewise_model::reading::Reading;
use corewise_model::results::explain::{ExplainPoint, ExplainResult};
use corewise_model::results::scale::ScalePoint;
use corewise_model::results::{Capacity, CommandResult, ErrorCode, ResultDetails};
use corewise_model::run::StoredRun;
use corewise_model::slo::Slo;
use corewise_model::trial::Trial;

use super::endpoints::MixSteps;
use super::{functions, queries};
use crate::diagnosis::{self, DeploymentTrials};
use crate::signatures;

/// Explains a stored run, finished or not.
pub fn of_run(run: &StoredRun) -> CommandResult {
    let mut chosen = None;
    let stored = run.result.as_ref().and_then(|result| result.details.clone());
    let mut slo = stored.as_ref().and_then(|details| details.slos().into_iter().next());
    let capacities: Vec<_> = match stored {
        Some(ResultDetails::Capacity(found)) => vec![(Deployment::default(), found.capacity)],
        Some(ResultDetails::Scale(found)) => {
            // The trials belong to the first die, so they are paired with that die's capacity.
            let own = |it: ScalePoint| (it.deployment, it.dies.first().map_or(it.capacity, |die| die.capacity));
            found.points.into_iter().map(own).collect()
        }
        Some(ResultDetails::Explain(found)) => {
            found.points.into_iter().map(|it| (it.deployment, it.capacity)).collect()
        }
        Some(ResultDetails::Tune(found)) => {
            let best = found.decision.best;
            chosen = Some(best.deployment.clone());
            vec![(best.deployment, best.capacity)]
        }
        _ => {
            slo = None;
            Vec::new()
        }
    };
    let capacity = |of: &Deployment| capacities.iter().find(|(deployment, _)| deployment == of)?.1;
    let details = of_trials(&run.trials, chosen.as_ref(), capacity, slo);
    let unloaded =
        || ErrorCode::GeneratorLimit.with_message("the run has no trial under load, so there is nothing to explain");
    let error = details.is_none().then(unloaded);
    let doubts = run.result.iter().flat_map(|result| result.doubts.clone());
    CommandResult::new(details, doubts.filter(affects_findings).collect(), error)
}

/// Whether a doubt matters to the findings. They depend neither on the precision of the capacities nor on comparisons
/// between deployments.
pub fn affects_findings(doubt: &Doubt) -> bool {
    let unrelated = [
        DoubtCode::WIDE_INTERVAL,
        DoubtCode::WIDE_RATIO,
        DoubtCode::SPEED_WANDERED,
        DoubtCode::FEW_STARTS,
        DoubtCode::BEST_AT_RANGE_END,
        DoubtCode::VALUES_UNTRIED,
        DoubtCode::SCREENED_AT_GENERATOR_LIMIT,
    ];
    !unrelated.contains(&doubt.code)
}

/// Diagnoses the `chosen` deployment, or else the first with the most cores, and compares it with itself on the fewest
/// cores. None if no trial ran under load.
pub fn of_trials(
    history: &[Trial],
    chosen: Option<&Deployment>,
    capacity: impl Fn(&Deployment) -> Option<Capacity>,
    slo: Option<Slo>,
) -> Option<ResultDetails> {
    let trials = |deployment: &Deployment| {
        DeploymentTrials::of(history.iter().filter(|trial| trial.spec.deployment == *deployment), capacity(deployment))
    };
    let mut seen = std::collections::BTreeSet::new();
    let mut tried: Vec<_> = history.iter().map(|trial| &trial.spec.deployment).filter(|it| seen.insert(*it)).collect();
    tried.retain(|deployment| trials(deployment).representative().is_some());
    let largest = *tried.iter().rev().max_by_key(|&&it| (Some(it) == chosen, it.cores, it.cpu_quota))?;
    let is_smaller = |other: &&Deployment| {
        other.cores < largest.cores && Deployment { cores: largest.cores, ..(*other).clone() } == *largest
    };
    let smallest = tried.into_iter().filter(is_smaller).min_by_key(|deployment| deployment.cores);
    let (few, many) = (smallest.map(trials), trials(largest));

    let mut points: Vec<_> = few.iter().chain([&many]).filter_map(|side| point(side, history)).collect();
    // Counters are not tried again once the kernel has refused them.
    if let [ExplainPoint { counters: refused @ Some(Reading::Unavailable(_)), .. }, last] = &mut points[..] {
        last.counters = last.counters.take().or(refused.clone());
    }
    let (findings, functions) = (diagnosis::findings(few.as_ref(), &many), diagnosis::functions(few.as_ref(), &many));
    let is_cpu_bound = findings.first().is_some_and(|top| top.code == FindingCode::CpuBound);
    let limit = many.capacity.and_then(|capacity| capacity.interval.estimate).filter(|_| is_cpu_bound);
    let endpoints =
        MixSteps::of(&Vec::from_iter(history.iter().filter(|it| it.spec.deployment == *largest))).endpoints(limit);
    let profiled = many.representative().and_then(|trial| {
        let Reading::Value(profile) = trial.measurement()?.profile.as_ref()? else { return None };
        Some(functions::ranked(profile, &trial.backend_tiers.clone().unwrap_or_default()))
    });
    let application_functions = profiled.unwrap_or_default();
    let queries = many.representative().map(queries::costs).unwrap_or_default();
    let waiting = diagnosis::request_time(&many, slo.as_ref());
    let result = ExplainResult { findings, functions, points, queries, slo, endpoints, application_functions, waiting };
    Some(ResultDetails::Explain(Box::new(result)))
}

fn point(trials: &DeploymentTrials, history: &[Trial]) -> Option<ExplainPoint> {
    let (representative, passes) = (trials.representative()?, trials.counter_passes());
    let measured = representative.measurement()?;
    Some(ExplainPoint {
        deployment: representative.spec.deployment.clone(),
        capacity: trials.capacity,
        trial: history.iter().position(|trial| std::ptr::eq(trial, representative))? + 1,
        load: representative.spec.load,
        requests_per_second: measured.achieved().0,
        server_cpu: measured.server_cpu(),
        cpu_ms_per_request: measured.cpu_per_request().map(|seconds| seconds * 1e3),
        counters: (!passes.is_empty()).then(|| signatures::derived(&passes)),
    })
}
