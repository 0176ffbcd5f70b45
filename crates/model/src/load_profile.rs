//! A load that changes over a trial, in linear ramps.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::text::BadInput;
use crate::units::{Rate, Span, scaled_number};
use crate::{refuse, stored_as_text};

/// A ramp from the level before it to `level`, written `30s:200`. The level is a rate or a number of users.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "String"))]
pub struct Stage {
    pub duration: Span,
    pub level: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LoadProfile {
    /// The level at the start.
    pub start: f64,
    pub stages: Vec<Stage>,
}

/// A stage with its place in time. Times are in seconds.
struct Ramp {
    begins: f64,
    length: f64,
    from: f64,
    to: f64,
}

impl Ramp {
    fn level_at(&self, time: f64) -> f64 {
        self.from + (self.to - self.from) * ((time - self.begins) / self.length).clamp(0.0, 1.0)
    }
}

impl LoadProfile {
    /// The stages that take any time.
    fn ramps(&self) -> impl Iterator<Item = Ramp> {
        let place = |(time, level): &mut (f64, f64), stage: &Stage| {
            let ramp = Ramp { begins: *time, length: stage.duration.as_secs_f64(), from: *level, to: stage.level };
            (*time, *level) = (*time + ramp.length, ramp.to);
            Some(ramp)
        };
        self.stages.iter().scan((0.0, self.start), place).filter(|ramp| ramp.length > 0.0)
    }

    pub fn duration(&self) -> Span {
        Span::from_secs(self.ramps().map(|ramp| ramp.length).sum())
    }

    pub fn peak(&self) -> f64 {
        self.ramps().map(|ramp| ramp.from.max(ramp.to)).fold(0.0, f64::max)
    }

    /// The same profile, after holding its first level for `warmup`.
    pub fn after(&self, warmup: Span) -> Self {
        let hold = Stage { duration: warmup, level: self.start };
        Self { start: self.start, stages: [hold].into_iter().chain(self.stages.iter().copied()).collect() }
    }

    pub fn level_at(&self, time: f64) -> f64 {
        self.ramps().take_while(|ramp| ramp.begins <= time).last().map_or(self.start, |ramp| ramp.level_at(time))
    }

    /// When a rate that follows this profile has added up to `count` arrivals. None if it never does.
    pub fn time_of_arrival(&self, mut count: f64) -> Option<f64> {
        self.ramps().find_map(|Ramp { begins, length, from, to }| {
            let (left, whole) = (count, from.midpoint(to) * length);
            count -= whole;
            // The root of from t + (to - from) t² / (2 length) = left, in the form that also holds on a plateau.
            let rate_then = || (from * from + 2.0 * left * (to - from) / length).max(0.0).sqrt();
            (left < whole).then(|| begins + 2.0 * left / (from + rate_then()).max(f64::MIN_POSITIVE))
        })
    }

    /// The first time from `time` on at which the level is `level` or more.
    pub fn next_at_least(&self, time: f64, level: f64) -> Option<f64> {
        self.ramps().filter(|ramp| ramp.begins + ramp.length > time).find_map(|ramp| {
            let (start, Ramp { begins, length, from, to }) = (time.max(ramp.begins), &ramp);
            match ramp.level_at(start) >= level {
                true => Some(start),
                false => (*to >= level).then(|| begins + length * (level - from) / (to - from)),
            }
        })
    }

    /// When the load last stood at the highest level that it has between two times, if it was lower again by then.
    pub fn end_of_peak(&self, from: f64, until: f64) -> Option<f64> {
        let corners = self.ramps().flat_map(|it| [(it.begins, it.from), (it.begins + it.length, it.to)]);
        let within = corners.filter(|(time, _)| (from..=until).contains(time));
        let (time, level) = within.max_by(|one, other| one.1.total_cmp(&other.1))?;
        (level > self.level_at(until)).then_some(time)
    }
}

impl FromStr for Stage {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let Some((duration, level)) = text.split_once(':') else {
            return refuse!("write a stage as DURATION:LEVEL, such as 30s:200");
        };
        match scaled_number(level.trim().trim_end_matches("/s"))? {
            level if level <= Rate::HIGHEST.0 => Ok(Self { duration: duration.parse()?, level }),
            _ => refuse!("a stage's level may be 20M at most"),
        }
    }
}

impl Display for Stage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.duration, self.level)
    }
}

stored_as_text!(Stage);

#[cfg(test)]
mod tests {
    use super::*;

    fn spike() -> LoadProfile {
        let stages = ["10s:100", "10s:100", "0s:1k", "2s:1k", "10s:0"].map(|stage| stage.parse().unwrap());
        LoadProfile { start: 0.0, stages: stages.into() }
    }

    #[test]
    fn arrivals_follow_the_area_under_the_ramps() {
        let times = [0.0, 125.0, 500.0, 1000.0, 2500.0, 7250.0, 8500.0].map(|count| spike().time_of_arrival(count));
        assert_eq!(times, [Some(0.0), Some(5.0), Some(10.0), Some(15.0), Some(21.0), Some(27.0), None]);
        assert_eq!(
            (spike().peak(), spike().duration(), spike().level_at(27.0)),
            (1000.0, Span::from_secs(32.0), 500.0)
        );
    }

    #[test]
    fn a_user_waits_for_the_level_that_needs_it() {
        let next = |time, level| spike().next_at_least(time, level);
        assert_eq!([next(0.0, 50.0), next(7.0, 50.0), next(0.0, 500.0)], [Some(5.0), Some(7.0), Some(20.0)]);
        assert_eq!([next(26.0, 500.0), next(28.0, 500.0)], [Some(26.0), None]);
        assert_eq!([spike().end_of_peak(20.0, 30.0), spike().end_of_peak(5.0, 15.0)], [Some(22.0), None]);
    }
}
