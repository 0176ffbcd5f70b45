//! How often `compare` is right, and what it says where it cannot know.

use corewise_model::deployment::Deployment;
use corewise_model::load::Load;
use corewise_model::measurement::{ClassTally, HostSteal};
use corewise_model::reading::Reading;
use corewise_model::results::compare::{CandidateResult, CompareResult, ComparisonOutcome, GateResult, Metric};
use corewise_model::results::{CommandResult, ErrorCode, Interval, LimitedBy, ResultDetails};
use corewise_model::tally::Tally;
use corewise_model::trial::{Trial, TrialOutcome, TrialPurpose, total_time};
use corewise_model::units::{Count, Rate, Share, Span};
use corewise_question::compare::{CompareQuestion, GateRule};
use corewise_question::{CapacityQuestion, Question, ask};

use crate::generator::Generator;
use crate::lab::SimulatedLab;
use crate::server::{Pauses, Server, Service, Wander};
use crate::{covers, has_doubt, rate, seeds, users};

/// Its starts differ by 1% in speed. It carries 500 - ln(100) / 0.05 requests a second within the SLO.
const USUAL: Server = Server { luck: 0.01, ..Server::exponential(500.0) };
/// Nearly constant service times, as a real application has, with pauses that hit at random.
const REAL: Server = Server {
    luck: 0.01,
    pauses: Pauses::Random { per_second: 0.2, shortest: 0.005, longest: 0.08 },
    ..Server::steady(500.0)
};
const TWO_SPEEDS: Wander = Wander::TwoStates(0.6);

fn capacity_of(server: Server) -> f64 {
    server.rate - 100_f64.ln() / (0.05 - server.delay)
}

fn question(seed: u64) -> CompareQuestion {
    let named = |index: usize| (format!("server {index}"), Deployment { candidate: Some(index), ..Default::default() });
    CompareQuestion {
        search: crate::question("p99<50ms", 60.0, seed),
        baseline: named(0),
        candidates: vec![named(1)],
        gate: GateRule::default(),
        class_shares: Default::default(),
    }
}

fn gated(metric: Metric, seed: u64) -> CompareQuestion {
    CompareQuestion {
        gate: GateRule { max_regression: "5%".parse().ok(), metric, allows_size_change: false },
        ..question(seed)
    }
}

fn lab(servers: [Server; 2], seed: u64) -> SimulatedLab {
    SimulatedLab::of(move |deployment| servers.get(deployment.candidate?).copied(), seed)
}

fn gate(servers: [Server; 2], seed: u64) -> CommandResult {
    lab(servers, seed).with(TWO_SPEEDS).ask(&gated(Metric::Capacity, seed)).0
}

fn details(result: &CommandResult) -> &CompareResult {
    let Some(ResultDetails::Compare(found)) = &result.details else { panic!("no details in {result:?}") };
    found
}

fn candidate(result: &CommandResult) -> &CandidateResult {
    &details(result).candidates[0]
}

fn ratio(result: &CommandResult) -> Interval {
    candidate(result).ratio.unwrap()
}

fn code(result: &CommandResult) -> Option<ErrorCode> {
    result.error.as_ref().map(|error| error.code)
}

#[test]
#[ignore = "takes over ten CPU-seconds"]
fn the_intervals_cover_the_ratios_of_capacity_throughput_and_cpu_time() {
    let mut covered = Vec::new();
    for (name, other, truth) in [
        ("the same", USUAL, 1.0),
        (
            "10% slower",
            Server { rate: 450.0, ..USUAL },
            capacity_of(Server { rate: 450.0, ..USUAL }) / capacity_of(USUAL),
        ),
        (
            "as fast, 20 ms further away",
            Server { delay: 0.02, ..USUAL },
            capacity_of(Server { delay: 0.02, ..USUAL }) / capacity_of(USUAL),
        ),
        ("as fast, but limited to half of that", Server { rate_limit: 250.0, ..USUAL }, 208.0 / capacity_of(USUAL)),
        (
            "twice as fast",
            Server { rate: 1000.0, ..USUAL },
            capacity_of(Server { rate: 1000.0, ..USUAL }) / capacity_of(USUAL),
        ),
    ] {
        let runs: Vec<_> = seeds(12).map(|seed| lab([USUAL, other], seed).ask(&question(seed)).0).collect();
        covered.push(rate(&format!("{name}, covered"), &runs, |run| covers(ratio(run), truth)));
        let speed = other.rate / USUAL.rate;
        covered.push(rate(&format!("{name}, CPU time covered"), &runs, |run| {
            covers(candidate(run).cpu_ratio.unwrap(), 1.0 / speed)
        }));
        if other.delay == 0.0 && other.rate_limit.is_infinite() {
            covered.push(rate(&format!("{name}, throughput covered"), &runs, |run| {
                covers(candidate(run).throughput_ratio.unwrap(), speed)
            }));
        }
    }
    assert!(covered.iter().all(|&share| share >= 0.7) && covered.iter().sum::<f64>() >= 0.9 * covered.len() as f64);
}

