//! Adds to a result what is known about its workload, if that is a recording.

use corewise_model::answer::Answer;
use corewise_model::doubt::Caveat;
use corewise_model::replay::{Fidelity, Matches, Recorded, ReplayDoubt};
use corewise_model::trial::{Load, Trial};
use corewise_model::units::Share;

use crate::doubts::one_of_each_code;

/// If more than this share of the traffic differs from the recording, the figures can be affected.
const MAX_DIFFERING: Share = Share(0.05);
/// The same threshold for response sizes. It is looser, since logs hold aborted downloads and pages change.
const MAX_DIFFERING_SIZES: Share = Share(0.2);

/// Adds the recording's summary, the doubts from `reading` it, and doubts about how faithfully it was replayed.
pub fn describe(answer: &mut Answer, recorded: &Recorded, reading: &[Caveat], history: &[Trial]) {
    let mut fidelity = Fidelity::default();
    let loaded = history.iter().filter(|trial| trial.spec.load != Load::OneOfEach);
    loaded.filter_map(|trial| trial.measurement()?.fidelity).for_each(|more| fidelity.merge(more));

    let material =
        |part: u64, whole: u64| Some(Share::of(part as f64, whole as f64)).filter(|&share| share > MAX_DIFFERING);
    let differ = |what, matches: Matches, most: Share| {
        let share = Share(1.0 - matches.share()?.0);
        (share > most).then_some(ReplayDoubt::AnswersDiffer { what, share })
    };
    let skipped = recorded.skipped.get("method").copied().unwrap_or_default();
    let skipped = material(skipped, skipped + recorded.requests).map(|share| ReplayDoubt::MethodsSkipped { share });
    let unlike = match &recorded.stand_in {
        Some(site) => material(site.not_reproduced.values().sum(), recorded.requests)
            .map(|share| ReplayDoubt::StandInDiffers { share }),
        None => differ("status", fidelity.status, MAX_DIFFERING),
    };
    let unlike = unlike.or_else(|| differ("size", fidelity.size, MAX_DIFFERING_SIZES));
    let raised = skipped.into_iter().chain(unlike).map(Caveat::from);
    answer.doubts = one_of_each_code(answer.doubts.drain(..).chain(reading.iter().cloned()).chain(raised));
    answer.recording = Some(Box::new(recorded.clone()));
}
