//! The parts of a remedy that depend on the target. A remedy names only flags that the target accepts.

use corewise_model::controls::{NumericSetting, ServerControls};

use super::view::{TierView, TrialView};

/// The smallest listen backlog that a remedy suggests.
const MIN_SUGGESTED_BACKLOG: u64 = 4096;

/// ` (FLAGS)` to append to a remedy, or an empty string.
pub fn flag_hint(flags: Option<impl std::fmt::Display>) -> String {
    flags.map(|flags| format!(" ({flags})")).unwrap_or_default()
}

impl TrialView<'_> {
    /// ` (flags)` if corewise started the server and it `accepts` them, or an empty string.
    pub fn hint_if_accepted(&self, accepts: fn(&ServerControls) -> bool, flags: &str) -> String {
        flag_hint(self.controls.is_some_and(accepts).then_some(flags))
    }

    /// ` (flags)` if corewise started the server, or an empty string.
    pub fn hint_if_started(&self, flags: &str) -> String {
        self.hint_if_accepted(|_| true, flags)
    }

    pub fn separate_replicas(&self) -> String {
        format!("replicas that share nothing{}", self.hint_if_started("--set placement.replicas=core"))
    }

    pub fn lock_remedy(&self) -> String {
        format!("Hold the lock for less time, split it, or run {}", self.separate_replicas())
    }

    pub fn larger_backlog(&self) -> Option<String> {
        let backlog = self.controls?.backlog.as_ref()?;
        backlog.raised_to(backlog.value.saturating_mul(4).max(MIN_SUGGESTED_BACKLOG))
    }

    /// The flag that quadruples a tier's pool, which now has `size` workers.
    pub fn larger_pool(&self, tier: &TierView, size: usize) -> Option<String> {
        let settings = self.pool_settings(tier);
        let setting = settings.iter().find(|setting| setting.value == size as u64).or(settings.first())?;
        setting.raised_to(setting.value.saturating_mul(4))
    }

    /// The flag that gives a tier one worker per CPU, where it now has `processes`. A setting counts the workers of one
    /// replica, so it is scaled in proportion.
    pub fn worker_for_each_cpu(&self, tier: &TierView, processes: usize) -> Option<String> {
        let setting = self.pool_settings(tier).first()?;
        let total = setting.value.saturating_mul(tier.cpus.len() as u64);
        setting.raised_to(total.div_ceil(setting.value.max(processes as u64).max(1)))
    }

    fn pool_settings(&self, tier: &TierView) -> &[NumericSetting] {
        self.controls.and_then(|controls| controls.pools.get(tier.name)).map_or(&[], Vec::as_slice)
    }
}
