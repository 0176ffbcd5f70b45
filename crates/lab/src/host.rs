//! One place where an agent runs, and what can be asked of it.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use corewise_model::answer::Problem;
use corewise_model::host::HostChecked;
use corewise_stack::Description;
use serde::de::DeserializeOwned;

use crate::line::{Line, typed};
use crate::protocol::Order;
use crate::query::{About, Query};
use crate::setup::Watched;

pub struct Host {
    /// What the user knows it by.
    pub name: String,
    pub about: About,
    /// The tiers that it is for. With none it is a generator, or has the rest of the stack.
    pub tiers: BTreeSet<String>,
    pub(crate) line: Line,
}

impl Host {
    pub fn is_remote(&self) -> bool {
        self.line.is_remote()
    }

    /// Whether the two share a kernel, and so its CPUs.
    pub fn is_beside(&self, other: &Self) -> bool {
        self.about.kernel == other.about.kernel
    }

    pub(crate) fn shares_loopback(&self, other: &Self) -> bool {
        self.is_beside(other) && self.about.network == other.about.network
    }

    /// Whether the two are in one container, and so under one CPU quota if there is any.
    pub(crate) fn shares_quota(&self, other: &Self) -> bool {
        self.shares_loopback(other) && self.about.topology.cpu_quota() == other.about.topology.cpu_quota()
    }

    pub(crate) fn rename(&mut self, name: String) {
        (self.name, self.line.name) = (name.clone(), name);
    }

    /// Checks there what only it can check of its part of a stack.
    pub fn rehearse(&self, description: &mut Description) -> Result<(), Problem> {
        if self.is_remote() {
            description.recall(self.ask(Query::Rehearse(description.clone().into()))?);
        }
        Ok(())
    }

    /// Refuses processes that are not there.
    pub fn find(&self, watched: &Watched) -> Result<(), Problem> {
        self.ask(Query::Find(watched.clone()))
    }

    pub fn resolve(&self, name: &str, port: u16) -> Result<Vec<std::net::SocketAddr>, Problem> {
        self.ask(Query::Resolve(name.to_owned(), port))
    }

    /// The events of each trial that counts, with the user's `extra` ones.
    pub fn counter_passes(&self, extra: &[String]) -> Result<Vec<Vec<String>>, Problem> {
        self.ask(Query::Passes(extra.to_vec()))
    }

    /// Its CPUs are watched for so long.
    pub fn check(&self, pause: Duration) -> Result<HostChecked, Problem> {
        self.ask(Query::Check(pause))
    }

    pub(crate) fn ask<T: DeserializeOwned>(&self, query: Query) -> Result<T, Problem> {
        if !self.is_remote() {
            return typed(query.answer()?);
        }
        self.line.order(Order::Ask(query.into()))?;
        Ok(self.line.wait(&AtomicBool::new(false))?)
    }

    /// A message of its own, with its name where that tells the user something.
    pub fn named(&self, message: impl std::fmt::Display) -> String {
        self.line.named(message)
    }
}
