//! The result of `replay`, and the summary of the recording that any command replays.

mod charts;

use std::collections::BTreeMap;

use corewise_model::recording::{RecordingSummary, StandInSummary};
use corewise_model::results::replay::{Extrapolation, FidelityShares, ReplayResult, WarmUpSummary};
use corewise_model::results::{Interval, ResultDetails};
use corewise_model::slo::Slo;
use corewise_model::trial::{Trial, TrialPurpose};
use corewise_model::units::{Share, readable_number, rounded};
use corewise_model::verdict::Verdict;

use super::load;
use crate::charts::chart::Section;
use crate::charts::deployment;
use crate::format::{bytes, count, list, plural, recorded_time, timestamp};
use crate::latency_table::latency_table;
use crate::overview::Overview;
use crate::summary::{Summary, labelled};
use crate::view::ResultView;

impl ResultView for ReplayResult {
    fn summaries(&self) -> Vec<Summary> {
        let mut summary = load::summary(&self.figures);
        let more = [("Fidelity", fidelity(self.fidelity)), ("Warm-up", self.warmup.as_ref().map(warm_up))];
        summary.facts.extend(labelled(more));
        let sample = self.sample.as_ref().map(|sample| sample_summary(sample, &load::slos(&self.figures)));
        [summary].into_iter().chain(sample).collect()
    }

    fn overview(&self) -> Option<Overview> {
        let [capacity, explain] =
            ["capacity", "explain"].map(|it| format!("corewise {it} TARGET --workload RECORDING"));
        Some(load::overview(&self.figures, &capacity, &explain))
    }

    fn sections(&self, trials: &[Trial], slos: &[Slo]) -> Vec<Section> {
        let measured: Vec<_> = trials.iter().filter(|trial| trial.spec.purpose == TrialPurpose::Given).collect();
        let busiest = measured.iter().filter_map(|trial| Some((trial.measurement()?.offered().0, *trial)));
        let busiest = busiest.max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, trial)| trial);
        let own = [charts::traffic(self), self.warmup.as_ref().map(charts::warm_up), charts::fidelity(&measured)];
        let up_to_busiest =
            trials.iter().position(|trial| Some(trial) == busiest).map_or(&[][..], |last| &trials[..=last]);
        own.into_iter().flatten().chain(deployment::sections(up_to_busiest, None, slos)).collect()
    }
}

fn fidelity(FidelityShares { status, size }: FidelityShares) -> Option<String> {
    let parts = [
        status.map(|share| format!("{share} with the recorded status")),
        size.map(|share| format!("{share} within 5% of the recorded size")),
    ];
    Some(list(parts.into_iter().flatten())).filter(|text| !text.is_empty())
}

fn warm_up(result: &WarmUpSummary) -> String {
    let needed = match result.needed_requests.zip(result.needed_time) {
        Some((0, _)) => "the stack was warm from the start".to_owned(),
        Some((needed, time)) => {
            let time = recorded_time(time.as_secs_f64());
            format!("the stack was warm after {}, which is {time} of traffic", count(needed))
        }
        None => "it is not known whether the stack was warm".to_owned(),
    };
    format!("{}; {needed}", plural(result.requests, "request"))
}

fn sample_summary(sample: &Extrapolation, slos: &[Slo]) -> Summary {
    let [achieved, offered] = [sample.rate.achieved, sample.rate.offered].map(readable_number);
    let windows = sample.windows.iter().map(|window| {
        let weight = if window.weight > 0.0 { Share(window.weight).to_string() } else { "peak".to_owned() };
        (format!("{}, {weight}: {}", window.start.strftime("%m-%d %H:%M"), window.verdict), &window.latency_ms)
    });
    let rows: Vec<_> = [("Whole".to_owned(), &sample.latency_ms)].into_iter().chain(windows).collect();
    let rate = format!("{achieved} requests/s achieved of {offered} offered");
    Summary {
        facts: labelled([("Rate", rate), ("Errors", sample.errors.to_string())]),
        table: latency_table("", rows.iter().map(|(name, latencies)| (name.as_str(), *latencies, None)), slos),
        ..Summary::new(Verdict::Pass, "The whole recording, estimated from the weighted windows")
    }
}

pub fn recording_summary(recorded: &RecordingSummary, details: Option<&ResultDetails>) -> Summary {
    let [mean, peak] = [recorded.mean_rate, recorded.peak_rate].map(readable_number);
    let rate =
        format!("{mean} requests/s on average, and {peak} in the busiest minute ({})", timestamp(recorded.peak_time));
    let (site, not_reproduced) = recorded.stand_in.as_ref().map(stand_in).unzip();
    let writes =
        if recorded.skipped.contains_key("method") { "; writes are sent only if --methods names them" } else { "" };
    let facts = [
        ("Rate", rate),
        ("Skipped", reasons(&recorded.skipped) + writes),
        ("Stand-in site", site.unwrap_or_default()),
        ("Not reproduced", not_reproduced.unwrap_or_default()),
    ];
    let span = recorded_time(recorded.last_time.duration_since(recorded.first_time).as_secs_f64());
    Summary {
        aside: Some(format!("{span} from {}", timestamp(recorded.first_time))),
        explanation: Vec::from_iter(details.and_then(|details| capacity_note(recorded, details))),
        facts: labelled(facts.into_iter().filter(|(_, value)| !value.is_empty())),
        ..Summary::new(Verdict::Pass, format!("Your traffic: {}", plural(recorded.requests, "request")))
    }
}

/// Explains a capacity that is given as a multiple of the recorded traffic.
fn capacity_note(recorded: &RecordingSummary, details: &ResultDetails) -> Option<String> {
    let Interval { estimate, low, .. } = match details {
        ResultDetails::Load(_) | ResultDetails::Replay(_) => return None,
        ResultDetails::Capacity(result) => result.capacity?.interval,
        _ => return Some("Capacities are multiples of its busiest minute, with the mix of the whole.".to_owned()),
    };
    let (roughly, times) = estimate.map_or(("at least", low), |estimate| ("about", estimate));
    let of_mean = readable_number(rounded(times * recorded.peak_rate / recorded.mean_rate, 2));
    let clients = plural(rounded(times * recorded.peak_clients? as f64, 2).ceil() as u64, "concurrent client");
    Some(format!(
        "The capacity is a multiple of its busiest minute, and {roughly} {of_mean} times its mean rate. That much \
         traffic would have about {clients}, whose idle connections the trials did not hold open."
    ))
}

fn stand_in(site: &StandInSummary) -> (String, String) {
    let (files, size) = (plural(site.files, "file"), bytes(site.bytes as f64));
    let moved = match site.moved {
        0 => String::new(),
        moved => format!("; a file of the same size under another path serves {}", plural(moved, "request")),
    };
    let mut not_reproduced = reasons(&site.not_reproduced);
    if !not_reproduced.is_empty() {
        not_reproduced += "; these are sent, and a different status is not an error";
    }
    (format!("{files} of {size} in all, with no application code{moved}"), not_reproduced)
}

fn reasons(counts: &BTreeMap<String, u64>) -> String {
    list(counts.iter().map(|(reason, &times)| format!("{} ({})", reason.replace('_', " "), count(times))))
}