#[test]
fn equal_servers_are_not_told_apart_on_few_requests() {
    let run = |seed| {
        let question = CompareQuestion { search: crate::question("mean<20ms", 12.0, seed), ..question(seed) };
        lab([Server::exponential(200.0); 2], seed).ask(&question).0
    };
    assert!(rate("few requests, covered", &Vec::from_iter(seeds(40).map(run)), |run| covers(ratio(run), 1.0)) >= 0.9);
}

#[test]
#[ignore = "takes over ten CPU-seconds"]
fn on_a_machine_with_two_speeds_the_gate_fails_a_loss_and_passes_no_change() {
    let same: Vec<_> = seeds(20).map(|seed| gate([REAL; 2], seed)).collect();
    let slower: Vec<_> = seeds(20).map(|seed| gate([REAL, Server { rate: 500.0 / 1.1, ..REAL }], seed)).collect();
    // The other runs are undecided, since pauses hit one side more than the other.
    // About 88% pass, and twenty runs then fall under this twice in a hundred times.
    assert!(rate("no change, passed", &same, |run| run.error.is_none()) >= 0.75);
    assert_eq!(rate("no change, failed", &same, |run| code(run) == Some(ErrorCode::Regression)), 0.0);
    assert!(rate("10% slower, failed", &slower, |run| code(run) == Some(ErrorCode::Regression)) >= 0.85);
    assert_eq!(rate("10% slower, passed", &slower, |run| run.error.is_none()), 0.0);
}

#[test]
fn a_candidate_at_the_gates_limit_is_undecided_and_gets_a_budget_if_that_would_help() {
    let at_limit = |seed| {
        let search = CapacityQuestion { budget: Span::from_secs(20.0), ..question(seed).search };
        lab([USUAL, Server { rate: 479.6, ..USUAL }], seed)
            .ask(&CompareQuestion { search, ..gated(Metric::Capacity, seed) })
            .0
    };
    let runs: Vec<_> = seeds(20).map(at_limit).collect();
    assert!(
        rate("at the limit, undecided", &runs, |run| code(run) == Some(ErrorCode::Undecided)
            && has_doubt(run, "wide_ratio"))
            >= 0.8
    );
}

#[test]
fn on_a_slow_journey_a_clear_loss_of_throughput_fails_a_gate_on_capacity() {
    let slow = Server { workers: 3, service: Service::Mixed(0.2, 4.335), rate: 40.0, ..USUAL };
    let run = |other, seed| {
        let search = CapacityQuestion { scale: users(1.0), ..crate::question("p99<460ms", 120.0, seed) };
        let mut lab = lab([slow, other], seed).with(Wander::Drift(0.1, 2.0));
        (lab.generator.think, lab.start_seconds.0) = (1.0, 2.0);
        lab.ask(&CompareQuestion { search, ..gated(Metric::Capacity, seed) }).0
    };
    let [same, slower] = [40.0, 25.0].map(|rate| Vec::from_iter(seeds(20).map(|it| run(Server { rate, ..slow }, it))));
    let has_failed = |run: &CommandResult| code(run) == Some(ErrorCode::Regression);
    assert!(rate("no change, failed", &same, has_failed) <= 0.05);
    assert!(rate("1.6 times the work, failed", &slower, has_failed) >= 0.95);
    let reasons = || slower.iter().filter_map(|run| run.error.as_ref());
    assert!(reasons().any(|error| error.message.contains("of the baseline's throughput")));
}

