//! How often `tune` finds the best, and how seldom it claims a gain that is not there.

use std::sync::atomic::{AtomicBool, Ordering};

use corewise_model::deployment::Deployment;
use corewise_model::load::LoadScale;
use corewise_model::results::tune::{EffectMetric, TuneResult};
use corewise_model::results::{CommandResult, ErrorCode, ResultDetails};
use corewise_model::run::{RunMetadata, StoredRun};
use corewise_model::trial::{TrialOutcome, TrialPurpose, TunePhase};
use corewise_model::units::Span;
use corewise_question::tune::{Case, Knob, TuneQuestion, with_setting};
use corewise_question::{Question, ask, explain};

use crate::generator::Generator;
use crate::lab::{SimulatedLab, server_failure};
use crate::server::{Server, Wander};
use crate::{covers, has_doubt, rate, rounds, seeds, users};

/// The first value of each is the baseline's. They make 540 deployments.
const KNOBS: &str = "workers=2,1,4 pin=off,domain,core irq=off,on replicas=1,direct,indirect \
                      children=150,300,500,750,1000 sendfile=on,off";
const MIX: &str = "workload.replaced";

fn case(knobs: &str) -> Case {
    let knob = |text: &str| {
        let (key, values) = text.split_once('=').unwrap();
        let values: Vec<_> = values.split(',').map(str::to_owned).collect();
        Knob { key: key.to_owned(), baseline: Some(values[0].clone()), values, preferred: Some(0), is_explicit: false }
    };
    let knobs = knobs.split_whitespace().map(knob).collect();
    Case { values: Default::default(), baseline: Deployment::default(), scale: LoadScale::REQUESTS, knobs }
}

fn question(knobs: &str, seconds: u64, seed: u64) -> TuneQuestion {
    TuneQuestion {
        search: crate::question("mean<20ms", seconds as f64, seed),
        cases: vec![case(knobs)],
        policy_key: None,
    }
}

fn with_think_time(mut question: TuneQuestion) -> TuneQuestion {
    question.cases.iter_mut().for_each(|case| case.scale = users(Generator::PERFECT.think));
    question.search.goals = vec!["mean<1s".parse().unwrap()];
    question
}

fn value<'a>(deployment: &'a Deployment, key: &str) -> &'a str {
    deployment.settings.get(key).map_or("", String::as_str)
}

/// The published effect of each knob, from a mix of dynamic pages (0) to one of static files (1). Pinning pays in full
/// only if the interrupts are pinned too, and many workers queue more.
fn published(deployment: &Deployment, replaced: f64) -> Server {
    let effect = |key| match (key, value(deployment, key), value(deployment, "irq") == "on") {
        ("workers", "1", _) => [1.015, 1.14],
        ("workers", "4", _) => [0.97, 0.9],
        ("pin", "core", true) => [1.09, 1.1],
        ("pin", "core" | "domain", _) => [1.04, 1.04],
        ("irq", "on", _) => [1.205, 1.45],
        ("replicas", "direct", _) => [0.901, 1.123],
        ("replicas", "indirect", _) => [0.901, 1.065],
        ("children", "300" | "750", _) => [1.035, 1.0],
        ("children", "500", _) => [1.068, 1.0],
        ("sendfile", "off", _) => [0.7, 0.97],
        _ => [1.0; 2],
    };
    let effects = ["workers", "pin", "irq", "replicas", "children", "sendfile"].map(effect);
    let rate = 300.0 * effects.iter().map(|[dynamic, fixed]| dynamic + (fixed - dynamic) * replaced).product::<f64>();
    let delay = if value(deployment, "workers") == "4" { 0.01 } else { 0.0 };
    Server { delay, dynamic: 1.0 - replaced, ..Server::exponential(rate) }
}

/// Within `mean<20ms`, at the machine's usual speed.
fn capacity(server: Server) -> f64 {
    server.rate - 1.0 / (0.02 - server.delay)
}

/// The machine's speed drifts over minutes.
fn lab(servers: impl Fn(&Deployment) -> Option<Server> + 'static, seed: u64) -> SimulatedLab {
    SimulatedLab::of(servers, seed).with(Wander::Drift(0.1, 120.0))
}

