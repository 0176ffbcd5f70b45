//! Each check passes on a healthy machine, and is the only one to warn when its fault is injected.

use corewise_model::results::host::{CheckStatus, HostCheck};

use crate::machine::Machine;

const CPU: &str = "sys/devices/system/cpu";
const CLOCK: &str = "sys/devices/system/clocksource/clocksource0/current_clocksource";
const MEMORY: &str = "MemAvailable: 8000000 kB\nSwapTotal: 900000 kB\nSwapFree: 900000 kB";
const IDLE: &str = "0 0 0 100 0 0 0 0";

fn healthy() -> Machine {
    let machine = Machine::new([2, 1, 1, 4, 1]);
    machine.nic("eth0", "0000:01:00.0", 0, 4);
    machine.interrupts("eth0-TxRx-0 eth0-TxRx-1");
    for (path, value) in [
        (&*format!("{CPU}/cpu0/cpufreq/scaling_governor"), "performance"),
        (&format!("{CPU}/cpufreq/boost"), "0"),
        (&format!("{CPU}/cpu0/cpuidle/state1/latency"), "2"),
        (&format!("{CPU}/cpu0/cpuidle/state2/latency"), "400"),
        (&format!("{CPU}/cpu0/cpuidle/state2/disable"), "1"),
        (&format!("{CPU}/isolated"), ""),
        (CLOCK, "tsc"),
        ("sys/bus/event_source/devices/cpu/type", "4"),
        ("sys/fs/cgroup/pod/cpu.max", "max 100000"),
        ("sys/fs/cgroup/pod/memory.current", "1000000"),
        ("proc/self/cgroup", "3:cpu,cpuacct:/old\n0::/pod/app"),
        ("proc/self/limits", "Max open files   1024   524288   files"),
        ("proc/meminfo", MEMORY),
        ("proc/1/comm", "init"),
        ("proc/irq/30/effective_affinity_list", "0"),
        ("proc/irq/31/effective_affinity_list", "2"),
        ("proc/sys/kernel/numa_balancing", "0"),
        ("proc/sys/kernel/perf_event_paranoid", "-1"),
        ("proc/sys/net/core/somaxconn", "4096"),
        ("proc/sys/net/ipv4/tcp_max_syn_backlog", "2048"),
        ("proc/sys/net/ipv4/ip_local_port_range", "32768\t60999"),
        ("proc/sys/net/ipv4/tcp_tw_reuse", "2"),
        ("proc/sys/net/netfilter/nf_conntrack_count", "10"),
        ("proc/sys/net/netfilter/nf_conntrack_max", "262144"),
    ] {
        machine.write(path, value);
    }
    machine
}

/// During the pause CPU 3 spends these `ticks`, and the others idle.
fn checks(machine: &Machine, ticks: &str) -> Vec<HostCheck> {
    let stat =
        |ticks: [&str; 2]| String::from_iter((0..8).map(|cpu| format!("cpu{cpu} {}\n", ticks[usize::from(cpu == 3)])));
    machine.write("proc/stat", stat(["0 0 0 0 0 0 0 0"; 2]));
    corewise_host::check(&machine.topology(), || machine.write("proc/stat", stat([IDLE, ticks]))).checks
}

#[track_caller]
fn warns_only(machine: &Machine, ticks: &str, code: &str, words: &str) {
    let found: Vec<_> = checks(machine, ticks).into_iter().filter(|check| check.status != CheckStatus::Ok).collect();
    let [check] = &found[..] else { panic!("{code}: {found:?}") };
    assert!(check.code == code && check.message.contains(words) && check.remedy.is_some(), "{code}: {check:?}");
}

#[test]
fn a_healthy_machine_passes_and_missing_data_is_unavailable() {
    assert_eq!(checks(&healthy(), IDLE).into_iter().find(|check| check.status != CheckStatus::Ok), None);
    let bare = corewise_host::check(&Machine::new([2, 1, 1, 1, 1]).topology(), || ()).checks;
    let seen: Vec<_> =
        bare.iter().filter(|check| check.status != CheckStatus::Unavailable).map(|it| &it.code).collect();
    assert_eq!(seen, ["cores"]);
}

