//! How fast recordings are imported, against tshark for captures, and in how much memory.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use corewise_model::units::readable_number;
use procfs::process::Process;
use serde_json::Value;

use crate::harness::{BenchResult, COREWISE, Harness, median, met_or_missed, number};

const START: i64 = 1_772_323_200;
const LINES_PER_SECOND: u64 = 2000;
const AGENT: &str =
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36";

fn target(index: u64) -> String {
    match index % 4 {
        0 => format!("/products/{}?from=search&page={}", index * 7919 % 100_000, index % 9),
        1 => format!("/static/app.{:x}.js", index % 13 * 104_729),
        _ => format!("/images/{}/photo-{}.jpg", index % 40, index * 31 % 5000),
    }
}

/// Writes so many bytes of a Combined log, one line in twenty a second late. Returns the number of lines.
fn write_log(out: impl Write, bytes: u64) -> BenchResult<u64> {
    let line = |index: u64| {
        let (client, size) = (index * 2_654_435_761 % 65_536, index * 613 % 90_000);
        let rest = format!("] \"GET {} HTTP/1.1\" 200 {size} \"https://shop.test/\" \"{AGENT}\"\n", target(index));
        (format!("10.1.{}.{} - - [", client / 256, client % 256), rest)
    };
    // Far more than the compressor can see at once.
    let lines: Vec<_> = (0..100_003).map(line).collect();
    let (mut out, mut lines, mut written) = (BufWriter::with_capacity(1 << 16, out), lines.iter().cycle(), 0);
    let stamp = |second| jiff::Timestamp::from_second(second).map(|at| at.strftime("%d/%b/%Y:%T +0000").to_string());
    let mut seconds = 0;
    while written < bytes {
        let stamps = [stamp(START + seconds)?, stamp(START + seconds - 1)?];
        for (index, (client, rest)) in (0..LINES_PER_SECOND).zip(&mut lines) {
            for piece in [client, &stamps[usize::from(index % 20 == 19)], rest] {
                out.write_all(piece.as_bytes())?;
                written += piece.len() as u64;
            }
        }
        seconds += 1;
    }
    out.flush()?;
    Ok(seconds as u64 * LINES_PER_SECOND)
}

/// The requests for each second of CPU time, as the median of three runs that must each find them all.
fn rate(harness: &Harness, arguments: &str, requests: u64) -> BenchResult<f64> {
    let run = |_| {
        let usage = harness.run_measured(&format!("{} trace {arguments} --json", shell_words::quote(COREWISE)))?;
        found_all(&serde_json::from_str(&usage.output)?, requests)?;
        Ok(requests as f64 / usage.cpu.as_secs_f64())
    };
    Ok(median((0..3).map(run).collect::<BenchResult<Vec<_>>>()?))
}

fn found_all(result: &Value, requests: u64) -> BenchResult<()> {
    let found = number(result, "/requests")?;
    if found == requests as f64 { Ok(()) } else { Err(format!("found {found} of {requests} requests").into()) }
}

pub fn import_log(harness: &Harness) -> BenchResult<()> {
    let [log, trace] = ["access.log", "log.trace"].map(|name| harness.folder.path().join(name));
    let lines = write_log(File::create(&log)?, 400_000_000)?;
    let imported = rate(harness, "import access.log -o log.trace --force", lines)?;
    println!("import: {} lines/s; target 1,000,000: {}", readable_number(imported), met_or_missed(imported >= 1e6));
    println!("info on the log: {} lines/s", readable_number(rate(harness, "info access.log", lines)?));
    println!("info on the trace: {} requests/s", readable_number(rate(harness, "info log.trace", lines)?));
    println!(
        "bytes a request: {} in the log, {} in the trace",
        log.metadata()?.len() / lines,
        trace.metadata()?.len() / lines
    );
    Ok([log, trace].iter().try_for_each(std::fs::remove_file)?)
}