#[test]
fn the_closed_loops_get_most_of_the_time_in_a_comparison_of_few_users() {
    let search = CapacityQuestion { scale: users(1.0), ..crate::question("p95<500ms", 120.0, 1) };
    let mut lab = lab([Server::steady(10.0); 2], 1);
    (lab.generator.think, lab.start_seconds.0) = (1.0, 2.0);
    let history = lab.ask(&CompareQuestion { search, ..question(1) }).1;
    let [closed, paired, steady] = [TrialPurpose::Saturate, TrialPurpose::Pair, TrialPurpose::Steady]
        .map(|purpose| total_time(history.iter().filter(|trial| trial.spec.purpose == purpose)).as_secs_f64());
    assert!(closed > paired + steady, "{closed} {paired} {steady}");
}

#[test]
fn a_loss_of_throughput_decides_a_gate_unless_the_capacity_has_clearly_lost_less() {
    let between = |low: f64, high: f64| Some(Interval { estimate: Some(low.midpoint(high)), low, high: Some(high) });
    let search = crate::question("p99<50ms", 5.0, 1);
    let usual = candidate(&lab([USUAL; 2], 1).ask(&CompareQuestion { search, ..question(1) }).0).clone();
    for (low, cold, expected) in [
        (0.90, false, GateResult::Regression),
        (0.94, false, GateResult::Undecided),
        (0.90, true, GateResult::Undecided),
    ] {
        let (ratio, throughput_ratio) = (between(low, 1.3), between(0.89, 0.93));
        let candidate = CandidateResult { ratio, throughput_ratio, cold, ..usual.clone() };
        let tolerance = gated(Metric::Capacity, 1).gate.max_regression.unwrap();
        assert_eq!(tolerance.judge_candidate(Metric::Capacity, &candidate).0, expected, "{low} {cold}");
    }
}

#[test]
fn a_run_too_short_for_its_think_time_has_no_ratio_and_names_another_metric() {
    let search = CapacityQuestion { scale: users(60.0), ..crate::question("p99<50ms", 10.0, 1) };
    let mut lab = lab([Server::exponential(100.0); 2], 1);
    lab.generator.think = 60.0;
    let result = lab.ask(&CompareQuestion { search, ..gated(Metric::Capacity, 1) }).0;
    let advises = result.doubts.iter().any(|it| it.symptom.contains("no ratio") && it.remedy.contains("--metric"));
    assert!(code(&result) == Some(ErrorCode::Undecided) && advises, "{result:?}");
}

#[test]
fn the_load_on_a_busy_server_is_not_doubled() {
    let history = lab([USUAL; 2], 1).ask(&question(1)).1;
    let open = history.iter().filter(|trial| trial.spec.deployment.candidate == Some(0));
    let loads = Vec::from_iter(open.filter_map(|trial| Some(trial.spec.load.level()?.0)));
    assert!(loads[0] > 300.0 && loads[1] < 1.5 * loads[0], "{loads:?}");
}

#[test]
fn a_clear_gate_ends_early() {
    for (rate, expected) in [(800.0, None), (250.0, Some(ErrorCode::Regression))] {
        let (result, history) = lab([REAL, Server { rate, ..REAL }], 1).ask(&gated(Metric::Capacity, 1));
        assert!(code(&result) == expected && details(&result).ended_early, "{result:?}");
        let (explaining, comparing): (Vec<_>, Vec<_>) =
            history.iter().partition(|trial| trial.spec.purpose == TrialPurpose::Inspect);
        assert!(total_time(comparing).as_secs_f64() < 40.0);
        assert_eq!(explaining.is_empty(), expected.is_none());
        assert!(total_time(explaining).as_secs_f64() < 30.0);
    }
}

#[test]
fn a_run_that_is_interrupted_before_its_profiles_says_so() {
    let question = CompareQuestion {
        class_shares: [("a".into(), Share(0.5)), ("b".into(), Share(0.5))].into(),
        ..gated(Metric::Cpu, 1)
    };
    let (_, history) = lab([REAL, Server { rate: 250.0, ..REAL }], 1).ask(&question);
    let profiled = history.iter().position(|trial| trial.spec.instrument.is_some()).unwrap();
    let gains = candidate(&question.conclude(&history[..profiled])).cpu_gains.clone().unwrap();
    assert!(gains.profile_unavailable.unwrap().contains("ended before"));
}

