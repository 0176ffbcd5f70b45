//! Network interfaces with their queues, interrupts and NUMA node.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::Path;

use corewise_model::topology::{Nic, QueueDirection, QueueInterrupt};

use crate::files;
use crate::interrupts::{self, Interrupt, Interrupts, NamedQueue};

const NET_FOLDER: &str = "sys/class/net";
/// Bits of an interface's `flags` file.
const IFF_UP: u32 = 0x1;
const IFF_LOOPBACK: u32 = 0x8;
/// The kernel's limit on stacked interfaces.
const MAX_NESTING: usize = 8;

/// The interfaces of the machine whose `sys` and `proc` folders are under `root`.
pub fn nics(root: &Path) -> Vec<Nic> {
    let listing = Interrupts::read(root).unwrap_or_default();
    if !root.join(NET_FOLDER).exists() {
        return from_listing(root, &listing);
    }
    let nics = files::names(root.join(NET_FOLDER)).into_iter().filter_map(|name| read(root, name, &listing)).collect();
    with_addresses(root, nics)
}

/// Reads one interface afresh, since changing its queue count may renumber its interrupts.
pub fn nic(root: &Path, name: &str) -> Option<Nic> {
    let nic = read(root, name.to_owned(), &Interrupts::read(root).unwrap_or_default())?;
    with_addresses(root, vec![nic]).pop()
}

fn read(root: &Path, name: String, listing: &Interrupts) -> Option<Nic> {
    let folder = root.join(NET_FOLDER).join(&name);
    let flags = files::text(folder.join("flags")).and_then(|text| u32::from_str_radix(text.get(2..)?, 16).ok());
    if !folder.is_dir() || name == "lo" || flags.is_some_and(|flags| flags & IFF_LOOPBACK != 0) {
        return None;
    }
    let device = files::link(folder.join("device"));
    // A virtio device is a child of its PCI function.
    let is_virtio = device.as_ref().is_some_and(|device| device.starts_with("virtio"));
    let function = folder.join(if is_virtio { "device/.." } else { "device" });
    // Many drivers leave the state unknown.
    let is_down = files::text(folder.join("operstate")).is_some_and(|state| state.ends_with("down"));
    let mut nic = Nic {
        ports: ports(root, &name, MAX_NESTING).into_iter().collect(),
        name,
        device,
        driver: files::link(folder.join("device/driver")),
        node: files::value(function.join("numa_node")),
        up: !is_down && flags.is_none_or(|flags| flags & IFF_UP != 0),
        megabits_per_second: files::value(folder.join("speed")).filter(|speed| (1..u32::MAX).contains(speed)),
        receive_queues: files::numbered(folder.join("queues"), "rx-").len(),
        transmit_queues: files::numbered(folder.join("queues"), "tx-").len(),
        ..Nic::default()
    };
    // A container's eth0 is not the eth0 in the host's /proc/interrupts.
    if function.exists() {
        nic.interrupts = queue_interrupts(&nic, &files::numbered(function.join("msi_irqs"), ""), listing);
    }
    Some(nic)
}

/// The physical interfaces at the bottom of this bond, bridge or VLAN.
fn ports(root: &Path, name: &str, depth: usize) -> BTreeSet<String> {
    let names = if depth == 0 { Vec::new() } else { files::names(root.join(NET_FOLDER).join(name)) };
    let lowest = |lower: &str| match ports(root, lower, depth - 1) {
        none if none.is_empty() && root.join(NET_FOLDER).join(lower).join("device").is_symlink() => {
            [lower.to_owned()].into()
        }
        below => below,
    };
    names.iter().filter_map(|name| name.strip_prefix("lower_")).flat_map(lowest).collect()
}

