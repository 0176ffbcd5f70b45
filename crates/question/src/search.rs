//! What the user asks of any search for a capacity, and its unit of load.

use std::time::Duration;

use corewise_model::load::{Load, LoadScale, LoadUnit};
use corewise_model::slo::{Slo, SloCondition, SloSpec, Statistic};
use corewise_model::trend;
use corewise_model::trial::{Trial, TrialPurpose};
use corewise_model::units::{Count, Rate, Span};

/// The most virtual users in a trial. Each takes memory in the generator.
const MAX_USERS: f64 = 2e6;
const MAX_LIGHT_ATTEMPTS: usize = 3;
/// A queue of users begins to show after this share of their think time.
const MIN_THINK_TIMES: f64 = 0.25;

#[derive(Clone, Debug, PartialEq)]
pub struct CapacityQuestion {
    /// The SLOs. Each gets its own capacity, from shared trials.
    pub goals: Vec<SloSpec>,
    /// The time for all trials together, including those before a resume.
    pub budget: Span,
    /// The highest request rate that a trial may offer.
    pub max_rate: Option<Rate>,
    /// The most connections that a trial may open.
    pub connection_cap: Option<Count>,
    /// The least time that a server is under load after each start before anything is measured.
    pub warmup: Option<Span>,
    pub seed: u64,
    /// The workload's unit of load.
    pub scale: LoadScale,
}

impl CapacityQuestion {
    /// A minute, or two for visitors who think. Held streams get time for some thirty trials, which last three holds each.
    pub fn default_budget(scale: LoadScale) -> Span {
        let for_holds = Span(scale.hold.unwrap_or_default().saturating_mul(90));
        Span::from_millis(if scale.think_cycle.is_zero() { 60_000 } else { 120_000 }).max(for_holds)
    }

    pub(crate) fn highest_level(&self) -> f64 {
        let level = self.max_rate.unwrap_or(Rate::HIGHEST).0 / self.scale.requests_per_level;
        if self.scale.unit == LoadUnit::Users { level.floor().clamp(1.0, MAX_USERS) } else { level }
    }

    /// Users who are measured for less than this show nothing of their queue, and pass at any number.
    pub(crate) fn least_seconds_for_users(&self) -> f64 {
        MIN_THINK_TIMES * self.scale.think_time.unwrap_or_default().as_secs_f64()
    }

    pub(crate) fn load_at(&self, level: f64) -> Load {
        let level = level.min(self.highest_level()).max(Rate::LOWEST.0);
        match self.scale.unit {
            LoadUnit::RequestsPerSecond => Load::Rate(Rate(level)),
            LoadUnit::VisitsPerSecond => Load::Visits(Rate(level)),
            LoadUnit::Speed => Load::Speed(level),
            LoadUnit::Users => Load::Users(Count(level.round().max(1.0) as u32)),
        }
    }

    /// The SLOs with absolute limits. A relative limit is a multiple of the latency in the first deployment's light
    /// trial, so there are none until that has run.
    pub(crate) fn resolve<'a>(&self, history: impl IntoIterator<Item = &'a Trial>) -> Option<Vec<Slo>> {
        let mut measured: Vec<_> = history.into_iter().filter(|trial| trial.measurement().is_some()).collect();
        let first = measured.first().map(|trial| &trial.spec.deployment);
        measured.retain(|trial| Some(&trial.spec.deployment) == first);
        let attempts = (0..measured.len()).filter(|&index| measured[index].spec.purpose == TrialPurpose::Light);
        let mut attempts = attempts.zip(1..);
        let last = attempts.find(|&(index, attempt)| is_light(measured[index]) || attempt == MAX_LIGHT_ATTEMPTS);
        let latency = |class: Option<&str>, statistic: Statistic| {
            let (so_far, of) =
                (&measured[..=last?.0], |trial: &&Trial| statistic.of(&trial.measurement()?.lag_corrected(class)));
            // If no attempt was light, or it missed the class, the lowest latency so far is the nearest to a light load's.
            so_far.last().filter(|trial| is_light(trial)).and_then(of).or_else(|| so_far.iter().filter_map(of).min())
        };
        self.goals.iter().map(|goal| goal.resolve(latency)).collect()
    }
}

/// A trial that stalled or queued would loosen every relative limit.
fn is_light(trial: &Trial) -> bool {
    trial.measurement().is_some_and(|measured| {
        let all = measured.observed(None);
        let is_disturbed =
            measured.fell_behind() || trial.spec.queue_grew(measured) || !trend::stalls(measured).is_empty();
        !is_disturbed && all.timed_out.count() + all.unsent == 0
    })
}

/// The lowest limit on latency.
pub fn tightest_limit(slos: &[Slo]) -> Option<Duration> {
    let limits = slos.iter().flat_map(|slo| &slo.clauses).filter_map(|clause| match clause.condition {
        SloCondition::Latency(_, limit) => Some(*limit),
        SloCondition::Errors(_) => None,
    });
    limits.min()
}

/// The highest mean latency that the SLOs allow, in seconds, if latencies are exponential as in a busy queue.
pub fn allowed_mean(slos: &[Slo]) -> Option<f64> {
    let means = slos.iter().flat_map(|slo| &slo.clauses).filter_map(|clause| match clause.condition {
        SloCondition::Latency(Statistic::Mean, limit) => Some(limit.as_secs_f64()),
        SloCondition::Latency(Statistic::Percentile(share), limit) => Some(limit.as_secs_f64() / -(-share.0).ln_1p()),
        SloCondition::Errors(_) => None,
    });
    means.reduce(f64::min)
}
