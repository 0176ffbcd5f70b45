//! The result of `compare`.

use corewise_model::results::compare::{
    CandidateResult, CompareResult, ComparedSide, ComparisonOutcome, Gate, GateResult, LatencyComparison,
    Metric as GateMetric, WithinLimit,
};
use corewise_model::results::{Interval, Latencies};
use corewise_model::slo::Slo;
use corewise_model::trial::Trial;
use corewise_model::units::{readable_time, significant};
use corewise_model::verdict::Verdict;

use super::gains;
use crate::charts::chart::Section;
use crate::charts::ratios;
use crate::format::{approximate, clauses, list, milliseconds, or_dash, plural, row, seconds};
use crate::interval::{self, Parts, capacity_series, confidence, join, ratio_parts};
use crate::latency_table::shown_statistics;
use crate::overview::{Overview, Sentence, external_limit};
use crate::summary::{Summary, labelled};
use crate::trial::{Metric, short_load};
use crate::view::ResultView;

/// A longer name, such as a URL, does not head a column.
const MAX_HEADING_CHARS: usize = 16;
/// A ratio says nothing if its interval includes 1 and its bounds differ by more than this factor.
const MAX_BOUNDS_FACTOR: f64 = 4.0;

impl ResultView for CompareResult {
    fn summaries(&self) -> Vec<Summary> {
        let candidates = self.candidates.iter().map(|candidate| summary(self, candidate));
        candidates
            .chain(self.candidates.iter().filter_map(gains::summary))
            .chain(self.gate.map(|gate| gate_summary(self, gate)))
            .collect()
    }

    fn overview(&self) -> Option<Overview> {
        let with = |outcome| self.candidates.iter().filter(move |one| one.outcome == outcome && one.broken.is_none());
        let level = |one: &&CandidateResult| one.ratio.map_or(0.0, |ratio| ratio.estimate_or_low());
        let best = with(ComparisonOutcome::Better)
            .filter(|one| failed_gate(self, one).is_none())
            .max_by(|one, other| level(one).total_cmp(&level(other)));
        let broken = self.candidates.iter().find(|one| one.broken.is_some());
        let subject = broken.or(best).or(with(ComparisonOutcome::Undecided).next()).or(self.candidates.first())?;
        let is_open =
            broken.is_none() && failed_gate(self, subject).is_none() && subject.outcome == ComparisonOutcome::Undecided;
        let change = match best {
            Some(best) => format!("Use {}.", best.side.name),
            None if is_open => "Nothing yet: these trials do not show which is better.".to_owned(),
            None => format!("Keep {}.", self.baseline.name),
        };
        let capped =
            |side: &ComparedSide| Some(format!("With {}: {}", side.name, external_limit(side.capacity.as_ref())?.0));
        let unknown = "A comparison does not look for bottlenecks. To find one, run";
        let limit = fault(subject)
            .or_else(|| Some(format!("It takes more CPU time. {}", gains::sentence(subject)?)))
            .or_else(|| capped(&subject.side))
            .or_else(|| capped(&self.baseline));
        let limit = limit.map_or_else(|| Sentence::with_command(unknown, "corewise explain TARGET"), Sentence::from);
        let mut top = summary(self, subject);
        let aside =
            |(value, bounds): Parts| list([format!("{value} the capacity")].into_iter().chain(bounds.map(confidence)));
        top.aside = subject.ratio.filter(|_| broken.is_none()).and_then(ratio_parts).map(aside);
        Some(Overview::new(top, (limit, change.into())))
    }

    fn sections(&self, _: &[Trial], slos: &[Slo]) -> Vec<Section> {
        let rows = |metric| {
            self.candidates.iter().filter_map(|one| Some((one.side.name.clone(), one.ratio_of(metric)?))).collect()
        };
        let latencies = self.candidates.iter().flat_map(|one| {
            let whose = if self.candidates.len() > 1 { format!("{}: ", one.side.name) } else { String::new() };
            shown_statistics(slos).into_iter().filter_map(move |statistic| {
                Some((format!("{whose}{statistic}"), *one.latency.as_ref()?.ratios.get(&Latencies::key(statistic))?))
            })
        });
        let note =
            |better| format!("Relative to {}, with 95% confidence intervals. {better} is better.", self.baseline.name);
        let sections = [
            ratios::section("Capacity", &note("Higher"), rows(GateMetric::Capacity), true),
            ratios::section("Throughput when saturated", &note("Higher"), rows(GateMetric::Throughput), true),
            ratios::section("CPU time per request", &note("Lower"), rows(GateMetric::Cpu), false),
            ratios::section("Latency under the same load", &note("Lower"), latencies.collect(), false),
        ];
        sections.into_iter().flatten().collect()
    }
}

