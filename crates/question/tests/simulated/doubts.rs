//! Each doubt about a trial or a search fires when it should, and only then.

use corewise_model::doubts::Doubt;
use corewise_model::load::Load;
use corewise_model::measurement::{HostSteal, Measurement, SendBlocker};
use corewise_model::reading::Reading;
use corewise_model::results::CommandResult;
use corewise_model::trial::{Trial, TrialOutcome, TrialPurpose, TrialSpec};
use corewise_model::units::{Count, Rate, Share, Span};
use corewise_question::{LoadQuestion, Question, doubts_of};

use crate::generator::Generator;
use crate::lab::SimulatedLab;
use crate::server::{Pauses, Server, Wander};
use crate::{advised_budget, capacity, details, has_doubt, question};

const SERVER: Server = Server::exponential(5000.0);
const LIGHT: Load = Load::Rate(Rate(1000.0));

fn trial(server: Server, generator: Generator, load: Load, seed: u64) -> Trial {
    let spec = TrialSpec::new(TrialPurpose::Given, load, Span::default(), Span::from_millis(3000), seed);
    SimulatedLab::new(server, generator, seed).run_one(spec)
}

fn altered(alter: impl FnOnce(&mut Measurement)) -> Trial {
    let mut trial = trial(SERVER, Generator::PERFECT, LIGHT, 1);
    if let TrialOutcome::Measured(measured) = &mut trial.outcome {
        alter(measured);
    }
    trial
}

fn codes(trial: &Trial, slo: &str) -> Vec<String> {
    doubts_of(trial, &[slo.parse().unwrap()]).into_iter().map(|doubt| doubt.code.to_string()).collect()
}

fn pausing(pauses: Pauses) -> Generator {
    Generator { pauses, ..Generator::PERFECT }
}

#[test]
fn a_healthy_trial_has_no_doubts_even_with_short_pauses_or_near_saturation() {
    let short_pauses = pausing(Pauses::Random { per_second: 5.0, shortest: 0.001, longest: 0.003 });
    for (seed, rate) in (0..60).zip([300.0, 2500.0, 4600.0].into_iter().cycle()) {
        assert_eq!(codes(&trial(SERVER, short_pauses, Load::Rate(Rate(rate)), seed), "p99<100ms"), [""; 0], "{seed}");
    }
}

#[test]
fn lag_that_is_large_or_decides_the_verdict() {
    let stopped = trial(SERVER, pausing(Pauses::Once { at: 1.0, length: 0.2 }), LIGHT, 1);
    assert_eq!(codes(&stopped, "errors<1%"), ["generator_lag"]);
    let short_pauses = trial(SERVER, pausing(Pauses::Every { period: 0.05, length: 0.004 }), LIGHT, 1);
    assert_eq!(codes(&short_pauses, "p99<2ms"), ["generator_lag"]);
    assert_eq!(codes(&short_pauses, "p99<20ms"), [""; 0]);
}

#[test]
fn a_saturated_generator_in_a_closed_loop() {
    let closed = |limit| trial(SERVER, Generator { limit, ..Generator::PERFECT }, Load::Connections(Count(16)), 1);
    assert_eq!(codes(&closed(3000.0), "errors<1%"), ["generator_saturated"]);
    assert_eq!(codes(&closed(30_000.0), "errors<1%"), [""; 0]);
}

#[test]
fn cpu_wait_and_steal_time() {
    let share = || Reading::Value(Share(0.2));
    let cpu_wait = altered(|measured| measured.generators[0].cpu_wait = share());
    assert_eq!(codes(&cpu_wait, "errors<1%"), ["shared_cores"]);
    let stolen = altered(|measured| measured.hosts.push(HostSteal { name: "simulated".to_owned(), steal: share() }));
    assert_eq!(codes(&stolen, "errors<1%"), ["steal_time"]);
}

#[test]
fn each_thing_that_holds_requests_back_has_its_own_code() {
    for (blocker, code) in [
        (SendBlocker::Connections, "connection_cap"),
        (SendBlocker::Handshakes, "connections_growing"),
        (SendBlocker::Ports, "ports_exhausted"),
        (SendBlocker::Descriptors, "descriptors_exhausted"),
        (SendBlocker::MaxRate, "max_rate"),
    ] {
        assert_eq!(codes(&altered(|measured| measured.held_back = [(blocker, 40)].into()), "errors<1%"), [code]);
    }
}

#[test]
fn a_server_that_allows_fewer_streams_than_were_asked_for() {
    assert_eq!(codes(&altered(|measured| measured.stream_limit = Some(4)), "errors<1%"), ["stream_limit"]);
}

#[test]
fn the_labs_own_doubts_come_first_and_each_code_appears_once() {
    let mut trial = altered(|measured| measured.generators[0].cpu_wait = Reading::Value(Share(0.2)));
    trial.doubts.push(Doubt::shared_cores(&[0].into_iter().collect(), Default::default()));
    assert_eq!(doubts_of(&trial, &[]), trial.doubts);
}

#[test]
fn too_few_samples_for_the_percentile() {
    assert_eq!(codes(&altered(|_| ()), "p99.9<50ms"), ["too_few_samples"]);
    let doubts = doubts_of(&altered(|_| ()), &["p50<50ms,page:p99.9<50ms".parse().unwrap()]);
    assert!(doubts[0].symptom.starts_with("p99.9 of the class page rests on"), "{doubts:?}");
}

