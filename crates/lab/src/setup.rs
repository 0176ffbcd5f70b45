//! What all the trials of a deployment share.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use corewise_host::settings::HostSettings;
use corewise_host::{TierProcesses, listener};
use corewise_load::{GeneratorOptions, GeneratorResources};
use corewise_model::doubts::Doubt;
use corewise_model::placement::PlacementPlan;
use corewise_model::text::BadInput;
use corewise_stack::ResolvedStack;
use corewise_workload::Workload;
use serde::{Deserialize, Serialize};

/// Everything needed to start a deployment and load it. The first four fields are the first server's [`ServerHost`].
#[derive(Clone, Debug)]
pub struct DeploymentSetup {
    pub server: ServerUnderTest,
    pub watched: Option<ServerProcesses>,
    pub plan: PlacementPlan,
    pub host_settings: Option<HostSettings>,
    /// The other server hosts, with None for one that this deployment leaves idle.
    pub other_servers: Vec<Option<ServerHost>>,
    pub generators: Vec<GeneratorHost>,
    pub workload: Workload,
    pub options: GeneratorOptions,
}

/// One host's part of the server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerHost {
    pub server: ServerUnderTest,
    pub watched: Option<ServerProcesses>,
    pub plan: PlacementPlan,
    /// None without `--tune-host`.
    pub host_settings: Option<HostSettings>,
}

/// One generator's event loops and source addresses.
#[derive(Clone, Debug)]
pub struct GeneratorHost {
    pub resources: GeneratorResources,
    /// The addresses to connect from. With none, the kernel chooses.
    pub sources: Vec<IpAddr>,
}

impl DeploymentSetup {
    /// Each server host, in the order of the cluster's servers.
    pub fn server_hosts(&self) -> Vec<Option<ServerHost>> {
        let (server, watched, plan) = (self.server.clone(), self.watched.clone(), self.plan.clone());
        let first = ServerHost { server, watched, plan, host_settings: self.host_settings.clone() };
        [Some(first)].into_iter().chain(self.other_servers.clone()).collect()
    }

    /// The same setup, with the options that language runtimes need for the profiler.
    pub(crate) fn with_profiling_options(mut self) -> Self {
        let others = self.other_servers.iter_mut().flatten().map(|host| &mut host.server);
        for server in others.chain([&mut self.server]) {
            if let ServerUnderTest::Stack(stack) = server {
                stack.add_profiling_options();
            }
        }
        self
    }

    /// Why it cannot run at the same time as `other`, if that is known before they start.
    pub(crate) fn conflict_with(&self, other: &Self) -> Option<&'static str> {
        self.host_settings().zip(other.host_settings()).find_map(|pair| match pair {
            (Some(one), Some(other)) if one.are_for_one_stack() || other.are_for_one_stack() => {
                Some("a CPU quota or a tier's frequency applies to one stack at a time")
            }
            (Some(one), Some(other)) if one != other => Some("they need different host settings"),
            _ => None,
        })
    }

    fn host_settings(&self) -> impl Iterator<Item = Option<&HostSettings>> {
        let others = self.other_servers.iter().map(|host| host.as_ref()?.host_settings.as_ref());
        [self.host_settings.as_ref()].into_iter().chain(others)
    }

    /// The plan of each of the [`server_hosts`](Self::server_hosts).
    pub fn plans(&self) -> impl Iterator<Item = Option<&PlacementPlan>> {
        let others = self.other_servers.iter().map(|host| host.as_ref().map(|host| &host.plan));
        [Some(&self.plan)].into_iter().chain(others)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ServerUnderTest {
    /// A server that is already running.
    Url {
        /// The addresses of each replica's name, of which all that accept connections are used.
        replicas: Vec<Vec<SocketAddr>>,
        authority: String,
        /// The name in its certificate, if it speaks TLS.
        tls_name: Option<String>,
    },
    Stack(Box<ResolvedStack>),
}

impl ServerUnderTest {
    /// None for a URL.
    pub fn stack(&self) -> Option<&ResolvedStack> {
        if let Self::Stack(stack) = self { Some(stack) } else { None }
    }
}

/// The server's processes, as `--pid` or `--cgroup` names them or as its URL leads to them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ServerProcesses {
    Process(i32),
    Cgroup(PathBuf),
    /// Whatever listens at these addresses of the host.
    TcpListener(Vec<SocketAddr>),
    /// Whatever listens at this Unix socket.
    UnixListener(PathBuf),
}

impl ServerProcesses {
    pub(crate) fn find(&self) -> Result<TierProcesses, BadInput> {
        match self {
            Self::Process(pid) => TierProcesses::processes("server", &[*pid]),
            Self::Cgroup(path) => TierProcesses::cgroup("server", path),
            Self::TcpListener(addresses) => Self::Process(listener::at_addresses(addresses).map_err(BadInput)?).find(),
            Self::UnixListener(path) => Self::Process(listener::at_path(path).map_err(BadInput)?).find(),
        }
    }

    /// A doubt if `found` was found as the listener, and may be only the front of the server.
    pub(crate) fn doubt(&self, found: &TierProcesses) -> Option<Doubt> {
        let is_listener = matches!(self, Self::TcpListener(_) | Self::UnixListener(_));
        let pid = *is_listener.then(|| found.pids())?.first()?;
        Some(Doubt::only_listener_watched(&listener::web_server_name(pid)?, pid))
    }
}
