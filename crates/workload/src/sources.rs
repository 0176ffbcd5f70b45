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
use crate::pick::{ENTRIES, Pick, Picker};
use crate::recording::Playlist;
use crate::recording::player::{Performance, Player};
use crate::request::{Origin, Request};
use crate::route::{Browsing, Route};
use crate::schedule::{Part, Schedule};
use crate::source::{Aftermath, Ending, Order, Source};
use crate::step::Step;
use crate::turns::Turns;
use crate::values::Dealer;
use crate::visitors::{Crowd, Visitors};
use crate::wire::{Context, Wire};
use crate::{PAGE, Requests, Traffic, Visits, Workload};

pub struct Sources<'a> {
    workload: &'a Workload,
    wires: Arc<[Wire]>,
    dealer: Dealer,
    plan: Plan<'a>,
    /// How many requests or visits a probe makes.
    in_probe: usize,
}

enum Plan<'a> {
    Requests(Picker),
    Visits { visits: &'a Visits, route: Route, page_class: usize },
    Recorded { playlist: &'a Playlist, origin: Origin<'a>, stretch: Option<usize> },
}

impl Workload {
    /// Only the kind of `load` matters here. `stretch` is the trial's, for a recording.
    pub fn sources<'a>(
        &'a self,
        origin: Origin<'a>,
        turns: &Turns,
        load: Load,
        stretch: Option<usize>,
    ) -> Result<Sources<'a>, BadInput> {
        let classes: HashMap<_, _> = self.classes().into_iter().map(|class| class.name).zip(0..).collect();
        let is_probe = load == Load::OneOfEach;
        let context = Context { template: &self.template, expect_status: &self.expect_status, origin, is_probe };
        let wire =
            |step: &Step| Wire::new(step, classes[&step.class], step.pace_class().map(|name| classes[&name]), &context);
        let mut wires = self.steps().iter().map(wire).collect::<Result<Vec<_>, _>>()?;
        // A probe sends the first entry of a list, or its first session.
        if let Traffic::Requests(Requests { pick: Pick::InTurn, .. })
        | Traffic::Visits(Visits { browsing: Browsing::Scripts { pick: Pick::InTurn, .. }, .. }) = self.traffic
            && is_probe
            && wires.len() > 1
        {
            turns.use_first(ENTRIES);
        }
        let (plan, in_probe) = match &self.traffic {
            Traffic::Requests(_) if is_probe => {
                wires.sort_by_key(|wire| wire.class);
                wires.dedup_by_key(|wire| wire.class);
                (Plan::Requests(Picker::from_first(wires.len())), wires.len())
            }
            Traffic::Requests(requests) => (Plan::Requests(requests.pick.picker(wires.len(), turns)?), 0),
            Traffic::Recorded(playlist) => (Plan::Recorded { playlist, origin, stretch }, 0),
            Traffic::Visits(visits) => {
                let scripts = if is_probe { visits.browsing.probe() } else { Vec::new() };
                let route = match is_probe {
                    true => Route::through(&scripts),
                    false => Route::new(&visits.browsing, matches!(load, Load::Users(_)), turns)?,
                };
                (
                    Plan::Visits { visits, route, page_class: classes.get(PAGE).copied().unwrap_or_default() },
                    scripts.len(),
                )
            }
        };
        Ok(Sources { workload: self, wires: wires.into(), dealer: Dealer::new(&self.variables, turns), plan, in_probe })
    }
}

impl Sources<'_> {
    pub fn source(&self, load: Load, part: Part, seed: u64) -> Result<AnySource, BadInput> {
        let (wires, arrivals) = (self.wires.clone(), self.workload.arrivals);
        let (dealer, mut random) = (self.dealer.clone(), part.random(seed));
        Ok(AnySource(match &self.plan {
            Plan::Requests(picker) => {
                let schedule = Schedule::new(load, arrivals, self.in_probe, part, &mut random);
                Either::Mix(Mix::new(wires, picker.clone(), dealer, schedule, random))
            }
            Plan::Visits { visits, route, page_class } => {
                let crowd = Crowd { visits, load, arrivals, part, in_probe: self.in_probe, page_class: *page_class };
                Either::Visitors(Visitors::new(&crowd, wires, route.clone(), dealer, random)?)
            }
            &Plan::Recorded { playlist, origin, stretch } => {
                let player =
                    Player::new(playlist, &Performance { workload: self.workload, origin, stretch, load, part, seed });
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

    fn describe(&self, order: &Order) -> String {
        either!(&self.0, source => source.describe(order))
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
