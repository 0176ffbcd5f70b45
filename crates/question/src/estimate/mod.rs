//! The estimator of capacity, which every question uses. docs/method/capacity.md gives the method.
//!
//! [`queue`] predicts how much of a clause's budget a load uses by queueing, from every request of every trial. [`excess`]
//! adds what the trials used beyond that. [`resample`] and [`interval`] give the confidence interval.

mod clause;
mod excess;
mod inferred;
mod interval;
mod queue;
pub mod resample;
pub mod sample;
pub mod speed;

use std::time::Duration;

use corewise_model::load::{LoadScale, LoadUnit};
use corewise_model::measurement::Measurement;
use corewise_model::results::Interval;
use corewise_model::slo::{Clause, Slo, SloCondition};
use corewise_model::trial::Trial;
use corewise_model::units::Span;
use corewise_model::verdict::Verdict;
use corewise_stats::paired::{mean, median, ratio_of_sums};

use self::clause::ClauseModel;
pub use self::clause::Limit;
pub use self::interval::{ErrorModel, ramp};
use self::queue::Arrivals;
use self::resample::{Draw, Resampled, TIME_BLOCKS};
use self::sample::{Sample, is_evidence};

/// A trial at this distance from the capacity, on a log scale, counts half.
const HALF_WEIGHT_DISTANCE: f64 = 0.35;
/// The estimate is sought up to this multiple of the heaviest load so far.
const MAX_EXTRAPOLATION: f64 = 4.0;
/// The lightest load that counts is this share of the highest throughput.
const LIGHTEST_SHARE: f64 = 0.02;
/// A count of requests under this may be chance.
pub const FEW_REQUESTS: f64 = 3.0;

/// The trials of one deployment that bear on its capacity within one SLO.
pub struct Evidence<'a> {
    pub slo: &'a Slo,
    pub scale: LoadScale,
    /// The trials under load on a warm server, including those whose load the generator did not deliver.
    pub trials: Vec<&'a Trial>,
    pub samples: Vec<Sample<'a>>,
    pub blocks: usize,
}

impl<'a> Evidence<'a> {
    /// The trials are cut into blocks by time.
    pub fn new(trials: impl IntoIterator<Item = &'a Trial>, slo: &'a Slo, scale: LoadScale) -> Self {
        let trials: Vec<_> = trials.into_iter().filter(|trial| is_evidence(trial)).collect();
        let (count, blocks) = (trials.len(), trials.len().min(TIME_BLOCKS));
        Self::in_blocks(trials.into_iter().zip((0..).map(|index| index * blocks / count)), blocks, slo, scale)
    }

    /// Each trial comes with its block.
    pub fn in_blocks(
        trials: impl Iterator<Item = (&'a Trial, usize)>,
        blocks: usize,
        slo: &'a Slo,
        scale: LoadScale,
    ) -> Self {
        let trials: Vec<_> = trials.filter(|(trial, _)| is_evidence(trial)).collect();
        let samples = trials.iter().filter_map(|&(trial, block)| Sample::of(trial, block, slo)).collect();
        Self { slo, scale, trials: trials.into_iter().map(|(trial, _)| trial).collect(), samples, blocks }
    }

    /// The samples under an open load.
    pub fn open(&self) -> impl DoubleEndedIterator<Item = &Sample<'a>> + Clone {
        self.samples.iter().filter(|sample| sample.load.is_some())
    }

