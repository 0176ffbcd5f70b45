//! The capacity question when things go wrong, and with histories that it did not choose.

use corewise_model::failure::{Failure, FailureCause};
use corewise_model::load::{Load, LoadScale, LoadUnit};
use corewise_model::results::{CommandError, CommandResult, ErrorCode, LimitedBy};
use corewise_model::slo::SloCondition;
use corewise_model::trial::{Trial, TrialOutcome, TrialPurpose, TrialSpec};
use corewise_model::units::{Rate, Span};
use corewise_model::verdict::Verdict;
use corewise_question::{CapacityQuestion, Lab, Question, ask};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::lab::{Generator, SimulatedLab, THINK_SECONDS, failed_with, server_failure};
use crate::server::{Pauses, Server};
use crate::{capacity, details, has_doubt, question};

fn lab() -> SimulatedLab {
    SimulatedLab::new(Server::exponential(2000.0), Generator::PERFECT, 1)
}

fn run(question: &CapacityQuestion, mut lab: SimulatedLab) -> (CommandResult, Vec<Trial>) {
    (ask(question, &mut lab, Vec::new()).unwrap(), lab.history)
}

fn run_with(inject: fn(usize, &TrialSpec) -> Option<TrialOutcome>) -> (CommandResult, Vec<Trial>) {
    let mut lab = lab();
    lab.inject = inject;
    run(&question("mean<5ms", 1), lab)
}

#[track_caller]
fn assert_problem(result: &CommandResult, code: ErrorCode, words: &str) {
    assert!(
        result.error.as_ref().is_some_and(|error| error.code == code && error.message.contains(words)),
        "{result:?}"
    );
}

#[track_caller]
fn assert_near(found: Option<f64>, truth: f64) {
    assert!(found.is_some_and(|found| (found / truth - 1.0).abs() < 0.06), "{found:?} for {truth}");
}

#[test]
fn a_probe_that_fails_ends_the_run_with_its_cause() {
    let (result, history) = run_with(|_, _| Some(failed_with(FailureCause::Refused)));
    assert_problem(&result, ErrorCode::Unreachable, "connection refused");
    assert_eq!((history.len(), result.details), (1, None));
    let (result, _) = run_with(|_, _| Some(failed_with(FailureCause::Status)));
    assert_problem(&result, ErrorCode::ProbeFailed, "a single request failed: unexpected status");
    let (result, _) = run_with(|_, _| Some(TrialOutcome::FailedToStart(server_failure("exit 1", "unknown directive"))));
    assert_problem(&result, ErrorCode::StackFailed, "unknown directive");
}

#[test]
fn a_server_that_goes_away_is_not_taken_for_a_slow_one() {
    let (result, history) = run_with(|index, _| (index >= 10).then(|| failed_with(FailureCause::Refused)));
    assert_problem(&result, ErrorCode::Unreachable, "connection refused");
    assert_eq!(history.len(), 12);
}

#[test]
fn a_crash_fails_its_load_and_shows_the_output() {
    let (result, _) = run_with(|_, spec| {
        let overloaded =
            matches!(spec.load, Load::Connections(_)) || matches!(spec.load, Load::Rate(rate) if rate.0 > 1200.0);
        overloaded.then(|| TrialOutcome::Crashed(server_failure("signal 11", "out of buffers")))
    });
    let interval = capacity(&result).interval;
    assert!(interval.low < 1200.0 && interval.high.is_some_and(|high| high < 1400.0), "{interval:?}");
    assert_near(interval.estimate, 1170.0);
    assert_eq!(details(&result).objectives[0].limiting_clause.as_deref(), Some("errors<0.1%"));
    assert_eq!(
        (result.doubts[0].code.as_str(), result.doubts[0].output.as_deref()),
        ("server_crashed", Some("out of buffers"))
    );
}

#[test]
fn a_restart_that_fails_keeps_what_was_found() {
    let (result, _) = run_with(|index, _| match index {
        ..12 => None,
        12 => Some(TrialOutcome::Crashed(server_failure("signal 9", ""))),
        _ => Some(TrialOutcome::FailedToStart(server_failure("exit 1", "address in use"))),
    });
    assert_problem(&result, ErrorCode::StackFailed, "address in use");
    assert!(capacity(&result).interval.low < 1800.0);
}

#[test]
fn lost_trials_are_run_again_unless_all_are_lost() {
    let (result, _) =
        run_with(|index, _| (index % 4 == 0).then(|| TrialOutcome::Lost(server_failure("agent ended", ""))));
    assert_near(capacity(&result).interval.estimate, 1800.0);
    let (result, history) = run_with(|_, _| Some(TrialOutcome::Lost(server_failure("agent ended", ""))));
    assert_problem(&result, ErrorCode::Internal, "agent ended");
    assert_eq!(history.len(), 3);
}

