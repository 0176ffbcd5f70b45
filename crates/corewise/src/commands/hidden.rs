//! `corewise agent` and `corewise backend`, which only corewise itself runs.

use std::net::{SocketAddr, TcpListener};

use corewise_model::results::{CommandError, ErrorCode};

use crate::signals;

pub fn agent() -> Result<(), CommandError> {
    let served = corewise_lab::agent::serve(&signals::watch()?);
    served.map_err(|error| ErrorCode::Internal.with_message(format!("agent: {error}")))
}

pub fn backend(address: SocketAddr) -> Result<(), CommandError> {
    let served = TcpListener::bind(address).and_then(|listener| corewise_serve::backend::serve(&listener));
    served.map_err(|error| ErrorCode::Internal.with_message(format!("the back end on {address}: {error}")))
}
