//! The answer of `compare` in words and pictures.

mod markdown;
pub mod ranges;

use corewise_model::compare::{
    Candidate, CompareConclusion, Gate, GateResult, LatencyComparison, Side, Standing, Within,
};
use corewise_model::slo::Slo;
use corewise_model::trial::Trial;
use corewise_model::units::{readable_time, significant};
use corewise_model::verdict::Verdict;

pub use self::markdown::markdown;
use super::Told;
use crate::html::chart::Section;
use crate::opening::{Opening, Sentence, outside_limit};
use crate::summary::{Summary, clauses, labelled, milliseconds};

impl Told for CompareConclusion {
    fn summaries(&self) -> Vec<Summary> {
        let candidates = self.candidates.iter().map(|candidate| summary(self, candidate));
        candidates.chain(self.gate.map(gate)).collect()
    }

    fn opening(&self) -> Option<Opening> {
        let with = |outcome| self.candidates.iter().filter(move |one| one.outcome == outcome);
        let level = |one: &&Candidate| one.ratio.map_or(0.0, |ratio| ratio.level());
        let best = with(Standing::Better).max_by(|one, other| level(one).total_cmp(&level(other)));
        let subject = best.or(with(Standing::Undecided).next()).or(self.candidates.first())?;
        let (name, baseline) = (&subject.side.name, &self.baseline.name);
        let change = match subject.outcome {
            Standing::Better => format!("Take {name}."),
            Standing::Worse => format!("Keep {baseline}."),
            Standing::Undecided => "Nothing yet: these trials do not show which is better.".to_owned(),
        };
        let capped = |side: &Side| Some(format!("With {}: {}", side.name, outside_limit(side.capacity.as_ref())?.0));
        let unknown = "A comparison does not look for that. For the limit of either, run";
        let limit = capped(&subject.side).or_else(|| capped(&self.baseline));
        let limit = limit.map_or_else(|| Sentence::with_command(unknown, "corewise explain TARGET"), Sentence::from);
        let mut top = summary(self, subject);
        top.aside = subject.ratio.map(ranges::split).filter(|(value, _)| value != "unknown").map(|(value, bounds)| {
            format!(
                "{value} the capacity{}",
                bounds.map(|bounds| format!(", 95% interval {bounds}")).unwrap_or_default()
            )
        });
        Some(Opening::under(top, (limit, change.into())))
    }

    fn sections(&self, _: &[Trial]) -> Vec<Section> {
        let capacities = self.candidates.iter().filter_map(|one| Some((one.side.name.clone(), one.ratio?))).collect();
        let latencies = self.candidates.iter().flat_map(|one| {
            let ratios = one.latency.iter().flat_map(|latency| &latency.ratios);
            let whose = if self.candidates.len() > 1 { format!("{}: ", one.side.name) } else { String::new() };
            ratios.map(move |(key, &ratio)| (whose.clone() + &key.replace("p999", "p99.9"), ratio))
        });
        let note = |better| format!("Over that of {}, with 95% intervals. {better} is better.", self.baseline.name);
        let sections = [
            ranges::section("Capacity", &note("More"), capacities, true),
            ranges::section("Latency under the same load", &note("Less"), latencies.collect(), false),
        ];
        sections.into_iter().flatten().collect()
    }

    fn slos(&self) -> Vec<Slo> {
        vec![self.slo.clone()]
    }
}

fn summary(found: &CompareConclusion, candidate: &Candidate) -> Summary {
    let (name, baseline) = (&candidate.side.name, &found.baseline.name);
    let (tone, headline) = match candidate.outcome {
        Standing::Better => (Verdict::Pass, format!("{name} is better than {baseline}")),
        Standing::Worse => (Verdict::Fail, format!("{name} is worse than {baseline}")),
        Standing::Undecided => (Verdict::Invalid, format!("{name} against {baseline} is undecided")),
    };
    let explanation = match candidate.ratio.map(ranges::split) {
        Some((value, Some(bounds))) => format!("Its capacity is {value} the baseline's (95% interval {bounds})."),
        Some((value, None)) if value == "unknown" => {
            "Neither capacity is more than a bound, so they give no ratio.".to_owned()
        }
        Some((value, None)) => format!("Its capacity is {value} the baseline's."),
        None => "Runs at one given load have no capacity, so this goes by the mean latency.".to_owned(),
    };
    let method = found.pairs.map(|pairs| ("Measured", format!("in {pairs} pairs, taking turns to go first")));
    let facts = [("SLO", clauses(&found.slo))].into_iter().chain(method);
    let load = candidate.latency.iter().map(|latency| ("Latency", format!("at {}", latency.load)));
    let (facts, table) = (labelled(facts.chain(load)), table(found, candidate));
    Summary { explanation: Some(explanation), facts, table, ..Summary::new(tone, headline) }
}

fn table(found: &CompareConclusion, candidate: &Candidate) -> Vec<Vec<String>> {
    let both = [found.baseline.capacity, candidate.side.capacity];
    let unit = both.iter().flatten().next().map_or("capacity".to_owned(), |capacity| capacity.unit.to_string());
    let [before, after] = both.map(ranges::capacity);
    let capacity = candidate.ratio.map(|ratio| vec![unit, before, after, ranges::written(ratio)]);
    let heading = ["", "baseline", "candidate", "ratio"].map(str::to_owned).to_vec();
    [heading].into_iter().chain(capacity).chain(candidate.latency.iter().flat_map(latency_rows)).collect()
}

fn latency_rows(latency: &LatencyComparison) -> Vec<Vec<String>> {
    let [before, after] =
        [&latency.baseline_ms, &latency.candidate_ms].map(|it| [it.mean, it.p50, it.p90, it.p99, it.p999]);
    let row = |((name, before), after): ((&str, Option<f64>), Option<f64>)| {
        let ratio = ranges::written(*latency.ratios.get(&name.replace('.', ""))?);
        Some(vec![name.to_owned(), milliseconds(before?), milliseconds(after?), ratio])
    };
    let within = |Within { class, threshold, baseline, candidate, ratio }: &Within| {
        let name = format!("{} under {}", class.as_deref().unwrap_or_default(), readable_time(**threshold));
        let [before, after] = [baseline, candidate].map(|share| significant(100.0 * share.0, 4) + "%");
        vec![name.trim().to_owned(), before, after, ranges::written(*ratio)]
    };
    let times = ["mean", "p50", "p90", "p99", "p99.9"].into_iter().zip(before).zip(after).filter_map(row);
    times.chain(latency.within.iter().map(within)).collect()
}

fn gate(Gate { max_regression, result }: Gate) -> Summary {
    let allowed = max_regression.0;
    match result {
        GateResult::Passed => Summary::new(Verdict::Pass, format!("Gate passed: no loss of more than {allowed}")),
        GateResult::Regression => Summary::new(Verdict::Fail, format!("Gate failed: a loss of more than {allowed}")),
        GateResult::Undecided => {
            Summary::new(Verdict::Invalid, format!("Gate undecided: a loss of more than {allowed} is not ruled out"))
        }
    }
}
