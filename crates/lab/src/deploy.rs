//! Starts a deployment: the stack on its hosts, and the target on every generator.

use std::sync::atomic::AtomicBool;

use corewise_load::Trust;
use corewise_model::deployment::Deployment;
use corewise_model::failure::ServerFailure;
use corewise_model::results::ErrorCode;

use crate::client::{AgentError, call_all};
use crate::cluster::Cluster;
use crate::host::ClusterHost;
use crate::protocol::{AgentCommand, LoadTarget, PortReservations, ServerResult, StackMetadata, StartedStack};
use crate::query::Query;
use crate::setup::{DeploymentSetup, ServerUnderTest};

/// A deployment whose server is running.
pub struct ActiveDeployment {
    pub deployment: Deployment,
    pub setup: DeploymentSetup,
    load_target: LoadTarget,
    /// Whether the server may still be working on requests of the last trial.
    pub is_backlogged: bool,
}

impl Cluster {
    /// Starts a deployment in place of the previous one.
    pub(crate) fn deploy(
        &self,
        deployment: &Deployment,
        setup: DeploymentSetup,
        interrupted: &AtomicBool,
    ) -> Result<ServerResult<(ActiveDeployment, Option<StackMetadata>)>, AgentError> {
        self.hosts().for_each(|host| drop(host.client.deployment.take()));
        let listening = match self.start(&setup, interrupted)? {
            Ok(listening) => listening,
            Err(failure) => return self.halt(interrupted).map(|()| Err(failure)),
        };
        self.servers.iter().for_each(|host| drop(host.client.deployment.replace(Some(deployment.clone()))));
        let load_target = self.target_of(&setup, &listening);
        let started = setup.server.stack().is_some().then(|| {
            let mut all = StackMetadata::default();
            for (host, StartedStack { started, .. }) in listening {
                let prefix = if self.servers.len() > 1 { format!("{}.", host.name) } else { String::new() };
                all.configs.extend(started.configs.into_iter().map(|(name, text)| (prefix.clone() + &name, text)));
                all.programs.extend(started.programs);
            }
            all
        });
        Ok(Ok((ActiveDeployment { deployment: deployment.clone(), setup, load_target, is_backlogged: false }, started)))
    }

    /// Stops the stack on all its hosts.
    pub(crate) fn halt(&self, interrupted: &AtomicBool) -> Result<(), AgentError> {
        let commands = self.servers.iter().map(|host| (&host.client, AgentCommand::Deploy(None)));
        call_all::<ServerResult<PortReservations>>(commands, interrupted).map(drop)
    }

    fn start(
        &self,
        setup: &DeploymentSetup,
        interrupted: &AtomicBool,
    ) -> Result<ServerResult<Vec<(&ClusterHost, StartedStack)>>, AgentError> {
        let server_hosts = setup.server_hosts();
        let mut used: Vec<_> =
            self.servers.iter().zip(&server_hosts).filter(|it| it.1.is_some()).map(|it| it.0).collect();
        let command = |host: Option<_>| AgentCommand::Deploy(host.map(|it| (it, setup.workload.site.clone()).into()));
        let commands = self.servers.iter().map(|host| &host.client).zip(server_hosts.into_iter().map(command));
        let mut reservations = PortReservations::new();
        let attempts = call_all::<ServerResult<PortReservations>>(commands, interrupted)?;
        for (host, attempt) in self.servers.iter().zip(attempts) {
            match attempt {
                Ok(own) => reservations.extend(own),
                Err(failure) => return Ok(Err(with_host_name(host, failure))),
            }
        }
        // Back ends start first, then the first host, which runs the shared tiers that have no host of their own.
        let (mut all, fronts) = (Vec::new(), used.iter().filter(|host| host.tiers.is_empty()).count());
        let back_ends = used.split_off(fronts);
        for hosts in [&back_ends[..], &used[..1], &used[1..]] {
            let commands = hosts.iter().map(|host| (&host.client, AgentCommand::Start(reservations.clone())));
            for (&host, attempt) in hosts.iter().zip(call_all(commands, interrupted)?) {
                match attempt {
                    Ok(listening) => all.push((host, listening)),
                    Err(failure) => return Ok(Err(with_host_name(host, failure))),
                }
            }
        }
        Ok(Ok(all))
    }

    fn target_of(&self, setup: &DeploymentSetup, listening: &[(&ClusterHost, StartedStack)]) -> LoadTarget {
        let fronts = || listening.iter().filter(|(host, _)| host.tiers.is_empty()).map(|(_, listening)| listening);
        let (mut options, workload) = (setup.options.clone(), setup.workload.clone());
        let (replicas, authority, tls_name) = match setup.server.clone() {
            ServerUnderTest::Url { replicas, authority, tls_name } => (replicas, authority, tls_name),
            ServerUnderTest::Stack(_) => {
                let addresses: Vec<_> = fronts().flat_map(|front| front.addresses.clone()).collect();
                let certificates: Option<String> = fronts().map(|front| front.certificate.clone()).collect();
                let tls_name = certificates.as_ref().map(|_| "localhost".to_owned());
                options.trust = certificates.map_or(options.trust, Trust::Only);
                let authority = addresses.first().map(ToString::to_string).unwrap_or_default();
                (addresses.into_iter().map(|address| vec![address]).collect(), authority, tls_name)
            }
        };
        LoadTarget { replicas, sources: Vec::new(), authority, tls_name, options, workload }
    }

    /// Sends the target to the generators that do not have it yet.
    pub(crate) fn set_target(&self, active: &ActiveDeployment, interrupted: &AtomicBool) -> Result<(), AgentError> {
        let (mut updated, mut commands) = (Vec::new(), Vec::new());
        for (host, generator) in self.generators.iter().zip(&active.setup.generators) {
            if host.client.deployment.borrow().is_none() {
                let mut load_target = LoadTarget { sources: generator.sources.clone(), ..active.load_target.clone() };
                load_target.workload.files().try_for_each(|path| host.client.upload(path))?;
                commands.push((&host.client, AgentCommand::SetTarget(load_target.into())));
                updated.push(host);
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
        updated.iter().for_each(|host| drop(host.client.deployment.replace(Some(active.deployment.clone()))));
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
        host.client.deployment.take();
        Ok(Some(format!("{} {fault}", host.name)))
    }
}

pub fn with_host_name(host: &ClusterHost, failure: ServerFailure) -> ServerFailure {
    ServerFailure { message: host.named(failure.message), ..failure }
}