/// `vectors` are the MSI vectors of the NIC's PCI function, or empty if they are unknown.
fn queue_interrupts(nic: &Nic, vectors: &[usize], listing: &Interrupts) -> Vec<QueueInterrupt> {
    let lines = listing.lines.iter().filter(|line| vectors.is_empty() || vectors.contains(&(line.irq as usize)));
    let lines: Vec<_> = lines.collect();
    let mut queues = interrupts::queues(&lines);
    queues.extend(lines.iter().filter_map(|line| Some((line.irq, plain_queue(line, &nic.name)?))));
    let is_named = |(_, queue): &(u32, NamedQueue)| {
        let driver = queue.owner.strip_suffix(&nic.name);
        driver.is_some_and(|it| it.is_empty() || it.ends_with('-')) || nic.device.as_deref() == Some(queue.owner)
    };
    // A renamed interface keeps its old name in /proc/interrupts.
    if vectors.is_empty() || queues.iter().any(is_named) {
        queues.retain(is_named);
    }
    // Some drivers hold on to the interrupts of queues that are switched off.
    let count = |direction| match direction {
        QueueDirection::Receive => nic.receive_queues,
        QueueDirection::Transmit => nic.transmit_queues,
        QueueDirection::Both => nic.receive_queues.max(nic.transmit_queues),
    };
    queues.retain(|(_, queue)| count(queue.direction) == 0 || queue.index < count(queue.direction));
    let mut found: Vec<_> = queues.into_iter().map(|(irq, queue)| interrupt(irq, queue)).collect();
    found.sort_unstable();
    found
}

fn interrupt(irq: u32, queue: NamedQueue) -> QueueInterrupt {
    QueueInterrupt { queue: queue.index, direction: queue.direction, irq }
}

/// Recognises a name of the form `eth0-3`, which needs the interface's name to be known.
fn plain_queue<'a>(line: &'a Interrupt, owner: &'a str) -> Option<NamedQueue<'a>> {
    let index = line.name.strip_prefix(owner)?.strip_prefix('-')?.parse().ok()?;
    Some(NamedQueue { owner, index, direction: QueueDirection::Both })
}

/// Derives the NICs from /proc/interrupts, for a dump that lacks /sys/class/net.
fn from_listing(root: &Path, listing: &Interrupts) -> Vec<Nic> {
    let mut nics = BTreeMap::<&str, Nic>::new();
    for (irq, queue) in interrupts::queues(&Vec::from_iter(&listing.lines)) {
        let (driver, name) = queue.owner.split_once('-').map_or((None, queue.owner), |(it, name)| (Some(it), name));
        let nic = nics.entry(name).or_insert_with(|| Nic {
            name: name.to_owned(),
            device: Some(name.to_owned()),
            driver: driver.map(str::to_owned),
            node: files::value(root.join(format!("proc/irq/{irq}/node"))),
            up: true,
            ..Nic::default()
        });
        nic.receive_queues += usize::from(queue.direction != QueueDirection::Transmit);
        nic.transmit_queues += usize::from(queue.direction != QueueDirection::Receive);
        nic.interrupts.push(interrupt(irq, queue));
    }
    nics.into_values().collect()
}

fn with_addresses(root: &Path, mut nics: Vec<Nic>) -> Vec<Nic> {
    if root != Path::new("/") {
        return nics;
    }
    let all = addresses();
    for nic in &mut nics {
        nic.addresses = all.iter().filter(|(name, _)| *name == nic.name).map(|(_, address)| *address).collect();
    }
    nics
}

/// This host's addresses with their interface names: IPv4 first, and without link-local ones.
pub fn addresses() -> Vec<(String, IpAddr)> {
    let all = if_addrs::get_if_addrs().unwrap_or_default();
    // A secondary address may carry a label, as in eth0:1.
    let named = |it: &if_addrs::Interface| Some((it.name.split(':').next()?.to_owned(), it.ip()));
    let mut addresses: Vec<_> = all.iter().filter(|it| !it.is_link_local()).filter_map(named).collect();
    addresses.sort_by_key(|(_, address)| address.is_ipv6());
    addresses
}
