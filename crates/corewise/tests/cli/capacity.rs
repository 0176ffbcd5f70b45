//! The main job from end to end. Its accuracy is tested in the simulated lab and the benchmarks.

use corewise_testkit::behaviour::{delay, exponential, instant};
use corewise_testkit::server::KnownServer;

use crate::support::{COREWISE, Finished, TestDir, example_command, ms};

#[test]
#[ignore = "needs the whole machine"]
fn each_objective_gets_an_answer_near_what_theory_gives() {
    let (dir, server) = (TestDir::exclusive(), KnownServer::start(exponential(1000.0, 1)).unwrap());
    let ran =
        dir.json(&format!("capacity {} --slo 'mean < 20 ms' --slo 'P50<=0.003s' --budget 20s", server.url())).exits(0);
    // 1000 - 1/0.02 and 1000 - ln 2/0.003, with room for a busy machine below and a short budget above.
    ran.has("capacity.limited_by", "server").within("capacity.estimate", 750.0..1050.0);
    ran.has("objectives.1.slo", "p50<3ms,errors<0.1%").within("objectives.1.capacity.estimate", 400.0..880.0);
    assert!(ran.get("objectives.0.server_cpu").is_null());
    ran.doubt("server_cpu_unavailable");
}

#[test]
#[ignore = "needs the whole machine"]
fn the_built_in_server_is_the_limit_of_its_default_workload() {
    let dir = TestDir::exclusive();
    let ran = dir.json("capacity --budget 15s --slo 'p90<100ms' --cores 1").exits(0);
    ran.has("capacity.limited_by", "server").within("objectives.0.server_cpu", 0.3..=1.0).says("search");
    let run = ran.get("run").as_str().unwrap();
    assert!(run.starts_with("corewise-runs/") && run.ends_with("-capacity"));
    assert_eq!(dir.read(&format!("{run}/result.json")), ran.out);
    assert!(dir.read(&format!("{run}/report.html")).contains("<svg"));
    dir.assert_nothing_left();
}

#[test]
#[ignore = "needs the whole machine"]
fn max_rate_is_never_exceeded_and_gives_a_lower_bound() {
    let (dir, mut server) = (TestDir::exclusive(), KnownServer::start(instant()).unwrap());
    let flags = "--max-rate 500 --budget 6s --slo 'p90<1s' --target-load 700 --headroom 30%";
    let ran = dir.json(&format!("capacity {} {flags}", server.url())).exits(0);
    let machines = (1000.0 / ran.number("capacity.low")).ceil();
    ran.within("objectives.0.sizing.machines", machines..=machines);
    ran.has("capacity.limited_by", "max_rate").within("capacity.low", 400.0..=500.0);
    assert!(ran.get("capacity.estimate").is_null() && ran.get("capacity.high").is_null());
    let seen = server.stop().unwrap();
    assert!(seen.windows(700).all(|run| run[699].at - run[0].at > ms(1000)));
}

#[test]
fn an_objective_that_no_load_meets_exits_with_1() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(delay(ms(30))).unwrap());
    let ran = dir.json(&format!("capacity {} --slo 'mean<5ms' --budget 10s", server.url())).exits(1);
    assert!(ran.has("error.code", "no_load_meets_slo").get("capacity").is_null());
}

#[test]
#[ignore = "needs the whole machine"]
fn a_server_that_crashes_is_named_quoted_and_started_again() {
    let dir = TestDir::exclusive();
    // Its queue overflows before this objective breaks, and for certain under the 64 connections that saturate it.
    let command = example_command("fragile_server", "50");
    let ran = dir.json(&format!("capacity {command} --slo 'p90<500ms' --budget 8s --out run")).exits(0);
    ran.has("capacity.limited_by", "server").within("capacity.low", 100.0..1050.0);
    assert_eq!(ran.doubt("server_crashed")["output"].as_str().unwrap().trim(), "fatal: the queue is full");
    let trials = dir.trials("run");
    let first_crash = trials.iter().position(|trial| trial["outcome"]["crashed"].is_object()).unwrap();
    assert!(trials[first_crash..].iter().any(|trial| trial["outcome"]["measured"].is_object()));

    dir.json(&format!("load {command} -R 3k -d 1m"))
        .exits(1)
        .has("error.code", "server_crashed")
        .says("the queue is full");
    dir.assert_nothing_left();
}

