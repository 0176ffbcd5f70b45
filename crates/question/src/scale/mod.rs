//! What more cores buy. docs/scale.md gives the method.

mod bend;
mod dies;
pub mod law;
mod steady;
pub(crate) mod sweep;

use corewise_model::answer::{Answer, Conclusion, Interval};
use corewise_model::deployment::Deployment;
use corewise_model::placement::Plan;
use corewise_model::scale::{Curve, Die, Point, ScaleConclusion, Step, varies_quota};
use corewise_model::slo::Slo;
use corewise_model::trial::{Trial, TrialSpec, took};
use corewise_model::units::{Count, Share, Span};

use self::sweep::{Leg, Sweep};
use crate::{CapacityQuestion, Question};

/// Of the budget, for the trials at an equal utilisation.
const STEADY_SHARE: f64 = 0.1;

pub struct ScaleQuestion {
    /// Its budget is for the whole question.
    pub search: CapacityQuestion,
    /// From the smallest to the largest. Each names its cores. One that also names CPUs is a further die of the size
    /// before it, and the two are averaged.
    pub deployments: Vec<Deployment>,
    /// The cores of one die, to count in dies.
    pub die: Option<Count>,
}

impl Question for ScaleQuestion {
    fn next(&self, history: &[Trial]) -> Option<TrialSpec> {
        let sizes = self.deployments.iter().filter(|deployment| !is_further_die(deployment)).count();
        let seconds = STEADY_SHARE * self.search.budget.as_secs_f64() / sizes as f64;
        self.sweep()
            .next(history, |leg| steady::next(leg, history, seconds).filter(|_| !is_further_die(leg.deployment)))
    }

    fn conclude(&self, history: &[Trial]) -> Answer {
        let mut legs = self.sweep().legs(history);
        legs.retain(|leg| !leg.trials.is_empty());
        let slos = self.slos(history).filter(|_| legs.iter().any(|leg| !leg.objectives().is_empty()));
        let objectives: Vec<_> =
            slos.iter().flatten().enumerate().map(|(index, slo)| self.curve(slo, index, &legs)).collect();
        // That a small server meets no objective is part of the answer, so long as a larger one does.
        let unanswered = objectives.iter().all(|curve| curve.points.iter().all(|point| point.capacity.is_none()));
        let last_word = || legs.last().filter(|_| unanswered).and_then(|leg| leg.answer.error.clone());
        let problem = legs.iter().find_map(Leg::dead_end).or_else(last_word);
        let steady = legs.iter().filter_map(|leg| steady::found(self.name(leg.deployment), leg.deployment, history));
        let conclusion = objectives.first().map(|first| first.points.clone()).map(|points| {
            Conclusion::Scale(Box::new(ScaleConclusion {
                points,
                objectives,
                per: if self.die.is_some() { Step::Die } else { Step::Core },
                steady: steady.collect(),
                trials: history.len(),
                took: took(history),
            }))
        });
        Answer::new(conclusion, sweep::doubts(&legs, self.search.budget), problem)
    }

    fn slos(&self, history: &[Trial]) -> Option<Vec<Slo>> {
        self.sweep().slos(history)
    }
}

impl ScaleQuestion {
    fn sweep(&self) -> Sweep<'_> {
        let budget = Span::from_secs((1.0 - STEADY_SHARE) * self.search.budget.as_secs_f64());
        Sweep { search: CapacityQuestion { budget, ..self.search.clone() }, deployments: &self.deployments }
    }

    fn curve(&self, slo: &Slo, index: usize, legs: &[Leg]) -> Curve {
        let sizes = || legs.chunk_by(|_, next| is_further_die(next.deployment)).filter_map(<[_]>::split_first);
        let mut points: Vec<_> = sizes().map(|(first, further)| self.point(first, further, index)).collect();
        // "At least 0" is what a search knows before it has begun.
        let known = |point: &Point| point.capacity.map(|capacity| capacity.interval);
        if let Some((base, base_size)) = points.first().and_then(|first| Some((known(first)?, first.size))) {
            for point in &mut points {
                let ideal = point.size / base_size;
                let measured = known(point).and_then(|capacity| capacity.over(base));
                point.speedup = if ideal == 1.0 { Some(Interval::exactly(1.0)) } else { measured };
                point.efficiency = point.speedup.map(|speedup| speedup.map(|speedup| speedup / ideal));
            }
        }
        let plans: Vec<_> = sizes().map(|(first, _)| plan(first)).collect();
        // A core that the generator shares is less than a core.
        let whole = points.iter().zip(&plans).filter(|(_, plan)| plan.is_none_or(|plan| plan.shared.is_empty()));
        let fit = law::of_points(whole.map(|(point, _)| point));
        let bend = bend::find(&points, &plans);
        Curve { slo: slo.clone(), points, fit_withheld: fit.clone().err(), fit: fit.ok(), bend }
    }

    fn point(&self, leg: &Leg, further: &[Leg], index: usize) -> Point {
        let objective = leg.objectives().get(index);
        let die = |leg: &Leg| Die {
            cpus: plan(leg).map(|plan| plan.server.clone()).unwrap_or_default(),
            capacity: leg.objectives().get(index).and_then(|objective| objective.capacity),
        };
        let dies: Vec<_> = further.first().map(|_| leg).into_iter().chain(further).map(die).collect();
        Point {
            cores: cores(leg.deployment),
            cpu_quota: leg.deployment.cpu_quota.map(|quota| quota.cpus()),
            size: self.size(leg.deployment).0,
            name: self.name(leg.deployment),
            deployment: leg.deployment.clone(),
            capacity: if dies.is_empty() { die(leg).capacity } else { dies::mean(&dies) },
            speedup: None,
            efficiency: None,
            server_cpu: objective.and_then(|objective| of_quota(objective.server_cpu?, leg)),
            generator_cpu: objective.and_then(|objective| objective.generator_cpu),
            finding: objective.and_then(|objective| objective.finding.clone()),
            notes: plan(leg).map(|plan| plan.notes.clone()).unwrap_or_default(),
            dies,
        }
    }

    fn size(&self, deployment: &Deployment) -> (f64, &'static str) {
        let cores = f64::from(cores(deployment).0);
        match (deployment.cpu_quota.filter(|_| varies_quota(&self.deployments)), self.die) {
            (Some(quota), _) => (quota.cpus(), "CPU"),
            (None, Some(Count(die))) => (cores / f64::from(die), "die"),
            (None, None) => (cores, "core"),
        }
    }

    fn name(&self, deployment: &Deployment) -> String {
        let (size, unit) = self.size(deployment);
        format!("{size} {unit}{}", if size > 1.0 { "s" } else { "" })
    }
}

fn is_further_die(deployment: &Deployment) -> bool {
    deployment.server_cpus.is_some()
}

fn plan<'a>(leg: &'a Leg) -> Option<&'a Plan> {
    leg.trials.iter().find_map(|trial| trial.plan.as_ref())
}

/// A share of the server's CPUs as one of its quota, where it has one.
fn of_quota(share: Share, leg: &Leg) -> Option<Share> {
    let Some(quota) = leg.deployment.cpu_quota else { return Some(share) };
    let cpus = leg.trials.iter().rev().find_map(Trial::measurement)?.server_cpu_count() as f64;
    Some(Share::of(share.0 * cpus, quota.cpus().min(cpus)))
}

fn cores(deployment: &Deployment) -> Count {
    deployment.cores.unwrap_or(Count(1))
}
