//! The result of `load`: the figures of a single trial.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::failure::{Failure, FailureCause};
use crate::load::Load;
use crate::load_profile::LoadProfile;
use crate::measurement::{EventLoopStats, Measurement, TlsStats};
use crate::results::Latencies;
use crate::slo::Slo;
use crate::streams::StreamRates;
use crate::tally::Tally;
use crate::timeline::{Breach, Timeline, TimelinePoint};
use crate::trial::TrialSpec;
use crate::units::{Rate, Share, Span};
use crate::verdict::Verdict;

/// The result of `load`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LoadResult {
    /// The worst verdict over all SLOs.
    pub verdict: Verdict,
    /// The verdict under each SLO.
    pub objectives: Vec<SloVerdict>,
    /// The load that was asked for.
    pub load: Load,
    /// Its stages, if it has any. `load` is then their peak.
    #[serde(default)]
    pub profile: Option<LoadProfile>,
    /// The length of the measured interval.
    pub duration: Span,
    /// Whether a signal ended the load early, so that the figures cover only `duration`.
    #[serde(default)]
    pub partial: bool,
    /// The requests that were still open soon after that signal. They are in no other figure.
    #[serde(default)]
    pub unfinished: u64,
    #[serde(flatten)]
    pub all: RequestStats,
    /// The figures of each request class.
    pub classes: BTreeMap<String, RequestStats>,
    /// Complete responses by HTTP status.
    pub statuses: BTreeMap<String, u64>,
    /// The number of requests that failed or were not sent, by cause.
    pub faults: BTreeMap<FailureCause, u64>,
    /// The requests that were not ok, by class and cause, the commonest first.
    #[serde(default)]
    pub failures: Vec<Failure>,
    /// The requests sent to each address, if the target's name has several.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub addresses: BTreeMap<String, u64>,
    /// Requests that were sent again because the server closed a kept-alive connection just as they were sent.
    pub retries: u64,
    /// The redirects that were followed. Each is part of the request that led to it.
    #[serde(default)]
    pub redirects: u64,
    /// The successful requests of set-ups, which are in no other figure.
    #[serde(default)]
    pub setup_requests: u64,
    pub connections_opened: u64,
    #[serde(default)]
    pub tls: Option<TlsStats>,
    pub rate: RequestRates,
    /// Present if the events of streams were timed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub streams: Option<StreamRates>,
    /// The throughput of ok responses, headers included.
    pub megabits_per_second: f64,
    /// How late the generator sent requests.
    pub lag_ms: Latencies,
    /// Each tier's CPU use, as a share of its CPUs. Null if unknown.
    #[serde(default)]
    pub tier_cpu: BTreeMap<String, Option<Share>>,
    /// The server's CPU use, as a share of its CPUs. Null if unknown.
    pub server_cpu: Option<Share>,
    /// How busy the generator's busiest CPU was.
    pub generator_cpu: Option<Share>,
    #[serde(default)]
    pub generators: Vec<GeneratorSummary>,
    /// The stretches of time in which a clause of an SLO was broken beyond chance, in order.
    #[serde(default)]
    pub breaches: Vec<Breach>,
    /// The figures of each second.
    #[serde(default)]
    pub timeline: Vec<TimelinePoint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SloVerdict {
    pub slo: Slo,
    pub verdict: Verdict,
    /// The clauses that the observed values break.
    pub broken: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RequestStats {
    pub requests: RequestCounts,
    pub latency_ms: Latencies,
}

/// Requests by outcome: scheduled = ok + failed + timed_out + unsent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RequestCounts {
    pub scheduled: u64,
    pub ok: u64,
    pub failed: u64,
    pub timed_out: u64,
    /// Requests that the generator could not send.
    pub unsent: u64,
}

/// Requests per second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RequestRates {
    /// The rate at which requests were scheduled.
    pub offered: f64,
    /// The rate at which ok responses arrived.
    pub achieved: f64,
}

impl RequestStats {
    pub fn new(tally: &Tally, slos: &[Slo]) -> Self {
        Self { requests: tally.into(), latency_ms: Latencies::new(&tally.latency(), slos) }
    }
}

impl From<&Tally> for RequestCounts {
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

impl LoadResult {
    pub fn new(spec: &TrialSpec, measured: &Measurement, slos: &[Slo]) -> Self {
        let judge = |slo: &Slo| SloVerdict {
            slo: slo.clone(),
            verdict: spec.verdict(measured, slo),
            broken: measured.broken(slo).iter().map(ToString::to_string).collect(),
        };
        let objectives: Vec<_> = slos.iter().map(judge).collect();
        let any_is = |verdict: &Verdict| objectives.iter().any(|objective| objective.verdict == *verdict);
        let stats = |tally: &Tally| RequestStats::new(tally, slos);
        let Rate(bytes_per_second) = measured.per_second(measured.bytes);
        let Timeline { points: timeline, breaches } = measured.timeline.clone().unwrap_or_default();
        Self {
            verdict: [Verdict::Fail, Verdict::Invalid].into_iter().find(any_is).unwrap_or(Verdict::Pass),
            objectives,
            load: spec.load,
            profile: spec.profile.clone(),
            duration: measured.duration,
            partial: measured.interrupted,
            unfinished: measured.unfinished,
            all: stats(&measured.observed(None)),
            classes: measured.classes.iter().map(|class| (class.name.clone(), stats(&class.observed))).collect(),
            statuses: measured.statuses.iter().map(|(status, &count)| (status.to_string(), count)).collect(),
            faults: measured.faults.clone(),
            failures: measured.failures.clone(),
            addresses: measured.addresses.clone(),
            retries: measured.retries,
            redirects: measured.redirects,
            setup_requests: measured.setup_requests,
            connections_opened: measured.connections_opened,
            tls: measured.tls.clone(),
            rate: RequestRates { offered: measured.offered().0, achieved: measured.achieved().0 },
            streams: measured.streams.map(|counts| counts.over(measured.duration.as_secs_f64())),
            megabits_per_second: bytes_per_second * 8.0 / 1e6,
            lag_ms: Latencies::new(&measured.lag(), slos),
            tier_cpu: measured.tier_cpu(),
            server_cpu: measured.server_cpu(),
            generator_cpu: measured.generator_busy(),
            generators: GeneratorSummary::by_host(&measured.generators),
            breaches,
            timeline,
        }
    }
}

/// The CPU use and lag of the load generator on one host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct GeneratorSummary {
    pub host: String,
    /// How busy its busiest event loop was.
    pub cpu: Share,
    /// How late it sent requests.
    pub lag_ms: Latencies,
}

impl GeneratorSummary {
    /// One summary for each host of `loops`, sorted by name.
    pub fn by_host<'a>(loops: impl IntoIterator<Item = &'a EventLoopStats>) -> Vec<Self> {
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
