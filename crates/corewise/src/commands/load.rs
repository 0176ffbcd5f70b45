//! `corewise load`.

use clap::Args;
use corewise_model::answer::{Answer, Problem, Unit};
use corewise_model::refuse;
use corewise_model::slo::{Goal, Slo};
use corewise_model::text::BadInput;
use corewise_model::trial::{Load, Purpose, TrialSpec};
use corewise_model::units::{Count, Rate, Span, readable_number};
use corewise_question::LoadQuestion;

use super::Shared;
use crate::inquiry::Inquiry;
use crate::study::Study;

// As in wrk.
const CLIENTS: Count = Count(10);
const DURATION: Span = Span::from_millis(10_000);

/// Apply one load, and report what happened
#[derive(Args)]
#[command(after_help = "\
Without --slo, the verdict asks only that under 0.1% of the requests go wrong.

Examples:
  corewise load http://127.0.0.1:8080/ -R 10k -d 10s
  corewise load localhost:8080/api -c 64 --body @order.json -H 'Content-Type: application/json'
  corewise load --stack nginx -R 20k --slo 'p99<5ms'")]
pub struct Arguments {
    /// Requests (or visits, in a workload of them) a second, whatever the server does (an open loop)
    #[arg(short = 'R', long)]
    rate: Option<Rate>,
    /// Alone, connections that each ask again at once (a closed loop); with -R, the most to open [default: 10; with -R, no cap]
    #[arg(short, long, value_name = "N")]
    connections: Option<Count>,
    /// For a workload of visits: users who think between pages (a closed loop)
    #[arg(long, value_name = "N")]
    users: Option<Count>,
    /// How long to measure [default: 10s]
    #[arg(short, long, value_name = "TIME")]
    duration: Option<Span>,
    /// Never offer more requests a second than this: a closed loop is held to it, and a higher load is refused
    #[arg(long, value_name = "RATE")]
    max_rate: Option<Rate>,
    /// Accepted for scripts written for wrk: percentiles are always shown
    #[arg(short = 'L', long, hide = true)]
    latency: bool,
    /// Refused, with what takes the place of wrk's scripts
    #[arg(short, long, hide = true)]
    script: Option<String>,
    #[command(flatten)]
    shared: Shared,
}

pub fn run(arguments: Arguments) -> Result<Answer, Problem> {
    let Arguments { rate, connections, users, duration, max_rate, script, mut shared, .. } = arguments;
    if script.is_some() {
        let instead = "use -X, -H and --body for one request, or --workload FILE for several";
        return Err(BadInput(format!("corewise runs no Lua scripts: {instead}")).into());
    }
    shared.flags = Study { rate, connections, users, duration, max_rate, ..shared.flags };
    let mut inquiry = Inquiry::single("load", shared.given()?)?;
    let study = &mut inquiry.study;
    let scale = inquiry.checked.setup.workload.scale();
    let load = load(study, scale.unit)?;
    let requests = match load.level() {
        Some((rate, Unit::RequestsPerSecond)) => rate,
        Some((visits, Unit::VisitsPerSecond)) => visits * inquiry.checked.setup.workload.requests_per_visit(),
        Some((users, unit)) if unit == scale.unit => users * scale.requests_per_level,
        _ => 0.0,
    };
    within_max_rate(study, load, requests)?;
    let (warmup, duration) = (study.warmup.unwrap_or_default(), *study.duration.get_or_insert(DURATION));
    let spec = TrialSpec::new(Purpose::Given, load, warmup, duration, study.seed.unwrap_or_default());
    if spec.duration < Span::from_millis(100) {
        return Err(BadInput("--duration must be at least 100ms".to_owned()).into());
    }
    let expected = *spec.warmup + *spec.duration;
    let question = LoadQuestion { spec, slos: absolute(&study.slo)? };
    inquiry.ask(&question, &[Default::default()], expected)
}

fn load(study: &mut Study, unit: Unit) -> Result<Load, BadInput> {
    match (study.rate, study.users, unit) {
        (_, Some(_), Unit::RequestsPerSecond | Unit::Speed) => {
            refuse!("--users needs a workload of visits, such as --workload support")
        }
        (Some(_), Some(_), _) => refuse!("give -R or --users, not both"),
        (Some(rate), None, Unit::RequestsPerSecond | Unit::Speed) => Ok(Load::Rate(rate)),
        (Some(rate), None, _) => Ok(Load::Visits(rate)),
        (None, Some(Count(2_000_001..)), _) => refuse!("--users may be 2,000,000 at most"),
        (None, Some(users), _) => Ok(Load::Users(users)),
        (None, None, Unit::Users) if study.connections.is_none() => Ok(Load::Users(*study.users.insert(CLIENTS))),
        (None, None, _) => Ok(Load::Connections(*study.connections.get_or_insert(CLIENTS))),
    }
}

/// Refuses a load that comes to more `requests` a second than the study allows.
pub fn within_max_rate(study: &Study, load: Load, requests: f64) -> Result<(), BadInput> {
    match study.max_rate.filter(|most| requests > most.0) {
        Some(Rate(most)) => {
            let [requests, most] = [requests, most].map(readable_number);
            refuse!(
                "{load} would offer {requests} requests a second, and max_rate is {most}; lower the load, or raise --max-rate"
            )
        }
        None => Ok(()),
    }
}

pub fn absolute(goals: &[Goal]) -> Result<Vec<Slo>, BadInput> {
    let slo = |goal: &Goal| match goal.absolute() {
        Some(slo) => Ok(slo),
        None => refuse!(
            "--slo {goal}: no trial at light load is run here for it to be relative to; give the limit as a time"
        ),
    };
    if goals.is_empty() { Ok(vec![Slo::errors_only()]) } else { goals.iter().map(slo).collect() }
}
