//! Replicas, pinning and NICs, and what is worth trying on a machine.

use corewise_host::{PlacementSettings, Topology};
use corewise_model::placement::{NicAssignment, PlacementPlan, ReplicaPlacement};

use crate::machine::{Machine, request};

fn plan(topology: &Topology, flags: &str) -> PlacementPlan {
    corewise_host::plan(topology, &request(flags)).unwrap()
}

/// `CPUS [NODES] NIC[QUEUE CPUS]` for each replica, or the error.
fn replicas(topology: &Topology, flags: &str) -> String {
    let feed = |feed: &NicAssignment| format!(" {}{:?}", feed.nic, feed.queue_cpus);
    let replica =
        |it: &ReplicaPlacement| format!("{} {:?}{}", it.cpus, it.nodes, String::from_iter(it.nics.iter().map(feed)));
    let plan = corewise_host::plan(topology, &request(flags));
    plan.map_or_else(|error| error.0, |plan| Vec::from_iter(plan.replicas.iter().map(replica)).join("; "))
}

#[test]
fn there_is_a_replica_for_each_domain_in_use_with_its_own_memory() {
    let topology = Machine::new([2, 2, 2, 2, 1]).topology();
    for (flags, expected) in [
        ("cores=3", "0,2,4 []"),
        ("cores=3 replicas=core", "0 [0]; 2 [0]; 4 [0]"),
        ("cores=5 replicas=cache", "0,2 [0]; 4,6 [0]; 8 [1]"),
        ("cores=5 replicas=node", "0,2,4,6 [0]; 8 [1]"),
        ("cores=9 replicas=socket", "0,2,4,6,8,10,12,14 [0, 1]; 1 [2]"),
        ("cores=4 replicas=socket order=spread", "0,2 [0]; 1,3 [2]"),
    ] {
        assert_eq!(replicas(&topology, flags), expected, "{flags}");
    }
    assert_eq!(replicas(&Machine::new([1, 1, 1, 2, 1]).topology(), "cores=2 replicas=core"), "0 []; 1 []");
    let notes = plan(&topology, "cores=2 replicas=socket site=copied").notes;
    assert!(notes[0].contains("one replica only") && notes[1].contains("changes nothing"), "{notes:?}");
}

#[test]
fn a_node_without_usable_memory_uses_the_nearest() {
    let machine = Machine::new([2, 2, 1, 1, 1]);
    machine.node(3, 3, 0);
    machine.write("proc/self/status", "Cpus_allowed_list:\t0-3\nMems_allowed_list:\t1-3");
    assert_eq!(replicas(&machine.topology(), "cores=4 replicas=node"), "0 [1]; 2 [1]; 1 [2]; 3 [2]");
    assert!(plan(&machine.topology(), "cores=4").notes[0].starts_with("CPU 0,3 uses remote memory"));
}

#[test]
fn pinning_gives_each_core_its_share_of_the_workers() {
    let topology = Machine::new([1, 1, 2, 2, 2]).topology();
    let worker_cpus =
        |flags| Vec::from_iter(plan(&topology, flags).replicas[0].worker_cpus.iter().map(ToString::to_string));
    assert!(worker_cpus("cores=3").is_empty());
    assert_eq!(worker_cpus("cores=3 pin=core"), ["0", "1", "2"]);
    assert_eq!(worker_cpus("cores=2 pin=core smt=true"), ["0,4", "1,5"]);
    assert_eq!(worker_cpus("cores=3 pin=domain"), ["0-1", "2", "0-1"]);
}

fn with_nics() -> Machine {
    let machine = Machine::new([2, 1, 1, 4, 1]);
    machine.nic("eth0", "0000:01:00.0", 0, 4);
    machine.nic("eth1", "0000:81:00.0/virtio3", 1, 4);
    machine
}

#[test]
fn packets_arrive_on_the_nics_node_and_are_served_there_or_across() {
    let topology = with_nics().topology();
    let both = "cores=4 order=spread replicas=socket";
    for (flags, expected) in [
        (both, "0,2 [0]; 1,3 [1]"),
        (&format!("{both} nic_mapping=direct"), "0,2 [0] eth0[0, 2]; 1,3 [1] eth1[1, 3]"),
        (&format!("{both} nic_mapping=indirect"), "0,2 [0] eth1[1, 3]; 1,3 [1] eth0[0, 2]"),
        (&format!("{both} nics=eth0"), "0,2 [0] eth0[0, 2]; 1,3 [1] eth0[0, 2]"),
        ("cores=4 order=spread nics=eth0,eth1", "0-3 [] eth0[0, 2] eth1[1, 3]"),
        ("cores=2 nics=eth1", "1,3 [] eth1[1, 3]"),
        ("cores=2 nics=eth0 nic_mapping=indirect", "1,3 [] eth0[0, 2]"),
    ] {
        assert_eq!(replicas(&topology, flags), expected, "{flags}");
    }
    let crossed = plan(&topology, "cores=2 nics=eth0 nic_mapping=indirect");
    assert_eq!(crossed.loops, [4, 5, 6, 7]);
    assert_eq!(crossed.notes, ["The interrupts of eth0 take CPU 0,2, beyond the server's cores."]);
}

