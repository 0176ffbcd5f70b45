//! How hard a server is driven, and in which unit.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::units::{Count, Rate, Span, counted, readable_number};

/// How hard the server is driven.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Load {
    /// One request of each class, one after the other. The trial ends with the last response.
    OneOfEach,
    /// An open loop: this many requests per second are scheduled, whatever the server does.
    Rate(Rate),
    /// A closed loop: each connection sends its next request as soon as it has a response. In a workload of visits,
    /// this many users with no think time.
    Connections(Count),
    /// Virtual users, who pause between pages and begin another visit when one ends.
    Users(Count),
    /// This many visits begin per second, whatever the server does. Within a visit, each page waits for the last.
    Visits(Rate),
    /// In a replay, requests are scheduled at their recorded times, this many times faster. In other commands they are
    /// drawn from the whole recording, at this multiple of the rate of its busiest minute.
    Speed(f64),
}

impl Load {
    /// The load as a number and a unit. None for the kinds of load that a capacity cannot be given in.
    pub fn level(self) -> Option<(f64, LoadUnit)> {
        match self {
            Self::Rate(rate) => Some((rate.0, LoadUnit::RequestsPerSecond)),
            Self::Visits(rate) => Some((rate.0, LoadUnit::VisitsPerSecond)),
            Self::Users(count) => Some((count.0.into(), LoadUnit::Users)),
            Self::Speed(times) => Some((times, LoadUnit::Speed)),
            Self::OneOfEach | Self::Connections(_) => None,
        }
    }

    /// Whether requests are scheduled by the clock, so that the generator can be late with them.
    #[inline]
    pub fn is_paced(self) -> bool {
        !matches!(self, Self::OneOfEach | Self::Connections(_))
    }

    /// Whether it is a fixed number of clients, each of which waits for its response.
    pub fn is_closed(self) -> bool {
        matches!(self, Self::Connections(_) | Self::Users(_))
    }
}

/// How a workload's unit of load relates to requests and to time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LoadScale {
    pub unit: LoadUnit,
    /// The requests per second that a load of 1 sends to a server that responds instantly.
    pub requests_per_level: f64,
    /// The mean time between a user's pages, or the mean length of a visit: how long a load takes to settle.
    pub think_cycle: Span,
    /// If the unit is users, the mean time that a user pauses for each page.
    pub think_time: Option<Span>,
    /// How long each response is held open. The number of open streams takes that long to follow the load.
    pub hold: Option<Span>,
}

impl LoadScale {
    pub const REQUESTS: Self = Self {
        unit: LoadUnit::RequestsPerSecond,
        requests_per_level: 1.0,
        think_cycle: Span::from_millis(0),
        think_time: None,
        hold: None,
    };
}

impl Display for Load {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&match *self {
            Self::OneOfEach => "one request of each class".to_owned(),
            Self::Rate(rate) => counted(rate.0, "request") + "/s",
            Self::Visits(rate) => counted(rate.0, "visit") + "/s",
            Self::Speed(times) => format!("{}x speed", readable_number(times)),
            Self::Users(count) => counted(count.0.into(), "user"),
            Self::Connections(count) => counted(count.0.into(), "connection"),
        })
    }
}

/// The unit of a load or a capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum LoadUnit {
    #[serde(rename = "requests/s")]
    RequestsPerSecond,
    #[serde(rename = "users")]
    Users,
    #[serde(rename = "visits/s")]
    VisitsPerSecond,
    /// A multiple of the recorded traffic in its busiest minute.
    #[serde(rename = "speed")]
    Speed,
}

impl Display for LoadUnit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::RequestsPerSecond => "requests/s",
            Self::Users => "users",
            Self::Speed => "times your traffic",
            Self::VisitsPerSecond => "visits/s",
        })
    }
}
