//! A trial's telemetry as charts over time, with a table of its busiest workers.

use corewise_model::measurement::{Measurement, Reading};
use corewise_model::telemetry::{self, Cpu, Telemetry, Tier, Worker};
use corewise_model::units::{Share, readable_number};
use serde::Serialize;

use crate::html::axis::{Axis, number};
use crate::html::chart::{Chart, Look, Point, Section, Series};
use crate::summary::list;

/// As many as there are looks for lines.
const MOST_LINES: usize = 8;
const MOST_WORKERS: usize = 12;

struct Line<'a> {
    name: String,
    times: &'a [f32],
    values: Vec<f64>,
}

#[derive(Serialize)]
struct Workers {
    headings: [&'static str; 8],
    rows: Vec<[String; 8]>,
}

/// None without telemetry. `trial` says which one it is.
pub fn over_time(measured: &Measurement, trial: &str) -> Option<Section> {
    let telemetry = measured.telemetry.first()?;
    let mut missing = Vec::new();
    let tiers = telemetry.tiers.iter().filter_map(|(name, tier)| Some((name, read(name, tier, &mut missing)?)));
    let tiers: Vec<_> = tiers.collect();
    let mut charts = tier_charts(&tiers, &mut missing);
    charts.extend(host_charts(measured, telemetry, &mut missing));
    let charts = charts.into_iter().filter_map(|(title, lines)| chart(title, lines, measured)).collect();
    let mut note = format!("Recording took {} of a CPU. What stayed at zero is not drawn.", telemetry.cost);
    note.extend(missing);
    let section = Section::new(format!("Telemetry of {trial}"), note, charts);
    Some(if tiers.is_empty() { section } else { section.with_figure("workers.html", &workers(&tiers)) })
}

fn read<'a, T>(what: &str, reading: &'a Reading<T>, missing: &mut Vec<String>) -> Option<&'a T> {
    match reading {
        Reading::Value(value) => return Some(value),
        Reading::Unavailable(reason) => missing.push(format!(" Unavailable, {what}: {reason}.")),
    }
    None
}

fn line<'a>(name: impl ToString, times: &'a [f32], series: &telemetry::Series, unit: f64) -> Line<'a> {
    Line { name: name.to_string(), times, values: series.points.iter().map(|&value| f64::from(value) * unit).collect() }
}

fn tier_charts<'a>(tiers: &[(&String, &'a Tier)], missing: &mut Vec<String>) -> Vec<(&'static str, Vec<Line<'a>>)> {
    let each = |series: fn(&Tier) -> &telemetry::Series, unit| {
        tiers.iter().map(|&(name, tier)| line(name, &tier.times, series(tier), unit)).collect()
    };
    let throttled = tiers.iter().filter_map(|&(name, tier)| {
        let throttling = read("throttling", &tier.throttling, missing)?.as_ref()?;
        Some(line(name, &tier.times, &throttling.throttled, 100.0))
    });
    vec![
        ("CPUs used by each tier", each(|tier| &tier.cpu, 1.0)),
        ("Threads waiting for a CPU", each(|tier| &tier.run_queue, 1.0)),
        ("Context switches a second", each(|tier| &tier.switches, 1.0)),
        ("Resident memory (MB)", each(|tier| &tier.memory, 1e-6)),
        ("Throttled periods (%)", throttled.collect()),
    ]
}

