//! One deployment from its start to its end, with the requests that it has answered and the connections that it holds.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use crate::{Description, Running};
use corewise_model::answer::Problem;
use corewise_model::deployment::Deployment;
use corewise_model::trial::Mishap;
use corewise_model::units::Share;
use procfs::net::TcpState;
use tempfile::TempDir;

use crate::adapt::rule::Counts;
use crate::adapt::traffic::RequestLog;

/// Gives the stack of a deployment, set to log its requests to the path.
pub type Describe<'a> = &'a dyn Fn(&Deployment, &Path) -> Result<Description, Problem>;

/// A SYN that was steered here and dropped comes again after a second.
const LAST_SYN: Duration = Duration::from_millis(1200);
/// A new deployment is unhealthy when this many of its answers are 5xx, and their share is over twice what it was.
const MOST_FAILURES: u64 = 10;
const FAILURES_OF_NO_NOTE: f64 = 0.001;

pub struct Generation {
    pub deployment: Deployment,
    pub counts: Counts,
    /// When new connections last began to come to it, or ceased to.
    pub since: Instant,
    /// For how many looks in a row it has had no connection.
    empty_looks: u32,
    log: RequestLog,
    running: Running,
    /// It goes after the stack does.
    _scratch: TempDir,
}

impl Generation {
    pub fn start(
        deployment: &Deployment,
        describe: Describe,
        root: &Path,
        cancelled: &AtomicBool,
    ) -> Result<Self, Mishap> {
        let scratch = tempfile::Builder::new().prefix("corewise-").tempdir().map_err(Mishap::new)?;
        let path = scratch.path().join("requests.log");
        let log = RequestLog::create(&path).map_err(Mishap::new)?;
        let description = describe(deployment, &path).map_err(Mishap::new)?;
        let running = crate::start(&description, scratch.path(), root, cancelled)?;
        let (deployment, counts) = (deployment.clone(), Counts::default());
        Ok(Self { deployment, counts, since: Instant::now(), empty_looks: 0, log, running, _scratch: scratch })
    }

    pub fn ports(&self) -> Vec<u16> {
        self.running.addresses().iter().map(SocketAddr::port).collect()
    }

    /// The requests since the last call.
    pub fn count(&mut self) -> io::Result<Counts> {
        let counts = self.log.count()?;
        self.counts = self.counts + counts;
        Ok(counts)
    }

    pub fn crashed(&mut self) -> Option<String> {
        self.running.crashed().map(|mishap| mishap.message)
    }

    /// `usual` is the share of 5xx among the answers before it.
    pub fn fails_more(&self, usual: Share) -> Option<String> {
        let share = self.counts.failed_share();
        let worse = self.counts.failed >= MOST_FAILURES && share.0 > 2.0 * usual.0 + FAILURES_OF_NO_NOTE;
        worse.then(|| format!("{share} of its answers were 5xx, against {usual} before"))
    }

    /// `open` holds the local port of each connection on this host.
    pub fn connections(&self, open: &[u16]) -> usize {
        let ports = self.ports();
        open.iter().filter(|port| ports.contains(port)).count()
    }

    /// The kernel's list can miss a socket while others come and go, so one look is not enough.
    pub fn is_drained(&mut self, open: &[u16]) -> bool {
        self.empty_looks = if self.connections(open) == 0 { self.empty_looks + 1 } else { 0 };
        self.empty_looks >= 3 && self.since.elapsed() > LAST_SYN
    }
}

/// The local port of each connection that a server here may yet read from or answer on.
pub fn open_connections(is_ipv6: bool) -> io::Result<Vec<u16>> {
    let sockets = if is_ipv6 { procfs::net::tcp6() } else { procfs::net::tcp() }.map_err(io::Error::other)?;
    let open = sockets.iter().filter(|socket| {
        matches!(socket.state, TcpState::Established | TcpState::SynRecv | TcpState::NewSynRecv | TcpState::CloseWait)
    });
    Ok(open.map(|socket| socket.local_address.port()).collect())
}
