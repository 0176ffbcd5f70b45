//! One reading of a deployment's capacity: a burst, then steps up or down until a load passes and the next one fails.
//!
//! The steps lie on a grid whose offset is drawn anew each time. Where the search begins then decides what a reading
//! costs, and hardly what it comes to, so that readings are independent although each begins near the earlier ones.

use std::ops::Range;

use corewise_model::answer::{LimitedBy, ProblemCode, Unit};
use corewise_model::deployment::Deployment;
use corewise_model::measurement::Measurement;
use corewise_model::slo::{Clause, Slo, Test};
use corewise_model::trial::{Load, Purpose, Trial};
use corewise_model::verdict::{SATURATED, Verdict};
use rand::RngExt;

use super::rig::{Rig, throughput};
use super::script::{Script, Stop};

/// A strain counts as no further from 1 than this factor, so a cliff is put in the middle of its step.
const MOST_STRAIN: f64 = 30.0;
/// A burst is noisy too, so a reading is expected to follow it only with this power.
const FOLLOWS_BURST: f64 = 0.7;
/// On a log scale. A wider step needs fewer trials, and leans more on the line that is drawn across it.
const STEPS: Range<f64> = 0.03..0.2;
const FIRST_STEP: f64 = 0.16;

#[derive(Clone, Debug)]
pub struct Reading {
    /// In the workload's unit.
    pub level: f64,
    pub bound: Bound,
    /// That of its burst, in requests a second.
    pub throughput: f64,
    /// The requests a second that the server completed at `level`.
    pub rate: f64,
    /// The log of the level over what was expected; none for a first reading.
    pub surprise: Option<f64>,
    pub trials: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    Exact,
    AtLeast(LimitedBy),
    /// Even the lightest load failed.
    AtMost,
}

/// A trial on the grid.
#[derive(Clone, Copy)]
struct Rung {
    place: i32,
    level: f64,
    index: usize,
    verdict: Verdict,
}

/// Twice the scatter of these readings about what was expected of them.
pub fn step<'a>(earlier: impl Iterator<Item = &'a Reading>) -> f64 {
    let surprises = earlier.filter_map(|reading| reading.surprise).map(|surprise| 2.0 * surprise);
    let squares: Vec<_> = surprises.chain([FIRST_STEP]).map(|step| step.abs().min(2.0 * STEPS.end).powi(2)).collect();
    (squares.iter().sum::<f64>() / squares.len() as f64).sqrt().clamp(STEPS.start, STEPS.end)
}

impl Reading {
    /// Of the saturated throughput alone. A server that gave no ok answer counts as all but stopped.
    pub fn of_burst(script: &mut Script, rig: &Rig, deployment: &Deployment, purpose: Purpose) -> Result<Self, Stop> {
        let index = rig.burst(script, deployment, purpose)?;
        let (throughput, bound) = match (throughput(&script.trials()[index]), script.trials()[index].measurement()) {
            (Some(rate), Some(measured)) if is_spent(measured) => (rate, Bound::AtLeast(LimitedBy::Generator)),
            (Some(rate), _) => (rate, Bound::Exact),
            (None, _) => (rig.throughput / 10.0, Bound::AtMost),
        };
        Ok(Self {
            level: rig.level_of(throughput),
            bound,
            throughput,
            rate: throughput,
            surprise: None,
            trials: index..index + 1,
        })
    }

    /// `alike` are earlier readings that tell where to begin.
    pub fn take(
        script: &mut Script,
        rig: &Rig,
        deployment: &Deployment,
        purpose: Purpose,
        (alike, step): (&[Self], f64),
    ) -> Result<Self, Stop> {
        let burst = rig.burst(script, deployment, Purpose::Saturate)?;
        let throughput = rig.shown_by(&script.trials()[burst]).or(alike.last().map(|earlier| earlier.throughput));
        let throughput = throughput.unwrap_or(rig.throughput);
        let expected = expected(rig, throughput, alike);
        let least = if rig.search.scale.unit == Unit::Users { 1.0 } else { 0.0 };
        let top = rig.search.highest_level();
        let bottom = rig.lightest(rig.level_of(throughput)).max(least).min(top);
        let start = (expected * (step * script.random.random_range(-0.5..0.5)).exp()).clamp(bottom, top);
        let places = ((bottom / start).ln() / step).floor() as i32..=((top / start).ln() / step).ceil() as i32;

        let (mut below, mut above, mut next) = (None::<Rung>, None::<Rung>, Some(0));
        let mut may_retry = true;
        while let Some(place) = next {
            let level = (start * (step * f64::from(place)).exp()).clamp(bottom, top);
            let mut rung = Rung::climb(script, rig, deployment, purpose, (place, level))?;
            if may_retry && rung.was_unlucky(script.trials()) {
                rung = Rung::climb(script, rig, deployment, purpose, (place, level))?;
                // Twice in a row is no bad luck, and trying everything twice would only break the budget.
                may_retry = rung.verdict != Verdict::Invalid;
            }
            *(if rung.verdict == Verdict::Pass { &mut below } else { &mut above }) = Some(rung);
            next = match (below, above) {
                (Some(below), Some(above)) => {
                    Some(below.place.midpoint(above.place)).filter(|_| above.place - below.place > 1)
                }
                (Some(_), None) => Some((2 * place).max(1).min(*places.end())).filter(|&next| next > place),
                (None, _) => Some((2 * place).min(-1).max(*places.start())).filter(|&next| next < place),
            };
        }
        let most = most_delivered(rig, &script.trials()[burst..]).max(bottom);
        let (level, bound) = match (below, above) {
            (Some(below), Some(above)) if above.verdict == Verdict::Fail => {
                (between(below, above, script.trials(), &rig.slo).min(most), Bound::Exact)
            }
            (Some(below), Some(_)) => (below.level.min(most), Bound::AtLeast(LimitedBy::Generator)),
            (Some(below), None) => (below.level, Bound::AtLeast(LimitedBy::MaxRate)),
            (None, Some(above)) if above.verdict == Verdict::Fail => (above.level, Bound::AtMost),
            (None, _) => {
                let cause = format!("the generator's own lag or limits decided every trial of {}", rig.slo);
                return Err(Stop::unfit(deployment, ProblemCode::GeneratorLimit.because(cause)));
            }
        };
        let surprise = (!alike.is_empty()).then(|| (level / expected).ln());
        let achieved = |rung: Rung| script.trials()[rung.index].measurement().map_or(0.0, |it| it.achieved().0);
        // The rate grows with the level until the server is saturated.
        let saturated = below.into_iter().chain(above).map(achieved).fold(0.0, f64::max);
        let rate = below.map_or(saturated, |below| (achieved(below) * level / below.level).min(saturated));
        Ok(Self { level, bound, throughput, rate, surprise, trials: burst + 1..script.trials().len() })
    }
}

