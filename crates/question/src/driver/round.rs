//! The loads, lengths and turns of one round.

use std::ops::Range;

use corewise_model::deployment::Deployment;
use corewise_model::flow::FlowSpec;
use corewise_model::load::{Load, LoadUnit};
use corewise_model::measurement::Measurement;
use corewise_model::slo::Slo;
use corewise_model::trial::{Trial, TrialPurpose, TrialSpec};
use corewise_model::units::{Count, Share, Span};
use corewise_stats::paired::{mean, median, ratio_of_sums};

use super::loads;
use super::replicate::{fast_forward_seconds, trials_of};
use super::state::{Driver, Focus};
use super::warm_up::Warming;
use crate::estimate::Evidence;
use crate::probe;
use crate::search::{allowed_mean, tightest_limit};

/// Trials are lengthened only so far that a replicate still has this many rounds.
pub const MIN_ROUNDS: f64 = 5.0;
const MIN_TRIAL_SECONDS: f64 = 0.1;
/// A crash of corewise loses one round.
const MAX_ROUND_SECONDS: f64 = 10.0;
/// A trial is lengthened until it holds this many requests and lasts this many latencies, as far as the time allows.
const WANTED_REQUESTS: f64 = 60.0;
const WANTED_LATENCIES: f64 = 5.0;
/// However little time there is, a trial lasts this many latencies. No request would depart during a shorter one.
const MIN_LATENCIES: f64 = 2.0;
/// Beyond this, the longest round holds too few streams' lengths for the number that are open to settle.
const LONG_STREAM_SECONDS: f64 = 1.0;
/// The shortest step of a warm-up, in seconds.
const WARM_UP_STEP: f64 = 0.2;
/// The shortest and the longest turn, in seconds. Shorter turns cancel more of the machine's changes in speed.
const TURN_SECONDS: Range<f64> = 0.01..1.0;
/// The most of a closed loop's turn that may go to filling and draining it.
const MAX_IDLE_SHARE: f64 = 0.01;
/// An open load's turn lasts this many of the mean latencies that the SLO allows, so that its queue nears the steady state.
/// With 3, a simulated capacity was 8% too high.
const TURN_LATENCIES: f64 = 20.0;
/// A closed loop has as many connections as the server clears within the SLO's limit, or this many seconds if that is less.
const QUEUE_SECONDS: f64 = 0.25;
/// Or this many, if it takes turns and its CPUs are full anyway. A shorter queue allows shorter turns.
const INTERLEAVED_QUEUE_SECONDS: f64 = 0.004;
/// The fewest and the most connections of a closed loop, for each CPU of the server.
const CONNECTIONS_PER_CPU: Range<f64> = 8.0..64.0;
/// If the generator was no busier than this under saturation, in CPUs, one event loop is enough.
const ONE_LOOP_BUSY: f64 = 0.4;
/// The most of the budget that new visitors may take to reach their places in their scripts, after each start.
const FAST_FORWARD_SHARE: f64 = 0.4;
/// The share of a trial that is not measured, where the queue needs time to reach its steady state.
const SETTLING_SHARE: f64 = 0.25;
/// A server mostly waits if it has this many requests in flight without any queueing.
const MIN_WAITING: f64 = 4.0;
/// The throughput is taken from so many of the latest closed loops.
const RECENT_CLOSED_LOOPS: usize = 4;
/// A light load, and the common load at which latencies are compared, as shares of the throughput and of the capacity.
const LIGHT_SHARE: f64 = 0.1;
const COMMON_SHARE: f64 = 0.5;
/// The sizes of `scale` are compared at this utilisation.
const STEADY_UTILISATION: f64 = 0.8;

pub struct Round<'a> {
    driver: &'a Driver<'a>,
    group: &'a [&'a Deployment],
    /// The trials so far of each deployment.
    trials: Vec<Vec<&'a Trial>>,
    /// For each, the seconds that a request takes on the idle server, and its requests per second when saturated.
    idle: Vec<f64>,
    throughput: Vec<f64>,
}

fn closed_loops<'a>(trials: &[&'a Trial]) -> impl DoubleEndedIterator<Item = &'a Measurement> {
    trials
        .iter()
        .filter(|trial| matches!(trial.spec.load, Load::Connections(_)))
        .filter_map(|trial| trial.measurement())
}

