//! The trials of a capacity search, and their verdicts under one SLO.

use std::time::Duration;

use corewise_model::load::Load;
use corewise_model::slo::{Clause, Slo, SloCondition, Statistic};
use corewise_model::trend;
use corewise_model::trial::{Trial, TrialOutcome, TrialPurpose};
use corewise_model::verdict::Verdict;
use corewise_stats::crossing::{Crossing, CurveSample};

use super::question::{CapacityQuestion, Level};

/// This many invalid or failed trials above every pass are not chance.
pub const PERSISTENT_TRIALS: usize = 3;
/// A stall is a one-off if it is this many times as long as any other.
const ONE_OFF_FACTOR: u32 = 3;
/// Shorter stalls can go unnoticed, so one of this length is taken to have happened.
const MIN_DETECTED_STALL: Duration = Duration::from_millis(25);
/// Stalls dominate if they alone use this share of an SLO's budget. The load then hardly matters.
const DOMINANT_STALL_SHARE: f64 = 0.2;

/// A trial at a load level.
pub struct Observation<'a> {
    pub trial: &'a Trial,
    pub level: Level,
    /// The trial's length in [`CapacityQuestion::period`]s. Times the level, it counts the independent arrivals.
    pub periods: f64,
    /// See [`corewise_model::load::Scale`].
    pub requests_per_level: f64,
    pub queue_grew: bool,
    pub stalls: Vec<Duration>,
}

/// The trials that a capacity is estimated from.
pub struct Observations<'a> {
    pub kept: Vec<Observation<'a>>,
    /// The trial that a one-off stall spoiled.
    pub set_aside: Option<Observation<'a>>,
}

impl<'a> Observations<'a> {
    pub fn of(history: &'a [Trial], slos: &[Slo], question: &CapacityQuestion) -> Self {
        let mut kept: Vec<_> = history.iter().filter_map(|trial| Observation::of(trial, question)).collect();
        let stalls = kept.iter().zip(0..).flat_map(|(obs, index)| obs.stalls.iter().map(move |&stall| (stall, index)));
        let mut stalls = Vec::from_iter(stalls);
        stalls.sort();
        let one_off = stalls.pop().filter(|&(longest, _)| {
            longest > ONE_OFF_FACTOR * stalls.last().map_or(MIN_DETECTED_STALL, |next| next.0.max(MIN_DETECTED_STALL))
        });
        let failed = |index: usize| slos.iter().any(|slo| kept[index].trial.verdict(slo) == Verdict::Fail);
        let set_aside = one_off.filter(|&(_, index)| failed(index)).map(|(_, index)| kept.remove(index));
        Self { kept, set_aside }
    }
}

impl<'a> Observation<'a> {
    fn of(trial: &'a Trial, question: &CapacityQuestion) -> Option<Self> {
        // The server is still cold in the first burst.
        let (level, _) = trial.spec.load.level().filter(|_| trial.spec.purpose != TrialPurpose::Saturate)?;
        let (queue_grew, stalls) = match &trial.outcome {
            TrialOutcome::Measured(measured) if measured.scheduled() == 0 => return None,
            TrialOutcome::Measured(measured) if trial.spec.queue_grew(measured) => (true, Vec::new()),
            TrialOutcome::Measured(measured) => (false, trend::stalls(measured)),
            TrialOutcome::Crashed(_) => (false, Vec::new()),
            TrialOutcome::FailedToStart(_) | TrialOutcome::Lost(_) => return None,
        };
        let periods = trial.spec.duration.as_secs_f64() / question.period();
        Some(Self { trial, level, periods, requests_per_level: question.scale.requests_per_level, queue_grew, stalls })
    }

    /// The SLO budget that the clause used, from the lag-corrected to the observed value, at the load that really
    /// arrived. An invalid trial gives only an upper bound.
    pub fn sample(&self, verdict: Verdict, clause: &Clause, slo: &Slo) -> Option<CurveSample> {
        let weight = self.periods;
        let broken = CurveSample { level: self.level, least: f64::INFINITY, most: f64::INFINITY, weight };
        let Some(measured) = self.trial.measurement() else {
            return matches!(clause.condition, SloCondition::Errors(_)).then_some(broken);
        };
        let level = if let Load::Rate(_) = self.trial.spec.load { measured.offered().0 } else { self.level };
        let class = clause.class.as_deref();
        let observed = measured.observed(class);
        if level <= 0.0 || observed.scheduled() == 0 {
            None
        } else if verdict == Verdict::Fail && self.queue_grew && slo.clauses.first() == Some(clause) {
            Some(CurveSample { level, ..broken })
        } else {
            let most = if measured.fell_behind() { f64::INFINITY } else { clause.condition.budget_used(&observed) };
            let least = match verdict {
                Verdict::Invalid => 0.0,
                _ => clause.condition.budget_used(&measured.lag_corrected(class)),
            };
            (verdict != Verdict::Invalid || most.is_finite()).then_some(CurveSample { level, least, most, weight })
        }
    }
}

/// The observations with their verdicts under one SLO.
pub struct Evidence<'a> {
    pub slo: &'a Slo,
    pub verdicts: Vec<(&'a Observation<'a>, Verdict)>,
    /// The tightest clause and the load at which it breaks. None if no trial was valid.
    pub limit: Option<(&'a Clause, Crossing)>,
}

impl<'a> Evidence<'a> {
    pub fn with(&self, verdict: Verdict) -> impl Iterator<Item = &'a Observation<'a>> {
        self.verdicts.iter().filter(move |&&(_, own)| own == verdict).map(|&(obs, _)| obs)
    }

    pub fn valid(&self) -> impl Iterator<Item = &'a Observation<'a>> {
        self.with(Verdict::Pass).chain(self.with(Verdict::Fail))
    }

    pub fn lightest(&self, verdict: Verdict) -> Option<&'a Observation<'a>> {
        self.with(verdict).min_by(|one, other| one.level.total_cmp(&other.level))
    }

    pub fn highest_pass(&self) -> Option<Level> {
        self.with(Verdict::Pass).map(|obs| obs.level).reduce(f64::max)
    }

    /// The levels above every pass that had this verdict.
    pub fn above_passes(&self, verdict: Verdict) -> impl Iterator<Item = Level> {
        let highest = self.highest_pass().unwrap_or(0.0);
        self.with(verdict).map(|obs| obs.level).filter(move |&level| level > highest)
    }

    /// The stalls in failed trials.
    pub fn stalls(&self) -> impl Iterator<Item = Duration> {
        self.with(Verdict::Fail).flat_map(|obs| obs.stalls.iter().copied())
    }

    /// Whether stalls recur and would use a large part of some clause's budget even on an idle server.
    pub fn stalls_dominate(&self) -> bool {
        let seconds: f64 = self.valid().map(|obs| obs.trial.spec.duration.as_secs_f64()).sum();
        let cost = |clause: &Clause, stall: Duration| match clause.condition {
            SloCondition::Latency(Statistic::Mean, limit) => stall.as_secs_f64().powi(2) / 2.0 / limit.as_secs_f64(),
            SloCondition::Latency(Statistic::Percentile(share), limit) => {
                stall.saturating_sub(limit.0).as_secs_f64() / (1.0 - share.0)
            }
            SloCondition::Errors(_) => 0.0,
        };
        let budget_used = |clause| self.stalls().map(|stall| cost(clause, stall)).sum::<f64>() / seconds;
        self.stalls().count() > 1 && self.slo.clauses.iter().any(|clause| budget_used(clause) > DOMINANT_STALL_SHARE)
    }
}
