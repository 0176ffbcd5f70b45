//! Load over time: stages of rates and users, the timeline, and its series in a real Prometheus.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::Child;

use corewise_testkit::behaviour::{self, SeenRequest};
use corewise_testkit::server::KnownServer;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::messages::{count, header, response};
use crate::support::{Finished, TestDir, free_port, ms, path, signal, wait_until};

/// One figure of each second.
fn series(ran: &Finished, key: &str) -> Vec<f64> {
    ran.get("timeline").as_array().unwrap().iter().map(|point| point[key].as_f64().unwrap()).collect()
}

#[track_caller]
fn assert_near(found: &[f64], expected: &[f64], tolerance: f64) {
    let is_near = found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() <= tolerance);
    assert!(is_near && found.len() == expected.len(), "{found:?} is not {expected:?}");
}

#[test]
fn a_staged_rate_schedules_the_area_under_its_ramps_on_any_number_of_threads() {
    let dir = TestDir::shared();
    for (flags, areas) in [
        ("-t 1 --stage 2s:400", [100.0, 300.0]),
        ("-t 2 -R 100 --stage 1s:300 --stage 0s:600 --stage 1s:0", [200.0, 300.0]),
    ] {
        let server = KnownServer::start(behaviour::instant()).unwrap();
        let ran = dir.json(&format!("load {} --arrivals uniform {flags}", server.url()));
        assert_near(&series(&ran, "offered"), &areas, 2.0);
        assert_near(&[ran.number("requests.scheduled")], &[areas.iter().sum()], 2.0);
        ran.has("requests.ok", server.requests()).has("requests.unsent", 0).has("duration", "2s");
    }
}

#[test]
fn random_arrivals_follow_the_ramp_too_and_the_warm_up_holds_its_first_level() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(behaviour::instant()).unwrap());
    let ran = dir.json(&format!("load {} -R 400 --warmup 500ms --stage 2s:1200 --seed 1", server.url()));
    // Five standard deviations.
    assert_near(&series(&ran, "offered"), &[600.0, 1000.0], 160.0);
    assert_near(&[server.requests() as f64 - ran.number("requests.ok")], &[200.0], 70.0);
    ran.has("profile", json!({"start": 400.0, "stages": ["2s:1200"]}));
}

#[test]
fn staged_users_log_in_beforehand_and_join_along_the_ramp() {
    let (dir, mut server) = (TestDir::shared(), KnownServer::start(behaviour::instant()).unwrap());
    let visit = "[[visit]]\n[[visit.setup]]\npath = '/login'\n[[visit.page]]\npath = '/'\nthink = '10m'";
    dir.write("a.toml", format!("values.n.counter = 1\nheaders.X-User = '{{{{n}}}}'\n{visit}"));
    let ran = dir.json(&format!("load {} --workload a.toml -t 2 --stage 1s:4 --stage 1s:10", server.url()));
    // Each user has time for one page.
    assert_eq!(series(&ran, "offered"), [4.0, 6.0]);
    let seen = server.stop().unwrap();
    assert_eq!((count(&seen[..10], "/login"), count(&seen, "/"), seen.len()), (10, 10, 20));
    assert_eq!(BTreeSet::from_iter(seen[10..].iter().map(|seen| header(seen, "x-user"))).len(), 10);
}

#[test]
fn staged_users_leave_when_the_level_falls() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(behaviour::instant()).unwrap());
    dir.write("a.toml", "[[visit]]\n[[visit.page]]\npath = '/'\nthink = '20ms'\nrepeat = 1000");
    let ran = dir.json(&format!("load {} --workload a.toml --users 4 --stage 1s:0 --stage 1s:0", server.url()));
    assert_eq!(series(&ran, "offered"), [server.requests() as f64, 0.0]);
    // The area under the ramp is two seconds of one user.
    ran.within("requests.ok", 4.0..=104.0);
}

