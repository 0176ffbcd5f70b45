//! The messages between the controller and an agent: JSON lines on the agent's standard input and output.
//!
//! The controller sends a [`Greeting`] and then [`AgentCommand`]s. An agent either serves or generates. It replies to
//! each command in order with one [`AgentMessage::Reply`], unless the command says otherwise, and sends a final message
//! at exit.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use corewise_load::{GeneratorOptions, LoopAssignment, Turn};
use corewise_model::deployment::Deployment;
use corewise_model::doubts::Doubt;
use corewise_model::failure::ServerFailure;
use corewise_model::host_settings::AppliedSetting;
use corewise_model::measurement::Measurement;
use corewise_model::results::{CommandError, ErrorCode};
use corewise_model::timeline::LiveReading;
use corewise_model::trial::TrialSpec;
use corewise_stack::ReservedPorts;
use corewise_workload::Workload;
use corewise_workload::sequences::SequencePositions;
use corewise_workload::setup::store::SetupState;
use corewise_workload::site::ServedSite;
use serde::{Deserialize, Serialize};

use crate::query::Query;
use crate::setup::ServerHost;

pub const VERSION: u32 = 7;

/// The number by which agents know a deployment, from one start until it is stopped.
pub type Slot = usize;

#[derive(Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub protocol: u32,
    /// Whether a timeout means that the controller is gone. On one host it only means that the user suspended it.
    pub is_remote: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum AgentCommand {
    /// Carries the controller's clock. The agent sends an [`AgentMessage::Pong`] at once, ahead of any pending reply.
    Ping(Duration),
    Query(Query),
    /// Restores the host settings that a killed agent left behind.
    Restore,
    /// Stops the stacks and drops the targets of all other deployments. Those that are kept are no longer suspended.
    Retain(BTreeSet<Slot>),

    /// Prepares a stack. The reply is a [`ServerResult`] of [`PortReservations`].
    Deploy(Slot, Box<(ServerHost, ServedSite)>),
    /// Starts the stack, given the reserved ports of all hosts. The reply is a [`ServerResult`] of [`StartedStack`].
    Start(Slot, PortReservations),
    /// Suspends the other stacks, and lets this one run. The reply is a [`ServerResult`], which reports a crash.
    Activate(Slot),
    /// Prepares to measure the server in a trial that is not interleaved.
    Watch(Slot, Box<TrialSpec>),
    /// Starts that trial at this time on the agent's clock. The reply comes at [`AgentCommand::Stop`] or
    /// at a crash, and is a [`ServerResult`] of [`ServerMetrics`].
    Go(Duration),
    /// Starts to count the CPU time of these servers, for interleaved trials.
    Count(Vec<Slot>),
    /// Ends that count for one server. The reply is a [`ServerResult`] of [`ServerMetrics`].
    Report(Slot, LoadSummary),

    /// The next Base64 chunk of the file that has this path on the controller. It has no reply.
    File {
        path: String,
        bytes: String,
    },
    SetTarget(Slot, Box<LoadTarget>),
    /// Passes on what another generator has said of the shared set-up. It has no reply, and may come during a turn.
    Setup(Slot, Box<SetupState>),
    /// Prepares to send load in a trial.
    Prepare(Slot, Box<TrialSpec>, Vec<LoopAssignment>, SequencePositions),
    /// Sends the trial's load for one turn, from this time on the agent's clock or at once. The reply comes after the
    /// last response, and is whether any request timed out.
    Send(Slot, Turn, Option<Duration>, SequencePositions),
    /// Ends the trial after its last turn. The reply is a [`Measurement`].
    Finish(Slot),

    /// Ends a server's trial, or abandons a generator's. It has no reply of its own.
    Stop(LoadSummary),
    /// Makes a generator end its turn now, and keep its partial measurement. It has no reply of its own.
    EndEarly,
}

/// What a server's host needs to know of the load that it got.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct LoadSummary {
    pub duration: Duration,
    pub had_failures: bool,
}

impl AgentCommand {
    pub fn has_reply(&self) -> bool {
        !matches!(self, Self::Ping(_) | Self::File { .. } | Self::Setup(..) | Self::Stop(_) | Self::EndEarly)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum AgentMessage {
    Pong {
        sent: Duration,
        theirs: Duration,
    },
    /// A generator's sequence positions. This is not a reply, and can arrive at any time.
    Reached(SequencePositions),
    /// This is not a reply either.
    Update(Update),
    Reply(Result<Box<serde_json::value::RawValue>, CommandError>),
    /// The agent has cleaned up. The error says what it could not restore.
    End(Result<(), CommandError>),
}

/// What an agent says of its own accord during a trial.
#[derive(Debug, Serialize, Deserialize)]
pub enum Update {
    Reading(LiveReading),
    /// The shared set-up has run, or has to run again.
    Setup(Slot, Box<SetupState>),
}

/// A result whose error is the server's fault, not corewise's.
pub type ServerResult<T> = Result<T, ServerFailure>;

pub type PortReservations = BTreeMap<String, ReservedPorts>;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct StartedStack {
    pub addresses: Vec<SocketAddr>,
    /// The Host header, if it is not the first address.
    pub authority: Option<String>,
    /// What a client must trust, as PEM.
    pub certificate: Option<String>,
    pub started: StackMetadata,
}

/// What a stack was started with.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StackMetadata {
    /// The text of each config, by file name.
    pub configs: BTreeMap<String, String>,
    /// The version of each program, by name.
    pub programs: BTreeMap<String, String>,
    /// The id of each container image, by name.
    pub images: BTreeMap<String, String>,
}

/// What a generator sends, and where.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadTarget {
    /// The addresses of each replica's name, of which all that accept are used.
    pub replicas: Vec<Vec<SocketAddr>>,
    pub sources: Vec<IpAddr>,
    pub authority: String,
    /// The name in the server's certificate, if it speaks TLS.
    pub tls_name: Option<String>,
    pub options: GeneratorOptions,
    pub workload: Workload,
    /// The deployment, if corewise does not start its server. What its set-ups have given then lasts for the whole run.
    pub external: Option<Deployment>,
}

/// What one host measured of its part of the server in a trial.
#[derive(Debug, Serialize, Deserialize)]
pub struct ServerMetrics {
    /// Server-side readings only, without requests.
    pub measurement: Measurement,
    pub doubts: Vec<Doubt>,
    pub host_settings: Vec<AppliedSetting>,
}

/// An error that is corewise's own fault, or its host's.
pub fn internal(cause: impl ToString) -> CommandError {
    ErrorCode::Internal.with_message(cause)
}
