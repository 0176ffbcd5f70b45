//! Checks a configuration, takes its address, and runs its workers.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::{fs, io, path};

use corewise_sys::{affinity, descriptors};

use crate::{Config, Stop, listener, models};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot serve the folder {0}: {1}")]
    Root(PathBuf, io::Error),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error("CPU {0} does not exist, or this process may not use it")]
    Cpu(usize),
    #[error("the server cannot go on: {0}")]
    Failed(#[from] io::Error),
}

pub struct Server {
    config: Config,
    listeners: Vec<TcpListener>,
}

impl Server {
    /// From here on clients can connect; they are answered once [`Self::run`] is called.
    pub fn bind(mut config: Config) -> Result<Self, Error> {
        // Links in the root are left unresolved, so that swapping one deploys another folder.
        let root = fs::read_dir(&config.root).and_then(|_| path::absolute(&config.root));
        config.root = root.map_err(|error| Error::Root(config.root.clone(), error))?;
        for &cpu in &config.cpus {
            let pinned = std::thread::spawn(move || affinity::pin(&[cpu]).is_ok()).join();
            pinned.is_ok_and(|pinned| pinned).then_some(()).ok_or(Error::Cpu(cpu))?;
        }
        descriptors::raise_limit();
        let (address, listeners) = listener::group(config.listen, config.workers.get())
            .map_err(|error| Error::Listen(config.listen, error))?;
        config.listen = address;
        Ok(Self { config, listeners })
    }

    pub fn address(&self) -> SocketAddr {
        self.config.listen
    }

    /// Serves until `stop` is requested.
    pub fn run(self, stop: &Stop) -> Result<(), Error> {
        Ok(models::event::run(&self.config, &self.listeners, stop)?)
    }
}
