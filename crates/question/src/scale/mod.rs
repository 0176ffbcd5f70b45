//! How capacity grows with the number of cores. docs/reference/scale.md gives the method.

mod knee;
mod steady;
pub(crate) mod sweep;
pub mod usl;

use corewise_model::deployment::Deployment;
use corewise_model::placement::PlacementPlan;
use corewise_model::results::scale::{Die, ScalePoint, ScaleResult, ScaleStep, ScalingCurve, varies_quota};
use corewise_model::results::{Capacity, CommandResult, Interval, LimitedBy, ResultDetails};
use corewise_model::slo::Slo;
use corewise_model::trial::{Trial, TrialSpec, total_time};
use corewise_model::units::{Count, Share, Span};

use self::sweep::{DeploymentSearch, Sweep, cores};
use crate::{CapacityQuestion, Question};

/// The share of the time budget for the trials at equal utilisation.
const STEADY_SHARE: f64 = 0.1;

pub struct ScaleQuestion {
    /// The capacity search to run on each deployment. Its budget covers the whole question.
    pub search: CapacityQuestion,
    /// From the smallest to the largest, each with its core count. One that also names CPUs is another die of the size
    /// before it, and their capacities are averaged.
    pub deployments: Vec<Deployment>,
    /// The cores in one die, if sizes are counted in dies.
    pub die: Option<Count>,
}

impl Question for ScaleQuestion {
    fn next(&self, history: &[Trial]) -> Option<TrialSpec> {
        let sizes = self.deployments.iter().filter(|deployment| !is_further_die(deployment)).count();
        let seconds = STEADY_SHARE * self.search.budget.as_secs_f64() / sizes as f64;
        self.sweep().next(history, |search| {
            steady::next(search, history, seconds).filter(|_| !is_further_die(search.deployment))
        })
    }