/// The burst tells how fast the machine is just now.
fn expected(rig: &Rig, throughput: f64, alike: &[Reading]) -> f64 {
    let now = |earlier: &Reading| earlier.level * (throughput / earlier.throughput).powf(FOLLOWS_BURST);
    let mut levels: Vec<_> = alike.iter().map(now).collect();
    levels.sort_by(f64::total_cmp);
    match levels.len() {
        0 => rig.likely_capacity(throughput),
        count => (levels[count / 2] * levels[(count - 1) / 2]).sqrt(),
    }
}

/// Short trials can pass at a rate that the server never delivered, and prove no more than it did in any of `trials`.
fn most_delivered(rig: &Rig, trials: &[Trial]) -> f64 {
    let surely = |trial: &Trial| {
        let measured = trial.measurement()?;
        // Where requests come at random, so many answers vary by their root, and the best of several trials is lucky.
        let luck =
            if let Load::Connections(_) = trial.spec.load { 0.0 } else { (measured.completed as f64).powf(-0.5) };
        Some(measured.achieved().0 / (1.0 + luck))
    };
    match rig.search.scale.unit {
        Unit::RequestsPerSecond | Unit::Speed => rig.level_of(trials.iter().filter_map(surely).fold(0.0, f64::max)),
        // Their requests wait for one another, so the rate of answers does not tell how many were carried.
        Unit::Users | Unit::VisitsPerSecond => f64::INFINITY,
    }
}

impl Rung {
    fn climb(
        script: &mut Script,
        rig: &Rig,
        deployment: &Deployment,
        purpose: Purpose,
        (place, level): (i32, f64),
    ) -> Result<Self, Stop> {
        let index = rig.paced(script, deployment, purpose, level)?;
        let verdict = script.trials()[index].verdict(&rig.slo);
        let level = script.trials()[index].spec.load.level().map_or(level, |(level, _)| level);
        Ok(Self { place, level, index, verdict })
    }

    /// Whether the generator spoiled it although it had time to spare.
    fn was_unlucky(self, trials: &[Trial]) -> bool {
        self.verdict == Verdict::Invalid && !trials[self.index].measurement().is_some_and(is_spent)
    }
}

fn is_spent(measured: &Measurement) -> bool {
    measured.generator_busy().is_some_and(|busy| busy > SATURATED)
}

/// Where the objective breaks between a pass and a failure.
fn between(below: Rung, above: Rung, trials: &[Trial], slo: &Slo) -> f64 {
    let along = |part: f64| below.level * (above.level / below.level).powf(part);
    let (Some(passed), Some(failed)) = (trials[below.index].measurement(), trials[above.index].measurement()) else {
        return along(0.5);
    };
    let strains: Vec<_> = slo.clauses.iter().map(|clause| (strain(clause, passed), strain(clause, failed))).collect();
    let served = failed.achieved().0;
    if matches!(trials[above.index].spec.load, Load::Rate(_)) && (below.level..0.98 * above.level).contains(&served) {
        // The server has shown all that it can do, and latency goes as one over what is left of that.
        return served - (served - below.level) * strains.iter().map(|strain| strain.0).fold(0.0, f64::max);
    }
    let broken = strains.iter().filter(|(_, over)| *over > 1.0);
    along(broken.map(|(under, over)| under.ln() / (under / over).ln()).reduce(f64::min).unwrap_or(0.5))
}

/// How much of its allowance a clause uses: it holds up to 1. Unlike a share of misses, a percentile over its limit
/// says something of a trial that had none.
fn strain(clause: &Clause, measured: &Measurement) -> f64 {
    let tally = measured.observed(clause.class.as_deref());
    let burden = clause.test.burden(&tally);
    let latency = match clause.test {
        Test::Latency(statistic, limit) => statistic.of(&tally).map(|value| value.div_duration_f64(limit.0)),
        Test::Errors(_) => None,
    };
    latency.filter(|&latency| (latency > 1.0) == (burden > 1.0)).unwrap_or(burden).clamp(1.0 / MOST_STRAIN, MOST_STRAIN)
}
