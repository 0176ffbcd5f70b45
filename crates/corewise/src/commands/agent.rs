//! `corewise agent`.

use std::sync::Arc;

use corewise_model::results::{Problem, ProblemCode};

use crate::signals;

pub fn run() -> Result<(), Problem> {
    let cancelled = Arc::default();
    signals::watch(&cancelled)?;
    corewise_lab::agent::serve(&cancelled).map_err(|error| ProblemCode::Internal.because(format!("agent: {error}")))
}
