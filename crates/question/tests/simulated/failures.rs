//! The capacity question when things go wrong, and with histories that it did not choose.

use corewise_model::failure::FailureCause;
use corewise_model::load::{Load, LoadScale};
use corewise_model::results::{CommandError, CommandResult, ErrorCode, LimitedBy};
use corewise_model::slo::SloCondition;
use corewise_model::trial::{Trial, TrialOutcome, TrialPurpose, TrialSpec, total_time};
use corewise_model::units::{Rate, Span};
use corewise_model::verdict::Verdict;
use corewise_question::{CapacityQuestion, Lab, Question, ask};

use crate::generator::Generator;
use crate::lab::{SimulatedLab, failed_with, server_failure};
use crate::server::{Pauses, Server};
use crate::{capacity, covers, details, has_doubt, rounds, users};

/// It carries 900 requests a second within `mean<10ms`.
const SERVER: Server = Server::exponential(1000.0);

fn question(slos: &str, seed: u64) -> CapacityQuestion {
    crate::question(slos, 45.0, seed)
}

fn lab_of(server: Server, seed: u64) -> SimulatedLab {
    SimulatedLab::new(server, Generator::PERFECT, seed)
}

fn lab() -> SimulatedLab {
    lab_of(SERVER, 1)
}

fn run_with(inject: fn(usize, &TrialSpec) -> Option<TrialOutcome>) -> (CommandResult, Vec<Trial>) {
    let mut lab = lab();
    lab.inject = inject;
    lab.ask(&question("mean<10ms", 1))
}

#[track_caller]
fn assert_problem(result: &CommandResult, code: ErrorCode, words: &str) {
    assert!(
        result.error.as_ref().is_some_and(|error| error.code == code && error.message.contains(words)),
        "{:?}",
        result.error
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
            matches!(spec.load, Load::Connections(_)) || matches!(spec.load, Load::Rate(rate) if rate.0 > 600.0);
        overloaded.then(|| TrialOutcome::Crashed(server_failure("signal 11", "out of buffers")))
    });
    let interval = capacity(&result).interval;
    assert!(interval.low < 600.0 && interval.high.is_some_and(|high| high < 700.0), "{interval:?}");
    assert_near(interval.estimate, 585.0);
    assert_eq!(details(&result).objectives[0].limiting_clause.as_deref(), Some("errors<0.1%"));
    assert_eq!(
        (result.doubts[0].code.as_str(), result.doubts[0].output.as_deref()),
        ("server_crashed", Some("out of buffers"))
    );
}

#[test]
fn a_restart_that_fails_keeps_what_was_found() {
    let (result, _) = run_with(|index, _| match index {
        ..20 => None,
        20 => Some(TrialOutcome::Crashed(server_failure("signal 9", ""))),
        _ => Some(TrialOutcome::FailedToStart(server_failure("exit 1", "address in use"))),
    });
    assert_problem(&result, ErrorCode::StackFailed, "address in use");
    assert!(capacity(&result).interval.low < 900.0);
}

#[test]
fn lost_trials_are_run_again_unless_all_are_lost() {
    let (result, _) =
        run_with(|index, _| (index % 4 == 0).then(|| TrialOutcome::Lost(server_failure("agent ended", ""))));
    // Each loss costs a start and a warm-up, so little time is left to measure.
    assert!(
        covers(capacity(&result).interval, 900.0) && details(&result).took.as_secs() < 50,
        "{:?}",
        capacity(&result)
    );
    let (result, _) =
        run_with(|index, _| (index % 12 == 0).then(|| TrialOutcome::Lost(server_failure("agent ended", ""))));
    assert_near(capacity(&result).interval.estimate, 900.0);
    let (result, history) = run_with(|_, _| Some(TrialOutcome::Lost(server_failure("agent ended", ""))));
    assert_problem(&result, ErrorCode::Internal, "agent ended");
    assert_eq!(history.len(), 3);
}

