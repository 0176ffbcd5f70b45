//! What the pairs have confirmed, as an answer.

use std::collections::BTreeSet;

use corewise_model::answer::{Answer, Conclusion, Interval, ProblemCode};
use corewise_model::deployment::Deployment;
use corewise_model::doubt::Caveat;
use corewise_model::settings::Settings;
use corewise_model::trial::Trial;
use corewise_model::tune::{
    Contender, Decision, Effect, Mix, Policy, Skipped, Standing, TuneConclusion, TuneDoubt, Yardstick,
};
use corewise_model::units::{Share, Span};

use super::space::{Case, Knob, Point};
use super::{FEW, Leg, Progress, TuneQuestion, effects};
use crate::compare::reading::Bound;
use crate::compare::rounds;
use crate::compare::script::Script;
use crate::doubts::one_of_each_code;

/// The class of the requests that an application answers, in the workloads that corewise generates.
const DYNAMIC: &str = "dynamic";
/// The share of bursts at the generator's limit that raises a doubt.
const OFTEN: Share = Share(0.25);
/// Those of the first subjects in the pairs. Any others are there for information, and raise no doubts.
const ROLES: [&str; 2] = ["the baseline", "the search's choice"];

pub(super) fn answer(question: &TuneQuestion, progress: &Progress, script: &Script) -> Answer {
    let Progress { legs, skipped } = progress;
    let decisions: Vec<_> = legs.iter().map(decision).collect::<Option<_>>().unwrap_or_default();
    let mut doubts = rounds::capped(&Vec::from_iter(legs.iter().take(decisions.len()).flat_map(bounds)));
    doubts.extend(legs.iter().zip(&decisions).flat_map(|(leg, found)| self::doubts(leg, found, script)));
    doubts.extend(skipped.first().map(|first| {
        let (count, mishap) = (skipped.len(), first.mishap.clone());
        TuneDoubt::Skipped { count, first: first.deployment.clone(), mishap }.into()
    }));
    let found = legs.first().zip(decisions.first()).map(|(leg, first)| TuneConclusion {
        slo: leg.pairs.rig.slo.clone(),
        decision: first.clone(),
        across: if first.case.is_empty() { Vec::new() } else { decisions.clone() },
        policy: question.policy_key.as_ref().map(|key| policy(key, legs, &decisions, script.trials())),
        skipped: skipped
            .iter()
            .map(|it| Skipped { deployment: it.deployment.clone(), reason: it.mishap.message.clone() })
            .collect(),
        trials: script.trials().len(),
        took: Span::from_secs(script.spent),
    });
    let is_unmet = |found: &Decision| found.others.iter().chain([&found.best]).all(|one| one.capacity.is_none());
    let error = found.as_ref().filter(|_| decisions.iter().all(is_unmet)).map(|found| {
        ProblemCode::NoLoadMeetsSlo.because(format!("no load meets {}, even on the best deployment found", found.slo))
    });
    Answer::new(found.map(|found| Conclusion::Tune(Box::new(found))), one_of_each_code(doubts), error)
}

/// None before the second round of pairs.
fn decision(leg: &Leg) -> Option<Decision> {
    let (case, pairs) = (leg.search.case, &leg.pairs);
    let contender = |deployment: Deployment, settings: Settings| {
        let subject = pairs.find(&deployment)?;
        let ratio = pairs.ratio(subject, pairs.subjects.first()?)?;
        Some(Contender { settings, deployment, capacity: pairs.capacity(subject), ratio })
    };
    let baseline = contender(case.baseline.clone(), case.baseline_settings())?;
    let mut others: Vec<_> =
        leg.rivals.iter().filter_map(|point| contender(case.deployment(point), case.settings(point))).collect();
    let is_confirmed =
        |point| others.first().is_some_and(|it| it.deployment == case.deployment(point) && it.ratio.low > 1.0);
    let winner = leg.challenger.as_ref().filter(|point| is_confirmed(point));
    let best = if winner.is_some() { others.remove(0) } else { baseline.clone() };
    Some(Decision {
        case: case.values.clone(),
        ratio: best.ratio,
        best,
        baseline,
        others,
        pairs: pairs.count,
        effects: winner.map(|winner| effects::of(case, winner, leg.effects.as_ref(), pairs)).unwrap_or_default(),
        ranking: leg.search.ranking(),
        candidates: case.size(),
        tried: tried(leg).len(),
        at_range_end: winner.and_then(|winner| at_range_end(case, winner)),
    })
}

/// In the search or in the pairs.
fn tried(leg: &Leg) -> BTreeSet<Point> {
    let case = leg.search.case;
    leg.search.attempted().chain(&leg.rivals).cloned().chain(case.locate(&case.baseline_settings())).collect()
}

fn untried(leg: &Leg) -> Option<Caveat> {
    let tried = tried(leg);
    let of_knob = |(index, knob): (usize, &Knob)| {
        let values =
            knob.values.iter().enumerate().filter(|(value, _)| tried.iter().all(|point| point[index] != *value));
        let values: Vec<_> = values.map(|(_, value)| value.clone()).collect();
        (!values.is_empty()).then(|| (knob.key.clone(), values))
    };
    let values: Vec<_> = leg.search.case.knobs.iter().enumerate().filter_map(of_knob).collect();
    (!values.is_empty()).then(|| TuneDoubt::Untried { values }.into())
}

