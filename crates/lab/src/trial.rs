//! The steps of one trial: every agent prepares, all start each turn together, and the servers report after the load.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use corewise_load::Turn;
use corewise_model::failure::ServerFailure;
use corewise_model::measurement::Measurement;
use corewise_model::results::ErrorCode;
use corewise_model::timeline::LiveReading;
use corewise_model::trial::{TrialPurpose, TrialSpec};
use corewise_model::units::Span;

use crate::client::{AgentClient, AgentError, call_all, gather};
use crate::cluster::Cluster;
use crate::connection::AgentConnection;
use crate::deploy::{ActiveDeployment, with_host_name};
use crate::host::ClusterHost;
use crate::protocol::{AgentCommand, LoadSummary, ServerMetrics, ServerResult, Slot, Update};

/// The time allowed for the start command to reach the agents, beyond the round trip: in total, and for each agent.
const START_DELAY: Duration = Duration::from_millis(1);
const START_DELAY_PER_AGENT: Duration = Duration::from_micros(500);

/// Takes the readings of a trial that has a timeline, as they come.
pub type OnReading<'a> = &'a dyn Fn(LiveReading);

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

/// A trial whose generators are ready for a turn. After an error, the caller must stop the agents.
pub struct PreparedTrial<'a> {
    cluster: &'a Cluster,
    pub slot: Slot,
    servers: Vec<&'a ClusterHost>,
    generators: Vec<&'a ClusterHost>,
    /// For each generator, the largest error bound of its clock's offset at the start of a turn.
    clock_errors: Vec<Duration>,
    /// Whether a request has timed out, in any turn.
    pub has_timeout: bool,
}

impl Cluster {
    pub(crate) fn prepare(
        &self,
        active: &ActiveDeployment,
        spec: &TrialSpec,
        interrupted: &AtomicBool,
    ) -> Result<PreparedTrial<'_>, AgentError> {
        let (slot, setup) = (active.slot, &active.setup);
        let resources: Vec<_> = setup.generators.iter().map(|generator| generator.resources.clone()).collect();
        let one_loop = spec.flow.as_ref().is_some_and(|flow| flow.is_one_loop_enough);
        let loops = corewise_load::assign_loops(&resources, spec.load, one_loop, &setup.workload, &setup.options);
        let (generators, loops): (Vec<_>, Vec<_>) =
            self.generators.iter().zip(loops).filter(|it| !it.1.is_empty()).unzip();
        let prepare = |loops| AgentCommand::Prepare(slot, spec.clone().into(), loops, self.positions.current());
        call_all::<()>(clients(&generators).into_iter().zip(loops.into_iter().map(prepare)), interrupted)?;
        let (servers, clock_errors) = (self.servers_of(setup), vec![Duration::ZERO; generators.len()]);
        self.relay_updates(&drop)?;
        Ok(PreparedTrial { cluster: self, slot, servers, generators, clock_errors, has_timeout: false })
    }

    /// Passes on what the agents have said: readings to `on_reading`, and a shared set-up to the other generators.
    fn relay_updates(&self, on_reading: OnReading) -> Result<(), AgentError> {
        for (host, update) in
            self.hosts().flat_map(|host| host.client.take_updates().into_iter().map(move |it| (host, it)))
        {
            match update {
                Update::Reading(reading) => on_reading(reading),
                Update::Setup(slot, state) => {
                    let others = self.generators.iter().filter(|other| !std::ptr::eq(*other, host));
                    let mut others = others.filter(|other| other.client.slots.borrow().contains(&slot));
                    others.try_for_each(|other| other.client.send_command(AgentCommand::Setup(slot, state.clone())))?;
                    self.setups.borrow_mut().insert(slot, state);
                }
            }
        }
        Ok(())
    }
}

impl<'a> PreparedTrial<'a> {
    /// Runs the trial in one turn, with telemetry and any instrument.
    pub fn run_whole(
        &mut self,
        spec: &TrialSpec,
        interrupted: &AtomicBool,
        on_reading: OnReading,
    ) -> Result<HostResults<'a>, TrialAbort> {
        let watch = |client| (client, AgentCommand::Watch(self.slot, spec.clone().into()));
        call_all::<()>(clients(&self.servers).into_iter().map(watch), interrupted)?;
        let moment = start_moment(&clients(self.servers.iter().chain(&self.generators)));
        for client in clients(&self.servers) {
            client.send_command(AgentCommand::Go(client.read(|connection| connection.their_time(moment)).0))?;
        }
        self.start_turn(Turn::whole(spec), Some(moment))?;