    /// The closed loops whose throughput the server set.
    pub fn closed(&self) -> impl Iterator<Item = &'a Measurement> {
        self.samples.iter().filter(|sample| sample.load.is_none()).filter_map(|sample| sample.trial.measurement())
    }

    /// The heaviest load that was delivered, or zero.
    pub fn heaviest(&self) -> f64 {
        self.samples.iter().filter_map(|sample| sample.load).fold(0.0, f64::max)
    }

    /// The mean latency of each sample.
    pub fn mean_latencies(&self) -> impl Iterator<Item = Duration> + Clone {
        self.samples.iter().filter_map(|sample| sample.trial.measurement()?.lag_corrected(None).ok.mean())
    }

    /// How many requests a client makes each time that it is active.
    fn requests_per_client(&self) -> f64 {
        let requests = |sample: &Sample| sample.trial.measurement().map_or(0, Measurement::scheduled) as f64;
        let each = self.open().map(|it| (requests(it), it.levels.iter().map(|(_, counts)| counts.arrivals).sum()));
        let has_visits = matches!(self.scale.unit, LoadUnit::Users | LoadUnit::VisitsPerSecond);
        ratio_of_sums(each).filter(|_| has_visits).map_or(1.0, |requests| requests.max(1.0))
    }

    /// The loads at which an open loop had this verdict.
    pub fn loads(&self, verdict: Verdict) -> impl Iterator<Item = f64> {
        self.samples.iter().filter(move |sample| sample.verdict == verdict).filter_map(|sample| sample.load)
    }

    /// The median of the loads that passed, if none failed.
    fn always_passed(&self) -> Option<f64> {
        median(self.loads(Verdict::Pass).collect()).filter(|_| self.loads(Verdict::Fail).next().is_none())
    }

    /// The highest throughput of any trial, as a load.
    pub fn throughput(&self) -> f64 {
        let rates = self.trials.iter().filter_map(|trial| trial.measurement()).map(|measured| measured.achieved().0);
        rates.fold(0.0, f64::max) / self.scale.requests_per_level
    }

    /// The highest throughput, if the server's CPUs were ever full. No higher rate is carried, while users just wait longer.
    fn ceiling_by_cpu(&self) -> Option<f64> {
        let was_full = self.trials.iter().any(|trial| trial.is_server_full());
        (was_full && self.scale.unit != LoadUnit::Users).then(|| self.throughput())
    }

    /// The rate that is the highest throughput and the errors allowed, if the server reached that by failing the rest.
    fn ceiling_by_errors(&self) -> Option<f64> {
        let allowed = self.slo.clauses.iter().find_map(|clause| match (&clause.class, clause.condition) {
            (None, SloCondition::Errors(share)) => Some(share.0),
            _ => None,
        })?;
        let (throughput, failed) = (self.throughput(), self.samples.iter().filter(|it| it.verdict == Verdict::Fail));
        let mut failed = failed.filter_map(|sample| sample.trial.measurement());
        let all = failed.find(|it| it.achieved().0 / self.scale.requests_per_level >= throughput)?.observed(None);
        let is_shedding = (all.errors() - all.unsent) as f64 >= allowed * all.scheduled() as f64 + FEW_REQUESTS;
        (is_shedding && self.scale.unit != LoadUnit::Users).then(|| throughput / (1.0 - allowed))
    }

    pub fn error_model(&self) -> ErrorModel {
        ErrorModel::of(&self.samples, self.throughput(), self.scale.unit)
    }

    /// A capacity under this load is none.
    pub fn lightest(&self) -> f64 {
        (LIGHTEST_SHARE * self.throughput()).max(if self.scale.unit == LoadUnit::Users { 1.0 } else { 1e-4 })
    }

    /// An estimator for the SLO with its limits on latency multiplied by `times`.
    pub fn estimator_at(&self, times: f64) -> Option<Estimator<'_>> {
        let scaled = |(index, clause): (usize, &Clause)| match clause.condition {
            SloCondition::Latency(statistic, limit) => {
                (index, SloCondition::Latency(statistic, Span(limit.mul_f64(times))))
            }
            errors => (index, errors),
        };
        self.estimator_of(self.slo.clauses.iter().enumerate().map(scaled).collect())
    }

    /// None until a trial under an open load has been valid.
    pub fn estimator(&self) -> Option<Estimator<'_>> {
        self.estimator_of(self.slo.clauses.iter().map(|clause| clause.condition).enumerate().collect())
    }

    /// An estimator for other conditions, each on the requests of the SLO's clause with that index.
    pub fn estimator_of(&self, conditions: Vec<(usize, SloCondition)>) -> Option<Estimator<'_>> {
        let heaviest = Some(self.heaviest()).filter(|&load| load > 0.0)?;
        let arrivals = Arrivals {
            rate: self.scale.requests_per_level / self.requests_per_client(),
            is_closed: self.scale.unit == LoadUnit::Users,
        };
        let is_latency = |condition: &SloCondition| matches!(condition, SloCondition::Latency(..));
        let has_latency = conditions.iter().any(|(_, condition)| is_latency(condition));
        let (by_cpu, by_errors) = (self.ceiling_by_cpu(), self.ceiling_by_errors());
        let model = |(index, condition)| {
            let saturates = is_latency(&condition) || !has_latency;
            let ceilings = [by_cpu.filter(|_| saturates), by_errors.filter(|_| !is_latency(&condition))];
            let ceiling = ceilings.into_iter().flatten().fold(f64::INFINITY, f64::min);
            BoundedClause { model: ClauseModel::new(&self.samples, arrivals, index, condition), saturates, ceiling }
        };
        let mut estimator = Estimator {
            evidence: self,
            clauses: conditions.into_iter().map(model).collect(),
            nearness: vec![1.0; self.samples.len()],
            range: (self.lightest(), MAX_EXTRAPOLATION * heaviest.max(self.throughput())),
        };
        let centre = estimator.point().full.max(estimator.range.0).min(heaviest);
        let nearness = |load: f64| 1.0 / (1.0 + ((load / centre).ln() / HALF_WEIGHT_DISTANCE).powi(2));
        let nearness: Vec<_> = self.samples.iter().map(|sample| sample.load.map_or(1.0, nearness)).collect();
        // A trial beyond the capacity and one under it weigh alike, and the typical one counts as one trial.
        let mean = mean(nearness.iter().copied());
        estimator.nearness = nearness.into_iter().map(|nearness| nearness / mean).collect();
        Some(estimator)
    }
}

