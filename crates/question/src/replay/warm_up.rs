//! How much traffic warms a stack: each block's latencies against those at the end, by the Kolmogorov-Smirnov test.

use std::time::Duration;

use corewise_model::measurement::{Measurement, Reading};
use corewise_model::replay::{Block, ReplayDoubt, Stretch, WarmUp};
use corewise_model::trial::Trial;
use corewise_model::units::{Share, Span};
use corewise_stats::Histogram;

/// The last of so many parts counts as fully warm.
const PARTS: usize = 5;
const FEWEST_BLOCKS: usize = 10;
/// With thousands of requests the test would find any machine's own drift, so a shift by this factor is no difference.
const SHIFT: f64 = 1.1;
const SIGNIFICANCE: f64 = 0.01;
/// The places at which two distributions are compared.
const PLACES: u32 = 200;
/// So many warm blocks in a row are not chance.
const RUN: usize = 3;
/// I/O wait drifts if it moves by more than both: of a CPU's time, and of itself.
const IO_DRIFT: (f64, f64) = (0.05, 0.25);

pub fn judge(trials: &[Trial], stretches: &[Stretch]) -> (WarmUp, Vec<ReplayDoubt>) {
    let measured: Vec<_> = trials.iter().filter_map(Trial::measurement).collect();
    let part = measured.len().div_ceil(PARTS);
    let (early, last) = measured.split_at(measured.len() - part);
    let (early, before) = early.split_at(early.len().saturating_sub(part));
    let warm = Reference::new(pooled(last));
    let block = |measured: &&Measurement| {
        let latency = measured.observed(None).latency();
        let (distance, critical_distance) = warm.distance(&latency);
        Block {
            requests: measured.scheduled(),
            latency_ms: (&latency).into(),
            io_wait: io_wait(&[measured]),
            distance,
            critical_distance,
        }
    };
    let blocks: Vec<_> = measured.iter().map(block).collect();
    let requests = blocks.iter().map(|block| block.requests).sum();

    // A slow drift does not show between neighbouring blocks, so the last two parts are compared whole.
    let earlier = pooled(before);
    let (distance, critical) = warm.distance(&earlier);
    let means = earlier.mean().zip(warm.latency.mean()).filter(|_| distance > critical);
    let waits = io_wait(before)
        .zip(io_wait(last))
        .filter(|(Share(before), Share(last))| (before - last).abs() > IO_DRIFT.0.max(IO_DRIFT.1 * before.max(*last)));
    let doubts: Vec<_> = if blocks.len() < FEWEST_BLOCKS {
        vec![ReplayDoubt::WarmUpTooShort { requests }]
    } else {
        let of_latency = means.map(|(before, last)| ReplayDoubt::LatencyDrifts { before, last });
        of_latency.into_iter().chain(waits.map(|(before, last)| ReplayDoubt::IoWaitDrifts { before, last })).collect()
    };

    let cold = doubts
        .is_empty()
        .then(|| blocks.windows(RUN).position(|run| run.iter().all(Block::is_warm)).unwrap_or(early.len()));
    let needed_requests = cold.map(|cold| blocks[..cold].iter().map(|block| block.requests).sum());
    let starts = cold.and_then(|cold| stretches.first().zip(stretches.get(cold)));
    let needed_time = starts.map(|(first, warm)| Span::from_secs(warm.start.duration_since(first.start).as_secs_f64()));
    (WarmUp { requests, needed_requests, needed_time, blocks }, doubts)
}

fn pooled(blocks: &[&Measurement]) -> Histogram {
    let mut all = Histogram::FINE;
    blocks.iter().for_each(|block| all.merge(&block.observed(None).latency()));
    all
}

/// That of the CPU which waited most in each block, over their time.
fn io_wait(blocks: &[&Measurement]) -> Option<Share> {
    let waited = |block: &&Measurement| {
        let cpus = block
            .telemetry
            .iter()
            .filter_map(|host| if let Reading::Value(cpus) = &host.cpus { Some(cpus) } else { None });
        cpus.flatten().map(|cpu| cpu.iowait.mean * block.duration.as_secs_f64()).reduce(f64::max)
    };
    let seconds = blocks.iter().map(|block| block.duration.as_secs_f64()).sum();
    blocks.iter().map(waited).sum::<Option<f64>>().map(|waited| Share::of(waited, seconds))
}

struct Reference {
    latency: Histogram,
    /// Latencies, each with the share that lies beyond it.
    places: Vec<(Duration, f64)>,
}

fn beyond(latency: &Histogram, limit: Duration) -> f64 {
    Share::of(latency.count_over(limit) as f64, latency.count() as f64).0
}

impl Reference {
    fn new(latency: Histogram) -> Self {
        let times = (0..=PLACES).filter_map(|place| latency.quantile(f64::from(place) / f64::from(PLACES)));
        Self { places: times.map(|time| (time, beyond(&latency, time))).collect(), latency }
    }

    /// The two-sample statistic in either direction, beyond the allowed shift, and its critical value.
    fn distance(&self, other: &Histogram) -> (f64, f64) {
        // Just below a place, the reference has as much beyond it as at the place before.
        let below = [1.0].into_iter().chain(self.places.iter().map(|&(_, share)| share));
        let gaps = self.places.iter().zip(below).map(|(&(time, share), below)| {
            f64::max(beyond(other, time.mul_f64(SHIFT)) - share, below - beyond(other, time.div_f64(SHIFT)))
        });
        let spread: f64 = [other, &self.latency].iter().map(|sample| 1.0 / sample.count().max(1) as f64).sum();
        (gaps.fold(0.0, f64::max), ((2.0 / SIGNIFICANCE).ln() / 2.0 * spread).sqrt())
    }
}
