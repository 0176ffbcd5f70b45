//! A reading is one quick estimate of a deployment's capacity: a closed-loop burst, then steps up or down until one
//! load passes and the next fails.
//!
//! The steps lie on a grid with a new random offset each time. The starting point then affects a reading's cost but
//! hardly its value, so readings are independent although each starts near the earlier ones.

use std::ops::Range;

use corewise_model::deployment::Deployment;
use corewise_model::load::{Load, LoadUnit};
use corewise_model::measurement::Measurement;
use corewise_model::results::{ErrorCode, LimitedBy};
use corewise_model::slo::{Clause, Slo, SloCondition};
use corewise_model::trial::{Trial, TrialPurpose};
use corewise_model::verdict::{GENERATOR_SATURATED, Verdict};
use rand::RngExt;

use super::driver::{Driver, Stop};
use super::runner::{TrialRunner, throughput};

/// The SLO budget used is clamped to within this factor of 1, so that a cliff is placed in the middle of its step.
const MAX_SLO_BUDGET_USED: f64 = 30.0;
/// A reading is expected to follow the burst's throughput only to this power, since a burst is noisy too.
const BURST_EXPONENT: f64 = 0.7;
/// The range of grid steps, on a log scale. A wider step needs fewer trials, but relies more on interpolation.
const STEP_RANGE: Range<f64> = 0.03..0.2;
const FIRST_STEP: f64 = 0.16;

#[derive(Clone, Debug)]
pub struct CapacityReading {
    /// The capacity, in the workload's unit.
    pub level: f64,
    pub bound: Bound,
    /// The throughput of its burst, in requests per second.
    pub throughput: f64,
    /// The requests a second that the server completed at `level`.
    pub rate: f64,
    /// The log of the level divided by its expected value. None for a first reading.
    pub residual: Option<f64>,
    /// The indexes of its trials in the history.
    pub trials: Range<usize>,
}

/// Whether a reading's level is the capacity, or only a bound on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    Exact,
    AtLeast(LimitedBy),
    /// Even the lightest load failed.
    AtMost,
}

/// A trial on the grid.
#[derive(Clone, Copy)]
struct GridTrial {
    position: i32,
    level: f64,
    index: usize,
    verdict: Verdict,
}

/// The grid step for the next reading: twice the scatter of the earlier readings about their expected values.
pub fn step<'a>(earlier: impl Iterator<Item = &'a CapacityReading>) -> f64 {
    let residuals = earlier.filter_map(|reading| reading.residual).map(|residual| 2.0 * residual);
    let squares: Vec<_> =
        residuals.chain([FIRST_STEP]).map(|step| step.abs().min(2.0 * STEP_RANGE.end).powi(2)).collect();
    (squares.iter().sum::<f64>() / squares.len() as f64).sqrt().clamp(STEP_RANGE.start, STEP_RANGE.end)
}

impl CapacityReading {
    /// A reading of the saturated throughput alone. A server with no successful response counts as very slow.
    pub fn of_burst(
        driver: &mut Driver,
        runner: &TrialRunner,
        deployment: &Deployment,
        purpose: TrialPurpose,
    ) -> Result<Self, Stop> {
        let index = runner.burst(driver, deployment, purpose)?;
        let (throughput, bound) = match (throughput(&driver.trials()[index]), driver.trials()[index].measurement()) {
            (Some(rate), Some(measured)) if is_generator_saturated(measured) => {
                (rate, Bound::AtLeast(LimitedBy::Generator))
            }
            (Some(rate), _) => (rate, Bound::Exact),
            (None, _) => (runner.throughput / 10.0, Bound::AtMost),
        };
        let level = runner.level_of(throughput);
        Ok(Self { level, bound, throughput, rate: throughput, residual: None, trials: index..index + 1 })
    }

