//! `corewise trace`.

use clap::Args;
use corewise_model::answer::{Answer, Problem, ProblemCode};

/// Record, import and sample traffic
#[derive(Args)]
pub struct Arguments {}

pub fn run(_arguments: Arguments) -> Result<Answer, Problem> {
    Err(ProblemCode::Internal.because("trace is not built yet"))
}
