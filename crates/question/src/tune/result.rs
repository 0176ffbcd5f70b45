//! Builds the result of a tuning run from what the pairs confirmed.

use std::collections::BTreeSet;

use corewise_model::deployment::Deployment;
use corewise_model::doubts::Doubt;
use corewise_model::results::tune::{
    EffectMetric, MeasuredDeployment, Policy, PolicyMix, RelativeCapacity, SettingEffect, SkippedDeployment, TuneCase,
    TuneResult,
};
use corewise_model::results::{CommandResult, ErrorCode, Interval, ResultDetails};
use corewise_model::settings::Settings;
use corewise_model::trial::Trial;
use corewise_model::units::{Share, Span};

use super::effects;
use super::question::TuneQuestion;
use super::search::Search;
use super::space::{Case, Combination, Knob, SMALL_CASE};
use crate::compare::driver::{Driver, Unusable};
use crate::compare::reading::Bound;
use crate::compare::rounds::{self, Rounds};
use crate::doubts::one_of_each_code;

/// The class of the requests that an application serves, in the workloads that corewise generates.
const DYNAMIC_CLASS: &str = "dynamic";
/// The share of bursts at the generator's limit that raises a doubt.
const MAX_CAPPED_BURSTS: Share = Share(0.25);
/// The names of the first two variants in the pairs. Any others are only for information, and raise no doubts.
const VARIANT_NAMES: [&str; 2] = ["the baseline", "the search's choice"];

/// What a tuning run has measured so far.
#[derive(Default)]
pub struct Progress<'a> {
    pub cases: Vec<CaseProgress<'a>>,
    pub skipped: Vec<Unusable>,
}

/// The search and the measurements of one case.
pub struct CaseProgress<'a> {
    pub search: Search<'a>,
    /// The search's choice. Only this one can win, so that the pairs test a single claim.
    pub challenger: Option<Combination>,
    /// The combinations that are measured in pairs with the baseline, the challenger first.
    pub rivals: Vec<Combination>,
    pub effects: Option<Rounds>,
    pub pairs: Rounds,
}

pub(super) fn build(question: &TuneQuestion, progress: &Progress, driver: &Driver) -> CommandResult {
    let Progress { cases, skipped } = progress;
    let decisions: Vec<_> = cases.iter().map(decision).collect::<Option<_>>().unwrap_or_default();
    let mut doubts = rounds::capped(&Vec::from_iter(cases.iter().take(decisions.len()).flat_map(bounds)));
    doubts.extend(cases.iter().zip(&decisions).flat_map(|(state, found)| self::doubts(state, found, driver)));
    doubts.extend(
        skipped.first().map(|first| Doubt::candidates_skipped(skipped.len(), &first.deployment, &first.failure)),
    );
    let describe =
        |it: &Unusable| SkippedDeployment { deployment: it.deployment.clone(), reason: it.failure.message.clone() };
    let found = cases.first().zip(decisions.first()).map(|(state, first)| TuneResult {
        slo: state.pairs.runner.slo.clone(),
        decision: first.clone(),
        across: if first.case.is_empty() { Vec::new() } else { decisions.clone() },
        policy: question.policy_key.as_ref().map(|key| policy(key, cases, &decisions, driver.trials())),
        skipped: skipped.iter().map(describe).collect(),
        trials: driver.trials().len(),
        took: Span::from_secs(driver.spent),
    });
    let is_unmet = |found: &TuneCase| found.others.iter().chain([&found.best]).all(|one| one.capacity.is_none());
    let error = found.as_ref().filter(|_| decisions.iter().all(is_unmet)).map(|found| {
        ErrorCode::NoLoadMeetsSlo
            .with_message(format!("no load meets {}, even on the best deployment found", found.slo))
    });
    CommandResult::new(found.map(|found| ResultDetails::Tune(Box::new(found))), one_of_each_code(doubts), error)
}

/// None before the second round of pairs.
fn decision(state: &CaseProgress) -> Option<TuneCase> {
    let (case, pairs) = (state.search.case, &state.pairs);
    let contender = |deployment: Deployment, settings: Settings| {
        let variant = pairs.find(&deployment)?;
        let ratio = pairs.ratio(variant, pairs.variants.first()?)?;
        Some(MeasuredDeployment { settings, deployment, capacity: pairs.capacity(variant), ratio })
    };
    let baseline = contender(case.baseline.clone(), case.baseline_settings())?;
    let mut others: Vec<_> =
        state.rivals.iter().filter_map(|combo| contender(case.deployment(combo), case.settings(combo))).collect();
    let is_confirmed =
        |combo| others.first().is_some_and(|it| it.deployment == case.deployment(combo) && it.ratio.low > 1.0);
    let winner = state.challenger.as_ref().filter(|combo| is_confirmed(combo));
    let best = if winner.is_some() { others.remove(0) } else { baseline.clone() };
    Some(TuneCase {
        case: case.values.clone(),
        ratio: best.ratio,
        best,
        baseline,
        others,
        pairs: pairs.count,
        effects: winner.map(|winner| effects::of(case, winner, state.effects.as_ref(), pairs)).unwrap_or_default(),
        ranking: state.search.ranking(),
        candidates: case.size(),
        tried: tried(state).len(),
        at_range_end: winner.and_then(|winner| at_range_end(case, winner)),
    })
}

/// The combinations that were tried, in the search or in the pairs.
fn tried(state: &CaseProgress) -> BTreeSet<Combination> {
    let case = state.search.case;
    state.search.attempted().chain(&state.rivals).cloned().chain(case.locate(&case.baseline_settings())).collect()
}

