//! The built-in server: static files and dynamic pages over HTTP/1.1.
//!
//! A `Connection` is a state machine that names its next step and takes it with the help of a `Handler`. The files in
//! `models` differ only in which thread takes which step, and in how it waits.

pub mod backend;
mod board;
mod buffers;
mod config;
mod connection;
mod files;
mod gateway;
mod handler;
mod listener;
mod log;
mod models;
mod output;
mod render;
mod replicas;
mod reply;
mod server;
mod shared;
mod stop;
mod upload;

pub use config::{App, Backend, Config, Model, Stages};
pub use log::Reopen;
pub use replicas::{Dispatch, Replicas};
pub use server::{Error, Server};
pub use stop::Stop;
