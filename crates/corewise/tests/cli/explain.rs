//! `explain` on real servers with planted faults.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use corewise_sys::affinity;
use corewise_testkit::behaviour::{delay, instant};
use corewise_testkit::server::KnownServer;

use crate::support::{Finished, TestDir, V1_CAPACITY, example, example_command, ms};

const SATURATING: &str = "-c 16 --warmup 0.3s -d 2s";

fn planted(fault: &str) -> String {
    example_command("planted_server", &format!("{{{{workers}}}} {fault}"))
}

/// Applies a load, whatever its verdict, and explains the stored run.
fn explained(dir: &TestDir, load: &str) -> Finished {
    dir.json(&format!("load {load} --out run")).get("verdict");
    dir.json("explain run").exits(0)
}

/// On a busy machine, that other programs take the CPUs is the true form of finding them full.
#[track_caller]
fn assert_findings(ran: &Finished, expected: &[&str]) {
    let codes = ran.get("findings").as_array().unwrap().iter().map(|finding| finding["code"].as_str().unwrap());
    let mut codes: Vec<_> = codes.map(|code| code.replace("other_programs", "cpu_bound")).collect();
    codes.dedup();
    assert_eq!(codes, expected, "{}", ran.out);
}

/// A stack whose every request runs this PHP script.
fn php_stack(dir: &TestDir, base: &str, script: &str) {
    std::fs::create_dir(dir.path("stack")).unwrap();
    let profile = "format_version = 1\ndescription = 'planted'\nconfigs = ['nginx.conf']\nfiles = ['planted.php']\n";
    dir.write("stack/stack.toml", format!("extends = ['{base}']\n{profile}"));
    let blocks = "{% block scripts %}^/{% endblock %}{% block script_file %}{{scratch}}/planted.php{% endblock %}";
    dir.write("stack/nginx.conf", format!("{{% extends 'nginx-php/nginx.conf' %}}{blocks}"));
    dir.write("stack/planted.php", format!("<?php {script}"));
}

#[test]
#[ignore = "needs the right to profile"]
fn a_spin_lock_is_named_with_its_function_and_its_caller() {
    let dir = TestDir::exclusive();
    let ran = dir.json(&format!("explain {} --cores 2,1 --budget 14s --out run", planted("spin-lock"))).exits(0);
    ran.has("findings.0.code", "spin_lock").has("functions.0.name", "planted_server::acquire_spin_lock");
    ran.within("functions.0.potential_gain", 0.2..0.8).has("points.1.deployment.cores", 2);
    ran.says("A spin lock is the bottleneck: 2 CPUs serve").says("(called from planted_server::update_shared_ledger)");
    assert!(dir.read("run/profile-2.folded").contains("update_shared_ledger;planted_server::acquire_spin_lock"));
    let page = dir.read("run/report.html");
    assert!(page.contains("Telemetry of 2 cores") && page.contains("worker-1") && page.contains("acquire_spin_lock"));

    let again = dir.json("explain run").exits(0);
    assert_eq!([again.get("findings"), again.get("points")], [ran.get("findings"), ran.get("points")]);
    dir.run("explain run").says("Functions by potential gain");
    dir.assert_nothing_left();
}

#[test]
#[ignore = "needs the whole machine"]
fn a_healthy_server_gets_no_alarm() {
    let dir = TestDir::exclusive();
    let ran = dir.json(&format!("explain {} --cores 1,2 --budget 8s", planted("healthy"))).exits(0);
    assert_findings(&ran, &["cpu_bound"]);
}

#[test]
#[ignore = "needs the whole machine"]
fn telemetry_alone_does_not_claim_to_know_that_a_server_spins_or_scales() {
    let ran = explained(&TestDir::exclusive(), &format!("{} --cores 2 -c 16 -d 1s", planted("spin-lock")));
    assert_findings(&ran, &["cpu_bound"]);
    assert!(!ran.out.contains("more cores help"), "{}", ran.out);
    assert!(ran.doubt("shared_cores")["symptom"].as_str().unwrap().contains("of which the generator took"));
}

