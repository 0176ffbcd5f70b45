//! Real servers, started from the embedded profiles and from commands.

use std::os::unix::process::CommandExt;

use corewise_stack::ServerCommand;

use super::commands::{command, describe_command};
use super::*;

const SERVERS: [&str; 2] = ["nginx", "lighttpd"];

#[test]
#[ignore = "needs nginx and lighttpd"]
fn each_server_serves_the_site_under_each_preset_and_leaves_nothing() {
    for (name, preset, given) in SERVERS.into_iter().flat_map(|name| {
        let other = "workers=3 sendfile=off file_cache=off access_log=on backlog=64 connections=100";
        [(name, Preset::Stock, ""), (name, Preset::Tuned, ""), (name, Preset::Tuned, other)]
    }) {
        let fixture = Fixture::new();
        let resolved = Stack::find(name).unwrap().resolve_on_cpus(&settings(given), preset, &one_cpu()).unwrap();
        let mut running = fixture.start(&resolved).unwrap();
        let watch = &running.tier_processes()[0];
        let start = watch.sample();
        assert_eq!(get(&running, 20).matches("\r\n\r\nhello").count(), 20, "{name} {preset} {given}");
        let used = watch.sample().since(&start);
        assert!(used.cpu.value().is_some() && used.cpus == one_cpu(), "{used:?}");
        assert_eq!((running.crashed(), running.owns_listener, &running.doubts[..]), (None, true, &[][..]));
        assert_contains(&running.programs[name], &format!("{name}/1."));
        let pids = running.pids()["web"].clone();
        assert!(given.is_empty() || pids.len() == 4);
        drop(running);
        assert!(!pids.iter().any(exists));
    }
}

#[test]
#[ignore = "needs nginx, lighttpd and Apache"]
fn keep_alive_settings_mean_the_same_on_each_server() {
    for name in ["nginx", "lighttpd", "apache"] {
        for (given, responses) in [("keep_alive_requests=3", 3), ("keep_alive_requests=1", 1), ("keep_alive=off", 1)] {
            let fixture = Fixture::new();
            let running = fixture.start(&resolve(name, given).unwrap()).unwrap();
            assert_eq!(get(&running, 5).matches("hello").count(), responses, "{name} {given}");
        }
    }
}

#[test]
#[ignore = "needs nginx and lighttpd"]
fn a_worker_that_dies_is_a_crash_though_its_master_replaces_it() {
    for name in SERVERS {
        let fixture = Fixture::new();
        let mut running = fixture.start(&resolve(name, "workers=2").unwrap()).unwrap();
        let worker = running.pids()["web"][2];
        kill(worker);
        assert_eq!(eventually(|| running.crashed()).message, format!("{name} lost its worker process {worker}"));
    }
}

#[test]
#[ignore = "needs root, nginx and lighttpd"]
fn under_root_the_workers_are_nobody_unless_that_shuts_them_out_of_the_site() {
    for name in SERVERS {
        for (mode, is_root) in [(0o755, false), (0o700, true)] {
            let fixture = Fixture::new();
            fs::set_permissions(fixture.0.path(), Permissions::from_mode(mode)).unwrap();
            let running = fixture.start(&resolve(name, "").unwrap()).unwrap();
            assert_contains(&get(&running, 1), "hello");
            let status = fs::read_to_string(format!("/proc/{}/status", running.pids()["web"].last().unwrap())).unwrap();
            assert_eq!(status.contains("Uid:\t0\t"), is_root, "{name}");
        }
    }
}

#[test]
#[ignore = "needs root, nginx and lighttpd"]
fn an_ordinary_user_can_run_them_too() {
    let fixture = Fixture::new();
    // In another process, since a fork of this one could hold the copy open for writing when it is run.
    let mut copy = std::process::Command::new("install");
    assert!(copy.arg(std::env::current_exe().unwrap()).arg(fixture.path("tests")).status().unwrap().success());
    let mut tests = std::process::Command::new(fixture.path("tests"));
    tests.args(["--include-ignored", "each_server_serves", "nothing_outlives"]).current_dir(fixture.0.path());
    let output = tests.env_clear().env("PATH", "/usr/bin:/bin").uid(65534).gid(65534).output().unwrap();
    assert_contains(&String::from_utf8_lossy(&output.stdout), "ok. 2 passed");
}

#[test]
#[ignore = "needs python3"]
fn a_command_is_ready_when_it_responds_and_its_log_is_kept() {
    let fixture = Fixture::new();
    let given = [("folder".to_owned(), fixture.path(Fixture::SITE).display().to_string())].into();
    let server = command("python3 -m http.server {{port}} -b 127.0.0.1 -d {{folder}}");
    let resolved =
        describe_command(&ServerCommand { ready: Some("/index.html".to_owned()), ..server }, &given).unwrap();
    let mut running = fixture.start(&resolved).unwrap();
    assert!(running.owns_listener && get(&running, 1).ends_with("hello"));
    kill(running.pids()["server"][0]);
    assert_contains(&eventually(|| running.crashed()).output, "\"GET /index.html HTTP/1.1\" 200");
}

#[test]
#[ignore = "needs python3"]
fn an_error_status_is_not_ready() {
    let fixture = Fixture::new();
    let profile = r#"[[processes]]
        tier = "web"
        program = "python3"
        arguments = ["-m", "http.server", "{{port}}", "-b", "127.0.0.1", "-d", "{{site}}"]
        ready = { path = "/missing", seconds = 5 }"#;
    let failure = fixture.start(&fixture.resolve(profile, "").unwrap()).err().unwrap();
    assert_contains(&failure.message, "GET /missing gets status 404");
}

#[test]
#[ignore = "needs python3, taskset and two CPUs"]
fn a_server_that_changes_its_affinity_raises_a_doubt() {
    let other = corewise_sys::affinity::allowed().unwrap()[1];
    let line = format!("taskset -c {other} python3 -m http.server {{{{port}}}} -b 127.0.0.1");
    let running = Fixture::new().start(&describe_command(&command(&line), &settings("")).unwrap()).unwrap();
    assert_contains(
        &running.doubts[0].symptom,
        &format!("CPU list was set to {} but reads back as {other}", one_cpu()),
    );
}
