//! The hosts of a run. They are connected and inspected before anything starts, and restored at the end.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use corewise_model::results::{CommandError, ErrorCode};
use corewise_sys::threads::joined;

use corewise_workload::setup::store::SetupState;

use crate::client::{AgentClient, AgentError, AgentLaunch, call_all};
use crate::folder::positions::RunPositions;
use crate::host::ClusterHost;
use crate::launch::{AgentEndpoint, Launcher, ServerLauncher};
use crate::protocol::{AgentCommand, Slot, internal};
use crate::query::{HostInfo, Query};

/// A relative speed above this counts as 1, since the difference is within the noise of so short a benchmark.
const SAME_SPEED_RATIO: f64 = 0.7;
/// How long reconnecting to a lost host is retried.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The server and generator hosts of a run. Dropping it ends their agents.
pub struct Cluster {
    /// The hosts that run the server; never empty. Those that clients connect to come first.
    pub servers: Vec<ClusterHost>,
    /// The hosts that send the load; never empty.
    pub generators: Vec<ClusterHost>,
    /// The speed of each generator's cores, relative to the fastest.
    pub(crate) speeds: Vec<f64>,
    pub positions: RunPositions,
    /// What the shared set-up of each running deployment has captured.
    pub(crate) setups: RefCell<BTreeMap<Slot, Box<SetupState>>>,
}

impl Cluster {
    /// Connects to the hosts. `program` is the corewise binary. A role without a launcher runs on this host, `here`,
    /// whose agents start only at the first trial. If `restores`, remote servers first undo what a killed run changed.
    pub fn open(
        program: &Path,
        here: &HostInfo,
        on: &[ServerLauncher],
        agents: &[Launcher],
        restores: bool,
    ) -> Result<Self, CommandError> {
        // Tiers that name the same launcher share its agent.
        let mut launchers: Vec<(&Launcher, BTreeSet<String>)> = Vec::new();
        for ServerLauncher { tier, launcher } in on {
            match launchers.iter_mut().find(|(same, tiers)| *same == launcher && tier.is_some() && !tiers.is_empty()) {
                Some((_, tiers)) => tiers.extend(tier.clone()),
                None => launchers.push((launcher, tier.iter().cloned().collect())),
            }
        }
        launchers.sort_by_key(|(_, tiers)| !tiers.is_empty());
        let mut endpoints = open_all(launchers.iter().map(|entry| entry.0).chain(agents), program)?.into_iter();
        let mut for_servers = Vec::new();
        for ((launcher, tiers), endpoints) in launchers.into_iter().zip(&mut endpoints) {
            if let (Some(tier), 2..) = (tiers.first(), endpoints.len()) {
                let cause = format!("the {tier} tier takes one host, and {launcher} names {}", endpoints.len());
                return Err(ErrorCode::BadInput.with_message(cause));
            }
            for_servers.extend(endpoints.into_iter().map(|endpoint| (endpoint, tiers.clone())));
        }
        let positions = RunPositions::default();
        let mut servers = connect_all(for_servers, restores, &positions)?;
        let mut generators =
            connect_all(endpoints.flatten().map(|endpoint| (endpoint, BTreeSet::new())).collect(), false, &positions)?;
        let local = |title| {
            let (name, launch) = (here.metadata.name.clone(), AgentLaunch::Child(program.to_owned(), title));
            let client = AgentClient::new(name.clone(), launch, positions.clone());
            ClusterHost { client, name, info: here.clone(), tiers: BTreeSet::new() }
        };
        if servers.first().is_none_or(|first| !first.tiers.is_empty()) {
            servers.insert(0, local("corewise-server"));
        }
        if generators.is_empty() {
            generators.push(local("corewise-load"));
        }
        // Stored runs treat equal names as one host.
        for generator in &mut generators {
            if servers.iter().any(|server| server.name == generator.name && !server.shares_loopback(generator)) {
                generator.rename(format!("{} (load)", generator.name));
            }
        }
        Ok(Self { speeds: speeds(&generators)?, servers, generators, positions, setups: Default::default() })
    }

    pub fn hosts(&self) -> impl Iterator<Item = &ClusterHost> + Clone {
        self.servers.iter().chain(&self.generators)
    }

    /// Whether any agent is remote, in which case messages about a host need its name.
    pub fn has_remote_hosts(&self) -> bool {
        self.hosts().any(ClusterHost::is_remote)
    }

    /// Starts another agent wherever one was lost.
    pub(crate) fn reconnect(&self, interrupted: &AtomicBool) -> Result<(), CommandError> {
        for client in self.hosts().map(|host| &host.client).filter(|client| client.is_remote()) {
            let Some(mut next) = client.needs_cleanup.get() else { continue };
            let last = next.max(Instant::now()) + RECONNECT_TIMEOUT;
            while client.needs_cleanup.get().is_some() {
                while Instant::now() < next && !interrupted.load(Ordering::Relaxed) {
                    thread::sleep(POLL_INTERVAL);
                }
                match call_all::<HostInfo>([(client, AgentCommand::Query(Query::About))], interrupted) {
                    Ok(_) => client.needs_cleanup.set(None),
                    Err(AgentError::Lost { .. }) if Instant::now() < last => next = Instant::now() + 20 * POLL_INTERVAL,
                    Err(error) => return Err(cannot_reconnect(error)),
                }
            }
        }
        Ok(())
    }

