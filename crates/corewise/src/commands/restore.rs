//! `corewise host restore`.

use clap::Args;
use corewise_model::answer::{Answer, Problem, ProblemCode};

/// Put back the host settings that a killed run left
#[derive(Args)]
pub struct Arguments {}

pub fn run(_arguments: Arguments) -> Result<Answer, Problem> {
    Err(ProblemCode::Internal.because("host restore is not built yet"))
}
