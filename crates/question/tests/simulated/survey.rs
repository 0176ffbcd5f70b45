//! The survey, on a server whose capacity is known for each size and setting.

use corewise_model::deployment::Deployment;
use corewise_model::load::LoadScale;
use corewise_model::results::host::HostCheckResult;
use corewise_model::results::survey::{StageStatus, SurveyResult};
use corewise_model::results::{CommandResult, ErrorCode, ResultDetails};
use corewise_model::run::{RunMetadata, StoredRun};
use corewise_model::trial::{SurveyStage, Trial, TrialOutcome, TrialPurpose, TrialSpec};
use corewise_model::units::{Count, Span};
use corewise_question::survey::{SurveyQuestion, as_capacity, explained};
use corewise_question::tune::{Case, Knob};
use corewise_question::{Question, ask};

use crate::lab::{SimulatedLab, server_failure};
use crate::server::Server;
use crate::{advised_budget, rounds};

use StageStatus::{Done, Failed, Skipped, Unfinished};

/// One queue that serves 500 requests a second for each core, and half as much again with `workers=2`.
fn machine(seed: u64) -> SimulatedLab {
    let server = |deployment: &Deployment| {
        let is_tuned = deployment.settings.get("workers").is_some_and(|workers| workers == "2");
        Some(Server::exponential(f64::from(deployment.cores?.0) * if is_tuned { 750.0 } else { 500.0 }))
    };
    SimulatedLab::of(server, seed)
}

fn on(cores: u32) -> Deployment {
    Deployment { cores: Some(Count(cores)), ..Deployment::default() }
}

/// Of 2 cores, which carry 950 requests a second within `mean<20ms`.
fn survey(slo: &str, seconds: f64, seed: u64) -> SurveyQuestion {
    let values = ["1", "2", "3"].map(str::to_owned).into();
    let knob =
        Knob { key: "workers".to_owned(), values, baseline: Some("1".to_owned()), preferred: None, is_explicit: false };
    SurveyQuestion {
        search: crate::question(slo, seconds, seed),
        deployment: on(2),
        preset: None,
        sizes: Ok([1, 2, 4].map(on).into()),
        passes: Vec::new(),
        class_shares: Default::default(),
        case: Ok(Case { values: Default::default(), baseline: on(2), scale: LoadScale::REQUESTS, knobs: vec![knob] }),
        host: HostCheckResult { checks: Vec::new() },
    }
}

fn run(
    question: &SurveyQuestion,
    inject: fn(usize, &TrialSpec) -> Option<TrialOutcome>,
) -> (CommandResult, Vec<Trial>) {
    let mut lab = machine(question.search.seed);
    lab.inject = inject;
    lab.ask(question)
}

fn found(result: &CommandResult) -> &SurveyResult {
    match &result.details {
        Some(ResultDetails::Survey(found)) => found,
        _ => panic!("no details in {result:?}"),
    }
}

fn statuses(result: &CommandResult) -> Vec<StageStatus> {
    found(result).stages.iter().map(|account| account.status).collect()
}

#[test]
fn all_stages_finish_within_the_budget() {
    for seed in 0..2 {
        let question = survey("mean<20ms", 240.0, seed);
        let (result, history) = run(&question, |_, _| None);
        let found = found(&result);
        assert_eq!((statuses(&result), &result.error), (vec![Done; 4], &None));
        assert!((200.0..=240.0).contains(&found.search.took.as_secs_f64()), "{}", found.search.took);
        for account in &found.stages {
            let planned = question.plan(&[]).time(account.stage).unwrap();
            assert!((0.6..1.2).contains(&(account.took.as_secs_f64() / planned)), "{account:?} of {planned} s");
        }

        let capacity = found.search.capacity.unwrap();
        assert!((capacity.interval.estimate_or_low() / 950.0 - 1.0).abs() < 0.06, "{capacity:?}");
        let explanation = found.explain.as_ref().unwrap();
        assert_eq!(explanation.points[1].capacity, Some(capacity));
        assert!((found.points[1].capacity.unwrap().interval.estimate_or_low() / 950.0 - 1.0).abs() < 0.06);
        assert_eq!(explanation.points[0].capacity, found.points[0].capacity);
        assert!((found.points[2].speedup.unwrap().estimate_or_low() / (1950.0 / 450.0) - 1.0).abs() < 0.15);
        assert_eq!(found.best.as_ref().unwrap().settings["workers"], "2");
        assert!((found.ratio.unwrap().estimate_or_low() / (1450.0 / 950.0) - 1.0).abs() < 0.1);

        for point in &explanation.points {
            let spec = &history[point.trial - 1].spec;
            assert_eq!((spec.purpose, &spec.deployment), (TrialPurpose::Inspect, &point.deployment));
        }
        for steady in &found.scale.as_ref().unwrap().steady {
            let spec = &history[steady.trial - 1].spec;
            assert_eq!((spec.purpose, spec.deployment.cores), (TrialPurpose::Steady, Some(steady.cores)));
        }
    }
}

#[test]
fn a_survey_resumes_at_any_round() {
    let question = survey("mean<5x", 40.0, 7);
    let (result, history) = run(&question, |_, _| None);
    for (before, round) in rounds(&history) {
        assert_eq!(question.next(before), round, "after {} trials", before.len());
    }
    assert_eq!((question.next(&history), &question.conclude(&history)), (Vec::new(), &result));

    let sweep = history.iter().position(|trial| trial.spec.stage == Some(SurveyStage::Scale)).unwrap();
    assert_eq!(statuses(&question.conclude(&history[..sweep + 6])), [Done, Unfinished, Unfinished, Unfinished]);
    let found = found(&result);
    let slo = &found.search.objectives[0].slo;
    assert_eq!([&found.scale.as_ref().unwrap().objectives[0].slo, &found.tune.as_ref().unwrap().slo], [slo; 2]);
}