#[test]
fn each_injected_fault_gets_its_warning() {
    for (code, path, value, words) in [
        ("governor", &*format!("{CPU}/cpu5/cpufreq/scaling_governor"), "powersave", "CPU 5 has the powersave"),
        ("turbo", &format!("{CPU}/cpufreq/boost"), "1", "Turbo is on"),
        ("turbo", &format!("{CPU}/intel_pstate/no_turbo"), "0", "Turbo is on"),
        ("idle_states", &format!("{CPU}/cpu0/cpuidle/state2/disable"), "0", "400 us"),
        ("isolated_cpus", &format!("{CPU}/isolated"), "6-9", "CPU 6-7 is"),
        ("clock_source", CLOCK, "hpet", "hpet"),
        ("cpu_quota", "sys/fs/cgroup/pod/cpu.max", "150000 100000", "1.5 of the 8 CPUs"),
        ("memory", "sys/fs/cgroup/pod/memory.max", "269435456", "256 MiB"),
        ("swap", "proc/meminfo", &MEMORY.replace("Free: 900000", "Free: 797600"), "100 MiB"),
        ("numa_balancing", "proc/sys/kernel/numa_balancing", "1", "is on"),
        ("descriptors", "proc/self/limits", "Max open files   1024   4096   files", "A process may open 4,096"),
        ("descriptors", "proc/sys/fs/file-max", "9000", "system may open 9,000"),
        ("perf_permission", "proc/sys/kernel/perf_event_paranoid", "2", "is 2"),
        ("backlog", "proc/sys/net/core/somaxconn", "128", "is 128"),
        ("syn_backlog", "proc/sys/net/ipv4/tcp_max_syn_backlog", "128", "is 128"),
        ("local_ports", "proc/sys/net/ipv4/ip_local_port_range", "50000\t55999", "about 100 new"),
        ("time_wait", "proc/sys/net/ipv4/tcp_tw_reuse", "0", "never"),
        ("conntrack", "proc/sys/net/netfilter/nf_conntrack_max", "65536", "65,536"),
        ("conntrack", "proc/sys/net/netfilter/nf_conntrack_count", "200000", "200,000 in use"),
        ("irqbalance", "proc/77/comm", "irqbalance", "process 77"),
        ("nic_interrupts", "proc/irq/31/effective_affinity_list", "0", "eth0 interrupt CPU 0,"),
        ("cores", "proc/self/status", "Cpus_allowed_list:\t0", "1 of 8"),
    ] {
        let machine = healthy();
        machine.write(path, value);
        warns_only(&machine, IDLE, code, words);
    }
    warns_only(&healthy(), "30 0 10 60 0 0 0 0", "busy_cpus", "CPU 3 up to 40%");
    warns_only(&healthy(), "0 0 0 60 0 0 0 40", "steal", "5%");
}

#[test]
fn a_cgroup_v1_quota_counts_and_rps_or_a_capability_clears_a_warning() {
    let machine = healthy();
    machine.nic("eth1", "0000:02:00.0", 0, 1);
    warns_only(&machine, IDLE, "nic_queues", "eth1 has 1 receive queue for 8 cores");
    machine.write("sys/class/net/eth1/queues/rx-0/rps_cpus", "00000000,000000ff");
    machine.write("proc/sys/kernel/perf_event_paranoid", 2);
    machine.write("proc/self/status", "CapEff:\t0000004000000000");
    machine.write("sys/fs/cgroup/cpu,cpuacct/old/cpu.cfs_quota_us", 50_000);
    machine.write("sys/fs/cgroup/cpu,cpuacct/old/cpu.cfs_period_us", 100_000);
    warns_only(&machine, IDLE, "cpu_quota", "0.5 of the 8 CPUs");
}