#[test]
fn an_slo_that_no_load_meets_ends_early_and_spoils_no_other() {
    let (result, _) = run(&question("p99<100us", 1), lab());
    assert_problem(&result, ErrorCode::NoLoadMeetsSlo, "requests/s, p99 was ");
    assert!(details(&result).capacity.is_none() && details(&result).took < Span::from_millis(10_000));
    let (result, _) = run(&question("p99<100us mean<5ms", 1), lab());
    assert_near(details(&result).objectives[1].capacity.unwrap().interval.estimate, 1800.0);
}

#[test]
fn a_generator_that_spoils_every_trial_gives_no_capacity() {
    let generator = Generator { pauses: Pauses::Every { period: 0.1, length: 0.05 }, ..Generator::PERFECT };
    let (result, _) = run(&question("mean<5ms", 1), SimulatedLab::new(Server::exponential(200_000.0), generator, 1));
    assert_problem(&result, ErrorCode::GeneratorLimit, "generator");
    assert!(details(&result).capacity.is_none() && has_doubt(&result, "generator_lag"));
}

#[test]
fn each_slo_gets_its_own_capacity_from_its_tightest_clause() {
    let (result, _) = run(&question("mean<1ms,p99<50ms p99<10ms,mean<20ms", 1), lab());
    for (objective, (truth, clause)) in
        details(&result).objectives.iter().zip([(1000.0, "mean<1ms"), (1539.5, "p99<10ms")])
    {
        assert_near(objective.capacity.unwrap().interval.estimate, truth);
        assert_eq!(objective.limiting_clause.as_deref(), Some(clause));
    }
}

#[test]
fn a_relative_limit_is_resolved_once_and_not_by_a_stalled_trial() {
    let question = question("mean<5x", 1);
    let server = Server { pauses: Pauses::Once { at: 1.8, length: 0.2 }, ..Server::exponential(2000.0) };
    let (result, history) = run(&question, SimulatedLab::new(server, Generator::PERFECT, 1));
    assert_eq!((history[3].spec.purpose, question.slos(&history[..3])), (TrialPurpose::Light, None));
    assert_eq!(question.slos(&history[..4]), Some(vec![details(&result).objectives[0].slo.clone()]));
    // Five times the mean at a tenth of the service rate.
    assert_near(capacity(&result).interval.estimate, 2000.0 - 1800.0 / 5.0);
}

#[test]
fn the_users_warmup_comes_before_anything_is_measured() {
    let warmup = Span::from_millis(8000);
    let (result, history) = run(&CapacityQuestion { warmup: Some(warmup), ..question("mean<5ms", 1) }, lab());
    assert_eq!(history.iter().position(|trial| trial.spec.warmup == warmup), Some(1));
    assert!(details(&result).took <= Span::from_millis(45_000));
}

#[test]
fn any_part_of_a_history_can_be_concluded_and_resumed() {
    let question = question("mean<5ms", 1);
    let (result, history) = run(&question, lab());
    for (done, trial) in history.iter().enumerate() {
        assert_eq!(question.next(&history[..done]), Some(trial.spec.clone()));
        let so_far = question.conclude(&history[..done]);
        assert!(if done < 3 { so_far.error.is_some() } else { capacity(&so_far).interval.low < 1800.0 });
    }
    assert_eq!((question.next(&history), question.conclude(&history)), (None, result));
}

#[test]
fn a_run_that_is_cut_short_blames_max_rate_only_once_it_has_proved_that_rate() {
    let question = CapacityQuestion { max_rate: Some(Rate(200.0)), ..question("p99<20ms", 1) };
    let (result, history) = run(&question, lab());
    assert_eq!(capacity(&result).limited_by, LimitedBy::MaxRate);
    let tried = history.iter().skip(3).position(|trial| trial.spec.load == Load::Rate(Rate(200.0))).unwrap() + 4;
    let so_far = Vec::from_iter((tried..history.len()).map(|done| capacity(&question.conclude(&history[..done]))));
    assert!(so_far[0].interval.low < 199.0, "{so_far:?}");
    assert!(so_far.iter().all(|it| it.limited_by == LimitedBy::Server || it.interval.low > 199.0), "{so_far:?}");
}

#[test]
fn a_larger_budget_narrows_the_interval_of_a_finished_run_in_any_order() {
    let (first, mut history) = run(&question("mean<5ms", 1), lab());
    history.reverse();
    let longer = CapacityQuestion { budget: Span::from_millis(300_000), ..question("mean<5ms", 2) };
    let second = ask(&longer, &mut lab(), history).unwrap();
    let [before, after] =
        [&first, &second].map(|result| capacity(result).interval).map(|found| found.high.unwrap() - found.low);
    assert!(after < 0.6 * before && details(&second).took <= longer.budget, "{before} {after}");
}

#[test]
fn short_trials_prove_no_rate_that_the_server_never_delivered() {
    for seed in 0..300 {
        let budget = Span::from_millis(8000);
        let question = CapacityQuestion { budget, ..question("p90<200ms", seed) };
        let mut lab = SimulatedLab::new(Server::steady(100.0), Generator::PERFECT, seed);
        let found = capacity(&ask(&question, &mut lab, Vec::new()).unwrap());
        assert!(found.interval.low < 101.0, "seed {seed}: {found:?}");
    }
}

