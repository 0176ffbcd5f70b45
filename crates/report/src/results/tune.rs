//! The result of `tune`.

use corewise_model::results::tune::{EffectMetric, MeasuredDeployment, SettingEffect, TuneCase, TuneResult};
use corewise_model::settings::Settings;
use corewise_model::slo::Slo;
use corewise_model::trial::Trial;
use corewise_model::units::Share;
use corewise_model::verdict::Verdict;

use crate::charts::chart::Section;
use crate::charts::ratios;
use crate::format::{clauses, headed, list, plural};
use crate::interval::{self, capacity_parts, confidence, insert_capacity_columns, join, ratio_parts};
use crate::overview::{EXPLAIN, Overview, Sentence, external_limit};
use crate::summary::{Summary, labelled};
use crate::view::ResultView;

impl ResultView for TuneResult {
    fn summaries(&self) -> Vec<Summary> {
        decisions(self).iter().map(|decision| summary(self, decision)).chain(best_per_case(&self.across)).collect()
    }

    fn overview(&self) -> Option<Overview> {
        let (decision, mut top) = (&self.decision, summary(self, &self.decision));
        let limit = match external_limit(decision.best.capacity.as_ref()) {
            Some((limit, _)) => limit.into(),
            None => {
                Sentence::with_command("Tuning does not look for bottlenecks. To find the baseline's, run", EXPLAIN)
            }
        };
        let case = if self.across.len() > 1 { " in this case; the other cases follow" } else { "" };
        let change = match (decision.keeps_baseline(), promising(decision)) {
            (false, _) => format!("Set {}{case}{}.", changes(decision, &decision.best), range_end_note(decision)),
            (true, Some(other)) => {
                format!("Try {}, which did better but is unconfirmed{case}.", changes(decision, other))
            }
            (true, None) => format!("Nothing: no other deployment was shown to beat the baseline{case}."),
        };
        if let Some(capacity) = decision.baseline.capacity.filter(|_| decision.keeps_baseline()) {
            let (value, bounds) = capacity_parts(&capacity);
            (top.headline, top.aside) = (format!("{}, at {value}", top.headline), bounds);
        }
        Some(Overview::new(top, (limit, change.into())))
    }

    fn sections(&self, _: &[Trial], _: &[Slo]) -> Vec<Section> {
        let effects = self.decision.effects.iter().filter_map(|effect| Some((change(effect), effect.ratio?))).collect();
        let metric = effect_metric(&self.decision);
        let note = format!("The winner's {metric} relative to the same deployment with that one setting reverted.");
        let title = if self.across.is_empty() { "Confirmation" } else { "The winner in each case" };
        let pairs = decisions(self).iter().flat_map(|decision| {
            let measured = [&decision.best].into_iter().filter(|_| !decision.keeps_baseline()).chain(&decision.others);
            measured.map(|one| (in_case(decision, name(decision, one)), one.ratio))
        });
        let method =
            "Capacity relative to the baseline in paired trials after the search, with 95% confidence intervals.";
        let first = [
            ratios::section(title, method, pairs.collect(), true),
            ratios::section("Each setting's effect", &note, effects, true),
        ];
        first.into_iter().chain(decisions(self).iter().map(ranking)).flatten().collect()
    }
}

fn decisions(result: &TuneResult) -> &[TuneCase] {
    if result.across.is_empty() { std::slice::from_ref(&result.decision) } else { &result.across }
}

