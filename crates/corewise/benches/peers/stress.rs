//! A soak test, and runs that are killed. These fail where the other benchmarks only report a missed target.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use procfs::process::Process;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{BenchResult, COREWISE, Harness, median, met_or_missed, number, wait_until};

/// How far the last third of a soak may lie over the second. At 5,000 requests a second, that is a byte each.
const MAX_GROWTH_MIB: f64 = 1.0;
/// Connections are opened as the schedule needs them, so a stall adds a few.
const MAX_NEW_DESCRIPTORS: f64 = 16.0;
const SURVEY: &str = "survey --cores 1,2 --slo p90<100ms --budget 40s --out run";
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// `SOAK_SECONDS` sets its length.
pub fn soak(_: &Harness) -> BenchResult<()> {
    let (folder, seconds) = (WorkFolder(TempDir::new()?), setting("SOAK_SECONDS", 600)?);
    let most = number(&folder.result(folder.start("load -c 64 -d 2s")?)?, "/rate/achieved")?;
    let mut child = folder.start(&format!("load -R {:.0} -c 64 -d {seconds}s", most / 2.0))?;
    let mut samples: BTreeMap<_, Vec<[f64; 2]>> = BTreeMap::new();
    while child.try_wait()?.is_none() {
        for process in folder.processes() {
            if let (Some(kib), Ok(descriptors)) = (process.status().ok().and_then(|it| it.vmrss), process.fd_count()) {
                samples
                    .entry((process.pid, role(&process)))
                    .or_default()
                    .push([kib as f64 / 1024.0, descriptors as f64]);
            }
        }
        sleep(Duration::from_secs(1));
    }
    println!("{} requests in {seconds} s", number(&folder.result(child)?, "/requests/ok")?);
    samples.retain(|_, series| series.len() as u64 > seconds / 2);
    let mut is_flat = true;
    for ((_, role), series) in &samples {
        let third = |which: usize, figure: usize| {
            median(series[which * series.len() / 3..(which + 1) * series.len() / 3].iter().map(|it| it[figure]))
        };
        let [memory, descriptors] = [0, 1].map(|figure| [0, 1, 2].map(|which| third(which, figure)));
        let holds = memory[2] - memory[1] <= MAX_GROWTH_MIB && descriptors[2] - descriptors[1] <= MAX_NEW_DESCRIPTORS;
        println!("{role}, by thirds: {memory:.1?} MiB, {descriptors:?} descriptors: {}", met_or_missed(holds));
        is_flat &= holds;
    }
    match ["load", "agent", "serve"].iter().find(|wanted| !samples.keys().any(|(_, role)| role == *wanted)) {
        Some(role) => Err(format!("no process of corewise {role} was sampled").into()),
        None if is_flat => folder.is_clean(),
        None => Err("memory or descriptors grew".into()),
    }
}

/// `KILLS` sets their number, and `KILL_SEED` their moments and victims.
pub fn kills(_: &Harness) -> BenchResult<()> {
    let (folder, wanted) = (WorkFolder(TempDir::new()?), setting("KILLS", 50)?);
    let mut random = StdRng::seed_from_u64(setting("KILL_SEED", 1)?);
    let (mut tally, mut surveys) = (BTreeMap::<_, u64>::new(), 0);
    while tally.values().sum::<u64>() < wanted {
        let mut child = folder.start_or_resume()?;
        let moment = folder.await_moment(&mut child, &mut random)?;
        let stored = folder.measured_trials();
        if child.try_wait()?.is_some() {
            surveys += folder.concluded(child)?;
            continue;
        }
        let agents = || folder.processes().into_iter().filter(|it| role(it) == "agent").map(|it| it.pid);
        let (command, agents) = (child.id().cast_signed(), Vec::from_iter(agents()));
        let (victim, pids) = match random.random_range(0..3) {
            0 if !agents.is_empty() => ("an agent", vec![agents[random.random_range(0..agents.len())]]),
            1 if !agents.is_empty() => ("the command and its agents", [vec![command], agents].concat()),
            _ => ("the command", vec![command]),
        };
        // All are stopped first, or one would see another's end and clean up.
        [Signal::STOP, Signal::KILL].into_iter().for_each(|it| pids.iter().for_each(|&pid| signal(pid, it)));
        *tally.entry((victim, moment)).or_default() += 1;
        if !pids.contains(&command) {
            // It has to go on by itself, and is then asked to end.
            let count = folder.measured_trials().len();
            wait_until("the survey goes on", POLL_INTERVAL, || {
                Ok(folder.measured_trials().len() > count || child.try_wait()?.is_some())
            })?;
            signal(command, Signal::TERM);
        }
        if let Some(code) = child.wait()?.code().filter(|code| ![0, 130].contains(code)) {
            return Err(format!("exit code {code} after a kill of {victim}:\n{}", folder.read("errors")).into());
        }
        wait_until("no process is left", POLL_INTERVAL, || Ok(folder.processes().is_empty()))?;
        if !folder.measured_trials().starts_with(&stored) {
            return Err(format!("a kill of {victim} lost a stored trial").into());
        }
    }
    surveys += folder.concluded(folder.start_or_resume()?)?;
    tally.iter().for_each(|((victim, moment), count)| println!("{count:>2} of {victim}, {moment}"));
    println!("{wanted} kills in {surveys} surveys: each went on to its result, and nothing was left");
    Ok(())
}

