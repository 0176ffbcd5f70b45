//! The part of a study that says who runs where.

use std::path::Path;

use corewise_host::{Layout, Request, Server, Topology};
use corewise_model::answer::{Problem, ProblemCode};
use corewise_model::placement::Plan;
use corewise_model::refuse;
use corewise_model::text::BadInput;
use corewise_model::units::Count;
use corewise_sys::descriptors;

use super::Study;

pub const PLACEMENT: &str = "placement.";

/// Of the dump under `sysroot`, or else of this host.
pub fn topology(sysroot: Option<&Path>) -> Result<Topology, Problem> {
    match sysroot {
        None => Topology::of_this_host()
            .map_err(|error| ProblemCode::Internal.because(format!("cannot read this host's CPUs: {error}"))),
        Some(root) => Topology::read(root).map_err(|error| {
            BadInput(format!("--sysroot: {error}; name the folder that holds a machine's sys and proc")).into()
        }),
    }
}

impl Study {
    pub fn topology(&self) -> Result<Topology, Problem> {
        if self.sysroot.is_some() && !self.dry_run {
            return Err(BadInput("--sysroot plans for another machine, so it needs --dry-run".to_owned()).into());
        }
        topology(self.sysroot.as_deref())
    }

    /// The core counts that `scale` tries unless it is told others.
    pub fn usual_core_counts(&self) -> Result<Vec<Count>, Problem> {
        let counts = corewise_host::core_counts(&self.topology()?, &self.request(Server::Started)?)?;
        Ok(counts.into_iter().map(|count| Count(count as u32)).collect())
    }

    /// The plan for a stack of this study on so many `cores`, or else on those that its quota or its CPUs come to.
    pub fn plan_on(&self, topology: &Topology, cores: Option<Count>) -> Result<Plan, BadInput> {
        let cores = cores.map(|Count(cores)| cores as usize);
        corewise_host::plan(topology, &Request { cores, ..self.request(Server::Started)? })
    }

    /// The placement keys that make a difference to this study's cores, with the values that do, the default first.
    pub fn placement_choices(&self, topology: &Topology) -> Vec<(String, Vec<String>)> {
        self.request(Server::Started).map_or(Vec::new(), |request| corewise_host::choices(topology, &request))
    }

    pub(super) fn plan(&self, topology: &Topology, server: Server) -> Result<Plan, BadInput> {
        let plan = corewise_host::plan(topology, &self.request(server)?)?;
        let limit = descriptors::hard_limit();
        match self.connections.filter(|_| topology.is_this_host()) {
            Some(Count(wanted)) if wanted as usize > corewise_load::most_connections(limit, plan.loops.len()) => {
                refuse!(
                    "{wanted} connections need more file descriptors than the hard limit of {limit}; raise it (ulimit -Hn)"
                )
            }
            _ => Ok(plan),
        }
    }

    fn request(&self, server: Server) -> Result<Request, BadInput> {
        let number = |Count(count)| count as usize;
        Ok(Request {
            server,
            cores: self.cores.last().copied().map(number),
            quota: self.cpu_quota.last().copied(),
            server_cpus: self.server_cpus.clone(),
            generator_cpus: self.generator_cpus.clone(),
            threads: self.threads.map(number),
            layout: Layout::new(&self.settings_under(PLACEMENT))?,
        })
    }
}
