//! A synthetic one-second closed-loop trial, on a machine whose telemetry a test can set freely.

use std::collections::BTreeMap;
use std::time::Duration;

use corewise_model::load::Load;
use corewise_model::measurement::{ClassTally, Measurement, TierCpuUsage};
use corewise_model::profile::{CallChain, CodeLayer, CostUnit, CpuProfile, StackFrame};
use corewise_model::reading::Reading;
use corewise_model::tally::{RequestOutcome, Tally};
use corewise_model::telemetry::{CpuSeries, TcpSeries, Telemetry, ThreadState, ThreadStats, TierSeries, TimeSeries};
use corewise_model::trial::{Trial, TrialOutcome, TrialPurpose, TrialSpec};
use corewise_model::units::{Count, Share, Span};

const SECOND: Span = Span::from_millis(1000);

pub struct Machine {
    pub rate: u64,
    pub latency_ms: u64,
    /// The number of requests that took a second.
    pub slow: u64,
    pub cpus: Vec<CpuSeries>,
    pub tier: TierSeries,
    pub tcp: TcpSeries,
    pub telemetry: Telemetry,
    pub profile: Option<CpuProfile>,
    /// The name of its only tier.
    pub name: &'static str,
}

pub fn constant(mean: f64) -> TimeSeries {
    TimeSeries { mean, points: vec![mean as f32] }
}

fn unavailable<T>() -> Reading<T> {
    Reading::Unavailable("the test did not set it".to_owned())
}

impl Machine {
    /// A machine with one worker on each CPU, at these utilisations.
    pub fn new(busy: &[f64]) -> Self {
        let worker = |(&busy, thread): (&f64, i32)| ThreadStats {
            name: "worker".to_owned(),
            thread,
            process: 1,
            cpu: Share(busy),
            run_queue: Share(0.0),
            switches: 0.0,
            memory: 0,
            node_pages: unavailable(),
            series: None,
        };
        let mut workers: Vec<_> = busy.iter().zip(1..).map(worker).collect();
        workers.sort_by(|one, other| other.cpu.0.total_cmp(&one.cpu.0));
        let tier = TierSeries {
            times: vec![1.0],
            cpu: constant(busy.iter().sum()),
            run_queue: constant(0.0),
            switches: constant(0.0),
            memory: constant(0.0),
            throttling: Reading::Value(None),
            working: busy.iter().filter(|&&busy| busy > 0.0).count(),
            states: unavailable(),
            workers,
        };
        let telemetry = Telemetry {
            host: String::new(),
            times: vec![1.0],
            cpus: unavailable(),
            queues: unavailable(),
            nics: unavailable(),
            disks: unavailable(),
            tcp: unavailable(),
            tiers: BTreeMap::new(),
            replicas: Vec::new(),
            cost: Share(0.0),
        };
        let cpus = busy
            .iter()
            .enumerate()
            .map(|(id, &busy)| CpuSeries { id, user: constant(busy), ..CpuSeries::default() })
            .collect();
        Self {
            rate: 1000,
            latency_ms: 60,
            slow: 0,
            cpus,
            tier,
            tcp: TcpSeries::default(),
            telemetry,
            profile: None,
            name: "server",
        }
    }

    /// One of several hosts, running the tier `name`.
    pub fn named(host: &str, name: &'static str, busy: &[f64]) -> Self {
        let mut machine = Self { name, ..Self::new(busy) };
        machine.telemetry.host = host.to_owned();
        machine
    }

    pub fn set_states(&mut self, states: &[(ThreadState, u32)]) {
        self.tier.states = Reading::Value(states.iter().copied().collect());
    }

    /// Adds a profile from folded stacks, with one sample per millisecond.
    pub fn with_profile(self, chains: &[(&str, u64)]) -> Self {
        let mut frames = Vec::new();
        let mut place = |name: &str| {
            frames.push(StackFrame {
                source: None,
                function: Some(name.to_owned()),
                module: "app".to_owned(),
                layer: CodeLayer::Application,
            });
            frames.len() as u32 - 1
        };
        let chains =
            chains.iter().map(|(names, samples)| CallChain(*samples, names.split(';').map(&mut place).collect()));
        let chains = [("server".to_owned(), chains.collect())].into();
        let profile = CpuProfile {
            unit: CostUnit::Nanoseconds,
            period: 1e6,
            duration: SECOND,
            with_kernel: true,
            forks: [].into(),
            frames,
            chains,
        };
        Self { profile: Some(profile), ..self }
    }

    pub fn trial(&self) -> Trial {
        let mut observed = Tally::FINE;
        let latency = |request| Duration::from_millis(if request < self.slow { 1000 } else { self.latency_ms });
        (0..self.rate).for_each(|request| observed.record(RequestOutcome::Ok(latency(request))));
        let cpu = Reading::Value(Share(self.tier.cpu.mean / self.cpus.len() as f64));
        let telemetry = Telemetry {
            cpus: Reading::Value(self.cpus.clone()),
            tcp: Reading::Value(self.tcp.clone()),
            tiers: [(self.name.to_owned(), Reading::Value(self.tier.clone()))].into(),
            ..self.telemetry.clone()
        };
        let measured = Measurement {
            duration: SECOND,
            classes: vec![ClassTally::new("", observed)],
            completed: self.rate,
            connections_opened: self.rate,
            tiers: vec![TierCpuUsage {
                name: self.name.to_owned(),
                host: self.telemetry.host.clone(),
                cpus: (0..self.cpus.len()).collect(),
                cpu,
            }],
            telemetry: vec![telemetry],
            profile: self.profile.clone().map(Reading::Value),
            ..Measurement::default()
        };
        let spec = TrialSpec::new(TrialPurpose::Given, Load::Connections(Count(64)), Span::default(), SECOND, 0);
        Trial::new(spec, TrialOutcome::Measured(Box::new(measured)), SECOND)
    }
}
