//! Plans for fake machines.

use std::fs;

use corewise_host::{PlacementRequest, Topology};
use corewise_model::cpus::CpuList;

use crate::machine::{Machine, request};

fn machine(packages: usize, cores: usize, threads: usize) -> Topology {
    Machine::new([packages, 1, 1, cores / packages, threads]).topology()
}

/// `SERVER [LOOPS] SHARED`, or the error.
fn plan(topology: &Topology, flags: &str) -> String {
    match corewise_host::plan(topology, &request(flags)) {
        Ok(plan) => format!("{} {:?} {}", plan.server, plan.loops, plan.shared).trim().to_owned(),
        Err(error) => error.0,
    }
}

#[test]
fn the_server_fills_one_package_and_the_generator_takes_the_far_one() {
    let machine = machine(2, 8, 2);
    for (flags, expected) in [
        ("", "0,2,4,6 [1, 3, 5, 7]"),
        ("cores=1", "0 [1, 3, 5, 7]"),
        ("cores=1 t=5", "0 [1, 3, 5, 6, 7]"),
        ("cores=6", "0-4,6 [5, 7]"),
        ("cores=6 t=3", "0-4,6 [5, 7, 7]"),
        ("server=1,11 t=2", "1,11 [4, 6]"),
        ("server=0-3,8-11 cores=2 t=1", "0,2 [7]"),
        ("generator=8,2", "1,3-4,6 [2, 8]"),
        ("generator=0,1,8 t=2 cores=1", "2 [0, 1]"),
        ("local", "[1, 3, 5, 7]"),
        ("local t=8", "[1, 2, 3, 4, 5, 6, 7, 7]"),
        ("local server=7", "[0, 2, 4, 6]"),
        ("remote", "[0, 1, 2, 3, 4, 5, 6, 7]"),
    ] {
        assert_eq!(plan(&machine, flags), expected, "{flags}");
    }
}

#[test]
fn the_plan_says_where_sharing_cannot_be_avoided() {
    assert_eq!(plan(&machine(1, 1, 1), ""), "0 [0] 0");
    assert_eq!(plan(&machine(1, 1, 1), "local"), "[0] 0");
    assert_eq!(plan(&machine(1, 1, 1), "remote"), "[0]");
    assert_eq!(plan(&machine(1, 1, 2), ""), "0 [1] 1");
    assert_eq!(plan(&machine(1, 2, 1), ""), "0 [1]");
    assert_eq!(plan(&machine(1, 2, 1), "cores=2"), "0-1 [1] 1");
    assert_eq!(plan(&machine(1, 2, 1), "generator=0-1"), "0 [0, 1] 0");
    assert_eq!(plan(&machine(1, 2, 2), "cores=2"), "0-1 [3] 3");
}

#[test]
fn an_impossible_request_is_rejected_with_a_description_of_the_machine() {
    let whole = machine(1, 4, 2);
    let part = whole.clone().within(&"1-2".parse().unwrap());
    assert_eq!(plan(&whole, "cores=5"), "--cores is 5, but this machine has 4 cores (CPU 0-7)");
    assert_eq!(plan(&whole, "cores=2 server=0,4"), "--cores is 2, but --server-cpus 0,4 spans 1 core");
    assert_eq!(
        plan(&part, "generator=2-3"),
        "--generator-cpus names CPU 3, but this machine has 4 cores (CPU 0-7), of which corewise may use 2 (CPU 1-2)"
    );
    assert_eq!(plan(&part, "local server=6"), "[1]");
    for flags in ["cores=0", "t=0", "t=9999999", "server=", "server=8", "local cores=1", "remote server=0"] {
        assert!(corewise_host::plan(&whole, &request(flags)).is_err(), "{flags}");
    }
}

#[test]
fn under_any_cpuset_a_plan_keeps_to_it_and_shares_a_core_only_when_the_server_has_them_all() {
    let whole = machine(2, 4, 2);
    for mask in 1..256 {
        let allowed: CpuList = (0..8).filter(|cpu| mask >> cpu & 1 == 1).collect();
        let cores_of = |cpus: &CpuList| cpus.iter().map(|cpu| cpu % 4).collect::<CpuList>().len();
        for cores in 1..=cores_of(&allowed) {
            let plan =
                corewise_host::plan(&whole.clone().within(&allowed), &request(&format!("cores={cores}"))).unwrap();
            assert_eq!((plan.server.len(), cores_of(&plan.server)), (cores, cores));
            assert!(!plan.loops.is_empty() && plan.server.iter().chain(&plan.loops).all(|cpu| allowed.contains(cpu)));
            assert_eq!(plan.shared.is_empty(), cores < cores_of(&allowed), "{allowed}: {plan:?}");
        }
    }
}

