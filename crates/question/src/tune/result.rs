//! Builds the result of a tuning run from what the confirmation found.

use std::collections::BTreeSet;

use corewise_model::deployment::Deployment;
use corewise_model::doubts::Doubt;
use corewise_model::failure::ServerFailure;
use corewise_model::results::compare::Metric;
use corewise_model::results::tune::{
    EffectMetric, MeasuredDeployment, Policy, PolicyMix, RelativeCapacity, SettingEffect, SkippedDeployment, TuneCase,
    TuneResult,
};
use corewise_model::results::{CommandResult, Interval, ResultDetails};
use corewise_model::slo::Slo;
use corewise_model::trial::{Trial, TrialOutcome, TunePhase, total_time};
use corewise_model::units::Share;

use super::progress::CaseProgress;
use super::question::TuneQuestion;
use super::space::{Case, Combination, Knob, SMALL_CASE};
use crate::capacity::found::{Found, unmet_error};
use crate::doubts::one_of_each_code;
use crate::paired::{CapacityRatio, Paired};
use crate::{Question, compare, probe};

/// The class of the requests that an application serves, in the workloads that corewise generates.
const DYNAMIC_CLASS: &str = "dynamic";
/// The share of closed loops at the generator's limit that raises a doubt.
const MAX_CAPPED_SHARE: Share = Share(0.25);
/// The names of the baseline and the challenger. Any other deployments are only for information, and raise no doubts.
const NAMES: [&str; 2] = ["the baseline", "the search's choice"];
/// For each number of claims, how much wider their 95% intervals must be for a false one to be as rare as among one.
const BONFERRONI_WIDENING: [f64; SMALL_CASE as usize] = [1.0, 1.144, 1.221, 1.274];

pub(super) fn build<'a>(question: &'a TuneQuestion, history: &'a [Trial]) -> CommandResult {
    let (cases, slo) =
        (question.progress(history), question.search.resolve(history).and_then(|slos| slos.into_iter().next()));
    let usable = (0..cases.len()).filter(|&index| cases[index].is_usable(&cases[index].case.baseline));
    let decide = |index| Some((&cases[index], decision(question, &cases, index, slo.as_ref()?, history)?));
    let decided: Vec<_> = usable.map(decide).collect::<Option<_>>().unwrap_or_default();
    let mut doubts: Vec<_> = decided.iter().flat_map(|(_, (_, doubts))| doubts.clone()).collect();
    let (states, decisions): (Vec<_>, Vec<_>) = decided.into_iter().map(|(state, (found, _))| (state, found)).unzip();

    let failed: Vec<_> =
        cases.iter().flat_map(|state| &state.failed).map(|trial| (&trial.spec.deployment, failure(trial))).collect();
    doubts.extend(
        failed.first().map(|(deployment, failure)| Doubt::candidates_skipped(failed.len(), deployment, failure)),
    );
    let skipped =
        failed.into_iter().map(|(it, failure)| SkippedDeployment { deployment: it.clone(), reason: failure.message });
    let found = slo.as_ref().zip(decisions.first()).map(|(slo, first)| TuneResult {
        slo: slo.clone(),
        decision: first.clone(),
        across: if first.case.is_empty() { Vec::new() } else { decisions.clone() },
        policy: question.policy_key.as_ref().map(|key| policy(key, &states, &decisions, slo)),
        skipped: skipped.collect(),
        trials: history.len(),
        took: total_time(history),
    });
    let is_unmet = |found: &TuneCase| found.others.iter().chain([&found.best]).all(|one| one.capacity.is_none());
    let error = match &found {
        None => Some(compare::too_few_rounds(question.next(history).is_empty())),
        Some(TuneResult { slo, .. }) if decisions.iter().all(is_unmet) => {
            let of_best = |(state, decision): (&&CaseProgress<'a>, &TuneCase)| {
                Found::of(&state.trials(TunePhase::Confirm), &decision.best.deployment, slo, &state.search)
            };
            unmet_error(&Vec::from_iter(states.iter().zip(&decisions).map(of_best)), "on the best deployment found")
        }
        Some(_) => None,
    };
    CommandResult::new(found.map(|found| ResultDetails::Tune(Box::new(found))), one_of_each_code(doubts), error)
}

fn failure(trial: &Trial) -> ServerFailure {
    match &trial.outcome {
        TrialOutcome::FailedToStart(failure) | TrialOutcome::Crashed(failure) | TrialOutcome::Lost(failure) => {
            failure.clone()
        }
        TrialOutcome::Measured(measured) => ServerFailure::new(
            probe::unusable(trial)
                .map_or_else(|| format!("every request failed: {}", measured.describe_errors()), |error| error.message),
        ),
    }
}

