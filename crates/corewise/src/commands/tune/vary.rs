//! `--vary` and `--across`: keys with their values, and the deployments that they make.

use corewise_lab::Server;
use corewise_model::answer::Problem;
use corewise_model::deployment::Deployment;
use corewise_model::refuse;
use corewise_model::settings::Settings;
use corewise_model::text::{BadInput, unknown};
use corewise_model::units::Count;
use corewise_question::tune::with;

use crate::study::Study;
use crate::study::check::Checked;
use crate::study::values::list;

/// Stands for the values that suit this machine and stack.
pub const USUAL: &str = "*";
const NIC_MAPPING: &str = "placement.nic_mapping";
/// Those that have usual values on some machine.
const PLACEMENT_KEYS: [&str; 6] =
    ["placement.order", "placement.smt", "placement.pin", "placement.replicas", "placement.site", NIC_MAPPING];

/// Each key with its values.
pub type Choices = Vec<(String, Vec<String>)>;

/// Refuses a key that comes twice, before a study's table would keep only the last.
pub fn once_each<'a>(pairs: impl IntoIterator<Item = &'a (String, String)>) -> Result<(), BadInput> {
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
pub fn values(key: &str, text: &str) -> Result<Vec<String>, BadInput> {
    let values = list(key, text)?;
    values.iter().try_for_each(|value| check(key, value))?;
    Ok(values)
}

/// What has to hold of any setting that a trial will name.
pub fn check(key: &str, value: &str) -> Result<(), BadInput> {
    match key {
        "cores" if value != USUAL => value.parse::<Count>().map(drop).map_err(|cause| cause.within(key)),
        _ => Ok(()),
    }
}

/// The study as it is or, if it cannot stand without them, with the first value of each key that it does not set.
pub fn completed(question: &str, mut study: Study) -> Result<Study, Problem> {
    let varied =
        study.vary.iter().chain(&study.across).map(|(key, text)| Ok((key.clone(), labels(&study, key, text)?)));
    let varied = varied.collect::<Result<Choices, BadInput>>()?;
    if study.check(question).is_err() {
        let unset = varied.iter().filter(|(key, _)| !study.set.iter().any(|(set, _)| set == key));
        let first = unset.filter_map(|(key, values)| Some((key, values.first().filter(|value| *value != USUAL)?)));
        study = study.changed_by(&first.fold(Deployment::default(), |all, (key, value)| with(all, key, value)))?;
    }
    Ok(study)
}

/// What is worth varying in a deployment: by the stack's profile, this machine's topology and, if allowed, its host.
pub fn usual(study: &Study, checked: &Checked, deployment: &Deployment) -> Result<Choices, Problem> {
    let setup = study.deploy(checked, deployment)?;
    let Server::Stack(description) = &setup.server else { return Ok(Vec::new()) };
    let mut choices: Choices = description.choices().into_iter().map(|choice| (choice.key, choice.values)).collect();
    choices.extend(study.changed_by(deployment)?.placement_choices(&checked.topology));
    if study.tune_host {
        choices.extend(corewise_host::settings::choices(&checked.topology, &setup.plan));
    }
    Ok(choices)
}

/// The values of a key in a deployment, with `*` filled in. A placement has none where it makes no difference.
pub fn values_in(
    (study, checked): (&Study, &Checked),
    deployment: &Deployment,
    (key, text): &(String, String),
) -> Result<Vec<String>, Problem> {
    if text != USUAL {
        return Ok(labels(study, key, text)?);
    } else if key == "cores" {
        return Ok(study.usual_core_counts()?.iter().map(|Count(cores)| cores.to_string()).collect());
    }
    // A stack leaves loopback only where the study says so, which this key does.
    let choices = if key == NIC_MAPPING {
        let fed = with(with(deployment.clone(), "placement.replicas", "socket"), key, "direct");
        usual(study, checked, &fed).unwrap_or_default()
    } else {
        usual(study, checked, deployment)?
    };
    match choices.iter().find(|(usual, _)| usual == key) {
        Some((_, values)) => Ok(values.clone()),
        None if PLACEMENT_KEYS.contains(&key.as_str()) => Ok(Vec::new()),
        None => Err(unknown("key with usual values", key, choices.iter().map(|(key, _)| key.as_str())).into()),
    }
}

/// Each combination of the keys' values on top of `base`, with the last key turning fastest.
pub fn combinations(
    on: (&Study, &Checked),
    base: &Deployment,
    keys: &[(String, String)],
    most: usize,
) -> Result<Vec<(Settings, Deployment)>, Problem> {
    let mut all = vec![(Settings::new(), base.clone())];
    for pair in keys {
        for (settings, deployment) in std::mem::take(&mut all) {
            let values = values_in(on, &deployment, pair)?;
            all.extend(values.is_empty().then(|| (settings.clone(), deployment.clone())));
            for value in values {
                let settings = settings.clone().into_iter().chain([(pair.0.clone(), value.clone())]).collect();
                all.push((settings, with(deployment.clone(), &pair.0, &value)));
            }
        }
        if all.len() > most {
            return Err(
                BadInput(format!("the values make over {most} combinations, each to be measured in full")).into()
            );
        }
    }
    Ok(all)
}

/// Both commands rank deployments, which takes one objective.
pub fn one_objective(study: &Study) -> Result<(), BadInput> {
    match study.slo.len() {
        0 | 1 => Ok(()),
        _ => refuse!("deployments are ranked by one objective; join its clauses with commas in a single --slo"),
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
