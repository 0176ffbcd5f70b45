//! The trials that inspect a saturated server: one for the profiler, and one for each pass of the hardware counters.

use corewise_model::doubts::Doubt;
use corewise_model::load::{Load, LoadUnit};
use corewise_model::measurement::Measurement;
use corewise_model::reading::Reading;
use corewise_model::trial::{Instrument, Trial, TrialOutcome, TrialPurpose, TrialSpec};
use corewise_model::units::{Count, Share, Span};
use corewise_model::verdict::Verdict;

use super::restart;
use crate::driver::Driver;
use crate::estimate::sample::is_evidence;

/// The shares of the time for the profiler and for the counters.
const PROFILE_SHARE: f64 = 0.7;
const COUNTER_SHARE: f64 = 0.3;
/// Counts are exact, so a longer pass adds little.
const MAX_PASS_SECONDS: f64 = 3.0;
const MIN_TRIAL_SECONDS: f64 = 0.2;
/// The share of a trial that is warm-up, for connections to open and queues to fill.
const WARM_UP_SHARE: f64 = 0.15;
/// All visitors begin at their first pages, so each must send many requests for the trial to have the workload's mix.
const REQUESTS_EACH: f64 = 40.0;
const MIN_VISITORS_PER_CPU: usize = 8;
/// Above this error rate, the profile shows other work than serving requests.
pub const MAX_ERROR_SHARE: Share = Share(0.05);

/// `budget` is the time for inspecting each deployment, in seconds. `passes` are the events to count in each trial.
pub fn next(driver: &Driver, passes: &[Vec<String>], budget: f64, history: &[Trial]) -> Option<TrialSpec> {
    let deployment = &driver.history.first()?.spec.deployment;
    let pass = (COUNTER_SHARE * budget / passes.len().max(1) as f64).min(MAX_PASS_SECONDS);
    let mut readings = history.iter().filter_map(|trial| trial.measurement()?.counters.as_ref());
    let can_count = !readings.any(|reading| matches!(reading, Reading::Unavailable(_)));
    let passes = passes.iter().filter(|_| can_count).map(|events| (Instrument::Counters(events.clone()), pass));
    let was_tried = |instrument: &Instrument| {
        let mut specs = history.iter().map(|trial| &trial.spec);
        specs.any(|spec| spec.deployment == *deployment && spec.instrument.as_ref() == Some(instrument))
    };
    let mut planned = [(Instrument::Profiler, PROFILE_SHARE * budget)].into_iter().chain(passes);
    let (instrument, seconds) = planned.find(|(instrument, _)| !was_tried(instrument))?;
    let seed = driver.search.seed.wrapping_add(history.len() as u64);
    let load = match saturating_load(driver)? {
        Load::Connections(Count(connections)) if driver.search.scale.unit != LoadUnit::RequestsPerSecond => {
            let measured = || driver.history.iter().filter_map(|trial| trial.measurement());
            let requests = measured().map(|it| it.achieved().0).fold(0.0, f64::max) * seconds;
            let least = MIN_VISITORS_PER_CPU * measured().map(Measurement::server_cpu_count).max().unwrap_or(1).max(1);
            Load::Connections(Count(connections.min(((requests / REQUESTS_EACH) as u32).max(least as u32))))
        }
        load => load,
    };
    let spec = TrialSpec { deployment: deployment.clone(), ..spec(instrument, load, seconds, seed) };
    Some(restart::if_needed(spec, &driver.history))
}

/// A trial with an instrument that takes so many `seconds`, its warm-up included.
pub fn spec(instrument: Instrument, load: Load, seconds: f64, seed: u64) -> TrialSpec {
    let [warmup, duration] = [WARM_UP_SHARE, 1.0 - WARM_UP_SHARE]
        .map(|part| Span::from_millis((part * seconds.max(MIN_TRIAL_SECONDS) * 1e3) as u64));
    TrialSpec { instrument: Some(instrument), ..TrialSpec::new(TrialPurpose::Inspect, load, warmup, duration, seed) }
}

/// The load that saturates the server. A closed loop does so with a bounded queue.
pub fn saturating_load(Driver { history, slos, search, .. }: &Driver) -> Option<Load> {
    let passed = history.iter().filter(|trial| {
        is_evidence(trial)
            && trial.spec.load.is_paced()
            && slos.iter().flatten().all(|slo| trial.verdict(slo) == Verdict::Pass)
    });
    let saturated =
        history.iter().rfind(|trial| trial.spec.purpose == TrialPurpose::Saturate && trial.measurement().is_some());
    let Some(Load::Connections(Count(opening))) = saturated.map(|trial| trial.spec.load) else {
        // The server breaks down under a closed loop.
        return passed
            .max_by_key(|trial| trial.measurement().map(|it| it.achieved().0 as u64))
            .map(|trial| trial.spec.load);
    };
    let mut needed: Vec<_> = passed.filter_map(|trial| connections_needed(trial.measurement()?)).collect();
    needed.sort_unstable();
    let connections = Count(opening.max(needed.get(needed.len() * 3 / 4).copied().unwrap_or_default()));
    Some(Load::Connections(search.connection_cap.map_or(connections, |cap| cap.min(connections))))
}

/// The connections needed to saturate the server: a multiple of the requests in flight in this trial. If it was
/// saturated already, many more would overflow its backlogs.
fn connections_needed(measured: &Measurement) -> Option<u32> {
    let times = if measured.server_cpu().is_some_and(|busy| busy >= Share::SATURATED) { 1.1 } else { 3.0 };
    Some((times * measured.achieved().0 * measured.observed(None).ok.mean()?.as_secs_f64()).ceil() as u32)
}

/// Whether so few requests failed that the server did the workload's work.
pub fn is_sound(measured: &Measurement) -> bool {
    failing(measured).is_none()
}

fn failing(measured: &Measurement) -> Option<Doubt> {
    let all = measured.observed(None);
    let share = Share::of(all.errors() as f64, all.scheduled() as f64);
    (share > MAX_ERROR_SHARE).then(|| Doubt::examined_while_failing(share))
}

pub fn doubts(trial: &Trial) -> Vec<Doubt> {
    match &trial.outcome {
        TrialOutcome::Crashed(crash) => vec![Doubt::server_crashed(trial.spec.load, crash)],
        _ => trial.measurement().and_then(failing).into_iter().chain(trial.doubts.clone()).collect(),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use corewise_model::measurement::ClassTally;
    use corewise_model::tally::{RequestOutcome, Tally};

    use super::*;

    #[test]
    fn a_trial_that_was_profiled_while_requests_failed_is_doubted() {
        let with_failures = |failed| {
            let mut observed = Tally { failed, ..Tally::COARSE };
            (0..100).for_each(|_| observed.record(RequestOutcome::Ok(Duration::from_millis(1))));
            let class = ClassTally::new("all", observed);
            failing(&Measurement { classes: vec![class], ..Measurement::default() })
        };
        assert_eq!(with_failures(1), None);
        let doubt = with_failures(100).unwrap();
        assert_eq!(doubt.code.as_str(), "examined_while_failing");
        assert!(doubt.symptom.starts_with("50% of the requests failed"));
    }
}
