//! corewise's figures against the truth, over real sockets to the known-answer server.

use corewise_testkit::behaviour::{exponential, instant};
use corewise_testkit::server::{KnownServer, KnownServerOptions};

use crate::harness::{BenchResult, Harness, half_width, median, met_or_missed, number, runs};

/// The latency that corewise adds by itself, and the gaps that the server sees.
pub fn pacing(harness: &Harness) -> BenchResult<()> {
    const RATE: f64 = 10_000.0;
    let mut server = KnownServer::start_with(
        KnownServerOptions { spin_on: Some(harness.server_cpu), ..KnownServerOptions::default() },
        instant(),
    )?;
    let (json, _) = harness.corewise(&format!("load {} -R {RATE} -d 10", server.url()))?;
    let (p50, lag) = (number(&json, "/latency_ms/p50")? * 1e3, number(&json, "/lag_ms/p50")? * 1e3);
    println!("p50 at 10,000/s: {p50:.1} µs, of which lag {lag:.1} µs, target 60 µs: {}", met_or_missed(p50 < 60.0));

    let mut gaps: Vec<_> =
        server.stop()?.windows(2).map(|pair| (pair[1].at - pair[0].at).as_secs_f64() * RATE).collect();
    gaps.sort_by(f64::total_cmp);
    let count = gaps.len() as f64;
    let mean = gaps.iter().sum::<f64>() / count;
    println!("gaps: mean {:.1} µs; share longer than each multiple of it, seen and exponential:", mean / RATE * 1e6);
    let mut worst = 0.0_f64;
    for multiple in [0.1, 0.25, 0.5, 1.0, 2.0, 4.0_f64] {
        let longer = 1.0 - gaps.partition_point(|&gap| gap <= multiple) as f64 / count;
        worst = worst.max((longer - (-multiple).exp()).abs() * f64::from(multiple >= 0.25));
        println!("  {multiple:>4}x  {longer:.3}  {:.3}", (-multiple).exp());
    }
    // Two requests cannot be closer than one send takes, which is about a tenth of this gap.
    println!("largest difference from 0.25x up: {worst:.3}, target 0.03: {}", met_or_missed(worst < 0.03));
    Ok(())
}

/// With exponential service at 2,000/s, `mean<5ms` holds up to 2,000 - 1/0.005 requests a second.
pub fn capacity(harness: &Harness) -> BenchResult<()> {
    for (rate, options, truth, target) in [
        (30.0, "--slo p95<300ms", 30.0 - 20_f64.ln() / 0.3, 0.15),
        (2000.0, "--slo mean<5ms --budget 30s", 1800.0, 0.02),
    ] {
        let (mut widths, mut errors, mut covered) = (Vec::new(), Vec::new(), 0);
        for seed in 1..=runs()? {
            let known = KnownServerOptions {
                spin_on: Some(harness.server_cpu),
                keeps_requests: false,
                ..KnownServerOptions::default()
            };
            let server = KnownServer::start_with(known, exponential(rate, seed))?;
            let (json, _) = harness.corewise(&format!("capacity {} {options}", server.url()))?;
            let [estimate, low, high] =
                ["estimate", "low", "high"].map(|key| json["capacity"][key].as_f64().unwrap_or(f64::INFINITY));
            println!("{rate}/s, run {seed:>2}: {estimate:.1} ({low:.1}-{high:.1})");
            widths.push(half_width(&json, "/capacity"));
            errors.push((estimate / truth - 1.0).abs());
            covered += usize::from((low..=high).contains(&truth));
        }
        let (width, error) = (median(widths), median(errors));
        println!(
            "truth {truth:.1}, covered in {covered} runs; median error {:.1}%, half-width {:.1}%, target {}%: {}",
            100.0 * error,
            100.0 * width,
            100.0 * target,
            met_or_missed(width <= target)
        );
    }
    Ok(())
}
