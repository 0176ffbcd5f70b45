//! However a run ends, nothing is left running and its finished trials are kept.

use rustix::process::Signal;

use crate::support::{Desk, Ran, signal, wait_until};

const RUN: &str = "capacity --budget 8s --slo 'p90<200ms' --out run --json";

/// Ends a run of this stack with a signal to the command, and then resumes it.
fn end_and_resume(stack: &str, ending: Signal) -> Ran {
    let desk = Desk::new();
    let child = desk.start(&format!("{RUN} --stack {stack}"));
    wait_until("three trials are stored", || desk.trials("run").len() >= 3);
    desk.run("capacity --resume run").exits(2).says("another corewise is running");
    assert!(desk.processes().len() >= 3, "the command, its agent and the server");
    signal(child.id(), ending);
    let ended = Ran::from(child);
    desk.assert_nothing_left();

    let kept = desk.trials("run");
    desk.run("report run").exits(0);
    // As if it had died in the middle of a write.
    desk.write("run/trials.jsonl", desk.read("run/trials.jsonl") + "{\"spec\":{\"pur");
    let resumed = desk.json("capacity --resume run").exits(0);
    let all = desk.trials("run");
    assert!(all.len() > kept.len() && all.starts_with(&kept));
    resumed.has("trials", all.len() as u64).within("capacity.low", 1.0..);
    desk.assert_nothing_left();
    ended
}

#[test]
fn ctrl_c_stops_the_stack_and_keeps_the_trials() {
    end_and_resume("builtin", Signal::INT).exits(130).has("error.code", "interrupted").says("--resume run");
}

#[test]
fn a_kill_leaves_no_server_and_the_run_resumes() {
    assert_eq!(end_and_resume("builtin", Signal::KILL).code, None);
}

#[test]
#[ignore = "needs nginx"]
fn a_kill_leaves_no_nginx() {
    assert_eq!(end_and_resume("nginx", Signal::KILL).code, None);
}

#[test]
fn a_killed_agent_costs_one_trial_and_leaves_no_server() {
    let desk = Desk::new();
    let child = desk.start(RUN);
    wait_until("two trials are stored", || desk.trials("run").len() >= 2);
    let is_agent = |pid: &i32| procfs::process::Process::new(*pid).unwrap().stat().unwrap().ppid == child.id() as i32;
    signal(desk.processes().into_iter().map(|(pid, _)| pid).find(is_agent).unwrap(), Signal::KILL);
    Ran::from(child).exits(0);
    assert_eq!(desk.trials("run").iter().filter(|trial| trial["outcome"]["lost"].is_object()).count(), 1);
    desk.assert_nothing_left();
}

#[test]
fn a_folder_that_cannot_be_written_exits_with_4() {
    let desk = Desk::new();
    // Ignoring the signal turns the limit on file size into a failing write, as on a full disk.
    let ran = Ran::from(desk.shell(&format!("trap '' XFSZ; ulimit -f 4; corewise {RUN}")));
    ran.exits(4).has("error.code", "internal");
    desk.assert_nothing_left();
}

#[test]
fn a_run_whose_server_did_not_start_resumes_once_that_is_mended() {
    let desk = Desk::new();
    desk.run("capacity --slo 'p90<200ms' --out run --budget 4s --command \"$COREWISE serve site --listen 127.0.0.1:{{port}}\"").exits(3);
    std::fs::create_dir(desk.path("site")).unwrap();
    desk.write("site/index.html", "text");
    desk.json("capacity --resume run").exits(0).within("capacity.low", 1.0..);
}
