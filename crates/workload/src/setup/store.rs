//! What the set-ups of one deployment have given. It outlives trials and their event loops, but not a start of the server.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

use crate::session::Session;
use crate::values::Bindings;

/// The shared set-up, as generators tell each other of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetupState {
    pub version: SetupVersion,
    session: Session,
}

/// The later of two is the greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SetupVersion {
    /// How often it has succeeded.
    pub runs: u64,
    /// Whether the server has refused what the last run gave.
    pub is_stale: bool,
}

/// One user, as far as a set-up has taken it.
#[derive(Default)]
pub(crate) struct SetUpUser {
    /// The index of its set-up, and how many of that one's steps have succeeded.
    pub setup: usize,
    pub steps_done: usize,
    /// Its values after the last of those steps.
    pub bindings: Bindings,
}

#[derive(Default)]
pub struct SetupStore {
    /// Each request reads this, and only a run of the set-up writes it.
    runs: AtomicU64,
    /// The last run whose values the server has refused.
    stale: AtomicU64,
    shared: Mutex<Arc<Session>>,
    /// The users of event loops that have ended, each with its cookies.
    users: Mutex<Vec<(SetUpUser, Session)>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl SetupStore {
    pub fn version(&self) -> SetupVersion {
        let runs = self.runs.load(Relaxed);
        SetupVersion { runs, is_stale: runs > 0 && self.stale.load(Relaxed) == runs }
    }

    pub fn state(&self) -> SetupState {
        let session = locked(&self.shared);
        SetupState { version: self.version(), session: Session::clone(&session) }
    }

    /// Takes another generator's state, if that is later.
    pub fn merge(&self, SetupState { version, session }: SetupState) {
        if version.runs > self.version().runs {
            self.publish(version.runs, session);
        }
        self.mark_stale(if version.is_stale { version.runs } else { 0 });
    }

    pub(crate) fn publish(&self, runs: u64, session: Session) {
        let mut shared = locked(&self.shared);
        *shared = session.into();
        self.runs.store(runs, Relaxed);
    }

    /// Brings an event loop's copy up to date.
    #[inline]
    pub(crate) fn update(&self, copy: &mut (u64, Arc<Session>)) {
        if self.runs.load(Relaxed) != copy.0 {
            let shared = locked(&self.shared);
            *copy = (self.runs.load(Relaxed), shared.clone());
        }
    }

    pub(crate) fn mark_stale(&self, run: u64) {
        self.stale.fetch_max(run, Relaxed);
    }

    pub(crate) fn take_user(&self, setup: usize) -> Option<(SetUpUser, Session)> {
        let mut users = locked(&self.users);
        users.iter().rposition(|(user, _)| user.setup == setup).map(|index| users.swap_remove(index))
    }

    pub(crate) fn keep_users(&self, users: impl Iterator<Item = (SetUpUser, Session)>) {
        locked(&self.users).extend(users);
    }
}
