//! A capacity search that also says how many servers a target load takes.

use corewise_model::measurement::Measurement;
use corewise_model::results::sizing::{Sizing, machines_for};
use corewise_model::results::{CommandResult, ResultDetails};
use corewise_model::slo::Slo;
use corewise_model::trial::{Trial, TrialSpec};
use corewise_model::units::Share;

use crate::{CapacityQuestion, Question};

pub struct SizingQuestion {
    pub search: CapacityQuestion,
    /// In the unit of the capacity.
    pub target_load: f64,
    pub headroom: Share,
}

impl Question for SizingQuestion {
    fn next(&self, history: &[Trial]) -> Vec<TrialSpec> {
        self.search.next(history)
    }

    fn conclude(&self, history: &[Trial]) -> CommandResult {
        let (target_load, headroom, mut result) = (self.target_load, self.headroom, self.search.conclude(history));
        let counts = history.iter().filter_map(Trial::measurement).map(Measurement::server_cpu_count);
        let cpus = counts.max().filter(|&count| count > 0);
        if let Some(ResultDetails::Capacity(found)) = &mut result.details {
            for objective in &mut found.objectives {
                let low = objective.capacity.map(|capacity| capacity.interval.low).filter(|&low| low > 0.0);
                let machines = low.map(|low| machines_for(target_load, low, headroom) as u64);
                objective.sizing = machines.map(|machines| Sizing { target_load, headroom, machines, cpus });
            }
        }
        result
    }

    fn slos(&self, history: &[Trial]) -> Option<Vec<Slo>> {
        self.search.slos(history)
    }
}
