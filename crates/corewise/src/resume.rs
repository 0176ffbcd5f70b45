//! Goes on with a stored run, if it would still measure the same thing.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use corewise_lab::folder::{self, Folder};
use corewise_model::answer::Problem;
use corewise_model::refuse;
use corewise_model::run::{Digests, Facts, Run};
use corewise_model::text::BadInput;
use corewise_model::trial::{Load, Outcome, Trial};

use crate::output::note;
use crate::secrets::private::Private;
use crate::secrets::redact::MASK;
use crate::secrets::shareable;
use crate::study::Study;
use crate::study::check::Checked;
use crate::study::workload::{could_be_same, kept_file};

const NEW_RUN: &str = "Its trials would measure something else; undo that, or start a new run";

pub fn resumed(question: &str, path: &Path, given: Study) -> Result<(Study, Checked, Folder, Vec<Trial>), Problem> {
    let (folder, run) = Folder::resume(&std::path::absolute(path).unwrap_or(path.to_owned()))?;
    if run.facts.question != question {
        return Err(
            BadInput(format!("{} is a run of {}, not of {question}", path.display(), run.facts.question)).into()
        );
    }
    let private = Private::of_user();
    let stored = Study::restored(&run.study, &private).map_err(|it| it.within(path.join(folder::STUDY).display()))?;
    let study = stored.clone().overridden_by(given)?;
    if let Some(budget) = stored.budget.filter(|_| study.budget < stored.budget) {
        note(&format!("The run keeps its budget of {budget}: --resume can only raise it."));
    }
    let study = Study { budget: study.budget.max(stored.budget), ..study };
    study.refuse_masks()?;
    // The study's relative paths count from there, and its command runs there. Should that folder be gone, whatever
    // needs it says so.
    drop(run.facts.directory.as_ref().map(std::env::set_current_dir));
    same_study(&stored, &study)?;
    let (checked, configs) = (study.check(question)?, run.configs.clone());
    let mut run = shareable::of(folder.path(), run)?;
    // Whatever ended the run may have been mended since, so it is tried again.
    let answered = |trial: &Trial| trial.measurement().is_some_and(|measured| measured.observed(None).errors() == 0);
    let was_dead_end = |trial: &mut Trial| match trial.outcome {
        Outcome::FailedToStart(_) | Outcome::Lost(_) => true,
        _ => trial.spec.load == Load::OneOfEach && !answered(trial),
    };
    while run.trials.pop_if(was_dead_end).is_some() {}
    let digests = study.digests(&checked)?;
    if run.trials.is_empty() {
        // Nothing is pooled, so the files may have been mended too.
        run.facts = Facts { target: run.facts.target, started: run.facts.started, ..checked.facts.clone() };
        folder.remove_configs().and_then(|()| folder.save_digests(&digests))?;
        folder.save_facts(&run.facts)?;
    } else {
        match folder::read_digests(folder.path()) {
            Some(then) => same_inputs(&then, &digests)?,
            None => same_copies(&run, &configs, &checked)?,
        }
        same_facts(&run.facts, &checked.facts)?;
    }
    // An answer refers to trials by their lines.
    folder.keep_first(run.trials.len())?;
    folder.save_study(&study.stored(&private)?)?;
    Ok((study, Checked { facts: run.facts, ..checked }, folder, run.trials))
}

/// Trials can be pooled only if they measure the same thing. Of values that were given again for masks, only the shown
/// forms can be compared here.
fn same_study(stored: &Study, now: &Study) -> Result<(), BadInput> {
    let now = Study { budget: stored.budget, pid: stored.pid, export: stored.export.clone(), ..now.clone() };
    // Another generator may stand in for one that is gone, if it has the same CPUs.
    let now = Study { agent: stored.agent.clone(), source: stored.source.clone(), out: stored.out.clone(), ..now };
    let shown = |study: &Study| study.redacted(Path::new(""))?.study.table();
    let ((then, now), (shown_then, shown_now)) = ((stored.table()?, now.table()?), (shown(stored)?, shown(&now)?));
    let differs = |key: &&String| match then.get(*key) {
        Some(value) if value.to_string().contains(MASK) => shown_then.get(*key) != shown_now.get(*key),
        value => value != now.get(*key),
    };
    match then.keys().chain(now.keys()).find(differs) {
        Some(key) => {
            refuse!("--resume goes on with the same study, so '{key}' cannot change; start a new run for that")
        }
        None => Ok(()),
    }
}

