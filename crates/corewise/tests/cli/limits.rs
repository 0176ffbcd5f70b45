//! What happens at the limits of memory, ports and descriptors.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Child;
use std::sync::Arc;
use std::time::Duration;

use corewise_host::{PlacementRequest, Topology};
use corewise_lab::{
    Cluster, ClusterPlacement, DeploymentSetup, GeneratorHost, HostInfo, RealLab, ServerUnderTest as Target,
};
use corewise_model::classes::ALL;
use corewise_model::load::Load;
use corewise_model::trial::{TrialPurpose, TrialSpec};
use corewise_model::units::{Rate, Span};
use corewise_testkit::behaviour::{ReplyAction, delay, instant, queue, silent};
use corewise_testkit::server::{KnownServer, KnownServerOptions};
use corewise_workload::request::Path;
use corewise_workload::step::Step;
use corewise_workload::{Requests, Traffic, Workload};

use crate::support::{COREWISE, Finished, TestDir, example, ms};

/// The result, and the most that the agent's memory reached in KiB.
fn with_peak_memory(dir: &TestDir, mut child: Child) -> (Finished, u64) {
    let (agent, mut peak) = (procfs::process::Process::new(dir.process("corewise-load agent")).unwrap(), 0);
    while child.try_wait().unwrap().is_none() {
        peak = peak.max(agent.status().ok().and_then(|status| status.vmhwm).unwrap_or(0));
        std::thread::sleep(ms(2));
    }
    assert!(peak > 0, "the agent's memory was never read");
    (Finished::from(child), peak)
}

#[test]
#[ignore = "needs the whole machine"]
fn memory_does_not_grow_with_the_requests_or_the_backlog() {
    let dir = TestDir::exclusive();
    let no_log = KnownServerOptions { keeps_requests: false, ..KnownServerOptions::default() };
    let (fast, silent) = (KnownServer::start_with(no_log, instant()).unwrap(), KnownServer::start(silent()).unwrap());
    let run = |server: &KnownServer, load| {
        with_peak_memory(&dir, dir.start(&format!("load {} {load} -t 1 -c 64 -d 2s --timeout 1s --json", server.url())))
    };
    let (_, base) = run(&fast, "-R 2k");
    let (_, tenfold) = run(&fast, "-R 20k");
    let (ran, backlogged) = run(&silent, "-R 500k");
    ran.exits(1).within("requests.unsent", 990_000.0..);
    // A million requests at even four bytes each would show.
    assert!(tenfold < base + 3000 && backlogged < base + 3000, "{base}, {tenfold} and {backlogged} KiB");
}

#[test]
#[ignore = "needs the whole machine"]
fn endless_headers_and_bodies_cost_bounded_memory_and_time() {
    let dir = TestDir::exclusive();
    for (head, flood, outcome) in [
        ("HTTP/1.1 200 OK\r\n", "A: b\r\n", "faults.head_too_large"),
        ("HTTP/1.1 200 OK\r\nA: ", "b", "faults.head_too_large"),
        ("", "HTTP/1.1 100 Continue\r\n\r\n", "requests.timed_out"),
        ("HTTP/1.1 200 OK\r\n\r\n", "body", "requests.timed_out"),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", "1\r\na\r\n", "requests.timed_out"),
    ] {
        let acts = [ReplyAction::Send(head.into()), ReplyAction::Flood(flood.repeat(10_000).into())];
        let server =
            KnownServer::start(move |_| acts.iter().map(|act| (Duration::ZERO, act.clone())).collect()).unwrap();
        let child =
            dir.start(&format!("load {} -R 2 -d 500ms --timeout 300ms --arrivals uniform --json", server.url()));
        let (ran, peak) = with_peak_memory(&dir, child);
        ran.exits(1).has(outcome, 1);
        assert!(peak < 64 * 1024, "{peak} KiB for {flood:?}");
    }
}

/// A server of 1,000 requests/s that leaves the closing to the client.
fn passive_server() -> String {
    format!("{} {{{{port}}}} 10000", example("fragile_server"))
}

/// Runs `load` with 50 local ports.
fn load_with_few_ports(dir: &TestDir, server: &str, rate: u32) -> Finished {
    let inside = format!(
        "ip link set lo up && echo 40000 40049 > /proc/sys/net/ipv4/ip_local_port_range && \
         echo 0 > /proc/sys/net/ipv4/tcp_tw_reuse && \
         corewise load --command \"{server}\" --new-connection -R {rate} -d 2s --json"
    );
    Finished::from(dir.shell(&format!("exec unshare --map-root-user --net sh -c '{inside}'")))
}

#[test]
#[ignore = "needs unshare, ip and the right to make a network namespace"]
fn running_out_of_ports_is_invalid_and_names_them() {
    let ran = load_with_few_ports(&TestDir::shared(), &passive_server(), 2000).exits(3);
    ran.has("verdict", "invalid").has("requests.failed", 0).doubt("ports_exhausted");
}

