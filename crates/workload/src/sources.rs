//! Makes a workload ready for one trial once, and gives each event loop its source.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use corewise_model::measurement::Fault;
use corewise_model::replay::Fidelity;
use corewise_model::text::BadInput;
use corewise_model::trial::Load;

use crate::mix::Mix;
use crate::pick::{Pick, Picker};
use crate::recording::Playlist;
use crate::recording::player::{Performance, Player};
use crate::request::Request;
use crate::route::Route;
use crate::schedule::{Part, Schedule};
use crate::source::{Aftermath, Ending, Order, Source};
use crate::step::Step;
use crate::values::{Dealer, Variable};
use crate::visitors::{Crowd, Visitors};
use crate::wire::{Context, Wire};
use crate::{PAGE, Traffic, Visits, Workload};

pub struct Sources<'a> {
    workload: &'a Workload,
    wires: Arc<[Wire]>,
    variables: Arc<[Variable]>,
    plan: Plan<'a>,
    /// How many requests or visits a probe makes.
    in_probe: usize,
}

enum Plan<'a> {
    Requests(Picker),
    Visits { visits: &'a Visits, route: Route, page_class: usize },
    Recorded { playlist: &'a Playlist, authority: &'a str, stretch: Option<usize> },
}

impl Workload {
    /// `authority` is the Host, unless a header says otherwise. Only the kind of `load` matters here. `stretch` is the
    /// trial's, for a recording.
    pub fn sources<'a>(
        &'a self,
        authority: &'a str,
        load: Load,
        stretch: Option<usize>,
    ) -> Result<Sources<'a>, BadInput> {
        let classes: HashMap<_, _> = self.classes().into_iter().map(|class| class.name).zip(0..).collect();
        let is_probe = load == Load::OneOfEach;
        let context = Context { template: &self.template, expect_status: &self.expect_status, authority, is_probe };
        let wire =
            |step: &Step| Wire::new(step, classes[&step.class], step.pace_class().map(|name| classes[&name]), &context);
        let mut wires = self.steps().iter().map(wire).collect::<Result<Vec<_>, _>>()?;
        let (plan, in_probe) = match &self.traffic {
            Traffic::Requests(_) if is_probe => {
                wires.sort_by_key(|wire| wire.class);
                wires.dedup_by_key(|wire| wire.class);
                (Plan::Requests(Pick::InTurn.picker(wires.len())?), wires.len())
            }
            Traffic::Requests(requests) => (Plan::Requests(requests.pick.picker(wires.len())?), 0),
            Traffic::Recorded(playlist) => (Plan::Recorded { playlist, authority, stretch }, 0),
            Traffic::Visits(visits) => {
                let scripts = if is_probe { visits.browsing.probe() } else { Vec::new() };
                let route = match is_probe {
                    true => Route::of_scripts(&scripts, &Pick::InTurn, true)?,
                    false => Route::new(&visits.browsing, matches!(load, Load::Users(_)))?,
                };
                (
                    Plan::Visits { visits, route, page_class: classes.get(PAGE).copied().unwrap_or_default() },
                    scripts.len(),
                )
            }
        };
        Ok(Sources { workload: self, wires: wires.into(), variables: self.variables.clone().into(), plan, in_probe })
    }
}

impl Sources<'_> {
    pub fn source(&self, load: Load, part: Part, seed: u64) -> Result<AnySource, BadInput> {
        let (wires, arrivals) = (self.wires.clone(), self.workload.arrivals);
        let (dealer, mut random) = (Dealer::new(self.variables.clone(), part), part.random(seed));
        Ok(AnySource(match &self.plan {
            Plan::Requests(picker) => {
                let schedule = Schedule::new(load, arrivals, self.in_probe, part, &mut random);
                Either::Mix(Mix::new(wires, picker.for_part(part), dealer, schedule, random))
            }
            Plan::Visits { visits, route, page_class } => {
                let crowd = Crowd { visits, load, arrivals, part, in_probe: self.in_probe, page_class: *page_class };
                Either::Visitors(Visitors::new(&crowd, wires, route.for_part(part), dealer, random)?)
            }
            &Plan::Recorded { playlist, authority, stretch } => {
                let player = Player::new(
                    playlist,
                    &Performance { workload: self.workload, authority, stretch, load, part, seed },
                );
                Either::Player(player.map_err(|error| BadInput(format!("cannot read the recording: {error}")))?.into())
            }
        }))
    }
}

/// A choice among a few, rather than a trait object, so that the event loop can inline them.
pub struct AnySource(Either);

enum Either {
    Mix(Mix),
    Visitors(Visitors),
    Player(Box<Player>),
}

macro_rules! either {
    ($any:expr, $source:ident => $call:expr) => {
        match $any {
            Either::Mix($source) => $call,
            Either::Visitors($source) => $call,
            Either::Player($source) => $call,
        }
    };
}

impl Source for AnySource {
    #[inline]
    fn due(&self, end: Duration) -> Option<Duration> {
        either!(&self.0, source => source.due(end))
    }

    #[inline]
    fn take(&mut self, now: Duration, end: Duration) -> Option<Order> {
        either!(&mut self.0, source => source.take(now, end))
    }

    #[inline]
    fn request(&self, order: &Order) -> &Request {
        either!(&self.0, source => source.request(order))
    }

    #[inline]
    fn reads_headers(&self) -> bool {
        either!(&self.0, source => source.reads_headers())
    }

    #[inline]
    fn header(&mut self, order: &Order, name: &str, value: &[u8]) {
        either!(&mut self.0, source => source.header(order, name, value));
    }

    #[inline]
    fn content(&mut self, order: &Order, bytes: &[u8]) {
        either!(&mut self.0, source => source.content(order, bytes));
    }

    #[inline]
    fn discarded(&mut self, order: &Order, count: usize) {
        either!(&mut self.0, source => source.discarded(order, count));
    }

    #[inline]
    fn check(&mut self, order: &Order, status: u16) -> Result<(), Fault> {
        either!(&mut self.0, source => source.check(order, status))
    }

    #[inline]
    fn ended(&mut self, order: &Order, now: Duration, ending: Ending) -> Aftermath {
        either!(&mut self.0, source => source.ended(order, now, ending))
    }

    fn finish(&mut self) -> io::Result<Option<Fidelity>> {
        either!(&mut self.0, source => source.finish())
    }
}
