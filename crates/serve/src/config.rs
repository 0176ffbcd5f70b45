//! What the server is told to be.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Config {
    pub root: PathBuf,
    /// With port 0 the kernel picks one.
    pub listen: SocketAddr,
    pub workers: NonZeroUsize,
    /// Each worker is pinned to the next of these in turn. With none, workers run anywhere.
    pub cpus: Vec<usize>,
    pub app: App,
    /// How long a request's head may take, and how long anything else may stand still.
    pub timeout: Duration,
    /// How long a connection is kept between requests.
    pub idle_timeout: Duration,
}

/// What answers for paths that end in `.php`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum App {
    /// They are refused.
    None,
    Render,
}

impl Config {
    /// One unpinned worker that serves files only.
    pub fn new(root: PathBuf, listen: SocketAddr) -> Self {
        Self {
            root,
            listen,
            workers: NonZeroUsize::MIN,
            cpus: Vec::new(),
            app: App::None,
            timeout: Duration::from_secs(30),
            idle_timeout: Duration::from_secs(75),
        }
    }
}
