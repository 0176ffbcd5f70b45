//! Starts a stack's processes in order, tells how they are, and stops them.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use std::{fs, io};

use corewise_host::Watch;
use corewise_model::cpus::CpuList;
use corewise_model::doubt::Caveat;
use corewise_model::settings::Settings;
use corewise_model::trial::Mishap;

use crate::launch::Launch;
use crate::member::Member;
use crate::program::{Program, mishap};
use crate::scratch::Folders;
use crate::{Description, readback};

const VERSION_PATIENCE: Duration = Duration::from_secs(5);

/// A stack that answers. Dropping it stops every process that it started, and returns when they are gone.
pub struct Running {
    pub address: SocketAddr,
    /// File names to their text.
    pub configs: BTreeMap<String, String>,
    /// Programs to their versions.
    pub programs: BTreeMap<String, String>,
    pub settings: Settings,
    /// Whether one of the started processes listens on the address. It is not so for `docker run`.
    pub owns_listener: bool,
    /// What did not read back as it was set.
    pub caveats: Vec<Caveat>,
    members: Vec<Member>,
}

/// Starts the stack on a free loopback port. `scratch` is made if need be; the caller removes it afterwards.
pub fn start(
    description: &Description,
    scratch: &Path,
    site: &Path,
    cancelled: &AtomicBool,
) -> Result<Running, Mishap> {
    let unusable = |error| mishap(format!("cannot use {} and {}: {error}", scratch.display(), site.display()));
    let folders = Folders::prepare(scratch, site).map_err(unusable)?;
    let ports = free_ports(description.ports_needed()).map_err(|error| mishap(format!("no port is free: {error}")))?;
    let rendered = description.render(&folders, &ports).map_err(mishap)?;
    rendered.configs.iter().try_for_each(|(name, text)| fs::write(scratch.join(name), text)).map_err(unusable)?;
    let mut running = Running {
        address: (Ipv4Addr::LOCALHOST, ports[0]).into(),
        configs: rendered.configs,
        programs: BTreeMap::new(),
        settings: description.settings().clone(),
        owns_listener: false,
        caveats: Vec::new(),
        members: Vec::new(),
    };
    for launch in rendered.launches {
        running.programs.extend(version(&launch, description.cpus(), cancelled));
        running.members.push(Member::start(launch, description.cpus(), cancelled)?);
    }
    let pids: Vec<i32> = running.pids().into_values().flatten().collect();
    running.owns_listener = readback::listens(&pids, ports[0]);
    running.caveats = running.members.iter().flat_map(Member::read_back).collect();
    running.crashed().map_or(Ok(running), Err)
}

fn free_ports(count: usize) -> io::Result<Vec<u16>> {
    // All are held at once, so that they differ.
    let held = (0..count).map(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).collect::<io::Result<Vec<_>>>()?;
    held.iter().map(|listener| Ok(listener.local_addr()?.port())).collect()
}

fn version(launch: &Launch, cpus: &CpuList, cancelled: &AtomicBool) -> Option<(String, String)> {
    let output = Program::run(launch.version.as_ref()?, cpus, VERSION_PATIENCE, cancelled)?;
    Some((launch.run.name(), output.lines().next()?.to_owned()))
}

impl Running {
    /// The processes of each tier, as they are now.
    pub fn pids(&self) -> BTreeMap<&str, Vec<i32>> {
        self.by_tier(Program::pids)
    }

    /// A watch for each tier. Where the listener is not among the started processes, their CPU time is not the
    /// server's, and the watches say so.
    pub fn watches(&self) -> Vec<Watch> {
        let watch = |(tier, keepers): (&str, Vec<i32>)| {
            if self.owns_listener {
                Watch::below(tier, &keepers)
            } else {
                Watch::unavailable(tier, "the process that listens is not among those that corewise started")
            }
        };
        self.by_tier(|program| vec![program.keeper()]).into_iter().map(watch).collect()
    }

    fn by_tier(&self, ids: impl Fn(&Program) -> Vec<i32>) -> BTreeMap<&str, Vec<i32>> {
        let mut tiers = BTreeMap::<_, Vec<_>>::new();
        for member in &self.members {
            tiers.entry(member.launch.tier.as_str()).or_default().extend(ids(&member.program));
        }
        tiers
    }

    /// What has ended that should not have, with its last output. The stack should then be dropped and started again.
    pub fn crashed(&mut self) -> Option<Mishap> {
        self.members.iter_mut().find_map(|member| member.crashed(self.owns_listener))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Last started, first stopped, so that no tier outlives one that it calls.
        while self.members.pop().is_some() {}
    }
}
