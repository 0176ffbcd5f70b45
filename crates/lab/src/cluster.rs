//! The hosts of a run: found, connected and known before anything starts, and left as they were at its end.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::launch::{Door, Launcher};
use corewise_model::answer::{Problem, ProblemCode};
use corewise_sys::threads::joined;

use crate::folder::positions::RunPositions;
use crate::host::Host;
use crate::line::{Line, Trouble, Way, order_all};
use crate::protocol::Order;
use crate::query::{About, Query};

/// Speeds that differ by less are the noise of so short a test.
const ALIKE: f64 = 0.7;
/// For how long a lost host is called again.
const RECONNECTING: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);

/// What one `--on` says.
#[derive(Clone, Debug, PartialEq)]
pub struct Posting {
    /// None for all the tiers that no other names.
    pub tier: Option<String>,
    pub launcher: Launcher,
}

/// Dropping it ends its agents.
pub struct Cluster {
    /// One at least. Those that clients call come first.
    pub servers: Vec<Host>,
    /// One at least.
    pub generators: Vec<Host>,
    /// Of each generator's cores, where the fastest have 1.
    pub(crate) speeds: Vec<f64>,
    pub positions: RunPositions,
}

impl Cluster {
    /// `program` is corewise. It runs on this host, which is `here`, for any part that is given no other; there nothing
    /// starts before the first trial. Other hosts get back what a killed run has left changed, if it `restores`.
    pub fn open(
        program: &Path,
        here: &About,
        on: &[Posting],
        agents: &[Launcher],
        restores: bool,
    ) -> Result<Self, Problem> {
        // Tiers that name the same place share its agent.
        let mut posts: Vec<(&Launcher, BTreeSet<String>)> = Vec::new();
        for Posting { tier, launcher } in on {
            match posts.iter_mut().find(|(same, tiers)| *same == launcher && tier.is_some() && !tiers.is_empty()) {
                Some((_, tiers)) => tiers.extend(tier.clone()),
                None => posts.push((launcher, tier.iter().cloned().collect())),
            }
        }
        posts.sort_by_key(|(_, tiers)| !tiers.is_empty());
        let mut doors = open_all(posts.iter().map(|post| post.0).chain(agents), program)?.into_iter();
        let mut for_servers = Vec::new();
        for ((launcher, tiers), doors) in posts.into_iter().zip(&mut doors) {
            if let (Some(tier), 2..) = (tiers.first(), doors.len()) {
                let cause = format!("the {tier} tier takes one host, and {launcher} names {}", doors.len());
                return Err(ProblemCode::BadInput.because(cause));
            }
            for_servers.extend(doors.into_iter().map(|door| (door, tiers.clone())));
        }
        let positions = RunPositions::default();
        let mut servers = meet(for_servers, restores, &positions)?;
        let mut generators = meet(doors.flatten().map(|door| (door, BTreeSet::new())).collect(), false, &positions)?;
        let local = |title| {
            let (name, way) = (here.facts.name.clone(), Way::Child(program.to_owned(), title));
            Host {
                line: Line::new(name.clone(), way, positions.clone()),
                name,
                about: here.clone(),
                tiers: BTreeSet::new(),
            }
        };
        if servers.first().is_none_or(|first| !first.tiers.is_empty()) {
            servers.insert(0, local("corewise-server"));
        }
        if generators.is_empty() {
            generators.push(local("corewise-load"));
        }
        // Records take two parts with one name for one host.
        for generator in &mut generators {
            if servers.iter().any(|server| server.name == generator.name && !server.shares_loopback(generator)) {
                generator.rename(format!("{} (load)", generator.name));
            }
        }
        Ok(Self { speeds: speeds(&generators)?, servers, generators, positions })
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Host> + Clone {
        self.servers.iter().chain(&self.generators)
    }

    /// Whether anything runs elsewhere, so that whatever is said of a host needs its name.
    pub fn is_spread(&self) -> bool {
        self.hosts().any(Host::is_remote)
    }

    /// Starts another agent wherever one was lost.
    pub(crate) fn reconnect(&self, interrupted: &AtomicBool) -> Result<(), Problem> {
        for line in self.hosts().map(|host| &host.line).filter(|line| line.is_remote()) {
            let Some(mut next) = line.left_dirty.get() else { continue };
            let last = next.max(Instant::now()) + RECONNECTING;
            while line.left_dirty.get().is_some() {
                while Instant::now() < next && !interrupted.load(Ordering::Relaxed) {
                    thread::sleep(PAUSE);
                }
                match order_all::<About>([(line, Order::Ask(Query::About.into()))], interrupted) {
                    Ok(_) => line.left_dirty.set(None),
                    Err(Trouble::Lost { .. }) if Instant::now() < last => next = Instant::now() + 20 * PAUSE,
                    Err(trouble) => return Err(cannot_reconnect(trouble)),
                }
            }
        }
        Ok(())
    }

    /// Ends all agents. It fails if a host is left changed, which only the servers' can be, and only if `were_tuned`.
    pub(crate) fn finish(&self, were_tuned: bool) -> Result<(), Problem> {
        self.hosts().for_each(|host| host.line.hang_up());
        self.generators.iter().for_each(|host| drop(tidy(host, false)));
        let endings: Vec<_> = self.servers.iter().map(|host| tidy(host, were_tuned)).collect();
        endings.into_iter().collect()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // So that they clean up side by side.
        self.hosts().for_each(|host| host.line.hang_up());
    }
}

fn cannot_reconnect(trouble: Trouble) -> Problem {
    match Problem::from(trouble) {
        Problem { code: code @ ProblemCode::HostFailed, message } => {
            code.because(format!("cannot reconnect to {message}"))
        }
        other => other,
    }
}

/// An agent that was killed has left its folder and its journal, which a new one clears.
fn tidy(host: &Host, was_tuned: bool) -> Result<(), Problem> {
    let line = &host.line;
    let mut cleaned = line.close().and_then(|ending| ending.cleaned);
    // One that was cut off cleans up by itself.
    if line.left_dirty.get().is_some() && (was_tuned || !line.is_remote()) {
        let restored = order_all::<()>([(line, Order::Restore)], &AtomicBool::new(false));
        line.close();
        cleaned = Some(restored.map(drop).map_err(|trouble| {
            match trouble {
                Trouble::Lost { message, .. } => ProblemCode::Internal
                    .because(format!("{message} before it restored its host; run corewise host restore there")),
                Trouble::Problem(problem) => problem,
            }
        }));
    }
    match cleaned {
        // Should another run have taken the lock since, it has restored the host.
        Some(Err(problem)) if was_tuned && problem.code == ProblemCode::Internal => Err(problem),
        _ => Ok(()),
    }
}

/// Side by side. The first that fails calls off the others, which may be waiting in a queue.
fn open_all<'a>(launchers: impl Iterator<Item = &'a Launcher>, program: &Path) -> Result<Vec<Vec<Door>>, Problem> {
    let (called_off, failure) = (AtomicBool::new(false), OnceLock::new());
    let fail = |problem| {
        drop(failure.set(problem));
        called_off.store(true, Ordering::Relaxed);
    };
    let opened = thread::scope(|scope| {
        let start = |launcher: &'a Launcher| {
            let open = || launcher.open(program, &called_off).map_err(fail).ok();
            thread::Builder::new().spawn_scoped(scope, open).map_err(|error| fail(ProblemCode::Internal.because(error)))
        };
        let threads: Vec<_> = launchers.flat_map(start).collect();
        threads.into_iter().filter_map(joined).collect()
    });
    failure.into_inner().map_or(Ok(opened), Err)
}

