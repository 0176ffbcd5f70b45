//! `corewise tune`.

use clap::Args;
use corewise_model::answer::{Answer, Problem, ProblemCode};

/// Find the best deployment
#[derive(Args)]
pub struct Arguments {}

pub fn run(_arguments: Arguments) -> Result<Answer, Problem> {
    Err(ProblemCode::Internal.because("tune is not built yet"))
}
