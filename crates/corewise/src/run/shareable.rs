//! A stored run, redacted again for reports. The first release stored more than is now shown, and a user may have edited the study.

use std::path::Path;

use corewise_lab::folder;
use corewise_model::results::{CommandError, ErrorCode};
use corewise_model::run::StoredRun;
use corewise_model::trial::TrialOutcome;
use serde_json::Value;

use crate::experiment::workload_copy;
use crate::run_command::RunCommand;
use crate::secrets::redact::{MASK, Redactor};
use crate::secrets::scrub::Secrets;
use crate::study::Study;

const OWN_CONFIG: &str = "A config of your own may hold secrets, so it is only in the run folder, under configs/.";
const OLD_OUTPUT: &str = "(The server's output may quote secrets, so it is only in the run's trials.jsonl.)";

pub fn read(path: &Path) -> Result<StoredRun, CommandError> {
    of(path, folder::read(path)?)
}

/// `run` is the one in the folder `path`.
pub fn of(path: &Path, mut run: StoredRun) -> Result<StoredRun, CommandError> {
    if RunCommand::of(&run.metadata) == Some(RunCommand::Cost) {
        return Ok(run);
    }
    let study = Study::parse(&run.study).map_err(|cause| cause.within(path.join(folder::STUDY).display()))?;
    let directory = run.metadata.directory.clone().unwrap_or_default();
    let redacted = study.redacted(&directory)?;
    let has_own_stack = study.target.has_own_stack();
    for (name, text) in &mut run.configs {
        *text = match workload_copy::redact_again(name, text) {
            Some(workload) => workload,
            None if has_own_stack => OWN_CONFIG.to_owned(),
            None => redacted.secrets.in_config(text),
        };
    }
    // Older runs did not store the names of their candidates.
    let names = study.candidate_names(&directory);
    for deployment in run.trials.iter_mut().map(|trial| &mut trial.spec.deployment).filter(|it| it.name.0.is_none()) {
        deployment.name.0 = deployment.candidate.and_then(|index| names.get(index).cloned());
    }
    if !folder::has_digests(path) {
        redact_first_release(&mut run, &study, redacted.secrets, &directory)?;
    }
    Ok(StoredRun { study: redacted.study.text()?, ..run })
}

/// The first release masked only the values that had a suspicious name.
fn redact_first_release(
    run: &mut StoredRun,
    study: &Study,
    mut secrets: Secrets,
    directory: &Path,
) -> Result<(), CommandError> {
    let (metadata, mut redactor) = (&mut run.metadata, Redactor::in_folder(directory));
    if study.target.url.is_some() && metadata.target.contains("://") {
        let shown = redactor.url(&metadata.target);
        secrets.shown_as.push((std::mem::replace(&mut metadata.target, shown.clone()), shown));
    }
    metadata.target = secrets.in_message(&metadata.target);
    metadata.workload = workload_copy::redact_description(&metadata.workload, &run.configs);
    // It wrote "1 pages", and descriptions are compared.
    for noun in [" 1 page", " 1 request", " 1 recorded request"] {
        metadata.workload = metadata.workload.replace(&format!("{noun}s"), noun);
    }
    metadata.settings = study.shown_settings(study.stack_in(directory).as_ref(), &metadata.settings, &mut redactor);
    secrets.values.extend(redactor.masked.into_iter().map(String::into_bytes));

    let are_all_secrets_known =
        study.input_files().is_empty() && !run.study.contains(MASK) && !run.study.replace(' ', "").contains("{{env.");
    let mut outputs = Vec::new();
    for trial in &mut run.trials {
        for (key, value) in &mut trial.spec.deployment.settings {
            *value = study.label(key, value);
        }
        if let TrialOutcome::Crashed(failure) | TrialOutcome::FailedToStart(failure) = &mut trial.outcome {
            failure.message = secrets.in_message(&failure.message);
            if !failure.output.is_empty() {
                let shown =
                    if are_all_secrets_known { secrets.in_output(&failure.output) } else { OLD_OUTPUT.to_owned() };
                outputs.push((std::mem::replace(&mut failure.output, shown.clone()), shown));
            }
        }
    }
    let shown = |text: &str| match secrets.shown_as.iter().find(|(typed, _)| typed == text) {
        Some((_, shown)) => shown.clone(),
        None => secrets
            .in_message(&outputs.iter().fold(text.to_owned(), |text, (output, shown)| text.replace(output, shown))),
    };
    if let Some(result) = &mut run.result
        && let Ok(mut json) = serde_json::to_value(&result)
    {
        change_texts(&mut json, &shown);
        *result = serde_json::from_value(json).map_err(|error| ErrorCode::Internal.with_message(error))?;
    }
    Ok(())
}

/// Changes the texts that can quote the user or the server. The others name kinds, units and the like.
fn change_texts(json: &mut Value, change: &impl Fn(&str) -> String) {
    const QUOTING: [&str; 9] = ["message", "symptom", "output", "reason", "name", "value", "from", "to", "remedy"];
    let change_text = |value: &mut Value| {
        if let Value::String(text) = value {
            *text = change(text);
        }
    };
    match json {
        Value::Array(list) => list.iter_mut().for_each(|value| change_texts(value, change)),
        Value::Object(keys) => {
            for (key, value) in keys {
                match value {
                    Value::Object(settings) if key == "settings" || key == "case" => {
                        settings.values_mut().for_each(change_text)
                    }
                    _ if QUOTING.contains(&key.as_str()) && value.is_string() => change_text(value),
                    _ => change_texts(value, change),
                }
            }
        }
        _ => {}
    }
}
