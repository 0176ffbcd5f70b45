//! Finds a server's bottleneck: its capacity on few and on many cores, and a profile at saturation on each.

pub(crate) mod endpoints;
pub(crate) mod functions;
pub(crate) mod inspection;
mod queries;
pub(crate) mod restart;
mod result;

use std::collections::BTreeMap;

use corewise_model::deployment::Deployment;
use corewise_model::load::Load;
use corewise_model::results::{Capacity, CommandResult};
use corewise_model::slo::Slo;
use corewise_model::trial::{Trial, TrialPurpose, TrialSpec};
use corewise_model::units::Share;

pub use self::result::of_run;
use crate::capacity::found::Found;
use crate::doubts::one_of_each_code;
use crate::driver::replicate::trials_of;
use crate::driver::{Driver, Focus};
use crate::{CapacityQuestion, Question, capacity, probe, scale};

/// The share of the time budget for the capacity searches, and their share if the capacities are known already and only the
/// load to inspect at has to be found.
pub(crate) const SEARCH_SHARE: (f64, f64) = (0.6, 0.25);
/// The share of a deployment's time for finding the cost of each request class, where that can be done.
const ENDPOINT_SHARE: f64 = 0.25;

pub struct ExplainQuestion {
    /// The capacity search to run on each deployment. Its budget covers the whole question.
    pub search: CapacityQuestion,
    /// The deployment on few cores and on many, or only one of them.
    pub deployments: Vec<Deployment>,
    /// The hardware events to count, one list for each trial.
    pub passes: Vec<Vec<String>>,
    /// Each class's share of the workload's requests. Empty if its mix cannot be varied.
    pub class_shares: BTreeMap<String, Share>,
    /// The capacities that a survey has found. None if they are to be found here.
    pub known: Option<Vec<(Deployment, Option<Capacity>)>>,
}

impl Question for ExplainQuestion {
    fn next(&self, history: &[Trial]) -> Vec<TrialSpec> {
        let (all, budget) = (Vec::from_iter(history), self.search.budget.as_secs_f64() / self.deployments.len() as f64);
        let share = if self.known.is_some() { SEARCH_SHARE.1 } else { SEARCH_SHARE.0 };
        let round = |deployment: &Deployment| {
            let own = trials_of(&all, deployment);
            let varies_mix = self.class_shares.len() > 1 && self.deployments.last() == Some(deployment);
            let for_endpoints = if varies_mix { ENDPOINT_SHARE * budget } else { 0.0 };
            let (budget, searched) =
                (budget - for_endpoints, own.iter().copied().filter(|it| it.spec.purpose != TrialPurpose::Inspect));
            let driver = Driver {
                history: searched.collect(),
                budget: share * budget,
                ..Driver::new(&self.search, Focus::Capacity, history)
            };
            let step = || {
                let load = inspection::saturating_load(&driver).filter(|_| varies_mix && endpoints::can_measure(&own));
                let Some(Load::Connections(connections)) = load else { return None };
                endpoints::next(
                    deployment,
                    &self.class_shares,
                    &own,
                    connections,
                    for_endpoints,
                    self.search.seed.wrapping_add(history.len() as u64),
                )
            };
            let search = Some(capacity::next(&driver, deployment)).filter(|round| !round.is_empty());
            let inspect = || inspection::next(&driver, &self.passes, (1.0 - share) * budget, history);
            search.or_else(|| Some(vec![step().or_else(inspect)?]))
        };
        self.deployments.iter().filter(|_| probe::fatal_error(history).is_none()).find_map(round).unwrap_or_default()
    }

    fn conclude(&self, history: &[Trial]) -> CommandResult {
        let (all, slo) = (Vec::from_iter(history), self.slos(history).and_then(|slos| slos.into_iter().next()));
        let tried = self.deployments.iter().filter(|it| history.iter().any(|trial| trial.spec.deployment == **it));
        let found: Vec<_> =
            tried.filter_map(|it| Some((it, Found::warm(&trials_of(&all, it), slo.as_ref()?, &self.search)))).collect();
        let capacity =
            |deployment: &Deployment| match self.known.iter().flatten().find(|(known, _)| known == deployment) {
                Some((_, capacity)) => *capacity,
                None => found.iter().find(|(it, _)| *it == deployment)?.1.capacity,
            };
        let details = result::of_trials(history, None, capacity, slo.clone());
        // If no load meets the SLO, that is something to explain and not an error.
        let unexplained = || found.last().and_then(|(_, found)| found.error()).unwrap_or_else(capacity::too_early);
        let error = probe::fatal_error(history).or_else(|| details.is_none().then(unexplained));
        let inspections = history.iter().rev().filter(|trial| trial.spec.instrument.is_some());
        let doubts = scale::doubts(found.iter().map(|(it, found)| (*it, found)), &all)
            .into_iter()
            .chain(inspections.flat_map(inspection::doubts));
        CommandResult::new(details, one_of_each_code(doubts.filter(result::affects_findings)), error)
    }

    fn slos(&self, history: &[Trial]) -> Option<Vec<Slo>> {
        self.search.resolve(history)
    }
}
