//! Decides who runs on which CPU, with which memory and behind which NIC. It touches nothing.

mod choices;
mod feeds;
mod generator;
mod layout;
mod replicas;
mod server;

use corewise_model::cpus::CpuList;
use corewise_model::deployment::Quota;
use corewise_model::placement::Plan;
use corewise_model::refuse;
use corewise_model::text::BadInput;
use corewise_model::units::readable_number;

pub use self::choices::{choices, core_counts};
use self::feeds::Network;
pub use self::layout::Layout;
use crate::Topology;

/// More loops than this are a slip of the finger, and each costs a thread and its buffers.
const MOST_LOOPS: usize = 1024;

/// Where the server is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Server {
    /// corewise starts it on this host.
    #[default]
    Started,
    /// It already runs on this host.
    Local,
    Remote,
}

/// What the user asked for. None leaves the choice to the plan.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub server: Server,
    /// Physical cores for the server.
    pub cores: Option<usize>,
    /// Decides the number of cores where nothing else does.
    pub quota: Option<Quota>,
    /// For a [`Server::Local`], where the user has put it, so that the generator keeps away.
    pub server_cpus: Option<CpuList>,
    pub generator_cpus: Option<CpuList>,
    pub threads: Option<usize>,
    pub layout: Layout,
    /// The generator runs on other machines, so the server can have all of this one.
    pub is_dedicated: bool,
    /// The generator is on this machine but in another container, so it takes nothing of the server's CPU quota.
    pub has_own_quota: bool,
}

impl Request {
    /// The whole CPUs of the quota that the server inherits. `--cpu-quota` moves it out from under that.
    fn inherited_quota(&self, topology: &Topology) -> Option<usize> {
        topology.cpu_quota().filter(|_| self.quota.is_none()).map(|quota| quota as usize)
    }

    fn shares_quota(&self) -> bool {
        !self.is_dedicated && !self.has_own_quota
    }
}

pub fn plan(topology: &Topology, request: &Request) -> Result<Plan, BadInput> {
    check(topology, request)?;
    let Layout { workers_per_core, site, .. } = request.layout;
    let mut plan = Plan { workers_per_core, site, cores: topology.cores.clone(), ..Plan::default() };
    let occupied = match (request.server, &request.server_cpus) {
        (Server::Started, _) => {
            let network = Network::new(topology, &request.layout)?;
            plan.server = server::place(topology, request, &network)?;
            plan.replicas = replicas::divide(topology, &request.layout, &plan.server)?;
            plan.notes = replicas::notes(topology, &request.layout, &plan);
            if let Some(quota) = topology.cpu_quota().filter(|_| request.quota.is_none()) {
                let holders =
                    if request.shares_quota() { "The server and the generator share" } else { "The server has" };
                plan.notes.push(format!("{holders} a cgroup's CPU quota of {}.", readable_number(quota)));
            }
            network.feed(&mut plan, &request.generator_cpus.clone().unwrap_or_default())?;
            plan.server.clone()
        }
        (Server::Local, Some(cpus)) => cpus.clone(),
        (Server::Local, None) if topology.cores.len() == 1 => topology.online(),
        (Server::Local | Server::Remote, _) => CpuList::default(),
    };
    if !request.is_dedicated {
        plan.loops = generator::place(topology, request, &occupied, &interrupts(&[&plan]));
        plan.shared = topology.whole_cores(&occupied).common(&plan.generator_cpus());
    }
    Ok(plan)
}

/// The CPU of each loop of a generator, on a machine that has these started `servers`.
pub fn loops_beside(topology: &Topology, request: &Request, servers: &[&Plan]) -> Result<Vec<usize>, BadInput> {
    let occupied: CpuList = servers.iter().flat_map(|plan| plan.server.to_vec()).collect();
    let server = if occupied.common(&topology.allowed).is_empty() { Server::Remote } else { Server::Started };
    let request = Request { server, cores: None, server_cpus: None, ..request.clone() };
    check(topology, &request)?;
    Ok(generator::place(topology, &request, &occupied, &interrupts(servers)))
}

/// The CPUs that take the packets of these servers.
fn interrupts(servers: &[&Plan]) -> CpuList {
    let feeds = servers.iter().flat_map(|plan| &plan.replicas).flat_map(|replica| &replica.nics);
    feeds.flat_map(|feed| feed.queue_cpus.clone()).collect()
}

fn check(topology: &Topology, request: &Request) -> Result<(), BadInput> {
    if request.server != Server::Started && request.cores.is_some() {
        return refuse!("--cores needs a server that corewise starts; use --stack or --command in place of the URL");
    }
    if request.server == Server::Remote && request.server_cpus.is_some() {
        return refuse!("--server-cpus names CPUs of this host, but the server is on another");
    }
    if request.threads.is_some_and(|threads| !(1..=MOST_LOOPS).contains(&threads)) {
        return refuse!("-t must be from 1 to {MOST_LOOPS}");
    }
    if topology.allowed.is_empty() {
        return refuse!("the cpuset leaves corewise none of the CPUs that are online ({})", topology.online());
    }
    // A server that runs already may be on CPUs that are closed to corewise.
    let for_server = if request.server == Server::Started { topology.allowed.clone() } else { topology.online() };
    for (flag, cpus, valid) in [
        ("--server-cpus", &request.server_cpus, &for_server),
        ("--generator-cpus", &request.generator_cpus, &topology.allowed),
    ] {
        match cpus.as_ref().map(|cpus| (cpus.is_empty(), cpus.without(valid))) {
            Some((true, _)) => return refuse!("{flag} names no CPU; {}", offer(topology)),
            Some((_, outside)) if !outside.is_empty() => {
                return refuse!("{flag} names CPU {outside}, but {}", offer(topology));
            }
            _ => {}
        }
    }
    Ok(())
}

/// What the machine has, in words.
fn offer(topology: &Topology) -> String {
    let has = format!("this machine has {} (CPU {})", cores(topology.cores.len()), topology.online());
    if topology.allowed == topology.online() {
        return has;
    }
    format!("{has}, of which corewise may use {} (CPU {})", topology.usable_cores().count(), topology.allowed)
}

fn cores(count: usize) -> String {
    format!("{count} {}", if count == 1 { "core" } else { "cores" })
}

/// The items with the same key together, in the order in which the keys first appear.
fn grouped<T, K: PartialEq>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        match groups.iter_mut().find(|group| key(&group[0]) == key(&item)) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}

/// The first of each group, then the second of each, and so on.
fn in_turn<T>(groups: Vec<Vec<T>>) -> Vec<T> {
    let mut ranked: Vec<_> = groups.into_iter().flat_map(|group| group.into_iter().enumerate()).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, item)| item).collect()
}
