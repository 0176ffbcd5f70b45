//! The on-disk journal of original values, its lock, and restoring from it.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use corewise_model::doubts::Doubt;
use corewise_model::host_settings::{AppliedSetting, RestoreResult, list_settings};
use corewise_model::results::{CommandError, ErrorCode};
use serde::{Deserialize, Serialize};

use crate::settings::host::{HostTunables, wait_until};
use crate::settings::tunable::Tunable;

const VERSION: u32 = 1;
/// The journal is shared by all users, because the settings are.
const FOLDER: &str = "var/lib/corewise";
const JOURNAL: &str = "var/lib/corewise/host-journal.json";
const TEMPORARY: &str = "var/lib/corewise/host-journal.new";
const LOCK: &str = "run/corewise.lock";
/// The agent of a command that was just killed may still be restoring.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct JournalFile<E> {
    format_version: u32,
    boot: String,
    network_namespace: String,
    entries: Vec<E>,
}

#[derive(Serialize, Deserialize)]
struct JournalEntry {
    #[serde(flatten)]
    tunable: Tunable,
    old: String,
}

/// The open journal. It holds the host's lock for as long as it lives.
pub struct Journal {
    host: HostTunables,
    old: BTreeMap<Tunable, String>,
    _lock: File,
}

impl Journal {
    /// The inner error says why this user cannot keep a journal, and so may change nothing.
    pub fn lock(host: &HostTunables) -> Result<Result<Self, String>, CommandError> {
        let path = host.root.join(LOCK);
        // Only the owner may open it, since anyone who can open it can also lock it.
        let lock = match OpenOptions::new().append(true).create(true).mode(0o600).open(&path) {
            Ok(lock) => lock,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(Err("that needs root".to_owned())),
            Err(error) => return Ok(Err(format!("{}: {error}", path.display()))),
        };
        wait_until(LOCK_TIMEOUT, || lock.try_lock().is_ok());
        match lock.try_lock() {
            Ok(()) => Ok(Ok(Self { host: host.clone(), old: BTreeMap::new(), _lock: lock })),
            Err(TryLockError::Error(error)) => Ok(Err(format!("{}: {error}", path.display()))),
            Err(TryLockError::WouldBlock) => Err(ErrorCode::BadInput
                .with_message("another run of corewise is changing this host's settings; wait until it has ended")),
        }
    }

    /// Restores the values that an earlier run left in the journal.
    pub fn recover(&mut self) -> Result<RestoreResult, CommandError> {
        let left = self.load().map_err(|error| {
            let path = self.host.root.join(JOURNAL);
            ErrorCode::Internal.with_message(format!("cannot restore this host from {}: {error}", path.display()))
        })?;
        let rebooted = left.is_none();
        self.old = left.unwrap_or_default();
        Ok(RestoreResult { rebooted, ..self.restore()? })
    }

