//! The guest's settings, and runs of corewise in it.
//!
//! CPUs 0-3 and eth0 are on node 0, CPUs 4-7 and eth1 on node 1, and CPUs 2N and 2N+1 are one core.

use std::collections::BTreeMap;
use std::fs;
use std::process::{Child, Command};

use corewise_sys::ethtool;

use crate::support::{TestDir, agents, ms, wait_until};

pub const JOURNAL: &str = "/var/lib/corewise/host-journal.json";
pub const CGROUP: &str = "/sys/fs/cgroup/corewise";

/// Flags that change one setting of every kind, with eth0 as the only NIC.
pub const EVERYTHING: &str = "--stack nginx --tune-host --server-cpus 1,2 --generator-cpus 4-6 --cpu-quota 1.5 \
    --set placement.nics=eth0 --set placement.pin=core --set host.offline=true --set host.rps=true";

const WATCHED: [&str; 16] = [
    "/proc/irq/*/smp_affinity_list",
    "/proc/sys/fs/file-max",
    "/proc/sys/kernel/pid_max",
    "/proc/sys/kernel/randomize_va_space",
    "/proc/sys/net/core/*max*",
    "/proc/sys/net/ipv4/conf/all/arp_filter",
    "/proc/sys/net/ipv4/ip_local_port_range",
    "/proc/sys/net/ipv4/tcp_fin_timeout",
    "/proc/sys/net/ipv4/tcp_max_syn_backlog",
    "/proc/sys/net/ipv4/tcp_syncookies",
    "/proc/sys/vm/max_map_count",
    "/sys/class/net/eth?/queues/*/?ps_cpus",
    "/sys/devices/system/cpu/online",
    "/sys/fs/cgroup/cgroup.subtree_control",
    "/sys/fs/cgroup/*/cgroup.type",
    JOURNAL,
];

pub type Snapshot = BTreeMap<String, String>;

/// A file's trimmed text, or nothing if it does not exist.
pub fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}

pub fn shell(script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Sets unusual values, which no driver would return to by itself.
pub fn set_unusual_values() {
    shell(&format!(
        "ethtool -X eth0 weight 1 2 0 1
        echo 30 >/sys/class/net/eth0/queues/rx-3/rps_cpus
        echo 81 >/sys/class/net/eth0/queues/tx-1/xps_cpus
        echo 28 >/sys/class/net/eth1/queues/tx-2/xps_cpus
        echo 7 >/proc/irq/{}/smp_affinity_list
        echo 5 >/proc/irq/{}/smp_affinity_list
        echo 3 >/proc/irq/1/smp_affinity_list
        echo 999999 >/proc/sys/net/core/netdev_max_backlog
        echo +cpuset >/sys/fs/cgroup/cgroup.subtree_control",
        receive_interrupts("eth0")[3].0,
        receive_interrupts("eth1")[0].0,
    ));
}

/// Reads every watched setting. It starts no program, since each takes 0.1 s under emulation.
pub fn snapshot() -> Snapshot {
    let files = WATCHED.iter().flat_map(|pattern| glob::glob(pattern).unwrap()).flatten();
    let files = files.map(|file| file.display().to_string()).map(|file| (file.clone(), read(&file)));
    let driver = |nic: &str| (nic.to_owned(), format!("{:?}", (ethtool::queues(nic), ethtool::rss_table(nic))));
    files.chain(["eth0", "eth1"].map(driver)).collect()
}

#[track_caller]
pub fn assert_matches(expected: &Snapshot) {
    let now = snapshot();
    let all = expected.keys().chain(now.keys()).map(|name| (name, (expected.get(name), now.get(name))));
    let changed: BTreeMap<_, _> = all.filter(|(_, (was, is))| was != is).collect();
    assert!(changed.is_empty(), "{changed:#?}");
}

/// For each receive queue of a NIC, its interrupt and how often each CPU has taken it. All CPUs must be online.
pub fn receive_interrupts(nic: &str) -> Vec<(u32, Vec<u64>)> {
    let device = fs::read_link(format!("/sys/class/net/{nic}/device")).unwrap();
    let name = format!(" {}-input.", device.file_name().unwrap().display());
    let parse = |line: &str| {
        let (number, counts) = line.trim().split_once(':').unwrap();
        (number.parse().unwrap(), counts.split_whitespace().map_while(|count| count.parse().ok()).collect())
    };
    read("/proc/interrupts").lines().filter(|line| line.contains(&name)).map(parse).collect()
}

/// Starts a light load, and returns once the generator is running, by which time the setup is complete.
pub fn start_load(dir: &TestDir, flags: &str) -> Child {
    let mut run = dir.start(&format!("load -R 5 --arrivals uniform {flags}"));
    wait_until("the load has begun", || {
        if run.try_wait().unwrap().is_some() {
            panic!("it ended: {}", std::io::read_to_string(run.stderr.take().unwrap()).unwrap());
        }
        // Polling more often would slow the emulation.
        std::thread::sleep(ms(100));
        let agents = agents(&run);
        let mut threads =
            agents.iter().flat_map(|pid| glob::glob(&format!("/proc/{pid}/task/*/comm"))).flatten().flatten();
        threads.any(|name| read(name.to_str().unwrap()) == "load-0")
    });
    run
}
