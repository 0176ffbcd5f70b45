//! `corewise backend`.

use std::net::{SocketAddr, TcpListener};

use corewise_model::results::{CommandError, ErrorCode};

pub fn run(address: SocketAddr) -> Result<(), CommandError> {
    let served = TcpListener::bind(address).and_then(|listener| corewise_serve::backend::serve(&listener));
    served.map_err(|error| ErrorCode::Internal.with_message(format!("the back end on {address}: {error}")))
}
