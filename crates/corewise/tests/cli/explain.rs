//! `explain` on real servers with planted faults, and the telemetry that it rests on.

use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use corewise_model::measurement::{Measurement, Reading};
use corewise_model::telemetry::Tier;
use corewise_sys::affinity;
use corewise_testkit::behaviour::{delay, instant};
use corewise_testkit::server::Server;
use rustix::process::Signal;

use crate::support::{Desk, Ran, V1_CAPACITY, example, example_command, free_port, ms, signal, wait_until};

const SATURATING: &str = "-c 16 --warmup 0.3s -d 2s";

fn planted(fault: &str) -> String {
    example_command("planted_server", &format!("{{{{workers}}}} {fault}"))
}

/// Applies a load, whatever its verdict, and explains the stored run.
fn explained(desk: &Desk, load: &str) -> Ran {
    desk.json(&format!("load {load} --out run")).get("verdict");
    desk.json("explain run").exits(0)
}

/// On a busy machine, that other programs take the CPUs is the true form of finding them full.
#[track_caller]
fn assert_findings(ran: &Ran, expected: &[&str]) {
    let codes = ran.get("findings").as_array().unwrap().iter().map(|finding| finding["code"].as_str().unwrap());
    let mut codes: Vec<_> = codes.map(|code| code.replace("other_programs", "cpu_bound")).collect();
    codes.dedup();
    assert_eq!(codes, expected, "{}", ran.out);
}

fn measured(desk: &Desk) -> Measurement {
    serde_json::from_value(desk.trials("run")[0]["outcome"]["measured"].clone()).unwrap()
}

#[track_caller]
fn value<T: Clone + std::fmt::Debug>(reading: &Reading<T>) -> T {
    let Reading::Value(value) = reading else { panic!("{reading:?}") };
    value.clone()
}

/// A stack whose every request runs this PHP script.
fn php_stack(desk: &Desk, base: &str, script: &str) {
    std::fs::create_dir(desk.path("stack")).unwrap();
    let profile = "format_version = 1\ndescription = 'planted'\nconfigs = ['nginx.conf']\nfiles = ['planted.php']\n";
    desk.write("stack/stack.toml", format!("extends = ['{base}']\n{profile}"));
    let blocks = "{% block scripts %}^/{% endblock %}{% block script_file %}{{scratch}}/planted.php{% endblock %}";
    desk.write("stack/nginx.conf", format!("{{% extends 'nginx-php/nginx.conf' %}}{blocks}"));
    desk.write("stack/planted.php", format!("<?php {script}"));
}

#[test]
#[ignore = "needs the right to profile"]
fn a_spin_lock_is_named_with_its_function_and_its_caller() {
    let desk = Desk::new();
    let ran = desk.json(&format!("explain {} --cores 2,1 --budget 14s --out run", planted("spin-lock"))).exits(0);
    ran.has("findings.0.code", "spin_lock").has("functions.0.name", "planted_server::acquire_spin_lock");
    ran.within("functions.0.potential_gain", 0.2..0.8).has("points.1.deployment.cores", 2);
    ran.says("A spin lock is the limit: 2 CPUs serve").says("(called from planted_server::update_shared_ledger)");
    assert!(desk.read("run/profile-2.folded").contains("update_shared_ledger;planted_server::acquire_spin_lock"));
    let page = desk.read("run/report.html");
    assert!(page.contains("Telemetry of 2 cores") && page.contains("worker-1") && page.contains("acquire_spin_lock"));

    let again = desk.json("explain run").exits(0);
    assert_eq!([again.get("findings"), again.get("points")], [ran.get("findings"), ran.get("points")]);
    desk.run("explain run").says("Functions by potential gain");
    desk.assert_nothing_left();
}

#[test]
fn a_healthy_server_gets_no_alarm() {
    let desk = Desk::new();
    let ran = desk.json(&format!("explain {} --cores 1,2 --budget 8s", planted("healthy"))).exits(0);
    assert_findings(&ran, &["cpu_bound"]);
}

#[test]
fn telemetry_alone_does_not_claim_to_know_that_a_server_spins_or_scales() {
    let ran = explained(&Desk::new(), &format!("{} --cores 2 -c 16 -d 1s", planted("spin-lock")));
    assert_findings(&ran, &["cpu_bound"]);
    assert!(!ran.out.contains("more cores give more"), "{}", ran.out);
    assert!(ran.doubt("shared_cores")["symptom"].as_str().unwrap().contains("of which the generator took"));
}

#[test]
fn a_sleeping_lock_is_found() {
    let ran = explained(&Desk::new(), &format!("{} --cores 2 -c 16 --warmup 0.3s -d 3s", planted("sleeping-lock")));
    assert_findings(&ran, &["sleeping_lock"]);
}

