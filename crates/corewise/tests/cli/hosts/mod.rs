//! Generators and servers on other hosts.

mod faults;
mod kubernetes;
mod network;
mod slurm;
mod spread;
mod ssh;

use std::collections::BTreeSet;

use corewise_testkit::behaviour::instant;
use corewise_testkit::server::KnownServer;
use serde_json::Value;

use crate::support::TestDir;

const THREE_AGENTS: &str = "--agent ssh://load1 --agent ssh://load2 --agent ssh://load3 -t 1";

/// The hosts that sent a trial's load.
fn generators(trial: &Value) -> BTreeSet<&str> {
    let generators = trial["outcome"]["measured"]["generators"].as_array().unwrap_or_else(|| panic!("{trial}"));
    generators.iter().map(|generator| generator["host"].as_str().unwrap()).collect()
}

#[test]
fn agents_of_one_name_are_told_apart_and_their_counts_add_up() {
    let (dir, mut server) = (TestDir::shared(), KnownServer::start(instant()).unwrap());
    let ran = dir.json(&format!("load {} -R 400 -d 500ms --agent exec:env --agent exec:env --out run", server.url()));
    ran.within("requests.ok", 130.0..270.0).has("requests.ok", server.stop().unwrap().len() as u64);
    assert_eq!(generators(&dir.trials("run")[0]).len(), 2);
    dir.assert_nothing_left();
}

#[test]
fn no_load_is_sent_unless_every_host_is_ready() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(instant()).unwrap());
    let load = format!("load {} -R 100 -d 1s --agent exec:env", server.url());
    dir.json(&format!("{load} --agent ssh://-v")).exits(2).has("error.code", "bad_input").says("is not a host");
    dir.json(&format!("{load} --agent 'exec:false load2'")).exits(3).has("error.code", "host_failed").says("load2");
    assert_eq!(server.requests(), 0);
    dir.assert_nothing_left();
}
