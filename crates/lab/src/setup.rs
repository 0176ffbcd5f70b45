//! What all the trials of a deployment share.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use corewise_host::Watch;
use corewise_host::settings::Wanted;
use corewise_load::{Crew, Options};
use corewise_model::placement::Plan;
use corewise_model::text::BadInput;
use corewise_stack::Description;
use corewise_workload::Workload;
use serde::{Deserialize, Serialize};

/// Everything needed to start a deployment and load it. The first four fields are the first server's [`ServerHost`].
#[derive(Clone, Debug)]
// RENAME: DeploymentSetup
pub struct Setup {
    pub server: Server,
    pub watched: Option<Watched>,
    pub plan: Plan,
    // RENAME: host_settings
    pub host: Option<Wanted>,
    /// The other server hosts, with None for one that this deployment leaves idle.
    // RENAME: other_servers
    pub further: Vec<Option<Station>>,
    // RENAME: generators
    pub hands: Vec<Hands>,
    pub workload: Workload,
    pub options: Options,
}

/// One host's part of the server.
#[derive(Clone, Debug, Serialize, Deserialize)]
// RENAME: ServerHost
pub struct Station {
    pub server: Server,
    pub watched: Option<Watched>,
    pub plan: Plan,
    /// None without `--tune-host`.
    // RENAME: host_settings
    pub host: Option<Wanted>,
}

/// One generator's event loops and source addresses.
#[derive(Clone, Debug)]
// RENAME: GeneratorHost
pub struct Hands {
    // RENAME: resources
    pub crew: Crew,
    /// The addresses to connect from. With none, the kernel chooses.
    pub sources: Vec<IpAddr>,
}

impl Setup {
    /// Each server host, in the order of the cluster's servers.
    // RENAME: server_hosts
    pub fn stations(&self) -> Vec<Option<Station>> {
        let (server, watched, plan) = (self.server.clone(), self.watched.clone(), self.plan.clone());
        [Some(Station { server, watched, plan, host: self.host.clone() })]
            .into_iter()
            .chain(self.further.clone())
            .collect()
    }

    /// Whether a connection needs a TLS or HTTP/2 handshake.
    pub fn has_handshakes(&self) -> bool {
        self.options.http2
            || match &self.server {
                Server::Url { tls_name, .. } => tls_name.is_some(),
                Server::Stack(description) => description.serves_tls(),
            }
    }

    /// The plan of each of the [`server_hosts`](Self::server_hosts).
    pub fn plans(&self) -> impl Iterator<Item = Option<&Plan>> {
        let others = self.further.iter().map(|server_host| server_host.as_ref().map(|server_host| &server_host.plan));
        [Some(&self.plan)].into_iter().chain(others)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
// RENAME: ServerUnderTest
pub enum Server {
    /// A server that is already running.
    Url {
        /// The addresses of each replica's name, of which all that accept connections are used.
        replicas: Vec<Vec<SocketAddr>>,
        authority: String,
        /// The name in its certificate, if it speaks TLS.
        tls_name: Option<String>,
    },
    Stack(Box<Description>),
}

/// The server's processes, as `--pid` or `--cgroup` names them.
#[derive(Clone, Debug, Serialize, Deserialize)]
// RENAME: ServerProcesses
pub enum Watched {
    Process(i32),
    Cgroup(PathBuf),
}

impl Watched {
    pub(crate) fn find(&self) -> Result<Watch, BadInput> {
        match self {
            Self::Process(pid) => Watch::processes("server", &[*pid]),
            Self::Cgroup(path) => Watch::cgroup("server", path),
        }
    }
}
