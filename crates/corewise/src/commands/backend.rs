//! `corewise backend`.

use std::net::{SocketAddr, TcpListener};

use corewise_model::results::{Problem, ProblemCode};

pub fn run(address: SocketAddr) -> Result<(), Problem> {
    let served = TcpListener::bind(address).and_then(|listener| corewise_serve::backend::serve(&listener));
    served.map_err(|error| ProblemCode::Internal.because(format!("the back end on {address}: {error}")))
}
