//! The figures of a single trial, as they are printed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::failure::{Failure, Fault};
use crate::load::Load;
use crate::measurement::{GeneratorUse, Measurement, TlsUse};
use crate::results::Latencies;
use crate::slo::Slo;
use crate::tally::Tally;
use crate::trial::TrialSpec;
use crate::units::{Rate, Share, Span};
use crate::verdict::Verdict;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoadConclusion {
    /// The worst over all objectives.
    pub verdict: Verdict,
    pub objectives: Vec<Judgement>,
    pub load: Load,
    pub duration: Span,
    /// Whether a signal ended the load early, so that the figures cover only `duration`.
    #[serde(default)]
    pub partial: bool,
    #[serde(flatten)]
    pub all: Figures,
    pub classes: BTreeMap<String, Figures>,
    pub statuses: BTreeMap<String, u64>,
    pub faults: BTreeMap<Fault, u64>,
    #[serde(default)]
    pub failures: Vec<Failure>,
    /// See [`Measurement::addresses`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub addresses: BTreeMap<String, u64>,
    pub retries: u64,
    pub connections_opened: u64,
    #[serde(default)]
    pub tls: Option<TlsUse>,
    pub rate: Rates,
    pub megabits_per_second: f64,
    pub lag_ms: Latencies,
    #[serde(default)]
    pub tier_cpu: BTreeMap<String, Option<Share>>,
    pub server_cpu: Option<Share>,
    pub generator_cpu: Option<Share>,
    #[serde(default)]
    pub generators: Vec<GeneratorHost>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Judgement {
    pub slo: Slo,
    pub verdict: Verdict,
    /// The clauses that the observed values break.
    pub broken: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    pub requests: Requests,
    pub latency_ms: Latencies,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requests {
    pub scheduled: u64,
    pub ok: u64,
    pub failed: u64,
    pub timed_out: u64,
    pub unsent: u64,
}

/// Plain numbers a second, which unlike a [`Rate`] that a user gives may be zero.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub offered: f64,
    pub achieved: f64,
}

impl Figures {
    pub fn new(tally: &Tally, slos: &[Slo]) -> Self {
        Self { requests: tally.into(), latency_ms: Latencies::new(&tally.latency(), slos) }
    }
}

impl From<&Tally> for Requests {
    fn from(tally: &Tally) -> Self {
        Self {
            scheduled: tally.scheduled(),
            ok: tally.ok.count(),
            failed: tally.failed,
            timed_out: tally.timed_out.count(),
            unsent: tally.unsent,
        }
    }
}

impl LoadConclusion {
    pub fn new(spec: &TrialSpec, measured: &Measurement, slos: &[Slo]) -> Self {
        let judge = |slo: &Slo| Judgement {
            slo: slo.clone(),
            verdict: spec.verdict(measured, slo),
            broken: measured.broken(slo).iter().map(ToString::to_string).collect(),
        };
        let objectives: Vec<_> = slos.iter().map(judge).collect();
        let found = |verdict: &Verdict| objectives.iter().any(|objective| objective.verdict == *verdict);
        let Rate(bytes_per_second) = measured.per_second(measured.bytes);
        Self {
            verdict: [Verdict::Fail, Verdict::Invalid].into_iter().find(found).unwrap_or(Verdict::Pass),
            objectives,
            load: spec.load,
            duration: measured.duration,
            partial: measured.interrupted,
            all: Figures::new(&measured.observed(None), slos),
            classes: measured
                .classes
                .iter()
                .map(|class| (class.name.clone(), Figures::new(&class.observed, slos)))
                .collect(),
            statuses: measured.statuses.iter().map(|(status, &count)| (status.to_string(), count)).collect(),
            faults: measured.faults.clone(),
            failures: measured.failures.clone(),
            addresses: measured.addresses.clone(),
            retries: measured.retries,
            connections_opened: measured.connections_opened,
            tls: measured.tls.clone(),
            rate: Rates { offered: measured.offered().0, achieved: measured.achieved().0 },
            megabits_per_second: bytes_per_second * 8.0 / 1e6,
            lag_ms: Latencies::new(&measured.lag(), slos),
            tier_cpu: measured.tier_cpu(),
            server_cpu: measured.server_cpu(),
            generator_cpu: measured.generator_busy(),
            generators: GeneratorHost::each(&measured.generators),
        }
    }
}

/// How the generator's loops on one host fared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GeneratorHost {
    pub host: String,
    /// How busy its busiest loop was.
    pub cpu: Share,
    pub lag_ms: Latencies,
}

impl GeneratorHost {
    /// By name.
    pub fn each<'a>(loops: impl IntoIterator<Item = &'a GeneratorUse>) -> Vec<Self> {
        let mut hosts = BTreeMap::new();
        for one in loops {
            let (busiest, lag) = hosts.entry(&one.host).or_insert((0.0, corewise_stats::Histogram::COARSE));
            *busiest = one.busy.0.max(*busiest);
            lag.merge(&one.lag);
        }
        let hosts = hosts.into_iter();
        hosts.map(|(host, (cpu, lag))| Self { host: host.clone(), cpu: Share(cpu), lag_ms: (&lag).into() }).collect()
    }
}
