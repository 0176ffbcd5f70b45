//! What any answer says of its workload, where that is a recording.

use corewise_model::answer::Answer;
use corewise_model::doubt::Caveat;
use corewise_model::replay::{Fidelity, Matches, Recorded, ReplayDoubt};
use corewise_model::trial::{Load, Trial};
use corewise_model::units::Share;

use crate::doubts::one_of_each_code;

/// The share of the traffic beyond which what differs from the recording can move the figures.
const MATERIAL: Share = Share(0.05);
/// A log has the sizes of downloads that were broken off, and pages change, so sizes get more room.
const MATERIAL_IN_SIZE: Share = Share(0.2);

/// Adds the recording, the doubts of `reading` it, and those about how like it the trials were.
pub fn describe(answer: &mut Answer, recorded: &Recorded, reading: &[Caveat], history: &[Trial]) {
    let mut fidelity = Fidelity::default();
    let loaded = history.iter().filter(|trial| trial.spec.load != Load::OneOfEach);
    loaded.filter_map(|trial| trial.measurement()?.fidelity).for_each(|more| fidelity.merge(more));

    let material = |part: u64, whole: u64| Some(Share::of(part as f64, whole as f64)).filter(|&share| share > MATERIAL);
    let differ = |what, matches: Matches, most: Share| {
        let share = Share(1.0 - matches.share()?.0);
        (share > most).then_some(ReplayDoubt::AnswersDiffer { what, share })
    };
    let skipped = recorded.skipped.get("method").copied().unwrap_or_default();
    let skipped = material(skipped, skipped + recorded.requests).map(|share| ReplayDoubt::MethodsSkipped { share });
    let unlike = match &recorded.stand_in {
        Some(site) => material(site.not_reproduced.values().sum(), recorded.requests)
            .map(|share| ReplayDoubt::StandInDiffers { share }),
        None => differ("status", fidelity.status, MATERIAL),
    };
    let unlike = unlike.or_else(|| differ("size", fidelity.size, MATERIAL_IN_SIZE));
    let raised = skipped.into_iter().chain(unlike).map(Caveat::from);
    answer.doubts = one_of_each_code(answer.doubts.drain(..).chain(reading.iter().cloned()).chain(raised));
    answer.recording = Some(Box::new(recorded.clone()));
}
