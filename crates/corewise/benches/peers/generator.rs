//! The generator's speed against wrk and h2load, and its memory. The server is one nginx worker.

use crate::rig::{Outcome, Rig, mark, median, number, number_before};

const ROUNDS: usize = 7;
const SECONDS: u32 = 3;

#[derive(Clone, Copy)]
enum Tool {
    Corewise,
    Wrk,
    H2load,
}

const TOOLS: [Tool; 3] = [Tool::Corewise, Tool::Wrk, Tool::H2load];

impl Tool {
    /// Microseconds of CPU for each ok answer, over 64 connections.
    fn cost(self, rig: &Rig, url: &str, header: &str) -> Outcome<f64> {
        let (answers, metered) = match self {
            Self::Corewise => {
                let (json, metered) = rig.corewise(&format!("load {url} -c 64 -d {SECONDS} {header}"))?;
                (number(&json, "/requests/ok")?, metered)
            }
            Self::Wrk => {
                let metered = rig.meter(&format!("wrk -t 1 -c 64 -d {SECONDS} {header} {url}"))?;
                (number_before(&metered.output, "requests in")?, metered)
            }
            Self::H2load => {
                let metered = rig.meter(&format!("h2load --h1 -t 1 -c 64 -D {SECONDS} {header} {url}"))?;
                (number_before(&metered.output, "2xx")?, metered)
            }
        };
        Ok(metered.cpu.as_secs_f64() * 1e6 / answers)
    }
}

pub fn speed(rig: &Rig) -> Outcome<()> {
    let nginx = rig.start("nginx", &[])?;
    println!("CPU µs a request, and corewise's requests per CPU-second over each peer's; medians of {ROUNDS} rounds");
    println!("{:<16}{:>9}{:>7}{:>8}{:>10}  vs wrk (range)", "", "corewise", "wrk", "h2load", "vs h2load");
    for (name, path, header, target) in [
        ("1 KiB", "index.html", "", 1.2),
        ("100 KiB", "100k.html", "", 2.5),
        ("new connection", "index.html", "-H 'Connection: close'", 1.1),
    ] {
        let mut rounds = [[0.0; TOOLS.len()]; ROUNDS];
        for (round, costs) in rounds.iter_mut().enumerate() {
            // Each round begins with another tool, so that drift favours none.
            for tool in (round..round + TOOLS.len()).map(|turn| turn % TOOLS.len()) {
                costs[tool] = TOOLS[tool].cost(rig, &format!("http://{}/{path}", nginx.address), header)?;
            }
        }
        let [own, wrk, h2load] = [0, 1, 2].map(|tool| median(rounds.map(|costs| costs[tool])));
        let ratios = |peer: usize| rounds.map(|costs| costs[peer] / costs[0]);
        let (least, most) = (ratios(1).into_iter().fold(f64::MAX, f64::min), ratios(1).into_iter().fold(0.0, f64::max));
        let (over_wrk, over_h2load) = (median(ratios(1)), median(ratios(2)));
        println!(
            "{name:<16}{own:>9.1}{wrk:>7.1}{h2load:>8.1}{over_h2load:>9.2}x  {over_wrk:.2}x ({least:.2}-{most:.2}), target {target}x: {}",
            mark(over_wrk >= target)
        );
    }
    Ok(())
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
    }
    Ok(())
}
