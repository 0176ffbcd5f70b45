//! `corewise survey`.

use std::path::{Path, PathBuf};

use clap::Args;
use corewise_lab::DeploymentSetup;
use corewise_model::deployment::Deployment;
use corewise_model::results::host::HostCheckResult;
use corewise_model::results::{CommandError, CommandResult, ErrorCode, ResultDetails};
use corewise_model::text::BadInput;
use corewise_model::trial::SurveyStage;
use corewise_model::units::{Count, Span, format_budget};
use corewise_question::CapacityQuestion;
use corewise_question::survey::{SurveyPlan, SurveyQuestion};
use corewise_question::tune::Case;
use corewise_report::printable;

use super::flags::SearchFlags;
use super::tune::{self, cases};
use super::{explain, export, vary};
use crate::experiment::{Experiment, ExperimentBuilder, placement};
use crate::output::note;
use crate::run::{RunRequest, Runner};
use crate::run_command::RunCommand;
use crate::study::Study;
use crate::study::values::pair;

const DEFAULT_BUDGET: Span = Span::from_millis(30 * 60 * 1000);

/// Find the capacity, the scaling with cores, the bottleneck and the best settings, in one report
#[derive(Args)]
#[command(mut_arg("budget", |budget| budget.help("The time for all stages together [default: 30m]")))]
#[command(after_help = "\
It checks the host, then does what capacity, scale, explain and tune do, and says what it has to skip. The budget is
30 minutes by default. --cores lists the sizes of the sweep; the other stages use the largest of them that leaves the
generator a core, or without --cores half the machine.

Examples:
  corewise survey --stack nginx-php --workload support --export best/
  corewise survey --command 'gunicorn -w {{workers}} -b 127.0.0.1:{{port}} app:app' --budget 10m
  corewise survey http://127.0.0.1:8080/ --budget 3m
  corewise survey --stack nginx --cores 1,2,4,8 --dry-run")]
pub struct Arguments {
    /// Tune among these values, such as workers=1..8 (repeatable) [default: what suits the stack and machine]
    #[arg(long, value_name = "KEY=A,B,C", value_parser = pair)]
    vary: Vec<(String, String)>,
    /// Write the best deployment to this folder, as files that run without corewise
    #[arg(long, value_name = "DIR")]
    export: Option<PathBuf>,
    #[command(flatten)]
    search: SearchFlags,
}

pub fn run(Arguments { vary, export, mut search }: Arguments) -> Result<CommandResult, CommandError> {
    vary::refuse_repeated_keys(&vary)?;
    let Study { deployment, run, .. } = &mut search.common.keys;
    (deployment.vary, run.export) = (vary, export.map(export::absolute));
    measure(search.request()?)
}

pub fn measure(request: RunRequest) -> Result<CommandResult, CommandError> {
    let mut runner = Runner::new(RunCommand::Survey, request, add_defaults)?;
    let question = question(runner.capacity_question(1), &runner.experiment)?;
    let (experiment, study, plan) = (&runner.experiment, &runner.experiment.study, question.plan(&runner.history));
    if let Err(reason) = plan.time(SurveyStage::Tune)
        && let Some(flag) =
            study.run.export.as_ref().map(|_| "--export").or(study.deployment.vary.first().map(|_| "--vary"))
    {
        return Err(BadInput(format!("{flag} is for the tuning, which cannot run: {reason}")).into());
    }
    if let Some(folder) = &study.run.export {
        export::check(study, &experiment.setup, folder, runner.force)?;
    }
    let mut deployments = plan.sizes().to_vec();
    if !deployments.contains(&question.deployment) {
        deployments.push(question.deployment.clone());
    }
    deployments.iter().try_for_each(|deployment| experiment.setup_for(deployment).map(drop))?;
    print_plan(&question, &plan);
    let mut result = runner.run(&question, &deployments, *question.search.budget)?;
    // The best deployment may meet an SLO that the surveyed one does not.
    if result.error.as_ref().is_none_or(|error| matches!(error.code, ErrorCode::NoLoadMeetsSlo | ErrorCode::Undecided))
    {
        result.error = write_extra_files(&runner, &result).err().or(result.error);
    }
    Ok(result)
}

fn add_defaults(builder: &mut ExperimentBuilder) -> Result<(), CommandError> {
    let Study { target, deployment, run, .. } = &mut builder.study;
    let refused = |cause: &str| Err(BadInput(cause.to_owned()).into());
    if deployment.cpu_quota.len() > 1 {
        return refused("survey takes one --cpu-quota; corewise scale takes a list");
    } else if !deployment.across.is_empty() {
        return refused("survey tunes for one workload, so it takes no 'across'; corewise tune does");
    }
    run.budget.get_or_insert(DEFAULT_BUDGET);
    if target.url.is_none() && target.command.is_none() && !target.names_containers() {
        deployment.preset.get_or_insert_default();
    }
    deployment.cores.sort();
    deployment.cores.dedup();
    if target.url.is_some() { Ok(()) } else { vary::set_first_values(builder) }
}