fn summary(result: &TuneResult, decision: &TuneCase) -> Summary {
    let (value, bounds) = ratio_parts(decision.ratio).unwrap_or(("an unknown multiple of".to_owned(), None));
    let (tone, headline, explanation) = match decision.others.first() {
        _ if !decision.keeps_baseline() => {
            (Verdict::Pass, format!("The best deployment has {value} the baseline's capacity"), None)
        }
        Some(rival) => (Verdict::Invalid, "The baseline stays".to_owned(), Some(why_unconfirmed(decision, rival))),
        None => (Verdict::Invalid, "The baseline stays".to_owned(), Some("No other deployment ran.".to_owned())),
    };
    let measured = |label, one: &MeasuredDeployment| {
        let text = one.capacity.as_ref().map(|capacity| join(capacity_parts(capacity)));
        (label, text.unwrap_or("no load meets the SLO".to_owned()))
    };
    let mut facts = Vec::new();
    if !decision.keeps_baseline() {
        facts.extend([("Change", changes(decision, &decision.best)), measured("Best", &decision.best)]);
    }
    let (label, baseline_capacity) = measured("Baseline", &decision.baseline);
    let values = baseline_settings(decision).map(|values| format!("{values}: ")).unwrap_or_default();
    facts.push((label, values + &baseline_capacity));
    for one in &decision.others {
        facts.push(("Also measured", format!("{}: {}", changes(decision, one), interval::ratio(one.ratio))));
    }
    facts.extend(dynamic_share(result, decision).map(|share| ("Dynamic", format!("{share} of the requests"))));
    let (tried, all, rounds) =
        (decision.tried, plural(decision.candidates, "deployment"), plural(decision.pairs, "round"));
    if !decision.effects.is_empty() && decision.effects.iter().all(|effect| effect.ratio.is_none()) {
        facts.push(("Effects", "not measured; measuring each setting's effect needs a larger --budget".to_owned()));
    }
    facts.push(("SLO", clauses(&result.slo)));
    facts.push(("Search", format!("{tried} of {all} tried, then {rounds} to confirm")));
    Summary {
        aside: bounds.map(confidence),
        explanation: Vec::from_iter(explanation),
        facts: labelled(facts),
        table: effects(decision),
        ..Summary::new(tone, in_case(decision, headline))
    }
}

/// A table of the winner in each case of `--across`. None if there are fewer than two cases.
fn best_per_case(cases: &[TuneCase]) -> Option<Summary> {
    let line = |case: &TuneCase| {
        vec![differences(&case.case, &Settings::new()).unwrap_or_default(), interval::ratio(case.ratio)]
    };
    let mut table = headed(["", "vs. its baseline"], cases.iter().map(line));
    let capacities = Vec::from_iter(cases.iter().map(|case| case.best.capacity));
    insert_capacity_columns(&mut table, &capacities);
    let is_useful = cases.len() > 1 && capacities.iter().any(Option::is_some);
    is_useful.then(|| Summary { table, ..Summary::new(Verdict::Pass, "The best of each case") })
}

/// A clause to add to the advice if the winner has the highest value that was tried for a setting.
pub fn range_end_note(decision: &TuneCase) -> String {
    let clause = |key| format!("; no higher value of {key} was tried, and one may be better still");
    decision.at_range_end.as_ref().map(clause).unwrap_or_default()
}

/// The baseline's settings, if there are at most two.
pub fn baseline_settings(decision: &TuneCase) -> Option<String> {
    differences(&decision.baseline.settings, &Settings::new()).filter(|_| decision.baseline.settings.len() <= 2)
}

/// Why the baseline stays. `rival` is the foremost of the others.
fn why_unconfirmed(decision: &TuneCase, rival: &MeasuredDeployment) -> String {
    if let Some(other) = promising(decision) {
        return format!(
            "{} did better, but one of several may do so by chance; a new run of that alone would test it.",
            changes(decision, other)
        );
    }
    let reason = match rival.ratio {
        _ if decision.others.iter().all(|one| one.ratio.high.is_some_and(|high| high < 1.0)) => {
            "It is better than each of the others that were measured."
        }
        ratio if ratio.estimate.is_none() => "A capacity is only a bound, so no gain could be shown.",
        _ => "No other was shown to be better. Their intervals say by how much they still may be.",
    };
    reason.to_owned()
}

/// Of several that were measured in pairs, the one that most clearly beat the baseline. A screening's choice needs no more
/// than that to win, so it is not among them.
pub fn promising(decision: &TuneCase) -> Option<&MeasuredDeployment> {
    let has_choice = !decision.ranking.is_empty() || decision.others.len() == 1;
    let better = decision.others.iter().skip(usize::from(has_choice)).filter(|one| one.ratio.low > 1.0);
    better.max_by(|one, other| one.ratio.low.total_cmp(&other.ratio.low))
}

fn dynamic_share(result: &TuneResult, decision: &TuneCase) -> Option<Share> {
    let policy = result.policy.as_ref()?;
    Some(policy.mixes.iter().find(|mix| decision.case.get(&policy.key) == Some(&mix.value))?.dynamic_share)
}

