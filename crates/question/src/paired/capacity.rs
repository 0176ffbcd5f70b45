//! The ratio of two capacities: that of the throughputs, corrected for how the two servers queue.

use std::ops::Range;

use corewise_model::results::{Capacity, Interval};
use corewise_model::trial::{Trial, TrialPurpose};
use corewise_stats::paired::{mean, ratio_of_sums, student_t, winsorised};

use super::Paired;
use crate::CapacityQuestion;
use crate::capacity::bounds::proven_load;
use crate::capacity::found::Found;
use crate::estimate::resample::{Draw, Resampled};
use crate::estimate::sample::is_server_limited;
use crate::estimate::speed::slope;
use crate::estimate::{Estimator, Evidence, ramp};

/// What a ratio of capacities has beyond that of the throughputs rests on the model of the queue, and may be off by this
/// share of it.
const CORRECTION_ERROR: f64 = 0.5;
/// A precise ratio that assumes the two sides to be alike in some way gives way to one that does not, as their
/// difference goes through these multiples of its half-width.
const DIFFERENCE_COUNTS: Range<f64> = 0.85..1.3;
/// Such a difference is taken to have a half-width of at least this, which is about the error of the estimator itself.
const MIN_DIFFERENCE: f64 = 0.03;
/// Mean latencies tell of the servers' speeds about as well as throughputs do, so their difference always counts for this share.
const MIN_LATENCY_SHARE: f64 = 0.5;
/// A side's excess counts for at most this factor in a ratio, so that a resample without a capacity stays finite.
const MAX_EXCESS_FACTOR: f64 = 20.0;
/// The effect of the SLO's limits on the capacity is measured over at least this range of them, on a log scale.
const MIN_SPAN: f64 = 0.67;
/// Bounds that keep a ratio finite: on that effect, and on the log of the ratio of two sides' latencies.
const MAX_SENSITIVITY: f64 = 5.0;
const MAX_LATENCY_GAIN: f64 = 7.0;

#[derive(Clone, Copy)]
pub struct CapacityRatio {
    pub ratio: Interval,
    /// The part of its half-width that more trials would not narrow.
    pub model_error: f64,
    /// The second deployment's capacity.
    pub capacity: Option<Capacity>,
}

/// A ratio of capacities is the product of these. Each gives up one more assumption that the servers are alike.
#[derive(Clone, Copy)]
struct Factors {
    /// The ratio if they differed only in speed.
    speed: f64,
    /// For their mean latencies at equal utilisation, the shapes of their queues, and what queueing does not explain.
    latency: f64,
    shape: f64,
    excess: f64,
}

