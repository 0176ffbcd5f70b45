//! A resolved compose file. Keys that corewise does not know pass through unchanged.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use corewise_model::refuse;
use corewise_model::text::BadInput;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::compose_program::ComposeProgram;
use super::variables::escaped;
use super::{dot_env, yaml};

/// The keys of one service, network or volume.
pub type Keys = Map<String, Value>;

/// Its strings are plain values, in which `$` has no meaning, and its paths are absolute.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Project {
    #[serde(default)]
    pub services: BTreeMap<String, Keys>,
    #[serde(flatten)]
    pub rest: Keys,
}

impl Project {
    /// Reads the output of the program's `config` for a file in `folder`.
    pub fn of_config(text: &str, program: &ComposeProgram, folder: &Path) -> Result<Self, BadInput> {
        let unreadable = |cause: BadInput| cause.within(format!("the output of {} config", program.name));
        let mut document: Value = yaml::parse(text).map_err(unreadable)?;
        if document.is_object() {
            keep_environments_as_text(&mut document, text);
        }
        if !program.is_podman_compose() {
            yaml::each_text(&mut document, &mut |text| *text = text.replace("$$", "$"));
        }
        let mut project: Self =
            serde_json::from_value(document).map_err(|error| unreadable(BadInput(error.to_string())))?;
        let active = dot_env::value(folder, "COMPOSE_PROFILES").unwrap_or_default();
        let is_active = |profile: &Value| active.split(',').any(|name| profile == name);
        project.services.retain(|_, service| match service.remove("profiles") {
            Some(Value::Array(profiles)) => {
                program.applies_profiles() || profiles.is_empty() || profiles.iter().any(is_active)
            }
            _ => true,
        });
        if let Some((name, _)) = project.services.iter().find(|(_, service)| service.contains_key("extends")) {
            return refuse!("{} does not resolve the 'extends' of {name}; install docker-compose", program.name);
        } else if project.rest.contains_key("include") {
            return refuse!("{} does not resolve 'include'; install docker-compose", program.name);
        } else if project.services.is_empty() {
            return refuse!("it has no services");
        }
        project.make_paths_absolute(folder);
        Ok(project)
    }

    /// podman-compose leaves them relative. Those of mounts are handled where mounts are read.
    fn make_paths_absolute(&mut self, folder: &Path) {
        let join = |path: &mut Value| {
            if let Some(text) = path.as_str().filter(|text| !text.contains("://") && !text.starts_with("git@")) {
                *path = folder.join(text).to_string_lossy().into();
            }
        };
        let join_within = |value: &mut Value, key: &str| match value {
            Value::Object(keys) => keys.get_mut(key).into_iter().for_each(join),
            _ => join(value),
        };
        for service in self.services.values_mut() {
            if let Some(build) = service.get_mut("build") {
                build.as_object_mut().into_iter().for_each(|keys| _ = keys.entry("context").or_insert(".".into()));
                join_within(build, "context");
            }
            match service.get_mut("env_file") {
                Some(Value::Array(files)) => files.iter_mut().for_each(|file| join_within(file, "path")),
                file => file.into_iter().for_each(join),
            }
        }
        for kind in ["secrets", "configs"] {
            self.declared_mut(kind).for_each(|(_, entry)| join_within(entry, "file"));
        }
    }

    /// The build contexts, with their Dockerfiles, and the files of variables.
    pub fn source_paths(&self) -> Vec<PathBuf> {
        let path = |value: &Value, key: &str| value.as_str().or(value[key].as_str()).map(PathBuf::from);
        let mut paths = Vec::new();
        for service in self.services.values() {
            if let Some((build, context)) = service.get("build").and_then(|it| Some((it, path(it, "context")?))) {
                paths.extend([context.join(build["dockerfile"].as_str().unwrap_or("Dockerfile")), context]);
            }
            let files = list(service, "env_file").iter().chain(service.get("env_file"));
            paths.extend(files.filter_map(|file| path(file, "path")));
        }
        paths
    }

    /// The services that a service waits for.
    pub fn dependencies(&self) -> BTreeSet<&str> {
        let mut names = BTreeSet::new();
        for service in self.services.values() {
            let with_conditions = service.get("depends_on").and_then(Value::as_object).into_iter().flat_map(Keys::keys);
            names.extend(with_conditions.map(String::as_str));
            names.extend(list(service, "depends_on").iter().filter_map(Value::as_str));
        }
        names
    }

