//! The built-in server against its peers, and its models and rules of dispatch against each other. wrk sends the load.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use corewise_stack::RunningStack;
use corewise_sys::{cpu_clock, descriptors};
use corewise_testkit::bare::BareServer;
use procfs::process::Process;

use crate::harness::{
    BenchResult, COREWISE, Harness, median, met_or_missed, number_before, rounds, summary, wrk, wrk_responses,
};

/// A name, and the path and flags that wrk is given.
type Requests = (&'static str, &'static str);

const SMALL: Requests = ("1 KiB", "index.html");
const LARGE: Requests = ("100 KiB", "100k.html");
const TCP: Requests = ("new connection", "index.html -H 'Connection: close'");
const PAGE: Requests = ("rendered page", "page.php");
const PEERS: [&str; 3] = ["nginx", "lighttpd", "h2o"];
const MODELS: [&str; 3] = ["event", "thread", "staged"];

struct Reading {
    /// Microseconds of the server's CPU for each response.
    cost: f64,
    rate: f64,
}

fn builtin(harness: &Harness, model: &str) -> BenchResult<RunningStack> {
    harness.start_own("corewise", &[("corewise_program", COREWISE), ("model", model)])
}

fn pids(server: &RunningStack) -> Vec<i32> {
    server.pids().into_values().flatten().collect()
}

fn measure(harness: &Harness, server: &RunningStack, (_, request): Requests) -> BenchResult<Reading> {
    let cpu = || pids(server).into_iter().map(cpu_clock::of_process).sum::<Result<Duration, _>>();
    let before = cpu()?;
    let report = wrk(harness, &format!("-c 64 -d 1 http://{}/{request}", server.address))?;
    let cost = (cpu()? - before).as_secs_f64() * 1e6 / wrk_responses(&report)?;
    Ok(Reading { cost, rate: number_before(&report, "Transfer/sec")? })
}

/// Prints each server's medians, and returns its cost.
fn tabulate(names: &[&str], (requests, _): Requests, rounds: &[Vec<Reading>]) -> Vec<f64> {
    let row = |(index, name): (usize, _)| {
        let cost = median(rounds.iter().map(|readings| readings[index].cost));
        let rate = median(rounds.iter().map(|readings| readings[index].rate));
        println!("{requests:<16}{name:<10}{cost:>7.1} CPU µs a request{rate:>9.0} requests/s");
        cost
    };
    names.iter().enumerate().map(row).collect()
}

fn compare_with_peers(harness: &Harness, requests: Requests, target: f64) -> BenchResult<()> {
    let servers = [builtin(harness, "event")].into_iter().chain(PEERS.map(|peer| harness.start_own(peer, &[])));
    let rounds = rounds(7, &servers.collect::<BenchResult<Vec<_>>>()?, |server| measure(harness, server, requests))?;
    let costs = tabulate(&[&["corewise"], &PEERS[..]].concat(), requests, &rounds);
    let best = (1..costs.len()).min_by(|&a, &b| costs[a].total_cmp(&costs[b])).ok_or("there is no peer")?;
    let (ratio, ratio_text) = summary(rounds.iter().map(|readings| readings[best].cost / readings[0].cost));
    let (peer, met) = (PEERS[best - 1], met_or_missed(ratio >= target));
    println!("{ratio_text} the requests per CPU-second of {peer}, the best peer; target {target}x: {met}");
    Ok(())
}

pub fn small(harness: &Harness) -> BenchResult<()> {
    compare_with_peers(harness, SMALL, 1.3)?;
    let own = builtin(harness, "event")?;
    let cost = |server: &Option<&RunningStack>| match server {
        Some(server) => Ok(measure(harness, server, SMALL)?.cost),
        None => {
            let mut bare = BareServer::start(harness.server_cpu, 1024)?;
            let responses = wrk_responses(&wrk(harness, &format!("-c 64 -d 1 http://{}/", bare.address))?)?;
            Ok(bare.stop()?.as_secs_f64() * 1e6 / responses)
        }
    };
    let (ratio, ratio_text) = summary(rounds(7, &[Some(&own), None], cost)?.iter().map(|costs| costs[1] / costs[0]));
    println!("{ratio_text} those of a bare loop; target 0.95x: {}", met_or_missed(ratio >= 0.95));
    Ok(())
}

pub fn large(harness: &Harness) -> BenchResult<()> {
    compare_with_peers(harness, LARGE, 1.0)
}

pub fn tcp(harness: &Harness) -> BenchResult<()> {
    compare_with_peers(harness, TCP, 1.25)
}

pub fn models(harness: &Harness) -> BenchResult<()> {
    let servers = MODELS.into_iter().map(|model| builtin(harness, model)).collect::<BenchResult<Vec<_>>>()?;
    for requests in [SMALL, LARGE, TCP, PAGE] {
        tabulate(&MODELS, requests, &rounds(3, &servers, |server| measure(harness, server, requests))?);
    }
    Ok(())
}

/// The server's resident memory, with connections that have each had one response.
pub fn idle(harness: &Harness) -> BenchResult<()> {
    const CONNECTIONS: usize = 10_000;
    descriptors::raise_limit();
    for model in ["event", "staged"] {
        let server = builtin(harness, model)?;
        let request = |_| -> BenchResult<TcpStream> {
            let mut stream = TcpStream::connect(server.address)?;
            stream.write_all(b"GET /index.html HTTP/1.1\r\nHost: localhost\r\n\r\n")?;
            stream.read_exact(&mut [0; 1024])?;
            Ok(stream)
        };
        let _held = (0..CONNECTIONS).map(request).collect::<BenchResult<Vec<_>>>()?;
        let process = Process::new(*pids(&server).first().ok_or("the server is gone")?)?;
        let (open, mib) = (process.fd_count()?, process.status()?.vmhwm.ok_or("no peak memory")? as f64 / 1024.0);
        println!(
            "{model}: {mib:.1} MiB at most with {open} descriptors open, target 40: {}",
            met_or_missed(mib < 40.0 && open > CONNECTIONS)
        );
    }
    Ok(())
}

/// The pools can serve 1,000 and 250 requests a second. Taking turns can reach twice the slower one, and dispatch that
/// keeps both busy their sum.
pub fn dispatch(harness: &Harness) -> BenchResult<()> {
    const RULES: [&str; 2] = ["round-robin", "fewest-pending"];
    let mut rates = [Vec::new(), Vec::new()];
    for rule in [0, 1, 1, 0, 0, 1] {
        let server = harness.start_own("uneven", &[("corewise_program", COREWISE), ("dispatch", RULES[rule])])?;
        let line = format!("-c 16 -d 2 -H 'Connection: close' http://{}/wait.php", server.address);
        rates[rule].push(number_before(&wrk(harness, &line)?, "Transfer/sec")?);
    }
    let [in_turn, by_load] = rates.map(median);
    println!("round robin {in_turn:.0} requests/s (at most 500), fewest pending {by_load:.0} (at most 1250)");
    println!("{:.2}x, target above 1x: {}", by_load / in_turn, met_or_missed(by_load > in_turn));
    Ok(())
}
