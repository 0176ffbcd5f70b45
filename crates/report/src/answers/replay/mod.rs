//! The answer of `replay` in words and pictures, and what any answer says of its recording.

mod charts;

use std::collections::BTreeMap;

use corewise_model::answer::{Conclusion, Interval};
use corewise_model::replay::{Extrapolation, FidelityShares, Recorded, ReplayConclusion, StandInUse, WarmUp};
use corewise_model::slo::Slo;
use corewise_model::trial::{Purpose, Trial};
use corewise_model::units::{Share, readable_number, rounded, significant};
use corewise_model::verdict::Verdict;
use jiff::Timestamp;

use super::Told;
use super::load::of_load;
use crate::html::chart::Section;
use crate::opening::Opening;
use crate::summary::{Summary, bytes, count, labelled, list, several, table};

impl Told for ReplayConclusion {
    fn summaries(&self) -> Vec<Summary> {
        let mut summary = of_load(&self.figures);
        let more = [("Fidelity", fidelity(self.fidelity)), ("Warm-up", self.warmup.as_ref().map(warm_up))];
        summary.facts.extend(labelled(more.into_iter().filter_map(|(label, value)| Some((label, value?)))));
        [summary].into_iter().chain(self.sample.as_ref().map(of_sample)).collect()
    }

    fn opening(&self) -> Option<Opening> {
        let [capacity, explain] =
            ["capacity", "explain"].map(|it| format!("corewise {it} TARGET --workload RECORDING"));
        Some(Opening::of_load(&self.figures, &capacity, &explain))
    }

    fn sections(&self, trials: &[Trial]) -> Vec<Section> {
        let measured: Vec<_> = trials.iter().filter(|trial| trial.spec.purpose == Purpose::Given).collect();
        let busiest = measured.iter().filter_map(|trial| Some((trial.measurement()?.offered().0, *trial)));
        let busiest = busiest.max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, trial)| trial);
        let own = [charts::traffic(self), self.warmup.as_ref().map(charts::warm_up), charts::fidelity(&measured)];
        let up_to_busiest =
            trials.iter().position(|trial| Some(trial) == busiest).map_or(&[][..], |last| &trials[..=last]);
        own.into_iter().flatten().chain(crate::html::sections(up_to_busiest, &[], &self.slos())).collect()
    }

    fn slos(&self) -> Vec<Slo> {
        self.figures.objectives.iter().map(|judged| judged.slo.clone()).collect()
    }
}

fn fidelity(FidelityShares { status, size }: FidelityShares) -> Option<String> {
    let parts = [
        status.map(|share| format!("{share} with the recorded status")),
        size.map(|share| format!("{share} within 5% of the recorded size")),
    ];
    Some(list(parts.into_iter().flatten())).filter(|text| !text.is_empty())
}

fn warm_up(found: &WarmUp) -> String {
    let needed = match found.needed_requests.zip(found.needed_time) {
        Some((0, _)) => "the stack was warm from the start".to_owned(),
        Some((needed, time)) => {
            format!("the stack was warm after {}, which is {} of traffic", count(needed), length(time.as_secs_f64()))
        }
        None => "they do not show that the stack is warm".to_owned(),
    };
    format!("{} requests; {needed}", count(found.requests))
}

fn of_sample(sample: &Extrapolation) -> Summary {
    let [achieved, offered] = [sample.rate.achieved, sample.rate.offered].map(readable_number);
    let name = |window: &corewise_model::replay::WindowFigures| {
        let weight = if window.weight > 0.0 { Share(window.weight).to_string() } else { "peak".to_owned() };
        (format!("{}, {weight}: {}", window.start.strftime("%m-%d %H:%M"), window.verdict), window.latency_ms.clone())
    };
    let rows: Vec<_> =
        [("Whole".to_owned(), sample.latency_ms.clone())].into_iter().chain(sample.windows.iter().map(name)).collect();
    let rate = format!("{achieved} requests/s achieved of {offered} offered");
    Summary {
        facts: labelled([("Rate", rate), ("Errors", sample.errors.to_string())]),
        table: table("", rows.iter().map(|(name, latencies)| (name.as_str(), latencies.clone()))),
        ..Summary::new(Verdict::Pass, "The whole recording, from the windows by their weights")
    }
}

