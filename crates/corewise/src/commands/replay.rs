//! `corewise replay`.

use clap::Args;
use corewise_model::answer::{Answer, Problem, ProblemCode};

/// Send recorded traffic
#[derive(Args)]
pub struct Arguments {}

pub fn run(_arguments: Arguments) -> Result<Answer, Problem> {
    Err(ProblemCode::Internal.because("replay is not built yet"))
}