/// Each with its name.
fn bounds(leg: &Leg) -> Vec<(String, Bound)> {
    let case: Vec<_> = leg.search.case.values.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let name = |role: &str| if case.is_empty() { role.to_owned() } else { format!("{role} with {}", case.join(", ")) };
    ROLES.into_iter().zip(&leg.pairs.subjects).map(|(role, subject)| (name(role), leg.pairs.bound(subject))).collect()
}

fn doubts(leg: &Leg, found: &Decision, script: &Script) -> Vec<Caveat> {
    let own = leg.pairs.doubts(&Vec::from_iter(bounds(leg).into_iter().map(|(name, _)| name)), script.trials());
    let share = Share::of(leg.search.capped_bursts as f64, leg.search.bursts as f64);
    let blurred = (share > OFTEN).then(|| TuneDoubt::ScreenedAtGeneratorLimit { share }.into());
    let unconfirmed = found.others.first().filter(|_| found.keeps_baseline());
    let wide = unconfirmed.and_then(|other| rounds::wide(other.ratio, 1.0, script.spent));
    let at_end = found.at_range_end.clone().and_then(|key| {
        let value = found.best.settings.get(&key)?.parse().ok()?;
        Some(Caveat::from(TuneDoubt::BestAtRangeEnd { key: key.clone(), value }).about(key))
    });
    untried(leg).into_iter().chain(at_end).chain(own).chain(blurred).chain(misjudged(leg, found)).chain(wide).collect()
}

/// Two numbers are a choice, and more are a range.
fn at_range_end(case: &Case, winner: &Point) -> Option<String> {
    case.changes(winner).filter(|(knob, _)| knob.values.len() > 2 && knob.key != "cores").find_map(|(knob, value)| {
        let numbers = knob.values.iter().map(|value| value.parse().ok()).collect::<Option<Vec<u32>>>()?;
        (numbers.into_iter().max() == value.parse().ok()).then(|| knob.key.clone())
    })
}

/// Where throughput stood in for capacity, and the pairs, which measure both, show that they differ.
fn misjudged(leg: &Leg, found: &Decision) -> Option<Caveat> {
    let is_of_throughput = |effect: &Effect| effect.of == Yardstick::Throughput && effect.ratio.is_some();
    let stood_in = match found.keeps_baseline() {
        true => leg.search.went_by_bursts_alone() && found.candidates > FEW,
        false => found.effects.iter().any(is_of_throughput),
    };
    let challenger = leg.pairs.find(&leg.search.case.deployment(leg.challenger.as_ref()?))?;
    let base = leg.pairs.subjects.first()?;
    let (ratio, throughput) = (leg.pairs.ratio(challenger, base)?, leg.pairs.throughput_ratio(challenger, base)?);
    let differs = !(ratio.low..=ratio.high?).contains(&throughput);
    let doubt = TuneDoubt::JudgedByThroughput { throughput, capacity: ratio.estimate? };
    (stood_in && differs).then(|| doubt.into())
}

fn policy(key: &str, legs: &[Leg], decisions: &[Decision], trials: &[Trial]) -> Policy {
    let plain = |deployment: &Deployment| {
        let mut deployment = deployment.clone();
        deployment.settings.remove(key);
        deployment
    };
    let is_needed = |deployment: &Deployment| {
        decisions
            .iter()
            .flat_map(|found| [&found.best, &found.baseline])
            .any(|one| plain(&one.deployment) == *deployment)
    };
    let mix = |(leg, found): (&Leg, &Decision)| {
        let standing = |subject| {
            let ratio: Interval = leg.pairs.ratio(subject, leg.pairs.find(&found.best.deployment)?)?;
            Some(Standing { deployment: plain(&subject.deployment), ratio }).filter(|it| is_needed(&it.deployment))
        };
        Mix {
            value: found.case.get(key).cloned().unwrap_or_default(),
            dynamic_share: dynamic_share(leg, trials),
            winner: plain(&found.best.deployment),
            standings: leg.pairs.subjects.iter().filter_map(standing).collect(),
        }
    };
    Policy { key: key.to_owned(), mixes: legs.iter().zip(decisions).map(mix).collect() }
}

fn dynamic_share(leg: &Leg, trials: &[Trial]) -> Share {
    let readings = leg.pairs.subjects.iter().flat_map(|subject| &subject.readings);
    let measured = readings.flat_map(|reading| &trials[reading.trials.clone()]).filter_map(Trial::measurement);
    let counts = measured.map(|measured| (measured.observed(Some(DYNAMIC)).scheduled(), measured.scheduled()));
    let (dynamic, all) = counts.fold((0, 0), |sum, part| (sum.0 + part.0, sum.1 + part.1));
    Share::of(dynamic as f64, all as f64)
}
