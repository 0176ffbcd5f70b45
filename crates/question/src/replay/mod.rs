//! Replays recorded traffic: one trial for each block of the warm-up, and one for each window.

mod recording;
mod sample;
mod warm_up;

use std::collections::BTreeMap;

use corewise_model::doubts::{Doubt, DoubtCode};
use corewise_model::load::Load;
use corewise_model::recording::{RecordingSegment, TrafficOverTime};
use corewise_model::results::replay::{FidelityShares, ReplayResult};
use corewise_model::results::{CommandResult, ErrorCode, LoadResult, ResultDetails};
use corewise_model::slo::Slo;
use corewise_model::trial::{Trial, TrialPurpose, TrialSpec};
use corewise_model::units::{Count, Rate, Span};
use corewise_model::verdict::Verdict;

pub use self::recording::describe;
use crate::doubts::one_of_each_code;
use crate::{LoadQuestion, Question, doubts_of};

/// In a shorter trial, any lag would count as falling behind.
const MIN_TRIAL_SECONDS: f64 = 0.1;
/// Keeps the last request inside its trial whatever the rounding.
const MARGIN_SECONDS: f64 = 1e-5;
/// The time limit of a warm-up block, which really ends with its last request.
const MAX_BLOCK_TIME: Span = Span::from_millis(86_400_000);
/// The doubts that assume a steady load, which a replay at the recorded times is not.
const STEADY_LOAD_DOUBTS: [DoubtCode; 2] = [DoubtCode::NOT_WARMED_UP, DoubtCode::QUEUE_GREW];

#[derive(Clone, Debug, PartialEq)]
pub struct ReplayQuestion {
    pub warm_up: Vec<RecordingSegment>,
    /// The windows of a sample, or the whole recording as one window.
    pub windows: Vec<RecordingSegment>,
    /// The recording's request rate over time. None for a sample.
    pub traffic: Option<TrafficOverTime>,
    pub skipped: BTreeMap<String, u64>,
    /// A speed or a rate.
    pub load: Load,
    /// The number of requests in flight during the warm-up.
    pub warm_up_connections: Count,
    pub slos: Vec<Slo>,
    pub seed: u64,
}

impl ReplayQuestion {
    /// The seconds that it takes to send a window.
    pub fn seconds(&self, window: &RecordingSegment) -> f64 {
        let seconds = match self.load {
            Load::Speed(times) => window.seconds / times,
            load => load.level().map_or(0.0, |(rate, _)| window.requests as f64 / rate),
        };
        (seconds + MARGIN_SECONDS).max(MIN_TRIAL_SECONDS)
    }

    /// Whether this asks for more than any generator can send.
    pub fn is_too_fast(&self) -> bool {
        matches!(self.load, Load::Speed(times) if self.windows.iter().any(|window| window.rate() * times > Rate::HIGHEST.0))
    }

    fn plan(&self) -> impl Iterator<Item = TrialSpec> {
        let spec = |purpose, load, duration| Some(TrialSpec::new(purpose, load, Span::default(), duration, self.seed));
        let closed_loop = Load::Connections(self.warm_up_connections);
        let blocks = self.warm_up.iter().map(move |_| spec(TrialPurpose::Saturate, closed_loop, MAX_BLOCK_TIME));
        let windows = self.windows.iter().map(move |window| {
            spec(TrialPurpose::Given, self.load, Span::from_secs(self.seconds(window))).filter(|_| window.requests > 0)
        });
        blocks.chain(windows).enumerate().filter_map(|(index, spec)| Some(TrialSpec { segment: Some(index), ..spec? }))
    }
}

fn got_responses(trial: &Trial) -> bool {
    trial.measurement().is_some_and(|measured| !measured.statuses.is_empty())
}

impl Question for ReplayQuestion {
    fn next(&self, history: &[Trial]) -> Vec<TrialSpec> {
        Vec::from_iter(self.plan().nth(history.len()).filter(|_| history.last().is_none_or(got_responses)))
    }

    fn conclude(&self, history: &[Trial]) -> CommandResult {
        let (blocks, windows) = history.split_at(self.warm_up.len().min(history.len()));
        // The verdict comes from the trial that ended the replay early, or else from the worst window.
        let rank = |trial: &&Trial| {
            let has = |verdict| self.slos.iter().any(|slo| trial.verdict(slo) == verdict);
            (!got_responses(trial), has(Verdict::Fail), has(Verdict::Invalid))
        };
        let Some(worst) = windows.iter().max_by_key(rank).or(blocks.last().filter(|block| !got_responses(block)))
        else {
            return ErrorCode::Interrupted.with_message("nothing was measured").into();
        };
        let question = LoadQuestion { spec: worst.spec.clone(), slos: self.slos.clone() };
        let mut result = question.conclude(std::slice::from_ref(worst));
        let Some(ResultDetails::Load(mut figures)) = result.details.take() else { return result };

        let all = sample::joined(windows);
        if let Some(all) = &all {
            let LoadResult { verdict, objectives, .. } = *figures;
            *figures = LoadResult { verdict, objectives, ..LoadResult::new(&worst.spec, all, &self.slos) };
        }
        figures.partial |= !self.next(history).is_empty();
        if figures.partial {
            result.error = Some(ErrorCode::Interrupted.with_message("interrupted"));
        }
        let stats: Vec<_> = blocks.iter().filter_map(Trial::measurement).map(warm_up::BlockStats::from).collect();
        let (warmup, unsettled) =
            (!stats.is_empty() && all.is_some()).then(|| warm_up::judge(&stats, &self.warm_up)).unzip();
        let applies = |doubt: &Doubt| matches!(self.load, Load::Rate(_)) || !STEADY_LOAD_DOUBTS.contains(&doubt.code);
        let of_windows =
            [worst].into_iter().chain(windows).flat_map(|trial| doubts_of(trial, &self.slos)).filter(applies);
        result.doubts = one_of_each_code(unsettled.into_iter().flatten().chain(of_windows));
        let extrapolate = || sample::extrapolate(&self.windows, self.load, &self.slos, windows);
        let fidelity = all.and_then(|all| all.fidelity).unwrap_or_default();
        result.details = Some(ResultDetails::Replay(Box::new(ReplayResult {
            figures: *figures,
            fidelity: FidelityShares { status: fidelity.status.share(), size: fidelity.size.share() },
            skipped: self.skipped.clone(),
            traffic: self.traffic.clone(),
            warmup,
            sample: self.traffic.is_none().then(extrapolate).flatten(),
        })));
        result
    }

    fn slos(&self, _: &[Trial]) -> Option<Vec<Slo>> {
        Some(self.slos.clone())
    }
}
