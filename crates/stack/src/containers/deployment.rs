//! A stack of containers with its settings filled in: all that an agent needs to start it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use corewise_model::deployment::CpuQuota;
use corewise_model::settings::Settings;
use corewise_model::text::BadInput;
use serde::{Deserialize, Serialize};

use super::compose_file::{ComposeFile, counts_workers};
use super::compose_program::ComposeProgram;
use super::engine::Engine;
use super::limits::{Limit, replicas};
use super::mounts::{MountPlan, bound_paths};
use super::project::{Keys, Project};
use super::variables::references;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ContainerDeployment {
    pub(super) engine: Engine,
    /// None for an image, which the engine runs by itself.
    pub(super) compose: Option<(ComposeFile, ComposeProgram)>,
    pub(super) project: Project,
    pub(super) mounts: MountPlan,
    /// The variables that the user gave.
    pub(super) variables: Settings,
    /// The limits that the user gave.
    pub(super) limits: Settings,
    /// The service that gets the load.
    pub target: String,
    /// The services that run the image that the user gave, and that image.
    pub(super) image: Option<(Vec<String>, String)>,
    /// The target's port within the container. For an image, it may be unknown until that is pulled.
    pub(super) port: Option<u16>,
    pub(super) ready_path: Option<String>,
}

impl ContainerDeployment {
    pub fn tiers(&self) -> impl Iterator<Item = &str> {
        self.project.services.keys().map(String::as_str)
    }

    /// The variables that are safe to know, and each service's limits.
    pub fn settings(&self) -> Settings {
        let mut settings = match &self.compose {
            Some((file, _)) => file.worker_counts(),
            None => self.image_variables().filter(|(name, _)| counts_workers(name)).collect(),
        };
        settings.extend(self.variables.clone());
        for (name, service) in &self.project.services {
            settings.extend(Limit::ALL.iter().filter_map(|limit| Some((limit.key(name), limit.of(service)?))));
        }
        settings
    }

    /// The compose file with its variables filled in, which may be secret.
    pub fn resolved_file(&self) -> Option<String> {
        self.compose.as_ref().map(|_| self.project.to_yaml())
    }

    /// The files and folders of this host that the containers are built from or mount.
    pub fn input_paths(&self) -> Vec<PathBuf> {
        let mounted = self.compose.iter().flat_map(|(file, _)| bound_paths(&self.project, file.folder()));
        mounted.chain(self.project.source_paths()).collect()
    }

    /// How a run differs from the user's own `compose up`, in ways that can change its figures.
    pub fn differences(&self) -> Vec<String> {
        let Some((file, program)) = &self.compose else { return Vec::new() };
        let volumes = Vec::from_iter(self.mounts.new_volumes.iter().cloned()).join(", ");
        let empty = format!("Named volumes start empty, without your data: {volumes}.");
        let unread = file.override_file().map(|path| {
            let (name, program) = (path.file_name().unwrap_or_default().display(), &program.name);
            format!("{name} is not read. To include it, measure the output of '{program} config'.")
        });
        (!volumes.is_empty()).then_some(empty).into_iter().chain(unread).collect()
    }

    pub(super) fn image_variables(&self) -> impl Iterator<Item = (String, String)> {
        let environments = self.project.services.values().filter_map(|service| service.get("environment")?.as_object());
        environments.flatten().filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned())))
    }

    /// For each tier, the variables that count its workers.
    pub fn pool_variables(&self) -> BTreeMap<String, Vec<String>> {
        let Some((file, _)) = &self.compose else {
            let names = self.image_variables().map(|(name, _)| name).filter(|name| counts_workers(name));
            return [(self.target.clone(), names.collect())].into();
        };
        let used = |text: &str| {
            let mut names: Vec<_> = references(text).iter().map(|reference| reference.name.to_owned()).collect();
            names.retain(|name| counts_workers(name));
            names.sort_by_key(|name| (name.to_uppercase().ends_with("THREADS"), name.clone()));
            names.dedup();
            names
        };
        file.written_services().into_iter().map(|(name, service)| (name, used(&service.to_string()))).collect()
    }

    pub(super) fn target_keys(&self) -> Option<&Keys> {
        self.project.services.get(&self.target)
    }

    /// Divides a quota among the target's replicas.
    pub fn limit_cpus(&mut self, quota: CpuQuota) -> Result<(), BadInput> {
        let each = (quota.cpus() / self.target_keys().map_or(1, replicas) as f64).to_string();
        self.project.services.get_mut(&self.target).map_or(Ok(()), |service| Limit::Cpus.set(service, &each))?;
        match self.limits.insert(Limit::Cpus.key(&self.target), each) {
            Some(_) => Err(BadInput(format!("give --cpu-quota or {}, not both", Limit::Cpus.key(&self.target)))),
            None => Ok(()),
        }
    }
}
