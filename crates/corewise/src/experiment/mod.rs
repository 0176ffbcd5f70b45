//! An experiment: a study, and everything alive that it needs. That is the connections to its hosts, its loaded
//! workload, and a setup for each deployment that a question asks for.

mod connections;
pub mod digests;
pub mod hosts;
mod imported;
pub mod placement;
mod protocol;
pub mod recording;
mod setup;
mod sources;
mod streams;
mod workload;
pub mod workload_copy;

use std::cell::OnceCell;
use std::net::IpAddr;
use std::path::Path;

use corewise_lab::{Cluster, DeploymentSetup};
use corewise_load::Trust;
use corewise_model::deployment::Deployment;
use corewise_model::results::{CommandError, ErrorCode};
use corewise_model::run::{Digests, RunMetadata};
use corewise_model::settings::Settings;
use corewise_model::text::BadInput;
use corewise_stack::{ContainerDeployment, Stack};

use self::digests::{ContentHash, ServerFile};
use self::recording::Recordings;
use self::workload::{LoadedWorkload, WorkloadInputs};
use crate::run_command::RunCommand;
use crate::secrets::redact::Redactor;
use crate::secrets::scrub::Secrets;
use crate::study::target::{BUILTIN_STACK, Target};
use crate::study::workload_keys::is_workload_key;
use crate::study::{ProtocolName, Study, other_scheme};

/// Lets a command add defaults to its study, which may depend on the hosts. They are contacted as late as possible, so
/// that a mistake in the study does not first wait in a job queue.
pub struct ExperimentBuilder {
    pub study: Study,
    /// Where a stack listens for real clients, in place of loopback.
    pub listen: Option<IpAddr>,
    hosts: OnceCell<Cluster>,
    recordings: Recordings,
}

/// Dropping it ends the agents on its hosts.
pub struct Experiment {
    pub study: Study,
    pub hosts: Cluster,
    /// The study's own deployment. If it lists several core counts or quotas, this has the last.
    pub setup: DeploymentSetup,
    pub metadata: RunMetadata,
    pub secrets: Secrets,
    /// Whether a probe's exchanges keep the values that may be secret.
    pub reveals_transcript: bool,
    pub workload_inputs: WorkloadInputs,
    /// The stacks of the target and the candidates, as they were read at the start.
    pub stacks: Vec<Stack>,
    pub server_files: Vec<ServerFile>,
    pub recordings: Recordings,
    listen: Option<IpAddr>,
}

impl ExperimentBuilder {
    pub fn new(study: Study) -> Self {
        Self { study, listen: None, hosts: OnceCell::new(), recordings: Recordings::default() }
    }

    /// Connects to the hosts on the first call.
    pub fn hosts(&self) -> Result<&Cluster, CommandError> {
        if let Some(hosts) = self.hosts.get() {
            return Ok(hosts);
        }
        self.study.check()?;
        let hosts = hosts::connect(&self.study)?;
        Ok(self.hosts.get_or_init(|| hosts))
    }

    /// Whether [`build`](Self::build) would accept the study as it is.
    pub fn is_valid(&self) -> bool {
        self.load().is_ok()
    }

    fn load(&self) -> Result<(Target, DeploymentSetup, Option<String>, WorkloadInputs), CommandError> {
        let target = self.study.check()?;
        let LoadedWorkload { workload, name, inputs, .. } = workload::load(&self.study, &target, &self.recordings)?;
        let setup = setup::build(self.hosts()?, &self.study, &target, workload, self.listen)?;
        Ok((target, setup, name, inputs))
    }

    /// Refuses all bad input, before any server or load is started.
    pub fn build(self, command: RunCommand) -> Result<Experiment, CommandError> {
        let mut secrets = self.study.redacted(Path::new(""))?.secrets;
        let (target, setup, name, inputs) = self.load().map_err(|error| secrets.in_error(error))?;
        let Self { study, listen, hosts, recordings } = self;
        let hosts = hosts.into_inner().ok_or_else(|| ErrorCode::Internal.with_message("no host is connected"))?;

        let mut redactor = Redactor::default();
        let target = match &target {
            Target::Url(url) => {
                let scheme = study.target.url.as_deref().and_then(other_scheme).map_or(url.scheme(), |(name, _)| name);
                redactor.url(&format!("{scheme}{}", &url[url::Position::AfterScheme..]))
            }
            Target::Stack(stack) if stack.name() == BUILTIN_STACK => "the built-in server".to_owned(),
            Target::Stack(stack) => folder_name(stack.name()),
            Target::Command(stack) | Target::Containers(stack) => stack.name().to_owned(),
        };
        let name = name.map(|name| name + ": ").unwrap_or_default();
        let protocol = match study.protocol() {
            ProtocolName::Http if study.traffic.http2 => ", over HTTP/2",
            ProtocolName::Http => "",
            ProtocolName::Grpc => ", over gRPC",
            ProtocolName::WebSocket => ", over WebSocket",
        };
        let metadata = RunMetadata {
            title: study.run.title.clone().filter(|title| !title.trim().is_empty()),
            directory: std::env::current_dir().ok().filter(|path| path.to_str().is_some()),
            workload: workload_copy::redact_description(&format!("{name}{}{protocol}", setup.workload), &inputs.copies),
            settings: shown_settings(&study, &setup, &mut redactor),
            hosts: hosts.metadata(&setup),
            ..RunMetadata::without_trials(&command.to_string(), target)
        };

        secrets.settings.extend(redactor.masked.clone());
        let stacks = stacks(&study);
        for process in stacks.iter().flat_map(|stack| &stack.user_defined().processes) {
            redactor.arguments(process.words.get(1..).unwrap_or_default());
            process.variables.iter().for_each(|value| drop(redactor.variable(value)));
        }
        secrets.values.extend(redactor.masked.into_iter().map(String::into_bytes));
        secrets.values.extend(inputs.secrets.iter().chain(&inputs.environment_values).cloned());
        secrets.in_paths = inputs.environment_values.clone();
        secrets.has_unlisted = inputs.has_unlisted_secrets;
        secrets.named_files = sources::named(&stacks).into_iter().collect();
        let server_files = digests::server_files(&stacks, containers(&setup));
        Ok(Experiment {
            study,
            hosts,
            setup,
            metadata,
            secrets,
            reveals_transcript: false,
            workload_inputs: inputs,
            stacks,
            server_files,
            listen,
            recordings,
        })
    }
}

