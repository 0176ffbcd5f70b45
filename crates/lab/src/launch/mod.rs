//! The ways to start an agent on another host. A program that the user already trusts places, authenticates and
//! connects, and the agent's protocol goes over that program's standard input and output.

mod exec;
mod install;
mod kubernetes;
pub mod replies;
mod slurm;
mod ssh;
mod talk;
mod way;

use std::fmt::{self, Display};
use std::path::Path;
use std::process::Command;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use corewise_model::answer::{Problem, ProblemCode};
use corewise_model::text::{BadInput, nearest};
use corewise_model::{refuse, stored_as_text};
use corewise_sys::threads::joined;

use crate::launch::install::Build;
use crate::launch::way::Way;

/// What `--on` or `--agent` says. It prints as it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launcher {
    text: String,
    kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Kind {
    Ssh(ssh::Destination),
    Slurm(slurm::Job),
    Kubernetes(kubernetes::Pods),
    Exec(exec::Prefix),
}

impl FromStr for Launcher {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        const FORMS: &str = "ssh://HOST, slurm:OPTIONS, k8s:NAMESPACE/POD or exec:PREFIX";
        let kind = match text.trim().split_once(':') {
            Some(("ssh", rest)) => Kind::Ssh(rest.parse()?),
            Some(("slurm", rest)) => Kind::Slurm(rest.parse()?),
            Some(("k8s", rest)) => Kind::Kubernetes(rest.parse()?),
            Some(("exec", rest)) => Kind::Exec(rest.parse()?),
            Some((typed, _)) if let Some(kind) = nearest(typed, ["ssh", "slurm", "k8s", "exec"]) => {
                return refuse!("unknown launcher '{typed}'; did you mean '{kind}'?");
            }
            _ => return refuse!("'{text}' does not say how to reach a host; write {FORMS}"),
        };
        Ok(Self { text: text.to_owned(), kind })
    }
}

impl Display for Launcher {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&self.text)
    }
}

stored_as_text!(Launcher);

impl Launcher {
    /// Each place that it names, with `program` there and known to run. The error names the host that cannot run it.
    pub fn open(&self, program: &Path, cancelled: &AtomicBool) -> Result<Vec<Door>, Problem> {
        let build = Build::of(program)?;
        let ways = match &self.kind {
            Kind::Ssh(destination) => Ok(vec![destination.way()]),
            Kind::Slurm(job) => job.allocate(cancelled),
            Kind::Kubernetes(pods) => pods.find(cancelled),
            Kind::Exec(prefix) => Ok(vec![prefix.way()]),
        };
        let doors = ways.map_err(|cause| format!("{self}: {cause}")).and_then(|ways| open_all(ways, &build, cancelled));
        doors.map_err(|message| match cancelled.load(Ordering::Relaxed) {
            true => ProblemCode::Interrupted.because("interrupted"),
            false => ProblemCode::HostFailed.because(message),
        })
    }
}

/// The error has a line for each host that failed.
fn open_all(ways: Vec<Way>, build: &Build, cancelled: &AtomicBool) -> Result<Vec<Door>, String> {
    let open = |way: Way| match build.install(&way, cancelled) {
        Ok(program) => Ok(Door { name: way.name.clone(), way, program }),
        Err(cause) => Err(format!("{}: {cause}", way.name)),
    };
    let opened: Vec<_> = thread::scope(|scope| {
        let start = |way| thread::Builder::new().spawn_scoped(scope, move || open(way));
        let threads: Vec<_> = ways.into_iter().map(start).collect();
        threads
            .into_iter()
            .map(|thread| joined(thread.map_err(|error| format!("cannot start a thread: {error}"))?))
            .collect()
    });
    let failures: Vec<_> = opened.iter().filter_map(|door| door.as_ref().err().map(String::as_str)).collect();
    if failures.is_empty() { opened.into_iter().collect() } else { Err(failures.join("\n")) }
}

/// The way to one agent. What was allocated for it is given back when the last clone is dropped.
#[derive(Clone, Debug)]
pub struct Door {
    /// What the user knows it by.
    pub name: String,
    way: Way,
    /// Its path over there.
    program: String,
}

impl Door {
    pub fn is_slurm_task(&self) -> bool {
        self.way.holder.is_some()
    }

    /// Runs `corewise agent` there. It can be run again once the last has ended.
    pub fn agent(&self) -> Command {
        self.way.command(&[&self.program, "agent"])
    }
}
