//! The result of a capacity search: each capacity and what limited it, or why there is none.

use corewise_model::finding::{Finding, FindingCode};
use corewise_model::load::LoadUnit;
use corewise_model::measurement::Measurement;
use corewise_model::results::{
    Capacity, CapacityResult, CommandError, CommandResult, ErrorCode, Interval, LimitedBy, ResultDetails, SloCapacity,
};
use corewise_model::slo::{Clause, SloCondition};
use corewise_model::trial::{Trial, TrialPurpose};
use corewise_model::units::{Share, Span, readable_time};
use corewise_model::verdict::{GENERATOR_SATURATED, Verdict};
use corewise_stats::crossing::Crossing;

use super::evidence::{Evidence, Observation, Observations, PERSISTENT_TRIALS};
use super::lengths::TrialLengths;
use super::nearby::{NEAR_FACTOR, figures_at, near, share_at};
use super::opening::{self, first_guess};
use super::question::{CapacityQuestion, Level};
use super::{bounds, doubts, errors, estimate, search};
use crate::{diagnosis, probe};

pub fn build(question: &CapacityQuestion, history: &[Trial]) -> CommandResult {
    let lengths = TrialLengths { question, history };
    let slos = opening::slos(question, history).unwrap_or_default();
    let observations = Observations::of(history, &slos, question);
    let measured = slos.iter().filter(|_| !observations.kept.is_empty());
    let evidence: Vec<_> = measured.map(|slo| estimate::evaluate(slo, &observations)).collect();
    let objectives: Vec<_> = evidence.iter().map(|evidence| objective(evidence, &lengths)).collect();
    let results = || evidence.iter().zip(objectives.iter().map(|objective| objective.capacity));
    let doubts = doubts::all(&lengths, &observations, results());
    let without_capacity = results().find(|(_, capacity)| capacity.is_none());
    let error = probe::fatal_error(history).or_else(|| without_capacity.map(|(evidence, _)| unmet(evidence)));
    let details = objectives.first().map(|first| first.capacity).map(|capacity| {
        let took = Span::from_secs(lengths.spent());
        ResultDetails::Capacity(CapacityResult {
            capacity,
            objectives,
            trials: history.len(),
            took,
            measured: None,
            warm_up_seconds: None,
            speed: None,
        })
    });
    let too_early = "no trial has measured the server under a steady load; give it a larger --budget";
    let error = error.or_else(|| details.is_none().then(|| ErrorCode::GeneratorLimit.with_message(too_early)));
    CommandResult::new(details, doubts, error)
}

fn objective(evidence: &Evidence, lengths: &TrialLengths) -> SloCapacity {
    let capacity = capacity(evidence, lengths);
    let level = capacity.map(|capacity| capacity.interval.estimate_or_low());
    let at_capacity = level.and_then(|level| figures_at(level, evidence));
    let rate = at_capacity.as_ref().map(|at| at.requests_per_second);
    let capacity = capacity.map(|capacity| capacity.with_traffic(rate, lengths.question.scale.think_time));
    let bounded = capacity.is_none_or(|capacity| capacity.interval.high.is_some());
    // Errors also count against every percentile, but if they break even the lightest load they are the cause.
    let lightest = evidence.lightest(Verdict::Fail).filter(|_| capacity.is_none());
    let broken = lightest.and_then(|obs| obs.trial.measurement()).map(|measured| measured.broken(evidence.slo));
    let error_clause = broken.into_iter().flatten().find(|clause| matches!(clause.condition, SloCondition::Errors(_)));
    let error_clause = errors::at_any_load(evidence).map(|(clause, _)| clause).or(error_clause);
    let beyond = capacity.map_or(f64::INFINITY, |capacity| NEAR_FACTOR * capacity.interval.estimate_or_low());
    // Rare errors fail some trials and let heavier ones pass, so the failures below every pass count too.
    let beyond = evidence.highest_pass().map_or(beyond, |passed| passed.max(beyond));
    // The lightest failed trial is the one that ended the search, however far above the capacity it is.
    let beyond = evidence.above_passes(Verdict::Fail).reduce(f64::min).map_or(beyond, |failed| failed.max(beyond));
    let limiting_clause = error_clause.or(evidence.limit.map(|(clause, _)| clause)).filter(|_| bounded);
    let agrees_with_limit = |finding: &Finding| match capacity.map(|capacity| capacity.limited_by) {
        Some(LimitedBy::Server) => true,
        Some(LimitedBy::Generator) => finding.code == FindingCode::Generator,
        Some(LimitedBy::MaxRate) | None => false,
    };
    SloCapacity {
        slo: evidence.slo.clone(),
        capacity,
        limiting_clause: limiting_clause.map(Clause::to_string),
        server_cpu: level.and_then(|level| share_at(level, evidence, Measurement::server_cpu)),
        generator_cpu: level.and_then(|level| share_at(level, evidence, Measurement::generator_busy)),
        at_capacity,
        finding: level.and_then(|level| finding_at(level, evidence, capacity)).filter(agrees_with_limit),
        failures: errors::failures(beyond, evidence),
        curve: Vec::new(),
        curve_of: None,
        uncertainty: None,
    }
}

