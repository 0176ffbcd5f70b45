//! `corewise probe`: one trial that sends each request or visit once, and keeps every exchange.

use corewise_model::load::Load;
use corewise_model::results::{CommandResult, ErrorCode, ResultDetails};
use corewise_model::slo::Slo;
use corewise_model::transcript::ProbeResult;
use corewise_model::trial::{Trial, TrialPurpose, TrialSpec};
use corewise_model::units::{Span, counted};

use crate::{Question, probe};

pub struct ProbeQuestion {
    pub seed: u64,
    /// Whether the lab masks the values that may be secret.
    pub masked: bool,
}

impl Question for ProbeQuestion {
    fn next(&self, history: &[Trial]) -> Vec<TrialSpec> {
        let spec = TrialSpec::new(TrialPurpose::Probe, Load::OneOfEach, Span::default(), probe::WINDOW, self.seed);
        Vec::from_iter(history.is_empty().then_some(TrialSpec { has_transcript: true, ..spec }))
    }

    fn conclude(&self, history: &[Trial]) -> CommandResult {
        let fatal = probe::fatal_error(history);
        let Some(measured) = history.last().and_then(Trial::measurement) else {
            return fatal.unwrap_or_else(|| ErrorCode::Internal.with_message("the probe was lost")).into();
        };
        let exchanges = measured.transcript.clone();
        let failed = exchanges.iter().filter(|exchange| exchange.failure.is_some()).count();
        let error = match fatal.or(measured.halt.clone().map(probe::halt_error)) {
            Some(error) if error.code == ErrorCode::Unreachable => return error.into(),
            Some(error) if error.code == ErrorCode::ProbeFailed && failed > 0 => {
                let all = counted(exchanges.len() as f64, "exchange");
                Some(error.code.with_message(format!("{failed} of {all} failed")))
            }
            error => error,
        };
        let result = ProbeResult { exchanges, masked: self.masked };
        CommandResult::new(Some(ResultDetails::Probe(Box::new(result))), Vec::new(), error)
    }

    fn slos(&self, _: &[Trial]) -> Option<Vec<Slo>> {
        None
    }
}