#[test]
fn the_result_says_when_a_spike_broke_the_slo_and_how_long_recovery_took() {
    let dir = TestDir::shared();
    // The spike has the requests from 100 to 499, and the second after it those up to 599.
    let is_overloaded = |seen: &SeenRequest| (110..590).contains(&path(seen)[1..].parse::<u32>().unwrap());
    let server =
        KnownServer::start(move |seen: &_| response(if is_overloaded(seen) { 503 } else { 200 }, &[], "")).unwrap();
    dir.write("a.toml", "values.n.counter = 0\n[[request]]\npath = '/{{n}}'");
    let stages = "-R 100 --stage 1s:100 --stage 0s:400 --stage 1s:400 --stage 0s:100 --stage 3s:100";
    let ran = dir
        .json(&format!("load {} --workload a.toml -t 1 --arrivals uniform {stages} --slo 'errors<1%'", server.url()));
    assert_near(&series(&ran, "errors"), &[0.0, 390.0, 90.0, 0.0, 0.0], 1.0);
    ran.has("breaches", json!([{"clause": "errors<1%", "start": 1.0, "end": 3.0, "level": 400.0, "recovery": 1.0}]));
}

#[test]
fn stages_that_make_no_sense_are_refused_before_any_load() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(behaviour::instant()).unwrap());
    for flags in ["--stage 30s", "--stage 1s:many", "--stage 1s:0", "--stage 0s:10", "--stage 1s:10 -d 5s"] {
        dir.run(&format!("load {} {flags}", server.url())).exits(2).says("stage");
    }
    assert_eq!(server.requests(), 0);
}

/// A process that is ended even if its test fails.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        signal(self.0.id(), Signal::TERM);
        self.0.wait().unwrap();
    }
}

#[test]
#[ignore = "needs prometheus and curl"]
fn a_real_prometheus_scrapes_the_rates_and_the_latency_of_a_load() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(behaviour::delay(ms(20))).unwrap());
    let flags = "-R 100 --arrivals uniform -d 1m --prometheus 127.0.0.1:0";
    let mut load = Running(dir.start(&format!("load {} {flags}", server.url())));
    let mut lines = BufReader::new(load.0.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
    let url = lines.find_map(|line| Some(line.split_once("Serving metrics at http://")?.1.to_owned())).unwrap();
    let job = json!({"job_name": "load", "static_configs": [{"targets": [url.strip_suffix("/metrics").unwrap()]}]});
    dir.write("prometheus.yml", json!({"global": {"scrape_interval": "200ms"}, "scrape_configs": [job]}).to_string());
    let address = format!("127.0.0.1:{}", free_port());
    let flags = format!("--config.file prometheus.yml --storage.tsdb.path data --web.listen-address {address}");
    let _prometheus = Running(dir.shell(&format!("exec prometheus {flags} 2>prometheus.log")));
    let holds = |query: &str| {
        std::thread::sleep(ms(100));
        let curl = format!("curl -s --noproxy '*' {address}/api/v1/query --data-urlencode 'query={query}'");
        let output = dir.shell(&curl).wait_with_output().unwrap().stdout;
        serde_json::from_slice::<Value>(&output).is_ok_and(|json| json["data"]["result"][0].is_object())
    };
    for query in [
        "up == 1",
        "abs(corewise_offered_requests_per_second - 100) < 2",
        "abs(corewise_achieved_requests_per_second - 100) < 20",
        "corewise_errors_per_second == 0",
        r#"corewise_latency_seconds{quantile="0.5"} > 0.019 < 1"#,
    ] {
        wait_until(query, || holds(query));
    }
    Finished::from(dir.shell(&format!("curl -sf --noproxy '*' {url} >metrics && promtool check metrics <metrics")))
        .exits(0);
}

#[test]
fn an_address_for_metrics_that_is_taken_is_refused_before_any_load() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(behaviour::instant()).unwrap());
    let ran = dir.run(&format!("load {} -c 1 -d 100ms --prometheus {}", server.url(), server.address));
    ran.exits(2).says(&server.address.to_string());
    assert_eq!(server.requests(), 0);
}

#[test]
#[ignore = "needs script"]
fn a_terminal_gets_a_live_view_and_a_pipe_gets_plain_lines() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(behaviour::delay(ms(5))).unwrap());
    let load = format!("load {} -c 1 -d 6s", server.url());
    let shown = Finished::from(dir.shell(&format!("TERM=xterm script -qec '\"$COREWISE\" {load}' /dev/null"))).exits(0);
    assert!(shown.out.lines().any(|line| line.contains("achieved") && line.contains('█')), "{}", shown.out);
    let piped = dir.run(&load).exits(0);
    assert!(piped.err.contains("achieved") && !piped.err.contains(['█', '\x1b']), "{}", piped.err);
}
