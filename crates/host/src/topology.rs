//! Which logical CPUs make up which cores and packages, from sysfs.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use corewise_model::cpus::CpuList;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topology {
    /// Every core that is online, package by package.
    pub(crate) cores: Vec<Core>,
    pub(crate) allowed: CpuList,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Core {
    pub package: i32,
    /// Its SMT siblings.
    pub cpus: CpuList,
}

impl Core {
    pub fn holds_any(&self, cpus: &CpuList) -> bool {
        self.cpus.iter().any(|cpu| cpus.contains(cpu))
    }
}

impl Topology {
    /// This machine, as far as the calling thread may use it. Call it before that thread is pinned.
    pub fn of_this_host() -> io::Result<Self> {
        Ok(Self::read(Path::new("/"))?.within(&corewise_sys::affinity::allowed()?.into_iter().collect()))
    }

    /// The machine whose `sys` folder is under `root`, with every online CPU allowed.
    pub fn read(root: &Path) -> io::Result<Self> {
        let folder = root.join("sys/devices/system/cpu");
        let online: CpuList = parse(&folder.join("online"))?;
        let core_of = |&cpu: &usize| {
            let topology = folder.join(format!("cpu{cpu}/topology"));
            // Some sandboxes list their CPUs and nothing more; each then counts as a core.
            if !topology.exists() {
                return Ok(Core { package: 0, cpus: CpuList::from_iter([cpu]) });
            }
            let siblings: CpuList = parse(&topology.join("thread_siblings_list"))?;
            Ok(Core { package: parse(&topology.join("physical_package_id"))?, cpus: siblings.common(&online) })
        };
        let cores = online.iter().map(core_of).collect::<io::Result<BTreeSet<_>>>()?;
        Ok(Self { cores: cores.into_iter().collect(), allowed: online })
    }

    /// The same machine with no CPU allowed outside `cpus`.
    pub fn within(self, cpus: &CpuList) -> Self {
        Self { allowed: self.allowed.common(cpus), ..self }
    }

    /// The logical CPUs that corewise may use.
    pub fn allowed(&self) -> &CpuList {
        &self.allowed
    }

    /// The cores with a CPU that corewise may use.
    pub(crate) fn usable_cores(&self) -> impl Iterator<Item = &Core> {
        self.cores.iter().filter(|core| core.holds_any(&self.allowed))
    }

    pub fn online(&self) -> CpuList {
        self.cores.iter().flat_map(|core| core.cpus.iter().copied()).collect()
    }

    /// `cpus` with their SMT siblings.
    pub(crate) fn whole_cores(&self, cpus: &CpuList) -> CpuList {
        self.cores.iter().filter(|core| core.holds_any(cpus)).flat_map(|core| core.cpus.iter().copied()).collect()
    }

    /// The first of `cpus` on each core, package by package.
    pub(crate) fn one_per_core(&self, cpus: &CpuList) -> Vec<usize> {
        self.cores.iter().filter_map(|core| core.cpus.iter().copied().find(|cpu| cpus.contains(cpu))).collect()
    }

    /// All CPUs of the packages that hold any of `cpus`.
    pub(crate) fn whole_packages(&self, cpus: &CpuList) -> CpuList {
        let packages: BTreeSet<_> = self.cores.iter().filter(|core| core.holds_any(cpus)).map(|c| c.package).collect();
        let cores = self.cores.iter().filter(|core| packages.contains(&core.package));
        cores.flat_map(|core| core.cpus.iter().copied()).collect()
    }
}

fn parse<T: std::str::FromStr<Err: ToString>>(path: &Path) -> io::Result<T> {
    let text = fs::read_to_string(path).map_err(|error| error.to_string());
    let value = text.and_then(|text| text.trim().parse().map_err(|error: T::Err| error.to_string()));
    value.map_err(|error| io::Error::other(format!("cannot read {}: {error}", path.display())))
}
