//! The ratios between two deployments, from the replicates in which they took turns. docs/method/compare.md gives the method.

use corewise_model::deployment::Deployment;
use corewise_model::load::Load;
use corewise_model::measurement::Measurement;
use corewise_model::results::{Capacity, Interval};
use corewise_model::trial::{Trial, TrialPurpose};
use corewise_model::verdict::Verdict;

use crate::CapacityQuestion;
use crate::capacity::found::Found;
use crate::driver::replicate::{Replicate, replicates, trials_of};
use crate::estimate::resample::{Draw, Resampled, TIME_BLOCKS};
use crate::estimate::sample::{is_evidence, is_server_limited};
use crate::estimate::speed::slope;
use crate::estimate::{Estimator, Evidence, ramp};

/// With at least this many starts, they are the blocks that give the intervals. With fewer, stretches of time are.
pub const MIN_STARTS: usize = 4;
/// The half-width that one start of each of two servers gives their ratio, by their luck in memory layout and compilation.
const START_HALF_WIDTH: f64 = 0.03;
/// The same where they are measured one after the other, while the machine's speed drifts.
const DRIFT_HALF_WIDTH: f64 = 0.2;
/// A difference in shape that is not significant still widens the interval by what it has beyond this, on a log scale.
const MAX_IGNORED_SHAPE: f64 = 0.12;
/// What a ratio of capacities has beyond that of the throughputs rests on the model of the queue, and may be off by this
/// share of it.
const CORRECTION_ERROR: f64 = 0.5;
/// A precise ratio that assumes the two sides to be alike in some way gives way to one that does not, once they differ: from
/// the first of these shares of that difference's half-width, and in full from the second.
const DIFFERENCE_COUNTS: (f64, f64) = (0.85, 1.3);
/// Such a difference is taken to have a half-width of at least this, which is about the error of the estimator itself.
const MIN_DIFFERENCE: f64 = 0.03;
/// A side's excess counts for at most this factor in a ratio, so that a resample without a capacity stays finite.
const MAX_EXCESS_FACTOR: f64 = 20.0;
/// The effect of the SLO's limits on the capacity is measured over at least this range of them, on a log scale.
const MIN_SPAN: f64 = 0.67;
/// Bounds that keep a ratio finite: on that effect, and on the log of the ratio of two sides' latencies.
const MAX_SENSITIVITY: f64 = 5.0;
const MAX_LATENCY_GAIN: f64 = 7.0;

