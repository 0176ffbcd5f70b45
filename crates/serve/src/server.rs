//! Checks a configuration, takes its address, and runs its model.

use std::net::SocketAddr;
use std::path::{self, PathBuf};
use std::{fs, io, process, thread};

use corewise_http::target;
use corewise_sys::{affinity, descriptors};

use crate::board::{Board, Count};
use crate::listener::{self, Listener};
use crate::log::LogFile;
use crate::shared::{Crowding, Shared};
use crate::{Config, Stop, models};

#[derive(Debug, thiserror::Error)]
pub enum Error {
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
    #[error("the server cannot go on: {0}")]
    Failed(#[from] io::Error),
}

pub struct Server {
    pub(crate) checked: Checked,
    pub(crate) listeners: Vec<Listener>,
    pub(crate) board: Board,
    pub(crate) replica: usize,
}

/// A configuration that this host can run.
pub(crate) struct Checked {
    pub config: Config,
    access_log: Option<LogFile>,
}

impl Checked {
    pub fn new(mut config: Config) -> Result<Self, Error> {
        // Links in the root are left unresolved, so that swapping one deploys another folder.
        let root = fs::read_dir(&config.root).and_then(|_| path::absolute(&config.root));
        config.root = root.map_err(|error| Error::Root(config.root.clone(), error))?;
        for path in config.fallback.iter().chain(&config.status_path) {
            let mut plain = Vec::new();
            if target::normalise(path, &mut plain).is_err() || plain != path.as_bytes() || path.contains('?') {
                return Err(Error::Path(path.clone()));
            }
        }
        for &cpu in &config.cpus {
            let pinned = thread::Builder::new().spawn(move || affinity::pin(&[cpu]).is_ok())?.join();
            pinned.is_ok_and(|pinned| pinned).then_some(()).ok_or(Error::Cpu(cpu))?;
        }
        let open = |path: &PathBuf| {
            LogFile::open(path, config.reopen_log.clone()).map_err(|error| Error::Log(path.clone(), error))
        };
        Ok(Self { access_log: config.access_log.as_ref().map(open).transpose()?, config })
    }
}

impl Server {
    /// From here on clients can connect; they are answered once [`Self::run`] is called.
    pub fn bind(config: Config) -> Result<Self, Error> {
        descriptors::raise_limit();
        let mut checked = Checked::new(config)?;
        let config = &mut checked.config;
        let (address, listeners) = listener::group(config.listen, config.listeners())?;
        config.listen = address;
        Ok(Self { board: Board::new(1, config.workers.get())?, checked, listeners, replica: 0 })
    }

    pub fn address(&self) -> SocketAddr {
        self.checked.config.listen
    }

    /// Serves until `stop` is requested.
    pub fn run(self, stop: &Stop) -> Result<(), Error> {
        let shared = Shared {
            config: &self.checked.config,
            stop,
            board: &self.board,
            rows: self.board.replica(self.replica),
            access_log: self.checked.access_log.as_ref(),
            most_descriptors: descriptors::raise_limit(),
            crowding: Crowding::new(),
        };
        shared.rows.add(Count::Process, process::id().into());
        Ok(models::run(&shared, self.listeners)?)
    }
}
