//! `corewise scale`.

use clap::Args;
use corewise_model::answer::{Answer, Problem, ProblemCode};

/// Find what more cores buy
#[derive(Args)]
pub struct Arguments {}

pub fn run(_arguments: Arguments) -> Result<Answer, Problem> {
    Err(ProblemCode::Internal.because("scale is not built yet"))
}
