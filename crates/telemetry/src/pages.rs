//! A process's pages by NUMA node. The kernel walks the page tables to count them, so this is never read under load.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use corewise_model::reading::Reading;

use crate::kernel_file::read;
use crate::series::reading;

/// The approximate speed of the kernel's page walk.
const WALK_BYTES_PER_SECOND: f64 = 100e9;

type PagesByNode = BTreeMap<usize, u64>;

/// Counts each process's pages once, within an optional time limit.
pub struct PageCounter {
    until: Option<Instant>,
    counted: BTreeMap<i32, Reading<PagesByNode>>,
}

impl PageCounter {
    pub fn new(time_limit: Option<Duration>) -> Self {
        Self { until: time_limit.map(|time_limit| Instant::now() + time_limit), counted: BTreeMap::new() }
    }

    pub fn pages(&mut self, process: i32, memory: u64) -> Reading<PagesByNode> {
        let count = || {
            let done = Instant::now() + Duration::from_secs_f64(memory as f64 / WALK_BYTES_PER_SECOND);
            if self.until.is_some_and(|until| done > until) {
                return Reading::Unavailable("only explain spends the time to count pages".to_owned());
            }
            reading(read(format!("/proc/{process}/numa_maps")).map(|maps| by_node(&maps)))
        };
        self.counted.entry(process).or_insert_with(count).clone()
    }
}

/// Parses numa_maps into the number of 4 KiB pages on each node.
pub fn by_node(maps: &str) -> PagesByNode {
    let mut pages = PagesByNode::new();
    for line in maps.lines() {
        let Some((before, kib)) = line.rsplit_once(" kernelpagesize_kB=") else { continue };
        let count = |word: &str| {
            let (node, count) = word.strip_prefix('N')?.split_once('=')?;
            Some((node.parse().ok()?, count.parse::<u64>().ok()?.checked_mul(kib.parse().ok()?)? / 4))
        };
        for (node, count) in before.rsplit(' ').map_while(count) {
            let sum = pages.entry(node).or_default();
            *sum = sum.saturating_add(count);
        }
    }
    pages
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_add_up_by_node_and_a_huge_one_counts_for_its_size() {
        let maps = "55 default file=/a\\040N9=9 mapped=5 N0=2 N1=3 kernelpagesize_kB=4\n56 default\n\
                    7f bind:1 huge dirty=1 N1=1 kernelpagesize_kB=2048\n";
        assert_eq!(by_node(maps), PagesByNode::from([(0, 2), (1, 515)]));
    }
}
