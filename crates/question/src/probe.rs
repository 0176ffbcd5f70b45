//! Checks that there is a server to measure: the probe trial, and the failures that end a run.

use corewise_model::failure::{Failure, FailureCause, Halt, ServerFailure};
use corewise_model::load::Load;
use corewise_model::measurement::Measurement;
use corewise_model::results::{CommandError, ErrorCode};
use corewise_model::trial::{Trial, TrialOutcome};
use corewise_model::units::{Span, readable_number};

/// The time limit of a probe. It ends with its last response, so this only has to be long enough that a slow request class
/// does not leave the classes after it untried.
pub const WINDOW: Span = Span::from_millis(30_000);
/// One lost round is bad luck. This many in a row mean that the lab is broken.
const MAX_LOST_ROUNDS: usize = 3;
const MAX_EXAMPLES: usize = 5;

/// The seconds that a single request takes on an idle server, from the trials of one deployment.
pub fn latency(trials: &[&Trial]) -> f64 {
    let probes = trials.iter().filter(|trial| trial.spec.load == Load::OneOfEach);
    let means = probes.filter_map(|probe| probe.measurement()?.observed(None).ok.mean());
    means.min().map_or(1e-3, |mean| mean.as_secs_f64().max(1e-5))
}

/// Why a trial shows that its deployment cannot be measured.
pub fn unusable(trial: &Trial) -> Option<CommandError> {
    let probing = trial.spec.load == Load::OneOfEach;
    match &trial.outcome {
        TrialOutcome::Measured(measured) if probing => {
            probe_error(measured).filter(|error| !trial.spec.is_repeat || error.code != ErrorCode::ProbeFailed)
        }
        TrialOutcome::FailedToStart(failure) => {
            Some(error_of(ErrorCode::StackFailed, "the server did not start", failure))
        }
        TrialOutcome::Crashed(failure) if probing => {
            Some(error_of(ErrorCode::StackFailed, "the server crashed on a single request", failure))
        }
        _ => None,
    }
}

/// The deployment of the last round that cannot be measured, and why.
pub fn last_unusable(history: &[Trial]) -> Option<(&Trial, CommandError)> {
    rounds(history).next_back()?.iter().find_map(|trial| Some((trial, unusable(trial)?)))
}

/// The error that ends the run, if no trial can follow the last round.
pub fn fatal_error(history: &[Trial]) -> Option<CommandError> {
    lab_error(history).or_else(|| Some(last_unusable(history)?.1))
}

/// The error that ends the run, if it is the lab that failed and not the server.
pub fn lab_error(history: &[Trial]) -> Option<CommandError> {
    let lost = rounds(history).rev().map_while(|round| {
        round
            .iter()
            .find_map(|trial| if let TrialOutcome::Lost(failure) = &trial.outcome { Some(failure) } else { None })
    });
    let lost: Vec<_> = lost.collect();
    let what = format!("{} trials in a row were lost", lost.len());
    (lost.len() >= MAX_LOST_ROUNDS).then(|| error_of(ErrorCode::Internal, &what, lost[0]))
}

fn rounds(history: &[Trial]) -> impl DoubleEndedIterator<Item = &[Trial]> {
    history.chunk_by(|one, next| {
        one.spec.round.is_some() && one.spec.round == next.spec.round && one.spec.seed == next.spec.seed
    })
}

pub fn error_of(code: ErrorCode, what: &str, ServerFailure { message, output }: &ServerFailure) -> CommandError {
    code.with_message(format!("{what}: {message}\n{output}").trim_end())
}

pub fn no_response(measured: &Measurement) -> CommandError {
    ErrorCode::Unreachable.with_message(format!("the server does not respond: {}", measured.describe_errors()))
}

/// The error for a trial that the generator has ended early.
pub fn halt_error(halt: Halt) -> CommandError {
    match halt {
        Halt::SetupFailed(Failure { cause, .. }) if cause.is_connect_failure() => {
            ErrorCode::Unreachable.with_message(format!("the server does not respond: {cause}"))
        }
        Halt::SetupFailed(Failure { cause, example, examples, .. }) => {
            let example = examples.first().map_or(example, ToString::to_string);
            ErrorCode::ProbeFailed.with_message(format!("the set-up failed: {cause}\n{example}"))
        }
        Halt::BadMessage { request, message_type } => ErrorCode::BadInput
            .with_message(format!("{request}: with its values filled in, the body is not a valid {message_type}")),
        Halt::ValuesUsedUp { name, count } => ErrorCode::BadInput.with_message(format!(
            "the value '{name}' has run out: its order is \"once\", and all {} have been used; give it more, or \
                 another order",
            readable_number(count as f64)
        )),
    }
}

fn probe_error(probe: &Measurement) -> Option<CommandError> {
    let failed: Vec<_> = probe.classes.iter().filter(|class| !class.derived && class.observed.errors() > 0).collect();
    let examples = || probe.failures.iter().flat_map(|failure| &failure.examples);
    let silent = probe.observed(None).ok.count() == 0
        && examples().all(|example| example.reason.is_none())
        && probe.faults.keys().all(|cause| cause.is_connect_failure());
    if failed.is_empty() {
        None
    } else if silent {
        Some(no_response(probe))
    } else {
        let names: Vec<_> = failed.iter().map(|class| format!("'{}'", class.name)).collect();
        let of = if probe.classes.iter().filter(|class| !class.derived).count() > 1 {
            format!(" of class {}", names.join(", "))
        } else {
            String::new()
        };
        let hint = match probe.faults.contains_key(&FailureCause::Status) {
            true => "; check the path, or give --expect-status if that is the response to measure",
            false => "",
        };
        let mut message = format!("a single request{of} failed: {}{hint}", probe.describe_errors());
        let examples = examples().filter(|it| it.status.is_some() || it.reason.is_some());
        message.extend(examples.take(MAX_EXAMPLES).map(|example| format!("\n  {example}")));
        Some(ErrorCode::ProbeFailed.with_message(message))
    }
}
