//! What every kind of result must show: the SLO's percentiles, and the traffic behind a number of virtual users.

use corewise_model::load::LoadUnit;
use corewise_model::results::compare::ComparisonOutcome;
use corewise_model::results::{
    AtCapacity, Capacity, CommandResult, Interval, Latencies, LimitedBy, ResultDetails, SloCapacity,
};
use corewise_model::run::StoredRun;
use corewise_model::trial::TrialPurpose;
use corewise_model::units::{Share, Span};
use corewise_report::{TerminalStyle, csv, html, markdown, text};
use serde_json::{Value, json};

use crate::support::*;

const SLO: &str = "p95<200ms,p99.99<1s";

fn terminal(result: &CommandResult, width: usize) -> String {
    text(result, TerminalStyle { colour: false, width })
}

/// The result in a terminal, as Markdown and as HTML.
fn every_format(result: &CommandResult) -> [String; 3] {
    let run = StoredRun { result: Some(result.clone()), trials: Vec::new(), ..load_run(1.0, SLO, &["page"]) };
    [terminal(result, 100), markdown(result, None), html(&run).unwrap().replace("&#x2f;", "/")]
}

fn result_of(details: Value) -> CommandResult {
    CommandResult::new(Some(serde_json::from_value(details).unwrap()), Vec::new(), None)
}

/// A capacity of 1,230 requests/s with 5 s think time.
fn users() -> Capacity {
    let interval = Interval { estimate: Some(380.0), low: 340.0, high: Some(430.0) };
    Capacity::new(interval, LoadUnit::Users, LimitedBy::Server).with_traffic(Some(1234.0), Some(Span::from_secs(5.0)))
}

/// The latency of each percentile is its number in milliseconds, less 90.
fn latencies() -> Latencies {
    Latencies::from_quantiles(Some(1.0), Some(10.0), |share| Some((100.0 * share - 90.0).max(0.5)), &[slo(SLO)])
}

fn search() -> CommandResult {
    let at_capacity = AtCapacity {
        requests_per_second: 1234.0,
        megabits_per_second: 1.0,
        streams: None,
        load: serde_json::from_value(json!({"users": 1})).unwrap(),
        trials: 5,
        failed_trials: 1,
        all: None,
        requests: Default::default(),
        latency_ms: [("page".to_owned(), latencies())].into(),
        addresses: Default::default(),
        tier_cpu: Default::default(),
        generators: Vec::new(),
    };
    let (capacity, at_capacity, server_cpu) = (Some(users()), Some(at_capacity), Some(Share(1.013)));
    capacity_result(vec![SloCapacity {
        capacity,
        at_capacity,
        server_cpu,
        ..objective(SLO, None, 1.0, None, LimitedBy::Server)
    }])
}

fn comparison() -> CommandResult {
    let ratio = Interval { estimate: Some(0.14), low: 0.002, high: Some(12.0) };
    let latency = json!({"load": {"users": 200}, "baseline_ms": latencies(), "candidate_ms": latencies(), "ratios": {"p95": ratio}});
    let candidate =
        json!({"name": "new", "capacity": users(), "outcome": "undecided", "ratio": ratio, "latency": latency});
    let baseline = json!({"name": "old", "capacity": users()});
    result_of(json!({"question": "compare", "slo": SLO, "baseline": baseline, "candidates": [candidate], "pairs": 1}))
}

/// A comparison under a gate of 5%, in which the candidate does 10% more work.
fn gated(metric: &str, result: &str, broken: Option<&str>) -> CommandResult {
    let around = |ratio: f64| Interval { estimate: Some(ratio), low: ratio - 0.01, high: Some(ratio + 0.01) };
    let capacity =
        |rate| Capacity::new(around(1.0).map(|it| it * rate), LoadUnit::RequestsPerSecond, LimitedBy::Server);
    let baseline = json!({"name": "old", "capacity": capacity(900.0), "throughput": 1100, "cpu_ms_per_request": 0.9, "warm_up_seconds": 2.5});
    let candidate = json!({"name": "new", "capacity": capacity(800.0), "throughput": 1000, "cpu_ms_per_request": 0.99,
        "outcome": "worse", "ratio": around(0.89), "throughput_ratio": around(0.91), "cpu_ratio": around(1.1), "broken": broken});
    let gate = json!({"max_regression": 0.05, "metric": metric, "result": result});
    result_of(json!({"question": "compare", "slo": SLO, "baseline": baseline, "candidates": [candidate], "pairs": 40,
        "starts": 6, "ended_early": true, "gate": gate}))
}

