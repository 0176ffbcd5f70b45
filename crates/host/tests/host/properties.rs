//! Invariants of every plan, for any machine, cpuset and keys.

use std::collections::BTreeSet;

use corewise_host::Topology;
use corewise_model::cpus::CpuList;
use corewise_model::placement::{Core, PlacementPlan};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::machine::{Machine, request};

const KEYS: [&[&str]; 5] = [
    &["order=fill", "order=spread"],
    &["", "smt=true"],
    &["", "pin=domain", "pin=core"],
    &["", "replicas=socket", "replicas=node", "replicas=cache", "replicas=core"],
    &["", "", "nic_mapping=direct", "nic_mapping=indirect"],
];

/// Tries random keys, core counts and cpusets. Planning may fail only for lack of SMT siblings, NICs or nodes.
pub fn check_random_plans(whole: &Topology, tries: u64) {
    let mut planned = 0;
    for seed in 0..tries {
        let mut random = Pcg64::seed_from_u64(seed);
        let (kept, first) = (*[1.0, 0.7, 0.3].choose(&mut random).unwrap(), whole.allowed()[0]);
        let cpuset = whole.allowed().iter().copied().filter(|&cpu| random.random_bool(kept) || cpu == first).collect();
        let topology = whole.clone().within(&cpuset);
        let usable = cores_of(&topology.cores, &cpuset).len();
        let cores = random.random_range(1..=usable);
        let flags = format!("cores={cores} {}", KEYS.map(|values| *values.choose(&mut random).unwrap()).join(" "));
        match corewise_host::plan(&topology, &request(&flags)) {
            Ok(plan) => {
                let context = format!("{} within {cpuset}, {flags}: {plan:?}", whole.root().display());
                assert_eq!(cores_of(&plan.cores, &plan.server).len(), cores, "{context}");
                assert!(flags.contains("smt") || plan.server.len() == cores, "{context}");
                assert_eq!(plan.shared.is_empty(), cores < usable, "{context}");
                keeps_to_its_cpus(&topology, &plan, &context);
                keeps_to_its_domains(&topology, &plan, &flags, &context);
                planned += 1;
            }
            Err(error) => {
                assert!(["SMT", "NIC", "names no node"].iter().any(|it| error.0.contains(it)), "{error}")
            }
        }
    }
    assert!(planned > tries / 10, "only {planned} plans for {}", whole.root().display());
}

fn cores_of<'a>(cores: &'a [Core], cpus: &CpuList) -> Vec<&'a Core> {
    cores.iter().filter(|core| core.holds_any(cpus)).collect()
}

fn keeps_to_its_cpus(topology: &Topology, plan: &PlacementPlan, context: &str) {
    let queues = plan.replicas.iter().flat_map(|replica| &replica.nics).flat_map(|feed| &feed.queue_cpus);
    assert!(
        plan.server.iter().chain(&plan.loops).chain(queues).all(|cpu| topology.allowed().contains(cpu)),
        "{context}"
    );
    assert!(!plan.loops.is_empty() && plan.cores == topology.cores, "{context}");
    let mut divided: Vec<_> = plan.replicas.iter().flat_map(|replica| replica.cpus.to_vec()).collect();
    divided.sort_unstable();
    assert_eq!(divided, *plan.server, "{context}");
}

fn keeps_to_its_domains(topology: &Topology, plan: &PlacementPlan, flags: &str, context: &str) {
    let domains = |cpus: &CpuList, kind: &str| {
        let domain = |core: &Core| match kind {
            "socket" => Some(core.package as usize),
            "node" => core.node,
            "cache" | "domain" => core.cache,
            "core" => Some(core.cpus[0]),
            _ => None,
        };
        cores_of(&plan.cores, cpus).into_iter().map(domain).collect::<BTreeSet<_>>().len()
    };
    let value = |key| flags.split(' ').find_map(|flag| flag.strip_prefix(key)).unwrap_or_default();
    assert_eq!(plan.replicas.len(), domains(&plan.server, value("replicas=")), "{context}");
    for replica in &plan.replicas {
        assert_eq!(domains(&replica.cpus, value("replicas=")), 1, "{context}");
        assert!(replica.worker_cpus.iter().all(|seat| domains(seat, value("pin=")) == 1), "{context}");
        let seated: CpuList = replica.worker_cpus.iter().flat_map(|seat| seat.to_vec()).collect();
        assert_eq!(
            seated,
            if value("pin=").is_empty() { CpuList::default() } else { replica.cpus.clone() },
            "{context}"
        );
        let usable = |id: &usize| topology.nodes.iter().any(|node| node.id == *id && node.has_usable_memory());
        assert!(replica.nodes.iter().all(usable), "{context}");
        assert_eq!(replica.nics.is_empty(), value("nic_mapping=").is_empty(), "{context}");
        let nodes: Vec<_> = cores_of(&plan.cores, &replica.cpus).iter().map(|core| core.node).collect();
        let is_crossed = replica.nics.iter().all(|feed| !nodes.contains(&feed.node) && !feed.queue_cpus.is_empty());
        assert!(value("nic_mapping=") != "indirect" || is_crossed, "{context}");
    }
}

#[test]
fn plans_for_made_up_machines_keep_to_the_cpuset_and_to_their_domains() {
    for shape in [[1, 1, 1, 1, 1], [1, 1, 1, 4, 2], [1, 2, 2, 3, 1], [2, 1, 1, 2, 2], [2, 2, 2, 3, 2], [4, 1, 1, 2, 4]]
    {
        let machine = Machine::new(shape);
        machine.nic("eth0", "0000:01:00.0", 0, 2);
        machine.nic("eth1", "0000:81:00.0", (shape[0] * shape[1] - 1) as i32, 2);
        check_random_plans(&machine.topology(), 400);
    }
}
