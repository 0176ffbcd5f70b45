//! The server's processes and the code that each has mapped, kept up to date from the kernel's records.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use corewise_host::TierProcesses;

use crate::profiler::symbols::{CodeAddress, Module, Modules, Region};

/// The least time between listings of the tiers' processes. Listing is needed because records can be lost, and none
/// reports a process that joins a cgroup.
const LIST_INTERVAL: Duration = Duration::from_secs(1);

pub struct Processes {
    tiers: Vec<TierProcesses>,
    members: HashMap<i32, SampledProcess>,
    modules: Modules,
    listed: Instant,
    /// Whether the process list may have changed since `listed`.
    stale: bool,
}

#[derive(Clone)]
pub struct SampledProcess {
    pub tier: usize,
    /// Later mappings override earlier ones. A child shares its parent's list until either maps more.
    code: Arc<Vec<CodeMapping>>,
    /// It started since the last listing, so samples of it may still arrive even if it has exited.
    is_new: bool,
}

#[derive(Clone)]
struct CodeMapping {
    addresses: Range<u64>,
    offset: u64,
    /// None for JIT-compiled code.
    module: Option<Arc<Module>>,
}

impl SampledProcess {
    /// Where an address lies, with the module that can unwind it. None if it is not in code.
    pub fn locate(&self, pid: i32, address: u64) -> Option<(CodeAddress, Option<&Module>)> {
        let code = self.code.iter().rfind(|code| code.addresses.contains(&address))?;
        Some(match &code.module {
            Some(module) => (module.place(code.offset.wrapping_add(address - code.addresses.start)), Some(module)),
            None => (CodeAddress::Jit { pid, address, map_bytes: 0 }, None),
        })
    }
}

impl Processes {
    pub fn new(tiers: &[TierProcesses]) -> Self {
        let (members, modules) = Default::default();
        let mut processes = Self { tiers: tiers.to_vec(), members, modules, listed: Instant::now(), stale: false };
        processes.list();
        processes
    }

    pub fn modules(&self) -> &Modules {
        &self.modules
    }

    /// None for a process that is not the server's.
    pub fn find(&mut self, pid: i32) -> Option<&SampledProcess> {
        let found = self.members.get(&pid);
        self.stale |= found.is_none() && pid > 0;
        found
    }

    pub fn forked(&mut self, parent: i32, child: i32) {
        self.stale = true;
        match self.members.get(&parent) {
            Some(parent) => self.members.insert(child, SampledProcess { is_new: true, ..parent.clone() }),
            // The child may have reused the id of a server process.
            None => self.members.remove(&child),
        };
    }

    pub fn executed(&mut self, pid: i32) {
        self.members.entry(pid).and_modify(|process| process.code = Arc::default());
    }

    pub fn mapped(&mut self, pid: i32, region: Region) {
        let Some(process) = self.members.get_mut(&pid) else { return };
        // The first file that a process maps is its program.
        let module = self.modules.of(pid, &region, process.code.iter().all(|code| code.module.is_none()));
        let (Region { addresses, offset, .. }, code) = (region, Arc::make_mut(&mut process.code));
        code.retain(|old| old.addresses.start < addresses.start || old.addresses.end > addresses.end);
        code.push(CodeMapping { addresses, offset, module });
    }

    pub fn refresh_if_stale(&mut self) {
        if self.stale && self.listed.elapsed() > LIST_INTERVAL {
            self.list();
        }
    }

    fn list(&mut self) {
        let mut living = HashSet::new();
        for (tier, pids) in self.tiers.iter().map(TierProcesses::pids).enumerate().collect::<Vec<_>>() {
            for pid in pids.into_iter().filter(|&pid| living.insert(pid)) {
                if let Entry::Vacant(entry) = self.members.entry(pid) {
                    entry.insert(SampledProcess { tier, code: Arc::default(), is_new: false });
                    Region::all_of(pid).into_iter().for_each(|region| self.mapped(pid, region));
                }
            }
        }
        self.members.retain(|pid, process| std::mem::take(&mut process.is_new) || living.contains(pid));
        (self.listed, self.stale) = (Instant::now(), false);
    }
}
