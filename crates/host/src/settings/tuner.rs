//! Applies each deployment's host settings in turn, and restores the originals.

use std::collections::BTreeMap;
use std::io;

use crate::{TierProcesses, files, process};
use corewise_model::doubts::Doubt;
use corewise_model::host_settings::AppliedSetting;
use corewise_model::results::{CommandError, ErrorCode};

use crate::settings::host::{CGROUPS, HostTunables};
use crate::settings::journal::Journal;
use crate::settings::steps::{TunableWrite, steering_tunables};
use crate::settings::tunable::{NONE, Tunable};
use crate::settings::{HostSettings, quota};

/// Applies host settings. It holds the host's lock for as long as it lives, and restores the host when dropped.
pub struct HostTuner {
    host: HostTunables,
    /// The journal, or why there is none, in which case nothing is written.
    journal: Result<Journal, String>,
    settings: HostSettings,
    /// The settings applied, in the order of writing.
    applied: Vec<(Tunable, AppliedSetting)>,
    missing_interrupts: Vec<AppliedSetting>,
}

impl HostTuner {
    /// Takes the lock, and restores what a killed run has left.
    pub fn open(host: HostTunables) -> Result<Self, CommandError> {
        let mut journal = Journal::lock(&host)?;
        if let Ok(journal) = &mut journal {
            host.confirm(&journal.recover()?)?;
        }
        Ok(Self {
            host,
            journal,
            settings: HostSettings::default(),
            applied: Vec::new(),
            missing_interrupts: Vec::new(),
        })
    }

    /// Replaces the settings of the previous deployment, whose stack must have stopped. `should_continue` is checked
    /// before each write, since taking the CPUs of a large machine offline is slow.
    pub fn apply(
        &mut self,
        settings: &HostSettings,
        mut should_continue: impl FnMut() -> bool,
    ) -> Result<(), CommandError> {
        // Avoid reapplying equal settings: a change of queues takes the link down for seconds.
        if self.settings == *settings && settings.tier_frequencies.is_empty() {
            return Ok(());
        }
        self.restore()?;
        let host = self.host.clone();
        let limits = [settings.quota_steps(&host)?, settings.frequency_steps(&host, &BTreeMap::new())?].concat();
        let first =
            [limits, settings.sysctl_steps(&host), settings.offline_steps(), settings.queue_steps(&host)].concat();
        self.apply_steps(first, &mut should_continue)?;
        self.apply_steps(settings.steering_steps(&host, |_| None), &mut should_continue)?;
        self.missing_interrupts = settings.missing_interrupts(&host);
        self.settings = settings.clone();
        Ok(())
    }

    /// Applies the CPU quota and frequency caps to the tiers of a stack that has just started.
    pub fn limit_tiers(&mut self, tiers: &[TierProcesses]) -> Result<(), CommandError> {
        if self.settings.quota.is_some() {
            let refused = |error| ErrorCode::BadInput.with_message(format!("cannot apply --cpu-quota: {error}"));
            quota::join(&self.host, tiers).map_err(refused)?;
        }
        let cpus = tiers.iter().map(|tier| (tier.tier(), process::cpus(&tier.pids()))).collect();
        self.apply_steps(self.settings.frequency_steps(&self.host, &cpus)?, &mut || true)
    }

    /// Reads every setting back after a trial, and reapplies those that were overwritten.
    pub fn audit(&mut self) -> (Vec<AppliedSetting>, Vec<Doubt>) {
        let (mut refused, mut overwritten, mut moved) = (self.missing_interrupts.clone(), Vec::new(), false);
        for (tunable, applied) in &mut self.applied {
            applied.found = self.host.read(tunable).ok();
            if applied.error.is_some() {
                refused.push(applied.clone());
            } else if !applied.found.as_ref().is_some_and(|found| tunable.matches_value(&applied.wanted, found)) {
                moved |= matches!(tunable, Tunable::Interrupt { .. });
                overwritten.push(applied.clone());
            }
        }
        let settings =
            self.applied.iter().map(|(_, applied)| applied).chain(&self.missing_interrupts).cloned().collect();
        let mut doubts = Vec::from_iter((!refused.is_empty()).then(|| Doubt::host_not_tuned(&refused)));
        if !overwritten.is_empty() {
            let irqbalance = moved && self.host.is_running("irqbalance");
            doubts.push(Doubt::host_setting_overwritten(&overwritten, irqbalance));
            for (tunable, applied) in self.applied.clone().into_iter().filter(|(_, applied)| applied.error.is_none()) {
                // A failure here is reported after the next trial.
                drop(self.change(&tunable, &applied.wanted, &mut || true));
            }
        }
        (settings, doubts)
    }

    /// Restores the host. Whatever fails stays in the journal.
    pub fn restore(&mut self) -> Result<(), CommandError> {
        (self.settings, self.applied, self.missing_interrupts) = Default::default();
        self.journal.as_mut().map_or(Ok(()), |journal| self.host.confirm(&journal.restore()?))
    }

    fn apply_steps(
        &mut self,
        steps: Vec<TunableWrite>,
        should_continue: &mut impl FnMut() -> bool,
    ) -> Result<(), CommandError> {
        for (tunable, wanted) in steps {
            let old = self.journal.as_ref().ok().and_then(|journal| journal.old(&tunable).cloned());
            let before = old.or_else(|| self.host.read(&tunable).ok());
            let error = match self.change(&tunable, &wanted, should_continue) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {
                    return Err(ErrorCode::Interrupted.with_message("interrupted"));
                }
                Err(error) if tunable.is_essential() => {
                    let message =
                        format!("cannot set {tunable} to {wanted}, and the figures would be wrong without it: {error}");
                    return Err(ErrorCode::BadInput.with_message(message));
                }
                outcome => outcome.err().map(|error| error.to_string()),
            };
            self.applied.retain(|(other, _)| *other != tunable);
            let setting = tunable.to_string();
            self.applied.push((tunable, AppliedSetting { setting, before, wanted, found: None, error }));
        }
        Ok(())
    }

    /// The one place that changes the host.
    fn change(&mut self, tunable: &Tunable, value: &str, should_continue: &mut impl FnMut() -> bool) -> io::Result<()> {
        if self.host.has_value(tunable, value) {
            return Ok(());
        }
        let journal = self.journal.as_mut().map_err(|why| io::Error::other(why.clone()))?;
        if matches!(tunable, Tunable::Online { .. }) && has_v1_cpusets(&self.host) {
            return Err(io::Error::other("this host's version 1 cpusets would lose an offline CPU for good"));
        }
        let own = (tunable.clone(), self.host.read(tunable)?);
        let others = if tunable.resets_steering() && !journal.may_have_reset_steering() {
            steering_tunables(&self.host)
        } else {
            Vec::new()
        };
        let others = others.into_iter().filter_map(|tunable| self.host.read(&tunable).ok().map(|old| (tunable, old)));
        let is_first_cap = matches!(tunable, Tunable::Frequency { .. }) && journal.old(tunable).is_none();
        journal.record(others.chain([own]))?;
        if !should_continue() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        if is_first_cap && !self.host.remove_cap(tunable)? {
            journal.correct(tunable, NONE)?;
        }
        self.host.set(tunable, value)
    }
}

fn has_v1_cpusets(host: &HostTunables) -> bool {
    let top = host.root.join(CGROUPS).join("cpuset");
    files::names(&top).iter().any(|name| top.join(name).join("tasks").exists())
}

impl Drop for HostTuner {
    fn drop(&mut self) {
        drop(self.restore());
    }
}
