//! `corewise replay`.

use clap::Args;
use corewise_model::load::Load;
use corewise_model::recording::RecordingSegment;
use corewise_model::refuse;
use corewise_model::results::{CommandError, CommandResult, ErrorCode, ResultDetails};
use corewise_model::run::StoredRun;
use corewise_model::text::BadInput;
use corewise_model::trial::{Trial, TrialPurpose};
use corewise_model::units::{Count, Rate, Span, scaled_number};
use corewise_question::Question;
use corewise_question::replay::ReplayQuestion;

use super::flags::StudyFlags;
use super::load::{absolute_slos, check_max_rate};
use crate::output::note;
use crate::run::{RunRequest, Runner};
use crate::run_command::RunCommand;
use crate::secrets::redact::Redactor;
use crate::study::Study;

/// Enough to keep a small stack busy, and few enough that its latencies are still mostly its own work.
const WARM_UP_CONNECTIONS: Count = Count(8);
const MAX_SECONDS: f64 = 30.0 * 86_400.0;
/// A longer replay is announced, since the user may not have meant it.
const WARNING_SECONDS: f64 = 3600.0;

/// Replay recorded traffic, and report latency, throughput and errors
#[derive(Args)]
#[command(
    mut_arg("url", |url| url.long("to").value_name("URL")),
    mut_arg("warmup", |warmup| warmup.help("First send this much of the recording at full speed: the part before --since, or else its beginning")),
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
    /// Access logs, packet captures, HAR files or traces, a folder from `trace sample`, or - for standard input
    #[arg(value_name = "FILE")]
    files: Vec<String>,
    /// How many times faster than recorded, such as 10x or 0.5x [default: 1x]
    #[arg(long, value_name = "TIMES")]
    speed: Option<String>,
    /// Requests a second, in the recorded order but not at the recorded times
    #[arg(short = 'R', long)]
    rate: Option<Rate>,
    /// The most requests in flight [default: no limit, and 8 in the warm-up]
    #[arg(short, long, value_name = "N")]
    connections: Option<Count>,
    /// Never send more requests a second than this: the warm-up is held to it, and a faster replay is refused
    #[arg(long, value_name = "RATE")]
    max_rate: Option<Rate>,
    #[command(flatten)]
    common: StudyFlags,
}

pub fn run(
    Arguments { files, speed, rate, connections, max_rate, mut common }: Arguments,
) -> Result<CommandResult, CommandError> {
    let Study { traffic, run: keys, .. } = &mut common.keys;
    (traffic.recordings, keys.speed, keys.rate, keys.connections, keys.max_rate) =
        (files, speed, rate, connections, max_rate);
    measure(common.request()?)
}

pub fn measure(request: RunRequest) -> Result<CommandResult, CommandError> {
    let (load, slos) = (load(&request.study)?, absolute_slos(&request.study.run.slo)?);
    let mut runner = Runner::new(RunCommand::Replay, request, |_| Ok(()))?;
    let (keys, playlist) = (&runner.experiment.study.run, runner.experiment.setup.workload.playlist());
    let playlist = playlist.ok_or_else(|| ErrorCode::Internal.with_message("the workload is not a recording"))?;
    let (warm_up, windows) = playlist.segments.split_at(playlist.warm_up_blocks);
    let requests = match load {
        Load::Speed(times) if keys.max_rate.is_some() => {
            (times * playlist.recorded.peak_rate).max(runner.experiment.recordings.busiest_second(times)? as f64)
        }
        _ => keys.rate.map_or(0.0, |rate| rate.0),
    };
    check_max_rate(keys, load, requests)?;
    let question = ReplayQuestion {
        warm_up: warm_up.to_vec(),
        windows: windows.to_vec(),
        traffic: playlist.traffic.clone(),
        skipped: playlist.recorded.skipped.clone(),
        load,
        warm_up_connections: keys.connections.unwrap_or(WARM_UP_CONNECTIONS),
        slos,
        seed: keys.seed.unwrap_or_default(),
    };
    let expected = duration(&question)?;
    runner.run(&question, &[Default::default()], *expected)
}

/// The result of a run whose recording is gone. It lacks what only that can tell: its summary, the length of its
/// warm-up, and the weights of a sample's windows.
pub fn from_trials(study: &Study, run: &StoredRun) -> Result<CommandResult, CommandError> {
    let trials = Vec::from_iter(run.trials.iter().filter(|trial| trial.spec.purpose == TrialPurpose::Given).cloned());
    let window = |_: &Trial| RecordingSegment { start: run.metadata.started, seconds: 1.0, requests: 1, weight: 1.0 };
    let question = ReplayQuestion {
        warm_up: Vec::new(),
        windows: trials.iter().map(window).collect(),
        traffic: None,
        skipped: Default::default(),
        load: load(study)?,
        warm_up_connections: WARM_UP_CONNECTIONS,
        slos: absolute_slos(&study.run.slo)?,
        seed: 0,
    };
    let mut result = question.conclude(&trials);
    if let Some(ResultDetails::Replay(replay)) = &mut result.details {
        replay.sample = None;
    }
    note("The recording cannot be read, so the result has only what the trials measured.");
    Ok(result)
}

fn load(study: &Study) -> Result<Load, BadInput> {
    if let Some(url) =
        study.traffic.recordings.iter().find(|file| file.starts_with("http://") || file.starts_with("https://"))
    {
        return refuse!("name the server with --to {}", Redactor::default().url(url));
    }
    match (&study.run.speed, study.run.rate) {
        _ if study.traffic.recordings.is_empty() => refuse!("name the recording: corewise replay FILE --to URL"),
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

fn duration(question: &ReplayQuestion) -> Result<Span, BadInput> {
    let seconds: f64 = question.windows.iter().map(|window| question.seconds(window)).sum();
    let remedy = "raise --speed or -R, or choose a part with --since and --until";
    if question.is_too_fast() {
        return refuse!("{} would be over 20 million requests a second; give a lower --speed", question.load);
    } else if seconds > MAX_SECONDS {
        return refuse!("at {} this would take over 30 days; {remedy}", question.load);
    } else if seconds > WARNING_SECONDS {
        note(&format!("At {} this takes {:.1} hours. For less, {remedy}.", question.load, seconds / 3600.0));
    }
    Ok(Span::from_secs(seconds))
}
