//! The overview of a survey: the capacity, the bottleneck, and what to change.

use corewise_model::deployment::Deployment;
use corewise_model::finding::{Finding, FindingCode};
use corewise_model::results::scale::{Boundary, ScalePoint};
use corewise_model::results::survey::{StageStatus, StageSummary, SurveyResult};
use corewise_model::results::{Interval, LimitedBy};
use corewise_model::units::Share;
use corewise_model::verdict::Verdict;

use crate::format::{clauses, times};
use crate::interval::{capacity_parts, join, parts};
use crate::overview::{external_limit, search_limit};
use crate::results::tune::{changes, promising, range_end_note};
use crate::summary::{Summary, claim_and_evidence, labelled};

/// A server that is less busy than this at its capacity is limited by its SLO, well short of saturation.
const BUSY_UTILISATION: Share = Share(0.7);
/// More cores are not advised if the upper bound of their speedup is under this.
const MIN_USEFUL_SPEEDUP: f64 = 1.15;

pub fn summary(result: &SurveyResult) -> Summary {
    let objective = result.search.objectives.first();
    let cores = on_cores(result);
    let (tone, headline, aside) = match &result.search.capacity {
        Some(capacity) => {
            let (value, interval) = capacity_parts(capacity);
            let tone = if capacity.interval.high.is_some() { Verdict::Pass } else { Verdict::Invalid };
            (tone, format!("The server carries {value}{cores}"), interval)
        }
        None if was_searched(result) => (Verdict::Fail, format!("No load meets the SLO{cores}"), None),
        None => (Verdict::Invalid, format!("The capacity{cores} is unknown"), None),
    };
    let mut facts = Vec::from_iter(objective.map(|objective| ("SLO", clauses(&objective.slo))));
    facts.extend(result.preset.is_some().then(|| ("Deployment", deployment(result))));
    facts.extend(result.stages.iter().filter_map(incomplete_stage));
    let explanation = vec![bottleneck(result), advice(result)];
    Summary { aside, explanation, facts: labelled(facts), ..Summary::new(tone, headline) }
}

/// Names the deployment that every stage measured, apart from the other sizes of the scale stage.
pub fn deployment(result: &SurveyResult) -> String {
    let settings = result.preset.as_ref().map_or("the server as given".to_owned(), |it| format!("the {it} preset"));
    settings + &on_cores(result)
}

fn was_searched(result: &SurveyResult) -> bool {
    result.stages.first().is_some_and(|stage| stage.status == StageStatus::Done)
}

fn incomplete_stage(stage: &StageSummary) -> Option<(&'static str, String)> {
    let label = match stage.status {
        StageStatus::Done => return None,
        StageStatus::Skipped => "Skipped",
        StageStatus::Failed => "Failed",
        StageStatus::Unfinished => "Unfinished",
    };
    // Later lines are the server's output, which the table of trials shows.
    let reason = stage.reason.iter().flat_map(|reason| reason.lines()).next();
    Some((label, reason.map_or(stage.stage.to_string(), |reason| format!("{}: {reason}", stage.stage))))
}

pub fn finding(result: &SurveyResult) -> Option<&Finding> {
    let at_capacity = result.search.objectives.first().and_then(|first| first.finding.as_ref());
    result.findings.first().or(at_capacity)
}

pub fn bottleneck(result: &SurveyResult) -> String {
    let (capacity, objective) = (result.search.capacity.as_ref(), result.search.objectives.first());
    let clause = objective.and_then(|objective| objective.limiting_clause.as_deref());
    let idle = objective.and_then(|objective| objective.server_cpu).filter(|&busy| busy < BUSY_UTILISATION);
    // A finding is about a saturated server, so it applies only if the server itself ended the search.
    let is_reached = capacity.is_some_and(|capacity| capacity.limited_by == LimitedBy::Server);
    let claim = |top: &Finding| claim_and_evidence(top).0.to_owned();
    match (finding(result).filter(|top| is_reached && top.code != FindingCode::NoneFits), clause.zip(idle)) {
        (Some(top), _) if capacity.is_some_and(|capacity| capacity.interval.high.is_none()) => {
            format!("{} at saturation.", claim(top))
        }
        (Some(top), Some((clause, busy))) if top.code == FindingCode::CpuBound => {
            format!(
                "CPU time is the bottleneck at saturation, but {clause} breaks when the server's CPUs are only {busy} busy."
            )
        }
        // The evidence after the colon is of a saturated server, whose rate is not its capacity.
        (Some(top), Some((_, busy))) => {
            format!("{}; at the capacity, the server's CPUs are only {busy} busy.", claim(top))
        }
        (Some(top), None) => format!("{}.", claim(top)),
        (None, _) if capacity.is_none() && !was_searched(result) => "The trials do not show the bottleneck.".to_owned(),
        (None, _) => search_limit(capacity, clause).0,
    }
}

