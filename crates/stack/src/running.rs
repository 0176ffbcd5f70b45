//! Starts a stack's processes in order, tells how they are, and stops them.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use corewise_host::Watch;
use corewise_model::doubt::Caveat;
use corewise_model::settings::Settings;
use corewise_model::trial::Mishap;

use crate::launch::Launch;
use crate::member::Member;
use crate::program::{Program, mishap};
use crate::render::Ports;
use crate::scratch::Folders;
use crate::{Description, certificate, readback};

const VERSION_PATIENCE: Duration = Duration::from_secs(5);

/// A stack that answers. Dropping it stops every process that it started, and returns when they are gone.
pub struct Running {
    pub address: SocketAddr,
    /// What a client must trust, as PEM, if the stack serves TLS.
    pub certificate: Option<String>,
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
    /// Its data folders go when this does, which is after the members.
    _folders: Folders,
}

/// Starts the stack on a free loopback port. `site` is any document root, and is only read. `scratch` is made if need be; the caller removes it afterwards.
pub fn start(
    description: &Description,
    scratch: &Path,
    site: &Path,
    cancelled: &AtomicBool,
) -> Result<Running, Mishap> {
    let unusable = |error| mishap(format!("cannot write to {}: {error}", scratch.display()));
    let folders = Folders::prepare(scratch, site, description.folders())?;
    let rendered = description.render(&folders, &mut Ports::Free(Vec::new())).map_err(mishap)?;
    let mut files = rendered.configs.iter().chain(&description.stack().files);
    files.try_for_each(|(name, text)| folders.write(name, text)).map_err(unusable)?;
    let mut running = Running {
        address: (Ipv4Addr::LOCALHOST, rendered.port).into(),
        certificate: description.serves_tls().then(|| certificate::generate(scratch)).transpose().map_err(unusable)?,
        configs: rendered.configs,
        programs: BTreeMap::new(),
        settings: description.settings().clone(),
        owns_listener: false,
        caveats: Vec::new(),
        members: Vec::new(),
        _folders: folders,
    };
    for launch in rendered.launches {
        if !running.programs.contains_key(&launch.run.name()) {
            running.programs.extend(version(&launch, cancelled));
        }
        if launch.once {
            Program::run(&launch.run, &launch.cpus, launch.ready.patience, cancelled)?;
        } else {
            running.members.push(Member::start(launch, cancelled)?);
        }
    }
    let pids: Vec<i32> = running.pids().into_values().flatten().collect();
    running.owns_listener = readback::listens(&pids, rendered.port);
    running.caveats = running.members.iter().flat_map(Member::read_back).collect();
    running.crashed().map_or(Ok(running), Err)
}

fn version(launch: &Launch, cancelled: &AtomicBool) -> Option<(String, String)> {
    let output = Program::run(launch.version.as_ref()?, &launch.cpus, VERSION_PATIENCE, cancelled).ok()?;
    Some((launch.run.name(), output.lines().next()?.to_owned()))
}

impl Running {
    /// Where each replica listens.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        vec![self.address]
    }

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
