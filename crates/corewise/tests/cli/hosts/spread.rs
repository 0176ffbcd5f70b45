//! How a stack and its load are spread over hosts. The hosts are network namespaces on one bridge, or this one again.

use std::collections::{BTreeMap, BTreeSet};

use corewise_testkit::behaviour::{delay, instant};
use corewise_testkit::server::KnownServer;
use rustix::process::Signal;
use serde_json::Value;

use super::network::Network;
use crate::support::{Finished, TestDir, ms, signal, wait_until};

const LIGHT: &str = "-R 100 -d 500ms --arrivals uniform";

/// Hosts h2 to h6, of which hN has the address 10.9.0.N, and then the shell lines `more`. The controller has no address
/// among them.
fn five_hosts(dir: TestDir, more: &str) -> Network {
    Network::new(dir, &format!("for n in 2 3 4 5 6; do host h$n; done; ip address flush dev bridge\n{more}"))
}

/// Each `@NAME` in the flags becomes the way to that host.
fn among(flags: &str) -> String {
    let word = |word: &str| {
        word.split_once('@').map_or(word.to_owned(), |(tier, host)| format!("'{tier}exec:ip netns exec {host}'"))
    };
    Vec::from_iter(flags.split(' ').map(word)).join(" ")
}

fn measured(dir: &TestDir, run: &str) -> Vec<Value> {
    dir.trials(run).iter().map(|trial| trial["outcome"]["measured"].clone()).collect()
}

/// Each tier with the hosts that it ran on.
fn tiers(measured: &Value) -> BTreeMap<&str, usize> {
    let mut hosts = BTreeMap::new();
    for tier in measured["tiers"].as_array().unwrap() {
        assert!(tier["cpu"]["value"].is_number(), "{tier}");
        *hosts.entry(tier["name"].as_str().unwrap()).or_default() += 1;
    }
    hosts
}

#[test]
#[ignore = "needs root, ip, nginx, PHP-FPM, memcached and MariaDB"]
fn two_web_hosts_share_a_cache_on_the_first_and_php_and_a_database_on_others() {
    let network = five_hosts(TestDir::shared(), "");
    let hosts = "--on @h2 --on @h3 --on php=@h4 --on database=@h5 --agent @h6";
    let ran = network.json(&among(&format!("load --stack three-tier {hosts} {LIGHT} --out run")));
    ran.exits(0).has("requests.ok", 50);
    assert_eq!(
        tiers(&measured(&network.dir, "run")[0]),
        [("cache", 1), ("database", 1), ("php", 1), ("web", 2)].into()
    );
    let configs = std::fs::read_dir(network.dir.path("run/configs")).unwrap();
    let configs: String = configs.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    for line in ["listen 10.9.0.2:", "listen 10.9.0.3:", "fastcgi_pass 10.9.0.4:", "SHARD_HOST] = \"10.9.0.5"] {
        assert!(configs.contains(line), "no {line} in {configs}");
    }
    network.assert_nothing_left();
}

#[test]
#[ignore = "needs root, ip, lighttpd, Apache and PHP-FPM"]
fn each_web_server_calls_php_on_another_host() {
    let network = five_hosts(TestDir::shared(), "");
    for stack in ["lighttpd-php", "apache-php"] {
        let hosts = "--on @h2 --on php=@h3 --agent @h4";
        let ran = network.json(&among(&format!("load --stack {stack} {hosts} {LIGHT}")));
        ran.exits(0).has("requests.ok", 50).within("classes.dynamic.requests.ok", 1.0..);
    }
}

