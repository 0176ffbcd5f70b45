//! Ways in which load testers are known to give wrong figures, such as coordinated omission. The generator's own
//! logic is tested in virtual time, in the `load` crate.

use corewise_testkit::behaviour::{delay, instant, silent, stall};
use corewise_testkit::server::KnownServer;
use rustix::process::Signal;

use crate::support::{Finished, TestDir, ms, signal, wait_until};

#[test]
#[ignore = "needs the whole machine"]
fn a_stall_in_an_open_loop_delays_every_request_scheduled_in_it() {
    let (dir, server) = (TestDir::exclusive(), KnownServer::start(stall(500, ms(200))).unwrap());
    // Of 2,000 requests, the 20 slowest were scheduled in the stall's first 20 ms.
    let ran = dir.json(&format!("load {} -R 1000 -c 10 -d 2s --arrivals uniform --slo 'p99<20ms'", server.url()));
    ran.exits(1).has("verdict", "fail").within("latency_ms.p99", 178.0..400.0);
}

#[test]
fn refused_connections_give_zero_throughput_and_name_the_address() {
    let (dir, address) = (TestDir::shared(), KnownServer::start(silent()).unwrap().address);
    for load in ["-R 100", "-c 4"] {
        let ran = dir.json(&format!("load {address} {load} -d 10m")).exits(3);
        ran.has("rate.achieved", 0.0).has("requests.ok", 0).has("error.code", "unreachable");
        assert!(ran.get("error.message").as_str().unwrap().contains(&address.to_string()));
        assert!(ran.get("latency_ms.p50").is_null());
    }
    dir.json(&format!("capacity {address}")).exits(3).has("error.code", "unreachable").says(&address.to_string());
}

#[test]
fn a_connection_cap_raises_a_doubt() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(delay(ms(100))).unwrap());
    let ran = dir.json(&format!("load {} -R 100 -c 2 -d 300ms --arrivals uniform", server.url()));
    ran.has("rate.offered", 100.0)
        .within("rate.achieved", ..=20.0)
        .has("connections_opened", 2)
        .doubt("connection_cap");
}

#[test]
#[ignore = "needs the whole machine"]
fn poisson_arrivals_reach_the_server_with_exponential_gaps() {
    let (dir, mut server) = (TestDir::exclusive(), KnownServer::start(instant()).unwrap());
    dir.json(&format!("load {} -R 100 -c 10 -d 4s -t 1 --seed 1", server.url())).exits(0);
    let seen = server.stop().unwrap();
    for millis in [5, 15] {
        let longer = seen.windows(2).filter(|pair| pair[1].at - pair[0].at > ms(millis)).count();
        let (share, expected) = (longer as f64 / seen.len() as f64, (millis as f64 / -10.0).exp());
        // Four standard errors. Even gaps would be out by 0.39 and 0.22.
        assert!((share - expected).abs() < 0.1, "{share} of the gaps are over {millis} ms");
    }
}

#[test]
#[ignore = "needs the whole machine"]
fn a_stopped_generator_is_blamed_and_not_the_server() {
    let dir = TestDir::exclusive();
    for (load, code, verdict) in [("-R 1000 --slo 'p99<100ms'", 3, "invalid"), ("-c 2", 0, "pass")] {
        let server = KnownServer::start(delay(ms(1))).unwrap();
        let child = dir.start(&format!("load {} {load} -d 3s --json", server.url()));
        wait_until("the load runs", || server.requests() > 200);
        let agent = dir.process("corewise-load agent");
        signal(agent, Signal::STOP);
        std::thread::sleep(ms(200));
        signal(agent, Signal::CONT);
        let ran = Finished::from(child).exits(code);
        ran.has("verdict", verdict).within("lag_ms.max", 180.0..).doubt("generator_lag");
    }
}

#[test]
#[ignore = "needs the whole machine"]
fn a_rate_beyond_the_generator_does_not_pass_and_is_all_accounted_for() {
    let dir = TestDir::exclusive();
    let ran = dir.json("load --workload tcp -R 2M -d 1s --timeout 1s");
    assert_ne!(ran.get("verdict"), "pass");
    ran.within("rate.achieved", ..500_000.0).within("requests.scheduled", 1.99e6..2.01e6).doubt("generator_lag");
}

#[test]
fn the_warm_up_is_sent_but_not_counted() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(instant()).unwrap());
    let ran = dir.json(&format!("load {} -R 100 --warmup 200ms -d 300ms --arrivals uniform -t 2", server.url()));
    ran.has("requests.ok", 30);
    assert_eq!(server.requests(), 50);
}

#[test]
fn a_listener_that_closes_shows_in_every_format() {
    let (dir, mut server) = (TestDir::shared(), KnownServer::start(instant()).unwrap());
    let child = dir.start(&format!("load {} -R 200 -d 2s --out run", server.url()));
    wait_until("the load runs", || server.requests() > 50);
    server.stop().unwrap();
    assert!(Finished::from(child).exits(1).out.contains("connection refused"));
    assert!(dir.read("run/report.html").contains("connection refused"));
    dir.json("report run")
        .exits(0)
        .has("verdict", "fail")
        .within("faults.refused", 1.0..)
        .within("requests.ok", 50.0..);
}

#[test]
fn the_default_timeout_leaves_room_for_what_the_slo_allows() {
    let dir = TestDir::shared();
    dir.write("w.toml", "format_version = 1\n[[request]]\npath = '/1m.html'\ndownload = true");
    for (slo, timeout) in [("p50<1s", "5s"), ("p50<10s", "20s"), ("download:p50>100kB/s", "60s")] {
        dir.run(&format!("load --workload w.toml -R 9 -d 500ms --arrivals uniform --slo '{slo}' --out {timeout}"))
            .exits(0);
        assert!(dir.read(&format!("{timeout}/study.toml")).contains(&format!("timeout = \"{timeout}\"")));
    }
}

#[test]
fn an_slo_for_a_class_that_was_never_scheduled_is_not_passed() {
    let dir = TestDir::shared();
    dir.write(
        "w.toml",
        "format_version = 1\n[[request]]\npath = '/'\n[[request]]\npath = '/'\nclass = 'rare'\nweight = 1e-9",
    );
    dir.json("load --workload w.toml -R 100 -d 500ms --slo 'rare:p50<1s'")
        .exits(3)
        .has("verdict", "invalid")
        .says("'rare'");
}
