//! Whether one core holds a replay's schedule, and in how much memory. The server is one nginx worker.

use std::fmt::Write;

use crate::harness::{BenchResult, Harness, median, met_or_missed, number};

const RATE: u32 = 40_000;
const SPEED: u32 = 10;
const ROUNDS: usize = 5;
const SECONDS: u32 = 3;

/// A Combined log in which 200 clients at a time each make 20 requests.
fn log(seconds: u32) -> BenchResult<String> {
    let mut log = String::new();
    for number in 0..RATE * seconds {
        let (second, client) = (number / (RATE / SPEED), number / 4000 * 200 + number % 200);
        let time = format!("01/Mar/2026:00:{:02}:{:02} +0000", second / 60, second % 60);
        let rest =
            r#"200 1024 "http://shop.test/" "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0""#;
        writeln!(
            log,
            "10.0.{}.{} - - [{time}] \"GET /index.html?n={number} HTTP/1.1\" {rest}",
            client / 256,
            client % 256
        )?;
    }
    Ok(log)
}

pub fn replay(harness: &Harness) -> BenchResult<()> {
    let nginx = harness.start("nginx", &[])?;
    let line = |seconds: u32| format!("replay {seconds}.log --to {} --speed {SPEED}x", nginx.address);
    let play = || -> BenchResult<f64> {
        let (json, _) = harness.corewise(&line(SECONDS))?;
        let [ok, rate, lag, busy] =
            ["/requests/ok", "/rate/achieved", "/lag_ms/p99", "/generator_cpu"].map(|key| number(&json, key));
        let (ok, rate, lag, busy) = (ok?, rate?, lag?, busy? * 100.0);
        println!("{ok} ok at {rate:.0}/s, lag p99 {lag:.3} ms, one core {busy:.0}% busy");
        Ok(if ok == f64::from(RATE * SECONDS) { lag } else { f64::INFINITY })
    };
    for seconds in [SECONDS, 5 * SECONDS] {
        std::fs::write(harness.folder.path().join(format!("{seconds}.log")), log(seconds)?)?;
    }
    let lag = median((0..ROUNDS).map(|_| play()).collect::<BenchResult<Vec<_>>>()?);
    println!(
        "{RATE} requests/s: lag p99 {lag:.3} ms in the median round, target under 1 ms: {}",
        met_or_missed(lag < 1.0)
    );
    let (json, peak) = harness.corewise_memory(&line(5 * SECONDS))?;
    println!(
        "{} ok of a log five times as long, in {:.0} MiB with the import",
        json["requests"]["ok"], peak.memory_mib
    );
    Ok(())
}
