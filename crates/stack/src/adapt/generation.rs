//! One running deployment, with its request counts and open connections.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use crate::{ResolvedStack, RunningStack};
use corewise_model::deployment::Deployment;
use corewise_model::failure::ServerFailure;
use corewise_model::results::CommandError;
use corewise_model::units::Share;
use procfs::net::TcpState;
use tempfile::TempDir;

use crate::adapt::rule::RequestTotals;
use crate::adapt::traffic::RequestLog;

/// Resolves a deployment's stack, configured to log its requests to the given path.
pub type ResolveDeployment<'a> = &'a dyn Fn(&Deployment, &Path) -> Result<ResolvedStack, CommandError>;

/// A SYN that was steered here and dropped is retransmitted after a second.
const SYN_RETRY_WAIT: Duration = Duration::from_millis(1200);
/// A new deployment is unhealthy once this many responses are 5xx, and their share is over twice the previous one.
const MIN_FAILURES_TO_ABANDON: u64 = 10;
const NEGLIGIBLE_FAILURE_SHARE: f64 = 0.001;

pub struct Generation {
    pub deployment: Deployment,
    pub counts: RequestTotals,
    /// When it last started or stopped receiving new connections.
    pub since: Instant,
    /// How many consecutive polls found no connection.
    empty_polls: u32,
    log: RequestLog,
    running: RunningStack,
    /// Declared last, so that it is removed after the stack has stopped.
    _scratch: TempDir,
}

impl Generation {
    pub fn start(
        deployment: &Deployment,
        resolve: ResolveDeployment,
        root: &Path,
        cancelled: &AtomicBool,
    ) -> Result<Self, ServerFailure> {
        let scratch = tempfile::Builder::new().prefix("corewise-").tempdir().map_err(ServerFailure::new)?;
        let path = scratch.path().join("requests.log");
        let log = RequestLog::create(&path).map_err(ServerFailure::new)?;
        let resolved = resolve(deployment, &path).map_err(ServerFailure::new)?;
        let running = crate::start(&resolved, scratch.path(), root, cancelled)?;
        let (deployment, counts) = (deployment.clone(), RequestTotals::default());
        Ok(Self { deployment, counts, since: Instant::now(), empty_polls: 0, log, running, _scratch: scratch })
    }

    pub fn ports(&self) -> Vec<u16> {
        self.running.addresses().iter().map(SocketAddr::port).collect()
    }

    /// The requests since the last call.
    pub fn count(&mut self) -> io::Result<RequestTotals> {
        let counts = self.log.count()?;
        self.counts = self.counts + counts;
        Ok(counts)
    }

    pub fn crashed(&mut self) -> Option<String> {
        self.running.crashed().map(|failure| failure.message)
    }

    /// Why it is unhealthy, if it returns far more 5xx responses than the `usual` share.
    pub fn excess_failures(&self, usual: Share) -> Option<String> {
        let share = self.counts.failed_share();
        let worse = self.counts.failed >= MIN_FAILURES_TO_ABANDON && share.0 > 2.0 * usual.0 + NEGLIGIBLE_FAILURE_SHARE;
        worse.then(|| format!("{share} of its responses were 5xx, against {usual} before"))
    }

    /// `open` holds the local port of each connection on this host.
    pub fn connections(&self, open: &[u16]) -> usize {
        let ports = self.ports();
        open.iter().filter(|port| ports.contains(port)).count()
    }

    /// Whether it has no connection left. The kernel's list can miss a socket while others change, so one poll is not
    /// enough.
    pub fn is_drained(&mut self, open: &[u16]) -> bool {
        self.empty_polls = if self.connections(open) == 0 { self.empty_polls + 1 } else { 0 };
        self.empty_polls >= 3 && self.since.elapsed() > SYN_RETRY_WAIT
    }
}

/// The local port of each connection that a server on this host may still read from or respond on.
pub fn open_connections(is_ipv6: bool) -> io::Result<Vec<u16>> {
    let sockets = if is_ipv6 { procfs::net::tcp6() } else { procfs::net::tcp() }.map_err(io::Error::other)?;
    let open = sockets.iter().filter(|socket| {
        matches!(socket.state, TcpState::Established | TcpState::SynRecv | TcpState::NewSynRecv | TcpState::CloseWait)
    });
    Ok(open.map(|socket| socket.local_address.port()).collect())
}
