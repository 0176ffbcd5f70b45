//! `corewise trace record`: runs tcpdump and imports its stream as it comes.

use std::io::{self, BufRead, BufReader, PipeReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use clap::Args;
use corewise_model::doubts::Doubt;
use corewise_model::results::trace::PacketCounts;
use corewise_model::results::{CommandError, ErrorCode};
use corewise_model::units::Span;
use corewise_sys::affinity;
use corewise_sys::supervisor::SupervisedProcess;
use corewise_trace::{ReadOptions, Recording};
use jiff::Timestamp;

use super::output::TraceOutput;
use super::summary::TraceSummary;
use crate::output::note;

/// The kernel hands packets over in blocks, a second after the first at the latest.
const LAST_BLOCK_WAIT: Duration = Duration::from_millis(1500);
/// tcpdump's buffer: half a second of a full gigabit link.
const BUFFER_KIB: &str = "65536";

/// Capture plain HTTP on an interface with tcpdump, until Ctrl-C or for a time
#[derive(Args)]
#[command(after_help = "Examples:\n  corewise trace record -i eth0 -p 8080 -d 10m -o live.trace")]
pub struct Arguments {
    /// The network interface
    #[arg(short, long, value_name = "NAME", default_value = "any")]
    interface: String,
    /// The server's TCP port
    #[arg(short, long, default_value_t = 80, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// How long to record [default: until Ctrl-C]
    #[arg(short, long, value_name = "TIME")]
    duration: Option<Span>,
    /// The trace to write
    #[arg(short, long, value_name = "FILE")]
    out: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

pub fn run(arguments: &Arguments) -> Result<TraceSummary, CommandError> {
    let mut output = TraceOutput::create(&arguments.out, arguments.force, &[])?;
    let (tcpdump, capture) = Tcpdump::start(arguments)?;
    let source = format!("port {} on {}", arguments.port, arguments.interface);
    let until = arguments.duration.map_or("until Ctrl-C".to_owned(), |duration| format!("for {duration}"));
    note(&format!("Recording {source} {until}"));

    let stopped = Arc::new(OnceLock::new());
    let stop = Arc::clone(&stopped);
    let writer = output.fill(
        move || Ok(Recording::read(&source, capture, &ReadOptions::default())?),
        move |record| stop.get().is_none_or(|&stop| record.time <= stop).then_some(record),
    )?;
    let began = Instant::now();
    let is_time = || arguments.duration.is_some_and(|duration| began.elapsed() >= *duration);
    let mut early = None;
    while early.is_none() && !is_time() && !output.interrupted.load(Ordering::Relaxed) {
        early = writer.poll();
    }
    if early.is_none() {
        stopped.get_or_init(Timestamp::now);
        std::thread::sleep(LAST_BLOCK_WAIT);
    }
    let messages = tcpdump.stop();
    let packets = packets(&messages).filter(|_| !matches!(early, Some(Ok(_))));
    let (mut info, mut doubts) = early.unwrap_or_else(|| writer.wait(&AtomicBool::new(false)))?;
    doubts.extend(match packets {
        Some(packets) => (packets.lost > 0).then(|| Doubt::packets_lost(packets.lost, packets.captured)),
        None => Some(Doubt::capture_ended(&messages.join("\n"))),
    });
    info.packets = packets;
    output.keep((info, doubts))
}

struct Tcpdump {
    process: SupervisedProcess,
    messages: io::Lines<BufReader<PipeReader>>,
}

impl Tcpdump {
    /// Returns once it listens, with the stream of its packets.
    fn start(Arguments { interface, port, .. }: &Arguments) -> Result<(Self, PipeReader), CommandError> {
        let spawn = || {
            let ((capture, out), (messages, errors)) = (io::pipe()?, io::pipe()?);
            let mut command = Command::new("tcpdump");
            command.args(["-n", "-p", "-s", "0", "-B", BUFFER_KIB, "-w", "-", "-i", interface, "tcp", "port"]);
            command.arg(port.to_string()).stdin(Stdio::null()).stdout(out).stderr(errors);
            let process = SupervisedProcess::spawn(command, &affinity::allowed()?)?;
            Ok((Self { process, messages: BufReader::new(messages).lines() }, capture))
        };
        let (mut tcpdump, capture) = spawn().map_err(|error: io::Error| {
            ErrorCode::BadInput.with_message(format!("cannot run tcpdump: {error}; is it installed?"))
        })?;
        let mut messages = Vec::new();
        for line in tcpdump.messages.by_ref().map_while(Result::ok) {
            if line.contains("listening on") {
                return Ok((tcpdump, capture));
            }
            messages.push(line);
        }
        let messages = messages.join("\n");
        let hint = if messages.contains("permi") { "\nCapturing needs root, or tcpdump with CAP_NET_RAW." } else { "" };
        Err(ErrorCode::BadInput.with_message(format!("cannot record on {interface}:\n{messages}{hint}")))
    }

    /// Stops it, and returns the rest of its messages.
    fn stop(self) -> Vec<String> {
        drop(self.process);
        self.messages.map_while(Result::ok).filter(|line| !line.is_empty()).collect()
    }
}

/// The counts in tcpdump's messages, such as `12 packets dropped by kernel`.
fn packets(messages: &[String]) -> Option<PacketCounts> {
    let counts = |words: &'static str| {
        let lines = messages.iter().filter(move |line| line.contains(words));
        lines.filter_map(|line| line.split(' ').next()?.parse::<u64>().ok())
    };
    Some(PacketCounts { captured: counts(" captured").next()?, lost: counts(" dropped by ").sum() })
}
