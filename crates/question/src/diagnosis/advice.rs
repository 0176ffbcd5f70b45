//! The parts of remedies that depend on the target: each names only the flags that this target takes.

use corewise_model::explain::{Adjustable, Controls};

use super::seen::{Seen, Watched};

/// What a backlog is raised to at least.
const AMPLE_BACKLOG: u64 = 4096;

/// ` (FLAGS)`, to follow the words of a remedy, or nothing.
pub fn with(flags: Option<impl std::fmt::Display>) -> String {
    flags.map(|flags| format!(" ({flags})")).unwrap_or_default()
}

impl Seen<'_> {
    /// `flags`, as [`with`] gives them, for a server that corewise started and that `takes` them.
    pub fn if_taken(&self, takes: fn(&Controls) -> bool, flags: &str) -> String {
        with(self.controls.is_some_and(takes).then_some(flags))
    }

    /// `flags`, as [`with`] gives them, for a server that corewise started.
    pub fn if_started(&self, flags: &str) -> String {
        self.if_taken(|_| true, flags)
    }

    pub fn separate_replicas(&self) -> String {
        format!("replicas that share nothing{}", self.if_started("--set placement.replicas=core"))
    }

    pub fn lock_remedy(&self) -> String {
        format!("Hold the lock for less time, split it, or run {}", self.separate_replicas())
    }

    pub fn larger_backlog(&self) -> Option<String> {
        let backlog = self.controls?.backlog.as_ref()?;
        backlog.raised_to(backlog.value.saturating_mul(4).max(AMPLE_BACKLOG))
    }

    /// The flag that gives a tier four times its `size` of workers.
    pub fn larger_pool(&self, tier: &Watched, size: usize) -> Option<String> {
        let settings = self.pool_settings(tier);
        let setting = settings.iter().find(|setting| setting.value == size as u64).or(settings.first())?;
        setting.raised_to(setting.value.saturating_mul(4))
    }

    /// The flag that gives a tier with so many `processes` or loops one for each of its CPUs. A setting counts those of
    /// one replica, so it grows in proportion.
    pub fn worker_for_each_cpu(&self, tier: &Watched, processes: usize) -> Option<String> {
        let setting = self.pool_settings(tier).first()?;
        let wanted = setting.value.saturating_mul(tier.cpus.len() as u64);
        setting.raised_to(wanted.div_ceil(setting.value.max(processes as u64).max(1)))
    }

    fn pool_settings(&self, tier: &Watched) -> &[Adjustable] {
        self.controls.and_then(|controls| controls.pools.get(tier.name)).map_or(&[], Vec::as_slice)
    }
}