/// The trials of a baseline, and then of another deployment.
pub struct Paired<'a> {
    /// Each trial that is evidence, with its block.
    pub sides: [Vec<(&'a Trial, usize)>; 2],
    pub blocks: usize,
    /// The replicates in which both were measured.
    pub starts: usize,
    /// Whether corewise starts the servers itself.
    is_started: bool,
}

impl<'a> Paired<'a> {
    /// Two deployments that never ran together are compared through all their trials.
    pub fn new(history: &[&'a Trial], both: [&Deployment; 2]) -> Self {
        // Trials that were not interleaved only for the sake of their telemetry would add the machine's changes in speed.
        let counts = |trial: &&Trial| is_evidence(trial) && trial.spec.purpose != TrialPurpose::Confirm;
        let own =
            |trials: &[&'a Trial]| both.map(|it| Vec::from_iter(trials_of(trials, it).into_iter().filter(counts)));
        let is_shared =
            |sides: &[Vec<&Trial>; 2]| sides.iter().all(|side| side.iter().any(|trial| trial.spec.load.is_paced()));
        let shared: Vec<_> = replicates(history).map(|Replicate(trials)| own(trials)).filter(is_shared).collect();
        let (starts, is_started) = (shared.len(), history.iter().any(|trial| trial.controls.is_some()));
        let side = |side: usize| {
            shared.iter().zip(0..).flat_map(move |(sides, start)| sides[side].iter().map(move |&trial| (trial, start)))
        };
        if starts >= MIN_STARTS {
            return Self { sides: [0, 1].map(|index| side(index).collect()), blocks: starts, starts, is_started };
        }
        let sides =
            if starts == 0 { own(history) } else { [0, 1].map(|index| side(index).map(|(trial, _)| trial).collect()) };
        // Each kind of trial is spread over all blocks, as it is where they are starts.
        let place = |trials: &[&Trial], index: usize| {
            let is_alike = |other: &&&Trial| other.spec.purpose == trials[index].spec.purpose;
            (trials[..index].iter().filter(is_alike).count(), trials.iter().filter(is_alike).count())
        };
        let most = |trials: &Vec<&Trial>| (0..trials.len()).map(|index| place(trials, index).1).max().unwrap_or(0);
        let blocks = sides.iter().map(most).fold(TIME_BLOCKS, usize::min).max(1);
        let cut = |trials: &Vec<&'a Trial>| {
            let block = |index| Some(place(trials, index)).map_or(0, |(before, all)| before * blocks / all);
            (0..trials.len()).map(|index| (trials[index], block(index))).collect()
        };
        Self { sides: sides.each_ref().map(cut), blocks, starts, is_started }
    }

    /// Whether there were too few starts to show how much they differ.
    pub fn has_few_starts(&self) -> bool {
        self.is_started && self.starts < MIN_STARTS
    }

    /// The interval of a ratio. It allows for a `model_error`, and for the usual difference between starts if the run could
    /// not show that.
    fn interval(&self, ratios: &Resampled<f64>, model_error: f64) -> Interval {
        let of_starts = match self.sides[0].iter().any(|(trial, _)| trial.spec.turn.is_some()) {
            _ if !self.has_few_starts() => 0.0,
            true => START_HALF_WIDTH,
            false => DRIFT_HALF_WIDTH,
        } / (self.starts.max(1) as f64).sqrt();
        let (interval, unseen) = (ratios.interval(), of_starts.hypot(model_error));
        let Some(centre) = interval.estimate.filter(|it| it.is_normal()) else { return interval };
        let factor = |end: f64| (end / centre).ln().hypot(unseen).exp();
        Interval {
            low: centre / factor(interval.low),
            high: interval.high.map(|high| centre * factor(high)),
            ..interval
        }
    }

    /// The number of rounds in which both were under load.
    pub fn rounds(&self) -> usize {
        self.sides.iter().map(Vec::len).min().unwrap_or(0)
    }

    /// The ratio of the capacities, and the second capacity. `found` is what each has on its own.
    pub fn capacity(&self, found: [&Found; 2], search: &CapacityQuestion) -> (Interval, Option<Capacity>) {
        let ratio = self.capacity_ratio(found, search);
        (ratio, scaled(found[1], found[0], ratio))
    }

    /// If one capacity is only a bound, the ratio has an open end.
    fn capacity_ratio(&self, found: [&Found; 2], search: &CapacityQuestion) -> Interval {
        let ([under, over], slo) = (found.map(Found::interval), found[0].evidence.slo);
        if under.estimate.is_none() || over.estimate.is_none() {
            return quotient(over, under);
        }
        let evidence =
            self.sides.each_ref().map(|side| Evidence::in_blocks(side.iter().copied(), self.blocks, slo, search.scale));
        let [Some(base), Some(other)] = evidence.each_ref().map(Evidence::estimator) else {
            return quotient(over, under);
        };
        let scaling =
            found.iter().all(|found| found.is_saturable()).then(|| self.scaling(found[0], &evidence[0])).flatten();
        let ratios = Resampled::of(self.blocks, |draw| {
            let [base, other] = [&base, &other].map(|estimator| estimator.limit(draw));
            let [kept_by_base, kept] = [base, other].map(|it| (it.full / it.steady).max(1.0 / MAX_EXCESS_FACTOR));
            let steady = other.steady / base.steady;
            let scaled = scaling.as_ref().map_or(steady, |scaling| scaling.ratio(draw));
            // Each is a factor on the one before: the shape of the queues, and then the excess, may differ.
            [scaled, steady / scaled, kept / kept_by_base]
        });
        if !ratios.point.iter().all(|factor| factor.is_normal()) {
            return quotient(over, under);
        }
        let shares = [1, 2].map(|index| {
            let (factor, interval) = (ratios.point[index], ratios.map(|factors| factors[index]).interval());
            let nearer_end = if factor < 1.0 { interval.high.unwrap_or(f64::INFINITY) } else { interval.low };
            ramp((factor.ln() / (nearer_end / factor).ln().abs().max(MIN_DIFFERENCE)).abs(), DIFFERENCE_COUNTS)
        });
        // The farther apart two servers' latencies are, the less the assumption buys.
        let spread = |ratio: Interval| (ratio.high.unwrap_or(f64::INFINITY) / ratio.low).ln();
        let is_useless = spread(ratios.map(|[scaled, ..]| *scaled).interval())
            > 2.0 * spread(ratios.map(|[scaled, shape, _]| scaled * shape).interval());
        let shape_share = if is_useless { 1.0 } else { shares[0] };
        let ignored = (ratios.point[1].ln().abs() * (1.0 - shape_share) - MAX_IGNORED_SHAPE).max(0.0);
        let ratios = ratios.map(|[scaled, shape, excess]| scaled * shape.powf(shape_share) * excess.powf(shares[1]));
        let correction = scaling.map_or(0.0, |it| ratios.point.ln() - it.pairs.logs(&Draw::plain(self.blocks)).0);
        self.interval(&ratios, ignored.hypot(CORRECTION_ERROR * correction))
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
            trial.measurement().filter(|it| is_server_limited(it)).map(|it| it.achieved().0).filter(|&rate| rate > 0.0)
        };
        let closed = pairs().filter(|(_, both)| !both[0].spec.load.is_paced());
        let closed: Vec<_> =
            closed.filter_map(|(block, [one, other])| Some((block, (rate(other)? / rate(one)?).ln()))).collect();
        let centre = |side: usize| open.iter().map(|(_, both)| both[side].0).sum::<f64>() / open.len() as f64;
        let centres = [centre(0), centre(1)];
        let steepness =
            slope(open.iter().flat_map(|(_, both)| [0, 1].map(|side| (both[side].0 - centres[side], both[side].1))))
                .max(0.0);
        let rounds = open
            .iter()
            .map(|&(block, [one, other])| (block, other.1 - one.1 - steepness * (other.0 - one.0)))
            .collect();
        let of_block =
            |logs: &[(usize, f64)]| (logs[0].0, logs.iter().map(|(_, log)| log).sum::<f64>() / logs.len() as f64);
        let closed = closed.chunk_by(|one, next| one.0 == next.0).map(of_block).collect();
        let pairs =
            Some(Pairs { steepness, rounds, closed }).filter(|it| it.closed.len() > 1 && it.rounds.len() > 1)?;
        // The other side meets the SLO where the baseline would meet one whose limits are longer by its gain in latency.
        let gain = Some(-pairs.logs(&Draw::plain(self.blocks)).1).filter(|gain| gain.abs() < MAX_LATENCY_GAIN)?;
        let span = gain.abs().max(MIN_SPAN);
        let [tight, loose] = [-span, span].map(|end| evidence.estimator_at(((gain + end) / 2.0).exp()));
        Some(Scaling { pairs, span, ends: [tight?, loose?] })
    }

    /// Each side's measurements of one kind, with their blocks.
    pub fn of_kind(&self, is_chosen: impl Fn(&Trial) -> bool) -> [Vec<(&'a Measurement, usize)>; 2] {
        let chosen = |side: &Vec<(&'a Trial, usize)>| {
            side.iter()
                .filter(|(trial, _)| is_chosen(trial))
                .filter_map(|&(trial, block)| Some((trial.measurement()?, block)))
                .collect()
        };
        self.sides.each_ref().map(chosen)
    }

    fn saturated(&self) -> [Vec<(&'a Measurement, usize)>; 2] {
        self.of_kind(|trial| matches!(trial.spec.load, Load::Connections(_)))
    }

    /// Each side's saturated throughput, and their ratio. It has an open end if the generator or `--max-rate` held a side.
    pub fn throughput(&self) -> Option<([f64; 2], Interval)> {
        let (each, ratio) =
            self.quotients(|measured| Some((measured.completed as f64, measured.duration.as_secs_f64())))?;
        let is_exact = |side: Vec<(&Measurement, usize)>| {
            3 * side.iter().filter(|it| !is_server_limited(it.0)).count() < side.len()
        };
        let [has_low, has_high] = self.saturated().map(is_exact);
        let (estimate, low) = (ratio.estimate.filter(|_| has_low && has_high), if has_low { ratio.low } else { 0.0 });
        Some((each, Interval { estimate, low, high: ratio.high.filter(|_| has_high) }))
    }

    /// Each side's CPU time for a request when saturated, in seconds, and their ratio.
    pub fn cpu(&self) -> Option<([f64; 2], Interval)> {
        self.quotients(|measured| {
            Some((measured.cpu_per_request()? * measured.completed as f64, measured.completed as f64))
        })
    }

    /// For each side, the sum of the first terms of its saturated trials over the sum of the second; and their ratio.
    fn quotients(&self, terms: fn(&Measurement) -> Option<(f64, f64)>) -> Option<([f64; 2], Interval)> {
        let sides = self
            .saturated()
            .map(|side| Vec::from_iter(side.into_iter().filter_map(|(it, block)| Some((terms(it)?, block)))));
        let mut blocks: Vec<_> = sides.iter().flatten().map(|(_, block)| *block).collect();
        blocks.sort_unstable();
        blocks.dedup();
        // Blocks count alike, since the luck of a start does not shrink with its length.
        let sizes: Vec<f64> =
            blocks.iter().map(|block| sides[0].iter().filter(|it| it.1 == *block).map(|it| it.0.1).sum()).collect();
        let each = Resampled::of(blocks.len(), |draw| {
            let weight = |block: &usize| {
                blocks
                    .binary_search(block)
                    .ok()
                    .filter(|&index| sizes[index] > 0.0)
                    .map_or(0.0, |index| draw.weights[index] / sizes[index])
            };
            let sum = |side: &[((f64, f64), usize)], term: fn(&(f64, f64)) -> f64| {
                side.iter().map(|(terms, block)| weight(block) * term(terms)).sum::<f64>()
            };
            sides.each_ref().map(|side| sum(side, |terms| terms.0) / sum(side, |terms| terms.1))
        });
        each.point
            .iter()
            .all(|figure| figure.is_normal())
            .then(|| (each.point, self.interval(&each.map(|[base, other]| other / base), 0.0)))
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
    fn logs(&self, draw: &Draw) -> (f64, f64) {
        let mean = |logs: &[(usize, f64)]| {
            let sum =
                |term: fn(f64) -> f64| logs.iter().map(|&(block, log)| draw.weights[block] * term(log)).sum::<f64>();
            sum(|log| log) / sum(|_| 1.0)
        };
        let throughput = mean(&self.closed);
        (throughput, mean(&self.rounds) + self.steepness * throughput)
    }
}

impl Scaling<'_> {
    fn ratio(&self, draw: &Draw) -> f64 {
        let ([tight, loose], (throughput, latency)) =
            (self.ends.each_ref().map(|end| end.limit(draw).steady), self.pairs.logs(draw));
        // The percentage by which the capacity grows for each percent that the SLO's limits are raised.
        let sensitivity = ((loose / tight).ln() / self.span).clamp(0.0, MAX_SENSITIVITY);
        (throughput - sensitivity * latency).exp()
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
    let (own, passed) = (found.capacity?, found.evidence.loads(Verdict::Pass).fold(0.0, f64::max));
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