#[test]
#[ignore = "needs root, ip and two CPUs"]
fn the_same_cores_on_one_host_and_on_two_are_compared_in_one_run() {
    let network = five_hosts(TestDir::shared(), "");
    let hosts = "--on @h2 --on @h3 --agent @h4";
    let compare = format!("compare {hosts} --cores 2 --vary placement.hosts=1,2 --max-rate 200 --budget 2s --out run");
    let child = network.start(&among(&compare));
    let layouts = || {
        let cpus = |tiers: &Vec<Value>| {
            tiers.iter().filter(|it| it["name"] == "server").map(|it| it["cpus"].to_string()).collect()
        };
        measured(&network.dir, "run")
            .iter()
            .filter_map(|one| one["tiers"].as_array().map(cpus))
            .collect::<BTreeSet<Vec<_>>>()
    };
    wait_until("both have run", || layouts().len() == 2);
    signal(child.id(), Signal::INT);
    drop(Finished::from(child));
    let counts = layouts().into_iter().map(|cpus| BTreeSet::from_iter(cpus).len());
    assert_eq!(BTreeSet::from_iter(counts), [1, 2].into(), "two hosts of one machine have different cores");
    network.assert_nothing_left();
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_generator_that_cannot_reach_the_server_is_named_and_not_held_against_it() {
    let firewall = "ip netns exec h2 nft 'table ip t { chain c { type filter hook input priority 0; \
                    ip saddr 10.9.0.4 meta l4proto tcp reject with tcp reset; }; }'";
    let network = five_hosts(TestDir::shared(), firewall);
    let load = format!("load --on @h2 --agent @h3 --agent @h4 {LIGHT}");
    network.json(&among(&load)).exits(3).has("error.code", "host_failed").says("h4 cannot connect to 10.9.0.2:");
    let alone = format!("load --on @h2 --agent @h4 {LIGHT}");
    network.json(&among(&alone)).exits(3).says("h4 cannot connect to 10.9.0.2:");
    network.json(&among("load localhost:1 --on @h2 --agent @h4")).exits(2).says("its own host");
    network.assert_nothing_left();
}

#[test]
#[ignore = "needs root, ip and tc"]
fn one_generators_slow_link_makes_a_trial_invalid_and_not_failed() {
    let narrow = "tc qdisc add dev h4 root tbf rate 1mbit burst 4k latency 1s";
    let network = five_hosts(TestDir::exclusive(), narrow);
    let hosts = "--on @h2 --agent @h3 --agent @h4";
    let ran = network.json(&among(&format!("load {hosts} --path /index.html -R 300 -d 1s --slo 'p90<100ms'")));
    ran.exits(3).has("verdict", "invalid").says("Of the requests from h4, ").doubt("uneven_generators");
}

#[test]
#[ignore = "needs root and ip"]
fn each_source_address_brings_its_own_local_ports() {
    let few_ports = "ip -n h3 address add 10.9.0.22/24 dev eth0
                     ip netns exec h3 sh -c 'echo 40000 40009 > /proc/sys/net/ipv4/ip_local_port_range'";
    // Each run has new hosts, since the ports of the last may still be in TIME_WAIT.
    let load = |flags: &str| {
        five_hosts(TestDir::exclusive(), few_ports)
            .json(&among(&format!("load --on @h2 --agent @h3 -c 16 -d 200ms {flags}")))
    };
    load("").doubt("ports_exhausted");
    for source in ["eth0", "10.9.0.3,10.9.0.22"] {
        let ran = load(&format!("--source {source}"));
        ran.exits(0).has("connections_opened", 16).has("requests.unsent", 0);
    }
}

#[test]
fn a_recording_is_sent_once_and_each_client_stays_whole() {
    let (dir, mut server) = (TestDir::shared(), KnownServer::start(instant()).unwrap());
    // It is larger than the pieces that it travels in.
    let line = |number: usize| {
        let (client, second, padding) = (number % 6, number / 6, "x".repeat(5000));
        format!(
            "c{client}.example - - [01/Mar/2026:00:00:{second:02} +0000] \"GET /{client}/{number}/{padding} HTTP/1.1\" 200 2\n"
        )
    };
    dir.write("log", String::from_iter((0..60).map(line)));
    let agents = "--agent exec:env --agent exec:env --agent exec:env";
    dir.json(&format!("replay log --to {} --speed 5x {agents} --out run", server.url())).has("requests.ok", 60);
    let mut clients = BTreeMap::<_, BTreeSet<_>>::new();
    for seen in server.stop().unwrap() {
        clients.entry(seen.connection).or_default().insert(seen.text().split('/').nth(1).unwrap().to_owned());
    }
    assert!(clients.values().all(|on_one| on_one.len() == 1), "{clients:?}");
    let measured = &measured(&dir, "run")[0];
    let hosts = measured["generators"].as_array().unwrap().iter().map(|generator| generator["host"].as_str());
    assert_eq!(BTreeSet::from_iter(hosts).len(), 3);
    dir.assert_nothing_left();
}

#[test]
#[ignore = "needs the whole machine"]
fn one_generator_that_stalls_is_named() {
    let (dir, server) = (TestDir::exclusive(), KnownServer::start(instant()).unwrap());
    // Its name is the last word of its prefix.
    dir.write("weak", "echo $$ > weak.pid; exec \"$@\"");
    let agents = "--agent exec:env --agent 'exec:sh weak' --agent exec:env";
    let child = dir.start(&format!("load {} -R 600 -d 1500ms --slo 'p99<100ms' {agents} --json", server.url()));
    wait_until("the load runs", || server.requests() > 100);
    let weak: i32 = dir.read("weak.pid").trim().parse().unwrap();
    signal(weak, Signal::STOP);
    let stopped_at = server.requests();
    wait_until("the others have gone on for half a second", || server.requests() > stopped_at + 200);
    signal(weak, Signal::CONT);
    let ran = Finished::from(child).exits(3);
    let symptom = ran.has("verdict", "invalid").doubt("generator_lag")["symptom"].as_str().unwrap();
    assert!(symptom.starts_with("On weak: "), "{symptom}");
}

#[test]
fn users_may_hold_more_connections_than_one_limit_of_descriptors() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(delay(ms(10))).unwrap());
    dir.write("sessions", "/a think=0.1\n/b think=0.1\n");
    let load = format!("corewise load {} --workload sessions --users 200 -d 1s --json", server.url());
    Finished::from(dir.shell(&format!("ulimit -n 100; {load}")))
        .has("requests.unsent", 0)
        .within("connections_opened", 200.0..);
}

#[test]
fn two_hosts_of_one_machine_on_the_same_cpu_are_doubted() {
    let (dir, cpu) = (TestDir::shared(), corewise_sys::affinity::allowed().unwrap()[0]);
    let hosts = format!("--on exec:env --on exec:nice --cores 2 --server-cpus {cpu}");
    dir.json(&format!("load --stack builtin {hosts} {LIGHT}")).doubt("hosts_share_cores");
    dir.assert_nothing_left();
}

#[test]
fn what_cannot_be_spread_is_refused() {
    let dir = TestDir::shared();
    for (flags, refusal) in [
        ("--stack nginx-php --on web=exec:env", "these can: php"),
        ("--stack nginx-php --on phq=exec:env", "did you mean 'php'?"),
        ("--stack nginx-php --on php=exec:env --on php=exec:nice", "names the php tier twice"),
        ("localhost:1 --on exec:env --on exec:nice", "the one host on which to watch"),
        ("--on exec:env --on exec:nice --cores 1", "must be a multiple of 2"),
        ("--on exec:env --set placement.hosts=2", "--on names 1"),
        ("--source 192.0.2.77", "no generator has an address or a NIC '192.0.2.77'"),
    ] {
        dir.run(&format!("load {flags}")).exits(2).says(refusal);
    }
    dir.assert_nothing_left();
}
