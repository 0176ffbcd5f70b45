//! How much load a server can take within each SLO. docs/method/capacity.md gives the method.

pub mod bounds;
mod curve;
pub mod doubts;
pub mod found;
mod nearby;

use corewise_model::deployment::Deployment;
use corewise_model::doubts::Doubt;
use corewise_model::measurement::Measurement;
use corewise_model::results::{
    CapacityResult, CommandError, CommandResult, ErrorCode, Interval, ResultDetails, SloCapacity,
};
use corewise_model::results::{SpeedPoint, SpeedRecord, Uncertainty};
use corewise_model::slo::{Clause, Slo};
use corewise_model::trial::{Trial, TrialPurpose, TrialSpec, total_time};
use corewise_model::units::{Share, Span};
use corewise_stats::paired::{mean, ratio_of_sums};

use self::found::Found;
use crate::doubts::one_of_each_code;
use crate::driver::warm_up::{Warming, readings};
use crate::driver::{Driver, Focus};
use crate::estimate::sample::is_evidence;
use crate::estimate::{Evidence, speed};
use crate::{CapacityQuestion, Question, probe};

/// A search may end early once a load has been held for this many seconds, or this share of the budget if that is less.
/// That meets a pause twice if it comes every five seconds.
const HOLD_SECONDS: f64 = 10.0;
const HOLD_SHARE: f64 = 0.25;
const MAX_SPEED_POINTS: usize = 150;
/// On a steady server, n requests fix a capacity to about this over the square root of n. That is the half-width for a
/// percentile of exponential service times, in simulation.
const SAMPLING_FACTOR: f64 = 4.0;

impl Question for CapacityQuestion {
    fn next(&self, history: &[Trial]) -> Vec<TrialSpec> {
        match probe::fatal_error(history) {
            Some(_) => Vec::new(),
            None => next(
                &Driver::new(self, Focus::Capacity, history),
                &history.first().map(|it| it.spec.deployment.clone()).unwrap_or_default(),
            ),
        }
    }

    fn conclude(&self, history: &[Trial]) -> CommandResult {
        let (trials, slos) = (Vec::from_iter(history), self.resolve(history).unwrap_or_default());
        let warming = Warming::of(&trials);
        let is_loaded = history.iter().any(|trial| is_evidence(trial) && trial.spec.load.is_paced());
        let all: Vec<_> = slos.iter().filter(|_| is_loaded).map(|slo| Found::warm(&trials, slo, self)).collect();
        let (took, speed) = (total_time(history), speed_record(&warming, history));
        let objectives: Vec<_> = all.iter().map(|found| objective(found, speed.as_ref())).collect();

        let mut doubts = doubts::of_lab(&trials);
        let under_load = warming.trials.iter().map(|trial| *trial.spec.duration).sum();
        doubts.extend((is_loaded && warming.seconds.is_none()).then(|| Doubt::never_settled(under_load)));
        for (found, objective) in all.iter().zip(&objectives) {
            doubts.extend(doubts::of_capacity(found));
            let seconds = took.max(self.budget).as_secs_f64();
            doubts.extend(found.capacity.and_then(|capacity| doubts::wide(capacity, objective.uncertainty, seconds)));
        }
        let error = probe::fatal_error(history).or_else(|| all.iter().find_map(Found::error));
        let error = error.or_else(|| all.is_empty().then(too_early));
        let details = all.first().map(|first| {
            let measured =
                first.evidence.trials.iter().filter_map(|trial| trial.measurement()).map(|it| *it.duration).sum();
            ResultDetails::Capacity(CapacityResult {
                capacity: first.capacity,
                objectives,
                trials: history.len(),
                took,
                measured: Some(Span(measured)),
                warm_up_seconds: warming.seconds,
                speed,
            })
        });
        CommandResult::new(details, one_of_each_code(doubts), error)
    }

    fn slos(&self, history: &[Trial]) -> Option<Vec<Slo>> {
        self.resolve(history)
    }
}