/// Writes a capture of connections that each make five requests for 4 kB. Returns the number of requests.
fn write_pcap(out: File, connections: u32) -> BenchResult<u64> {
    const SYN: u8 = 0x02;
    const ACK: u8 = 0x10;
    const FIN: u8 = 0x01;
    let mut out = BufWriter::new(out);
    out.write_all([0xa1b2_c3d4_u32, 0x0004_0002, 0, 0, 65_535, 101].map(u32::to_le_bytes).as_flattened())?;
    let response = format!("HTTP/1.1 200 OK\r\nContent-Type: image/jpeg\r\nContent-Length: 4000\r\n\r\n{:4000}", "");
    let mut micros = 0;
    for connection in 0..connections {
        let (addresses, ports, mut next) = ([0x0a01_0000 + connection, 0x0a00_0001], [40_000_u32, 80], [1000, 5000]);
        let mut send = |from: usize, flags: u8, data: &[u8]| {
            let (to, length) = (1 - from, 40 + data.len() as u32);
            let ip = [0x4500_0000 | length, 0x4000, 0x4006_0000, addresses[from], addresses[to]];
            let tcp = [ports[from] << 16 | ports[to], next[from], next[to], 0x5000_ffff | u32::from(flags) << 16, 0];
            next[from] += data.len() as u32 + u32::from(flags & (SYN | FIN) != 0);
            micros += 20;
            let frame = [START as u32 + micros / 1_000_000, micros % 1_000_000, length, length].map(u32::to_le_bytes);
            let [ip, tcp] = [ip, tcp].map(|words| words.map(u32::to_be_bytes));
            out.write_all(&[frame.as_flattened(), ip.as_flattened(), tcp.as_flattened(), data].concat())
        };
        [(0, SYN), (1, SYN | ACK), (0, ACK)].into_iter().try_for_each(|(from, flags)| send(from, flags, b""))?;
        for index in 0..5 {
            let target = target(u64::from(connection) * 5 + index);
            let headers = format!("Host: shop.test\r\nUser-Agent: {AGENT}\r\nAccept: */*\r\nCookie: id={connection}");
            send(0, ACK, format!("GET {target} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes())?;
            response.as_bytes().chunks(1460).try_for_each(|segment| send(1, ACK, segment))?;
            send(0, ACK, b"")?;
        }
        [(0, FIN | ACK), (1, FIN | ACK), (0, ACK)].into_iter().try_for_each(|(from, flags)| send(from, flags, b""))?;
    }
    out.flush()?;
    Ok(u64::from(connections) * 5)
}

pub fn import_pcap(harness: &Harness) -> BenchResult<()> {
    let path = harness.folder.path().join("web.pcap");
    let requests = write_pcap(File::create(&path)?, 10_000)?;
    let ours = rate(harness, "import web.pcap -o pcap.trace --force", requests)?;
    let tshark = harness.run_measured("tshark -n -r web.pcap -Y http.request -T fields -e http.request.uri");
    let tshark = tshark.map_err(|_| "tshark failed; try: scripts/install-packages tshark")?;
    if tshark.output.lines().count() as u64 != requests {
        return Err("tshark did not find every request".into());
    }
    let theirs = requests as f64 / tshark.cpu.as_secs_f64();
    println!("requests/s: corewise {}, tshark {}", readable_number(ours), readable_number(theirs));
    println!("{:.0} times tshark; target 10: {}", ours / theirs, met_or_missed(ours >= 10.0 * theirs));
    Ok(std::fs::remove_file(path)?)
}

/// Pipes a log in. Returns the time that took and the peak of memory in MiB.
fn pipe_through(harness: &Harness, bytes: u64) -> BenchResult<(Duration, f64)> {
    let mut command = Command::new("taskset");
    command.args([
        "-c",
        &harness.generator_cpu.to_string(),
        COREWISE,
        "trace",
        "import",
        "-",
        "--force",
        "-o",
        "/dev/null",
        "--json",
    ]);
    let (began, mut child) = (Instant::now(), command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
    let pipe = child.stdin.take().ok_or("no pipe")?;
    let lines = write_log(&pipe, bytes)?;
    // While the pipe is open it cannot end, and after that it only empties its buffers.
    let kib = Process::new(child.id().cast_signed())?.status()?.vmhwm.ok_or("no peak of memory")?;
    drop(pipe);
    found_all(&serde_json::from_slice(&child.wait_with_output()?.stdout)?, lines)?;
    Ok((began.elapsed(), kib as f64 / 1024.0))
}

pub fn import_memory(harness: &Harness) -> BenchResult<()> {
    let gigabytes: f64 = std::env::var("COREWISE_BENCH_GB").map_or(Ok(10.0), |text| text.parse())?;
    let mut seconds = Vec::new();
    for size in [gigabytes / 10.0, gigabytes] {
        let (took, mib) = pipe_through(harness, (size * 1e9) as u64)?;
        println!(
            "{size} GB: {:.1} s, {mib:.0} MiB; target 256 MiB: {}",
            took.as_secs_f64(),
            met_or_missed(mib < 256.0)
        );
        seconds.push(took.as_secs_f64());
    }
    let growth = seconds[1] / seconds[0];
    println!("ten times the input takes {growth:.1} times as long; target about 10: {}", met_or_missed(growth < 12.0));
    Ok(())
}
