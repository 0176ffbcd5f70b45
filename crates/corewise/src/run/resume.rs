//! `--resume`: continues a stored run, if its new trials would measure the same thing as its old ones.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use corewise_lab::folder::{self, RunFolder};
use corewise_model::load::Load;
use corewise_model::refuse;
use corewise_model::results::CommandError;
use corewise_model::run::{Digests, HostMetadata, RunMetadata};
use corewise_model::text::BadInput;
use corewise_model::trial::{Trial, TrialOutcome};

use super::sent_traffic::{SentTraffic, TrafficDifference};
use crate::experiment::workload_copy::{self, Description};
use crate::experiment::{Experiment, ExperimentBuilder};
use crate::output::note;
use crate::run_command::RunCommand;
use crate::secrets::private::PrivateFolder;
use crate::secrets::redact::MASK;
use crate::study::Study;

/// The keys that may change. Another generator may replace one that is gone, if it has the same CPUs.
const CHANGEABLE_KEYS: [&str; 10] =
    ["budget", "pid", "export", "out", "title", "agent", "source", "prometheus", "target_load", "headroom"];
/// The most changed files that a refusal names.
const MAX_NAMES: usize = 10;
const REMEDY: &str = "Its trials would measure something else; undo that, or start a new run";

/// Locks the run in the folder `path`, and returns it with its trials. `flags` override its study.
pub fn open(
    command: RunCommand,
    path: &Path,
    flags: Study,
) -> Result<(Experiment, Vec<Trial>, RunFolder), CommandError> {
    let (folder, run) = RunFolder::resume(&std::path::absolute(path).unwrap_or(path.to_owned()))?;
    if RunCommand::of(&run.metadata) != Some(command) {
        return Err(
            BadInput(format!("{} is a run of {}, not of {command}", path.display(), run.metadata.question)).into()
        );
    }
    let private = PrivateFolder::of_user();
    let stored = Study::restored(&run.study, &private).map_err(|it| it.within(path.join(folder::STUDY).display()))?;
    // `report --title` changes only the metadata.
    let title = flags.run.title.clone().or(run.metadata.title.clone());
    let mut study = stored.clone().overridden_by(flags)?;
    if let Some(budget) = stored.run.budget.filter(|_| study.run.budget < stored.run.budget) {
        note(&format!("The run keeps its budget of {budget}: --resume can only raise it."));
    }
    (study.run.budget, study.run.title) = (study.run.budget.max(stored.run.budget), title.clone());
    study.refuse_masks()?;
    // The study's paths are relative to that folder, and its command runs there. If it is gone, whatever needs it fails.
    drop(run.metadata.directory.as_ref().map(std::env::set_current_dir));
    check_study(&stored, &study)?;

    let mut experiment = ExperimentBuilder::new(study).build(command)?;
    let (configs, digests) = (run.configs.clone(), experiment.digests()?);
    let (traffic, mut run) = SentTraffic::of_run(folder.path(), run)?;
    // Whatever ended the run may have been fixed since, so it is tried again.
    while run.trials.pop_if(|trial| ended_the_run(trial)).is_some() {}
    if run.trials.is_empty() {
        // No old trial is kept, so the files may have changed too.
        run.metadata =
            RunMetadata { target: run.metadata.target, started: run.metadata.started, ..experiment.metadata.clone() };
        folder.remove_configs().and_then(|()| folder.save_digests(&digests))?;
    } else {
        let stored_digests = folder::read_digests(folder.path());
        let traffic_now = SentTraffic::of_experiment(&experiment, &digests)?;
        check_inputs(traffic.difference(&traffic_now)?, stored_digests.as_ref(), &digests)?;
        if stored_digests.is_none() {
            check_copies(&run.metadata, &configs, &experiment)?;
        }
        check_metadata(&run.metadata, &experiment.metadata)?;
    }
    experiment.metadata = RunMetadata { title, ..run.metadata };
    folder.save_metadata(&experiment.metadata)?;
    // A result refers to trials by their line numbers.
    folder.keep_first(run.trials.len())?;
    folder.save_study(&experiment.study.stored(&private)?)?;
    Ok((experiment, run.trials, folder))
}

/// Whether the server did not start, its agent was lost, or a first request failed.
fn ended_the_run(trial: &Trial) -> bool {
    let has_no_errors = trial.measurement().is_some_and(|measured| measured.observed(None).errors() == 0);
    matches!(trial.outcome, TrialOutcome::FailedToStart(_) | TrialOutcome::Lost(_))
        || trial.spec.load == Load::OneOfEach && !has_no_errors
}

