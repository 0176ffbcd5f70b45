//! The agent's role on a server host: it runs that host's part of each stack, and applies the host settings.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use corewise_host::TierProcesses;
use corewise_host::settings::{HostTunables, HostTuner};
use corewise_model::failure::ServerFailure;
use corewise_model::results::CommandError;
use corewise_model::trial::TrialSpec;
use corewise_stack::{DocumentRoots, HeldListeners, RunningStack};
use corewise_telemetry::Pace;
use corewise_workload::site::{PreparedSite, ServedSite};

use super::channel::ControlChannel;
use super::monitor::{CRASH_CHECK_BUDGET, CpuCount, TrialMonitor, check_after_load};
use super::scratch::Scratch;
use crate::protocol::{
    LoadSummary, PortReservations, ServerMetrics, ServerResult, Slot, StackMetadata, StartedStack, internal,
};
use crate::setup::{ServerHost, ServerUnderTest};

pub struct ServerRole<'a> {
    cancelled: &'a AtomicBool,
    /// Declared before `tuner`, so that the stacks stop before the host is restored.
    servers: BTreeMap<Slot, Server>,
    /// It holds the host's lock from the first deployment that changes a setting onwards.
    tuner: Option<HostTuner>,
}

/// This host's part of one deployment.
struct Server {
    host: ServerHost,
    /// Declared before `site` and `scratch`, so that the stack stops before its files are removed.
    stack: Option<RunningStack>,
    site: Option<PreparedSite>,
    scratch: Scratch,
    reserved: HeldListeners,
    crash_checks: Pace,
    count: Option<CpuCount>,
}

impl<'a> ServerRole<'a> {
    pub fn new(cancelled: &'a AtomicBool) -> Self {
        Self { cancelled, servers: BTreeMap::new(), tuner: None }
    }

    /// Restores the host settings that a killed agent left behind.
    pub fn restore(&self) -> Result<(), CommandError> {
        let host = HostTunables::this();
        host.confirm(&host.restore()?)
    }

    pub fn retain(&mut self, slots: &BTreeSet<Slot>) {
        self.servers.retain(|slot, _| slots.contains(slot));
        self.stacks().for_each(|(_, stack)| stack.resume());
    }

    fn stacks(&mut self) -> impl Iterator<Item = (Slot, &mut RunningStack)> {
        self.servers.iter_mut().filter_map(|(&slot, server)| Some((slot, server.stack.as_mut()?)))
    }

    /// Any stacks that are running must have the same host settings.
    pub fn deploy(
        &mut self,
        slot: Slot,
        host: ServerHost,
        site: &ServedSite,
    ) -> Result<ServerResult<PortReservations>, CommandError> {
        // A start may take longer than a server's own watchdogs allow its workers to be suspended.
        self.stacks().for_each(|(_, stack)| stack.resume());
        if let Some(settings) = &host.host_settings {
            let tuner = match &mut self.tuner {
                Some(tuner) => tuner,
                vacant => vacant.insert(HostTuner::open(HostTunables::this())?),
            };
            tuner.apply(settings, || !self.cancelled.load(Ordering::Relaxed))?;
        }
        let (stack, prepared, scratch, reserved, count) = Default::default();
        let crash_checks = Pace::new(CRASH_CHECK_BUDGET, Duration::ZERO);
        let new = Server { host, stack, site: prepared, scratch, reserved, crash_checks, count };
        let server = self.servers.entry(slot).or_insert(new);
        let ServerUnderTest::Stack(resolved) = &server.host.server else { return Ok(Ok(PortReservations::new())) };
        let scratch = server.scratch.path()?;
        let unprepared = |error| {
            let full = server.scratch.check_free_space().err().map(|full| format!("; {}", full.message));
            internal(format!("cannot prepare the site: {error}{}", full.unwrap_or_default()))
        };
        let site = server.site.insert(site.prepare(scratch, self.cancelled).map_err(unprepared)?);
        Ok(resolved.reserve(scratch, &site.folder).map_err(ServerFailure::new).map(|(reservations, reserved)| {
            server.reserved = reserved;
            reservations
        }))
    }

    pub fn start(
        &mut self,
        slot: Slot,
        reservations: &PortReservations,
    ) -> Result<ServerResult<StartedStack>, CommandError> {
        let server = server(&mut self.servers, slot)?;
        let (ServerUnderTest::Stack(resolved), Some(site)) = (&server.host.server, &server.site) else {
            return Ok(Ok(StartedStack::default()));
        };
        let (scratch, reserved) = (server.scratch.path()?, std::mem::take(&mut server.reserved));
        let resolved = resolved.as_ref().clone().for_this_host(reservations);
        let sites = DocumentRoots::lay_out(&site.folder, &server.host.plan, scratch, self.cancelled);
        let sites = sites.map_err(|error| ServerFailure::new(format!("cannot lay out the site: {error}")));
        let start = |sites| corewise_stack::start_with(&resolved, scratch, sites, reserved, self.cancelled);
        let stack = match sites.and_then(start) {
            Ok(stack) => stack,
            Err(failure) => return server.scratch.check_free_space().map(|()| Err(failure)),
        };
        if self.stacks().any(|(_, other)| stack.collides_with(other)) {
            return Ok(Err(ServerFailure::new("it listens where another deployment does")));
        }
        let started = StackMetadata {
            configs: stack.configs.clone(),
            programs: stack.programs.clone(),
            images: stack.images.clone(),
        };
        let (authority, certificate) = (stack.authority.clone(), stack.certificate.clone());
        let listening = StartedStack { addresses: stack.addresses(), authority, certificate, started };
        let server = self::server(&mut self.servers, slot)?;
        server.stack = Some(stack);
        self.tuner.as_mut().map_or(Ok(()), |tuner| tuner.limit_tiers(&server.tier_processes()))?;
        Ok(Ok(listening))
    }