#[test]
#[ignore = "needs the whole machine"]
fn a_sleeping_lock_is_found() {
    let ran =
        explained(&TestDir::exclusive(), &format!("{} --cores 2 -c 16 --warmup 0.3s -d 3s", planted("sleeping-lock")));
    assert_findings(&ran, &["sleeping_lock"]);
}

#[test]
#[ignore = "needs gunicorn and the right to profile"]
fn pythons_global_lock_is_named() {
    let dir = TestDir::exclusive();
    let page = "start('200 OK', [('Content-Length', '0')])\n    for _ in range(50000): pass\n    return []\n";
    dir.write("app.py", format!("def app(environ, start):\n    {page}"));
    let command = "--command 'gunicorn -w 1 --threads 8 -b 127.0.0.1:{{port}} app:app'";
    let ran = dir.json(&format!("explain {command} --cores 2 --budget 5s")).exits(0);
    ran.has("findings.0.code", "sleeping_lock")
        .says("Python's global interpreter lock is the bottleneck")
        .says("Run 2 worker processes");
}

#[test]
#[ignore = "needs the whole machine"]
fn one_busy_worker_of_two_is_found() {
    let ran = explained(&TestDir::exclusive(), &format!("{} --cores 2 {SATURATING}", planted("one-busy-worker")));
    assert_findings(ran.says("worker-0"), &["uneven_workers"]);
}

#[test]
#[ignore = "needs the whole machine"]
fn a_tiny_backlog_is_found() {
    let ran = explained(
        &TestDir::exclusive(),
        &format!("{} --cores 1 -R 1600 -d 2s --timeout 1.5s", planted("tiny-backlog")),
    );
    ran.has("findings.0.code", "backlog_too_small");
}

#[test]
#[ignore = "needs root, setpriv and gunicorn"]
fn stacks_that_wait_their_turn_to_be_read_are_doubted() {
    let dir = TestDir::exclusive();
    let page = "start('200 OK', [('Content-Length', '0')])\n    for _ in range(1000000): pass\n    return []\n";
    dir.write("app.py", format!("def app(environ, start):\n    {page}"));
    let command = "--command 'chrt --other 0 gunicorn -w 16 -b 127.0.0.1:{{port}} app:app'";
    // Under the batch policy, the reader cannot preempt a worker.
    let unprivileged = "exec setpriv --bounding-set=-sys_nice --inh-caps=-sys_nice chrt --batch 0 \"$COREWISE\"";
    let ran = Finished::from(dir.shell(&format!("{unprivileged} explain {command} --cores 1 --budget 10s --json")));
    assert_eq!(ran.exits(0).doubt("late_stacks")["severity"], "warning");
}

#[test]
#[ignore = "needs nginx, PHP-FPM and the right to profile"]
fn a_sleep_is_named_with_its_function() {
    let dir = TestDir::exclusive();
    php_stack(
        &dir,
        "nginx-php",
        "function fetch() { usleep(20000); } for ($i = 0; $i < 500000; $i++); fetch(); echo 1;",
    );
    let ran = dir
        .json("explain --stack ./stack --path / --set php_children=4 --cores 1 --slo 'p95<200ms' --budget 6s")
        .exits(0);
    let parts = ran.get("waiting.parts").as_array().unwrap();
    let sleep = parts.iter().find(|part| part["kind"] == "sleep").unwrap_or_else(|| panic!("{parts:?}"));
    assert_eq!(sleep["functions"][0]["name"], "fetch");
}

#[test]
#[ignore = "needs nginx and PHP-FPM"]
fn two_php_children_that_wait_for_a_slow_back_end_are_too_few() {
    let (dir, back_end) = (TestDir::exclusive(), KnownServer::start(delay(ms(30))).unwrap());
    let address = back_end.url().replace("http", "tcp");
    let ask = r#"fwrite($back, "GET / HTTP/1.1\r\nHost: back\r\n\r\n"); echo fgets($back);"#;
    php_stack(&dir, "nginx-php", &format!("$back = stream_socket_client('{}'); {ask}", address.trim_end_matches('/')));
    let ran = explained(&dir, &format!("--stack ./stack --set php_children=2 {SATURATING}"));
    assert_findings(ran.says("the 2 workers of the php tier").says("--set php_children=8"), &["pool_too_small"]);
}

