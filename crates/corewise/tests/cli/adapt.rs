//! `corewise adapt` under wrk, in a network namespace of its own.

use std::process::Child;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Finished, TestDir, V1_CAPACITY, signal, wait_until};

/// wrk asks for the path that a file holds, so the mix can shift while it runs.
const MIX: &str = r#"
local count, text = 0, nil
request = function()
  if count % 20 == 0 then
    local file = io.open("path")
    text = wrk.format(nil, file:read("*l"))
    file:close()
  end
  count = count + 1
  return text
end
delay = function() return 2 end
"#;
/// Small, so that even a busy machine renders enough of them within one dwell time to tell the mix by.
const DYNAMIC: &str = "/page.php?bytes=128";
const STATIC: &str = "/file.txt";

/// A policy in which each of two deployments clearly wins one mix, in the run folder of a real `load`.
fn plant_policy(dir: &TestDir, target: &str, dynamic: Value, other: Value) {
    dir.run(&format!("load {target} -R 10 -d 100ms --seed 3 --slo 'errors<1%' --out policy"));
    let (dynamic, other) = (json!({"settings": dynamic}), json!({"settings": other}));
    let interval = |low: f64, high: f64| json!({"estimate": low, "low": low, "high": high});
    let mix = |share: f64, winner: &Value, loser: &Value| {
        let standings = [(winner, interval(1.0, 1.0)), (loser, interval(0.8, 0.9))];
        let standings = standings.map(|(deployment, ratio)| json!({"deployment": deployment, "ratio": ratio}));
        json!({"value": "", "dynamic_share": share, "winner": winner, "standings": standings})
    };
    let contender = json!({"settings": {}, "deployment": {}, "ratio": interval(1.0, 1.0)});
    let result = json!({
        "format_version": 1, "question": "tune", "doubts": [], "slo": "p99<1s", "trials": 0, "took": "1s",
        "case": {}, "best": contender, "baseline": contender, "ratio": interval(1.0, 1.0), "others": [], "pairs": 0,
        "effects": [], "ranking": [], "candidates": 2, "tried": 2, "across": [], "skipped": [],
        "policy": {"key": "workload.replaced", "mixes": [mix(1.0, &dynamic, &other), mix(0.0, &other, &dynamic)]},
    });
    dir.write("policy/result.json", result.to_string());
    std::fs::create_dir(dir.path("www")).unwrap();
    dir.write("www/page.php", "<?php echo 'a page';");
    dir.write("www/file.txt", "a file");
    dir.write("mix.lua", MIX);
}

struct Live<'a> {
    dir: &'a TestDir,
    adapt: Child,
}

impl<'a> Live<'a> {
    fn start(dir: &'a TestDir, flags: &str) -> Self {
        let adapt = format!("$COREWISE adapt --policy policy --root www --json {flags} 2>log");
        let live =
            Self { dir, adapt: dir.shell(&format!("exec unshare --net sh -c 'ip link set lo up && exec {adapt}'")) };
        live.ask_for(DYNAMIC);
        live.await_log("started", 1);
        live
    }

    fn ask_for(&self, path: &str) {
        self.dir.write("path.new", path);
        std::fs::rename(self.dir.path("path.new"), self.dir.path("path")).unwrap();
    }

    fn inside(&self, line: &str) -> Child {
        self.dir.shell(&format!("exec nsenter --net --target {} {line}", self.adapt.id()))
    }

    fn wrk(&self, flags: &str) -> Child {
        self.inside(&format!("wrk -t 1 -c 6 -d 600s --timeout 20s -s mix.lua {flags} http://127.0.0.1:8080/"))
    }

    fn await_log(&self, words: &str, times: usize) {
        wait_until(words, || {
            let log = self.dir.read("log");
            assert!(!log.contains("error:"), "{log}");
            log.matches(words).count() >= times
        });
    }

    fn end(self) -> Finished {
        signal(self.adapt.id(), Signal::TERM);
        let ran = Finished::from(self.adapt).exits(0);
        self.dir.assert_nothing_left();
        ran
    }
}

/// What wrk printed once it was stopped.
fn stopped(wrk: Child) -> String {
    signal(wrk.id(), Signal::INT);
    Finished::from(wrk).exits(0).out
}

fn no_request_is_lost(dir: &TestDir, listen: &str, switches: usize) {
    let live = Live::start(dir, &format!("--listen {listen} --dwell 200ms"));
    let clients = [live.wrk(""), live.wrk("-H 'Connection: close'")];
    for switch in 1..=switches {
        live.ask_for(if switch % 2 == 1 { STATIC } else { DYNAMIC });
        live.await_log("switched to", switch);
    }
    // The mix is steady while the last deployments drain, which takes several dwell times.
    live.await_log("its connections have closed", switches);
    for report in clients.map(stopped) {
        let answered =
            report.split(" requests in").next().and_then(|text| text.split_whitespace().last()?.parse::<u64>().ok());
        assert!(answered > Some(500) && !report.contains("errors") && !report.contains("Non-2xx"), "{report}");
    }
    live.end()
        .has("switches", switches as u64)
        .has("decisions.1.action", "switch")
        .within("decisions.1.dynamic_share", 0.0..0.5);
}

