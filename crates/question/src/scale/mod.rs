//! How capacity grows with the number of cores. docs/reference/scale.md gives the method.

mod knee;
pub mod usl;

use corewise_model::deployment::Deployment;
use corewise_model::doubts::Doubt;
use corewise_model::placement::PlacementPlan;
use corewise_model::results::compare::Metric;
use corewise_model::results::scale::{
    Die, ScalePoint, ScaleResult, ScaleStep, ScalingCurve, SteadyTrial, varies_quota,
};
use corewise_model::results::{Capacity, CommandResult, Interval, LimitedBy, ResultDetails};
use corewise_model::slo::Slo;
use corewise_model::tally::Tally;
use corewise_model::trial::{Trial, TrialPurpose, TrialSpec, total_time};
use corewise_model::units::{Count, Share};
use corewise_stats::paired::ratio_of_sums;

use crate::capacity::doubts::of_side;
use crate::capacity::found::Found;
use crate::doubts::one_of_each_code;
use crate::driver::replicate::{seconds, trials_of};
use crate::driver::{Driver, Focus};
use crate::paired::{CapacityRatio, Paired};
use crate::{CapacityQuestion, Question, capacity, compare, probe};

/// A speedup gets a doubt if the high end of its interval is over this multiple of the low end.
const MAX_SPEEDUP_SPREAD: f64 = 1.25;

pub struct ScaleQuestion {
    /// The capacity search to run on each deployment. Its budget covers the whole question.
    pub search: CapacityQuestion,
    /// From the smallest to the largest, each with its core count. One that also names CPUs is another die of the size
    /// before it, and their capacities are averaged.
    pub deployments: Vec<Deployment>,
    /// The cores in one die, if sizes are counted in dies.
    pub die: Option<Count>,
}

/// A deployment, and its capacity within one SLO.
type Measured<'a> = (&'a Deployment, Found<'a>);

impl Question for ScaleQuestion {
    fn next(&self, history: &[Trial]) -> Vec<TrialSpec> {
        // A size that does not run ends the sweep there, but the smaller ones are still measured.
        let runs = |deployment: &&Deployment| {
            history.iter().all(|it| it.spec.deployment != **deployment || probe::unusable(it).is_none())
        };
        let usable: Vec<_> = self.deployments.iter().take_while(runs).cloned().collect();
        match probe::lab_error(history).is_some() || usable.is_empty() {
            true => Vec::new(),
            false => Driver::new(&self.search, Focus::Scale, history).next(&usable),
        }
    }

    fn conclude(&self, history: &[Trial]) -> CommandResult {
        let (all, slos) = (Vec::from_iter(history), self.slos(history).unwrap_or_default());
        let tried = || self.deployments.iter().filter(|it| history.iter().any(|trial| trial.spec.deployment == **it));
        let mut measured: Vec<Vec<Measured>> =
            slos.iter().map(|slo| tried().map(|it| (it, Found::of(&all, it, slo, &self.search))).collect()).collect();
        measured.retain(|sizes| sizes.iter().any(|(_, found)| found.model.is_some()));
        let (objectives, wide): (Vec<_>, Vec<_>) = measured.iter().filter_map(|sizes| self.curve(sizes, &all)).unzip();
        // It is no error that a small deployment meets no SLO, so long as a larger one does.
        let has_no_capacity = objectives.iter().all(|curve| curve.points.iter().all(|point| point.capacity.is_none()));
        let last_error =
            || measured.first().and_then(|sizes| sizes.last()?.1.error()).unwrap_or_else(capacity::too_early);
        let error = probe::lab_error(history).or_else(|| history.iter().find_map(probe::unusable));
        let error = error.or_else(|| has_no_capacity.then(last_error));
        let mut doubts = doubts(measured.iter().flatten().map(|(it, found)| (*it, found)), &all);
        doubts.extend(wide.into_iter().flatten().next());
        let details = objectives.first().map(|first| first.points.clone()).map(|points| {
            ResultDetails::Scale(Box::new(ScaleResult {
                steady: points.iter().filter_map(|point| steady(point, history)).collect(),
                points,
                objectives,
                per: if self.die.is_some() { ScaleStep::Die } else { ScaleStep::Core },
                trials: history.len(),
                took: total_time(history),
            }))
        });
        CommandResult::new(details, doubts, error)
    }

