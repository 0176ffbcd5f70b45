//! The built-in server: static files and dynamic pages over HTTP/1.1.
//!
//! A `Connection` is a state machine that names its next step and takes it with the help of a `Handler`. The files in
//! `models` differ only in which thread takes which step, and in how it waits.

mod config;
mod connection;
mod files;
mod handler;
mod listener;
mod models;
mod output;
mod reactor;
mod render;
mod reply;
mod server;
mod stop;

pub use config::{App, Config};
pub use server::{Error, Server};
pub use stop::Stop;
