//! Runs to report on, made by a seeded model of one server with exponential service.

use std::time::Duration;

use corewise_model::doubts::Doubt;
use corewise_model::failure::{FailureCause, ServerFailure};
use corewise_model::load::{Load, LoadUnit};
use corewise_model::measurement::*;
use corewise_model::reading::Reading;
use corewise_model::results::*;
use corewise_model::run::{HostMetadata, RunMetadata, StoredRun};
use corewise_model::slo::Slo;
use corewise_model::tally::{RequestOutcome, Tally};
use corewise_model::trial::*;
use corewise_model::units::{Count, Rate, Share, Span};
use corewise_stats::Histogram;
use rand::{RngExt, SeedableRng};

/// The simulated server's rate in requests/s. `mean<5ms` then holds up to 1,800.
const SERVICE_RATE: f64 = 2000.0;
const SLICES: usize = 40;

pub fn slo(text: &str) -> Slo {
    text.parse().unwrap()
}

/// Requests take turns among the classes. One that finds half a second of work waiting is refused with a 503.
pub fn trial(purpose: TrialPurpose, rate: f64, seconds: f64, classes: &[&str]) -> Trial {
    let seed = rate as u64;
    let mut random = rand_pcg::Pcg64::seed_from_u64(seed);
    let mut draw = |rate: f64| -(1.0 - random.random::<f64>()).ln() / rate;
    let class = |name: &&str| ClassTally::new(*name, Tally::FINE);
    let mut measured = Measurement {
        duration: Span::from_secs(seconds),
        classes: classes.iter().map(class).collect(),
        slices: vec![TimeSlice { classes: vec![Tally::COARSE; classes.len()], lag: Span::default() }; SLICES],
        connections_opened: 24,
        ..Measurement::default()
    };
    let (mut scheduled, mut free, mut lag) = (draw(rate), 0.0, Histogram::COARSE);
    while scheduled < seconds {
        let (outcome, status, ended) = if free - scheduled > 0.5 {
            *measured.faults.entry(FailureCause::Status).or_default() += 1;
            (RequestOutcome::Failed, 503, scheduled)
        } else {
            free = scheduled.max(free) + draw(SERVICE_RATE);
            measured.completed += u64::from(free < seconds);
            (RequestOutcome::Ok(Duration::from_secs_f64(free - scheduled)), 200, free)
        };
        let class = lag.count() as usize % classes.len();
        *measured.statuses.entry(status).or_default() += 1;
        measured.classes[class].observed.record(outcome);
        measured.classes[class].lag_corrected.record(outcome);
        measured.slices[((ended / seconds * SLICES as f64) as usize).min(SLICES - 1)].classes[class].record(outcome);
        lag.record(Duration::from_secs_f64(draw(3e5)));
        scheduled += draw(rate);
    }
    measured.bytes = measured.completed * 1250;
    let (host, cpu) =
        ("web1".to_owned(), Reading::Value(Share(measured.achieved().0.min(SERVICE_RATE) / SERVICE_RATE)));
    measured.tiers.push(TierCpuUsage { name: "nginx".into(), host: host.clone(), cpus: "0".parse().unwrap(), cpu });
    let (busy, cpu_wait) = (Share(rate / 15_000.0), Reading::Value(Share(0.0)));
    measured.generators.push(EventLoopStats {
        host,
        cpus: "1".parse().unwrap(),
        lag,
        busy,
        cpu_wait,
        started_late: Default::default(),
    });
    let (duration, load) = (measured.duration, Load::Rate(Rate(rate)));
    let spec = TrialSpec::new(purpose, load, Span::default(), duration, seed);
    Trial::new(spec, TrialOutcome::Measured(Box::new(measured)), duration)
}

pub fn measured(trial: &mut Trial) -> &mut Measurement {
    let TrialOutcome::Measured(measured) = &mut trial.outcome else { panic!("not measured") };
    measured
}

pub fn crash() -> ServerFailure {
    let output = "[alert] worker process 4242 exited on signal 11\r\n[emerg] malloc(65536) failed\n".into();
    ServerFailure { message: "nginx ended on signal 11".into(), output }
}

pub fn objective(text: &str, estimate: Option<f64>, low: f64, high: Option<f64>, limited_by: LimitedBy) -> SloCapacity {
    let interval = Interval { estimate, low, high };
    SloCapacity {
        slo: slo(text),
        capacity: Some(Capacity::new(interval, LoadUnit::RequestsPerSecond, limited_by)),
        limiting_clause: Some(slo(text).clauses[0].to_string()),
        server_cpu: Some(Share(low / SERVICE_RATE)),
        generator_cpu: Some(Share(0.12)),
        at_capacity: None,
        finding: None,
        failures: Vec::new(),
        curve: Vec::new(),
        curve_of: None,
        open_streams: None,
        uncertainty: None,
        shared_tiers: Vec::new(),
        sizing: None,
    }
}

pub fn capacity_result(objectives: Vec<SloCapacity>) -> CommandResult {
    let (capacity, took) = (objectives[0].capacity, Span::from_secs(45.0));
    let details =
        CapacityResult { capacity, objectives, trials: 15, took, measured: None, warm_up_seconds: None, speed: None };
    CommandResult::new(Some(ResultDetails::Capacity(details)), Vec::new(), None)
}

