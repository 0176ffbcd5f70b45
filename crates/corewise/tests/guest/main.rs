//! Placement and host settings against a real kernel, in the two-socket machine of `scripts/guest`.
//!
//! Booting takes long, so there is one test: it boots the guest and runs itself there, where it makes every check.
#![cfg(test)]

mod container;
mod endings;
mod machine;
mod placement;
mod settings;
#[allow(dead_code)]
#[path = "../cli/support/mod.rs"]
mod support;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::time::Instant;

use support::TestDir;

/// The arguments that run only this test.
const RERUN_ARGUMENTS: [&str; 4] = ["--exact", "in_the_guest", "--include-ignored", "--nocapture"];
/// An environment variable that selects checks by parts of their names.
const CHECK_FILTER: &str = "COREWISE_CHECK";

type Check = fn(&TestDir);

const CHECKS: [(&str, Check); 12] = [
    ("workers and memory", placement::workers_run_on_their_cores_with_local_memory),
    ("site", placement::site_pages_are_on_the_planned_nodes),
    ("interrupts", placement::interrupts_arrive_on_the_planned_cpus),
    ("everything set", settings::all_is_set_under_a_lock_and_ctrl_c_restores_it),
    ("quota", settings::the_quota_throttles_the_server),
    ("container", container::a_url_target_is_measured_through_its_cgroup),
    ("overwritten", settings::a_moved_interrupt_is_a_doubt),
    ("scripts", settings::exported_scripts_set_the_same_and_undo_it),
    ("killed run", endings::the_surviving_process_restores_the_host),
    ("killed at each step", endings::a_kill_at_any_step_is_restored),
    ("not restored", endings::what_cannot_be_restored_is_exit_code_4),
    ("scale", endings::scale_runs_through),
];

#[test]
#[ignore = "needs root, QEMU and the other programs that scripts/guest and the stacks use"]
fn in_the_guest() {
    // Only the kernel command line is trusted, since what follows must never run on a real host.
    if !machine::read("/proc/cmdline").split(' ').any(|word| word == "corewise.guest") {
        return boot();
    }
    if let Ok(step) = std::env::var(endings::LAST_STEP) {
        return endings::apply_until(step.parse().unwrap());
    }
    machine::set_unusual_values();
    let (dir, original, only) = (TestDir::exclusive(), machine::snapshot(), std::env::var(CHECK_FILTER).unwrap());
    let fails = |(name, check): &(&str, Check)| {
        let began = Instant::now();
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            check(&dir);
            dir.assert_nothing_left();
            machine::assert_matches(&original);
        }));
        println!("{name}: {} in {:.1?}", if outcome.is_ok() { "ok" } else { "FAILED" }, began.elapsed());
        if outcome.is_err() {
            // Clean up, so that the remaining checks are still meaningful.
            dir.processes().iter().for_each(|(pid, _)| drop(machine::shell(&format!("kill {pid} || true"))));
            dir.run("host restore");
        }
        outcome.is_err()
    };
    let checks = CHECKS.iter().filter(|(name, _)| only.split(',').any(|part| name.contains(part)));
    assert!(checks.clone().count() > 0, "no check is named {only}");
    assert_eq!(checks.filter(|check| fails(check)).map(|(name, _)| *name).collect::<Vec<_>>(), [""; 0]);
}

fn boot() {
    let mut guest = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/guest"));
    guest.args(["env", &format!("{CHECK_FILTER}={}", std::env::var(CHECK_FILTER).unwrap_or_default())]);
    assert!(guest.arg(std::env::current_exe().unwrap()).args(RERUN_ARGUMENTS).status().unwrap().success());
}
