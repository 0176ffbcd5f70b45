//! The steps by which a stack that spans several hosts is checked and given its ports.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use corewise_model::refuse;
use corewise_model::text::{BadInput, unknown};
use minijinja::{Value, context};

use crate::assignment::{HeldListeners, ReservedPorts};
use crate::installed::ProgramPaths;
use crate::part::{LOOPBACK, StackPart};
use crate::ports::Ports;
use crate::profile::ProcessSpec;
use crate::render::count;
use crate::scratch::Folders;
use crate::{ResolvedStack, Stack, variables};

impl Stack {
    /// Rejects a tier that cannot run on a different host from its callers.
    pub fn check_movable(&self, tier: &str) -> Result<(), BadInput> {
        let movable = &self.profile.movable;
        match &movable[..] {
            _ if movable.iter().any(|name| name == tier) => Ok(()),
            _ if !self.tiers().contains(tier) => Err(unknown("tier", tier, self.tiers())),
            [] => refuse!("'{}' has no tier that can have a host of its own", self.name),
            _ => refuse!("the {tier} tier cannot have a host of its own; these can: {}", movable.join(", ")),
        }
    }

    /// The tiers of which there is one for all replicas.
    pub fn shared_tiers(&self) -> impl Iterator<Item = &str> {
        self.tiers().into_iter().filter(|tier| self.profile.shared.iter().any(|shared| shared == tier))
    }
}

impl ResolvedStack {
    /// Runs on the target host: checks its programs and folders, and returns the paths found.
    pub fn check_on_host(self) -> Result<ProgramPaths, BadInput> {
        Ok(self.for_this_host(&BTreeMap::new()).dry_run()?.found)
    }

    /// Records the paths that [`Self::check_on_host`] found.
    pub fn set_program_paths(&mut self, found: ProgramPaths) {
        self.assignment.environment.iter_mut().for_each(|environment| environment.found = found.clone());
    }

    /// Reserves ports for the tiers that this host owns.
    pub fn reserve(
        &self,
        scratch: &Path,
        site: &Path,
    ) -> Result<(BTreeMap<String, ReservedPorts>, HeldListeners), BadInput> {
        let (mut ports, mut reservations) = (Ports::Free(Vec::new()), BTreeMap::new());
        for (tier, part) in self.assignment.own_tiers.iter().zip(self.parts.iter().take(1).cycle()) {
            let variables = self.resolved_variables(part, &self.host_variables())?;
            let copies = self.stack().profile.port_lists.get(tier).map_or(Ok(1), |length| count(length, &variables))?;
            let ports = (0..copies).map(|_| ports.take(Some(self.assignment.ip_of(tier)))).collect::<Result<_, _>>()?;
            reservations
                .insert(tier.clone(), ReservedPorts { ports, site: site.to_owned(), scratch: scratch.to_owned() });
        }
        Ok((reservations, HeldListeners(if let Ports::Free(held) = ports { held } else { Vec::new() })))
    }

    /// Prepares it to be started on its own host, given the reserved ports of all hosts.
    pub fn for_this_host(mut self, reservations: &BTreeMap<String, ReservedPorts>) -> Self {
        self.assignment.environment = None;
        for (tier, host) in &mut self.assignment.tier_hosts {
            host.ports = reservations.get(tier).cloned();
        }
        self
    }

    /// The template variable `homes` for a part with these folders.
    pub(crate) fn homes(&self, part: &StackPart, folders: &Folders) -> Value {
        let profile = &self.stack().profile;
        let home = |process: &ProcessSpec| {
            let (tier, host) = (&process.tier, self.assignment.tier_hosts.get(&process.tier));
            let (ip, reserved) = (self.assignment.ip_of(tier), host.and_then(|host| host.ports.as_ref()));
            let callers = host.map_or([LOOPBACK].into(), |host| host.callers.clone());
            let home = context! {
                apart => host.is_some(),
                here => self.assignment.runs(process) && part.role.runs(tier, profile),
                ip => ip.to_string(),
                host => Value::from_safe_string(if ip.is_ipv6() { format!("[{ip}]") } else { ip.to_string() }),
                callers => Value::from_iter(callers.iter().map(IpAddr::to_string)),
                site => variables::path(reserved.map_or(&folders.site, |reserved| &reserved.site)),
                scratch => variables::path(reserved.map_or(&folders.scratch, |reserved| &reserved.scratch)),
            };
            (tier.clone(), home)
        };
        profile.processes.iter().map(home).collect::<BTreeMap<_, _>>().into()
    }
}