#[test]
fn an_slo_that_no_load_meets_ends_early_and_spoils_no_other() {
    let (result, _) = lab().ask(&question("p99<200us", 1));
    assert_problem(&result, ErrorCode::NoLoadMeetsSlo, "requests/s, p99 was ");
    assert!(details(&result).capacity.is_none() && details(&result).took.as_secs() < 20, "{}", details(&result).took);
    let (result, _) = lab().ask(&question("p99<200us mean<10ms", 1));
    assert_near(details(&result).objectives[1].capacity.unwrap().interval.estimate, 900.0);
}

#[test]
fn a_generator_that_spoils_every_trial_gives_no_capacity() {
    let generator =
        Generator { pauses: Pauses::Every { period: 0.1, length: 0.05 }, max_rate: 1000.0, ..Generator::PERFECT };
    let question = CapacityQuestion { max_rate: Some(Rate(1000.0)), ..question("mean<5ms", 1) };
    let (result, _) = SimulatedLab::new(Server::exponential(200_000.0), generator, 1).ask(&question);
    assert_problem(&result, ErrorCode::GeneratorLimit, "generator");
    assert!(details(&result).capacity.is_none() && has_doubt(&result, "generator_lag"));
}

#[test]
fn each_slo_gets_its_own_capacity_from_its_tightest_clause() {
    let (result, _) = lab().ask(&question("mean<2ms,p99<100ms p99<20ms,mean<40ms", 1));
    for (objective, (truth, clause)) in
        details(&result).objectives.iter().zip([(500.0, "mean<2ms"), (769.7, "p99<20ms")])
    {
        assert_near(objective.capacity.unwrap().interval.estimate, truth);
        assert_eq!(objective.limiting_clause.as_deref(), Some(clause));
    }
}

#[test]
fn a_relative_limit_is_resolved_once_and_not_by_a_stalled_trial() {
    let question = question("mean<5x", 1);
    let (_, history) = lab().ask(&question);
    let light = history.iter().position(|trial| trial.spec.purpose == TrialPurpose::Light).unwrap();
    let pauses = Pauses::Once { at: total_time(&history[..light]).as_secs_f64() + 0.5, length: 0.4 };
    let (result, history) = lab_of(Server { pauses, ..SERVER }, 1).ask(&question);
    assert_eq!((history[light + 1].spec.purpose, question.slos(&history[..=light])), (TrialPurpose::Light, None));
    assert_eq!(question.slos(&history[..light + 2]), Some(vec![details(&result).objectives[0].slo.clone()]));
    // Five times the mean at a tenth of the service rate.
    assert_near(capacity(&result).interval.estimate, 1000.0 - 900.0 / 5.0);
}

#[test]
fn a_relative_limit_on_a_class_that_never_occurs_does_not_prolong_the_run() {
    let (result, history) = lab().ask(&question("rare:mean<5x", 1));
    assert!(result.error.is_some() && total_time(&history).as_secs() < 60, "{result:?}");
}

#[test]
fn the_users_warmup_comes_before_anything_is_measured() {
    let (result, history) =
        lab().ask(&CapacityQuestion { warmup: Some(Span::from_secs(8.0)), ..question("mean<10ms", 1) });
    let steps = history[1..].iter().take_while(|trial| trial.spec.purpose == TrialPurpose::WarmUp);
    assert!((7.95..8.5).contains(&steps.map(|trial| trial.measurement().unwrap().duration.as_secs_f64()).sum::<f64>()));
    assert!(details(&result).took.as_secs_f64() < 45.5);
}

