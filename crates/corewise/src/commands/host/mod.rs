//! `corewise host`.

use clap::Args;
use corewise_model::answer::{Answer, Problem, ProblemCode};

/// Look at this host
#[derive(Args)]
pub struct Arguments {}

pub fn run(_arguments: Arguments) -> Result<Answer, Problem> {
    Err(ProblemCode::Internal.because("host is not built yet"))
}
