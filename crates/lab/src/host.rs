//! One host of a run, and the queries that it supports.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use corewise_model::results::Problem;
use corewise_model::results::host::HostChecked;
use corewise_stack::Description;
use serde::de::DeserializeOwned;

use crate::client::{AgentClient, parse_reply};
use crate::protocol::AgentCommand;
use crate::query::{About, Query};
use crate::setup::Watched;

// RENAME: ClusterHost
pub struct Host {
    /// Its name in messages and reports.
    pub name: String,
    // RENAME: info
    pub about: About,
    /// The tiers that `--on` gave it. Empty for a generator, and for a host of the rest of the stack.
    pub tiers: BTreeSet<String>,
    pub(crate) client: AgentClient,
}

impl Host {
    pub fn is_remote(&self) -> bool {
        self.client.is_remote()
    }

    /// Whether the two share a kernel, and so its CPUs.
    // RENAME: shares_kernel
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
        (self.name, self.client.name) = (name.clone(), name);
    }

    /// Checks a remote host's programs and folders, and records the paths that it found.
    // RENAME: check_stack
    pub fn rehearse(&self, description: &mut Description) -> Result<(), Problem> {
        if self.is_remote() {
            description.recall(self.ask(Query::CheckStack(description.clone().into()))?);
        }
        Ok(())
    }

    /// Fails if these processes do not exist on the host.
    // RENAME: check_processes
    pub fn find(&self, watched: &Watched) -> Result<(), Problem> {
        self.ask(Query::CheckProcesses(watched.clone()))
    }

    pub fn resolve(&self, name: &str, port: u16) -> Result<Vec<std::net::SocketAddr>, Problem> {
        self.ask(Query::Resolve(name.to_owned(), port))
    }

    /// The hardware events of each counting trial, including the user's `extra` ones.
    pub fn counter_passes(&self, extra: &[String]) -> Result<Vec<Vec<String>>, Problem> {
        self.ask(Query::CounterPasses(extra.to_vec()))
    }

    /// Runs `host check` there, sampling CPU use for `pause`.
    pub fn check(&self, pause: Duration) -> Result<HostChecked, Problem> {
        self.ask(Query::Check(pause))
    }

    pub(crate) fn ask<T: DeserializeOwned>(&self, query: Query) -> Result<T, Problem> {
        if !self.is_remote() {
            return parse_reply(&query.run()?);
        }
        self.client.send_command(AgentCommand::Query(query.into()))?;
        Ok(self.client.wait(&AtomicBool::new(false))?)
    }

    /// Prefixes a message with the host's name if it is remote.
    pub fn named(&self, message: impl std::fmt::Display) -> String {
        self.client.named(message)
    }
}