/// The capacity of the second deployment divided by that of the first, in one phase. None unless both were measured there.
fn ratio(state: &CaseProgress, phase: TunePhase, both: [&Deployment; 2], slo: &Slo) -> Option<Interval> {
    let trials = state.trials(phase);
    let [base, other] = both.map(|deployment| Found::of(&trials, deployment, slo, &state.search));
    let measured = || {
        if both[0] == both[1] {
            Interval::exactly(1.0)
        } else {
            Paired::new(&trials, both).capacity([&base, &other], &state.search).ratio
        }
    };
    base.model.and(other.model).map(|_| measured())
}

/// None until the baseline and the challenger have been measured in the confirmation.
fn decision(
    question: &TuneQuestion,
    cases: &[CaseProgress],
    index: usize,
    slo: &Slo,
    history: &[Trial],
) -> Option<(TuneCase, Vec<Doubt>)> {
    let (state, case, trials) = (&cases[index], cases[index].case, cases[index].trials(TunePhase::Confirm));
    let (search, rivals) = (question.screening(cases, index, history), question.rivals(cases, index, history));
    let base =
        Some(Found::of(&trials, &case.baseline, slo, &state.search)).filter(|base| !base.evidence.trials.is_empty())?;
    let baseline = MeasuredDeployment {
        settings: case.baseline_settings(),
        deployment: case.baseline.clone(),
        capacity: base.capacity,
        ratio: Interval::exactly(1.0),
    };
    let measure = |combo: &Combination| {
        let deployment = case.deployment(combo);
        let (found, paired) =
            (Found::of(&trials, &deployment, slo, &state.search), Paired::new(&trials, [&case.baseline, &deployment]));
        let CapacityRatio { ratio, model_error, capacity } = paired.capacity([&base, &found], &state.search);
        let measured = MeasuredDeployment { settings: case.settings(combo), deployment, capacity, ratio };
        (paired.rounds() > 0).then(|| (measured, (found, paired.rounds(), model_error)))
    };
    let (is_screened, mut all) = (question.is_screened(case), Vec::from_iter(rivals.iter().filter_map(measure)));
    let has_crashed = |of: &Deployment| {
        trials.iter().any(|it| it.spec.deployment == *of && matches!(it.outcome, TrialOutcome::Crashed(_)))
    };
    let claims = if is_screened { 1 } else { rivals.len() };
    let wins = |it: &MeasuredDeployment| {
        is_gain(it.ratio, claims) && (!has_crashed(&it.deployment) || has_crashed(&case.baseline))
    };
    if !is_screened {
        let size = |it: &MeasuredDeployment| it.ratio.estimate_or_low();
        all.sort_by(|(one, _), (other, _)| wins(other).cmp(&wins(one)).then(size(other).total_cmp(&size(one))));
    }
    let (mut others, found): (Vec<_>, Vec<_>) = all.into_iter().unzip();
    let is_first = |combo: &&Combination| others.first().is_some_and(|it| it.deployment == case.deployment(combo));
    let challenger = rivals.iter().take(claims).find(is_first);
    let winner = challenger.filter(|_| wins(&others[0]));
    let best = if winner.is_some() { others.remove(0) } else { baseline.clone() };

    let values: Vec<_> = case.values.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let name =
        |role: &str| if values.is_empty() { role.to_owned() } else { format!("{role} with {}", values.join(", ")) };
    let named = NAMES.map(name).into_iter().zip([&base].into_iter().chain(found.iter().map(|(found, ..)| found)));
    let tried: BTreeSet<_> =
        search.attempted.iter().chain(&rivals).cloned().chain(case.locate(&case.baseline_settings())).collect();
    let at_range_end = winner.and_then(|winner| at_range_end(case, winner));
    let at_end = at_range_end
        .as_ref()
        .and_then(|key| Some(Doubt::best_at_range_end(key, best.settings.get(key)?.parse().ok()?)));
    let capped = (search.capped > MAX_CAPPED_SHARE).then(|| Doubt::screened_at_generator_limit(search.capped));
    let (unconfirmed, seconds) = (others.first().zip(found.first()), total_time(history).as_secs_f64());
    let wide = unconfirmed.filter(|_| winner.is_none()).and_then(|(other, &(.., model_error))| {
        compare::doubts::wide(Metric::Capacity, other.ratio, model_error, 1.0, seconds)
    });
    let own = compare::doubts::of_each(&Vec::from_iter(named), &trials);
    let doubts = untried(case, &tried).into_iter().chain(at_end).chain(own).chain(capped).chain(wide).collect();
    let for_effects = if is_screened { TunePhase::Effects } else { TunePhase::Confirm };
    let decision = TuneCase {
        case: case.values.clone(),
        ratio: best.ratio,
        effects: winner.map(|winner| effects(state, for_effects, winner, best.ratio, slo)).unwrap_or_default(),
        best,
        baseline,
        others,
        pairs: found.first().map_or(0, |(_, rounds, _)| *rounds),
        ranking: search.ranking(),
        candidates: case.size(),
        tried: tried.len(),
        at_range_end,
    };
    (rivals.is_empty() || challenger.is_some()).then_some((decision, doubts))
}

