//! Checks that the CPUs are idle and run at a steady speed.

use corewise_model::cpus::CpuList;
use corewise_model::units::{Share, counted};

use super::context::CheckOutcome::{self, Pass, Warning};
use super::context::{CheckContext, warn_if};
use crate::files::{self, STEAL};

const CPU_FOLDER: &str = "sys/devices/system/cpu";

/// Columns of /proc/stat: user, nice, system, and both kinds of interrupt.
const BUSY_COLUMNS: [usize; 5] = [0, 1, 2, 5, 6];

/// Background housekeeping stays under this share of a CPU.
const MAX_BUSY_SHARE: f64 = 0.1;
/// More steal time than this shows in the 99th percentile.
const MAX_STEAL_SHARE: f64 = 0.01;
/// An idle state's exit latency matters from here on: it is about the whole latency of a static request.
const MAX_WAKE_MICROS: u32 = 100;

pub(super) fn cores(host: &CheckContext) -> Option<CheckOutcome> {
    let count = host.topology.usable_cores().count();
    warn_if(
        count < 2,
        format!("corewise may use {count} of {}", counted(host.topology.cores.len() as f64, "core")),
        "so a server here has to share its core with the generator",
        "Allow more cores, or send the load from another machine.",
    )
}

/// The share of each allowed CPU's time that went to these columns during the pause.
fn shares(host: &CheckContext, columns: &[usize]) -> Option<Vec<(usize, f64)>> {
    let [before, after] = &host.ticks;
    let share = |&cpu: &usize| {
        let pairs = after.get(&cpu)?.iter().zip(before.get(&cpu)?).take(STEAL + 1);
        let spent: Vec<_> = pairs.map(|(after, before)| after.saturating_sub(*before)).collect();
        let part = columns.iter().map(|&column| spent.get(column)).sum::<Option<u64>>()?;
        Some(spent.iter().sum::<u64>()).filter(|&whole| whole > 0).map(|whole| (cpu, part as f64 / whole as f64))
    };
    host.topology.allowed.iter().map(share).collect::<Option<Vec<_>>>().filter(|shares| !shares.is_empty())
}

pub(super) fn busy(host: &CheckContext) -> Option<CheckOutcome> {
    let shares = shares(host, &BUSY_COLUMNS)?;
    let max = Share(shares.iter().map(|(_, share)| *share).fold(0.0, f64::max));
    let busy: CpuList = shares.iter().filter(|(_, share)| *share > MAX_BUSY_SHARE).map(|(cpu, _)| *cpu).collect();
    Some(if busy.is_empty() {
        Pass(format!("No CPU is more than {max} busy."))
    } else {
        Warning(
            format!("Other work keeps CPU {busy} up to {max} busy, which lowers a capacity and lengthens the tail."),
            "Stop that work, or keep off those CPUs with --server-cpus and --generator-cpus.",
        )
    })
}

pub(super) fn steal(host: &CheckContext) -> Option<CheckOutcome> {
    let shares = shares(host, &[STEAL])?;
    let mean = shares.iter().map(|(_, share)| share).sum::<f64>() / shares.len() as f64;
    warn_if(
        mean > MAX_STEAL_SHARE,
        format!("Steal time is {}", Share(mean)),
        "so the hypervisor's pauses will show as the server's latency",
        "Use a machine with dedicated cores.",
    )
}

pub(super) fn governor(host: &CheckContext) -> Option<CheckOutcome> {
    let of =
        |&cpu: &usize| Some((cpu, host.value::<String>(&format!("{CPU_FOLDER}/cpu{cpu}/cpufreq/scaling_governor"))?));
    let governors: Vec<_> = host.topology.allowed.iter().filter_map(of).collect();
    let (_, name) = governors.iter().find(|(_, name)| name != "performance").or(governors.first())?;
    let cpus: CpuList = governors.iter().filter(|(_, other)| other == name).map(|(cpu, _)| *cpu).collect();
    warn_if(
        name != "performance",
        format!("CPU {cpus} has the {name} governor"),
        "so its speed follows the load, and light loads look slow",
        "Run: cpupower frequency-set -g performance",
    )
}

pub(super) fn turbo(host: &CheckContext) -> Option<CheckOutcome> {
    let switch = |file| host.value::<u8>(&format!("{CPU_FOLDER}/{file}"));
    let (is_on, remedy) = match (switch("intel_pstate/no_turbo"), switch("cpufreq/boost")) {
        (Some(off), _) => {
            (off == 0, "To compare core counts, write 1 to /sys/devices/system/cpu/intel_pstate/no_turbo.")
        }
        (None, on) => (on? != 0, "To compare core counts, write 0 to /sys/devices/system/cpu/cpufreq/boost."),
    };
    let finding = format!("Turbo is {}", if is_on { "on" } else { "off" });
    warn_if(is_on, finding, "so few cores run faster than many, and speedups come out low", remedy)
}

pub(super) fn idle_states(host: &CheckContext) -> Option<CheckOutcome> {
    let folder = host.path(&format!("{CPU_FOLDER}/cpu{}/cpuidle", host.topology.allowed.first()?));
    let states = files::names(&folder).into_iter().map(|state| folder.join(state));
    let enabled = states.filter(|state| files::value(state.join("disable")) != Some(1));
    let slowest: u32 = enabled.filter_map(|state| files::value(state.join("latency"))).max()?;
    warn_if(
        slowest > MAX_WAKE_MICROS,
        format!("An idle CPU takes up to {slowest} us to wake"),
        "which adds to the latency at light load",
        "If your servers run without deep idle states, do the same here: cpupower idle-set -D 100",
    )
}

pub(super) fn isolated(host: &CheckContext) -> Option<CheckOutcome> {
    let isolated = host.value::<CpuList>(&format!("{CPU_FOLDER}/isolated"))?.common(&host.topology.allowed);
    Some(if isolated.is_empty() {
        Pass("No allowed CPU is isolated.".to_owned())
    } else {
        Warning(
            format!("CPU {isolated} is isolated, so the scheduler does not spread workers over it."),
            "Give each worker its core with --set placement.pin=core.",
        )
    })
}

pub(super) fn clock_source(host: &CheckContext) -> Option<CheckOutcome> {
    let source: String = host.value("sys/devices/system/clocksource/clocksource0/current_clocksource")?;
    warn_if(
        ["hpet", "acpi_pm", "jiffies", "refined-jiffies"].contains(&source.as_str()),
        format!("The clock source is {source}"),
        "which is slow or coarse, and servers read it for every request",
        "Write tsc to /sys/devices/system/clocksource/clocksource0/current_clocksource, if the kernel offers it.",
    )
}
