//! The capacity of one deployment within one SLO, with what is known around it.

use corewise_model::deployment::Deployment;
use corewise_model::failure::Failure;
use corewise_model::finding::{Finding, FindingCode};
use corewise_model::measurement::Measurement;
use corewise_model::results::{Capacity, CommandError, ErrorCode, Interval, LimitedBy, SloCapacity};
use corewise_model::slo::{Clause, Slo, SloCondition};
use corewise_model::tally::Tally;
use corewise_model::trial::Trial;
use corewise_model::units::{Share, readable_time};
use corewise_model::verdict::Verdict;

use super::bounds;
use super::nearby::{NEAR_FACTOR, OperatingPoint, near};
use crate::driver::replicate::trials_of;
use crate::driver::warm_up::Warming;
use crate::estimate::Evidence;
use crate::estimate::resample::Draw;
use crate::{CapacityQuestion, diagnosis};

/// Without a capacity, there is an upper bound only if so many trials failed. Pauses of the machine can spoil fewer.
const MIN_FAILED_TRIALS: usize = 4;

pub struct Found<'a> {
    pub evidence: Evidence<'a>,
    /// The estimator's own interval, which may reach beyond the loads that were tried.
    pub model: Option<Interval>,
    pub capacity: Option<Capacity>,
    /// The requests per second at the capacity.
    rate: Option<f64>,
    /// The clause that breaks first.
    pub clause: Option<&'a Clause>,
}