impl Paired<'_> {
    /// `found` is what each has on its own. If one capacity is only a bound, the ratio has an open end.
    pub fn capacity(&self, found: [&Found; 2], search: &CapacityQuestion) -> CapacityRatio {
        let seconds = |side: &Vec<(&Trial, usize)>| {
            side.iter().filter(|it| it.0.spec.load.is_paced()).map(|it| it.0.spec.duration.as_secs_f64()).sum::<f64>()
        };
        if self.sides.iter().any(|side| seconds(side) < search.least_seconds_for_users()) {
            return CapacityRatio { ratio: Interval::UNKNOWN, model_error: 0.0, capacity: found[1].capacity };
        }
        let [under, over] = found.map(Found::interval);
        let paired = under.estimate.and(over.estimate).and_then(|_| self.paired_ratio(found, search));
        let of_short_trials = [found[1], found[0]].map(Found::short_trial_error);
        let paired = paired.map(|(ratio, model_error)| (ratio.widened(of_short_trials), model_error));
        let (ratio, model_error) = paired.unwrap_or_else(|| (quotient(over, under), 0.0));
        CapacityRatio { ratio, model_error, capacity: scaled(found[1], found[0], ratio) }
    }

    /// The ratio and its model error.
    fn paired_ratio(&self, found: [&Found; 2], search: &CapacityQuestion) -> Option<(Interval, f64)> {
        let slo = found[0].evidence.slo;
        let evidence =
            self.sides.each_ref().map(|side| Evidence::in_blocks(side.iter().copied(), self.blocks, slo, search.scale));
        let (base, other) = (evidence[0].estimator()?, evidence[1].estimator()?);
        let scaling =
            found.iter().all(|found| found.is_saturable()).then(|| self.scaling(found[0], &evidence[0])).flatten();
        let ratios = Resampled::of(self.blocks, |draw| {
            let [base, other] = [&base, &other].map(|estimator| estimator.limit(draw));
            let [base_after_excess, after_excess] =
                [base, other].map(|it| (it.full / it.steady).max(1.0 / MAX_EXCESS_FACTOR));
            let steady = other.steady / base.steady;
            let [by_speed, scaled] = scaling.as_ref().map_or([steady; 2], |scaling| scaling.ratios(draw));
            Factors {
                speed: by_speed,
                latency: scaled / by_speed,
                shape: steady / scaled,
                excess: after_excess / base_after_excess,
            }
        });
        let Factors { speed, latency, shape, excess } = ratios.point;
        if ![speed, latency, shape, excess].into_iter().all(f64::is_normal) {
            return None;
        }
        let significance = |factor: fn(&Factors) -> f64| {
            let (factor, interval) = (factor(&ratios.point), ratios.map(factor).interval());
            let nearer_end = if factor < 1.0 { interval.high.unwrap_or(f64::INFINITY) } else { interval.low };
            ramp((factor.ln() / (nearer_end / factor).ln().abs().max(MIN_DIFFERENCE)).abs(), DIFFERENCE_COUNTS)
        };
        let (shape_share, excess_share) = (significance(|it| it.shape), significance(|it| it.excess));
        let latency_share = significance(|it| it.latency).max(shape_share).max(MIN_LATENCY_SHARE);
        // The latencies count in full towards the error, also where they count less towards the estimate.
        let uncounted = (1.0 - latency_share) * latency.ln();
        let ratios = ratios.map(|it| {
            it.speed * it.latency.powf(latency_share) * it.shape.powf(shape_share) * it.excess.powf(excess_share)
        });
        // Resampling all blocks hides how little the few closed loops among them tell of their own scatter.
        let hidden = |scaling: &Scaling| {
            let (_, throughput) = self.throughput()?;
            let allowed = student_t(self.blocks - 1) / student_t(scaling.pairs.closed.len() - 1);
            Some((throughput.high? / throughput.low).ln() / 2.0 * (1.0 - allowed))
        };
        let of_few_loops = scaling.as_ref().and_then(hidden).filter(|error| error.is_finite()).unwrap_or(0.0);
        let correction =
            scaling.map_or(0.0, |it| ratios.point.ln() + uncounted - it.pairs.logs(&Draw::plain(self.blocks)).0);
        let model_error = CORRECTION_ERROR * correction.abs();
        // With few starts, all of the correction may be their luck.
        let of_starts = if self.has_few_starts() { correction / (self.starts.max(1) as f64).sqrt() } else { 0.0 };
        Some((self.interval(&ratios, model_error.hypot(of_starts).hypot(of_few_loops)), model_error))
    }

    /// None unless the two took turns both saturated and under open loads.
    fn scaling<'e>(&self, base: &Found, evidence: &'e Evidence) -> Option<Scaling<'e>> {
        let [under, over] = &self.sides;
        let partner = |trial: &Trial| {
            over.iter().find(|(other, _)| trial.spec.turn.is_some() && other.spec.round == trial.spec.round)
        };
        let pairs = || under.iter().filter_map(|&(trial, block)| Some((block, [trial, partner(trial)?.0])));
        let class = base.clause.and_then(|clause| clause.class.as_deref());
        let point = |trial: &Trial| {
            let latency = trial.measurement()?.lag_corrected(class).latency().mean().filter(|mean| !mean.is_zero())?;
            Some((trial.spec.load.level()?.0.ln(), latency.as_secs_f64().ln()))
        };
        let open = pairs().filter(|(_, both)| both[0].spec.purpose == TrialPurpose::Pair);
        let open: Vec<_> =
            open.filter_map(|(block, [one, other])| Some((block, [point(one)?, point(other)?]))).collect();
        let rate = |trial: &Trial| {
            let measured = trial.measurement().filter(|it| is_server_limited(it))?;
            Some(self.costs.work(measured) / measured.duration.as_secs_f64()).filter(|rate| rate.is_normal())
        };
        let closed = pairs().filter(|(_, both)| !both[0].spec.load.is_paced());
        let closed: Vec<_> =
            closed.filter_map(|(block, [one, other])| Some((block, (rate(other)? / rate(one)?).ln()))).collect();
        let centres = [0, 1].map(|side| mean(open.iter().map(|(_, both)| both[side].0)));
        let steepness =
            slope(open.iter().flat_map(|(_, both)| [0, 1].map(|side| (both[side].0 - centres[side], both[side].1))))
                .max(0.0);
        let logs: Vec<_> =
            open.iter().map(|(_, [one, other])| other.1 - one.1 - steepness * (other.0 - one.0)).collect();
        // A pause that hit one side says nothing of its queue. Pauses count in the excess.
        let rounds = open.iter().map(|(block, _)| *block).zip(winsorised(&logs)).collect();
        let of_block = |logs: &[(usize, f64)]| (logs[0].0, mean(logs.iter().map(|it| it.1)));
        let closed = closed.chunk_by(|one, next| one.0 == next.0).map(of_block).collect();
        let pairs =
            Some(Pairs { steepness, rounds, closed }).filter(|it| it.closed.len() > 1 && it.rounds.len() > 1)?;
        // The other side meets the SLO where the baseline would meet one whose limits are longer by its gain in latency.
        let gain = Some(-pairs.logs(&Draw::plain(self.blocks)).1).filter(|gain| gain.abs() < MAX_LATENCY_GAIN)?;
        let span = gain.abs().max(MIN_SPAN);
        let [tight, loose] = [-span, span].map(|end| evidence.estimator_at(((gain + end) / 2.0).exp()));
        Some(Scaling { pairs, span, ends: [tight?, loose?] })
    }
}

