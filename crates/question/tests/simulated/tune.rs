//! How often `tune` finds the best, and how seldom it claims a gain that is not there.

use corewise_model::deployment::Deployment;
use corewise_model::finding::FindingCode;
use corewise_model::load::LoadScale;
use corewise_model::results::tune::{EffectMetric, TuneResult};
use corewise_model::results::{CommandResult, ErrorCode, ResultDetails};
use corewise_model::run::{RunMetadata, StoredRun};
use corewise_model::units::Span;
use corewise_question::tune::{Case, Knob, TuneQuestion, with_setting};
use corewise_question::{Question, ask, explain};

use crate::lab::{AnalyticLab, Server, USERS};
use crate::{covers, has_doubt, rate, search, seeds};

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
    TuneQuestion { search: search(seconds, seed), cases: vec![case(knobs)], policy_key: None }
}

fn with_think_time(mut question: TuneQuestion) -> TuneQuestion {
    question.cases.iter_mut().for_each(|case| case.scale = USERS);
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
    let rate =
        20_000.0 * effects.iter().map(|[dynamic, fixed]| dynamic + (fixed - dynamic) * replaced).product::<f64>();
    let burstiness = if value(deployment, "workers") == "4" { 2.0 } else { 1.0 };
    Server { burstiness, dynamic: 0.5 * (1.0 - replaced), ..Server::of(rate) }
}

fn tuned(question: &TuneQuestion, servers: impl Fn(&Deployment) -> Option<Server>) -> CommandResult {
    ask(question, &mut AnalyticLab::new(servers, question.search.seed), Vec::new()).unwrap()
}

fn details(result: &CommandResult) -> &TuneResult {
    let Some(ResultDetails::Tune(found)) = &result.details else { panic!("no details in {result:?}") };
    found
}

fn best(result: &CommandResult) -> &Deployment {
    &details(result).decision.best.deployment
}

fn finds_the_best(name: &str, replaced: f64, replicas: &str) {
    let (space, capacity) = (case(KNOBS), |deployment: &Deployment| published(deployment, replaced).capacity());
    let highest = space.points().map(|point| capacity(&space.deployment(&point))).fold(0.0, f64::max);
    // A full capacity search of each deployment would take the default minute.
    let tenth = space.size() * 60 / 10;
    let run = |seed| tuned(&question(KNOBS, tenth - 60, seed), |deployment| Some(published(deployment, replaced)));
    let runs: Vec<_> = seeds(100).map(run).collect();
    assert!(space.size() >= 500 && runs.iter().all(|run| details(run).took.as_secs() < tenth));
    assert!(rate(&format!("{name}, within 2%"), &runs, |run| capacity(best(run)) >= 0.98 * highest) >= 0.9);
    assert!(
        rate(&format!("{name}, the right replicas"), &runs, |run| value(best(run), "replicas") == replicas) >= 0.95
    );
    let gain = |run: &CommandResult| capacity(best(run)) / capacity(&Deployment::default());
    assert!(
        rate(&format!("{name}, gain covered"), &runs, |run| covers(details(run).decision.ratio, gain(run))) >= 0.89
    );
    let effects =
        runs.iter().flat_map(|run| details(run).decision.effects.iter().map(move |effect| (best(run), effect)));
    let covered = rate(&format!("{name}, effect covered"), &Vec::from_iter(effects), |(best, effect)| {
        let without = with_setting(Deployment::clone(best), &effect.key, "");
        effect.of == EffectMetric::Capacity && covers(effect.ratio.unwrap(), capacity(best) / capacity(&without))
    });
    assert!(covered >= 0.9);
}

#[test]
fn static_files_get_replicas() {
    finds_the_best("static", 1.0, "direct");
}

#[test]
fn dynamic_pages_get_one_instance() {
    finds_the_best("dynamic", 0.0, "");
}

