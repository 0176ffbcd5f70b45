//! What a released version stored still opens, whole. The fixtures were written by that version, and are never edited.
//!
//! `v1.tar.xz` is a user's folder under commit 2434751: a run of every command, finished and interrupted, with the
//! stack, workload, trace, sample and cost file that they read. It leaves out the reports, which are made again.

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::serialization::Deserializer;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Finished, TestDir, signal, wait_until};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
const SEARCHES: [&str; 6] = ["capacity", "scale", "explain", "compare", "tune", "survey"];

/// Each run then counts as made in the dir's folder, on this machine's kind of CPU.
fn unpack() -> (TestDir, Vec<String>) {
    let dir = TestDir::shared();
    Finished::from(
        dir.shell(&format!("cp -r '{FIXTURES}'/v1-* . && tar -xf '{FIXTURES}/v1.tar.xz' && chmod -R u+w .")),
    )
    .exits(0);
    let names = std::fs::read_dir(dir.path("")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let runs: Vec<_> = names.filter(|name| dir.path(name).join("facts.json").exists()).collect();
    dir.run("load -c 1 -d 100ms --out here");
    let model = &json(&dir, "here/facts.json")["hosts"][0]["cpu_model"];
    for run in &runs {
        let mut facts = json(&dir, &format!("{run}/facts.json"));
        facts["directory"] = dir.path("").to_str().into();
        facts["hosts"].as_array_mut().unwrap().iter_mut().for_each(|host| host["cpu_model"] = model.clone());
        dir.write(&format!("{run}/facts.json"), facts.to_string());
    }
    (dir, runs)
}

fn json(dir: &TestDir, file: &str) -> Value {
    serde_json::from_str(&dir.read(file)).unwrap_or_default()
}

/// Asserts that `now` has all that `then` had. It may have more keys.
fn assert_holds(now: &Value, then: &Value, place: &str) {
    match then {
        Value::Object(keys) => {
            keys.iter().for_each(|(key, then)| assert_holds(&now[key], then, &format!("{place}.{key}")))
        }
        Value::Array(list) => {
            list.iter().enumerate().for_each(|(at, then)| assert_holds(&now[at], then, &format!("{place}.{at}")))
        }
        _ if now == then || buckets(then).is_some_and(|then| buckets(now) == Some(then)) => {}
        _ => panic!("{place} is {now}, and was {then}"),
    }
}

/// The counts of a histogram, as HdrHistogram's own reader finds them. Equal ones may be encoded with different ranges.
fn buckets(text: &Value) -> Option<Vec<(u64, u64)>> {
    let bytes = BASE64_STANDARD.decode(text.as_str()?).ok()?;
    let histogram = Deserializer::new().deserialize::<u64, _>(&mut &bytes[..]).ok()?;
    Some(histogram.iter_recorded().map(|bucket| (bucket.value_iterated_to(), bucket.count_at_value())).collect())
}

#[test]
#[ignore = "needs xz"]
fn every_kind_of_run_keeps_its_result_and_its_trials() {
    let (dir, runs) = unpack();
    assert_eq!(runs.len(), 24);
    for run in runs {
        let stored = json(&dir, &format!("{run}/result.json"));
        let ran = dir.json(&format!("report {run}")).exits(0);
        for (key, value) in stored.as_object().into_iter().flatten().filter(|(key, _)| *key != "run") {
            assert_holds(ran.get(key), value, &format!("{run}: {key}"));
        }
        let (opened, lines) = (corewise_lab::folder::read(&dir.path(&run)).unwrap(), dir.trials(&run));
        let stored_again = serde_json::from_str(&serde_json::to_string(&opened.trials).unwrap()).unwrap();
        assert_holds(&stored_again, &lines.clone().into(), &run);
        assert!(lines.is_empty() || dir.read(&format!("{run}/report.html")).contains("<table"), "{run}");
    }
}

#[test]
#[ignore = "needs xz"]
fn old_results_get_p95_and_the_request_rate_of_their_users_from_the_trials() {
    let (dir, _) = unpack();
    for (run, place) in [
        ("v1-load", "latency_ms"),
        ("v1-load", "lag_ms"),
        ("replay-sample", "latency_ms"),
        ("replay-sample", "sample.windows.0.latency_ms"),
        ("compare", "candidates.0.latency.baseline_ms"),
        ("capacity-users", "objectives.0.at_capacity.latency_ms.home"),
    ] {
        let ran = dir.json(&format!("report {run}")).exits(0);
        let [p90, p95, p99] = ["p90", "p95", "p99"].map(|key| ran.number(&format!("{place}.{key}")));
        assert!(p90 <= p95 && p95 <= p99 && p90 < p99, "{run} {place}: {p90} {p95} {p99}");
    }
    dir.json("report capacity-users").within("capacity.traffic.requests_per_second", 498.0..499.0);
}

#[test]
#[ignore = "needs xz, taskset and nginx"]
fn every_interrupted_search_goes_on_after_its_last_trial() {
    let (dir, _) = unpack();
    let runs = SEARCHES.map(|command| (command, format!("{command}-interrupted")));
    for (command, run) in runs.into_iter().chain([("capacity", "capacity-killed".to_owned())]) {
        let before = dir.read(&format!("{run}/trials.jsonl"));
        let mut resumed = dir.shell(&format!("exec taskset -c 0,1 $COREWISE {command} --resume {run}"));
        let has_grown = || dir.read(&format!("{run}/trials.jsonl")).len() > before.len();
        wait_until("it has run a trial", || has_grown() || resumed.try_wait().unwrap().is_some());
        assert!(has_grown(), "{run}: {:?}", Finished::from(resumed));
        signal(resumed.id(), Signal::INT);
        resumed.wait_with_output().unwrap();
        assert!(dir.read(&format!("{run}/trials.jsonl")).starts_with(&before), "{run}");
    }
}

#[test]
#[ignore = "needs xz and nginx"]
fn stored_studies_recordings_and_prices_give_what_they_gave() {
    let (dir, runs) = unpack();
    for run in runs.iter().filter(|run| *run != "cost") {
        let command = json(&dir, &format!("{run}/facts.json"))["question"].take();
        dir.run(&format!("{} --study {run}/study.toml --dry-run", command.as_str().unwrap())).exits(0);
    }
    dir.json("trace info day.trace").exits(0).has("requests", 900);
    let sent = json(&dir, "replay-sample/result.json")["requests"]["scheduled"].take();
    dir.json("replay sample --speed 2000x").has("requests.scheduled", sent);
    assert_holds(
        dir.json("cost cost.toml").exits(0).get("options"),
        &json(&dir, "cost/result.json")["options"],
        "cost",
    );
    dir.json("explain survey").exits(0).has("question", "explain");
    dir.json("compare capacity capacity").exits(0).has("question", "compare");
}
