//! `corewise compare`.

use clap::Args;
use corewise_model::answer::{Answer, Problem, ProblemCode};

/// Tell whether a change helped
#[derive(Args)]
pub struct Arguments {}

pub fn run(_arguments: Arguments) -> Result<Answer, Problem> {
    Err(ProblemCode::Internal.because("compare is not built yet"))
}