/// A search with a trial of each kind: 4 crashed, 5 has errors, and 8 is invalid.
pub fn capacity_run(classes: &[&str]) -> StoredRun {
    let with_load = |load, trial: Trial| Trial { spec: TrialSpec { load, ..trial.spec }, ..trial };
    let mut trials = vec![
        with_load(Load::OneOfEach, trial(TrialPurpose::Probe, 1000.0, 0.003, classes)),
        with_load(Load::Connections(Count(64)), trial(TrialPurpose::Saturate, 1990.0, 2.0, classes)),
        trial(TrialPurpose::Light, 200.0, 3.0, classes),
    ];
    let rates = [3000.0, 2600.0, 1000.0, 1500.0, 1900.0, 1700.0, 1860.0, 1760.0, 1835.0, 1780.0, 1815.0];
    trials.extend(rates.map(|rate| trial(TrialPurpose::Search, rate, 3.0, classes)));
    trials.push(trial(TrialPurpose::Confirm, 1795.0, 10.0, classes));
    trials[3].outcome = TrialOutcome::Crashed(crash());
    measured(&mut trials[7]).classes.iter_mut().for_each(|class| class.lag_corrected = Tally::FINE);
    let mut result =
        capacity_result(vec![objective("mean<5ms", Some(1803.4), 1778.9, Some(1831.2), LimitedBy::Server)]);
    result.doubts.push(Doubt::server_crashed(trials[3].spec.load, &crash()));
    result.run = Some("corewise-runs/first".into());
    run("capacity", trials, result)
}

/// A search of many short trials, with a curve and a record of speed. The first tenth of them warm the server.
pub fn curve_run(count: usize) -> StoredRun {
    let step = |index: usize| {
        let purpose = if index < count / 10 { TrialPurpose::WarmUp } else { TrialPurpose::Search };
        trial(purpose, 400.0 + (index * 617 % 1550) as f64, 0.1, &["page"])
    };
    let point = |load: f64| {
        let mean_ms = |service_rate: f64| (load < service_rate).then(|| 1e3 / (service_rate - load));
        let [estimate, low, high] = [1.0, 1.05, 0.95].map(|factor| mean_ms(factor * SERVICE_RATE));
        CurvePoint { load, latency_ms: Interval { estimate, low: low.unwrap(), high } }
    };
    let reading = |second: u8| {
        let (seconds, warm) = (f64::from(second), second > 12);
        let speed = if warm { 1.0 + 0.25 * (seconds / 4.0).sin() } else { seconds / 13.0 };
        let interval = Interval { estimate: Some(speed), low: 0.93 * speed, high: Some(1.07 * speed) };
        SpeedPoint { seconds, speed: interval, cpu_ms_per_request: Some(0.5 / speed), warm }
    };
    let found = SloCapacity {
        curve: (4..=40).map(|step| point(50.0 * f64::from(step))).collect(),
        curve_of: Some("mean<5ms".into()),
        open_streams: None,
        uncertainty: Some(Uncertainty { sampling: Share(0.04), wandering: Share(0.09) }),
        ..objective("mean<5ms", Some(1800.0), 1700.0, Some(1900.0), LimitedBy::Server)
    };
    let mut run = run("capacity", (0..count).map(step).collect(), capacity_result(vec![found]));
    let search = search_of(&mut run);
    (search.took, search.measured) = (Span::from_secs(60.0), Some(Span::from_secs(45.0)));
    search.warm_up_seconds = Some(12.5);
    search.speed = Some(SpeedRecord { wander: Share(0.18), points: (1..=60).map(reading).collect() });
    run
}

pub fn search_of(run: &mut StoredRun) -> &mut CapacityResult {
    let Some(ResultDetails::Capacity(search)) = &mut run.result.as_mut().unwrap().details else { panic!("no search") };
    search
}

pub fn load_run(rate: f64, objective: &str, classes: &[&str]) -> StoredRun {
    let trial = trial(TrialPurpose::Given, rate, 10.0, classes);
    let result = load_result(&trial, objective);
    run("load", vec![trial], result)
}

pub fn load_result(trial: &Trial, objective: &str) -> CommandResult {
    let details = LoadResult::new(&trial.spec, trial.measurement().unwrap(), &[slo(objective)]);
    CommandResult::new(Some(ResultDetails::Load(Box::new(details))), Vec::new(), None)
}

fn run(question: &str, trials: Vec<Trial>, result: CommandResult) -> StoredRun {
    let host = HostMetadata {
        name: "web1".into(),
        kernel: "Linux 6.1.0".into(),
        cpu_model: None,
        packages: 1,
        cores: 2,
        cpus: "0-1".parse().unwrap(),
        memory_bytes: Some(8 << 30),
        server_cpus: "0".parse().unwrap(),
        generator_cpus: "1".parse().unwrap(),
    };
    let facts = RunMetadata {
        title: None,
        directory: None,
        format_version: 1,
        question: question.into(),
        started: "2026-03-14T09:26:53Z".parse().unwrap(),
        target: "nginx".into(),
        workload: "GET /".into(),
        settings: [("workers".into(), "1".into()), ("sendfile".into(), "on".into())].into(),
        programs: [("corewise".into(), "0.1.0".into()), ("nginx".into(), "1.22.1".into())].into(),
        hosts: vec![host],
    };
    let configs = [("nginx.conf".into(), "worker_processes 1;\nhttp {\n    sendfile on;\n}\n".into())].into();
    StoredRun {
        study: "format_version = 1\nstack = \"nginx\"\n".into(),
        metadata: facts,
        configs,
        trials,
        result: Some(result),
    }
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