pub fn too_early() -> CommandError {
    ErrorCode::GeneratorLimit
        .with_message("no trial has measured the server under a steady load; give it a larger --budget")
}

/// The next round of a search on one deployment, whose trials are the driver's history.
pub fn next(driver: &Driver, deployment: &Deployment) -> Vec<TrialSpec> {
    let round = driver.next(std::slice::from_ref(deployment));
    let is_settled = |slo| {
        let evidence = Evidence::new(driver.history.iter().copied(), slo, driver.search.scale);
        bounds::is_settled(&evidence, driver.search, HOLD_SECONDS.min(HOLD_SHARE * driver.budget))
    };
    if !round.is_empty() && driver.slos.as_ref().is_some_and(|slos| slos.iter().all(is_settled)) {
        Vec::new()
    } else {
        round
    }
}

fn objective(found: &Found, speed: Option<&SpeedRecord>) -> SloCapacity {
    let (curve, shown) = curve::of(&found.evidence, found.clause);
    let requests: f64 = found.evidence.samples.iter().map(|sample| sample.weighted_departures()).sum();
    let split = |all: f64| {
        let has_wandered = speed.is_some_and(|speed| speed.wander.0 > 0.0);
        let sampling = if has_wandered { all.min(SAMPLING_FACTOR / requests.sqrt()) } else { all };
        Uncertainty { sampling: Share(sampling), wandering: Share((all * all - sampling * sampling).sqrt()) }
    };
    let width = found.capacity.and_then(|capacity| capacity.interval.half_width());
    // Rounding to whole users widens an interval too, which no budget can change.
    let uncertainty = width.and_then(|width| Some(split(found.model?.half_width()?.min(width))));
    SloCapacity { curve, curve_of: shown.map(Clause::to_string), uncertainty, ..found.objective() }
}

/// The steps of the warm-up come first, scaled so that the last is as fast as the first later reading.
fn speed_record(Warming { trials, cold, .. }: &Warming, history: &[Trial]) -> Option<SpeedRecord> {
    let later = readings(trials, MAX_SPEED_POINTS);
    let warm = &later[later.iter().position(|reading| reading.end > *cold)?..];
    let mean = mean(warm.iter().map(|reading| reading.speed));
    let steps: Vec<_> = trials
        .iter()
        .take_while(|trial| trial.spec.purpose == TrialPurpose::WarmUp)
        .filter_map(|it| it.measurement())
        .collect();
    let step = |(measured, end): (&&Measurement, usize)| {
        let speed = Share::of(later[0].speed * measured.achieved().0, steps[steps.len() - 1].achieved().0).0;
        speed::Reading { end, departures: measured.completed.max(1) as f64, speed }
    };
    let all: Vec<_> = steps.iter().zip(1..).map(step).chain(later.iter().copied()).collect();
    let point = |(index, reading): (usize, &speed::Reading)| {
        let own = &trials[index.checked_sub(1).map_or(0, |before| all[before].end)..reading.end];
        let last = history.iter().position(|trial| std::ptr::eq(trial, trials[reading.end - 1])).unwrap_or_default();
        let measured = own.iter().filter_map(|trial| trial.measurement());
        let costs = measured.filter_map(|it| Some((it.cpu_per_request()? * it.completed as f64, it.completed as f64)));
        let (speed, chance) = (reading.speed / mean, (2.0 * reading.noise()).exp());
        SpeedPoint {
            seconds: total_time(&history[..=last]).as_secs_f64(),
            speed: Interval { estimate: Some(speed), low: speed / chance, high: Some(speed * chance) },
            cpu_ms_per_request: ratio_of_sums(costs).map(|seconds| 1e3 * seconds),
            warm: reading.end > *cold,
        }
    };
    let (wander, is_clear) = speed::wander(warm);
    Some(SpeedRecord {
        wander: Share(if is_clear { wander } else { 0.0 }),
        points: all.iter().enumerate().map(point).collect(),
    })
}