    fn slos(&self, history: &[Trial]) -> Option<Vec<Slo>> {
        self.search.resolve(history)
    }
}

impl ScaleQuestion {
    /// The curve, and a doubt if one of its speedups has a wide interval.
    fn curve(&self, measured: &[Measured], history: &[&Trial]) -> Option<(ScalingCurve, Option<Doubt>)> {
        let sizes: Vec<_> = measured.chunk_by(|_, (next, _)| is_further_die(next)).collect();
        let mut points: Vec<_> = sizes.iter().map(|dies| self.point(dies, history)).collect();
        let ((base, base_found), base_capacity, base_size) = (measured.first()?, points[0].capacity, points[0].size);
        let mut wide = None;
        for (point, dies) in
            points.iter_mut().zip(&sizes).filter(|(point, _)| point.capacity.and(base_capacity).is_some())
        {
            let (ideal, mut model_error) = (point.size / base_size, 0.0);
            point.speedup = match (dies, sizes[0]) {
                _ if ideal == 1.0 => Some(Interval::exactly(1.0)),
                ([(deployment, found)], [_]) => {
                    let paired = Paired::new(history, [base, deployment]);
                    point.throughput_speedup = paired.throughput().map(|(_, ratio)| ratio);
                    let ratio;
                    CapacityRatio { ratio, model_error, capacity: point.capacity } =
                        paired.capacity([base_found, found], &self.search);
                    Some(ratio).filter(|ratio| ratio.low > 0.0 || ratio.estimate.is_some())
                }
                _ => point.capacity?.interval.ratio_to(base_capacity?.interval),
            };
            point.efficiency = point.speedup.map(|speedup| speedup.map(|speedup| speedup / ideal));
            let speedup = point.speedup.filter(|it| it.high.is_some_and(|high| high > MAX_SPEEDUP_SPREAD * it.low));
            wide = wide.or_else(|| {
                compare::doubts::wide(Metric::Capacity, speedup?, model_error, speedup?.estimate?, seconds(history))
            });
        }
        let plans: Vec<_> = sizes.iter().map(|dies| plan(dies[0].0, history)).collect();
        // A core that the generator shares is not a whole core, so such points stay out of the fit.
        let whole = points.iter().zip(&plans).filter(|(_, plan)| plan.is_none_or(|plan| plan.shared.is_empty()));
        let fit = usl::of_points(whole.map(|(point, _)| point));
        let bend = knee::find(&points, &plans);
        let (slo, fit_withheld) = (base_found.evidence.slo.clone(), fit.clone().err());
        Some((ScalingCurve { slo, points, fit_withheld, fit: fit.ok(), bend }, wide))
    }

    /// `all` has one deployment of this size, or several dies.
    fn point(&self, all: &[Measured], history: &[&Trial]) -> ScalePoint {
        let (deployment, objective) = (all[0].0, all[0].1.objective());
        let die = |(deployment, found): &Measured| Die {
            cpus: plan(deployment, history).map(|plan| plan.server.clone()).unwrap_or_default(),
            capacity: found.capacity,
        };
        let dies: Vec<_> = all.iter().filter(|_| all.len() > 1).map(die).collect();
        ScalePoint {
            cores: cores(deployment),
            cpu_quota: deployment.cpu_quota.map(|quota| quota.cpus()),
            size: self.size(deployment).0,
            name: self.name(deployment),
            deployment: deployment.clone(),
            capacity: if dies.is_empty() { objective.capacity } else { mean_of_dies(&dies) },
            speedup: None,
            throughput_speedup: None,
            efficiency: None,
            server_cpu: objective.server_cpu.and_then(|share| of_quota(share, &all[0])),
            generator_cpu: objective.generator_cpu,
            finding: objective.finding,
            notes: plan(deployment, history).map(|plan| plan.notes.clone()).unwrap_or_default(),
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

fn cores(deployment: &Deployment) -> Count {
    deployment.cores.unwrap_or(Count(1))
}

fn plan<'a>(deployment: &Deployment, history: &[&'a Trial]) -> Option<&'a PlacementPlan> {
    trials_of(history, deployment).into_iter().find_map(|trial| trial.plan.as_ref())
}

