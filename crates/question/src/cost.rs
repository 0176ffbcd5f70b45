//! What hardware options cost, and what they give for it. It needs no trial of its own.

use corewise_model::answer::Interval;
use corewise_model::cost::{Fleet, Priced};
use corewise_model::measurement::Measurement;
use corewise_model::slo::Statistic;
use corewise_model::tally::Tally;
use corewise_stats::paired::Mean;

use crate::compare::latency::{blocks, seconds};
use crate::compare::rounds::exponential;

const HOURS_A_YEAR: f64 = 8760.0;
/// 16.1k is a hair over 16,100 in binary, which must not cost a machine.
const ROUNDING: f64 = 1e-14;

pub struct Terms {
    pub years: f64,
    /// The price of a kWh.
    pub electricity: f64,
    /// Watts of cooling for each watt.
    pub cooling: f64,
    /// In the unit of the capacities.
    pub target_load: Option<f64>,
}

pub struct Offer {
    pub name: String,
    /// So many machines of each kind.
    pub tiers: Vec<(u32, Machine)>,
    pub performance: Interval,
    /// The requests a second that one unit of its capacity comes to.
    pub requests_per_level: Option<f64>,
}

#[derive(Clone, Copy)]
pub enum Machine {
    Bought { price: f64, watts: Option<f64> },
    Rented { hourly: f64 },
}

/// One over a latency in seconds, with an interval from how it varied within its trial. None of too few answers.
pub fn speed(measured: &Measurement, class: Option<&str>, statistic: Statistic) -> Option<Interval> {
    let log = |tally: &Tally| seconds(statistic, tally).filter(|&seconds| seconds > 0.0).map(|seconds| -seconds.ln());
    let (whole, blocks) = (measured.observed(class), blocks(measured, class));
    let parts: Vec<_> = blocks.iter().filter_map(log).collect();
    Some(exponential(Mean { value: log(&whole)?, ..Mean::of(&parts)? }))
}

pub fn price(offers: &[Offer], terms: &Terms) -> Vec<Priced> {
    let relative = |offer: &Offer, cost: &dyn Fn(&Offer) -> Option<f64>| {
        let value = |offer: &Offer| Some(offer.performance.level() / cost(offer).filter(|&cost| cost > 0.0)?);
        Some(value(offer)? / offers.iter().find_map(value)?)
    };
    let priced = |offer: &Offer| Priced {
        name: offer.name.clone(),
        machines: offer.machines(),
        price: offer.price(),
        watts: offer.watts(),
        tco: offer.tco(terms),
        performance: offer.performance.level(),
        performance_interval: Some(offer.performance).filter(|interval| interval.high != Some(interval.low)),
        per_price: relative(offer, &Offer::price),
        per_watt: relative(offer, &Offer::watts),
        per_tco: relative(offer, &|offer| Some(offer.tco(terms))).unwrap_or_default(),
        per_tco_squared: relative(offer, &|offer| Some(offer.tco(terms).powi(2))).unwrap_or_default(),
        beaten_by: offers.iter().find(|other| other.beats(offer, terms)).map(|other| other.name.clone()),
        fleet: terms.target_load.map(|load| offer.fleet(load, terms)),
    };
    offers.iter().map(priced).collect()
}

impl Offer {
    fn total(&self, each: impl Fn(Machine) -> Option<f64>) -> Option<f64> {
        self.tiers.iter().map(|&(count, machine)| Some(f64::from(count) * each(machine)?)).sum()
    }

    fn machines(&self) -> u64 {
        self.tiers.iter().map(|&(count, _)| u64::from(count)).sum()
    }

    fn price(&self) -> Option<f64> {
        self.total(|machine| if let Machine::Bought { price, .. } = machine { Some(price) } else { None })
    }

    fn watts(&self) -> Option<f64> {
        self.total(|machine| if let Machine::Bought { watts, .. } = machine { watts } else { None })
    }

    pub fn tco(&self, terms: &Terms) -> f64 {
        let hours = terms.years * HOURS_A_YEAR;
        let per_watt = (1.0 + terms.cooling) * hours / 1e3 * terms.electricity;
        let each = |machine| match machine {
            Machine::Bought { price, watts } => Some(price + watts.unwrap_or_default() * per_watt),
            Machine::Rented { hourly } => Some(hourly * hours),
        };
        self.total(each).unwrap_or_default()
    }

    fn beats(&self, other: &Self, terms: &Terms) -> bool {
        let (mine, theirs) = (self.tco(terms), other.tco(terms));
        let (least, their_most) = (self.performance.low, other.performance.high.unwrap_or(f64::INFINITY));
        mine <= theirs && least >= their_most && (mine < theirs || least > their_most)
    }

    /// It is sized on the low end of the capacity's interval, since too few machines cost more than too many.
    fn fleet(&self, load: f64, terms: &Terms) -> Fleet {
        let copies = (load / self.performance.low * (1.0 - ROUNDING)).ceil();
        let tco = copies * self.tco(terms);
        let millions = |per_level: f64| load * per_level * terms.years * HOURS_A_YEAR * 3600.0 / 1e6;
        Fleet {
            copies: copies as u64,
            machines: (copies as u64).saturating_mul(self.machines()),
            tco,
            cost_per_million_requests: self.requests_per_level.map(|per_level| tco / millions(per_level)),
        }
    }
}
