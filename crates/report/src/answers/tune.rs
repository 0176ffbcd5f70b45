//! The answer of `tune` in words and pictures.

use corewise_model::settings::Settings;
use corewise_model::slo::Slo;
use corewise_model::trial::Trial;
use corewise_model::tune::{Contender, Decision, Effect, TuneConclusion, Yardstick};
use corewise_model::units::Share;
use corewise_model::verdict::Verdict;

use super::Told;
use super::compare::ranges::{self, written};
use crate::html::chart::Section;
use crate::opening::{EXPLAIN, Opening, Sentence, outside_limit};
use crate::summary::{Summary, clauses, count, labelled, list};
use crate::{ratio, rounding};

impl Told for TuneConclusion {
    fn summaries(&self) -> Vec<Summary> {
        decisions(self).iter().map(|decision| summary(self, decision)).chain(overview(&self.across)).collect()
    }

    fn opening(&self) -> Option<Opening> {
        let (decision, mut top) = (&self.decision, summary(self, &self.decision));
        let limit = match outside_limit(decision.best.capacity.as_ref()) {
            Some((limit, _)) => limit.into(),
            None => Sentence::with_command("This run does not look for that. For the baseline's limit, run", EXPLAIN),
        };
        let case = if self.across.len() > 1 { " in this case; the other cases follow" } else { "" };
        let change = match (decision.keeps_baseline(), promising(decision)) {
            (false, _) => format!("Set {}{case}{}.", changes(decision, &decision.best), further(decision)),
            (true, Some(other)) => {
                format!("Try {}, which did better but is unconfirmed{case}.", changes(decision, other))
            }
            (true, None) => format!("Nothing: no other deployment was shown to beat the baseline{case}."),
        };
        if let Some(capacity) = decision.baseline.capacity.filter(|_| decision.keeps_baseline()) {
            let (value, bounds) = rounding::capacity(&capacity);
            (top.headline, top.aside) = (format!("{}, at {value}", top.headline), bounds);
        }
        Some(Opening::under(top, (limit, change.into())))
    }

    fn sections(&self, _: &[Trial]) -> Vec<Section> {
        let Decision { effects, .. } = &self.decision;
        let effects = effects.iter().filter_map(|effect| Some((change(effect), effect.ratio?))).collect();
        let note = format!("The winner's {} over that with the one setting put back.", yardstick(&self.decision));
        let title = if self.across.is_empty() { "The pairs" } else { "The winner in each case" };
        let pairs = decisions(self).iter().flat_map(|decision| {
            let measured = [&decision.best].into_iter().filter(|_| !decision.keeps_baseline()).chain(&decision.others);
            measured.map(|one| (in_case(decision, name(decision, one)), one.ratio))
        });
        let first = [
            ranges::section(
                title,
                "Capacity over the baseline's in fresh pairs, with 95% intervals.",
                pairs.collect(),
                true,
            ),
            ranges::section("Each setting's effect", &note, effects, true),
        ];
        first.into_iter().chain(decisions(self).iter().map(ranking)).flatten().collect()
    }

    fn slos(&self) -> Vec<Slo> {
        vec![self.slo.clone()]
    }
}

fn decisions(found: &TuneConclusion) -> &[Decision] {
    if found.across.is_empty() { std::slice::from_ref(&found.decision) } else { &found.across }
}

