//! How processes start, crash and end, with shell scripts for servers.

use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering;

use super::*;

/// Leaves a child, a daemon in a session of its own, and one that ignores SIGTERM; then lists them all.
const STUBBORN_PROCESSES: &str = r#"sleep 600 & echo $$ $! > pids
(setsid sleep 600 & echo $! >> pids)
(trap '' TERM; setsid sleep 600 & echo $! >> pids)
touch started; wait"#;

/// A stack that runs a script. A shell cannot listen, so the returned listener stands in for its readiness check.
fn script(fixture: &Fixture, body: &str, more: &str) -> (ResolvedStack, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (folder, port) = (fixture.0.path().display(), listener.local_addr().unwrap().port());
    fixture.write("script", &format!("cd {folder}\n{body}"));
    let process = format!("[[processes]]\ntier = 'web'\nprogram = 'sh'\narguments = ['{folder}/script']");
    (fixture.resolve(&format!("{process}\nready.port = {port}\n{more}"), "").unwrap(), listener)
}

fn listed_pids(fixture: &Fixture) -> Vec<i32> {
    eventually(|| fixture.path("started").exists().then_some(()));
    fs::read_to_string(fixture.path("pids")).unwrap().split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

#[test]
fn dropping_a_stack_runs_its_stop_command_and_then_ends_even_daemons() {
    let fixture = Fixture::new();
    let stop = r#"stop_command = ["sh", "-c", "cd $0/..; kill -0 $(cat pids) && touch stopped", "{{scratch}}"]"#;
    let (resolved, _listener) = script(&fixture, STUBBORN_PROCESSES, stop);
    let running = fixture.start(&resolved).unwrap();
    let pids = listed_pids(&fixture);
    assert!(pids.len() == 4 && pids.iter().all(|pid| running.pids()["web"].contains(pid)));
    drop(running);
    assert!(fixture.path("stopped").exists() && !pids.iter().any(exists));
}

fn is_stopped(pid: &i32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ")
}

#[test]
fn a_suspended_stack_stops_all_its_processes_and_can_still_clean_up() {
    let fixture = Fixture::new();
    let (resolved, _listener) = script(&fixture, &format!("trap 'touch cleaned' TERM\n{STUBBORN_PROCESSES}"), "");
    let mut running = fixture.start(&resolved).unwrap();
    let pids = listed_pids(&fixture);
    running.owns_listener = true;
    running.suspend();
    eventually(|| pids.iter().all(is_stopped).then_some(()));
    running.resume();
    assert!(!pids.iter().any(is_stopped) && running.crashed().is_none());
    running.suspend();
    drop(running);
    assert!(fixture.path("cleaned").exists() && !pids.iter().any(exists));
}

#[test]
fn nothing_outlives_an_owner_that_is_killed() {
    const NAME: &str = "lifetime::nothing_outlives_an_owner_that_is_killed";
    if let Ok(folder) = std::env::var("STACK_TO_OWN") {
        let (folder, never) = (Path::new(&folder), AtomicBool::new(false));
        let resolved = resolve(folder.to_str().unwrap(), "").unwrap();
        let mut running = corewise_stack::start(&resolved, &folder.join("scratch"), folder, &never).unwrap();
        eventually(|| folder.join("started").exists().then_some(()));
        running.owns_listener = true;
        running.suspend();
        eventually(|| None::<()>);
    }
    let fixture = Fixture::new();
    let _listener = script(&fixture, &format!("trap 'touch cleaned' TERM\n{STUBBORN_PROCESSES}"), "");
    let mut owner = Command::new(std::env::current_exe().unwrap());
    let mut owner =
        owner.args(["--exact", NAME]).env("STACK_TO_OWN", fixture.0.path()).stdout(Stdio::null()).spawn().unwrap();
    let pids = listed_pids(&fixture);
    eventually(|| pids.iter().all(is_stopped).then_some(()));
    owner.kill().unwrap();
    owner.wait().unwrap();
    eventually(|| (!pids.iter().any(exists)).then_some(()));
    assert!(fixture.path("cleaned").exists(), "a suspended process is continued, so that it can handle SIGTERM");
}

#[test]
fn a_process_is_alone_in_its_group_pinned_and_free_to_open_files() {
    let fixture = Fixture::new();
    let body = r#"grep -E 'Cpus_allowed_list|SigBlk' /proc/self/status; ulimit -n; cat; kill -KILL -$$"#;
    let failure = fixture.start(&script(&fixture, body, "ready.path = '/'").0).err().unwrap();
    assert_eq!(failure.message, "sh was killed by signal 9 (SIGKILL) before it was ready");
    let limit = corewise_sys::descriptors::hard_limit();
    assert_eq!(failure.output, format!("SigBlk:\t{:016}\nCpus_allowed_list:\t{}\n{limit}", 0, one_cpu()));
}

#[test]
fn a_crash_comes_with_the_tail_of_a_flood_of_output() {
    let fixture = Fixture::new();
    let body =
        r"until [ -e go ]; do sleep 0.01; done; yes a line | head -n 5000000; printf 'last\033 words' >&2; exit 7";
    let (resolved, _listener) = script(&fixture, body, "");
    let mut running = fixture.start(&resolved).unwrap();
    assert_eq!(running.crashed(), None);
    fixture.write("go", "");
    let crash = eventually(|| running.crashed());
    assert_eq!(crash.message, "sh exited with status 7");
    assert_eq!(crash.output, "a line\n".repeat(29) + "last words");
}

#[test]
fn a_daemon_has_crashed_only_when_its_last_process_is_gone() {
    let fixture = Fixture::new();
    let (resolved, _listener) = script(&fixture, "setsid sleep 600 & echo $$ $! > pids; touch started", "");
    let mut running = fixture.start(&resolved).unwrap();
    let pids = listed_pids(&fixture);
    eventually(|| (!exists(&pids[0])).then_some(()));
    assert_eq!(running.crashed(), None);
    kill(pids[1]);
    assert_eq!(eventually(|| running.crashed()).message, "sh exited");
}

#[test]
fn a_launcher_may_exit_if_it_has_a_stop_command() {
    let fixture = Fixture::new();
    let (resolved, _listener) = script(&fixture, "", "stop_command = ['true']");
    let mut running = fixture.start(&resolved).unwrap();
    eventually(|| running.pids()["web"].is_empty().then_some(()));
    assert_eq!(running.crashed(), None);
    let failure = fixture.start(&script(&fixture, "", "ready.path = '/'").0).err().unwrap();
    assert_contains(&failure.message, "give a --stop-command");
}

#[test]
fn an_unresponsive_server_is_stopped_at_its_deadline_or_when_cancelled() {
    let fixture = Fixture::new();
    let body = "echo warming up; echo $$ > pids; touch started; exec sleep 600";
    let (resolved, _listener) = script(&fixture, body, "ready.path = '/'\nready.seconds = 600");
    let cancelled = AtomicBool::new(false);
    let failure = std::thread::scope(|scope| {
        scope.spawn(|| cancelled.store(!listed_pids(&fixture).is_empty(), Ordering::Relaxed));
        fixture.start_unless(&resolved, &cancelled).err().unwrap()
    });
    assert_eq!((&*failure.message, &*failure.output), ("sh was stopped before it was ready", "warming up"));
    assert!(!listed_pids(&fixture).iter().any(exists));
    let (resolved, _listener) = script(&fixture, body, "ready.path = '/'\nready.seconds = 1");
    assert_contains(
        &fixture.start(&resolved).err().unwrap().message,
        "not ready after 1 s: GET / gets no HTTP response",
    );
}

#[test]
fn unapplied_settings_are_doubts_and_a_foreign_listener_is_not_measured() {
    let fixture = Fixture::new();
    let (resolved, _listener) = script(&fixture, "exec sleep 600", "children = 2\nbacklog = 4294967296");
    let running = fixture.start(&resolved).unwrap();
    let [workers, backlog] = &running.doubts[..] else { panic!("{:?}", running.doubts) };
    assert_eq!(workers.symptom, "The web tier's worker count was set to 2 but reads back as 0.");
    assert_contains(&backlog.symptom, "somaxconn");
    let sample = running.tier_processes()[0].sample();
    assert!(!running.owns_listener && sample.since(&sample).cpu.value().is_none());
}