fn untried(state: &CaseProgress) -> Option<Doubt> {
    let tried = tried(state);
    let of_knob = |(index, knob): (usize, &Knob)| {
        let values =
            knob.values.iter().enumerate().filter(|(value, _)| tried.iter().all(|combo| combo[index] != *value));
        let values: Vec<_> = values.map(|(_, value)| value.clone()).collect();
        (!values.is_empty()).then(|| (knob.key.clone(), values))
    };
    let values: Vec<_> = state.search.case.knobs.iter().enumerate().filter_map(of_knob).collect();
    (!values.is_empty()).then(|| Doubt::values_untried(&values))
}

/// Whether the capacities of the baseline and the challenger are only bounds, each with its name.
fn bounds(state: &CaseProgress) -> Vec<(String, Bound)> {
    let case: Vec<_> = state.search.case.values.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let name = |role: &str| if case.is_empty() { role.to_owned() } else { format!("{role} with {}", case.join(", ")) };
    let variants = VARIANT_NAMES.into_iter().zip(&state.pairs.variants);
    variants.map(|(role, variant)| (name(role), state.pairs.bound(variant))).collect()
}

fn doubts(state: &CaseProgress, found: &TuneCase, driver: &Driver) -> Vec<Doubt> {
    let own = state.pairs.doubts(&Vec::from_iter(bounds(state).into_iter().map(|(name, _)| name)), driver.trials());
    let share = Share::of(state.search.capped_bursts as f64, state.search.bursts as f64);
    let generator_capped = (share > MAX_CAPPED_BURSTS).then(|| Doubt::screened_at_generator_limit(share));
    let unconfirmed = found.others.first().filter(|_| found.keeps_baseline());
    let wide = unconfirmed.and_then(|other| rounds::wide(other.ratio, 1.0, driver.spent));
    let at_end = found.at_range_end.clone().and_then(|key| {
        let value = found.best.settings.get(&key)?.parse().ok()?;
        Some(Doubt::best_at_range_end(&key, value))
    });
    let of_choice = [generator_capped, misjudged(state, found), wide].into_iter().flatten();
    untried(state).into_iter().chain(at_end).chain(own).chain(of_choice).collect()
}

/// The first numeric setting whose best value is the largest of its range. Two values are a choice and not a range.
fn at_range_end(case: &Case, winner: &Combination) -> Option<String> {
    case.changes(winner).filter(|(knob, _)| knob.values.len() > 2 && knob.key != "cores").find_map(|(knob, value)| {
        let numbers = knob.values.iter().map(|value| value.parse().ok()).collect::<Option<Vec<u32>>>()?;
        (numbers.into_iter().max() == value.parse().ok()).then(|| knob.key.clone())
    })
}

/// Doubts a choice that was made by throughput, if the pairs show that throughput and capacity differ.
fn misjudged(state: &CaseProgress, found: &TuneCase) -> Option<Doubt> {
    let is_of_throughput = |effect: &SettingEffect| effect.of == EffectMetric::Throughput && effect.ratio.is_some();
    let used_throughput = match found.keeps_baseline() {
        true => state.search.used_only_bursts() && found.candidates > SMALL_CASE,
        false => found.effects.iter().any(is_of_throughput),
    };
    let challenger = state.pairs.find(&state.search.case.deployment(state.challenger.as_ref()?))?;
    let base = state.pairs.variants.first()?;
    let (ratio, throughput) = (state.pairs.ratio(challenger, base)?, state.pairs.throughput_ratio(challenger, base)?);
    let differs = !(ratio.low..=ratio.high?).contains(&throughput);
    let doubt = Doubt::judged_by_throughput(throughput, ratio.estimate?);
    (used_throughput && differs).then_some(doubt)
}

fn policy(key: &str, cases: &[CaseProgress], decisions: &[TuneCase], trials: &[Trial]) -> Policy {
    let plain = |deployment: &Deployment| {
        let mut deployment = deployment.clone();
        deployment.settings.remove(key);
        deployment
    };
    let needed: Vec<_> =
        decisions.iter().flat_map(|it| [&it.best, &it.baseline]).map(|it| plain(&it.deployment)).collect();
    let mix = |(state, found): (&CaseProgress, &TuneCase)| {
        let standing = |variant| {
            let ratio: Interval = state.pairs.ratio(variant, state.pairs.find(&found.best.deployment)?)?;
            Some(RelativeCapacity { deployment: plain(&variant.deployment), ratio })
                .filter(|it| needed.contains(&it.deployment))
        };
        PolicyMix {
            value: found.case.get(key).cloned().unwrap_or_default(),
            dynamic_share: dynamic_share(state, trials),
            winner: plain(&found.best.deployment),
            standings: state.pairs.variants.iter().filter_map(standing).collect(),
        }
    };
    Policy { key: key.to_owned(), mixes: cases.iter().zip(decisions).map(mix).collect() }
}

fn dynamic_share(state: &CaseProgress, trials: &[Trial]) -> Share {
    let readings = state.pairs.variants.iter().flat_map(|variant| &variant.readings);
    let measured = readings.flat_map(|reading| &trials[reading.trials.clone()]).filter_map(Trial::measurement);
    let counts = measured.map(|measured| (measured.observed(Some(DYNAMIC_CLASS)).scheduled(), measured.scheduled()));
    let (dynamic, all) = counts.fold((0, 0), |sum, part| (sum.0 + part.0, sum.1 + part.1));
    Share::of(dynamic as f64, all as f64)
}
