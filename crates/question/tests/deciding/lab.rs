//! A lab that computes trials from the formulas of a single queue, on a machine whose speed is noisy and drifts.

use std::time::Duration;

use corewise_model::deployment::Deployment;
use corewise_model::failure::ServerFailure;
use corewise_model::load::{Load, LoadScale, LoadUnit};
use corewise_model::measurement::{ClassTally, EventLoopStats, Measurement};
use corewise_model::reading::Reading;
use corewise_model::results::CommandError;
use corewise_model::tally::{RequestOutcome, Tally};
use corewise_model::trial::{Trial, TrialOutcome, TrialSpec};
use corewise_model::units::{Count, Rate, Share, Span};
use corewise_question::Lab;
use corewise_stats::Histogram;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64Mcg;

/// The SLO's limit on the mean latency, in seconds.
pub const MEAN_LIMIT: f64 = 0.001;
/// A user's think time, in seconds.
const THINK_SECONDS: f64 = 6.5;
pub const USERS: LoadScale = LoadScale {
    unit: LoadUnit::Users,
    requests_per_level: 1.0 / THINK_SECONDS,
    think_cycle: Span::from_millis(6500),
    think_time: Some(Span::from_millis(6500)),
};
/// The correlation time of the machine's drift, in seconds.
const DRIFT_TIME: f64 = 120.0;
/// A trial records this many quantiles of its latency distribution, however many requests it had.
const SAMPLES: usize = 10;

/// Under a load L its latency is exponential, with a mean of `burstiness / (rate - L)`.
#[derive(Clone, Copy)]
pub struct Server {
    pub rate: f64,
    pub burstiness: f64,
    /// Requests fail above this share of its rate, but never in a closed loop.
    pub cliff: f64,
    /// Under this rate requests wait for a batch to fill, as long as in a stall.
    pub min_rate: f64,
    /// The share of its trials that a stall spoils.
    pub stalls: f64,
    /// The share of its requests that are of the class `dynamic`.
    pub dynamic: f64,
}

impl Server {
    pub fn of(rate: f64) -> Self {
        Self { rate, burstiness: 1.0, cliff: f64::INFINITY, min_rate: 0.0, stalls: 0.0, dynamic: 0.0 }
    }

    /// In requests a second, at the machine's usual speed.
    pub fn capacity(self) -> f64 {
        (self.rate - self.burstiness / MEAN_LIMIT).min(self.cliff * self.rate)
    }
}

pub struct AnalyticLab<F> {
    /// None for a deployment that does not start.
    servers: F,
    /// The standard deviations of the log of the speed: from trial to trial, and over minutes.
    pub noise: f64,
    pub drift: f64,
    /// The most requests a second that the generator can send.
    pub generator: f64,
    /// The generator stalls in every burst whose number is a multiple of this.
    pub stalled_bursts: Option<usize>,
    bursts: usize,
    /// The seconds that a deployment takes to start.
    pub restart: f64,
    /// The seconds after which a deployment that does not start is given up.
    pub start_timeout: f64,
    /// The seconds that all trials have taken.
    pub spent: f64,
    speed: f64,
    random: Pcg64Mcg,
    pub trials: Vec<Trial>,
    pub keeps_trials: bool,
    running: Deployment,
}

impl<F: Fn(&Deployment) -> Option<Server>> AnalyticLab<F> {
    pub fn new(servers: F, seed: u64) -> Self {
        let (random, running) = (Pcg64Mcg::seed_from_u64(!seed), Deployment::default());
        Self {
            servers,
            noise: 0.05,
            drift: 0.15,
            generator: f64::INFINITY,
            stalled_bursts: None,
            bursts: 0,
            restart: 0.3,
            start_timeout: 0.0,
            spent: 0.0,
            speed: 0.0,
            random,
            trials: Vec::new(),
            keeps_trials: false,
            running,
        }
    }

