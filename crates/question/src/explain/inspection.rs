//! The trials that look inside a saturated server: one for the profiler, and one for each pass of the counters.

use corewise_model::doubt::{Caveat, Doubt};
use corewise_model::measurement::{Measurement, Reading};
use corewise_model::trial::{Instrument, Load, Outcome, Purpose, Trial, TrialSpec};
use corewise_model::units::{Count, Share, Span};
use corewise_model::verdict::Verdict;

use super::{ExplainQuestion, FOR_COUNTERS, FOR_PROFILES};
use crate::Question;
use crate::scale::sweep::Leg;

/// Counts are exact, so a longer pass adds little.
const LONGEST_PASS: f64 = 3.0;
const SHORTEST: f64 = 0.2;
/// Of a trial's time, for its connections to open and its queues to fill.
const SETTLING: f64 = 0.15;
const FULL: Share = Share(0.9);
/// With more errors than this, the time goes to other work than serving.
const FAILING: Share = Share(0.05);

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
    let filling = leg.trials.iter().filter(passed).filter_map(Trial::measurement).filter_map(filling).max();
    let cores = leg.deployment.cores.map_or(1, |cores| cores.0);
    let wanted = Count(opening.max(cores.saturating_mul(3)).max(filling.unwrap_or_default()));
    Some(Load::Connections(leg.question.connection_cap.map_or(wanted, |cap| cap.min(wanted))))
}

/// Several times the requests that were under way. Where the server was full already they were a queue, and a much
/// longer one would overflow its backlogs.
fn filling(measured: &Measurement) -> Option<u32> {
    let times = if measured.server_cpu().is_some_and(|busy| busy >= FULL) { 1.1 } else { 3.0 };
    Some((times * measured.achieved().0 * measured.observed(None).ok.mean()?.as_secs_f64()).ceil() as u32)
}

fn failing(measured: &Measurement) -> Option<Caveat> {
    let all = measured.observed(None);
    let share = Share::of(all.errors() as f64, all.scheduled() as f64);
    (share > FAILING).then(|| Doubt::ExaminedWhileFailing { share }.into())
}

pub fn doubts(trial: &Trial) -> Vec<Caveat> {
    match &trial.outcome {
        Outcome::Crashed(crash) => vec![Doubt::ServerCrashed { load: trial.spec.load, crash: crash.clone() }.into()],
        _ => trial.measurement().and_then(failing).into_iter().chain(trial.doubts.clone()).collect(),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use corewise_model::measurement::ClassTally;
    use corewise_model::tally::{Fate, Tally};

    use super::*;

    #[test]
    fn a_trial_that_was_examined_while_requests_failed_is_doubted() {
        let with_failures = |failed| {
            let mut observed = Tally { failed, ..Tally::COARSE };
            (0..100).for_each(|_| observed.record(Fate::Ok(Duration::from_millis(1))));
            let class = ClassTally { name: "all".into(), derived: false, excused: observed.clone(), observed };
            failing(&Measurement { classes: vec![class], ..Measurement::default() }).map(|doubt| doubt.symptom)
        };
        assert_eq!(with_failures(1), None);
        assert!(with_failures(100).unwrap().starts_with("50% of the requests failed"));
    }
}
