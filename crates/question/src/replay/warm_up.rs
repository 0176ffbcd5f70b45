//! Finds how much traffic warms a stack, by a Kolmogorov-Smirnov test of each block's latencies against the last.

use std::time::Duration;

use corewise_model::doubts::Doubt;
use corewise_model::measurement::Measurement;
use corewise_model::recording::RecordingSegment;
use corewise_model::results::replay::{WarmUpBlock, WarmUpSummary};
use corewise_model::units::{Share, Span};
use corewise_stats::Histogram;

use crate::diagnosis::view::known;

/// The warm-up is divided into this many parts, and the last counts as fully warm.
const PARTS: usize = 5;
const MIN_BLOCKS: usize = 10;
/// A latency shift by this factor counts as no difference. With thousands of requests, the test would detect any
/// machine's own drift.
const TOLERATED_SHIFT: f64 = 1.1;
const SIGNIFICANCE: f64 = 0.01;
/// The number of quantiles at which two distributions are compared.
const QUANTILES: u32 = 200;
/// This many warm blocks in a row are not chance.
const MIN_WARM_RUN: usize = 3;
/// I/O wait drifts if it changes by more than both of these: as a share of a CPU's time, and relative to itself.
const MAX_IO_DRIFT: (f64, f64) = (0.05, 0.25);

/// What one block's trial showed.
pub struct BlockStats {
    requests: u64,
    latency: Histogram,
    seconds: f64,
    /// The I/O wait of the CPU that waited most.
    io_wait: Option<f64>,
}

impl From<&Measurement> for BlockStats {
    fn from(measured: &Measurement) -> Self {
        let cpus = measured.telemetry.iter().filter_map(|host| known(&host.cpus));
        Self {
            requests: measured.scheduled(),
            latency: measured.observed(None).latency(),
            seconds: measured.duration.as_secs_f64(),
            io_wait: cpus.flatten().map(|cpu| cpu.iowait.mean).reduce(f64::max),
        }
    }
}

pub fn judge(stats: &[BlockStats], segments: &[RecordingSegment]) -> (WarmUpSummary, Vec<Doubt>) {
    let part = stats.len().div_ceil(PARTS);
    let (early, last) = stats.split_at(stats.len() - part);
    let (early, before) = early.split_at(early.len().saturating_sub(part));
    let warm = Reference::new(pooled(last));
    let block = |&BlockStats { requests, ref latency, io_wait, .. }: &BlockStats| {
        let (distance, critical_distance) = warm.distance(latency);
        WarmUpBlock { requests, latency_ms: latency.into(), io_wait: io_wait.map(Share), distance, critical_distance }
    };
    let mut blocks: Vec<_> = stats.iter().map(block).collect();
    let requests = blocks.iter().map(|block| block.requests).sum();

    // A slow drift does not show between neighbouring blocks, so the last two parts are compared whole.
    let earlier = pooled(before);
    let (distance, critical) = warm.distance(&earlier);
    let means = earlier.mean().zip(warm.latency.mean()).filter(|_| distance > critical);
    let waits = io_wait(before).zip(io_wait(last)).filter(|(Share(before), Share(last))| {
        (before - last).abs() > MAX_IO_DRIFT.0.max(MAX_IO_DRIFT.1 * before.max(*last))
    });
    let doubts: Vec<_> = if blocks.len() < MIN_BLOCKS {
        vec![Doubt::warmup_too_short(requests)]
    } else {
        let of_latency = means.map(|(before, last)| Doubt::latency_drifts(before, last));
        of_latency.into_iter().chain(waits.map(|(before, last)| Doubt::io_wait_drifts(before, last))).collect()
    };

    // The test wrongly assumes independent latencies. The settled blocks show how large a distance chance gives.
    let mut settled: Vec<_> = blocks[early.len()..].iter().map(|block| block.distance).collect();
    settled.sort_by(|one, other| other.total_cmp(one));
    if let Some(&chance) = settled.get(1).filter(|_| doubts.is_empty()) {
        blocks.iter_mut().for_each(|block| block.critical_distance = block.critical_distance.max(chance));
    }
    let cold = doubts.is_empty().then(|| {
        blocks.windows(MIN_WARM_RUN).position(|run| run.iter().all(WarmUpBlock::is_warm)).unwrap_or(early.len())
    });
    let needed_requests = cold.map(|cold| blocks[..cold].iter().map(|block| block.requests).sum());
    let starts = cold.and_then(|cold| segments.first().zip(segments.get(cold)));
    let needed_time = starts.map(|(first, warm)| Span::from_secs(warm.start.duration_since(first.start).as_secs_f64()));
    (WarmUpSummary { requests, needed_requests, needed_time, blocks }, doubts)
}

