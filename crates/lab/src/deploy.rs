//! Starts a deployment: the stack on its hosts, and the target on every generator.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;

use corewise_load::Trust;
use corewise_model::deployment::Deployment;
use corewise_model::failure::ServerFailure;
use corewise_model::results::ErrorCode;

use crate::client::{AgentError, call_all};
use crate::cluster::Cluster;
use crate::host::ClusterHost;
use crate::protocol::{AgentCommand, LoadTarget, PortReservations, ServerResult, Slot, StackMetadata, StartedStack};
use crate::query::Query;
use crate::setup::{DeploymentSetup, ServerUnderTest};

/// A deployment whose server is running.
pub struct ActiveDeployment {
    pub slot: Slot,
    pub deployment: Deployment,
    pub setup: DeploymentSetup,
    load_target: LoadTarget,
    /// Whether the server may still be working on requests of the last trial.
    pub is_backlogged: bool,
    /// Whether it has had no trial since its start.
    pub is_new: bool,
}

impl Cluster {
    /// Starts a deployment beside those that are running. If it fails, [`Self::retain`] stops what it has left.
    pub(crate) fn deploy(
        &self,
        slot: Slot,
        deployment: &Deployment,
        setup: DeploymentSetup,
        interrupted: &AtomicBool,
    ) -> Result<ServerResult<(ActiveDeployment, Option<StackMetadata>)>, AgentError> {
        let listening = match self.start(slot, &setup, interrupted)? {
            Ok(listening) => listening,
            Err(failure) => return Ok(Err(failure)),
        };
        let load_target = self.target_of(deployment, &setup, &listening);
        let started = setup.server.stack().is_some().then(|| {
            let mut all = StackMetadata::default();
            for (host, StartedStack { started, .. }) in listening {
                let prefix = if self.servers.len() > 1 { format!("{}.", host.name) } else { String::new() };
                all.configs.extend(started.configs.into_iter().map(|(name, text)| (prefix.clone() + &name, text)));
                all.programs.extend(started.programs);
                all.images.extend(started.images);
            }
            all
        });
        let deployment = deployment.clone();
        Ok(Ok((ActiveDeployment { slot, deployment, setup, load_target, is_backlogged: false, is_new: true }, started)))
    }

    /// Stops all other deployments, on all their hosts.
    pub(crate) fn retain(&self, slots: &BTreeSet<Slot>, interrupted: &AtomicBool) -> Result<(), AgentError> {
        self.setups.borrow_mut().retain(|slot, _| slots.contains(slot));
        if self.hosts().all(|host| host.client.slots.borrow().is_subset(slots)) {
            return Ok(());
        }
        // The generators close their connections first, since a server that stops gracefully waits for that.
        for hosts in [&self.generators, &self.servers] {
            let clients = || hosts.iter().map(|host| &host.client).filter(|client| !client.slots.borrow().is_empty());
            call_all::<()>(clients().map(|client| (client, AgentCommand::Retain(slots.clone()))), interrupted)?;
            hosts.iter().for_each(|host| host.client.slots.borrow_mut().retain(|slot| slots.contains(slot)));
        }
        Ok(())
    }

    /// The hosts that run a part of the server.
    pub(crate) fn servers_of(&self, setup: &DeploymentSetup) -> Vec<&ClusterHost> {
        self.servers.iter().zip(setup.plans()).filter(|it| it.1.is_some()).map(|it| it.0).collect()
    }

    /// Whether none of the agents that ran its server has been lost.
    pub(crate) fn is_up(&self, active: &ActiveDeployment) -> bool {
        self.servers_of(&active.setup).iter().all(|host| host.client.slots.borrow().contains(&active.slot))
    }

    /// The server hosts that have any deployment.
    pub(crate) fn servers_in_use(&self) -> impl Iterator<Item = &ClusterHost> {
        self.servers.iter().filter(|host| !host.client.slots.borrow().is_empty())
    }

    /// Resumes every suspended stack, by telling each host to keep all that it has.
    pub(crate) fn resume_all(&self, interrupted: &AtomicBool) -> Result<(), AgentError> {
        let keep_all = |host: &ClusterHost| AgentCommand::Retain(host.client.slots.borrow().clone());
        call_all::<()>(self.servers_in_use().map(|host| (&host.client, keep_all(host))), interrupted).map(drop)
    }

    /// Lets this deployment's stack run, and suspends any others.
    pub(crate) fn activate(&self, slot: Slot, interrupted: &AtomicBool) -> Result<ServerResult<()>, AgentError> {
        let hosts = Vec::from_iter(self.servers_in_use());
        let commands = hosts.iter().map(|host| (&host.client, AgentCommand::Activate(slot)));
        let mut replies = hosts.iter().zip(call_all::<ServerResult<()>>(commands, interrupted)?);
        Ok(replies.try_for_each(|(host, reply)| reply.map_err(|crash| with_host_name(host, crash))))
    }

