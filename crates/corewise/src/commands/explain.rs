//! `corewise explain`.

use clap::Args;
use corewise_model::answer::{Answer, Problem, ProblemCode};

/// Name what limits a server
#[derive(Args)]
pub struct Arguments {}

pub fn run(_arguments: Arguments) -> Result<Answer, Problem> {
    Err(ProblemCode::Internal.because("explain is not built yet"))
}