/// Converts a share of the server's CPUs to a share of its CPU quota, if it has one.
fn of_quota(share: Share, (deployment, found): &Measured) -> Option<Share> {
    let Some(quota) = deployment.cpu_quota else { return Some(share) };
    let (trial, measured) = found.evidence.trials.iter().rev().find_map(|it| Some((it, it.measurement()?)))?;
    let limited = match trial.controls.as_ref().and_then(|controls| controls.quota_tier.as_ref()) {
        Some(tier) => Share::of((*measured.tier_cpu().get(tier)?)?.0, measured.server_cpu()?.0).0,
        None => 1.0,
    };
    let cpus = measured.server_cpu_count() as f64;
    Some(Share::of(share.0 * limited * cpus, quota.cpus().min(cpus)))
}

/// The trials of a size at the utilisation at which all sizes are compared. Their figures are pooled, and the longest
/// stands for them.
fn steady(point: &ScalePoint, history: &[Trial]) -> Option<SteadyTrial> {
    let is_steady = |it: &Trial| it.spec.purpose == TrialPurpose::Steady && it.spec.deployment == point.deployment;
    let own = || {
        history
            .iter()
            .zip(1..)
            .filter(|(it, _)| is_steady(it))
            .filter_map(|(it, number)| Some((it, it.measurement()?, number)))
    };
    let (longest, measured, number) = own().max_by_key(|(_, measured, _)| measured.duration)?;
    let busy = own().filter_map(|(it, measured, _)| Some((it.utilisation()?.0, measured.duration.as_secs_f64())));
    let pooled = |name: &str| {
        let classes = own().flat_map(|(_, measured, _)| &measured.classes).filter(|class| class.name == name);
        Tally::sum(classes.map(|class| &class.observed)).latency()
    };
    Some(SteadyTrial {
        name: point.name.clone(),
        cores: point.cores,
        trial: number,
        load: longest.spec.load,
        utilisation: ratio_of_sums(busy.map(|(share, seconds)| (share * seconds, seconds))).map(Share),
        latency_ms: measured.classes.iter().map(|class| (class.name.clone(), (&pooled(&class.name)).into())).collect(),
    })
}

/// The doubts about some sizes, one of each code, each saying where it holds.
pub(crate) fn doubts<'a>(
    sizes: impl Iterator<Item = (&'a Deployment, &'a Found<'a>)>,
    history: &[&Trial],
) -> Vec<Doubt> {
    let own = |(deployment, found)| {
        one_of_each_code(of_side(&trials_of(history, deployment), found))
            .into_iter()
            .map(move |doubt| (deployment, doubt))
    };
    let all: Vec<_> = sizes.flat_map(own).collect();
    let placed = |(deployment, doubt): &(&Deployment, Doubt)| {
        let also = all.iter().filter(|(other, same)| other != deployment && same.code == doubt.code);
        let also = Vec::from_iter(
            std::collections::BTreeSet::from_iter(also.map(|(other, _)| *other)).iter().map(ToString::to_string),
        );
        let also = if also.is_empty() { String::new() } else { format!(" (and likewise with {})", also.join("; ")) };
        if deployment.is_default() { doubt.clone() } else { doubt.clone().prefixed(format!("With {deployment}{also}")) }
    };
    one_of_each_code(all.iter().map(placed))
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
