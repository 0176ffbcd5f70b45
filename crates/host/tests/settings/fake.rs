//! A host of five CPUs and two NICs, as files in a folder.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use corewise_host::Topology;
use corewise_host::settings::{HostSettings, HostTunables, HostTuner};
use corewise_model::placement::{NicAssignment, PlacementPlan, ReplicaPlacement};
use corewise_model::results::CommandError;
use corewise_model::text::BadInput;
use tempfile::TempDir;

pub const JOURNAL: &str = "var/lib/corewise/host-journal.json";
pub const BOOT: &str = "proc/sys/kernel/random/boot_id";
pub const SOMAXCONN: &str = "proc/sys/net/core/somaxconn";

const FILES: [(&str, &str); 14] = [
    (BOOT, "the-first-boot"),
    (SOMAXCONN, "4096"),
    ("proc/sys/net/ipv4/tcp_max_syn_backlog", "512"),
    ("proc/sys/net/core/netdev_max_backlog", "1000"),
    ("proc/sys/net/ipv4/ip_local_port_range", "32768 65535"),
    ("proc/sys/net/ipv4/tcp_fin_timeout", "60"),
    ("proc/sys/net/core/rmem_max", "212992"),
    ("proc/sys/net/core/wmem_max", "16777216"),
    ("proc/sys/fs/file-max", "9223372036854775807"),
    ("proc/sys/kernel/pid_max", "4194304"),
    ("proc/sys/vm/max_map_count", "65530"),
    ("sys/devices/system/cpu/online", "0-3,33"),
    ("sys/devices/system/cpu/cpu2/online", "1"),
    ("run/.keep", ""),
];

pub struct FakeHost(TempDir);

impl FakeHost {
    pub fn new() -> Self {
        let fake = Self(TempDir::new().unwrap());
        FILES.iter().for_each(|(file, text)| fake.write(file, text));
        let mut listing = "CPU0\n".to_owned();
        for (number, nic, queue) in [(30, "eth0", 0), (31, "eth0", 1), (40, "eth1", 0), (41, "eth1", 1)] {
            listing += &format!("{number}: 0 PCI-MSI {number}-edge {nic}-TxRx-{queue}\n");
            fake.write(&format!("sys/kernel/irq/{number}/actions"), &format!("{nic}-TxRx-{queue}"));
            fake.write(&format!("proc/irq/{number}/smp_affinity_list"), "0-3");
            fake.write(&format!("sys/class/net/{nic}/device/msi_irqs/{number}"), "msix");
            fake.write(&format!("sys/class/net/{nic}/queues/rx-{queue}/rps_cpus"), "0");
            fake.write(&format!("sys/class/net/{nic}/queues/tx-{queue}/xps_cpus"), "f");
        }
        fake.write("proc/interrupts", &listing);
        fake
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    pub fn write(&self, file: &str, text: &str) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), format!("{text}\n")).unwrap();
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap().trim().to_owned()
    }

    pub fn host(&self) -> HostTunables {
        HostTunables::under(self.0.path())
    }

    pub fn topology(&self) -> Topology {
        Topology::read(self.0.path()).unwrap()
    }

    /// Parses `settings`, whose keys lack the `host.` prefix.
    pub fn host_settings(&self, settings: &str, plan: &PlacementPlan) -> Result<HostSettings, BadInput> {
        let pairs = settings.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        let given = pairs.map(|(key, value)| (format!("host.{key}"), value.to_owned())).collect();
        HostSettings::new(&given, None, &self.topology(), plan)
    }

    pub fn tuned(&self, settings: &str) -> Result<HostTuner, CommandError> {
        let mut tuner = HostTuner::open(self.host())?;
        tuner.apply(&self.host_settings(settings, &plan())?, || true).map(|()| tuner)
    }

    /// Every file but the lock.
    pub fn snapshot(&self) -> BTreeMap<PathBuf, String> {
        let mut files = BTreeMap::new();
        ["proc", "sys", "var"].iter().for_each(|top| collect(&self.path(top), &mut files));
        files
    }
}

fn collect(path: &Path, files: &mut BTreeMap<PathBuf, String>) {
    files.extend(fs::read_to_string(path).map(|text| (path.to_owned(), text)));
    fs::read_dir(path).into_iter().flatten().for_each(|entry| collect(&entry.unwrap().path(), files));
}

/// The server is on CPUs 1 and 33 behind eth0, and the generator on CPU 3.
pub fn plan() -> PlacementPlan {
    let feed = NicAssignment { nic: "eth0".to_owned(), address: None, node: None, queue_cpus: vec![1, 33] };
    let replica = ReplicaPlacement { cpus: "1,33".parse().unwrap(), nics: vec![feed], ..ReplicaPlacement::default() };
    PlacementPlan { server: replica.cpus.clone(), loops: vec![3], replicas: vec![replica], ..PlacementPlan::default() }
}