    /// Reads the capacity. The `earlier` readings tell where to start, and `step` is the grid's spacing.
    pub fn take(
        driver: &mut Driver,
        runner: &TrialRunner,
        deployment: &Deployment,
        purpose: TrialPurpose,
        (earlier, step): (&[Self], f64),
    ) -> Result<Self, Stop> {
        let burst = runner.burst(driver, deployment, TrialPurpose::Saturate)?;
        let throughput =
            runner.valid_throughput(&driver.trials()[burst]).or(earlier.last().map(|last| last.throughput));
        let throughput = throughput.unwrap_or(runner.throughput);
        let expected = expected(runner, throughput, earlier);
        let least = if runner.search.scale.unit == LoadUnit::Users { 1.0 } else { 0.0 };
        let top = runner.search.highest_level();
        let bottom = runner.lightest(runner.level_of(throughput)).max(least).min(top);
        let start = (expected * (step * driver.random.random_range(-0.5..0.5)).exp()).clamp(bottom, top);
        let positions = ((bottom / start).ln() / step).floor() as i32..=((top / start).ln() / step).ceil() as i32;

        let run = |driver: &mut Driver, position: i32| {
            let level = (start * (step * f64::from(position)).exp()).clamp(bottom, top);
            let index = runner.paced(driver, deployment, purpose, level)?;
            let trial = &driver.trials()[index];
            let level = trial.spec.load.level().map_or(level, |(level, _)| level);
            Ok::<_, Stop>(GridTrial { position, level, index, verdict: trial.verdict(&runner.slo) })
        };
        let (mut below, mut above, mut next) = (None::<GridTrial>, None::<GridTrial>, Some(0));
        let mut may_retry = true;
        while let Some(position) = next {
            let mut trial = run(driver, position)?;
            if may_retry && trial.was_unlucky(driver.trials()) {
                trial = run(driver, position)?;
                // Twice in a row is no bad luck, and trying everything twice would only break the budget.
                may_retry = trial.verdict != Verdict::Invalid;
            }
            *(if trial.verdict == Verdict::Pass { &mut below } else { &mut above }) = Some(trial);
            next = match (below, above) {
                (Some(below), Some(above)) => {
                    Some(below.position.midpoint(above.position)).filter(|_| above.position - below.position > 1)
                }
                (Some(_), None) => Some((2 * position).max(1).min(*positions.end())).filter(|&next| next > position),
                (None, _) => Some((2 * position).min(-1).max(*positions.start())).filter(|&next| next < position),
            };
        }
        let most = most_delivered(runner, &driver.trials()[burst..]).max(bottom);
        let (level, bound) = match (below, above) {
            (Some(below), Some(above)) if above.verdict == Verdict::Fail => {
                (interpolate(below, above, driver.trials(), &runner.slo).min(most), Bound::Exact)
            }
            (Some(below), Some(_)) => (below.level.min(most), Bound::AtLeast(LimitedBy::Generator)),
            (Some(below), None) => (below.level, Bound::AtLeast(LimitedBy::MaxRate)),
            (None, Some(above)) if above.verdict == Verdict::Fail => (above.level, Bound::AtMost),
            (None, _) => {
                let slo = &runner.slo;
                let cause =
                    format!("every trial of {slo} was invalid because of the load generator's own lag or limits");
                return Err(Stop::unusable(deployment, ErrorCode::GeneratorLimit.with_message(cause)));
            }
        };
        let residual = (!earlier.is_empty()).then(|| (level / expected).ln());
        let achieved = |trial: GridTrial| driver.trials()[trial.index].measurement().map_or(0.0, |it| it.achieved().0);
        // The rate grows with the level until the server is saturated.
        let saturated = below.into_iter().chain(above).map(achieved).fold(0.0, f64::max);
        let rate = below.map_or(saturated, |below| (achieved(below) * level / below.level).min(saturated));
        Ok(Self { level, bound, throughput, rate, residual, trials: burst + 1..driver.trials().len() })
    }
}

