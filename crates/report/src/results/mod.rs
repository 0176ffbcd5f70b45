//! Turns each command's result into summaries and charts. There is one module for each kind of result.

mod adapt;
mod capacity;
mod compare;
mod cost;
mod explain;
pub mod generators;
mod host;
mod load;
mod profile;
mod replay;
mod sample;
mod scale;
mod survey;
mod trace;
mod tune;

use corewise_model::results::{Answer, Conclusion};
use corewise_model::run::Run;
use corewise_model::slo::Slo;

use crate::charts::chart::Section;
use crate::charts::deployment;
use crate::overview::Overview;
use crate::summary::Summary;
use crate::view::ResultView;

pub fn summaries(result: &Answer) -> Vec<Summary> {
    let (details, error) = (result.conclusion.as_ref(), result.error.as_ref().map(|error| error.code));
    let mut summaries = match details {
        Some(Conclusion::Capacity(search)) => {
            search.objectives.iter().map(|one| capacity::summary(one, error)).collect()
        }
        _ => details.and_then(view).map(ResultView::summaries).unwrap_or_default(),
    };
    summaries.extend(result.recording.iter().map(|recording| replay::recording_summary(recording, details)));
    summaries
}

/// See [`ResultView::recap`].
pub fn recap(result: &Answer) -> Option<Summary> {
    view(result.conclusion.as_ref()?)?.recap()
}

/// See [`ResultView::overview`].
pub fn overview(result: &Answer) -> Option<Overview> {
    match result.conclusion.as_ref()? {
        Conclusion::Capacity(search) => {
            capacity::overview(search.objectives.first()?, result.error.as_ref().map(|error| error.code))
        }
        other => view(other)?.overview(),
    }
}

/// The charts of a run. An unfinished run has them only if all its trials are of one deployment.
pub fn sections(run: &Run) -> Vec<Section> {
    let (details, slos) = (run.answer.as_ref().and_then(|result| result.conclusion.as_ref()), slos(run));
    let objectives = if let Some(Conclusion::Capacity(search)) = details { &search.objectives[..] } else { &[] };
    let mut sections = match details.and_then(view) {
        Some(view) => view.sections(&run.trials, &slos),
        None if run.trials.iter().all(|trial| trial.spec.deployment.is_the_studys()) => {
            deployment::sections(&run.trials, objectives, &slos)
        }
        None => Vec::new(),
    };
    sections.extend(generators::section(&run.trials));
    sections
}

/// The SLOs that a run's trials are judged by. An unfinished run has none.
pub fn slos(run: &Run) -> Vec<Slo> {
    run.answer.iter().flat_map(|result| &result.conclusion).flat_map(Conclusion::slos).collect()
}

/// None for a capacity search, whose text also depends on the command's error.
fn view(details: &Conclusion) -> Option<&dyn ResultView> {
    Some(match details {
        Conclusion::Capacity(_) => return None,
        Conclusion::Load(result) => &**result,
        Conclusion::Scale(result) => &**result,
        Conclusion::Explain(result) => &**result,
        Conclusion::Tune(result) => &**result,
        Conclusion::Survey(result) => &**result,
        Conclusion::Compare(result) => &**result,
        Conclusion::Cost(result) => &**result,
        Conclusion::Adapt(result) => &**result,
        Conclusion::Replay(result) => &**result,
        Conclusion::TraceInfo(result) => &**result,
        Conclusion::TraceSample(result) => &**result,
        Conclusion::HostShow(result) => &**result,
        Conclusion::HostCheck(result) => &**result,
        Conclusion::HostMemory(result) => &**result,
        Conclusion::HostRestore(result) => &**result,
        Conclusion::DryRun(result) => &**result,
    })
}
