//! `corewise tune`.

pub mod cases;

use std::path::PathBuf;

use clap::Args;
use corewise_model::deployment::Deployment;
use corewise_model::refuse;
use corewise_model::results::{CommandError, CommandResult, ResultDetails};
use corewise_model::text::BadInput;
use corewise_question::CapacityQuestion;
use corewise_question::tune::{Case, TuneQuestion};
use corewise_report::printable;
use corewise_stack::Preset;

use super::flags::SearchFlags;
use super::{export, vary};
use crate::experiment::ExperimentBuilder;
use crate::output::note;
use crate::run::{RunRequest, Runner};
use crate::run_command::RunCommand;
use crate::secrets::private::PrivateFolder;
use crate::study::Study;
use crate::study::values::pair;
use crate::study::workload_keys::is_workload_key;

const DEFAULT_SECONDS_PER_CASE: f64 = 300.0;

/// Find the settings and CPU placement with the highest capacity, and confirm them against the baseline
#[derive(Args)]
#[command(mut_arg("budget", |budget| budget.help(
    "The time to spend on trials [default: 5m for each case, or more with think times]"
)))]
#[command(mut_arg("url", |url| url.hide(true)), mut_arg("max_rate", |rate| rate.hide(true)))]
#[command(after_help = "\
The baseline is the stack's stock preset, unless --preset says otherwise. The budget is 5 minutes by default, or more
for virtual users with think times.

Examples:
  corewise tune --stack nginx-php --workload support --budget 10m --export best/
  corewise tune --command 'gunicorn -w {{workers}} -b 127.0.0.1:{{port}} app:app' --vary workers=1..8
  corewise tune --stack nginx-php --workload support --across workload.replaced=0,0.3,0.6,1")]
pub struct Arguments {
    /// Try these values, such as workers=1..8 or model=event,thread (repeatable) [default: what suits the stack and machine]
    #[arg(long, value_name = "KEY=A,B,C", value_parser = pair)]
    vary: Vec<(String, String)>,
    /// Find the best deployment for each of these values (repeatable); workload.replaced gives a policy for adapt
    #[arg(long, value_name = "KEY=A,B,C", value_parser = pair)]
    across: Vec<(String, String)>,
    /// Write the best deployment to this folder, as files that run without corewise
    #[arg(long, value_name = "DIR")]
    export: Option<PathBuf>,
    #[command(flatten)]
    search: SearchFlags,
}

pub fn run(Arguments { vary, across, export, mut search }: Arguments) -> Result<CommandResult, CommandError> {
    vary::refuse_repeated_keys(vary.iter().chain(&across))?;
    let Study { deployment, run, .. } = &mut search.common.keys;
    (deployment.vary, deployment.across, run.export) = (vary, across, export.map(export::absolute));
    measure(search.request()?)
}

pub fn measure(request: RunRequest) -> Result<CommandResult, CommandError> {
    let mut runner = Runner::new(RunCommand::Tune, request, add_defaults)?;
    let experiment = &runner.experiment;
    check(&experiment.study)?;
    if let Some(folder) = &experiment.study.run.export {
        export::check(&experiment.study, &experiment.setup, folder, runner.force)?;
    }
    let cases = cases::all(experiment, &Deployment::default())?;
    let deployments = cases::neighbours(experiment, &cases);
    let policy_key = match &experiment.study.deployment.across[..] {
        [(key, _)] if is_workload_key(key) => Some(key.clone()),
        _ => None,
    };
    let search = runner.capacity_question(cases.iter().map(default_searches).sum());
    let question = TuneQuestion { search, cases, policy_key };
    let mut result = runner.run(&question, &deployments, *question.search.budget)?;
    if let (None, Some(ResultDetails::Tune(tuned))) = (&result.error, &result.details) {
        result.error = export_best(&runner, &tuned.decision.best.deployment).err();
    }
    Ok(result)
}

fn add_defaults(builder: &mut ExperimentBuilder) -> Result<(), CommandError> {
    check(&builder.study)?;
    if builder.study.target.command.is_none() && !builder.study.target.names_containers() {
        builder.study.deployment.preset.get_or_insert(Preset::Stock);
    }
    vary::set_first_values(builder)
}

fn check(study: &Study) -> Result<(), BadInput> {
    vary::require_one_slo(study)?;
    if study.target.url.is_some() {
        refuse!("tune changes the deployment, which corewise cannot do to a URL; use --stack or --command")
    } else if study.run.max_rate.is_some() {
        refuse!("tune saturates each deployment, so it takes no --max-rate")
    } else if study.run.export.is_some() && !study.deployment.across.is_empty() {
        refuse!("--export writes one deployment, and --across finds several; export from a run with --set instead")
    } else {
        Ok(())
    }
}

/// A case's default budget, as a number of capacity searches. With think times, each search is long already.
fn default_searches(case: &Case) -> usize {
    ((DEFAULT_SECONDS_PER_CASE / CapacityQuestion::default_budget(case.scale).as_secs_f64()).round() as usize).max(2)
}

/// Writes the deployment to the `--export` folder, if there is one.
pub fn export_best(Runner { experiment, force, .. }: &Runner, best: &Deployment) -> Result<(), CommandError> {
    let Some(folder) = &experiment.study.run.export else { return Ok(()) };
    let files =
        export::write(&experiment.study, &experiment.setup_for(best)?, folder, *force, &PrivateFolder::of_user())?;
    note(&printable(&format!("Exported to {}: {}", folder.display(), files.join(", "))));
    note("");
    Ok(())
}