fn tuned(question: &TuneQuestion, servers: impl Fn(&Deployment) -> Option<Server> + 'static) -> CommandResult {
    lab(servers, question.search.seed).ask(question).0
}

fn static_files(deployment: &Deployment) -> Option<Server> {
    Some(published(deployment, 1.0))
}

fn details(result: &CommandResult) -> &TuneResult {
    let Some(ResultDetails::Tune(found)) = &result.details else { panic!("no details in {result:?}") };
    found
}

fn best(result: &CommandResult) -> &Deployment {
    &details(result).decision.best.deployment
}

fn finds_the_best(replaced: f64, replicas: &str) {
    let (space, capacity) = (case(KNOBS), |deployment: &Deployment| capacity(published(deployment, replaced)));
    let highest = space.points().map(|point| capacity(&space.deployment(&point))).fold(0.0, f64::max);
    // A full capacity search of each deployment would take the default minute.
    let tenth = space.size() * 60 / 10;
    let run = |seed| tuned(&question(KNOBS, tenth - 60, seed), move |it| Some(published(it, replaced)));
    let runs: Vec<_> = seeds(1).map(run).collect();
    assert!(runs.iter().all(|run| details(run).took.as_secs() < tenth));
    assert!(rate("within 2%", &runs, |run| capacity(best(run)) >= 0.98 * highest) >= 0.9);
    assert!(rate("the right replicas", &runs, |run| value(best(run), "replicas") == replicas) >= 0.95);
    let gain = |run: &CommandResult| capacity(best(run)) / capacity(&Deployment::default());
    assert!(rate("gain covered", &runs, |run| covers(details(run).decision.ratio, gain(run))) >= 0.89);
    let effects =
        runs.iter().flat_map(|run| details(run).decision.effects.iter().map(move |effect| (best(run), effect)));
    let covered = rate("effect covered", &Vec::from_iter(effects), |(best, effect)| {
        let (without, ratio) = (with_setting(Deployment::clone(best), &effect.key, ""), effect.ratio.unwrap());
        let is_narrow = ratio.high.is_some_and(|high| high < 1.25 * ratio.low);
        effect.of == EffectMetric::Capacity && is_narrow && covers(ratio, capacity(best) / capacity(&without))
    });
    // One of a handful of 95% intervals misses in one run of five.
    assert!(covered >= 0.75);
}

#[test]
#[ignore = "takes over ten CPU-seconds"]
fn static_files_get_replicas() {
    finds_the_best(1.0, "direct");
}

#[test]
#[ignore = "takes over ten CPU-seconds"]
fn dynamic_pages_get_one_instance() {
    finds_the_best(0.0, "");
}

#[test]
fn a_gain_is_seldom_claimed_among_equal_deployments() {
    let run = |seed| {
        tuned(&question("a=0,1,2 b=0,1,2 c=0,1", 60, seed), |_| {
            Some(Server { luck: 0.02, ..Server::exponential(300.0) })
        })
    };
    let runs: Vec<_> = seeds(20).map(run).collect();
    assert!(rate("equals, a gain", &runs, |run| !details(run).decision.keeps_baseline()) <= 0.1);
}

#[test]
fn a_few_deployments_are_not_screened_and_a_gain_is_still_seldom_claimed() {
    let equal = |_: &Deployment| Some(Server { luck: 0.02, ..Server::exponential(300.0) });
    let runs: Vec<_> = seeds(20).map(|seed| lab(equal, seed).ask(&question("a=0,1,2,3", 60, seed))).collect();
    assert!(runs.iter().flat_map(|(_, trials)| trials).all(|trial| trial.spec.phase == Some(TunePhase::Confirm)));
    let runs = Vec::from_iter(runs.into_iter().map(|(result, _)| result));
    assert!(rate("a few equals, a gain", &runs, |run| !details(run).decision.keeps_baseline()) <= 0.1);
    let result = tuned(&question("irq=off,on replicas=1,direct", 120, 1), static_files);
    let effects = details(&result).decision.effects.iter().map(|effect| effect.ratio.unwrap().estimate_or_low());
    assert!(
        effects.clone().count() == 2 && effects.clone().all(|it| it > 1.05),
        "{:?}",
        details(&result).decision.effects
    );
}

