//! The built-in server: static files and dynamic pages over HTTP/1.1.
//!
//! A `ClientConnection` is a state machine that names its next step and takes it with the help of a `Handler`. The
//! concurrency models in `models` differ only in which thread takes which step, and in how it waits.

pub mod backend;
mod buffers;
mod client;
mod config;
mod connection;
mod files;
mod gateway;
mod handler;
mod listener;
mod log;
mod metrics;
mod models;
mod render;
mod replicas;
mod reply;
mod server;
mod shared;
mod step;
mod upload;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

pub use config::{ConcurrencyModel, Config, FastCgiAddress, PhpHandler, StageSizes};
pub use log::ReopenSignal;
pub use replicas::{DispatchPolicy, Replicas};
pub use server::Server;
pub use shared::StopSignal;

/// Why the server cannot start or continue.
#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("cannot serve the folder {0}: {1}")]
    Root(PathBuf, io::Error),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error("cannot write the access log {0}: {1}")]
    Log(PathBuf, io::Error),
    #[error("CPU {0} does not exist, or this process may not use it")]
    Cpu(usize),
    #[error("'{0}' is not a plain path on the site; write one such as /index.php or /status")]
    Path(String),
    #[error("the server cannot continue: {0}")]
    Failed(#[from] io::Error),
}
