//! The result of `explain`.

use corewise_model::finding::{Finding, FindingCode};
use corewise_model::measurement::Measurement;
use corewise_model::profile_costs::{FunctionCost, SampledCost};
use corewise_model::results::explain::{ExplainPoint, ExplainResult};
use corewise_model::slo::Slo;
use corewise_model::text::keep_start;
use corewise_model::trial::Trial;
use corewise_model::units::readable_number;
use corewise_model::verdict::Verdict;

use super::{application, profile, queries, request_time};
use crate::charts::chart::Section;
use crate::charts::telemetry;
use crate::format::{clauses, cpu_share, milliseconds, or_dash};
use crate::interval::{capacity_parts, capacity_series};
use crate::overview::Overview;
use crate::summary::{Summary, claim_and_evidence, labelled};
use crate::view::ResultView;

/// The rows of the table of functions. The JSON lists more.
const MAX_FUNCTIONS: usize = 6;
/// A function with fewer profiler samples may be among the costliest by chance, and is left out.
const MIN_SAMPLES: u64 = 3;
/// Mangled and generic names run to hundreds of characters.
const MAX_NAME_LENGTH: usize = 28;

impl ResultView for ExplainResult {
    fn summaries(&self) -> Vec<Summary> {
        let findings = self.findings.iter().enumerate().map(|(rank, finding)| finding_summary(rank, finding));
        let (few, many) = last_two_points(self);
        let counters = many.and_then(|many| many.counters.as_ref());
        let counters = counters.map(|many| profile::counters(few.and_then(|few| few.counters.as_ref()), many));
        application::summaries(self)
            .into_iter()
            .chain(queries::summary(&self.queries))
            .chain(findings)
            .chain(self.waiting.as_ref().map(request_time::summary))
            .chain([points_summary(self)])
            .chain(functions_summary(self))
            .chain(counters)
            .collect()
    }

    fn overview(&self) -> Option<Overview> {
        let (point, top) = self.points.last().zip(self.findings.first())?;
        let rate = || (format!("{} requests/s", readable_number(point.requests_per_second)), None);
        let (value, aside) = point.capacity.as_ref().map_or_else(rate, capacity_parts);
        let verb = if point.capacity.is_some() { "capacity is" } else { "server handled" };
        let subject = if point.deployment.is_default() { "The" } else { &format!("With {}, the", point.deployment) };
        let summary =
            Summary { aside, ..Summary::new(finding_summary(0, top).tone, format!("{subject} {verb} {value}")) };
        let bottleneck =
            [top.message.clone()].into_iter().chain(application::opening(self)).collect::<Vec<_>>().join(" ");
        Some(Overview::new(summary, (bottleneck.into(), top.remedy.as_str().into())))
    }

    fn sections(&self, trials: &[Trial], _: &[Slo]) -> Vec<Section> {
        let (few, many) = last_two_points(self);
        let [few, many] = [few, many].map(|point| measured(point?, trials));
        let flame = many.and_then(|many| profile::flame(few, many));
        let over_time = self.points.iter().rev().filter_map(|point| {
            telemetry::over_time(measured(point, trials)?, &format!("{} (trial {})", point_name(point), point.trial))
        });
        flame.into_iter().chain(over_time).collect()
    }
}

/// The point on fewer cores, if there is one, and the point that the findings are about.
fn last_two_points(result: &ExplainResult) -> (Option<&ExplainPoint>, Option<&ExplainPoint>) {
    (result.points.iter().rev().nth(1), result.points.last())
}

fn measured<'a>(point: &ExplainPoint, trials: &'a [Trial]) -> Option<&'a Measurement> {
    trials.get(point.trial.checked_sub(1)?)?.measurement()
}

fn point_name(point: &ExplainPoint) -> String {
    match point.deployment.settings.len() {
        _ if point.deployment.is_default() => "the server".to_owned(),
        // A column heading has no room for them all.
        count @ 3.. => format!("{count} settings changed"),
        _ => point.deployment.to_string(),
    }
}

fn finding_summary(rank: usize, finding: &Finding) -> Summary {
    let tone = match finding.code {
        FindingCode::CpuBound => Verdict::Pass,
        FindingCode::NoneFits | FindingCode::Generator | FindingCode::OtherPrograms => Verdict::Invalid,
        _ => Verdict::Fail,
    };
    let (claim, evidence) = claim_and_evidence(finding);
    let headline = format!("{}{claim}{}", if rank == 0 { "" } else { "Also: " }, evidence.map_or("", |_| ":"));
    Summary {
        explanation: Vec::from_iter(evidence.map(str::to_owned)),
        facts: labelled([("Try", finding.remedy.clone())]),
        ..Summary::new(tone, headline)
    }
}