    /// Suspends the other stacks, and lets this one run if the host has a part in it.
    pub fn activate(&mut self, slot: Slot) -> Result<ServerResult<()>, CommandError> {
        self.stacks().filter(|(other, _)| *other != slot).for_each(|(_, stack)| stack.suspend());
        let Some(Server { stack: Some(stack), crash_checks, scratch, .. }) = self.servers.get_mut(&slot) else {
            return Ok(Ok(()));
        };
        stack.resume();
        match crash_checks.is_due().then(|| crash_checks.spend(|| stack.crashed())).flatten() {
            Some(crash) => scratch.check_free_space().map(|()| Err(crash)),
            None => Ok(Ok(())),
        }
    }

    /// Measures the server during one trial. None if the trial is cancelled before it starts.
    pub fn watch(
        &mut self,
        slot: Slot,
        spec: &TrialSpec,
        channel: &ControlChannel,
    ) -> Result<Option<ServerResult<ServerMetrics>>, CommandError> {
        let server = server(&mut self.servers, slot)?;
        let tiers = server.tier_processes();
        let monitor = TrialMonitor { plan: &server.host.plan, tiers: &tiers, stack: server.stack.as_mut(), channel };
        let mut metrics = monitor.run(spec);
        if let (Some(Ok(metrics)), Some(watched)) = (&mut metrics, &server.host.watched) {
            metrics.doubts.extend(tiers.iter().filter_map(|tier| watched.doubt(tier)));
        }
        metrics.map(|metrics| self.with_read_back(slot, metrics)).transpose()
    }

    /// Starts to count CPU time for interleaved trials.
    pub fn count(&mut self, slots: &[Slot]) {
        for (_, server) in self.servers.iter_mut().filter(|(slot, _)| slots.contains(slot)) {
            server.count = Some(CpuCount::start(server.tier_processes(), server.stack.as_ref(), &server.host.plan));
        }
    }

    /// Ends an interleaved trial.
    pub fn report(&mut self, slot: Slot, load: LoadSummary) -> Result<ServerResult<ServerMetrics>, CommandError> {
        let server = server(&mut self.servers, slot)?;
        let count = server.count.take().ok_or_else(|| internal("it has no trial"))?;
        let metrics = count.finish(server.stack.as_ref(), &server.host.plan, load.duration);
        if load.had_failures {
            // A server that was suspended as it died must be able to finish that.
            server.stack.iter_mut().for_each(RunningStack::resume);
        }
        let metrics = check_after_load(server.stack.as_mut(), load).map(|()| metrics);
        self.with_read_back(slot, metrics)
    }

    /// Adds what the settings of the stack and the host read back as after a trial.
    fn with_read_back(
        &mut self,
        slot: Slot,
        metrics: ServerResult<ServerMetrics>,
    ) -> Result<ServerResult<ServerMetrics>, CommandError> {
        let server = server(&mut self.servers, slot)?;
        let Ok(mut metrics) = metrics else { return server.scratch.check_free_space().map(|()| metrics) };
        metrics.doubts.extend(server.stack.iter().flat_map(RunningStack::doubts_so_far));
        match self.tuner.as_mut().map(HostTuner::audit) {
            Some((applied, doubts)) => {
                metrics.host_settings = applied;
                metrics.doubts.extend(doubts);
            }
            None => metrics.doubts.extend(HostTunables::this().doubt()),
        }
        Ok(Ok(metrics))
    }

    /// Stops the stacks, and then restores the host.
    pub fn end(mut self) -> Result<(), CommandError> {
        self.servers.clear();
        self.tuner.as_mut().map_or(Ok(()), HostTuner::restore)
    }
}

fn server(servers: &mut BTreeMap<Slot, Server>, slot: Slot) -> Result<&mut Server, CommandError> {
    servers.get_mut(&slot).ok_or_else(|| internal("it has no server"))
}

impl Server {
    fn tier_processes(&self) -> Vec<TierProcesses> {
        match (&self.host.watched, &self.stack) {
            (Some(watched), _) => {
                vec![watched.find().unwrap_or_else(|cause| TierProcesses::unavailable("server", &cause.0))]
            }
            (None, Some(stack)) => stack.tier_processes(),
            (None, None) => vec![TierProcesses::unavailable("server", "the server is on another host")],
        }
    }
}
