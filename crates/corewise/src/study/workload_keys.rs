//! The `workload.*` settings. A workload reads those that apply to it, and any other is refused.

use std::ops::RangeInclusive;

use corewise_model::refuse;
use corewise_model::settings::Settings;
use corewise_model::text::{BadInput, unknown};
use corewise_model::units::{Count, Span, scaled_number};
use corewise_workload::Visits;
use corewise_workload::site::{Site, SiteKind};

const PREFIX: &str = "workload.";

/// Each key, and the workloads that it applies to.
const KEYS: [(&str, &str); 7] = [
    ("think", "a workload of visits"),
    ("connections", "a workload of visits"),
    ("default_think", "a file of visits"),
    ("replaced", "--workload support"),
    ("scale", "--workload static or support"),
    ("seed", "--workload static or support"),
    ("stand_in", "a recording"),
];

pub fn is_workload_key(key: &str) -> bool {
    key.starts_with(PREFIX)
}

/// `0.1` or `10%`.
pub fn number_or_percentage(text: &str) -> Result<f64, BadInput> {
    text.strip_suffix('%').map_or_else(|| scaled_number(text), |percent| Ok(scaled_number(percent)? / 100.0))
}

pub struct WorkloadKeys {
    given: Settings,
    used: Vec<&'static str>,
}

impl WorkloadKeys {
    pub fn new(set: &[(String, String)]) -> Self {
        let own = |(key, value): &(String, String)| Some((key.strip_prefix(PREFIX)?.to_owned(), value.clone()));
        Self { given: set.iter().filter_map(own).collect(), used: Vec::new() }
    }

    fn take<T>(
        &mut self,
        key: &'static str,
        default: T,
        parse: impl Fn(&str) -> Result<T, BadInput>,
    ) -> Result<T, BadInput> {
        self.used.push(key);
        let Some(text) = self.given.get(key) else { return Ok(default) };
        parse(text).map_err(|cause| cause.within(format!("{PREFIX}{key}")))
    }

    fn number(&mut self, key: &'static str, default: f64, range: RangeInclusive<f64>) -> Result<f64, BadInput> {
        self.take(key, default, |text| match number_or_percentage(text) {
            Ok(number) if range.contains(&number) => Ok(number),
            Err(cause) if text.contains(',') => Err(cause),
            _ => refuse!("'{text}' is not a number from {} to {}", range.start(), range.end()),
        })
    }

    pub fn site(&mut self, kind: SiteKind) -> Result<Site, BadInput> {
        let Site { scale, seed, .. } = Site::default();
        let whole = |text: &str| text.parse().map_err(|_| BadInput(format!("'{text}' is not a whole number")));
        Ok(Site { kind, scale: self.number("scale", scale, 0.01..=100.0)?, seed: self.take("seed", seed, whole)? })
    }

    pub fn replaced(&mut self) -> Result<f64, BadInput> {
        self.number("replaced", 0.0, 0.0..=1.0)
    }

    pub fn default_think(&mut self) -> Result<Span, BadInput> {
        self.take("default_think", Span::default(), str::parse)
    }

    pub fn stand_in(&mut self, default: bool) -> Result<bool, BadInput> {
        self.take("stand_in", default, |text| text.parse().map_err(|_| unknown("value", text, ["true", "false"])))
    }

    pub fn leave_unused(&mut self, key: &str) {
        self.used.retain(|used| *used != key);
    }

    pub fn apply(&mut self, visits: &mut Visits) -> Result<(), BadInput> {
        visits.think = self.number("think", visits.think, 0.0..=100.0)?;
        visits.connections = self.take("connections", visits.connections, |text| match text.parse()? {
            Count(count @ ..=100) => Ok(count as usize),
            _ => refuse!("a virtual user has at most 100 connections"),
        })?;
        Ok(())
    }

    pub fn refuse_unused(&self) -> Result<(), BadInput> {
        let Some(key) = self.given.keys().find(|key| !self.used.contains(&key.as_str())) else { return Ok(()) };
        match KEYS.iter().find(|(name, _)| name == key) {
            Some((_, workloads)) => refuse!("{PREFIX}{key} goes with {workloads}"),
            None => Err(unknown("workload setting", key, KEYS.map(|(name, _)| name)).within(format!("{PREFIX}{key}"))),
        }
    }
}
