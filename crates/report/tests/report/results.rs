//! What every kind of result must show: the SLO's percentiles, and the traffic behind a number of virtual users.

use corewise_model::load::LoadUnit;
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
        load: serde_json::from_value(json!({"users": 1})).unwrap(),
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
        assert_contains(&shown, &["latency at 200 users:", "too few pairs"]);
    }
    let shown = terminal(&comparison(), 100);
    assert!(shown.lines().any(|line| line.split_whitespace().eq(["old", "new", "ratio"])), "{shown}");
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
fn the_csv_ends_with_p95_and_an_older_result_gets_it_from_its_trial() {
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
    let last: Vec<_> = out.lines().map(|line| line.rsplit(',').next().unwrap()).collect();
    assert_eq!([last[0], last[3]], ["p95_ms", &p95.to_string()]);
}
