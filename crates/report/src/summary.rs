//! A part of an answer in words, which the terminal and the page lay out each in its own way, and its usual phrases.

use std::collections::BTreeMap;
use std::fmt::Display;

use corewise_model::answer::{Latencies, Requests};
use corewise_model::failure::Failure;
use corewise_model::slo::Slo;
use corewise_model::units::{Share, Span, readable_number, readable_time, significant};
use corewise_model::verdict::Verdict;
use serde::Serialize;

/// What was found for one objective, or in one trial.
#[derive(Serialize)]
pub struct Summary {
    /// Sets the headline's colour: that of `Invalid` is for whatever leaves the question open.
    pub tone: Verdict,
    pub headline: String,
    /// Follows the headline, in brackets.
    pub aside: Option<String>,
    pub explanation: Option<String>,
    /// Labels with their values.
    pub facts: Vec<(String, String)>,
    /// A table whose first row and first column are headings, or no rows.
    pub table: Vec<Vec<String>>,
    /// Lines that are shown as they are, in a fixed-width font.
    pub drawing: Vec<String>,
}

impl Summary {
    pub fn new(tone: Verdict, headline: impl Into<String>) -> Self {
        let (facts, table, drawing) = Default::default();
        Self { tone, headline: headline.into(), aside: None, explanation: None, facts, table, drawing }
    }
}

pub fn labelled<'a>(facts: impl IntoIterator<Item = (&'a str, String)>) -> Vec<(String, String)> {
    facts.into_iter().map(|(label, value)| (label.to_owned(), value)).collect()
}

pub fn table<'a>(corner: &str, named: impl Iterator<Item = (&'a str, Latencies)>) -> Vec<Vec<String>> {
    counted_table(corner, named.map(|(name, latencies)| (name, latencies, None)))
}

/// With the counts of the rows that have any. A class whose requests all failed has a row, without latencies.
pub fn counted_table<'a>(
    corner: &str,
    named: impl Iterator<Item = (&'a str, Latencies, Option<Requests>)>,
) -> Vec<Vec<String>> {
    let has_figures = |(_, latencies, requests): &(_, Latencies, Option<Requests>)| {
        latencies.max.is_some() || requests.is_some_and(|requests| requests.scheduled > 0)
    };
    let named: Vec<_> = named.filter(has_figures).collect();
    let columns = if named.iter().any(|(.., requests)| requests.is_some()) { 9 } else { 7 };
    let rows = named.into_iter().map(|(name, Latencies { mean, p50, p90, p99, p999, max, .. }, requests)| {
        let times = [mean, p50, p90, p99, p999, max].map(|time| time.map_or("n/a".to_owned(), milliseconds));
        let counts = requests.map(|Requests { scheduled, ok, .. }| [ok, scheduled.saturating_sub(ok)].map(count));
        [name.to_owned()].into_iter().chain(times).chain(counts.unwrap_or_default()).take(columns).collect()
    });
    let heading = [corner, "mean", "p50", "p90", "p99", "p99.9", "max", "ok", "not ok"].map(str::to_owned);
    let table: Vec<_> = [heading[..columns].to_vec()].into_iter().chain(rows).collect();
    if table.len() > 1 { table } else { Vec::new() }
}

/// A line for each of the commonest kinds.
pub fn failures(failures: &[Failure]) -> Vec<(&'static str, String)> {
    const MOST_LINES: usize = 5;
    let (first, rest) = failures.split_at(failures.len().min(MOST_LINES));
    let more = rest.iter().map(|failure| failure.count).sum();
    let more =
        (more > 0).then(|| format!("{} more, of {}; --json has them all", count(more), several(rest.len(), "kind")));
    ["Errors"].into_iter().chain(std::iter::repeat("")).zip(first.iter().map(Failure::to_string).chain(more)).collect()
}

/// The requests that went to each address. Empty unless a name has several.
pub fn addresses(requests: &BTreeMap<String, u64>) -> (&'static str, String) {
    ("Addresses", list(requests.iter().map(|(address, &sent)| format!("{address} ({})", several(sent, "request")))))
}

pub fn cpu_use(server: Option<Share>, generator: Option<Share>) -> [(&'static str, String); 2] {
    [("Server CPU", busy(server)), ("Generator CPU", busy(generator))]
}

/// None for a single tier.
pub fn by_tier(tiers: &BTreeMap<String, Option<Share>>) -> Option<String> {
    let tier = |(name, share): (&String, &Option<Share>)| {
        format!("{name} {}", share.map_or("unavailable".to_owned(), |share| share.to_string()))
    };
    (tiers.len() > 1).then(|| list(tiers.iter().map(tier)))
}

fn busy(share: Option<Share>) -> String {
    share.map_or("unavailable".to_owned(), |share| format!("{share} busy"))
}

pub fn clauses(slo: &Slo) -> String {
    list(&slo.clauses)
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub fn count(number: u64) -> String {
    readable_number(number as f64)
}

pub fn seconds(seconds: f64) -> String {
    readable_time(*Span::from_secs(seconds))
}

pub fn milliseconds(milliseconds: f64) -> String {
    seconds(milliseconds / 1e3)
}

/// `1 core`, `1,024 cores`.
pub fn several(number: impl TryInto<u64>, thing: &str) -> String {
    let number = number.try_into().unwrap_or_default();
    format!("{} {thing}{}", count(number), if number == 1 { "" } else { "s" })
}

pub fn bytes(size: f64) -> String {
    let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    let (scale, unit) = units.into_iter().find(|(scale, _)| size >= *scale).unwrap_or((1.0, "B"));
    format!("{} {unit}", significant(size / scale, 3))
}