fn summary(result: &CompareResult, candidate: &CandidateResult) -> Summary {
    let (name, baseline) = (&candidate.side.name, &result.baseline.name);
    let (tone, headline) = match (candidate.outcome, failed_gate(result, candidate)) {
        _ if candidate.broken.is_some() => (Verdict::Fail, format!("{name} is broken")),
        (ComparisonOutcome::Worse, _) => (Verdict::Fail, format!("{name} is worse than {baseline}")),
        (_, Some(metric)) => (Verdict::Fail, format!("{name} is worse than {baseline} in {}", metric.noun())),
        (ComparisonOutcome::Better, None) => (Verdict::Pass, format!("{name} is better than {baseline}")),
        (ComparisonOutcome::Undecided, None) => (Verdict::Invalid, format!("{name} against {baseline} is undecided")),
    };
    let explanation = fault(candidate).map_or_else(|| main_ratios(result, candidate), |fault| vec![fault]);
    let starts = result.starts.map(|starts| format!(", over {} of each server", plural(starts, "start")));
    let method = |pairs| format!("in {}{}", plural(pairs, "round"), starts.unwrap_or_default());
    let facts = labelled([("SLO", Some(clauses(&result.slo))), ("Measured", result.pairs.map(method))]);
    Summary { explanation, facts, table: table(result, candidate), ..Summary::new(tone, headline) }
}

/// The metric by which a candidate has failed the gate.
fn failed_gate(result: &CompareResult, candidate: &CandidateResult) -> Option<GateMetric> {
    let gate = result.gate.filter(|gate| gate.result == GateResult::Regression)?;
    let (outcome, metric) = gate.max_regression.judge_candidate(gate.metric, candidate);
    (outcome == GateResult::Regression).then_some(metric)
}

/// The sentence that says why a candidate is broken.
fn fault(candidate: &CandidateResult) -> Option<String> {
    candidate.broken.as_ref().map(|reason| format!("It {reason}."))
}

/// A sentence on the capacity, and one on the gate's metric if that is another.
fn main_ratios(result: &CompareResult, candidate: &CandidateResult) -> Vec<String> {
    let sentence = |metric: GateMetric| {
        let (value, bounds) = ratio_parts(candidate.ratio_of(metric)?)?;
        Some(join((format!("Its {} is {value} the baseline's", metric.noun()), bounds.map(confidence))) + ".")
    };
    let missing = match (candidate.ratio, result.pairs) {
        (Some(_), _) => Some("The capacities are too uncertain to give a ratio."),
        (None, None) => Some("Runs at a fixed load have no capacity, so they are compared by mean latency."),
        (None, Some(_)) => None,
    };
    let judged = failed_gate(result, candidate)
        .or(result.gate.map(|gate| gate.metric))
        .filter(|&metric| metric != GateMetric::Capacity);
    sentence(GateMetric::Capacity).or(missing.map(str::to_owned)).into_iter().chain(judged.and_then(sentence)).collect()
}

fn table(result: &CompareResult, candidate: &CandidateResult) -> Vec<Vec<String>> {
    let names = [&*result.baseline.name, &*candidate.side.name];
    let are_short = names.iter().all(|name| name.chars().count() <= MAX_HEADING_CHARS);
    let [before, after] = if are_short { names } else { ["baseline", "candidate"] };
    let mut rows = vec![row(["", before, after, "ratio"])];
    if let Some(ratio) = candidate.ratio {
        let capacities = [result.baseline.capacity, candidate.side.capacity];
        let mut series = capacity_series(&capacities);
        if capacities.iter().any(Option::is_some) {
            series[0][0] = format!("capacity ({})", series[0][0]);
        }
        let ratios = [ratio_cell(result, ratio), String::new(), String::new()];
        rows.extend(series.into_iter().zip(ratios).map(|(cells, ratio)| [cells, vec![ratio]].concat()));
    }
    let figures = |label: &str, cell: &dyn Fn(&ComparedSide) -> Option<String>, ratio: Option<Interval>| {
        let [before, after] = [&result.baseline, &candidate.side].map(cell);
        let ratio = ratio.map(|ratio| ratio_cell(result, ratio)).unwrap_or_default();
        (before.is_some() || after.is_some()).then(|| vec![label.to_owned(), or_dash(before), or_dash(after), ratio])
    };
    let throughput = |side: &ComparedSide| Some(approximate(side.throughput?) + "/s");
    rows.extend(figures("saturated throughput", &throughput, candidate.throughput_ratio));
    rows.extend(figures(
        "CPU time per request",
        &|side| side.cpu_ms_per_request.map(milliseconds),
        candidate.cpu_ratio,
    ));
    // Only a result that counts its starts has looked for the end of the warm-up.
    let unsettled = result.starts.map(|_| "never settled".to_owned());
    let took = |took: f64| if took > 0.0 { seconds(took) } else { "none".to_owned() };
    rows.extend(figures("warm-up", &|side| side.warm_up_seconds.map(took).or(unsettled.clone()), None));
    rows.extend(candidate.latency.iter().flat_map(|latency| latency_rows(result, latency)));
    rows
}

