//! `--vary` and `--across`: keys with their values, and the deployments that they make.

use corewise_model::deployment::Deployment;
use corewise_model::refuse;
use corewise_model::results::CommandError;
use corewise_model::settings::Settings;
use corewise_model::text::{BadInput, unknown};
use corewise_model::units::Count;
use corewise_question::tune::with_setting;

use crate::experiment::{Experiment, ExperimentBuilder, placement};
use crate::study::Study;
use crate::study::values::list;

/// Stands for the values that suit this machine and stack.
const AUTO: &str = "*";
const NIC_MAPPING: &str = "placement.nic_mapping";
/// The placement keys for which `*` has values on some machine.
const PLACEMENT_KEYS: [&str; 6] =
    ["placement.order", "placement.smt", "placement.pin", "placement.replicas", "placement.site", NIC_MAPPING];

/// Each key with its values.
pub type Choices = Vec<(String, Vec<String>)>;

/// Refuses a key that comes twice, before a study's table would keep only the last.
pub fn refuse_repeated_keys<'a>(pairs: impl IntoIterator<Item = &'a (String, String)>) -> Result<(), BadInput> {
    let mut seen = std::collections::BTreeSet::new();
    match pairs.into_iter().find(|(key, _)| !seen.insert(key)) {
        Some((key, _)) => refuse!("{key} is varied twice; list all its values at once, as in {key}=A,B"),
        None => Ok(()),
    }
}

/// The values that `text` lists, as trials name them.
fn labels(study: &Study, key: &str, text: &str) -> Result<Vec<String>, BadInput> {
    Ok(values(key, text)?.iter().map(|value| study.label(key, value)).collect())
}

/// The values that `text` lists, if a trial may have each.
fn values(key: &str, text: &str) -> Result<Vec<String>, BadInput> {
    let values = list(key, text)?;
    values.iter().try_for_each(|value| check_value(key, value))?;
    Ok(values)
}

/// Refuses a value that a trial could not store.
pub fn check_value(key: &str, value: &str) -> Result<(), BadInput> {
    match key {
        "cores" if value != AUTO => value.parse::<Count>().map(drop).map_err(|cause| cause.within(key)),
        _ => Ok(()),
    }
}

/// If the study is not valid without them, sets each varied key that it does not set to its first value.
pub fn set_first_values(builder: &mut ExperimentBuilder) -> Result<(), CommandError> {
    let (study, keys) = (&builder.study, &builder.study.deployment);
    let mut first_values = Deployment::default();
    for (key, text) in keys.vary.iter().chain(&keys.across) {
        if let Some(first) = labels(study, key, text)?.first().filter(|first| *first != AUTO && !keys.is_set(key)) {
            first_values = with_setting(first_values, key, first);
        }
    }
    if !first_values.is_default() && !builder.is_valid() {
        builder.study = study.changed_by(&first_values)?;
    }
    Ok(())
}

/// What is worth varying in a deployment: by the stack's profile, this machine's topology and, if allowed, its host.
pub fn auto_choices(experiment: &Experiment, deployment: &Deployment) -> Result<Choices, CommandError> {
    let (Experiment { study, hosts, .. }, setup) = (experiment, experiment.setup_for(deployment)?);
    let Some(resolved) = setup.server.stack() else { return Ok(Vec::new()) };
    let mut choices = resolved.choices();
    choices.extend(placement::choices(hosts, &study.changed_by(deployment)?.deployment));
    if study.deployment.tune_host {
        choices.extend(corewise_host::settings::choices(placement::server_topology(hosts), &setup.plan));
    }
    Ok(choices)
}

/// The values of a key in a deployment, with `*` filled in. A placement has none where it makes no difference.
pub fn values_in(
    experiment: &Experiment,
    deployment: &Deployment,
    (key, text): &(String, String),
) -> Result<Vec<String>, CommandError> {
    if text != AUTO {
        return Ok(labels(&experiment.study, key, text)?);
    } else if key == "cores" {
        let counts = placement::default_core_counts(&experiment.hosts, &experiment.study.deployment)?;
        return Ok(counts.iter().map(|Count(cores)| cores.to_string()).collect());
    }
    // A stack leaves loopback only where the study says so, which this key does.
    let choices = if key == NIC_MAPPING {
        let with_nics = with_setting(with_setting(deployment.clone(), "placement.replicas", "socket"), key, "direct");
        auto_choices(experiment, &with_nics).unwrap_or_default()
    } else {
        auto_choices(experiment, deployment)?
    };
    match choices.iter().find(|(known, _)| known == key) {
        Some((_, values)) => Ok(values.clone()),
        None if PLACEMENT_KEYS.contains(&key.as_str()) => Ok(Vec::new()),
        None => Err(unknown("key for *", key, choices.iter().map(|(key, _)| key.as_str())).into()),
    }
}

/// Each combination of the keys' values on top of `base`, with the last key changing fastest.
pub fn combinations(
    experiment: &Experiment,
    base: &Deployment,
    keys: &[(String, String)],
    max: usize,
) -> Result<Vec<(Settings, Deployment)>, CommandError> {
    let mut all = vec![(Settings::new(), base.clone())];
    for pair in keys {
        for (settings, deployment) in std::mem::take(&mut all) {
            let values = values_in(experiment, &deployment, pair)?;
            all.extend(values.is_empty().then(|| (settings.clone(), deployment.clone())));
            for value in values {
                let settings = settings.clone().into_iter().chain([(pair.0.clone(), value.clone())]).collect();
                all.push((settings, with_setting(deployment.clone(), &pair.0, &value)));
            }
        }
        if all.len() > max {
            return Err(
                BadInput(format!("the values make over {max} combinations, each to be measured in full")).into()
            );
        }
    }
    Ok(all)
}

/// Refuses several SLOs, since deployments can be ranked by only one.
pub fn require_one_slo(study: &Study) -> Result<(), BadInput> {
    match study.run.slo.len() {
        0 | 1 => Ok(()),
        _ => refuse!("deployments are ranked by one SLO; join its clauses with commas in a single --slo"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_ranges_are_read_as_they_are_typed() {
        for (text, read) in [("1..3", "1 2 3"), (" a , b,", "a b"), ("1 .. 2,8,0", "1 2 8 0"), ("../a,b", "../a b")] {
            assert_eq!(values("x", text).unwrap().join(" "), read);
        }
        for (key, text, cause) in [
            ("x", "8..1", "from low to high"),
            ("x", "0.1..0.5", "whole numbers"),
            ("x", "1..99999999999", "over 256 values"),
            ("x", "1,000", "without one"),
            ("x", ",", "no values"),
            ("cores", "1,two", "cores: 'two'"),
        ] {
            assert!(values(key, text).unwrap_err().0.contains(cause), "{text}");
        }
    }
}