#[test]
fn a_few_failed_trials_do_not_show_that_a_side_has_no_capacity() {
    let question = CompareQuestion { search: crate::question("p99<50ms", 120.0, 1), ..question(1) };
    let (result, history) = lab([Server { delay: 0.2, ..USUAL }, USUAL], 1).ask(&question);
    assert_eq!(candidate(&result).outcome, ComparisonOutcome::Better);
    let open = |trial: &&Trial| trial.spec.load.is_paced();
    let end = (0..history.len()).rfind(|&end| history[..end].iter().filter(open).count() == 6).unwrap();
    assert_eq!(candidate(&question.conclude(&history[..end])).outcome, ComparisonOutcome::Undecided);
}

#[test]
fn a_faster_candidate_that_is_broken_never_passes() {
    let faster = Server { rate: 700.0, ..REAL };
    for (broken, words) in [
        (Server { crash: Some((400, 3)), ..faster }, "crashed under"),
        (Server { failures: 0.02, ..faster }, "of its requests, and the baseline 0%"),
        (Server { pauses: Pauses::Every { period: 3.0, length: 0.5 }, ..faster }, "which alone breaks p99<50ms"),
        (Server { delay: 0.06, ..faster }, "misses p99<50ms at"),
        (Server { response_bytes: 60, ..faster }, "under half the baseline's size"),
        (Server { response_bytes: 600, ..faster }, "under half the baseline's size"),
    ] {
        for (seed, metric) in seeds(4).zip([Metric::Capacity, Metric::Cpu].into_iter().cycle()) {
            let result = lab([REAL, broken], seed).with(TWO_SPEEDS).ask(&gated(metric, seed)).0;
            let reason = candidate(&result).broken.as_ref();
            assert!(reason.is_some_and(|reason| reason.contains(words)), "{words}, seed {seed}: {reason:?}");
            assert!(matches!(code(&result), Some(ErrorCode::Regression | ErrorCode::Undecided)), "{words}: {result:?}");
            assert_ne!(candidate(&result).outcome, ComparisonOutcome::Better);
        }
    }
}

#[test]
fn a_rare_class_whose_responses_have_shrunk_does_not_pass() {
    let (question, mut lab) = (gated(Metric::Cpu, 1), lab([REAL; 2], 1));
    let (result, mut history) = lab.ask(&question);
    assert_eq!(code(&result), None);
    for trial in &mut history {
        let size = if trial.spec.deployment == question.baseline.1 { 16_384 } else { 512 };
        let TrialOutcome::Measured(measured) = &mut trial.outcome else { panic!() };
        measured.classes.push(ClassTally { sizes: [(size, 1)].into(), ..ClassTally::new("checkout", Tally::COARSE) });
    }
    let error = question.conclude(&history).error.unwrap();
    assert!(error.code == ErrorCode::Regression && error.message.contains("'checkout' responses at under half"));
}

#[test]
fn a_baseline_that_never_warmed_up_lets_no_candidate_pass() {
    let search = crate::question("p99<50ms", 40.0, 1);
    let cold = Server { warm_up: 5000.0, ..Server::steady(1000.0) };
    let result = lab([cold, Server::steady(1000.0)], 1).ask(&CompareQuestion { search, ..gated(Metric::Cpu, 1) }).0;
    assert!(result.error.as_ref().unwrap().message.contains("still warming up"), "{result:?}");
    assert!(code(&result) == Some(ErrorCode::Undecided) && candidate(&result).broken.is_none());
}

#[test]
fn turns_are_long_enough_for_a_queue_to_build_and_for_a_delay_to_count_little() {
    // By Pollaczek and Khinchine they carry 444 and 441 requests a second.
    let servers = [Server::steady(500.0), Server { delay: 0.006, ..Server::steady(600.0) }];
    let run = |seed| {
        let search = crate::question("mean<10ms", 60.0, seed);
        lab(servers, seed).ask(&CompareQuestion { search, ..question(seed) }).0
    };
    let runs: Vec<_> = seeds(8).map(run).collect();
    let base = |run: &CommandResult| details(run).baseline.capacity.unwrap().interval;
    assert!(
        rate("delayed, covered", &runs, |run| covers(base(run), 444.0) && covers(ratio(run), 441.0 / 444.0)) >= 0.75
    );
    let throughputs = Vec::from_iter(runs.iter().map(|run| candidate(run).throughput_ratio.unwrap().estimate_or_low()));
    assert!(throughputs.iter().all(|ratio| (1.16..1.22).contains(ratio)), "{throughputs:?}");
    // Most of the ratio's width is the model's error, which no budget narrows.
    let names_metric = |run: &CommandResult| run.doubts.iter().any(|doubt| doubt.remedy.contains("--metric"));
    assert!(rate("delayed, no budget advised", &runs, names_metric) >= 0.75);
}

