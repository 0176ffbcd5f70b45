//! Long runs and rough endings. These fail where the others would only print a miss.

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

use crate::rig::{COREWISE, Outcome, Rig, mark, median, number, until};

/// How far the last third of a soak may lie over the second. At 5,000 requests a second, that is a byte each.
const MOST_GROWTH_MIB: f64 = 1.0;
/// Connections are opened as the schedule needs them, so a stall adds a few.
const MOST_NEW_DESCRIPTORS: f64 = 16.0;
const SURVEY: &str = "survey --cores 1,2 --slo p90<100ms --budget 16s --out run";
const GLANCE: Duration = Duration::from_millis(2);

/// `SOAK_SECONDS` sets its length.
pub fn soak(_: &Rig) -> Outcome<()> {
    let (yard, seconds) = (Yard(TempDir::new()?), setting("SOAK_SECONDS", 600)?);
    let most = number(&yard.answer(yard.start("load -c 64 -d 2s")?)?, "/rate/achieved")?;
    let mut child = yard.start(&format!("load -R {:.0} -c 64 -d {seconds}s", most / 2.0))?;
    let mut samples: BTreeMap<_, Vec<[f64; 2]>> = BTreeMap::new();
    while child.try_wait()?.is_none() {
        for process in yard.processes() {
            if let (Some(kib), Ok(descriptors)) = (process.status().ok().and_then(|it| it.vmrss), process.fd_count()) {
                samples
                    .entry((process.pid, role(&process)))
                    .or_default()
                    .push([kib as f64 / 1024.0, descriptors as f64]);
            }
        }
        sleep(Duration::from_secs(1));
    }
    println!("{} requests in {seconds} s", number(&yard.answer(child)?, "/requests/ok")?);
    samples.retain(|_, series| series.len() as u64 > seconds / 2);
    let mut is_flat = true;
    for ((_, role), series) in &samples {
        let third = |which: usize, figure: usize| {
            median(series[which * series.len() / 3..(which + 1) * series.len() / 3].iter().map(|it| it[figure]))
        };
        let [memory, descriptors] = [0, 1].map(|figure| [0, 1, 2].map(|which| third(which, figure)));
        let holds = memory[2] - memory[1] <= MOST_GROWTH_MIB && descriptors[2] - descriptors[1] <= MOST_NEW_DESCRIPTORS;
        println!("{role}, by thirds: {memory:.1?} MiB, {descriptors:?} descriptors: {}", mark(holds));
        is_flat &= holds;
    }
    match ["load", "agent", "serve"].iter().find(|wanted| !samples.keys().any(|(_, role)| role == *wanted)) {
        Some(role) => Err(format!("no process of corewise {role} was sampled").into()),
        None if is_flat => yard.is_clean(),
        None => Err("memory or descriptors grew".into()),
    }
}

/// `KILLS` sets their number, and `KILL_SEED` their moments and victims.
pub fn kills(_: &Rig) -> Outcome<()> {
    let (yard, wanted) = (Yard(TempDir::new()?), setting("KILLS", 50)?);
    let mut random = StdRng::seed_from_u64(setting("KILL_SEED", 1)?);
    let (mut tally, mut surveys) = (BTreeMap::<_, u64>::new(), 0);
    while tally.values().sum::<u64>() < wanted {
        let mut child = yard.go_on()?;
        let moment = yard.await_moment(&mut child, &mut random)?;
        let stored = yard.measured_trials();
        if child.try_wait()?.is_some() {
            surveys += yard.concluded(child)?;
            continue;
        }
        let agents = || yard.processes().into_iter().filter(|it| role(it) == "agent").map(|it| it.pid);
        let (command, agents) = (child.id().cast_signed(), Vec::from_iter(agents()));
        let (victim, pids) = match random.random_range(0..3) {
            0 if !agents.is_empty() => ("an agent", vec![agents[random.random_range(0..agents.len())]]),
            1 if !agents.is_empty() => ("the command and its agents", [vec![command], agents].concat()),
            _ => ("the command", vec![command]),
        };
        // Or one would see the other's end, and clean up.
        [Signal::STOP, Signal::KILL].into_iter().for_each(|it| pids.iter().for_each(|&pid| signal(pid, it)));
        *tally.entry((victim, moment)).or_default() += 1;
        if !pids.contains(&command) {
            // It has to go on by itself, and is then asked to end.
            let count = yard.measured_trials().len();
            until("the survey goes on", GLANCE, || {
                Ok(yard.measured_trials().len() > count || child.try_wait()?.is_some())
            })?;
            signal(command, Signal::TERM);
        }
        if let Some(code) = child.wait()?.code().filter(|code| ![0, 130].contains(code)) {
            return Err(format!("exit code {code} after a kill of {victim}:\n{}", yard.read("errors")).into());
        }
        until("no process is left", GLANCE, || Ok(yard.processes().is_empty()))?;
        if !yard.measured_trials().starts_with(&stored) {
            return Err(format!("a kill of {victim} lost a stored trial").into());
        }
    }
    surveys += yard.concluded(yard.go_on()?)?;
    tally.iter().for_each(|((victim, moment), count)| println!("{count:>2} of {victim}, {moment}"));
    println!("{wanted} kills in {surveys} surveys: each went on to its answer, and nothing was left");
    Ok(())
}

