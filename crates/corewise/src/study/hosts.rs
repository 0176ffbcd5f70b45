//! The part of a study that names other hosts, and what each of them is to run.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::rc::Rc;

use corewise_lab::{About, Cluster, Host};
use corewise_model::answer::{Problem, ProblemCode};
use corewise_model::host::HostChecked;
use corewise_model::placement::Plan;
use corewise_model::refuse;
use corewise_model::text::BadInput;
use corewise_stack::{Home, Post, Stack};

use super::Study;
use super::placement::topology;
use super::target::Target;

/// The hosts of a study and of all that is cloned from it, once they are needed. It is no part of what the study says.
#[derive(Clone, Default)]
pub struct Connected(Rc<OnceCell<Cluster>>);

impl PartialEq for Connected {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Debug for Connected {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("..")
    }
}

impl Study {
    pub fn cluster(&self) -> Result<&Cluster, Problem> {
        if let Some(cluster) = self.connected.0.get() {
            return Ok(cluster);
        }
        self.refuse_misplaced()?;
        let program = std::env::current_exe().map_err(|error| ProblemCode::Internal.because(error))?;
        let (here, on) = (About::with(topology(self.sysroot.as_deref())?), self.on.iter().map(|on| on.0.clone()));
        let cluster = Cluster::open(&program, &here, &Vec::from_iter(on), &self.agent, !self.dry_run)?;
        Ok(self.connected.0.get_or_init(|| cluster))
    }

    /// What is wrong whatever the hosts are like, so that none is called for it.
    fn refuse_misplaced(&self) -> Result<(), BadInput> {
        let tiers: Vec<_> = self.on.iter().filter_map(|on| on.0.tier.as_ref()).collect();
        let is_spread = !self.on.is_empty() || !self.agent.is_empty();
        match (&self.sysroot, &self.export) {
            (Some(_), _) if !self.dry_run => {
                return refuse!("--sysroot plans for another machine, so it needs --dry-run");
            }
            (Some(_), _) if is_spread => return refuse!("--sysroot plans for one machine; leave out --on and --agent"),
            (_, Some(_)) if !self.on.is_empty() && self.tune_host => {
                return refuse!("--export with --tune-host reads the server's host; run corewise there, with --agent");
            }
            _ => {}
        }
        if let Some(tier) = tiers.iter().find(|tier| tiers.iter().filter(|other| other == tier).count() > 1) {
            return refuse!("--on names the {tier} tier twice, and it takes one host");
        }
        match self.target()? {
            Target::Url(_) if self.on.len() > 1 || !tiers.is_empty() => {
                refuse!("with a URL, --on names the one host on which to watch the server")
            }
            Target::Url(_) => Ok(()),
            Target::Command(stack) | Target::Stack(stack) => {
                let hint = |cause| BadInput(format!("--on: {cause}; --on with no tier takes the rest of the stack"));
                tiers.iter().try_for_each(|tier| stack.check_movable(tier)).map_err(hint)
            }
        }
    }

    /// The first host of the server.
    pub fn server_host(&self) -> Result<&Host, Problem> {
        Ok(&self.cluster()?.servers[0])
    }

    /// What would spoil a measurement there.
    pub fn host_check(&self) -> Result<HostChecked, Problem> {
        self.server_host()?.check(corewise_host::CHECK_PAUSE)
    }

    /// The events of each trial that counts there.
    pub fn counter_passes(&self) -> Result<Vec<Vec<String>>, Problem> {
        let within = |Problem { code, message }| code.because(format!("--event: {message}"));
        self.server_host()?.counter_passes(&self.events).map_err(within)
    }
}

/// The part of `stack` for each host that has a plan. It writes into the plans where the stack is to listen.
pub(super) fn posts(cluster: &Cluster, stack: &Stack, plans: &mut [Option<Plan>]) -> Result<Vec<Post>, Problem> {
    let used: Vec<_> = cluster.servers.iter().zip(&*plans).filter(|it| it.1.is_some()).map(|it| it.0).collect();
    let moved = used.iter().flat_map(|&host| host.tiers.iter().map(move |tier| (tier.as_str(), host)));
    // What replicas share is on the first host for all, unless it has a host of its own.
    let shared = stack.shared_tiers().filter(|_| used.len() > 1).map(|tier| (tier, used[0]));
    let owners: BTreeMap<_, _> = shared.chain(moved).collect();
    let mut homes = BTreeMap::new();
    for (&tier, host) in &owners {
        let within = |cause| BadInput(format!("--on: all hosts would have to call one {tier} tier, but {cause}"));
        stack.check_movable(tier).map_err(within)?;
        let (ip, callers) = host.address_for(&used)?;
        homes.insert(tier.to_owned(), Home { ip, callers, berth: None });
    }
    let mut posts = Vec::new();
    for (host, plan) in cluster.servers.iter().zip(plans) {
        let unfed = plan.iter_mut().flat_map(|plan| &mut plan.replicas).filter(|replica| replica.nics.is_empty());
        let mut unfed = unfed.filter(|_| host.tiers.is_empty()).peekable();
        if unfed.peek().is_some() {
            let (ip, _) = host.address_for(&Vec::from_iter(&cluster.generators))?;
            unfed.for_each(|replica| replica.address = Some(ip).filter(|ip| !ip.is_loopback()));
        }
        posts.push(Post {
            machine: host.is_remote().then(|| host.about.machine.clone()),
            is_back_end: !host.tiers.is_empty(),
            own: owners.iter().filter(|it| std::ptr::eq(*it.1, host)).map(|it| it.0.to_string()).collect(),
            homes: homes.clone(),
        });
    }
    Ok(posts)
}