    fn conclude(&self, history: &[Trial]) -> CommandResult {
        let mut searches = self.sweep().searches(history);
        searches.retain(|search| !search.trials.is_empty());
        let slos = self.slos(history).filter(|_| searches.iter().any(|search| !search.objectives().is_empty()));
        let objectives: Vec<_> =
            slos.iter().flatten().enumerate().map(|(index, slo)| self.curve(slo, index, &searches)).collect();
        // It is no error that a small deployment meets no SLO, so long as a larger one does.
        let has_no_capacity = objectives.iter().all(|curve| curve.points.iter().all(|point| point.capacity.is_none()));
        let last_error = || searches.last().filter(|_| has_no_capacity).and_then(|search| search.result.error.clone());
        let error = searches.iter().find_map(DeploymentSearch::fatal_error).or_else(last_error);
        let steady =
            |search: &DeploymentSearch| steady::summary(self.name(search.deployment), search.deployment, history);
        let details = objectives.first().map(|first| first.points.clone()).map(|points| {
            ResultDetails::Scale(Box::new(ScaleResult {
                points,
                objectives,
                per: if self.die.is_some() { ScaleStep::Die } else { ScaleStep::Core },
                steady: searches.iter().filter_map(steady).collect(),
                trials: history.len(),
                took: total_time(history),
            }))
        });
        CommandResult::new(details, sweep::doubts(&searches, self.search.budget), error)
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

    fn curve(&self, slo: &Slo, index: usize, searches: &[DeploymentSearch]) -> ScalingCurve {
        let sizes = || searches.chunk_by(|_, next| is_further_die(next.deployment)).filter_map(<[_]>::split_first);
        let mut points: Vec<_> = sizes().map(|(first, further)| self.point(first, further, index)).collect();
        let known = |point: &ScalePoint| point.capacity.map(|capacity| capacity.interval);
        if let Some((base, base_size)) = points.first().and_then(|first| Some((known(first)?, first.size))) {
            for point in &mut points {
                let ideal = point.size / base_size;
                let measured = known(point).and_then(|capacity| capacity.ratio_to(base));
                point.speedup = if ideal == 1.0 { Some(Interval::exactly(1.0)) } else { measured };
                point.efficiency = point.speedup.map(|speedup| speedup.map(|speedup| speedup / ideal));
            }
        }
        let plans: Vec<_> = sizes().map(|(first, _)| plan(first)).collect();
        // A core that the generator shares is not a whole core, so such points stay out of the fit.
        let whole = points.iter().zip(&plans).filter(|(_, plan)| plan.is_none_or(|plan| plan.shared.is_empty()));
        let fit = usl::of_points(whole.map(|(point, _)| point));
        let bend = knee::find(&points, &plans);
        ScalingCurve { slo: slo.clone(), points, fit_withheld: fit.clone().err(), fit: fit.ok(), bend }
    }

    fn point(&self, search: &DeploymentSearch, further: &[DeploymentSearch], index: usize) -> ScalePoint {
        let objective = search.objectives().get(index);
        let die = |search: &DeploymentSearch| Die {
            cpus: plan(search).map(|plan| plan.server.clone()).unwrap_or_default(),
            capacity: search.objectives().get(index).and_then(|objective| objective.capacity),
        };
        let dies: Vec<_> = further.first().map(|_| search).into_iter().chain(further).map(die).collect();
        ScalePoint {
            cores: cores(search.deployment),
            cpu_quota: search.deployment.cpu_quota.map(|quota| quota.cpus()),
            size: self.size(search.deployment).0,
            name: self.name(search.deployment),
            deployment: search.deployment.clone(),
            capacity: if dies.is_empty() { die(search).capacity } else { mean_of_dies(&dies) },
            speedup: None,
            efficiency: None,
            server_cpu: objective.and_then(|objective| of_quota(objective.server_cpu?, search)),
            generator_cpu: objective.and_then(|objective| objective.generator_cpu),
            finding: objective.and_then(|objective| objective.finding.clone()),
            notes: plan(search).map(|plan| plan.notes.clone()).unwrap_or_default(),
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

fn plan<'a>(search: &'a DeploymentSearch) -> Option<&'a PlacementPlan> {
    search.trials.iter().find_map(|trial| trial.plan.as_ref())
}

/// Converts a share of the server's CPUs to a share of its CPU quota, if it has one.
fn of_quota(share: Share, search: &DeploymentSearch) -> Option<Share> {
    let Some(quota) = search.deployment.cpu_quota else { return Some(share) };
    let cpus = search.trials.iter().rev().find_map(Trial::measurement)?.server_cpu_count() as f64;
    Some(Share::of(share.0 * cpus, quota.cpus().min(cpus)))
}

/// The mean capacity of dies measured alone. None if any has no capacity, and a lower bound if any has only that.
fn mean_of_dies(dies: &[Die]) -> Option<Capacity> {
    let all: Vec<Capacity> = dies.iter().map(|die| die.capacity).collect::<Option<_>>()?;
    let count = all.len() as f64;
    let sum = |term: fn(Interval) -> Option<f64>| all.iter().map(|it| term(it.interval)).sum::<Option<f64>>();
    let bounded = || {
        // The searches are independent, so their errors add in squares.
        let below = sum(|it| Some((it.estimate? - it.low).powi(2)))?.sqrt();
        let above = sum(|it| Some((it.high? - it.estimate?).powi(2)))?.sqrt();
        let total = sum(|it| it.estimate)?;
        Some(Interval { estimate: Some(total), low: total - below, high: Some(total + above) })
    };
    let total = bounded().unwrap_or(Interval { estimate: None, low: sum(|it| Some(it.low))?, high: None });
    let limiting = all.iter().find(|it| it.limited_by != LimitedBy::Server).or(all.first())?;
    let rate = all.iter().map(|it| Some(it.traffic?.requests_per_second / count)).sum();
    let mean = Capacity { interval: total.map(|total| total / count), ..*limiting };
    Some(mean.with_traffic(rate, limiting.traffic.and_then(|traffic| traffic.think_time)))
}
