//! The answer that a history supports: each capacity, what limited it, and the doubts about it.

use std::time::Duration;

use corewise_model::answer::{
    Answer, Capacity, CapacityConclusion, Conclusion, Interval, LimitedBy, Objective, Problem, ProblemCode,
};
use corewise_model::doubt::{Caveat, Doubt};
use corewise_model::measurement::Measurement;
use corewise_model::slo::{Clause, Test};
use corewise_model::trial::{Outcome, Trial};
use corewise_model::units::{Share, Span, readable_time};
use corewise_model::verdict::Verdict;

use super::evidence::{Evidence, Observation, Observations};
use super::schedule::Schedule;
use super::{CapacityQuestion, Level, UNIT, search};
use crate::doubts::{doubts_of, one_of_each_code, too_few_samples};
use crate::probe;

/// An interval that reaches further than this from its estimate gets a doubt, with the budget for half as far.
const WIDE: f64 = 0.1;
/// So many invalid trials above every pass are not chance.
const PERSISTENT: usize = 3;
/// Trials within this factor of a capacity show what things are like there.
const NEAR: f64 = 1.15;

pub fn answer(question: &CapacityQuestion, history: &[Trial]) -> Answer {
    let schedule = Schedule { question, history };
    let observations = Observations::of(history);
    let slos = question.slos(history).filter(|_| !observations.kept.is_empty()).unwrap_or_default();
    let evidence: Vec<_> = slos.iter().map(|slo| Evidence::new(slo, &observations)).collect();
    let objectives: Vec<_> = evidence.iter().map(|evidence| objective(evidence, &schedule)).collect();

    let crashes = history.iter().filter(|trial| matches!(trial.outcome, Outcome::Crashed(_)));
    let mut doubts: Vec<_> = crashes.flat_map(|trial| doubts_of(trial, &[])).collect();
    doubts.extend(history.iter().flat_map(|trial| trial.doubts.iter().cloned()));
    doubts.extend(stall_doubts(&observations, &evidence).map(Caveat::from));
    let mut problem = probe::dead_end(history);
    for (evidence, objective) in evidence.iter().zip(&objectives) {
        doubts.extend(doubts_about(objective, evidence, &schedule));
        problem = problem.or_else(|| objective.capacity.is_none().then(|| unmet(evidence)));
    }
    let conclusion = objectives.first().map(|first| first.capacity).map(|capacity| {
        let took = Span::from_secs(schedule.spent());
        Conclusion::Capacity(CapacityConclusion { capacity, objectives, trials: history.len(), took })
    });
    let too_early = || ProblemCode::GeneratorLimit.because("no trial has measured the server under a steady load");
    let problem = problem.or_else(|| conclusion.is_none().then(too_early));
    Answer::new(conclusion, one_of_each_code(doubts), problem)
}

fn objective(evidence: &Evidence, schedule: &Schedule) -> Objective {
    let capacity = capacity(evidence, schedule);
    let level = capacity.map(|capacity| level_of(&capacity));
    let bounded = capacity.is_none_or(|capacity| capacity.interval.high.is_some());
    Objective {
        slo: evidence.slo.clone(),
        capacity,
        limiting_clause: evidence.limit.filter(|_| bounded).map(|(clause, _)| clause.to_string()),
        server_cpu: level.and_then(|level| share_at(level, evidence, Measurement::server_cpu)),
        generator_cpu: level.and_then(|level| share_at(level, evidence, Measurement::generator_busy)),
    }
}

fn level_of(capacity: &Capacity) -> Level {
    capacity.interval.estimate.unwrap_or(capacity.interval.low)
}