fn points_summary(result: &ExplainResult) -> Summary {
    type Cell = fn(&ExplainPoint) -> Option<String>;
    let rows: [(&str, Cell); 4] = [
        ("Measured at", |point| Some(point.load.to_string())),
        ("Requests/s", |point| Some(readable_number(point.requests_per_second))),
        ("Server CPU", |point| point.server_cpu.map(cpu_share)),
        ("CPU per request", |point| point.cpu_ms_per_request.map(milliseconds)),
    ];
    let row = |label: &str, cell: Cell| {
        let cells = result.points.iter().map(|point| or_dash(cell(point)));
        [label.to_owned()].into_iter().chain(cells).collect()
    };
    let mut table = vec![row("", |point| Some(point_name(point)))];
    if result.points.iter().any(|point| point.capacity.is_some()) {
        table.extend(capacity_series(&Vec::from_iter(result.points.iter().map(|point| point.capacity))));
        table[1..].iter_mut().for_each(|row| row[0].insert_str(0, "Capacity: "));
    }
    let known = rows.into_iter().filter(|(_, cell)| result.points.iter().any(|point| cell(point).is_some()));
    table.extend(known.map(|(label, cell)| row(label, cell)));
    let facts = labelled(result.slo.iter().map(|slo| ("SLO", clauses(slo))));
    Summary { facts, table, ..Summary::new(Verdict::Pass, "What was measured") }
}

fn functions_summary(result: &ExplainResult) -> Option<Summary> {
    let sampled = || result.functions.iter().filter(|function| function.many.samples >= MIN_SAMPLES);
    let compared = sampled().next()?.few.is_some();
    let has_gains = compared && sampled().any(|function| function.potential_gain.is_some());
    let row = |function: &FunctionCost| {
        let cost = |cost: Option<SampledCost>| Some(function.unit.readable(cost?.per_request?));
        let cells = [
            Some(Some(shortened(&function.name))),
            has_gains.then(|| function.potential_gain.map(|gain| gain.to_string())),
            Some(Some(function.many.share.to_string())),
            compared.then(|| cost(function.few)),
            Some(cost(Some(function.many))),
            Some(function.callers.first().map(|caller| shortened(&caller.name))),
        ];
        cells.into_iter().flatten().map(or_dash).collect()
    };
    let (headline, explanation) = match has_gains {
        true => (
            "Functions by potential gain",
            "The gain is the CPU time saved if a function cost as little per request as on fewer cores.",
        ),
        false => ("The costliest functions", "Their self time per request, without the functions that they call."),
    };
    let mut headings = vec![String::new()];
    headings.extend(has_gains.then(|| "Gain".to_owned()));
    headings.push("Share".to_owned());
    match last_two_points(result) {
        (Some(few), Some(many)) if compared => headings.extend([point_name(few), point_name(many)]),
        _ => headings.push("Per request".to_owned()),
    }
    headings.push("Called from".to_owned());
    let table = [headings].into_iter().chain(sampled().take(MAX_FUNCTIONS).map(row)).collect();
    Some(Summary { explanation: vec![explanation.to_owned()], table, ..Summary::new(Verdict::Pass, headline) })
}

/// Shortens a function name to the end of its module path or, if that is too long, to its start.
fn shortened(name: &str) -> String {
    // The end of `<a::Type<T> as b::Trait>::next` would say only `next`.
    if let Some((path, method)) = name.strip_prefix('<').and_then(|rest| rest.rsplit_once(">::")) {
        return shortened(&format!("{}::{method}", path.split(['<', ' ']).next().unwrap_or(path)));
    }
    let ends = name.match_indices("::").map(|(at, _)| &name[at + 2..]);
    let whole_ends = ends.filter(|end| end.matches('<').count() >= end.matches('>').count());
    let fitting = [name].into_iter().chain(whole_ends).find(|name| name.chars().count() <= MAX_NAME_LENGTH);
    fitting.map_or_else(|| keep_start(name, MAX_NAME_LENGTH), str::to_owned)
}

#[cfg(test)]
mod tests {
    use corewise_model::profile::{CodeLayer, CostUnit};
    use corewise_model::units::Share;

    use super::*;

    #[test]
    fn a_shortened_method_keeps_its_type() {
        assert_eq!(
            shortened("<core::str::iter::Split<P> as core::iter::traits::Iterator>::next"),
            "core::str::iter::Split::next"
        );
        assert_eq!(shortened("planted_server::acquire_spin_lock"), "acquire_spin_lock");
    }

    #[test]
    fn a_function_with_a_stray_sample_is_not_among_the_costliest() {
        let function = |samples: u64| FunctionCost {
            name: format!("seen_{samples}_times"),
            module: "app".to_owned(),
            layer: CodeLayer::Application,
            potential_gain: None,
            unit: CostUnit::Cycles,
            few: None,
            many: SampledCost { samples, share: Share(0.1), per_request: None },
            callers: Vec::new(),
        };
        let sampled = [90, 3, 1].map(function).into();
        let result = ExplainResult {
            findings: Vec::new(),
            functions: sampled,
            points: Vec::new(),
            slo: None,
            waiting: None,
            queries: Vec::new(),
            endpoints: Vec::new(),
            application_functions: Vec::new(),
        };
        let names: Vec<_> = functions_summary(&result).unwrap().table.into_iter().map(|row| row[0].clone()).collect();
        assert_eq!(names, ["", "seen_90_times", "seen_3_times"]);
    }
}
