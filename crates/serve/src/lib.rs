//! The built-in server: static files and dynamic pages over HTTP/1.1.
//!
//! A `ClientConnection` is a state machine that names its next step and takes it with the help of a `Handler`. The
//! concurrency models in `models` differ only in which thread takes which step, and in how it waits.

pub mod backend;
mod buffers;
mod client;
mod config;
mod connection;
mod error;
mod files;
mod gateway;
mod handler;
mod listener;
mod log;
mod metrics;
mod models;
mod output;
mod render;
mod replicas;
mod reply;
mod server;
mod shared;
mod step;
mod stop;
mod upload;

pub use config::{ConcurrencyModel, Config, FastCgiAddress, PhpHandler, StageSizes};
pub use error::ServeError;
pub use log::ReopenSignal;
pub use replicas::{DispatchPolicy, Replicas};
pub use server::Server;
pub use stop::StopSignal;
