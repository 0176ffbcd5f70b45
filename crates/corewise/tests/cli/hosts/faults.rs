//! An agent, the way to it or the controller is lost in the middle of a run.

use corewise_testkit::behaviour::instant;
use rustix::process::Signal;

use super::network::Network;
use super::{THREE_AGENTS, generators};
use crate::support::{Finished, TestDir, signal, wait_until};

const SEARCH: &str = "--max-rate 600 --slo 'p90<1s' --budget 3s --out run";

/// What the lost trials say.
fn losses(network: &Network) -> Vec<String> {
    let trials = network.dir.trials("run");
    trials.iter().filter_map(|trial| trial["outcome"].get("lost")).map(ToString::to_string).collect()
}

#[test]
#[ignore = "needs root, sshd and ip"]
fn a_killed_agent_costs_one_trial_and_is_started_again() {
    let network = Network::new(TestDir::shared(), "ssh_hosts server load1 load2 load3");
    let child = network.start(&format!("capacity --on ssh://server {THREE_AGENTS} {SEARCH}"));
    network.await_trials(1);
    signal(network.agents_on("load2")[0], Signal::KILL);
    Finished::from(child).exits(0).within("capacity.low", 100.0..=600.0);
    assert!(matches!(&losses(&network)[..], [loss] if loss.contains("load2")), "{:?}", losses(&network));
    assert_eq!(generators(network.dir.trials("run").last().unwrap()), ["load1", "load2", "load3"].into());
    network.assert_nothing_left();
}

#[test]
#[ignore = "needs root, sshd, ip and nft"]
fn a_host_that_is_cut_off_cleans_up_and_the_run_can_be_resumed() {
    let network = Network::new(TestDir::shared(), "ssh_hosts server load1 load2 load3");
    let child = network.start(&format!("capacity --on ssh://server {THREE_AGENTS} {SEARCH}"));
    network.await_trials(1);
    network.dir.process("corewise serve");
    network.cut_off("server");
    Finished::from(child).exits(3).has("error.code", "host_failed").says("server").says("--resume run");
    assert!(matches!(&losses(&network)[..], [loss] if loss.contains("server")), "{:?}", losses(&network));
    network.assert_nothing_left();

    network.join_again("server");
    network.json("capacity --resume run").exits(0).within("capacity.low", 100.0..=600.0);
    network.assert_nothing_left();
}

#[test]
#[ignore = "needs root, sshd, ip and nginx"]
fn a_killed_controller_leaves_no_agent_stack_or_load() {
    let network = Network::new(TestDir::shared(), "ssh_hosts server load1 load2 load3");
    let child = network.start(&format!("load --stack nginx --on ssh://server {THREE_AGENTS} -R 300 -d 10m"));
    network.dir.process("nginx: worker");
    let sources = || network.output("ip netns exec server ss -Htn state established 'sport != 22'");
    wait_until("the load flows", || ["10.9.0.3", "10.9.0.4", "10.9.0.5"].iter().all(|host| sources().contains(host)));
    signal(child.id(), Signal::KILL);
    assert_eq!(Finished::from(child).code, None);
    network.assert_nothing_left();
    assert_eq!(network.output("ip netns exec server ss -Hltn 'sport != 22'") + &sources(), "");
}

#[test]
#[ignore = "needs root, sshd and ip"]
fn ctrl_c_stops_the_load_of_every_agent() {
    let network = Network::new(TestDir::shared(), "ssh_hosts load1 load2 load3");
    let server = network.serve(instant());
    let child = network.start(&format!("load {} {THREE_AGENTS} -R 300 -d 10m", server.url()));
    wait_until("the load flows", || server.requests() > 30);
    signal(child.id(), Signal::INT);
    Finished::from(child).exits(130);
    network.assert_nothing_left();
}