/// Starts an agent behind each door, and asks what its host is like.
fn meet(doors: Vec<(Door, BTreeSet<String>)>, restores: bool, positions: &RunPositions) -> Result<Vec<Host>, Problem> {
    let (mut seen, never) = (BTreeMap::<String, usize>::new(), &AtomicBool::new(false));
    let name = |(door, tiers): (Door, _)| {
        let name = match *seen.entry(door.name.clone()).and_modify(|count| *count += 1).or_insert(1) {
            1 => door.name.clone(),
            count => format!("{} #{count}", door.name),
        };
        (name.clone(), tiers, Line::new(name, Way::Through(door), positions.clone()))
    };
    let named: Vec<_> = doors.into_iter().map(name).collect();
    // It comes first, since a killed run may have left CPUs offline. Should it fail, the trials have a doubt.
    for (_, _, line) in named.iter().filter(|_| restores) {
        if let Err(lost @ Trouble::Lost { .. }) = order_all::<()>([(line, Order::Restore)], never) {
            return Err(lost.into());
        }
    }
    let abouts = order_all(named.iter().map(|(_, _, line)| (line, Order::Ask(Query::About.into()))), never)?;
    Ok(named.into_iter().zip(abouts).map(|((name, tiers, line), about)| Host { name, about, tiers, line }).collect())
}

/// Hosts with one kernel have one speed, and are not tested side by side.
fn speeds(generators: &[Host]) -> Result<Vec<f64>, Problem> {
    let machines: BTreeMap<_, _> = generators.iter().map(|host| (&host.about.kernel, &host.line)).collect();
    if machines.len() < 2 {
        return Ok(vec![1.0; generators.len()]);
    }
    let orders = machines.values().map(|&line| (line, Order::Ask(Query::Speed.into())));
    let speeds: BTreeMap<_, f64> = machines.keys().zip(order_all(orders, &AtomicBool::new(false))?).collect();
    let fastest = speeds.values().copied().fold(0.0, f64::max);
    let relative = |host: &Host| speeds.get(&&host.about.kernel).map(|speed| speed / fastest).filter(|&it| it < ALIKE);
    Ok(generators.iter().map(|host| relative(host).unwrap_or(1.0)).collect())
}