fn finding_at(level: Level, evidence: &Evidence, capacity: Option<Capacity>) -> Option<Finding> {
    diagnosis::top_finding(&near(level, evidence).iter().map(|obs| obs.trial).collect::<Vec<_>>(), capacity)
}

/// Whether the server was saturated at a load that passed: its CPUs were full there, and a closed loop, which generator
/// lag cannot spoil, filled them too and got little more throughput. An open loop alone fills them early, with
/// wake-ups.
fn is_exhausted(passed: Level, evidence: &Evidence, lengths: &TrialLengths) -> bool {
    let is_full = |trial: &Trial| trial.utilisation().is_some_and(|share| share > GENERATOR_SATURATED);
    let is_closed = |trial: &&Trial| trial.spec.purpose == TrialPurpose::Saturate && !trial.spec.load.is_paced();
    lengths.history.iter().find(is_closed).is_some_and(is_full)
        && first_guess(lengths) < NEAR_FACTOR * NEAR_FACTOR * passed
        && finding_at(passed, evidence, None).is_some_and(|finding| finding.code != FindingCode::Generator)
}

fn capacity(evidence: &Evidence, lengths: &TrialLengths) -> Option<Capacity> {
    let (passed, (_, crossing)) = (evidence.highest_pass()?, evidence.limit?);
    if errors::at_any_load(evidence).is_some() {
        return None;
    }
    let failed = evidence.with(Verdict::Fail).next().is_some();
    // Short trials pass between stalls even where no load can pass for long.
    let negligible = if evidence.stalls_dominate() { first_guess(lengths) / 4.0 } else { search::lightest(lengths) };
    let fails_there = evidence.with(Verdict::Fail).any(|obs| obs.level <= negligible);
    if fails_there && crossing.low == 0.0 && crossing.estimate < negligible {
        return None;
    }
    let next_failure = evidence.above_passes(Verdict::Fail).fold(f64::INFINITY, f64::min);
    let invalid = evidence.above_passes(Verdict::Invalid).filter(|&level| level < next_failure).count();
    let out_of_reach = invalid >= PERSISTENT_TRIALS
        && next_failure > NEAR_FACTOR * NEAR_FACTOR * passed
        && crossing.high > NEAR_FACTOR * passed;
    let proved = |obs: &Observation| {
        let achieved = obs.trial.measurement().map_or(0.0, |measured| measured.achieved().0);
        let served = obs.level.min(achieved / lengths.question.scale.requests_per_level);
        served / (1.0 + bounds::unnoticed_overload(obs.level, obs.periods))
    };
    // A curve through few requests can cross anywhere. The passes below every failure still prove a lower bound.
    let first_failure = evidence.lightest(Verdict::Fail).map_or(f64::INFINITY, |obs| obs.level);
    let clean = evidence.with(Verdict::Pass).filter(|obs| obs.level < first_failure).map(proved).reduce(f64::max);
    let proven_low = clean.or(evidence.with(Verdict::Pass).map(proved).reduce(f64::min)).unwrap_or_default();
    let low = if crossing.low > 0.0 { crossing.low } else { proven_low };
    let at_least = |level: Level| Interval { estimate: None, low: low.min(level), high: None };
    let (interval, limited_by) = if failed && crossing.high.is_finite() && !out_of_reach {
        let Crossing { estimate, low, high } = crossing;
        (Interval { estimate: Some(estimate), low, high: Some(high) }, LimitedBy::Server)
    } else if stopped_at_max_rate(low, evidence, lengths) {
        (at_least(passed), LimitedBy::MaxRate)
    } else if out_of_reach {
        let confirmed = evidence.with(Verdict::Pass).filter(|obs| obs.trial.spec.purpose == TrialPurpose::Confirm);
        let held = confirmed.map(|obs| obs.level).filter(|&level| level * NEAR_FACTOR > passed).reduce(f64::max);
        let limit = if is_exhausted(passed, evidence, lengths) { LimitedBy::Server } else { LimitedBy::Generator };
        (at_least(held.unwrap_or(passed)), limit)
    } else {
        // The budget ran out first, or the run was cut short.
        (at_least(evidence.with(Verdict::Pass).map(proved).fold(0.0, f64::max)), LimitedBy::Server)
    };
    let unit = lengths.question.scale.unit;
    // One user forms no queue that a short trial could miss.
    let is_one_proved = unit == LoadUnit::Users && clean.is_some() && interval.estimate.is_none();
    let interval = Interval { low: interval.low.max(f64::from(is_one_proved)), ..interval };
    // A lower bound of zero is no result.
    Some(Capacity::new(interval, unit, limited_by)).filter(|capacity| capacity.interval.estimate_or_low() > 0.0)
}