#[test]
fn latency_that_falls_under_a_steady_load() {
    let cold = trial(Server::exponential(1500.0), Generator::PERFECT, LIGHT, 1);
    let warming = altered(|measured| measured.slices[..5].clone_from_slice(&cold.measurement().unwrap().slices[..5]));
    assert_eq!(codes(&warming, "errors<1%"), ["not_warmed_up"]);
}

#[test]
fn a_pass_with_a_growing_queue() {
    assert_eq!(codes(&trial(SERVER, Generator::PERFECT, Load::Rate(Rate(5500.0)), 1), "p99<1s"), ["queue_grew"]);
}

#[test]
fn a_load_that_is_invalid_for_lack_of_connections_is_run_once_more() {
    let waited = |unfinished| {
        altered(|measured| {
            (measured.held_back, measured.unfinished) = ([(SendBlocker::Handshakes, 40)].into(), unfinished)
        })
    };
    let (valid, invalid) = (waited(0), waited(1));
    let question = LoadQuestion { spec: valid.spec.clone(), slos: vec!["errors<1%".parse().unwrap()] };
    let histories = [vec![valid], vec![invalid.clone()], vec![invalid; 2]];
    assert_eq!(histories.map(|history| !question.next(&history).is_empty()), [false, true, false]);
}

fn search(server: Server, wander: Wander, slo: &str, seconds: f64, seed: u64) -> CommandResult {
    SimulatedLab::new(server, Generator::PERFECT, seed).with(wander).ask(&question(slo, seconds, seed)).0
}

#[test]
fn a_search_on_a_healthy_server_has_no_doubts() {
    for seed in 0..5 {
        assert_eq!(search(Server::exponential(1000.0), Wander::Never, "mean<10ms", 60.0, seed).doubts, [], "{seed}");
    }
}

#[test]
fn a_machine_whose_speed_wanders_is_blamed_and_no_budget_is_advised() {
    let runs = (0..5).map(|seed| search(Server::steady(1000.0), Wander::TwoStates(0.6), "p99<20ms", 60.0, seed));
    let runs: Vec<_> = runs.collect();
    assert!(runs.iter().all(|run| !has_doubt(run, "wide_interval")));
    assert!(runs.iter().filter(|run| has_doubt(run, "speed_wandered")).count() >= 3);
}

#[test]
fn a_steady_server_does_not_seem_to_wander_through_several_event_loops() {
    for seed in 0..5 {
        let generator = Generator { is_split: true, ..Generator::PERFECT };
        let result =
            SimulatedLab::new(Server::exponential(1000.0), generator, seed).ask(&question("mean<20ms", 12.0, seed)).0;
        assert_eq!(details(&result).speed.as_ref().unwrap().wander, Share(0.0), "{seed}");
    }
}

#[test]
fn a_generator_that_slows_down_is_not_taken_for_a_server_that_does() {
    let question = question("mean<20ms", 30.0, 1);
    let mut history = SimulatedLab::new(Server::exponential(1000.0), Generator::PERFECT, 1).ask(&question).1;
    // A real generator that is behind reads its responses late, so the server seems slower too.
    let mut slow = SimulatedLab::new(Server::exponential(400.0), Generator { limit: 300.0, ..Generator::PERFECT }, 2);
    let again = Vec::from_iter(history.iter().rev().take(8).map(|trial| slow.run_one(trial.spec.clone())));
    history.extend(again.into_iter().filter(|trial| trial.plan.is_none()));
    assert_eq!(details(&question.conclude(&history)).speed.as_ref().unwrap().wander, Share(0.0));
}

#[test]
fn a_wide_interval_names_a_budget_that_narrows_it() {
    for seed in 0..3 {
        let run = |seconds| search(Server::exponential(30.0), Wander::Never, "p95<300ms", seconds, seed);
        let short = run(30.0);
        let budget = advised_budget(&short, "wide_interval");
        assert!(!has_doubt(&short, "speed_wandered") && (60.0..=540.0).contains(&budget), "{seed}: {budget}");
        let longer = run(budget);
        assert!(!has_doubt(&longer, "wide_interval"), "{seed}: {:?} after {budget} s", capacity(&longer));
    }
}

#[test]
fn a_speed_that_never_settles() {
    for seed in 0..3 {
        let run =
            |warm_up| search(Server { warm_up, ..Server::steady(1000.0) }, Wander::Never, "mean<20ms", 60.0, seed);
        let (endless, brief) = (run(40_000.0), run(2000.0));
        assert!(
            has_doubt(&endless, "not_warmed_up") && details(&endless).warm_up_seconds.is_none(),
            "{seed}: {:?}",
            endless.doubts
        );
        assert!(!has_doubt(&brief, "not_warmed_up") && details(&brief).warm_up_seconds > Some(2.0), "{seed}");
    }
}

#[test]
fn a_stall_that_recurs_but_not_one_that_came_once() {
    for seed in 0..3 {
        let has_it = |pauses| {
            let server = Server { pauses, ..Server::exponential(1000.0) };
            has_doubt(&search(server, Wander::Never, "mean<10ms", 60.0, seed), "recurring_stall")
        };
        assert!(has_it(Pauses::Every { period: 5.0, length: 0.3 }), "{seed}");
        assert!(!has_it(Pauses::Once { at: 20.0, length: 0.3 }), "{seed}");
    }
}
