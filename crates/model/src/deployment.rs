//! How the deployment of one trial differs from what the study says.

use std::cmp::Ordering;
use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::cpus::CpuList;
use crate::settings::Settings;
use crate::text::BadInput;
use crate::units::{Count, counted};
use crate::{refuse, stored_as_text};

/// How a deployment differs from the study. An empty one is the study as it stands.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Deployment {
    /// Which of the candidates of `compare` is the target, counted from 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub candidate: Option<usize>,
    #[serde(skip_serializing_if = "CandidateName::is_none")]
    pub name: CandidateName,
    /// The stack's preset of settings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preset: Option<String>,
    /// The number of cores that the server has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cores: Option<Count>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_quota: Option<CpuQuota>,
    /// The CPUs that the server's cores are chosen from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_cpus: Option<CpuList>,
    /// Settings that override those of `--set`.
    #[serde(skip_serializing_if = "Settings::is_empty")]
    pub settings: Settings,
}

impl Deployment {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl Display for Deployment {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let named = [
            self.name.0.clone().or(self.candidate.map(|index| format!("candidate {}", index + 1))),
            self.preset.as_ref().map(|preset| format!("the {preset} preset")),
            self.cores.map(|Count(cores)| counted(cores.into(), "core")),
            self.server_cpus.as_ref().map(|cpus| format!("CPU {cpus}")),
            self.cpu_quota.map(|quota| format!("a quota of {quota} CPU")),
        ];
        let settings = self.settings.iter().map(|(key, value)| format!("{key}={value}"));
        let parts: Vec<_> = named.into_iter().flatten().chain(settings).collect();
        out.pad(&if parts.is_empty() { "as given".to_owned() } else { parts.join(", ") })
    }
}

/// What reports call a candidate of `compare`. All names are equal, so that a name never tells two deployments apart:
/// the trials of an older run have none, and must still match when it is resumed.
#[derive(Clone, Debug, Default, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CandidateName(pub Option<String>);

impl CandidateName {
    fn is_none(&self) -> bool {
        self.0.is_none()
    }
}

impl PartialEq for CandidateName {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Ord for CandidateName {
    fn cmp(&self, _: &Self) -> Ordering {
        Ordering::Equal
    }
}

impl PartialOrd for CandidateName {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The CPU time that the server's cgroup may use, in CPUs: `0.5` or, as Kubernetes writes it, `500m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "String"))]
pub struct CpuQuota {
    thousandths: u32,
}

impl CpuQuota {
    pub fn cpus(self) -> f64 {
        f64::from(self.thousandths) / 1e3
    }
}

impl FromStr for CpuQuota {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let (number, scale) = text.trim().strip_suffix('m').map_or((text.trim(), 1e3), |number| (number, 1.0));
        match number.parse::<f64>().map(|number| (number * scale).round()) {
            // The kernel's smallest quota is 1 ms of the usual period of 100 ms.
            Ok(thousandths @ 10.0..=1e7) => Ok(Self { thousandths: thousandths as u32 }),
            _ => refuse!("'{text}' is not a number of CPUs from 0.01 to 10000, such as 0.5 or 500m"),
        }
    }
}

impl Display for CpuQuota {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.cpus().fmt(out)
    }
}

stored_as_text!(CpuQuota);
