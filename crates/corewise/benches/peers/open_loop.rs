//! The highest rate at which one core keeps a schedule: corewise's open loop, a bare loop as the floor, and the peers.

use std::net::SocketAddr;
use std::time::Duration;

use corewise_sys::affinity;
use corewise_testkit::bare::{BareLoad, BareServer};
use serde_json::Value;

use crate::harness::{
    BenchResult, Harness, is_installed, median, met_or_missed, number, number_before, rounds, runs_or, summary, wrk,
};

const ROUNDS: usize = 5;
const SECONDS: u32 = 1;
/// A search keeps its connections from trial to trial, and the floor opens its own beforehand. This lets the pool grow.
const WARM_UP: &str = "500ms";
const MAX_LAG: Duration = Duration::from_millis(1);
/// The peers do not report their lag, so they only have to complete this share of the requests in time.
const MIN_SHARE: f64 = 0.98;
/// A search takes steps of this factor until it has a rate that is held and one that is not. Then it halves the gap.
const STEP: f64 = 1.4;
const BISECTIONS: u32 = 3;
const MIN_RATE: f64 = 100.0;

const K6_SCRIPT: &str = "
import http from 'k6/http';
const [rate, duration] = [Number(__ENV.RATE), __ENV.DURATION];
export const options = {
    discardResponseBodies: true,
    scenarios: {open: {executor: 'constant-arrival-rate', rate, duration, preAllocatedVUs: 256}},
};
export default function () { if (http.get(__ENV.URL).status != 200) throw new Error('a request failed'); }
export const handleSummary = data => ({stdout: String(data.metrics.iterations.values.count)});
";

