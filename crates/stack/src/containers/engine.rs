//! Finds the user's Docker or Podman.

use std::fmt::{self, Display};
use std::process::Command;
use std::str::FromStr;

use corewise_model::text::{BadInput, unknown};
use corewise_model::{refuse, stored_as_text};
use serde::{Deserialize, Serialize};

use super::call::Call;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EngineKind {
    Docker,
    Podman,
}

impl FromStr for EngineKind {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        match text {
            "docker" => Ok(Self::Docker),
            "podman" => Ok(Self::Podman),
            _ => Err(unknown("container engine", text, ["docker", "podman"])),
        }
    }
}

impl Display for EngineKind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&format!("{self:?}").to_lowercase())
    }
}

stored_as_text!(EngineKind);

impl EngineKind {
    pub(crate) fn command(self) -> Command {
        Command::new(self.to_string())
    }
}

/// An engine that responds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Engine {
    pub kind: EngineKind,
    pub version: String,
    /// Whether it can give a container a cpuset. Without root, it often cannot.
    pub has_cpusets: bool,
}

impl Engine {
    /// The `chosen` engine, or else the first that responds.
    pub fn find(chosen: Option<EngineKind>) -> Result<Self, BadInput> {
        let mut faults = Vec::new();
        for kind in chosen.map_or(vec![EngineKind::Docker, EngineKind::Podman], |kind| vec![kind]) {
            match Self::ask(kind) {
                Ok(engine) => return Ok(engine),
                Err(fault) => faults.push(format!("{kind} {fault}")),
            }
        }
        refuse!("containers need Docker or Podman, but {}", faults.join(", and "))
    }

    fn ask(kind: EngineKind) -> Result<Self, String> {
        let name = Call::output(kind.command().arg("--version")).map_err(|_| "is not installed")?;
        let format = match kind {
            EngineKind::Docker if name.starts_with("podman") => return Err("only runs podman".to_owned()),
            EngineKind::Docker => "{{.ServerVersion}} {{if .CPUSet}}cpuset{{end}}",
            // Without root or systemd, it lists controllers that it may not use.
            EngineKind::Podman => {
                "{{.Version.Version}} {{if or (not .Host.Security.Rootless) (eq .Host.CgroupManager \"systemd\")}}\
                 {{.Host.CgroupControllers}}{{end}}"
            }
        };
        let reply = Call::output(kind.command().args(["info", "--format", format])).map_err(|failure| {
            format!("does not respond ({})", failure.output.lines().last().unwrap_or(&failure.message).trim())
        })?;
        // Some versions of `docker info` succeed without a daemon.
        match reply.split_once(' ').filter(|(version, _)| !version.is_empty()) {
            Some((version, rest)) => {
                Ok(Self { kind, version: version.to_owned(), has_cpusets: rest.contains("cpuset") })
            }
            None => Err("does not respond".to_owned()),
        }
    }
}
