//! `corewise load`.

use clap::Args;
use corewise_model::load::{Load, LoadUnit};
use corewise_model::load_profile::{LoadProfile, Stage};
use corewise_model::refuse;
use corewise_model::results::{CommandError, CommandResult};
use corewise_model::slo::{Slo, SloSpec};
use corewise_model::text::BadInput;
use corewise_model::trial::{TrialPurpose, TrialSpec};
use corewise_model::units::{Count, Rate, Span, readable_number};
use corewise_question::LoadQuestion;

use super::flags::StudyFlags;
use crate::run::{RunRequest, Runner};
use crate::run_command::RunCommand;
use crate::study::RunKeys;

// The defaults are those of wrk.
const DEFAULT_CLIENTS: Count = Count(10);
const DEFAULT_DURATION: Span = Span::from_millis(10_000);
const MAX_STAGES: usize = 200;

/// Run a load test at one rate or concurrency, or in stages, and report latency, throughput and errors
#[derive(Args)]
#[command(after_help = "\
Without --slo, the verdict asks only that under 0.1% of the requests fail.

Examples:
  corewise load http://127.0.0.1:8080/ -R 10k -d 10s
  corewise load localhost:8080/api -c 64 --body @order.json -H 'Content-Type: application/json'
  corewise load localhost:8080 --stage 30s:200 --stage 5s:2k --stage 1m:200
  corewise load --stack nginx -R 20k --slo 'p99<5ms'")]
pub struct Arguments {
    /// Open loop: send this many requests (or visits, if the workload has them) a second, however slowly the server responds
    #[arg(short = 'R', long)]
    rate: Option<Rate>,
    /// Closed loop: connections that each send their next request as soon as a response arrives; with -R, the most to open [default: 10; with -R, no limit]
    #[arg(short, long, value_name = "N")]
    connections: Option<Count>,
    /// Closed loop, for a workload of visits: virtual users, with think times between pages
    #[arg(long, value_name = "N")]
    users: Option<Count>,
    /// How long to measure [default: 10s]
    #[arg(short, long, value_name = "TIME")]
    duration: Option<Span>,
    /// Ramp linearly to LEVEL over DURATION (repeatable). LEVEL is a rate, or users where the workload counts them; the first stage starts from 0, -R or --users
    #[arg(long, value_name = "DURATION:LEVEL")]
    stage: Vec<Stage>,
    /// Never send more requests a second than this: a closed loop is held to it, and a higher load is refused
    #[arg(long, value_name = "RATE")]
    max_rate: Option<Rate>,
    /// Accepted for scripts written for wrk: percentiles are always shown
    #[arg(short = 'L', long, hide = true)]
    latency: bool,
    /// Refused, with a hint at what replaces wrk's scripts
    #[arg(short, long, hide = true)]
    script: Option<String>,
    #[command(flatten)]
    common: StudyFlags,
}

pub fn run(arguments: Arguments) -> Result<CommandResult, CommandError> {
    let Arguments { rate, connections, users, duration, stage, max_rate, script, mut common, .. } = arguments;
    if script.is_some() {
        let instead = "use -X, -H and --body for one request, or --workload FILE for several";
        return Err(BadInput(format!("corewise runs no Lua scripts: {instead}")).into());
    }
    let keys = &mut common.keys.run;
    (keys.rate, keys.connections, keys.users, keys.duration, keys.max_rate) =
        (rate, connections, users, duration, max_rate);
    keys.stage = stage;
    measure(common.request()?)
}

pub fn measure(request: RunRequest) -> Result<CommandResult, CommandError> {
    let mut runner = Runner::new(RunCommand::Load, request, |_| Ok(()))?;
    let (keys, workload) = (&mut runner.experiment.study.run, &runner.experiment.setup.workload);
    let scale = workload.scale();
    let (load, profile) = match keys.stage.is_empty() {
        true => (load(keys, scale.unit)?, None),
        false => staged(keys, scale.unit).map(|(peak, profile)| (peak, Some(profile)))?,
    };
    let requests = match load.level() {
        Some((rate, LoadUnit::RequestsPerSecond)) => rate,
        Some((visits, LoadUnit::VisitsPerSecond)) => visits * workload.requests_per_visit(),
        Some((users, unit)) if unit == scale.unit => users * scale.requests_per_level,
        _ => 0.0,
    };
    check_max_rate(keys, load, requests)?;
    let duration =
        profile.as_ref().map_or_else(|| *keys.duration.get_or_insert(DEFAULT_DURATION), LoadProfile::duration);
    let (warmup, seed) = (keys.warmup.unwrap_or_default(), keys.seed.unwrap_or_default());
    let spec =
        TrialSpec { profile, has_timeline: true, ..TrialSpec::new(TrialPurpose::Given, load, warmup, duration, seed) };
    if spec.duration < Span::from_millis(100) {
        return Err(BadInput("--duration must be at least 100ms".to_owned()).into());
    }
    let expected = *spec.warmup + *spec.duration;
    let question = LoadQuestion { spec, slos: absolute_slos(&keys.slo)? };
    runner.run(&question, &[Default::default()], expected)
}