fn capacity(evidence: &Evidence, schedule: &Schedule) -> Option<Capacity> {
    let (passed, (_, crossing)) = (evidence.highest_pass()?, evidence.limit?);
    let failed = evidence.with(Verdict::Fail).next().is_some();
    if failed && crossing.low == 0.0 && crossing.estimate < search::lightest(schedule) {
        return None;
    }
    let next_failure = evidence.above_passes(Verdict::Fail).fold(f64::INFINITY, f64::min);
    let invalid = evidence.above_passes(Verdict::Invalid).filter(|&level| level < next_failure).count();
    let hidden = invalid >= PERSISTENT && next_failure > NEAR * NEAR * passed && crossing.high > NEAR * passed;
    let (interval, limited_by) = if failed && crossing.high.is_finite() && !hidden {
        let interval = Interval { estimate: Some(crossing.estimate), low: crossing.low, high: Some(crossing.high) };
        (interval, LimitedBy::Server)
    } else {
        let capped = evidence.valid().any(|seen| Some(seen.level) >= schedule.question.max_rate.map(|rate| rate.0))
            && schedule.question.max_rate.is_some();
        let limited_by = match (hidden, capped) {
            (_, true) => LimitedBy::MaxRate,
            (true, _) => LimitedBy::Generator,
            _ => LimitedBy::Server,
        };
        (Interval { estimate: None, low: crossing.low.min(passed), high: None }, limited_by)
    };
    Some(Capacity { interval, unit: UNIT, limited_by })
}

/// The valid trials near `level`, or else the nearest.
fn near<'a>(level: Level, evidence: &Evidence<'a>) -> Vec<&'a Observation<'a>> {
    let distance = |seen: &Observation| f64::max(seen.level / level, level / seen.level);
    let reach = evidence.valid().map(distance).fold(f64::INFINITY, f64::min).max(NEAR);
    evidence.valid().filter(|seen| distance(seen) <= reach).collect()
}

/// A CPU share at `level`: its mean over the trials near it, each scaled to that level.
fn share_at(level: Level, evidence: &Evidence, share: fn(&Measurement) -> Option<Share>) -> Option<Share> {
    let scaled = |seen: &&Observation| {
        let measured = seen.trial.measurement()?;
        let (share, seconds) = (share(measured)?.0, measured.duration.as_secs_f64());
        Some(((share * level / seen.level).min(share.max(1.0)) * seconds, seconds))
    };
    let parts = near(level, evidence);
    let (sum, seconds) = parts.iter().filter_map(scaled).reduce(|all, part| (all.0 + part.0, all.1 + part.1))?;
    Some(Share::of(sum, seconds))
}

/// Why an objective has no capacity.
fn unmet(evidence: &Evidence) -> Problem {
    let slo = evidence.slo;
    let Some(lightest) = evidence.with(Verdict::Fail).min_by(|a, b| a.level.total_cmp(&b.level)) else {
        return ProblemCode::GeneratorLimit
            .because(format!("the generator's own lag or limits decided every trial of {slo}"));
    };
    let observed = lightest.trial.measurement().map_or("the server crashed".to_owned(), |measured| {
        let broken: Vec<_> = measured.broken(slo).into_iter().map(|clause| observed(clause, measured)).collect();
        if broken.is_empty() { "latency rose steadily".to_owned() } else { broken.join(" and ") }
    });
    ProblemCode::NoLoadMeetsSlo
        .because(format!("no load meets {slo}: even at {}, {observed}", lightest.trial.spec.load))
}

fn observed(clause: &Clause, measured: &Measurement) -> String {
    let tally = measured.observed(clause.class.as_deref());
    let class = clause.class.as_ref().map_or(String::new(), |class| format!("{class}:"));
    if let Test::Latency(statistic, _) = clause.test
        && let Some(value) = statistic.of(&tally)
    {
        return format!("{class}{statistic} was {}", readable_time(value));
    }
    let share = Share::of(tally.errors() as f64, tally.scheduled() as f64);
    format!("{class}errors were {share}: {}", measured.describe_errors())
}

