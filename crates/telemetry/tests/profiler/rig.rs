//! Builds and runs subject.c, and attaches instruments to it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use corewise_host::TierProcesses;
use corewise_model::doubts::Doubt;
use corewise_model::measurement::Measurement;
use corewise_model::profile::CpuProfile;
use corewise_model::reading::Reading;
use corewise_model::trial::Instrument;
use corewise_model::waiting::WaitSamples;
use corewise_telemetry::profiler::AttachedInstrument;
use rustix::process::{Pid, Signal, Uid, kill_process_group};
use tempfile::TempDir;

pub const BUILD: &str =
    "cc -O1 -fomit-frame-pointer -fno-toplevel-reorder -rdynamic -pthread -Wl,--build-id -o subject subject.c";

pub struct Subject {
    pub folder: TempDir,
    pub watch: TierProcesses,
    pub process: Child,
    output: BufReader<ChildStdout>,
}

impl Subject {
    /// Runs a shell script beside subject.c, until it writes a line.
    pub fn start(tier: &str, script: &str) -> Self {
        let folder = TempDir::new().unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        fs::write(folder.path().join("subject.c"), include_str!("subject.c")).unwrap();
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(folder.path()).process_group(0);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        let watch = TierProcesses::processes(tier, &[process.id().cast_signed()]).unwrap();
        let mut subject = Self { folder, watch, process, output };
        subject.read_line();
        subject
    }

    pub fn doing(work: &str) -> Self {
        Self::start("app", &format!("{BUILD}; exec ./subject {work}"))
    }

    fn read_line(&mut self) {
        assert!(self.output.read_line(&mut String::new()).unwrap() > 0, "the subject has ended");
    }

    pub fn ask(&mut self) {
        self.process.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
        self.read_line();
    }

    /// Waits until it has used `seconds` of CPU time after `begin`, and returns the time that it actually used.
    pub fn work_for(&mut self, seconds: f64, begin: impl FnOnce(&mut Self)) -> f64 {
        let (first, began) = (self.watch.sample(), Instant::now());
        begin(self);
        loop {
            std::thread::sleep(Duration::from_millis(50));
            let (elapsed, tier) = (began.elapsed(), self.watch.sample().since(&first));
            let used = tier.cpu.value().unwrap_or_default().0 * tier.cpus.len() as f64 * elapsed.as_secs_f64();
            assert!(elapsed < Duration::from_secs(60), "the subject does not work");
            if used >= seconds {
                return used;
            }
        }
    }

    pub fn profile(&mut self, seconds: f64) -> Profiled {
        self.profile_after(seconds, |_| {})
    }

    pub fn profile_after(&mut self, seconds: f64, begin: impl FnOnce(&mut Self)) -> Profiled {
        let (tiers, mut cpu_seconds) = ([self.watch.clone()], 0.0);
        let (measured, doubts) = observe(&Instrument::Profiler, &tiers, || cpu_seconds = self.work_for(seconds, begin));
        let Some(Reading::Value(profile)) = measured.profile else { panic!("{doubts:?}") };
        Profiled { profile, waits: measured.waits, doubts, cpu_seconds }
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.process), Signal::KILL);
        self.process.wait().unwrap();
    }
}

pub fn observe(instrument: &Instrument, tiers: &[TierProcesses], interval: impl FnOnce()) -> (Measurement, Vec<Doubt>) {
    let (mut attached, mut measured) = (AttachedInstrument::new(instrument, tiers), Measurement::default());
    attached.start();
    interval();
    attached.stop();
    let doubts = attached.finish(&mut measured);
    (measured, doubts)
}

/// Runs a test as nobody, on a thread whose children inherit that user.
pub fn as_nobody<T: Send>(test: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| {
            rustix::thread::set_thread_uid(Uid::from_raw(65534)).unwrap();
            test()
        });
        thread.join().unwrap()
    })
}

#[derive(Debug)]
pub struct Profiled {
    pub profile: CpuProfile,
    pub waits: Vec<WaitSamples>,
    pub doubts: Vec<Doubt>,
    pub cpu_seconds: f64,
}

impl Profiled {
    /// The share of the samples whose folded line has these words.
    pub fn share(&self, words: &str) -> f64 {
        let folded = self.profile.folded();
        let lines = folded.lines().filter(|line| line.contains(words));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>()
            / self.profile.samples() as f64
    }

    #[track_caller]
    pub fn has(&self, words: &str, shares: std::ops::RangeInclusive<f64>) -> &Self {
        assert!(shares.contains(&self.share(words)), "{words:?} has {}:\n{}", self.share(words), self.profile.folded());
        self
    }

    #[track_caller]
    pub fn doubt(&self, code: &str) -> &str {
        &self
            .doubts
            .iter()
            .find(|doubt| doubt.code.as_str() == code)
            .unwrap_or_else(|| panic!("{:?}", self.doubts))
            .message
    }
}
