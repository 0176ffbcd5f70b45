//! A trial's telemetry as charts over time, with a table of its busiest workers.

use corewise_model::measurement::Measurement;
use corewise_model::reading::Reading;
use corewise_model::telemetry::{CpuSeries, Telemetry, TierSeries, TimeSeries};
use corewise_model::units::{Share, readable_number};

use super::axis::{Axis, number};
use super::chart::{Chart, ChartPoint, ChartSeries, LINE_STYLES, Section, SeriesStyle};
use super::workers;
use crate::format::list;

struct TelemetryLine<'a> {
    name: String,
    times: &'a [f32],
    values: Vec<f64>,
}

/// The title and the lines of each chart.
type Plots<'a> = Vec<(String, Vec<TelemetryLine<'a>>)>;

/// None if the trial has no telemetry. `trial` names it in the heading.
pub fn over_time(measured: &Measurement, trial: &str) -> Option<Section> {
    measured.telemetry.first()?;
    let (mut missing, mut tiers) = (Vec::new(), Vec::new());
    for telemetry in &measured.telemetry {
        for (name, tier) in &telemetry.tiers {
            let name = name.clone() + &measured.on_host(&telemetry.host);
            tiers.extend(read(&name, tier, &mut missing).map(|tier| (name, tier)));
        }
    }
    let mut plots = tier_charts(&tiers, &mut missing);
    plots.extend(measured.telemetry.iter().map(|telemetry| cpu_time_by_mode(measured, telemetry)));
    // Hosts share these charts, or a large cluster's would run to hundreds.
    for (title, lines) in measured.telemetry.iter().flat_map(|host| host_charts(measured, host, &mut missing)) {
        match plots.iter_mut().find(|(other, _)| *other == title) {
            Some((_, others)) => others.extend(lines),
            None => plots.push((title, lines)),
        }
    }
    let charts = plots.into_iter().filter_map(|(title, lines)| chart(title, lines, measured)).collect();
    let costs = measured.telemetry.iter().map(|it| format!("{} of a CPU{}", it.cost, measured.on_host(&it.host)));
    let mut note = format!("Collecting this took {}. Series that stayed at zero are not drawn.", list(costs));
    note.extend(missing);
    let section = Section { is_telemetry: true, ..Section::new(format!("Telemetry of {trial}"), note, charts) };
    let workers = workers::table(&tiers, measured.duration);
    Some(if tiers.is_empty() { section } else { section.with_figure("workers.html", &workers) })
}

fn read<'a, T>(what: &str, reading: &'a Reading<T>, missing: &mut Vec<String>) -> Option<&'a T> {
    match reading {
        Reading::Value(value) => return Some(value),
        Reading::Unavailable(reason) => missing.push(format!(" Unavailable, {what}: {reason}.")),
    }
    None
}

fn line<'a>(name: impl ToString, times: &'a [f32], series: &TimeSeries, unit: f64) -> TelemetryLine<'a> {
    let values = series.points.iter().map(|&value| f64::from(value) * unit).collect();
    TelemetryLine { name: name.to_string(), times, values }
}

fn tier_charts<'a>(tiers: &[(String, &'a TierSeries)], missing: &mut Vec<String>) -> Plots<'a> {
    let each = |series: fn(&TierSeries) -> &TimeSeries, unit| {
        tiers.iter().map(|&(ref name, tier)| line(name, &tier.times, series(tier), unit)).collect()
    };
    let throttled = tiers.iter().filter_map(|&(ref name, tier)| {
        let throttling = read(&format!("throttling of {name}"), &tier.throttling, missing)?.as_ref()?;
        Some(line(name, &tier.times, &throttling.throttled, 100.0))
    });
    titled([
        ("CPUs used by each tier", each(|tier| &tier.cpu, 1.0)),
        ("Threads waiting for a CPU", each(|tier| &tier.run_queue, 1.0)),
        ("Context switches per second", each(|tier| &tier.switches, 1.0)),
        ("Resident memory (MB)", each(|tier| &tier.memory, 1e-6)),
        ("Throttled periods (%)", throttled.collect()),
    ])
}

