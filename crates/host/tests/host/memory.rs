//! Real reads on one real CPU, with a fake machine's caches, nodes and free memory.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use corewise_host::memory;
use corewise_model::results::host::MemoryBandwidthResult;
use corewise_sys::affinity;

use crate::machine::Machine;

fn cpu() -> usize {
    affinity::allowed().unwrap()[0]
}

/// A machine with an 8 MiB cache and this much available memory.
fn machine(mebibytes: u64) -> Machine {
    let machine = Machine::empty();
    machine.write("sys/devices/system/cpu/online", cpu());
    for (file, value) in [("level", "3"), ("size", "8192K"), ("shared_cpu_list", &cpu().to_string())] {
        machine.write(&format!("sys/devices/system/cpu/cpu{}/cache/index3/{file}", cpu()), value);
    }
    machine.node(0, cpu(), 1 << 20);
    machine.write("proc/meminfo", format!("MemAvailable: {} kB", mebibytes << 10));
    machine
}

fn measure(machine: &Machine) -> (MemoryBandwidthResult, Vec<String>) {
    let topology = machine.topology();
    let steps = memory::steps(&topology, &[]).unwrap();
    let (found, doubts) = memory::measure(&topology, &steps, Duration::from_millis(100), drop).unwrap();
    (found, doubts.into_iter().map(|doubt| doubt.code.to_string()).collect())
}

#[test]
fn buffers_keep_to_half_of_the_free_memory_and_small_ones_raise_a_doubt() {
    for (available, is_doubted) in [(32, true), (64, false)] {
        let (found, doubts) = measure(&machine(available));
        assert_eq!(found.points[0].buffer_bytes, available << 19);
        assert_eq!(doubts.iter().any(|code| code == "small_buffers"), is_doubted);
        assert!(found.pairs.is_empty() && found.pairs_unavailable.is_some());
    }
}

#[test]
fn a_node_pair_is_measured_only_if_its_pages_were_on_the_node() {
    let machine = machine(16);
    machine.node(1, "", 1 << 20);
    let room = "Node 0 MemFree: 4096 kB\nNode 0 Active(file): 1024 kB\nNode 0 Inactive(file): 3072 kB";
    machine.write("sys/devices/system/node/node0/meminfo", room);
    machine.write("proc/self/numa_maps", "7f00 default anon=900 N0=900\n7f11 default file=/lib mapped=900 N1=900");
    let (found, doubts) = measure(&machine);
    assert!(!doubts.contains(&"remote_buffers".to_owned()));
    assert_eq!(found.pairs[0].bandwidth.as_ref().unwrap().buffer_bytes, 4 << 20);
    assert_eq!(found.pairs[1].unavailable.as_deref(), Some("only 0% of the buffers were on node 1"));
    machine.write("proc/self/numa_maps", "7f00 default anon=900 N0=450 N1=450");
    let (found, doubts) = measure(&machine);
    assert_eq!(found.pairs[0].unavailable.as_deref(), Some("only 50% of the buffers were on node 0"));
    assert!(doubts.contains(&"remote_buffers".to_owned()));
}

#[test]
fn other_work_on_the_readers_cpu_raises_a_doubt() {
    let done = AtomicBool::new(false);
    let (_, doubts) = std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                affinity::pin(&[cpu()]).unwrap();
                while !done.load(Ordering::Relaxed) {
                    std::hint::spin_loop();
                }
            });
        }
        let measured = scope.spawn(|| measure(&machine(16))).join();
        done.store(true, Ordering::Relaxed);
        measured.unwrap()
    });
    assert!(doubts.contains(&"readers_preempted".to_owned()), "{doubts:?}");
}
