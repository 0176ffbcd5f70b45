//! `corewise explain`.

use std::path::{Component, Path};

use clap::Args;
use corewise_lab::folder;
use corewise_model::deployment::Deployment;
use corewise_model::reading::Reading;
use corewise_model::results::{CommandError, CommandResult};
use corewise_model::text::BadInput;
use corewise_model::units::Count;
use corewise_question::explain::ExplainQuestion;
use corewise_question::survey;

use super::flags::{self, SearchFlags};
use crate::experiment::{ExperimentBuilder, placement};
use crate::run::{RunRequest, Runner, shareable};
use crate::run_command::RunCommand;
use crate::study::Study;

/// Find a server's bottleneck, down to the function
#[derive(Args)]
#[command(after_help = "\
It finds the capacity on few and on many cores (by default 1 and the most there are), and profiles the server at \
saturation on each. Given a run folder in place of a URL, it reads that run and sends no load.

Examples:
  corewise explain --stack nginx-php --workload support
  corewise explain --command 'gunicorn -w {{workers}} -b 127.0.0.1:{{port}} app:app' --cores 1,4
  corewise explain http://127.0.0.1:8080/
  corewise explain corewise-runs/20250301-120000-capacity")]
pub struct Arguments {
    /// A further performance counter event, as perf names it: r01a2, cpu/event=0xa2,umask=1/, page-faults
    #[arg(long = "event", value_name = "NAME")]
    events: Vec<String>,
    #[command(flatten)]
    search: SearchFlags,
}

pub fn run(Arguments { events, mut search }: Arguments) -> Result<CommandResult, CommandError> {
    search.common.keys.run.events = events;
    let Some(path) = search.common.keys.target.url.take_if(|target| is_path(Path::new(target))) else {
        return measure(search.request()?);
    };
    if let Some(key) = flags::first_unused(&search.request()?, &Study::default())? {
        return Err(
            BadInput(format!("explain only reads the run {path}, so '{key}' has no effect; leave it out")).into()
        );
    }
    let result = survey::explained(shareable::read(Path::new(&path))?);
    Ok(CommandResult { run: Some(path), ..result })
}

pub fn measure(request: RunRequest) -> Result<CommandResult, CommandError> {
    let mut runner = Runner::new(RunCommand::Explain, request, add_core_counts)?;
    let passes = runner.experiment.counter_passes()?;
    let deployments: Vec<_> = match &runner.experiment.study.deployment.cores[..] {
        [] => vec![Deployment::default()],
        counts => counts.iter().map(|&cores| Deployment { cores: Some(cores), ..Deployment::default() }).collect(),
    };
    let class_shares = runner.experiment.setup.workload.class_shares();
    let question = ExplainQuestion {
        search: runner.capacity_question(deployments.len()),
        deployments,
        passes,
        class_shares,
        known: None,
    };
    let mut result = runner.run(&question, &question.deployments, *question.search.budget)?;
    if let Some(Err(error)) = result.run.as_ref().map(|run| write_folded(Path::new(run))) {
        result.error.get_or_insert(error);
    }
    Ok(result)
}

/// Whether the target is a run folder and not a URL without a scheme. It is enough that its first component exists, so
/// that a mistyped path is not taken for a host.
fn is_path(target: &Path) -> bool {
    target.components().next().is_some_and(|first| match first {
        Component::Normal(name) => name == "corewise-runs" || Path::new(name).exists(),
        _ => true,
    })
}

/// Adds the default core counts, and sorts them.
fn add_core_counts(builder: &mut ExperimentBuilder) -> Result<(), CommandError> {
    if builder.study.deployment.cores.is_empty() && builder.study.target.url.is_none() {
        let most = placement::default_core_counts(builder.hosts()?, &builder.study.deployment)?.into_iter().max();
        builder.study.deployment.cores = [Count(1)].into_iter().chain(most).collect();
    }
    let keys = &mut builder.study.deployment;
    keys.cores.sort();
    keys.cores.dedup();
    let cause = match keys.cores[..] {
        [Count(few), _, .., Count(many)] => {
            format!("explain compares two core counts, as in --cores {few},{many}; corewise scale takes more")
        }
        _ if keys.cpu_quota.len() > 1 => "explain takes one --cpu-quota; corewise scale takes a list".to_owned(),
        _ => return Ok(()),
    };
    Err(BadInput(cause).into())
}

/// Writes each of a run's profiles as folded stacks, for other flame graph tools.
pub fn write_folded(run: &Path) -> Result<(), CommandError> {
    for trial in folder::read(run)?.trials {
        let Some(Reading::Value(profile)) = trial.measurement().and_then(|measured| measured.profile.as_ref()) else {
            continue;
        };
        let cores = trial.spec.deployment.cores.map(|Count(cores)| format!("-{cores}")).unwrap_or_default();
        folder::save_folded(run, &format!("profile{cores}"), &profile.folded())?;
    }
    Ok(())
}
