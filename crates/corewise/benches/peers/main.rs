//! The benchmarks: `cargo bench`, or `cargo bench -- NAME...` for some of them.
//! docs/method/benchmarks.md has the method.
#![allow(clippy::print_stdout, reason = "the figures are this program's output")]

mod accuracy;
mod agents;
mod applications;
mod generator;
mod harness;
mod journey;
mod open_loop;
mod profiler;
mod replay;
mod scaling;
mod server;
mod sizes;
mod streams;
mod stress;
mod telemetry;
mod traces;

use harness::{BenchResult, Harness};

type Benchmark = fn(&Harness) -> BenchResult<()>;

const BENCHMARKS: &[(&str, Benchmark)] = &[
    ("open-loop", open_loop::open_loop),
    ("speed", generator::speed),
    ("protocols", generator::protocols),
    ("journey", journey::journey),
    ("grpc", streams::grpc),
    ("websocket", streams::websocket),
    ("streams", streams::streams),
    ("stream-capacity", streams::capacity),
    ("memory", generator::memory),
    ("users", generator::users),
    ("sizes", sizes::sizes),
    ("pacing", accuracy::pacing),
    ("capacity", accuracy::capacity),
    ("django", applications::django),
    ("wordpress", applications::wordpress),
    ("jvm", applications::jvm),
    ("ratios", applications::ratios),
    ("gate", applications::gate),
    ("tune", applications::tune),
    ("server-1k", server::small),
    ("server-100k", server::large),
    ("server-tcp", server::tcp),
    ("models", server::models),
    ("idle", server::idle),
    ("dispatch", server::dispatch),
    ("agents", agents::agents),
    ("telemetry", telemetry::telemetry),
    ("profiler", profiler::cost),
    ("profiler-runtimes", profiler::cost_to_runtimes),
    ("profiling-options", applications::profiling_options),
    ("replay", replay::replay),
    ("scaling", scaling::scaling),
    ("soak", stress::soak),
    ("kills", stress::kills),
    ("import-log", traces::import_log),
    ("import-pcap", traces::import_pcap),
    ("import-memory", traces::import_memory),
];

fn main() -> BenchResult<()> {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let names = || BENCHMARKS.iter().map(|(name, _)| *name);
    if let Some(name) = wanted.iter().find(|wanted| !names().any(|name| name == *wanted)) {
        return Err(corewise_model::text::unknown("benchmark", name, names()).into());
    }
    let harness = Harness::new()?;
    for (name, benchmark) in BENCHMARKS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|w| w == name))
    {
        println!("\n## {name}");
        benchmark(&harness)?;
    }
    Ok(())
}
