//! Goes on with a stored run, if it would still measure the same thing.

use std::path::Path;

use corewise_lab::folder::Folder;
use corewise_model::answer::Problem;
use corewise_model::refuse;
use corewise_model::run::Facts;
use corewise_model::text::BadInput;
use corewise_model::trial::{Load, Outcome, Trial};

use crate::output::note;
use crate::study::Study;
use crate::study::check::Checked;

pub fn resumed(question: &str, path: &Path, given: Study) -> Result<(Study, Checked, Folder, Vec<Trial>), Problem> {
    let (folder, mut run) = Folder::resume(&std::path::absolute(path).unwrap_or(path.to_owned()))?;
    if run.facts.question != question {
        return Err(
            BadInput(format!("{} is a run of {}, not of {question}", path.display(), run.facts.question)).into()
        );
    }
    let stored = Study::parse(&run.study).map_err(|cause| cause.within(path.join("study.toml").display()))?;
    let study = stored.clone().overridden_by(given)?;
    if let Some(budget) = stored.budget.filter(|_| study.budget < stored.budget) {
        note(&format!("The run keeps its budget of {budget}: --resume can only raise it."));
    }
    let study = Study { budget: study.budget.max(stored.budget), ..study };
    study.refuse_masks()?;
    same_study(&stored, &study.stored()?)?;
    // The study's relative paths count from there, and its command runs there. Should that folder be gone, whatever
    // needs it says so.
    drop(run.facts.directory.as_ref().map(std::env::set_current_dir));
    let checked = study.check(question)?;
    same_facts(&run.facts, &checked.facts)?;
    // Whatever ended the run may have been mended since, so it is tried again.
    let answered = |trial: &Trial| trial.measurement().is_some_and(|measured| measured.observed(None).errors() == 0);
    let was_dead_end = |trial: &mut Trial| match trial.outcome {
        Outcome::FailedToStart(_) | Outcome::Lost(_) => true,
        _ => trial.spec.load == Load::OneOfEach && !answered(trial),
    };
    while run.trials.pop_if(was_dead_end).is_some() {}
    // An answer refers to trials by their lines.
    folder.keep_first(run.trials.len())?;
    folder.save_study(&study.stored()?.text()?)?;
    Ok((study, Checked { facts: run.facts, ..checked }, folder, run.trials))
}

/// Trials can be pooled only if they measure the same thing.
fn same_study(stored: &Study, now: &Study) -> Result<(), BadInput> {
    let now = Study { budget: stored.budget, pid: stored.pid, export: stored.export.clone(), ..now.clone() };
    // Another generator may stand in for one that is gone, if it has the same CPUs.
    let now = Study { agent: stored.agent.clone(), source: stored.source.clone(), ..now };
    match stored.first_difference(&now)? {
        Some(key) => {
            refuse!("--resume goes on with the same study, so '{key}' cannot change; start a new run for that")
        }
        None => Ok(()),
    }
}

fn same_facts(then: &Facts, now: &Facts) -> Result<(), BadInput> {
    let cpus = |facts: &Facts| {
        let hosts = facts
            .hosts
            .iter()
            .map(|host| (host.cpu_model.clone(), host.server_cpus.clone(), host.generator_cpus.clone()));
        hosts.collect::<Vec<_>>()
    };
    let changed = then.settings.iter().find(|(key, value)| now.settings.get(*key) != Some(value));
    match changed {
        _ if cpus(then) != cpus(now) => {
            refuse!("the run was made on other CPUs than it would get here; start a new run")
        }
        _ if then.workload != now.workload => {
            refuse!("the workload has changed from {} to {}; start a new run", then.workload, now.workload)
        }
        Some((key, value)) => refuse!("the run had {key}={value}, which it would not get here; start a new run"),
        None => Ok(()),
    }
}
