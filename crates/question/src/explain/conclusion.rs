//! The diagnosis of any trials, whichever question ran them.

use corewise_model::answer::{Answer, Capacity, Conclusion, ProblemCode};
use corewise_model::deployment::Deployment;
use corewise_model::doubt::Caveat;
use corewise_model::explain::{ExplainConclusion, Point};
use corewise_model::measurement::Reading;
use corewise_model::run::Run;
use corewise_model::slo::Slo;
use corewise_model::trial::Trial;

use crate::diagnosis::{self, Evidence};
use crate::signatures;

/// Explains a stored run, finished or not.
pub fn of_run(run: &Run) -> Answer {
    let mut chosen = None;
    let (capacities, slo): (Vec<_>, _) = match run.answer.as_ref().and_then(|answer| answer.conclusion.clone()) {
        Some(Conclusion::Capacity(found)) => {
            (vec![(Deployment::default(), found.capacity)], found.objectives.first().map(|first| first.slo.clone()))
        }
        Some(Conclusion::Scale(found)) => (
            // The trials are those of the first die, so its own capacity goes with them.
            Vec::from_iter(
                found
                    .points
                    .into_iter()
                    .map(|it| (it.deployment, it.dies.first().map_or(it.capacity, |die| die.capacity))),
            ),
            found.objectives.first().map(|first| first.slo.clone()),
        ),
        Some(Conclusion::Explain(found)) => {
            (found.points.into_iter().map(|point| (point.deployment, point.capacity)).collect(), found.slo)
        }
        Some(Conclusion::Tune(found)) => {
            let best = found.decision.best;
            chosen = Some(best.deployment.clone());
            (vec![(best.deployment, best.capacity)], Some(found.slo))
        }
        _ => (Vec::new(), None),
    };
    let capacity = |wanted: &Deployment| capacities.iter().find(|(deployment, _)| deployment == wanted)?.1;
    let conclusion = of_trials(&run.trials, chosen.as_ref(), capacity, slo);
    let unloaded =
        || ProblemCode::GeneratorLimit.because("the run has no trial under load, so there is nothing to explain");
    let problem = conclusion.is_none().then(unloaded);
    let doubts = run.answer.iter().flat_map(|answer| answer.doubts.clone());
    Answer::new(conclusion, doubts.filter(bears_on_findings).collect(), problem)
}

/// They rest neither on how narrow the capacities are, nor on how one deployment was held against others.
pub fn bears_on_findings(doubt: &Caveat) -> bool {
    let of_tuning = ["judged_by_throughput", "best_at_range_end", "values_untried", "screened_at_generator_limit"];
    !["wide_interval", "wide_ratio"].iter().chain(&of_tuning).any(|code| *code == doubt.code)
}

/// Of the deployment that was `chosen`, or else that with the most cores, or else the first; against the same on the
/// fewest cores. None without a trial under load.
pub fn of_trials(
    history: &[Trial],
    chosen: Option<&Deployment>,
    capacity: impl Fn(&Deployment) -> Option<Capacity>,
    slo: Option<Slo>,
) -> Option<Conclusion> {
    let evidence = |deployment: &Deployment| {
        Evidence::of(history.iter().filter(|trial| trial.spec.deployment == *deployment), capacity(deployment))
    };
    let mut tried: Vec<_> = history.iter().map(|trial| &trial.spec.deployment).collect();
    tried.dedup();
    tried.retain(|deployment| evidence(deployment).chief().is_some());
    let largest = *tried.iter().rev().max_by_key(|&&it| (Some(it) == chosen, it.cores, it.cpu_quota))?;
    let is_smaller = |other: &&Deployment| {
        other.cores < largest.cores && Deployment { cores: largest.cores, ..(*other).clone() } == *largest
    };
    let smallest = tried.into_iter().filter(is_smaller).min_by_key(|deployment| deployment.cores);
    let (few, many) = (smallest.map(evidence), evidence(largest));

    let mut points: Vec<_> = few.iter().chain([&many]).filter_map(|side| point(side, history)).collect();
    // Counting is not tried again once it has been refused.
    if let [Point { counters: refused @ Some(Reading::Unavailable(_)), .. }, last] = &mut points[..] {
        last.counters = last.counters.take().or(refused.clone());
    }
    let (findings, functions) = (diagnosis::findings(few.as_ref(), &many), diagnosis::functions(few.as_ref(), &many));
    Some(Conclusion::Explain(Box::new(ExplainConclusion { findings, functions, points, slo })))
}

fn point(evidence: &Evidence, history: &[Trial]) -> Option<Point> {
    let (chief, passes) = (evidence.chief()?, evidence.passes());
    let measured = chief.measurement()?;
    Some(Point {
        deployment: chief.spec.deployment.clone(),
        capacity: evidence.capacity,
        trial: history.iter().position(|trial| std::ptr::eq(trial, chief))? + 1,
        load: chief.spec.load,
        requests_per_second: measured.achieved().0,
        server_cpu: measured.server_cpu(),
        cpu_ms_per_request: measured.cpu_per_request().map(|seconds| seconds * 1e3),
        counters: (!passes.is_empty()).then(|| signatures::derived(&passes)),
    })
}
