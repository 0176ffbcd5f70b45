//! Which load to try next: up or down until the capacity is bracketed, then around it, with one long trial to confirm.

use corewise_model::load::LoadUnit;
use corewise_model::trial::{Trial, TrialPurpose, TrialSpec};
use corewise_model::verdict::Verdict;

use super::estimate;
use super::evidence::{Evidence, Observations};
use super::lengths::TrialLengths;
use super::opening::{self, first_guess};
use super::question::{CapacityQuestion, Level};

/// The confirmation comes when this much of the budget is spent, which leaves time to act on what it finds.
const CONFIRM_AFTER: f64 = 0.5;
/// A backstop for trials that cost next to nothing, such as crashes.
const MAX_TRIALS: usize = 200;
/// This many invalid trials above every pass show that the generator can go no higher. Fewer happen by chance.
const MAX_INVALID_TRIALS: usize = 6;
/// This many failures, down to the lightest load and with no pass, show that no load meets the SLO.
const MAX_FAILURES_WITHOUT_PASS: usize = 4;
/// The search ends once the lower bound reaches this share of the highest allowed load.
pub const MAX_RATE_PROVEN: f64 = 0.999;
/// Where successive trials go: from the low end of the interval (-1) through the estimate to the high end (1).
const TRIAL_POSITIONS: [f64; 5] = [0.0, 0.8, -0.8, 0.4, -0.4];
/// While the interval has no upper bound, the search steps this factor above the highest load so far.
const UNBOUNDED_STEP: f64 = 1.3;

/// The trial that the search for one SLO needs next.
#[derive(Clone, Copy)]
enum NextTrial {
    /// A brief trial, to bracket the capacity.
    Bracket(Level),
    Measure {
        level: Level,
        estimate: Level,
    },
    /// No higher load can be offered, so a confirmation of this one is all that is left to do.
    Hold(Level),
}

pub fn next(question: &CapacityQuestion, history: &[Trial]) -> Option<TrialSpec> {
    let lengths = TrialLengths { question, history };
    let slos = opening::slos(question, history)?;
    let observations = Observations::of(history, &slos, question);
    let turn = history.len() / slos.len().max(1);
    let evidence: Vec<_> = slos.iter().map(|slo| estimate::evaluate(slo, &observations)).collect();
    let needs: Vec<_> = evidence.iter().filter_map(|evidence| needed(evidence, &lengths, turn)).collect();
    let trial = |purpose, level: Level, seconds| {
        let load = question.load_at(level.min(question.highest_level()));
        lengths.within_budget(lengths.spec(purpose, load, seconds)).filter(|_| history.len() < MAX_TRIALS)
    };
    let searches: Vec<_> = needs.iter().filter_map(|needed| needed.search(&lengths)).collect();
    let due = searches.is_empty() || lengths.spent() > CONFIRM_AFTER * lengths.budget();
    let unconfirmed =
        needs.iter().find_map(NextTrial::confirmation).filter(|_| due && !confirmed(&observations, &lengths));
    unconfirmed.and_then(|level| trial(TrialPurpose::Confirm, level, lengths.confirmation())).or_else(|| {
        let &(level, seconds) = searches.get(history.len().checked_rem(searches.len())?)?;
        trial(TrialPurpose::Search, level, seconds)
    })
}

/// Whether the server has been through a trial about as long as this budget's confirmation, at its full load.
fn confirmed(observations: &Observations, lengths: &TrialLengths) -> bool {
    observations.kept.iter().map(|obs| obs.trial).any(|trial| {
        trial.spec.duration.as_secs_f64() > 0.7 * lengths.confirmation()
            && !trial.measurement().is_some_and(|measured| measured.fell_behind())
    })
}

impl NextTrial {
    /// The level and seconds of the search trial. A slow server gets longer trials, so that they hold enough requests.
    fn search(&self, lengths: &TrialLengths) -> Option<(Level, f64)> {
        match *self {
            Self::Bracket(level) => Some((level, (50.0 / level).min(lengths.ordinary()).max(lengths.brief()))),
            Self::Measure { level, .. } => {
                Some((level, (100.0 / level).min(lengths.confirmation() / 2.0).max(lengths.ordinary())))
            }
            Self::Hold(_) => None,
        }
    }

