//! A block of a result in text and tables, which each renderer lays out in its own way, and the facts that results
//! share.

use std::collections::BTreeMap;

use corewise_model::failure::Failure;
use corewise_model::finding::Finding;
use corewise_model::streams::StreamRates;
use corewise_model::units::Share;
use corewise_model::verdict::Verdict;
use serde::Serialize;

use crate::format::{approximate, count, cpu_share, list, plural};

/// One block of a result, such as the capacity within one SLO.
#[derive(Serialize)]
pub struct Summary {
    /// Sets the headline's colour. `Invalid` is used for anything inconclusive.
    pub tone: Verdict,
    pub headline: String,
    /// Shown after the headline, in brackets.
    pub aside: Option<String>,
    /// Sentences, which are shown as one paragraph.
    pub explanation: Vec<String>,
    /// Labels with their values.
    pub facts: Vec<(String, String)>,
    /// A table whose first row and first column are headings, or no rows.
    pub table: Vec<Vec<String>>,
    /// Lines that are shown as they are, in a fixed-width font.
    pub drawing: Vec<String>,
}

impl Summary {
    pub fn new(tone: Verdict, headline: impl Into<String>) -> Self {
        let (explanation, facts, table, drawing) = Default::default();
        Self { tone, headline: headline.into(), aside: None, explanation, facts, table, drawing }
    }
}

/// Converts labels and values for [`Summary::facts`]. A label whose value is none is left out.
pub fn labelled<'a>(facts: impl IntoIterator<Item = (&'a str, impl Into<Option<String>>)>) -> Vec<(String, String)> {
    facts.into_iter().filter_map(|(label, value)| Some((label.to_owned(), value.into()?))).collect()
}

/// A fact for each of the most common kinds of failed request.
pub fn failures(failures: &[Failure]) -> Vec<(&'static str, String)> {
    const MAX_LINES: usize = 5;
    let (first, rest) = failures.split_at(failures.len().min(MAX_LINES));
    let more = rest.iter().map(|failure| failure.count).sum();
    let more =
        (more > 0).then(|| format!("{} more, of {}; --json lists them all", count(more), plural(rest.len(), "kind")));
    ["Errors"].into_iter().chain(std::iter::repeat("")).zip(first.iter().flat_map(failure_lines).chain(more)).collect()
}

/// A kind of failure, and what the server said in each example of it.
fn failure_lines(failure: &Failure) -> Vec<String> {
    let mut telling = failure.examples.iter().filter(|example| !example.detail().is_empty());
    let first = match telling.next() {
        Some(one) => Failure { example: one.request.clone(), ..failure.clone() }.to_string() + &one.detail(),
        None => failure.to_string(),
    };
    [first].into_iter().chain(telling.map(|example| format!("Also {example}"))).collect()
}

/// The requests sent to each address. Its value is empty unless a host name has several addresses.
pub fn addresses(requests: &BTreeMap<String, u64>) -> (&'static str, String) {
    ("Addresses", list(requests.iter().map(|(address, &sent)| format!("{address} ({})", plural(sent, "request")))))
}

pub fn cpu_use(server: Option<Share>, generator: Option<Share>) -> [(&'static str, String); 2] {
    let busy = |share: Option<Share>| share.map_or("unavailable".to_owned(), |it| cpu_share(it) + " busy");
    [("Server CPU", busy(server)), ("Generator CPU", busy(generator))]
}

/// The CPU use of each tier. None if there is only one.
pub fn by_tier(tiers: &BTreeMap<String, Option<Share>>) -> Option<String> {
    let tier = |(name, share): (&String, &Option<Share>)| {
        format!("{name} {}", share.map_or("unavailable".to_owned(), cpu_share))
    };
    (tiers.len() > 1).then(|| list(tiers.iter().map(tier)))
}

/// A sentence that names the busiest tier, after a space. Empty if there is only one, or if any tier's use is unknown.
pub fn busiest_tier(tiers: &BTreeMap<String, Option<Share>>) -> String {
    let known: Option<Vec<_>> = tiers.iter().map(|(name, share)| Some((name, (*share)?))).collect();
    let busiest = known.filter(|all| all.len() > 1).into_iter().flatten().max_by(|a, b| a.1.0.total_cmp(&b.1.0));
    busiest
        .map(|(name, share)| format!(" The {name} tier was the busiest, at {} of its CPUs.", cpu_share(share)))
        .unwrap_or_default()
}

/// What a finding claims, without a full stop, and its evidence. Runs store them only as one sentence, with a colon
/// between them.
pub fn claim_and_evidence(Finding { message, .. }: &Finding) -> (&str, Option<&str>) {
    message.split_once(": ").map_or((message.trim_end_matches('.'), None), |(claim, evidence)| (claim, Some(evidence)))
}

/// The throughput of streams. Its text is empty if their events were not timed.
pub fn streams(rates: Option<StreamRates>) -> (&'static str, String) {
    let Some(rates) = rates else { return ("Streams", String::new()) };
    let mut text = format!("{} events/s", approximate(rates.events_per_second));
    text.extend(rates.output_tokens_per_second.map(|rate| format!(", {} output tokens/s", approximate(rate))));
    text.extend(rates.mean_open.map(|open| format!(", {} open on average", approximate(open))));
    if rates.completions_without_usage > 0 {
        text += "; for tokens/s, ask for the server's usage figures with stream_options.include_usage";
    }
    ("Streams", text)
}
