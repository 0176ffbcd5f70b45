//! Which load to try next: up or down until the capacity is bracketed, then around it, with one long trial to confirm.

use corewise_model::answer::Unit;
use corewise_model::trial::{Purpose, Trial, TrialSpec};
use corewise_model::verdict::Verdict;

use super::evidence::{Evidence, Observations};
use super::opening::first_guess;
use super::schedule::Schedule;
use super::{CapacityQuestion, Level};
use crate::Question;

/// The confirmation comes when this much of the budget is spent, which leaves time to act on what it finds.
const CONFIRM_AFTER: f64 = 0.5;
/// A backstop for trials that cost next to nothing, such as crashes.
const MOST_TRIALS: usize = 200;
/// So many invalid trials above every pass show that the generator can go no higher. Fewer happen by chance.
const GENERATOR_GIVES_UP: usize = 6;
/// So many failures, down to the lightest load and with no pass, show that nothing meets the objective.
const HOPELESS: usize = 4;
/// A low end from this share of the highest load on leaves nothing to search for.
pub const AT_THE_TOP: f64 = 0.999;
/// Where successive trials go: from the low end of the interval (-1) through the estimate to the high end (1).
const SPREAD: [f64; 5] = [0.0, 0.8, -0.8, 0.4, -0.4];
/// The step above all loads so far, while the interval has no upper end.
const BEYOND: f64 = 1.3;

/// What one objective wants next.
#[derive(Clone, Copy)]
enum Want {
    /// A brief trial, to find the region of the capacity.
    Scout(Level),
    Measure {
        level: Level,
        estimate: Level,
    },
    /// No higher load can be offered, so a confirmation of this one is all that is left to do.
    Hold(Level),
}

pub fn next(question: &CapacityQuestion, history: &[Trial]) -> Option<TrialSpec> {
    let schedule = Schedule { question, history };
    let slos = question.slos(history)?;
    let observations = Observations::of(history, &slos, question);
    let turn = history.len() / slos.len().max(1);
    let evidence: Vec<_> = slos.iter().map(|slo| Evidence::new(slo, &observations)).collect();
    let wants: Vec<_> = evidence.iter().filter_map(|evidence| want(evidence, &schedule, turn)).collect();
    let trial = |purpose, level: Level, seconds| {
        let load = question.load_at(level.min(question.highest_level()));
        schedule.within_budget(schedule.spec(purpose, load, seconds)).filter(|_| history.len() < MOST_TRIALS)
    };
    let searches: Vec<_> = wants.iter().filter_map(|want| want.search(&schedule)).collect();
    let due = searches.is_empty() || schedule.spent() > CONFIRM_AFTER * schedule.budget();
    let unconfirmed = wants.iter().find_map(Want::confirmation).filter(|_| due && !confirmed(&observations, &schedule));
    unconfirmed.and_then(|level| trial(Purpose::Confirm, level, schedule.confirmation())).or_else(|| {
        let &(level, seconds) = searches.get(history.len().checked_rem(searches.len())?)?;
        trial(Purpose::Search, level, seconds)
    })
}

/// Whether the server has been through a trial about as long as this budget's confirmation, at its full load.
fn confirmed(observations: &Observations, schedule: &Schedule) -> bool {
    observations.kept.iter().map(|seen| seen.trial).any(|trial| {
        trial.spec.duration.as_secs_f64() > 0.7 * schedule.confirmation()
            && !trial.measurement().is_some_and(|measured| measured.fell_behind())
    })
}

impl Want {
    /// The level and the seconds. A slow server gets longer trials, or they would hold next to no requests.
    fn search(&self, schedule: &Schedule) -> Option<(Level, f64)> {
        match *self {
            Self::Scout(level) => Some((level, (50.0 / level).min(schedule.ordinary()).max(schedule.brief()))),
            Self::Measure { level, .. } => {
                Some((level, (100.0 / level).min(schedule.confirmation() / 2.0).max(schedule.ordinary())))
            }
            Self::Hold(_) => None,
        }
    }

