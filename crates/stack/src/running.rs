//! Starts a stack's processes in order, tells how they are, and stops them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use corewise_host::Watch;
use corewise_model::doubt::Caveat;
use corewise_model::trial::Mishap;

use crate::launch::Launch;
use crate::member::Member;
use crate::part::Part;
use crate::pinning::Pinning;
use crate::ports::Ports;
use crate::program::Program;
use crate::render::Pinner;
use crate::scratch::Folders;
use crate::{Description, Reserved, Sites, certificate, readback};

const VERSION_PATIENCE: Duration = Duration::from_secs(5);

/// A stack that answers. Dropping it stops every process that it started, and returns when they are gone.
pub struct Running {
    /// Where the first replica listens.
    pub address: SocketAddr,
    /// What a client must trust, as PEM, if the stack serves TLS.
    pub certificate: Option<String>,
    /// File names to their text.
    pub configs: BTreeMap<String, String>,
    /// Programs to their versions.
    pub programs: BTreeMap<String, String>,
    /// Whether one of the started processes listens on each address. It is not so for `docker run`.
    pub owns_listener: bool,
    /// What did not read back as it was set, at the start.
    pub caveats: Vec<Caveat>,
    addresses: Vec<SocketAddr>,
    members: Vec<Member>,
    pinning: Pinning,
    /// The data folders and the copies of the site go when these do, which is after the members.
    _folders: (Vec<Folders>, Sites),
}

/// Starts each replica on a free port. `site` is any document root, and is only read. `scratch` is made if need be; the
/// caller removes it afterwards.
pub fn start(
    description: &Description,
    scratch: &Path,
    site: &Path,
    cancelled: &AtomicBool,
) -> Result<Running, Mishap> {
    start_with(description, scratch, Sites::as_it_is(site), Reserved::default(), cancelled)
}

/// Like [`start`], with a site that was laid out for the plan, and the ports that other hosts have been told.
pub fn start_with(
    description: &Description,
    scratch: &Path,
    sites: Sites,
    Reserved(held): Reserved,
    cancelled: &AtomicBool,
) -> Result<Running, Mishap> {
    let unusable = |error| Mishap::new(format!("cannot write to {}: {error}", scratch.display()));
    let prepare = |Part { role, .. }: &Part| {
        Folders::prepare(&role.folder(scratch), sites.of(role.index()), description.folders())
    };
    let folders = description.parts.iter().map(prepare).collect::<Result<Vec<_>, _>>()?;
    let rendered = description.render(&folders, &mut Ports::Free(held), Pinner::Corewise).map_err(Mishap::new)?;
    let (Some(top), Some(&address)) = (folders.first(), rendered.addresses.first()) else {
        return Err(Mishap::new("the stack has no replica"));
    };
    let mut files = rendered.configs.iter().chain(&rendered.files);
    files.try_for_each(|(name, text)| top.write(name, text)).map_err(unusable)?;
    let unmoved = Vec::from_iter(sites.caveat.clone());
    let mut running = Running {
        address,
        certificate: description.serves_tls().then(|| certificate::generate(scratch)).transpose().map_err(unusable)?,
        configs: rendered.configs,
        programs: BTreeMap::new(),
        owns_listener: false,
        caveats: Vec::new(),
        addresses: rendered.addresses,
        members: Vec::new(),
        pinning: Pinning::default(),
        _folders: (folders, sites),
    };
    running.launch(rendered.launches, cancelled)?;
    let pids: Vec<i32> = running.pids().into_values().flatten().collect();
    let listens = |address: &SocketAddr| readback::listens(&pids, address.port());
    running.owns_listener = description.post.is_back_end || running.addresses.iter().all(listens);
    running.pinning = Pinning::new(&running.members);
    running.crashed().map_or(Ok(()), Err)?;
    running.caveats = running.read_back(unmoved);
    Ok(running)
}

fn version(launch: &Launch, cancelled: &AtomicBool) -> Option<(String, String)> {
    let output = Program::run(launch.version.as_ref()?, &launch.place, VERSION_PATIENCE, cancelled).ok()?;
    Some((launch.run.name(), output.lines().next()?.to_owned()))
}

impl Running {
    /// The replicas go through the profile side by side, so that many take little longer than one.
    fn launch(&mut self, launches: Vec<Launch>, cancelled: &AtomicBool) -> Result<(), Mishap> {
        let (mut launches, mut ready) = (launches.into_iter().peekable(), 0);
        while let Some(launch) = launches.next() {
            let ends_turn = launches.peek().is_none_or(|next| next.place.turn != launch.place.turn);
            if !self.programs.contains_key(&launch.run.name()) {
                self.programs.extend(version(&launch, cancelled));
            }
            if launch.once {
                Program::run(&launch.run, &launch.place, launch.ready.patience, cancelled)?;
            } else {
                self.members.push(Member::start(launch)?);
            }
            if ends_turn {
                self.members[ready..].iter_mut().try_for_each(|member| member.await_start(cancelled))?;
                ready = self.members.len();
            }
        }
        Ok(())
    }

    /// Where each replica listens.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.addresses.clone()
    }

    /// What did not read back as it was set, at the start or now.
    pub fn caveats_so_far(&self) -> Vec<Caveat> {
        self.read_back(self.caveats.iter().cloned().chain(self.pinning.in_vain()).collect())
    }

    /// Adds what is new to `caveats`.
    fn read_back(&self, mut caveats: Vec<Caveat>) -> Vec<Caveat> {
        for caveat in self.members.iter().flat_map(Member::read_back).chain(self.pinning.read_back()) {
            if !caveats.contains(&caveat) {
                caveats.push(caveat);
            }
        }
        caveats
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
    /// This also pins the workers that are new, so call it several times a second.
    pub fn crashed(&mut self) -> Option<Mishap> {
        self.pinning.tend();
        self.members.iter_mut().find_map(|member| member.crashed(self.owns_listener))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Last started, first stopped, so that no tier outlives one that it calls.
        while self.members.pop().is_some() {}
    }
}
