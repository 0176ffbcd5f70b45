//! What `inspect` says of containers and images. Docker and Podman agree on these fields.

use std::collections::{BTreeMap, BTreeSet};

use corewise_model::failure::ServerFailure;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};

use super::call::Call;
use super::cleanup::{Cleanup, PROJECT_LABEL, SERVICE_LABEL};
use super::target::tcp_port;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Inspected {
    pub id: String,
    /// The id of a container's image.
    pub image: String,
    pub state: State,
    pub config: Config,
    pub network_settings: NetworkSettings,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct State {
    pub status: String,
    pub running: bool,
    pub pid: i32,
    pub exit_code: i32,
    #[serde(rename = "OOMKilled")]
    pub oom_killed: bool,
    #[serde(alias = "Healthcheck", deserialize_with = "or_default")]
    pub health: Health,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Health {
    pub status: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Config {
    #[serde(deserialize_with = "or_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    pub env: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub exposed_ports: BTreeMap<String, IgnoredAny>,
    #[serde(deserialize_with = "or_default")]
    pub healthcheck: HealthCheck,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct HealthCheck {
    /// `NONE`, or `CMD` or `CMD-SHELL` and then the command.
    #[serde(deserialize_with = "or_default")]
    pub test: Vec<String>,
    #[serde(rename = "StartPeriod")]
    pub start_period_nanos: u64,
    #[serde(rename = "Interval")]
    pub interval_nanos: u64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NetworkSettings {
    /// The keys are like `80/tcp`.
    #[serde(deserialize_with = "or_default")]
    pub ports: BTreeMap<String, Option<Vec<PortBinding>>>,
    #[serde(deserialize_with = "or_default")]
    pub networks: BTreeMap<String, Network>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct PortBinding {
    pub host_port: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Network {
    #[serde(rename = "IPAddress")]
    pub address: String,
    pub gateway: String,
}

/// Go writes an empty list or map as null.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

impl Inspected {
    pub fn service(&self) -> &str {
        self.config.labels.get(SERVICE_LABEL).map_or("", String::as_str)
    }

    /// The TCP ports that it exposes. Podman 4 lists those of a container only with its network.
    pub fn ports(&self) -> BTreeSet<u16> {
        let names = self.config.exposed_ports.keys().chain(self.network_settings.ports.keys());
        names.filter_map(|name| tcp_port(name)).collect()
    }

    pub fn has_exited(&self) -> bool {
        ["exited", "stopped", "dead"].contains(&self.state.status.as_str())
    }
}

/// The containers of the project, whether they run or not.
pub fn project(cleanup: &Cleanup) -> Result<Vec<Inspected>, ServerFailure> {
    let filter = format!("label={PROJECT_LABEL}={}", cleanup.project);
    let ids = Call::output(cleanup.engine_command().args(["ps", "--all", "--quiet", "--filter", &filter]))?;
    match ids.trim() {
        "" => Ok(Vec::new()),
        ids => inspect(cleanup, "container", ids.split_whitespace()),
    }
}

/// A container or an image. None if the engine does not have it.
pub fn one(cleanup: &Cleanup, kind: &str, name: &str) -> Option<Inspected> {
    inspect::<Vec<_>>(cleanup, kind, [name].into_iter()).ok()?.pop()
}

fn inspect<'a, T: DeserializeOwned>(
    cleanup: &Cleanup,
    kind: &str,
    names: impl Iterator<Item = &'a str>,
) -> Result<T, ServerFailure> {
    let reply = Call::output(cleanup.engine_command().args([kind, "inspect", "--"]).args(names))?;
    serde_json::from_str(&reply)
        .map_err(|error| ServerFailure::new(format!("cannot read what {} inspect says: {error}", cleanup.engine)))
}
