//! The agent's role on a server host: it runs that host's part of the stack, and applies its host settings.

use std::sync::atomic::{AtomicBool, Ordering};

use corewise_host::TierProcesses;
use corewise_host::settings::{HostTunables, HostTuner};
use corewise_model::failure::ServerFailure;
use corewise_model::results::CommandError;
use corewise_model::trial::TrialSpec;
use corewise_stack::{DocumentRoots, HeldListeners, RunningStack};
use corewise_workload::site::{PreparedSite, ServedSite};

use super::channel::ControlChannel;
use super::monitor::TrialMonitor;
use super::scratch::Scratch;
use crate::protocol::{PortReservations, ServerMetrics, ServerResult, StackMetadata, StartedStack, internal};
use crate::setup::{ServerHost, ServerUnderTest};

pub struct ServerRole<'a> {
    scratch: &'a Scratch,
    cancelled: &'a AtomicBool,
    /// It holds the host's lock from the first deployment that changes a setting onwards.
    tuner: Option<HostTuner>,
    server_host: Option<ServerHost>,
    /// Declared before `site`, so that the stack stops before its site is removed.
    stack: Option<RunningStack>,
    site: Option<PreparedSite>,
    reserved: HeldListeners,
}

impl<'a> ServerRole<'a> {
    pub fn new(scratch: &'a Scratch, cancelled: &'a AtomicBool) -> Self {
        Self {
            scratch,
            cancelled,
            tuner: None,
            server_host: None,
            stack: None,
            site: None,
            reserved: HeldListeners::default(),
        }
    }

    /// Restores the host settings that a killed agent left behind.
    pub fn restore(&self) -> Result<(), CommandError> {
        let host = HostTunables::this();
        host.confirm(&host.restore()?)
    }

    pub fn deploy(
        &mut self,
        next: Option<(ServerHost, ServedSite)>,
    ) -> Result<ServerResult<PortReservations>, CommandError> {
        // Stop the old stack, then change the host, and only then pin the new stack.
        (self.stack, self.server_host, self.site) = (None, None, None);
        let Some((server_host, site)) = next else { return Ok(Ok(PortReservations::new())) };
        if let Some(settings) = &server_host.host_settings {
            let tuner = match &mut self.tuner {
                Some(tuner) => tuner,
                vacant => vacant.insert(HostTuner::open(HostTunables::this())?),
            };
            tuner.apply(settings, || !self.cancelled.load(Ordering::Relaxed))?;
        }
        let ServerUnderTest::Stack(resolved) = &self.server_host.insert(server_host).server else {
            return Ok(Ok(PortReservations::new()));
        };
        let scratch = self.scratch.path()?;
        let unprepared = |error| internal(format!("cannot prepare the site: {error}"));
        let site = self.site.insert(site.prepare(scratch, self.cancelled).map_err(unprepared)?);
        Ok(resolved.reserve(scratch, &site.folder).map_err(ServerFailure::new).map(|(reservations, reserved)| {
            self.reserved = reserved;
            reservations
        }))
    }

    pub fn start(&mut self, reservations: &PortReservations) -> Result<ServerResult<StartedStack>, CommandError> {
        let (Some(ServerHost { server: ServerUnderTest::Stack(resolved), plan, .. }), Some(site)) =
            (&self.server_host, &self.site)
        else {
            return Ok(Ok(StartedStack::default()));
        };
        let (scratch, reserved) = (self.scratch.path()?, std::mem::take(&mut self.reserved));
        let resolved = resolved.as_ref().clone().for_this_host(reservations);
        let sites = DocumentRoots::lay_out(&site.folder, plan, scratch, self.cancelled);
        let sites = sites.map_err(|error| ServerFailure::new(format!("cannot lay out the site: {error}")));
        let start = |sites| corewise_stack::start_with(&resolved, scratch, sites, reserved, self.cancelled);
        let stack = match sites.and_then(start) {
            Ok(stack) => self.stack.insert(stack),
            Err(failure) => return self.scratch.check_free_space().map(|()| Err(failure)),
        };
        let started = StackMetadata { configs: stack.configs.clone(), programs: stack.programs.clone() };
        let listening = StartedStack { addresses: stack.addresses(), certificate: stack.certificate.clone(), started };
        let tiers = self.tier_processes();
        self.tuner.as_mut().map_or(Ok(()), |tuner| tuner.limit_tiers(&tiers))?;
        Ok(Ok(listening))
    }

    /// Measures the server during one trial. None if the trial is cancelled before it starts.
    pub fn watch(
        &mut self,
        spec: &TrialSpec,
        channel: &ControlChannel,
    ) -> Result<Option<ServerResult<ServerMetrics>>, CommandError> {
        let tiers = self.tier_processes();
        let server_host = self.server_host.as_ref().ok_or_else(|| internal("it has no server"))?;
        let monitor = TrialMonitor { plan: &server_host.plan, tiers: &tiers, stack: self.stack.as_mut(), channel };
        let mut metrics = match monitor.run(spec) {
            Some(Ok(metrics)) => metrics,
            Some(crash) => {
                let free_space = self.scratch.check_free_space();
                self.stack = None;
                return free_space.map(|()| Some(crash));
            }
            None => return Ok(None),
        };
        metrics.doubts.extend(self.stack.iter().flat_map(RunningStack::doubts_so_far));
        match self.tuner.as_mut().map(HostTuner::audit) {
            Some((applied, doubts)) => {
                metrics.host_settings = applied;
                metrics.doubts.extend(doubts);
            }
            None => metrics.doubts.extend(HostTunables::this().doubt()),
        }
        Ok(Some(Ok(metrics)))
    }

    fn tier_processes(&self) -> Vec<TierProcesses> {
        match (self.server_host.as_ref().and_then(|server_host| server_host.watched.as_ref()), &self.stack) {
            (Some(watched), _) => {
                vec![watched.find().unwrap_or_else(|cause| TierProcesses::unavailable("server", &cause.0))]
            }
            (None, Some(stack)) => stack.tier_processes(),
            (None, None) => vec![TierProcesses::unavailable("server", "corewise did not start the server")],
        }
    }

    /// Stops the stack, and then restores the host.
    pub fn end(mut self) -> Result<(), CommandError> {
        self.stack = None;
        self.tuner.as_mut().map_or(Ok(()), HostTuner::restore)
    }
}
