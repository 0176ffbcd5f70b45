//! Reads the cores, cpusets, NICs and interrupts of fake machines.

use std::fs;

use corewise_host::interrupts::Interrupts;
use corewise_host::{Topology, nic};
use corewise_model::topology::QueueDirection;

use crate::machine::Machine;

#[test]
fn offline_cpus_and_nodes_with_only_memory_are_shown() {
    let machine = Machine::new([2, 1, 2, 2, 2]);
    machine.write("sys/devices/system/cpu/online", "0-6,8-13");
    machine.node(7, "", 4096);
    let host = machine.topology().report();
    let counts = host.counts;
    assert_eq!([counts.packages, counts.numa_nodes, counts.cores, counts.online_cpus], [2, 3, 7, 13]);
    assert_eq!((counts.l3_groups, host.offline.to_string()), (Some(4), "7,14-15".to_owned()));
    assert_eq!((host.nodes[2].id, host.nodes[2].memory_bytes, host.nodes[2].cpus.len()), (7, Some(4 << 20), 0));
}

#[test]
fn an_old_kernel_gives_masks_and_a_switch_for_each_cpu() {
    let machine = Machine::empty();
    for cpu in [0, 33] {
        machine.write(&format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings"), "00000002,00000001");
    }
    machine.write("sys/devices/system/cpu/cpu1/online", 0);
    let host = machine.topology().report();
    assert_eq!([host.cores[0].cpus.to_string(), host.offline.to_string()], ["0,33", "1"]);
    assert_eq!((host.counts.cores, host.counts.l3_groups), (1, None));
    assert!(Topology::read(Machine::empty().0.path()).unwrap_err().to_string().ends_with("lists no CPU"));
}

#[test]
fn a_dump_keeps_its_cpuset() {
    for (system, cpus, nodes) in
        [("cgroup2", "cpuset.cpus.effective", "cpuset.mems.effective"), ("cgroup", "cpuset.cpus", "cpuset.mems")]
    {
        let machine = Machine::new([2, 1, 1, 2, 1]);
        machine.write("proc/self/cpuset", "/job");
        machine.write("proc/mounts", format!("proc /proc proc rw 0 0\nnone /groups {system} rw 0 0"));
        machine.write(&format!("groups/job/{cpus}"), "1,3,9");
        machine.write(&format!("groups/job/{nodes}"), 1);
        let topology = machine.topology();
        assert_eq!(topology.allowed().to_string(), "1,3");
        assert_eq!(Vec::from_iter(topology.nodes.iter().map(|node| node.allowed)), [false, true]);
    }
}

#[test]
fn interrupts_are_counted_by_the_cpu_that_heads_their_column() {
    let text = "\u{feff}   CPU0   CPU2\r\n\r\n  7:  1  2  IO-APIC-edge\r\n 41:  5  90  GICv3  27 Level  eth0-rx-3\r\nLOC:  8  9  Local\r\nERR:  0\r\n";
    let listing = Interrupts::parse(text);
    assert_eq!(listing.cpus, [0, 2]);
    assert_eq!(
        Vec::from_iter(listing.lines.iter().map(|line| (line.irq, &*line.counts))),
        [(7, &[1, 2][..]), (41, &[5, 90])]
    );
    let queue = listing.lines[1].queue().unwrap();
    assert_eq!((queue.owner, queue.index, queue.direction), ("eth0", 3, QueueDirection::Receive));
}

fn irqs(machine: &Machine, name: &str) -> Vec<(usize, u32)> {
    nic(machine.0.path(), name).unwrap().interrupts.iter().map(|it| (it.queue, it.irq)).collect()
}

#[test]
fn each_drivers_names_lead_to_the_queues_of_the_right_nic() {
    for names in [
        "eth1-TxRx-0 eth1-TxRx-1 eth11-TxRx-0 veth1-TxRx-0 eth1",
        "i40e-eth1-TxRx-0 i40e-eth1-TxRx-1 i40e-0000:01:00.0:fdir-TxRx-0",
        "eth1-Tx-Rx-0 eth1-Tx-Rx-1 ena-mgmnt@pci:0000:01:00.0",
        "mlx5_comp0@pci:0000:01:00.0 mlx5_comp1@pci:0000:01:00.0 mlx5_comp0@pci:0000:01:00.1 mlx5_async0@pci:0000:01:00.0",
        "eth1-rxtx-0 eth1-rxtx-1 eth1-event-2",
        "eth1-0 eth1-1 nvme0q1",
    ] {
        let machine = Machine::empty();
        machine.nic("eth1", "0000:01:00.0", -1, 2);
        machine.interrupts(names);
        assert_eq!(irqs(&machine, "eth1"), [(0, 30), (1, 31)], "{names}");
    }
}

#[test]
fn gvnic_sends_on_the_first_half_of_its_interrupts_and_receives_on_the_second() {
    for pattern in ["gve-ntfy-blkN@pci:0000:00:04.0", "eth%d-ntfy-block.N"] {
        let machine = Machine::empty();
        machine.nic("ens4", "0000:00:04.0", 0, 2);
        let blocks: String = (0..8).map(|block| pattern.replace('N', &block.to_string()) + " ").collect();
        machine.interrupts(&format!(
            "{blocks}gve-mgmnt@pci:0000:00:04.0 {}",
            pattern.replace("04.0", "05.0").replace('N', "0")
        ));
        (30..39).for_each(|irq| machine.write(&format!("sys/devices/0000:00:04.0/msi_irqs/{irq}"), "msix"));
        let found = nic(machine.0.path(), "ens4").unwrap().interrupts;
        let (receive, transmit) = (QueueDirection::Receive, QueueDirection::Transmit);
        assert_eq!(
            Vec::from_iter(found.iter().map(|it| (it.queue, it.direction, it.irq))),
            [(0, receive, 34), (0, transmit, 30), (1, receive, 35), (1, transmit, 31)],
            "{pattern}"
        );
    }
}

#[test]
fn a_renamed_nic_is_known_by_its_vectors_and_a_containers_has_no_interrupts() {
    let machine = Machine::empty();
    machine.nic("ens5", "0000:01:00.0", 0, 1);
    machine.write("sys/devices/0000:01:00.0/msi_irqs/31", "msix");
    machine.write("sys/class/net/eth0/operstate", "up");
    machine.interrupts("eth0-TxRx-0 eth1-TxRx-0");
    assert_eq!((irqs(&machine, "ens5"), irqs(&machine, "eth0")), (vec![(0, 31)], Vec::new()));
}

#[test]
fn virtio_has_its_node_above_its_device_and_follows_a_change_of_queue_count() {
    let machine = Machine::new([2, 1, 1, 1, 1]);
    machine.nic("eth0", "0000:81:00.0/virtio4", 1, 2);
    machine
        .interrupts("virtio4-input.0 virtio4-output.0 virtio4-input.1 virtio4-output.1 virtio3-input.0 virtio4-req.0");
    assert_eq!(machine.topology().nics[0].node, Some(1));
    assert_eq!(irqs(&machine, "eth0"), [(0, 30), (0, 31), (1, 32), (1, 33)]);
    for queue in ["rx-1", "tx-1"] {
        fs::remove_dir_all(machine.0.path().join("sys/class/net/eth0/queues").join(queue)).unwrap();
    }
    assert_eq!(irqs(&machine, "eth0"), [(0, 30), (0, 31)]);
}