    /// None if the journal predates a reboot, after which IRQ numbers and device names may differ.
    fn load(&self) -> io::Result<Option<BTreeMap<Tunable, String>>> {
        let bytes = match fs::read(self.host.root.join(JOURNAL)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Some(BTreeMap::new())),
            bytes => bytes?,
        };
        let stored: JournalFile<serde_json::Value> = serde_json::from_slice(&bytes)?;
        if stored.boot != self.boot()? {
            return Ok(None);
        }
        if stored.format_version > VERSION {
            return Err(io::Error::other("a later version of corewise wrote it; run host restore with that"));
        }
        let entries: Vec<JournalEntry> = serde_json::from_value(stored.entries.into())?;
        let namespace = stored.network_namespace;
        if namespace != self.network_namespace() && entries.iter().any(|entry| entry.tunable.is_per_network_namespace())
        {
            let remedy = "run host restore there, or remove the file if that is gone";
            return Err(io::Error::other(format!("it is for the network namespace {namespace}; {remedy}")));
        }
        Ok(Some(entries.into_iter().map(|entry| (entry.tunable, entry.old)).collect()))
    }

    /// Saves these original values, except for tunables that are already in the journal.
    pub fn record(&mut self, values: impl IntoIterator<Item = (Tunable, String)>) -> io::Result<()> {
        let mut all: BTreeMap<_, _> = values.into_iter().filter(|(tunable, _)| self.old(tunable).is_none()).collect();
        all.extend(self.old.clone());
        if all.len() > self.old.len() {
            self.save(&all)?;
            self.old = all;
        }
        Ok(())
    }

    /// Replaces the saved original value of a tunable.
    pub fn correct(&mut self, tunable: &Tunable, old: &str) -> io::Result<()> {
        self.old.insert(tunable.clone(), old.to_owned());
        self.save(&self.old)
    }

    pub fn old(&self, tunable: &Tunable) -> Option<&String> {
        let renumbered = |kept: &Tunable| match (kept, tunable) {
            (Tunable::Interrupt { name, .. }, Tunable::Interrupt { name: its, .. }) if name == its => {
                self.host.file(kept).ok() == self.host.file(tunable).ok()
            }
            _ => false,
        };
        self.old.get(tunable).or_else(|| self.old.iter().find_map(|(kept, old)| renumbered(kept).then_some(old)))
    }

    /// Whether the journal has a tunable whose change may already have reset packet steering.
    pub fn may_have_reset_steering(&self) -> bool {
        self.old.keys().any(Tunable::resets_steering)
    }

    /// Restores every tunable that differs from its original value, and continues past failures.
    pub fn restore(&mut self) -> Result<RestoreResult, CommandError> {
        let (mut settings, mut left) = (Vec::new(), BTreeMap::<Tunable, String>::new());
        for (tunable, old) in &self.old {
            let before = self.host.read(tunable);
            let is_done = before.as_ref().map_or_else(is_gone, |found| found == old);
            let error = match (!is_done).then(|| self.host.restore_value(tunable, old).err()).flatten() {
                Some(error) if tunable.is_kernel_managed(&error) => continue,
                error => error.map(|error| error.to_string()),
            };
            // Retrying a tunable that resets steering will overwrite the later ones again, so they stay too.
            if error.is_some() || left.keys().any(Tunable::resets_steering) {
                left.insert(tunable.clone(), old.clone());
            }
            if !is_done {
                let (setting, found) = (tunable.to_string(), self.host.read(tunable).ok());
                settings.push(AppliedSetting { setting, before: before.ok(), wanted: old.clone(), found, error });
            }
        }
        self.save(&left).map_err(|error| ErrorCode::Internal.with_message(error))?;
        self.old = left;
        Ok(RestoreResult { settings, rebooted: false })
    }

    /// Replaces the file atomically, so that a kill leaves either the old or the new one.
    fn save(&self, old: &BTreeMap<Tunable, String>) -> io::Result<()> {
        let [folder, draft, journal] = [FOLDER, TEMPORARY, JOURNAL].map(|path| self.host.root.join(path));
        let save = || {
            if old.is_empty() {
                [&draft, &journal].into_iter().filter(|path| path.is_file()).try_for_each(fs::remove_file)?;
                // This may fail: the folder can be a mount point, or hold other files.
                drop(fs::remove_dir(&folder));
                return Ok(());
            }
            let entries =
                old.iter().map(|(tunable, old)| JournalEntry { tunable: tunable.clone(), old: old.clone() }).collect();
            let (boot, network_namespace) = (self.boot()?, self.network_namespace());
            fs::create_dir_all(&folder)?;
            let mut file = File::create(&draft)?;
            let stored = JournalFile { format_version: VERSION, boot, network_namespace, entries };
            file.write_all((serde_json::to_string_pretty(&stored)? + "\n").as_bytes())?;
            file.sync_all()?;
            fs::rename(&draft, &journal)?;
            File::open(&folder)?.sync_all()
        };
        save().map_err(|error: io::Error| io::Error::other(format!("cannot write {}: {error}", journal.display())))
    }

    fn boot(&self) -> io::Result<String> {
        self.host.text("proc/sys/kernel/random/boot_id")
    }

    fn network_namespace(&self) -> String {
        fs::read_link(self.host.root.join("proc/self/ns/net")).unwrap_or_default().display().to_string()
    }
}

/// Whether the error means that the device was removed, and its settings with it.
fn is_gone(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound || error.raw_os_error() == Some(rustix::io::Errno::NODEV.raw_os_error())
}

impl HostTunables {
    /// Restores what a killed run has left. Without a journal it touches nothing, and needs no privilege.
    pub fn restore(&self) -> Result<RestoreResult, CommandError> {
        if self.doubt().is_none() {
            return Ok(RestoreResult::default());
        }
        let refused = |why| ErrorCode::Internal.with_message(format!("cannot restore what another run has set: {why}"));
        Journal::lock(self)?.map_err(refused)?.recover()
    }

    /// A doubt for a run that does not tune this host, if another run has.
    pub fn doubt(&self) -> Option<Doubt> {
        self.root.join(JOURNAL).exists().then(Doubt::host_tuned_by_another_run)
    }

    /// Fails if any setting could not be restored.
    pub fn confirm(&self, restored: &RestoreResult) -> Result<(), CommandError> {
        let left: Vec<_> = restored.settings.iter().filter(|one| one.error.is_some()).cloned().collect();
        if left.is_empty() {
            return Ok(());
        }
        let words =
            |one: &AppliedSetting| format!("{} to {}: {}", one.setting, one.wanted, one.error.as_deref().unwrap_or(""));
        Err(ErrorCode::Internal.with_message(format!(
            "cannot restore {}\nThat stays in {} for corewise host restore to try again; remove the file to give up.",
            list_settings(&left, words),
            self.root.join(JOURNAL).display()
        )))
    }
}
