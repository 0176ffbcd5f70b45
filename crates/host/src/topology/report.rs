//! The result of `corewise host show`.

use std::collections::BTreeSet;

use corewise_model::results::host::{HostShowResult, TopologyCounts};

use super::Topology;
use crate::files;

impl Topology {
    pub fn report(&self) -> HostShowResult {
        let online = self.online();
        let counts = TopologyCounts {
            packages: BTreeSet::from_iter(self.cores.iter().map(|core| core.package)).len(),
            numa_nodes: self.nodes.len().max(1),
            l3_groups: (!self.caches.is_empty()).then(|| self.caches.iter().filter(|cache| cache.level == 3).count()),
            cores: self.cores.len(),
            online_cpus: online.len(),
            allowed_cpus: self.allowed.len(),
            cpu_kinds: self.kinds.len(),
        };
        let Self { cores, caches, kinds, nodes, nics, allowed, offline, .. } = self.clone();
        let cpu_model = self.cpu_model();
        HostShowResult { cpu_model, counts, online, offline, allowed, cores, caches, kinds, nodes, nics }
    }

    /// None on Arm, whose kernels give no model name.
    pub(crate) fn cpu_model(&self) -> Option<String> {
        let info = files::text(self.root.join("proc/cpuinfo"))?;
        let model = files::field(&info, "model name").or_else(|| files::field(&info, "cpu"))?;
        Some(model.split_whitespace().collect::<Vec<_>>().join(" "))
    }
}
