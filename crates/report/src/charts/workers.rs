//! A table of each tier's busiest threads, with a sparkline beside each figure.

use corewise_model::reading::Reading;
use corewise_model::telemetry::{ThreadSeries, ThreadStats, TierSeries};
use corewise_model::units::{Share, Span, readable_number};
use serde::Serialize;

use crate::format::list;

const MAX_WORKERS: usize = 12;
const HEADINGS: [&str; 8] =
    ["Worker", "Tier", "Thread", "CPU", "Waiting for a CPU", "Switches/s", "Process's memory", "By NUMA node"];

/// Selects one of a thread's series, and formats its values.
type SparklineColumn = (fn(&ThreadSeries) -> &[u64], fn(u64) -> String);

const COLUMNS: [SparklineColumn; 4] = [
    (|series| &series.cpu, thousandths),
    (|series| &series.run_queue, thousandths),
    (|series| &series.switches, |switches| readable_number(switches as f64)),
    (|series| &series.memory, |kib| megabytes(kib.saturating_mul(1024))),
];

#[derive(Serialize)]
pub struct WorkerTable {
    headings: [&'static str; 8],
    rows: Vec<[WorkerCell; 8]>,
}

#[derive(Serialize)]
struct WorkerCell {
    text: String,
    line: Option<Sparkline>,
}

#[derive(Debug, PartialEq, Serialize)]
struct Sparkline {
    /// An SVG path of steps in a 100 by 100 square, whose origin is at the top left.
    path: String,
    hover: String,
}

pub fn table(tiers: &[(String, &TierSeries)], length: Span) -> WorkerTable {
    let rows = tiers.iter().flat_map(|(name, tier)| rows(name, &shown_workers(&tier.workers), length));
    WorkerTable { headings: HEADINGS, rows: rows.collect() }
}

/// The busiest threads. In a large pool only some threads have series, so one that has is added for each that has none.
fn shown_workers(workers: &[ThreadStats]) -> Vec<&ThreadStats> {
    let (busiest, rest) = workers.split_at(MAX_WORKERS.min(workers.len()));
    let without_series = busiest.iter().filter(|worker| worker.series.is_none()).count();
    busiest.iter().chain(rest.iter().filter(|worker| worker.series.is_some()).take(without_series)).collect()
}

fn rows(tier: &str, workers: &[&ThreadStats], length: Span) -> Vec<[WorkerCell; 8]> {
    let row = |worker: &&ThreadStats| {
        let [cpu, waiting, switches, memory] = COLUMNS.map(|column| {
            let all = workers.iter().flat_map(|worker| &worker.series).flat_map(column.0);
            line(worker.series.as_ref()?, column, *all.max()?, length)
        });
        let nodes = match &worker.node_pages {
            Reading::Value(pages) => {
                list(pages.iter().map(|(node, pages)| format!("{node}: {}", megabytes(pages.saturating_mul(4096)))))
            }
            Reading::Unavailable(_) => "unavailable".to_owned(),
        };
        let cells = [
            (worker.name.clone(), None),
            (tier.to_owned(), None),
            (worker.thread.to_string(), None),
            (worker.cpu.to_string(), cpu),
            (worker.run_queue.to_string(), waiting),
            (readable_number(worker.switches), switches),
            (megabytes(worker.memory), memory),
            (nodes, None),
        ];
        cells.map(|(text, line)| WorkerCell { text, line })
    };
    workers.iter().map(row).collect()
}

/// A sparkline whose y axis runs from zero to `top`, and whose x axis spans the `length` of the trial.
fn line(series: &ThreadSeries, (values_of, format): SparklineColumn, top: u64, length: Span) -> Option<Sparkline> {
    let percent = |part: u64, whole: f64| (100.0 * Share::of(part as f64, whole).0.min(1.0)).round();
    let (x, y) = (|time| percent(time, length.as_secs_f64() * 1e3), |value| 100.0 - percent(value, top as f64));
    let (values, (&start, ends)) = (values_of(series), series.times.split_first()?);
    let mut path = format!("M{} {}", x(start), y(*values.first()?));
    path.extend(values.iter().zip(ends).map(|(&value, &end)| format!("V{}H{}", y(value), x(end))));
    let hover = format!("from {} to {}", format(*values.iter().min()?), format(*values.iter().max()?));
    Some(Sparkline { path, hover })
}

fn thousandths(thousandths: u64) -> String {
    Share(thousandths as f64 / 1e3).to_string()
}

fn megabytes(bytes: u64) -> String {
    format!("{} MB", readable_number(bytes as f64 / 1e6))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_spans_only_the_time_that_its_thread_was_seen() {
        let series = ThreadSeries { times: vec![1000, 2000, 3000], cpu: vec![200, 400], ..ThreadSeries::default() };
        let [cpu, waiting, ..] = COLUMNS.map(|column| line(&series, column, 800, Span::from_secs(4.0)));
        assert_eq!(cpu, Some(Sparkline { path: "M25 75V75H50V50H75".to_owned(), hover: "from 20% to 40%".to_owned() }));
        assert_eq!(waiting, None);
    }
}
