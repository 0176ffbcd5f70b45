//! What commands write: no file of the user's is lost, and a run folder is usable after a mishap.

use std::os::unix::fs::PermissionsExt;

use corewise_testkit::behaviour::instant;
use corewise_testkit::server::KnownServer;

use crate::support::{COREWISE, Finished, TestDir, V1_CAPACITY};

const LOG: &str = "192.0.2.1 - - [01/Mar/2026:10:00:00 +0000] \"GET /a HTTP/1.1\" 200 2\n\
                   192.0.2.1 - - [01/Mar/2026:10:05:00 +0000] \"GET /b HTTP/1.1\" 200 2\n";

/// With `access.log` and a finished `run`.
fn dir() -> TestDir {
    let dir = TestDir::shared();
    dir.write("access.log", LOG);
    Finished::from(dir.shell(&format!("cp -r '{V1_CAPACITY}' run && chmod -R u+w run"))).exits(0);
    dir
}

#[test]
fn a_file_is_replaced_only_with_force() {
    let dir = dir();
    for (command, file) in [
        ("trace import access.log -o a", "a"),
        ("trace anonymize access.log -o b", "b"),
        ("report run --csv c", "c"),
        ("report run --hdr d", "d"),
        ("init -o e", "e"),
        ("site access.log -o f", "f/a"),
        ("trace sample access.log -o g", "g/sample.json"),
        ("generate man -o h", "h/corewise.1"),
    ] {
        std::fs::create_dir_all(dir.path(file).parent().unwrap()).unwrap();
        dir.write(file, "mine");
        dir.run(command).exits(2).says("--force");
        assert_eq!(dir.read(file), "mine", "{command}");
        dir.run(&format!("{command} --force")).exits(0);
        assert_ne!(std::fs::read(dir.path(file)).unwrap(), b"mine", "{command}");
    }
    assert_eq!(dir.path("a").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    dir.run("generate man -o h").exits(0);
    dir.run("trace record -o access.log").exits(2).says("--force");
    dir.run("report run --csv new.csv --hdr d").exits(2);
    assert!(!dir.path("new.csv").exists());
}

#[test]
fn not_even_force_replaces_an_input() {
    let dir = dir();
    dir.write("plan.toml", "budget = 1");
    for (command, cause) in [
        ("trace import access.log -o access.log --force", "is also an input"),
        ("trace sample access.log -o . --force", "holds the input"),
        ("site access.log -o . --force", "holds the input"),
        ("report run --csv run/trials.jsonl --force", "is part of the run"),
        ("report run --csv same --hdr ./same --force", "cannot both write"),
        ("compare run run --markdown run/trials.jsonl", "is part of a run"),
        ("compare --vary model=event,thread --study plan.toml --markdown plan.toml", "is also an input"),
        ("load --out . --force", "not empty"),
    ] {
        dir.run(command).exits(2).says(cause);
    }
    assert_eq!(dir.read("access.log"), LOG);
}

#[test]
fn markdown_is_added_to_a_file_and_force_replaces_only_the_run_in_a_folder() {
    let dir = dir();
    dir.write("run/notes.md", "mine");
    dir.run("compare run run --markdown run/notes.md").exits(0);
    let notes = dir.read("run/notes.md");
    assert!(notes.starts_with("mine\n\n### "), "{notes}");
    dir.run("load -c 1 -d 100ms --out run --force").exits(0);
    assert_eq!((dir.trials("run").len(), dir.read("run/notes.md")), (1, notes));
}

#[test]
fn a_result_that_was_cut_off_is_made_again() {
    let dir = TestDir::shared();
    dir.run("capacity --max-rate 100 --budget 1s --slo 'p50<5s' --out run");
    let whole = dir.read("run/result.json");
    for damaged in [&whole[..whole.len() / 2], ""] {
        dir.write("run/result.json", damaged);
        assert_eq!(dir.json("report run").exits(0).out, whole);
        assert_eq!(dir.read("run/result.json"), whole);
    }
    dir.write("run/result.json", "{");
    dir.json("capacity --resume run").has("question", "capacity");
}

#[test]
#[ignore = "needs root and unshare"]
fn a_read_only_run_is_shown_and_a_full_disk_is_no_bad_input() {
    let dir = dir();
    let script = r#"
        mkdir disk; mount -t tmpfs -o size=1m none disk; cp -r run disk; echo mine >disk/old
        mount --bind run run; mount -o remount,bind,ro run
        "$COREWISE" report run | grep -c 'The capacity'
        cat /dev/zero >disk/filler 2>/dev/null
        for command in 'init -o disk/a' 'site default -o disk/b' 'generate man -o disk/c' 'trace sample access.log -o disk/d' \
            'trace import access.log -o disk/old --force' 'report run --csv disk/old --force' 'report disk/run' \
            'compare run run --markdown disk/e'; do
            "$COREWISE" $command >/dev/null; echo $?
        done
        TMPDIR=disk "$COREWISE" site access.log -o f; echo $?
        cat disk/old; ls -A disk"#;
    dir.write("script", script);
    let ran = Finished::from(dir.shell("exec unshare --mount sh script")).exits(0);
    assert_eq!(ran.out, format!("1\n{}mine\ne\nfiller\nold\nrun\n", "4\n".repeat(9)), "{}", ran.err);
}

#[test]
fn force_keeps_the_earlier_run_if_the_new_server_does_not_start() {
    let dir = dir();
    let stored = || ["run/trials.jsonl", "run/result.json"].map(|name| dir.read(name));
    let before = stored();
    dir.run("load --command 'false {{port}}' --out run --force").exits(3);
    assert_eq!(stored(), before);
}

#[test]
fn a_cut_off_result_is_made_again_without_the_runs_variables_and_files() {
    let dir = TestDir::shared();
    dir.write("serve.sh", format!("exec '{}' serve . --listen 127.0.0.1:$PORT", COREWISE));
    dir.write("index.html", "text");
    dir.write("gone.log", "a - - [01/Mar/2026:10:00:00 +0000] \"GET / HTTP/1.1\" 200 4\n".repeat(5));
    for (run, flags) in
        [("load", "-c 1 -d 100ms"), ("replay", "gone.log -R 50"), ("capacity", "--max-rate 50 --budget 1s")]
    {
        let target = "--command 'sh serve.sh {{env.GONE}}' --env 'PORT={{port}}'";
        let line = format!("export GONE=1; corewise {run} {flags} {target} --out {run}");
        Finished::from(dir.shell(&line)).says("Measuring");
    }
    std::fs::remove_file(dir.path("gone.log")).unwrap();
    for run in ["load", "replay", "capacity"] {
        let name = format!("{run}/result.json");
        let result = || serde_json::from_str::<serde_json::Value>(&dir.read(&name)).unwrap();
        let before = result();
        dir.write(&name, "{");
        dir.run(&format!("report {run}"));
        assert!(["requests", "latency_ms", "capacity"].iter().all(|key| result()[key] == before[key]), "{run}");
    }
}

#[test]
fn a_copy_of_a_list_of_urls_is_the_same_workload() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(instant()).unwrap());
    for (run, list) in [("one", "/a?id=first"), ("copy", "/a?id=first"), ("other", "/a?id=second")] {
        dir.write(&format!("{run}.txt"), list);
        dir.run(&format!("load {} -c 1 -d 100ms --workload {run}.txt --out {run}", server.url())).exits(0);
    }
    dir.run("compare one copy").exits(0);
    dir.run("compare one other").exits(2).says("different workloads");
}
