//! `corewise explain`.

use std::path::{Component, Path};

use clap::Args;
use corewise_lab::folder;
use corewise_model::answer::{Answer, Problem};
use corewise_model::deployment::Deployment;
use corewise_model::measurement::Reading;
use corewise_model::refuse;
use corewise_model::text::BadInput;
use corewise_model::units::Count;
use corewise_question::explain::ExplainQuestion;
use corewise_question::survey;

use super::Searching;
use crate::inquiry::Inquiry;
use crate::secrets::shareable;
use crate::study::Study;

/// Name what limits a server, down to the function
#[derive(Args)]
#[command(after_help = "\
It finds the capacity on few and on many cores (by default 1 and the most there are), and profiles the server at \
saturation on each. Given a run folder in place of a URL, it reads that run and sends no load.

Examples:
  corewise explain --stack nginx-php --workload support
  corewise explain --command 'gunicorn -w {{workers}} -b 127.0.0.1:{{port}} app:app' --cores 1,4
  corewise explain http://127.0.0.1:8080/ --pid 4242
  corewise explain corewise-runs/20250301-120000-capacity")]
pub struct Arguments {
    /// A further event to count, as perf names it: r01a2, cpu/event=0xa2,umask=1/, page-faults
    #[arg(long = "event", value_name = "NAME")]
    events: Vec<String>,
    #[command(flatten)]
    searching: Searching,
}

pub fn run(Arguments { events, mut searching }: Arguments) -> Result<Answer, Problem> {
    searching.shared.flags.events = events;
    if let Some(path) = searching.shared.flags.url.take_if(|target| is_path(Path::new(target))) {
        return stored(path, searching);
    }
    let mut inquiry = Inquiry::searching("explain", searching, with_cores)?;
    let passes = inquiry.study.counter_passes()?;
    let deployments: Vec<_> = match &inquiry.study.cores[..] {
        [] => vec![Deployment::default()],
        counts => counts.iter().map(|&cores| Deployment { cores: Some(cores), ..Deployment::default() }).collect(),
    };
    let question = ExplainQuestion { search: inquiry.capacity_question(deployments.len()), deployments, passes };
    let mut answer = inquiry.ask(&question, &question.deployments, *question.search.budget)?;
    if let Some(Err(problem)) = answer.run.as_ref().map(|run| write_folded(Path::new(run))) {
        answer.error.get_or_insert(problem);
    }
    Ok(answer)
}

/// A URL may lack its scheme. What begins as a path here does is a run, so that a mistyped one is not taken for a host.
fn is_path(target: &Path) -> bool {
    target.components().next().is_some_and(|first| match first {
        Component::Normal(name) => name == "corewise-runs" || Path::new(name).exists(),
        _ => true,
    })
}

fn stored(
    path: String,
    Searching { budget, max_rate, connections, resume, shared }: Searching,
) -> Result<Answer, Problem> {
    let given = Study { budget, max_rate, connections, ..shared.given()? };
    if let Some(key) = Study::default().first_difference(&given)?.or(resume.map(|_| "resume".to_owned())) {
        return Err(
            BadInput(format!("explain only reads the run {path}, so '{key}' has no effect; leave it out")).into()
        );
    }
    let answer = survey::explained(shareable::read(Path::new(&path))?);
    Ok(Answer { run: Some(path), ..answer })
}

/// Writes out the core counts, and puts them in order.
fn with_cores(mut study: Study) -> Result<Study, Problem> {
    if study.cores.is_empty() && study.url.is_none() {
        study.cores = [Count(1)].into_iter().chain(study.usual_core_counts()?.into_iter().max()).collect();
    }
    study.cores.sort();
    study.cores.dedup();
    refuse_lists(&study)?;
    Ok(study)
}

fn refuse_lists(study: &Study) -> Result<(), BadInput> {
    match study.cores[..] {
        [Count(few), _, .., Count(many)] => {
            refuse!("explain compares two core counts, as in --cores {few},{many}; corewise scale takes more")
        }
        _ if study.cpu_quota.len() > 1 => refuse!("explain takes one --cpu-quota; corewise scale takes a list"),
        _ => Ok(()),
    }
}

/// For other flame graph tools.
pub fn write_folded(run: &Path) -> Result<(), Problem> {
    for trial in folder::read(run)?.trials {
        let Some(Reading::Value(profile)) = trial.measurement().and_then(|measured| measured.profile.as_ref()) else {
            continue;
        };
        let cores = trial.spec.deployment.cores.map(|Count(cores)| format!("-{cores}")).unwrap_or_default();
        folder::save_folded(run, &format!("profile{cores}"), &profile.folded())?;
    }
    Ok(())
}
