//! A trial: one deployment under one workload at one load for one interval.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::controls::ServerControls;
use crate::deployment::Deployment;
use crate::doubts::Doubt;
use crate::failure::ServerFailure;
use crate::flow::FlowSpec;
use crate::host_settings::AppliedSetting;
use crate::load::Load;
use crate::load_profile::LoadProfile;
use crate::measurement::Measurement;
use crate::placement::PlacementPlan;
use crate::units::{Share, Span};

/// Why a trial was run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TrialPurpose {
    /// To check that each request class gets an ok response.
    Probe,
    /// To run the set-up that all users share. A generator does that within another trial, so none is stored.
    Setup,
    /// To warm the server until its speed has settled.
    WarmUp,
    /// To see the server's highest throughput.
    Saturate,
    /// To see latency without queueing.
    Light,
    /// To narrow down a capacity.
    Search,
    /// To see one deployment at its capacity without interruption.
    Confirm,
    /// The user chose this load.
    Given,
    /// To see latency well under the capacity.
    Steady,
    /// To profile the server, read its hardware counters, or see what each request class costs.
    Inspect,
    /// To tell which deployments are worth more trials.
    Screen,
    /// To compare a deployment with another in the same round.
    Pair,
}

impl Display for TrialPurpose {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&if *self == Self::WarmUp { "warm-up".to_owned() } else { format!("{self:?}").to_lowercase() })
    }
}

/// A stage of a survey, named after the command that does the same on its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum SurveyStage {
    Capacity,
    Scale,
    Explain,
    Tune,
}

impl SurveyStage {
    /// In the order that they run.
    pub const ALL: [Self; 4] = [Self::Capacity, Self::Scale, Self::Explain, Self::Tune];

    pub fn title(self) -> &'static str {
        match self {
            Self::Capacity => "Find the capacity",
            Self::Scale => "Sweep the cores",
            Self::Explain => "Find the bottleneck",
            Self::Tune => "Tune",
        }
    }
}

impl Display for SurveyStage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(match self {
            Self::Capacity => "the search",
            Self::Scale => "the sweep",
            Self::Explain => "the profile",
            Self::Tune => "the tuning",
        })
    }
}

/// A phase of tuning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TunePhase {
    /// To choose a deployment.
    Screen,
    /// To see what each of its settings contributes.
    Effects,
    /// To test it against the baseline.
    Confirm,
}

/// What a question asks a lab to run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrialSpec {
    pub purpose: TrialPurpose,
    pub load: Load,
    /// How long the same load runs first. The requests that are scheduled in that time are not counted.
    pub warmup: Span,
    pub duration: Span,
    pub seed: u64,
    #[serde(default, skip_serializing_if = "Deployment::is_default")]
    pub deployment: Deployment,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instrument: Option<Instrument>,
    /// Which segment of its recording a replay sends. In a closed loop the trial ends with that segment.
    #[serde(rename = "stretch", default, skip_serializing_if = "Option::is_none")]
    pub segment: Option<usize>,
    /// The stage of a survey that asked for the trial.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<SurveyStage>,
    /// The phase of tuning that asked for the trial.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<TunePhase>,
    /// Present in the probes that begin a replicate: one start of some deployments, which are then measured together. It
    /// is how long they are to be measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicate: Option<Span>,
    /// The workload's [`LoadScale::requests_per_level`](crate::load::LoadScale), unless its unit is requests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requests_per_level: Option<f64>,
    /// Present if the trial continues the deployment's last one: its users, cookies and connections are kept, and its
    /// flow is recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flow: Option<FlowSpec>,
    /// The trials of one round are run together, and have the same number here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub round: Option<usize>,
    /// If the round's trials are interleaved, how long each sends its load before the next has its turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<Span>,
    /// Whether a server that is running is stopped and started again first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restart: bool,
    /// Whether this probe is of a deployment that has already been measured. It then needs only a response, since an SLO
    /// may allow some failures.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_repeat: bool,
    /// The stages of the load, if it has any. `load` is then their peak.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<LoadProfile>,
    /// Whether the figures of each second are reported as it runs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_timeline: bool,
    /// Present if the trial is a step of the experiment that finds the CPU cost of each request class.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mix: Option<Mix>,
    /// Whether this probe sends every request or visit, and keeps each exchange.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_transcript: bool,
}

