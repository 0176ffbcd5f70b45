//! Ways in which load testers are known to give wrong figures.

use std::time::Instant;

use corewise_testkit::behaviour::{OK, Seen, delay, instant, send_after, silent, stall};
use corewise_testkit::server::Server;
use rustix::process::Signal;

use crate::support::{Desk, Ran, ms, signal, wait_until};

#[test]
fn a_stall_in_a_closed_loop_invents_no_samples() {
    let (desk, mut server) = (Desk::new(), Server::start(stall(100, ms(100))).unwrap());
    let ran = desk.json(&format!("load {} -c 1 -d 1s", server.url())).exits(0);
    ran.has("requests.ok", server.stop().unwrap().len() as u64).within("latency_ms.max", 100.0..);
    assert!(ran.number("rate.achieved") * ran.number("latency_ms.mean") / 1000.0 <= 1.0, "{}", ran.out);
}

#[test]
fn a_stall_in_an_open_loop_delays_every_request_that_fell_due_in_it() {
    let (desk, server) = (Desk::new(), Server::start(stall(500, ms(200))).unwrap());
    // Of 2,000 requests, the 20 slowest fell due in the stall's first 20 ms.
    let ran = desk.json(&format!("load {} -R 1000 -c 10 -d 2s --arrivals uniform --slo 'p99<20ms'", server.url()));
    ran.exits(1).has("verdict", "fail").within("latency_ms.p99", 178.0..400.0);
}

#[test]
fn a_silent_server_gives_timeouts_and_the_run_ends_on_time() {
    let (desk, server) = (Desk::new(), Server::start(silent()).unwrap());
    let began = Instant::now();
    let ran = desk.json(&format!("load {} -R 100 -d 1s --timeout 500ms --arrivals uniform", server.url())).exits(1);
    assert!(began.elapsed().as_secs() < 5);
    ran.has("verdict", "fail").has("requests.timed_out", 100).has("rate.achieved", 0.0);
    ran.within("latency_ms.mean", 500.0..700.0);
}

#[test]
fn refused_connections_give_zero_throughput_and_name_the_address() {
    let (desk, address) = (Desk::new(), Server::start(silent()).unwrap().address);
    for load in ["-R 100", "-c 4"] {
        let ran = desk.json(&format!("load {address} {load} -d 10m")).exits(3);
        ran.has("rate.achieved", 0.0).has("requests.ok", 0).has("error.code", "unreachable");
        assert!(ran.get("error.message").as_str().unwrap().contains(&address.to_string()));
        assert!(ran.get("latency_ms.p50").is_null());
    }
    desk.json(&format!("capacity {address}")).exits(3).has("error.code", "unreachable").says(&address.to_string());
}

#[test]
fn a_connection_cap_shows_in_both_rates_and_a_doubt() {
    let (desk, mut server) = (Desk::new(), Server::start(delay(ms(100))).unwrap());
    let ran = desk.json(&format!("load {} -R 100 -c 2 -d 1s --timeout 1s --arrivals uniform", server.url())).exits(1);
    ran.has("rate.offered", 100.0).within("rate.achieved", 12.0..=20.0).within("requests.unsent", 50.0..);
    ran.within("latency_ms.max", 900.0..).doubt("connection_cap");
    assert!(server.stop().unwrap().iter().all(|seen| seen.connection < 4));
}

#[test]
fn the_gaps_do_not_depend_on_the_number_of_connections() {
    let desk = Desk::new();
    let arrivals = |connections| {
        let mut server = Server::start(instant()).unwrap();
        desk.json(&format!("load {} -R 1000 -c {connections} -d 3s --seed 1", server.url())).exits(0);
        server.stop().unwrap().iter().map(|seen| seen.at).collect::<Vec<_>>()
    };
    let (few, many) = (arrivals(10), arrivals(1000));
    assert_eq!(few.len(), many.len());
    for times in [few, many] {
        for millis in [0.5, 1.0, 2.0_f64] {
            let longer = times.windows(2).filter(|pair| (pair[1] - pair[0]).as_secs_f64() * 1e3 > millis).count();
            let share = longer as f64 / times.len() as f64;
            // Wide enough for a busy machine; bursts or even gaps would be out by more. The benchmark looks closer.
            assert!((share / (-millis).exp() - 1.0).abs() < 0.35, "{share} of the gaps are over {millis} ms");
        }
    }
}

#[test]
fn a_stopped_generator_is_blamed_and_not_the_server() {
    let desk = Desk::new();
    for (load, code, verdict) in
        [("-R 1000 --slo 'p99<100ms'", 3, "invalid"), ("-R 1000", 0, "pass"), ("-c 2", 0, "pass")]
    {
        let server = Server::start(delay(ms(1))).unwrap();
        let child = desk.start(&format!("load {} {load} -d 3s --json", server.url()));
        wait_until("the load runs", || server.requests() > 200);
        let agent = desk.process("corewise-load agent");
        signal(agent, Signal::STOP);
        std::thread::sleep(ms(200));
        signal(agent, Signal::CONT);
        let ran = Ran::from(child).exits(code);
        ran.has("verdict", verdict).within("lag_ms.max", 180.0..).doubt("generator_lag");
    }
}