#[test]
#[ignore = "needs BusyBox, unshare, ip and the right to make a network namespace"]
fn a_connection_that_was_answered_frees_its_port_at_once() {
    let dir = TestDir::exclusive();
    dir.write("index.html", "hello");
    // BusyBox closes just after its response, so the two FINs often cross.
    for server in [passive_server().as_str(), "busybox httpd -f -p {{port}}"] {
        let ran = load_with_few_ports(&dir, server, 150).exits(0);
        ran.has("requests.unsent", 0).has("requests.failed", 0).within("requests.ok", 230.0..);
    }
}

#[test]
fn a_server_that_is_slow_to_close_reads_a_normal_end() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, (ended, ends)) = (listener.local_addr().unwrap(), std::sync::mpsc::channel());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            if stream.read(&mut [0; 4096]).unwrap() > 0 {
                stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n").unwrap();
                _ = ended.send(stream.read(&mut [0]).map_err(|error| error.kind()));
            }
        }
    });
    let ran = TestDir::shared().json(&format!("load http://{address}/ -c 1 -d 500ms"));
    ran.has("requests.failed", 0).within("requests.ok", 3.0..);
    assert_eq!(Vec::from_iter(ends.iter().take(3)), [Ok(0); 3]);
}

#[test]
#[ignore = "needs the whole machine"]
fn a_low_soft_limit_on_descriptors_is_raised_and_a_low_hard_one_refused() {
    let (dir, mut server) = (TestDir::exclusive(), KnownServer::start(delay(ms(100))).unwrap());
    let load = format!("corewise load {} -c 2000 -d 1s --json", server.url());
    Finished::from(dir.shell(&format!("ulimit -n 1024; {load}"))).exits(2).says("hard limit of 1024");
    assert_eq!(server.requests(), 0);
    Finished::from(dir.shell(&format!("ulimit -Sn 1024; {load}"))).exits(0).has("connections_opened", 2000);
    assert_eq!(server.stop().unwrap().iter().map(|seen| seen.connection).max(), Some(1999));
}

#[test]
#[ignore = "needs the whole machine"]
fn running_out_of_descriptors_is_the_servers_failure_only_if_its_responses_are_overdue() {
    let dir = TestDir::exclusive();
    let run = |server: KnownServer| {
        Finished::from(
            dir.shell(&format!("ulimit -n 100; corewise load {} -R 1k -d 1s --timeout 1s --json", server.url())),
        )
    };
    run(KnownServer::start(delay(ms(200))).unwrap()).exits(3).has("verdict", "invalid").doubt("descriptors_exhausted");
    run(KnownServer::start(silent()).unwrap()).exits(1).has("verdict", "fail");
}

#[test]
#[ignore = "needs the whole machine"]
fn light_trials_agree_on_either_side_of_an_overload() {
    let (_desk, server) = (TestDir::exclusive(), KnownServer::start(queue(|| ms(10))).unwrap());
    let light = TrialSpec::new(TrialPurpose::Light, Load::Rate(Rate(20.0)), Span::default(), Span(ms(1000)), 1);
    // It leaves the server with two seconds of work that nobody waits for.
    let overload = TrialSpec { load: Load::Rate(Rate(350.0)), ..light.clone() };
    let cluster =
        Cluster::open(COREWISE.as_ref(), &HostInfo::of_this_host(Topology::of_this_host().unwrap()), &[], &[], false)
            .unwrap();
    let ClusterPlacement { mut plans, generators: crews } =
        cluster.place_around(&PlacementRequest::default(), &[server.address.ip()]).unwrap();
    let setup = DeploymentSetup {
        server: Target::Url { replicas: vec![vec![server.address]], authority: "test".to_owned(), tls_name: None },
        watched: None,
        workload: Workload::new(Traffic::Requests(Requests::only(Step::get(ALL, &Path::new("/")))), Span(ms(500))),
        plan: plans.remove(0).unwrap(),
        other_servers: Vec::new(),
        generators: crews.into_iter().map(|crew| GeneratorHost { resources: crew, sources: Vec::new() }).collect(),
        options: Default::default(),
        host_settings: None,
    };
    let mut lab = RealLab::new(&cluster, Arc::default());
    let mut run = |spec: &TrialSpec| {
        lab.run(std::slice::from_ref(spec), &|_| Ok(setup.clone()), &drop).unwrap()[0]
            .measurement()
            .unwrap()
            .observed(None)
    };
    let [before, overloaded, after] = [&light, &overload, &light].map(&mut run);
    assert!(overloaded.timed_out.count() > 100);
    assert_eq!((after.ok.count(), after.errors()), (before.ok.count(), 0));
    assert!(after.ok.quantile(0.5).unwrap().abs_diff(before.ok.quantile(0.5).unwrap()) < ms(10));
}
