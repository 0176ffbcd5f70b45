//! Capacity searches on one deployment after another, all with the SLO limits that the first one resolved.

use std::borrow::Cow;

use corewise_model::deployment::Deployment;
use corewise_model::doubts::Doubt;
use corewise_model::results::{CommandError, CommandResult, ResultDetails, SloCapacity};
use corewise_model::slo::{Slo, SloSpec};
use corewise_model::trial::{Trial, TrialPurpose, TrialSpec};
use corewise_model::units::{Count, Span};

use crate::{CapacityQuestion, Question, probe};

pub struct Sweep<'a> {
    /// The search to run on each deployment. Its budget is divided equally among them.
    pub search: CapacityQuestion,
    pub deployments: &'a [Deployment],
}

/// The search on one deployment, as far as it has come.
pub struct DeploymentSearch<'a> {
    pub deployment: &'a Deployment,
    pub question: CapacityQuestion,
    /// The trials of this search, without those that another question ran in between.
    pub trials: Cow<'a, [Trial]>,
    pub result: CommandResult,
}

impl<'a> Sweep<'a> {
    /// The searches that have begun or are due, in order. Only the last can be unfinished, unless a resumed run was
    /// given more budget. None follows a fatal error.
    pub fn searches(&self, history: &'a [Trial]) -> Vec<DeploymentSearch<'a>> {
        let budget = Span::from_secs(self.search.budget.as_secs_f64() / self.deployments.len() as f64);
        let mut question = CapacityQuestion { budget, ..self.search.clone() };
        let mut searches: Vec<DeploymentSearch> = Vec::new();
        for deployment in self.deployments {
            let trials = search_on(deployment, history);
            if let Some(before) = searches.last() {
                let Some(slos) = before.question.slos(&before.trials) else { break };
                if trials.is_empty() && (before.next().is_some() || before.fatal_error().is_some()) {
                    break;
                }
                question.goals = slos.iter().map(SloSpec::from).collect();
                let capacity = before.objectives().first().and_then(|first| first.capacity);
                let growth = size(deployment).zip(size(before.deployment)).map_or(1.0, |(now, then)| now / then);
                question.expected =
                    capacity.map(|it| it.interval.estimate_or_low() * growth).filter(|&level| level > 0.0);
            }
            let result = question.conclude(&trials);
            searches.push(DeploymentSearch { deployment, question: question.clone(), trials, result });
        }
        searches
    }

    /// The next trial of a search, or one that `after` wants once it has ended. None at the end or on a fatal error.
    pub fn next(
        &self,
        history: &'a [Trial],
        after: impl Fn(&DeploymentSearch) -> Option<TrialSpec>,
    ) -> Option<TrialSpec> {
        let searches = self.searches(history);
        let open = |search: &&DeploymentSearch| search.fatal_error().is_none();
        let spec = searches.iter().take_while(open).find_map(|search| search.next().or_else(|| after(search)))?;
        Some(self.warmed(spec, history))
    }

    /// Lengthens the warm-up of a trial whose deployment has to be started again.
    pub fn warmed(&self, spec: TrialSpec, history: &[Trial]) -> TrialSpec {
        let running = history.last().is_some_and(|last| last.spec.deployment == spec.deployment);
        match spec.purpose {
            TrialPurpose::Probe | TrialPurpose::Saturate => spec,
            _ if running => spec,
            _ => TrialSpec { warmup: spec.warmup.max(self.search.warmup.unwrap_or(Span::from_millis(1000))), ..spec },
        }
    }

    pub fn slos(&self, history: &[Trial]) -> Option<Vec<Slo>> {
        self.search.slos(&search_on(self.deployments.first()?, history))
    }
}

/// The search trials of one deployment. They are contiguous, and so are borrowed, unless a resumed run came back to it.
fn search_on<'a>(deployment: &Deployment, history: &'a [Trial]) -> Cow<'a, [Trial]> {
    use TrialPurpose::*;
    let is_own = |trial: &Trial| {
        trial.spec.deployment == *deployment
            && matches!(trial.spec.purpose, Probe | Saturate | Light | Search | Confirm)
    };
    match Vec::from_iter(history.split(|trial| !is_own(trial)).filter(|run| !run.is_empty()))[..] {
        [together] => together.into(),
        ref apart => apart.concat().into(),
    }
}

pub fn cores(deployment: &Deployment) -> Count {
    deployment.cores.unwrap_or(Count(1))
}

fn size(deployment: &Deployment) -> Option<f64> {
    deployment.cpu_quota.map(|quota| quota.cpus()).or(deployment.cores.map(|cores| cores.0.into()))
}

impl DeploymentSearch<'_> {
    pub fn next(&self) -> Option<TrialSpec> {
        self.question.next(&self.trials).map(|spec| TrialSpec { deployment: self.deployment.clone(), ..spec })
    }

    /// Why the server cannot be measured on this deployment.
    pub fn fatal_error(&self) -> Option<CommandError> {
        probe::fatal_error(&self.trials)
    }

    /// The capacity under each SLO. Empty before any trial under a steady load.
    pub fn objectives(&self) -> &[SloCapacity] {
        match &self.result.details {
            Some(ResultDetails::Capacity(found)) => &found.objectives,
            _ => &[],
        }
    }
}

/// The searches' doubts, one of each code, each saying where it holds. `budget` is that of the whole run.
pub fn doubts(searches: &[DeploymentSearch], budget: Span) -> Vec<Doubt> {
    let all =
        || searches.iter().flat_map(|search| search.result.doubts.iter().map(move |doubt| (search.deployment, doubt)));
    let placed = |(deployment, doubt): (&Deployment, &Doubt)| {
        let also = all().filter(|(other, same)| *other != deployment && same.code == doubt.code);
        let also: Vec<_> = also.map(|(other, _)| other.to_string()).collect();
        let also = if also.is_empty() { String::new() } else { format!(" (and likewise with {})", also.join("; ")) };
        let placed = match deployment.is_default() {
            true => doubt.clone(),
            false => doubt.clone().prefixed(format!("With {deployment}{also}")),
        };
        placed.with_budget(|_| budget.0.saturating_mul(4))
    };
    crate::doubts::one_of_each_code(all().map(placed))
}
