//! A trial: one deployment under one workload at one load for one interval.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::answer::Unit;
use crate::deployment::Deployment;
use crate::doubt::Caveat;
use crate::explain::Controls;
use crate::measurement::Measurement;
use crate::placement::Plan;
use crate::survey::Stage;
use crate::tuning::Applied;
use crate::units::{Count, Rate, Share, Span, readable_number};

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

/// Why a trial was run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// To see that each request class gets an ok answer.
    Probe,
    /// To warm the server and see roughly how much it can do.
    Saturate,
    /// To see latency without queueing.
    Light,
    /// To close in on a capacity.
    Search,
    /// A long trial, for what short ones miss: a recurring stall, a slowly growing queue.
    Confirm,
    /// The user chose this load.
    Given,
    /// To see latency at a set share of the server's CPUs.
    Steady,
    /// To look inside the server.
    Inspect,
    /// To tell which deployments are worth more trials.
    Screen,
    /// One of a pair, next to the same on another deployment.
    Pair,
}

impl Display for Purpose {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&format!("{self:?}").to_lowercase())
    }
}

/// What a question asks a lab to run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrialSpec {
    pub purpose: Purpose,
    pub load: Load,
    /// The same load runs this long first, and the requests due in it are not counted.
    pub warmup: Span,
    pub duration: Span,
    pub seed: u64,
    #[serde(default, skip_serializing_if = "Deployment::is_the_studys")]
    pub deployment: Deployment,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instrument: Option<Instrument>,
    /// Which stretch of its recording a replay plays. In a closed loop the trial ends with that stretch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stretch: Option<usize>,
    /// Which stage of a survey wanted it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    /// The time budget that the run started with. The first probe of `compare` and `tune` records it, since a resumed
    /// run may be given more time but must keep its trial lengths.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub initial_budget: Option<Span>,
    /// The workload's [`Scale::cycle`], in a capacity search whose load is users or visits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub think_cycle: Option<Span>,
}

impl TrialSpec {
    /// Whether it ends with its last answer, as a probe and a block of a replay's warm-up do.
    pub fn ends_when_sent(&self) -> bool {
        self.load == Load::OneOfEach || (self.stretch.is_some() && !self.load.is_paced())
    }

    /// On the study's own deployment, with no instrument.
    pub fn new(purpose: Purpose, load: Load, warmup: Span, duration: Span, seed: u64) -> Self {
        Self {
            purpose,
            load,
            warmup,
            duration,
            seed,
            deployment: Deployment::default(),
            instrument: None,
            stretch: None,
            stage: None,
            initial_budget: None,
            think_cycle: None,
        }
    }
}

/// What looks inside the server. It costs the server something, so such a trial sets no capacity.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Instrument {
    Profiler,
    /// Exact counts of these events.
    Counters(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Measured(Box<Measurement>),
    FailedToStart(Mishap),
    /// The server ended under this load. The lab starts it again for the next trial.
    Crashed(Mishap),
    /// The lab could not see the trial through, for no fault of the server.
    Lost(Mishap),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mishap {
    pub message: String,
    /// The last lines that the program wrote.
    pub output: String,
}

impl Mishap {
    /// One with no program's output to show.
    pub fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), output: String::new() }
    }
}

/// A trial that has been run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub spec: TrialSpec,
    pub outcome: Outcome,
    /// All the time that it cost, with starting the stack and draining it.
    pub took: Span,
    /// What the lab noticed that the measurement cannot show, such as a setting that did not take.
    pub doubts: Vec<Caveat>,
    /// Where everything ran, in the first trial of a deployment and whenever the lab has come back to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<Plan>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_settings: Vec<Applied>,
    /// None for a server that corewise did not start, and in runs that did not record them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub controls: Option<Controls>,
    /// The tiers that the application calls, such as a database or a cache, as the stack's profile declares them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend_tiers: Option<BTreeSet<String>>,
}

/// All the time that these cost.
pub fn took<'a>(trials: impl IntoIterator<Item = &'a Trial>) -> Span {
    Span(trials.into_iter().map(|trial| *trial.took).sum())
}

impl Trial {
    pub fn new(spec: TrialSpec, outcome: Outcome, took: Span) -> Self {
        Self {
            spec,
            outcome,
            took,
            doubts: Vec::new(),
            plan: None,
            host_settings: Vec::new(),
            controls: None,
            backend_tiers: None,
        }
    }

    /// What it took beyond its warm-up and its interval. All of a probe is that, whatever length it was allowed.
    pub fn overhead(&self) -> Span {
        match self.spec.load {
            Load::OneOfEach => self.took,
            _ => Span(self.took.saturating_sub(*self.spec.warmup + *self.spec.duration)),
        }
    }

    /// The server's CPU time, as a share of its CPUs or of its quota.
    pub fn utilisation(&self) -> Option<Share> {
        let measured = self.measurement()?;
        let cpus = measured.server_cpu_count() as f64;
        let allowed = self.spec.deployment.cpu_quota.map_or(cpus, |quota| quota.cpus().min(cpus));
        Some(Share::of(measured.server_cpu()?.0 * cpus, allowed))
    }

    pub fn measurement(&self) -> Option<&Measurement> {
        match &self.outcome {
            Outcome::Measured(measurement) => Some(measurement),
            _ => None,
        }
    }
}