fn summary(found: &TuneConclusion, decision: &Decision) -> Summary {
    let (value, bounds) = ranges::split(decision.ratio);
    let (tone, headline, explanation) = match decision.others.first() {
        _ if !decision.keeps_baseline() => {
            (Verdict::Pass, format!("The best deployment has {value} the baseline's capacity"), None)
        }
        Some(rival) => (Verdict::Invalid, "The baseline stays".to_owned(), Some(unconfirmed(decision, rival))),
        None => (Verdict::Invalid, "The baseline stays".to_owned(), Some("No other deployment ran.".to_owned())),
    };
    let measured = |label, one: &Contender| {
        let written = one.capacity.as_ref().map(|capacity| ratio::joined(rounding::capacity(capacity)));
        (label, written.unwrap_or("no load meets the SLO".to_owned()))
    };
    let mut facts = Vec::new();
    if !decision.keeps_baseline() {
        facts.extend([("Change", changes(decision, &decision.best)), measured("Best", &decision.best)]);
    }
    let (label, carried) = measured("Baseline", &decision.baseline);
    facts.push((label, kept(decision).map(|values| format!("{values}: ")).unwrap_or_default() + &carried));
    facts.extend(
        decision
            .others
            .iter()
            .map(|one| ("Also measured", format!("{}: {}", changes(decision, one), written(one.ratio)))),
    );
    facts.extend(dynamic_share(found, decision).map(|share| ("Dynamic", format!("{share} of the requests"))));
    let (tried, all, pairs) = (decision.tried, count(decision.candidates), decision.pairs);
    if !decision.effects.is_empty() && decision.effects.iter().all(|effect| effect.ratio.is_none()) {
        facts.push(("Effects", "not measured; what each setting contributes takes a larger --budget".to_owned()));
    }
    facts.push(("SLO", clauses(&found.slo)));
    facts.push(("Search", format!("{tried} of {all} deployments tried, then {pairs} fresh pairs")));
    Summary {
        aside: bounds.map(|bounds| format!("95% interval {bounds}")),
        explanation,
        facts: labelled(facts),
        table: effects(decision),
        ..Summary::new(tone, in_case(decision, headline))
    }
}

/// None of fewer than two cases.
fn overview(cases: &[Decision]) -> Option<Summary> {
    let unit = cases.iter().find_map(|case| case.best.capacity).filter(|_| cases.len() > 1)?.unit;
    let row = |case: &Decision| {
        let name = differences(&case.case, &Settings::new()).unwrap_or_default();
        vec![name, ranges::capacity(case.best.capacity), written(case.ratio)]
    };
    let heading = vec![String::new(), unit.to_string(), "over its baseline".to_owned()];
    let table = [heading].into_iter().chain(cases.iter().map(row)).collect();
    Some(Summary { table, ..Summary::new(Verdict::Pass, "The best of each case") })
}

/// A clause to end the advice with, if the winner is at the end of a range.
pub fn further(decision: &Decision) -> String {
    let clause = |key| format!("; no higher value of {key} was tried, and one may be better still");
    decision.at_range_end.as_ref().map(clause).unwrap_or_default()
}

/// The baseline's values, if they are few enough to name.
pub fn kept(decision: &Decision) -> Option<String> {
    differences(&decision.baseline.settings, &Settings::new()).filter(|_| decision.baseline.settings.len() <= 2)
}

/// `rival` is the search's choice.
fn unconfirmed(decision: &Decision, rival: &Contender) -> String {
    if let Some(other) = promising(decision) {
        let [rival, other] = [rival, other].map(|one| changes(decision, one));
        return format!(
            "The search chose {rival}, which was not shown to beat it. {other} did better, but only the search's \
             choice can win; a new run with a larger --budget would test that."
        );
    }
    let reason = match rival.ratio {
        ratio if ratio.high.is_some_and(|high| high < 1.0) => "It is better than the best of the others.",
        ratio if ratio.estimate.is_none() => "A capacity is only a bound, so no gain could be shown.",
        _ => "The best of the others differs from it by no more than the noise.",
    };
    reason.to_owned()
}

/// Of those that were measured beside the search's choice, the one that most surely beat the baseline.
pub fn promising(decision: &Decision) -> Option<&Contender> {
    let better = decision.others.iter().skip(1).filter(|one| one.ratio.low > 1.0);
    better.max_by(|one, other| one.ratio.low.total_cmp(&other.ratio.low))
}

fn dynamic_share(found: &TuneConclusion, decision: &Decision) -> Option<Share> {
    let policy = found.policy.as_ref()?;
    Some(policy.mixes.iter().find(|mix| decision.case.get(&policy.key) == Some(&mix.value))?.dynamic_share)
}