#[test]
fn a_small_budget_skips_stages_and_names_one_that_adds_them() {
    let question = survey("mean<20ms", 14.0, 1);
    let (result, mut history) = run(&question, |_, _| None);
    assert_eq!(statuses(&result), [Done, Done, Done, Skipped]);
    assert_eq!(statuses(&run(&survey("mean<20ms", 2.0, 1), |_, _| None).0), [Done, Skipped, Skipped, Skipped]);
    assert!(found(&result).search.took.as_secs_f64() < 1.15 * 14.0, "{:?}", found(&result).stages);

    let reason = found(&result).stages[3].reason.clone().unwrap();
    let needed: Span = reason.split(' ').find_map(|word| word.parse().ok()).unwrap();
    assert!(survey("mean<20ms", needed.as_secs_f64(), 1).plan(&[]).time(SurveyStage::Tune).is_ok(), "{reason}");
    let added = ask(&survey("mean<20ms", 60.0, 1), &mut machine(1), &mut history);
    assert_eq!(statuses(&added), [Done; 4]);
    assert!(found(&added).stages[0].trials > found(&result).stages[0].trials);
    assert!(found(&added).search.took.as_secs_f64() <= 60.0);
}

#[test]
fn impossible_stages_leave_their_time_to_the_capacity_search() {
    let fixed =
        SurveyQuestion { sizes: Err("a".to_owned()), case: Err("b".to_owned()), ..survey("mean<20ms", 30.0, 2) };
    let (result, _) = run(&fixed, |_, _| None);
    let stages = &found(&result).stages;
    assert_eq!(statuses(&result), [Done, Skipped, Done, Skipped]);
    assert_eq!([stages[1].reason.as_deref(), stages[3].reason.as_deref()], [Some("a"), Some("b")]);
    assert!(stages[0].took.as_secs_f64() > 22.0);
}

#[test]
fn a_stage_that_fails_does_not_lose_the_others() {
    let (result, _) = run(&survey("mean<20ms", 40.0, 3), |_, spec| {
        (spec.deployment == on(1)).then(|| TrialOutcome::FailedToStart(server_failure("it needs two", "")))
    });
    assert_eq!((statuses(&result), &result.error), (vec![Done, Failed, Done, Done], &None));
    let found = found(&result);
    assert_eq!(found.stages[1].reason.as_deref(), Some("with 1 core, the server did not start: it needs two"));
    assert_eq!(found.explain.as_ref().unwrap().points.len(), 1);
}

#[test]
fn no_server_or_a_broken_lab_ends_the_survey_there() {
    let question = survey("mean<20ms", 40.0, 4);
    let (result, history) = run(&question, |_, _| Some(TrialOutcome::FailedToStart(server_failure("no", ""))));
    assert_eq!((result.error.unwrap().code, history.len()), (ErrorCode::StackFailed, 1));

    let (result, history) = run(&question, |_, spec| {
        (spec.purpose == TrialPurpose::Inspect).then(|| TrialOutcome::Lost(server_failure("killed", "")))
    });
    assert_eq!(statuses(&result), [Done, Done, Unfinished, Unfinished]);
    assert_eq!(result.error.unwrap().code, ErrorCode::Internal);
    assert_eq!(history.iter().filter(|trial| trial.spec.purpose == TrialPurpose::Inspect).count(), 3);
}

#[test]
fn an_slo_that_only_another_deployment_meets_is_tuned_for() {
    // A request takes 1 ms, and 0.67 ms with the better setting.
    let (result, _) = run(&survey("mean<0.85ms", 120.0, 5), |_, _| None);
    assert_eq!(result.error.as_ref().unwrap().code, ErrorCode::NoLoadMeetsSlo);
    assert_eq!(found(&result).best.as_ref().unwrap().settings["workers"], "2");
}

#[test]
fn a_remedy_names_a_budget_for_the_whole_survey() {
    let mut lab = SimulatedLab::of(|_| Some(Server::exponential(30.0)), 6);
    let (result, _) = lab.ask(&survey("p95<300ms", 100.0, 6));
    // The search asks for twice its time at least, and has under a third of the budget.
    assert!(advised_budget(&result, "wide_interval") >= 200.0, "{:?}", result.doubts);
    assert!(result.doubts.iter().all(|doubt| doubt.message.ends_with(&doubt.remedy)));
}

#[test]
fn a_stored_survey_reads_as_a_capacity_and_as_an_explanation() {
    let (result, trials) = run(&survey("mean<20ms", 30.0, 8), |_, _| None);
    let (facts, whole) = (RunMetadata::without_trials("survey", String::new()), found(&result).clone());
    let stored =
        StoredRun { study: String::new(), metadata: facts, configs: Default::default(), trials, result: Some(result) };
    let narrowed = as_capacity(stored.clone());
    assert_eq!(narrowed.trials.len(), whole.stages[0].trials);
    assert_eq!(Some(crate::capacity(&narrowed.result.unwrap())), whole.search.capacity);
    assert_eq!(explained(stored).details, Some(ResultDetails::Explain(Box::new(whole.explain.unwrap()))));
}