/// A server that fails this share of its requests at random, whatever the load.
struct Flaky(SimulatedLab, f64);

impl Lab for Flaky {
    fn run(&mut self, spec: &TrialSpec) -> Result<Trial, CommandError> {
        let (mut trial, mut random) = (self.0.run(spec)?, Pcg64Mcg::seed_from_u64(spec.seed));
        if let (TrialOutcome::Measured(measured), true) = (&mut trial.outcome, spec.purpose != TrialPurpose::Probe) {
            let failed = (0..measured.scheduled()).filter(|_| random.random_bool(self.1)).count() as u64;
            let class = &mut measured.classes[0];
            (class.observed.failed, class.lag_corrected.failed) = (failed, failed);
            let (class, example) = (class.name.clone(), "GET /".to_owned());
            let failure = Failure { class, cause: FailureCause::Status, status: Some(500), count: failed, example };
            measured.failures.extend((failed > 0).then_some(failure));
        }
        Ok(trial)
    }
}

#[test]
fn failures_that_the_slo_allows_are_still_doubted() {
    let has_it = |share| {
        let result = ask(&question("mean<5ms,errors<10%", 1), &mut Flaky(lab(), share), Vec::new()).unwrap();
        has_doubt(&result, "requests_failed")
    };
    assert_eq!([has_it(0.0), has_it(0.01)], [false, true]);
}

#[test]
fn errors_at_any_load_are_reported_and_a_capacity_is_never_zero() {
    let users = LoadScale {
        unit: LoadUnit::Users,
        requests_per_level: 1.0 / THINK_SECONDS,
        think_cycle: Span::from_secs(THINK_SECONDS),
        think_time: None,
    };
    for (seed, scale) in (0..40).zip([users, LoadScale::REQUESTS].into_iter().cycle()) {
        let question = CapacityQuestion { scale, budget: Span::from_secs(200.0), ..question("p95<3s", seed) };
        let mut lab = Flaky(SimulatedLab::new(Server::steady(8.0), Generator::PERFECT, seed), 0.08);
        let result = ask(&question, &mut lab, Vec::new()).unwrap();
        let objective = &details(&result).objectives[0];
        assert_eq!(objective.failures[0].status, Some(500), "{seed}");
        assert!(objective.capacity.is_none_or(|capacity| capacity.interval.estimate_or_low() > 0.0), "{seed}");
        assert_eq!(objective.capacity.is_none(), result.error.is_some(), "{seed}");
    }
}

#[test]
fn rare_errors_that_fail_any_trial_are_in_the_result() {
    let mut with_failed_trials = 0;
    for seed in 0..40 {
        let question = CapacityQuestion {
            max_rate: Some(Rate(400.0)),
            budget: Span::from_secs(8.0),
            ..question("p90<200ms", seed)
        };
        let mut lab = Flaky(SimulatedLab::new(Server::steady(5000.0), Generator::PERFECT, seed), 0.005);
        let mut history = Vec::new();
        while let Some(spec) = question.next(&history) {
            history.push(lab.run(&spec).unwrap());
        }
        let result = question.conclude(&history);
        let objective = &details(&result).objectives[0];
        let is_judged = |trial: &&Trial| matches!(trial.spec.load, Load::Rate(_));
        if history.iter().filter(is_judged).any(|trial| trial.verdict(&objective.slo) == Verdict::Fail) {
            with_failed_trials += 1;
            assert!(!objective.failures.is_empty(), "{seed}");
        }
    }
    assert!(with_failed_trials > 20);
}

#[test]
fn a_trial_whose_queue_grew_has_failed_wherever_it_is_shown() {
    let spec = |purpose| TrialSpec::new(purpose, Load::Rate(Rate(2400.0)), Span::default(), Span::from_secs(3.0), 1);
    let verdict = |purpose| lab().run(&spec(purpose)).unwrap().verdict(&"mean<4s".parse().unwrap());
    assert_eq!([TrialPurpose::Search, TrialPurpose::Given].map(verdict), [Verdict::Fail, Verdict::Pass]);
}

/// The first N light trials meet a server that is ten times too slow for them.
struct Overloaded(SimulatedLab, usize);

impl Lab for Overloaded {
    fn run(&mut self, spec: &TrialSpec) -> Result<Trial, CommandError> {
        let is_overloaded = spec.purpose == TrialPurpose::Light && self.1 > 0;
        self.1 -= usize::from(is_overloaded);
        self.0.server.rate = if is_overloaded { spec.load.level().unwrap().0 / 10.0 } else { 2000.0 };
        self.0.run(spec)
    }
}

#[test]
fn a_relative_limit_never_comes_from_a_trial_that_was_not_light() {
    for overloaded in [1, 3] {
        let result = ask(&question("mean<5x", 1), &mut Overloaded(lab(), overloaded), Vec::new()).unwrap();
        let SloCondition::Latency(_, limit) = details(&result).objectives[0].slo.clauses[0].condition else { panic!() };
        assert!(limit < Span::from_millis(15), "{limit}");
    }
}