#[test]
fn the_slo_decides_and_not_the_throughput() {
    let server = |deployment: &Deployment| match value(deployment, "batch") {
        "large" => Some(Server { delay: 0.014, ..Server::exponential(420.0) }),
        "small" => Some(Server::exponential(360.0)),
        _ => Some(Server::exponential(300.0)),
    };
    let runs: Vec<_> =
        seeds(2).map(|seed| tuned(&question("batch=none,small,large a=0,1,2 b=0,1,2,3", 200, seed), server)).collect();
    assert!(rate("queueing, the right one", &runs, |run| value(best(run), "batch") == "small") >= 0.9);
}

#[test]
fn the_best_of_a_few_is_chosen_however_short_the_budget() {
    for seed in seeds(5) {
        let result = tuned(&question("workers=1,2,4,8", 5, seed), workers);
        let found = &details(&result).decision;
        let choice = if found.keeps_baseline() { &found.others[0] } else { &found.best };
        assert_eq!(choice.settings["workers"], "8", "seed {seed}");
    }
}

/// Throughput is proportional to the workers. With no workers, the server never gets ready.
fn workers(deployment: &Deployment) -> Option<Server> {
    let count: f64 = value(deployment, "workers").parse().unwrap_or(1.0);
    (count > 0.0).then(|| Server::exponential(200.0 * count))
}

#[test]
fn a_short_search_sees_the_end_of_a_range_and_names_what_it_left_out() {
    let range = |most: u32| format!("workers={}", Vec::from_iter((1..=most).map(|it| it.to_string())).join(","));
    for seed in seeds(5) {
        let few = tuned(&question(&range(8), 20, seed), workers);
        let slower =
            |deployment: &Deployment| workers(deployment).map(|it| Server::exponential(200.0 + it.rate / 20.0));
        let many = tuned(&question(&range(100), 20, seed), slower);
        let count = |result| value(best(result), "workers").parse::<u32>().unwrap();
        assert!(count(&few) >= 7 && !has_doubt(&few, "values_untried"), "seed {seed}: {:?}", best(&few));
        assert!(count(&many) >= 75 && has_doubt(&many, "values_untried"), "seed {seed}: {:?}", best(&many));
    }
}

#[test]
fn a_deployment_that_hangs_costs_the_search_nothing() {
    let mut lab = lab(workers, 1);
    lab.start_seconds.1 = 60.0;
    let (result, _) = lab.ask(&question("workers=1,2,3,4,0", 40, 1));
    let found = &details(&result).decision;
    assert!(value(best(&result), "workers") == "4" && found.tried == 5 && found.pairs > 3, "{found:?}");
    assert_eq!(found.at_range_end.as_deref(), Some("workers"));
}

#[test]
fn values_that_pay_only_together_are_found() {
    let server = |deployment: &Deployment| match [value(deployment, "model"), value(deployment, "threads")] {
        ["thread", "256"] => Some(Server::exponential(390.0)),
        ["thread", _] => Some(Server::exponential(180.0)),
        _ => Some(Server::exponential(300.0)),
    };
    let knobs = "model=event,thread,staged threads=16,64,256,1024 a=0,1,2 b=0,1,2";
    let runs: Vec<_> = seeds(4).map(|seed| tuned(&question(knobs, 600, seed), server)).collect();
    assert!(rate("together, found", &runs, |run| value(best(run), "threads") == "256") >= 0.75);
}

#[test]
fn ten_minutes_confirm_a_winner_among_users_who_think() {
    let run = |seed| {
        let (result, history) = lab(static_files, seed).ask(&with_think_time(question(KNOBS, 600, seed)));
        // Each deployment has half a second, in which any number of users would pass.
        assert!(history.iter().all(|it| it.spec.phase != Some(TunePhase::Screen) || !it.spec.load.is_paced()));
        result
    };
    let runs: Vec<_> = seeds(1).map(run).collect();
    assert!(rate("users, confirmed", &runs, |run| !details(run).decision.keeps_baseline()) >= 0.8);
    assert!(runs.iter().all(|run| details(run).took.as_secs() < 660));
}