    fn measure(&mut self, server: Server, spec: &TrialSpec) -> Measurement {
        let noise = self.noise * self.random.sample::<f64, _>(StandardNormal);
        let (rate, seconds) = (server.rate * (self.drift * self.speed + noise).exp(), spec.duration.as_secs_f64());
        let (offered, mean) = match spec.load {
            // Within a trial a queue grows no further than by chance, and by what arrives in excess.
            Load::Rate(Rate(load)) => {
                let slack = (rate - load).max((rate / seconds).sqrt());
                (load, server.burstiness / slack + (load / rate - 1.0).max(0.0) * seconds / 2.0)
            }
            Load::Users(Count(users)) => {
                let half = (rate * THINK_SECONDS - f64::from(users) - server.burstiness) / rate / 2.0;
                let mean = (half * half + server.burstiness * THINK_SECONDS / rate).sqrt() - half;
                (f64::from(users) / (THINK_SECONDS + mean), mean)
            }
            Load::Connections(Count(connections)) => (rate, f64::from(connections) / rate),
            _ => (1.0 / seconds, server.burstiness / rate),
        };
        let is_paced = spec.load.is_paced();
        let is_burst = matches!(spec.load, Load::Connections(_));
        self.bursts += usize::from(is_burst);
        let is_stalled = is_burst && self.stalled_bursts.is_some_and(|every| self.bursts.is_multiple_of(every));
        let generator = if is_stalled { 4.0 } else { self.generator };
        let stall = if is_paced && (self.random.random_bool(server.stalls) || offered < server.min_rate) {
            10.0 * MEAN_LIMIT
        } else {
            0.0
        };
        let mut tallies = [Tally::COARSE; 2];
        for (place, weight) in quantiles().into_iter().enumerate() {
            let is_dynamic = (place as f64) < (server.dynamic * SAMPLES as f64).round();
            tallies[usize::from(is_dynamic)].record(RequestOutcome::Ok(Duration::from_secs_f64(weight * mean + stall)));
        }
        tallies[0].failed = u64::from(is_paced && offered > server.cliff * rate);
        let class = |(name, tally): (&str, Tally)| ClassTally {
            name: name.to_owned(),
            derived: false,
            lag_corrected: tally.clone(),
            observed: tally,
        };
        Measurement {
            duration: spec.duration,
            classes: ["static", "dynamic"].into_iter().zip(tallies).map(class).collect(),
            completed: (offered.min(rate).min(generator) * seconds).ceil() as u64,
            generators: Vec::from_iter((offered > generator).then(|| saturated_generator(spec))),
            ..Measurement::default()
        }
    }
}

/// The means of equally likely parts of the exponential distribution, the highest first. Their own mean is 1.
fn quantiles() -> [f64; SAMPLES] {
    let beyond = |part: usize| Some(part as f64 / SAMPLES as f64).filter(|&p| p > 0.0).map_or(0.0, |p| p - p * p.ln());
    std::array::from_fn(|part| (beyond(part + 1) - beyond(part)) * SAMPLES as f64)
}

fn saturated_generator(spec: &TrialSpec) -> EventLoopStats {
    let mut lag = Histogram::COARSE;
    lag.record(*spec.duration / 4);
    EventLoopStats {
        started_late: Default::default(),
        host: String::new(),
        cpus: Default::default(),
        lag,
        busy: Share(1.0),
        cpu_wait: Reading::Value(Share(0.0)),
    }
}

impl<F: Fn(&Deployment) -> Option<Server>> Lab for AnalyticLab<F> {
    fn run(&mut self, spec: &TrialSpec) -> Result<Trial, CommandError> {
        let is_running = std::mem::replace(&mut self.running, spec.deployment.clone()) == spec.deployment;
        let restart = if is_running { 0.0 } else { self.restart };
        let (outcome, seconds) = match (self.servers)(&spec.deployment) {
            Some(server) => {
                let seconds =
                    if spec.load == Load::OneOfEach { 0.0 } else { (*spec.warmup + *spec.duration).as_secs_f64() };
                (TrialOutcome::Measured(Box::new(self.measure(server, spec))), seconds)
            }
            None => (
                TrialOutcome::FailedToStart(ServerFailure {
                    message: "it ended".into(),
                    output: "no such mode".into(),
                }),
                self.start_timeout,
            ),
        };
        let took = restart + seconds + 0.02;
        self.spent += took;
        let kept = (-took / DRIFT_TIME).exp();
        self.speed = kept * self.speed + (1.0 - kept * kept).sqrt() * self.random.sample::<f64, _>(StandardNormal);
        let trial = Trial::new(spec.clone(), outcome, Span::from_secs(took));
        self.trials.extend(self.keeps_trials.then(|| trial.clone()));
        Ok(trial)
    }
}