/// The CPU time in each mode on one host: of the server's CPUs, or of all CPUs if no tier is known to be there.
fn cpu_time_by_mode<'a>(measured: &Measurement, telemetry: &'a Telemetry) -> (String, Vec<TelemetryLine<'a>>) {
    let (server, on) = (measured.server_cpus_on(&telemetry.host), measured.on_host(&telemetry.host));
    // `host_charts` reports it if the CPUs are unavailable.
    let all = read("CPUs", &telemetry.cpus, &mut Vec::new()).into_iter().flatten();
    let own: Vec<_> = all.filter(|cpu| server.is_empty() || server.contains(&cpu.id)).collect();
    let line = |(mode, name): (usize, &str)| {
        percent(name.to_owned(), telemetry, &Vec::from_iter(own.iter().map(|cpu| cpu_modes(cpu)[mode])), own.len())
    };
    let lines = ["user", "system", "softirq", "iowait", "steal"].into_iter().enumerate().map(line).collect();
    (format!("The {} CPUs{on} (%)", if server.is_empty() { "host's" } else { "server's" }), lines)
}

fn host_charts<'a>(measured: &Measurement, telemetry: &'a Telemetry, missing: &mut Vec<String>) -> Plots<'a> {
    let on = measured.on_host(&telemetry.host);
    let placed = |name: &str| format!("{name}{on}");
    let line = |name: &str, series: &TimeSeries| line(placed(name), &telemetry.times, series, 1.0);
    let cpus = read(&placed("CPUs"), &telemetry.cpus, missing).into_iter().flatten();
    let busy = cpus.map(|cpu| percent(format!("CPU {}{on}", cpu.id), telemetry, &cpu_modes(cpu)[..3], 1));
    let queues = read(&placed("interrupts"), &telemetry.queues, missing).into_iter().flatten().map(|queue| {
        line(&format!("{} queue {}, IRQ {} on CPU {}", queue.nic, queue.queue, queue.irq, queue.cpu), &queue.interrupts)
    });
    let nics = read(&placed("NICs"), &telemetry.nics, missing).into_iter().flatten().flat_map(|nic| {
        [line(&format!("{} in", nic.name), &nic.received), line(&format!("{} out", nic.name), &nic.sent)]
    });
    let disks = read(&placed("disks"), &telemetry.disks, missing).into_iter().flatten().flat_map(|disk| {
        [line(&format!("{} read", disk.name), &disk.read), line(&format!("{} written", disk.name), &disk.written)]
    });
    let tcp = read(&placed("TCP"), &telemetry.tcp, missing);
    let tcp_events = tcp
        .iter()
        .flat_map(|tcp| [line("listen overflows", &tcp.listen_overflows), line("retransmits", &tcp.retransmits)]);
    titled([
        ("The busiest CPUs (%)", busy.collect()),
        ("Interrupts per second", queues.collect()),
        ("The host's network (Mb/s)", nics.collect()),
        ("The host's disks (MB/s)", disks.collect()),
        ("The host's TCP events per second", tcp_events.collect()),
        ("The host's sockets in TIME_WAIT", tcp.iter().map(|tcp| line("sockets", &tcp.time_wait)).collect()),
    ])
}

fn titled<'a>(plots: impl IntoIterator<Item = (&'static str, Vec<TelemetryLine<'a>>)>) -> Plots<'a> {
    plots.into_iter().map(|(title, lines)| (title.to_owned(), lines)).collect()
}

/// The sum of the series, as a percentage of `cpus` CPUs.
fn percent<'a>(name: String, telemetry: &'a Telemetry, parts: &[&TimeSeries], cpus: usize) -> TelemetryLine<'a> {
    let at = |index| parts.iter().filter_map(|part| part.points.get(index)).sum::<f32>();
    let values = (0..telemetry.times.len()).map(|index| Share::of(100.0 * f64::from(at(index)), cpus as f64).0);
    TelemetryLine { name, times: &telemetry.times, values: values.collect() }
}

fn cpu_modes(cpu: &CpuSeries) -> [&TimeSeries; 5] {
    [&cpu.user, &cpu.system, &cpu.softirq, &cpu.iowait, &cpu.steal]
}

