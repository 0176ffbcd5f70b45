//! Tables of latency statistics. They show the usual percentiles and any others that the SLOs name.

use corewise_model::classes::{ALL, PAGE};
use corewise_model::results::{Latencies, RequestCounts};
use corewise_model::slo::{Slo, Statistic};

use crate::format::{count, milliseconds};

/// A row's name, its latencies, and its request counts if it shows them.
pub type LatencyRow<'a> = (&'a str, &'a Latencies, Option<RequestCounts>);

/// The statistics that a table shows under these SLOs, apart from the maximum.
pub fn shown_statistics(slos: &[Slo]) -> Vec<Statistic> {
    Latencies::statistics(&[0.5, 0.9, 0.99, 0.999], slos)
}

/// Leaves out rows without requests, and those of corewise's own classes that repeat the first. It is empty if none is left.
/// `corner` is the top left cell.
pub fn latency_table<'a>(corner: &str, rows: impl Iterator<Item = LatencyRow<'a>>, slos: &[Slo]) -> Vec<Vec<String>> {
    let has_requests = |(_, latencies, requests): &LatencyRow| {
        latencies.max.is_some() || requests.is_some_and(|requests| requests.scheduled > 0)
    };
    let (mut rows, statistics) = (Vec::from_iter(rows.filter(has_requests)), shown_statistics(slos));
    if let Some(&(first, all, counts)) = rows.first() {
        let is_own = |name| name != first && [ALL, PAGE].contains(&name);
        rows.retain(|&(name, latencies, requests)| !is_own(name) || (latencies, requests) != (all, counts));
    }
    let count_columns = if rows.iter().any(|(.., requests)| requests.is_some()) { 2 } else { 0 };
    let row = |&(name, latencies, requests): &LatencyRow| {
        let times = statistics.iter().map(|&statistic| latencies.get(statistic)).chain([latencies.max]);
        let times = times.map(|time| time.map_or("n/a".to_owned(), milliseconds));
        let counts = requests.map(|RequestCounts { scheduled, ok, .. }| [ok, scheduled.saturating_sub(ok)].map(count));
        let counts = counts.unwrap_or_default().into_iter().take(count_columns);
        [name.to_owned()].into_iter().chain(times).chain(counts).collect()
    };
    let last = ["max", "ok", "errors"].into_iter().take(1 + count_columns).map(str::to_owned);
    let heading =
        [corner.to_owned()].into_iter().chain(statistics.iter().map(Statistic::to_string)).chain(last).collect();
    if rows.is_empty() { Vec::new() } else { [heading].into_iter().chain(rows.iter().map(row)).collect() }
}
