//! `corewise compare`.

mod runs;

use std::path::{Path, PathBuf};

use clap::Args;
use corewise_lab::folder;
use corewise_lab::writing::AppendedFile;
use corewise_model::deployment::{CandidateName, Deployment};
use corewise_model::refuse;
use corewise_model::results::compare::Metric;
use corewise_model::results::{CommandError, CommandResult, ErrorCode, ResultDetails};
use corewise_model::text::BadInput;
use corewise_question::compare::{CompareQuestion, GateRule};
use corewise_question::tune::with_setting;
use corewise_workload::Workload;

use super::flags::SearchFlags;
use super::vary;
use crate::experiment::{Experiment, workload_copy};
use crate::run::{RunRequest, Runner};
use crate::run_command::RunCommand;
use crate::secrets::redact::Redactor;
use crate::study::candidate::{Candidate, CandidateKind};
use crate::study::values::pair;
use crate::study::workload_keys::is_workload_key;
use crate::study::{Study, TargetKeys};

const MAX_DEPLOYMENTS: usize = 64;

/// A/B test deployments or stored runs, and fail on a performance regression
#[derive(Args)]
#[command(
    mut_arg("url", |url| url.index(1).display_order(0).value_name("BASELINE").help_heading("Arguments").help(
        "A URL, stack:NAME, image:NAME, 'command:...', 'set:KEY=VALUE ...' or a run folder; prefix NAME= to name it in the reports"
    )),
    after_help = "\
With --max-regression, the exit code is 0 if no candidate is worse by that much, 1 if one is, and 5 if that is undecided.
A candidate that crashes, fails or sends quite other responses than the baseline never passes.

Examples:
  corewise compare --stack nginx --vary sendfile=on,off
  corewise compare stack:nginx stack:lighttpd stack:apache
  corewise compare 'command:./old {{port}}' 'command:./new {{port}}' --max-regression 5% --markdown summary.md
  corewise compare image:shop:old image:shop:new --max-regression 5%
  corewise compare 'command:./old {{port}}' 'command:./new {{port}}' --max-regression 3% --metric cpu
  corewise compare before=corewise-runs/monday after=corewise-runs/friday --title 'Page cache'"
)]
pub struct Arguments {
    /// Compare these values; the first makes the baseline (repeatable)
    #[arg(long, value_name = "KEY=A,B", value_parser = pair)]
    vary: Vec<(String, String)>,
    /// Fail unless each candidate is shown to be worse than the baseline by no more than this, such as 5%
    #[arg(long, value_name = "PERCENT")]
    max_regression: Option<String>,
    /// What --max-regression judges: capacity, throughput (when saturated), cpu (time per request), or the latency's mean, p50, p95 or p99 [default: capacity]
    #[arg(long, value_name = "NAME")]
    metric: Option<Metric>,
    /// Accept that a candidate's responses have quite another size than the baseline's
    #[arg(long)]
    allow_size_change: bool,
    /// Add the result to the end of this file as Markdown, for a pull request
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    #[command(flatten)]
    search: SearchFlags,
    /// What to compare with it, in the same forms
    #[arg(index = 2, value_name = "CANDIDATE", help_heading = "Arguments")]
    others: Vec<String>,
}

