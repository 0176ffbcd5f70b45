//! One core for a server and one for a generator, and the means to run and measure programs on them.

use std::process::{Command, Stdio};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use corewise_host::{PlacementRequest, Topology, process};
use corewise_model::cpus::CpuList;
use corewise_model::settings::Settings;
use corewise_stack::{Preset, RunningStack, Stack};
use procfs::process::Process;
use serde_json::Value;
use tempfile::TempDir;

pub type BenchResult<T> = Result<T, Box<dyn std::error::Error>>;

pub const BUILT: &str = env!("CARGO_BIN_EXE_corewise");
/// The binary that is measured, which may be that of the packages.
pub const COREWISE: &str = match option_env!("COREWISE_BINARY") {
    Some(path) => path,
    None => BUILT,
};
pub const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples");

const TIMEOUT: Duration = Duration::from_secs(90);

pub struct Harness {
    pub server_cpu: usize,
    pub generator_cpu: usize,
    pub folder: TempDir,
}

/// The output and the resource use of a program that has run to its end, with all its children.
pub struct Usage {
    pub output: String,
    pub cpu: Duration,
}

/// The most memory that a program and its children have held.
#[derive(Default)]
pub struct PeakMemory {
    /// The sum of each process's peak, in which a page that they share counts for each.
    pub resident_mib: f64,
    /// The same with such a page counted once.
    pub memory_mib: f64,
}

impl Harness {
    pub fn new() -> BenchResult<Self> {
        let request = PlacementRequest { cores: Some(1), threads: Some(1), ..PlacementRequest::default() };
        let plan = corewise_host::plan(&Topology::of_this_host()?, &request)?;
        if !plan.shared.is_empty() {
            return Err("the benchmarks need two cores".into());
        }
        let folder = TempDir::new()?;
        corewise_workload::site::Site::default().write(&folder.path().join("site"), &false.into())?;
        Ok(Self { server_cpu: plan.server[0], generator_cpu: plan.loops[0], folder })
    }

    /// A stack with its tuned preset, on the server's core.
    pub fn start(&self, stack: &str, settings: &[(&str, &str)]) -> BenchResult<RunningStack> {
        let settings: Settings = settings.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let cpus = CpuList::from_iter([self.server_cpu]);
        let description = Stack::find(stack)?.resolve_on_cpus(&settings, Preset::Tuned, &cpus)?;
        let (scratch, site) = (self.folder.path(), self.folder.path().join("site"));
        let started = corewise_stack::start(&description, scratch, &site, &AtomicBool::new(false));
        Ok(started.map_err(|failure| format!("{}\n{}", failure.message, failure.output))?)
    }

    /// One of the profiles in `stacks/` beside this file.
    pub fn start_own(&self, name: &str, settings: &[(&str, &str)]) -> BenchResult<RunningStack> {
        self.start(&format!("{}/benches/peers/stacks/{name}", env!("CARGO_MANIFEST_DIR")), settings)
    }

    /// Runs a command line on the generator's core.
    pub fn run_measured(&self, line: &str) -> BenchResult<Usage> {
        self.run_watched(line, |_| ())
    }

    /// `watch` gets its process id five times a second.
    fn run_watched(&self, line: &str, mut watch: impl FnMut(i32)) -> BenchResult<Usage> {
        let children_cpu = || -> BenchResult<Duration> {
            let stat = Process::myself()?.stat()?;
            Ok(Duration::from_secs_f64((stat.cutime + stat.cstime) as f64 / procfs::ticks_per_second() as f64))
        };
        let (before, log) = (children_cpu()?, self.folder.path().join("output"));
        let mut command = Command::new("taskset");
        command
            .args(["-c", &self.generator_cpu.to_string()])
            .args(shell_words::split(line)?)
            .current_dir(self.folder.path());
        let mut child = command.stdout(std::fs::File::create(&log)?).stderr(Stdio::null()).spawn()?;
        let began = Instant::now();
        while child.try_wait()?.is_none() {
            if began.elapsed() > TIMEOUT {
                child.kill()?;
                return Err(format!("{line} does not end").into());
            }
            watch(child.id().cast_signed());
            std::thread::sleep(Duration::from_millis(200));
        }
        let output = std::fs::read_to_string(log)?;
        if output.is_empty() {
            return Err(format!("no output from {line}; try: scripts/install-packages nginx wrk nghttp2-client").into());
        }
        Ok(Usage { output, cpu: children_cpu()? - before })
    }

    pub fn corewise(&self, arguments: &str) -> BenchResult<(Value, Usage)> {
        let usage = self.run_measured(&self.corewise_line(arguments))?;
        Ok((serde_json::from_str(&usage.output)?, usage))
    }

    /// Reading the memory takes milliseconds from one of the two cores, so this is not for measuring lag or speed.
    pub fn corewise_memory(&self, arguments: &str) -> BenchResult<(Value, PeakMemory)> {
        let mut peak = PeakMemory::default();
        let usage = self.run_watched(&self.corewise_line(arguments), |pid| {
            let each: Vec<_> = process::tree(&[pid]).into_iter().filter_map(memory).collect();
            peak.resident_mib = peak.resident_mib.max(each.iter().map(|(peak, _)| peak).sum());
            peak.memory_mib = peak.memory_mib.max(each.iter().map(|(peak, of_others)| peak - of_others).sum());
        })?;
        Ok((serde_json::from_str(&usage.output)?, peak))
    }

