//! How much load a server can take within each SLO. docs/method/capacity.md gives the method.

mod bounds;
mod doubts;
mod errors;
mod estimate;
mod evidence;
mod lengths;
mod nearby;
mod opening;
mod question;
mod result;
mod search;
mod speed;
mod standing_queue;

use corewise_model::load::LoadUnit;
use corewise_model::results::CommandResult;
use corewise_model::slo::Slo;
use corewise_model::trial::{Trial, TrialSpec};

pub(crate) use self::bounds::unfilled_queue;
pub use self::question::CapacityQuestion;
use crate::{Question, probe};

impl Question for CapacityQuestion {
    fn next(&self, history: &[Trial]) -> Option<TrialSpec> {
        if self.scale.unit == LoadUnit::Speed {
            let (question, history) = speed::in_requests(self, history);
            let spec = question.next(&history)?;
            return Some(TrialSpec { load: speed::as_speed(spec.load, self.scale), ..spec });
        }
        let plan = || opening::next(self, history).or_else(|| search::next(self, history));
        probe::fatal_error(history).is_none().then(plan).flatten()
    }

    fn conclude(&self, history: &[Trial]) -> CommandResult {
        if self.scale.unit == LoadUnit::Speed {
            let (question, history) = speed::in_requests(self, history);
            return speed::result_in_speeds(self, question.conclude(&history));
        }
        result::build(self, history)
    }

    fn slos(&self, history: &[Trial]) -> Option<Vec<Slo>> {
        opening::slos(self, history)
    }
}
