//! How processes start, crash and end, with shell scripts for servers.

use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering;

use super::*;

/// Leaves a child, a daemon in a session of its own, and one that ignores SIGTERM; then lists them all.
const UNRULY: &str = r#"sleep 600 & echo $$ $! > pids
(setsid sleep 600 & echo $! >> pids)
(trap '' TERM; setsid sleep 600 & echo $! >> pids)
touch started; wait"#;

/// A script in the bench's folder. A shell cannot listen, so it is ready when this listener says.
fn script(bench: &Bench, body: &str, more: &str) -> (Description, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (folder, port) = (bench.0.path().display(), listener.local_addr().unwrap().port());
    bench.write("script", &format!("cd {folder}\n{body}"));
    let process = format!("[[processes]]\ntier = 'web'\nprogram = 'sh'\narguments = ['{folder}/script']");
    (bench.describe(&format!("{process}\nready.port = {port}\n{more}"), "").unwrap(), listener)
}

fn listed_pids(bench: &Bench) -> Vec<i32> {
    eventually(|| bench.path("started").exists().then_some(()));
    fs::read_to_string(bench.path("pids")).unwrap().split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

#[test]
fn dropping_a_stack_runs_its_stop_command_and_then_ends_even_daemons() {
    let bench = Bench::new();
    let stop = r#"stop_command = ["sh", "-c", "cd $0/..; kill -0 $(cat pids) && touch stopped", "{{scratch}}"]"#;
    let (description, _listener) = script(&bench, UNRULY, stop);
    let running = bench.start(&description).unwrap();
    let pids = listed_pids(&bench);
    assert!(pids.len() == 4 && pids.iter().all(|pid| running.pids()["web"].contains(pid)));
    drop(running);
    assert!(bench.path("stopped").exists() && !pids.iter().any(exists));
}

#[test]
fn nothing_outlives_an_owner_that_is_killed() {
    const NAME: &str = "lifetime::nothing_outlives_an_owner_that_is_killed";
    if let Ok(folder) = std::env::var("STACK_TO_OWN") {
        let (folder, never) = (Path::new(&folder), AtomicBool::new(false));
        let description = describe(folder.to_str().unwrap(), "").unwrap();
        let _running = corewise_stack::start(&description, &folder.join("scratch"), folder, &never).unwrap();
        eventually(|| None::<()>);
    }
    let bench = Bench::new();
    let _listener = script(&bench, UNRULY, "");
    let mut owner = Command::new(std::env::current_exe().unwrap());
    let mut owner =
        owner.args(["--exact", NAME]).env("STACK_TO_OWN", bench.0.path()).stdout(Stdio::null()).spawn().unwrap();
    let pids = listed_pids(&bench);
    assert!(pids.iter().all(exists));
    owner.kill().unwrap();
    owner.wait().unwrap();
    eventually(|| (!pids.iter().any(exists)).then_some(()));
}

#[test]
fn a_process_is_alone_in_its_group_pinned_and_free_to_open_files() {
    let bench = Bench::new();
    let body = r#"grep -E 'Cpus_allowed_list|SigBlk' /proc/self/status; ulimit -n; cat; kill -KILL -$$"#;
    let mishap = bench.start(&script(&bench, body, "ready.path = '/'").0).err().unwrap();
    assert_eq!(mishap.message, "sh was killed by signal 9 (SIGKILL) before it was ready");
    let limit = corewise_sys::descriptors::hard_limit();
    assert_eq!(mishap.output, format!("SigBlk:\t{:016}\nCpus_allowed_list:\t{}\n{limit}", 0, one_cpu()));
}

#[test]
fn a_crash_comes_with_the_tail_of_a_flood_of_output() {
    let bench = Bench::new();
    let body =
        r"until [ -e go ]; do sleep 0.01; done; yes a line | head -n 5000000; printf 'last\033 words' >&2; exit 7";
    let (description, _listener) = script(&bench, body, "");
    let mut running = bench.start(&description).unwrap();
    assert_eq!(running.crashed(), None);
    bench.write("go", "");
    let crash = eventually(|| running.crashed());
    assert_eq!(crash.message, "sh exited with status 7");
    assert_eq!(crash.output, "a line\n".repeat(29) + "last words");
}

#[test]
fn a_daemon_has_crashed_only_when_its_last_process_is_gone() {
    let bench = Bench::new();
    let (description, _listener) = script(&bench, "setsid sleep 600 & echo $$ $! > pids; touch started", "");
    let mut running = bench.start(&description).unwrap();
    let pids = listed_pids(&bench);
    eventually(|| (!exists(&pids[0])).then_some(()));
    assert_eq!(running.crashed(), None);
    kill(pids[1]);
    assert_eq!(eventually(|| running.crashed()).message, "sh exited");
}

#[test]
fn a_launcher_may_exit_if_it_has_a_stop_command() {
    let bench = Bench::new();
    let (description, _listener) = script(&bench, "", "stop_command = ['true']");
    let mut running = bench.start(&description).unwrap();
    eventually(|| running.pids()["web"].is_empty().then_some(()));
    assert_eq!(running.crashed(), None);
    let mishap = bench.start(&script(&bench, "", "ready.path = '/'").0).err().unwrap();
    assert_holds(&mishap.message, "give a --stop-command");
}

#[test]
fn one_that_never_answers_is_ended_at_its_deadline_or_when_cancelled() {
    let bench = Bench::new();
    let body = "echo warming up; echo $$ > pids; touch started; exec sleep 600";
    let (description, _listener) = script(&bench, body, "ready.path = '/'\nready.seconds = 600");
    let cancelled = AtomicBool::new(false);
    let mishap = std::thread::scope(|scope| {
        scope.spawn(|| cancelled.store(!listed_pids(&bench).is_empty(), Ordering::Relaxed));
        bench.start_unless(&description, &cancelled).err().unwrap()
    });
    assert_eq!((&*mishap.message, &*mishap.output), ("sh was stopped before it was ready", "warming up"));
    assert!(!listed_pids(&bench).iter().any(exists));
    let (description, _listener) = script(&bench, body, "ready.path = '/'\nready.seconds = 1");
    assert_holds(&bench.start(&description).err().unwrap().message, "not ready after 1 s: GET / gets no HTTP answer");
}

#[test]
fn what_did_not_take_is_a_caveat_and_a_strangers_listener_is_not_watched() {
    let bench = Bench::new();
    let (description, _listener) = script(&bench, "exec sleep 600", "children = 2\nbacklog = 4294967296");
    let running = bench.start(&description).unwrap();
    let [workers, backlog] = &running.caveats[..] else { panic!("{:?}", running.caveats) };
    assert_eq!(workers.symptom, "The web tier's worker count was set to 2 but reads back as 0.");
    assert_holds(&backlog.symptom, "somaxconn");
    let sample = running.watches()[0].sample();
    assert!(!running.owns_listener && sample.since(&sample).cpu.value().is_none());
}