impl TrialSpec {
    /// Whether the trial ends with its last response, as a probe and a block of a replay's warm-up do.
    pub fn ends_when_sent(&self) -> bool {
        self.load == Load::OneOfEach || (self.segment.is_some() && !self.load.is_paced())
    }

    /// On the study's own deployment, with no instrument.
    pub fn new(purpose: TrialPurpose, load: Load, warmup: Span, duration: Span, seed: u64) -> Self {
        Self {
            purpose,
            load,
            warmup,
            duration,
            seed,
            deployment: Deployment::default(),
            instrument: None,
            segment: None,
            stage: None,
            phase: None,
            replicate: None,
            requests_per_level: None,
            flow: None,
            round: None,
            turn: None,
            restart: false,
            is_repeat: false,
            profile: None,
            has_timeline: false,
            has_transcript: false,
            mix: None,
        }
    }
}

/// The mix of request classes in a trial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mix {
    /// The workload's own, with each class's share of its requests. A short trial has more of a visit's first pages.
    Whole(BTreeMap<String, Share>),
    /// This class, with only the other requests that it needs.
    Mostly(String),
}

/// A tool that is attached to the server. It slows the server, so a trial with one never sets a capacity.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Instrument {
    Profiler,
    /// Hardware counters for these events.
    Counters(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TrialOutcome {
    Measured(Box<Measurement>),
    FailedToStart(ServerFailure),
    /// The server ended under this load. The lab starts it again for the next trial.
    Crashed(ServerFailure),
    /// The lab could not finish the trial, through no fault of the server.
    Lost(ServerFailure),
}

/// A trial that has been run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub spec: TrialSpec,
    pub outcome: TrialOutcome,
    /// The trial's whole wall-clock time, including starting the stack and waiting for the last responses. The trials of
    /// a round share its time, so that these add up to the time of the run.
    pub took: Span,
    /// The part of that time in which new visitors ran their set-ups, and were fast-forwarded; see [`FlowSpec::fast_forward`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fast_forward: Option<Span>,
    /// What the lab noticed that the measurement cannot show, such as a setting that did not take.
    pub doubts: Vec<Doubt>,
    /// Where everything ran. It is set in the first trial after each start of the deployment, and in no other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<PlacementPlan>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_settings: Vec<AppliedSetting>,
    /// None for a server that corewise did not start, and in runs that did not record them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub controls: Option<ServerControls>,
    /// The tiers that the application calls, such as a database or a cache, as the stack's profile declares them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend_tiers: Option<BTreeSet<String>>,
}

/// The wall-clock time of all these trials.
pub fn total_time<'a>(trials: impl IntoIterator<Item = &'a Trial>) -> Span {
    Span(trials.into_iter().map(|trial| *trial.took).sum())
}

impl Trial {
    pub fn new(spec: TrialSpec, outcome: TrialOutcome, took: Span) -> Self {
        Self {
            spec,
            outcome,
            took,
            fast_forward: None,
            doubts: Vec::new(),
            plan: None,
            host_settings: Vec::new(),
            controls: None,
            backend_tiers: None,
        }
    }

    /// The server's CPU time, as a share of its CPUs or of its quota.
    pub fn utilisation(&self) -> Option<Share> {
        let measured = self.measurement()?;
        let cpus = measured.server_cpu_count() as f64;
        let allowed = self.spec.deployment.cpu_quota.map_or(cpus, |quota| quota.cpus().min(cpus));
        Some(Share::of(measured.server_cpu()?.0 * cpus, allowed))
    }

    /// Whether the server used nearly all the CPU time that it could.
    pub fn is_server_full(&self) -> bool {
        self.utilisation().is_some_and(|busy| busy > Share::SATURATED)
    }

    pub fn measurement(&self) -> Option<&Measurement> {
        match &self.outcome {
            TrialOutcome::Measured(measurement) => Some(measurement),
            _ => None,
        }
    }
}
