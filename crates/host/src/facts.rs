//! What a run records about this host.

use std::collections::BTreeSet;

use corewise_model::placement::Plan;
use corewise_model::run::HostFacts;
use procfs::{Current, Meminfo};
use rustix::system::uname;

use crate::Topology;

/// This host's name, as records give it.
pub fn name() -> String {
    uname().nodename().to_string_lossy().into_owned()
}

/// Packages and cores are counted where corewise may use them.
pub fn facts(topology: &Topology, plan: &Plan) -> HostFacts {
    HostFacts {
        name: name(),
        kernel: uname().release().to_string_lossy().into_owned(),
        cpu_model: topology.cpu_model(),
        packages: topology.usable_cores().map(|core| core.package).collect::<BTreeSet<_>>().len(),
        cores: topology.usable_cores().count(),
        cpus: topology.allowed().clone(),
        memory_bytes: Meminfo::current().ok().map(|memory| memory.mem_total),
        server_cpus: plan.server.clone(),
        generator_cpus: plan.generator_cpus(),
    }
}

/// The cgroup's CPU quota, rounded down to whole CPUs but at least 1, where that is fewer than the calling thread may
/// run on. Call it before that thread is pinned.
pub fn cpu_quota() -> Option<usize> {
    let usable = std::thread::available_parallelism().ok()?.get();
    (usable < corewise_sys::affinity::allowed().ok()?.len()).then_some(usable)
}
