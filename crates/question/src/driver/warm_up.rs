//! Finds when a server's speed has settled after a start.
//!
//! A closed loop runs in steps. The speed has settled once no step has set a new record of throughput for as long as it
//! took to reach the last one. A JIT can pause for longer than that, so the trials that follow are checked too.

use corewise_model::load::Load;
use corewise_model::trial::{Trial, TrialPurpose};
use corewise_model::units::Share;

use crate::estimate::sample::{self, is_evidence};
use crate::estimate::speed::{self, Reading};

/// A record is this much over the last one, beyond what chance explains.
const MIN_GAIN: f64 = 0.05;
/// A server whose throughput has grown by this factor is one that warms up. Its next gain is awaited for twice as long.
const WARMING_GAIN: f64 = 1.8;
/// The number of parts in which the later trials are checked.
const PARTS: usize = 16;
/// A reading of the speed is of consecutive trials with at least this many departures.
const MIN_DEPARTURES: f64 = 100.0;

/// The steps of one warm-up. Times are in seconds under load.
#[derive(Clone, Copy, Default)]
pub struct WarmUp {
    pub steps: usize,
    pub seconds: f64,
    pub requests: u64,
    /// When the step that set the last record began and ended.
    pub record: (f64, f64),
    /// That record over the faster of the first two steps. In the first, all clients are at a script's first page.
    gain: f64,
    /// Whether the last closed loop before the next start was hardly faster than that record.
    stayed_flat: bool,
}

impl WarmUp {
    /// From the first of these trials of one deployment up to its next start.
    pub fn of<'a>(trials: impl IntoIterator<Item = &'a Trial>) -> Self {
        let trials = trials.into_iter().skip_while(|trial| trial.spec.purpose != TrialPurpose::WarmUp).enumerate();
        let start: Vec<_> =
            trials.take_while(|(index, trial)| *index == 0 || trial.plan.is_none()).map(|it| it.1).collect();
        let steps = start.iter().take_while(|trial| trial.spec.purpose == TrialPurpose::WarmUp);
        let (mut found, mut early, mut record) = (Self::default(), 0.0, 0.0);
        for measured in steps.filter_map(|trial| trial.measurement()) {
            let (rate, end) = (measured.achieved().0, found.seconds + measured.duration.as_secs_f64());
            if rate > record * (1.0 + MIN_GAIN + 2.0 / (measured.completed as f64).sqrt()) {
                (record, found.record) = (rate, (found.seconds, end));
            }
            early = if found.steps < 2 { rate.max(early) } else { early };
            (found.steps, found.seconds, found.requests) = (found.steps + 1, end, found.requests + measured.completed);
        }
        let later = start.iter().skip_while(|trial| !trial.spec.load.is_paced());
        let last =
            later.filter(|trial| trial.spec.purpose == TrialPurpose::Saturate).filter_map(|it| it.measurement()).last();
        let stayed_flat = last.is_some_and(|last| last.achieved().0 < record * (1.0 + 2.0 * MIN_GAIN));
        Self { gain: Share::of(record, early).0, stayed_flat, ..found }
    }

    pub fn has_settled(self) -> bool {
        self.seconds >= self.record.1 * if self.gain > WARMING_GAIN { 3.0 } else { 2.0 }
    }

    /// None if the warm-up was cut short while the throughput was still rising, and it may have risen further.
    pub fn settled_after(self) -> Option<f64> {
        (self.gain <= WARMING_GAIN || self.stayed_flat || self.record.1 <= 0.7 * self.seconds).then_some(self.record.0)
    }
}

/// When one deployment was warm, by its warm-up and by the speed that its later trials show.
pub struct Warming<'a> {
    /// The trials under load.
    pub trials: Vec<&'a Trial>,
    /// How many of those ran before the speed had settled.
    pub cold: usize,
    /// The seconds under load until then. None if it never settled.
    pub seconds: Option<f64>,
}

impl<'a> Warming<'a> {
    pub fn of(history: &[&'a Trial]) -> Self {
        let trials: Vec<_> = history
            .iter()
            .copied()
            .filter(|trial| trial.spec.load != Load::OneOfEach && trial.measurement().is_some())
            .collect();
        let (warm_up, later) = (WarmUp::of(history.iter().copied()), readings(&trials, PARTS));
        let parts = speed::cold_count(&later);
        // The closed loops up to the first warm trial may have been cold too.
        let next_open =
            |from: usize| from + trials[from..].iter().take_while(|trial| !trial.spec.load.is_paced()).count();
        let cold = parts
            .checked_sub(1)
            .map_or(trials.iter().take_while(|trial| !is_evidence(trial)).count(), |last| next_open(later[last].end));
        let under_load = |trials: &[&Trial]| trials.iter().map(|trial| trial.spec.duration.as_secs_f64()).sum::<f64>();
        let seconds = match parts {
            0 if later.len() < PARTS / 2 => warm_up.settled_after(),
            0 => Some(warm_up.record.0),
            // A speed that rose for most of the run has not been steady for long enough to tell.
            _ => Some(under_load(&trials[..cold]))
                .filter(|&cold| cold < under_load(&trials) / 2.0 || !speed::is_rising(&later)),
        };
        Self { trials, cold, seconds }
    }

    /// Those of `history` that ran after the speed had settled.
    pub fn warm(&self, history: &[&'a Trial]) -> Vec<&'a Trial> {
        let is_cold = |trial: &&Trial| self.trials[..self.cold].iter().any(|cold| std::ptr::eq(*cold, *trial));
        history.iter().copied().filter(|trial| !is_cold(trial)).collect()
    }
}

/// At most `most` readings of the speed under an open load. Each ends at a number of `trials`.
pub fn readings(trials: &[&Trial], most: usize) -> Vec<Reading> {
    let evidence = trials.iter().enumerate().filter(|(_, trial)| is_evidence(trial));
    let (open, counts): (Vec<_>, Vec<_>) =
        evidence.filter_map(|(index, trial)| Some((index, sample::for_speed(trial)?))).unzip();
    let readings = speed::readings(&counts, MIN_DEPARTURES, most);
    readings.into_iter().map(|reading| Reading { end: open[reading.end - 1] + 1, ..reading }).collect()
}

pub fn is_rising(trials: &[&Trial]) -> bool {
    speed::is_rising(&readings(trials, PARTS))
}
