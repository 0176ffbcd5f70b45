//! The doubts about a single trial.

use std::time::Duration;

use corewise_model::doubts::Doubt;
use corewise_model::load::Load;
use corewise_model::measurement::Measurement;
use corewise_model::slo::{Clause, Slo, SloCondition, Statistic};
use corewise_model::trend;
use corewise_model::trial::{Trial, TrialOutcome};
use corewise_model::units::Share;
use corewise_model::verdict::Verdict;
use corewise_stats::Histogram;

const MAX_CPU_WAIT: Share = Share(0.05);
const MAX_STEAL: Share = Share(0.02);
/// Generator lag under these values, at p99 and at the maximum, is normal on any shared machine.
const NORMAL_P99_LAG: Duration = Duration::from_millis(5);
const NORMAL_MAX_LAG: Duration = Duration::from_millis(50);
/// A percentile has a bound with 99.9% confidence once this many requests are expected beyond it.
const MIN_TAIL_SAMPLES: f64 = 7.0;

/// The lab's own doubts about `trial`, and those that its figures raise under `slos`.
pub fn doubts_of(trial: &Trial, slos: &[Slo]) -> Vec<Doubt> {
    let load = trial.spec.load;
    let raised = match &trial.outcome {
        TrialOutcome::Crashed(crash) => vec![Doubt::server_crashed(load, crash)],
        TrialOutcome::Measured(measured) if load != Load::OneOfEach => {
            let late = match load {
                Load::Connections(_) => saturated(measured).or_else(|| lag(measured, slos)),
                _ => lag(measured, slos),
            };
            let of_hosts = late.into_iter().chain(held_back(measured));
            let of_hosts = of_hosts.chain(cpu_wait(measured)).chain(steal(measured));
            let too_few =
                |clause: &Clause| too_few_samples(clause, measured.observed(clause.class.as_deref()).scheduled());
            let passed = slos.iter().any(|slo| measured.verdict(slo) == Verdict::Pass);
            let grew = passed && trial.spec.queue_grew(measured);
            let of_figures = [
                slos.iter().flat_map(|slo| &slo.clauses).find_map(too_few),
                trend::warming_up(measured)
                    .filter(|_| trial.spec.profile.is_none())
                    .map(|(early, late)| Doubt::not_warmed_up(early, late)),
                measured.stream_limit.map(Doubt::stream_limit),
                measured.unmatched_messages.map(Doubt::unmatched_messages),
                grew.then_some(Doubt::queue_grew(load)),
            ];
            of_hosts.chain(of_figures.into_iter().flatten()).collect()
        }
        _ => Vec::new(),
    };
    one_of_each_code(trial.doubts.iter().cloned().chain(raised))
}

/// Keeps the first doubt of each code about each subject.
pub fn one_of_each_code(doubts: impl IntoIterator<Item = Doubt>) -> Vec<Doubt> {
    let mut seen = std::collections::BTreeSet::new();
    doubts.into_iter().filter(|doubt| seen.insert((doubt.code.clone(), doubt.subject.clone()))).collect()
}

pub fn too_few_samples(clause: &Clause, samples: u64) -> Option<Doubt> {
    let SloCondition::Latency(statistic @ Statistic::Percentile(share), _) = clause.condition else { return None };
    let needed = (MIN_TAIL_SAMPLES / (1.0 - share.0)).round() as u64;
    (samples < needed).then(|| Doubt::too_few_samples(clause.class.as_deref(), statistic, samples, needed))
}

/// The doubt, naming its host if the trial has several.
fn with_host(host: &str, measured: &Measurement, doubt: Doubt) -> Doubt {
    let names = measured.generators.iter().map(|it| &it.host).chain(measured.hosts.iter().map(|it| &it.name));
    if names.into_iter().all(|name| name == host) { doubt } else { doubt.on(host) }
}

/// Reports the host that lags most, if its lag decides a verdict, or is abnormal and a large part of the latency.
fn lag(measured: &Measurement, slos: &[Slo]) -> Option<Doubt> {
    let host = &measured.generators.iter().max_by_key(|generator| generator.lag.mean())?.host;
    let (mut lag, mut busy, latency) = (Histogram::COARSE, Share(0.0), measured.observed(None).latency());
    for generator in measured.generators.iter().filter(|generator| generator.host == *host) {
        lag.merge(&generator.lag);
        busy = Share(busy.0.max(measured.busy_on_cpu_of(generator).0));
    }
    let (p99, max) = (lag.quantile(0.99)?, lag.max()?);
    let decides = measured.held_back.is_empty() && slos.iter().any(|slo| measured.verdict(slo) == Verdict::Invalid);
    let exceeds = |share, ordinary: Duration| {
        lag.quantile(share) > Some(ordinary.max(latency.quantile(share).unwrap_or_default() / 4))
    };
    let material = decides || measured.fell_behind() || exceeds(0.99, NORMAL_P99_LAG) || exceeds(1.0, NORMAL_MAX_LAG);
    material.then(|| with_host(host, measured, Doubt::generator_lag(p99, max, busy)))
}

fn saturated(measured: &Measurement) -> Option<Doubt> {
    let each = measured.generators.iter().map(|generator| (&generator.host, measured.busy_on_cpu_of(generator)));
    let (host, busy) = each.max_by(|a, b| a.1.0.total_cmp(&b.1.0))?;
    (busy > Share::SATURATED).then(|| with_host(host, measured, Doubt::generator_saturated(busy)))
}

fn held_back(measured: &Measurement) -> impl Iterator<Item = Doubt> {
    let blockers = measured.held_back.iter().filter(|(_, requests)| **requests > 0);
    blockers.map(|(&blocker, &requests)| Doubt::held_back(blocker, requests))
}

fn cpu_wait(measured: &Measurement) -> Option<Doubt> {
    measured.generators.iter().find_map(|generator| {
        let for_own_loops = measured.busy_on_cpu_of(generator).0 - generator.busy.0;
        let share = generator.cpu_wait.value().filter(|share| share.0 - for_own_loops > MAX_CPU_WAIT.0)?;
        Some(with_host(&generator.host, measured, Doubt::generator_waited_for_cpu(&generator.cpus, share)))
    })
}

fn steal(measured: &Measurement) -> Option<Doubt> {
    measured.hosts.iter().find_map(|host| {
        let share = host.steal.value().filter(|&share| share > MAX_STEAL)?;
        Some(with_host(&host.name, measured, Doubt::steal_time(share)))
    })
}