#[test]
fn any_part_of_a_history_can_be_concluded_and_resumed() {
    let question = question("mean<10ms", 1);
    let (result, history) = lab().ask(&question);
    for (before, round) in rounds(&history) {
        assert_eq!(question.next(before), round);
        let so_far = question.conclude(before);
        let passes = before
            .iter()
            .filter(|it| it.spec.load.is_paced() && it.verdict(&details(&result).objectives[0].slo) == Verdict::Pass);
        assert_eq!(so_far.error.is_some(), passes.count() == 0, "after {}: {:?}", before.len(), so_far.error);
        assert!(so_far.error.is_some() || capacity(&so_far).interval.low < 900.0, "after {}", before.len());
    }
    assert_eq!((question.next(&history), question.conclude(&history)), (Vec::new(), result));
}

#[test]
fn a_run_that_is_cut_short_blames_max_rate_only_once_it_has_proved_that_rate() {
    let question = CapacityQuestion { max_rate: Some(Rate(200.0)), ..question("p99<20ms", 1) };
    let (result, history) =
        SimulatedLab::new(SERVER, Generator { max_rate: 200.0, ..Generator::PERFECT }, 1).ask(&question);
    assert_eq!(capacity(&result).limited_by, LimitedBy::MaxRate);
    let so_far = (0..history.len()).map(|done| question.conclude(&history[..done])).filter(|it| it.error.is_none());
    let so_far: Vec<_> = so_far.map(|result| capacity(&result)).collect();
    assert!(so_far[0].interval.low < 199.0, "{so_far:?}");
    assert!(so_far.iter().all(|it| it.limited_by == LimitedBy::Server || it.interval.low > 199.0), "{so_far:?}");
}

#[test]
fn a_larger_budget_narrows_the_interval_of_a_finished_run() {
    let (first, mut history) = lab().ask(&question("mean<10ms", 1));
    let second = ask(&crate::question("mean<10ms", 400.0, 2), &mut lab_of(SERVER, 2), &mut history);
    let [before, after] = [&first, &second].map(|result| capacity(result).interval).map(|it| it.high.unwrap() - it.low);
    assert!(after < 0.7 * before && details(&second).took.as_secs() < 402, "{before} {after}");
}

/// A trial as a version without replicates and flows stored it. That had no trials for warming up.
fn as_older(mut trial: Trial) -> Option<Trial> {
    trial.spec = TrialSpec { flow: None, round: None, replicate: None, ..trial.spec };
    if let TrialOutcome::Measured(measured) = &mut trial.outcome {
        measured.flow = None;
    }
    (trial.spec.purpose != TrialPurpose::WarmUp).then_some(trial)
}

#[test]
fn a_resumed_search_warms_its_server_again_and_counts_its_earlier_trials() {
    // It reaches its full speed after 2 s under saturation.
    let (server, question) = (Server { warm_up: 1000.0, ..SERVER }, crate::question("mean<10ms", 90.0, 1));
    let (_, whole) = lab_of(server, 1).ask(&question);
    let earlier = &whole[..whole.len() - 15];
    let open_seconds = |trials: &[Trial]| total_time(trials.iter().filter(|it| it.spec.load.is_paced())).as_secs_f64();
    for mut history in [earlier.to_vec(), earlier.iter().cloned().filter_map(as_older).collect()] {
        let done = history.len();
        let result = ask(&question, &mut lab_of(server, 2), &mut history);
        let (before, after) = history.split_at(done);
        let warm = 1 + after[1..].iter().take_while(|trial| trial.spec.purpose == TrialPurpose::WarmUp).count();
        let (warming, loaded) = (total_time(&after[..warm]).as_secs_f64(), open_seconds(&after[warm..]));
        assert!(warming > 1.75 && loaded > 5.0, "{warming} {loaded}");
        let found = details(&result);
        assert!(covers(capacity(&result).interval, 900.0) && found.took.as_secs() < 92, "{:?}", found.capacity);
        assert_near(capacity(&result).interval.estimate, 900.0);
        assert!(found.measured.unwrap().as_secs_f64() > 0.7 * open_seconds(before) + open_seconds(&after[warm..]));
        assert!(!has_doubt(&result, "not_warmed_up"));
    }
}