pub fn run(
    Arguments { vary, max_regression, metric, allow_size_change, markdown, mut search, others }: Arguments,
) -> Result<CommandResult, CommandError> {
    vary::refuse_repeated_keys(&vary)?;
    let Study { target, deployment, run, .. } = &mut search.common.keys;
    (deployment.vary, run.max_regression) = (vary, max_regression);
    (run.metric, run.allow_size_change) = (metric, allow_size_change);
    let is_folder = |text: &String| runs::name_and_folder(text).1.is_dir();
    let is_plain_url = |text: &String| Candidate::parse(text).spec == text && !is_folder(text);
    if !others.is_empty() || !target.url.iter().all(is_plain_url) {
        target.candidates = target.url.take().into_iter().chain(others).collect();
    }
    let has_folders = target.candidates.iter().any(is_folder);

    let study = search.common.study()?;
    // Opened now, so that a bad path is refused before the run.
    let markdown =
        markdown.filter(|_| !study.run.dry_run).map(|path| open_markdown(&path, &search, &study)).transpose()?;
    let title = study.run.title.or_else(|| folder::read(search.resume.as_ref()?).ok()?.metadata.title);
    let compare = || match has_folders {
        true => runs::compare(&search.request()?),
        false => {
            // As a flag, the first target also gives a resumed run its masked values again.
            target_first_candidate(&mut search.common.keys)?;
            measure(search.request()?)
        }
    };
    let mut result = compare().unwrap_or_else(CommandResult::from);
    let summary = corewise_report::markdown(&result, title.as_deref());
    let run = result.run.iter().filter(|_| matches!(result.details, Some(ResultDetails::Compare(_))));
    let in_run = run.map(Path::new).try_for_each(|run| folder::save_summary(run, &summary));
    if let Err(error) = markdown.map_or(Ok(()), |file| file.add_paragraphs(&summary)).and(in_run) {
        result.error = Some(error);
    }
    Ok(result)
}

fn open_markdown(path: &Path, search: &SearchFlags, study: &Study) -> Result<AppendedFile, CommandError> {
    let compared = study.target.candidates.iter().map(|text| runs::name_and_folder(text).1);
    if compared.chain(search.resume.as_deref()).chain(study.run.out.as_deref()).any(|run| folder::owns(run, path)) {
        return Err(BadInput(format!("'{}' is part of a run; name another file", path.display())).into());
    }
    AppendedFile::open(path, &Vec::from_iter(study.input_files().into_iter().chain(search.common.study_file.clone())))
}

pub fn measure(request: RunRequest) -> Result<CommandResult, CommandError> {
    let mut runner = Runner::new(RunCommand::Compare, request, |builder| {
        target_first_candidate(&mut builder.study)?;
        vary::set_first_values(builder)
    })?;
    let experiment = &mut runner.experiment;
    vary::require_one_slo(&experiment.study)?;
    let max_regression = experiment.study.run.regression_tolerance()?;
    let mut all = deployments(experiment)?;
    let deployments: Vec<_> = all.iter().map(|(_, deployment)| deployment.clone()).collect();
    require_one_workload(experiment, &all)?;
    if deployments.iter().any(|deployment| deployment.candidate.is_some()) {
        experiment.metadata.target = format!("{} deployments", deployments.len());
    }
    let search = runner.interleaved_question(all.len());
    let keys = &runner.experiment.study.run;
    let question = CompareQuestion {
        search,
        baseline: all.remove(0),
        candidates: all,
        class_shares: runner.experiment.setup.workload.class_shares(),
        gate: GateRule {
            max_regression,
            metric: keys.metric.unwrap_or_default(),
            allows_size_change: keys.allow_size_change,
        },
    };
    runner.run(&question, &deployments, *question.search.budget)
}

/// Makes the first candidate that names a server the study's target, since a study cannot be checked without one.
fn target_first_candidate(study: &mut Study) -> Result<(), BadInput> {
    let specs = study.target.candidates().filter_map(|candidate| candidate.spec_of(CandidateKind::UrlOrFolder));
    if let Some(text) = specs.into_iter().find(|spec| !spec.contains(':')) {
        let text = Redactor::default().url(text.split(' ').next().unwrap_or_default());
        return refuse!(
            "'{text}' is no run folder, nor one of http://..., stack:NAME, image:NAME, command:... and set:KEY=VALUE"
        );
    }
    let names: Vec<_> = study.target.candidates().filter_map(|candidate| candidate.name).collect();
    if let Some(name) = names.iter().find(|name| names.iter().filter(|other| other == name).count() > 1) {
        return refuse!("two candidates are named '{name}'");
    }
    let first = study.target.candidates().position(|candidate| candidate.kind != CandidateKind::Settings);
    let targeted = study.changed_by(&Deployment { candidate: first, ..Deployment::default() })?;
    let TargetKeys { url, stack, image, command, .. } = &study.target;
    let stack = stack.as_ref().filter(|_| !study.target.compares_images_in_file());
    if targeted != *study && (url.is_some() || stack.is_some() || image.is_some() || command.is_some()) {
        return refuse!(
            "the candidates name their own targets; leave out --stack and --command, or compare with --vary"
        );
    }
    *study = targeted;
    Ok(())
}

