//! That each kind of host setting takes effect.

use std::collections::BTreeSet;
use std::fs;

use corewise_host::Topology;
use corewise_host::settings::{HostSettings, HostTunables, HostTuner};
use corewise_model::placement::{NicAssignment, PlacementPlan, ReplicaPlacement};

use crate::machine::{self, CGROUP, EVERYTHING, JOURNAL, read, receive_interrupts, shell, start_load};
use crate::placement::{affinities, stop};
use crate::support::{Finished, TestDir};

/// For a server on CPUs 1 and 2 behind eth0, with only CPU 7 unused. Each of `switches` is turned on.
pub fn wanted(switches: &[&str], quota: &str) -> HostSettings {
    let feed = NicAssignment { nic: "eth0".to_owned(), address: None, node: Some(0), queue_cpus: vec![1, 2] };
    let replica = ReplicaPlacement { cpus: "1,2".parse().unwrap(), nics: vec![feed], ..ReplicaPlacement::default() };
    let plan = PlacementPlan {
        server: replica.cpus.clone(),
        loops: vec![3, 4, 5, 6],
        replicas: vec![replica],
        ..PlacementPlan::default()
    };
    let given = switches.iter().map(|key| (format!("host.{key}"), "true".to_owned())).collect();
    HostSettings::new(&given, quota.parse().ok(), &Topology::of_this_host().unwrap(), &plan).unwrap()
}

pub fn all_is_set_under_a_lock_and_ctrl_c_restores_it(dir: &TestDir) {
    let interrupts = receive_interrupts("eth0");
    let run = start_load(dir, &format!("-d 100s {EVERYTHING}"));
    for (file, value) in [
        ("/sys/devices/system/cpu/online", "0-2,4-6"),
        ("/proc/sys/net/core/somaxconn", "200000"),
        ("/proc/sys/net/core/netdev_max_backlog", "999999"),
        ("/sys/class/net/eth0/queues/rx-1/rps_cpus", "06"),
        ("/sys/class/net/eth0/queues/rx-2/rps_cpus", ""),
        ("/sys/class/net/eth0/queues/tx-1/xps_cpus", "04"),
        ("/sys/class/net/eth1/queues/rx-3/rps_cpus", "00"),
        (&format!("/proc/irq/{}/smp_affinity_list", interrupts[0].0), "1"),
        (&format!("/proc/irq/{}/smp_affinity_list", interrupts[1].0), "2"),
        (&format!("{CGROUP}/cpu.max"), "150000 100000"),
    ] {
        assert_eq!(read(file), value, "{file}");
    }
    assert!(shell("ethtool -x eth0").split_whitespace().collect::<String>().contains("0:01010101"));
    let members = read(&format!("{CGROUP}/cgroup.procs"));
    let seats: BTreeSet<_> = members.lines().flat_map(|pid| affinities(pid.parse().unwrap())).collect();
    assert_eq!((members.lines().count(), Vec::from_iter(seats).join(" ")), (3, "1 2".to_owned()), "the pins are kept");

    let tuned = machine::snapshot();
    let others = [dir.start("load -d 1s --tune-host"), dir.start("host restore")];
    let bystander = dir.start("load -R 5 --arrivals uniform -d 1s --timeout 30s --json");
    for other in others {
        Finished::from(other).exits(2).says("another run of corewise");
    }
    Finished::from(bystander).doubt("host_tuned_by_another_run");
    machine::assert_matches(&tuned);
    stop(run);
}

pub fn the_quota_throttles_the_server(dir: &TestDir) {
    dir.write("index.html", "");
    // Its child spins, and would fill the core.
    dir.write("spin", "sh -c 'while :; do :; done' & exec \"$COREWISE\" serve --workers 1 --listen \"$1\"");
    let flags = "--command 'sh spin 127.0.0.1:{{port}}' --cores 1 --cpu-quota 0.2 --tune-host --timeout 30s";
    dir.json(&format!("load -R 2 -d 2s --arrivals uniform {flags}")).exits(0).within("server_cpu", 0.1..0.3);
}

pub fn a_moved_interrupt_is_a_doubt(dir: &TestDir) {
    let run = start_load(dir, "--json -d 2s --timeout 30s --tune-host --server-cpus 2 --set placement.nics=eth0");
    fs::write(format!("/proc/irq/{}/smp_affinity_list", receive_interrupts("eth0")[0].0), "3").unwrap();
    let ran = Finished::from(run).exits(0);
    assert!(ran.doubt("host_setting_overwritten")["symptom"].as_str().unwrap().contains("input.0) from 2 to 3"));
    assert!(!ran.out.contains("host_not_tuned"), "{}", ran.out);
}

pub fn exported_scripts_set_the_same_and_undo_it(_: &TestDir) {
    let wanted = wanted(&["rps"], "");
    let mut tuner = HostTuner::open(HostTunables::this()).unwrap();
    tuner.apply(&wanted, || true).unwrap();
    let mut tuned = machine::snapshot();
    tuned.remove(JOURNAL);
    drop(tuner);

    let scripts = wanted.scripts().unwrap();
    shell(&scripts.apply);
    machine::assert_matches(&tuned);
    shell(&scripts.undo);
}
