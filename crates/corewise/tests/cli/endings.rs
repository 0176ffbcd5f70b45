//! However a run ends, nothing is left running and its finished trials are kept.

use corewise_testkit::behaviour::delay;
use corewise_testkit::server::KnownServer;
use rustix::process::Signal;

use crate::support::{Finished, TestDir, agents, ms, signal, wait_until};

/// A search so light that a busy machine passes it at its highest rate. Its last trial takes five seconds, which leaves
/// time to interrupt it. The survey's tests kill a run that saturates the server.
const RUN: &str = "capacity --max-rate 300 --budget 15s --slo 'p90<1s' --out run --json";

/// Ends a run of this stack with a signal to the command, and then resumes it.
fn end_and_resume(stack: &str, ending: Signal) -> Finished {
    let dir = TestDir::shared();
    let child = dir.start(&format!("{RUN} --stack {stack}"));
    wait_until("three trials are stored", || dir.trials("run").len() >= 3);
    dir.run("capacity --resume run").exits(2).says("another corewise is running");
    assert!(dir.processes().len() >= 3, "the command, its agent and the server");
    signal(child.id(), ending);
    let ended = Finished::from(child);
    dir.assert_nothing_left();

    let kept = dir.trials("run");
    dir.run("report run").exits(0);
    // As if it had died in the middle of a write.
    dir.write("run/trials.jsonl", dir.read("run/trials.jsonl") + "{\"spec\":{\"pur");
    let resumed = dir.json("capacity --resume run").exits(0);
    let all = dir.trials("run");
    assert!(all.len() > kept.len() && all.starts_with(&kept));
    resumed.has("trials", all.len() as u64).within("capacity.low", 200.0..350.0);
    dir.assert_nothing_left();
    ended
}

#[test]
fn ctrl_c_stops_the_stack_and_keeps_the_trials() {
    end_and_resume("builtin", Signal::INT).exits(130).has("error.code", "interrupted").says("--resume run");
}

#[test]
fn a_signal_ends_a_load_or_a_replay_with_the_figures_so_far() {
    let dir = TestDir::shared();
    let line =
        |at: u32| format!("a - - [01/Mar/2026:10:{:02}:{:02} +0000] \"GET / HTTP/1.1\" 200 2\n", at / 60, at % 60);
    dir.write("access.log", String::from_iter((0..3600).map(line)));
    for (run, command, ending) in [
        ("load", "-R 30 -d 1h", Signal::INT),
        ("load", "-R 30 -d 1h --force", Signal::HUP),
        ("replay", "access.log -R 30 --to", Signal::TERM),
    ] {
        let server = KnownServer::start(delay(ms(100))).unwrap();
        let child = dir.start(&format!("{run} {command} {} --out {run} --json", server.url()));
        wait_until("ten requests have come", || server.requests() >= 10);
        // `timeout` and `sudo` deliver one signal twice.
        [ending; 2].into_iter().for_each(|ending| signal(child.id(), ending));
        let ran = Finished::from(child).exits(130);
        ran.has("partial", true).has("requests.ok", server.requests() as u64).within("rate.offered", 10.0..70.0);
        assert_eq!(dir.trials(run).len(), 1);
        dir.run(&format!("report {run}")).says("partial figures");
    }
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
    let dir = TestDir::shared();
    let child = dir.start(RUN);
    wait_until("two trials are stored", || dir.trials("run").len() >= 2);
    signal(agents(&child)[0], Signal::KILL);
    Finished::from(child).exits(0);
    assert_eq!(dir.trials("run").iter().filter(|trial| trial["outcome"]["lost"].is_object()).count(), 1);
    dir.assert_nothing_left();
}

#[test]
fn a_folder_that_cannot_be_written_exits_with_4() {
    let dir = TestDir::shared();
    // Ignoring the signal turns the limit on file size into a failing write, as on a full disk.
    let ran = Finished::from(dir.shell(&format!("trap '' XFSZ; ulimit -f 4; corewise {RUN}")));
    ran.exits(4).has("error.code", "internal");
    dir.assert_nothing_left();
}

