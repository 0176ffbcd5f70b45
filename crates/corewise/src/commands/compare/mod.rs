//! `corewise compare`.

pub mod overrun;
mod runs;
pub mod traffic;

use std::path::{Path, PathBuf};

use clap::Args;
use corewise_lab::writing::AppendedFile;
use corewise_lab::{Server, folder};
use corewise_model::answer::{Answer, Conclusion, Problem, ProblemCode};
use corewise_model::compare::Tolerance;
use corewise_model::deployment::Deployment;
use corewise_model::refuse;
use corewise_model::text::BadInput;
use corewise_question::compare::CompareQuestion;
use corewise_question::tune::with;
use corewise_workload::Workload;

use super::Searching;
use super::tune::vary;
use crate::inquiry::Inquiry;
use crate::secrets::redact::Redactor;
use crate::study::check::Checked;
use crate::study::target::{COMMAND, SET, STACK};
use crate::study::workload::described;
use crate::study::workload_keys::is_workload_key;
use crate::study::{Study, pair};

const MOST_DEPLOYMENTS: usize = 64;

/// Tell whether a change helped
#[derive(Args)]
#[command(
    mut_arg("url", |url| url.index(1).value_name("BASELINE").help_heading("Arguments").help(
        "A URL, stack:NAME, 'command:...', 'set:KEY=VALUE ...' or a run folder"
    )),
    after_help = "\
With --max-regression, the exit code is 0 if no candidate loses that much, 1 if one does, and 5 if that is undecided.

Examples:
  corewise compare --stack nginx --vary sendfile=on,off
  corewise compare stack:nginx stack:lighttpd stack:apache
  corewise compare 'command:./old {{port}}' 'command:./new {{port}}' --max-regression 5% --markdown summary.md
  corewise compare corewise-runs/before corewise-runs/after"
)]
pub struct Arguments {
    /// Compare these values; the first makes the baseline (repeatable)
    #[arg(long, value_name = "KEY=A,B", value_parser = pair)]
    vary: Vec<(String, String)>,
    /// Fail unless each candidate is shown to lose no more than this of the baseline's capacity, such as 5%
    #[arg(long, value_name = "PERCENT")]
    max_regression: Option<String>,
    /// Add the result to the end of this file as Markdown, for a pull request
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    #[command(flatten)]
    searching: Searching,
    /// What to compare with it, in the same forms
    #[arg(index = 2, value_name = "CANDIDATE", help_heading = "Arguments")]
    others: Vec<String>,
}

pub fn run(Arguments { vary, max_regression, markdown, mut searching, others }: Arguments) -> Result<Answer, Problem> {
    vary::once_each(&vary)?;
    let markdown = markdown.filter(|_| !searching.shared.given().is_ok_and(|study| study.dry_run));
    // Opened now, so that a path that will not do costs no run.
    let markdown = markdown.map(|path| open_markdown(&path, &searching, &others)).transpose()?;
    let mut flags = Study { vary, max_regression, ..searching.shared.flags };
    let is_folder = |name: &String| Path::new(name).is_dir();
    let is_candidate =
        |name: &String| is_folder(name) || [STACK, COMMAND, SET].iter().any(|form| name.starts_with(form));
    if !others.is_empty() || flags.url.iter().any(is_candidate) {
        flags.candidates = flags.url.take().into_iter().chain(others).collect();
    }
    let has_folders = flags.candidates.iter().any(is_folder);
    searching.shared.flags = flags;
    let mut answer =
        if has_folders { runs::compare(searching) } else { measure(searching) }.unwrap_or_else(Answer::from);
    let is_compared = matches!(answer.conclusion, Some(Conclusion::Compare(_)));
    let summary = corewise_report::markdown(&answer, None);
    let in_run =
        answer.run.iter().filter(|_| is_compared).try_for_each(|run| folder::save_summary(run.as_ref(), &summary));
    if let Err(problem) = markdown.map_or(Ok(()), |file| file.add_paragraphs(&summary)).and(in_run) {
        answer.error = Some(problem);
    }
    Ok(answer)
}

fn open_markdown(path: &Path, searching: &Searching, others: &[String]) -> Result<AppendedFile, Problem> {
    let given = searching.shared.given()?;
    let named = given.url.iter().chain(&given.candidates).chain(others).map(Path::new);
    if named.chain(searching.resume.as_deref()).chain(given.out.as_deref()).any(|run| folder::owns(run, path)) {
        return Err(BadInput(format!("'{}' is part of a run; name another file", path.display())).into());
    }
    AppendedFile::open(path, &searching.shared.input_files())
}

fn tolerance(study: &Study) -> Result<Option<Tolerance>, BadInput> {
    let parsed = study.max_regression.as_deref().map(str::parse).transpose();
    parsed.map_err(|cause: BadInput| cause.within("--max-regression"))
}