    /// Also removes the others' dependencies on it, which a compose program would refuse.
    pub fn remove_service(&mut self, name: &str) {
        self.services.remove(name);
        for service in self.services.values_mut() {
            match service.get_mut("depends_on") {
                Some(Value::Object(names)) => names.retain(|other, _| other != name),
                Some(Value::Array(names)) => names.retain(|other| other != name),
                _ => {}
            }
        }
    }

    /// The top-level `networks`, `volumes`, `secrets` or `configs`.
    pub fn declared_mut(&mut self, kind: &str) -> impl Iterator<Item = (&String, &mut Value)> {
        self.rest.get_mut(kind).and_then(Value::as_object_mut).into_iter().flatten()
    }

    /// A compose file that resolves to it.
    pub fn to_yaml(&self) -> String {
        let mut document = json!(self);
        yaml::each_text(&mut document, &mut |text| *text = escaped(text));
        yaml::write(&document)
    }
}

/// A program that writes YAML 1.1 leaves text such as `12e4567` without quotes, and YAML 1.2 reads that as a number.
fn keep_environments_as_text(document: &mut Value, text: &str) {
    #[derive(Deserialize)]
    struct File {
        services: BTreeMap<String, Service>,
    }
    #[derive(Deserialize)]
    struct Service {
        environment: Option<BTreeMap<String, Option<String>>>,
    }
    for (name, service) in yaml::parse::<File>(text).into_iter().flat_map(|file| file.services) {
        if let Some(environment) = service.environment {
            document["services"][name]["environment"] = json!(environment);
        }
    }
}

/// The items of a key whose value is a list.
pub fn list<'a>(keys: &'a Keys, key: &str) -> &'a [Value] {
    keys.get(key).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// The value of a key as a mapping. A list of names, or of `NAME=VALUE`, is turned into one.
pub fn mapping<'a>(keys: &'a mut Keys, key: &str) -> &'a mut Value {
    let value = keys.entry(key).or_insert(Value::Null);
    if !value.is_object() {
        let entry = |item: &str| match item.split_once('=') {
            Some((name, value)) => (name.to_owned(), value.into()),
            None => (item.to_owned(), Value::Null),
        };
        *value = Value::Object(value.as_array().into_iter().flatten().filter_map(Value::as_str).map(entry).collect());
    }
    value
}

/// A string or a number, as text.
pub fn scalar(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned).or_else(|| value.as_number().map(ToString::to_string))
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn read(text: &str, folder: &Path) -> Result<Project, BadInput> {
        Project::of_config(text, &ComposeProgram { name: "docker-compose".into(), version: "1.29.2".into() }, folder)
    }

    #[test]
    fn values_keep_their_meaning_and_inactive_services_are_left_out() {
        let text = "services:\n  a: {environment: {TAG: 12e45, N: 007, PRICE: $$5}, build: src, env_file: [a.env]}\n  \
                    b: {profiles: [never-active]}";
        let project = read(text, Path::new("/shop")).unwrap();
        let environment = json!({"TAG": "12e45", "N": "007", "PRICE": "$5"});
        let service = json!({"environment": environment, "build": "/shop/src", "env_file": ["/shop/a.env"]});
        assert_eq!(json!(project), json!({"services": {"a": service}}));
        assert_eq!(read(&project.to_yaml(), Path::new("/elsewhere")).unwrap(), project);
        for text in ["", "7", "[1]", "services: {}", "services: {a: 1}", "services: {a: {extends: b}}"] {
            assert!(read(text, Path::new("/")).is_err(), "{text}");
        }
    }

    #[test]
    fn a_profile_of_the_env_file_is_active_and_a_removed_service_is_no_dependency() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(".env"), "\u{feff}COMPOSE_PROFILES=\"mail,jobs\"\r\n").unwrap();
        let text = "services:\n  a: {depends_on: [b, c]}\n  b: {profiles: [jobs]}\n  c: {depends_on: {b: {}}}";
        let mut project = read(text, folder.path()).unwrap();
        assert_eq!((project.services.len(), project.dependencies()), (3, ["b", "c"].into()));
        project.remove_service("b");
        assert_eq!((project.services.len(), project.dependencies()), (2, ["c"].into()));
    }
}
