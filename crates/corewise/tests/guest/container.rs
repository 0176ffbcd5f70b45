//! A server that corewise did not start, in a cgroup with a quota.

use std::fs;
use std::net::TcpStream;

use corewise_model::reading::Reading;
use corewise_model::telemetry::TierSeries;
use corewise_model::trial::Trial;

use crate::machine::read;
use crate::support::{TestDir, ms, wait_until};

const ROOT: &str = "/sys/fs/cgroup";

pub fn a_url_target_is_measured_through_its_cgroup(dir: &TestDir) {
    let write = |file: &str, text: &str| fs::write(format!("{ROOT}/{file}"), text).unwrap();
    write("cgroup.subtree_control", "+cpu");
    // As under Kubernetes, the quota is above the cgroup that holds the processes.
    fs::create_dir_all(format!("{ROOT}/pod/app")).unwrap();
    dir.write("index.html", "");
    let serve = "corewise serve --workers 1 --listen 127.0.0.1:8080";
    let mut server = dir.shell(&format!("echo $$ >{ROOT}/pod/app/cgroup.procs; while :; do :; done & {serve}"));
    wait_until("it listens", || {
        std::thread::sleep(ms(100));
        TcpStream::connect("127.0.0.1:8080").is_ok()
    });
    write("pod/cpu.max", "20000 100000");
    let ran = dir.json("load 127.0.0.1:8080 --cgroup /pod/app -R 5 --arrivals uniform -d 2s --timeout 30s --out pod");
    write("pod/cgroup.kill", "1");
    server.wait().unwrap();
    wait_until("it is empty", || read(&format!("{ROOT}/pod/cgroup.events")).contains("populated 0"));
    ["pod/app", "pod"].iter().for_each(|folder| fs::remove_dir(format!("{ROOT}/{folder}")).unwrap());
    write("cgroup.subtree_control", "-cpu");

    // It may use all 8 CPUs.
    ran.exits(0).within("server_cpu", 0.1 / 8.0..0.3 / 8.0);
    let trial: Trial = serde_json::from_value(dir.trials("pod").remove(0)).unwrap();
    let tier = &trial.measurement().unwrap().telemetry[0].tiers["server"];
    let Reading::Value(TierSeries { cpu, throttling: Reading::Value(Some(throttling)), workers, .. }) = tier else {
        panic!("{tier:?}")
    };
    assert!((0.1..0.3).contains(&cpu.mean) && throttling.quota == 0.2 && throttling.throttled.mean > 0.5, "{tier:?}");
    assert!(workers.iter().any(|worker| worker.name == "sh" && worker.cpu.0 > 0.03) && workers.len() > 1, "{tier:?}");
    dir.json("explain pod")
        .exits(0)
        .has("findings.0.code", "throttling")
        .says("the server used up its quota of 0.2 CPU");
}
