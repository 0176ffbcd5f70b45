//! `corewise trace sample`.

use clap::Args;
use corewise_model::answer::{Answer, Problem, ProblemCode};

/// Pick the windows that stand for a whole recording
#[derive(Args)]
pub struct Arguments {}

pub fn run(_arguments: Arguments) -> Result<Answer, Problem> {
    Err(ProblemCode::Internal.because("trace sample is not built yet"))
}