    fn corewise_line(&self, arguments: &str) -> String {
        // Within its one CPU it cannot tell that the server is elsewhere.
        let apart = format!("--server-cpus {} --generator-cpus {}", self.server_cpu, self.generator_cpu);
        format!("{} {arguments} {apart} --json", shell_words::quote(COREWISE))
    }

    /// The result and the exit code of a command that has the whole machine.
    pub fn corewise_unpinned(&self, arguments: &[&str]) -> BenchResult<(Value, Option<i32>)> {
        let mut command = Command::new(COREWISE);
        let output =
            command.args(arguments).arg("--json").current_dir(self.folder.path()).stderr(Stdio::null()).output()?;
        Ok((serde_json::from_slice(&output.stdout)?, output.status.code()))
    }
}

/// A process's peak, and how much of what it holds is other processes' share of common pages, in MiB.
fn memory(pid: i32) -> Option<(f64, f64)> {
    let process = Process::new(pid).ok()?;
    let bytes = process.smaps_rollup().ok()?.memory_map_rollup.0.pop()?.extension.map;
    let of_others = bytes.get("Rss")?.saturating_sub(*bytes.get("Pss")?);
    Some((process.status().ok()?.vmhwm? as f64 / 1024.0, of_others as f64 / f64::from(1 << 20)))
}

/// The number at a path such as `/requests/ok`.
pub fn number(json: &Value, path: &str) -> BenchResult<f64> {
    Ok(json.pointer(path).and_then(Value::as_f64).ok_or_else(|| format!("no {path} in {json:#}"))?)
}

/// How far the interval at a path extends from its estimate on average, as a share of that. Infinite if it is a bound.
pub fn half_width(json: &Value, path: &str) -> f64 {
    let at = |key| number(json, &format!("{path}/{key}")).ok();
    let width = || Some((at("high")? - at("low")?) / 2.0 / at("estimate")?);
    width().unwrap_or(f64::INFINITY)
}

/// The interval at a path, as text.
pub fn interval(json: &Value, path: &str) -> String {
    let [estimate, low, high] =
        ["estimate", "low", "high"].map(|key| number(json, &format!("{path}/{key}")).unwrap_or(f64::NAN));
    format!("{estimate:.3} ({low:.3}-{high:.3})")
}

/// Prints the median of some half-widths against its target.
pub fn print_half_width(what: &str, widths: Vec<f64>, target: f64) {
    let width = median(widths);
    println!(
        "{what}: median half-width {:.1}%, target {}%: {}",
        100.0 * width,
        100.0 * target,
        met_or_missed(width <= target)
    );
}

/// How often a search is repeated: `$RUNS` times, or ten.
pub fn runs() -> BenchResult<u64> {
    runs_or(10).map(|runs| runs as u64)
}

pub fn runs_or(usual: usize) -> BenchResult<usize> {
    Ok(std::env::var("RUNS").map_or(Ok(usual), |runs| runs.parse())?)
}

pub fn is_installed(peer: &str) -> bool {
    Command::new(peer).arg("--version").output().is_ok()
}

/// The report of one thread of wrk, if every response was ok.
pub fn wrk(harness: &Harness, arguments: &str) -> BenchResult<String> {
    let report = harness.run_measured(&format!("wrk -t 1 {arguments}"))?.output;
    wrk_responses(&report).map(|_| report)
}

/// The number just before `words` in a peer's output.
pub fn number_before(output: &str, words: &str) -> BenchResult<f64> {
    let before = output.split_once(words).ok_or_else(|| format!("no '{words}' in:\n{output}"))?.0;
    Ok(before.split_whitespace().next_back().unwrap_or_default().parse()?)
}

/// The responses in wrk's report, if all were ok.
pub fn wrk_responses(report: &str) -> BenchResult<f64> {
    if report.contains("Non-2xx") || report.contains("Socket errors") {
        return Err(format!("not every response was ok:\n{report}").into());
    }
    number_before(report, "requests in")
}

/// Waits until a condition holds, and returns how long that took.
pub fn wait_until(what: &str, pause: Duration, mut holds: impl FnMut() -> BenchResult<bool>) -> BenchResult<Duration> {
    let began = Instant::now();
    while !holds()? {
        if began.elapsed() > TIMEOUT {
            return Err(format!("gave up waiting until {what}").into());
        }
        std::thread::sleep(pause);
    }
    Ok(began.elapsed())
}

/// So many rounds, each of which measures every contender. Each round begins with another, so that drift favours none.
pub fn rounds<R, T>(
    count: usize,
    contenders: &[R],
    measure: impl Fn(&R) -> BenchResult<T>,
) -> BenchResult<Vec<Vec<T>>> {
    let round = |round| {
        let first = round % contenders.len();
        let mut readings =
            contenders[first..].iter().chain(&contenders[..first]).map(&measure).collect::<BenchResult<Vec<_>>>()?;
        readings.rotate_right(first);
        Ok(readings)
    };
    (0..count).map(round).collect()
}

/// The median of the rounds' ratios, and its text with their range.
pub fn summary(ratios: impl Iterator<Item = f64> + Clone) -> (f64, String) {
    let (least, most) = (ratios.clone().fold(f64::MAX, f64::min), ratios.clone().fold(0.0, f64::max));
    let ratio = median(ratios);
    (ratio, format!("{ratio:.2}x ({least:.2}-{most:.2})"))
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    corewise_stats::paired::median(values.into_iter().collect()).unwrap_or(f64::NAN)
}

pub fn met_or_missed(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}
