//! Completes a result that was stored without p95, the SLO's percentiles or the request rate of its users.

use crate::measurement::Measurement;
use crate::results::scale::ScaleResult;
use crate::results::{CapacityResult, GeneratorSummary, Latencies, LoadResult, ResultDetails};
use crate::run::StoredRun;
use crate::slo::Slo;
use crate::trial::Trial;

impl StoredRun {
    /// Adds to the result what an earlier version left out, as far as the stored trials give it.
    ///
    /// A result does not say which histogram each set of latencies came from. That is the one with exactly the same
    /// mean, percentiles and maximum. Latencies that match no histogram stay without p95.
    pub fn backfill(&mut self) {
        let Some(details) = self.result.as_mut().and_then(|result| result.details.as_mut()) else { return };
        match details {
            ResultDetails::Capacity(search) => add_user_traffic(search),
            ResultDetails::Survey(survey) => add_user_traffic(&mut survey.search),
            _ => {}
        }
        let slos = details.slos();
        let mut incomplete = latencies_of(details);
        incomplete.retain(|latencies| latencies.p90.is_some() && latencies.p95.is_none());
        if incomplete.is_empty() {
            return;
        }
        let candidates = candidates(&self.trials, &slos);
        let identity = |it: &Latencies| [it.mean, it.p50, it.p90, it.p99, it.p999, it.max];
        for latencies in incomplete {
            if let Some(complete) = candidates.iter().find(|candidate| identity(candidate) == identity(latencies)) {
                latencies.clone_from(complete);
            }
        }
    }
}

fn add_user_traffic(search: &mut CapacityResult) {
    for objective in &mut search.objectives {
        let rate = objective.at_capacity.as_ref().map(|at| at.requests_per_second);
        for capacity in objective.capacity.iter_mut().filter(|capacity| capacity.traffic.is_none()) {
            *capacity = capacity.with_traffic(rate, None);
        }
    }
    search.capacity = search.objectives.first().map_or(search.capacity, |first| first.capacity);
}

/// The latencies and generator lag of each trial, and of each group with the same purpose, deployment and load.
fn candidates(trials: &[Trial], slos: &[Slo]) -> Vec<Latencies> {
    let mut groups: Vec<(_, Measurement)> = Vec::new();
    for (spec, measured) in trials.iter().filter_map(|trial| Some((&trial.spec, trial.measurement()?))) {
        let key = (spec.purpose, &spec.deployment, spec.load);
        match groups.iter_mut().find(|(other, _)| *other == key) {
            Some((_, merged)) => merged.merge(measured.clone()),
            None => groups.push((key, measured.clone())),
        }
    }
    let of_measurement = |measured: &Measurement| {
        let classes = measured.classes.iter().map(|class| class.observed.latency());
        let histograms = classes.chain([measured.observed(None).latency(), measured.lag()]);
        let hosts = GeneratorSummary::by_host(&measured.generators).into_iter().map(|host| host.lag_ms);
        Vec::from_iter(histograms.map(|histogram| Latencies::new(&histogram, slos)).chain(hosts))
    };
    let measurements = trials.iter().filter_map(Trial::measurement).chain(groups.iter().map(|(_, merged)| merged));
    measurements.flat_map(of_measurement).collect()
}

fn latencies_of(details: &mut ResultDetails) -> Vec<&mut Latencies> {
    match details {
        ResultDetails::Load(load) => of_load(load).collect(),
        ResultDetails::Capacity(search) => of_search(search).collect(),
        ResultDetails::Scale(scale) => of_scale(scale).collect(),
        ResultDetails::Survey(survey) => {
            of_search(&mut survey.search).chain(survey.scale.iter_mut().flat_map(of_scale)).collect()
        }
        ResultDetails::Compare(compare) => {
            let comparisons = compare.candidates.iter_mut().flat_map(|candidate| &mut candidate.latency);
            comparisons.flat_map(|both| [&mut both.baseline_ms, &mut both.candidate_ms]).collect()
        }
        ResultDetails::Replay(replay) => {
            let blocks = replay.warmup.iter_mut().flat_map(|warmup| &mut warmup.blocks).map(|it| &mut it.latency_ms);
            let windows = replay.sample.iter_mut().flat_map(|sample| &mut sample.windows).map(|it| &mut it.latency_ms);
            of_load(&mut replay.figures).chain(blocks).chain(windows).collect()
        }
        _ => Vec::new(),
    }
}

fn of_load(load: &mut LoadResult) -> impl Iterator<Item = &mut Latencies> {
    let classes = load.classes.values_mut().map(|class| &mut class.latency_ms);
    let hosts = load.generators.iter_mut().map(|host| &mut host.lag_ms);
    [&mut load.all.latency_ms, &mut load.lag_ms].into_iter().chain(classes).chain(hosts)
}

fn of_search(search: &mut CapacityResult) -> impl Iterator<Item = &mut Latencies> {
    let at_capacity = search.objectives.iter_mut().flat_map(|objective| &mut objective.at_capacity);
    at_capacity.flat_map(|at| at.latency_ms.values_mut().chain(at.generators.iter_mut().map(|host| &mut host.lag_ms)))
}

fn of_scale(scale: &mut ScaleResult) -> impl Iterator<Item = &mut Latencies> {
    scale.steady.iter_mut().flat_map(|steady| steady.latency_ms.values_mut())
}