/// The ratio of two capacities if the servers' queues have the same shape at the same utilisation. It is the ratio of their
/// throughputs, corrected by that of their mean latencies at equal utilisation. Both come from single rounds, in which the
/// two met the same arrivals and the same speed of the machine, so it is far more precise than two estimates of a tail.
struct Scaling<'a> {
    pairs: Pairs,
    /// The baseline's estimators for a tighter and a looser SLO, and the log of the factor between their limits.
    ends: [Estimator<'a>; 2],
    span: f64,
}

struct Pairs {
    /// The percentage by which the mean latency grows for each percent of load.
    steepness: f64,
    /// Each round's block, and the log of its ratio of mean latencies at equal loads.
    rounds: Vec<(usize, f64)>,
    /// Each block, and the log of its ratio of throughputs in closed loops.
    closed: Vec<(usize, f64)>,
}

impl Pairs {
    /// The logs of the ratio of throughputs, and of that of mean latencies at equal utilisation.
    fn logs(&self, Draw { weights, .. }: &Draw) -> (f64, f64) {
        let weighted = |&(block, log): &(usize, f64)| (weights[block] * log, weights[block]);
        let [throughput, latency] =
            [&self.closed, &self.rounds].map(|logs| ratio_of_sums(logs.iter().map(weighted)).unwrap_or(f64::NAN));
        (throughput, latency + self.steepness * throughput)
    }
}

impl Scaling<'_> {
    /// The ratio if the servers differed only in speed, which shortens latencies as it raises the throughput; and the ratio
    /// by the latencies that were measured.
    fn ratios(&self, draw: &Draw) -> [f64; 2] {
        let ([tight, loose], (throughput, latency)) =
            (self.ends.each_ref().map(|end| end.limit(draw).steady), self.pairs.logs(draw));
        // The percentage by which the capacity grows for each percent that the SLO's limits are raised.
        let sensitivity = ((loose / tight).ln() / self.span).clamp(0.0, MAX_SENSITIVITY);
        [-throughput, latency].map(|latency| (throughput - sensitivity * latency).exp())
    }
}

/// The ratio of two independent intervals, with an open end where one of them is only a bound.
pub fn quotient(over: Interval, under: Interval) -> Interval {
    over.ratio_to(under).filter(|ratio| ratio.estimate.is_some()).unwrap_or(Interval {
        estimate: None,
        low: under.high.map_or(0.0, |most| over.low / most),
        high: over.high.filter(|_| under.low > 0.0).map(|most| most / under.low),
    })
}

/// A deployment's capacity as the baseline's times their ratio. That is far more precise relative to the baseline than its
/// `own` estimate, which met other pauses of the machine, and it keeps the figures of a result in agreement.
fn scaled(found: &Found, base: &Found, ratio: Interval) -> Option<Capacity> {
    let (own, passed) = (found.capacity?, proven_load(&found.evidence)?);
    let product = || {
        let inverse =
            Interval { estimate: Some(1.0 / ratio.estimate?), low: 1.0 / ratio.high?, high: Some(1.0 / ratio.low) };
        let base = base.model.filter(|_| base.interval().estimate.is_some())?;
        // A capacity that may be zero keeps that end.
        let product = Interval { low: base.low.max(f64::MIN_POSITIVE), ..base }.ratio_to(inverse)?;
        let product = Interval { low: product.low.min(passed), ..product };
        let change = product.estimate? / own.interval.estimate?;
        let rate = own.traffic.map(|traffic| traffic.requests_per_second * change.min(1.0));
        Some(
            Capacity::new(product, own.unit, own.limited_by)
                .with_traffic(rate, own.traffic.and_then(|it| it.think_time)),
        )
    };
    product().or(Some(own))
}
