//! What the lab and an agent say to each other: one JSON value a line, on the agent's standard input and output.
//!
//! The lab sends a [`Greeting`] and then one [`Order`] at a time. The agent answers each with a [`Report`], and sends a
//! last one when it ends.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Write};
use std::net::SocketAddr;
use std::path::PathBuf;

use corewise_host::Watch;
use corewise_load::Options;
use corewise_model::answer::Problem;
use corewise_model::placement::Plan;
use corewise_model::text::BadInput;
use corewise_model::trial::{Trial, TrialSpec};
use corewise_stack::Description;
use corewise_tuning::Wanted;
use corewise_workload::Workload;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 2;

#[derive(Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub protocol: u32,
    /// A folder for the stack's files. Whichever side ends last has nothing left to remove.
    pub scratch: PathBuf,
    /// The agent then holds the host's lock all its life, and begins by restoring what a killed one has left.
    #[serde(default)]
    pub tunes_host: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Order {
    /// What replaces the deployment of the last order.
    pub setup: Option<Setup>,
    pub spec: TrialSpec,
}

/// What all the trials of a deployment share.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub server: Server,
    pub watched: Option<Watched>,
    pub workload: Workload,
    pub plan: Plan,
    pub options: Options,
    /// None without `--tune-host`.
    pub host: Option<Wanted>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Server {
    /// It runs already.
    Url {
        /// The addresses of each replica's name, of which the first that accepts is used.
        replicas: Vec<Vec<SocketAddr>>,
        authority: String,
        /// The name in its certificate, if it speaks TLS.
        tls_name: Option<String>,
    },
    Stack(Box<Description>),
}

/// The server's processes, where the user names them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Watched {
    Process(i32),
    Cgroup(PathBuf),
}

impl Watched {
    pub fn watch(&self) -> Result<Watch, BadInput> {
        match self {
            Self::Process(pid) => Watch::processes("server", &[*pid]),
            Self::Cgroup(path) => Watch::cgroup("server", path),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// With what the stack was started with, if that was for this trial.
    Trial(Box<Result<Trial, Problem>>, Option<Started>),
    /// The agent has cleaned up. With a problem, that is what ended it, or what it could not restore.
    End(Result<(), Problem>),
}

/// What a stack was started with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Started {
    /// File names to their text.
    pub configs: BTreeMap<String, String>,
    /// Programs to their versions.
    pub programs: BTreeMap<String, String>,
}

pub fn send(output: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    output.write_all(&[serde_json::to_vec(message)?, vec![b'\n']].concat())?;
    output.flush()
}

/// The next message, or `None` when the other side has gone.
pub fn receive<T: DeserializeOwned>(input: &mut impl BufRead) -> io::Result<Option<T>> {
    let mut line = String::new();
    input.read_line(&mut line)?;
    Ok(line.ends_with('\n').then(|| serde_json::from_str(&line)).transpose()?)
}