/// Whether the server's CPU time and its hosts' steal time filled its CPUs, in the latest steps of its warm-ups. A host's
/// steal time may be that of a generator beside it, so this is only good enough to choose a load by.
fn was_full_in_warm_up(trials: &[&Trial]) -> bool {
    let taken = |trial: &&Trial| {
        let Measurement { hosts, tiers, .. } = trial.measurement()?;
        let own = hosts.iter().filter(|host| tiers.iter().any(|tier| tier.host == host.name));
        let steal = own.filter_map(|host| host.steal.value());
        Some(trial.utilisation()?.0 + steal.map(|share| share.0).fold(0.0, f64::max))
    };
    let steps = trials.iter().rev().filter(|trial| trial.spec.purpose == TrialPurpose::WarmUp);
    mean(steps.take(RECENT_CLOSED_LOOPS).filter_map(taken)) > Share::SATURATED.0
}

impl<'a> Round<'a> {
    pub fn new(driver: &'a Driver<'a>, group: &'a [&'a Deployment]) -> Self {
        let trials: Vec<_> = group.iter().map(|deployment| trials_of(&driver.history, deployment)).collect();
        let idle: Vec<_> = trials.iter().map(|trials| probe::latency(trials)).collect();
        let throughput = |(trials, idle): (&Vec<&Trial>, &f64)| {
            let recent = closed_loops(trials).rev().take(RECENT_CLOSED_LOOPS).map(|measured| measured.achieved().0);
            Some(mean(recent.filter(|&rate| rate > 0.0))).filter(|rate| rate.is_finite()).unwrap_or(0.5 / idle)
        };
        Self { driver, group, throughput: trials.iter().zip(&idle).map(throughput).collect(), trials, idle }
    }

    fn slowest(&self) -> f64 {
        self.throughput.iter().copied().fold(f64::INFINITY, f64::min)
    }

    /// The seconds that a trial needs to hold enough requests, and to outlast their latency.
    pub fn needed(&self) -> f64 {
        let latency = self.idle.iter().copied().fold(0.0, f64::max);
        (WANTED_REQUESTS / self.slowest()).max(WANTED_LATENCIES * latency)
    }

    /// Whether the load is of users, who complete too few requests in a second for a trial.
    pub fn has_few_users(&self) -> bool {
        self.driver.search.scale.unit == LoadUnit::Users && self.slowest() < WANTED_REQUESTS
    }

    /// The lowest mean latency so far of the slowest deployment, in seconds. A probe's alone may be that of a cold server.
    fn least_latency(&self) -> f64 {
        let least =
            |trials: &Vec<&Trial>| trials.iter().filter_map(|it| it.measurement()?.observed(None).ok.mean()).min();
        self.trials.iter().filter_map(least).max().unwrap_or_default().as_secs_f64()
    }

    /// The seconds of latency that are not service time, such as a network's round trip, of the deployment with most.
    fn longest_delay(&self) -> f64 {
        let delay = |(trials, throughput): (&Vec<&Trial>, &f64)| {
            let quick = trials.iter().filter_map(|trial| trial.measurement()?.observed(None).unqueued_latency()).min();
            quick.unwrap_or_default().as_secs_f64() - 1.0 / throughput
        };
        self.trials.iter().zip(&self.throughput).map(delay).fold(0.0, f64::max)
    }

    /// The seconds until the number of open streams has followed a load, if they last too long for a usual trial. That is
    /// their hold, or twice their length on the idle server, since they last longer under load.
    fn build_up(&self) -> Option<f64> {
        let has_streams =
            self.trials.iter().flatten().any(|it| it.measurement().is_some_and(|it| it.streams.is_some()));
        let length = || Some(self.least_latency()).filter(|&length| has_streams && length > LONG_STREAM_SECONDS);
        self.driver.search.scale.hold.map(|hold| hold.as_secs_f64()).or_else(|| Some(2.0 * length()?))
    }

    /// The seconds by which each connection of a closed loop prolongs a turn, on the deployment with most. That is a
    /// request's service time, or more if clients have whole pages to finish, or some requests take far longer than others.
    fn drain_per_connection(&self) -> f64 {
        let drain = |trial: &&Trial| {
            let TrialSpec { load: Load::Connections(Count(count)), duration, turn, .. } = trial.spec else {
                return None;
            };
            let turns = duration.div_duration_f64(*turn.unwrap_or(duration)).ceil();
            Some(trial.measurement()?.duration.saturating_sub(*duration).as_secs_f64() / turns / f64::from(count))
        };
        let usual =
            |trials: &Vec<&Trial>| median(trials.iter().rev().filter_map(drain).take(RECENT_CLOSED_LOOPS).collect());
        self.trials.iter().filter_map(usual).fold(1.0 / self.slowest(), f64::max)
    }

    fn limit(&self) -> Option<f64> {
        Some(tightest_limit(self.driver.slos.as_ref()?)?.as_secs_f64())
    }

    /// The length of each deployment's trial, in a replicate of `length` seconds that is to have so many rounds.
    pub fn seconds(&self, purpose: TrialPurpose, length: f64, rounds: f64) -> f64 {
        let sides = self.group.len() as f64;
        // The queue of users takes about their think time to follow a change of load.
        let think =
            self.driver.search.scale.think_time.filter(|_| purpose != TrialPurpose::Saturate).unwrap_or_default();
        let usual = (length / rounds).min(self.driver.budget / Focus::Capacity.rounds()) / sides;
        let longest = length / f64::max(rounds / 3.0, MIN_ROUNDS) / sides;
        if self.build_up().is_some() {
            return usual.min(MAX_ROUND_SECONDS).max(self.shortest_seconds());
        }
        // Closed loops that take turns need no queue to build, and more of them tell their scatter better.
        let needed = if purpose == TrialPurpose::Saturate && sides > 1.0 { self.needed() / 3.0 } else { self.needed() };
        needed
            .max(think.as_secs_f64())
            .min(longest)
            .max(usual)
            .max(MIN_LATENCIES * self.least_latency())
            .min(MAX_ROUND_SECONDS / sides)
            .max(MIN_TRIAL_SECONDS)
    }

    /// The least seconds of a trial, even of the last. Long streams end in waves, so they are measured for as long as they
    /// take to build up.
    pub fn shortest_seconds(&self) -> f64 {
        2.0 * self.build_up().unwrap_or_default()
    }

    /// A step of at least `seconds`. `each` is the time left for each deployment.
    pub fn warm_up(&self, seconds: f64, each: f64) -> Vec<TrialSpec> {
        let least = (self.needed() / 4.0).clamp(WARM_UP_STEP, 1.0).min(each / 20.0).max(MIN_TRIAL_SECONDS / 2.0);
        self.saturate(TrialPurpose::WarmUp, seconds.max(least).min(MAX_ROUND_SECONDS))
    }

    /// The same light load on each, long enough for some hundred requests if the replicate's `length` allows it.
    pub fn light(&self, length: f64) -> Vec<TrialSpec> {
        let usual = self.seconds(TrialPurpose::Saturate, length, self.driver.focus.rounds());
        let seconds = (300.0 / LIGHT_SHARE / self.slowest()).clamp(usual, 2.0 * usual);
        let rate = (30.0 / seconds).clamp(LIGHT_SHARE * self.slowest(), 3.0 * LIGHT_SHARE * self.slowest());
        let level = rate / self.driver.search.scale.requests_per_level;
        self.open(TrialPurpose::Light, vec![level; self.group.len()], seconds)
    }

    pub fn measure(&self, purpose: TrialPurpose, seconds: f64, slos: &[Slo]) -> Vec<TrialSpec> {
        let trials = || self.trials.iter().flatten().filter(|trial| trial.spec.purpose == purpose);
        let is_open = |trial: &&&Trial| trial.spec.load.is_paced();
        // Each round aims at the next SLO. Every trial counts for all of them.
        let rounds = self.trials[0].iter().filter(is_open).count();
        let (Some(slo), false) = (slos.get(rounds % slos.len().max(1)), purpose == TrialPurpose::Saturate) else {
            return self.saturate(purpose, seconds);
        };
        let evidence = |slo| {
            let warm = |trials: &Vec<&'a Trial>| match self.driver.focus {
                Focus::Capacity => Warming::of(trials).warm(trials),
                _ => trials.clone(),
            };
            Vec::from_iter(self.trials.iter().map(|trials| Evidence::new(warm(trials), slo, self.driver.search.scale)))
        };
        let capacity = |evidence: &Evidence| {
            let limit = evidence.estimator().map(|estimator| estimator.point().steady).filter(|&limit| limit > 0.0);
            limit
                .map_or(evidence.throughput() / 2.0, |limit| limit.min(2.0 * evidence.heaviest()))
                .max(evidence.lightest())
        };
        let levels = match (purpose, self.driver.focus) {
            (TrialPurpose::Steady, Focus::Scale) => evidence(&slos[0])
                .iter()
                .map(|it| at_utilisation(it).unwrap_or(STEADY_UTILISATION * capacity(it)))
                .collect(),
            (TrialPurpose::Steady, _) => {
                let earlier = self.driver.history.iter().filter(|trial| trial.spec.purpose == purpose);
                let earlier = trials().chain(earlier).find_map(|trial| trial.spec.load.level()).map(|(level, _)| level);
                let first = || COMMON_SHARE * evidence(slo).iter().map(capacity).fold(f64::INFINITY, f64::min);
                vec![earlier.unwrap_or_else(first); self.group.len()]
            }
            _ => loads::next(&evidence(slo), &self.throughput, seconds, rounds / slos.len()),
        };
        self.open(purpose, levels, seconds)
    }

    fn saturate(&self, purpose: TrialPurpose, seconds: f64) -> Vec<TrialSpec> {
        let measured = self.trials.iter().flatten().filter_map(|trial| trial.measurement());
        let cpus = measured.map(Measurement::server_cpu_count).max().unwrap_or(1).max(1) as f64;
        let (fastest, drain) = (self.throughput.iter().copied().fold(0.0, f64::max), self.drain_per_connection());
        let wanted = match self.group.len() > 1 && self.trials.iter().all(|trials| was_full_in_warm_up(trials)) {
            true => INTERLEAVED_QUEUE_SECONDS / drain,
            false => 1.5 * fastest * self.limit().map_or(QUEUE_SECONDS, |limit| limit.min(QUEUE_SECONDS)),
        };
        // No request may wait for much longer than a second on the slowest.
        let least = (CONNECTIONS_PER_CPU.start * cpus).min(self.slowest().max(2.0));
        let most = (CONNECTIONS_PER_CPU.end * cpus.sqrt()).min(self.slowest()).max(least);
        // The steps of a warm-up are compared, so they must be alike.
        let connections = Count(if purpose == TrialPurpose::WarmUp { least } else { wanted.clamp(least, most) } as u32);
        // Held streams do not wait for each other, and a search that began with few would spend its budget on doubling them.
        let connections = self.driver.search.scale.hold.map_or(connections, |_| Count(CONNECTIONS_PER_CPU.end as u32));
        let connections = connections.min(self.driver.search.connection_cap.unwrap_or(connections));
        // The server is idle while a turn's first requests are on their way, and its last responses.
        let for_delay = if purpose == TrialPurpose::WarmUp { 0.0 } else { self.longest_delay() / MAX_IDLE_SHARE };
        let turn = (2.0 * f64::from(connections.0) * drain).max(for_delay).min(TURN_SECONDS.end);
        self.specs(purpose, vec![Load::Connections(connections); self.group.len()], seconds, Some(turn))
    }

    fn open(&self, purpose: TrialPurpose, levels: Vec<f64>, seconds: f64) -> Vec<TrialSpec> {
        // The queue of users lasts from turn to turn, but its requests are sent again unmeasured.
        let turn = match (self.driver.search.scale.unit, self.driver.slos.as_deref()) {
            (LoadUnit::Users, _) => 2.0 * self.limit().unwrap_or_default(),
            (_, slos) => (TURN_LATENCIES * slos.and_then(allowed_mean).unwrap_or_default()).min(TURN_SECONDS.end),
        };
        // These two are for each deployment's telemetry, which needs the machine to itself.
        let is_whole =
            self.driver.focus == Focus::Scale && matches!(purpose, TrialPurpose::Confirm | TrialPurpose::Steady);
        let loads = levels.into_iter().map(|level| self.driver.search.load_at(level)).collect();
        self.specs(purpose, loads, seconds, (!is_whole).then_some(turn.max(self.needed() / 3.0)))
    }

    fn specs(&self, purpose: TrialPurpose, loads: Vec<Load>, seconds: f64, turn: Option<f64>) -> Vec<TrialSpec> {
        let millis = |seconds: f64| Span::from_millis((seconds * 1e3).ceil() as u64);
        let scale = self.driver.search.scale;
        // Each turn would begin with no stream open.
        let turn = turn.filter(|_| self.group.len() > 1 && self.build_up().is_none());
        let turns = turn.map(|turn| (seconds / turn.max(TURN_SECONDS.start)).round().max(1.0));
        let mut classes: Vec<_> =
            self.driver.search.goals.iter().flat_map(|goal| &goal.clauses).filter_map(|it| it.class.clone()).collect();
        classes.sort();
        classes.dedup();
        let busy = |measured: &Measurement| measured.generators.iter().map(|it| it.busy.0).sum::<f64>();
        let settling = if loads[0].is_paced() { self.settling(seconds, turns.is_some()) } else { 0.0 };
        let has_visits = matches!(loads[0], Load::Users(_) | Load::Visits(_));
        let spec = |((deployment, load), trials): ((&&Deployment, Load), &Vec<&Trial>)| {
            let is_one_loop_enough = closed_loops(trials).all(|measured| busy(measured) < ONE_LOOP_BUSY);
            let since_start = &trials[trials.iter().rposition(|trial| trial.spec.replicate.is_some()).unwrap_or(0)..];
            let allowed =
                FAST_FORWARD_SHARE * self.driver.budget / self.group.len() as f64 - fast_forward_seconds(since_start);
            let fast_forward = (has_visits && allowed > 0.0).then(|| millis(allowed));
            TrialSpec {
                warmup: millis(settling),
                flow: Some(FlowSpec { classes: classes.clone(), is_one_loop_enough, fast_forward }),
                turn: turns.map(|turns| millis((seconds - settling) / turns)),
                requests_per_level: (scale.unit != LoadUnit::RequestsPerSecond).then_some(scale.requests_per_level),
                ..self.driver.spec(deployment, purpose, load, millis(seconds - settling))
            }
        };
        self.group.iter().zip(loads).zip(&self.trials).map(spec).collect()
    }

    /// The seconds at the start of an open trial that are not measured.
    fn settling(&self, seconds: f64, is_interleaved: bool) -> f64 {
        let last = |is_chosen: fn(&Trial) -> bool| {
            self.trials.iter().filter_map(move |trials| trials.iter().rfind(|it| is_chosen(it))?.measurement())
        };
        // What a heavier trial used up, such as the allowance of a rate limit, has to come back first.
        let had_errors = last(|_| true).any(|measured| measured.observed(None).errors() > 0);
        // Where no flow is recorded, the queue has to fill first.
        let has_no_flow = last(|trial| trial.spec.flow.is_some()).any(|measured| measured.flow.is_none());
        let idle = self.idle.iter().copied().fold(f64::INFINITY, f64::min);
        if let Some(build_up) = self.build_up() {
            build_up
        } else if had_errors || (has_no_flow && !is_interleaved) {
            SETTLING_SHARE * seconds
        } else if !is_interleaved && idle * self.slowest() > MIN_WAITING {
            // On a server that mostly waits, such as a distant one, nothing would depart at first.
            (1.5 * idle).min(SETTLING_SHARE * seconds)
        } else {
            0.0
        }
    }
}

/// The load that keeps the server's CPUs as busy as the sizes of `scale` are compared at. CPU time is not proportional to
/// load, so this goes by the trials that came near it. None if none did.
fn at_utilisation(evidence: &Evidence) -> Option<f64> {
    let each = evidence.open().filter_map(|it| Some((it.trial.measurement()?.achieved().0, it.trial.utilisation()?.0)));
    let near = each.filter(|(_, busy)| (busy - STEADY_UTILISATION).abs() < 0.2);
    Some(ratio_of_sums(near)? * STEADY_UTILISATION / evidence.scale.requests_per_level)
}