fn pooled(blocks: &[BlockStats]) -> Histogram {
    let mut all = Histogram::FINE;
    blocks.iter().for_each(|block| all.merge(&block.latency));
    all
}

fn io_wait(blocks: &[BlockStats]) -> Option<Share> {
    let waited: Option<f64> = blocks.iter().map(|block| Some(block.io_wait? * block.seconds)).sum();
    Some(Share::of(waited?, blocks.iter().map(|block| block.seconds).sum()))
}

struct Reference {
    latency: Histogram,
    /// Latencies, each with the share that lies beyond it.
    quantiles: Vec<(Duration, f64)>,
}

fn beyond(latency: &Histogram, limit: Duration) -> f64 {
    Share::of(latency.count_over(limit) as f64, latency.count() as f64).0
}

impl Reference {
    fn new(latency: Histogram) -> Self {
        let times = (0..=QUANTILES).filter_map(|place| latency.quantile(f64::from(place) / f64::from(QUANTILES)));
        Self { quantiles: times.map(|time| (time, beyond(&latency, time))).collect(), latency }
    }

    /// The two-sample statistic in either direction, beyond the allowed shift, and its critical value.
    fn distance(&self, other: &Histogram) -> (f64, f64) {
        // Just below a quantile, the reference has the same share beyond it as at the previous quantile.
        let below = [1.0].into_iter().chain(self.quantiles.iter().map(|&(_, share)| share));
        let gaps = self.quantiles.iter().zip(below).map(|(&(time, share), below)| {
            f64::max(
                beyond(other, time.mul_f64(TOLERATED_SHIFT)) - share,
                below - beyond(other, time.div_f64(TOLERATED_SHIFT)),
            )
        });
        let spread: f64 = [other, &self.latency].iter().map(|sample| 1.0 / sample.count().max(1) as f64).sum();
        (gaps.fold(0.0, f64::max), ((2.0 / SIGNIFICANCE).ln() / 2.0 * spread).sqrt())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The requests needed and the doubts, for blocks of 2,000 with exponential latencies. `block` gives their mean in
    /// milliseconds, the share that miss a cache and take 100 ms, and the I/O wait.
    fn judged(blocks: u32, block: impl Fn(f64) -> (f64, f64, f64)) -> (Option<u64>, Vec<String>) {
        let stats = |number: u32| {
            let ((mean, misses, io_wait), mut latency) = (block(number.into()), Histogram::FINE);
            for request in 0..2000 {
                let place = (f64::from(2000 * number + request + 1) * 0.618_033_988_75).fract();
                let millis = if f64::from(request) < 2000.0 * misses { 100.0 } else { -mean * place.ln() };
                latency.record(Duration::from_secs_f64(millis / 1e3));
            }
            BlockStats { requests: 2000, latency, seconds: 1.0, io_wait: Some(io_wait) }
        };
        let (found, doubts) = judge(&(0..blocks).map(stats).collect::<Vec<_>>(), &[]);
        (found.needed_requests, doubts.into_iter().map(|doubt| doubt.code.to_string()).collect())
    }

    #[test]
    fn a_stack_is_warm_when_its_misses_have_ended() {
        assert_eq!(judged(20, |_| (1.0, 0.0, 0.0)), (Some(0), vec![]));
        assert_eq!(judged(20, |block| (1.0, if block < 6.0 { 0.08 } else { 0.0 }, 0.0)), (Some(12_000), vec![]));
    }

    #[test]
    fn blocks_that_scatter_all_along_are_not_cold() {
        assert_eq!(judged(20, |block| ([0.6, 1.0, 1.8, 1.0][block as usize % 4], 0.0, 0.0)), (Some(0), vec![]));
    }

    #[test]
    fn a_drift_or_too_little_traffic_leaves_it_unknown() {
        let doubted = |code: &str| (None, vec![code.to_owned()]);
        assert_eq!(judged(20, |block| (10.0 - 0.4 * block, 0.0, 0.0)), doubted("not_warmed_up"));
        assert_eq!(judged(20, |block| (1.0, 0.0, 0.6 - 0.025 * block)), doubted("io_wait_drifts"));
        assert_eq!(judged(9, |_| (1.0, 0.0, 0.0)), doubted("warmup_too_short"));
    }
}