#[test]
fn a_gain_is_seldom_claimed_among_equal_deployments() {
    let run = |seed| tuned(&question("a=0,1,2 b=0,1,2 c=0,1", 60, seed), |_| Some(Server::of(20_000.0)));
    let runs: Vec<_> = seeds(1000).map(run).collect();
    assert!(rate("equals, a gain", &runs, |run| !details(run).decision.keeps_baseline()) <= 0.07);
}

#[test]
fn the_slo_decides_and_not_the_throughput() {
    let server = |deployment: &Deployment| match value(deployment, "batch") {
        "large" => Some(Server { burstiness: 9.0, ..Server::of(28_000.0) }),
        "small" => Some(Server::of(24_000.0)),
        _ => Some(Server::of(20_000.0)),
    };
    let runs: Vec<_> =
        seeds(30).map(|seed| tuned(&question("batch=none,small,large a=0,1,2 b=0,1,2,3", 600, seed), server)).collect();
    assert!(rate("queueing, the right one", &runs, |run| value(best(run), "batch") == "small") >= 0.9);
}

#[test]
fn the_best_of_a_few_is_chosen_however_short_the_budget() {
    let server =
        |deployment: &Deployment| Some(Server::of(20_000.0 * value(deployment, "workers").parse().unwrap_or(1.0)));
    for seed in seeds(20) {
        let result = tuned(&question("workers=1,2,4,8", 5, seed), server);
        let found = &details(&result).decision;
        let choice = if found.keeps_baseline() { &found.others[0] } else { &found.best };
        assert_eq!(choice.settings["workers"], "8", "seed {seed}");
    }
}

/// Throughput is proportional to the workers. With no workers, the server never gets ready.
fn workers(deployment: &Deployment) -> Option<Server> {
    let count: f64 = value(deployment, "workers").parse().unwrap_or(1.0);
    (count > 0.0).then(|| Server::of(5000.0 * count))
}

#[test]
fn a_short_search_sees_the_end_of_a_range_and_names_what_it_left_out() {
    let range = |most: u32| format!("workers={}", Vec::from_iter((1..=most).map(|it| it.to_string())).join(","));
    for seed in seeds(20) {
        let [few, many] = [8, 100].map(|most| tuned(&question(&range(most), 20, seed), workers));
        let count = |result| value(best(result), "workers").parse::<u32>().unwrap();
        assert!(count(&few) >= 7 && !has_doubt(&few, "values_untried"), "seed {seed}: {:?}", best(&few));
        assert!(count(&many) >= 75 && has_doubt(&many, "values_untried"), "seed {seed}: {:?}", best(&many));
    }
}

#[test]
fn a_deployment_that_hangs_costs_the_search_nothing() {
    let mut lab = AnalyticLab::new(workers, 1);
    lab.start_timeout = 60.0;
    let result = ask(&question("workers=1,2,3,4,0", 40, 1), &mut lab, Vec::new()).unwrap();
    let found = &details(&result).decision;
    assert!(value(best(&result), "workers") == "4" && found.tried == 5 && found.pairs > 3, "{found:?}");
    assert_eq!(found.at_range_end.as_deref(), Some("workers"));
}

#[test]
fn values_that_pay_only_together_are_found() {
    let server = |deployment: &Deployment| match [value(deployment, "model"), value(deployment, "threads")] {
        ["thread", "256"] => Some(Server::of(26_000.0)),
        ["thread", _] => Some(Server::of(12_000.0)),
        _ => Some(Server::of(20_000.0)),
    };
    let knobs = "model=event,thread,staged threads=16,64,256,1024 a=0,1,2 b=0,1,2";
    let runs: Vec<_> = seeds(30).map(|seed| tuned(&question(knobs, 600, seed), server)).collect();
    assert!(rate("together, found", &runs, |run| value(best(run), "threads") == "256") >= 0.85);
}

#[test]
fn ten_minutes_confirm_a_winner_among_users_who_think() {
    let run = |seed| tuned(&with_think_time(question(KNOBS, 600, seed)), |deployment| Some(published(deployment, 1.0)));
    let runs: Vec<_> = seeds(50).map(run).collect();
    assert!(rate("users, confirmed", &runs, |run| !details(run).decision.keeps_baseline()) >= 0.8);
    assert!(runs.iter().all(|run| details(run).took.as_secs() < 720));
}

