//! The server that a study names: a URL, a command, a stack or containers.

use std::collections::BTreeMap;

use corewise_model::deployment::Deployment;
use corewise_model::refuse;
use corewise_model::settings::Settings;
use corewise_model::text::BadInput;
use corewise_stack::{ContainerOptions, ServerCommand, Stack, is_compose_file};
use url::Url;

use super::address::{ProtocolName, other_scheme, parse_url};
use super::candidate::{Candidate, CandidateKind};
use super::workload_keys::is_workload_key;
use super::{DeploymentKeys, Study, TargetKeys};
use crate::secrets::redact::Redactor;
use crate::secrets::variables;

/// The stack that runs when no target is given.
pub const BUILTIN_STACK: &str = "builtin";
/// The prefixes of the `--set` keys that place the server on CPUs, and that change its host.
pub const PLACEMENT_PREFIX: &str = "placement.";
pub const HOST_PREFIX: &str = "host.";

pub enum Target {
    Url(Url),
    Command(Stack),
    /// It serves the site that corewise generates.
    Stack(Stack),
    /// A compose file or an image.
    Containers(Stack),
}

impl Target {
    /// What corewise starts; none for a URL.
    pub fn into_stack(self) -> Option<Stack> {
        match self {
            Self::Url(_) => None,
            Self::Command(stack) | Self::Stack(stack) | Self::Containers(stack) => Some(stack),
        }
    }

    /// Whether it is a stack that comes with corewise, and so holds none of the user's data.
    pub fn is_shipped_stack(&self) -> bool {
        matches!(self, Self::Stack(stack) if Stack::is_shipped(stack.name()))
    }
}

impl TargetKeys {
    pub fn candidates(&self) -> impl Iterator<Item = Candidate<'_>> + Clone {
        self.candidates.iter().map(|text| Candidate::parse(text))
    }

    pub fn compose_file(&self) -> Option<&str> {
        self.stack.as_deref().filter(|name| is_compose_file(name))
    }

    pub fn names_containers(&self) -> bool {
        self.image.is_some() || self.compose_file().is_some()
    }

    /// Whether the candidates are images for a service of the study's own compose file.
    pub fn compares_images_in_file(&self) -> bool {
        let is_within = |candidate: Candidate| matches!(candidate.kind, CandidateKind::Image | CandidateKind::Settings);
        self.compose_file().is_some() && self.candidates().all(is_within)
    }

    fn container_options(&self) -> Result<ContainerOptions, BadInput> {
        let filled = |(name, value): &(String, String)| {
            Ok((name.clone(), String::from_utf8_lossy(&variables::expand(value.as_bytes())?).into_owned()))
        };
        Ok(ContainerOptions {
            compose_file: self.stack.clone(),
            image: self.image.clone(),
            service: self.service.clone(),
            port: self.container_port,
            env: self.env.iter().map(filled).collect::<Result<_, BadInput>>()?,
            ready: self.ready.as_ref().map(ToString::to_string),
            engine: self.engine,
            allows_shared_mounts: self.allow_shared_mounts,
        })
    }

    /// Whether the target or a candidate is a stack folder of the user's.
    pub fn has_own_stack(&self) -> bool {
        let candidates = self.candidates().filter_map(|candidate| candidate.spec_of(CandidateKind::Stack));
        self.stack.as_deref().into_iter().chain(candidates).any(|name| !Stack::is_shipped(name))
    }
}

impl DeploymentKeys {
    /// The `--set` keys that go to the stack or command.
    pub fn stack_settings(&self) -> Settings {
        let is_other =
            |key: &str| is_workload_key(key) || key.starts_with(PLACEMENT_PREFIX) || key.starts_with(HOST_PREFIX);
        self.set.iter().filter(|(key, _)| !is_other(key)).cloned().collect()
    }

    pub fn settings_under(&self, prefix: &str) -> Settings {
        self.set.iter().filter(|(key, _)| key.starts_with(prefix)).cloned().collect()
    }

    pub fn is_set(&self, key: &str) -> bool {
        self.set.iter().any(|(set, _)| set == key)
    }
}

impl Study {
    pub fn protocol(&self) -> ProtocolName {
        let of_url = self.target.url.as_deref().and_then(other_scheme).map(|(_, protocol)| protocol);
        of_url.or(self.traffic.protocol).unwrap_or(ProtocolName::Http)
    }

    pub fn uses_http2(&self) -> bool {
        self.traffic.http2 || self.protocol() == ProtocolName::Grpc
    }