        // A load that the user gave has only this trial, so an interruption ends it early and keeps the result.
        let (keeps_partial, mut is_ending) = (spec.purpose == TrialPurpose::Given, false);
        let (signal, interrupted) = (interrupted, if keeps_partial { &AtomicBool::new(false) } else { interrupted });
        let on_poll = || {
            if keeps_partial && signal.load(Ordering::Relaxed) && !std::mem::replace(&mut is_ending, true) {
                self.generators.iter().try_for_each(|host| host.client.send_command(AgentCommand::EndEarly))?;
            }
            self.cluster.relay_updates(on_reading)?;
            // Before it is told to stop, a server replies only to report a crash.
            self.servers.iter().try_for_each(|host| {
                match host.client.poll::<ServerResult<ServerMetrics>>(Duration::ZERO)? {
                    Some(Err(crash)) => Err(TrialAbort::Crash(with_host_name(host, crash))),
                    _ => Ok(()),
                }
            })
        };
        self.has_timeout |= gather::<bool, _>(&clients(&self.generators), interrupted, on_poll)?.contains(&true);
        let results = self.finish(AgentCommand::Stop, interrupted)?;
        self.cluster.relay_updates(on_reading)?;
        Ok(results)
    }

    /// Runs one turn of an interleaved trial, and returns whether a request timed out in it.
    pub fn run_turn(&mut self, turn: Turn, interrupted: &AtomicBool) -> Result<bool, AgentError> {
        let generators = clients(&self.generators);
        self.start_turn(turn, (generators.len() > 1).then(|| start_moment(&generators)))?;
        let relay = || self.cluster.relay_updates(&drop);
        let has_timeout = gather::<bool, AgentError>(&generators, interrupted, relay)?.contains(&true);
        relay()?;
        self.has_timeout |= has_timeout;
        Ok(has_timeout)
    }

    /// Ends an interleaved trial after its last turn.
    pub fn finish_turns(&self, interrupted: &AtomicBool) -> Result<HostResults<'a>, TrialAbort> {
        self.finish(|load| AgentCommand::Report(self.slot, load), interrupted)
    }

    /// Tells each generator the same `moment` on its own clock, or to start at once.
    fn start_turn(&mut self, turn: Turn, moment: Option<Instant>) -> Result<(), AgentError> {
        for (host, worst) in self.generators.iter().zip(&mut self.clock_errors) {
            let (time, error) = moment.map(|moment| host.client.read(|it| it.their_time(moment))).unzip();
            *worst = error.unwrap_or_default().max(*worst);
            host.client.send_command(AgentCommand::Send(self.slot, turn, time, self.cluster.positions.current()))?;
        }
        Ok(())
    }

    /// Gathers the generators' measurements, and then the servers' replies to the command `ask`.
    fn finish(
        &self,
        ask: impl Fn(LoadSummary) -> AgentCommand,
        interrupted: &AtomicBool,
    ) -> Result<HostResults<'a>, TrialAbort> {
        let finish = |client| (client, AgentCommand::Finish(self.slot));
        let mut sent: Vec<Measurement> = call_all(clients(&self.generators).into_iter().map(finish), interrupted)?;
        let is_empty = |it: &Measurement| it.interrupted && it.halt.is_none() && it.scheduled() + it.unfinished == 0;
        if sent.iter().all(is_empty) {
            return Err(ErrorCode::Interrupted.with_message("interrupted before anything was measured").into());
        }
        for (measured, &error) in sent.iter_mut().zip(&self.clock_errors) {
            measured.generators.iter_mut().for_each(|one| one.started_late = Span(*one.started_late + error));
        }
        // An interleaved open load's CPU time includes the responses that came after their turns, which are not
        // `completed`. Spreading it over a longer time keeps the CPU time per completed request right.
        let sum = |count: fn(&Measurement) -> u64| sent.iter().map(count).sum::<u64>().max(1) as f64;
        let served_over_completed = (sum(|it| it.observed(None).ok.count()) / sum(|it| it.completed)).max(1.0);
        let duration = sent.iter().map(|measured| *measured.duration).max().unwrap_or_default();
        let load = LoadSummary {
            duration: duration.mul_f64(served_over_completed),
            had_failures: sent.iter().any(|measured| measured.observed(None).failed > 0),
        };
        let all_metrics: Vec<ServerResult<ServerMetrics>> =
            call_all(clients(&self.servers).into_iter().map(|client| (client, ask(load))), interrupted)?;
        let with_host = |(&host, metrics): (_, ServerResult<ServerMetrics>)| {
            Ok((host, metrics.map_err(|crash| TrialAbort::Crash(with_host_name(host, crash)))?))
        };
        let servers = self.servers.iter().zip(all_metrics).map(with_host).collect::<Result<_, TrialAbort>>()?;
        Ok(HostResults { servers, generators: self.generators.iter().copied().zip(sent).collect() })
    }
}

fn clients<'a: 'b, 'b>(hosts: impl IntoIterator<Item = &'b &'a ClusterHost>) -> Vec<&'a AgentClient> {
    hosts.into_iter().map(|host| &host.client).collect()
}

/// A moment by which a command will have reached all these agents.
fn start_moment(clients: &[&AgentClient]) -> Instant {
    let farthest = clients.iter().map(|client| client.read(AgentConnection::round_trip)).max().unwrap_or_default();
    Instant::now() + START_DELAY + START_DELAY_PER_AGENT * clients.len() as u32 + 2 * farthest
}