    fn confirmation(&self) -> Option<Level> {
        match *self {
            Self::Scout(_) => None,
            Self::Measure { estimate: level, .. } | Self::Hold(level) => Some(level),
        }
    }
}

/// The lightest load worth a trial.
pub fn lightest(schedule: &Schedule) -> Level {
    let guess = first_guess(schedule);
    let least = if schedule.question.scale.unit == Unit::Users { 1.0 } else { 0.0 };
    (20.0 * schedule.question.period() / schedule.ordinary()).min(guess / 10.0).max(guess / 500.0).max(least)
}

fn want(evidence: &Evidence, schedule: &Schedule, turn: usize) -> Option<Want> {
    let guess = first_guess(schedule);
    let start = schedule.question.expected.map_or(0.8 * guess, |expected| expected.clamp(0.2 * guess, guess));
    let lightest = lightest(schedule);
    if evidence.judged.iter().all(|(seen, _)| seen.trial.spec.purpose == Purpose::Light) {
        return Some(Want::Scout(start));
    }
    let (Some(passed), Some((_, crossing))) = (evidence.highest_pass(), evidence.limit) else {
        return descend(evidence, lightest);
    };
    let failed = evidence.above_passes(Verdict::Fail).reduce(f64::min);
    let top = schedule.question.highest_level();
    let unbroken = evidence.with(Verdict::Fail).next().is_none();
    if (unbroken || crossing.estimate > passed) && failed.is_none_or(|failed| failed > 1.15 * passed) && passed < top {
        return Some(climb(evidence, passed, failed, start));
    } else if passed >= top && crossing.low >= AT_THE_TOP * top {
        return Some(Want::Hold(top));
    }
    let estimate = crossing.estimate.min(failed.unwrap_or(top)).max(lightest);
    let place = SPREAD[turn % SPREAD.len()];
    // Failures among passes may be stalls, and set no upper end. Only a load that is plainly too high does.
    let heaviest = evidence.valid().map(|seen| seen.level).fold(passed, f64::max);
    if place > 0.0 && crossing.high.is_infinite() && heaviest < top {
        return Some(Want::Scout(BEYOND * heaviest));
    }
    let end = if place < 0.0 {
        crossing.low.max(estimate / 1.2)
    } else {
        crossing.high.min(failed.unwrap_or(top)).min(estimate * 1.2)
    };
    let reach = (end / estimate).ln().abs().clamp(0.01, 0.2);
    Some(Want::Measure { level: (estimate * (place * reach).exp()).max(lightest), estimate })
}

/// Nothing has passed yet.
fn descend(evidence: &Evidence, lightest: Level) -> Option<Want> {
    let lowest = evidence.judged.iter().map(|(seen, _)| seen.level).reduce(f64::min)?;
    let tried_enough = evidence.with(Verdict::Fail).count() >= HOPELESS
        || evidence.with(Verdict::Invalid).count() >= GENERATOR_GIVES_UP;
    (lowest > lightest || !tried_enough).then_some(Want::Scout((lowest / 5.0).max(lightest)))
}

/// Steps up from the highest pass, the faster the further the first guess has proved too low. One invalid trial above
/// is tried again. Each further one halves the step but sets no bound, so a pass beyond them frees the search again.
fn climb(evidence: &Evidence, passed: Level, failed: Option<Level>, start: Level) -> Want {
    let invalid = evidence.above_passes(Verdict::Invalid).filter(|&level| failed.is_none_or(|failed| level < failed));
    let invalid = invalid.count();
    let near = evidence.above_passes(Verdict::Invalid).filter(|&level| level < 1.15 * passed).count();
    if invalid >= GENERATOR_GIVES_UP && near >= GENERATOR_GIVES_UP / 2 {
        // At its very limit the generator would not last through a long trial.
        return Want::Hold(0.9 * passed);
    }
    let step = match failed {
        Some(failed) => (failed / passed).sqrt(),
        None => (passed / start).clamp(1.3, 4.0).max(start / passed),
    };
    Want::Scout(passed * step.powf(0.5_f64.powi(invalid.saturating_sub(1) as i32)).max(1.04))
}
