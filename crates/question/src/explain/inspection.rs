//! The trials that look inside a saturated server: one for the profiler, and one for each pass of the counters.

use corewise_model::doubt::{Caveat, Doubt};
use corewise_model::measurement::Reading;
use corewise_model::trial::{Instrument, Load, Outcome, Purpose, Trial, TrialSpec};
use corewise_model::units::{Count, Span};
use corewise_model::verdict::Verdict;

use super::{ExplainQuestion, FOR_COUNTERS, FOR_PROFILES};
use crate::Question;
use crate::scale::sweep::Leg;

/// Counts are exact, so a longer pass adds little.
const LONGEST_PASS: f64 = 3.0;
const SHORTEST: f64 = 0.2;
/// Of a trial's time, for its connections to open and its queues to fill.
const SETTLING: f64 = 0.15;

pub fn next(question: &ExplainQuestion, leg: &Leg, history: &[Trial]) -> Option<TrialSpec> {
    let each = question.search.budget.as_secs_f64() / question.deployments.len() as f64;
    let pass = (FOR_COUNTERS * each / question.passes.len().max(1) as f64).min(LONGEST_PASS);
    let mut readings = history.iter().filter_map(|trial| trial.measurement()?.counters.as_ref());
    let can_count = !readings.any(|reading| matches!(reading, Reading::Unavailable(_)));
    let passes =
        question.passes.iter().filter(|_| can_count).map(|events| (Instrument::Counters(events.clone()), pass));
    let was_tried = |instrument: &Instrument| {
        let mut specs = history.iter().map(|trial| &trial.spec);
        specs.any(|spec| spec.deployment == *leg.deployment && spec.instrument.as_ref() == Some(instrument))
    };
    let mut wanted = [(Instrument::Profiler, FOR_PROFILES * each)].into_iter().chain(passes);
    let (instrument, seconds) = wanted.find(|(instrument, _)| !was_tried(instrument))?;
    let [warmup, duration] =
        [SETTLING, 1.0 - SETTLING].map(|part| Span::from_millis((part * seconds.max(SHORTEST) * 1e3) as u64));
    let seed = question.search.seed.wrapping_add(history.len() as u64);
    let spec = TrialSpec::new(Purpose::Inspect, saturating(leg)?, warmup, duration, seed);
    Some(TrialSpec { deployment: leg.deployment.clone(), instrument: Some(instrument), ..spec })
}

/// A closed loop fills the server without the endless queue of an overload. Under `--max-rate` there can be none.
fn saturating(leg: &Leg) -> Option<Load> {
    let opening = leg.trials.iter().find(|trial| trial.spec.purpose == Purpose::Saturate)?.spec.load;
    let Load::Connections(Count(opening)) = opening else {
        let capacity = leg.objectives().first().and_then(|first| first.capacity);
        return Some(capacity.map_or(opening, |capacity| leg.question.load_at(capacity.interval.level())));
    };
    let slos = leg.question.slos(&leg.trials).unwrap_or_default();
    let passed =
        |trial: &&Trial| trial.spec.load.is_paced() && slos.iter().all(|slo| trial.verdict(slo) == Verdict::Pass);
    let under_way = |trial: &Trial| {
        let measured = trial.measurement()?;
        Some((measured.achieved().0 * measured.observed(None).ok.mean()?.as_secs_f64()).ceil() as u32)
    };
    let at_capacity = leg.trials.iter().filter(passed).filter_map(under_way).max().unwrap_or_default();
    let cores = leg.deployment.cores.map_or(1, |cores| cores.0);
    let wanted = Count(opening.max(at_capacity.max(cores).saturating_mul(3)));
    Some(Load::Connections(leg.question.connection_cap.map_or(wanted, |cap| cap.min(wanted))))
}

pub fn doubts(trial: &Trial) -> Vec<Caveat> {
    match &trial.outcome {
        Outcome::Crashed(crash) => vec![Doubt::ServerCrashed { load: trial.spec.load, crash: crash.clone() }.into()],
        _ => trial.doubts.clone(),
    }
}