fn same_inputs(then: &Digests, now: &Digests) -> Result<(), BadInput> {
    let parts = [("workload", then.changed_requests(now)), ("deployment", then.changed_deployment(now))];
    let changed = parts.iter().filter(|(_, names)| !names.is_empty());
    match Vec::from_iter(changed.map(|(part, names)| format!("the {part} has changed ({})", names.join(", ")))) {
        changes if changes.is_empty() => Ok(()),
        changes => refuse!("since the run began, {}. {NEW_RUN}", changes.join(", and ")),
    }
}

/// For a run without digests. It has copies of its workload's file and of the `configs`, which can be checked where
/// they are no templates.
fn same_copies(run: &Run, configs: &BTreeMap<String, String>, now: &Checked) -> Result<(), BadInput> {
    let mut own = now.stacks.iter().flat_map(|stack| &stack.own().files);
    let is_edited = |(path, text): &(&PathBuf, &String)| {
        let copy = path.file_name().and_then(|name| configs.get(name.to_str()?)).filter(|_| now.stacks.len() == 1);
        copy.is_some_and(|copy| {
            copy != *text && !copy.contains(MASK) && !["{{", "{%", "{#"].iter().any(|it| text.contains(it))
        })
    };
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(kept_file(configs).as_bytes());
    checksum.combine(&now.attachments);
    let stored = run.facts.workload.split_once(" (checksum ").filter(|_| !kept_file(configs).is_empty());
    if !could_be_same(kept_file(&run.configs), kept_file(&now.workload_files)) {
        return refuse!("since the run began, the workload has changed (its file). {NEW_RUN}");
    } else if stored.is_some_and(|(_, rest)| !rest.starts_with(&format!("{:08x}", checksum.finalize()))) {
        return refuse!("since the run began, the workload has changed (a file that it names). {NEW_RUN}");
    } else if let Some((path, _)) = own.find(is_edited) {
        return refuse!("since the run began, the deployment has changed ({}). {NEW_RUN}", path.display());
    } else if !(now.sent_files.is_empty()
        && now.server_files.is_empty()
        && now.stacks.iter().all(|it| it.own().files.is_empty()))
    {
        note("The run has no digests of the files that it read, so not every edit of them can be noticed.");
    }
    Ok(())
}

fn same_facts(then: &Facts, now: &Facts) -> Result<(), BadInput> {
    let cpus = |facts: &Facts| {
        let hosts = facts
            .hosts
            .iter()
            .map(|host| (host.cpu_model.clone(), host.server_cpus.clone(), host.generator_cpus.clone()));
        hosts.collect::<Vec<_>>()
    };
    // A masked setting is the study's or the stack's, and those have been compared.
    let is_same = |then: &str, now: &String| then == now || then.contains(MASK) || now.contains(MASK);
    let changed =
        then.settings.iter().find(|(key, value)| !now.settings.get(*key).is_some_and(|now| is_same(value, now)));
    match changed {
        _ if cpus(then) != cpus(now) => {
            refuse!("the run was made on other CPUs than it would get here; start a new run")
        }
        _ if !could_be_same(&then.workload, &now.workload) => {
            refuse!("the workload has changed from {} to {}; start a new run", then.workload, now.workload)
        }
        Some((key, value)) => refuse!("the run had {key}={value}, which it would not get here; start a new run"),
        None => Ok(()),
    }
}
