//! An agent as the keeper of its host's part of the server, and of that host's settings.

use std::sync::atomic::{AtomicBool, Ordering};

use corewise_host::Watch;
use corewise_host::settings::{Host, Tuner};
use corewise_model::answer::Problem;
use corewise_model::trial::{Mishap, TrialSpec};
use corewise_stack::{Reserved, Running, Sites};
use corewise_workload::site::{Prepared, Served};

use super::internal;
use super::scratch::Scratch;
use super::talk::Talk;
use super::watching::Watching;
use crate::protocol::{Attempt, Berths, Listening, Sight, Started};
use crate::setup::{Server, Station};

pub struct Serving<'a> {
    scratch: &'a Scratch,
    cancelled: &'a AtomicBool,
    /// It holds the host's lock from the first deployment that changes a setting.
    tuner: Option<Tuner>,
    station: Option<Station>,
    /// The stack goes before its site does.
    stack: Option<Running>,
    site: Option<Prepared>,
    reserved: Reserved,
}

impl<'a> Serving<'a> {
    pub fn new(scratch: &'a Scratch, cancelled: &'a AtomicBool) -> Self {
        Self { scratch, cancelled, tuner: None, station: None, stack: None, site: None, reserved: Reserved::default() }
    }

    /// What a killed agent has left.
    pub fn restore(&self) -> Result<(), Problem> {
        let host = Host::this();
        if host.doubt().is_none() { Ok(()) } else { host.confirm(&host.restore()?) }
    }

    pub fn deploy(&mut self, next: Option<(Station, Served)>) -> Result<Attempt<Berths>, Problem> {
        // The old stack ends before the host changes, and that before the new stack is pinned.
        (self.stack, self.station, self.site) = (None, None, None);
        let Some((station, site)) = next else { return Ok(Ok(Berths::new())) };
        if let Some(wanted) = &station.host {
            let tuner = match &mut self.tuner {
                Some(tuner) => tuner,
                vacant => vacant.insert(Tuner::open(Host::this())?),
            };
            tuner.apply(wanted, || !self.cancelled.load(Ordering::Relaxed))?;
        }
        let Server::Stack(description) = &self.station.insert(station).server else { return Ok(Ok(Berths::new())) };
        let scratch = self.scratch.path()?;
        let unprepared = |error| internal(format!("cannot prepare the site: {error}"));
        let site = self.site.insert(site.prepare(scratch, self.cancelled).map_err(unprepared)?);
        Ok(description.reserve(scratch, &site.folder).map_err(Mishap::new).map(|(berths, reserved)| {
            self.reserved = reserved;
            berths
        }))
    }

    pub fn start(&mut self, berths: &Berths) -> Result<Attempt<Listening>, Problem> {
        let (Some(Station { server: Server::Stack(description), plan, .. }), Some(site)) = (&self.station, &self.site)
        else {
            return Ok(Ok(Listening::default()));
        };
        let (scratch, reserved) = (self.scratch.path()?, std::mem::take(&mut self.reserved));
        let description = description.as_ref().clone().here(berths);
        let sites = Sites::lay_out(&site.folder, plan, scratch, self.cancelled);
        let sites = sites.map_err(|error| Mishap::new(format!("cannot lay out the site: {error}")));
        let start = |sites| corewise_stack::start_with(&description, scratch, sites, reserved, self.cancelled);
        let stack = match sites.and_then(start) {
            Ok(stack) => self.stack.insert(stack),
            Err(mishap) => return self.scratch.refuse_full().map(|()| Err(mishap)),
        };
        let started = Started { configs: stack.configs.clone(), programs: stack.programs.clone() };
        let listening = Listening { addresses: stack.addresses(), certificate: stack.certificate.clone(), started };
        let watches = self.watches();
        self.tuner.as_mut().map_or(Ok(()), |tuner| tuner.admit(&watches))?;
        Ok(Ok(listening))
    }

    /// None if the trial is called off.
    pub fn watch(&mut self, spec: &TrialSpec, talk: &Talk) -> Result<Option<Attempt<Sight>>, Problem> {
        let (watches, station) = (self.watches(), self.station.as_ref().ok_or_else(|| internal("it has no server"))?);
        let watching = Watching { plan: &station.plan, watches: &watches, stack: self.stack.as_mut(), talk };
        let mut sight = match watching.through(spec) {
            Some(Ok(sight)) => sight,
            Some(crash) => {
                let room = self.scratch.refuse_full();
                self.stack = None;
                return room.map(|()| Some(crash));
            }
            None => return Ok(None),
        };
        sight.doubts.extend(self.stack.iter().flat_map(Running::caveats_so_far));
        match self.tuner.as_mut().map(Tuner::audit) {
            Some((applied, doubts)) => {
                sight.host_settings = applied;
                sight.doubts.extend(doubts);
            }
            None => sight.doubts.extend(Host::this().doubt()),
        }
        Ok(Some(Ok(sight)))
    }

    fn watches(&self) -> Vec<Watch> {
        match (self.station.as_ref().and_then(|station| station.watched.as_ref()), &self.stack) {
            (Some(watched), _) => vec![watched.watch().unwrap_or_else(|cause| Watch::unavailable("server", &cause.0))],
            (None, Some(stack)) => stack.watches(),
            (None, None) => vec![Watch::unavailable("server", "corewise did not start the server")],
        }
    }

    /// Stops the stack, and then restores the host.
    pub fn end(mut self) -> Result<(), Problem> {
        self.stack = None;
        self.tuner.as_mut().map_or(Ok(()), Tuner::restore)
    }
}