pub fn of_recording(recorded: &Recorded, conclusion: Option<&Conclusion>) -> Summary {
    let [mean, peak] = [recorded.mean_rate, recorded.peak_rate].map(readable_number);
    let rate =
        format!("{mean} requests/s on average, and {peak} in the busiest minute ({})", moment(recorded.peak_time));
    let (site, unlike) = recorded.stand_in.as_ref().map(stand_in).unzip();
    let writes =
        if recorded.skipped.contains_key("method") { "; writes are sent only if --methods names them" } else { "" };
    let facts = [
        ("Rate", rate),
        ("Skipped", reasons(&recorded.skipped) + writes),
        ("Stand-in site", site.unwrap_or_default()),
        ("Not reproduced", unlike.unwrap_or_default()),
    ];
    let span = length(recorded.last_time.duration_since(recorded.first_time).as_secs_f64());
    Summary {
        aside: Some(format!("{span} from {}", moment(recorded.first_time))),
        explanation: conclusion.and_then(|conclusion| multiples(recorded, conclusion)),
        facts: labelled(facts.into_iter().filter(|(_, value)| !value.is_empty())),
        ..Summary::new(Verdict::Pass, format!("Your traffic: {} requests", count(recorded.requests)))
    }
}

/// What a capacity is a multiple of, and what it leaves out.
fn multiples(recorded: &Recorded, conclusion: &Conclusion) -> Option<String> {
    let about = |number: f64| readable_number(rounded(number, 2));
    let Interval { estimate, low, .. } = match conclusion {
        Conclusion::Load(_) | Conclusion::Replay(_) => return None,
        Conclusion::Capacity(found) => found.capacity?.interval,
        _ => return Some("Capacities are multiples of its busiest minute, with the mix of the whole.".to_owned()),
    };
    let (roughly, times) = estimate.map_or(("at least", low), |estimate| ("about", estimate));
    let of_mean = about(times * recorded.peak_rate / recorded.mean_rate);
    let clients = about(times * recorded.peak_clients? as f64);
    Some(format!(
        "The capacity is a multiple of its busiest minute, and {roughly} {of_mean} times its mean rate. That much \
         traffic would have about {clients} clients at once, whose idle connections the trials did not hold open."
    ))
}

fn stand_in(site: &StandInUse) -> (String, String) {
    let (files, size) = (several(site.files, "file"), bytes(site.bytes as f64));
    let moved = match site.moved {
        0 => String::new(),
        moved => format!("; {} requests ask for a file of their size under another path", count(moved)),
    };
    let unlike = Some(reasons(&site.not_reproduced)).filter(|reasons| !reasons.is_empty());
    (
        format!("{files} of {size} in all, and none of an application's work{moved}"),
        unlike.map(|reasons| format!("{reasons}; these are sent, and another status is no error")).unwrap_or_default(),
    )
}

fn reasons(counts: &BTreeMap<String, u64>) -> String {
    list(counts.iter().map(|(reason, &times)| format!("{} ({})", reason.replace('_', " "), count(times))))
}

fn moment(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M UTC").to_string()
}

/// The unit that suits so many seconds of recorded time, and its own seconds.
fn unit_for(seconds: f64) -> (&'static str, f64) {
    [("days", 86_400.0), ("h", 3600.0), ("min", 60.0)]
        .into_iter()
        .find(|(_, unit)| seconds >= 2.0 * unit)
        .unwrap_or(("s", 1.0))
}

fn length(seconds: f64) -> String {
    let (name, unit) = unit_for(seconds);
    format!("{} {name}", significant(seconds / unit, 2))
}
