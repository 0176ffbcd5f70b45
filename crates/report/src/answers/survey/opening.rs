//! The answer of a survey in three sentences: how much, what limits it, and what to change.

use corewise_model::answer::{Interval, LimitedBy};
use corewise_model::explain::{Code, Finding};
use corewise_model::scale::Boundary;
use corewise_model::survey::{Account, Status, SurveyConclusion};
use corewise_model::units::Share;
use corewise_model::verdict::Verdict;

use super::on;
use crate::answers::tune::{changes, further, promising};
use crate::ratio::{self, times};
use crate::summary::{Summary, clauses, labelled};
use crate::{opening, rounding};

/// A server that is less busy than this at its capacity is held back by its objective, well short of saturation.
const BUSY: Share = Share(0.7);
/// More cores are no use if they surely give less than this.
const WORTHWHILE: f64 = 1.15;

pub fn summary(found: &SurveyConclusion) -> Summary {
    let objective = found.search.objectives.first();
    let on = on(found);
    let (tone, headline, aside) = match &found.search.capacity {
        Some(capacity) => {
            let (value, interval) = rounding::capacity(capacity);
            let tone = if capacity.interval.high.is_some() { Verdict::Pass } else { Verdict::Invalid };
            (tone, format!("The server carries {value}{on}"), interval)
        }
        None if was_searched(found) => (Verdict::Fail, format!("No load meets the SLO{on}"), None),
        None => (Verdict::Invalid, format!("The capacity{on} is unknown"), None),
    };
    let mut facts = Vec::from_iter(objective.map(|objective| ("SLO", clauses(&objective.slo))));
    facts.extend(found.preset.is_some().then(|| ("Deployment", deployment(found))));
    facts.extend(found.stages.iter().filter_map(shortfall));
    let explanation = Some(format!("{} {}", limit(found), change(found)));
    Summary { aside, explanation, facts: labelled(facts), ..Summary::new(tone, headline) }
}

/// What all figures but those of the sweep are of.
pub fn deployment(found: &SurveyConclusion) -> String {
    let settings = found.preset.as_ref().map_or("the server as given".to_owned(), |it| format!("the {it} preset"));
    settings + &on(found)
}

fn was_searched(found: &SurveyConclusion) -> bool {
    found.stages.first().is_some_and(|account| account.status == Status::Done)
}

fn shortfall(account: &Account) -> Option<(&'static str, String)> {
    let label = match account.status {
        Status::Done => return None,
        Status::Skipped => "Skipped",
        Status::Failed => "Failed",
        Status::Unfinished => "Unfinished",
    };
    // The rest is what the server wrote, which its trial shows.
    let reason = account.reason.iter().flat_map(|reason| reason.lines()).next();
    Some((label, reason.map_or(account.stage.to_string(), |reason| format!("{}: {reason}", account.stage))))
}

fn finding(found: &SurveyConclusion) -> Option<&Finding> {
    let at_capacity = found.search.objectives.first().and_then(|first| first.finding.as_ref());
    found.findings.first().or(at_capacity)
}

pub fn limit(found: &SurveyConclusion) -> String {
    let (capacity, objective) = (found.search.capacity.as_ref(), found.search.objectives.first());
    let clause = objective.and_then(|objective| objective.limiting_clause.as_deref());
    let idle = objective.and_then(|objective| objective.server_cpu).filter(|&busy| busy < BUSY);
    // What limits a saturated server is not what an idle one fails by, nor what held the search back.
    let is_reached = capacity.is_some_and(|capacity| capacity.limited_by == LimitedBy::Server);
    match (finding(found).filter(|top| is_reached && top.code != Code::NoneFits), clause.zip(idle)) {
        (Some(top), _) if capacity.is_some_and(|capacity| capacity.interval.high.is_none()) => {
            format!("The trials set no upper bound, so it may do more. {} at saturation.", up_to(&top.message, &[": "]))
        }
        (Some(top), Some((clause, busy))) if top.code == Code::CpuBound => {
            format!(
                "CPU time is the limit in the end, but {clause} breaks when the server's CPUs are only {busy} busy."
            )
        }
        // The evidence after the colon is of a saturated server, whose rate is not its capacity.
        (Some(top), Some((_, busy))) => {
            format!("{}; at the capacity, the server's CPUs are only {busy} busy.", up_to(&top.message, &[": "]))
        }
        (Some(top), None) => format!("{}.", up_to(&top.message, &[": "])),
        (None, _) if capacity.is_none() && !was_searched(found) => "The trials do not show what limits it.".to_owned(),
        (None, _) => opening::limit(capacity, clause).0,
    }
}

