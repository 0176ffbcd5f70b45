//! The answer that a history supports: each capacity and what limited it, or why there is none.

use corewise_model::answer::{
    Answer, Capacity, CapacityConclusion, Conclusion, Interval, LimitedBy, Objective, Problem, ProblemCode, Unit,
};
use corewise_model::explain::{Code, Finding};
use corewise_model::measurement::Measurement;
use corewise_model::slo::{Clause, Test};
use corewise_model::trial::{Purpose, Trial};
use corewise_model::units::{Share, Span, readable_time};
use corewise_model::verdict::{SATURATED, Verdict};

use super::evidence::{Evidence, Observation, Observations};
use super::nearby::{NEAR, figures_at, near, share_at};
use super::opening::first_guess;
use super::schedule::Schedule;
use super::{CapacityQuestion, Level, bounds, caveats, errors, search};
use crate::{Question, diagnosis, probe};

/// So many invalid or failed trials above every pass are not chance.
pub const PERSISTENT: usize = 3;

pub fn answer(question: &CapacityQuestion, history: &[Trial]) -> Answer {
    let schedule = Schedule { question, history };
    let slos = question.slos(history).unwrap_or_default();
    let observations = Observations::of(history, &slos, question);
    let measured = slos.iter().filter(|_| !observations.kept.is_empty());
    let evidence: Vec<_> = measured.map(|slo| Evidence::new(slo, &observations)).collect();
    let objectives: Vec<_> = evidence.iter().map(|evidence| objective(evidence, &schedule)).collect();
    let results = || evidence.iter().zip(objectives.iter().map(|objective| objective.capacity));
    let doubts = caveats::all(&schedule, &observations, results());
    let without_capacity = results().find(|(_, capacity)| capacity.is_none());
    let problem = probe::dead_end(history).or_else(|| without_capacity.map(|(evidence, _)| unmet(evidence)));
    let conclusion = objectives.first().map(|first| first.capacity).map(|capacity| {
        let took = Span::from_secs(schedule.spent());
        Conclusion::Capacity(CapacityConclusion { capacity, objectives, trials: history.len(), took })
    });
    let too_early = || {
        ProblemCode::GeneratorLimit
            .because("no trial has measured the server under a steady load; give it a larger --budget")
    };
    let problem = problem.or_else(|| conclusion.is_none().then(too_early));
    Answer::new(conclusion, doubts, problem)
}

fn objective(evidence: &Evidence, schedule: &Schedule) -> Objective {
    let capacity = capacity(evidence, schedule);
    let level = capacity.map(|capacity| capacity.interval.level());
    let at_capacity = level.and_then(|level| figures_at(level, evidence));
    let rate = at_capacity.as_ref().map(|at| at.requests_per_second);
    let capacity = capacity.map(|capacity| capacity.with_traffic(rate, schedule.question.scale.think_time));
    let bounded = capacity.is_none_or(|capacity| capacity.interval.high.is_some());
    // Errors miss every percentile too, but where they break even the lightest load they are the cause.
    let lightest = evidence.lightest(Verdict::Fail).filter(|_| capacity.is_none());
    let broken = lightest.and_then(|seen| seen.trial.measurement()).map(|measured| measured.broken(evidence.slo));
    let erring = broken.into_iter().flatten().find(|clause| matches!(clause.test, Test::Errors(_)));
    let erring = errors::at_any_load(evidence).map(|(clause, _)| clause).or(erring);
    let beyond = capacity.map_or(f64::INFINITY, |capacity| NEAR * capacity.interval.level());
    // The lightest failed trial is the one that ended the search, however far above the capacity it is.
    let beyond = evidence.above_passes(Verdict::Fail).reduce(f64::min).map_or(beyond, |failed| failed.max(beyond));
    Objective {
        slo: evidence.slo.clone(),
        capacity,
        limiting_clause: erring.or(evidence.limit.map(|(clause, _)| clause)).filter(|_| bounded).map(Clause::to_string),
        server_cpu: level.and_then(|level| share_at(level, evidence, Measurement::server_cpu)),
        generator_cpu: level.and_then(|level| share_at(level, evidence, Measurement::generator_busy)),
        at_capacity,
        // A result names one limit.
        finding: level.and_then(|level| finding_at(level, evidence, capacity)).filter(|finding| {
            match capacity.map(|capacity| capacity.limited_by) {
                Some(LimitedBy::Server) => true,
                Some(LimitedBy::Generator) => finding.code == Code::Generator,
                Some(LimitedBy::MaxRate) | None => false,
            }
        }),
        failures: errors::pooled(beyond, evidence).failures,
    }
}

fn finding_at(level: Level, evidence: &Evidence, capacity: Option<Capacity>) -> Option<Finding> {
    diagnosis::top_finding(&near(level, evidence).iter().map(|seen| seen.trial).collect::<Vec<_>>(), capacity)
}

/// Whether the server has nothing left at a load that passed: its CPUs were full there, and a closed loop, which no lag
/// of the generator spoils, filled them too and got little more. An open loop alone fills them early, with wake-ups.
fn is_exhausted(passed: Level, evidence: &Evidence, schedule: &Schedule) -> bool {
    let is_full = |trial: &Trial| trial.utilisation().is_some_and(|share| share > SATURATED);
    let is_closed = |trial: &&Trial| trial.spec.purpose == Purpose::Saturate && !trial.spec.load.is_paced();
    schedule.history.iter().find(is_closed).is_some_and(is_full)
        && first_guess(schedule) < NEAR * NEAR * passed
        && finding_at(passed, evidence, None).is_some_and(|finding| finding.code != Code::Generator)
}