struct BoundedClause<'a> {
    model: ClauseModel<'a>,
    /// Whether saturation breaks it.
    saturates: bool,
    /// The most that its limit can be. The model can exceed that: with nearly constant service times, short queues empty
    /// faster than long ones would, and a trial far over its errors says little.
    ceiling: f64,
}

pub struct Estimator<'a> {
    pub evidence: &'a Evidence<'a>,
    clauses: Vec<BoundedClause<'a>>,
    /// Each sample's weight for being near the capacity.
    nearness: Vec<f64>,
    range: (f64, f64),
}

impl Estimator<'_> {
    /// The limit of each clause.
    pub fn limits(&self, draw: &Draw) -> Vec<Limit> {
        let samples = self.evidence.samples.iter().zip(&self.nearness);
        let weights = Vec::from_iter(samples.map(|(sample, nearness)| nearness * draw.weights[sample.block]));
        let draw = Draw { weights, ..*draw };
        let limit = |BoundedClause { model, saturates, ceiling }: &BoundedClause| {
            let Limit { steady, full } = model.limit(&draw, self.range, *saturates);
            Limit { steady: steady.min(*ceiling), full: full.min(*ceiling) }
        };
        self.clauses.iter().map(limit).collect()
    }

    /// The limit of the tightest clause.
    pub fn limit(&self, draw: &Draw) -> Limit {
        let lower =
            |one: Limit, other: Limit| Limit { steady: one.steady.min(other.steady), full: one.full.min(other.full) };
        self.limits(draw).into_iter().fold(Limit { steady: f64::INFINITY, full: f64::INFINITY }, lower)
    }

    pub fn point(&self) -> Limit {
        self.limit(&Draw::plain(self.evidence.blocks))
    }

    /// The capacity, as far as the model can tell. It may lie beyond the loads that were tried.
    pub fn interval(&self) -> Interval {
        let (errors, limits) =
            (self.evidence.error_model(), Resampled::of(self.evidence.blocks, |draw| self.limit(draw)));
        // Where nothing failed, the excess is a guess about heavier loads, and its wide error must not reach those that passed.
        let by_queueing = || errors.interval(&limits.map(|limit| Limit { full: limit.steady, ..*limit })).low;
        let floor = self.evidence.always_passed().map_or(0.0, |load| load.min(by_queueing()));
        errors.interval(&limits).map(|end| end.max(floor))
    }

    /// The requests per second under a load.
    pub fn request_rate(&self, load: f64) -> Option<f64> {
        let queue = self.clauses.first()?.model.queue(&self.nearness, false)?;
        Some(queue.mean(load, &[0.0; corewise_model::flow::MAX_LEVEL]).1 * self.evidence.requests_per_client())
    }
}