#[derive(Clone, Copy, PartialEq)]
enum Generator {
    Corewise,
    /// It has no schedule, and runs as fast as it can.
    Wrk,
    Floor,
    /// A program on the `PATH`.
    Peer(&'static str),
}

struct Target {
    address: SocketAddr,
    path: &'static str,
}

pub fn open_loop(harness: &Harness) -> BenchResult<()> {
    std::fs::write(harness.folder.path().join("open.js"), K6_SCRIPT)?;
    let peers = ["oha", "vegeta", "k6"].into_iter().filter(|peer| is_installed(peer)).map(Generator::Peer);
    let generators = Vec::from_iter([Generator::Corewise, Generator::Wrk, Generator::Floor].into_iter().chain(peers));
    let nginx = harness.start("nginx", &[("connections", "12000")])?;
    println!("Requests/s held, and corewise's over each: the median of the rounds, and their range");
    for (kib, path, of_wrk) in [(1, "/index.html", 1.0), (100, "/100k.html", 2.0)] {
        let bare = BareServer::start(harness.server_cpu, kib << 10)?;
        for (server, address) in [("a bare server", bare.address), ("nginx", nginx.address)] {
            println!("{kib} KiB from {server}");
            compare(harness, &generators, &Target { address, path }, of_wrk)?;
        }
    }
    Ok(())
}

fn compare(harness: &Harness, generators: &[Generator], target: &Target, of_wrk: f64) -> BenchResult<()> {
    let flat_out = wrk_rate(harness, target)?;
    let measure = |&generator: &Generator| match generator {
        Generator::Wrk => wrk_rate(harness, target),
        Generator::Corewise => highest_rate(flat_out, |rate| corewise_holds(harness, target, rate)),
        Generator::Floor => highest_rate(flat_out, |rate| floor_holds(harness, target, rate)),
        Generator::Peer(name) => highest_rate(flat_out / 4.0, |rate| peer_holds(harness, name, target, rate)),
    };
    let rates = rounds(runs_or(ROUNDS)?, generators, measure)?;
    for (index, generator) in generators.iter().enumerate() {
        let typical = median(rates.iter().map(|rates| rates[index]));
        let (name, target) = match *generator {
            Generator::Corewise => {
                println!("  corewise {typical:7.0}");
                continue;
            }
            Generator::Wrk => ("wrk", of_wrk),
            Generator::Floor => ("floor", 0.9),
            Generator::Peer(name) => (name, 2.0),
        };
        let (ratio, text) = summary(rates.iter().map(|rates| rates[0] / rates[index]));
        println!("  {name:8} {typical:7.0}  {text}, target {target}x: {}", met_or_missed(ratio >= target));
    }
    Ok(())
}

fn highest_rate(first: f64, holds: impl Fn(f64) -> BenchResult<bool>) -> BenchResult<f64> {
    let is_first_held = holds(first)?;
    let step = if is_first_held { STEP } else { 1.0 / STEP };
    let mut last = first;
    while last * step > MIN_RATE && holds(last * step)? == is_first_held {
        last *= step;
    }
    let (mut held, mut missed) = (last.min(last * step), last.max(last * step));
    for _ in 0..BISECTIONS {
        let middle = (held * missed).sqrt();
        *if holds(middle)? { &mut held } else { &mut missed } = middle;
    }
    Ok(held)
}

fn wrk_rate(harness: &Harness, Target { address, path }: &Target) -> BenchResult<f64> {
    number_before(&wrk(harness, &format!("-c 64 -d {SECONDS} http://{address}{path}"))?, "Transfer/sec")
}

fn corewise_holds(harness: &Harness, Target { address, path }: &Target, rate: f64) -> BenchResult<bool> {
    let (json, _) = harness
        .corewise(&format!("load http://{address}{path} -R {rate:.0} -d {SECONDS} --warmup {WARM_UP} --timeout 1s"))?;
    let at = |path| number(&json, path);
    Ok(at("/requests/ok")? == at("/requests/scheduled")?
        && at("/rate/achieved")? >= MIN_SHARE * at("/rate/offered")?
        && at("/lag_ms/p99")? < 1e3 * MAX_LAG.as_secs_f64())
}

fn floor_holds(harness: &Harness, &Target { address, path }: &Target, rate: f64) -> BenchResult<bool> {
    let duration = Duration::from_secs(SECONDS.into());
    let (load, cpu) = (BareLoad { address, path, requests_per_second: rate, duration, seed: 1 }, harness.generator_cpu);
    let lags = std::thread::scope(|scope| scope.spawn(|| affinity::pin(&[cpu]).and_then(|_| load.run())).join());
    let lags = lags.map_err(|_| "the bare loop panicked")??;
    Ok(lags.is_some_and(|lags| 100 * lags.iter().filter(|&&lag| lag >= MAX_LAG).count() < lags.len()))
}

fn peer_holds(harness: &Harness, name: &str, Target { address, path }: &Target, rate: f64) -> BenchResult<bool> {
    let (url, rate) = (format!("http://{address}{path}"), rate.round());
    let output = |line: String| harness.run_measured(&line).map(|usage| usage.output);
    let json = |line| BenchResult::<Value>::Ok(serde_json::from_str(&output(line)?)?);
    let achieved = match name {
        "oha" => {
            let report = json(format!("oha --no-tui --output-format json -c 256 -q {rate} -z {SECONDS}s {url}"))?;
            number(&report, "/statusCodeDistribution/200").unwrap_or(0.0) / number(&report, "/summary/total")?
        }
        "vegeta" => {
            // Its report is made afterwards, so that it takes no time from the load.
            let attack =
                format!("vegeta attack -rate {rate} -duration {SECONDS}s -max-workers 256 -max-body 0 -output out");
            number(&json(format!("sh -c 'echo GET {url} | {attack} && vegeta report -type json out'"))?, "/throughput")?
        }
        _ => {
            let variables = format!("--env RATE={rate} --env DURATION={SECONDS}s --env URL={url}");
            let count = output(format!("k6 run --quiet --no-usage-report --address '' {variables} open.js"))?;
            count.trim().parse::<f64>()? / f64::from(SECONDS)
        }
    };
    Ok(achieved >= MIN_SHARE * rate)
}
