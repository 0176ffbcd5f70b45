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

/// Its first four fields are the [`Station`] of the first host of the server.
#[derive(Clone, Debug)]
pub struct Setup {
    pub server: Server,
    pub watched: Option<Watched>,
    pub plan: Plan,
    pub host: Option<Wanted>,
    /// For each further host of the server, unless this deployment leaves it idle.
    pub further: Vec<Option<Station>>,
    /// For each generator.
    pub hands: Vec<Hands>,
    pub workload: Workload,
    pub options: Options,
}

/// One host's part of the server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Station {
    pub server: Server,
    pub watched: Option<Watched>,
    pub plan: Plan,
    /// None without `--tune-host`.
    pub host: Option<Wanted>,
}

/// One generator's means.
#[derive(Clone, Debug)]
pub struct Hands {
    pub crew: Crew,
    /// The addresses to connect from. With none, the kernel chooses.
    pub sources: Vec<IpAddr>,
}

impl Setup {
    /// In the order of the cluster's servers.
    pub fn stations(&self) -> Vec<Option<Station>> {
        let (server, watched, plan) = (self.server.clone(), self.watched.clone(), self.plan.clone());
        [Some(Station { server, watched, plan, host: self.host.clone() })]
            .into_iter()
            .chain(self.further.clone())
            .collect()
    }

    /// The plan of each of the [`stations`](Self::stations).
    pub fn plans(&self) -> impl Iterator<Item = Option<&Plan>> {
        let further = self.further.iter().map(|station| station.as_ref().map(|station| &station.plan));
        [Some(&self.plan)].into_iter().chain(further)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Server {
    /// It runs already.
    Url {
        /// The addresses of each replica's name, of which the first that accepts is used.
        replicas: Vec<Vec<SocketAddr>>,
        authority: String,
        /// The name in its certificate, if it speaks TLS.
        tls_name: Option<String>,
    },
    Stack(Box<Description>),
}

/// The server's processes, where the user names them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Watched {
    Process(i32),
    Cgroup(PathBuf),
}

impl Watched {
    pub(crate) fn watch(&self) -> Result<Watch, BadInput> {
        match self {
            Self::Process(pid) => Watch::processes("server", &[*pid]),
            Self::Cgroup(path) => Watch::cgroup("server", path),
        }
    }
}