    fn start(
        &self,
        slot: Slot,
        setup: &DeploymentSetup,
        interrupted: &AtomicBool,
    ) -> Result<ServerResult<Vec<(&ClusterHost, StartedStack)>>, AgentError> {
        let mut used = self.servers_of(setup);
        used.iter().for_each(|host| _ = host.client.slots.borrow_mut().insert(slot));
        let command = |host| AgentCommand::Deploy(slot, (host, setup.workload.site.clone()).into());
        let commands =
            used.iter().map(|host| &host.client).zip(setup.server_hosts().into_iter().flatten().map(command));
        let mut reservations = PortReservations::new();
        let attempts = call_all::<ServerResult<PortReservations>>(commands, interrupted)?;
        for (host, attempt) in used.iter().zip(attempts) {
            match attempt {
                Ok(own) => reservations.extend(own),
                Err(failure) => return Ok(Err(with_host_name(host, failure))),
            }
        }
        // Back ends start first, then the first host, which runs the shared tiers that have no host of their own.
        let (mut all, fronts) = (Vec::new(), used.iter().filter(|host| host.tiers.is_empty()).count());
        let back_ends = used.split_off(fronts);
        for hosts in [&back_ends[..], &used[..1], &used[1..]] {
            let commands = hosts.iter().map(|host| (&host.client, AgentCommand::Start(slot, reservations.clone())));
            for (&host, attempt) in hosts.iter().zip(call_all(commands, interrupted)?) {
                match attempt {
                    Ok(listening) => all.push((host, listening)),
                    Err(failure) => return Ok(Err(with_host_name(host, failure))),
                }
            }
        }
        Ok(Ok(all))
    }

    fn target_of(
        &self,
        deployment: &Deployment,
        setup: &DeploymentSetup,
        listening: &[(&ClusterHost, StartedStack)],
    ) -> LoadTarget {
        let fronts = || listening.iter().filter(|(host, _)| host.tiers.is_empty()).map(|(_, listening)| listening);
        let (mut options, workload) = (setup.options.clone(), setup.workload.clone());
        let (replicas, authority, tls_name) = match setup.server.clone() {
            ServerUnderTest::Url { replicas, authority, tls_name } => (replicas, authority, tls_name),
            ServerUnderTest::Stack(_) => {
                let addresses: Vec<_> = fronts().flat_map(|front| front.addresses.clone()).collect();
                let certificates: Option<String> = fronts().map(|front| front.certificate.clone()).collect();
                let tls_name = certificates.as_ref().map(|_| "localhost".to_owned());
                options.trust = certificates.map_or(options.trust, Trust::Only);
                let named = fronts().find_map(|front| front.authority.clone());
                let authority = named.or(addresses.first().map(ToString::to_string)).unwrap_or_default();
                (addresses.into_iter().map(|address| vec![address]).collect(), authority, tls_name)
            }
        };
        let external = setup.server.stack().is_none().then(|| deployment.clone());
        LoadTarget { replicas, sources: Vec::new(), authority, tls_name, options, workload, external }
    }

    /// Sends the target to the generators that do not have it yet.
    pub(crate) fn set_target(&self, active: &ActiveDeployment, interrupted: &AtomicBool) -> Result<(), AgentError> {
        let (mut updated, mut commands) = (Vec::new(), Vec::new());
        for (host, generator) in self.generators.iter().zip(&active.setup.generators) {
            if !host.client.slots.borrow().contains(&active.slot) {
                let mut load_target = LoadTarget { sources: generator.sources.clone(), ..active.load_target.clone() };
                load_target.workload.files().try_for_each(|path| host.client.upload(path))?;
                commands.push((&host.client, AgentCommand::SetTarget(active.slot, load_target.into())));
                updated.push(host);
                // An agent that was lost and started again has missed it.
                let setup = self.setups.borrow().get(&active.slot).cloned();
                setup
                    .into_iter()
                    .try_for_each(|state| host.client.send_command(AgentCommand::Setup(active.slot, state)))?;
            }
        }
        call_all::<()>(commands, interrupted)?;
        // A probe only shows that one of the generators can connect.
        if let Some(fault) = if updated.is_empty() { None } else { self.find_unreachable(active, interrupted)? } {
            let hint = match active.setup.server {
                ServerUnderTest::Stack(_) => {
                    "check the network between them, or name the server's NIC with --set placement.nics=NAME"
                }
                ServerUnderTest::Url { .. } => "check the network between them",
            };
            return Err(ErrorCode::HostFailed.with_message(format!("{fault}; {hint}")).into());
        }
        updated.iter().for_each(|host| _ = host.client.slots.borrow_mut().insert(active.slot));
        Ok(())
    }

    /// Names a generator that cannot connect to the server although another, or the server's own host, can.
    pub(crate) fn find_unreachable(
        &self,
        active: &ActiveDeployment,
        interrupted: &AtomicBool,
    ) -> Result<Option<String>, AgentError> {
        let first_server = &self.servers[0];
        let can_test_from_server = first_server.is_remote() || active.setup.server.stack().is_some();
        if !self.has_remote_hosts() || (self.generators.len() == 1 && !can_test_from_server) {
            return Ok(None);
        }
        let connect_check =
            |sources| AgentCommand::Query(Query::ConnectCheck(active.load_target.replicas.clone(), sources));
        let from_all = || {
            let each = self.generators.iter().zip(&active.setup.generators);
            let commands = each.map(|(host, generator)| (&host.client, connect_check(generator.sources.clone())));
            call_all::<Option<String>>(commands, interrupted)
        };
        let faults = from_all()?;
        let others_can = || -> Result<bool, AgentError> {
            let from_within =
                || call_all::<Option<String>>([(&first_server.client, connect_check(Vec::new()))], interrupted);
            Ok(faults.contains(&None) || (can_test_from_server && from_within()? == [None]))
        };
        if faults.iter().all(Option::is_none) || !others_can()? {
            return Ok(None);
        }
        // A server whose queue was full may have made room meanwhile.
        let mut both = self.generators.iter().zip(faults).zip(from_all()?);
        let lasting = both.find_map(|((host, first), again)| Some((host, first.and(again)?)));
        let Some((host, fault)) = lasting else { return Ok(None) };
        host.client.slots.borrow_mut().remove(&active.slot);
        Ok(Some(format!("{} {fault}", host.name)))
    }
}

pub fn with_host_name(host: &ClusterHost, failure: ServerFailure) -> ServerFailure {
    ServerFailure { message: host.named(failure.message), ..failure }
}
