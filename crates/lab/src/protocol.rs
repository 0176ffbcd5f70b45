//! What the lab and an agent say to each other: one JSON value a line, on the agent's standard input and output.
//!
//! The lab sends a [`Greeting`] and then [`Order`]s. An agent either serves or generates. It answers each order, in
//! turn, with one [`Report::Reply`] unless the order says otherwise, and sends a last report when it ends.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use corewise_load::{Loop, Options};
use corewise_model::answer::Problem;
use corewise_model::doubts::Doubt;
use corewise_model::measurement::Measurement;
use corewise_model::trial::{Mishap, TrialSpec};
use corewise_model::tuning::Applied;
use corewise_stack::Berth;
use corewise_workload::Workload;
use corewise_workload::site::Served;
use corewise_workload::turns::Positions;
use serde::{Deserialize, Serialize};

use crate::query::Query;
use crate::setup::Station;

pub const VERSION: u32 = 4;

#[derive(Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub protocol: u32,
    /// Whether silence means that the lab is gone. On one host it only means that the user has suspended it.
    #[serde(default)]
    pub is_remote: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// With the lab's clock. It is answered at once, out of turn, by a [`Report::Pong`].
    Ping(Duration),
    Ask(Box<Query>),
    /// Puts back the host settings that a killed agent has left.
    Restore,

    /// Ends the stack, and makes ready for another if there is one. The reply is an [`Attempt`] at [`Berths`].
    Deploy(Option<Box<(Station, Served)>>),
    /// With those of all hosts. The reply is an [`Attempt`] at [`Listening`].
    Start(Berths),
    /// Makes ready to watch the server in a trial.
    Watch(Box<TrialSpec>),

    /// More of the file that has this path on the lab's host, in Base64. It has no reply.
    File {
        path: String,
        bytes: String,
    },
    Aim(Box<Aim>),
    /// Makes ready to send load in a trial.
    Prepare(Box<TrialSpec>, Vec<Loop>, Positions),

    /// The trial begins when the agent's clock says this. A generator replies when it is done, with a [`Measurement`].
    /// A server replies at [`Order::Stop`] or at a crash, with an [`Attempt`] at a [`Sight`].
    Go(Duration),
    /// Ends the trial, if there is one. It has no reply of its own.
    Stop {
        had_failures: bool,
    },
    /// Has a generator end its load now, and reply with what it has measured. It has no reply of its own.
    EndEarly,
}

impl Order {
    pub fn has_reply(&self) -> bool {
        !matches!(self, Self::Ping(_) | Self::File { .. } | Self::Stop { .. } | Self::EndEarly)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Pong {
        sent: Duration,
        theirs: Duration,
    },
    /// How far a generator has come through the values that are taken in turn. It is no reply, and comes at any time.
    Reached(Positions),
    Reply(Result<serde_json::Value, Problem>),
    /// The agent has cleaned up. A problem is what it could not restore.
    End(Result<(), Problem>),
}

/// What may go wrong through no fault of corewise's.
pub type Attempt<T> = Result<T, Mishap>;

pub type Berths = BTreeMap<String, Berth>;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Listening {
    pub addresses: Vec<SocketAddr>,
    /// What a client must trust, as PEM.
    pub certificate: Option<String>,
    pub started: Started,
}

/// What a stack was started with.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Started {
    /// File names to their text.
    pub configs: BTreeMap<String, String>,
    /// Programs to their versions.
    pub programs: BTreeMap<String, String>,
}

/// What a generator sends, and where.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Aim {
    /// The addresses of each replica's name, of which all that accept are used.
    pub replicas: Vec<Vec<SocketAddr>>,
    pub sources: Vec<IpAddr>,
    pub authority: String,
    /// The name in the server's certificate, if it speaks TLS.
    pub tls_name: Option<String>,
    pub options: Options,
    pub workload: Workload,
}

/// One host's view of its part of the server in a trial.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sight {
    /// It has no requests.
    pub measurement: Measurement,
    pub doubts: Vec<Doubt>,
    pub host_settings: Vec<Applied>,
}