#[test]
fn effects_measured_by_throughput_are_doubted_if_capacity_differs() {
    let doubted = |cliff: f64, seed| {
        let server = |deployment: &Deployment| {
            let rate = if value(deployment, "log") == "off" { 22_000.0 } else { 20_000.0 };
            let cliff = if value(deployment, "connections") == "many" { f64::INFINITY } else { cliff };
            Some(Server { cliff, ..Server::of(rate) })
        };
        let mut question = with_think_time(question("log=on,off connections=few,many a=0,1,2 b=0,1,2", 600, seed));
        question.cases[0].knobs[1].preferred = Some(1);
        let mut lab = AnalyticLab::new(server, seed);
        (lab.noise, lab.drift) = (0.02, 0.05);
        has_doubt(&ask(&question, &mut lab, Vec::new()).unwrap(), "judged_by_throughput")
    };
    let seeds = Vec::from_iter(seeds(30));
    assert!(rate("a hidden limit, doubted", &seeds, |&seed| doubted(0.7, seed)) >= 0.85);
    assert!(rate("no hidden limit, doubted", &seeds, |&seed| doubted(f64::INFINITY, seed)) <= 0.15);
}

#[test]
fn a_run_keeps_to_its_budget_or_to_its_expected_duration() {
    let across = |question: TuneQuestion| TuneQuestion { cases: vec![question.cases[0].clone(); 5], ..question };
    type Seeded<'a> = &'a dyn Fn(u64) -> TuneQuestion;
    let questions: [(&str, bool, Seeded); 6] = [
        ("20 s", true, &|seed| question(KNOBS, 20, seed)),
        ("5 cases in 10 s", false, &|seed| across(question("a=0,1,2", 10, seed))),
        ("users, 4 min", true, &|seed| with_think_time(question(KNOBS, 240, seed))),
        ("users, 10 min", true, &|seed| with_think_time(question(KNOBS, 600, seed))),
        ("users, 1 min", false, &|seed| with_think_time(question(KNOBS, 60, seed))),
        ("users, 5 cases in 5 min", false, &|seed| across(with_think_time(question("a=0,1", 300, seed)))),
    ];
    for (name, fits, question) in questions {
        let expected = question(0).expected_duration();
        assert_eq!(expected == question(0).search.budget, fits, "{name}: {expected}");
        let took = |seed| details(&tuned(&question(seed), |deployment| Some(published(deployment, 1.0)))).took;
        let shares: Vec<_> = seeds(20).map(|seed| took(seed).div_duration_f64(*expected)).collect();
        assert!(rate(&format!("{name}, on time"), &shares, |share| (0.65..1.15).contains(share)) >= 0.85, "{shares:?}");
    }
}

#[test]
fn a_server_that_is_slow_to_start_does_not_break_the_budget() {
    let mut lab = AnalyticLab::new(|deployment: &Deployment| Some(published(deployment, 1.0)), 1);
    lab.restart = 15.0;
    let mut question = question(KNOBS, 300, 1);
    question.cases[0].knobs.iter_mut().for_each(|knob| knob.preferred = Some(1));
    let result = ask(&question, &mut lab, Vec::new()).unwrap();
    assert!(lab.spent < 330.0 && details(&result).decision.pairs > 2, "{}", lab.spent);
}

#[test]
fn what_does_not_start_is_skipped_unless_it_is_the_baseline() {
    let question = question(KNOBS, 600, 1);
    let result =
        tuned(&question, |deployment| (value(deployment, "pin") != "core").then(|| published(deployment, 1.0)));
    assert!(value(best(&result), "irq") == "on" && result.error.is_none() && has_doubt(&result, "candidates_skipped"));
    let skipped = &details(&result).skipped;
    assert!((1..=6).contains(&skipped.len()) && skipped.iter().all(|it| value(&it.deployment, "pin") == "core"));
    assert_eq!(tuned(&question, |_| None).error.unwrap().code, ErrorCode::StackFailed);
}