/// A folder for corewise to run in, and to keep its scratch folders under.
struct WorkFolder(TempDir);

impl WorkFolder {
    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    fn start(&self, arguments: &str) -> BenchResult<Child> {
        fs::create_dir_all(self.path("tmp"))?;
        let mut command = Command::new(COREWISE);
        command.args(arguments.split(' ')).arg("--json").current_dir(self.path("")).env("TMPDIR", self.path("tmp"));
        Ok(command.stdout(File::create(self.path("result"))?).stderr(File::create(self.path("errors"))?).spawn()?)
    }

    /// As a user would: a survey that was killed before its folder was whole is begun again.
    fn start_or_resume(&self) -> BenchResult<Child> {
        self.start(if self.path("run/facts.json").exists() { "survey --resume run" } else { SURVEY })
    }

    /// The live processes that were started in this folder.
    fn processes(&self) -> Vec<Process> {
        let is_ours = |process: &Process| {
            let environment = process.environ().unwrap_or_default();
            environment.get(std::ffi::OsStr::new("TMPDIR")).is_some_and(|folder| self.path("tmp") == *folder)
        };
        procfs::process::all_processes().into_iter().flatten().flatten().filter(is_ours).collect()
    }

    /// Chance alone would never hit the few milliseconds in which the folder is made or the report is written.
    fn await_moment(&self, child: &mut Child, random: &mut StdRng) -> BenchResult<&'static str> {
        let (is_new, is_written) = (!self.path("run").exists(), self.path("run/result.json").exists());
        if is_new {
            wait_until("there is a folder", POLL_INTERVAL, || {
                Ok(self.path("run").exists() || child.try_wait()?.is_some())
            })?;
            return Ok("as the folder was made");
        }
        wait_until("it measures", POLL_INTERVAL, || {
            Ok(self.read("errors").contains("Measuring") || child.try_wait()?.is_some())
        })?;
        let end = Instant::now() + Duration::from_millis(random.random_range(0..2000));
        let is_writing = || !is_written && self.path("run/result.json").exists();
        wait_until("its time comes", POLL_INTERVAL, || {
            Ok(Instant::now() > end || is_writing() || child.try_wait()?.is_some())
        })?;
        Ok(if is_writing() { "as the report was written" } else { "at a random moment" })
    }

    /// The complete lines of trials.jsonl. Those of lost trials are dropped where a run resumes.
    fn measured_trials(&self) -> Vec<String> {
        let is_kept = |line: &&str| line.ends_with('\n') && line.contains(r#""outcome":{"measured""#);
        self.read("run/trials.jsonl").split_inclusive('\n').filter(is_kept).map(str::to_owned).collect()
    }

    fn result(&self, mut child: Child) -> BenchResult<Value> {
        wait_until("it ends", POLL_INTERVAL, || Ok(child.try_wait()?.is_some()))?;
        match child.wait()? {
            status if status.success() => Ok(serde_json::from_str(&self.read("result"))?),
            status => Err(format!("{status}:\n{}", self.read("errors")).into()),
        }
    }

    /// Checks a survey that has been left to end, and makes room for the next. Returns 1, to be added to the count of surveys.
    fn concluded(&self, child: Child) -> BenchResult<u64> {
        let result = self.result(child)?;
        number(&result, "/capacity/low")?;
        let stages = result["stages"].as_array().ok_or("no stages")?;
        if let Some(stage) = stages.iter().find(|stage| stage["status"] != "done") {
            return Err(format!("a stage is not done: {stage}").into());
        } else if result["trials"] != self.read("run/trials.jsonl").lines().count() {
            return Err("the result is not of the stored trials".into());
        } else if !self.read("run/report.html").contains("</html>") {
            return Err("the report is not whole".into());
        }
        self.is_clean()?;
        fs::remove_dir_all(self.path("run"))?;
        Ok(1)
    }

    fn is_clean(&self) -> BenchResult<()> {
        wait_until("no process is left", POLL_INTERVAL, || Ok(self.processes().is_empty()))?;
        let left = ["tmp/*", "run/**/*.part"].map(|pattern| glob::glob(&self.path(pattern).to_string_lossy()));
        left.into_iter()
            .flatten()
            .flatten()
            .flatten()
            .next()
            .map_or(Ok(()), |file| Err(format!("{file:?} is left").into()))
    }
}

impl Drop for WorkFolder {
    /// A benchmark that fails leaves no load running.
    fn drop(&mut self) {
        self.processes().iter().for_each(|process| signal(process.pid, Signal::KILL));
    }
}

/// The command of corewise that a process runs. A supervisor is a fork of its agent, with the same command line.
fn role(process: &Process) -> String {
    let command = |process: &Process| process.cmdline().ok()?.into_iter().nth(1);
    let parent = process.stat().and_then(|stat| Process::new(stat.ppid)).ok().and_then(|parent| command(&parent));
    if parent == command(process) { "supervisor".to_owned() } else { command(process).unwrap_or_default() }
}

/// Signals a process, unless it has ended already.
fn signal(pid: i32, signal: Signal) {
    _ = Pid::from_raw(pid).map(|pid| kill_process(pid, signal));
}

fn setting(name: &str, default: u64) -> BenchResult<u64> {
    std::env::var(name).map_or(Ok(default), |text| text.parse().map_err(|error| format!("{name}: {error}").into()))
}
