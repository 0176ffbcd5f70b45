//! Runs through a real Slurm.

use std::io::{BufRead, BufReader};

use corewise_model::run::RunMetadata;
use corewise_testkit::behaviour::instant;
use procfs::process::Process;
use rustix::process::Signal;

use super::generators;
use super::network::Network;
use crate::support::{Finished, TestDir, signal, wait_until};

fn await_jobs(network: &Network, states: &str) {
    wait_until(&format!("the queue has {states:?}"), || network.output("squeue -h --sort i --format %T") == states);
}

#[test]
#[ignore = "needs root, ip, munge, slurmctld, slurmd and two cores"]
fn each_task_is_an_agent_on_its_node_with_or_without_an_allocation() {
    let network = Network::new(TestDir::shared(), "slurm_nodes node1 node2");
    let mut server = network.serve(instant());
    let load = format!("load {} -R 400 -d 500ms", server.url());
    let own = network.json(&format!("{load} --agent 'slurm:-N2 -n2' --out own")).exits(0);
    assert_eq!(generators(&network.dir.trials("own")[0]), ["node1/0", "node2/0"].into());
    await_jobs(&network, "");

    let salloc = "salloc --nodelist node2 --ntasks-per-node 2 \"$COREWISE\"";
    let within = Finished::from(network.shell(&format!("{salloc} {load} --agent slurm: --out within --json"))).exits(0);
    assert_eq!(generators(&network.dir.trials("within")[0]), ["node2/0", "node2/1"].into());
    assert_eq!(own.number("requests.ok") + within.number("requests.ok"), server.stop().unwrap().len() as f64);

    network.json(&format!("{load} --agent 'slurm:-p none'")).exits(3).says("invalid partition");
    network.assert_nothing_left();
}

#[test]
#[ignore = "needs root, ip, munge, slurmctld, slurmd and two cores"]
fn an_exclusive_task_has_its_whole_node_and_one_with_a_single_cpu_is_doubted() {
    let network = Network::new(TestDir::shared(), "slurm_nodes node1");
    let server = network.serve(instant());
    let all = corewise_sys::affinity::allowed().unwrap().len();
    for (prefix, options, cpus) in [
        ("salloc --quiet --nodes=1 --exclusive", "--nodes=1 --exclusive", all),
        ("", "--ntasks=1 --exclusive", all),
        ("", "--nodes=1", 1),
    ] {
        let load = format!("load {} -R 100 -d 200ms --agent 'slurm:{options}' --out run --json", server.url());
        let ran = Finished::from(network.shell(&format!("{prefix} \"$COREWISE\" {load}"))).exits(0);
        let facts: RunMetadata = serde_json::from_str(&network.dir.read("run/facts.json")).unwrap();
        assert_eq!(facts.hosts.last().unwrap().cpus.len(), cpus, "{options}");
        assert_eq!(ran.out.contains("few_cpus_allocated"), cpus == 1, "{options}");
        std::fs::remove_dir_all(network.dir.path("run")).unwrap();
    }
}

#[test]
#[ignore = "needs root, ip, munge, slurmctld, slurmd and two cores"]
fn a_kill_gives_back_a_job_that_runs_or_waits() {
    let network = Network::new(TestDir::shared(), "slurm_nodes node1");
    let server = network.serve(instant());
    let load = format!("load {} -R 200 -d 10m --agent 'slurm:-n2 --exclusive --cpu-bind=threads'", server.url());
    let running = network.start(&load);
    wait_until("the load flows", || server.requests() > 0);
    let is_agent = |line: &str| line.ends_with("corewise agent") && !line.contains("srun");
    let agents = network.dir.processes().into_iter().filter(|(_, line)| is_agent(line));
    let cpus: Vec<_> = agents.map(|(pid, _)| Process::new(pid).unwrap().status().unwrap().cpus_allowed_list).collect();
    assert!(matches!(&cpus[..], [first, second] if first != second), "{cpus:?}");

    let mut waiting = network.start(&load);
    // Until srun says so, it may not know its job's number, and cannot give the job back.
    let mut lines = BufReader::new(waiting.stderr.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("waiting for resources")));
    drop(lines);
    await_jobs(&network, "RUNNING\nPENDING\n");
    for (child, left) in [(waiting, "RUNNING\n"), (running, "")] {
        signal(child.id(), Signal::KILL);
        assert_eq!(Finished::from(child).code, None);
        await_jobs(&network, left);
    }
    network.assert_nothing_left();
}
