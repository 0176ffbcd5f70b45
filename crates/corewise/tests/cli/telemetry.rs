//! What a trial records of a real server's processes and host.

use std::process::{Child, Command, Stdio};

use corewise_model::measurement::Measurement;
use corewise_model::reading::Reading;
use corewise_model::telemetry::TierSeries;
use rustix::process::Signal;

use crate::support::{TestDir, example, free_port, ms, signal, wait_until};

fn measured(dir: &TestDir) -> Measurement {
    serde_json::from_value(dir.trials("run")[0]["outcome"]["measured"].clone()).unwrap()
}

#[track_caller]
fn value<T: Clone + std::fmt::Debug>(reading: &Reading<T>) -> T {
    let Reading::Value(value) = reading else { panic!("{reading:?}") };
    value.clone()
}

/// A planted server that corewise did not start.
struct Outside(Child, u16);

impl Outside {
    fn start() -> Self {
        let port = free_port();
        let mut command = Command::new(example("planted_server"));
        let server = Self(command.args([&port.to_string(), "2", "healthy"]).spawn().unwrap(), port);
        wait_until("it listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        server
    }

    fn load(&self, dir: &TestDir, load: &str) -> TierSeries {
        dir.json(&format!("load 127.0.0.1:{} --pid {} {load} --out run", self.1, self.0.id())).get("verdict");
        value(&measured(dir).telemetry[0].tiers["server"])
    }
}

impl Drop for Outside {
    fn drop(&mut self) {
        signal(self.0.id(), Signal::KILL);
        self.0.wait().unwrap();
    }
}

#[test]
#[ignore = "needs the whole machine"]
fn telemetry_follows_a_server_by_its_pid() {
    let (dir, server) = (TestDir::exclusive(), Outside::start());
    let tier = server.load(&dir, "-R 500 --new-connection -d 1.5s");
    let telemetry = measured(&dir).telemetry.remove(0);
    assert!(tier.times.len() >= 3 && tier.cpu.points.len() == tier.times.len(), "{tier:?}");
    assert!(tier.switches.mean > 200.0 && tier.memory.mean > 1e5 && tier.workers.len() == 3, "{tier:?}");
    let resident = value(&tier.workers[0].node_pages).values().sum::<u64>() as f64 * 4096.0;
    assert!((0.5..2.0).contains(&(resident / tier.memory.mean)), "{tier:?}");
    let busy: f64 = value(&telemetry.cpus).iter().map(|cpu| cpu.busy().0).sum();
    assert!(busy > tier.cpu.mean / 2.0 && value(&telemetry.tcp).segments_sent.mean > 2000.0, "{telemetry:?}");
    assert!(value(&telemetry.nics).iter().any(|nic| nic.name == "lo" && nic.sent.mean > 0.5), "{telemetry:?}");
}

#[test]
#[ignore = "needs the whole machine"]
fn a_workers_series_shows_when_it_worked() {
    let (dir, server) = (TestDir::exclusive(), Outside::start());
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
        server.load(&dir, "-c 4 -d 3s")
    });
    for worker in &tier.workers[..2] {
        let course = worker.series.as_ref().unwrap();
        let lengths = course.times.windows(2).map(|period| period[1] - period[0]);
        let used: u64 = lengths.zip(&course.cpu).map(|(length, cpu)| length * cpu).sum();
        let mean = used as f64 / 1e3 / (course.times[course.cpu.len()] - course.times[0]) as f64;
        assert!((mean - worker.cpu.0).abs() < 0.02 && mean > 0.01, "{worker:?}");
        assert!(course.cpu.contains(&0) && course.switches.contains(&0), "{worker:?}");
        assert_eq!(course.memory.last(), Some(&(worker.memory / 1024)));
    }
    assert!(dir.read("run/report.html").contains("<title>from 0% to "));
}

#[test]
#[ignore = "needs pidstat"]
fn each_threads_cpu_time_agrees_with_pidstat() {
    let (dir, server) = (TestDir::exclusive(), Outside::start());
    // It watches for longer than the load lasts, and the server does nothing else, so the CPU seconds are the same.
    let mut pidstat = Command::new("pidstat");
    pidstat.args(["-t", "-p", &server.0.id().to_string(), "1"]).env("LC_ALL", "C").stdout(Stdio::piped());
    let pidstat = pidstat.spawn().unwrap();
    let tier = server.load(&dir, "-c 4 -d 2s");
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
fn a_url_on_this_host_needs_no_pid() {
    let (dir, server) = (TestDir::shared(), Outside::start());
    dir.json(&format!("load localhost:{} -c 2 -d 0.5s --out run", server.1)).within("server_cpu", 1e-6..=1.0);
    let workers = value(&measured(&dir).telemetry[0].tiers["server"]).workers;
    assert!(!workers.is_empty() && workers.iter().all(|worker| worker.process == server.0.id().cast_signed()));
}