impl Experiment {
    /// What the lab needs to start a deployment of this study.
    pub fn setup_for(&self, deployment: &Deployment) -> Result<DeploymentSetup, CommandError> {
        let build = || {
            let study = self.study.changed_by(deployment)?;
            let mut target = study.check()?;
            // A stack folder that is edited during the run must not change what is measured.
            if let Target::Stack(stack) | Target::Containers(stack) = &mut target
                && let Some(at_start) = self.stacks.iter().find(|at_start| at_start.name() == stack.name())
            {
                stack.clone_from(at_start);
            }
            // Loading a workload can take long.
            let may_differ =
                deployment.candidate.is_some() || deployment.settings.keys().any(|key| is_workload_key(key));
            let workload = match may_differ {
                true => workload::load(&study, &target, &self.recordings)?.workload,
                false => self.setup.workload.clone(),
            };
            setup::build(&self.hosts, &study, &target, workload, self.listen)
        };
        build().map_err(|error| self.secrets.in_error(error))
    }

    /// The hardware events to count in each profiling trial, as the server's host groups them.
    pub fn counter_passes(&self) -> Result<Vec<Vec<String>>, CommandError> {
        let within = |CommandError { code, message }| code.with_message(format!("--event: {message}"));
        self.hosts.servers[0].counter_passes(&self.study.run.events).map_err(within)
    }

    /// The digests of its masked values, and of all the files that it reads.
    pub fn digests(&self) -> Result<Digests, BadInput> {
        let mut digests = digests::of_masked_values(&self.study)?;
        let digest = |(name, content): (String, ContentHash)| (name, content.digest());
        let recorded = self.setup.workload.playlist().map(|playlist| ContentHash::of(&playlist.checksum.to_le_bytes()));
        let recorded = recorded.map(|content| ("the recorded requests".to_owned(), content));
        digests.requests.extend(self.workload_inputs.files.clone().into_iter().chain(recorded).map(digest));
        let of_stacks = self.stacks.iter().flat_map(|stack| &stack.user_defined().files);
        let of_stacks = of_stacks.map(|(path, text)| (path.display().to_string(), ContentHash::of(text.as_bytes())));
        digests.deployment.extend(self.server_files.iter().filter_map(|file| Some((file.name(), file.digest().ok()?))));
        let certificates = match (&self.study.target.cacert, &self.setup.options.trust) {
            (Some(path), Trust::Only(pem)) => Some((path.display().to_string(), ContentHash::of(pem.as_bytes()))),
            _ => None,
        };
        digests.deployment.extend(of_stacks.chain(certificates).map(digest));
        let resolved = containers(&self.setup).and_then(ContainerDeployment::resolved_file);
        let resolved = resolved.map(|text| ("the resolved compose file".to_owned(), ContentHash::of(text.as_bytes())));
        digests.deployment.extend(resolved.map(digest));
        digests::add_variables(&mut digests, &self.study, &self.workload_inputs.variables)?;
        Ok(digests)
    }
}

pub fn containers(setup: &DeploymentSetup) -> Option<&ContainerDeployment> {
    setup.server.stack()?.containers()
}

/// The redacted settings of the stack in `setup`; empty for a URL.
pub fn shown_settings(study: &Study, setup: &DeploymentSetup, redactor: &mut Redactor) -> Settings {
    let resolved = setup.server.stack();
    resolved.map(|it| study.shown_settings(Some(it.stack()), it.settings(), redactor)).unwrap_or_default()
}

/// A stack's name as it was given, or its folder's own name if that was only `.` or `..`.
fn folder_name(given: &str) -> String {
    let own = || Some(Path::new(given).canonicalize().ok()?.file_name()?.to_string_lossy().into_owned());
    Path::new(given).file_name().is_none().then(own).flatten().unwrap_or_else(|| given.to_owned())
}

/// The stacks of the candidates and the target. A faulty one is left out here, and refused when it is deployed.
fn stacks(study: &Study) -> Vec<Stack> {
    let stack = |candidate| {
        let study = study.changed_by(&Deployment { candidate, ..Deployment::default() }).ok()?;
        study.resolve_target().ok()?.into_stack()
    };
    (0..study.target.candidates.len()).map(Some).chain([None]).filter_map(stack).collect()
}