impl<'a> Found<'a> {
    /// From one deployment's trials in a comparison, where each start has its own warm-up.
    pub fn of(history: &[&'a Trial], deployment: &Deployment, slo: &'a Slo, search: &CapacityQuestion) -> Self {
        Self::new(Evidence::new(trials_of(history, deployment), slo, search.scale), search)
    }

    /// From the trials of a search on one deployment, without those in which it was still warming up.
    pub fn warm(trials: &[&'a Trial], slo: &'a Slo, search: &CapacityQuestion) -> Self {
        Self::new(Evidence::new(Warming::of(trials).warm(trials), slo, search.scale), search)
    }

    fn new(evidence: Evidence<'a>, search: &CapacityQuestion) -> Self {
        let Some(estimator) = evidence.estimator() else {
            return Self { evidence, model: None, capacity: None, rate: None, clause: None };
        };
        let model = estimator.interval();
        let capacity = bounds::capacity(&estimator, model, search);
        // Errors also count against every percentile, so they are the cause wherever they break as soon.
        let limits = estimator.limits(&Draw::plain(evidence.blocks)).into_iter().zip(&evidence.slo.clauses);
        let limits =
            limits.map(|(limit, clause)| ((limit.full, matches!(clause.condition, SloCondition::Latency(..))), clause));
        let clause =
            limits.min_by(|(one, _), (other, _)| one.0.total_cmp(&other.0).then(one.1.cmp(&other.1))).map(|it| it.1);
        let clause = bounds::broken_at_any_load(&evidence).or(clause);
        let rate = capacity.and_then(|capacity| estimator.request_rate(capacity.interval.estimate_or_low()));
        Self { model: Some(model), capacity, rate, clause, evidence }
    }

    /// What is known of the capacity even where there is none to report.
    pub fn interval(&self) -> Interval {
        let most = self.model.and_then(|model| model.high).map(|high| high.max(self.evidence.lightest()));
        let most = most.filter(|_| self.evidence.loads(Verdict::Fail).count() >= MIN_FAILED_TRIALS);
        self.capacity.map_or(Interval { high: most, ..Interval::UNKNOWN }, |capacity| capacity.interval)
    }

    /// How far the low end fell because the trials that passed above it were too short for their waits, on a log scale.
    pub fn short_trial_error(&self) -> f64 {
        let passed = self.evidence.loads(Verdict::Pass).fold(0.0, f64::max);
        let both = self.model.zip(bounds::proven_load(&self.evidence));
        both.map_or(0.0, |(model, proven)| (model.low.min(passed) / proven).ln().max(0.0))
    }

    /// Whether a closed loop saturates the server: it serves about as much as at the capacity or more, and nothing else
    /// sets the capacity first.
    pub fn is_saturable(&self) -> bool {
        let most = self.evidence.closed().map(|measured| measured.achieved().0).fold(0.0, f64::max);
        self.rate.is_some_and(|rate| most > 0.9 * rate)
            && self.clause.is_some_and(|it| matches!(it.condition, SloCondition::Latency(..)))
    }

    /// The measurements under an open load of up to `level`.
    pub fn up_to(&self, level: f64) -> impl Iterator<Item = &'a Measurement> {
        let samples = self.evidence.samples.iter().filter(move |sample| sample.load.is_some_and(|load| load <= level));
        samples.filter_map(|sample| sample.trial.measurement())
    }

    /// All but the curve and the sources of uncertainty.
    pub fn objective(&self) -> SloCapacity {
        let Self { evidence, capacity, .. } = self;
        let level = capacity.map(|capacity| capacity.interval.estimate_or_low());
        let at = level.zip(self.rate).map(|(level, rate)| OperatingPoint::new(level, rate, evidence));
        let at = at.as_ref();
        let agrees_with_limit = |finding: &Finding| match capacity.map(|capacity| capacity.limited_by) {
            Some(LimitedBy::Server) => true,
            Some(LimitedBy::Generator) => finding.code == FindingCode::Generator,
            Some(LimitedBy::MaxRate) | None => false,
        };
        let finding =
            |level| diagnosis::top_finding(&near(level, evidence, |it| it.trial.spec.turn.is_none()), *capacity);
        // The lightest failed trial above the capacity may be the one that set it, however far above it is.
        let beyond =
            |level| evidence.loads(Verdict::Fail).filter(|&load| load > level).reduce(f64::min).unwrap_or(f64::MAX);
        let beyond = level.map_or(f64::MAX, |level| beyond(level).max(NEAR_FACTOR * level));
        let has_limit = capacity.map(|it| it.interval).or(self.model).is_some_and(|it| it.high.is_some());
        SloCapacity {
            slo: evidence.slo.clone(),
            capacity: *capacity,
            open_streams: capacity
                .zip(evidence.scale.hold)
                .map(|(it, hold)| it.interval.map(|rate| rate * hold.as_secs_f64())),
            limiting_clause: self.clause.filter(|_| has_limit).map(Clause::to_string),
            server_cpu: at.and_then(|at| at.share(Measurement::server_cpu)),
            generator_cpu: at.and_then(|at| at.share(Measurement::generator_busy)),
            at_capacity: at.and_then(OperatingPoint::figures),
            finding: level.and_then(finding).filter(agrees_with_limit),
            failures: Failure::merged(self.up_to(beyond).flat_map(|measured| measured.failures.clone())),
            curve: Vec::new(),
            curve_of: None,
            uncertainty: None,
            shared_tiers: at.and_then(OperatingPoint::shared_tiers).unwrap_or_default(),
            sizing: None,
        }
    }

    /// Why there is no capacity. That no load meets the SLO needs the whole interval to be at zero, or errors at any load.
    pub fn error(&self) -> Option<CommandError> {
        let (evidence, slo) = (&self.evidence, self.evidence.slo);
        let lightest = evidence.loads(Verdict::Fail).reduce(f64::min);
        let (code, message) = match (self.model, lightest, self.clause) {
            _ if self.capacity.is_some() => return None,
            (Some(model), Some(lightest), Some(clause)) => {
                let (load, seen) = (self.describe_load(lightest), self.describe_breach(clause, 2.0 * lightest));
                let is_at_zero = model.high.is_some_and(|high| high <= lightest.min(2.0 * evidence.lightest()));
                match is_at_zero || bounds::broken_at_any_load(evidence).is_some() {
                    true => (ErrorCode::NoLoadMeetsSlo, format!("no load meets {slo}: even at {load}, {seen}")),
                    false => (
                        ErrorCode::Undecided,
                        format!(
                            "cannot tell whether any load meets {slo}: at {load}, {seen}; give it a larger --budget"
                        ),
                    ),
                }
            }
            _ if evidence.loads(Verdict::Pass).next().is_some()
                || evidence.trials.iter().all(|it| !it.spec.load.is_paced()) =>
            {
                (
                    ErrorCode::GeneratorLimit,
                    "too few trials have measured the server under a steady load; give it a larger --budget".to_owned(),
                )
            }
            _ => (
                ErrorCode::GeneratorLimit,
                format!("every trial of {slo} was invalid because of the load generator's own lag or limits"),
            ),
        };
        Some(code.with_message(message))
    }

    fn describe_load(&self, level: f64) -> String {
        let sample = self.evidence.samples.iter().find(|sample| sample.load == Some(level));
        sample.map(|sample| sample.trial.spec.load.to_string()).unwrap_or_default()
    }

    /// What the trials up to `level` saw of a clause.
    fn describe_breach(&self, clause: &Clause, level: f64) -> String {
        let tally = Tally::sum(self.up_to(level).map(|it| it.observed(clause.class.as_deref())));
        let class = clause.class.as_ref().map_or(String::new(), |class| format!("{class}:"));
        if let SloCondition::Latency(statistic, _) = clause.condition
            && let Some(value) = statistic.of(&tally)
        {
            return format!("{class}{statistic} was {}", readable_time(value));
        }
        let share = Share::of(tally.errors() as f64, tally.scheduled() as f64);
        let worst = self.up_to(level).max_by_key(|measured| measured.observed(None).errors()).filter(|_| share.0 > 0.0);
        worst.map_or("the server crashed".to_owned(), |worst| {
            format!("{class}errors were {share}: {}", worst.describe_errors())
        })
    }
}

/// The error if none of several deployments has a capacity. No load meets the SLO only if that is proven for each, and
/// `scope` then ends the message.
pub fn unmet_error<'a>(all: impl IntoIterator<Item = &'a Found<'a>>, scope: &str) -> Option<CommandError> {
    let each: Vec<_> = all.into_iter().map(|it| Some((it.error()?, it.evidence.slo))).collect::<Option<_>>()?;
    let message = format!("no load meets {} {scope}", each.first()?.1);
    let unproven = each.into_iter().map(|(error, _)| error).find(|error| error.code != ErrorCode::NoLoadMeetsSlo);
    Some(unproven.unwrap_or_else(|| ErrorCode::NoLoadMeetsSlo.with_message(message)))
}