#[test]
#[ignore = "needs gunicorn and the right to profile"]
fn pythons_global_lock_is_named() {
    let desk = Desk::new();
    let page = "start('200 OK', [('Content-Length', '0')])\n    for _ in range(50000): pass\n    return []\n";
    desk.write("app.py", format!("def app(environ, start):\n    {page}"));
    let command = "--command 'gunicorn -w 1 --threads 8 -b 127.0.0.1:{{port}} app:app'";
    let ran = desk.json(&format!("explain {command} --cores 2 --budget 5s")).exits(0);
    ran.has("findings.0.code", "sleeping_lock").says("Python's global lock is the limit").says("gunicorn -w 2");
}

#[test]
fn one_busy_worker_of_two_is_found() {
    let ran = explained(&Desk::new(), &format!("{} --cores 2 {SATURATING}", planted("one-busy-worker")));
    assert_findings(ran.says("worker-0"), &["uneven_workers"]);
}

#[test]
fn a_tiny_backlog_is_found() {
    let ran = explained(&Desk::new(), &format!("{} --cores 1 -R 800 -d 1.5s --timeout 1.5s", planted("tiny-backlog")));
    ran.has("findings.0.code", "backlog_too_small");
}

#[test]
#[ignore = "needs nginx and PHP-FPM"]
fn two_php_children_that_wait_for_a_slow_back_end_are_too_few() {
    let (desk, back_end) = (Desk::new(), Server::start(delay(ms(30))).unwrap());
    let address = back_end.url().replace("http", "tcp");
    let ask = r#"fwrite($back, "GET / HTTP/1.1\r\nHost: back\r\n\r\n"); echo fgets($back);"#;
    php_stack(&desk, "nginx-php", &format!("$back = stream_socket_client('{}'); {ask}", address.trim_end_matches('/')));
    let ran = explained(&desk, &format!("--stack ./stack --set php_children=2 {SATURATING}"));
    assert_findings(ran.says("the 2 workers of the php tier").says("--set php_children=8"), &["pool_too_small"]);
}

#[test]
#[ignore = "needs nginx, PHP-FPM, memcached and MariaDB"]
fn a_saturated_database_is_found() {
    let desk = Desk::new();
    let connect = "new mysqli('p:127.0.0.1', 'social', 'social', 'social', (int) getenv('SHARD_PORTS'))";
    php_stack(&desk, "three-tier", &format!("({connect})->query('DO BENCHMARK(5000, MD5(RAND()))');"));
    let ran = explained(&desk, &format!("--stack ./stack --path / --cores 1 {SATURATING}"));
    assert_findings(ran.says("The database tier is the limit"), &["saturated_tier"]);
}

#[test]
fn a_generator_that_is_too_weak_is_found() {
    let (desk, cpus, done) = (Desk::new(), affinity::allowed().unwrap(), AtomicBool::new(false));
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
        let ran = explained(&desk, &format!("{apart} --path /index.html -c 512 -d 1.5s"));
        done.store(true, Ordering::Relaxed);
        ran
    });
    assert_findings(&ran, &["generator"]);
}

#[test]
fn a_url_is_explained_as_far_as_it_is_watched() {
    let (desk, server) = (Desk::new(), Server::start(delay(ms(20))).unwrap());
    let ran = desk.json(&format!("explain {} --budget 2s", server.url())).exits(0);
    assert_findings(ran.says("the server was not watched"), &["none_fits"]);
    ran.doubt("server_cpu_unavailable");
    assert_eq!(ran.get("points").as_array().unwrap().len(), 1);
}

#[test]
fn a_run_without_telemetry_says_so_and_mistakes_are_refused() {
    let desk = Desk::shared();
    let ran = desk.json(&format!("explain '{V1_CAPACITY}'")).exits(0);
    assert_findings(ran.says("no trial with telemetry").within("points.0.capacity.low", 1.0..), &["none_fits"]);
    desk.run(&format!("explain '{V1_CAPACITY}' --cores 2")).exits(2).says("'cores' has no effect");
    desk.run("explain tmp/missing").exits(2).says("tmp/missing");
    desk.run("explain corewise-runs/missing").exits(2).says("not a run folder");
    desk.run("explain --cores 1,2,3").exits(2).says("--cores 1,3");
    desk.run("explain --event page-fualts").exits(2).says("did you mean 'page-faults'?");
    let server = Server::start(instant()).unwrap();
    desk.run(&format!("explain {} --cores 1,2", server.url())).exits(2);
    assert_eq!(server.requests(), 0);
}

/// A planted server that corewise did not start.
struct Outside(Child, u16);