fn ratio_cell(result: &CompareResult, ratio: Interval) -> String {
    let Interval { low, high, .. } = ratio;
    let says_nothing = 0.0 < low && low < 1.0 && high.is_some_and(|high| high > f64::max(1.0, MAX_BOUNDS_FACTOR * low));
    if says_nothing && result.pairs.is_some() { "too uncertain".to_owned() } else { interval::ratio(ratio) }
}

/// A percentile with too few samples for a ratio has a row only if the SLO names it.
fn latency_rows(result: &CompareResult, latency: &LatencyComparison) -> Vec<Vec<String>> {
    let slos = std::slice::from_ref(&result.slo);
    let heading = row([&*format!("latency at {}:", short_load(latency.load)), "", "", ""]);
    let row = |statistic| {
        let ratio = latency.ratios.get(&Latencies::key(statistic)).map(|&ratio| ratio_cell(result, ratio));
        let is_shown = ratio.is_some() || Metric::limits(slos).any(|(metric, ..)| metric.statistic == statistic);
        let [before, after] =
            [&latency.baseline_ms, &latency.candidate_ms].map(|side| side.get(statistic).map(milliseconds));
        Some(vec![statistic.to_string(), before?, after?, ratio.unwrap_or_else(|| "too few requests".to_owned())])
            .filter(|_| is_shown)
    };
    let within = |WithinLimit { class, threshold, baseline, candidate, ratio }: &WithinLimit| {
        let name = format!("{} under {}", class.as_deref().unwrap_or_default(), readable_time(**threshold));
        let [before, after] = [baseline, candidate].map(|share| significant(100.0 * share.0, 4) + "%");
        vec![name.trim().to_owned(), before, after, ratio_cell(result, *ratio)]
    };
    let statistics = shown_statistics(slos).into_iter().filter_map(row);
    [heading].into_iter().chain(statistics).chain(latency.within.iter().map(within)).collect()
}

fn gate_summary(compared: &CompareResult, Gate { max_regression, metric, result }: Gate) -> Summary {
    let judged = |one: &CandidateResult| max_regression.judge_candidate(metric, one);
    let metric = compared.candidates.iter().map(judged).find(|it| it.0 == result).map_or(metric, |it| it.1);
    let direction = if metric.is_more_better() { "loss" } else { "rise" };
    let change = format!("{direction} of more than {} in {}", max_regression.0, metric.noun());
    let (tone, outcome, by_metric) = match result {
        GateResult::Passed => (Verdict::Pass, "passed", format!("no {change}")),
        GateResult::Regression => (Verdict::Fail, "failed", format!("a {change}")),
        GateResult::Undecided => (Verdict::Invalid, "undecided", format!("a {change} is not ruled out")),
    };
    let (broken, sound): (Vec<_>, Vec<_>) = compared.candidates.iter().partition(|one| one.broken.is_some());
    let mut reasons: Vec<_> = broken.iter().map(|one| format!("{} is broken", one.side.name)).collect();
    let (cold, warm): (Vec<_>, Vec<_>) = sound.into_iter().partition(|one: &&CandidateResult| one.cold);
    if !cold.is_empty() && result == GateResult::Undecided {
        reasons.push("a server was still warming up".to_owned());
    }
    if reasons.is_empty() || warm.iter().any(|one| judged(one).0 == result) {
        reasons.push(by_metric);
    }
    let aside = compared.ended_early.then(|| "clear enough to end the run early".to_owned());
    Summary { aside, ..Summary::new(tone, format!("Gate {outcome}: {}", reasons.join("; "))) }
}
