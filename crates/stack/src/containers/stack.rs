//! A compose file or an image as the user names it, and how it becomes a deployment.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use corewise_model::refuse;
use corewise_model::settings::Settings;
use corewise_model::text::{BadInput, unknown};
use serde_json::json;

use super::compose_file::ComposeFile;
use super::compose_program::ComposeProgram;
use super::deployment::ContainerDeployment;
use super::engine::{Engine, EngineKind};
use super::limits::{Limit, replicas};
use super::mounts::MountPlan;
use super::project::{Keys, Project};
use super::{images, isolation, target};

/// The name of an image's only tier.
const IMAGE_SERVICE: &str = "server";

/// The flags that go with a compose file or an image.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ContainerOptions {
    pub compose_file: Option<String>,
    /// With a compose file, it replaces the other versions of that image, or else the target's image.
    pub image: Option<String>,
    pub service: Option<String>,
    pub port: Option<u16>,
    /// The environment of an image without a compose file.
    pub env: BTreeMap<String, String>,
    /// A path that returns a status under 400 once the server is ready.
    pub ready: Option<String>,
    pub engine: Option<EngineKind>,
    pub allows_shared_mounts: bool,
}

#[derive(Clone, Debug)]
pub struct ContainerStack {
    options: ContainerOptions,
    pub(crate) file: Option<ComposeFile>,
    /// Clones share it, since `tune` resolves a stack hundreds of times and each reply takes up to a second.
    replies: Arc<Mutex<Replies>>,
}

/// A project that can be isolated, with the plan for its mounts, or why it cannot.
type CheckedProject = Result<(Project, MountPlan), BadInput>;

/// What the engine and the compose program have replied so far.
#[derive(Debug, Default)]
struct Replies {
    engine: OnceCell<Result<Engine, BadInput>>,
    program: OnceCell<Result<ComposeProgram, BadInput>>,
    projects: RefCell<BTreeMap<Settings, CheckedProject>>,
}

impl PartialEq for ContainerStack {
    fn eq(&self, other: &Self) -> bool {
        (&self.options, &self.file) == (&other.options, &other.file)
    }
}

impl ContainerStack {
    /// Reads the file, and runs no program.
    pub fn new(options: ContainerOptions) -> Result<Self, BadInput> {
        let is_name = |image: &&String| {
            image.starts_with(|first: char| first.is_ascii_alphanumeric())
                && image.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-/:@".contains(letter))
        };
        let is_bad = |(name, value): &(&String, &String)| {
            name.is_empty() || name.contains(['=', '#', ' ', '\n']) || value.contains('\n')
        };
        if let Some(image) = options.image.iter().find(|image| !is_name(image)) {
            return refuse!("'{image}' is not the name of an image");
        } else if let Some((name, _)) = options.env.iter().find(is_bad) {
            return refuse!("--env: an image cannot be given '{name}'; it needs a plain name and a value of one line");
        }
        let file = options.compose_file.as_deref().map(ComposeFile::read).transpose()?;
        Ok(Self { options, file, replies: Arc::default() })
    }

    /// Its name in messages and reports.
    pub fn name(&self) -> String {
        Vec::from_iter([&self.options.compose_file, &self.options.image].into_iter().flatten().cloned()).join(" with ")
    }

    /// The variables that `--set` takes.
    pub fn variables(&self) -> Vec<&str> {
        self.file.as_ref().map_or(self.options.env.keys().map(String::as_str).collect(), ComposeFile::variables)
    }

