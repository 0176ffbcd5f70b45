//! Checks that there is a server to measure: the probe trial, and the failures that end a run.

use corewise_model::failure::{FailureCause, ServerFailure};
use corewise_model::load::Load;
use corewise_model::measurement::Measurement;
use corewise_model::results::{CommandError, ErrorCode};
use corewise_model::trial::{Trial, TrialOutcome};
use corewise_model::units::Span;

/// The time limit of a run's first probe. It ends with its last response, so this only has to be long enough that a slow
/// request class does not leave the classes after it untried.
pub const WINDOW: Span = Span::from_millis(30_000);
/// One lost trial is bad luck. This many in a row mean that the lab is broken.
const MAX_LOST_TRIALS: usize = 3;

/// A probe is due at the start, and again after a trial in which every request failed. A server that has gone away must
/// not be mistaken for one with a low capacity.
pub fn is_due(history: &[Trial]) -> bool {
    let all_failed = |measured: &Measurement| {
        measured.scheduled() > 0 && measured.classes.iter().all(|class| class.observed.ok.count() == 0)
    };
    latest(history).is_none() || history.last().and_then(Trial::measurement).is_some_and(all_failed)
}

/// The seconds that a single request takes on an idle server.
pub fn latency(history: &[Trial]) -> f64 {
    let mean = latest(history).and_then(|probe| probe.observed(None).ok.mean());
    mean.map_or(1e-3, |mean| mean.as_secs_f64().max(1e-5))
}

/// The last probe in which every class succeeded.
fn latest(history: &[Trial]) -> Option<&Measurement> {
    let probes = history.iter().filter(|trial| trial.spec.load == Load::OneOfEach);
    probes.filter_map(Trial::measurement).rfind(|measured| probe_error(measured).is_none())
}

/// The error that ends the run, if no trial can follow the last one.
pub fn fatal_error(history: &[Trial]) -> Option<CommandError> {
    let last = history.last()?;
    let probing = last.spec.load == Load::OneOfEach;
    let lost = history.iter().rev().take_while(|trial| matches!(trial.outcome, TrialOutcome::Lost(_))).count();
    match &last.outcome {
        TrialOutcome::Measured(measured) if probing => probe_error(measured),
        TrialOutcome::FailedToStart(failure) => {
            Some(error_of(ErrorCode::StackFailed, "the server did not start", failure))
        }
        TrialOutcome::Crashed(failure) if probing => {
            Some(error_of(ErrorCode::StackFailed, "the server crashed on a single request", failure))
        }
        TrialOutcome::Lost(failure) if lost >= MAX_LOST_TRIALS => {
            Some(error_of(ErrorCode::Internal, &format!("{lost} trials in a row were lost"), failure))
        }
        _ => None,
    }
}

/// The error that ends the run, if it is the lab that failed and not the server.
pub fn lab_error(history: &[Trial]) -> Option<CommandError> {
    fatal_error(history).filter(|error| matches!(error.code, ErrorCode::Internal | ErrorCode::HostFailed))
}

pub fn error_of(code: ErrorCode, what: &str, ServerFailure { message, output }: &ServerFailure) -> CommandError {
    code.with_message(format!("{what}: {message}\n{output}").trim_end())
}

pub fn no_response(measured: &Measurement) -> CommandError {
    ErrorCode::Unreachable.with_message(format!("the server does not respond: {}", measured.describe_errors()))
}

fn probe_error(probe: &Measurement) -> Option<CommandError> {
    let failed: Vec<_> = probe.classes.iter().filter(|class| !class.derived && class.observed.errors() > 0).collect();
    let silent = probe.classes.iter().all(|class| class.observed.ok.count() == 0)
        && probe.faults.keys().all(|cause| cause.is_connect_failure());
    if failed.is_empty() {
        None
    } else if silent {
        Some(no_response(probe))
    } else {
        let names: Vec<_> = failed.iter().map(|class| format!("'{}'", class.name)).collect();
        let of = if probe.classes.len() > 1 { format!(" of class {}", names.join(", ")) } else { String::new() };
        let hint = match probe.faults.contains_key(&FailureCause::Status) {
            true => "; check the path, or give --expect-status if that is the response to measure",
            false => "",
        };
        let message = format!("a single request{of} failed: {}{hint}", probe.describe_errors());
        Some(ErrorCode::ProbeFailed.with_message(message))
    }
}
