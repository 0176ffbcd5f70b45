//! Adds to a result what is known about its workload, if that is a recording.

use corewise_model::doubts::Doubt;
use corewise_model::load::Load;
use corewise_model::recording::{Fidelity, MatchCount, RecordingSummary};
use corewise_model::results::CommandResult;
use corewise_model::trial::Trial;
use corewise_model::units::Share;

use crate::doubts::one_of_each_code;

/// If more than this share of the traffic differs from the recording, the figures can be affected.
const MAX_DIFFERING: Share = Share(0.05);
/// The same threshold for response sizes. It is looser, since logs hold aborted downloads and pages change.
const MAX_DIFFERING_SIZES: Share = Share(0.2);

/// Adds the recording's summary, the doubts from `reading` it, and doubts about how faithfully it was replayed.
pub fn describe(result: &mut CommandResult, recorded: &RecordingSummary, reading: &[Doubt], history: &[Trial]) {
    let mut fidelity = Fidelity::default();
    let loaded = history.iter().filter(|trial| trial.spec.load != Load::OneOfEach);
    loaded.filter_map(|trial| trial.measurement()?.fidelity).for_each(|more| fidelity.merge(more));

    let material =
        |part: u64, whole: u64| Some(Share::of(part as f64, whole as f64)).filter(|&share| share > MAX_DIFFERING);
    let differ = |what, matches: MatchCount, most: Share| {
        let share = Share(1.0 - matches.share()?.0);
        (share > most).then_some(Doubt::low_fidelity(what, share))
    };
    let skipped = recorded.skipped.get("method").copied().unwrap_or_default();
    let skipped = material(skipped, skipped + recorded.requests).map(Doubt::methods_skipped);
    let unlike = match &recorded.stand_in {
        Some(site) => material(site.not_reproduced.values().sum(), recorded.requests).map(Doubt::stand_in_differs),
        None => differ("status", fidelity.status, MAX_DIFFERING),
    };
    let unlike = unlike.or_else(|| differ("size", fidelity.size, MAX_DIFFERING_SIZES));
    let raised = skipped.into_iter().chain(unlike);
    result.doubts = one_of_each_code(result.doubts.drain(..).chain(reading.iter().cloned()).chain(raised));
    result.recording = Some(Box::new(recorded.clone()));
}
