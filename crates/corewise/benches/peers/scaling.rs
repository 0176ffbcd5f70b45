//! Speedups from one core to two, on servers whose true speedup is known.

use std::path::Path;

use crate::harness::{
    BUILT, BenchResult, Harness, half_width, interval, met_or_missed, number, print_half_width, runs,
};

pub fn scaling(harness: &Harness) -> BenchResult<()> {
    let server = Path::new(BUILT).with_file_name("examples/planted_server");
    if !server.exists() {
        return Err("first run: cargo build --release --examples".into());
    }
    for (fault, target) in [("healthy", 1.7..f64::INFINITY), ("spin-lock", 0.8..1.2)] {
        let line = format!("{} {{{{port}}}} {{{{workers}}}} {fault}", shell_words::quote(&server.to_string_lossy()));
        let mut widths = Vec::new();
        for _ in 0..runs()? {
            let (json, _) = harness.corewise_unpinned(&[
                "scale",
                "--command",
                &line,
                "--cores",
                "1,2",
                "--slo",
                "p90<50ms",
                "--budget",
                "60s",
            ])?;
            let is_right = target.contains(&number(&json, "/points/1/speedup/estimate")?);
            println!(
                "{fault}: throughput {}, capacity {}, target {target:?}: {}",
                interval(&json, "/points/1/throughput_speedup"),
                interval(&json, "/points/1/speedup"),
                met_or_missed(is_right)
            );
            widths.push(half_width(&json, "/points/1/speedup"));
        }
        print_half_width(fault, widths, 0.08);
    }
    Ok(())
}
