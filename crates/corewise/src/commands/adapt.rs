//! `corewise adapt`.

use clap::Args;
use corewise_model::answer::{Answer, Problem, ProblemCode};

/// Keep a stack on its best deployment
#[derive(Args)]
pub struct Arguments {}

pub fn run(_arguments: Arguments) -> Result<Answer, Problem> {
    Err(ProblemCode::Internal.because("adapt is not built yet"))
}
