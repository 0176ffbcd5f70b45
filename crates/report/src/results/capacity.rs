//! The result of `capacity`.

use corewise_model::load::LoadUnit;
use corewise_model::results::{AtCapacity, Capacity, CapacityResult, ErrorCode, LimitedBy, SloCapacity, Uncertainty};
use corewise_model::units::{Share, readable_time};
use corewise_model::verdict::Verdict;

use super::sizing;
use crate::format::{approximate, clauses, plural, seconds};
use crate::interval::{capacity_parts, join, rounded_parts};
use crate::latency_table::latency_table;
use crate::overview::{EXPLAIN, Overview, diagnosis_advice, search_limit};
use crate::summary::{Summary, addresses, busiest_tier, by_tier, cpu_use, failures, labelled, streams};
use crate::trial::short_load;

/// A wandering of the speed, or its part in an interval, that is smaller than this is not mentioned.
const MIN_WANDERING: Share = Share(0.005);
/// The same for what rounding to whole users adds to an interval.
const MIN_ROUNDING: Share = Share(0.02);

/// A summary for each SLO. `error` is the error that the command ended with.
pub fn summaries(search: &CapacityResult, error: Option<ErrorCode>) -> Vec<Summary> {
    let each = search.objectives.iter().enumerate();
    let with_sizing = |(index, objective): (usize, &SloCapacity)| {
        let sized = objective.sizing.zip(objective.capacity.as_ref());
        let sized = sized.map(|(sized, capacity)| sizing::summary(sized, capacity, &objective.shared_tiers));
        [summary(objective, (index == 0).then_some(search), error)].into_iter().chain(sized)
    };
    each.flat_map(with_sizing).collect()
}

/// The capacity within one SLO, and how the whole `search` went if that is given.
fn summary(objective: &SloCapacity, search: Option<&CapacityResult>, error: Option<ErrorCode>) -> Summary {
    let (clause, at) = (objective.limiting_clause.as_deref(), objective.at_capacity.as_ref());
    // A capacity is also missing if the search was interrupted or had no valid trial.
    let no_load_passes = error.map_or(clause.is_some(), |error| error == ErrorCode::NoLoadMeetsSlo);
    let mut facts = failures(&objective.failures);
    facts.push(("SLO", clauses(&objective.slo)));
    let (tone, headline, aside, explanation) = match &objective.capacity {
        Some(capacity) => {
            facts.extend(objective.open_streams.map(|open| ("Open streams", join(rounded_parts(open)))));
            facts.extend(at.map(|at| ("Traffic", traffic(at, capacity))));
            facts.extend(at.filter(|at| at.streams.is_some()).map(|at| streams(at.streams)));
            facts.extend(at.filter(|at| !at.addresses.is_empty()).map(|at| addresses(&at.addresses)));
            facts.extend(cpu_use(objective.server_cpu, objective.generator_cpu));
            facts.extend(at.and_then(|at| Some(("CPU by tier", by_tier(&at.tier_cpu)?))));
            let (value, aside) = capacity_parts(capacity);
            let tone = if capacity.interval.high.is_some() { Verdict::Pass } else { Verdict::Invalid };
            let subject = if capacity.unit == LoadUnit::Speed { "This stack carries" } else { "The capacity is" };
            let explanation = match (names_bottleneck(objective), clause.filter(|_| tone == Verdict::Pass)) {
                (true, Some(clause)) => vec![format!("As the load rises, {clause} breaks first.")],
                (true, None) => Vec::new(),
                // The `wide_interval` doubt says why there is no upper bound.
                _ if tone != Verdict::Pass && capacity.limited_by == LimitedBy::Server => Vec::new(),
                (false, _) => limit_and_remedy(Some(capacity), clause),
            };
            (tone, format!("{subject} {value}"), aside, explanation)
        }
        None if no_load_passes => {
            let explanation = clause.map(|clause| limit_and_remedy(None, Some(clause))).unwrap_or_default();
            (Verdict::Fail, "No load meets the SLO".to_owned(), None, explanation)
        }
        None => (Verdict::Invalid, "The capacity is unknown".to_owned(), None, Vec::new()),
    };
    facts.extend(search.into_iter().flat_map(time_spent));
    facts.extend(uncertainty(objective, search.and_then(|search| Some(search.speed.as_ref()?.wander))));
    let table = at.map(|at| {
        let classes =
            at.latency_ms.iter().map(|(name, latencies)| (&**name, latencies, at.requests.get(name).copied()));
        let all = at.all.iter().filter(|_| at.latency_ms.len() > 1);
        let rows = all.map(|all| ("all requests", &all.latency_ms, Some(all.requests))).chain(classes);
        latency_table(&format!("At {}", short_load(at.load)), rows, std::slice::from_ref(&objective.slo))
    });
    facts.extend(
        objective.finding.iter().flat_map(|top| [("Diagnosis", top.message.clone()), ("Try", top.remedy.clone())]),
    );
    facts.extend(at.map(|at| ("Latency", table_caption(at))));
    let (facts, table) = (labelled(facts), table.unwrap_or_default());
    Summary { aside, explanation, facts, table, ..Summary::new(tone, headline) }
}