    /// Keys with a dot in `given` are limits, and the others are variables. Nothing is started or pulled.
    pub fn resolve(&self, given: &Settings) -> Result<ContainerDeployment, BadInput> {
        let (limits, variables): (Settings, Settings) =
            given.clone().into_iter().partition(|(key, _)| key.contains('.'));
        let (replies, options) = (self.replies.lock().unwrap_or_else(PoisonError::into_inner), &self.options);
        let engine = replies.engine.get_or_init(|| Engine::find(options.engine)).clone()?;
        let (compose, (mut project, mounts), (target, port)) = match &self.file {
            Some(file) => {
                let program = replies.program.get_or_init(|| ComposeProgram::find(engine.kind)).clone()?;
                let resolved = self.project_of(file, &program, &variables, &replies)?;
                let (service, port) = target::choose(&resolved.0, options.service.as_deref(), options.port)?;
                (Some((file.clone(), program)), resolved, (service, Some(port)))
            }
            None => (
                None,
                (self.project_of_image(&variables)?, MountPlan::default()),
                (IMAGE_SERVICE.to_owned(), options.port),
            ),
        };
        limits.iter().try_for_each(|(key, value)| set_limit(&mut project, key, value))?;
        let unused = project.services.iter().filter(|(_, service)| replicas(service) == 0);
        Vec::from_iter(unused.map(|(name, _)| name.clone())).iter().for_each(|name| project.remove_service(name));
        if !project.services.contains_key(&target) {
            return refuse!("{target} gets the load, so it needs a replica");
        }
        let image = options.image.clone().map(|image| (images::replace(&mut project, &image, &target), image));
        if let Some(file) = self.file.as_ref().filter(|_| !variables.is_empty()) {
            images::rebuild_with(&mut project, file.written_services(), &variables);
        }
        let ready_path = options.ready.clone();
        Ok(ContainerDeployment { engine, compose, project, mounts, variables, limits, target, image, port, ready_path })
    }

    fn project_of(
        &self,
        file: &ComposeFile,
        program: &ComposeProgram,
        variables: &Settings,
        replies: &Replies,
    ) -> CheckedProject {
        let resolve = |variables: &Settings| {
            let ask = || {
                let project = file.resolve(program, variables)?;
                isolation::check(&project)?;
                let mounts = MountPlan::of(&project, file.folder(), self.options.allows_shared_mounts)?;
                Ok((project, mounts))
            };
            replies.projects.borrow_mut().entry(variables.clone()).or_insert_with(ask).clone()
        };
        let resolved = resolve(variables)?;
        // An included file may use a variable, or a service may pass it on by its name alone.
        for (name, value) in variables.iter().filter(|(name, _)| !self.variables().contains(&name.as_str())) {
            let changed = variables.clone().into_iter().chain([(name.clone(), format!("{value}1"))]).collect();
            if resolve(&changed).as_ref() == Ok(&resolved) {
                return Err(unknown("variable", name, self.variables()));
            }
        }
        Ok(resolved)
    }

    fn project_of_image(&self, variables: &Settings) -> Result<Project, BadInput> {
        let mut environment = self.options.env.clone();
        for (name, value) in variables {
            if environment.insert(name.clone(), value.clone()).is_none() || value.contains('\n') {
                return refuse!("to set {name}, first make it a variable of the image with --env {name}=VALUE");
            }
        }
        let service = Keys::from_iter([("environment".to_owned(), json!(environment))]);
        Ok(Project { services: [(IMAGE_SERVICE.to_owned(), service)].into(), ..Project::default() })
    }
}

fn set_limit(project: &mut Project, key: &str, value: &str) -> Result<(), BadInput> {
    for (name, service) in &mut project.services {
        if let Some(limit) = Limit::ALL.into_iter().find(|limit| limit.key(name) == key) {
            return limit.set(service, value).map_err(|cause| cause.within(key));
        }
    }
    let keys: Vec<_> = project.services.keys().flat_map(|name| Limit::ALL.map(|limit| limit.key(name))).collect();
    Err(unknown("setting", key, keys.iter().map(String::as_str)))
}

#[cfg(test)]
mod tests {
    use super::super::project::tests::read;
    use super::*;

    #[test]
    fn a_misspelt_limit_and_a_variable_that_an_image_lacks_are_refused() {
        let mut project = read("services: {web: {}}", "/".as_ref()).unwrap();
        assert!(set_limit(&mut project, "web.cpu", "2").unwrap_err().0.contains("did you mean 'web.cpus'"));
        let image = ContainerStack::new(ContainerOptions { image: Some("web".into()), ..Default::default() }).unwrap();
        let refusal = image.project_of_image(&[("WORKERS".into(), "2".into())].into()).unwrap_err().0;
        assert!(refusal.contains("--env WORKERS=VALUE"), "{refusal}");
    }
}
