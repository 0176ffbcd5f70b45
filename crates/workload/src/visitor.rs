//! The state of one virtual user.

use std::mem;
use std::time::Duration;

use rand::RngExt;
use rand_pcg::Pcg64Mcg;

use crate::browsing::VisitPosition;
use crate::page::Page;
use crate::session::Session;
use crate::setup::store::SetUpUser;
use crate::setup::users::{IdleUser, IdleUsers};
use crate::source::{Activity, Completion};

pub struct Visitor {
    pub random: Pcg64Mcg,
    /// What its next request means for the flow.
    pub activity: Activity,
    pub is_refill: bool,
    /// Its number among the users of a staged load, who join in that order.
    pub rank: u32,
    pub position: VisitPosition,
    pub page: Page,
    /// Whether that page is a step of its set-up.
    pub is_setting_up: bool,
    pub page_scheduled_at: Duration,
    /// How many of the page's steps have been taken, and how many are not over.
    pub taken: usize,
    pub unfinished: usize,
    /// How many of the steps not taken have yet to be scheduled.
    pub waiting: usize,
    pub worst: Option<Completion>,
    pub session: Session,
    /// Present during a visit that has a set-up.
    pub user: Option<Box<SetUpUser>>,
    /// Whether a response has asked for that set-up to run again.
    pub is_logged_out: bool,
}

impl Visitor {
    pub fn new(seeds: &mut Pcg64Mcg) -> Self {
        let (activity, is_refill, rank, position, page, is_setting_up, page_scheduled_at) = Default::default();
        let (taken, unfinished, waiting, worst, session, user, is_logged_out) = Default::default();
        Self {
            random: Pcg64Mcg::new(seeds.random()),
            activity,
            is_refill,
            rank,
            position,
            page,
            is_setting_up,
            page_scheduled_at,
            taken,
            unfinished,
            waiting,
            worst,
            session,
            user,
            is_logged_out,
        }
    }

    /// Goes on as this user.
    pub fn become_user(&mut self, (user, session): IdleUser) {
        (self.user, self.session) = (Some(user.into()), session);
        self.reset_values();
    }

    /// Forgets all values but those of its set-up.
    pub fn reset_values(&mut self) {
        match &self.user {
            Some(user) => self.session.bindings.clone_from(&user.bindings),
            None => self.session.bindings.clear(),
        }
    }

    /// Notes the end of a step of its set-up. The values that it drew stay even if it failed, so it tries the same account.
    pub fn end_setup_step(&mut self, has_succeeded: bool) {
        let Some(user) = &mut self.user else { return };
        user.bindings.clone_from(&self.session.bindings);
        user.steps_done += 1;
        self.is_logged_out |= !has_succeeded;
    }

    /// Hands its user on to a later visit.
    pub fn release_user(&mut self, users: &mut IdleUsers) {
        if let Some(mut user) = self.user.take() {
            if self.is_logged_out {
                user.steps_done = 0;
                self.session.jar.clear();
            }
            users.put_back((*user, mem::take(&mut self.session)));
        }
        self.is_logged_out = false;
    }
}