/// One slow trial can put a percentile of the table over its limit, while the capacity goes by the whole run.
fn table_caption(at: &AtCapacity) -> String {
    match at.failed_trials {
        0 => "in the trials just under the capacity:".to_owned(),
        failed => format!(
            "in {} just under the capacity, of which {failed} missed the SLO; the estimate weighs that against the \
             rest of the run:",
            plural(at.trials, "trial")
        ),
    }
}

/// None if the capacity is unknown.
pub fn overview(objective: &SloCapacity, error: Option<ErrorCode>) -> Option<Overview> {
    let summary = summary(objective, None, error);
    let (limit, remedy) = search_limit(objective.capacity.as_ref(), objective.limiting_clause.as_deref());
    let tier = objective.at_capacity.as_ref().map(|at| busiest_tier(&at.tier_cpu)).unwrap_or_default();
    let sentences = match objective.finding.as_ref().filter(|_| names_bottleneck(objective)) {
        Some(finding) => (finding.message.as_str().into(), finding.remedy.as_str().into()),
        None => ((limit + &tier).into(), remedy.map_or_else(|| diagnosis_advice(EXPLAIN), Into::into)),
    };
    (objective.capacity.is_some() || summary.tone == Verdict::Fail).then(|| Overview::new(summary, sentences))
}

/// How long the warm-up took, and the share of the time that was measured. Older runs have neither.
fn time_spent(search: &CapacityResult) -> impl Iterator<Item = (&'static str, String)> {
    let warm_up = match search.warm_up_seconds {
        Some(..=0.0) => Some("none was needed".to_owned()),
        Some(took) => Some(format!("{}, until the server's speed had settled", seconds(took))),
        None => search.speed.as_ref().map(|_| "the server's speed never settled".to_owned()),
    };
    let measured = search.measured.map(|measured| {
        let share = Share::of(measured.as_secs_f64(), search.took.as_secs_f64());
        ("Measured", format!("for {:.0}% of {}", 100.0 * share.0.min(1.0), readable_time(*search.took)))
    });
    warm_up.map(|text| ("Warm-up", text)).into_iter().chain(measured)
}

/// What the width of the interval comes from, and by how much the server's speed wandered.
fn uncertainty(objective: &SloCapacity, wander: Option<Share>) -> Option<(&'static str, String)> {
    let wander = wander.filter(|&wander| wander >= MIN_WANDERING);
    let Some(Uncertainty { sampling, wandering }) = objective.uncertainty else {
        return wander.map(|wander| ("Server speed", format!("wandered by {wander}")));
    };
    let mut text = format!("±{sampling} from sampling");
    if wandering >= MIN_WANDERING {
        text += &format!(", ±{wandering} from pauses and changes in the server's speed");
        text.extend(wander.map(|wander| format!(", which wandered by {wander}")));
    }
    let width = objective.capacity.filter(|it| it.unit == LoadUnit::Users).and_then(|it| it.interval.half_width());
    if let Some(width) = width.filter(|&width| width > sampling.0.hypot(wandering.0) + MIN_ROUNDING.0) {
        text += &format!(
            "; ±{} in all, since the ends are whole users and the low end is a load that passed",
            Share(width)
        );
    }
    Some(("Uncertainty", text))
}

/// Whether a finding says what ended the search. No other sentence then repeats or contradicts it.
fn names_bottleneck(objective: &SloCapacity) -> bool {
    objective.finding.is_some() && objective.capacity.is_none_or(|capacity| capacity.limited_by != LimitedBy::MaxRate)
}

/// The bandwidth, after the request rate unless the headline has that.
fn traffic(at: &AtCapacity, capacity: &Capacity) -> String {
    let bandwidth = format!("{} Mb/s", approximate(at.megabits_per_second));
    match capacity.unit == LoadUnit::RequestsPerSecond || capacity.traffic.is_some() {
        true => bandwidth,
        false => format!("{} requests/s, {bandwidth}", approximate(at.requests_per_second)),
    }
}

fn limit_and_remedy(capacity: Option<&Capacity>, clause: Option<&str>) -> Vec<String> {
    let (limit, remedy) = search_limit(capacity, clause);
    [limit].into_iter().chain(remedy.map(str::to_owned)).collect()
}
