//! The result of `compare`.

use corewise_model::results::compare::{
    CandidateResult, CompareResult, ComparedSide, ComparisonOutcome, Gate, GateResult, LatencyComparison, WithinLimit,
};
use corewise_model::results::{Interval, Latencies};
use corewise_model::slo::Slo;
use corewise_model::trial::Trial;
use corewise_model::units::{readable_time, significant};
use corewise_model::verdict::Verdict;

use crate::charts::chart::Section;
use crate::charts::ratios;
use crate::format::{clauses, list, milliseconds, or_dash, plural, row};
use crate::interval::{self, Parts, capacity_series, confidence, join, ratio_parts};
use crate::latency_table::shown_statistics;
use crate::overview::{Overview, Sentence, external_limit};
use crate::summary::{Summary, labelled};
use crate::trial::{Metric, short_load};
use crate::view::ResultView;

/// A longer name, such as a URL, does not head a column.
const MAX_HEADING_CHARS: usize = 16;
/// A ratio says nothing if its interval includes 1 and its bounds differ by more than this factor.
const MAX_BOUNDS_FACTOR: f64 = 100.0;

impl ResultView for CompareResult {
    fn summaries(&self) -> Vec<Summary> {
        let candidates = self.candidates.iter().map(|candidate| summary(self, candidate));
        candidates.chain(self.gate.map(gate_summary)).collect()
    }

    fn overview(&self) -> Option<Overview> {
        let with = |outcome| self.candidates.iter().filter(move |one| one.outcome == outcome);
        let level = |one: &&CandidateResult| one.ratio.map_or(0.0, |ratio| ratio.estimate_or_low());
        let best = with(ComparisonOutcome::Better).max_by(|one, other| level(one).total_cmp(&level(other)));
        let subject = best.or(with(ComparisonOutcome::Undecided).next()).or(self.candidates.first())?;
        let (name, baseline) = (&subject.side.name, &self.baseline.name);
        let change = match subject.outcome {
            ComparisonOutcome::Better => format!("Use {name}."),
            ComparisonOutcome::Worse => format!("Keep {baseline}."),
            ComparisonOutcome::Undecided => "Nothing yet: these trials do not show which is better.".to_owned(),
        };
        let capped =
            |side: &ComparedSide| Some(format!("With {}: {}", side.name, external_limit(side.capacity.as_ref())?.0));
        let unknown = "A comparison does not look for bottlenecks. To find one, run";
        let limit = capped(&subject.side).or_else(|| capped(&self.baseline));
        let limit = limit.map_or_else(|| Sentence::with_command(unknown, "corewise explain TARGET"), Sentence::from);
        let mut top = summary(self, subject);
        let aside =
            |(value, bounds): Parts| list([format!("{value} the capacity")].into_iter().chain(bounds.map(confidence)));
        top.aside = subject.ratio.and_then(ratio_parts).map(aside);
        Some(Overview::new(top, (limit, change.into())))
    }

    fn sections(&self, _: &[Trial], slos: &[Slo]) -> Vec<Section> {
        let capacities = self.candidates.iter().filter_map(|one| Some((one.side.name.clone(), one.ratio?))).collect();
        let latencies = self.candidates.iter().flat_map(|one| {
            let whose = if self.candidates.len() > 1 { format!("{}: ", one.side.name) } else { String::new() };
            shown_statistics(slos).into_iter().filter_map(move |statistic| {
                Some((format!("{whose}{statistic}"), *one.latency.as_ref()?.ratios.get(&Latencies::key(statistic))?))
            })
        });
        let note =
            |better| format!("Relative to {}, with 95% confidence intervals. {better} is better.", self.baseline.name);
        let sections = [
            ratios::section("Capacity", &note("Higher"), capacities, true),
            ratios::section("Latency under the same load", &note("Lower"), latencies.collect(), false),
        ];
        sections.into_iter().flatten().collect()
    }
}

