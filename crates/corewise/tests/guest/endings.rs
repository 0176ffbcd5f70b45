//! The host is restored however a run ends. After each check the host is compared with the snapshot.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use corewise_host::settings::{HostTunables, HostTuner};
use rustix::process::Signal;

use crate::machine::{self, EVERYTHING, JOURNAL, read, shell, start_load};
use crate::settings::wanted;
use crate::support::{Finished, TestDir, agents, signal, wait_until};

/// An environment variable that makes this test binary apply settings, and kill itself after that many writes.
pub const LAST_STEP: &str = "COREWISE_LAST_STEP";

pub fn apply_until(mut steps: usize) {
    let should_continue = || {
        steps = steps.checked_sub(1).unwrap_or_else(|| {
            signal(std::process::id(), Signal::KILL);
            0
        });
        true
    };
    let mut tuner = HostTuner::open(HostTunables::this()).unwrap();
    tuner.apply(&wanted(&["rps", "offline"], "0.5"), should_continue).unwrap();
    std::mem::forget(tuner);
}

pub fn a_kill_at_any_step_is_restored(dir: &TestDir) {
    let original = machine::snapshot();
    for steps in 0.. {
        let mut child = Command::new(std::env::current_exe().unwrap());
        let status = child
            .args(crate::RERUN_ARGUMENTS)
            .env(LAST_STEP, steps.to_string())
            .stdout(Stdio::null())
            .status()
            .unwrap();
        assert!(status.success() || status.signal() == Some(9));
        if status.success() {
            dir.run("host restore").exits(0).says("Restored");
            return assert!(steps >= 20, "there were only {steps} writes");
        }
        assert_eq!(HostTunables::this().restore().unwrap().settings.is_empty(), steps == 0);
        machine::assert_matches(&original);
    }
}

pub fn the_surviving_process_restores_the_host(dir: &TestDir) {
    let (original, long) = (machine::snapshot(), format!("-d 100s {EVERYTHING}"));
    let run = start_load(dir, &long);
    signal(run.id(), Signal::KILL);
    // Its agent has the same standard error, so this waits for that too.
    drop(Finished::from(run));
    machine::assert_matches(&original);

    let run = start_load(dir, &long);
    signal(agents(&run)[0], Signal::KILL);
    Finished::from(run).says("the agent ended");
    machine::assert_matches(&original);

    let run = start_load(dir, &long);
    let agent = agents(&run)[0];
    signal(agent, Signal::STOP);
    signal(run.id(), Signal::STOP);
    [agent, run.id().cast_signed()].into_iter().for_each(|pid| signal(pid, Signal::KILL));
    drop(Finished::from(run));
    wait_until("its stack has ended", || dir.processes().is_empty());
    assert_eq!(read("/sys/devices/system/cpu/online"), "0-2,4-6");
    dir.run("load -R 5 --arrivals uniform -d 500ms --timeout 30s --server-cpus 7")
        .exits(0)
        .says("Restored the host settings");
}

pub fn what_cannot_be_restored_is_exit_code_4(dir: &TestDir) {
    const FILE: &str = "/proc/sys/net/core/somaxconn";
    let run = start_load(dir, "-d 100s --tune-host");
    shell(&format!("mount --bind -o ro {FILE} {FILE}"));
    signal(run.id(), Signal::INT);
    Finished::from(run).exits(4).says("cannot restore net.core.somaxconn to 4096");
    assert_eq!(read(JOURNAL).matches("\"old\"").count(), 1);
    dir.json("host restore").exits(4).has("settings.0.found", "200000");
    shell(&format!("umount {FILE}"));
    dir.run("host restore").exits(0).says("Restored 1 setting");
}

pub fn scale_runs_through(dir: &TestDir) {
    let shorter = "--set workload.think=0.02 --set workload.scale=0.01 --set php_children=2 --budget 20s";
    let ran =
        dir.json(&format!("scale --stack nginx-php --workload support --cores 1,2,4 --tune-host {shorter} --out run"));
    ran.exits(0).has("points.0.cores", 1).has("points.1.cores", 2).has("points.2.cores", 4);
    assert!(dir.trials("run").iter().all(|trial| trial["host_settings"][0]["found"] == "200000"));
}
