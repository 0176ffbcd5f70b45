//! One host of a run, and the queries that it supports.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use corewise_model::results::CommandError;
use corewise_model::results::host::HostCheckResult;
use corewise_stack::ResolvedStack;
use serde::de::DeserializeOwned;

use crate::client::{AgentClient, AgentError, parse_reply};
use crate::protocol::AgentCommand;
use crate::query::{HostInfo, Query};
use crate::setup::ServerProcesses;

pub struct ClusterHost {
    /// Its name in messages and reports.
    pub name: String,
    pub info: HostInfo,
    /// The tiers that `--on` gave it. Empty for a generator, and for a host of the rest of the stack.
    pub tiers: BTreeSet<String>,
    pub(crate) client: AgentClient,
}

impl ClusterHost {
    pub fn is_remote(&self) -> bool {
        self.client.is_remote()
    }

    /// Whether the two share a kernel, and so its CPUs.
    pub fn shares_kernel(&self, other: &Self) -> bool {
        self.info.kernel == other.info.kernel
    }

    /// Whether a connection from each of the `generators` to `address` arrives at this host.
    pub fn is_reached_at(&self, address: IpAddr, generators: &[Self]) -> bool {
        let address = address.to_canonical();
        match address.is_loopback() || address.is_unspecified() {
            true => generators.iter().all(|generator| generator.shares_loopback(self)),
            false => self.info.addresses.iter().any(|(_, own)| *own == address),
        }
    }

    pub(crate) fn shares_loopback(&self, other: &Self) -> bool {
        self.shares_kernel(other) && self.info.network == other.info.network
    }

    /// Whether the two are in one container, and so under one CPU quota if there is any.
    pub(crate) fn shares_quota(&self, other: &Self) -> bool {
        self.shares_loopback(other) && self.info.topology.cpu_quota() == other.info.topology.cpu_quota()
    }

    pub(crate) fn rename(&mut self, name: String) {
        (self.name, self.client.name) = (name.clone(), name);
    }

    /// Checks a remote host's programs and folders, and records the paths that it found.
    pub fn check_stack(&self, stack: &mut ResolvedStack) -> Result<(), CommandError> {
        if self.is_remote() {
            stack.set_program_paths(self.ask(Query::CheckStack(stack.clone().into()))?);
        }
        Ok(())
    }

    /// Fails if these processes do not exist on the host.
    pub fn check_processes(&self, watched: &ServerProcesses) -> Result<(), CommandError> {
        self.ask(Query::CheckProcesses(watched.clone()))
    }

    pub fn resolve(&self, name: &str, port: u16) -> Result<Vec<std::net::SocketAddr>, CommandError> {
        self.ask(Query::Resolve(name.to_owned(), port))
    }

    /// The hardware events of each counting trial, including the user's `extra` ones.
    pub fn counter_passes(&self, extra: &[String]) -> Result<Vec<Vec<String>>, CommandError> {
        self.ask(Query::CounterPasses(extra.to_vec()))
    }

    /// Runs `host check` there, sampling CPU use for `pause`.
    pub fn check(&self, pause: Duration) -> Result<HostCheckResult, CommandError> {
        self.ask(Query::Check(pause))
    }

    pub(crate) fn ask<T: DeserializeOwned>(&self, query: Query) -> Result<T, CommandError> {
        if !self.is_remote() {
            return parse_reply(&query.run()?);
        }
        self.client.send_command(AgentCommand::Query(query))?;
        Ok(self.client.wait(&AtomicBool::new(false), || Ok::<_, AgentError>(()))?)
    }

    /// Prefixes a message with the host's name if it is remote.
    pub fn named(&self, message: impl std::fmt::Display) -> String {
        self.client.named(message)
    }
}
