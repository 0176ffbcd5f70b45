//! The users of one event loop who have a set-up, and are between two visits. A visit takes the one who has waited longest,
//! so there are only as many set-ups as visits at the same time.

use std::collections::VecDeque;
use std::sync::Arc;

use super::UserSetup;
use super::store::{SetUpUser, SetupStore};
use crate::session::Session;

pub type IdleUser = (SetUpUser, Session);

pub struct IdleUsers {
    setups: Vec<UserSetup>,
    /// For each set-up.
    idle: Vec<VecDeque<IdleUser>>,
    store: Arc<SetupStore>,
}

impl IdleUsers {
    pub fn new(setups: &[UserSetup], store: Arc<SetupStore>) -> Self {
        Self { setups: setups.to_vec(), idle: setups.iter().map(|_| VecDeque::new()).collect(), store }
    }

    /// The step that a user has to send before any page. None once it is set up.
    pub fn next_step(&self, user: &SetUpUser) -> Option<usize> {
        self.setups[user.setup].steps.get(user.steps_done).copied()
    }

    /// A user for a visit. If none is idle, it is a new one, whose set-up is still to run.
    pub fn take(&mut self, setup: usize) -> IdleUser {
        let known = self.idle[setup].pop_front().or_else(|| self.store.take_user(setup));
        known.unwrap_or_else(|| (SetUpUser { setup, ..SetUpUser::default() }, Session::default()))
    }

    pub fn put_back(&mut self, user: IdleUser) {
        self.idle[user.0.setup].push_back(user);
    }

    /// The users whose set-ups must run now, so that hardly any has to while `visitors` are measured. `busy` has the set-up
    /// of each user who is in a visit. The number of visitors is exact if the load `is_closed`, and otherwise their mean.
    pub fn take_unready(&mut self, visitors: f64, is_closed: bool, busy: &[usize]) -> Vec<IdleUser> {
        let mut unready = Vec::new();
        for setup in 0..self.setups.len() {
            let share = self.setups[setup].share;
            let with_chance = |mean: f64, variance: f64| mean + 3.0 * variance.sqrt();
            let most = match is_closed {
                true => with_chance(visitors * share, visitors * share * (1.0 - share).max(0.0)).min(visitors),
                // A visit also lasts for its responses, which the mean leaves out.
                false => with_chance(1.2 * visitors * share + 2.0, visitors * share + 2.0),
            };
            let wanted = (most.round() as usize).saturating_sub(busy.iter().filter(|&&own| own == setup).count());
            let users = Vec::from_iter((0..wanted.max(self.idle[setup].len())).map(|_| self.take(setup)));
            for user in users {
                if self.next_step(&user.0).is_some() { unready.push(user) } else { self.put_back(user) }
            }
        }
        unready
    }
}

impl Drop for IdleUsers {
    fn drop(&mut self) {
        self.store.keep_users(self.idle.drain(..).flatten());
    }
}