#[test]
fn a_server_that_steal_time_keeps_from_filling_its_cpu_still_gets_a_short_queue_and_short_turns() {
    let question = CompareQuestion { search: crate::question("p99<50ms", 10.0, 1), ..question(1) };
    let mut history = lab([USUAL; 2], 1).ask(&question).1;
    history.truncate(history.iter().position(|trial| trial.spec.purpose == TrialPurpose::Saturate).unwrap());
    let mut next_with = |steal| {
        for trial in history.iter_mut().filter(|trial| trial.spec.purpose == TrialPurpose::WarmUp) {
            let TrialOutcome::Measured(measured) = &mut trial.outcome else { unreachable!() };
            measured.tiers[0].cpu = Reading::Value(Share(0.8));
            measured.hosts =
                vec![HostSteal { name: measured.tiers[0].host.clone(), steal: Reading::Value(Share(steal)) }];
        }
        question.next(&history).remove(0)
    };
    let [stolen, idle] = [0.2, 0.0].map(&mut next_with);
    assert_eq!(stolen.load, Load::Connections(Count(8)));
    assert!(idle.turn.unwrap().as_secs_f64() > 2.0 * stolen.turn.unwrap().as_secs_f64());
}

#[test]
fn a_closed_loops_turn_outlasts_the_pages_that_its_clients_have_to_finish() {
    let question = CompareQuestion { search: crate::question("p99<50ms", 100.0, 1), ..question(1) };
    let mut history = lab([USUAL; 2], 1).ask(&question).1;
    history.truncate(history.iter().position(|trial| trial.spec.purpose == TrialPurpose::Saturate).unwrap());
    let single = question.next(&history).remove(0);
    for trial in history.iter_mut().filter(|trial| trial.spec.purpose == TrialPurpose::WarmUp) {
        let TrialOutcome::Measured(measured) = &mut trial.outcome else { unreachable!() };
        // At the same throughput, each turn ends 160 ms late.
        let turns = trial.spec.duration.div_duration_f64(*trial.spec.turn.unwrap()).ceil();
        let longer = Span::from_secs(trial.spec.duration.as_secs_f64() + 0.16 * turns);
        measured.completed = (measured.completed as f64 * longer.div_duration_f64(*measured.duration)) as u64;
        measured.duration = longer;
    }
    let of_pages = question.next(&history).remove(0);
    assert_eq!([single.load, of_pages.load], [Load::Connections(Count(8)); 2]);
    let turns = [single, of_pages].map(|spec| spec.turn.unwrap().as_secs_f64());
    assert!(turns[0] < 0.05 && (0.25..0.4).contains(&turns[1]), "{turns:?}");
}

#[test]
fn the_baselines_capacity_is_right_on_a_slow_server_and_on_a_distant_one_loaded_by_several_event_loops() {
    let distant = Server { delay: 0.2, ..Server::exponential(500.0) };
    // By Pollaczek and Khinchine, and by the formula of the exponential queue.
    for (server, is_split, slo, truth) in
        [(Server::steady(50.0), false, "mean<100ms", 44.4), (distant, true, "mean<220ms", 450.0)]
    {
        let base = |seed| {
            let mut lab = lab([server; 2], seed);
            lab.generator.is_split = is_split;
            let result = lab.ask(&CompareQuestion { search: crate::question(slo, 60.0, seed), ..question(seed) }).0;
            details(&result).baseline.capacity.unwrap().interval
        };
        let runs: Vec<_> = seeds(8).map(base).collect();
        assert!(rate(slo, &runs, |interval| covers(*interval, truth)) >= 0.75, "{runs:?}");
    }
}

