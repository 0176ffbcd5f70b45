//! `corewise survey`.

use std::path::{Path, PathBuf};

use clap::Args;
use corewise_lab::Setup;
use corewise_model::answer::{Answer, Conclusion, Problem, ProblemCode};
use corewise_model::deployment::Deployment;
use corewise_model::host::HostChecked;
use corewise_model::refuse;
use corewise_model::survey::Stage;
use corewise_model::text::BadInput;
use corewise_model::units::{Count, Span, as_budget};
use corewise_question::survey::{Plan, SurveyQuestion};
use corewise_question::tune::Case;
use corewise_report::printable;

use super::tune::{self, cases, vary};
use super::{Searching, explain, export};
use crate::inquiry::Inquiry;
use crate::output::note;
use crate::study::{Study, pair};

const QUESTION: &str = "survey";
const USUAL_BUDGET: Span = Span::from_millis(30 * 60 * 1000);

/// Find the capacity, the gain from cores, the limit and the best deployment, in one report
#[derive(Args)]
#[command(mut_arg("budget", |budget| budget.help("The time for all stages together [default: 30m]")))]
#[command(after_help = "\
It checks the host, then does what capacity, scale, explain and tune do, and says what it has to skip. The budget is
30 minutes by default. --cores lists the sizes of the sweep; the other stages use the largest of them that leaves the
generator a core, or without --cores half the machine.

Examples:
  corewise survey --stack nginx-php --workload support --export best/
  corewise survey --command 'gunicorn -w {{workers}} -b 127.0.0.1:{{port}} app:app' --budget 10m
  corewise survey http://127.0.0.1:8080/ --pid 4242 --budget 3m
  corewise survey --stack nginx --cores 1,2,4,8 --dry-run")]
pub struct Arguments {
    /// Tune among these values, such as workers=1..8 (repeatable) [default: what suits the stack and machine]
    #[arg(long, value_name = "KEY=A,B,C", value_parser = pair)]
    vary: Vec<(String, String)>,
    /// Write the best deployment to this folder, as files that run without corewise
    #[arg(long, value_name = "DIR")]
    export: Option<PathBuf>,
    #[command(flatten)]
    searching: Searching,
}

pub fn run(Arguments { vary, export, mut searching }: Arguments) -> Result<Answer, Problem> {
    vary::once_each(&vary)?;
    // A resumed run goes on in the folder where it began.
    let export = export.map(|folder| std::path::absolute(&folder).unwrap_or(folder));
    searching.shared.flags = Study { vary, export, ..searching.shared.flags };
    let mut inquiry = Inquiry::searching(QUESTION, searching, complete)?;
    let (study, question) = (inquiry.study.clone(), question(&mut inquiry)?);
    let plan = question.plan(&inquiry.history);
    if let Err(reason) = plan.time(Stage::Tune)
        && let Some(flag) = study.export.as_ref().map(|_| "--export").or(study.vary.first().map(|_| "--vary"))
    {
        return Err(BadInput(format!("{flag} is for the tuning, which cannot run: {reason}")).into());
    }
    study.export.as_deref().map(|folder| export::rehearse(&study, &inquiry.checked.setup, folder)).transpose()?;
    let mut deployments = plan.sizes().to_vec();
    if !deployments.contains(&question.deployment) {
        deployments.push(question.deployment.clone());
    }
    deployments.iter().try_for_each(|deployment| study.deploy(&inquiry.checked, deployment).map(drop))?;
    announce(&question, &plan);
    let mut answer = inquiry.ask(&question, &deployments, *question.search.budget)?;
    // The best deployment may meet an objective that the survey's own does not.
    if answer.error.as_ref().is_none_or(|problem| problem.code == ProblemCode::NoLoadMeetsSlo) {
        answer.error = leave_files(&study, &answer).err().or(answer.error);
    }
    Ok(answer)
}

fn complete(mut study: Study) -> Result<Study, Problem> {
    suitable(&study)?;
    study.budget.get_or_insert(USUAL_BUDGET);
    if study.url.is_none() && study.command.is_none() {
        study.preset.get_or_insert_default();
    }
    study.cores.sort();
    study.cores.dedup();
    if study.url.is_some() { Ok(study) } else { vary::completed(QUESTION, study) }
}

fn suitable(study: &Study) -> Result<(), BadInput> {
    if study.cpu_quota.len() > 1 {
        refuse!("survey takes one --cpu-quota; corewise scale takes a list")
    } else if !study.across.is_empty() {
        refuse!("survey tunes for one workload, so it takes no 'across'; corewise tune does")
    } else {
        Ok(())
    }
}