/// The deployments to compare, at least two, each with its name. The baseline is the first.
fn deployments(experiment: &Experiment) -> Result<Vec<(String, Deployment)>, CommandError> {
    let study = &experiment.study;
    let named = study.target.candidates().zip(study.candidate_names(Path::new(""))).enumerate();
    let listed = named.map(|(index, (candidate, name))| deployment_of(study, index, candidate, name));
    let mut listed = listed.collect::<Result<Vec<_>, _>>()?;
    if listed.is_empty() {
        listed.push(Default::default());
    }
    let (mut all, max_each) = (Vec::new(), MAX_DEPLOYMENTS / listed.len());
    for (name, base) in listed {
        for (values, deployment) in vary::combinations(experiment, &base, &study.deployment.vary, max_each)? {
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
        None if all.len() > MAX_DEPLOYMENTS => format!("compare takes at most {MAX_DEPLOYMENTS} deployments"),
        None => return Ok(all),
    };
    Err(BadInput(cause).into())
}

/// The deployment of the study's candidate at `index`, and what results call it.
fn deployment_of(
    study: &Study,
    index: usize,
    candidate: Candidate,
    name: String,
) -> Result<(String, Deployment), BadInput> {
    let Some(settings) = candidate.spec_of(CandidateKind::Settings) else {
        let deployment =
            Deployment { candidate: Some(index), name: CandidateName(Some(name.clone())), ..Deployment::default() };
        return Ok((name, deployment));
    };
    let set = |deployment, text| {
        let (key, value) = pair(text).map_err(|cause| cause.within(format!("{}{text}", candidate.kind.prefix())))?;
        vary::check_value(&key, &value).map(|()| with_setting(deployment, &key, &study.label(&key, &value)))
    };
    let unchanged = Deployment { name: CandidateName(candidate.name.map(str::to_owned)), ..Deployment::default() };
    let deployment = settings.split_whitespace().try_fold(unchanged, set)?;
    Ok((if deployment.is_default() { deployment.to_string() } else { name.trim().to_owned() }, deployment))
}

/// Each stack has a default workload of its own. Only between URLs can the path be what is compared.
fn require_one_workload(experiment: &Experiment, all: &[(String, Deployment)]) -> Result<(), CommandError> {
    let set_up = |(name, deployment): &(String, Deployment)| {
        experiment.setup_for(deployment).map_err(|error| error.code.with_message(format!("{name}: {error}")))
    };
    let setups = all.iter().map(set_up).collect::<Result<Vec<_>, _>>()?;
    if setups.iter().all(|setup| setup.server.stack().is_none()) {
        return Ok(());
    }
    let mut named = all.iter().map(|(name, _)| name).zip(setups.iter().map(|setup| &setup.workload));
    // One recording is laid out anew for a stand-in site.
    let differ = |one: &Workload, other: &Workload| match one.playlist() {
        Some(_) => one.to_string() != other.to_string(),
        None => (&one.traffic, &one.variables) != (&other.traffic, &other.variables),
    };
    let Some((first, ours)) = named.next() else { return Ok(()) };
    let Some((other, theirs)) = named.find(|(_, theirs)| differ(theirs, ours)) else { return Ok(()) };
    let [ours, theirs] = [ours, theirs]
        .map(|workload| workload_copy::redact_description(&workload.to_string(), &experiment.workload_inputs.copies));
    let theirs = if theirs == ours { "other requests".to_owned() } else { theirs };
    Err(ErrorCode::BadInput.with_message(format!(
        "{first} would get {ours}, and {other} {theirs}; give them one workload with --workload or --path"
    )))
}