    fn confirmation(&self) -> Option<Level> {
        match *self {
            Self::Bracket(_) => None,
            Self::Measure { estimate: level, .. } | Self::Hold(level) => Some(level),
        }
    }
}

/// The lightest load worth a trial.
pub fn lightest(lengths: &TrialLengths) -> Level {
    let guess = first_guess(lengths);
    let least = if lengths.question.scale.unit == LoadUnit::Users { 1.0 } else { 0.0 };
    (20.0 * lengths.question.period() / lengths.ordinary()).min(guess / 10.0).max(guess / 500.0).max(least)
}

fn needed(evidence: &Evidence, lengths: &TrialLengths, turn: usize) -> Option<NextTrial> {
    let guess = first_guess(lengths);
    let start = lengths.question.expected.map_or(0.8 * guess, |expected| expected.clamp(0.2 * guess, guess));
    let lightest = lightest(lengths);
    if evidence.verdicts.iter().all(|(obs, _)| obs.trial.spec.purpose == TrialPurpose::Light) {
        return Some(NextTrial::Bracket(start));
    }
    let (Some(passed), Some((_, crossing))) = (evidence.highest_pass(), evidence.limit) else {
        return descend(evidence, lightest);
    };
    let failed = evidence.above_passes(Verdict::Fail).reduce(f64::min);
    let top = lengths.question.highest_level();
    let unbroken = evidence.with(Verdict::Fail).next().is_none();
    if (unbroken || crossing.estimate > passed) && failed.is_none_or(|failed| failed > 1.15 * passed) && passed < top {
        return Some(climb(evidence, passed, failed, start));
    } else if passed >= top && crossing.low >= MAX_RATE_PROVEN * top {
        return Some(NextTrial::Hold(top));
    }
    let estimate = crossing.estimate.min(failed.unwrap_or(top)).max(lightest);
    let position = TRIAL_POSITIONS[turn % TRIAL_POSITIONS.len()];
    // Failures among passes may be stalls, and set no upper bound. Only a load that is clearly too high does.
    let heaviest = evidence.valid().map(|obs| obs.level).fold(passed, f64::max);
    if position > 0.0 && crossing.high.is_infinite() && heaviest < top {
        return Some(NextTrial::Bracket(UNBOUNDED_STEP * heaviest));
    }
    let end = if position < 0.0 {
        crossing.low.max(estimate / 1.2)
    } else {
        crossing.high.min(failed.unwrap_or(top)).min(estimate * 1.2)
    };
    let log_distance = (end / estimate).ln().abs().clamp(0.01, 0.2);
    Some(NextTrial::Measure { level: (estimate * (position * log_distance).exp()).max(lightest), estimate })
}

/// Steps down while no trial has passed. None once that is hopeless.
fn descend(evidence: &Evidence, lightest: Level) -> Option<NextTrial> {
    let lowest = evidence.verdicts.iter().map(|(obs, _)| obs.level).reduce(f64::min)?;
    let tried_enough = evidence.with(Verdict::Fail).count() >= MAX_FAILURES_WITHOUT_PASS
        || evidence.with(Verdict::Invalid).count() >= MAX_INVALID_TRIALS;
    (lowest > lightest || !tried_enough).then_some(NextTrial::Bracket((lowest / 5.0).max(lightest)))
}

/// Steps up from the highest pass, the faster the further the first guess has proved too low. One invalid trial above
/// is tried again. Each further one halves the step but sets no bound, so a pass beyond them frees the search again.
fn climb(evidence: &Evidence, passed: Level, failed: Option<Level>, start: Level) -> NextTrial {
    let invalid = evidence.above_passes(Verdict::Invalid).filter(|&level| failed.is_none_or(|failed| level < failed));
    let invalid = invalid.count();
    let near = evidence.above_passes(Verdict::Invalid).filter(|&level| level < 1.15 * passed).count();
    if invalid >= MAX_INVALID_TRIALS && near >= MAX_INVALID_TRIALS / 2 {
        // At its very limit the generator would not last through a long trial.
        return NextTrial::Hold(0.9 * passed);
    }
    let step = match failed {
        Some(failed) => (failed / passed).sqrt(),
        None => (passed / start).clamp(1.3, 4.0).max(start / passed),
    };
    NextTrial::Bracket(passed * step.powf(0.5_f64.powi(invalid.saturating_sub(1) as i32)).max(1.04))
}