#[test]
#[ignore = "needs the whole machine"]
fn a_named_process_gives_the_servers_cpu() {
    let (dir, server) = (TestDir::exclusive(), KnownServer::start(instant()).unwrap());
    let ran = dir.json(&format!("load {} -c 8 -d 1s --pid {}", server.url(), std::process::id())).exits(0);
    ran.within("server_cpu", 0.001..=1.0);
}

#[test]
fn sharing_a_core_raises_a_doubt() {
    let cpu = corewise_sys::affinity::allowed().unwrap()[0];
    TestDir::shared()
        .json(&format!("load -R 100 -d 1s --server-cpus {cpu} --generator-cpus {cpu}"))
        .exits(0)
        .doubt("shared_cores");
}

#[test]
#[ignore = "needs nginx and lighttpd"]
fn the_stacks_are_measured_and_their_configs_kept() {
    let dir = TestDir::exclusive();
    for stack in ["nginx", "lighttpd"] {
        let ran = dir.json(&format!("capacity --stack {stack} --slo 'p90<200ms' --budget 4s --out {stack}")).exits(0);
        ran.within("capacity.low", 1000.0..).within("objectives.0.server_cpu", 0.01..=1.0);
        assert!(dir.read(&format!("{stack}/configs/{stack}.conf")).contains("127.0.0.1"));
        assert!(dir.read(&format!("{stack}/facts.json")).contains(&format!("{stack}/1.")));
        dir.json(&format!("load --stack {stack} --workload tcp -R 200 -d 500ms --arrivals uniform"))
            .exits(0)
            .has("connections_opened", 100);
    }
    dir.assert_nothing_left();
}

#[test]
#[ignore = "needs nginx, lighttpd and setpriv"]
fn the_stacks_run_as_an_ordinary_user() {
    let dir = TestDir::shared();
    Finished::from(dir.shell(&format!("cp '{COREWISE}' copy"))).exits(0);
    let as_user =
        if rustix::process::geteuid().is_root() { "setpriv --reuid 65534 --regid 65534 --clear-groups" } else { "" };
    for stack in ["builtin", "nginx", "lighttpd"] {
        let line = format!("chmod 777 . tmp; {as_user} ./copy load --stack {stack} -R 100 -d 500ms --json");
        Finished::from(dir.shell(&line)).exits(0).within("server_cpu", 0.0..=1.0);
    }
    dir.assert_nothing_left();
}

#[test]
#[ignore = "needs python3"]
fn a_command_is_measured_in_the_current_folder() {
    let dir = TestDir::shared();
    dir.write("here.txt", "text");
    let command = "--command 'python3 -m http.server {{port}} -b 127.0.0.1' --path here.txt";
    let ran = dir.json(&format!("capacity {command} --slo 'p50<5s' --max-rate 50 --budget 4s")).exits(0);
    ran.within("capacity.low", 1.0..=50.0);
    dir.assert_nothing_left();
}

#[test]
fn few_requests_still_give_a_lower_bound_above_zero() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(instant()).unwrap());
    let ran = dir.json(&format!("capacity {} --max-rate 20 --budget 5s --slo 'p99<1s'", server.url())).exits(0);
    ran.within("capacity.low", 3.0..=20.0).doubt("too_few_samples");
}

#[test]
#[ignore = "needs the whole machine"]
fn no_trial_exceeds_the_connection_cap() {
    let (dir, mut server) = (TestDir::exclusive(), KnownServer::start(delay(ms(20))).unwrap());
    let ran = dir.json(&format!("capacity {} -c 2 --budget 8s --slo 'p90<200ms' --out run", server.url())).exits(0);
    ran.within("capacity.low", 10.0..100.0);
    let connections = server.stop().unwrap().iter().filter(|seen| seen.earlier == 0).count();
    assert!(connections <= 2 * dir.trials("run").len());
}

#[test]
#[ignore = "needs taskset and two cores"]
fn another_program_on_the_servers_core_raises_a_doubt() {
    let (dir, cpu) = (TestDir::exclusive(), corewise_sys::affinity::allowed().unwrap()[0]);
    let mut other = dir.shell(&format!("exec taskset -c {cpu} sh -c 'while :; do :; done'"));
    let ran = dir.json(&format!("load -R 100 -d 1s --server-cpus {cpu}"));
    other.kill().and_then(|()| other.wait()).unwrap();
    ran.doubt("busy_cores");
}
