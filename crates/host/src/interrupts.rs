//! Parses /proc/interrupts, and recognises the interrupts of NIC queues by their names.

use std::io;
use std::path::Path;

use corewise_model::topology::QueueDirection;

use crate::files;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interrupts {
    /// The CPU of each column. Offline CPUs have none.
    pub cpus: Vec<usize>,
    /// The numbered interrupts. Per-CPU ones, such as LOC, are left out.
    pub lines: Vec<Interrupt>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Interrupt {
    pub irq: u32,
    /// The count since boot on each of [`Interrupts::cpus`].
    pub counts: Vec<u64>,
    /// The last word of the interrupt's line.
    pub name: String,
}

/// The NIC queue that an interrupt's name refers to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NamedQueue<'a> {
    /// An interface name, possibly prefixed by its driver, or a device name.
    pub owner: &'a str,
    pub index: usize,
    pub direction: QueueDirection,
}

/// What drivers put between the owner and the queue number. `-tx-rx-` must be tried before its suffix `-rx-`.
const INFIXES: [(&str, QueueDirection); 8] = [
    ("-txrx-", QueueDirection::Both),
    ("-tx-rx-", QueueDirection::Both),
    ("-rxtx-", QueueDirection::Both),
    ("-fp-", QueueDirection::Both),
    ("-rx-", QueueDirection::Receive),
    ("-tx-", QueueDirection::Transmit),
    ("-input.", QueueDirection::Receive),
    ("-output.", QueueDirection::Transmit),
];

/// What precedes the queue number in names that end in `@pci:FUNCTION`.
const PREFIXES: [&str; 2] = ["mlx5_comp", "mana_q"];

impl Interrupts {
    /// Reads `root/proc/interrupts`.
    pub fn read(root: &Path) -> io::Result<Self> {
        Ok(Self::parse(&files::read(root.join("proc/interrupts"))?))
    }

    pub fn parse(text: &str) -> Self {
        let mut lines = text.lines().filter(|line| !line.trim().is_empty());
        let columns = lines.next().unwrap_or_default().split_whitespace();
        let cpus: Vec<usize> = columns.filter_map(|column| column.split_once("CPU")?.1.parse().ok()).collect();
        let interrupt = |line: &str| {
            let (irq, rest) = line.split_once(':')?;
            let (irq, mut words) = (irq.trim().parse().ok()?, rest.split_ascii_whitespace());
            let counts = cpus.iter().map(|_| words.next()?.parse().ok()).collect::<Option<_>>()?;
            Some(Interrupt { irq, counts, name: words.next_back().unwrap_or_default().to_owned() })
        };
        Self { lines: lines.filter_map(interrupt).collect(), cpus }
    }
}

impl Interrupt {
    /// The owner and the number in `gve-ntfy-blk3@pci:OWNER` or, from older drivers, `OWNER-ntfy-block.3`.
    fn gve_block(&self) -> Option<(&str, usize)> {
        let newer = self.name.strip_prefix("gve-ntfy-blk").and_then(|rest| rest.split_once("@pci:"));
        let (owner, number) = newer.map(|(number, owner)| (owner, number)).or(self.name.split_once("-ntfy-block."))?;
        Some((owner, number.parse().ok()?))
    }

    pub fn queue(&self) -> Option<NamedQueue<'_>> {
        if let Some((name, owner)) = self.name.split_once("@pci:") {
            let index = PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix))?.parse().ok()?;
            return Some(NamedQueue { owner, index, direction: QueueDirection::Both });
        }
        let stem = self.name.trim_end_matches(|c: char| c.is_ascii_digit());
        let (index, lower) = (self.name[stem.len()..].parse().ok()?, stem.to_ascii_lowercase());
        let &(infix, direction) = INFIXES.iter().find(|(infix, _)| lower.ends_with(infix))?;
        Some(NamedQueue { owner: &stem[..stem.len() - infix.len()], index, direction })
    }
}

/// The queues of these interrupts, each with its IRQ number. gVNIC only numbers its interrupts: the first half of a
/// device's transmit, and the second half receive.
pub(crate) fn queues<'a>(lines: &[&'a Interrupt]) -> Vec<(u32, NamedQueue<'a>)> {
    let blocks: Vec<_> = lines.iter().filter_map(|line| Some((line.irq, line.gve_block()?))).collect();
    let of_block = |&(irq, (owner, block)): &(u32, (&'a str, usize))| {
        let half = blocks.iter().filter(|(_, (other, _))| *other == owner).count() / 2;
        let (index, direction) =
            block.checked_sub(half).map_or((block, QueueDirection::Transmit), |it| (it, QueueDirection::Receive));
        (irq, NamedQueue { owner, index, direction })
    };
    let named = lines.iter().filter_map(|line| Some((line.irq, line.queue()?)));
    // Intel's flow director has a queue without traffic, through which the driver programs filters.
    let named = named.filter(|(_, queue)| !queue.owner.ends_with(":fdir"));
    named.chain(blocks.iter().map(of_block)).collect()
}
