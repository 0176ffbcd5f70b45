//! `corewise capacity`.

use std::path::{Path, PathBuf};

use clap::Args;
use corewise_lab::folder::Folder;
use corewise_model::answer::{Answer, Problem};
use corewise_model::refuse;
use corewise_model::run::Facts;
use corewise_model::slo::Goal;
use corewise_model::text::BadInput;
use corewise_model::trial::{Load, Outcome, Trial};
use corewise_model::units::{Count, Rate, Span};
use corewise_question::CapacityQuestion;

use super::{Shared, completed};
use crate::session;
use crate::study::Study;
use crate::study::check::Checked;

const QUESTION: &str = "capacity";

/// Find how much load a server carries within a latency objective
#[derive(Args)]
#[command(after_help = "\
Without --slo, p99 must stay under the larger of 20 ms and five times its value at light load;
the support workload has its own objective, --slo support.

Examples:
  corewise capacity
  corewise capacity --stack nginx --slo 'p99<20ms'
  corewise capacity --command 'gunicorn -w {{workers}} -b 127.0.0.1:{{port}} app:app'
  corewise capacity http://127.0.0.1:8080/ --slo 'mean<5ms' --slo 'p99.9<50ms'")]
pub struct Arguments {
    /// The time to spend on trials; more gives a narrower interval [default: 60s, or more for users who think]
    #[arg(long, value_name = "TIME")]
    budget: Option<Span>,
    /// Never offer more requests a second than this
    #[arg(long, value_name = "RATE")]
    max_rate: Option<Rate>,
    /// The most connections to open [default: as many as the load needs]
    #[arg(short, long, value_name = "N")]
    connections: Option<Count>,
    /// Go on with the run in this folder; a larger --budget adds to a finished one
    #[arg(long, value_name = "RUN", conflicts_with = "out")]
    resume: Option<PathBuf>,
    #[command(flatten)]
    shared: Shared,
}

pub fn run(Arguments { budget, max_rate, connections, resume, mut shared }: Arguments) -> Result<Answer, Problem> {
    shared.flags = Study { budget, max_rate, connections, ..shared.flags };
    let given = shared.given()?;
    if given.budget.is_some_and(|budget| budget < Span::from_millis(1000)) {
        return Err(BadInput("--budget must be at least 1s".to_owned()).into());
    }
    let (study, checked, folder, history) = match resume {
        Some(path) => resumed(&path, given)?,
        None => {
            let mut study = completed(given);
            if study.slo.is_empty() && study.workload.as_deref() == Some("support") {
                study.slo.push("support".parse()?);
            }
            let checked = study.check(QUESTION)?;
            study.timeout = Some(checked.setup.workload.timeout);
            study.budget.get_or_insert(CapacityQuestion::usual_budget(checked.setup.workload.scale()));
            let folder = Folder::create(study.out.as_deref(), &study.stored()?.text()?, &checked.facts)?;
            (study, checked, folder, Vec::new())
        }
    };
    let scale = checked.setup.workload.scale();
    let question = CapacityQuestion {
        goals: if study.slo.is_empty() { vec![Goal::usual()] } else { study.slo },
        budget: study.budget.unwrap_or(CapacityQuestion::usual_budget(scale)),
        scale,
        max_rate: study.max_rate,
        connection_cap: study.connections,
        warmup: study.warmup,
        seed: study.seed.unwrap_or_default(),
    };
    session::run(&question, checked, Some(folder), history, *question.budget)
}

fn resumed(path: &Path, given: Study) -> Result<(Study, Checked, Folder, Vec<Trial>), Problem> {
    let (folder, mut run) = Folder::resume(&std::path::absolute(path).unwrap_or(path.to_owned()))?;
    if run.facts.question != QUESTION {
        return Err(
            BadInput(format!("{} is a run of {}, not of {QUESTION}", path.display(), run.facts.question)).into()
        );
    }
    let stored = Study::parse(&run.study).map_err(|cause| cause.within(path.join("study.toml").display()))?;
    let study = stored.clone().overridden_by(given)?;
    let study = Study { budget: study.budget.max(stored.budget), ..study };
    study.refuse_masks()?;
    same_study(&stored, &study.stored()?)?;
    // The study's relative paths count from there, and its command runs there. Should that folder be gone, whatever
    // needs it says so.
    drop(run.facts.directory.as_ref().map(std::env::set_current_dir));
    let checked = study.check(QUESTION)?;
    same_facts(&run.facts, &checked.facts)?;
    // Whatever ended the run may have been mended since, so it is tried again.
    let answered = |trial: &Trial| trial.measurement().is_some_and(|measured| measured.observed(None).errors() == 0);
    let was_dead_end = |trial: &mut Trial| match trial.outcome {
        Outcome::FailedToStart(_) | Outcome::Lost(_) => true,
        _ => trial.spec.load == Load::OneOfEach && !answered(trial),
    };
    while run.trials.pop_if(was_dead_end).is_some() {}
    folder.save_study(&study.stored()?.text()?)?;
    Ok((study, Checked { facts: run.facts, ..checked }, folder, run.trials))
}

/// Trials can be pooled only if they measure the same thing.
fn same_study(stored: &Study, now: &Study) -> Result<(), BadInput> {
    let now = Study { budget: stored.budget, pid: stored.pid, ..now.clone() };
    match stored.first_difference(&now)? {
        Some(key) => {
            refuse!("--resume goes on with the same study, so '{key}' cannot change; start a new run for that")
        }
        None => Ok(()),
    }
}

fn same_facts(then: &Facts, now: &Facts) -> Result<(), BadInput> {
    let cpus = |facts: &Facts| {
        let hosts = facts
            .hosts
            .iter()
            .map(|host| (host.cpu_model.clone(), host.server_cpus.clone(), host.generator_cpus.clone()));
        hosts.collect::<Vec<_>>()
    };
    let changed = then.settings.iter().find(|(key, value)| now.settings.get(*key) != Some(value));
    match changed {
        _ if cpus(then) != cpus(now) => {
            refuse!("the run was made on other CPUs than it would get here; start a new run")
        }
        _ if then.workload != now.workload => {
            refuse!("the workload has changed from {} to {}; start a new run", then.workload, now.workload)
        }
        Some((key, value)) => refuse!("the run had {key}={value}, which it would not get here; start a new run"),
        None => Ok(()),
    }
}