/// A table of each setting's effect. It is empty if only one setting changed, or no effect was measured.
fn effects(decision: &TuneCase) -> Vec<Vec<String>> {
    if decision.effects.len() < 2 || decision.effects.iter().all(|effect| effect.ratio.is_none()) {
        return Vec::new();
    }
    let row = |effect: &SettingEffect| {
        let from = effect.from.clone().unwrap_or("unset".to_owned());
        let ratio = effect.ratio.map_or("not measured".to_owned(), interval::ratio);
        vec![effect.key.clone(), from, effect.to.clone(), ratio]
    };
    headed(["", "from", "to", &format!("effect on {}", effect_metric(decision))], decision.effects.iter().map(row))
}

fn effect_metric(decision: &TuneCase) -> &'static str {
    match decision.effects.first().map(|effect| effect.of) {
        Some(EffectMetric::Throughput) => "saturated throughput",
        _ => "capacity",
    }
}

fn ranking(decision: &TuneCase) -> Option<Section> {
    let first = decision.ranking.first()?;
    let baseline = &decision.baseline.settings;
    let rows = decision.ranking.iter().zip(1..).map(|(ranked, rank)| {
        let name = match rank {
            _ if ranked.settings == *baseline => "the baseline".to_owned(),
            1 => differences(&ranked.settings, baseline).unwrap_or_default(),
            _ => format!("with {}", differences(&ranked.settings, &first.settings).unwrap_or_default()),
        };
        (format!("{rank}. {name}"), ranked.ratio)
    });
    let note = "The best deployments relative to the first, as the search estimated them. These estimates are optimistic, \
                because the same trials chose the deployments; only the paired trials confirm a gain. A deployment that \
                departs from the preset ranks higher only if it is clearly better.";
    ratios::section(&in_case(decision, "The search's ranking".to_owned()), note, rows.collect(), true)
}

fn name(decision: &TuneCase, one: &MeasuredDeployment) -> String {
    let is_winner = one.deployment == decision.best.deployment;
    format!("{}{}", changes(decision, one), if is_winner { " (winner)" } else { "" })
}

fn change(effect: &SettingEffect) -> String {
    format!("{}: {} to {}", effect.key, effect.from.as_deref().unwrap_or("unset"), effect.to)
}

pub fn changes(decision: &TuneCase, one: &MeasuredDeployment) -> String {
    differences(&one.settings, &decision.baseline.settings).unwrap_or_default()
}

/// The `settings` that differ from those in `from`, as `key=value`. None if all are the same.
fn differences(settings: &Settings, from: &Settings) -> Option<String> {
    let changed = settings.iter().filter(|(key, value)| from.get(*key) != Some(value));
    Some(list(changed.map(|(key, value)| format!("{key}={value}")))).filter(|text| !text.is_empty())
}

fn in_case(decision: &TuneCase, text: String) -> String {
    differences(&decision.case, &Settings::new()).map_or(text.clone(), |case| format!("{case}: {text}"))
}

#[cfg(test)]
mod tests {
    use corewise_model::deployment::Deployment;
    use corewise_model::results::Interval;

    use super::*;

    #[test]
    fn a_deployment_that_beat_the_baseline_is_not_called_noise() {
        let with = |workers: u8, low: f64| {
            let settings = Settings::from([("workers".to_owned(), workers.to_string())]);
            let deployment = Deployment { settings: settings.clone(), ..Deployment::default() };
            let ratio = Interval { estimate: Some(2.0 * low), low, high: Some(4.0 * low) };
            MeasuredDeployment { settings, deployment, capacity: None, ratio }
        };
        let text = |low_of_two, low_of_four| {
            let decision = TuneCase {
                case: Settings::new(),
                best: with(1, 1.0),
                baseline: with(1, 1.0),
                ratio: Interval::exactly(1.0),
                others: vec![with(2, low_of_two), with(4, low_of_four)],
                pairs: 2,
                effects: Vec::new(),
                ranking: Vec::new(),
                candidates: 3,
                tried: 2,
                at_range_end: None,
            };
            why_unconfirmed(&decision, &decision.others[0])
        };
        assert!(text(0.9, 1.6).contains("workers=4 did better"));
        assert!([text(0.9, 0.9), text(0.2, 0.3)].iter().all(|text| text.starts_with("No other was shown")));
        assert!(text(0.2, 0.2).starts_with("It is better than each"));
    }
}