#[test]
#[ignore = "needs nginx, PHP-FPM, memcached and MariaDB"]
fn a_saturated_database_is_found() {
    let dir = TestDir::exclusive();
    let connect = "new mysqli('p:127.0.0.1', 'social', 'social', 'social', (int) getenv('SHARD_PORTS'))";
    php_stack(&dir, "three-tier", &format!("({connect})->query('DO BENCHMARK(5000, MD5(RAND()))');"));
    let ran = explained(&dir, &format!("--stack ./stack --path / --cores 1 {SATURATING}"));
    assert_findings(ran.says("The database tier is the bottleneck"), &["saturated_tier"]);
}

#[test]
#[ignore = "needs the whole machine"]
fn a_generator_that_is_too_weak_is_found() {
    let (dir, cpus, done) = (TestDir::exclusive(), affinity::allowed().unwrap(), AtomicBool::new(false));
    let (server, generator) = (cpus[0], cpus[cpus.len() - 1]);
    let apart = format!("--server-cpus {server} --generator-cpus {generator}");
    // With these beside it, it has a sixth of a core.
    let rival = || {
        let (began, _pinned) = (Instant::now(), affinity::pin(&[generator]).unwrap());
        while !done.load(Ordering::Relaxed) && began.elapsed() < ms(20_000) {
            std::hint::spin_loop();
        }
    };
    let ran = std::thread::scope(|scope| {
        (0..5).for_each(|_| drop(scope.spawn(rival)));
        let ran = explained(&dir, &format!("{apart} --path /index.html -c 512 -d 1.5s"));
        done.store(true, Ordering::Relaxed);
        ran
    });
    assert_findings(&ran, &["generator"]);
}

#[test]
#[ignore = "needs the whole machine"]
fn a_url_is_explained_as_far_as_it_is_watched() {
    let (dir, server) = (TestDir::exclusive(), KnownServer::start(delay(ms(20))).unwrap());
    let ran = dir.json(&format!("explain {} --budget 2s", server.url())).exits(0);
    assert_findings(ran.says("the server was not monitored"), &["none_fits"]);
    // The listener is this test, whose other children are no part of the server.
    assert!(ran.doubt("server_cpu_unavailable")["cause"].as_str().unwrap().contains("started corewise"));
    assert_eq!(ran.get("points").as_array().unwrap().len(), 1);
}

#[test]
fn a_run_without_telemetry_says_so_and_mistakes_are_refused() {
    let dir = TestDir::shared();
    let ran = dir.json(&format!("explain '{V1_CAPACITY}'")).exits(0);
    assert_findings(ran.says("no trial with telemetry").within("points.0.capacity.low", 1.0..), &["none_fits"]);
    dir.run(&format!("explain '{V1_CAPACITY}' --cores 2")).exits(2).says("'cores' has no effect");
    dir.run("explain tmp/missing").exits(2).says("tmp/missing");
    dir.run("explain corewise-runs/missing").exits(2).says("not a run folder");
    dir.run("explain --cores 1,2,3").exits(2).says("--cores 1,3");
    dir.run("explain --event page-fualts").exits(2).says("did you mean 'page-faults'?");
    let server = KnownServer::start(instant()).unwrap();
    dir.run(&format!("explain {} --cores 1,2", server.url())).exits(2);
    assert_eq!(server.requests(), 0);
}

#[test]
#[ignore = "needs the whole machine"]
fn a_process_name_stays_text() {
    let dir = TestDir::exclusive();
    std::fs::copy(example("planted_server"), dir.path("<i>\x1b[2J")).unwrap();
    let command = "--command './\"<i>\x1b[2J\" {{port}} 1 tiny-backlog'";
    let ran = dir.run(&format!("explain {command} --cores 2 -c 2 --budget 2s --out run")).exits(0);
    let page = dir.read("run/report.html");
    assert!(page.contains("<td class=\"words\">&lt;i&gt;") && !page.contains("<i>\x1b") && !ran.out.contains('\x1b'));
}