fn question(search: CapacityQuestion, experiment: &Experiment) -> Result<SurveyQuestion, CommandError> {
    let Experiment { study, hosts, .. } = experiment;
    let sized =
        |cores| Deployment { cores, cpu_quota: study.deployment.cpu_quota.first().copied(), ..Deployment::default() };
    let cores = surveyed_cores(experiment)?;
    let deployment = sized(cores);
    Ok(SurveyQuestion {
        search,
        preset: study.deployment.preset.map(|preset| preset.to_string()),
        sizes: core_counts(experiment, cores)?.map(|counts| counts.into_iter().map(Some).map(sized).collect()),
        passes: experiment.counter_passes()?,
        class_shares: experiment.setup.workload.class_shares(),
        case: case(experiment, &deployment)?,
        deployment,
        host: match study.run.dry_run {
            true => HostCheckResult { checks: Vec::new() },
            false => hosts.servers[0].check(corewise_host::CHECK_INTERVAL)?,
        },
    })
}

/// The cores of the deployment that is surveyed. None for a URL, and if no number of cores gives the study's own CPUs.
fn surveyed_cores(experiment: &Experiment) -> Result<Option<Count>, CommandError> {
    let study = &experiment.study;
    let setup_on = |cores| experiment.setup_for(&Deployment { cores: Some(cores), ..Deployment::default() });
    if study.target.url.is_some() {
        return Ok(None);
    }
    for &cores in study.deployment.cores.iter().rev() {
        if setup_on(cores)?.plan.shared.is_empty() {
            return Ok(Some(cores));
        }
    }
    let used = Count(experiment.setup.plan.server_cores().count() as u32);
    let cpus = |setup: &DeploymentSetup| Vec::from_iter(setup.plans().flatten().map(|plan| plan.server.clone()));
    let is_same = setup_on(used).is_ok_and(|setup| cpus(&setup) == cpus(&experiment.setup));
    Ok(study.deployment.cores.first().copied().or(is_same.then_some(used)))
}

/// The core counts of the scaling stage, or why it is skipped.
fn core_counts(
    Experiment { study, hosts, .. }: &Experiment,
    own: Option<Count>,
) -> Result<Result<Vec<Count>, String>, CommandError> {
    let reason = match study.deployment.cores.len() {
        _ if study.target.url.is_some() => "corewise cannot change the cores of a URL",
        2.. => return Ok(Ok(study.deployment.cores.clone())),
        1 => "--cores gives one size",
        0 if !study.deployment.cpu_quota.is_empty() => "the quota would hold every size back",
        0 => {
            let mut counts: Vec<_> =
                placement::default_core_counts(hosts, &study.deployment)?.into_iter().chain(own).collect();
            counts.sort();
            counts.dedup();
            if counts.len() > 1 {
                return Ok(Ok(counts));
            }
            "the server can have only one core"
        }
    };
    Ok(Err(reason.to_owned()))
}

/// What to tune, or why there is nothing.
fn case(experiment: &Experiment, baseline: &Deployment) -> Result<Result<Case, String>, CommandError> {
    let study = &experiment.study;
    let reason = if study.target.url.is_some() {
        "corewise cannot change the settings of a URL"
    } else if study.run.max_rate.is_some() {
        "it saturates each deployment, which --max-rate forbids"
    } else {
        match cases::all(experiment, baseline).map(|mut cases| cases.pop()) {
            Ok(Some(case)) => return Ok(Ok(case)),
            Err(error) if !study.deployment.vary.is_empty() => return Err(error),
            _ if study.target.command.is_some() => {
                "nothing is left to vary; put {{workers}} in the command, or use --vary"
            }
            _ => "nothing is left to vary; name settings with --vary",
        }
    };
    Ok(Err(reason.to_owned()))
}

fn print_plan(question: &SurveyQuestion, plan: &SurveyPlan) {
    let cores = |deployments: &mut dyn Iterator<Item = &Deployment>| {
        let counts = Vec::from_iter(deployments.filter_map(|it| it.cores).map(|Count(cores)| cores.to_string()));
        let unit = if counts == ["1"] { "core" } else { "cores" };
        if counts.is_empty() { String::new() } else { format!("on {} {unit}", counts.join(", ")) }
    };
    let own = [&question.deployment];
    note(&format!("The survey takes about {}:", format_budget(question.search.budget.as_secs_f64())));
    for stage in SurveyStage::ALL {
        let scope = match (stage, &question.case) {
            (SurveyStage::Scale, _) => cores(&mut plan.sizes().iter()),
            (SurveyStage::Explain, _) => cores(&mut plan.smaller_deployment().into_iter().chain(own)),
            (SurveyStage::Tune, Ok(case)) => Vec::from_iter(case.knobs.iter().map(|knob| knob.key.as_str())).join(", "),
            _ => cores(&mut own.into_iter()),
        };
        let (time, scope) = match plan.time(stage) {
            Ok(seconds) if seconds < 90.0 => (format!("{:.0}s", seconds.max(1.0)), scope),
            Ok(seconds) => (format!("{:.0}m", seconds / 60.0), scope),
            Err(reason) => ("-".to_owned(), format!("skipped: {reason}")),
        };
        note(printable(&format!("  {:<19} {time:>4}  {scope}", stage.title())).trim_end());
    }
    note("");
}

/// Writes the profiles for other tools, and the export.
fn write_extra_files(runner: &Runner, result: &CommandResult) -> Result<(), CommandError> {
    let (Some(run), Some(ResultDetails::Survey(survey))) = (&result.run, &result.details) else { return Ok(()) };
    explain::write_folded(Path::new(run))?;
    if survey.tune.is_none() && runner.experiment.study.run.export.is_some() {
        note("Nothing was exported, since the tuning has no result.\n");
    }
    survey.tune.iter().try_for_each(|tuned| tune::export_best(runner, &tuned.decision.best.deployment))
}