/// Whether `--max-rate` ended the search. An interrupted run may have tried that rate without having proved it.
fn stopped_at_max_rate(proved: Level, evidence: &Evidence, &TrialLengths { question, history }: &TrialLengths) -> bool {
    let top = question.highest_level();
    question.max_rate.is_some()
        && evidence.valid().any(|obs| obs.level >= top)
        && (proved >= search::MAX_RATE_PROVEN * top || search::next(question, history).is_none())
}

/// Why an SLO has no capacity.
fn unmet(evidence: &Evidence) -> CommandError {
    let slo = evidence.slo;
    if let Some((clause, share)) = errors::at_any_load(evidence) {
        let class = clause.class.as_ref().map_or(String::new(), |class| format!(" of class {class}"));
        let cause = format!("{share} of the requests{class} failed, under light loads as under heavy ones");
        return ErrorCode::NoLoadMeetsSlo.with_message(format!("no load meets {slo}: {cause}"));
    }
    let Some(lightest) = evidence.lightest(Verdict::Fail) else {
        return ErrorCode::GeneratorLimit.with_message(match evidence.highest_pass() {
            Some(_) => {
                "the trials were too short for this server to respond within them; give it a larger --budget".to_owned()
            }
            None => format!("every trial of {slo} was invalid because of the load generator's own lag or limits"),
        });
    };
    let observed = lightest.trial.measurement().map_or("the server crashed".to_owned(), |measured| {
        let broken: Vec<_> = measured.broken(slo).into_iter().map(|clause| describe_breach(clause, measured)).collect();
        if broken.is_empty() { "latency rose steadily".to_owned() } else { broken.join(" and ") }
    });
    ErrorCode::NoLoadMeetsSlo
        .with_message(format!("no load meets {slo}: even at {}, {observed}", lightest.trial.spec.load))
}

fn describe_breach(clause: &Clause, measured: &Measurement) -> String {
    let tally = measured.observed(clause.class.as_deref());
    let class = clause.class.as_ref().map_or(String::new(), |class| format!("{class}:"));
    if let SloCondition::Latency(statistic, limit) = clause.condition
        && let Some(value) = statistic.of(&tally).filter(|&value| value > limit.0)
    {
        return format!("{class}{statistic} was {}", readable_time(value));
    }
    let share = Share::of(tally.errors() as f64, tally.scheduled() as f64);
    format!("{class}errors were {share}: {}", measured.describe_errors())
}
