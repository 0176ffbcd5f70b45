//! Starts agents on other hosts. A program that the user already trusts (ssh, srun, kubectl or any other) schedules,
//! authenticates and connects, and the agent protocol runs over its standard input and output.

mod exec;
mod install;
mod kubernetes;
pub mod replies;
mod runner;
mod slurm;
mod ssh;
mod subprocess;

use std::fmt::{self, Display};
use std::path::Path;
use std::process::Command;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use corewise_model::results::{CommandError, ErrorCode};
use corewise_model::text::{BadInput, nearest_spelling};
use corewise_model::{refuse, stored_as_text};
use corewise_sys::threads::joined;

use crate::launch::install::Build;
use crate::launch::runner::RemoteRunner;

/// The value of `--on` or `--agent`. It prints as it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launcher {
    text: String,
    kind: LauncherKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum LauncherKind {
    Ssh(ssh::Destination),
    Slurm(slurm::SlurmJob),
    Kubernetes(kubernetes::Pods),
    Exec(exec::Prefix),
}

impl FromStr for Launcher {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        const FORMS: &str = "ssh://HOST, slurm:OPTIONS, k8s:NAMESPACE/POD or exec:PREFIX";
        let kind = match text.trim().split_once(':') {
            Some(("ssh", rest)) => LauncherKind::Ssh(rest.parse()?),
            Some(("slurm", rest)) => LauncherKind::Slurm(rest.parse()?),
            Some(("k8s", rest)) => LauncherKind::Kubernetes(rest.parse()?),
            Some(("exec", rest)) => LauncherKind::Exec(rest.parse()?),
            Some((typed, _)) if let Some(kind) = nearest_spelling(typed, ["ssh", "slurm", "k8s", "exec"]) => {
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

/// One `--on` option: `SPEC` or `TIER=SPEC`.
#[derive(Clone, Debug, PartialEq)]
pub struct ServerLauncher {
    /// None for all the tiers that no other option names.
    pub tier: Option<String>,
    pub launcher: Launcher,
}

impl FromStr for ServerLauncher {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let (tier, spec) = text.split_once('=').filter(|(tier, _)| !tier.contains(':')).unzip();
        Ok(Self { tier: tier.map(|tier| tier.trim().to_owned()), launcher: spec.unwrap_or(text).parse()? })
    }
}

impl Display for ServerLauncher {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.tier.iter().try_for_each(|tier| write!(out, "{tier}="))?;
        self.launcher.fmt(out)
    }
}

stored_as_text!(Launcher, ServerLauncher);

impl Launcher {
    /// An endpoint for each host that it names, with `program` installed and known to run. The error names the host
    /// that failed.
    pub fn open(&self, program: &Path, cancelled: &AtomicBool) -> Result<Vec<AgentEndpoint>, CommandError> {
        let build = Build::of(program)?;
        let runners = match &self.kind {
            LauncherKind::Ssh(destination) => Ok(vec![destination.runner()]),
            LauncherKind::Slurm(job) => job.allocate(cancelled),
            LauncherKind::Kubernetes(pods) => pods.find(cancelled),
            LauncherKind::Exec(prefix) => Ok(vec![prefix.runner()]),
        };
        let endpoints = runners
            .map_err(|cause| format!("{self}: {cause}"))
            .and_then(|runners| open_all(runners, &build, cancelled));
        endpoints.map_err(|message| match cancelled.load(Ordering::Relaxed) {
            true => ErrorCode::Interrupted.with_message("interrupted"),
            false => ErrorCode::HostFailed.with_message(message),
        })
    }
}

/// The error has a line for each host that failed.
fn open_all(runners: Vec<RemoteRunner>, build: &Build, cancelled: &AtomicBool) -> Result<Vec<AgentEndpoint>, String> {
    let open = |runner: RemoteRunner| match build.install(&runner, cancelled) {
        Ok(program) => Ok(AgentEndpoint { name: runner.name.clone(), runner, program }),
        Err(cause) => Err(format!("{}: {cause}", runner.name)),
    };
    let opened: Vec<_> = thread::scope(|scope| {
        let start = |runner| thread::Builder::new().spawn_scoped(scope, move || open(runner));
        let threads: Vec<_> = runners.into_iter().map(start).collect();
        let failed = |error| format!("cannot start a thread: {error}");
        threads.into_iter().map(|thread| joined(thread.map_err(failed)?)).collect()
    });
    let failures: Vec<_> = opened.iter().filter_map(|endpoint| endpoint.as_ref().err().map(String::as_str)).collect();
    if failures.is_empty() { opened.into_iter().collect() } else { Err(failures.join("\n")) }
}

/// Where one agent can be started. Its allocation, if any, is released when the last clone is dropped.
#[derive(Clone, Debug)]
pub struct AgentEndpoint {
    /// Its name in messages and reports.
    pub name: String,
    runner: RemoteRunner,
    /// The path of corewise on that host.
    program: String,
}

impl AgentEndpoint {
    pub fn is_slurm_task(&self) -> bool {
        self.runner.holder.is_some()
    }

    /// The command that runs `corewise agent` there. It can be run again once the previous agent has exited.
    pub fn agent(&self) -> Command {
        self.runner.command(&[&self.program, "agent"])
    }
}
