//! The deployments that `tune` chooses from, checked before anything starts.

use corewise_lab::DeploymentSetup;
use corewise_model::deployment::Deployment;
use corewise_model::results::CommandError;
use corewise_model::settings::Settings;
use corewise_model::text::BadInput;
use corewise_question::tune::{Case, Knob, with_setting};
use corewise_stack::{Preset, ResolvedStack};

use crate::commands::vary::{self, Choices};
use crate::experiment::Experiment;
use crate::secrets::redact::Redactor;
use crate::study::Study;
use crate::study::workload_keys::is_workload_key;

const MAX_CASES: usize = 256;
const MAX_KEYS: usize = 24;
/// Not varied by default in a stack that has its own `workers`, which it would only repeat.
const WORKERS_PER_CORE: &str = "placement.workers_per_core";

/// One case for each combination of `--across`, on top of the deployment `base`.
pub fn all(experiment: &Experiment, base: &Deployment) -> Result<Vec<Case>, CommandError> {
    let study = &experiment.study;
    vary::refuse_repeated_keys(study.deployment.vary.iter().chain(&study.deployment.across))?;
    if let Some((key, _)) = study.deployment.vary.iter().find(|(key, _)| is_workload_key(key)) {
        return Err(BadInput(format!("{key} changes the traffic, not the deployment; give it with --across")).into());
    } else if study.deployment.vary.len() > MAX_KEYS {
        return Err(BadInput(format!("--vary takes at most {MAX_KEYS} keys")).into());
    }
    let combinations = vary::combinations(experiment, base, &study.deployment.across, MAX_CASES)?;
    let mut cases: Vec<Case> = Vec::new();
    for (values, baseline) in combinations {
        if cases.iter().all(|case| case.values != values) {
            cases.push(case(experiment, values, baseline)?);
        }
    }
    if cases.iter().all(|case| case.points().all(|point| case.is_baseline(&point))) {
        let cause = "there is no deployment but the baseline to try; say what to change, as in --vary workers=1..8";
        return Err(BadInput(cause.to_owned()).into());
    }
    Ok(cases)
}

fn case(experiment: &Experiment, values: Settings, baseline: Deployment) -> Result<Case, CommandError> {
    let (study, setup) = (&experiment.study, experiment.setup_for(&baseline)?);
    let is_named = !study.deployment.vary.is_empty();
    let listed = |pair: &(String, String)| Ok((pair.0.clone(), vary::values_in(experiment, &baseline, pair)?));
    let choices: Choices = match is_named {
        true => study.deployment.vary.iter().map(listed).collect::<Result<_, CommandError>>()?,
        false => unfixed_auto_choices(experiment, &baseline, &values)?,
    };
    let tuned =
        setup.server.stack().filter(|_| !is_named).map(|it| it.preset_values(Preset::Tuned)).unwrap_or_default();
    let knob = |(key, listed): &(String, Vec<String>)| {
        let mut values = Vec::new();
        for value in listed.iter().chain(tuned.get(key)) {
            if !values.contains(value) {
                values.push(value.clone());
            }
        }
        let (mut same, mut can_change) = (None, is_named);
        for value in &values {
            let changed = with_setting(baseline.clone(), key, value);
            match experiment.setup_for(&changed) {
                Ok(other) if same.is_none() && is_same(&other, &setup) => same = Some(value.clone()),
                Err(error) if !runs_with_another(experiment, &changed, key, &choices) => {
                    if is_named {
                        return Err(error);
                    }
                }
                _ => can_change = true,
            }
        }
        let baseline = same.or_else(|| current_value(study, &setup, key));
        let preferred = values.iter().position(|value| Some(value) == tuned.get(key).or(baseline.as_ref()));
        // The default keys include one for the workers, whether or not a command takes them.
        Ok(can_change.then(|| Knob { key: key.clone(), values, baseline, preferred, is_explicit: is_named }))
    };
    let knobs = choices.iter().filter(|(_, values)| !values.is_empty()).map(knob);
    let knobs = knobs.filter_map(Result::transpose).collect::<Result<_, CommandError>>()?;
    Ok(Case { values, scale: setup.workload.scale(), baseline, knobs })
}

/// What is worth varying, except for the keys that the user has set.
fn unfixed_auto_choices(
    experiment: &Experiment,
    baseline: &Deployment,
    fixed: &Settings,
) -> Result<Choices, CommandError> {
    let mut choices = vary::auto_choices(experiment, baseline)?;
    let has_workers = choices.iter().any(|(key, _)| key == "workers");
    choices.retain(|(key, _)| {
        let is_fixed = fixed.contains_key(key) || experiment.study.deployment.is_set(key);
        !(is_fixed || has_workers && key == WORKERS_PER_CORE)
    });
    Ok(choices)
}

/// A value that does not suit the baseline may suit another key's value, as more replicas do more cores.
fn runs_with_another(experiment: &Experiment, deployment: &Deployment, key: &str, choices: &Choices) -> bool {
    let mut others = choices.iter().filter(|(other, _)| other != key);
    others.any(|(other, values)| {
        values.iter().any(|value| experiment.setup_for(&with_setting(deployment.clone(), other, value)).is_ok())
    })
}

fn is_same(one: &DeploymentSetup, other: &DeploymentSetup) -> bool {
    let [settings, other_settings] = [one, other].map(|setup| setup.server.stack().map(ResolvedStack::settings));
    // A variable may be given the value that it has by default.
    let [file, other_file] = [one, other].map(|setup| setup.server.stack()?.containers()?.resolved_file());
    (settings == other_settings || file.is_some() && file == other_file)
        && one.plan == other.plan
        && one.host_settings == other.host_settings
}

/// The redacted value that a key has in `setup`.
fn current_value(study: &Study, setup: &DeploymentSetup, key: &str) -> Option<String> {
    let set = study.deployment.set.iter().rfind(|(set, _)| set == key).map(|(_, value)| value);
    let resolved = setup.server.stack();
    let value = resolved.and_then(|resolved| resolved.settings().get(key)).or(set)?;
    Some(study.shown_setting(resolved.map(ResolvedStack::stack), key, value, &mut Redactor::default()))
}

/// For each case its baseline, and the deployments next to it that can be set up: what `--dry-run` shows.
pub fn neighbours(experiment: &Experiment, cases: &[Case]) -> Vec<Deployment> {
    let beside = |case: &Case| {
        let knobs = case.knobs.iter().filter(|_| cases.len() == 1 || !experiment.study.deployment.vary.is_empty());
        let changes = knobs.flat_map(|knob| {
            let others = knob.values.iter().filter(|value| knob.baseline.as_ref() != Some(value));
            others.map(|value| with_setting(case.baseline.clone(), &knob.key, value))
        });
        Vec::from_iter([case.baseline.clone()].into_iter().chain(changes.filter(|it| experiment.setup_for(it).is_ok())))
    };
    cases.iter().flat_map(beside).collect()
}
