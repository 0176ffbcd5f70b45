//! Speedups from one core to two, on servers whose true speedup is known.

use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::harness::{BenchResult, COREWISE, Harness, met_or_missed, number};

pub fn scaling(harness: &Harness) -> BenchResult<()> {
    let server = Path::new(COREWISE).with_file_name("examples/planted_server");
    if !server.exists() {
        return Err("first run: cargo build --release --examples".into());
    }
    for (fault, target) in [("healthy", 1.7..f64::INFINITY), ("spin-lock", 0.8..1.2)] {
        let line = format!("{} {{{{port}}}} {{{{workers}}}} {fault}", shell_words::quote(&server.to_string_lossy()));
        let mut scale = Command::new(COREWISE);
        scale.args(["scale", "--command", &line, "--cores", "1,2", "--slo", "p90<50ms", "--budget", "60s", "--json"]);
        let output = scale.current_dir(harness.folder.path()).stderr(Stdio::null()).output()?;
        let json: Value = serde_json::from_slice(&output.stdout)?;
        let [speedup, low, high] =
            ["estimate", "low", "high"].map(|key| number(&json, &format!("/points/1/speedup/{key}")));
        let speedup = speedup?;
        println!(
            "{fault}: {speedup:.2} ({:.2}-{:.2}), target {target:?}: {}",
            low?,
            high?,
            met_or_missed(target.contains(&speedup))
        );
    }
    Ok(())
}
