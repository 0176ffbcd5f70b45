//! How hard a server is driven, and in which unit.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::units::{Count, Rate, Span, readable_number};

/// How hard the server is driven.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Load {
    /// One request of each class, one after the other. The trial ends with the last answer.
    OneOfEach,
    /// An open loop: requests fall due at this rate whatever the server does.
    Rate(Rate),
    /// A closed loop: each connection asks again as soon as it has its answer.
    /// In a workload of visits, so many users who do not stop to think.
    Connections(Count),
    /// Users who think between pages, and begin another visit when one ends.
    Users(Count),
    /// Visits begin at this rate whatever the server does, and each is closed within itself.
    Visits(Rate),
    /// In a replay, requests fall due at their recorded times, so many times faster. Elsewhere they are drawn from the
    /// whole recording, at so many times the rate of its busiest minute.
    Speed(f64),
}

impl Load {
    /// How much it is, and of what, if a capacity can be given in that.
    pub fn level(self) -> Option<(f64, Unit)> {
        match self {
            Self::Rate(rate) => Some((rate.0, Unit::RequestsPerSecond)),
            Self::Visits(rate) => Some((rate.0, Unit::VisitsPerSecond)),
            Self::Users(count) => Some((count.0.into(), Unit::Users)),
            Self::Speed(times) => Some((times, Unit::Speed)),
            Self::OneOfEach | Self::Connections(_) => None,
        }
    }

    /// Whether requests fall due by the clock, so that the generator can be late with them.
    #[inline]
    pub fn is_paced(self) -> bool {
        !matches!(self, Self::OneOfEach | Self::Connections(_))
    }
}

/// What a level of load means in one workload.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scale {
    pub unit: Unit,
    /// The requests a second that one of the unit makes of a server that answers at once.
    pub requests_per_level: f64,
    /// The mean time between a user's pages, or the mean length of a visit: how long a load takes to settle.
    pub cycle: Span,
    /// If the unit is users, the mean time that a user pauses for each page.
    pub think_time: Option<Span>,
}

impl Scale {
    pub const REQUESTS: Self =
        Self { unit: Unit::RequestsPerSecond, requests_per_level: 1.0, cycle: Span::from_millis(0), think_time: None };
}

impl Display for Load {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&match *self {
            Self::OneOfEach => "one request of each class".to_owned(),
            Self::Rate(rate) => format!("{} requests/s", readable_number(rate.0)),
            Self::Visits(rate) => format!("{} visits/s", readable_number(rate.0)),
            Self::Speed(times) => format!("{}x speed", readable_number(times)),
            Self::Users(Count(1)) => "1 user".to_owned(),
            Self::Users(count) => format!("{} users", readable_number(count.0.into())),
            Self::Connections(Count(1)) => "1 connection".to_owned(),
            Self::Connections(count) => format!("{} connections", readable_number(count.0.into())),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    #[serde(rename = "requests/s")]
    RequestsPerSecond,
    #[serde(rename = "users")]
    Users,
    #[serde(rename = "visits/s")]
    VisitsPerSecond,
    /// Times the recorded traffic, at its busiest minute.
    #[serde(rename = "speed")]
    Speed,
}

impl Display for Unit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::RequestsPerSecond => "requests/s",
            Self::Users => "users",
            Self::Speed => "times your traffic",
            Self::VisitsPerSecond => "visits/s",
        })
    }
}
