//! Divides a stack into the parts that a plan asks for: one for each replica, and one for the tiers that they share.

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

use corewise_model::cpus::CpuList;
use corewise_model::placement::{PlacementPlan, ReplicaPlacement};
use corewise_model::settings::Settings;
use corewise_model::units::Count;
use serde::{Deserialize, Serialize};

use crate::profile::StackProfile;

pub const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
/// The prefix of a replica's folder name.
pub const REPLICA_FOLDER: &str = "replica-";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PartRole {
    /// The only replica, with all the tiers.
    Whole,
    /// The tiers that several replicas share, if any.
    Shared,
    /// The unshared tiers of one of several replicas.
    Replica(usize),
}

/// Processes that share their settings, ports and folders.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StackPart {
    pub role: PartRole,
    pub place: ReplicaPlacement,
    pub settings: Settings,
}

impl PartRole {
    /// The replica's index, from 0.
    pub fn index(self) -> usize {
        if let Self::Replica(index) = self { index } else { 0 }
    }

    /// The part's folder: `top`, or a subfolder for a replica.
    pub fn folder(self, top: &Path) -> PathBuf {
        if let Self::Replica(index) = self { top.join(format!("{REPLICA_FOLDER}{index}")) } else { top.to_owned() }
    }

    /// The path of one of the part's files, relative to the top folder.
    pub fn file(self, name: &str) -> String {
        self.folder(Path::new("")).join(name).display().to_string()
    }

    pub fn runs(self, tier: &String, profile: &StackProfile) -> bool {
        self == Self::Whole || (self == Self::Shared) == profile.shared.contains(tier)
    }
}

impl StackPart {
    /// The plan's parts, without settings yet. The first has all the server's CPUs.
    pub fn all_of(plan: &PlacementPlan) -> Vec<Self> {
        let part = |role, place| Self { role, place, settings: Settings::new() };
        let everywhere = ReplicaPlacement { cpus: plan.server.clone(), ..ReplicaPlacement::default() };
        match &plan.replicas[..] {
            [] => vec![part(PartRole::Whole, everywhere)],
            [only] => vec![part(PartRole::Whole, only.clone())],
            several => {
                let replicas = several.iter().enumerate().map(|(index, it)| part(PartRole::Replica(index), it.clone()));
                std::iter::once(part(PartRole::Shared, everywhere)).chain(replicas).collect()
            }
        }
    }

    /// Where it listens.
    pub fn ip(&self) -> IpAddr {
        self.place.nics.iter().find_map(|assignment| assignment.address).or(self.place.address).unwrap_or(LOOPBACK)
    }

    /// How many workers the plan asks for.
    pub fn workers(&self, plan: &PlacementPlan) -> Option<usize> {
        let cpus = &self.place.cpus;
        let cores = plan.cores.iter().filter(|core| core.holds_any(cpus)).count();
        plan.workers_per_core.map(|Count(each)| each as usize * if cores == 0 { cpus.len() } else { cores })
    }

    /// Its worker CPU sets, restricted to `cpus`. Empty if fewer than two remain, since pinning would change nothing.
    pub fn slots_within(&self, cpus: &CpuList) -> Vec<CpuList> {
        let slots = self.place.worker_cpus.iter().map(|slot| slot.common(cpus)).filter(|slot| !slot.is_empty());
        Some(slots.collect::<Vec<_>>()).filter(|slots| slots.len() > 1).unwrap_or_default()
    }
}