#[test]
fn a_run_keeps_to_its_budget() {
    let key = |index: usize| [("host".to_owned(), index.to_string())].into();
    let across = |mut question: TuneQuestion| {
        let of = |index| Case {
            values: key(index),
            baseline: Deployment { settings: key(index), ..Deployment::default() },
            ..question.cases[0].clone()
        };
        question.cases = (0..5).map(of).collect();
        question
    };
    let mut all = Vec::new();
    for question in [
        question(KNOBS, 20, 1),
        question(KNOBS, 120, 1),
        question("a=0,1", 10, 1),
        question("a=0,1,2,3", 30, 1),
        question("a=0,1,1", 30, 1),
        across(question("a=0,1,2", 100, 1)),
        with_think_time(question(KNOBS, 60, 1)),
        with_think_time(question(KNOBS, 240, 1)),
        across(with_think_time(question("a=0,1", 300, 1))),
    ] {
        let result = tuned(&question, static_files);
        all.push((details(&result).took.div_duration_f64(*question.search.budget), result.error));
    }
    assert!(all.iter().all(|(share, error)| (0.85..1.1).contains(share) && error.is_none()), "{all:?}");
}

#[test]
fn a_server_that_is_slow_to_start_does_not_break_the_budget() {
    let (mut lab, mut question) = (lab(static_files, 1), question(KNOBS, 300, 1));
    lab.start_seconds.0 = 15.0;
    question.cases[0].knobs.iter_mut().for_each(|knob| knob.preferred = Some(1));
    let (result, _) = lab.ask(&question);
    assert!(lab.clock < 330.0 && details(&result).decision.pairs > 2, "{}", lab.clock);
}

#[test]
fn deployments_that_cannot_run_together_take_turns() {
    let mut lab = lab(workers, 1);
    lab.is_exclusive = true;
    let (result, _) = lab.ask(&question("workers=1,2,3,4,5,6", 120, 1));
    assert!(value(best(&result), "workers") == "6" && has_doubt(&result, "not_interleaved"), "{:?}", best(&result));
    assert!(lab.clock < 130.0, "{}", lab.clock);
}

#[test]
fn what_does_not_start_is_skipped_unless_it_is_the_baseline() {
    let question = question(KNOBS, 200, 1);
    let result = tuned(&question, |deployment| static_files(deployment).filter(|_| value(deployment, "pin") != "core"));
    assert!(value(best(&result), "irq") == "on" && result.error.is_none() && has_doubt(&result, "candidates_skipped"));
    let skipped = &details(&result).skipped;
    assert!((1..=6).contains(&skipped.len()) && skipped.iter().all(|it| value(&it.deployment, "pin") == "core"));
    assert_eq!(tuned(&question, |_| None).error.unwrap().code, ErrorCode::StackFailed);
    let result =
        tuned(&self::question(KNOBS, 30, 1), |deployment| static_files(deployment).filter(|_| deployment.is_default()));
    assert!(details(&result).decision.keeps_baseline() && details(&result).took.as_secs() < 33);
}

#[test]
fn a_deployment_that_crashes_under_load_does_not_win() {
    let server = |deployment: &Deployment| {
        let crash = (value(deployment, "workers") == "6").then_some((500, 1));
        Some(Server { crash, ..workers(deployment)? })
    };
    for knobs in ["workers=1,2,3,6", "workers=1,2,3,6 a=0,1,2"] {
        let result = tuned(&question(knobs, 120, 1), server);
        assert!(value(best(&result), "workers") == "3" && details(&result).took.as_secs() < 130, "{:?}", best(&result));
    }
}

