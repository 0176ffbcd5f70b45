//! `corewise tune`.

pub mod cases;
pub mod vary;

use std::path::PathBuf;

use clap::Args;
use corewise_model::answer::{Answer, Conclusion, Problem};
use corewise_model::refuse;
use corewise_model::text::BadInput;
use corewise_question::CapacityQuestion;
use corewise_question::tune::{Case, TuneQuestion};
use corewise_report::printable;
use corewise_stack::Preset;

use super::compare::overrun;
use super::{Searching, export};
use crate::inquiry::Inquiry;
use crate::output::note;
use crate::secrets::private::Private;
use crate::study::workload_keys::is_workload_key;
use crate::study::{Study, pair};

/// In seconds, for each case.
const USUAL_BUDGET: f64 = 300.0;

/// Find the best deployment, and confirm it against the baseline
#[derive(Args)]
#[command(mut_arg("budget", |budget| budget.help(
    "The time to spend on trials [default: 5m for each case, or more for users who think]"
)))]
#[command(mut_arg("url", |url| url.hide(true)), mut_arg("max_rate", |rate| rate.hide(true)))]
#[command(after_help = "\
The baseline is the stack's stock preset, unless --preset says otherwise. The budget is 5 minutes by default, or more
for users who think.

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
    searching: Searching,
}

pub fn run(Arguments { vary, across, export, mut searching }: Arguments) -> Result<Answer, Problem> {
    vary::once_each(vary.iter().chain(&across))?;
    // A resumed run goes on in the folder where it began.
    let export = export.map(|folder| std::path::absolute(&folder).unwrap_or(folder));
    searching.shared.flags = Study { vary, across, export, ..searching.shared.flags };
    let mut inquiry = Inquiry::searching("tune", searching, complete)?;
    let study = inquiry.study.clone();
    suitable(&study)?;
    study.export.as_deref().map(|folder| export::rehearse(&study, &inquiry.checked.setup, folder)).transpose()?;
    let cases = cases::all((&study, &inquiry.checked))?;
    let deployments = cases::sample((&study, &inquiry.checked), &cases);
    let policy_key = match &study.across[..] {
        [(key, _)] if is_workload_key(key) => Some(key.clone()),
        _ => None,
    };
    let search = inquiry.capacity_question(cases.iter().map(searches).sum());
    let question = TuneQuestion { search, cases, policy_key };
    let expected = overrun::announced(&question.search, question.expected());
    let mut answer = inquiry.ask(&question, &deployments, expected)?;
    answer.error = answer.error.take().or_else(|| export_best(&study, &answer).err());
    Ok(answer)
}

fn complete(mut study: Study) -> Result<Study, Problem> {
    suitable(&study)?;
    study.preset = study.preset.or(study.command.is_none().then_some(Preset::Stock));
    vary::completed("tune", study)
}

fn suitable(study: &Study) -> Result<(), BadInput> {
    vary::one_objective(study)?;
    if study.url.is_some() {
        refuse!("tune changes the deployment, which corewise cannot do to a URL; use --stack or --command")
    } else if study.max_rate.is_some() {
        refuse!("tune saturates each deployment, so it takes no --max-rate")
    } else if study.export.is_some() && !study.across.is_empty() {
        refuse!("--export writes one deployment, and --across finds several; export from a run with --set instead")
    } else {
        Ok(())
    }
}

/// A case's usual budget, in capacity searches. That of users who think is long already.
fn searches(case: &Case) -> usize {
    ((USUAL_BUDGET / CapacityQuestion::usual_budget(case.scale).as_secs_f64()).round() as usize).max(2)
}

pub fn export_best(study: &Study, answer: &Answer) -> Result<(), Problem> {
    let (Some(folder), Some(Conclusion::Tune(found))) = (&study.export, &answer.conclusion) else { return Ok(()) };
    let files = export::write(
        study,
        &study.deploy(&study.check("tune")?, &found.decision.best.deployment)?,
        folder,
        &Private::of_user(),
    )?;
    note(&printable(&format!("Exported to {}: {}", folder.display(), files.join(", "))));
    note("");
    Ok(())
}
