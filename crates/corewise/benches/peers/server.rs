//! The built-in server against its peers, and its models and ways of dispatch against each other. wrk is the judge.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use corewise_stack::Running;
use corewise_sys::{cpu_clock, descriptors};
use procfs::process::Process;

use crate::rig::{COREWISE, Outcome, Rig, mark, median, number_before, rounds, summary, wrk_answers};

/// A name, and the path and flags that wrk is given.
type Work = (&'static str, &'static str);

const SMALL: Work = ("1 KiB", "index.html");
const LARGE: Work = ("100 KiB", "100k.html");
const TCP: Work = ("new connection", "index.html -H 'Connection: close'");
const PAGE: Work = ("rendered page", "page.php");
const PEERS: [&str; 3] = ["nginx", "lighttpd", "h2o"];
const MODELS: [&str; 3] = ["event", "thread", "staged"];

struct Lap {
    /// Microseconds of the server's CPU for each answer.
    cost: f64,
    rate: f64,
}

fn builtin(rig: &Rig, model: &str) -> Outcome<Running> {
    rig.start_own("corewise", &[("corewise_program", COREWISE), ("model", model)])
}

fn pids(server: &Running) -> Vec<i32> {
    server.pids().into_values().flatten().collect()
}

fn wrk(rig: &Rig, arguments: &str) -> Outcome<String> {
    let report = rig.meter(&format!("wrk -t 1 {arguments}"))?.output;
    wrk_answers(&report).map(|_| report)
}

fn lap(rig: &Rig, server: &Running, (_, request): Work) -> Outcome<Lap> {
    let cpu = || pids(server).into_iter().map(cpu_clock::of_process).sum::<Result<Duration, _>>();
    let before = cpu()?;
    let report = wrk(rig, &format!("-c 64 -d 1 http://{}/{request}", server.address))?;
    let cost = (cpu()? - before).as_secs_f64() * 1e6 / wrk_answers(&report)?;
    Ok(Lap { cost, rate: number_before(&report, "Transfer/sec")? })
}

/// Prints each server's medians, and returns its cost.
fn tabulate(names: &[&str], (work, _): Work, rounds: &[Vec<Lap>]) -> Vec<f64> {
    let row = |(index, name): (usize, _)| {
        let cost = median(rounds.iter().map(|laps| laps[index].cost));
        let rate = median(rounds.iter().map(|laps| laps[index].rate));
        println!("{work:<16}{name:<10}{cost:>7.1} CPU µs a request{rate:>9.0} requests/s");
        cost
    };
    names.iter().enumerate().map(row).collect()
}

fn race(rig: &Rig, work: Work, target: f64) -> Outcome<()> {
    let servers = [builtin(rig, "event")].into_iter().chain(PEERS.map(|peer| rig.start_own(peer, &[])));
    let rounds = rounds(7, &servers.collect::<Outcome<Vec<_>>>()?, |server| lap(rig, server, work))?;
    let costs = tabulate(&[&["corewise"], &PEERS[..]].concat(), work, &rounds);
    let best = (1..costs.len()).min_by(|&a, &b| costs[a].total_cmp(&costs[b])).ok_or("there is no peer")?;
    let (ratio, told) = summary(rounds.iter().map(|laps| laps[best].cost / laps[0].cost));
    let (peer, met) = (PEERS[best - 1], mark(ratio >= target));
    println!("{told} the requests per CPU-second of {peer}, the best peer; target {target}x: {met}");
    Ok(())
}

pub fn small(rig: &Rig) -> Outcome<()> {
    race(rig, SMALL, 1.5)
}

pub fn large(rig: &Rig) -> Outcome<()> {
    race(rig, LARGE, 1.0)
}

pub fn tcp(rig: &Rig) -> Outcome<()> {
    race(rig, TCP, 1.25)
}

pub fn models(rig: &Rig) -> Outcome<()> {
    let servers = MODELS.into_iter().map(|model| builtin(rig, model)).collect::<Outcome<Vec<_>>>()?;
    for work in [SMALL, LARGE, TCP, PAGE] {
        tabulate(&MODELS, work, &rounds(3, &servers, |server| lap(rig, server, work))?);
    }
    Ok(())
}

/// The server's resident memory, with connections that have each had one answer.
pub fn idle(rig: &Rig) -> Outcome<()> {
    const CONNECTIONS: usize = 10_000;
    descriptors::raise_limit();
    for model in ["event", "staged"] {
        let server = builtin(rig, model)?;
        let ask = |_| -> Outcome<TcpStream> {
            let mut stream = TcpStream::connect(server.address)?;
            stream.write_all(b"GET /index.html HTTP/1.1\r\nHost: localhost\r\n\r\n")?;
            stream.read_exact(&mut [0; 1024])?;
            Ok(stream)
        };
        let _held = (0..CONNECTIONS).map(ask).collect::<Outcome<Vec<_>>>()?;
        let process = Process::new(*pids(&server).first().ok_or("the server is gone")?)?;
        let (open, mib) = (process.fd_count()?, process.status()?.vmhwm.ok_or("no peak memory")? as f64 / 1024.0);
        println!(
            "{model}: {mib:.1} MiB at most with {open} descriptors open, target 40: {}",
            mark(mib < 40.0 && open > CONNECTIONS)
        );
    }
    Ok(())
}

/// The pools can answer 1,000 and 250 requests a second. Taking turns can reach twice the slower one, and dispatch that
/// keeps both busy their sum.
pub fn dispatch(rig: &Rig) -> Outcome<()> {
    const WAYS: [&str; 2] = ["round-robin", "fewest-pending"];
    let mut rates = [Vec::new(), Vec::new()];
    for way in [0, 1, 1, 0, 0, 1] {
        let server = rig.start_own("uneven", &[("corewise_program", COREWISE), ("dispatch", WAYS[way])])?;
        let line = format!("-c 16 -d 2 -H 'Connection: close' http://{}/wait.php", server.address);
        rates[way].push(number_before(&wrk(rig, &line)?, "Transfer/sec")?);
    }
    let [in_turn, by_load] = rates.map(median);
    println!("round robin {in_turn:.0} requests/s (at most 500), fewest pending {by_load:.0} (at most 1250)");
    println!("{:.2}x, target above 1x: {}", by_load / in_turn, mark(by_load > in_turn));
    Ok(())
}
