//! What a run records about this host.

use std::collections::BTreeSet;

use corewise_model::cpus::CpuList;
use corewise_model::run::HostMetadata;
use procfs::{Current, Meminfo};
use rustix::system::uname;

use crate::Topology;

/// This host's name, as stored in a run.
pub fn name() -> String {
    uname().nodename().to_string_lossy().into_owned()
}

/// Packages and cores count only those that corewise may use. The server's and generator's CPUs are left empty.
pub fn metadata(topology: &Topology) -> HostMetadata {
    HostMetadata {
        name: name(),
        kernel: uname().release().to_string_lossy().into_owned(),
        cpu_model: topology.cpu_model(),
        packages: topology.usable_cores().map(|core| core.package).collect::<BTreeSet<_>>().len(),
        cores: topology.usable_cores().count(),
        cpus: topology.allowed().clone(),
        memory_bytes: Meminfo::current().ok().map(|memory| memory.mem_total),
        server_cpus: CpuList::default(),
        generator_cpus: CpuList::default(),
    }
}
