//! Builds the /sys and /proc of a fake machine, and placement requests from short strings.

use std::fmt::Display;
use std::fs;
use std::os::unix::fs::symlink;

use corewise_host::{PlacementRequest, PlacementSettings, ServerLocation, Topology};
use corewise_model::cpus::CpuList;
use corewise_model::settings::Settings;
use tempfile::TempDir;

pub struct Machine(pub TempDir);

impl Machine {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// Each count is per unit of the one before. CPUs are numbered as on many Intel machines: packages alternate, and
    /// the second threads follow all the first ones.
    pub fn new([packages, nodes, caches, cores, threads]: [usize; 5]) -> Self {
        let (machine, all_cores) = (Self::empty(), packages * nodes * caches * cores);
        let all = 0..all_cores * threads;
        let group = |cpu: usize, size: usize| (cpu % packages, cpu % all_cores / packages / size);
        let with = |cpu, size| all.clone().filter(|&it| group(it, size) == group(cpu, size)).collect::<CpuList>();
        for cpu in all.clone() {
            let write =
                |file, value: &dyn Display| machine.write(&format!("sys/devices/system/cpu/cpu{cpu}/{file}"), value);
            write("topology/thread_siblings_list", &with(cpu, 1));
            write("topology/physical_package_id", &(cpu % packages));
            write("cache/index3/level", &3);
            write("cache/index3/size", &"8192K");
            write("cache/index3/shared_cpu_list", &with(cpu, cores));
        }
        for node in 0..packages * nodes {
            let cpus = with(node / nodes + packages * (node % nodes) * caches * cores, caches * cores);
            let distance = |to| {
                if to == node {
                    "10 "
                } else if to / nodes == node / nodes {
                    "16 "
                } else {
                    "32 "
                }
            };
            machine.node(node, cpus, 1 << 20);
            machine.write(
                &format!("sys/devices/system/node/node{node}/distance"),
                String::from_iter((0..packages * nodes).map(distance)),
            );
        }
        machine.write("sys/devices/system/cpu/online", all.collect::<CpuList>());
        machine
    }

    pub fn write(&self, path: &str, value: impl Display) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{value}\n")).unwrap();
    }

    pub fn node(&self, id: usize, cpus: impl Display, kibibytes: u64) {
        self.write(&format!("sys/devices/system/node/node{id}/cpulist"), cpus);
        self.write(&format!("sys/devices/system/node/node{id}/meminfo"), format!("Node {id} MemTotal: {kibibytes} kB"));
    }

    /// `device` is a PCI function, or one and its virtio device: `0000:01:00.0/virtio3`.
    pub fn nic(&self, name: &str, device: &str, node: i32, queues: usize) {
        self.write(&format!("sys/devices/{}/numa_node", device.split('/').next().unwrap()), node);
        self.write(&format!("sys/devices/{device}/uevent"), "");
        self.write(&format!("sys/class/net/{name}/operstate"), "up");
        let at = |path: String| self.0.path().join(path);
        symlink(at(format!("sys/devices/{device}")), at(format!("sys/class/net/{name}/device"))).unwrap();
        for queue in 0..queues {
            self.write(&format!("sys/class/net/{name}/queues/rx-{queue}/rps_cpus"), "00000000,00000000");
            self.write(&format!("sys/class/net/{name}/queues/tx-{queue}/xps_cpus"), 0);
        }
    }

    /// Writes /proc/interrupts with these names, numbered from 30.
    pub fn interrupts(&self, names: &str) {
        let lines = names.split(' ').zip(30..).map(|(name, irq)| format!(" {irq}:  1  2  PCI-MSI 7-edge  {name}\n"));
        self.write("proc/interrupts", format!("   CPU0  CPU1\n{}", String::from_iter(lines)));
    }

    pub fn topology(&self) -> Topology {
        Topology::read(self.0.path()).unwrap()
    }
}

/// Parses words such as `cores=2 pin=core`.
pub fn request(flags: &str) -> PlacementRequest {
    let (mut request, mut keys) = (PlacementRequest::default(), Settings::new());
    for flag in flags.split_whitespace() {
        match flag.split_once('=').unwrap_or((flag, "")) {
            ("local", _) => request.server = ServerLocation::Local,
            ("remote", _) => request.server = ServerLocation::Remote,
            ("cores", count) => request.cores = count.parse().ok(),
            ("quota", cpus) => request.quota = cpus.parse().ok(),
            ("t", count) => request.threads = count.parse().ok(),
            ("server", cpus) => request.server_cpus = cpus.parse().ok(),
            ("generator", cpus) => request.generator_cpus = cpus.parse().ok(),
            (key, value) => drop(keys.insert(format!("placement.{key}"), value.to_owned())),
        }
    }
    PlacementRequest { layout: PlacementSettings::new(&keys).unwrap(), ..request }
}