/// The level to expect, from earlier readings and from how fast the burst shows the machine to be just now.
fn expected(runner: &TrialRunner, throughput: f64, earlier: &[CapacityReading]) -> f64 {
    let now = |reading: &CapacityReading| reading.level * (throughput / reading.throughput).powf(BURST_EXPONENT);
    let mut levels: Vec<_> = earlier.iter().map(now).collect();
    levels.sort_by(f64::total_cmp);
    match levels.len() {
        0 => runner.likely_capacity(throughput),
        count => (levels[count / 2] * levels[(count - 1) / 2]).sqrt(),
    }
}

/// The highest level that the server sustained in any of `trials`. Short trials can pass at a rate above it.
fn most_delivered(runner: &TrialRunner, trials: &[Trial]) -> f64 {
    let proven_rate = |trial: &Trial| {
        let measured = trial.measurement()?;
        // A count of random arrivals varies by its square root, and the best of several trials is a lucky one.
        let luck =
            if let Load::Connections(_) = trial.spec.load { 0.0 } else { (measured.completed as f64).powf(-0.5) };
        Some(measured.achieved().0 / (1.0 + luck))
    };
    match runner.search.scale.unit {
        LoadUnit::RequestsPerSecond | LoadUnit::Speed => {
            runner.level_of(trials.iter().filter_map(proven_rate).fold(0.0, f64::max))
        }
        // These requests wait for one another, so the throughput does not bound the level.
        LoadUnit::Users | LoadUnit::VisitsPerSecond => f64::INFINITY,
    }
}

impl GridTrial {
    /// Whether the generator spoiled it although it had time to spare.
    fn was_unlucky(self, trials: &[Trial]) -> bool {
        self.verdict == Verdict::Invalid && !trials[self.index].measurement().is_some_and(is_generator_saturated)
    }
}

fn is_generator_saturated(measured: &Measurement) -> bool {
    measured.generator_busy().is_some_and(|busy| busy > GENERATOR_SATURATED)
}

/// Interpolates the level at which the SLO breaks between a pass and a failure.
fn interpolate(below: GridTrial, above: GridTrial, trials: &[Trial], slo: &Slo) -> f64 {
    let along = |part: f64| below.level * (above.level / below.level).powf(part);
    let (Some(passed), Some(failed)) = (trials[below.index].measurement(), trials[above.index].measurement()) else {
        return along(0.5);
    };
    let used: Vec<_> =
        slo.clauses.iter().map(|clause| (budget_used(clause, passed), budget_used(clause, failed))).collect();
    let served = failed.achieved().0;
    if matches!(trials[above.index].spec.load, Load::Rate(_)) && (below.level..0.98 * above.level).contains(&served) {
        // The failed trial showed the maximum throughput, and latency is inversely proportional to the headroom.
        return served - (served - below.level) * used.iter().map(|used| used.0).fold(0.0, f64::max);
    }
    let broken = used.iter().filter(|(_, over)| *over > 1.0);
    along(broken.map(|(under, over)| under.ln() / (under / over).ln()).reduce(f64::min).unwrap_or(0.5))
}

/// The share of its SLO budget that a clause used. It holds up to 1. Latency relative to the limit is preferred, since
/// it is informative even in a trial with no misses.
fn budget_used(clause: &Clause, measured: &Measurement) -> f64 {
    let tally = measured.observed(clause.class.as_deref());
    let by_count = clause.condition.budget_used(&tally);
    let latency = match clause.condition {
        SloCondition::Latency(statistic, limit) => statistic.of(&tally).map(|value| value.div_duration_f64(limit.0)),
        SloCondition::Errors(_) => None,
    };
    latency
        .filter(|&latency| (latency > 1.0) == (by_count > 1.0))
        .unwrap_or(by_count)
        .clamp(1.0 / MAX_SLO_BUDGET_USED, MAX_SLO_BUDGET_USED)
}