fn scale() -> Value {
    let ratio = Interval { estimate: Some(0.8), low: 0.59, high: Some(1.23) };
    let points = [1, 2].map(|cores| json!({"cores": cores, "size": cores, "name": format!("size {cores}"), "deployment": {}, "capacity": users(), "speedup": ratio, "efficiency": ratio, "server_cpu": 1.01}));
    let curve = json!({"slo": SLO, "points": points});
    json!({"question": "scale", "points": points, "objectives": [curve], "per": "core", "steady": [], "trials": 1, "took": "1s"})
}

fn tune() -> CommandResult {
    let ratio = Interval::exactly(1.0);
    let best = json!({"settings": {}, "deployment": {}, "capacity": users(), "ratio": ratio});
    let mut details = json!({"case": {}, "best": best, "baseline": best, "ratio": ratio, "others": [], "pairs": 1});
    let more = json!({"effects": [], "ranking": [], "candidates": 1, "tried": 1});
    details.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let more =
        json!({"question": "tune", "slo": SLO, "across": [details, details], "skipped": [], "trials": 1, "took": "1s"});
    details.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    result_of(details)
}

fn explain() -> CommandResult {
    let point = json!({"deployment": {}, "capacity": users(), "trial": 1, "load": {"connections": 8}, "requests_per_second": 9});
    result_of(json!({"question": "explain", "findings": [], "functions": [], "points": [point]}))
}

fn cost() -> CommandResult {
    let fleet = json!({"copies": 2, "machines": 2, "tco": 2});
    let option = json!({"name": "small", "machines": 1, "tco": 1, "performance": 380, "traffic": users().traffic, "per_tco": 1, "per_tco_squared": 1, "fleet": fleet});
    result_of(
        json!({"question": "cost", "options": [option], "years": 1, "measure": "capacity", "unit": "users", "target_load": 760}),
    )
}

#[test]
fn a_capacity_in_users_comes_with_its_request_rate_and_think_time() {
    for result in [search(), comparison(), result_of(scale()), tune(), explain(), cost()] {
        for shown in every_format(&result) {
            assert_contains(&shown, &["virtual users", "requests/s", "1,230", "think time", "5 s"]);
        }
    }
    assert_contains(&terminal(&cost(), 200), &["For 760 virtual users", "(2,470 requests/s with 5 s think time)"]);
    assert_eq!(terminal(&tune(), 200).matches("1,230").count(), 4, "in each case, and in the table of both");
}

#[test]
fn a_comparison_names_its_columns_and_the_load_of_its_latencies() {
    for shown in every_format(&comparison()) {
        assert_contains(&shown, &["latency at 200 users:", "too uncertain"]);
    }
    let shown = terminal(&comparison(), 100);
    assert!(shown.lines().any(|line| line.split_whitespace().eq(["old", "new", "ratio"])), "{shown}");
}

#[test]
fn a_comparison_shows_throughput_and_cpu_time_and_its_gate_names_the_metric() {
    let expected = "\
new is worse than old
  Its capacity is 0.890x the baseline's (95% confidence interval 0.880x to 0.900x). Its CPU time per
  request is 1.100x the baseline's (95% confidence interval 1.090x to 1.110x).
  SLO            p95<200ms, p99.99<1s, errors<0.1%
  Measured       in 40 rounds, over 6 starts of each server

                                      old               new                      ratio
  capacity (requests/s)  900 (891 to 909)  800 (792 to 808)  0.890x (0.880x to 0.900x)
  saturated throughput            1,100/s           1,000/s  0.910x (0.900x to 0.920x)
  CPU time per request             900 µs            990 µs  1.100x (1.090x to 1.110x)
  warm-up                           2.5 s     never settled

Gate failed: a rise of more than 5% in CPU time per request (clear enough to end the run early)
";
    assert_eq!(terminal(&gated("cpu", "regression", None), 100), expected);
    for shown in every_format(&gated("throughput", "undecided", None)) {
        assert_contains(&shown, &["a loss of more than 5% in throughput is not ruled out", "1,100/s", "990 µs"]);
    }
    assert!(!terminal(&comparison(), 100).contains("settled"), "an older run did not look for it");
}

#[test]
fn a_candidate_that_fails_the_gate_is_not_advised_whatever_its_capacity() {
    let failed = ("cpu", "regression", ["new is worse than old in CPU time per request", "Keep old."]);
    for (metric, result, words) in [failed, ("p95", "undecided", ["new is better than old", "Use new."])] {
        let mut result = gated(metric, result, None);
        let Some(ResultDetails::Compare(compared)) = &mut result.details else { panic!("no comparison") };
        compared.candidates[0].outcome = ComparisonOutcome::Better;
        assert_contains(&every_format(&result)[2], &words);
    }
}

