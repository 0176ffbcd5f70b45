//! One trial for each size at the same utilisation, so that their latencies can be compared.

use corewise_model::deployment::Deployment;
use corewise_model::load::Load;
use corewise_model::results::scale::SteadyTrial;
use corewise_model::trial::{Trial, TrialPurpose, TrialSpec};
use corewise_model::units::Span;

use super::sweep::{DeploymentSearch, cores};

const TARGET_UTILISATION: f64 = 0.8;
/// A server whose throughput is under this share of the offered load is overloaded.
const MIN_THROUGHPUT_SHARE: f64 = 0.8;

/// The equal-utilisation trial of a deployment, unless it has run. It takes about `seconds`, warm-up included.
pub fn next(search: &DeploymentSearch, history: &[Trial], seconds: f64) -> Option<TrialSpec> {
    if history.iter().any(|trial| is_steady(trial, search.deployment)) {
        return None;
    }
    let last = search.trials.iter().rfind(|trial| trial.spec.purpose == TrialPurpose::Search)?.spec.clone();
    let level = level(search).filter(|&level| level > 0.0)?.min(search.question.highest_level());
    let duration = Span::from_millis((1e3 * (seconds - last.warmup.as_secs_f64()).max(seconds / 2.0).max(0.15)) as u64);
    let load = search.question.load_at(level);
    Some(TrialSpec { purpose: TrialPurpose::Steady, load, duration, seed: !last.seed, ..last })
}

/// The load that gives the target utilisation. CPU time is not proportional to load, since a busy server does more per
/// wake-up, so this interpolates between the trials on either side. A server that never gets so busy runs at that share
/// of its capacity.
fn level(search: &DeploymentSearch) -> Option<f64> {
    let level_and_utilisation = |trial: &Trial| {
        let served = trial.measurement()?.achieved().0 / search.question.scale.requests_per_level;
        Some((served, trial.utilisation()?.0)).filter(|_| trial.spec.load != Load::OneOfEach)
    };
    let is_overloaded_but_idle = |trial: &Trial| {
        let offered = trial.spec.load.level().filter(|_| trial.spec.purpose == TrialPurpose::Search);
        offered.zip(level_and_utilisation(trial)).is_some_and(|((offered, _), (served, busy))| {
            served < MIN_THROUGHPUT_SHARE * offered && busy < TARGET_UTILISATION
        })
    };
    // If it was overloaded with CPU time to spare, the opening burst does not predict its steady utilisation.
    let overloaded_while_idle = search.trials.iter().any(is_overloaded_but_idle);
    let counts = |trial: &&Trial| !overloaded_while_idle || trial.spec.purpose != TrialPurpose::Saturate;
    let points = || search.trials.iter().filter(counts).filter_map(level_and_utilisation);
    let by_utilisation = |one: &(f64, f64), other: &(f64, f64)| one.1.total_cmp(&other.1);
    let (low, less) = points().filter(|point| point.1 < TARGET_UTILISATION).max_by(by_utilisation).unwrap_or_default();
    match points().filter(|point| point.1 >= TARGET_UTILISATION).min_by(by_utilisation) {
        Some((high, more)) => Some(low + (high - low) * (TARGET_UTILISATION - less) / (more - less)),
        None => {
            Some(TARGET_UTILISATION * search.objectives().iter().find_map(|it| it.capacity)?.interval.estimate_or_low())
        }
    }
}

pub fn summary(name: String, deployment: &Deployment, history: &[Trial]) -> Option<SteadyTrial> {
    let (trial, number) = history.iter().zip(1..).find(|(trial, _)| is_steady(trial, deployment))?;
    let classes = trial.measurement()?.classes.iter();
    Some(SteadyTrial {
        name,
        cores: cores(deployment),
        trial: number,
        load: trial.spec.load,
        utilisation: trial.utilisation(),
        latency_ms: classes.map(|class| (class.name.clone(), (&class.observed.latency()).into())).collect(),
    })
}

fn is_steady(trial: &Trial, deployment: &Deployment) -> bool {
    trial.spec.purpose == TrialPurpose::Steady && trial.spec.deployment == *deployment
}
