//! The part of a study that says who runs where.

use corewise_host::Topology;
use corewise_model::answer::{Problem, ProblemCode};
use corewise_model::placement::Plan;
use corewise_model::refuse;
use corewise_model::text::BadInput;
use corewise_model::units::Count;
use corewise_sys::descriptors;

use super::Study;

pub const PLACEMENT: &str = "placement.";

impl Study {
    pub fn topology(&self) -> Result<Topology, Problem> {
        Topology::of_this_host()
            .map_err(|error| ProblemCode::Internal.because(format!("cannot read this host's CPUs: {error}")))
    }

    /// The core counts that `scale` tries unless it is told others.
    pub fn usual_core_counts(&self) -> Result<Vec<Count>, Problem> {
        Ok(vec![Count(1), Count(2)])
    }

    pub(super) fn plan(&self, topology: &Topology, server: corewise_host::Server) -> Result<Plan, BadInput> {
        let number = |count: Option<Count>| count.map(|Count(count)| count as usize);
        let (server_cpus, generator_cpus) = (self.server_cpus.clone(), self.generator_cpus.clone());
        let (cores, threads) = (number(self.cores.last().copied()), number(self.threads));
        let plan = corewise_host::plan(
            topology,
            &corewise_host::Request { server, cores, server_cpus, generator_cpus, threads },
        )?;
        let limit = descriptors::hard_limit();
        match number(self.connections) {
            Some(wanted) if wanted > corewise_load::most_connections(limit, plan.loops.len()) => refuse!(
                "{wanted} connections need more file descriptors than the hard limit of {limit}; raise it (ulimit -Hn)"
            ),
            _ => Ok(plan),
        }
    }
}
