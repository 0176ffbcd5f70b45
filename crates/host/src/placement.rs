//! Decides which CPUs the server and the generator get. It touches nothing.

use corewise_model::cpus::CpuList;
use corewise_model::placement::{Plan, Replica};
use corewise_model::refuse;
use corewise_model::text::BadInput;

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
    /// Physical cores for the server, one thread of each.
    pub cores: Option<usize>,
    /// For a [`Server::Local`], where the user has put it, so that the generator keeps away.
    pub server_cpus: Option<CpuList>,
    pub generator_cpus: Option<CpuList>,
    pub threads: Option<usize>,
}

pub fn plan(topology: &Topology, request: &Request) -> Result<Plan, BadInput> {
    check(topology, request)?;
    let occupied = match (request.server, &request.server_cpus) {
        (Server::Started, _) => place_server(topology, request)?,
        (Server::Local, Some(cpus)) => cpus.clone(),
        (Server::Local, None) if topology.cores.len() == 1 => topology.online(),
        (Server::Local | Server::Remote, _) => CpuList::default(),
    };
    let cpus = match &request.generator_cpus {
        Some(cpus) => spread(topology, cpus),
        None => place_generator(topology, request, &occupied),
    };
    let mut loops: Vec<_> = cpus.iter().copied().cycle().take(request.threads.unwrap_or(cpus.len())).collect();
    loops.sort_unstable();
    let shared = topology.whole_cores(&occupied).common(&loops.iter().copied().collect());
    let server = if request.server == Server::Started { occupied } else { CpuList::default() };
    let replicas = Vec::from_iter((!server.is_empty()).then(|| Replica { cpus: server.clone(), ..Replica::default() }));
    Ok(Plan { server, loops, shared, replicas, ..Plan::default() })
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

/// Fills the first package first, keeping off the cores that the user gave to the generator.
fn place_server(topology: &Topology, request: &Request) -> Result<CpuList, BadInput> {
    if let (Some(cpus), None) = (&request.server_cpus, request.cores) {
        return Ok(cpus.clone());
    }
    let pool = request.server_cpus.as_ref().unwrap_or(&topology.allowed);
    let generator = request.generator_cpus.clone().unwrap_or_default();
    let taken = topology.whole_cores(&generator);
    let mut candidates = topology.one_per_core(&pool.without(&generator));
    candidates.extend(topology.one_per_core(&pool.without(&topology.whole_cores(&pool.without(&generator)))));
    candidates.sort_by_key(|cpu| taken.contains(cpu));
    let free = candidates.iter().filter(|cpu| !taken.contains(cpu)).count();
    let count = request.cores.unwrap_or(candidates.len().div_ceil(2).min(free).max(1));
    if !(1..=candidates.len()).contains(&count) {
        return match &request.server_cpus {
            Some(cpus) => refuse!("--cores is {count}, but --server-cpus {cpus} spans {}", cores(candidates.len())),
            None => refuse!("--cores is {count}, but {}", offer(topology)),
        };
    }
    Ok(candidates.into_iter().take(count).collect())
}

/// One CPU of each core that the generator may have, farthest from the server first.
fn place_generator(topology: &Topology, request: &Request, server: &CpuList) -> Vec<usize> {
    let allowed = &topology.allowed;
    let choices = [allowed.without(&topology.whole_cores(server)), allowed.without(server)];
    let mut cpus = topology.one_per_core(choices.iter().find(|cpus| !cpus.is_empty()).unwrap_or(allowed));
    let near = topology.whole_packages(server);
    cpus.reverse();
    cpus.sort_by_key(|cpu| near.contains(cpu));
    let cores = topology.usable_cores().count();
    let most = match (request.server, request.threads) {
        (Server::Remote, _) => cores,
        (_, None) => cores / 2,
        // Wherever the server is, it needs a core.
        (_, Some(_)) if server.is_empty() => cores.saturating_sub(1),
        (_, Some(_)) => cores,
    };
    cpus.truncate(most.max(1));
    cpus
}

/// `cpus` in an order that uses every core before any SMT sibling.
fn spread(topology: &Topology, cpus: &CpuList) -> Vec<usize> {
    let first = topology.one_per_core(cpus);
    first.iter().chain(cpus.iter().filter(|cpu| !first.contains(cpu))).copied().collect()
}