/// No rows where a single change is the whole gain, or none was measured.
fn effects(decision: &Decision) -> Vec<Vec<String>> {
    if decision.effects.len() < 2 || decision.effects.iter().all(|effect| effect.ratio.is_none()) {
        return Vec::new();
    }
    let row = |effect: &Effect| {
        let from = effect.from.clone().unwrap_or("unset".to_owned());
        vec![effect.key.clone(), from, effect.to.clone(), effect.ratio.map_or("not measured".to_owned(), written)]
    };
    let heading = ["", "from", "to", &format!("effect on {}", yardstick(decision))].map(str::to_owned).to_vec();
    [heading].into_iter().chain(decision.effects.iter().map(row)).collect()
}

fn yardstick(decision: &Decision) -> &'static str {
    match decision.effects.first().map(|effect| effect.of) {
        Some(Yardstick::Throughput) => "saturated throughput",
        _ => "capacity",
    }
}

fn ranking(decision: &Decision) -> Option<Section> {
    let first = decision.ranking.first()?;
    let rows = decision.ranking.iter().enumerate().map(|(index, ranked)| match index {
        0 => (
            format!(
                "1. {}",
                differences(&ranked.settings, &decision.baseline.settings).unwrap_or("the baseline".to_owned())
            ),
            ranked.ratio,
        ),
        _ if ranked.settings == decision.baseline.settings => (format!("{}. the baseline", index + 1), ranked.ratio),
        _ => (
            format!("{}. with {}", index + 1, differences(&ranked.settings, &first.settings).unwrap_or_default()),
            ranked.ratio,
        ),
    });
    let note = "Each leader over the first, as the search estimated it. The same trials chose them, so the leaders are \
                flattered; only the pairs confirm a gain. One that leaves the preset's values ranks higher only \
                if it is clearly better.";
    ranges::section(&in_case(decision, "The search's ranking".to_owned()), note, rows.collect(), true)
}

fn name(decision: &Decision, one: &Contender) -> String {
    let is_winner = one.deployment == decision.best.deployment;
    format!("{}{}", changes(decision, one), if is_winner { " (winner)" } else { "" })
}

fn change(effect: &Effect) -> String {
    format!("{}: {} to {}", effect.key, effect.from.as_deref().unwrap_or("unset"), effect.to)
}

pub fn changes(decision: &Decision, one: &Contender) -> String {
    differences(&one.settings, &decision.baseline.settings).unwrap_or_default()
}

/// None if there are none.
fn differences(settings: &Settings, from: &Settings) -> Option<String> {
    let changed = settings.iter().filter(|(key, value)| from.get(*key) != Some(value));
    Some(list(changed.map(|(key, value)| format!("{key}={value}")))).filter(|words| !words.is_empty())
}

fn in_case(decision: &Decision, words: String) -> String {
    differences(&decision.case, &Settings::new()).map_or(words.clone(), |case| format!("{case}: {words}"))
}

#[cfg(test)]
mod tests {
    use corewise_model::answer::Interval;
    use corewise_model::deployment::Deployment;

    use super::*;

    #[test]
    fn a_deployment_that_beat_the_baseline_is_not_called_noise() {
        let with = |workers: u8, low: f64| {
            let settings = Settings::from([("workers".to_owned(), workers.to_string())]);
            let deployment = Deployment { settings: settings.clone(), ..Deployment::default() };
            let ratio = Interval { estimate: Some(2.0 * low), low, high: Some(4.0 * low) };
            Contender { settings, deployment, capacity: None, ratio }
        };
        let told = |low_of_four| {
            let decision = Decision {
                case: Settings::new(),
                best: with(1, 1.0),
                baseline: with(1, 1.0),
                ratio: Interval::exactly(1.0),
                others: vec![with(2, 0.9), with(4, low_of_four)],
                pairs: 2,
                effects: Vec::new(),
                ranking: Vec::new(),
                candidates: 3,
                tried: 2,
                at_range_end: None,
            };
            unconfirmed(&decision, &decision.others[0])
        };
        assert!(told(1.6).contains("workers=4 did better"));
        assert!(told(0.9).ends_with("no more than the noise."));
    }
}