#[test]
#[ignore = "needs root, nftables, wrk, nginx and PHP-FPM"]
fn nginx_and_php_lose_no_request() {
    let dir = TestDir::shared();
    plant_policy(&dir, "--stack nginx-php --set php_children=2", json!({"workers": "1"}), json!({"workers": "2"}));
    no_request_is_lost(&dir, "127.0.0.1:8080", 20);
}

#[test]
#[ignore = "needs root, nftables, nginx and PHP-FPM"]
fn clients_never_learn_a_deployments_own_port() {
    let dir = TestDir::shared();
    plant_policy(&dir, "--stack nginx-php --set php_children=2", json!({"workers": "1"}), json!({"workers": "2"}));
    std::fs::create_dir(dir.path("www/app")).unwrap();
    dir.write("www/app/index.php", "<?php echo 'port ', $_SERVER['SERVER_PORT'];");
    let live = Live::start(&dir, "--listen 127.0.0.1:8080");
    let curl = live.inside("curl --silent --location --write-out ' at %{url_effective}' http://127.0.0.1:8080/app");
    Finished::from(curl).says("port 8080 at http://127.0.0.1:8080/app/");
    live.end();
}

#[test]
#[ignore = "needs root, nftables and wrk"]
fn the_built_in_server_loses_no_request() {
    let dir = TestDir::exclusive();
    plant_policy(&dir, "--cores 2", json!({"model": "thread", "threads": "32"}), json!({"placement.replicas": "core"}));
    no_request_is_lost(&dir, "0.0.0.0:8080", 6);
}

#[test]
#[ignore = "needs root, nftables and wrk"]
fn an_unhealthy_deployment_is_given_up() {
    let dir = TestDir::shared();
    plant_policy(&dir, "", json!({"model": "event"}), json!({"model": "staged"}));
    let live = Live::start(&dir, "--listen 127.0.0.1:8080 --dwell 2s");
    live.ask_for(STATIC);
    let wrk = live.wrk("");
    live.await_log("switched to", 1);
    signal(dir.process("--model staged"), Signal::KILL);
    live.await_log("went back to [model=event]", 1);
    stopped(wrk);
    Finished::from(live.inside("curl --silent http://127.0.0.1:8080/file.txt")).says("a file");
    live.end().has("switches", 1).has("decisions.2.action", "abandon");
}

#[test]
#[ignore = "needs root, nftables, wrk, nginx and PHP-FPM"]
fn a_deployment_that_answers_with_errors_is_given_up() {
    let dir = TestDir::shared();
    plant_policy(&dir, "--stack nginx-php --set php_children=2", json!({"workers": "1"}), json!({"workers": "2"}));
    dir.write("www/broken.php", "<?php http_response_code(500);");
    let live = Live::start(&dir, "--listen 127.0.0.1:8080 --dwell 2s");
    live.ask_for(STATIC);
    let wrk = live.wrk("-H 'Connection: close'");
    live.await_log("switched to", 1);
    live.ask_for("/broken.php");
    live.await_log("went back to [workers=1]", 1);
    stopped(wrk);
    live.end().says("were 5xx");
}

#[test]
#[ignore = "needs root, nftables and wrk"]
fn a_dry_run_only_advises_and_a_kill_leaves_no_rule() {
    let dir = TestDir::shared();
    plant_policy(&dir, "", json!({"model": "event"}), json!({"model": "staged"}));
    let mut live = Live::start(&dir, "--listen 127.0.0.1:8080 --dwell 200ms --dry-run");
    live.ask_for(STATIC);
    let wrk = live.wrk("");
    live.await_log("would switch to [model=staged]", 1);
    assert!(dir.processes().iter().all(|(_, line)| !line.contains("--model staged")));
    let rules =
        || Finished::from(dir.shell(&format!("nsenter --net --target {} nft list ruleset", wrk.id()))).exits(0).out;
    assert!(rules().contains("dnat"));
    live.adapt.kill().unwrap();
    wait_until("the rule is gone", || rules().is_empty());
    stopped(wrk);
    wait_until("the stack is gone", || dir.processes().is_empty());
}

#[test]
fn a_run_without_a_policy_is_refused() {
    TestDir::shared()
        .json(&format!("adapt --policy '{V1_CAPACITY}' --listen 127.0.0.1:8080"))
        .exits(2)
        .says("tune --across");
}

#[test]
fn a_policy_whose_cases_have_the_same_mix_is_refused() {
    let dir = TestDir::shared();
    plant_policy(&dir, "", json!({"model": "event"}), json!({"model": "staged"}));
    dir.write("policy/result.json", dir.read("policy/result.json").replace("workload.replaced", "workload.think"));
    // The port is taken, so nothing could be steered even if the policy were not refused.
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    dir.run(&format!("adapt --policy policy --listen {}", taken.local_addr().unwrap()))
        .exits(2)
        .says("differ in workload.think");
}
