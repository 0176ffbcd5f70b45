//! What profiling costs a server: the profiler is attached and detached many times under one load.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use corewise_host::TierProcesses;
use corewise_model::measurement::Measurement;
use corewise_model::reading::Reading;
use corewise_model::trial::Instrument;
use corewise_stack::RunningStack;
use corewise_sys::affinity;
use corewise_telemetry::profiler::AttachedInstrument;

use crate::harness::{BenchResult, EXAMPLES, Harness, met_or_missed};

const PAIRS: usize = 180;
const MEASURED: Duration = Duration::from_millis(200);
const MAX_READINGS: usize = 25;
/// The pause before each reading. Attaching and symbolising are outside a trial's measured interval, so their effects must be too.
const SETTLING: Duration = Duration::from_millis(100);
/// Student's t for 95%, with one less than that many degrees of freedom.
const T: f64 = 2.0;
const CONNECTIONS: usize = 8;
/// Pipelined, so that one thread saturates nginx and can be asked for its count at any moment.
const BATCH: usize = 32;

/// The responses so far, and when the last came. A slow server has too few in a reading to count them by the clock.
struct Responses(Mutex<(usize, Instant)>);

impl Responses {
    fn add(&self, count: usize) {
        drop(self.0.lock().map(|mut so_far| *so_far = (so_far.0 + count, Instant::now())));
    }

    fn so_far(&self) -> (usize, Instant) {
        *self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

/// Sends requests and counts the responses, until the flag is set.
type Client<'a> = &'a (dyn Fn(SocketAddr, &Responses, &AtomicBool) -> std::io::Result<()> + Sync);

pub fn cost(harness: &Harness) -> BenchResult<()> {
    cost_to(harness, "nginx", harness.start_own("nginx", &[])?, &send_batches)
}

/// Their stacks are read from their interpreters' memory.
pub fn cost_to_runtimes(harness: &Harness) -> BenchResult<()> {
    [("django", "/products/1"), ("wordpress", "/")].into_iter().try_for_each(|(name, path)| {
        let server = harness.start(&format!("{EXAMPLES}/{name}"), &[])?;
        cost_to(harness, name, server, &|address, responses, done| send_one_by_one(address, path, responses, done))
    })
}

fn cost_to(harness: &Harness, name: &str, server: RunningStack, send: Client) -> BenchResult<()> {
    let tiers = server.pids().into_iter().map(|(tier, pids)| TierProcesses::processes(tier, &pids));
    let (tiers, address) = (tiers.collect::<Result<Vec<_>, _>>()?, server.address);
    let (responses, done) = (Responses(Mutex::new((0, Instant::now()))), AtomicBool::new(false));
    let pairs = thread::scope(|scope| -> BenchResult<Vec<_>> {
        let client =
            scope.spawn(|| affinity::pin(&[harness.generator_cpu]).and_then(|_| send(address, &responses, &done)));
        let pairs = (0..PAIRS).map(|pair| measure_pair(&tiers, &responses, pair % 2 == 0)).collect();
        done.store(true, Relaxed);
        client.join().map_err(|_| "the client failed")??;
        Ok(pairs)
    })?;
    let (losses, samples): (Vec<f64>, Vec<Result<u64, String>>) = pairs.into_iter().unzip();
    let sampled = samples.into_iter().sum::<Result<u64, _>>().map_err(|reason| format!("no profile: {reason}"))?;
    println!("{:.0} samples a second", sampled as f64 / ((SETTLING + MEASURED) * PAIRS as u32).as_secs_f64());
    let mean = losses.iter().sum::<f64>() / PAIRS as f64;
    let variance = losses.iter().map(|loss| (loss - mean).powi(2)).sum::<f64>() / (PAIRS - 1) as f64;
    let half_width = T * (variance / PAIRS as f64).sqrt();
    let [low, cost, high] = [mean - half_width, mean, mean + half_width].map(|loss| (1.0 - (-loss).exp()) * 100.0);
    println!("profiling costs {cost:.1}% of {name}'s throughput (95% interval {low:.1}% to {high:.1}%)");
    println!("target: under 5%, {}", met_or_missed(high < 5.0));
    Ok(())
}

/// The logarithm of the throughput without the profiler over that with it, and the samples taken.
fn measure_pair(tiers: &[TierProcesses], responses: &Responses, profiled_first: bool) -> (f64, Result<u64, String>) {
    let rate = || {
        thread::sleep(SETTLING);
        let before = responses.so_far();
        // A reading in which the server pauses lasts until its next response.
        let mut later = (0..MAX_READINGS).map(|_| {
            thread::sleep(MEASURED);
            responses.so_far()
        });
        let after = later.find(|after| after.0 > before.0).unwrap_or(before);
        (after.0 - before.0) as f64 / (after.1 - before.1).as_secs_f64()
    };
    let before = (!profiled_first).then(rate);
    let mut attached = AttachedInstrument::new(&Instrument::Profiler, tiers);
    attached.start();
    let profiled = rate();
    attached.stop();
    let mut measured = Measurement::default();
    attached.finish(&mut measured);
    let samples = match measured.profile {
        Some(Reading::Value(profile)) => Ok(profile.samples()),
        Some(Reading::Unavailable(reason)) => Err(reason),
        None => Err("it was not attached".to_owned()),
    };
    ((before.unwrap_or_else(rate) / profiled).ln(), samples)
}

/// Keeps a batch of requests waiting on each connection, and counts the responses.
fn send_batches(address: SocketAddr, responses: &Responses, done: &AtomicBool) -> std::io::Result<()> {
    let request = "GET /index.html HTTP/1.1\r\nHost: bench\r\n\r\n";
    let mut probe = TcpStream::connect(address)?;
    probe.write_all(request.as_bytes())?;
    // Each response is as long as the first, which has come whole once the line is quiet.
    probe.set_read_timeout(Some(MEASURED))?;
    let mut first = Vec::new();
    let _ = probe.read_to_end(&mut first);
    if !first.starts_with(b"HTTP/1.1 200") {
        return Err(std::io::Error::other("nginx does not respond with the page"));
    }
    let (batch, mut buffer) = (request.repeat(BATCH), vec![0; first.len() * BATCH]);
    let connections = (0..CONNECTIONS).map(|_| TcpStream::connect(address)).collect::<Result<Vec<_>, _>>()?;
    connections.iter().try_for_each(|mut connection| connection.write_all(batch.as_bytes()))?;
    for mut connection in connections.iter().cycle().take_while(|_| !done.load(Relaxed)) {
        connection.read_exact(&mut buffer)?;
        connection.write_all(batch.as_bytes())?;
        responses.add(BATCH);
    }
    Ok(())
}

fn send_one_by_one(address: SocketAddr, path: &str, responses: &Responses, done: &AtomicBool) -> std::io::Result<()> {
    while !done.load(Relaxed) {
        let (mut connection, mut response) = (TcpStream::connect(address)?, Vec::new());
        write!(connection, "GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n")?;
        connection.read_to_end(&mut response)?;
        if !response.starts_with(b"HTTP/1.1 200") {
            return Err(std::io::Error::other("the server does not respond with the page"));
        }
        responses.add(1);
    }
    Ok(())
}