fn capacity(evidence: &Evidence, schedule: &Schedule) -> Option<Capacity> {
    let (passed, (_, crossing)) = (evidence.highest_pass()?, evidence.limit?);
    if errors::at_any_load(evidence).is_some() {
        return None;
    }
    let failed = evidence.with(Verdict::Fail).next().is_some();
    // Short trials pass between stalls even where no load can pass for long.
    let negligible = if evidence.stalls_dominate() { first_guess(schedule) / 4.0 } else { search::lightest(schedule) };
    let fails_there = evidence.with(Verdict::Fail).any(|seen| seen.level <= negligible);
    if fails_there && crossing.low == 0.0 && crossing.estimate < negligible {
        return None;
    }
    let next_failure = evidence.above_passes(Verdict::Fail).fold(f64::INFINITY, f64::min);
    let invalid = evidence.above_passes(Verdict::Invalid).filter(|&level| level < next_failure).count();
    let out_of_reach = invalid >= PERSISTENT && next_failure > NEAR * NEAR * passed && crossing.high > NEAR * passed;
    let proved = |seen: &Observation| {
        let achieved = seen.trial.measurement().map_or(0.0, |measured| measured.achieved().0);
        let served = seen.level.min(achieved / schedule.question.scale.requests_per_level);
        served / (1.0 + bounds::unnoticed_overload(seen.level, seen.periods))
    };
    // A curve through few requests can cross anywhere. The passes below every failure still show what was carried.
    let first_failure = evidence.lightest(Verdict::Fail).map_or(f64::INFINITY, |seen| seen.level);
    let clean = evidence.with(Verdict::Pass).filter(|seen| seen.level < first_failure).map(proved).reduce(f64::max);
    let carried = clean.or(evidence.with(Verdict::Pass).map(proved).reduce(f64::min)).unwrap_or_default();
    let low = if crossing.low > 0.0 { crossing.low } else { carried };
    let at_least = |level: Level| Interval { estimate: None, low: low.min(level), high: None };
    let (interval, limited_by) = if failed && crossing.high.is_finite() && !out_of_reach {
        (
            Interval { estimate: Some(crossing.estimate), low: crossing.low, high: Some(crossing.high) },
            LimitedBy::Server,
        )
    } else if stopped_at_max_rate(low, evidence, schedule) {
        (at_least(passed), LimitedBy::MaxRate)
    } else if out_of_reach {
        let confirmed = evidence.with(Verdict::Pass).filter(|seen| seen.trial.spec.purpose == Purpose::Confirm);
        let held = confirmed.map(|seen| seen.level).filter(|&level| level * NEAR > passed).reduce(f64::max);
        let limit = if is_exhausted(passed, evidence, schedule) { LimitedBy::Server } else { LimitedBy::Generator };
        (at_least(held.unwrap_or(passed)), limit)
    } else {
        // The budget ran out first, or the run was cut short.
        (at_least(evidence.with(Verdict::Pass).map(proved).fold(0.0, f64::max)), LimitedBy::Server)
    };
    let unit = schedule.question.scale.unit;
    // One user forms no queue that a short trial could miss.
    let is_one_proved = unit == Unit::Users && clean.is_some() && interval.estimate.is_none();
    let interval = Interval { low: interval.low.max(f64::from(is_one_proved)), ..interval };
    // A lower bound of nothing says nothing.
    Some(Capacity::new(interval, unit, limited_by)).filter(|capacity| capacity.interval.level() > 0.0)
}

/// A run that is cut short may have tried that rate, and still be far from having proved it.
fn stopped_at_max_rate(proved: Level, evidence: &Evidence, &Schedule { question, history }: &Schedule) -> bool {
    let top = question.highest_level();
    question.max_rate.is_some()
        && evidence.valid().any(|seen| seen.level >= top)
        && (proved >= search::AT_THE_TOP * top || search::next(question, history).is_none())
}

/// Why an objective has no capacity.
fn unmet(evidence: &Evidence) -> Problem {
    let slo = evidence.slo;
    if let Some((clause, share)) = errors::at_any_load(evidence) {
        let class = clause.class.as_ref().map_or(String::new(), |class| format!(" of class {class}"));
        let cause = format!("{share} of the requests{class} failed, under light loads as under heavy ones");
        return ProblemCode::NoLoadMeetsSlo.because(format!("no load meets {slo}: {cause}"));
    }
    let Some(lightest) = evidence.lightest(Verdict::Fail) else {
        return ProblemCode::GeneratorLimit.because(match evidence.highest_pass() {
            Some(_) => {
                "the trials were too short for this server to answer in them; give it a larger --budget".to_owned()
            }
            None => format!("the generator's own lag or limits decided every trial of {slo}"),
        });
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
    if let Test::Latency(statistic, limit) = clause.test
        && let Some(value) = statistic.of(&tally).filter(|&value| value > limit.0)
    {
        return format!("{class}{statistic} was {}", readable_time(value));
    }
    let share = Share::of(tally.errors() as f64, tally.scheduled() as f64);
    format!("{class}errors were {share}: {}", measured.describe_errors())
}