fn summary(result: &CompareResult, candidate: &CandidateResult) -> Summary {
    let (name, baseline) = (&candidate.side.name, &result.baseline.name);
    let (tone, headline) = match candidate.outcome {
        ComparisonOutcome::Better => (Verdict::Pass, format!("{name} is better than {baseline}")),
        ComparisonOutcome::Worse => (Verdict::Fail, format!("{name} is worse than {baseline}")),
        ComparisonOutcome::Undecided => (Verdict::Invalid, format!("{name} against {baseline} is undecided")),
    };
    let explanation = match candidate.ratio.map(ratio_parts) {
        Some(Some((value, bounds))) => {
            join((format!("Its capacity is {value} the baseline's"), bounds.map(confidence))) + "."
        }
        Some(None) => "Both capacities are only bounds, so they give no ratio.".to_owned(),
        None => "Runs at a fixed load have no capacity, so they are compared by mean latency.".to_owned(),
    };
    let method = result.pairs.map(|pairs| ("Measured", format!("in {}, in alternating order", plural(pairs, "pair"))));
    let facts = [("SLO", clauses(&result.slo))].into_iter().chain(method);
    let (facts, table) = (labelled(facts), table(result, candidate));
    Summary { explanation: vec![explanation], facts, table, ..Summary::new(tone, headline) }
}

fn table(result: &CompareResult, candidate: &CandidateResult) -> Vec<Vec<String>> {
    let names = [&*result.baseline.name, &*candidate.side.name];
    let are_short = names.iter().all(|name| name.chars().count() <= MAX_HEADING_CHARS);
    let [before, after] = if are_short { names } else { ["baseline", "candidate"] };
    let mut rows = vec![row(["", before, after, "ratio"])];
    if let Some(ratio) = candidate.ratio {
        let series = capacity_series(&[result.baseline.capacity, candidate.side.capacity]);
        let ratios = [ratio_cell(result, ratio), String::new(), String::new()];
        rows.extend(series.into_iter().zip(ratios).map(|(cells, ratio)| [cells, vec![ratio]].concat()));
    }
    rows.extend(candidate.latency.iter().flat_map(|latency| latency_rows(result, latency)));
    rows
}

fn ratio_cell(result: &CompareResult, ratio: Interval) -> String {
    let Interval { low, high, .. } = ratio;
    let says_nothing = 0.0 < low && low < 1.0 && high.is_some_and(|high| high > f64::max(1.0, MAX_BOUNDS_FACTOR * low));
    if says_nothing && result.pairs.is_some() { "too few pairs".to_owned() } else { interval::ratio(ratio) }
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
        Some(vec![statistic.to_string(), before?, after?, or_dash(ratio)]).filter(|_| is_shown)
    };
    let within = |WithinLimit { class, threshold, baseline, candidate, ratio }: &WithinLimit| {
        let name = format!("{} under {}", class.as_deref().unwrap_or_default(), readable_time(**threshold));
        let [before, after] = [baseline, candidate].map(|share| significant(100.0 * share.0, 4) + "%");
        vec![name.trim().to_owned(), before, after, ratio_cell(result, *ratio)]
    };
    let statistics = shown_statistics(slos).into_iter().filter_map(row);
    [heading].into_iter().chain(statistics).chain(latency.within.iter().map(within)).collect()
}

fn gate_summary(Gate { max_regression, result, .. }: Gate) -> Summary {
    let allowed = max_regression.0;
    match result {
        GateResult::Passed => Summary::new(Verdict::Pass, format!("Gate passed: no loss of more than {allowed}")),
        GateResult::Regression => Summary::new(Verdict::Fail, format!("Gate failed: a loss of more than {allowed}")),
        GateResult::Undecided => {
            Summary::new(Verdict::Invalid, format!("Gate undecided: a loss of more than {allowed} is not ruled out"))
        }
    }
}