fn measure(mut searching: Searching) -> Result<Answer, Problem> {
    // As a flag, the first target also gives a resumed run its masked values again.
    searching.shared.flags = aimed(searching.shared.flags)?;
    let mut inquiry = Inquiry::searching("compare", searching, |study| vary::completed("compare", aimed(study)?))?;
    let (study, checked) = (&inquiry.study, &mut inquiry.checked);
    vary::one_objective(study)?;
    let max_regression = tolerance(study)?;
    let mut all = deployments(study, checked)?;
    let deployments: Vec<_> = all.iter().map(|(_, deployment)| deployment.clone()).collect();
    same_workload(study, checked, &all)?;
    if deployments.iter().any(|deployment| deployment.candidate.is_some()) {
        checked.facts.target = format!("{} deployments", deployments.len());
    }
    let search = inquiry.capacity_question(all.len());
    let question = CompareQuestion { search, baseline: all.remove(0), candidates: all, max_regression };
    inquiry.ask(&question, &deployments, overrun::announced(&question.search, question.expected()))
}

/// The study with the first candidate as its target, since it cannot be checked without one.
fn aimed(study: Study) -> Result<Study, BadInput> {
    if let Some(name) = study.candidates.iter().find(|name| !name.contains(':')) {
        let name = Redactor::default().url(name.split(' ').next().unwrap_or_default());
        return refuse!("'{name}' is no run folder, nor one of http://..., stack:NAME, command:... and set:KEY=VALUE");
    }
    let Some(first) = study.candidates.iter().position(|name| !name.starts_with(SET)) else { return Ok(study) };
    let aimed = study.changed_by(&Deployment { candidate: Some(first), ..Deployment::default() })?;
    match (&study.url, &study.stack, &study.command) {
        (None, None, None) => Ok(aimed),
        _ if aimed == study => Ok(aimed),
        _ => refuse!("the candidates name their own targets; leave out --stack and --command, or compare with --vary"),
    }
}

/// At least two, each with its name. The baseline is the first.
fn deployments(study: &Study, checked: &Checked) -> Result<Vec<(String, Deployment)>, Problem> {
    let listed =
        study.candidate_names(Path::new("")).into_iter().enumerate().map(|(index, name)| candidate(study, index, name));
    let mut listed = listed.collect::<Result<Vec<_>, _>>()?;
    if listed.is_empty() {
        listed.push(Default::default());
    }
    let (mut all, most) = (Vec::new(), MOST_DEPLOYMENTS / listed.len());
    for (name, base) in listed {
        for (values, deployment) in vary::combinations((study, checked), &base, &study.vary, most)? {
            let values = values.iter().map(|(key, value)| format!(" {key}={value}"));
            all.push((values.fold(name.clone(), |name, value| name + &value).trim().to_owned(), deployment));
        }
    }
    let cause = match all.iter().flat_map(|(_, deployment)| deployment.settings.keys()).find(|key| is_workload_key(key))
    {
        Some(key) => format!("{key} changes the traffic, and capacities under different workloads do not compare"),
        None if all.len() < 2 => {
            "give two or more things to compare: BASELINE CANDIDATE..., or --vary KEY=A,B".to_owned()
        }
        None if all.len() > MOST_DEPLOYMENTS => format!("compare takes at most {MOST_DEPLOYMENTS} deployments"),
        None => return Ok(all),
    };
    Err(BadInput(cause).into())
}

fn candidate(study: &Study, index: usize, name: String) -> Result<(String, Deployment), BadInput> {
    let Some(settings) = study.candidates[index].strip_prefix(SET) else {
        return Ok((name, Deployment { candidate: Some(index), ..Deployment::default() }));
    };
    let set = |deployment, text| {
        let (key, value) = pair(text).map_err(|cause| cause.within(format!("{SET}{text}")))?;
        vary::check(&key, &value).map(|()| with(deployment, &key, &study.label(&key, &value)))
    };
    let deployment = settings.split_whitespace().try_fold(Deployment::default(), set)?;
    Ok((if deployment.is_the_studys() { deployment.to_string() } else { name.trim().to_owned() }, deployment))
}

/// Each stack has a default workload of its own. Only between URLs can the path be what is compared.
fn same_workload(study: &Study, checked: &Checked, all: &[(String, Deployment)]) -> Result<(), Problem> {
    let set_up = |(name, deployment): &(String, Deployment)| {
        study.deploy(checked, deployment).map_err(|problem| problem.code.because(format!("{name}: {problem}")))
    };
    let setups = all.iter().map(set_up).collect::<Result<Vec<_>, _>>()?;
    if setups.iter().all(|setup| matches!(setup.server, Server::Url { .. })) {
        return Ok(());
    }
    let mut named = all.iter().map(|(name, _)| name).zip(setups.iter().map(|setup| &setup.workload));
    // One recording is laid out anew for a stand-in site.
    let differ = |one: &Workload, other: &Workload| match one.playlist() {
        Some(_) => one.to_string() != other.to_string(),
        None => (&one.traffic, &one.variables) != (&other.traffic, &other.variables),
    };
    let Some(((other, theirs), (first, ours))) =
        named.next().and_then(|first| Some((named.find(|other| differ(other.1, first.1))?, first)))
    else {
        return Ok(());
    };
    let [ours, theirs] = [ours, theirs].map(|workload| described(&workload.to_string(), &checked.workload_files));
    let theirs = if theirs == ours { "other requests".to_owned() } else { theirs };
    Err(ProblemCode::BadInput.because(format!(
        "{first} would get {ours}, and {other} {theirs}; give them one workload with --workload or --path"
    )))
}
