//! Capacity searches on one deployment after another, all within the limits that the first has resolved.

use std::borrow::Cow;

use corewise_model::answer::{Answer, Conclusion, Objective, Problem};
use corewise_model::deployment::Deployment;
use corewise_model::doubt::Caveat;
use corewise_model::slo::{Goal, Slo};
use corewise_model::trial::{Purpose, Trial, TrialSpec};
use corewise_model::units::Span;

use crate::{CapacityQuestion, Question, probe};

pub struct Sweep<'a> {
    /// Its budget is for all the searches together, in equal parts.
    pub search: CapacityQuestion,
    pub deployments: &'a [Deployment],
}

/// The search on one deployment, as far as it has come.
pub struct Leg<'a> {
    pub deployment: &'a Deployment,
    pub question: CapacityQuestion,
    /// Its own trials. Those that another question has put between them are left out.
    pub trials: Cow<'a, [Trial]>,
    pub answer: Answer,
}

impl<'a> Sweep<'a> {
    /// The searches that have begun or are due, in order. Only the last can be unfinished, unless a resumed run has
    /// been given more budget. None follows a dead end.
    pub fn legs(&self, history: &'a [Trial]) -> Vec<Leg<'a>> {
        let budget = Span::from_secs(self.search.budget.as_secs_f64() / self.deployments.len() as f64);
        let mut question = CapacityQuestion { budget, ..self.search.clone() };
        let mut legs: Vec<Leg> = Vec::new();
        for deployment in self.deployments {
            let trials = search_on(deployment, history);
            if let Some(before) = legs.last() {
                let Some(slos) = before.question.slos(&before.trials) else { break };
                if trials.is_empty() && (before.next().is_some() || before.dead_end().is_some()) {
                    break;
                }
                question.goals = slos.iter().map(Goal::from).collect();
                let capacity = before.objectives().first().and_then(|first| first.capacity);
                let growth = size(deployment).zip(size(before.deployment)).map_or(1.0, |(now, then)| now / then);
                question.expected = capacity.map(|it| it.interval.level() * growth).filter(|&level| level > 0.0);
            }
            legs.push(Leg { deployment, answer: question.conclude(&trials), question: question.clone(), trials });
        }
        legs
    }

    /// The next trial of a search, or one that is wanted `after` it. None when all have ended, or at a dead end.
    pub fn next(&self, history: &'a [Trial], after: impl Fn(&Leg) -> Option<TrialSpec>) -> Option<TrialSpec> {
        let legs = self.legs(history);
        let open = |leg: &&Leg| leg.dead_end().is_none();
        let spec = legs.iter().take_while(open).find_map(|leg| leg.next().or_else(|| after(leg)))?;
        Some(self.warmed(spec, history))
    }

    /// A deployment that the lab has to start again is cold.
    pub fn warmed(&self, spec: TrialSpec, history: &[Trial]) -> TrialSpec {
        let running = history.last().is_some_and(|last| last.spec.deployment == spec.deployment);
        match spec.purpose {
            Purpose::Probe | Purpose::Saturate => spec,
            _ if running => spec,
            _ => TrialSpec { warmup: spec.warmup.max(self.search.warmup.unwrap_or(Span::from_millis(1000))), ..spec },
        }
    }

    pub fn slos(&self, history: &[Trial]) -> Option<Vec<Slo>> {
        self.search.slos(&search_on(self.deployments.first()?, history))
    }
}

/// Its trials lie together, and so need no copy, unless a resumed run has come back to it.
fn search_on<'a>(deployment: &Deployment, history: &'a [Trial]) -> Cow<'a, [Trial]> {
    use Purpose::*;
    let is_own = |trial: &Trial| {
        trial.spec.deployment == *deployment
            && matches!(trial.spec.purpose, Probe | Saturate | Light | Search | Confirm)
    };
    match Vec::from_iter(history.split(|trial| !is_own(trial)).filter(|run| !run.is_empty()))[..] {
        [together] => together.into(),
        ref apart => apart.concat().into(),
    }
}

fn size(deployment: &Deployment) -> Option<f64> {
    deployment.cpu_quota.map(|quota| quota.cpus()).or(deployment.cores.map(|cores| cores.0.into()))
}

impl Leg<'_> {
    pub fn next(&self) -> Option<TrialSpec> {
        self.question.next(&self.trials).map(|spec| TrialSpec { deployment: self.deployment.clone(), ..spec })
    }

    /// Why the server cannot be measured on this deployment.
    pub fn dead_end(&self) -> Option<Problem> {
        probe::dead_end(&self.trials)
    }

    /// One for each SLO, or none before any trial under a steady load.
    pub fn objectives(&self) -> &[Objective] {
        match &self.answer.conclusion {
            Some(Conclusion::Capacity(found)) => &found.objectives,
            _ => &[],
        }
    }
}

/// The searches' doubts, one of each code, each saying where it holds. `budget` is that of the whole run.
pub fn doubts(legs: &[Leg], budget: Span) -> Vec<Caveat> {
    let all = || legs.iter().flat_map(|leg| leg.answer.doubts.iter().map(move |doubt| (leg.deployment, doubt)));
    let placed = |(deployment, doubt): (&Deployment, &Caveat)| {
        let also = all().filter(|(other, same)| *other != deployment && same.code == doubt.code);
        let also: Vec<_> = also.map(|(other, _)| other.to_string()).collect();
        let also = if also.is_empty() { String::new() } else { format!(" Likewise with {}.", also.join("; ")) };
        let mut letters = doubt.symptom.chars();
        let opening: String = letters.next().iter().flat_map(|first| first.to_lowercase()).collect();
        // An acronym keeps its capital.
        let symptom = match letters.clone().next() {
            _ if deployment.is_the_studys() => doubt.symptom.clone(),
            Some(second) if second.is_uppercase() => format!("With {deployment}, {}{also}", doubt.symptom),
            _ => format!("With {deployment}, {opening}{}{also}", letters.as_str()),
        };
        doubt.clone().with_symptom(symptom).with_budget(|_| budget.0.saturating_mul(4))
    };
    crate::doubts::one_of_each_code(all().map(placed))
}