    /// Parses the URL or reads the stack, and refuses the flags that go with another kind of target.
    pub fn resolve_target(&self) -> Result<Target, BadInput> {
        let Self { target, deployment, .. } = self;
        let for_url = [
            ("--connect-to", !target.connect_to.is_empty()),
            ("--cacert", target.cacert.is_some()),
            ("--cert", target.cert.is_some()),
            ("--unix-socket", target.unix_socket.is_some()),
        ];
        let for_containers =
            [("--container-port", target.container_port.is_some()), ("--engine", target.engine.is_some())];
        let for_compose =
            [("--service", target.service.is_some()), ("--allow-shared-mounts", target.allow_shared_mounts)];
        let for_started = [
            ("--set", deployment.set.iter().any(|(key, _)| !is_workload_key(key))),
            ("--cores", !deployment.cores.is_empty()),
            ("--cpu-quota", !deployment.cpu_quota.is_empty()),
            ("--tune-host", deployment.tune_host),
        ];
        let for_stack = [("--preset", deployment.preset.is_some())];
        let forbid = |flags: &[(&str, bool)], reason| match flags.iter().find(|(_, given)| *given) {
            Some((flag, _)) => refuse!("{flag} {reason}"),
            None => Ok(()),
        };
        if target.url.is_none() {
            forbid(&for_url, "goes with a URL")?;
        }
        if target.command.is_none() {
            let is_image_alone = target.image.is_some() && target.stack.is_none();
            forbid(
                &[("--env", !target.env.is_empty() && !is_image_alone)],
                "goes with --command, or with --image alone",
            )?;
            forbid(
                &[("--ready", target.ready.is_some() && !target.names_containers())],
                "goes with --command or containers",
            )?;
            forbid(&[("--stop-command", target.stop_command.is_some())], "goes with --command")?;
        }
        // Among several kinds of candidate, these flags apply to those that are containers.
        let mut stacks = target.candidates().filter_map(|candidate| candidate.spec_of(CandidateKind::Stack));
        if target.compose_file().is_none() && !stacks.any(is_compose_file) {
            forbid(&for_compose, "goes with a compose file")?;
            if target.image.is_none() && target.candidates().all(|candidate| candidate.kind != CandidateKind::Image) {
                forbid(&for_containers, "goes with a compose file or --image")?;
            }
        }
        match (&target.url, &target.stack, &target.command) {
            (None, stack, None) if target.names_containers() && stack.as_deref().is_none_or(is_compose_file) => {
                forbid(&for_stack, "does not apply to containers")?;
                Stack::of_containers(target.container_options()?).map(Target::Containers)
            }
            _ if target.image.is_some() => refuse!("--image goes alone, or with a compose file as --stack"),
            (Some(url), None, None) => {
                let reason = "changes the deployment, which corewise cannot do to a URL; use --stack or --command";
                forbid(&[&for_started[..], &for_stack].concat(), reason)?;
                parse_url(url).map(Target::Url)
            }
            (None, None, Some(line)) => {
                forbid(&for_stack, "goes with --stack")?;
                let command = ServerCommand {
                    line: line.clone(),
                    name: Redactor::default().command(line),
                    env: target.env.iter().cloned().collect(),
                    ready: target.ready.as_ref().map(ToString::to_string),
                    stop: target.stop_command.clone(),
                    filled_in: self.environment_values()?,
                };
                Stack::of_command(&command, &deployment.stack_settings()).map(Target::Command)
            }
            (None, stack, None) => Stack::find(stack.as_deref().unwrap_or(BUILTIN_STACK)).map(Target::Stack),
            _ => refuse!("give one target only: a URL, --stack, --image or --command"),
        }
    }

    /// The study with the changes of one trial's deployment.
    pub fn changed_by(&self, change: &Deployment) -> Result<Self, BadInput> {
        let mut study = self.clone();
        let Self { target, deployment, .. } = &mut study;
        if let Some(candidate) = change.candidate.and_then(|index| self.target.candidates().nth(index)) {
            let spec = |kind| candidate.spec_of(kind).map(str::to_owned);
            if !self.target.compares_images_in_file() {
                target.stack = spec(CandidateKind::Stack);
            }
            target.image = spec(CandidateKind::Image);
            target.command = spec(CandidateKind::Command);
            target.url = spec(CandidateKind::UrlOrFolder);
        }
        deployment.preset = change.preset.as_deref().map(str::parse).transpose()?.or(deployment.preset);
        if let Some(cores) = change.cores {
            deployment.cores = vec![cores];
        }
        if let Some(quota) = change.cpu_quota {
            deployment.cpu_quota = vec![quota];
        }
        deployment.server_cpus = change.server_cpus.clone().or(deployment.server_cpus.take());
        deployment.set.retain(|(key, _)| !change.settings.contains_key(key));
        let changed = change.settings.iter().map(|(key, label)| (key.clone(), self.value_of_label(key, label)));
        deployment.set.extend(changed);
        Ok(study)
    }

    /// The values of the environment variables that it names as `{{env.NAME}}`.
    pub fn environment_values(&self) -> Result<BTreeMap<String, String>, BadInput> {
        let values = variables::named_in(self.text()?.as_bytes())?.into_iter();
        Ok(values.map(|(name, value)| (name, String::from_utf8_lossy(&value).into_owned())).collect())
    }
}
