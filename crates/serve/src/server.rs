//! Checks a configuration, binds its address, and runs its concurrency model.

use std::net::SocketAddr;
use std::path::{self, PathBuf};
use std::{fs, process, thread};

use corewise_http::target;
use corewise_sys::{affinity, descriptors};

use crate::listener::{self, ConnectionSource};
use crate::log::LogFile;
use crate::metrics::{MetricId, MetricsTable};
use crate::shared::{Overload, ServerState};
use crate::{Config, ServeError, StopSignal, models};

pub struct Server {
    pub(crate) checked: CheckedConfig,
    pub(crate) listeners: Vec<ConnectionSource>,
    pub(crate) metrics: MetricsTable,
    pub(crate) replica: usize,
}

/// A configuration that this host can run.
pub(crate) struct CheckedConfig {
    pub config: Config,
    access_log: Option<LogFile>,
}

impl CheckedConfig {
    pub fn new(mut config: Config) -> Result<Self, ServeError> {
        // Links in the root are left unresolved, so that swapping one deploys another folder.
        let root = fs::read_dir(&config.root).and_then(|_| path::absolute(&config.root));
        config.root = root.map_err(|error| ServeError::Root(config.root.clone(), error))?;
        for path in config.fallback.iter().chain(&config.status_path) {
            let mut plain = Vec::new();
            if target::normalise(path, &mut plain).is_err() || plain != path.as_bytes() || path.contains('?') {
                return Err(ServeError::Path(path.clone()));
            }
        }
        for &cpu in &config.cpus {
            let pinned = thread::Builder::new().spawn(move || affinity::pin(&[cpu]).is_ok())?.join();
            pinned.is_ok_and(|pinned| pinned).then_some(()).ok_or(ServeError::Cpu(cpu))?;
        }
        let open = |path: &PathBuf| {
            LogFile::open(path, config.reopen_log.clone()).map_err(|error| ServeError::Log(path.clone(), error))
        };
        Ok(Self { access_log: config.access_log.as_ref().map(open).transpose()?, config })
    }
}

impl Server {
    /// Starts listening. Clients can connect at once, and are served once [`Self::run`] is called.
    pub fn bind(config: Config) -> Result<Self, ServeError> {
        descriptors::raise_limit();
        let mut checked = CheckedConfig::new(config)?;
        let config = &mut checked.config;
        let (address, listeners) = listener::group(config.listen, config.listeners())?;
        config.listen = address;
        Ok(Self { metrics: MetricsTable::new(1, config.workers.get())?, checked, listeners, replica: 0 })
    }

    pub fn address(&self) -> SocketAddr {
        self.checked.config.listen
    }

    /// Serves until `stop` is requested.
    pub fn run(self, stop: &StopSignal) -> Result<(), ServeError> {
        let shared = ServerState {
            config: &self.checked.config,
            stop,
            metrics: &self.metrics,
            rows: self.metrics.replica(self.replica),
            access_log: self.checked.access_log.as_ref(),
            max_descriptors: descriptors::raise_limit(),
            overload: Overload::new(),
        };
        shared.rows.add(MetricId::Process, process::id().into());
        Ok(models::run(&shared, self.listeners)?)
    }
}