#[test]
fn a_bond_or_a_vlan_uses_the_queues_of_its_ports() {
    let machine = with_nics();
    machine.nic("eth2", "0000:82:00.0", 1, 4);
    for (upper, lower) in
        [("bond0", "eth1"), ("bond0", "eth2"), ("bond0.7", "bond0"), ("br0", "eth0"), ("br0", "veth1")]
    {
        machine.write(&format!("sys/class/net/{upper}/lower_{lower}/uevent"), "");
    }
    let topology = machine.topology();
    let bonded = "1,3 [] eth1[1, 3] eth2[1, 3]";
    for (flags, expected) in [
        ("cores=2 nics=bond0", bonded),
        ("cores=2 nics=bond0.7", bonded),
        ("cores=2 nics=eth1,eth2", bonded),
        ("cores=2 nics=br0", "0,2 [] eth0[0, 2]"),
        ("cores=2 order=spread replicas=socket nic_mapping=direct", "0 [0] eth0[0]; 1 [1] eth1[1] eth2[1]"),
    ] {
        assert_eq!(replicas(&topology, flags), expected, "{flags}");
    }

    // A dump has no addresses, but the topology that an agent sends has.
    let mut sent = serde_json::to_value(&topology).unwrap();
    let vlan = sent["nics"].as_array_mut().unwrap().iter_mut().find(|nic| nic["name"] == "bond0.7").unwrap();
    vlan["addresses"] = ["10.0.7.2"].into();
    let topology: Topology = serde_json::from_value(sent).unwrap();
    for name in ["bond0.7", "bond0", "eth2"] {
        let feeds = plan(&topology, &format!("cores=2 nics={name}")).replicas.remove(0).nics;
        assert_eq!(Vec::from_iter(feeds.iter().map(|feed| feed.address.unwrap().to_string())), ["10.0.7.2"; 2]);
    }
}

#[test]
fn an_impossible_layout_is_rejected_with_a_description_of_the_machine() {
    let (machine, bare) = (with_nics(), Machine::empty());
    machine.nic("eth2", "0000:02:00.0", 0, 1);
    machine.write("sys/class/net/eth2/operstate", "down");
    bare.write("sys/devices/system/cpu/online", "0-1");
    for (machine, flags, expected) in [
        (&machine, "cores=6 replicas=socket nics=eth0 nic_mapping=direct", "socket of CPU 1,3: eth0 is on node 0"),
        (&machine, "cores=6 nic_mapping=indirect", "eth0 is on node 0, eth1 is on node 1; it takes two nodes"),
        (&machine, "nics=wlan", "placement.nics: unknown NIC 'wlan'; use one of: eth0, eth1, eth2"),
        (&machine, "nics=eth2", "placement.nics: eth2 is down"),
        (&machine, "smt=true", "no SMT siblings to use: this machine has 8 cores"),
        (&bare, "nic_mapping=direct", "this machine has none"),
        (&bare, "replicas=node", "the kernel names no node"),
        (&bare, "replicas=cache", "the kernel names no cache"),
    ] {
        let error = replicas(&machine.topology(), flags);
        assert!(error.contains(expected), "{flags}: {error}");
    }
}

#[test]
fn a_bad_key_or_value_is_rejected_with_a_suggestion() {
    for (key, value, expected) in [
        ("replica", "node", "did you mean 'replicas'?"),
        ("colour", "red", "use one of: order, smt, workers_per_core, pin"),
        ("pin", "cores", "placement.pin: unknown pinning 'cores'; did you mean 'core'?"),
        ("replicas", "2", "socket, node, cache or core"),
        ("smt", "2", "neither true nor false"),
        ("workers_per_core", "0", "from 1 to 1024"),
        ("workers_per_core", "5000", "from 1 to 1024"),
        ("nics", " ,", "eth0,eth1"),
    ] {
        let error = PlacementSettings::new(&[(format!("placement.{key}"), value.to_owned())].into()).unwrap_err().0;
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn default_core_counts_double_hit_each_boundary_and_leave_the_generator_a_core() {
    for (shape, flags, expected) in [
        ([1, 1, 1, 1, 1], "", &[1][..]),
        ([1, 1, 1, 2, 2], "", &[1, 2]),
        ([1, 1, 1, 4, 1], "", &[1, 2]),
        ([8, 1, 1, 1, 1], "", &[1, 2, 4]),
        ([2, 1, 2, 3, 2], "", &[1, 2, 3, 4, 6, 8, 9]),
        ([2, 1, 2, 3, 2], "order=spread", &[1, 2, 4, 6, 8]),
        ([2, 1, 1, 6, 1], "generator=1,3,5,7,9,11", &[1, 2, 4, 6]),
        ([1, 1, 1, 8, 1], "server=0-2", &[1, 2, 3]),
    ] {
        let counts = corewise_host::core_counts(&Machine::new(shape).topology(), &request(flags)).unwrap();
        assert_eq!(counts, expected, "{shape:?} {flags}");
    }
}

#[test]
fn only_values_that_differ_are_choices() {
    let choices = |machine: Machine, flags| {
        let choices = corewise_host::choices(&machine.topology(), &request(flags));
        let written = choices.iter().map(|(key, values)| format!("{key}={}", values.join(",")));
        Vec::from_iter(written).join(" ").replace("placement.", "")
    };
    assert_eq!(choices(Machine::new([1, 1, 1, 2, 1]), ""), "workers_per_core=1,2");
    assert_eq!(choices(Machine::new([1, 1, 1, 4, 1]), ""), "workers_per_core=1,2 pin=off,core replicas=1,core");
    assert_eq!(
        choices(Machine::new([2, 2, 1, 2, 2]), ""),
        "order=fill,spread smt=false,true workers_per_core=1,2 pin=off,domain,core replicas=1,node,core site=spread,copied"
    );
    assert!(choices(with_nics(), "nics=eth0,eth1").ends_with("nic_mapping=direct,indirect"));
    assert!(!choices(with_nics(), "").contains("nic_mapping"));
}
