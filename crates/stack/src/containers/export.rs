//! A deployment as an override for the user's compose file, or as a compose file for their image.

use std::collections::BTreeMap;
use std::path::Path;

use corewise_model::settings::Settings;
use corewise_model::text::BadInput;
use serde_json::{Value, json};

use super::compose_file::ComposeFile;
use super::deployment::ContainerDeployment;
use super::limits::{Limit, spell_out_mode};
use super::project::{Keys, mapping};
use super::variables::{escaped, fill_in, references};
use super::yaml;

/// The lists that an override adds to. It cannot take an entry out of them.
const MERGED_LISTS: [&str; 8] = ["ports", "expose", "dns", "dns_search", "tmpfs", "env_file", "volumes", "extra_hosts"];

pub struct ExportedCompose {
    pub file_name: &'static str,
    pub text: String,
    /// The shell line that starts it.
    pub command: String,
}

impl ContainerDeployment {
    /// The file for `folder`. A variable for which `is_secret` holds is left for the environment to give.
    pub fn export(&self, folder: &Path, is_secret: impl Fn(&str, &str) -> bool) -> Result<ExportedCompose, BadInput> {
        let quoted = |path: &Path| shell_words::quote(&path.to_string_lossy()).into_owned();
        let (file_name, mut services, command) = match &self.compose {
            Some((file, program)) => {
                let mut plain = file.worker_counts();
                plain.extend(self.variables.clone());
                plain.retain(|name, value| !is_secret(name, value));
                // The override cannot hold a variable that the file only passes on, or that an included file uses.
                let given = plain.iter().filter(|(name, _)| self.variables.contains_key(*name));
                let given: String =
                    given.map(|(name, value)| format!("{name}={} ", shell_words::quote(value))).collect();
                let command = format!("{given}{} --file {}", program.name, quoted(&file.path));
                ("compose.override.yaml", overrides(file, &plain), command)
            }
            None => ("compose.yaml", self.image_service(&is_secret), format!("{} compose", self.engine.kind)),
        };
        self.add_limits(&mut services)?;
        // docker-compose 1 refuses an override that has no service.
        services.entry(self.target.clone()).or_default();
        if let Some((names, image)) = &self.image {
            for name in names {
                services.entry(name.clone()).or_default().insert("image".to_owned(), image.as_str().into());
            }
        }
        let command = format!("{command} --file {} up", quoted(&folder.join(file_name)));
        Ok(ExportedCompose { file_name, text: yaml::write(&json!({"services": services})), command })
    }

    /// Adds the limits that the user gave.
    fn add_limits(&self, services: &mut BTreeMap<String, Keys>) -> Result<(), BadInput> {
        for (service, resolved) in &self.project.services {
            for limit in Limit::ALL.into_iter().filter(|limit| self.limits.contains_key(&limit.key(service))) {
                limit.copy(resolved, services.entry(service.clone()).or_default());
            }
        }
        for service in self.limits.keys().filter_map(|key| key.strip_suffix(".replicas")) {
            if !self.project.services.contains_key(service) {
                Limit::Replicas.set(services.entry(service.to_owned()).or_default(), "0")?;
            }
        }
        services.values_mut().for_each(spell_out_mode);
        Ok(())
    }

    fn image_service(&self, is_secret: &impl Fn(&str, &str) -> bool) -> BTreeMap<String, Keys> {
        let shown = |(name, value): (String, String)| {
            let value = if is_secret(&name, &value) { Value::Null } else { escaped(&value).into() };
            (name, value)
        };
        let mut service = Keys::from_iter([("environment".to_owned(), self.image_variables().map(shown).collect())]);
        service.extend(self.port.map(|port| ("ports".to_owned(), json!([format!("127.0.0.1::{port}")]))));
        [(self.target.clone(), service)].into()
    }
}

/// The keys of each service that refer to `variables`, with those filled in. Other references stay, so that no value of
/// the environment or of `.env` is written.
fn overrides(file: &ComposeFile, variables: &Settings) -> BTreeMap<String, Keys> {
    let of_service = |(name, mut service): (String, Value)| {
        let keys = service.as_object_mut()?;
        keys.retain(|key, _| !MERGED_LISTS.contains(&key.as_str()));
        ["environment", "labels"].into_iter().for_each(|key| _ = mapping(keys, key));
        Some((name, filled_in(service, variables)?.as_object()?.clone()))
    };
    file.written_services().into_iter().filter_map(of_service).collect()
}

fn filled_in(mut value: Value, variables: &Settings) -> Option<Value> {
    if let Value::Object(keys) = value {
        let kept: Keys = keys.into_iter().filter_map(|(key, it)| Some((key, filled_in(it, variables)?))).collect();
        return (!kept.is_empty()).then_some(kept.into());
    }
    let mut is_used = false;
    yaml::each_text(&mut value, &mut |text| {
        is_used |= references(text).iter().any(|reference| variables.contains_key(reference.name));
        *text = fill_in(text, |name| variables.get(name).map(String::as_str));
    });
    is_used.then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_override_has_only_what_the_variables_change() {
        let text = "services:\n  app:\n    command: [run, '-w${N:-1}', '$TOKEN']\n    ports: ['$N:80']\n    \
                    environment: [POOL=$N, KEY=hush]\n  db: {image: db}";
        let file = ComposeFile { path: "/compose.yaml".into(), text: text.to_owned() };
        let app = json!({"command": ["run", "-w4", "$TOKEN"], "environment": {"POOL": "4"}});
        assert_eq!(json!(overrides(&file, &[("N".into(), "4".into())].into())), json!({"app": app}));
    }
}
