//! The server's configuration.

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use socket2::SockAddr;

use crate::ReopenSignal;

#[derive(Clone, Debug)]
pub struct Config {
    pub root: PathBuf,
    /// The address to listen on. With port 0, the kernel picks a free port.
    pub listen: SocketAddr,
    pub model: ConcurrencyModel,
    /// How many CPUs are used. Each worker has its own cache, and one event loop or its share of the threads.
    pub workers: NonZeroUsize,
    /// Each worker is pinned to the next of these in turn. With none, workers run anywhere.
    pub cpus: Vec<usize>,
    pub app: PhpHandler,
    /// The path that is served in place of a 404, such as `/index.php`.
    pub fallback: Option<String>,
    pub cache: bool,
    pub sendfile: bool,
    pub access_log: Option<PathBuf>,
    pub reopen_log: ReopenSignal,
    /// The path of the status page.
    pub status_path: Option<String>,
    /// The timeout for a request's head, for a graceful stop, and for any other lack of progress.
    pub timeout: Duration,
    /// How long a connection is kept between requests.
    pub idle_timeout: Duration,
    /// The age after which a connection's next response closes it.
    pub keepalive_time: Duration,
    /// The longest request body, as it is sent.
    pub max_body_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConcurrencyModel {
    /// One event loop for each worker. The loops share one listener, or each has its own.
    Event {
        shared_listener: bool,
    },
    /// A pool of blocking threads, each serving one connection at a time.
    Thread {
        threads: NonZeroUsize,
    },
    Staged(StageSizes),
}

/// The threads of each stage, and how many connections may wait for one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StageSizes {
    pub accept: NonZeroUsize,
    pub read: NonZeroUsize,
    pub write: NonZeroUsize,
    pub queue: NonZeroUsize,
}

/// What handles paths that end in `.php`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PhpHandler {
    /// They are refused.
    None,
    Render,
    Php(FastCgiAddress),
}

/// Where a FastCGI pool listens: `HOST:PORT`, or the path of a Unix socket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FastCgiAddress(pub(crate) SockAddr);

impl FromStr for FastCgiAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let address = match text.strip_prefix("unix:").or(text.contains('/').then_some(text)) {
            Some(path) => SockAddr::unix(path).map_err(|_| "the path of a socket may have 107 bytes at most"),
            None => {
                let first = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next()).map(SockAddr::from);
                first.ok_or("write a host and port (127.0.0.1:9000) or a socket's path (./php.sock)")
            }
        };
        address.map(Self).map_err(String::from)
    }
}

impl Config {
    /// One unpinned event loop that serves files only.
    pub fn new(root: PathBuf, listen: SocketAddr) -> Self {
        Self {
            root,
            listen,
            model: ConcurrencyModel::Event { shared_listener: false },
            workers: NonZeroUsize::MIN,
            cpus: Vec::new(),
            app: PhpHandler::None,
            fallback: None,
            cache: true,
            sendfile: true,
            access_log: None,
            reopen_log: ReopenSignal::default(),
            status_path: None,
            timeout: Duration::from_secs(30),
            idle_timeout: Duration::from_secs(75),
            keepalive_time: Duration::from_secs(3600),
            max_body_bytes: 100_000_000,
        }
    }

    /// How many listening sockets the model takes.
    pub(crate) fn listeners(&self) -> usize {
        if self.model == (ConcurrencyModel::Event { shared_listener: false }) { self.workers.get() } else { 1 }
    }
}