fn stall_doubts(observations: &Observations, evidence: &[Evidence]) -> impl Iterator<Item = Doubt> {
    let set_aside = observations.set_aside.as_ref().and_then(|seen| {
        let mattered = evidence.iter().any(|evidence| seen.trial.verdict(evidence.slo) == Verdict::Fail);
        mattered.then_some(Doubt::TrialSetAside { load: seen.trial.spec.load, stall: *seen.stalls.iter().max()? })
    });
    let broke = |seen: &&Observation| evidence.iter().any(|evidence| seen.trial.verdict(evidence.slo) == Verdict::Fail);
    let stalls: Vec<_> = observations.kept.iter().filter(broke).flat_map(|seen| seen.stalls.iter().copied()).collect();
    let longest = stalls.iter().copied().max().filter(|_| stalls.len() > 1);
    set_aside.into_iter().chain(longest.map(|longest| Doubt::RecurringStall { count: stalls.len() as u64, longest }))
}

fn doubts_about(objective: &Objective, evidence: &Evidence, schedule: &Schedule) -> Vec<Caveat> {
    let slos = std::slice::from_ref(evidence.slo);
    let Some(capacity) = objective.capacity else {
        return usual_doubts(evidence.judged.iter().map(|judged| judged.0), slos);
    };
    let near = near(level_of(&capacity), evidence);
    let mut doubts = usual_doubts(near.iter().copied(), slos);
    // Whatever made the trials above invalid is what stopped the search, or blurs its answer.
    let above = evidence.with(Verdict::Invalid).filter(|seen| seen.level >= capacity.interval.low);
    if capacity.limited_by == LimitedBy::Generator || above.count() >= near.len().max(PERSISTENT) {
        doubts.extend(usual_doubts(
            evidence.with(Verdict::Invalid).filter(|seen| seen.level >= capacity.interval.low),
            slos,
        ));
    }
    let pooled = |clause: &Clause| {
        let measured = near.iter().filter_map(|seen| seen.trial.measurement());
        too_few_samples(clause, measured.map(|measured| measured.observed(clause.class.as_deref()).scheduled()).sum())
    };
    doubts.extend(
        evidence.slo.clauses.iter().find_map(pooled).into_iter().chain(wide(&capacity, schedule)).map(Caveat::from),
    );
    doubts
}

/// The doubts that trials with half the time of `trials` have. What only a stray one has is in the interval already.
/// Samples are counted over all trials, and a queue that grew is a failure here, so neither is a doubt about one.
fn usual_doubts<'a>(
    trials: impl Iterator<Item = &'a Observation<'a>>,
    slos: &[corewise_model::slo::Slo],
) -> Vec<Caveat> {
    let raised: Vec<_> = trials.map(|seen| (seen.trial.spec.duration.0, doubts_of(seen.trial, slos))).collect();
    let total: Duration = raised.iter().map(|(length, _)| length).sum();
    let usual = |caveat: &&Caveat| {
        let sharing = raised.iter().filter(|(_, caveats)| caveats.iter().any(|other| other.code == caveat.code));
        !matches!(caveat.code.as_str(), "too_few_samples" | "queue_grew")
            && sharing.map(|(length, _)| length).sum::<Duration>() >= total / 2
    };
    raised.iter().flat_map(|(_, caveats)| caveats).filter(usual).cloned().collect()
}

fn wide(capacity: &Capacity, schedule: &Schedule) -> Option<Doubt> {
    let Interval { estimate, low, high } = capacity.interval;
    let reach = estimate.zip(high).map(|(estimate, high)| f64::max(estimate - low, high - estimate) / estimate);
    // An interval narrows with the root of the time spent.
    let times = reach.map_or(4.0, |reach| (2.0 * reach / WIDE).powi(2).min(30.0));
    let budget_needed = Span::from_secs((schedule.spent().max(schedule.budget()) * times / 30.0).ceil() * 30.0).0;
    (capacity.limited_by == LimitedBy::Server && reach.is_none_or(|reach| reach > WIDE))
        .then_some(Doubt::WideInterval { reach: reach.map(Share), budget_needed })
}
