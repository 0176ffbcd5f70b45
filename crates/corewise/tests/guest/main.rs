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

use support::Desk;

/// What runs this test and no other.
const AGAIN: [&str; 4] = ["--exact", "in_the_guest", "--include-ignored", "--nocapture"];
/// Narrows the checks to those with this in their names.
const ONLY: &str = "COREWISE_CHECK";

type Check = fn(&Desk);

const CHECKS: [(&str, Check); 12] = [
    ("workers and memory", placement::workers_sit_on_their_cores_with_local_memory),
    ("site", placement::the_sites_pages_lie_on_the_planned_nodes),
    ("interrupts", placement::interrupts_arrive_on_the_planned_cpus),
    ("everything set", settings::all_is_set_under_a_lock_and_ctrl_c_restores_it),
    ("quota", settings::the_quota_holds_the_server_back),
    ("container", container::a_url_is_watched_by_its_cgroup),
    ("overwritten", settings::a_moved_interrupt_is_a_doubt),
    ("scripts", settings::exported_scripts_set_the_same_and_undo_it),
    ("killed run", endings::whoever_outlives_a_kill_restores),
    ("killed at each step", endings::a_kill_at_any_step_is_restored),
    ("not restored", endings::what_cannot_be_restored_is_exit_code_4),
    ("scale", endings::scale_runs_through),
];

#[test]
#[ignore = "needs root, QEMU and the other programs that scripts/guest and the stacks use"]
fn in_the_guest() {
    // The kernel's own word, since what follows must never run on a real host.
    if !machine::read("/proc/cmdline").split(' ').any(|word| word == "corewise.guest") {
        return boot();
    }
    if let Ok(step) = std::env::var(endings::LAST_STEP) {
        return endings::apply_until(step.parse().unwrap());
    }
    machine::make_it_peculiar();
    let (desk, usual, only) = (Desk::new(), machine::snapshot(), std::env::var(ONLY).unwrap());
    let fails = |(name, check): &(&str, Check)| {
        let began = Instant::now();
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            check(&desk);
            desk.assert_nothing_left();
            machine::assert_is(&usual);
        }));
        println!("{name}: {} in {:.1?}", if outcome.is_ok() { "ok" } else { "FAILED" }, began.elapsed());
        if outcome.is_err() {
            // So that the other checks still say something.
            desk.processes().iter().for_each(|(pid, _)| drop(machine::shell(&format!("kill {pid} || true"))));
            desk.run("host restore");
        }
        outcome.is_err()
    };
    let checks = CHECKS.iter().filter(|(name, _)| only.split(',').any(|part| name.contains(part)));
    assert!(checks.clone().count() > 0, "no check is named {only}");
    assert_eq!(checks.filter(|check| fails(check)).map(|(name, _)| *name).collect::<Vec<_>>(), [""; 0]);
}

fn boot() {
    let mut guest = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/guest"));
    guest.args(["env", &format!("{ONLY}={}", std::env::var(ONLY).unwrap_or_default())]);
    assert!(guest.arg(std::env::current_exe().unwrap()).args(AGAIN).status().unwrap().success());
}