#[test]
fn a_candidate_that_fails_far_more_than_a_failing_baseline_does_not_pass() {
    let result = lab([0.02, 0.5].map(|failures| Server { failures, ..REAL }), 1).ask(&gated(Metric::Cpu, 1)).0;
    assert!(result.error.is_some() && candidate(&result).broken.is_some(), "{result:?}");
}

#[test]
fn faults_that_both_sides_have_neither_fail_the_gate_nor_end_the_run() {
    let pauses = Pauses::Random { per_second: 0.1, shortest: 0.15, longest: 0.25 };
    for (server, slo) in
        [(Server { pauses, ..REAL }, "p99<50ms"), (Server { failures: 0.04, ..REAL }, "p90<50ms,errors<10%")]
    {
        let run = |seed| {
            let question = CompareQuestion { search: crate::question(slo, 60.0, seed), ..gated(Metric::Cpu, seed) };
            lab([server; 2], seed).ask(&question).0
        };
        // The very first probe must succeed, and on these seeds it does.
        let runs: Vec<_> = (0..6).map(run).collect();
        assert!(
            runs.iter().all(|run| details(run).starts >= Some(4) && code(run) != Some(ErrorCode::Regression)),
            "{slo}"
        );
        assert!(runs.iter().all(|run| code(run) != Some(ErrorCode::ProbeFailed)), "{slo}");
    }
}

#[test]
fn each_variant_of_one_program_is_warmed_for_as_long_as_it_needs() {
    let named = |jit: &str| {
        (jit.to_owned(), Deployment { settings: [("jit".to_owned(), jit.to_owned())].into(), ..Default::default() })
    };
    let question = CompareQuestion { baseline: named("off"), candidates: vec![named("on")], ..question(1) };
    for warm_up in [300.0, 2000.0] {
        let warms_up = Server { warm_up, ..Server::steady(750.0) };
        let mut lab = SimulatedLab::of(
            move |it| Some(if it.settings["jit"] == "on" { warms_up } else { Server::steady(500.0) }),
            1,
        );
        let result = lab.ask(&question).0;
        assert!(
            (candidate(&result).throughput_ratio.unwrap().estimate_or_low() / 1.5 - 1.0).abs() < 0.03,
            "{result:?}"
        );
    }
}

#[test]
fn a_change_of_size_is_a_doubt_without_a_gate_and_can_be_allowed() {
    let servers = [REAL, Server { response_bytes: 60, rate: 700.0, ..REAL }];
    let result = lab(servers, 1).ask(&question(1)).0;
    assert!(has_doubt(&result, "responses_differ") && candidate(&result).outcome == ComparisonOutcome::Better);
    let mut allowed = gated(Metric::Capacity, 1);
    allowed.gate.allows_size_change = true;
    let result = lab(servers, 1).ask(&allowed).0;
    assert!(result.error.is_none() && !has_doubt(&result, "responses_differ"));
}

#[test]
fn the_metric_decides_what_the_gate_judges() {
    // It is as fast, but each response takes a millisecond longer to arrive.
    let judged = |metric| code(&lab([REAL, Server { delay: 0.001, ..REAL }], 1).ask(&gated(metric, 1)).0);
    assert_eq!([Metric::Throughput, Metric::Cpu, Metric::P50].map(judged), [None, None, Some(ErrorCode::Regression)]);
}

#[test]
fn latency_is_compared_under_one_load() {
    let result = lab([USUAL, Server { service: Service::Exponential(0.0), ..USUAL }], 1).ask(&question(1)).0;
    let latency = candidate(&result).latency.as_ref().unwrap();
    // By Pollaczek and Khinchine, a constant service time halves the wait.
    let busy = latency.load.level().unwrap().0 / USUAL.rate;
    let mean = latency.ratios["mean"];
    assert!(covers(mean, 1.0 - busy / 2.0) && mean.high < Some(1.0), "{latency:?}");
    assert_eq!(latency.within.as_ref().unwrap().threshold, Span::from_millis(50));
}