/// A value that was given again in place of a mask can be compared here only in its redacted form.
fn check_study(stored: &Study, now: &Study) -> Result<(), BadInput> {
    let shown = |study: &Study| study.redacted(Path::new(""))?.study.table();
    let ((then, now), (shown_then, shown_now)) = ((stored.table()?, now.table()?), (shown(stored)?, shown(now)?));
    let differs = |key: &&String| match then.get(*key) {
        _ if CHANGEABLE_KEYS.contains(&key.as_str()) => false,
        Some(value) if value.to_string().contains(MASK) => shown_then.get(*key) != shown_now.get(*key),
        value => value != now.get(*key),
    };
    match then.keys().chain(now.keys()).find(differs) {
        Some(key) => refuse!("--resume continues the same study, so '{key}' cannot change; start a new run for that"),
        None => Ok(()),
    }
}

/// Refuses a change to the traffic, or to a file or a masked value of the deployment.
fn check_inputs(traffic: Option<TrafficDifference>, then: Option<&Digests>, now: &Digests) -> Result<(), BadInput> {
    let workload = traffic.map(|difference| match difference {
        TrafficDifference::Description(then, now) => format!("from {then} to {now}"),
        TrafficDifference::Key(key) => key,
        TrafficDifference::Inputs(names) => names.join(", "),
        TrafficDifference::WorkloadFile => "its file".to_owned(),
    });
    let deployment = then.map(|then| then.changed_deployment(now)).filter(|names| !names.is_empty());
    let deployment = deployment.map(|names| names[..names.len().min(MAX_NAMES)].join(", "));
    let change = |(part, what): (&str, Option<String>)| Some(format!("the {part} has changed ({})", what?));
    match Vec::from_iter([("workload", workload), ("deployment", deployment)].into_iter().filter_map(change)) {
        changes if changes.is_empty() => Ok(()),
        changes => refuse!("since the run began, {}. {REMEDY}", changes.join(", and ")),
    }
}

/// For a run without digests. The first release stored a checksum in the workload's description, and the rendered
/// `configs`, which can be compared with those of a stack's files that are not templates.
fn check_copies(metadata: &RunMetadata, configs: &BTreeMap<String, String>, now: &Experiment) -> Result<(), BadInput> {
    let own_files = || now.stacks.iter().flat_map(|stack| &stack.user_defined().files);
    let is_edited = |(path, text): &(&PathBuf, &String)| {
        let copy = path.file_name().and_then(|name| configs.get(name.to_str()?)).filter(|_| now.stacks.len() == 1);
        copy.is_some_and(|copy| {
            copy != *text && !copy.contains(MASK) && !["{{", "{%", "{#"].iter().any(|it| text.contains(it))
        })
    };
    let (workload_file, mut checksum) = (workload_copy::text_in(configs), crc32fast::Hasher::new());
    checksum.update(workload_file.as_bytes());
    checksum.combine(&now.workload_inputs.attachments);
    let stored = Description::parse(&metadata.workload).checksum.filter(|_| !workload_file.is_empty());
    if stored.is_some_and(|stored| stored != format!("{:08x}", checksum.finalize())) {
        return refuse!("since the run began, the workload has changed (a file that it names). {REMEDY}");
    } else if let Some((path, _)) = own_files().find(is_edited) {
        return refuse!("since the run began, the deployment has changed ({}). {REMEDY}", path.display());
    } else if !now.workload_inputs.files.is_empty() || !now.server_files.is_empty() || own_files().next().is_some() {
        note("The run has no digests of the files that it read, so not every edit of them can be noticed.");
    }
    Ok(())
}

/// Refuses a change of the CPUs, or of a setting that the stack derives from the host.
fn check_metadata(then: &RunMetadata, now: &RunMetadata) -> Result<(), BadInput> {
    let of_host = |it: &HostMetadata| (it.cpu_model.clone(), it.server_cpus.clone(), it.generator_cpus.clone());
    let cpus = |metadata: &RunMetadata| Vec::from_iter(metadata.hosts.iter().map(of_host));
    // A masked setting comes from the study or the stack, and those have been compared.
    let is_same = |then: &str, now: &String| then == now || then.contains(MASK) || now.contains(MASK);
    match then.settings.iter().find(|(key, value)| !now.settings.get(*key).is_some_and(|now| is_same(value, now))) {
        _ if cpus(then) != cpus(now) => {
            refuse!("the run was made on other CPUs than it would get here; start a new run")
        }
        Some((key, value)) => refuse!("the run had {key}={value}, which it would not get here; start a new run"),
        None => Ok(()),
    }
}