pub fn advice(result: &SurveyResult) -> String {
    match result.tune.as_ref().map(|tune| &tune.decision) {
        Some(decision) if !decision.keeps_baseline() => {
            let gain = match result.search.capacity {
                Some(_) => format!("for {}", gain_text(decision.ratio)),
                None => "to meet the SLO".to_owned(),
            };
            format!("Set {} {gain}{}.", changes(decision, &decision.best), range_end_note(decision))
        }
        Some(decision) if let Some(other) = promising(decision) => {
            format!("Try {}: it had {}, but is unconfirmed.", changes(decision, other), gain_text(other.ratio))
        }
        Some(_) => format!("No other settings were shown to do better. {}.", general_advice(result)),
        None => general_advice(result) + ".",
    }
}

/// Advice for when tuning found no better settings, without a full stop.
fn general_advice(result: &SurveyResult) -> String {
    let own = result.search.capacity.map(|capacity| capacity.interval);
    let larger = result.points.iter().filter(|point| point.deployment.cores > result.deployment.cores);
    // Within the sweep, the sizes took turns, so drift is not in their ratios.
    let gain = |point: &ScalePoint| match result.points.iter().find(|it| it.deployment.cores == result.deployment.cores)
    {
        Some(same_size) => point.speedup?.ratio_to(same_size.speedup?),
        None => point.capacity?.interval.ratio_to(own?),
    };
    let gains = larger.filter_map(|point| Some((point, gain(point)?)));
    let best_gain = gains.max_by(|one, other| one.1.low.total_cmp(&other.1.low));
    let top = finding(result);
    let needs_cpu = top.is_none_or(|top| matches!(top.code, FindingCode::CpuBound | FindingCode::NoneFits));
    // A small speedup proves nothing if the added core is shared with the generator.
    let mut knees = result.scale.iter().flat_map(|scale| &scale.objectives).flat_map(|curve| &curve.bend);
    let has_own_cores = knees.all(|knee| knee.boundary != Some(Boundary::Generator));
    let is_too_small = |gain: Interval| has_own_cores && gain.high.is_some_and(|high| high < MIN_USEFUL_SPEEDUP);
    let capacity = result.search.capacity.as_ref();
    match (capacity, best_gain, top) {
        _ if let Some((_, remedy)) = external_limit(capacity) => remedy.trim_end_matches('.').to_owned(),
        (None, ..) if was_searched(result) => "Make a single request faster, or loosen the SLO".to_owned(),
        (None, ..) => "Fix the error, and run the survey again".to_owned(),
        (_, Some((point, gain)), _) if needs_cpu && gain.low > 1.0 => {
            format!("Give it {} for {}", point.name, gain_text(gain))
        }
        (_, Some((point, gain)), Some(top)) if top.code == FindingCode::CpuBound && is_too_small(gain) => {
            format!("Make requests cheaper, since {} carry little more", point.name)
        }
        (.., Some(top)) => text_before(&top.remedy, &[". ", "; "]).to_owned(),
        (.., None) => "Give the survey a larger --budget, or name a URL's server with --pid".to_owned(),
    }
}

fn gain_text(gain: Interval) -> String {
    let (value, bounds) = parts(gain, times);
    join((format!("{value} the capacity"), bounds))
}

/// The text before the first of the `marks`, or else all of it without its full stop.
fn text_before<'a>(text: &'a str, marks: &[&str]) -> &'a str {
    marks.iter().filter_map(|mark| text.find(mark)).min().map_or(text.trim_end_matches('.'), |end| &text[..end])
}

/// ` on 4 cores`, or nothing where the deployment does not name them.
pub fn on_cores(result: &SurveyResult) -> String {
    let size = Deployment { cores: result.deployment.cores, ..Deployment::default() };
    if size.is_default() { String::new() } else { format!(" on {size}") }
}