/// A folder for corewise to run in, and to keep its scratch folders under.
struct Yard(TempDir);

impl Yard {
    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    fn start(&self, arguments: &str) -> Outcome<Child> {
        fs::create_dir_all(self.path("tmp"))?;
        let mut command = Command::new(COREWISE);
        command.args(arguments.split(' ')).arg("--json").current_dir(self.path("")).env("TMPDIR", self.path("tmp"));
        Ok(command.stdout(File::create(self.path("answer"))?).stderr(File::create(self.path("errors"))?).spawn()?)
    }

    /// As a user would: a survey that was killed before its folder was whole is begun again.
    fn go_on(&self) -> Outcome<Child> {
        self.start(if self.path("run/facts.json").exists() { "survey --resume run" } else { SURVEY })
    }

    /// The live ones that were started here.
    fn processes(&self) -> Vec<Process> {
        let is_ours = |process: &Process| {
            let environment = process.environ().unwrap_or_default();
            environment.get(std::ffi::OsStr::new("TMPDIR")).is_some_and(|folder| self.path("tmp") == *folder)
        };
        procfs::process::all_processes().into_iter().flatten().flatten().filter(is_ours).collect()
    }

    /// Chance alone would never hit the few milliseconds in which the folder is made or the report is written.
    fn await_moment(&self, child: &mut Child, random: &mut StdRng) -> Outcome<&'static str> {
        let (is_new, is_written) = (!self.path("run").exists(), self.path("run/result.json").exists());
        if is_new {
            until("there is a folder", GLANCE, || Ok(self.path("run").exists() || child.try_wait()?.is_some()))?;
            return Ok("as the folder was made");
        }
        until("it measures", GLANCE, || Ok(self.read("errors").contains("Measuring") || child.try_wait()?.is_some()))?;
        let end = Instant::now() + Duration::from_millis(random.random_range(0..2000));
        let is_writing = || !is_written && self.path("run/result.json").exists();
        until("its time comes", GLANCE, || Ok(Instant::now() > end || is_writing() || child.try_wait()?.is_some()))?;
        Ok(if is_writing() { "as the report was written" } else { "at a random moment" })
    }

    /// The whole lines. Those of lost trials are dropped where a run resumes.
    fn measured_trials(&self) -> Vec<String> {
        let is_kept = |line: &&str| line.ends_with('\n') && line.contains(r#""outcome":{"measured""#);
        self.read("run/trials.jsonl").split_inclusive('\n').filter(is_kept).map(str::to_owned).collect()
    }

    fn answer(&self, mut child: Child) -> Outcome<Value> {
        until("it ends", GLANCE, || Ok(child.try_wait()?.is_some()))?;
        match child.wait()? {
            status if status.success() => Ok(serde_json::from_str(&self.read("answer"))?),
            status => Err(format!("{status}:\n{}", self.read("errors")).into()),
        }
    }

    /// Checks a survey that has been left to end, and makes room for the next. Gives their count, which is one.
    fn concluded(&self, child: Child) -> Outcome<u64> {
        let answer = self.answer(child)?;
        number(&answer, "/capacity/low")?;
        let stages = answer["stages"].as_array().ok_or("no stages")?;
        if let Some(stage) = stages.iter().find(|stage| stage["status"] != "done") {
            return Err(format!("a stage is not done: {stage}").into());
        } else if answer["trials"] != self.read("run/trials.jsonl").lines().count() {
            return Err("the answer is not of the stored trials".into());
        } else if !self.read("run/report.html").contains("</html>") {
            return Err("the report is not whole".into());
        }
        self.is_clean()?;
        fs::remove_dir_all(self.path("run"))?;
        Ok(1)
    }

    fn is_clean(&self) -> Outcome<()> {
        until("no process is left", GLANCE, || Ok(self.processes().is_empty()))?;
        let left = ["tmp/*", "run/**/*.part"].map(|pattern| glob::glob(&self.path(pattern).to_string_lossy()));
        left.into_iter()
            .flatten()
            .flatten()
            .flatten()
            .next()
            .map_or(Ok(()), |file| Err(format!("{file:?} is left").into()))
    }
}

impl Drop for Yard {
    /// A benchmark that fails leaves no load running.
    fn drop(&mut self) {
        self.processes().iter().for_each(|process| signal(process.pid, Signal::KILL));
    }
}

/// The command of corewise that a process runs. A keeper is a fork of its agent, with the same command line.
fn role(process: &Process) -> String {
    let command = |process: &Process| process.cmdline().ok()?.into_iter().nth(1);
    let parent = process.stat().and_then(|stat| Process::new(stat.ppid)).ok().and_then(|parent| command(&parent));
    if parent == command(process) { "keeper".to_owned() } else { command(process).unwrap_or_default() }
}

/// It may have ended already.
fn signal(pid: i32, signal: Signal) {
    _ = Pid::from_raw(pid).map(|pid| kill_process(pid, signal));
}

fn setting(name: &str, usual: u64) -> Outcome<u64> {
    std::env::var(name).map_or(Ok(usual), |text| text.parse().map_err(|error| format!("{name}: {error}").into()))
}
