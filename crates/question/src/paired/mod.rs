//! The ratios between two deployments, from the replicates in which they took turns. docs/method/compare.md gives the method.

mod capacity;
mod mix;
mod saturated;

use std::collections::BTreeMap;

use corewise_model::deployment::Deployment;
use corewise_model::load::Load;
use corewise_model::measurement::Measurement;
use corewise_model::results::Interval;
use corewise_model::trial::{Trial, TrialPurpose};

pub use self::capacity::{CapacityRatio, quotient};
use self::mix::ClassCosts;
use crate::driver::replicate::{Replicate, replicates, trials_of};
use crate::estimate::resample::{Resampled, TIME_BLOCKS};
use crate::estimate::sample::is_evidence;

/// With at least this many starts, they are the blocks that give the intervals. With fewer, stretches of time are.
pub const MIN_STARTS: usize = 4;
/// The half-width that one start of each of two servers gives their ratio, by their luck in memory layout and compilation.
const START_HALF_WIDTH: f64 = 0.03;
/// The same where they are measured one after the other, while the machine's speed drifts.
const DRIFT_HALF_WIDTH: f64 = 0.2;

/// The trials of a baseline, and then of another deployment.
pub struct Paired<'a> {
    /// Each trial that is evidence, with its block.
    pub sides: [Vec<(&'a Trial, usize)>; 2],
    pub blocks: usize,
    /// The replicates in which both were measured.
    pub starts: usize,
    /// Whether corewise starts the servers itself.
    is_started: bool,
    costs: ClassCosts<'a>,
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
        let (sides, blocks) = match starts {
            0 => in_time_blocks(own(history)),
            1..MIN_STARTS => in_time_blocks([0, 1].map(|index| side(index).map(|(trial, _)| trial).collect())),
            _ => ([0, 1].map(|index| side(index).collect()), starts),
        };
        let trials = || sides.iter().flatten().map(|&(trial, _)| trial);
        let open = trials().filter(|trial| trial.spec.load.is_paced()).filter_map(Trial::measurement);
        let closed = trials().filter(|trial| is_closed_loop(trial)).filter_map(Trial::measurement);
        Self { costs: ClassCosts::new(open, &Vec::from_iter(closed)), sides, blocks, starts, is_started }
    }

    /// Whether there were too few starts to show how much they differ.
    pub fn has_few_starts(&self) -> bool {
        self.is_started && self.starts < MIN_STARTS
    }

    /// The half-width that the usual difference between starts gives a ratio of speeds, if the run could not show that.
    pub fn start_error(&self) -> f64 {
        let of_one = match self.sides[0].iter().any(|(trial, _)| trial.spec.turn.is_some()) {
            _ if !self.has_few_starts() => 0.0,
            true => START_HALF_WIDTH,
            false => DRIFT_HALF_WIDTH,
        };
        of_one / (self.starts.max(1) as f64).sqrt()
    }

    /// The interval of a ratio that has this further `error`.
    fn interval(&self, ratios: &Resampled<f64>, error: f64) -> Interval {
        ratios.interval().widened([self.start_error().hypot(error); 2])
    }

    /// The number of rounds in which both were under load.
    pub fn rounds(&self) -> usize {
        self.sides.iter().map(Vec::len).min().unwrap_or(0)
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
}

fn is_closed_loop(trial: &Trial) -> bool {
    matches!(trial.spec.load, Load::Connections(_))
}

/// Each trial with its block, and the number of blocks. Each kind of trial is spread over all, as it is where they are starts.
fn in_time_blocks(sides: [Vec<&Trial>; 2]) -> ([Vec<(&Trial, usize)>; 2], usize) {
    let places = sides.map(places_by_purpose);
    let most = |places: &Vec<(&Trial, usize, usize)>| places.iter().map(|&(.., all)| all).max().unwrap_or(0);
    let blocks = places.iter().map(most).fold(TIME_BLOCKS, usize::min).max(1);
    (places.map(|side| side.into_iter().map(|(trial, before, all)| (trial, before * blocks / all)).collect()), blocks)
}

/// Each trial, with the number of those of its purpose before it, and in all.
fn places_by_purpose(trials: Vec<&Trial>) -> Vec<(&Trial, usize, usize)> {
    let mut counts = BTreeMap::<TrialPurpose, usize>::new();
    let mut count = |trial: &&Trial| *counts.entry(trial.spec.purpose).and_modify(|count| *count += 1).or_insert(1);
    let numbers: Vec<_> = trials.iter().map(&mut count).collect();
    trials.into_iter().zip(numbers).map(|(trial, number)| (trial, number - 1, counts[&trial.spec.purpose])).collect()
}
