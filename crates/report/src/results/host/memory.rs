//! The result of `host memory`: bandwidth by core count, and a matrix of NUMA nodes for each kind of load instruction.

use std::collections::BTreeSet;

use corewise_model::results::Interval;
use corewise_model::results::host::{MemoryBandwidthResult, NodePair, ReadBandwidth};
use corewise_model::units::readable_number;
use corewise_model::verdict::Verdict;

use crate::format::{binary_size, headed, plural, times};
use crate::interval;
use crate::summary::{Summary, labelled};
use crate::view::ResultView;

type LoadKind = fn(&ReadBandwidth) -> Option<Interval>;

const KINDS: [(&str, LoadKind); 2] = [("vector", |read| read.vector), ("ordinary", |read| Some(read.ordinary))];

impl ResultView for MemoryBandwidthResult {
    fn summaries(&self) -> Vec<Summary> {
        let between = KINDS.into_iter().filter_map(|(name, kind)| between_nodes(&self.pairs, name, kind));
        by_cores(self).into_iter().chain(between).collect()
    }
}

fn by_cores(result: &MemoryBandwidthResult) -> Option<Summary> {
    let (first, last) = (result.points.first()?, result.points.last()?);
    let line = |point: &ReadBandwidth| {
        let cells = KINDS.into_iter().flat_map(|(_, kind)| match kind(point).zip(kind(first)) {
            Some((rate, base)) => [
                interval::inline(rate.map(|rate| rate.max(0.0)), readable_number),
                times(rate.estimate_or_low() / base.estimate_or_low()),
            ],
            None => ["unavailable".to_owned(), String::new()],
        });
        [plural(point.cores, "core")].into_iter().chain(cells).chain([binary_size(point.buffer_bytes)]).collect()
    };
    let heading = ["GB/s", "vector loads", "speedup", "ordinary loads", "speedup", "buffers"];
    let best = last.vector.map_or(0.0, Interval::estimate_or_low).max(last.ordinary.estimate_or_low());
    let headline = format!("Memory is read at {} GB/s on {}", readable_number(best), plural(last.cores, "core"));
    let reasons: BTreeSet<_> =
        result.pairs.iter().flat_map(|pair| &pair.unavailable).chain(&result.pairs_unavailable).collect();
    let method = "Each core reads its own node's memory in order. In brackets are 95% confidence intervals.";
    Some(Summary {
        explanation: vec![method.to_owned()],
        facts: labelled(reasons.into_iter().map(|reason| ("Node pairs", format!("unavailable: {reason}")))),
        table: headed(heading, result.points.iter().map(line)),
        ..Summary::new(Verdict::Pass, headline)
    })
}

fn between_nodes(pairs: &[NodePair], name: &str, kind: LoadKind) -> Option<Summary> {
    let rate = |pair: &NodePair| pair.bandwidth.as_ref().and_then(kind);
    pairs.iter().find_map(rate)?;
    let cell = |rate: Interval| {
        let half_width = rate.high.unwrap_or(rate.low) / rate.estimate_or_low() - 1.0;
        format!("{} ±{:.0}%", readable_number(rate.estimate_or_low()), (100.0 * half_width).ceil())
    };
    let readers: Vec<_> = pairs.chunk_by(|a, b| a.cpu_node == b.cpu_node).collect();
    let memory_nodes = readers[0].iter().map(|pair| format!("memory {}", pair.memory_node));
    let line = |pairs: &&[NodePair]| {
        let cells = pairs.iter().map(|pair| rate(pair).map_or("-".to_owned(), cell));
        [format!("cores of {}", pairs[0].cpu_node)].into_iter().chain(cells).collect()
    };
    let heading = ["GB/s".to_owned()].into_iter().chain(memory_nodes).collect();
    let table = [heading].into_iter().chain(readers.iter().map(line)).collect();
    Some(Summary { table, ..Summary::new(Verdict::Pass, format!("Between NUMA nodes, with {name} loads")) })
}
