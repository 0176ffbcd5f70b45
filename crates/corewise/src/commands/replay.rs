//! `corewise replay`.

use clap::Args;
use corewise_model::answer::{Answer, Problem, ProblemCode, Unit};
use corewise_model::refuse;
use corewise_model::text::BadInput;
use corewise_model::trial::Load;
use corewise_model::units::{Count, Rate, Span, scaled_number};
use corewise_question::replay::ReplayQuestion;

use super::Shared;
use super::load::{absolute, within_max_rate};
use crate::inquiry::Inquiry;
use crate::output::note;
use crate::secrets::redact::Redactor;
use crate::study::Study;

/// Enough to keep a small stack busy, and few enough that its latencies are still mostly its own work.
const WARM_UP_CONNECTIONS: Count = Count(8);
const LONGEST_SECONDS: f64 = 30.0 * 86_400.0;
/// Whoever waits longer than this may not have meant to.
const LONG_SECONDS: f64 = 3600.0;

/// Send recorded traffic, and report what happened
#[derive(Args)]
#[command(
    mut_arg("url", |url| url.long("to").value_name("URL")),
    mut_arg("warmup", |warmup| warmup.help("First send so much recorded time at full speed: that before --since, or else the first")),
    mut_args(|flag| if matches!(flag.get_id().as_str(), "workload" | "path" | "method" | "body") { flag.hide(true) } else { flag }),
    after_help = "\
A stack serves a stand-in site with the recorded paths and sizes. A time for --since or --until is one
such as 2026-03-01T14:00:00Z, or counts from the first request: 90s, 2h30m, 1d.

Examples:
  corewise replay access.log.gz --stack nginx --speed 100x
  corewise replay access.log.1 access.log --to http://staging:8080 --since 14h --until 15h --warmup 2h
  corewise replay capture.pcap --to localhost:8080 -R 5k --methods all"
)]
pub struct Arguments {
    /// Access logs, captures, HAR files or traces, a folder from `trace sample`, or - for standard input
    #[arg(value_name = "FILE")]
    files: Vec<String>,
    /// How many times faster than recorded, such as 10x or 0.5x [default: 1x]
    #[arg(long, value_name = "TIMES")]
    speed: Option<String>,
    /// Requests a second, in the recorded order but not at the recorded times
    #[arg(short = 'R', long)]
    rate: Option<Rate>,
    /// The most requests under way at once [default: no cap, and 8 in the warm-up]
    #[arg(short, long, value_name = "N")]
    connections: Option<Count>,
    /// Never offer more requests a second than this: the warm-up is held to it, and a faster replay is refused
    #[arg(long, value_name = "RATE")]
    max_rate: Option<Rate>,
    #[command(flatten)]
    shared: Shared,
}

pub fn run(Arguments { files, speed, rate, connections, max_rate, mut shared }: Arguments) -> Result<Answer, Problem> {
    shared.flags = Study { recordings: files, speed, rate, connections, max_rate, ..shared.flags };
    let given = shared.given()?;
    let (load, slos) = (load(&given)?, absolute(&given.slo)?);
    let inquiry = Inquiry::single("replay", given)?;
    let playlist = inquiry.checked.setup.workload.playlist();
    let playlist = playlist.ok_or_else(|| ProblemCode::Internal.because("the workload is no recording"))?;
    let (warm_up, windows) = playlist.stretches.split_at(playlist.warm_up_blocks);
    let busiest = playlist.recorded.peak_rate;
    let requests = load.level().map_or(0.0, |(level, unit)| if unit == Unit::Speed { level * busiest } else { level });
    within_max_rate(&inquiry.study, load, requests)?;
    let question = ReplayQuestion {
        warm_up: warm_up.to_vec(),
        windows: windows.to_vec(),
        traffic: playlist.traffic.clone(),
        skipped: playlist.recorded.skipped.clone(),
        load,
        warm_up_connections: inquiry.study.connections.unwrap_or(WARM_UP_CONNECTIONS),
        slos,
        seed: inquiry.study.seed.unwrap_or_default(),
    };
    let expected = length(&question)?;
    inquiry.ask(&question, &[Default::default()], *expected)
}

fn load(study: &Study) -> Result<Load, BadInput> {
    if let Some(url) = study.recordings.iter().find(|file| file.starts_with("http://") || file.starts_with("https://"))
    {
        return refuse!("name the server with --to {}", Redactor::default().url(url));
    }
    match (&study.speed, study.rate) {
        _ if study.recordings.is_empty() => refuse!("name the recording: corewise replay FILE --to URL"),
        (Some(_), Some(_)) => refuse!("give --speed or -R, not both"),
        (None, Some(rate)) => Ok(Load::Rate(rate)),
        (None, None) => Ok(Load::Speed(1.0)),
        (Some(text), None) => match scaled_number(text.trim().trim_end_matches(['x', 'X', '×'])) {
            Ok(times) if times > 0.0 => Ok(Load::Speed(times)),
            Err(cause) if text.contains(',') => Err(cause.within("--speed")),
            _ => refuse!("--speed: '{text}' is not a speed such as 10x or 0.5x"),
        },
    }
}

fn length(question: &ReplayQuestion) -> Result<Span, BadInput> {
    let seconds: f64 = question.windows.iter().map(|window| question.seconds(window)).sum();
    let remedy = "raise --speed or -R, or choose a part with --since and --until";
    if question.is_too_fast() {
        return refuse!("{} would be over 20 million requests a second; give a lower --speed", question.load);
    } else if seconds > LONGEST_SECONDS {
        return refuse!("at {} this would take over 30 days; {remedy}", question.load);
    } else if seconds > LONG_SECONDS {
        note(&format!("At {} this takes {:.1} hours. For less, {remedy}.", question.load, seconds / 3600.0));
    }
    Ok(Span::from_secs(seconds))
}
