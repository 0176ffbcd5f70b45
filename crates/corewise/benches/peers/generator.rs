//! The generator's speed against wrk and h2load, and its memory. The server is one nginx worker.

use crate::rig::{Outcome, Rig, mark, median, number, number_before, rounds, summary, wrk_answers};

const ROUNDS: usize = 7;
const SECONDS: u32 = 2;

/// The same work for corewise and its peers. The first peer is the one that the target is for.
struct Race {
    name: &'static str,
    file: &'static str,
    /// The arguments of corewise, and then the command line of each peer.
    lines: &'static [&'static str],
    target: f64,
}

const KEPT_ALIVE: &[&str] = &["", "wrk -d", "h2load --h1 -D"];

pub fn speed(rig: &Rig) -> Outcome<()> {
    // h2load does not end if the server closes each connection.
    let closing = &["--new-connection", "wrk -H 'Connection: close' -d"];
    races(
        rig,
        "http",
        &[],
        &[
            Race { name: "1 KiB", file: "index.html", lines: KEPT_ALIVE, target: 1.25 },
            Race { name: "100 KiB", file: "100k.html", lines: KEPT_ALIVE, target: 2.7 },
            Race { name: "new connection", file: "index.html", lines: closing, target: 1.1 },
        ],
    )
}

pub fn protocols(rig: &Rig) -> Outcome<()> {
    races(
        rig,
        "https",
        &[("tls", "true"), ("http2", "true")],
        &[
            Race { name: "HTTPS 1 KiB", file: "index.html", lines: &["-k", "wrk -d"], target: 1.0 },
            Race { name: "HTTPS 100 KiB", file: "100k.html", lines: &["-k", "wrk -d"], target: 1.0 },
            Race { name: "HTTP/2, 1 stream", file: "index.html", lines: &["-k --http2", "h2load -D"], target: 0.8 },
            Race {
                name: "HTTP/2, 10 streams",
                file: "index.html",
                lines: &["-k --http2 --streams 10", "h2load -m 10 -D"],
                target: 0.8,
            },
        ],
    )
}

fn races(rig: &Rig, scheme: &str, settings: &[(&str, &str)], races: &[Race]) -> Outcome<()> {
    let nginx = rig.start("nginx", settings)?;
    println!("CPU µs a request at 64 connections, and corewise's requests per CPU-second over the peer's:");
    println!("the median of {ROUNDS} rounds, and their range");
    for Race { name, file, lines, target } in races {
        let url = format!("{scheme}://{}/{file}", nginx.address);
        let costs = rounds(ROUNDS, lines, |line| cost(rig, line, &url))?;
        let typical = |tool: usize| median(costs.iter().map(|costs| costs[tool]));
        println!("{name:<20}corewise {:5.1}", typical(0));
        for (peer, line) in lines.iter().enumerate().skip(1) {
            let (ratio, told) = summary(costs.iter().map(|costs| costs[peer] / costs[0]));
            let verdict =
                if peer == 1 { format!(", target {target}x: {}", mark(ratio >= *target)) } else { String::new() };
            let tool = line.split(' ').next().unwrap_or_default();
            println!("{:20}{tool:<9}{:5.1}  {told}{verdict}", "", typical(peer));
        }
    }
    Ok(())
}

/// Microseconds of CPU for each answer, with the tool's start and end.
fn cost(rig: &Rig, line: &str, url: &str) -> Outcome<f64> {
    let (answers, metered) = if line.is_empty() || line.starts_with('-') {
        let (json, metered) = rig.corewise(&format!("load {line} -d {SECONDS} -c 64 {url}"))?;
        (number(&json, "/requests/ok")?, metered)
    } else {
        let metered = rig.meter(&format!("{line} {SECONDS} -t 1 -c 64 {url}"))?;
        let report = &metered.output;
        (if line.starts_with("wrk") { wrk_answers(report)? } else { number_before(report, "2xx")? }, metered)
    };
    Ok(metered.cpu.as_secs_f64() * 1e6 / answers)
}

/// Whether the open loop holds its schedule at 80% of the rate that the closed loop reached just before.
pub fn schedule(rig: &Rig) -> Outcome<()> {
    let nginx = rig.start("nginx", &[])?;
    let mut held = 0;
    for _ in 0..ROUNDS {
        let closed = number(&rig.corewise(&format!("load {} -c 64 -d {SECONDS}", nginx.address))?.0, "/rate/achieved")?;
        let (open, _) =
            rig.corewise(&format!("load {} -R {} -d {SECONDS} --warmup 0.5", nginx.address, closed * 0.8))?;
        let share = number(&open, "/rate/achieved")? / number(&open, "/rate/offered")?;
        let (p50, p99) = (number(&open, "/lag_ms/p50")?, number(&open, "/lag_ms/p99")?);
        held += usize::from(share > 0.99 && p99 < 5.0 && open["verdict"] == "pass");
        println!("closed {closed:.0}/s; at 80%: {:.1}% achieved, lag p50 {p50:.3} ms, p99 {p99:.2} ms", share * 100.0);
    }
    println!("held (over 99% achieved, p99 lag under 5 ms) in {held} of {ROUNDS} rounds: {}", mark(held > ROUNDS / 2));
    Ok(())
}

pub fn memory(rig: &Rig) -> Outcome<()> {
    // nginx closes idle connections when few of its slots are free.
    let nginx = rig.start("nginx", &[("connections", "12000")])?;
    for (connections, seconds, target) in [(64, 3, 32.0), (64, 30, 32.0), (10_000, 5, 200.0)] {
        let (json, run) = rig.corewise(&format!("load {} -c {connections} -d {seconds}", nginx.address))?;
        let (answers, mib) = (number(&json, "/requests/ok")?, run.memory_mib);
        println!("{connections} connections, {answers} answers: {mib:.1} MiB, target {target}: {}", mark(mib < target));
        println!("  {:.1} MiB with shared pages counted for each process", run.resident_mib);
    }
    Ok(())
}

/// Users who each ask for a page and 19 files every 6.5 s. One connection each fits under a limit of 20,000 descriptors.
pub fn users(rig: &Rig) -> Outcome<()> {
    let page = format!("[[visit.page]]\npath = '/'\nembedded = {:?}\nmean_think = '6.5s'\n", ["/index.html"; 19]);
    std::fs::write(
        rig.folder.path().join("users.toml"),
        format!("format_version = 1\n[[visit]]\n{}", page.repeat(10)),
    )?;
    let nginx = rig.start("nginx", &[("connections", "12000")])?;
    let load = "--workload users.toml --set workload.connections=1 --users 10000 --warmup 12 -d 8";
    let (json, run) = rig.corewise(&format!("load {} {load}", nginx.address))?;
    let (rate, busy, mib) =
        (number(&json, "/rate/achieved")?, number(&json, "/generator_cpu")? * 100.0, run.memory_mib);
    let met = mark(mib < 300.0 && json["verdict"] == "pass");
    println!("10,000 users: {rate:.0} requests/s, one core {busy:.0}% busy, {mib:.1} MiB, target 300: {met}");
    Ok(())
}
