//! The answer of `capacity` in words.

use corewise_model::answer::{AtCapacity, Capacity, LimitedBy, Objective, ProblemCode, Unit};
use corewise_model::units::{readable_number, rounded};
use corewise_model::verdict::Verdict;

use crate::summary::{Summary, addresses, by_tier, clauses, counted_table, cpu_use, failures, labelled};
use crate::trial::short_load;
use crate::{opening, rounding};

pub fn of_objective(objective: &Objective, problem: Option<ProblemCode>) -> Summary {
    let clause = objective.limiting_clause.as_deref();
    // A capacity is also missing where the search was cut short or had no valid trial.
    let unmet = problem.map_or(clause.is_some(), |problem| problem == ProblemCode::NoLoadMeetsSlo);
    let mut facts = failures(&objective.failures);
    facts.push(("SLO", clauses(&objective.slo)));
    let (tone, headline, aside, explanation) = match &objective.capacity {
        Some(capacity) => {
            let at = objective.at_capacity.as_ref();
            facts.extend(at.map(|at| ("Traffic", traffic(at, capacity.unit))));
            facts.extend(at.filter(|at| !at.addresses.is_empty()).map(|at| addresses(&at.addresses)));
            facts.extend(cpu_use(objective.server_cpu, objective.generator_cpu));
            facts
                .extend(at.and_then(|at| Some(("CPU by tier", format!("{}, at {}", by_tier(&at.tier_cpu)?, at.load)))));
            let (value, interval) = rounding::capacity(capacity);
            let tone = if capacity.interval.high.is_some() { Verdict::Pass } else { Verdict::Invalid };
            let subject = if capacity.unit == Unit::Speed { "This stack carries" } else { "The capacity is" };
            // A finding names the limit, which may be other work and not the server.
            let is_named = objective.finding.is_some() && capacity.limited_by == LimitedBy::Server;
            let explanation = match (is_named, clause.filter(|_| tone == Verdict::Pass)) {
                (true, Some(clause)) => format!("As the load rises, {clause} breaks first."),
                (true, None) => "The trials set no upper bound.".to_owned(),
                (false, _) => limit(Some(capacity), clause),
            };
            (tone, format!("{subject} {value}"), interval, Some(explanation))
        }
        None if unmet => {
            (Verdict::Fail, "No load meets the SLO".to_owned(), None, clause.map(|clause| limit(None, Some(clause))))
        }
        None => (Verdict::Invalid, "The capacity is unknown".to_owned(), None, None),
    };
    let by_class = objective.at_capacity.iter().find(|at| at.latency_ms.len() > 1).map(|at| {
        let classes = at
            .latency_ms
            .iter()
            .map(|(name, latencies)| (name.as_str(), latencies.clone(), at.requests.get(name).copied()));
        counted_table(&format!("At {}", short_load(at.load)), classes)
    });
    facts
        .extend(objective.finding.iter().flat_map(|top| [("Limit", top.message.clone()), ("Try", top.remedy.clone())]));
    let (facts, table) = (labelled(facts), by_class.unwrap_or_default());
    Summary { aside, explanation, facts, table, ..Summary::new(tone, headline) }
}

fn traffic(at: &AtCapacity, unit: Unit) -> String {
    // They are no surer than the capacity.
    let about = |number: f64| readable_number(rounded(number, 3));
    let requests = if unit == Unit::RequestsPerSecond {
        String::new()
    } else {
        format!("{} requests/s, ", about(at.requests_per_second))
    };
    format!("{requests}{} Mb/s", about(at.megabits_per_second))
}

fn limit(capacity: Option<&Capacity>, clause: Option<&str>) -> String {
    let (limit, remedy) = opening::limit(capacity, clause);
    remedy.map_or(limit.clone(), |remedy| format!("{limit} {remedy}"))
}