#[test]
fn a_run_whose_server_did_not_start_resumes_once_that_is_fixed() {
    let dir = TestDir::shared();
    let server = "--command \"$COREWISE serve site --listen 127.0.0.1:{{port}}\"";
    dir.run(&format!("{RUN} {server}")).exits(3);
    std::fs::create_dir(dir.path("site")).unwrap();
    dir.write("site/index.html", "text");
    dir.json("capacity --resume run").exits(0).within("capacity.low", 200.0..350.0);
}

#[test]
fn a_folder_that_a_kill_left_half_written_is_reused() {
    let dir = TestDir::shared();
    std::fs::create_dir(dir.path("run")).unwrap();
    dir.write("run/study.toml", "# The user's own.");
    dir.run("load -R 10 -d 100ms --out run").exits(2).says("not empty");
    dir.write("run/trials.jsonl", "");
    dir.write("run/facts.json.part", "{");
    dir.run("capacity --resume run").exits(2).says("without --resume");
    dir.run("load -R 100 -d 100ms --out run").says("Report: run/report.html");
    assert_eq!(dir.trials("run").len(), 1);
}

/// Runs `script` where `disk` is a small file system of its own, which `fill` fills.
fn on_a_small_disk(dir: &TestDir, script: &str) -> Finished {
    let opening = "mkdir disk; mount -t tmpfs -o size=8m,mode=755 none disk
        fill() { cat /dev/zero >disk/filler 2>/dev/null; }
        await() { until [ -e $1/trials.jsonl ] && [ $(wc -l <$1/trials.jsonl) -ge $2 ]; do sleep 0.02; done; }";
    dir.write("script", format!("{opening}\n{script}"));
    Finished::from(dir.shell("exec timeout 60 unshare --mount sh script")).exits(0)
}

#[test]
#[ignore = "needs root and unshare"]
fn a_run_folders_disk_that_fills_loses_no_trial_and_the_run_resumes() {
    let dir = TestDir::exclusive();
    let script = r#"
        "$COREWISE" survey --budget 2s --slo 'p90<200ms' --out disk/run >full 2>&1 & await disk/run 2; fill; wait $!; echo $?
        cp -r disk/run kept
        "$COREWISE" survey --budget 2s --out disk/other 2>at-once; echo $?
        rm disk/filler; "$COREWISE" survey --resume disk/run >/dev/null; echo $?
        cp -r disk/run run"#;
    let codes: Vec<_> = on_a_small_disk(&dir, script).out.lines().filter_map(|line| line.parse::<u8>().ok()).collect();
    assert_eq!(codes, [4, 4, 0], "{}", dir.read("full"));
    let said = dir.read("full");
    assert!(said.contains("the disk is full") && said.contains("--resume disk/run"), "{said}");
    assert!(!said.contains("report.html\n"), "{said}");
    assert!(dir.read("at-once").contains("the disk is full"));
    let (kept, all) = (dir.trials("kept"), dir.trials("run"));
    assert!(kept.len() >= 2 && all.len() > kept.len() && all.starts_with(&kept));
    dir.assert_nothing_left();
}

#[test]
#[ignore = "needs root and unshare"]
fn a_full_disk_under_the_scratch_folder_or_the_cache_is_not_blamed_on_the_server() {
    let dir = TestDir::exclusive();
    let script = r#"
        export TMPDIR=$PWD/disk XDG_CACHE_HOME=$PWD/disk
        "$COREWISE" load --workload support -d 1s >/dev/null 2>cache; echo $?; rm -r disk/corewise
        echo 'head -c 9000 /dev/zero >>disk/log && exec "$COREWISE" serve --listen $1' >server; touch index.html
        "$COREWISE" scale --command 'sh server {{port}}' --cores 1,2 --budget 10s --slo 'p90<200ms' --out run >/dev/null 2>scratch &
        await run 1; fill; wait $!; echo $?
        rm disk/filler; "$COREWISE" scale --resume run >/dev/null; echo $?
        ls disk"#;
    assert_eq!(on_a_small_disk(&dir, script).out, "4\n4\n0\nlog\n", "{}{}", dir.read("cache"), dir.read("scratch"));
    for (file, words) in [("cache", "disk/corewise/sites: No space left"), ("scratch", "disk is full")] {
        assert!(dir.read(file).contains(words), "{}", dir.read(file));
    }
    assert!(dir.trials("run").iter().all(|trial| trial["outcome"]["measured"].is_object()));
    dir.assert_nothing_left();
}
