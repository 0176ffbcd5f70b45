//! `corewise serve`.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use corewise_model::answer::{Problem, ProblemCode};
use corewise_model::cpus::CpuList;
use corewise_serve::{App, Config, Server, Stop};

use crate::output::note;
use crate::signals;

/// Run the built-in server
#[derive(Args)]
pub struct Arguments {
    /// The folder to serve
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The address and port
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Event loops
    #[arg(long, value_name = "N", default_value = "1")]
    workers: NonZeroUsize,
    /// Pin each worker to the next of these CPUs
    #[arg(long, value_name = "LIST")]
    cpus: Option<CpuList>,
    /// What answers for paths that end in .php [default: they are refused]
    #[arg(long, value_parser = ["render"])]
    app: Option<String>,
}

pub fn run(Arguments { dir, listen, workers, cpus, app }: Arguments) -> Result<(), Problem> {
    let (cpus, app) = (cpus.unwrap_or_default().to_vec(), app.map_or(App::None, |_| App::Render));
    let config = Config { workers, cpus, app, ..Config::new(dir, listen) };
    let (server, stop) = (Server::bind(config).map_err(|error| ProblemCode::BadInput.because(error))?, Stop::default());
    signals::watch(&stop.flag())?;
    note(&format!("Serving on http://{}/", server.address()));
    server.run(&stop).map_err(|error| ProblemCode::Internal.because(error))
}
