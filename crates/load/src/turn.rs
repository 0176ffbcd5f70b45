//! The turns that a trial is sent in.

use std::time::Duration;

use corewise_model::load::Load;
use corewise_model::trial::TrialSpec;
use corewise_workload::Workload;
use corewise_workload::source::Preparation;
use serde::{Deserialize, Serialize};

/// Shorter turns would be all overhead.
const MIN_TURN: Duration = Duration::from_millis(1);
/// Users whose set-ups have not run after this time run them during the load.
const MAX_SETUP_TIME: Duration = Duration::from_secs(600);

/// A time in which a trial sends its load without a break. A trial that is not interleaved has one turn.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Turn {
    pub warmup: Duration,
    pub duration: Duration,
    /// Present if it only prepares new visitors. It then ends as soon as they are ready.
    pub preparation: Option<Preparation>,
}

impl Turn {
    fn new(warmup: Duration, duration: Duration) -> Self {
        Self { warmup, duration, preparation: None }
    }

    pub fn whole(spec: &TrialSpec) -> Self {
        Self::new(*spec.warmup, *spec.duration)
    }

    /// The turns that come before all others. A probe has none, so that it shows a set-up that fails.
    pub fn preparations(spec: &TrialSpec, workload: &Workload) -> Vec<Self> {
        let setup = (workload.has_user_setups() && spec.load != Load::OneOfEach).then_some(MAX_SETUP_TIME);
        let fast_forward = spec.flow.as_ref().and_then(|flow| flow.fast_forward).map(|time| *time);
        let turn =
            |(kind, time): (_, Option<_>)| Some(Self { preparation: Some(kind), ..Self::new(time?, Duration::ZERO) });
        [(Preparation::Setup, setup), (Preparation::FastForward, fast_forward)].into_iter().filter_map(turn).collect()
    }

    /// The turns of an interleaved trial: those of its warm-up, and then the measured ones. The last of each may be short.
    pub fn split(spec: &TrialSpec, length: Duration) -> impl Iterator<Item = Self> + use<> {
        let parts = move |total: Duration| {
            let rests = std::iter::successors(Some(total), move |rest| rest.checked_sub(length.max(MIN_TURN)));
            rests.filter(|rest| !rest.is_zero()).map(move |rest| rest.min(length.max(MIN_TURN)))
        };
        let warm_up = parts(*spec.warmup).map(|warmup| Self::new(warmup, Duration::ZERO));
        warm_up.chain(parts(*spec.duration).map(|duration| Self::new(Duration::ZERO, duration)))
    }
}