#[test]
fn a_rate_beyond_the_generator_does_not_pass_and_is_all_accounted_for() {
    let desk = Desk::new();
    let ran = desk.json("load --workload tcp -R 2M -d 1s --timeout 1s");
    assert_ne!(ran.get("verdict"), "pass");
    ran.within("rate.achieved", ..500_000.0).within("requests.scheduled", 1.99e6..2.01e6).doubt("generator_lag");
}

#[test]
fn answers_that_are_due_at_the_end_are_awaited() {
    let (desk, server) = (Desk::new(), Server::start(delay(ms(300))).unwrap());
    let ran = desk.json(&format!("load {} -R 100 -d 1s --arrivals uniform", server.url())).exits(0);
    ran.has("requests.scheduled", 100).has("requests.ok", 100).within("latency_ms.p50", 300.0..400.0);
    // Throughput goes by when answers came, and the first took 300 ms to come.
    ran.within("rate.achieved", 55.0..=70.0);
}

#[test]
fn the_warm_up_is_sent_but_not_counted() {
    let (desk, server) = (Desk::new(), Server::start(stall(1, ms(300))).unwrap());
    let ran = desk.json(&format!("load {} -R 100 --warmup 1s -d 500ms --arrivals uniform -t 2", server.url())).exits(0);
    ran.has("requests.ok", 50).within("latency_ms.max", ..250.0);
    assert_eq!(server.requests(), 150);
}

#[test]
fn a_listener_that_closes_shows_in_every_format() {
    let (desk, mut server) = (Desk::new(), Server::start(instant()).unwrap());
    let child = desk.start(&format!("load {} -R 200 -d 2s --out run", server.url()));
    wait_until("the load runs", || server.requests() > 50);
    server.stop().unwrap();
    assert!(Ran::from(child).exits(1).out.contains("connection refused"));
    assert!(desk.read("run/report.html").contains("connection refused"));
    desk.json("report run")
        .exits(0)
        .has("verdict", "fail")
        .within("faults.refused", 1.0..)
        .within("requests.ok", 50.0..);
}

#[test]
fn connections_that_starve_from_the_warm_up_on_are_not_hidden() {
    let favours_one = |seen: &Seen| if seen.connection == 0 { send_after(ms(1), OK) } else { Vec::new() };
    let (desk, server) = (Desk::new(), Server::start(favours_one).unwrap());
    let ran = desk.json(&format!("load {} -c 10 -t 1 --warmup 300ms -d 500ms --timeout 1s", server.url()));
    ran.exits(1).has("requests.timed_out", 9);
}

#[test]
fn a_request_that_leaves_late_still_gets_its_whole_timeout() {
    let (desk, server) = (Desk::new(), Server::start(delay(ms(100))).unwrap());
    desk.json(&format!("load {} -R 100 -c 2 -d 500ms --timeout 550ms", server.url()))
        .exits(1)
        .has("requests.timed_out", 0);
}

#[test]
fn the_default_timeout_leaves_room_for_what_the_objective_allows() {
    let desk = Desk::shared();
    desk.write("w.toml", "format_version = 1\n[[request]]\npath = '/1m.html'\ndownload = true");
    for (slo, timeout) in [("p50<1s", "5s"), ("p50<10s", "20s"), ("download:p50>100kB/s", "60s")] {
        desk.run(&format!("load --workload w.toml -R 9 -d 500ms --arrivals uniform --slo '{slo}' --out {timeout}"))
            .exits(0);
        assert!(desk.read(&format!("{timeout}/study.toml")).contains(&format!("timeout = \"{timeout}\"")));
    }
}

#[test]
fn an_objective_for_a_class_that_never_fell_due_is_not_passed() {
    let desk = Desk::shared();
    desk.write(
        "w.toml",
        "format_version = 1\n[[request]]\npath = '/'\n[[request]]\npath = '/'\nclass = 'rare'\nweight = 1e-9",
    );
    desk.json("load --workload w.toml -R 100 -d 500ms --slo 'rare:p50<1s'")
        .exits(3)
        .has("verdict", "invalid")
        .says("'rare'");
}

#[test]
fn no_time_slice_shows_more_responses_than_came_in_it() {
    let (desk, server) = (Desk::new(), Server::start(corewise_testkit::behaviour::queue(|| ms(10))).unwrap());
    desk.run(&format!("load {} -R 300 -d 500ms --arrivals uniform --out run", server.url())).exits(0);
    let run = corewise_lab::folder::read(&desk.path("run")).unwrap();
    let timeline = run.trials[0].measurement().unwrap().timeline();
    assert_eq!(timeline.iter().map(|(_, tally)| tally.ok.count()).sum::<u64>(), 150);
    for (time, tally) in timeline {
        assert!(tally.ok.count() as f64 <= (time.end - time.start).as_secs_f64() * 100.0 + 5.0, "{time:?}");
    }
}