#[test]
fn a_share_from_few_samples_opens_as_an_interval() {
    for (samples, opening) in [(400, "40% of all CPU time is under tax (shop.py:7)"), (20, "26% to 54% of all CPU")] {
        let mut result = explain();
        let Some(ResultDetails::Explain(explained)) = &mut result.details else { panic!("no explanation") };
        let function = json!({"name": "tax", "tier": "app", "share": 0.4, "samples": samples, "excludes_callees": false,
            "layer": "application", "runtime": "python", "file": "shop.py", "line": 7});
        explained.application_functions = vec![serde_json::from_value(function).unwrap()];
        assert_contains(&terminal(&result, 100), &[opening]);
    }
}

#[test]
fn a_broken_candidate_heads_its_summary_and_the_gates() {
    for shown in every_format(&gated("capacity", "regression", Some("crashed under 800 requests/s"))) {
        assert_contains(&shown, &["Gate failed: new is broken"]);
        assert_eq!(["new is broken", "It crashed under 800"].map(|part| shown.matches(part).count()), [2, 1]);
        assert!(!shown.contains("is worse") && !shown.contains("a loss"), "{shown}");
    }
}

#[test]
fn a_search_tells_its_warm_up_and_the_wandering_apart_from_sampling() {
    let mut run = curve_run(1);
    let search = search_of(&mut run);
    search.objectives.push(search.objectives[0].clone());
    for shown in every_format(run.result.as_ref().unwrap()) {
        assert_contains(&shown, &["±4% from sampling, ±9% from pauses", "wandered by 18%"]);
        assert_eq!(["12.5 s, until", "for 75% of 60 s", "by 18%"].map(|part| shown.matches(part).count()), [1; 3]);
    }
    let search = search_of(&mut run);
    (search.warm_up_seconds, search.objectives[0].uncertainty) = (None, None);
    assert_contains(&terminal(&run.result.unwrap(), 100), &["speed never settled", "wandered by 18%"]);
}

#[test]
fn latency_tables_show_the_percentiles_of_the_slo() {
    for shown in [search(), comparison()].iter().flat_map(every_format) {
        assert_contains(&shown, &["5 ms", "9.99 ms"]);
    }
    let heading = |objective| {
        let shown = terminal(&load_run(500.0, objective, &["page"]).result.unwrap(), 100);
        Vec::from_iter(shown.lines().find(|line| line.contains("mean")).unwrap().split_whitespace()).join(" ")
    };
    assert_eq!(heading(SLO), "mean p50 p90 p95 p99 p99.9 p99.99 max");
    assert_eq!(heading("p99.9<1s"), "mean p50 p90 p99 p99.9 max");
    assert_contains(&html(&load_run(500.0, SLO, &["page"])).unwrap(), &["with a p95 latency of"]);
}

#[test]
fn a_wide_table_fits_the_terminal_and_loses_no_column() {
    let result = load_run(500.0, "p75<1s,p95<1s,p99.5<1s,p99.99<1s", &["static", "dynamic"]).result.unwrap();
    for width in [60, 80, 100] {
        let shown = terminal(&result, width);
        assert!(shown.lines().all(|line| line.chars().count() <= width), "{shown}");
        let table = shown.split_once("\n\n").unwrap().1;
        assert_contains(table, &["mean", "p75", "p95", "p99.5", "p99.99", "max", "errors"]);
    }
}

#[test]
fn no_figure_is_impossible_and_one_of_a_thing_is_singular() {
    for result in [search(), comparison(), result_of(scale()), tune()] {
        let shown = terminal(&result, 200);
        for wrong in ["0.00x", "101%", "123%", "1 users", "1 pairs", "1 deployments"] {
            assert!(!shown.contains(wrong), "{wrong} in:\n{shown}");
        }
    }
    assert_contains(&terminal(&result_of(scale()), 200), &["0.80 (0.59 to 1.23)", "100%"]);
}

#[test]
fn the_csv_has_p95_and_an_older_result_gets_it_from_its_trial() {
    let mut run = load_run(500.0, SLO, &["static", "dynamic"]);
    let complete = run.result.clone();
    let Some(ResultDetails::Load(load)) = &mut run.result.as_mut().unwrap().details else { panic!("no load") };
    let p95 = load.all.latency_ms.p95.unwrap();
    for latencies in load.classes.values_mut().map(|class| &mut class.latency_ms).chain([&mut load.all.latency_ms]) {
        (latencies.p95, latencies.slo_percentiles) = Default::default();
    }
    run.trials.insert(0, trial(TrialPurpose::Given, 400.0, 1.0, &["static"]));
    run.backfill();
    assert_eq!(run.result, complete);

    let mut out = Vec::new();
    csv(&run, &mut out).unwrap();
    let out = String::from_utf8(out).unwrap();
    let lines: Vec<_> = out.lines().collect();
    assert!(
        lines[0].ends_with(",p95_ms,cpu_ms_per_request,round") && lines[3].ends_with(&format!(",{p95},0.5,")),
        "{out}"
    );
}