pub fn change(found: &SurveyConclusion) -> String {
    match found.tune.as_ref().map(|tune| &tune.decision) {
        Some(decision) if !decision.keeps_baseline() => {
            let gain = match found.search.capacity {
                Some(_) => format!("for {}", as_much(decision.ratio)),
                None => "to meet the SLO".to_owned(),
            };
            format!("Set {} {gain}{}.", changes(decision, &decision.best), further(decision))
        }
        Some(decision) if let Some(other) = promising(decision) => {
            format!("Try {}: it had {}, but is unconfirmed.", changes(decision, other), as_much(other.ratio))
        }
        Some(_) => {
            let advice = advice(found);
            let (first, rest) = advice.split_at_checked(1).unwrap_or(("", &advice));
            format!("No other settings were shown to do better; {}{rest}.", first.to_lowercase())
        }
        None => advice(found) + ".",
    }
}

/// What to try that is not a tuned setting, without a full stop.
fn advice(found: &SurveyConclusion) -> String {
    let own = found.search.capacity.map(|capacity| capacity.interval);
    let larger = found.points.iter().filter(|point| point.deployment.cores > found.deployment.cores);
    let gains = larger.filter_map(|point| Some((point, point.capacity?.interval.over(own?)?)));
    let surest = gains.max_by(|one, other| one.1.low.total_cmp(&other.1.low));
    let top = finding(found);
    let needs_cpu = top.is_none_or(|top| matches!(top.code, Code::CpuBound | Code::NoneFits));
    // A core that the generator shares is less than a core.
    let mut bends = found.scale.iter().flat_map(|scale| &scale.objectives).flat_map(|curve| &curve.bend);
    let is_fair = bends.all(|bend| bend.boundary != Some(Boundary::Generator));
    let is_futile = |gain: Interval| is_fair && gain.high.is_some_and(|high| high < WORTHWHILE);
    let capacity = found.search.capacity.as_ref();
    match (capacity, surest, top) {
        _ if let Some((_, remedy)) = opening::outside_limit(capacity) => remedy.trim_end_matches('.').to_owned(),
        (None, ..) if was_searched(found) => "Make a single request faster, or loosen the SLO".to_owned(),
        (None, ..) => "See to the error, and survey it again".to_owned(),
        (_, Some((point, gain)), _) if needs_cpu && gain.low > 1.0 => {
            format!("Give it {} for {}", point.name, as_much(gain))
        }
        (_, Some((point, gain)), Some(top)) if top.code == Code::CpuBound && is_futile(gain) => {
            format!("Make requests cheaper, since {} carry little more", point.name)
        }
        (.., Some(top)) => up_to(&top.remedy, &[". ", "; "]).to_owned(),
        (.., None) => "Give the survey a larger --budget, or name a URL's server with --pid".to_owned(),
    }
}

fn as_much(gain: Interval) -> String {
    let (value, bounds) = ratio::split(gain, times);
    format!("{value} the capacity{}", bounds.map(|bounds| format!(" ({bounds})")).unwrap_or_default())
}

/// The start of a text, up to the first of some marks or else its full stop.
fn up_to<'a>(text: &'a str, marks: &[&str]) -> &'a str {
    marks.iter().filter_map(|mark| text.find(mark)).min().map_or(text.trim_end_matches('.'), |end| &text[..end])
}
