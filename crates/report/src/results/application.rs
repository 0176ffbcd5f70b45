//! The part of `explain`'s result that is in the application's own terms: its endpoints and its functions.

use corewise_model::application_costs::{ApplicationFunction, EndpointCost};
use corewise_model::finding::FindingCode;
use corewise_model::profile::CodeLayer;
use corewise_model::results::Interval;
use corewise_model::results::explain::ExplainResult;
use corewise_model::text::{file_name, keep_end};
use corewise_model::units::{Share, significant};
use corewise_model::verdict::Verdict;
use corewise_stats::paired::MeanEstimate;

use crate::format::{approximate, count, headed, milliseconds, or_dash, plural};
use crate::interval::with_unit;
use crate::summary::{Summary, labelled};

/// The rows of each table. The JSON lists more.
const MAX_ROWS: usize = 8;
pub const MAX_CELL_LENGTH: usize = 38;
/// A share that rests on so few samples that its 95% interval extends further is given as that interval.
const MAX_UNSTATED_ERROR: f64 = 0.05;
/// A function with less of the CPU time is no news.
const MIN_OPENING_SHARE: f64 = 0.03;

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

pub fn range(interval: Interval, format: fn(f64) -> String) -> String {
    let [estimate, low] = [interval.estimate_or_low(), interval.low].map(format);
    format!("{estimate} ({low} to {})", or_dash(interval.high.map(format)))
}

/// `fetch_rates (shop/views.py:12)`.
pub fn name_and_place(name: &str, place: Option<String>) -> String {
    // An anonymous function is named after its place.
    let place = place.filter(|place| !name.contains(file_name(place)) || !place.contains(':'));
    place.map_or_else(|| name.to_owned(), |place| format!("{name} ({place})"))
}

/// The size of the profile that a function was found in.
fn all_samples(function: &ApplicationFunction) -> f64 {
    (function.samples as f64 / function.share.0).round()
}

/// Sentences on the costliest endpoint and function, and on an N+1 query.
pub fn opening(result: &ExplainResult) -> Vec<String> {
    let endpoint = result.endpoints.first().map(|top| {
        let (cpu, requests) = (percent(top.cpu_share.0), percent(top.request_share.0));
        format!("'{}' takes {cpu} of the CPU time with {requests} of the requests.", top.class)
    });
    let function =
        result.application_functions.first().filter(|top| top.runtime.is_some() && top.share.0 >= MIN_OPENING_SHARE);
    let function = function.map(|top| {
        let error = MeanEstimate::share(top.samples as f64, all_samples(top)).half_width;
        let [low, high] = [-error, error].map(|error| percent((top.share.0 + error).clamp(0.0, 1.0)));
        let share = if error > MAX_UNSTATED_ERROR { format!("{low} to {high}") } else { percent(top.share.0) };
        format!("{share} of all CPU time is under {}.", name_and_place(&top.name, top.place()))
    });
    let repeated = result.queries.iter().find(|query| query.n_plus_one);
    let query =
        repeated.map(|it| format!("One query runs {} times for each request.", significant(it.calls_per_request, 2)));
    endpoint.into_iter().chain(function).chain(query).collect()
}

pub fn summaries(result: &ExplainResult) -> Vec<Summary> {
    let mut sentences = opening(result).into_iter();
    let is_cpu_bound = result.findings.first().is_some_and(|top| top.code == FindingCode::CpuBound);
    let tone = if is_cpu_bound { Verdict::Pass } else { Verdict::Invalid };
    let opening =
        sentences.next().map(|first| Summary { explanation: sentences.collect(), ..Summary::new(tone, first) });
    [opening, endpoints(result), functions(&result.application_functions)].into_iter().flatten().collect()
}

fn endpoints(result: &ExplainResult) -> Option<Summary> {
    let top = result.endpoints.first()?;
    let tiers = Vec::from_iter(top.tier_cpu_ms.keys().filter(|_| top.tier_cpu_ms.len() > 1));
    let row = |it: &EndpointCost| {
        let known = |tier: &str| Some(it.tier_cpu_ms.get(tier)?.estimate_or_low()).filter(|&ms| ms > 0.0);
        let by_tier = tiers.iter().map(|tier| or_dash(known(tier).map(milliseconds)));
        let cells = [
            it.class.clone(),
            percent(it.request_share.0),
            range(it.cpu_share_interval, percent),
            milliseconds(it.cpu_ms.estimate_or_low()),
        ];
        cells.into_iter().chain(by_tier).collect()
    };
    let mut table = headed(["", "Requests", "CPU time", "Each"], result.endpoints.iter().take(MAX_ROWS).map(row));
    table[0].extend(tiers.iter().map(|tier| (*tier).clone()));
    let capacity = result.points.last().and_then(|point| point.capacity);
    let cores = result.points.last().filter(|_| result.points.len() > 1).and_then(|point| point.deployment.cores);
    let size = cores.map(|cores| format!(" on {}", plural(cores.0, "core"))).unwrap_or_default();
    let halved = top.capacity_if_halved.zip(capacity).map(|(halved, capacity)| {
        let gain = Share(halved / capacity.interval.estimate_or_low() - 1.0);
        let halved = with_unit(&approximate(halved.round()), capacity.unit);
        format!(
            "If '{}' cost half, the capacity{size} would be about {halved}, or {} more.",
            top.class,
            percent(gain.0)
        )
    });
    let method = "The shares have 95% confidence intervals, from steps that varied the mix.".to_owned();
    let explanation = halved.into_iter().chain([method]).collect();
    Some(Summary { explanation, table, ..Summary::new(Verdict::Pass, "CPU time by endpoint") })
}

fn functions(functions: &[ApplicationFunction]) -> Option<Summary> {
    let top = functions.first().filter(|top| top.runtime.is_some())?;
    let shown = &functions[..functions.len().min(MAX_ROWS)];
    let row = |it: &ApplicationFunction| {
        let name = keep_end(&it.name, MAX_CELL_LENGTH) + if it.excludes_callees { " *" } else { "" };
        vec![
            name,
            it.share.to_string(),
            it.tier.clone(),
            or_dash(it.place().map(|place| keep_end(&place, MAX_CELL_LENGTH))),
        ]
    };
    let samples = count(all_samples(top) as u64);
    let mut explanation = vec![format!("Each has the time of what it calls, of {samples} samples in all tiers.")];
    explanation.extend(
        shown
            .iter()
            .any(|it| it.layer != CodeLayer::Application)
            .then(|| "Your own code has little of the time, so frameworks and libraries are ranked too.".to_owned()),
    );
    let mark =
        shown.iter().any(|it| it.excludes_callees).then(|| "without the ranked functions that it calls".to_owned());
    let table = headed(["", "Share", "Tier", "Where"], shown.iter().map(row));
    Some(Summary {
        explanation,
        facts: labelled([("*", mark)]),
        table,
        ..Summary::new(Verdict::Pass, "CPU time by function")
    })
}
