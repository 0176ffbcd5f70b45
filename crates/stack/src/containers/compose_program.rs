//! Finds the user's compose program.

use std::path::Path;
use std::process::Command;

use corewise_model::refuse;
use corewise_model::text::BadInput;
use serde::{Deserialize, Serialize};

use super::call::Call;
use super::engine::EngineKind;

const PODMAN_COMPOSE: &str = "podman-compose";
/// Earlier versions ignore `cpuset` or the conditions of `depends_on`.
const MIN_PODMAN_COMPOSE: [u32; 2] = [1, 4];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ComposeProgram {
    /// Such as `docker compose`.
    pub name: String,
    pub version: String,
}

impl ComposeProgram {
    pub fn find(engine: EngineKind) -> Result<Self, BadInput> {
        let (names, advice): (&[_], _) = match engine {
            EngineKind::Docker => (&["docker compose", "docker-compose"], "Docker's compose plugin"),
            EngineKind::Podman => (
                &["docker-compose", "docker compose", PODMAN_COMPOSE],
                "docker-compose, which works with Podman, or podman-compose 1.4 or later",
            ),
        };
        let found = names.iter().filter_map(|name| Self::ask(name));
        match found.into_iter().find(|it| !it.is_podman_compose() || it.release() >= MIN_PODMAN_COMPOSE) {
            Some(program) => Ok(program),
            None => refuse!("a compose file needs a compose program; install {advice}"),
        }
    }

    fn ask(name: &str) -> Option<Self> {
        let reply = Call::output(command(name).args(["version", "--short"])).ok()?;
        Some(Self { name: name.to_owned(), version: reply.lines().last()?.trim().trim_start_matches('v').to_owned() })
    }

    /// The major and the minor version.
    fn release(&self) -> [u32; 2] {
        let mut numbers = self.version.split('.').map(|number| number.parse().unwrap_or(0));
        [(); 2].map(|()| numbers.next().unwrap_or(0))
    }

    /// It calls `podman`, where the others call an engine's API.
    pub fn is_podman_compose(&self) -> bool {
        self.name == PODMAN_COMPOSE
    }

    /// Whether `config` leaves out the services whose profiles are not active.
    pub fn applies_profiles(&self) -> bool {
        self.is_podman_compose() || !self.version.starts_with("1.")
    }

    /// The start of a command for `file`, whose relative paths are within `folder`.
    pub fn on(&self, file: &Path, folder: &Path) -> Command {
        let mut command = command(&self.name);
        command.arg("--file").arg(file);
        if !self.is_podman_compose() {
            command.arg("--project-directory").arg(folder);
        }
        command
    }
}

fn command(name: &str) -> Command {
    let mut words = name.split(' ');
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    command
}