fn host_charts<'a>(
    measured: &Measurement,
    telemetry: &'a Telemetry,
    missing: &mut Vec<String>,
) -> Vec<(&'static str, Vec<Line<'a>>)> {
    let line = |name: String, series: &telemetry::Series| line(name, &telemetry.times, series, 1.0);
    let cpus = read("CPUs", &telemetry.cpus, missing).map_or(&[][..], Vec::as_slice);
    // The sum of some series, in per cent of so many CPUs.
    let percent = |name: String, parts: Vec<&telemetry::Series>, cpus: usize| {
        let at = |index| parts.iter().filter_map(|part| part.points.get(index)).sum::<f32>();
        let values = (0..telemetry.times.len()).map(|index| Share::of(100.0 * f64::from(at(index)), cpus as f64).0);
        Line { name, times: &telemetry.times, values: values.collect() }
    };
    let server = measured.server_cpus();
    let own: Vec<_> = cpus.iter().filter(|cpu| server.is_empty() || server.contains(&cpu.id)).collect();
    let kinds = ["user", "system", "softirq", "iowait", "steal"]
        .into_iter()
        .enumerate()
        .map(|(kind, name)| percent(name.to_owned(), own.iter().map(|cpu| kinds(cpu)[kind]).collect(), own.len()));
    let busy = cpus.iter().map(|cpu| percent(format!("CPU {}", cpu.id), self::kinds(cpu)[..3].into(), 1));
    let queues = read("interrupts", &telemetry.queues, missing).into_iter().flatten().map(|queue| {
        line(format!("{} queue {}, IRQ {} on CPU {}", queue.nic, queue.queue, queue.irq, queue.cpu), &queue.interrupts)
    });
    let nics = read("NICs", &telemetry.nics, missing).into_iter().flatten().flat_map(|nic| {
        [line(format!("{} in", nic.name), &nic.received), line(format!("{} out", nic.name), &nic.sent)]
    });
    let disks = read("disks", &telemetry.disks, missing).into_iter().flatten().flat_map(|disk| {
        [line(format!("{} read", disk.name), &disk.read), line(format!("{} written", disk.name), &disk.written)]
    });
    let tcp = read("TCP", &telemetry.tcp, missing);
    let trouble = tcp.iter().flat_map(|tcp| {
        [line("listen overflows".to_owned(), &tcp.listen_overflows), line("retransmits".to_owned(), &tcp.retransmits)]
    });
    vec![
        (if server.is_empty() { "The host's CPUs (%)" } else { "The server's CPUs (%)" }, kinds.collect()),
        ("The busiest CPUs (%)", busy.collect()),
        ("Interrupts a second", queues.collect()),
        ("Network (Mb/s)", nics.collect()),
        ("Disks (MB/s)", disks.collect()),
        ("TCP events a second", trouble.collect()),
        ("Sockets in TIME_WAIT", tcp.iter().map(|tcp| line("sockets".to_owned(), &tcp.time_wait)).collect()),
    ]
}

fn kinds(cpu: &Cpu) -> [&telemetry::Series; 5] {
    [&cpu.user, &cpu.system, &cpu.softirq, &cpu.iowait, &cpu.steal]
}

/// The highest lines, each value level across its period.
fn chart(title: &str, mut lines: Vec<Line>, measured: &Measurement) -> Option<Chart> {
    let height = |line: &Line| line.values.iter().sum::<f64>();
    lines.retain(|line| height(line) > 0.0);
    lines.sort_by(|one, other| height(other).total_cmp(&height(one)));
    lines.truncate(MOST_LINES);
    let length = measured.duration.as_secs_f64();
    let series = |(index, line): (usize, &Line)| {
        let starts = [0.0].iter().chain(line.times);
        let points = starts.zip(line.times).zip(&line.values).flat_map(|((&start, &end), &y)| {
            let hover = format!("{}: {}", line.name, readable_number(y));
            [start, end].map(|x| Point { x: f64::from(x).min(length), y, hover: hover.clone() })
        });
        Series { name: line.name.clone(), look: Look::nth(index), runs: vec![points.collect()] }
    };
    let x = Axis::linear("Time into the trial (s)", [0.0, length], number);
    let y = Axis::linear("", lines.iter().flat_map(|line| line.values.iter().copied()).chain([0.0]), number);
    (!lines.is_empty()).then(|| Chart::on_axes(title.to_owned(), x, y, lines.iter().enumerate().map(series).collect()))
}

fn workers(tiers: &[(&String, &Tier)]) -> Workers {
    let row = |tier: &String, worker: &Worker| {
        let megabytes = |bytes: u64| format!("{} MB", readable_number(bytes as f64 / 1e6));
        let nodes = match &worker.node_pages {
            Reading::Value(pages) => {
                list(pages.iter().map(|(node, pages)| format!("{node}: {}", megabytes(pages.saturating_mul(4096)))))
            }
            Reading::Unavailable(_) => "unavailable".to_owned(),
        };
        let [cpu, waiting] = [worker.cpu, worker.run_queue].map(|share| share.to_string());
        let (name, thread) = (worker.name.clone(), worker.thread.to_string());
        [name, tier.clone(), thread, cpu, waiting, readable_number(worker.switches), megabytes(worker.memory), nodes]
    };
    let rows = tiers
        .iter()
        .flat_map(|&(name, tier)| tier.workers.iter().take(MOST_WORKERS).map(move |worker| row(name, worker)));
    Workers {
        headings: [
            "Worker",
            "Tier",
            "Thread",
            "CPU",
            "Waiting for a CPU",
            "Switches/s",
            "Process's memory",
            "By NUMA node",
        ],
        rows: rows.collect(),
    }
}