#[test]
fn this_host_has_facts() {
    let topology = Topology::of_this_host().unwrap();
    let metadata = corewise_host::metadata(&topology);
    assert_eq!(*metadata.cpus, corewise_sys::affinity::allowed().unwrap());
    assert_eq!(metadata.kernel, fs::read_to_string("/proc/sys/kernel/osrelease").unwrap().trim());
}

#[test]
fn the_server_spreads_takes_siblings_and_covers_a_quota_when_told() {
    let machine = machine(2, 8, 2);
    assert_eq!(plan(&machine, "cores=3 order=spread"), "0-2 [3, 5, 6, 7]");
    assert_eq!(plan(&machine, "cores=2 smt=true"), "0,2,8,10 [1, 3, 5, 7]");
    assert_eq!(plan(&machine, "quota=0.5"), "0 [1, 3, 5, 7]");
    assert_eq!(plan(&machine, "quota=2.1"), "0,2,4 [1, 3, 5, 7]");
    assert_eq!(plan(&machine, "quota=0.5 cores=2"), "0,2 [1, 3, 5, 7]");
    assert_eq!(plan(&machine, "quota=9"), "--cpu-quota is 9, but this machine has 8 cores (CPU 0-15)");
}

#[test]
fn the_generator_goes_to_the_farthest_node_and_else_to_another_cache() {
    let machine = Machine::new([1, 3, 1, 2, 1]);
    machine.write("sys/devices/system/node/node0/distance", "10 30 15");
    assert_eq!(plan(&machine.topology(), "cores=1 t=2"), "0 [2, 3]");
    assert_eq!(plan(&Machine::new([1, 1, 2, 2, 1]).topology(), "server=2 t=2"), "2 [0, 1]");
}

#[test]
fn a_hybrid_gives_its_fast_cores_first_and_says_where_kinds_mix() {
    let machine = Machine::new([1, 1, 1, 6, 1]);
    for (cpu, capacity) in [400, 400, 400, 400, 1024, 990].into_iter().enumerate() {
        machine.write(&format!("sys/devices/system/cpu/cpu{cpu}/cpu_capacity"), capacity);
    }
    let topology = machine.topology();
    let notes = |flags| corewise_host::plan(&topology, &request(flags)).unwrap().notes;
    assert_eq!((plan(&topology, ""), notes("")), ("4-5 [1, 2, 3]".to_owned(), Vec::new()));
    assert_eq!(notes("cores=3"), ["The server has cores of more than one kind: CPU 0 is slower than the rest."]);
    machine.write("sys/devices/cpu_atom/cpus", "0,2-5");
    assert_eq!(plan(&machine.topology(), "t=1"), "1 [5]");
}

#[test]
fn under_a_cpu_quota_the_server_and_the_generator_stay_within_it() {
    let under = |file, quota| {
        let machine = Machine::new([1, 1, 1, 64, 2]);
        machine.write("proc/self/cgroup", "0::/pod/container");
        machine.write(&format!("sys/fs/cgroup/{file}"), quota);
        machine.topology()
    };
    let sizes = |topology: &Topology, request: &PlacementRequest| {
        let plan = corewise_host::plan(topology, request).unwrap();
        (plan.server.len(), plan.loops.len())
    };
    let four = under("pod/cpu.max", "400000 100000");
    for (flags, expected) in [("", (2, 2)), ("smt=true", (2, 2)), ("cores=3", (3, 1)), ("cores=8 t=4", (8, 4))] {
        assert_eq!(sizes(&four, &request(flags)), expected, "{flags}");
    }
    let alone = PlacementRequest { is_dedicated: true, ..request("") };
    assert_eq!(sizes(&four, &alone), (4, 0));
    assert_eq!(sizes(&four, &PlacementRequest { has_own_quota: true, ..request("") }).0, 4);
    assert_eq!(corewise_host::core_counts(&four, &request("")).unwrap(), [1, 2]);
    assert_eq!(corewise_host::core_counts(&four, &alone).unwrap(), [1, 2, 4]);
    assert_eq!(sizes(&under("cpu.max", "50000 100000"), &request("")), (1, 1));
    assert_eq!(sizes(&under("cpu.max", "650000 100000"), &alone), (6, 0));
    assert_eq!(sizes(&under("cpu.max", "max 100000"), &request("")), (32, 32));
}
