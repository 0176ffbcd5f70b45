//! The cost of hardware options, and their performance per unit of cost. No trials are run.

use std::collections::BTreeMap;

use corewise_model::measurement::Measurement;
use corewise_model::results::cost::{Fleet, PricedOption};
use corewise_model::results::sizing::{SharedTier, machines_for};
use corewise_model::results::{Interval, UserTraffic};
use corewise_model::slo::Statistic;
use corewise_model::tally::Tally;
use corewise_model::units::Share;
use corewise_stats::paired::MeanEstimate;

use crate::compare::latency::{blocks, seconds};

const HOURS_PER_YEAR: f64 = 8760.0;

pub struct CostTerms {
    pub years: f64,
    /// The price of a kWh.
    pub electricity: f64,
    /// Watts of cooling for each watt.
    pub cooling: f64,
    /// The load to size a fleet for, in the unit of the capacities.
    pub target_load: Option<f64>,
    /// The share of each machine's capacity that stays unused at that load.
    pub headroom: Share,
}

pub struct Offer {
    pub name: String,
    /// The number of machines of each kind.
    pub tiers: Vec<(u32, MachineCost)>,
    pub performance: Interval,
    /// The requests per second in one unit of its capacity.
    pub requests_per_level: Option<f64>,
    /// For a capacity in users, the request rate and think time.
    pub traffic: Option<UserTraffic>,
    pub shared_tiers: Vec<SharedTier>,
}

#[derive(Clone, Copy)]
pub enum MachineCost {
    Bought { price: f64, watts: Option<f64> },
    Rented { hourly: f64 },
}

/// The inverse of a latency in seconds, with an interval from its variation in the trial. None if samples are few.
pub fn inverse_latency(measured: &Measurement, class: Option<&str>, statistic: Statistic) -> Option<Interval> {
    let log = |tally: &Tally| seconds(statistic, tally).filter(|&seconds| seconds > 0.0).map(|seconds| -seconds.ln());
    let (whole, blocks) = (measured.observed(class), blocks(measured, class));
    let parts: Vec<_> = blocks.iter().filter_map(log).collect();
    Some(Interval::of_logs(MeanEstimate { value: log(&whole)?, ..MeanEstimate::of(&parts)? }))
}

pub fn price(offers: &[Offer], terms: &CostTerms) -> Vec<PricedOption> {
    let relative = |cost: &dyn Fn(&Offer) -> Option<f64>| {
        let value = |offer: &Offer| Some(offer.performance.estimate_or_low() / cost(offer).filter(|&cost| cost > 0.0)?);
        let first = offers.iter().find_map(value);
        Vec::from_iter(offers.iter().map(|offer| Some(value(offer)? / first?)))
    };
    let (per_price, per_watt) = (relative(&Offer::price), relative(&Offer::watts));
    let [per_tco, per_tco_squared] = [1, 2].map(|power| relative(&|offer| Some(offer.tco(terms).powi(power))));
    let beaten_by = beaten_by(offers, terms);
    let priced = |(index, offer): (usize, &Offer)| PricedOption {
        name: offer.name.clone(),
        machines: offer.machines(),
        price: offer.price(),
        watts: offer.watts(),
        tco: offer.tco(terms),
        performance: offer.performance.estimate_or_low(),
        performance_interval: Some(offer.performance).filter(|interval| interval.high != Some(interval.low)),
        traffic: offer.traffic,
        per_price: per_price[index],
        per_watt: per_watt[index],
        per_tco: per_tco[index].unwrap_or_default(),
        per_tco_squared: per_tco_squared[index].unwrap_or_default(),
        beaten_by: beaten_by[index].map(|other| offers[other].name.clone()),
        fleet: terms.target_load.map(|load| offer.fleet(load, terms)),
        shared_tiers: offer.shared_tiers.clone(),
    };
    offers.iter().enumerate().map(priced).collect()
}

/// For each offer, the first that costs no more and surely performs no worse, and is better in one of the two.
fn beaten_by(offers: &[Offer], terms: &CostTerms) -> Vec<Option<usize>> {
    let mut by_cost = Vec::from_iter(offers.iter().map(|offer| offer.tco(terms)).zip(0..));
    by_cost.sort_by(|one, other| one.0.total_cmp(&other.0));
    let (mut passed, mut beaten_by) = (FirstToReach::default(), vec![None; offers.len()]);
    let most = |index: usize| offers[index].performance.high.unwrap_or(f64::INFINITY);
    for equals in by_cost.chunk_by(|one, other| one.0 == other.0) {
        equals.iter().for_each(|&(_, index)| beaten_by[index] = passed.first(most(index)));
        equals.iter().for_each(|&(_, index)| passed.add(offers[index].performance.low, index));
        for &(_, index) in equals {
            beaten_by[index] = beaten_by[index].into_iter().chain(passed.first(most(index).next_up())).min();
        }
    }
    beaten_by
}