impl Outside {
    fn start(program: &str) -> Self {
        let port = free_port();
        let server = Self(Command::new(program).args([&port.to_string(), "2", "healthy"]).spawn().unwrap(), port);
        wait_until("it listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        server
    }

    fn load(&self, desk: &Desk, load: &str) -> Tier {
        desk.json(&format!("load 127.0.0.1:{} --pid {} {load} --out run", self.1, self.0.id())).get("verdict");
        value(&measured(desk).telemetry[0].tiers["server"])
    }
}

impl Drop for Outside {
    fn drop(&mut self) {
        signal(self.0.id(), Signal::KILL);
        self.0.wait().unwrap();
    }
}

#[test]
fn telemetry_follows_a_server_by_its_pid() {
    let (desk, server) = (Desk::new(), Outside::start(&example("planted_server")));
    let tier = server.load(&desk, "-R 500 --new-connection -d 1.5s");
    let telemetry = measured(&desk).telemetry.remove(0);
    assert!(tier.times.len() >= 3 && tier.cpu.points.len() == tier.times.len(), "{tier:?}");
    assert!(tier.switches.mean > 200.0 && tier.memory.mean > 1e5 && tier.workers.len() == 3, "{tier:?}");
    let resident = value(&tier.workers[0].node_pages).values().sum::<u64>() as f64 * 4096.0;
    assert!((0.5..2.0).contains(&(resident / tier.memory.mean)), "{tier:?}");
    let busy: f64 = value(&telemetry.cpus).iter().map(|cpu| cpu.busy().0).sum();
    assert!(busy > tier.cpu.mean / 2.0 && value(&telemetry.tcp).segments_sent.mean > 2000.0, "{telemetry:?}");
    assert!(value(&telemetry.nics).iter().any(|nic| nic.name == "lo" && nic.sent.mean > 0.5), "{telemetry:?}");
}

#[test]
fn a_workers_series_shows_when_it_worked() {
    let (desk, server) = (Desk::new(), Outside::start(&example("planted_server")));
    let pid = server.0.id();
    let tier = std::thread::scope(|scope| {
        scope.spawn(|| {
            // Once the load is under way, the server stands still for longer than two periods.
            let used = || procfs::process::Process::new(pid.cast_signed()).unwrap().stat().unwrap().utime;
            wait_until("it has worked", || used() > procfs::ticks_per_second() / 2);
            signal(pid, Signal::STOP);
            std::thread::sleep(ms(1200));
            signal(pid, Signal::CONT);
        });
        server.load(&desk, "-c 4 -d 3s")
    });
    for worker in &tier.workers[..2] {
        let course = worker.course.as_ref().unwrap();
        let lengths = course.times.windows(2).map(|period| period[1] - period[0]);
        let used: u64 = lengths.zip(&course.cpu).map(|(length, cpu)| length * cpu).sum();
        let mean = used as f64 / 1e3 / (course.times[course.cpu.len()] - course.times[0]) as f64;
        assert!((mean - worker.cpu.0).abs() < 0.02 && mean > 0.01, "{worker:?}");
        assert!(course.cpu.contains(&0) && course.switches.contains(&0), "{worker:?}");
        assert_eq!(course.memory.last(), Some(&(worker.memory / 1024)));
    }
    assert!(desk.read("run/report.html").contains("<title>from 0% to "));
}

#[test]
#[ignore = "needs pidstat"]
fn each_threads_cpu_time_agrees_with_pidstat() {
    let (desk, server) = (Desk::new(), Outside::start(&example("planted_server")));
    // It watches for longer than the load lasts, and the server does nothing else, so the CPU seconds are the same.
    let mut pidstat = Command::new("pidstat");
    pidstat.args(["-t", "-p", &server.0.id().to_string(), "1"]).env("LC_ALL", "C").stdout(Stdio::piped());
    let pidstat = pidstat.spawn().unwrap();
    let tier = server.load(&desk, "-c 4 -d 2s");
    std::thread::sleep(ms(1100));
    signal(pidstat.id(), Signal::INT);
    let table = String::from_utf8(pidstat.wait_with_output().unwrap().stdout).unwrap();
    let seconds = |name: &str| {
        let rows = table.lines().filter(|row| row.ends_with(name) && !row.starts_with("Average"));
        rows.map(|row| row.split_whitespace().nth(8).unwrap().parse::<f64>().unwrap() / 100.0).sum::<f64>()
    };
    let workers = tier.workers[..2].iter().map(|worker| (format!("|__{}", worker.name), worker.cpu.0));
    for (name, share) in workers.chain([("  planted_server".to_owned(), tier.cpu.mean)]) {
        let (ours, theirs) = (share * 2.0, seconds(&name));
        assert!(ours > 0.2 && (ours - theirs).abs() < 0.04 + 0.05 * theirs, "{name}: {ours} and {theirs}\n{table}");
    }
}

#[test]
fn a_process_name_stays_text() {
    let desk = Desk::new();
    std::fs::copy(example("planted_server"), desk.path("<i>\x1b[2J")).unwrap();
    let command = "--command './\"<i>\x1b[2J\" {{port}} 1 tiny-backlog'";
    let ran = desk.run(&format!("explain {command} --cores 2 -c 2 --budget 2s --out run")).exits(0);
    let page = desk.read("run/report.html");
    assert!(page.contains("<td class=\"words\">&lt;i&gt;") && !page.contains("<i>\x1b") && !ran.out.contains('\x1b'));
}