/// Whether a ratio is over 1, if it is one of so many `claims` of a gain.
fn is_gain(ratio: Interval, claims: usize) -> bool {
    let widening = BONFERRONI_WIDENING[claims.clamp(1, BONFERRONI_WIDENING.len()) - 1];
    let estimate = ratio.estimate_or_low();
    estimate * (ratio.low / estimate).powf(widening) > 1.0
}

/// What each changed setting contributes: the winner against a copy that has that setting put back, in one `phase`.
fn effects(
    state: &CaseProgress,
    phase: TunePhase,
    winner: &Combination,
    gain: Interval,
    slo: &Slo,
) -> Vec<SettingEffect> {
    let (case, with) = (state.case, state.case.deployment(winner));
    let effect = |(knob, value): (&Knob, &String)| {
        let measured = || ratio(state, phase, [&case.deployment_without(winner, &knob.key), &with], slo);
        let ratio = if case.changes(winner).count() == 1 { Some(gain) } else { measured() };
        SettingEffect {
            key: knob.key.clone(),
            from: knob.baseline.clone(),
            to: value.clone(),
            ratio,
            of: EffectMetric::Capacity,
        }
    };
    case.changes(winner).map(effect).collect()
}

fn untried(case: &Case, tried: &BTreeSet<Combination>) -> Option<Doubt> {
    let of_knob = |(index, knob): (usize, &Knob)| {
        let values =
            knob.values.iter().enumerate().filter(|(value, _)| tried.iter().all(|combo| combo[index] != *value));
        let values: Vec<_> = values.map(|(_, value)| value.clone()).collect();
        (!values.is_empty()).then(|| (knob.key.clone(), values))
    };
    let values: Vec<_> = case.knobs.iter().enumerate().filter_map(of_knob).collect();
    (!values.is_empty()).then(|| Doubt::values_untried(&values))
}

/// The first numeric setting whose best value is the largest of its range. Two values are a choice and not a range.
fn at_range_end(case: &Case, winner: &Combination) -> Option<String> {
    case.changes(winner).filter(|(knob, _)| knob.values.len() > 2 && knob.key != "cores").find_map(|(knob, value)| {
        let numbers = knob.values.iter().map(|value| value.parse().ok()).collect::<Option<Vec<u32>>>()?;
        (numbers.into_iter().max() == value.parse().ok()).then(|| knob.key.clone())
    })
}

fn policy(key: &str, cases: &[&CaseProgress], decisions: &[TuneCase], slo: &Slo) -> Policy {
    let plain = |deployment: &Deployment| {
        let mut deployment = deployment.clone();
        deployment.settings.remove(key);
        deployment
    };
    let needed: Vec<_> =
        decisions.iter().flat_map(|it| [&it.best, &it.baseline]).map(|it| plain(&it.deployment)).collect();
    let mix = |(state, found): (&&CaseProgress, &TuneCase)| {
        let standing = |deployment: &&Deployment| {
            let ratio = ratio(state, TunePhase::Confirm, [&found.best.deployment, deployment], slo)?;
            Some(RelativeCapacity { deployment: plain(deployment), ratio })
        };
        let all = [&found.baseline, &found.best].into_iter().chain(&found.others).map(|it| &it.deployment);
        let mut all: Vec<_> = all.filter(|deployment| needed.contains(&plain(deployment))).collect();
        all.dedup();
        let trials = state.trials(TunePhase::Confirm);
        let count = |class| {
            trials.iter().filter_map(|it| it.measurement()).map(|it| it.observed(class).scheduled()).sum::<u64>()
        };
        PolicyMix {
            value: found.case.get(key).cloned().unwrap_or_default(),
            dynamic_share: Share::of(count(Some(DYNAMIC_CLASS)) as f64, count(None) as f64),
            winner: plain(&found.best.deployment),
            standings: all.iter().filter_map(standing).collect(),
        }
    };
    Policy { key: key.to_owned(), mixes: cases.iter().zip(decisions).map(mix).collect() }
}
