//! `corewise agent`.

use std::sync::Arc;

use corewise_model::results::{CommandError, ErrorCode};

use crate::signals;

pub fn run() -> Result<(), CommandError> {
    let cancelled = Arc::default();
    signals::watch(&cancelled)?;
    corewise_lab::agent::serve(&cancelled).map_err(|error| ErrorCode::Internal.with_message(format!("agent: {error}")))
}