#[test]
fn short_trials_prove_no_rate_that_the_server_never_delivered() {
    for seed in 0..40 {
        let found = capacity(&lab_of(Server::steady(100.0), seed).ask(&crate::question("p90<200ms", 8.0, seed)).0);
        assert!(found.interval.low < 101.0, "seed {seed}: {found:?}");
    }
}

#[test]
fn failures_that_the_slo_allows_are_still_doubted() {
    let result = |failures| lab_of(Server { failures, ..SERVER }, 1).ask(&question("mean<10ms,errors<10%", 1)).0;
    assert_eq!([0.0, 0.01].map(|share| has_doubt(&result(share), "requests_failed")), [false, true]);
}

#[test]
fn errors_at_any_load_are_reported_and_a_capacity_is_never_zero() {
    for (seed, scale) in (0..12).zip([users(Generator::PERFECT.think), LoadScale::REQUESTS].into_iter().cycle()) {
        let question = CapacityQuestion { scale, ..crate::question("p95<3s", 200.0, seed) };
        let (result, _) = lab_of(Server { failures: 0.08, ..Server::steady(8.0) }, seed).ask(&question);
        if result.error.as_ref().is_some_and(|error| error.code == ErrorCode::ProbeFailed) {
            continue;
        }
        let objective = &details(&result).objectives[0];
        assert_eq!(objective.failures[0].status, Some(500), "{seed}");
        assert!(objective.capacity.is_none_or(|capacity| capacity.interval.estimate_or_low() > 0.0), "{seed}");
        assert_eq!(objective.capacity.is_none(), result.error.is_some(), "{seed}");
    }
}

#[test]
fn rare_errors_that_fail_any_trial_are_in_the_result() {
    let mut with_failed_trials = 0;
    for seed in 0..6 {
        let question = CapacityQuestion { max_rate: Some(Rate(400.0)), ..crate::question("p90<200ms", 8.0, seed) };
        let (result, history) = lab_of(Server { failures: 0.005, ..Server::steady(1000.0) }, seed).ask(&question);
        let objective = &details(&result).objectives[0];
        if history.iter().any(|trial| trial.spec.load.is_paced() && trial.verdict(&objective.slo) == Verdict::Fail) {
            with_failed_trials += 1;
            assert!(!objective.failures.is_empty(), "{seed}");
        }
    }
    assert!(with_failed_trials > 3);
}

#[test]
fn a_trial_whose_queue_grew_has_failed_wherever_it_is_shown() {
    let spec = |purpose| TrialSpec::new(purpose, Load::Rate(Rate(1200.0)), Span::default(), Span::from_secs(3.0), 1);
    let verdict = |purpose| lab().run_one(spec(purpose)).verdict(&"mean<4s".parse().unwrap());
    assert_eq!([TrialPurpose::Search, TrialPurpose::Given].map(verdict), [Verdict::Fail, Verdict::Pass]);
}

/// The first N light trials meet a server that is ten times too slow for them.
struct Overloaded(SimulatedLab, usize);

impl Lab for Overloaded {
    fn run(&mut self, round: &[TrialSpec], history: &[Trial]) -> Result<Vec<Trial>, CommandError> {
        if round[0].purpose != TrialPurpose::Light || self.1 == 0 {
            return self.0.run(round, history);
        }
        self.1 -= 1;
        let mut slow = lab_of(Server::exponential(round[0].load.level().unwrap().0 / 10.0), 1);
        Ok(vec![Trial { plan: None, ..slow.run_one(round[0].clone()) }])
    }
}

#[test]
fn a_relative_limit_never_comes_from_a_trial_that_was_not_light() {
    for overloaded in [1, 3] {
        let result = ask(&question("mean<5x", 1), &mut Overloaded(lab(), overloaded), &mut Vec::new());
        let SloCondition::Latency(_, limit) = details(&result).objectives[0].slo.clauses[0].condition else { panic!() };
        assert!(limit < Span::from_millis(30), "{limit}");
    }
}
