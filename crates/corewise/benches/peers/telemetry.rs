//! What telemetry costs, with few processes to watch and with many.

use serde_json::Value;

use crate::harness::{BenchResult, COREWISE, Harness, met_or_missed, number};

/// Each trial stores its own cost: all the CPU time of the thread that records, over the length of the trial.
pub fn telemetry(harness: &Harness) -> BenchResult<()> {
    let php = |children| format!("--stack nginx-php --set php_children={children} --path /page.php -R 200");
    let servers =
        [("nginx", "--stack nginx -R 5000".to_owned()), ("100 PHP children", php(100)), ("500 PHP children", php(500))];
    for (name, server) in servers {
        let mut load = std::process::Command::new(COREWISE);
        load.args(["load", "-d", "10s", "--warmup", "1s", "--out", name]).args(server.split(' '));
        let output = load.current_dir(harness.folder.path()).output()?;
        let stored = std::fs::read(harness.folder.path().join(name).join("trials.jsonl"))?;
        let trial: Value =
            serde_json::from_slice(&stored).map_err(|_| String::from_utf8_lossy(&output.stderr).into_owned())?;
        let telemetry = trial.pointer("/outcome/measured/telemetry/0").ok_or("the trial has no telemetry")?;
        let (cost, kilobytes) = (number(telemetry, "/cost")?, telemetry.to_string().len() / 1000);
        println!(
            "{name}: {:.2}% of a core, {kilobytes} kB stored, target under 1%: {}",
            100.0 * cost,
            met_or_missed(cost < 0.01)
        );
    }
    Ok(())
}
