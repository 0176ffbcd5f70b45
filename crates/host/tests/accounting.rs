//! CPU accounting against processes that use a known amount of CPU time.
#![cfg(test)]

use std::io::{BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use corewise_host::TierProcesses;
use corewise_model::reading::Reading;
use corewise_sys::affinity;
use corewise_sys::supervisor::SupervisedProcess;

/// Spins for one second of CPU time, however busy the machine is. `ulimit -t` would count ticks, which can be a quarter off
/// beside other work.
const ONE_SECOND: &str = "python3 -c 'import time; any(time.process_time() > 1 for _ in iter(int, 1))'";

/// A shell on one CPU that runs the lines that it is given.
struct Shell {
    kept: SupervisedProcess,
    input: PipeWriter,
    output: BufReader<PipeReader>,
}

impl Shell {
    fn new() -> Self {
        let ((stdin, input), (output, stdout)) = (std::io::pipe().unwrap(), std::io::pipe().unwrap());
        let mut command = Command::new("sh");
        command.stdin(stdin).stdout(stdout).stderr(Stdio::null());
        let kept = SupervisedProcess::spawn(command, &affinity::allowed().unwrap()[..1]).unwrap();
        Self { kept, input, output: BufReader::new(output) }
    }

    /// Waits for one line of output.
    fn ask(&mut self, line: &str) -> String {
        writeln!(self.input, "{line}").unwrap();
        (&mut self.output).lines().next().unwrap().unwrap()
    }

    fn assert_counts_one_second(&mut self, processes: &TierProcesses, line: &str) {
        let (before, start, began) = (Instant::now(), processes.sample(), Instant::now());
        self.ask(line);
        let (least, end, most) = (began.elapsed(), processes.sample(), before.elapsed());
        let used = end.spread_over(&start, Duration::from_secs(1));
        let seconds = used.cpu.value().unwrap().0;
        assert!((0.85..1.15).contains(&seconds), "{seconds}");
        let [low, high] = [most, least].map(|wall| (seconds / wall.as_secs_f64()).min(1.0));
        let share = end.since(&start).cpu.value().unwrap().0;
        assert!((low..=high).contains(&share), "{share} is not from {low} to {high}");
        assert_eq!(*used.cpus, affinity::allowed().unwrap()[..1]);
    }
}

#[test]
fn a_child_that_comes_and_goes_between_samples_is_counted() {
    let mut shell = Shell::new();
    let processes = TierProcesses::processes("server", &[shell.ask("echo $$").parse().unwrap()]).unwrap();
    shell.assert_counts_one_second(&processes, &format!("{ONE_SECOND}; echo"));
}

#[test]
fn a_live_orphan_is_counted_under_its_supervisor() {
    let mut shell = Shell::new();
    let processes = TierProcesses::supervised_by("server", &[shell.kept.supervisor_pid()]);
    shell.assert_counts_one_second(&processes, &format!("( ({ONE_SECOND}; echo; exec sleep 600) &)"));
}

#[test]
fn time_that_left_the_tree_is_unknown_and_not_zero() {
    let mut shell = Shell::new();
    let processes = TierProcesses::processes("server", &[shell.ask("echo $$").parse().unwrap()]).unwrap();
    let parent = shell.ask(&format!("( ({ONE_SECOND}; echo; exec sleep 600) & wait) & echo $!"));
    shell.ask("");
    let start = processes.sample();
    shell.ask(&format!("kill {parent}; wait; echo"));
    assert!(matches!(processes.sample().since(&start).cpu, Reading::Unavailable(why) if why.contains("left")));
}

#[test]
fn the_time_of_a_server_that_forks_and_ignores_sigchld_is_unknown() {
    let mut shell = Shell::new();
    let server = "import os, signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN); print(os.getpid()); \
        [print(line == 'fork\\n' and (os.fork() or os._exit(0))) for line in sys.stdin]";
    let pid = shell.ask(&format!("exec python3 -uc \"{server}\"")).parse().unwrap();
    let processes = TierProcesses::processes("server", &[pid]).unwrap();
    let mut used = |request| {
        let start = processes.sample();
        shell.ask(request);
        processes.sample().used_since(&start)
    };
    assert!((0..20).any(|_| used("serve").is_ok()));
    assert!(used("fork").unwrap_err().contains("ignores SIGCHLD"));
}

#[test]
fn a_process_that_has_ended_is_unavailable_and_cannot_be_watched() {
    let mut shell = Shell::new();
    let pid = shell.ask("echo $$").parse().unwrap();
    let processes = TierProcesses::processes("server", &[pid]).unwrap();
    let start = processes.sample();
    drop(shell);
    assert_eq!(processes.sample().since(&start).cpu, Reading::Unavailable(format!("process {pid} has ended")));
    assert_eq!(TierProcesses::processes("server", &[pid]).unwrap_err().0, format!("there is no process {pid}"));
}

#[test]
fn a_cgroup_gives_its_counter_over_the_cpus_of_the_threads_below_it() {
    let (mut shell, folder) = (Shell::new(), tempfile::tempdir().unwrap());
    let write = |file: &str, text: &str| std::fs::write(folder.path().join(file), text).unwrap();
    assert!(TierProcesses::cgroup("server", folder.path()).unwrap_err().0.contains("not a version 2 cgroup"));
    write("cgroup.threads", "0\n");
    write("cpu.stat", "usage_usec 5000000\nuser_usec 7\n");
    assert!(TierProcesses::cgroup("server", folder.path()).unwrap_err().0.contains("holds no process"));
    std::fs::create_dir(folder.path().join("inner")).unwrap();
    write("inner/cgroup.threads", &shell.ask("echo $$"));
    let processes = TierProcesses::cgroup("server", folder.path()).unwrap();
    let stat = folder.path().join("cpu.stat");
    shell.assert_counts_one_second(&processes, &format!("echo usage_usec 6000000 > {}; echo", stat.display()));
}