#[test]
fn a_relative_limit_is_the_baselines_even_if_its_first_light_trial_crashes() {
    let (mut lab, mut question) = (lab(workers, 1), question("workers=1,2,3,4,5,6", 60, 1));
    question.search.goals = vec!["mean<5x".parse().unwrap()];
    lab.inject = |_, spec| {
        static HAS_CRASHED: AtomicBool = AtomicBool::new(false);
        let is_first = spec.purpose == TrialPurpose::Light && !HAS_CRASHED.swap(true, Ordering::Relaxed);
        is_first.then(|| TrialOutcome::Crashed(server_failure("signal 11", "")))
    };
    let (result, history) = lab.ask(&question);
    assert!(history.iter().any(|trial| matches!(trial.outcome, TrialOutcome::Crashed(_))));
    assert!(value(best(&result), "workers") == "6" && details(&result).took.as_secs() < 66, "{:?}", best(&result));
}

#[test]
fn a_generator_that_limits_them_all_is_named() {
    let mut lab = lab(static_files, 1);
    lab.generator.limit = 75.0;
    let (result, _) = lab.ask(&question(KNOBS, 300, 1));
    assert!(details(&result).decision.keeps_baseline());
    assert!(
        has_doubt(&result, "screened_at_generator_limit") && has_doubt(&result, "capped_by_generator"),
        "{:?}",
        result.doubts
    );
}

#[test]
fn the_explanation_of_a_run_has_no_doubt_about_a_ratio_that_it_does_not_show() {
    let (result, trials) = lab(|_| Some(Server::exponential(200.0)), 1).ask(&question("a=0,1", 20, 2));
    assert!(has_doubt(&result, "wide_ratio"), "{:?}", details(&result).decision.others);
    let metadata = RunMetadata::without_trials("tune", String::new());
    let run = StoredRun { study: String::new(), metadata, configs: Default::default(), trials, result: Some(result) };
    let explained = explain::of_run(&run);
    assert!(explained.details.is_some() && !has_doubt(&explained, "wide_ratio"));
}

#[test]
fn a_policy_rates_every_winner_in_every_mix() {
    let mix = |replaced: &str| Case {
        values: [(MIX.to_owned(), replaced.to_owned())].into(),
        baseline: with_setting(Deployment::default(), MIX, replaced),
        ..case("irq=off,on replicas=1,direct,indirect")
    };
    let question =
        TuneQuestion { cases: vec![mix("0"), mix("1")], policy_key: Some(MIX.into()), ..question("", 1200, 1) };
    let result = tuned(&question, |deployment| Some(published(deployment, value(deployment, MIX).parse().ok()?)));
    let mixes = &details(&result).policy.as_ref().unwrap().mixes;
    let found = mixes.iter().map(|mix| (mix.dynamic_share.0, mix.winner.to_string()));
    assert!(found.eq([(1.0, "irq=on".to_owned()), (0.0, "irq=on, replicas=direct".to_owned())]), "{mixes:?}");
    for (mix, other) in [(&mixes[0], &mixes[1]), (&mixes[1], &mixes[0])] {
        let ratio =
            |deployment: &Deployment| mix.standings.iter().find(|it| it.deployment == *deployment).unwrap().ratio;
        assert!(ratio(&mix.winner).low == 1.0 && ratio(&other.winner).high < Some(1.0), "{mix:?}");
        assert!((ratio(&other.winner).estimate_or_low() - 0.88).abs() < 0.04 && mix.standings.len() == 3, "{mix:?}");
    }
}

#[test]
fn a_run_resumes_at_any_round_and_more_budget_adds_pairs() {
    let mut question = question(KNOBS, 200, 1);
    let (result, mut history) = lab(static_files, 1).ask(&question);
    rounds(&history).for_each(|(before, round)| assert_eq!(question.next(before), round));
    assert_eq!((question.next(&history), &question.conclude(&history)), (Vec::new(), &result));
    assert!(question.conclude(&history[..20]).error.is_some());
    for (before, _) in rounds(&history).step_by(rounds(&history).count() / 6).skip(1) {
        let resumed = ask(&question, &mut lab(static_files, 2), &mut before.to_vec());
        assert!(value(best(&resumed), "irq") == "on" && details(&resumed).took.as_secs() < 210, "{}", before.len());
    }
    question.search.budget = Span::from_secs(400.0);
    let more = ask(&question, &mut lab(static_files, 2), &mut history);
    assert!(best(&more) == best(&result) && details(&more).decision.pairs > details(&result).decision.pairs);
}