/// The load that the keys ask for. A default is written to them, so that it is stored.
fn load(keys: &mut RunKeys, unit: LoadUnit) -> Result<Load, BadInput> {
    match (keys.rate, keys.users, unit) {
        (_, Some(_), LoadUnit::RequestsPerSecond | LoadUnit::Speed) => {
            refuse!("--users needs a workload of visits, such as --workload support")
        }
        (Some(_), Some(_), _) => refuse!("give -R or --users, not both"),
        (Some(rate), None, LoadUnit::RequestsPerSecond | LoadUnit::Speed) => Ok(Load::Rate(rate)),
        (Some(rate), None, _) => Ok(Load::Visits(rate)),
        (None, Some(Count(2_000_001..)), _) => refuse!("--users may be 2,000,000 at most"),
        (None, Some(users), _) => Ok(Load::Users(users)),
        (None, None, LoadUnit::Users) if keys.connections.is_none() => {
            Ok(Load::Users(*keys.users.insert(DEFAULT_CLIENTS)))
        }
        (None, None, _) => Ok(Load::Connections(*keys.connections.get_or_insert(DEFAULT_CLIENTS))),
    }
}

/// The peak of the stages, and their course. `-R` or `--users` is the level at the start, and says what the levels count.
fn staged(keys: &RunKeys, unit: LoadUnit) -> Result<(Load, LoadProfile), BadInput> {
    let start = keys.rate.map(|rate| rate.0).or(keys.users.map(|users| users.0.into()));
    let profile = LoadProfile { start: start.unwrap_or_default(), stages: keys.stage.clone() };
    if unit == LoadUnit::Speed {
        return refuse!(
            "--stage needs a workload of requests or visits; corewise replay follows a recording's own rate"
        );
    } else if keys.duration.is_some() {
        return refuse!("give --stage or --duration, not both");
    } else if profile.stages.len() > MAX_STAGES {
        return refuse!("there may be {MAX_STAGES} stages at most");
    } else if profile.peak() == 0.0 {
        return refuse!("the stages send nothing; give one a duration and a level above 0");
    }
    let counts_users = keys.users.is_some() || keys.rate.is_none() && unit == LoadUnit::Users;
    let mut peak = RunKeys {
        rate: (keys.rate.is_some() || !counts_users).then_some(Rate(profile.peak())),
        users: counts_users.then_some(Count(profile.peak().ceil() as u32)),
        ..RunKeys::default()
    };
    Ok((load(&mut peak, unit)?, profile))
}

/// Refuses a load that comes to more `requests` a second than the study allows.
pub fn check_max_rate(keys: &RunKeys, load: Load, requests: f64) -> Result<(), BadInput> {
    match keys.max_rate.filter(|max| requests > max.0) {
        Some(Rate(max)) => {
            let [requests, max] = [requests, max].map(readable_number);
            refuse!(
                "{load} would offer {requests} requests a second, and max_rate is {max}; lower the load, or raise --max-rate"
            )
        }
        None => Ok(()),
    }
}

/// The SLOs of a run at a given load, which has no light-load trial for a limit to be relative to.
pub fn absolute_slos(slos: &[SloSpec]) -> Result<Vec<Slo>, BadInput> {
    let slo = |spec: &SloSpec| match spec.absolute() {
        Some(slo) => Ok(slo),
        None => refuse!(
            "--slo {spec}: no trial at light load is run here for it to be relative to; give the limit as a time"
        ),
    };
    if slos.is_empty() { Ok(vec![Slo::errors_only()]) } else { slos.iter().map(slo).collect() }
}
