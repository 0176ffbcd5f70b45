//! The one source of confidence intervals for the questions: a Bayesian bootstrap over blocks of trials.
//!
//! A block is a stretch of time or a start of the server, so errors that last for several trials count. Two deployments
//! that are resampled with the same weights keep their pairing.

use corewise_model::results::Interval;
use corewise_stats::paired::{mean, student_t};
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64Mcg;

/// The number of blocks that a run is cut into by time.
pub const TIME_BLOCKS: usize = 10;
const RESAMPLES: usize = 100;
/// Each end is found from this share of the resamples, which lie this many standard deviations out. That is steadier
/// than counting to the 2.5% point.
const TAIL_SHARE: f64 = 0.1;
const TAIL_DEVIATIONS: f64 = 1.2816;

/// The most that one side of an interval can widen the other by, before it is stretched.
const MAX_MIRRORED: f64 = 1.1;

/// One resample.
pub struct Draw {
    /// For each block, with a mean of 1.
    pub weights: Vec<f64>,
    /// Where in its posterior to take a parameter that the trials leave open.
    pub quantile: f64,
    /// A standard normal number, for an error that weighting the blocks does not show.
    pub deviation: f64,
}

impl Draw {
    /// The trials as they are.
    pub fn plain(blocks: usize) -> Self {
        Self { weights: vec![1.0; blocks], quantile: 0.5, deviation: 0.0 }
    }

    pub fn random(blocks: usize, seed: u64) -> Self {
        let mut random = Pcg64Mcg::seed_from_u64(seed);
        let drawn: Vec<_> = (0..blocks).map(|_| -(1.0 - random.random::<f64>()).ln()).collect();
        let mean = mean(drawn.iter().copied());
        let weights = drawn.into_iter().map(|weight| weight / mean).collect();
        Self { weights, quantile: random.random(), deviation: random.sample(StandardNormal) }
    }
}

/// A figure from all blocks with equal weight, and from each resample.
#[derive(Clone)]
pub struct Resampled<T> {
    blocks: usize,
    pub point: T,
    resamples: Vec<T>,
}

impl<T> Resampled<T> {
    /// The draws are the same for all figures of so many blocks.
    pub fn of(blocks: usize, figure: impl Fn(&Draw) -> T) -> Self {
        Self::with(RESAMPLES, blocks, figure)
    }

    pub fn with(resamples: usize, blocks: usize, figure: impl Fn(&Draw) -> T) -> Self {
        let resamples = (0..resamples as u64).map(|seed| figure(&Draw::random(blocks, seed))).collect();
        Self { blocks, point: figure(&Draw::plain(blocks)), resamples }
    }

    pub fn map<U>(&self, change: impl Fn(&T) -> U) -> Resampled<U> {
        Resampled {
            blocks: self.blocks,
            point: change(&self.point),
            resamples: self.resamples.iter().map(change).collect(),
        }
    }
}

impl Resampled<f64> {
    /// The 95% interval of a figure that cannot be negative. It has no bounds with fewer than two blocks.
    pub fn interval(&self) -> Interval {
        let mut sorted = self.resamples.clone();
        sorted.retain(|value| !value.is_nan());
        sorted.sort_by(f64::total_cmp);
        let estimate = Some(self.point).filter(|point| point.is_finite());
        if self.blocks < 2 || sorted.is_empty() {
            return Interval { estimate, ..Interval::UNKNOWN };
        }
        // These weights vary a little less than samples do, and few blocks tell the variance only roughly.
        let blocks = self.blocks as f64;
        let stretch = student_t(self.blocks - 1) / TAIL_DEVIATIONS * ((blocks + 1.0) / (blocks - 1.0)).sqrt();
        let tail = (TAIL_SHARE * sorted.len() as f64) as usize;
        let (low, high) = (sorted[tail].min(self.point), sorted[sorted.len() - 1 - tail].max(self.point));
        // A figure that moves in jumps may lie at one end of its resamples, which says little of its error on that side.
        let mirrored = |value: f64| self.point * (self.point / value).clamp(1.0 / MAX_MIRRORED, MAX_MIRRORED).sqrt();
        let (low, high) =
            if self.point.is_normal() { (low.min(mirrored(high)), high.max(mirrored(low))) } else { (low, high) };
        let end =
            |value: f64| if self.point.is_normal() { self.point * (value / self.point).powf(stretch) } else { value };
        Interval {
            estimate,
            low: Some(end(low)).filter(|low| low.is_finite()).unwrap_or(0.0),
            high: Some(end(high)).filter(|high| high.is_finite()),
        }
    }
}
