//! `corewise cost`.

use clap::Args;
use corewise_model::answer::{Answer, Problem, ProblemCode};

/// Price hardware options
#[derive(Args)]
pub struct Arguments {}

pub fn run(_arguments: Arguments) -> Result<Answer, Problem> {
    Err(ProblemCode::Internal.because("cost is not built yet"))
}