fn question(inquiry: &mut Inquiry) -> Result<SurveyQuestion, Problem> {
    let search = inquiry.capacity_question(1);
    let study = &inquiry.study;
    let sized = |cores| Deployment { cores, cpu_quota: study.cpu_quota.first().copied(), ..Deployment::default() };
    let cores = own_cores(inquiry)?;
    let deployment = sized(cores);
    Ok(SurveyQuestion {
        search,
        preset: study.preset.map(|preset| preset.to_string()),
        sizes: core_counts(study, cores)?.map(|counts| counts.into_iter().map(Some).map(sized).collect()),
        passes: study.counter_passes()?,
        case: case(inquiry, &deployment)?,
        deployment,
        host: if study.dry_run { HostChecked { checks: Vec::new() } } else { study.host_check()? },
    })
}

/// Those of the deployment that is surveyed. None for a URL, and where no count of cores gives the study's own CPUs.
fn own_cores(Inquiry { study, checked, .. }: &Inquiry) -> Result<Option<Count>, Problem> {
    let plan_on = |cores| study.deploy(checked, &Deployment { cores: Some(cores), ..Deployment::default() });
    if study.url.is_some() {
        return Ok(None);
    }
    for &cores in study.cores.iter().rev() {
        if plan_on(cores)?.plan.shared.is_empty() {
            return Ok(Some(cores));
        }
    }
    let used = Count(checked.setup.plan.server_cores().count() as u32);
    let cpus = |setup: &Setup| Vec::from_iter(setup.plans().flatten().map(|plan| plan.server.clone()));
    let is_same = plan_on(used).is_ok_and(|setup| cpus(&setup) == cpus(&checked.setup));
    Ok(study.cores.first().copied().or(is_same.then_some(used)))
}

/// Those of the sweep, or why there is none.
fn core_counts(study: &Study, own: Option<Count>) -> Result<Result<Vec<Count>, String>, Problem> {
    let reason = match study.cores.len() {
        _ if study.url.is_some() => "corewise cannot change the cores of a URL",
        2.. => return Ok(Ok(study.cores.clone())),
        1 => "--cores gives one size",
        0 if !study.cpu_quota.is_empty() => "the quota would hold every size back",
        0 => {
            let mut counts: Vec<_> = study.usual_core_counts()?.into_iter().chain(own).collect();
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
fn case(Inquiry { study, checked, .. }: &Inquiry, baseline: &Deployment) -> Result<Result<Case, String>, Problem> {
    let reason = if study.url.is_some() {
        "corewise cannot change the settings of a URL"
    } else if study.max_rate.is_some() {
        "it saturates each deployment, which --max-rate forbids"
    } else {
        match cases::all((&study.changed_by(baseline)?, checked)).map(|mut cases| cases.pop()) {
            Ok(Some(case)) => return Ok(Ok(Case { baseline: baseline.clone(), ..case })),
            Err(problem) if !study.vary.is_empty() => return Err(problem),
            _ if study.command.is_some() => "nothing is left to vary; put {{workers}} in the command, or use --vary",
            _ => "nothing is left to vary; name settings with --vary",
        }
    };
    Ok(Err(reason.to_owned()))
}

fn announce(question: &SurveyQuestion, plan: &Plan) {
    let cores = |deployments: &mut dyn Iterator<Item = &Deployment>| {
        let counts = Vec::from_iter(deployments.filter_map(|it| it.cores).map(|Count(cores)| cores.to_string()));
        let unit = if counts == ["1"] { "core" } else { "cores" };
        if counts.is_empty() { String::new() } else { format!("on {} {unit}", counts.join(", ")) }
    };
    let own = [&question.deployment];
    note(&format!("The survey takes about {}:", as_budget(question.search.budget.as_secs_f64())));
    for stage in Stage::ALL {
        let scope = match (stage, &question.case) {
            (Stage::Scale, _) => cores(&mut plan.sizes().iter()),
            (Stage::Explain, _) => cores(&mut plan.few().into_iter().chain(own)),
            (Stage::Tune, Ok(case)) => Vec::from_iter(case.knobs.iter().map(|knob| knob.key.as_str())).join(", "),
            _ => cores(&mut own.into_iter()),
        };
        let (time, scope) = match plan.time(stage) {
            Ok(seconds) if seconds < 90.0 => (format!("{:.0}s", seconds.max(1.0)), scope),
            Ok(seconds) => (format!("{:.0}m", seconds / 60.0), scope),
            Err(reason) => ("-".to_owned(), format!("skipped: {reason}")),
        };
        note(printable(&format!("  {:<17} {time:>4}  {scope}", stage.title())).trim_end());
    }
    note("");
}

/// The profiles for other tools, and the export.
fn leave_files(study: &Study, answer: &Answer) -> Result<(), Problem> {
    let (Some(run), Some(Conclusion::Survey(found))) = (&answer.run, &answer.conclusion) else { return Ok(()) };
    explain::write_folded(Path::new(run))?;
    let tuned = found.tune.clone().map(|tuned| Conclusion::Tune(Box::new(tuned)));
    if tuned.is_none() && study.export.is_some() {
        note("Nothing was exported, since the tuning has no answer.\n");
    }
    tune::export_best(study, &Answer::new(tuned, Vec::new(), None))
}
