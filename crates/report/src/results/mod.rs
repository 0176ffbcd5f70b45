//! Turns each command's result into summaries and charts. There is one module for each kind of result.

mod adapt;
mod application;
mod capacity;
mod compare;
mod cost;
mod explain;
mod gains;
pub mod generators;
mod host;
mod import;
mod load;
mod probe;
mod profile;
mod queries;
mod replay;
mod request_time;
mod sample;
mod scale;
mod sizing;
mod survey;
mod trace;
mod tune;

use corewise_model::results::{CommandResult, ResultDetails};
use corewise_model::run::StoredRun;
use corewise_model::slo::Slo;

use crate::charts::chart::Section;
use crate::charts::deployment;
use crate::overview::Overview;
use crate::summary::Summary;
use crate::view::ResultView;

pub fn summaries(result: &CommandResult) -> Vec<Summary> {
    let (details, error) = (result.details.as_ref(), result.error.as_ref().map(|error| error.code));
    let mut summaries = match details {
        Some(ResultDetails::Capacity(search)) => capacity::summaries(search, error),
        _ => details.and_then(view).map(ResultView::summaries).unwrap_or_default(),
    };
    summaries.extend(result.recording.iter().map(|recording| replay::recording_summary(recording, details)));
    summaries
}

/// See [`ResultView::recap`].
pub fn recap(result: &CommandResult) -> Option<Summary> {
    view(result.details.as_ref()?)?.recap()
}

/// See [`ResultView::overview`].
pub fn overview(result: &CommandResult) -> Option<Overview> {
    match result.details.as_ref()? {
        ResultDetails::Capacity(search) => {
            capacity::overview(search.objectives.first()?, result.error.as_ref().map(|error| error.code))
        }
        other => view(other)?.overview(),
    }
}

/// The charts of a run. An unfinished run has them only if all its trials are of one deployment.
pub fn sections(run: &StoredRun) -> Vec<Section> {
    let (details, slos) = (run.result.as_ref().and_then(|result| result.details.as_ref()), slos(run));
    let search = if let Some(ResultDetails::Capacity(search)) = details { Some(search) } else { None };
    let mut sections = match details.and_then(view) {
        Some(view) => view.sections(&run.trials, &slos),
        None if run.trials.iter().all(|trial| trial.spec.deployment.is_default()) => {
            deployment::sections(&run.trials, search, &slos)
        }
        None => Vec::new(),
    };
    sections.extend(generators::section(&run.trials));
    sections
}

/// The SLOs that a run's trials are judged by. An unfinished run has none.
pub fn slos(run: &StoredRun) -> Vec<Slo> {
    run.result.iter().flat_map(|result| &result.details).flat_map(ResultDetails::slos).collect()
}

/// None for a capacity search, whose text also depends on the command's error.
fn view(details: &ResultDetails) -> Option<&dyn ResultView> {
    Some(match details {
        ResultDetails::Capacity(_) => return None,
        ResultDetails::Load(result) => &**result,
        ResultDetails::Probe(result) => &**result,
        ResultDetails::WorkloadImport(result) => &**result,
        ResultDetails::Scale(result) => &**result,
        ResultDetails::Explain(result) => &**result,
        ResultDetails::Tune(result) => &**result,
        ResultDetails::Survey(result) => &**result,
        ResultDetails::Compare(result) => &**result,
        ResultDetails::Cost(result) => &**result,
        ResultDetails::Adapt(result) => &**result,
        ResultDetails::Replay(result) => &**result,
        ResultDetails::TraceInfo(result) => &**result,
        ResultDetails::TraceSample(result) => &**result,
        ResultDetails::HostShow(result) => &**result,
        ResultDetails::HostCheck(result) => &**result,
        ResultDetails::HostMemory(result) => &**result,
        ResultDetails::HostRestore(result) => &**result,
        ResultDetails::DryRun(result) => &**result,
    })
}