#[test]
fn a_generator_that_limits_them_all_is_named() {
    let mut lab = AnalyticLab::new(|deployment: &Deployment| Some(published(deployment, 1.0)), 1);
    lab.generator = 5000.0;
    let result = ask(&question(KNOBS, 300, 1), &mut lab, Vec::new()).unwrap();
    assert!(details(&result).decision.keeps_baseline());
    assert!(has_doubt(&result, "screened_at_generator_limit") && has_doubt(&result, "capped_by_generator"));
}

#[test]
fn the_explanation_of_a_run_has_no_doubt_about_a_ratio_that_it_does_not_show() {
    let mut lab = AnalyticLab::new(|_: &Deployment| Some(Server::of(20_000.0)), 1);
    (lab.noise, lab.keeps_trials) = (0.2, true);
    let result = ask(&question("a=0,1", 20, 1), &mut lab, Vec::new()).unwrap();
    assert!(has_doubt(&result, "wide_ratio"));
    let facts = RunMetadata::without_trials("tune", String::new());
    let run = StoredRun {
        study: String::new(),
        metadata: facts,
        configs: Default::default(),
        trials: lab.trials,
        result: Some(result),
    };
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
        TuneQuestion { search: search(3000, 1), cases: vec![mix("0"), mix("1")], policy_key: Some(MIX.into()) };
    let mut lab = AnalyticLab::new(
        |deployment: &Deployment| Some(published(deployment, value(deployment, MIX).parse().ok()?)),
        1,
    );
    (lab.noise, lab.drift) = (0.02, 0.05);
    let result = ask(&question, &mut lab, Vec::new()).unwrap();
    let mixes = &details(&result).policy.as_ref().unwrap().mixes;
    let found = mixes.iter().map(|mix| (mix.dynamic_share.0, mix.winner.to_string()));
    assert!(found.eq([(0.5, "irq=on".to_owned()), (0.0, "irq=on, replicas=direct".to_owned())]), "{mixes:?}");
    for (mix, other) in [(&mixes[0], &mixes[1]), (&mixes[1], &mixes[0])] {
        let ratio =
            |deployment: &Deployment| mix.standings.iter().find(|it| it.deployment == *deployment).unwrap().ratio;
        assert!(ratio(&mix.winner).low == 1.0 && ratio(&other.winner).high < Some(1.0), "{mix:?}");
        assert!((ratio(&other.winner).estimate_or_low() - 0.89).abs() < 0.04 && mix.standings.len() == 3, "{mix:?}");
    }
}

#[test]
fn a_run_resumes_at_any_trial_and_more_budget_adds_pairs() {
    let mut question = question(KNOBS, 200, 1);
    let mut lab = AnalyticLab::new(|deployment: &Deployment| Some(published(deployment, 1.0)), 1);
    lab.keeps_trials = true;
    let (result, history) = (ask(&question, &mut lab, Vec::new()).unwrap(), std::mem::take(&mut lab.trials));
    for played in (0..history.len()).step_by(7).chain([history.len()]) {
        assert_eq!(question.next(&history[..played]).as_ref(), history.get(played).map(|trial| &trial.spec));
    }
    assert_eq!(question.conclude(&history), result);
    assert!(question.conclude(&history[..20]).error.is_some());
    question.search.budget = Span::from_millis(400_000);
    let more = ask(&question, &mut lab, history).unwrap();
    assert!(best(&more) == best(&result) && details(&more).decision.pairs > 2 * details(&result).decision.pairs);
}

#[test]
fn what_the_diagnosis_suggests_comes_first_and_then_other_placements() {
    let case = case("placement.pin=off,core gzip=off,on backlog=511,4096");
    let suggested = |limit| case.suggestions(&[Some(0); 3], limit);
    assert_eq!(suggested(Some(FindingCode::BacklogTooSmall)), [[0, 0, 0], [0, 0, 1], [1, 0, 0]]);
    assert_eq!(suggested(None), [[0, 0, 0], [1, 0, 0]]);
}
