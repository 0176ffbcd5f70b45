//! A load test at one given load: one trial, repeated once if it lacked connections.

use corewise_model::measurement::{Measurement, SendBlocker};
use corewise_model::results::{CommandError, CommandResult, ErrorCode, LoadResult, ResultDetails};
use corewise_model::slo::Slo;
use corewise_model::trial::{Trial, TrialOutcome, TrialSpec};
use corewise_model::verdict::Verdict;

use crate::probe::{self, error_of};
use crate::{Question, doubts_of};

#[derive(Clone, Debug, PartialEq)]
pub struct LoadQuestion {
    pub spec: TrialSpec,
    pub slos: Vec<Slo>,
}

impl Question for LoadQuestion {
    fn next(&self, history: &[Trial]) -> Vec<TrialSpec> {
        match history {
            [] => vec![self.spec.clone()],
            [first] if self.lacked_connections(first) => vec![self.spec.clone()],
            _ => Vec::new(),
        }
    }

    fn conclude(&self, history: &[Trial]) -> CommandResult {
        let Some(trial) = history.last() else {
            return ErrorCode::Interrupted.with_message("no trial was run").into();
        };
        let ended = |code, what, failure| CommandResult::from(error_of(code, what, failure));
        match &trial.outcome {
            TrialOutcome::FailedToStart(failure) => ended(ErrorCode::StackFailed, "the server did not start", failure),
            TrialOutcome::Crashed(failure) => ended(ErrorCode::ServerCrashed, "the server crashed", failure),
            TrialOutcome::Lost(failure) => ended(ErrorCode::Internal, "the trial was lost", failure),
            TrialOutcome::Measured(measured) => {
                let figures = LoadResult::new(&trial.spec, measured, &self.slos);
                let error = no_valid_trial(measured, &self.slos, figures.verdict);
                CommandResult::new(Some(ResultDetails::Load(Box::new(figures))), doubts_of(trial, &self.slos), error)
            }
        }
    }

    fn slos(&self, _: &[Trial]) -> Option<Vec<Slo>> {
        Some(self.slos.clone())
    }
}

impl LoadQuestion {
    /// Whether a trial is invalid because its requests waited for handshakes. It is then run once more: the generator now
    /// knows the latency, and so opens enough connections beforehand.
    fn lacked_connections(&self, trial: &Trial) -> bool {
        let waited =
            |measured: &Measurement| measured.held_back.contains_key(&SendBlocker::Handshakes) && !measured.interrupted;
        trial.measurement().is_some_and(waited) && self.slos.iter().any(|slo| trial.verdict(slo) == Verdict::Invalid)
    }
}

fn no_valid_trial(measured: &Measurement, slos: &[Slo], verdict: Verdict) -> Option<CommandError> {
    let cause = if measured.interrupted {
        return Some(ErrorCode::Interrupted.with_message("interrupted"));
    } else if measured.never_connected() {
        return Some(probe::no_response(measured));
    } else if measured.scheduled() == 0 {
        "no request was scheduled in the trial; raise its rate or its duration"
    } else if verdict != Verdict::Invalid {
        return None;
    } else if let Some(class) = slos.iter().find_map(|slo| measured.unsampled_class(slo)) {
        &format!("no request of the class '{class}' was scheduled; give a longer -d or --warmup")
    } else {
        "the generator could not keep up, so this trial says nothing against the server"
    };
    Some(ErrorCode::GeneratorLimit.with_message(cause))
}
