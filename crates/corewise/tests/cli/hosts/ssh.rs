//! Runs through the real OpenSSH.

use std::collections::BTreeMap;

use corewise_testkit::behaviour::{exponential, instant};

use super::network::Network;
use super::{THREE_AGENTS, generators};
use crate::support::{Finished, TestDir, wait_until};

#[test]
#[ignore = "needs root, sshd, ip, nginx and two cores"]
fn a_stack_on_one_host_is_scaled_from_two_others_as_it_is_locally() {
    let network = Network::new(TestDir::exclusive(), "lacking='server load1'; ssh_hosts server load1 load2");
    let hosts = "--on ssh://server --agent ssh://load1 --agent ssh://root@load2:22";
    let ran = network.json(&format!("scale --stack nginx {hosts} --cores 1,2 --slo 'p90<200ms' --budget 8s --out run"));
    let (ran, dir) = (ran.exits(0), &network.dir);
    ran.has("points.1.cores", 2).within("points.0.capacity.low", 500.0..).within("points.1.capacity.low", 500.0..);
    assert_eq!(dir.read("run/result.json"), ran.out);
    assert!(dir.read("run/report.html").contains("<svg"));
    assert!(dir.read("run/facts.json").contains("nginx/1."));
    assert!(dir.read("run/configs/nginx.conf").contains("10.9.0.2"));
    assert_eq!(generators(dir.trials("run").last().unwrap()), ["load1", "load2"].into());
    let has_copy = |host| dir.path(&format!("hosts/{host}/cache/corewise/agents")).exists();
    assert_eq!(["server", "load1", "load2"].map(has_copy), [true, true, false]);
    network.assert_nothing_left();
}

#[test]
#[ignore = "needs root, sshd, ip and nginx"]
fn the_merged_counts_are_those_that_the_server_logged() {
    let network = Network::new(TestDir::exclusive(), "host server; logging_nginx server; ssh_hosts load1 load2 load3");
    let ran = network.json(&format!("load http://10.9.0.2/ -R 1500 -d 1s {THREE_AGENTS}")).exits(0);
    let ok = ran.within("requests.ok", 1300.0..1700.0).number("requests.ok") as usize;
    wait_until("the log is written", || network.dir.read("access.log").lines().count() >= ok);
    let (log, mut by_source) = (network.dir.read("access.log"), BTreeMap::<_, usize>::new());
    log.lines().for_each(|source| *by_source.entry(source).or_default() += 1);
    assert_eq!(by_source.values().sum::<usize>(), ok);
    assert_eq!(Vec::from_iter(by_source.keys().copied()), ["10.9.0.3", "10.9.0.4", "10.9.0.5"]);
    // On two cores, two of them share one and get a quarter each.
    assert!(by_source.values().all(|count| (280..880).contains(count)), "{by_source:?}");
    network.assert_nothing_left();
}

#[test]
#[ignore = "needs root, sshd and ip"]
fn capacity_through_three_agents_is_near_what_theory_gives() {
    let network = Network::new(TestDir::exclusive(), "ssh_hosts load1 load2 load3");
    let server = network.serve(exponential(1000.0, 1));
    let ran =
        network.json(&format!("capacity {} --slo 'mean<20ms' --budget 12s {THREE_AGENTS}", server.url())).exits(0);
    // 1000 - 1/0.02, with the room that the same test has on one host.
    ran.has("capacity.limited_by", "server").within("capacity.estimate", 750.0..1050.0);
}

#[test]
#[ignore = "needs root, sshd and ip"]
fn a_host_that_cannot_be_used_is_named_with_the_cause() {
    let network = Network::new(TestDir::shared(), "ssh_hosts load1; host closed");
    let (dir, known_hosts) = (&network.dir, "home/.ssh/known_hosts");
    let fails = |host: &str, cause: &str| {
        let ran = network.json(&format!("load http://10.9.0.1/ -R 10 -d 1s --agent ssh://{host}"));
        ran.exits(3).has("error.code", "host_failed").says(cause);
    };
    fails("closed", "closed: ssh: connect to host closed port 22: Connection refused");
    fails("stranger@load1", "ssh-add");
    dir.write("hosts/load1/home/.bashrc", "echo Welcome");
    fails("load1", "load1: a login script there prints");

    dir.write(known_hosts, format!("load1 {}", dir.read("home/.ssh/id_ed25519.pub")));
    fails("load1", "Host key for load1 has changed");
    dir.write(known_hosts, "");
    fails("load1", "load1: Host key verification failed");
    assert_eq!(dir.read(known_hosts), "");
    network.assert_nothing_left();
}

#[test]
#[ignore = "needs root, sshd and ip"]
fn a_jump_host_asks_no_question() {
    let network = Network::new(TestDir::shared(), "ssh_hosts jump load1");
    let (dir, server) = (&network.dir, network.serve(instant()));
    dir.write("home/.ssh/config", dir.read("home/.ssh/config") + "Host load1\nProxyJump jump\n");
    let load = format!("load {} -R 50 --arrivals uniform -d 500ms --agent ssh://load1", server.url());
    network.json(&load).exits(0);

    // It stands in for a user at a terminal, who would accept the jump host's key.
    dir.write("accept", "#!/bin/sh\necho yes\n");
    network.output("chmod +x accept");
    dir.write("home/.ssh/known_hosts", "");
    let asking = format!("SSH_ASKPASS_REQUIRE=force SSH_ASKPASS=./accept \"$COREWISE\" {load} --json");
    Finished::from(network.shell(&asking)).exits(3).says("Host key verification failed");
    assert_eq!(dir.read("home/.ssh/known_hosts"), "");
}