#[test]
fn users_who_think_for_long_give_every_candidate_its_time_or_no_ratio() {
    let ratios = |seconds| {
        let search = CapacityQuestion { scale: users(6.5), ..crate::question("mean<1s", seconds, 1) };
        let named = |index| (format!("server {index}"), Deployment { candidate: Some(index), ..Default::default() });
        let question = CompareQuestion { search, candidates: (1..7).map(named).collect(), ..question(1) };
        let result = SimulatedLab::of(|_| Some(Server::steady(300.0)), 1).ask(&question).0;
        Vec::from_iter(details(&result).candidates.iter().map(|candidate| candidate.ratio))
    };
    let (enough, too_short) = (ratios(60.0), ratios(4.0));
    assert!(enough.iter().all(|ratio| ratio.is_some_and(|it| it.estimate.is_some() && covers(it, 1.0))), "{enough:?}");
    assert!(too_short.iter().all(|ratio| ratio.is_some_and(|it| it.low == 0.0 && it.high.is_none())), "{too_short:?}");
}

#[test]
fn trials_of_users_that_are_hardly_longer_than_their_waits_lower_the_low_end_and_widen_the_ratio() {
    let search = CapacityQuestion { scale: users(6.5), ..crate::question("p95<3s", 240.0, 1) };
    let question = CompareQuestion { search, ..question(1) };
    let (long, mut history) = lab([Server::steady(300.0); 2], 1).ask(&question);
    let own = history.iter_mut().filter(|trial| trial.spec.deployment == question.baseline.1);
    own.for_each(|trial| trial.spec.duration = trial.spec.duration.min(Span::from_secs(1.0)));
    let short = question.conclude(&history);
    let low = |result| details(result).baseline.capacity.unwrap().interval.low;
    assert!(low(&short) < low(&long) && ratio(&short).high > ratio(&long).high, "{:?}", [&short, &long].map(low));
}

#[test]
fn closed_loops_that_leave_the_server_idle_give_no_saturated_throughput() {
    let search = crate::question("mean<520ms", 60.0, 1);
    let distant = Server { delay: 0.5, ..Server::exponential(500.0) };
    let result = lab([distant; 2], 1).ask(&CompareQuestion { search, ..question(1) }).0;
    assert_eq!((details(&result).baseline.throughput, candidate(&result).throughput_ratio), (None, None));
    assert!(candidate(&result).cpu_ratio.is_some());
}

#[test]
fn a_capacity_in_users_has_its_request_rate_and_think_time() {
    let search = CapacityQuestion { scale: users(6.5), ..crate::question("mean<1s", 120.0, 1) };
    let result =
        lab([Server::steady(100.0), Server::steady(150.0)], 1).ask(&CompareQuestion { search, ..question(1) }).0;
    let capacity = candidate(&result).side.capacity.unwrap();
    let traffic = capacity.traffic.unwrap();
    assert!(traffic.think_time == users(6.5).think_time && covers(ratio(&result), 1.5), "{result:?}");
    // By Little's law, each user's round is 6.5 s of think time and about 1 s of latency.
    assert!((7.0..8.0).contains(&(capacity.interval.estimate_or_low() / traffic.requests_per_second)), "{capacity:?}");
}

#[test]
fn capacities_capped_by_the_generator_or_max_rate_are_not_a_tie() {
    let limited = |rates: [f64; 2]| {
        let mut lab = lab(rates.map(Server::steady), 1);
        lab.generator.limit = 900.0;
        lab.ask(&question(1)).0
    };
    let (one, both) = (limited([300.0, 3000.0]), limited([2500.0, 3000.0]));
    assert!(
        ratio(&one).low > 2.0 && ratio(&one).high.is_none() && candidate(&one).outcome == ComparisonOutcome::Better,
        "{one:?}"
    );
    assert_eq!(candidate(&one).side.capacity.unwrap().limited_by, LimitedBy::Generator);
    assert_eq!(ratio(&both), Interval { estimate: None, low: 0.0, high: None });
    for (result, named) in [(&one, "for server 1."), (&both, "for every deployment.")] {
        assert!(
            result.doubts.iter().any(|it| it.code.as_str() == "capped_by_generator" && it.symptom.ends_with(named))
        );
    }

    let (mut question, mut lab) = (question(1), lab([USUAL; 2], 1));
    (question.search.max_rate, lab.generator) =
        (Some(Rate(100.0)), Generator { max_rate: 100.0, ..Generator::PERFECT });
    let (result, history) = lab.ask(&question);
    assert!(
        has_doubt(&result, "capped_by_max_rate") && candidate(&result).throughput_ratio.unwrap().estimate.is_none()
    );
    assert!(history.iter().filter_map(|trial| trial.spec.load.level()).all(|(level, _)| level <= 100.0));
}