/// A step chart of the lines with the largest totals. None if all are zero.
fn chart(title: String, mut lines: Vec<TelemetryLine>, measured: &Measurement) -> Option<Chart> {
    let height = |line: &TelemetryLine| line.values.iter().sum::<f64>();
    lines.retain(|line| height(line) > 0.0);
    lines.sort_by(|one, other| height(other).total_cmp(&height(one)));
    lines.truncate(LINE_STYLES);
    let length = measured.duration.as_secs_f64();
    let series = |(index, line): (usize, &TelemetryLine)| {
        let starts = [0.0].iter().chain(line.times);
        let points = starts.zip(line.times).zip(&line.values).flat_map(|((&start, &end), &y)| {
            let hover = format!("{}: {}", line.name, readable_number(y));
            [start, end].map(|x| ChartPoint { x: f64::from(x).min(length), y, hover: hover.clone() })
        });
        ChartSeries::new(&line.name, SeriesStyle::nth(index), points)
    };
    let x = Axis::linear("Time into the trial (s)", [0.0, length], number);
    let y = Axis::linear("", lines.iter().flat_map(|line| line.values.iter().copied()).chain([0.0]), number);
    (!lines.is_empty()).then(|| Chart::on_axes(title, x, y, lines.iter().enumerate().map(series).collect()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Telemetry of a host with a `web` tier on one of its two CPUs, in the older format without per-thread series.
    fn host(name: &str, own: usize) -> (Value, Value) {
        let level = |mean: f64| json!({"mean": mean, "points": [mean]});
        let cpu = |id: usize| {
            let (user, zero) = (level(if id == own { 0.8 } else { 0.1 }), level(0.0));
            json!({"id": id, "user": user, "system": zero, "softirq": zero, "iowait": zero, "steal": zero})
        };
        let unavailable = json!({"unavailable": "it was not made up"});
        let worker = json!({"name": "nginx", "thread": 7, "process": 7, "cpu": 0.8, "run_queue": 0.0, "switches": 1.0,
            "memory": 4096, "node_pages": unavailable});
        let tier = json!({"times": [1.0], "cpu": level(0.8), "run_queue": level(0.0), "switches": level(1.0),
            "memory": level(4096.0), "throttling": {"value": null}, "working": 1, "states": unavailable, "workers": [worker]});
        let telemetry = json!({"host": name, "times": [1.0], "cpus": {"value": [cpu(0), cpu(1)]}, "queues": unavailable,
            "nics": unavailable, "disks": unavailable, "tcp": unavailable, "tiers": {"web": {"value": tier}}, "replicas": [], "cost": 0.002});
        (telemetry, json!({"name": "web", "host": name, "cpus": own.to_string(), "cpu": {"value": 0.8}}))
    }

    fn rendered(hosts: &[(&str, usize)]) -> Value {
        let (telemetry, tiers): (Vec<_>, Vec<_>) = hosts.iter().map(|&(name, own)| host(name, own)).unzip();
        let measured = Measurement {
            duration: corewise_model::units::Span::from_secs(1.0),
            telemetry: serde_json::from_value(telemetry.into()).unwrap(),
            tiers: serde_json::from_value(tiers.into()).unwrap(),
            ..Measurement::default()
        };
        serde_json::to_value(over_time(&measured, "it")).unwrap()
    }

    /// The hover text of the first point of each line of a chart.
    fn lines<'a>(section: &'a Value, title: &str) -> Vec<&'a str> {
        let chart = section["charts"].as_array().unwrap().iter().find(|chart| chart["title"] == title).unwrap();
        chart["series"]
            .as_array()
            .unwrap()
            .iter()
            .map(|line| line["segments"][0][0]["hover"].as_str().unwrap())
            .collect()
    }

    #[test]
    fn each_host_is_drawn_by_its_own_cpus_and_named_if_there_are_several() {
        let two = rendered(&[("a", 0), ("b", 1)]);
        assert_eq!(lines(&two, "CPUs used by each tier"), ["web on a: 0.8", "web on b: 0.8"]);
        assert_eq!(lines(&two, "The server's CPUs on a (%)"), ["user: 80"]);
        assert_eq!(lines(&two, "The server's CPUs on b (%)"), ["user: 80"]);
        assert_eq!(lines(&two, "The busiest CPUs (%)")[..2], ["CPU 0 on a: 80", "CPU 1 on b: 80"]);
        assert!(two["note"].as_str().unwrap().contains("Unavailable, disks on b"));
        assert_eq!(two["figures"][0]["data"]["rows"][1][1]["text"], "web on b");
        assert!(!rendered(&[("a", 0)]).to_string().contains(" on a"));
    }
}