/// Finds the first offer that reaches a performance. The keys are the bits of positive numbers, which sort as those do.
/// An offer is dropped once an earlier one performs as well, so the indexes rise with the keys.
#[derive(Default)]
struct FirstToReach(BTreeMap<u64, usize>);

impl FirstToReach {
    fn first(&self, performance: f64) -> Option<usize> {
        self.0.range(performance.to_bits()..).next().map(|(_, &index)| index)
    }

    fn add(&mut self, performance: f64, index: usize) {
        if self.first(performance).is_none_or(|first| first > index) {
            let later = self.0.range(..performance.to_bits()).rev().take_while(|(_, other)| **other > index);
            for key in Vec::from_iter(later.map(|(&key, _)| key)) {
                self.0.remove(&key);
            }
            self.0.insert(performance.to_bits(), index);
        }
    }
}

impl Offer {
    fn total(&self, each: impl Fn(MachineCost) -> Option<f64>) -> Option<f64> {
        self.tiers.iter().map(|&(count, machine)| Some(f64::from(count) * each(machine)?)).sum()
    }

    fn machines(&self) -> u64 {
        self.tiers.iter().map(|&(count, _)| u64::from(count)).sum()
    }

    fn price(&self) -> Option<f64> {
        self.total(|machine| if let MachineCost::Bought { price, .. } = machine { Some(price) } else { None })
    }

    fn watts(&self) -> Option<f64> {
        self.total(|machine| if let MachineCost::Bought { watts, .. } = machine { watts } else { None })
    }

    pub fn tco(&self, terms: &CostTerms) -> f64 {
        let hours = terms.years * HOURS_PER_YEAR;
        let per_watt = (1.0 + terms.cooling) * hours / 1e3 * terms.electricity;
        let each = |machine| match machine {
            MachineCost::Bought { price, watts } => Some(price + watts.unwrap_or_default() * per_watt),
            MachineCost::Rented { hourly } => Some(hourly * hours),
        };
        self.total(each).unwrap_or_default()
    }

    /// The fleet for `load`, sized on the capacity's lower bound, since too few machines cost more than too many.
    fn fleet(&self, load: f64, terms: &CostTerms) -> Fleet {
        let copies = machines_for(load, self.performance.low, terms.headroom);
        let tco = copies * self.tco(terms);
        let millions = |per_level: f64| load * per_level * terms.years * HOURS_PER_YEAR * 3600.0 / 1e6;
        Fleet {
            copies: copies as u64,
            machines: (copies as u64).saturating_mul(self.machines()),
            tco,
            cost_per_million_requests: self.requests_per_level.map(|per_level| tco / millions(per_level)),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_pcg::Pcg64Mcg;

    use super::*;

    #[test]
    fn an_offer_is_beaten_by_the_first_that_a_comparison_of_all_pairs_finds() {
        let terms = CostTerms { years: 1.0, electricity: 0.0, cooling: 0.0, target_load: None, headroom: Share(0.0) };
        let mut random = Pcg64Mcg::seed_from_u64(1);
        for _ in 0..200 {
            let offer = |_| {
                let [price, low, width] =
                    [1..6, 1..6, 0..3].map(|range| f64::from(random.random_range::<u8, _>(range)));
                let performance = Interval { estimate: Some(low), low, high: (width < 2.0).then_some(low + width) };
                let tiers = vec![(1, MachineCost::Bought { price, watts: None })];
                Offer {
                    name: String::new(),
                    tiers,
                    performance,
                    requests_per_level: None,
                    traffic: None,
                    shared_tiers: Vec::new(),
                }
            };
            let offers: Vec<_> = (0..20).map(offer).collect();
            let beats = |one: &Offer, other: &Offer| {
                let saving = other.tco(&terms) - one.tco(&terms);
                let lead = one.performance.low - other.performance.high.unwrap_or(f64::INFINITY);
                saving >= 0.0 && lead >= 0.0 && saving + lead > 0.0
            };
            let expected = offers.iter().map(|offer| offers.iter().position(|other| beats(other, offer)));
            assert_eq!(beaten_by(&offers, &terms), Vec::from_iter(expected));
        }
    }
}
