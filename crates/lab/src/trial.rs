//! Runs one trial: every agent prepares, all start at the same moment, and the servers stop measuring after the load.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use corewise_model::failure::ServerFailure;
use corewise_model::measurement::Measurement;
use corewise_model::results::ErrorCode;
use corewise_model::trial::{TrialPurpose, TrialSpec};
use corewise_model::units::Span;

use crate::client::{AgentClient, AgentError, call_all, gather};
use crate::cluster::Cluster;
use crate::connection::AgentConnection;
use crate::deploy::{ActiveDeployment, with_host_name};
use crate::host::ClusterHost;
use crate::protocol::{AgentCommand, ServerMetrics, ServerResult};

/// The time allowed for the start command to reach the agents, beyond the round trip: in total, and for each agent.
const START_DELAY: Duration = Duration::from_millis(8);
const START_DELAY_PER_AGENT: Duration = Duration::from_millis(1);

/// What each host measured.
pub struct HostResults<'a> {
    pub servers: Vec<(&'a ClusterHost, ServerMetrics)>,
    pub generators: Vec<(&'a ClusterHost, Measurement)>,
}

/// What ends a trial early.
pub enum TrialAbort {
    Crash(ServerFailure),
    Agent(AgentError),
}

impl<T: Into<AgentError>> From<T> for TrialAbort {
    fn from(error: T) -> Self {
        Self::Agent(error.into())
    }
}

impl Cluster {
    /// After an error, the caller must stop the agents.
    pub(crate) fn run_trial(
        &self,
        active: &ActiveDeployment,
        spec: &TrialSpec,
        interrupted: &AtomicBool,
    ) -> Result<HostResults<'_>, TrialAbort> {
        let setup = &active.setup;
        let servers: Vec<_> =
            self.servers.iter().zip(setup.plans()).filter(|it| it.1.is_some()).map(|it| it.0).collect();
        let resources: Vec<_> = setup.generators.iter().map(|generator| generator.resources.clone()).collect();
        let loops = corewise_load::assign_loops(&resources, spec.load, &setup.workload, &setup.options);
        let (generators, loops): (Vec<_>, Vec<_>) =
            self.generators.iter().zip(loops).filter(|it| !it.1.is_empty()).unzip();

        let all = clients(servers.iter().chain(&generators));
        let commands = servers.iter().map(|_| AgentCommand::Watch(spec.clone().into()));
        let prepare = |loops| AgentCommand::Prepare(spec.clone().into(), loops, self.positions.current());
        let commands = commands.chain(loops.into_iter().map(prepare));
        call_all::<()>(all.iter().copied().zip(commands), interrupted)?;
        let clock_errors = begin(&all)?.split_off(servers.len());

        // A load that the user gave has only this trial, so an interruption ends it early and keeps the result.
        let (keeps_partial, mut is_ending) = (spec.purpose == TrialPurpose::Given, false);
        let (signal, interrupted) = (interrupted, if keeps_partial { &AtomicBool::new(false) } else { interrupted });
        let on_poll = || {
            if keeps_partial && signal.load(Ordering::Relaxed) && !std::mem::replace(&mut is_ending, true) {
                generators.iter().try_for_each(|host| host.client.send_command(AgentCommand::EndEarly))?;
            }
            // Before it is told to stop, a server replies only to report a crash.
            servers.iter().try_for_each(|host| {
                match host.client.poll::<ServerResult<ServerMetrics>>(Duration::ZERO)? {
                    Some(Err(crash)) => Err(TrialAbort::Crash(with_host_name(host, crash))),
                    _ => Ok(()),
                }
            })
        };
        let mut sent: Vec<Measurement> = gather(&clients(&generators), interrupted, on_poll)?;
        if sent.iter().all(|measured| measured.interrupted && measured.scheduled() + measured.unfinished == 0) {
            return Err(ErrorCode::Interrupted.with_message("interrupted before anything was measured").into());
        }
        for (measured, error) in sent.iter_mut().zip(clock_errors) {
            measured.generators.iter_mut().for_each(|one| one.started_late = Span(*one.started_late + error));
        }
        let had_failures = sent.iter().any(|measured| measured.observed(None).failed > 0);
        servers.iter().for_each(|host| host.client.stop(had_failures));
        let all_metrics: Vec<ServerResult<ServerMetrics>> =
            gather::<_, AgentError>(&clients(&servers), interrupted, || Ok(()))?;
        let with_host = |(host, metrics): (_, ServerResult<ServerMetrics>)| {
            Ok((host, metrics.map_err(|crash| TrialAbort::Crash(with_host_name(host, crash)))?))
        };
        let servers = servers.into_iter().zip(all_metrics).map(with_host).collect::<Result<_, TrialAbort>>()?;
        Ok(HostResults { servers, generators: generators.into_iter().zip(sent).collect() })
    }
}

fn clients<'a: 'b, 'b>(hosts: impl IntoIterator<Item = &'b &'a ClusterHost>) -> Vec<&'a AgentClient> {
    hosts.into_iter().map(|host| &host.client).collect()
}

/// Sends each agent the same start time, on its own clock. Returns the error bound of each clock's offset.
fn begin(clients: &[&AgentClient]) -> Result<Vec<Duration>, AgentError> {
    let farthest = clients.iter().map(|client| client.read(AgentConnection::round_trip)).max().unwrap_or_default();
    let moment = Instant::now() + START_DELAY + START_DELAY_PER_AGENT * clients.len() as u32 + 2 * farthest;
    let start = |client: &&AgentClient| {
        let (time, error) = client.read(|connection| connection.their_time(moment));
        client.send_command(AgentCommand::Go(time))?;
        Ok(error)
    };
    clients.iter().map(start).collect()
}
