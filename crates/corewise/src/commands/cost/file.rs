//! The cost file: hardware options, and the terms on which they are run.

use std::collections::BTreeSet;
use std::path::PathBuf;

use corewise_model::text::{BadInput, Scalar, parse_toml};
use corewise_model::units::{Count, Share, scaled_number};
use corewise_model::{FORMAT_VERSION, refuse};
use corewise_question::cost::{CostTerms, MachineCost};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CostFile {
    format_version: Option<u32>,
    years: Amount,
    electricity: Option<Amount>,
    cooling: Option<Amount>,
    target_load: Option<Amount>,
    headroom: Option<Scalar>,
    /// The statistic that load runs are compared by.
    pub latency: Option<String>,
    /// The power figures of each bought tier that does not give its own.
    #[serde(default)]
    machine: PowerDefaults,
    #[serde(default, rename = "option")]
    pub options: Vec<HardwareOption>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HardwareOption {
    pub name: String,
    pub performance: Option<Amount>,
    pub capacity: Option<Amount>,
    pub run: Option<PathBuf>,
    tiers: Vec<TierEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TierEntry {
    name: Option<String>,
    count: Option<Count>,
    price: Option<Amount>,
    hourly: Option<Amount>,
    watts: Option<Amount>,
    cpu_watts: Option<Amount>,
    rated_clock: Option<Amount>,
    clock: Option<Amount>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct PowerDefaults {
    watts: Option<Amount>,
    cpu_watts: Option<Amount>,
    rated_clock: Option<Amount>,
}

/// A number that is not negative, which may be written `50k`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Scalar")]
pub struct Amount(pub f64);

impl TryFrom<Scalar> for Amount {
    type Error = BadInput;

    fn try_from(Scalar(text): Scalar) -> Result<Self, BadInput> {
        match scaled_number(&text)? {
            number if number == 0.0 || (1e-9..=1e15).contains(&number) => Ok(Self(number)),
            _ => refuse!("'{text}' is not an amount: 0, or from 1e-9 to 1e15"),
        }
    }
}

fn number(amount: Option<Amount>) -> Option<f64> {
    amount.map(|Amount(number)| number)
}

impl CostFile {
    pub fn parse(text: &str) -> Result<Self, BadInput> {
        let file: Self = parse_toml(text)?;
        let mut names = BTreeSet::new();
        let repeated = file.options.iter().find(|option| !names.insert(option.name.clone()));
        match (file.format_version, repeated) {
            (Some(version), _) if version > FORMAT_VERSION => {
                refuse!("format version {version} needs a newer corewise")
            }
            (_, Some(option)) => refuse!("two options are named '{}'", option.name),
            _ if file.options.is_empty() => refuse!("it has no [[option]]"),
            _ if file.years.0 == 0.0 || number(file.target_load) == Some(0.0) => {
                refuse!("years and target_load must be above 0")
            }
            _ if file.headroom.is_some() && file.target_load.is_none() => refuse!("headroom goes with target_load"),
            _ => Ok(file),
        }
    }

    pub fn terms(&self) -> Result<CostTerms, BadInput> {
        let headroom = self.headroom.as_ref().map(|Scalar(text)| Share::of_percentage(text)).transpose();
        let headroom = headroom.map_err(|cause| cause.within("headroom"))?.unwrap_or_default();
        let [electricity, cooling] = [self.electricity, self.cooling].map(|amount| number(amount).unwrap_or_default());
        Ok(CostTerms { years: self.years.0, electricity, cooling, target_load: number(self.target_load), headroom })
    }

    pub fn tiers(&self, option: &HardwareOption) -> Result<Vec<(u32, MachineCost)>, BadInput> {
        let tier = |(tier, number): (&TierEntry, usize)| {
            let place = tier.name.as_ref().map_or(format!("tier {number}"), |name| format!("tier '{name}'"));
            Ok((tier.count.map_or(1, |count| count.0), self.machine(tier).map_err(|cause| cause.within(place))?))
        };
        option.tiers.iter().zip(1..).map(tier).collect()
    }

    fn machine(&self, tier: &TierEntry) -> Result<MachineCost, BadInput> {
        match (number(tier.price), number(tier.hourly)) {
            (None, Some(hourly)) => Ok(MachineCost::Rented { hourly }),
            (Some(price), None) => match (self.watts(tier)?, number(self.electricity)) {
                (None, Some(kwh)) if kwh > 0.0 => refuse!("give its watts, since electricity has a price"),
                (Some(_), None) => refuse!("it has watts, so give the price of a kWh at the top: electricity = 0.12"),
                (watts, _) => Ok(MachineCost::Bought { price, watts }),
            },
            _ => refuse!("give either price or hourly"),
        }
    }

    /// A CPU's power is taken to be proportional to its clock.
    fn watts(&self, tier: &TierEntry) -> Result<Option<f64>, BadInput> {
        let cpu = number(tier.cpu_watts.or(self.machine.cpu_watts));
        let speed = match (number(tier.clock), number(tier.rated_clock.or(self.machine.rated_clock))) {
            (None, _) => 1.0,
            (Some(clock), Some(rated)) if rated > 0.0 && cpu.is_some() && (0.05..20.0).contains(&(clock / rated)) => {
                clock / rated
            }
            (Some(_), _) => {
                return refuse!("clock needs cpu_watts, and the rated_clock (in the same unit) that they hold at");
            }
        };
        let rest = number(tier.watts.or(self.machine.watts));
        Ok(rest.into_iter().chain(cpu.map(|cpu| cpu * speed)).reduce(|rest, cpu| rest + cpu))
    }
}
