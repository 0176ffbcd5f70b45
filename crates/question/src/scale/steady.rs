//! One trial for each size at the same utilisation, so that their latencies can be compared.

use corewise_model::deployment::Deployment;
use corewise_model::scale::Steady;
use corewise_model::trial::{Load, Purpose, Trial, TrialSpec};
use corewise_model::units::Span;

use super::sweep::Leg;

const UTILISATION: f64 = 0.8;
/// A server that answers less than this share of what it is offered is overloaded.
const KEPT_UP: f64 = 0.8;

/// It takes about so many `seconds`, its warm-up included.
pub fn next(leg: &Leg, history: &[Trial], seconds: f64) -> Option<TrialSpec> {
    if history.iter().any(|trial| is_steady(trial, leg.deployment)) {
        return None;
    }
    let last = leg.trials.iter().rfind(|trial| trial.spec.purpose == Purpose::Search)?.spec.clone();
    let level = level(leg).filter(|&level| level > 0.0)?.min(leg.question.highest_level());
    let duration = Span::from_millis((1e3 * (seconds - last.warmup.as_secs_f64()).max(seconds / 2.0).max(0.15)) as u64);
    Some(TrialSpec { purpose: Purpose::Steady, load: leg.question.load_at(level), duration, seed: !last.seed, ..last })
}

/// CPU time is not proportional to load, since a busy server does more for each waking. So this goes between the
/// trials on either side. A server that never gets so busy is run at that share of its capacity.
fn level(leg: &Leg) -> Option<f64> {
    let carried = |trial: &Trial| {
        let served = trial.measurement()?.achieved().0 / leg.question.scale.requests_per_level;
        Some((served, trial.utilisation()?.0)).filter(|_| trial.spec.load != Load::OneOfEach)
    };
    let gave_out_idle = |trial: &Trial| {
        let figures = trial.spec.load.level().zip(carried(trial)).filter(|_| trial.spec.purpose == Purpose::Search);
        figures.is_some_and(|((offered, _), (served, busy))| served < KEPT_UP * offered && busy < UTILISATION)
    };
    // If so, how busy the opening burst made it says nothing of a steady load.
    let gave_out = leg.trials.iter().any(gave_out_idle);
    let counts = |trial: &&Trial| !gave_out || trial.spec.purpose != Purpose::Saturate;
    let seen = || leg.trials.iter().filter(counts).filter_map(carried);
    let by_utilisation = |one: &(f64, f64), other: &(f64, f64)| one.1.total_cmp(&other.1);
    let (low, less) = seen().filter(|seen| seen.1 < UTILISATION).max_by(by_utilisation).unwrap_or_default();
    match seen().filter(|seen| seen.1 >= UTILISATION).min_by(by_utilisation) {
        Some((high, more)) => Some(low + (high - low) * (UTILISATION - less) / (more - less)),
        None => leg.objectives().iter().find_map(|objective| Some(UTILISATION * objective.capacity?.interval.level())),
    }
}

pub fn found(name: String, deployment: &Deployment, history: &[Trial]) -> Option<Steady> {
    let (trial, number) = history.iter().zip(1..).find(|(trial, _)| is_steady(trial, deployment))?;
    let classes = trial.measurement()?.classes.iter();
    Some(Steady {
        name,
        cores: super::cores(deployment),
        trial: number,
        load: trial.spec.load,
        utilisation: trial.utilisation(),
        latency_ms: classes.map(|class| (class.name.clone(), (&class.observed.latency()).into())).collect(),
    })
}

fn is_steady(trial: &Trial, deployment: &Deployment) -> bool {
    trial.spec.purpose == Purpose::Steady && trial.spec.deployment == *deployment
}
