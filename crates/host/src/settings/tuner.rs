//! Keeps a host at the settings of one deployment after another, and restores it.

use std::collections::BTreeMap;
use std::io;

use crate::{Watch, process};
use corewise_model::answer::{Problem, ProblemCode};
use corewise_model::doubt::Caveat;
use corewise_model::tuning::{Applied, HostDoubt};

use crate::settings::host::{CGROUPS, Host};
use crate::settings::journal::Journal;
use crate::settings::knob::{Knob, NONE};
use crate::settings::steps::{Step, bystanders};
use crate::settings::{Wanted, quota};

/// It holds the host's lock for as long as it lives. Dropping it restores the host.
pub struct Tuner {
    host: Host,
    /// Or why there can be none, in which case nothing is written.
    journal: Result<Journal, String>,
    wanted: Wanted,
    /// In the order of their writing.
    made: Vec<(Knob, Applied)>,
    unplaced: Vec<Applied>,
}

impl Tuner {
    /// Takes the lock, and restores what a killed run has left.
    pub fn open(host: Host) -> Result<Self, Problem> {
        let mut journal = Journal::lock(&host)?;
        if let Ok(journal) = &mut journal {
            host.confirm(&journal.recover()?)?;
        }
        Ok(Self { host, journal, wanted: Wanted::default(), made: Vec::new(), unplaced: Vec::new() })
    }

    /// Replaces the settings of the last deployment, whose stack must have ended. `go_on` is asked before each write,
    /// since taking the CPUs of a large machine offline takes long.
    pub fn apply(&mut self, wanted: &Wanted, mut go_on: impl FnMut() -> bool) -> Result<(), Problem> {
        // A change of queues takes the link down for seconds.
        if self.wanted == *wanted && wanted.tier_frequencies.is_empty() {
            return Ok(());
        }
        self.restore()?;
        let host = self.host.clone();
        let limits = [wanted.quota_steps(&host)?, wanted.frequency_steps(&host, &BTreeMap::new())?].concat();
        let first = [limits, wanted.sysctl_steps(&host), wanted.offline_steps(), wanted.queue_steps(&host)].concat();
        self.take(first, &mut go_on)?;
        self.take(wanted.steering_steps(&host, |_| None), &mut go_on)?;
        self.unplaced = wanted.unplaced(&host);
        self.wanted = wanted.clone();
        Ok(())
    }

    /// Gives the tiers of a stack that has just started their quota and their frequency caps.
    pub fn admit(&mut self, tiers: &[Watch]) -> Result<(), Problem> {
        if self.wanted.quota.is_some() {
            let refused = |error| ProblemCode::BadInput.because(format!("cannot apply --cpu-quota: {error}"));
            quota::join(&self.host, tiers).map_err(refused)?;
        }
        let cpus = tiers.iter().map(|tier| (tier.tier(), process::cpus(&tier.pids()))).collect();
        self.take(self.wanted.frequency_steps(&self.host, &cpus)?, &mut || true)
    }

    /// Reads everything back after a trial, and sets again what has not held.
    pub fn audit(&mut self) -> (Vec<Applied>, Vec<Caveat>) {
        let (mut refused, mut overwritten, mut moved) = (self.unplaced.clone(), Vec::new(), false);
        for (knob, applied) in &mut self.made {
            applied.found = self.host.read(knob).ok();
            if applied.error.is_some() {
                refused.push(applied.clone());
            } else if !applied.found.as_ref().is_some_and(|found| knob.agrees(&applied.wanted, found)) {
                moved |= matches!(knob, Knob::Interrupt { .. });
                overwritten.push(applied.clone());
            }
        }
        let settings = self.made.iter().map(|(_, applied)| applied).chain(&self.unplaced).cloned().collect();
        let mut doubts = Vec::from_iter((!refused.is_empty()).then(|| HostDoubt::NotTuned(refused).into()));
        if !overwritten.is_empty() {
            let irqbalance = moved && self.host.runs("irqbalance");
            doubts.push(HostDoubt::Overwritten { settings: overwritten, irqbalance }.into());
            let meant = self.made.iter().filter(|(_, applied)| applied.error.is_none());
            for (knob, value) in meant.map(|(knob, applied)| (knob.clone(), applied.wanted.clone())).collect::<Vec<_>>()
            {
                // What fails here is seen again after the next trial.
                drop(self.change(&knob, &value, &mut || true));
            }
        }
        (settings, doubts)
    }

    /// What cannot be restored stays in the journal.
    pub fn restore(&mut self) -> Result<(), Problem> {
        (self.wanted, self.made, self.unplaced) = Default::default();
        self.journal.as_mut().map_or(Ok(()), |journal| self.host.confirm(&journal.restore()?))
    }

    fn take(&mut self, steps: Vec<Step>, go_on: &mut impl FnMut() -> bool) -> Result<(), Problem> {
        for (knob, wanted) in steps {
            let old = self.journal.as_ref().ok().and_then(|journal| journal.old(&knob).cloned());
            let before = old.or_else(|| self.host.read(&knob).ok());
            let error = match self.change(&knob, &wanted, go_on) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {
                    return Err(ProblemCode::Interrupted.because("interrupted"));
                }
                Err(error) if knob.is_essential() => {
                    let refusal =
                        format!("cannot set {knob} to {wanted}, and the figures would be wrong without: {error}");
                    return Err(ProblemCode::BadInput.because(refusal));
                }
                outcome => outcome.err().map(|error| error.to_string()),
            };
            self.made.retain(|(made, _)| *made != knob);
            let setting = knob.to_string();
            self.made.push((knob, Applied { setting, before, wanted, found: None, error }));
        }
        Ok(())
    }

    /// The one place that changes the host.
    fn change(&mut self, knob: &Knob, value: &str, go_on: &mut impl FnMut() -> bool) -> io::Result<()> {
        if self.host.holds(knob, value) {
            return Ok(());
        }
        let journal = self.journal.as_mut().map_err(|why| io::Error::other(why.clone()))?;
        if matches!(knob, Knob::Online { .. }) && has_old_cpusets(&self.host) {
            return Err(io::Error::other("this host's version 1 cpusets would lose an offline CPU for good"));
        }
        let own = (knob.clone(), self.host.read(knob)?);
        let others = if knob.upsets_steering() && !journal.is_upset() { bystanders(&self.host) } else { Vec::new() };
        let others = others.into_iter().filter_map(|knob| self.host.read(&knob).ok().map(|old| (knob, old)));
        let is_first_cap = matches!(knob, Knob::Frequency { .. }) && journal.old(knob).is_none();
        journal.keep(others.chain([own]))?;
        if !go_on() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        if is_first_cap && !self.host.lift_cap(knob)? {
            journal.correct(knob, NONE)?;
        }
        self.host.set(knob, value)
    }
}

fn has_old_cpusets(host: &Host) -> bool {
    let top = format!("{CGROUPS}/cpuset");
    host.names(&top).any(|name| host.root.join(&top).join(name).join("tasks").exists())
}

impl Drop for Tuner {
    fn drop(&mut self) {
        drop(self.restore());
    }
}
