//! The generator's speed against wrk and h2load, and its memory. The server is one nginx worker.

use crate::harness::{
    BenchResult, Harness, median, met_or_missed, number, number_before, rounds, summary, wrk_responses,
};

const ROUNDS: usize = 7;
const SECONDS: u32 = 2;

/// The same work for corewise and its peers. The first peer is the one that the target is for.
struct Comparison {
    name: &'static str,
    file: &'static str,
    /// The arguments of corewise, and then the command line of each peer.
    lines: &'static [&'static str],
    target: f64,
}

const KEPT_ALIVE: &[&str] = &["", "wrk -d", "h2load --h1 -D"];

pub fn speed(harness: &Harness) -> BenchResult<()> {
    // h2load does not end if the server closes each connection.
    let closing = &["--new-connection", "wrk -H 'Connection: close' -d"];
    compare(
        harness,
        "http",
        &[],
        &[
            Comparison { name: "1 KiB", file: "index.html", lines: KEPT_ALIVE, target: 1.25 },
            Comparison { name: "100 KiB", file: "100k.html", lines: KEPT_ALIVE, target: 2.7 },
            Comparison { name: "new connection", file: "index.html", lines: closing, target: 1.1 },
        ],
    )
}

pub fn protocols(harness: &Harness) -> BenchResult<()> {
    compare(
        harness,
        "https",
        &[("tls", "true"), ("http2", "true")],
        &[
            Comparison { name: "HTTPS 1 KiB", file: "index.html", lines: &["-k", "wrk -d"], target: 1.0 },
            Comparison { name: "HTTPS 100 KiB", file: "100k.html", lines: &["-k", "wrk -d"], target: 1.0 },
            Comparison {
                name: "HTTP/2, 1 stream",
                file: "index.html",
                lines: &["-k --http2", "h2load -D"],
                target: 0.8,
            },
            Comparison {
                name: "HTTP/2, 10 streams",
                file: "index.html",
                lines: &["-k --http2 --streams 10", "h2load -m 10 -D"],
                target: 0.8,
            },
        ],
    )
}

fn compare(harness: &Harness, scheme: &str, settings: &[(&str, &str)], comparisons: &[Comparison]) -> BenchResult<()> {
    let nginx = harness.start("nginx", settings)?;
    println!("CPU µs a request at 64 connections, and corewise's requests per CPU-second over the peer's:");
    println!("the median of {ROUNDS} rounds, and their range");
    for Comparison { name, file, lines, target } in comparisons {
        let url = format!("{scheme}://{}/{file}", nginx.address);
        let costs = rounds(ROUNDS, lines, |line| cost(harness, line, &url))?;
        let typical = |tool: usize| median(costs.iter().map(|costs| costs[tool]));
        println!("{name:<20}corewise {:5.1}", typical(0));
        for (peer, line) in lines.iter().enumerate().skip(1) {
            let (ratio, ratio_text) = summary(costs.iter().map(|costs| costs[peer] / costs[0]));
            let verdict = if peer == 1 {
                format!(", target {target}x: {}", met_or_missed(ratio >= *target))
            } else {
                String::new()
            };
            let tool = line.split(' ').next().unwrap_or_default();
            println!("{:20}{tool:<9}{:5.1}  {ratio_text}{verdict}", "", typical(peer));
        }
    }
    Ok(())
}

/// Microseconds of CPU for each response, with the tool's start and end.
fn cost(harness: &Harness, line: &str, url: &str) -> BenchResult<f64> {
    let (responses, usage) = if line.is_empty() || line.starts_with('-') {
        let (json, usage) = harness.corewise(&format!("load {line} -d {SECONDS} -c 64 {url}"))?;
        (number(&json, "/requests/ok")?, usage)
    } else {
        let usage = harness.run_measured(&format!("{line} {SECONDS} -t 1 -c 64 {url}"))?;
        let report = &usage.output;
        (if line.starts_with("wrk") { wrk_responses(report)? } else { number_before(report, "2xx")? }, usage)
    };
    Ok(usage.cpu.as_secs_f64() * 1e6 / responses)
}

pub fn memory(harness: &Harness) -> BenchResult<()> {
    // nginx closes idle connections when few of its slots are free.
    let nginx = harness.start("nginx", &[("connections", "12000")])?;
    for (connections, seconds, target) in [(64, 3, 32.0), (64, 30, 32.0), (10_000, 5, 200.0)] {
        let (json, run) = harness.corewise_memory(&format!("load {} -c {connections} -d {seconds}", nginx.address))?;
        let (responses, mib) = (number(&json, "/requests/ok")?, run.memory_mib);
        println!(
            "{connections} connections, {responses} responses: {mib:.1} MiB, target {target}: {}",
            met_or_missed(mib < target)
        );
        println!("  {:.1} MiB with shared pages counted for each process", run.resident_mib);
    }
    Ok(())
}

/// Virtual users who each request a page and 19 files every 6.5 s. One connection each fits under a limit of 20,000 descriptors.
pub fn users(harness: &Harness) -> BenchResult<()> {
    let page = format!("[[visit.page]]\npath = '/'\nembedded = {:?}\nmean_think = '6.5s'\n", ["/index.html"; 19]);
    std::fs::write(
        harness.folder.path().join("users.toml"),
        format!("format_version = 1\n[[visit]]\n{}", page.repeat(10)),
    )?;
    let nginx = harness.start("nginx", &[("connections", "12000")])?;
    let load = "--workload users.toml --set workload.connections=1 --users 10000 --warmup 12 -d 8";
    let (json, run) = harness.corewise_memory(&format!("load {} {load}", nginx.address))?;
    let (rate, busy, mib) =
        (number(&json, "/rate/achieved")?, number(&json, "/generator_cpu")? * 100.0, run.memory_mib);
    let met = met_or_missed(mib < 300.0 && json["verdict"] == "pass");
    println!("10,000 users: {rate:.0} requests/s, one core {busy:.0}% busy, {mib:.1} MiB, target 300: {met}");
    Ok(())
}