#[test]
fn a_candidate_that_meets_no_load_is_worse() {
    let hopeless = Server { delay: 0.06, ..USUAL };
    let result = lab([USUAL, hopeless], 1).ask(&question(1)).0;
    assert!(candidate(&result).outcome == ComparisonOutcome::Worse && candidate(&result).side.capacity.is_none());
    assert_eq!(code(&lab([hopeless; 2], 1).ask(&question(1)).0), Some(ErrorCode::NoLoadMeetsSlo));
}

#[test]
fn a_candidate_that_does_not_start_is_named() {
    let mut question = question(1);
    question.candidates[0].1.candidate = Some(2);
    let error = lab([USUAL; 2], 1).ask(&question).0.error.unwrap();
    assert!(error.code == ErrorCode::StackFailed && error.message.starts_with("server 1: "), "{error}");
}

#[test]
fn servers_that_cannot_run_together_or_start_slowly_are_doubted_and_keep_to_the_budget() {
    for (is_exclusive, start, doubt) in [(true, 0.2, "not_interleaved"), (false, 6.0, "few_starts")] {
        let mut lab = lab([500.0, 750.0].map(|rate| Server { rate, pauses: Pauses::Never, ..REAL }), 1);
        (lab.is_exclusive, lab.start_seconds.0) = (is_exclusive, start);
        let result = lab.ask(&question(1)).0;
        assert!(
            has_doubt(&result, doubt) && candidate(&result).outcome == ComparisonOutcome::Better,
            "{:?} {:?}",
            ratio(&result),
            result.doubts
        );
        assert!(covers(candidate(&result).throughput_ratio.unwrap(), 1.5), "{:?}", candidate(&result).throughput_ratio);
        assert!((50.0..63.0).contains(&lab.clock), "{}", lab.clock);
    }
}

#[test]
fn many_candidates_are_each_measured_beside_the_baseline() {
    let named = |index: usize| (index.to_string(), Deployment { candidate: Some(index), ..Default::default() });
    let question = CompareQuestion {
        candidates: (1..8).map(named).collect(),
        search: crate::question("p99<50ms", 150.0, 1),
        ..question(1)
    };
    let mut lab = SimulatedLab::of(|it| Some(Server::steady(400.0 + 40.0 * it.candidate? as f64)), 1).with(TWO_SPEEDS);
    let result = lab.ask(&question).0;
    for (candidate, index) in details(&result).candidates.iter().zip(1..) {
        assert!(
            (candidate.throughput_ratio.unwrap().estimate_or_low() / (1.0 + 0.1 * f64::from(index)) - 1.0).abs() < 0.03,
            "{candidate:?}"
        );
    }
    assert!((130.0..155.0).contains(&lab.clock), "{}", lab.clock);
}

#[test]
fn a_run_resumes_at_any_round_and_more_budget_adds_starts() {
    let (mut question, mut lab) =
        (CompareQuestion { search: crate::question("mean<5x", 20.0, 1), ..question(1) }, lab([USUAL; 2], 1));
    let (result, mut history) = lab.ask(&question);
    for played in (0..=history.len()).step_by(2) {
        assert!(question.next(&history[..played]).iter().eq(history[played..].iter().take(2).map(|trial| &trial.spec)));
        assert!(question.conclude(&history[..played]).details.is_some() || played < history.len() / 2);
    }
    question.search.budget = Span::from_secs(60.0);
    let starts = [&result, &ask(&question, &mut lab, &mut history)].map(|result| details(result).starts.unwrap());
    assert!(starts[1] >= starts[0] + 4, "{starts:?}");
}

#[test]
fn a_slow_server_is_saturated_with_enough_connections_to_show_a_cost_of_concurrency() {
    let slow = Server::steady(40.0);
    let question = CompareQuestion { search: crate::question("p95<200ms", 60.0, 1), ..question(1) };
    // The SLO allows about eight requests in flight. With those the candidate has 0.825 of the throughput, and with four 0.925.
    let (result, _) = lab([slow, Server { collapse: 1.0, ..slow }], 1).ask(&question);
    assert!(candidate(&result).throughput_ratio.unwrap().high.unwrap() < 0.9);
}