    /// Ends all agents. It fails if a server host is left changed, which is only possible if `were_tuned`.
    pub(crate) fn finish(&self, were_tuned: bool) -> Result<(), CommandError> {
        self.hosts().for_each(|host| host.client.close_input());
        self.generators.iter().for_each(|host| drop(clean_up(host, false)));
        let endings: Vec<_> = self.servers.iter().map(|host| clean_up(host, were_tuned)).collect();
        endings.into_iter().collect()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Close all first, so that the agents clean up in parallel.
        self.hosts().for_each(|host| host.client.close_input());
    }
}

fn cannot_reconnect(error: AgentError) -> CommandError {
    match CommandError::from(error) {
        CommandError { code: code @ ErrorCode::HostFailed, message } => {
            code.with_message(format!("cannot reconnect to {message}"))
        }
        other => other,
    }
}

/// Closes a host's agent. If it was killed, a new one is started to remove its folder and restore its journal.
fn clean_up(host: &ClusterHost, was_tuned: bool) -> Result<(), CommandError> {
    let client = &host.client;
    let mut cleaned = client.close().and_then(|exit| exit.cleaned);
    // A remote agent that was disconnected cleans up by itself.
    if client.needs_cleanup.get().is_some() && (was_tuned || !client.is_remote()) {
        let restored = call_all::<()>([(client, AgentCommand::Restore)], &AtomicBool::new(false));
        client.close();
        cleaned = Some(restored.map(drop).map_err(|error| match error {
            AgentError::Lost { message, .. } => {
                internal(format!("{message} before it restored its host; run corewise host restore there"))
            }
            AgentError::Command(error) => error,
        }));
    }
    match cleaned {
        // If another run has taken the lock since, that run has restored the host.
        Some(Err(error)) if was_tuned && error.code == ErrorCode::Internal => Err(error),
        _ => Ok(()),
    }
}

/// Opens the launchers in parallel. The first failure cancels the others, which may be waiting in a queue.
fn open_all<'a>(
    launchers: impl Iterator<Item = &'a Launcher>,
    program: &Path,
) -> Result<Vec<Vec<AgentEndpoint>>, CommandError> {
    let (cancelled, failure) = (AtomicBool::new(false), OnceLock::new());
    let fail = |error| {
        drop(failure.set(error));
        cancelled.store(true, Ordering::Relaxed);
    };
    let opened = thread::scope(|scope| {
        let start = |launcher: &'a Launcher| {
            let open = || launcher.open(program, &cancelled).map_err(fail).ok();
            thread::Builder::new().spawn_scoped(scope, open).map_err(|error| fail(internal(error)))
        };
        let threads: Vec<_> = launchers.flat_map(start).collect();
        threads.into_iter().filter_map(joined).collect()
    });
    failure.into_inner().map_or(Ok(opened), Err)
}

/// Starts an agent at each endpoint, and asks it to describe its host.
fn connect_all(
    endpoints: Vec<(AgentEndpoint, BTreeSet<String>)>,
    restores: bool,
    positions: &RunPositions,
) -> Result<Vec<ClusterHost>, CommandError> {
    let (mut seen, never) = (BTreeMap::<String, usize>::new(), &AtomicBool::new(false));
    let name = |(endpoint, tiers): (AgentEndpoint, _)| {
        let name = match *seen.entry(endpoint.name.clone()).and_modify(|count| *count += 1).or_insert(1) {
            1 => endpoint.name.clone(),
            count => format!("{} #{count}", endpoint.name),
        };
        (name.clone(), tiers, AgentClient::new(name, AgentLaunch::Remote(endpoint), positions.clone()))
    };
    let named: Vec<_> = endpoints.into_iter().map(name).collect();
    // Restore first, since a killed run may have left CPUs offline. If that fails, the trials get a doubt.
    for (_, _, client) in named.iter().filter(|_| restores) {
        if let Err(lost @ AgentError::Lost { .. }) = call_all::<()>([(client, AgentCommand::Restore)], never) {
            return Err(lost.into());
        }
    }
    let infos = call_all(named.iter().map(|(_, _, client)| (client, AgentCommand::Query(Query::About))), never)?;
    let host = |((name, tiers, client), info)| ClusterHost { name, info, tiers, client };
    Ok(named.into_iter().zip(infos).map(host).collect())
}

/// Benchmarks the generators. Hosts that share a kernel have one speed, so only one of them is tested.
fn speeds(generators: &[ClusterHost]) -> Result<Vec<f64>, CommandError> {
    let machines: BTreeMap<_, _> = generators.iter().map(|host| (&host.info.kernel, &host.client)).collect();
    if machines.len() < 2 {
        return Ok(vec![1.0; generators.len()]);
    }
    let commands = machines.values().map(|&client| (client, AgentCommand::Query(Query::Speed)));
    let speeds: BTreeMap<_, f64> = machines.keys().zip(call_all(commands, &AtomicBool::new(false))?).collect();
    let fastest = speeds.values().copied().fold(0.0, f64::max);
    let relative = |host: &ClusterHost| {
        speeds.get(&&host.info.kernel).map(|speed| speed / fastest).filter(|&it| it < SAME_SPEED_RATIO)
    };
    Ok(generators.iter().map(|host| relative(host).unwrap_or(1.0)).collect())
}
