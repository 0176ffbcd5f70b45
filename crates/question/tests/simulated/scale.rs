//! Scaling, where each size's true capacity is known.

use corewise_model::deployment::Deployment;
use corewise_model::doubts::Doubt;
use corewise_model::placement::{Core, PlacementPlan};
use corewise_model::reading::Reading;
use corewise_model::results::scale::{Boundary, ScaleResult, UslFit};
use corewise_model::results::{CommandError, CommandResult, ErrorCode, Interval, ResultDetails};
use corewise_model::trial::{Trial, TrialOutcome, TrialPurpose, TrialSpec};
use corewise_model::units::{Count, Share, Span};
use corewise_question::scale::ScaleQuestion;
use corewise_question::scale::usl::{CapacityPoint, fit};
use corewise_question::{CapacityQuestion, Lab, Question, ask};
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64Mcg;

use crate::lab::{Generator, SimulatedLab, server_failure};
use crate::server::Server;

/// One queue, whose speed depends on the cores. The machine has two sockets of four.
struct Machine {
    lab: SimulatedLab,
    speed: fn(f64) -> f64,
}

impl Lab for Machine {
    fn run(&mut self, spec: &TrialSpec) -> Result<Trial, CommandError> {
        let used = spec.deployment.cores.unwrap().0 as usize;
        // The second socket is a slower one.
        let first = spec.deployment.server_cpus.as_ref().map_or(0, |cpus| cpus[0]);
        self.lab.server = Server::exponential((self.speed)(used as f64) * if first < 4 { 1.0 } else { 0.7 });
        let core =
            |cpu: usize| Core { package: cpu as i32 / 4, node: None, cache: None, cpus: [cpu].into_iter().collect() };
        let plan = PlacementPlan {
            server: (first..first + used).collect(),
            cores: (0..8).map(core).collect(),
            ..PlacementPlan::default()
        };
        Ok(Trial { plan: Some(plan), ..self.lab.run(spec)? })
    }
}

fn machine(speed: fn(f64) -> f64, seed: u64) -> Machine {
    Machine { lab: SimulatedLab::new(Server::exponential(1.0), Generator::PERFECT, seed), speed }
}

fn question(slos: &str, cores: &[u32], seed: u64) -> ScaleQuestion {
    let budget = Span::from_secs(30.0 * cores.len() as f64);
    let deployments = cores.iter().map(|&cores| Deployment { cores: Some(Count(cores)), ..Deployment::default() });
    ScaleQuestion {
        search: CapacityQuestion { budget, ..crate::question(slos, seed) },
        deployments: deployments.collect(),
        die: None,
    }
}

fn found(result: &CommandResult) -> &ScaleResult {
    match &result.details {
        Some(ResultDetails::Scale(found)) => found,
        _ => panic!("no details in {result:?}"),
    }
}

fn covers(interval: Interval, truth: f64) -> bool {
    interval.low <= truth && interval.high.is_none_or(|high| truth <= high)
}

#[test]
fn the_fit_reproduces_the_published_ones() {
    let fitted = |capacities: [f64; 4]| {
        let point = |(size, capacity)| CapacityPoint { size, capacity, error: 50.0 };
        fit(&Vec::from_iter([1.0, 2.0, 4.0, 8.0].into_iter().zip(capacities).map(point))).unwrap()
    };
    let figures = |law: &UslFit| {
        format!("{:.0} {:.3} {:.4}", law.single, law.contention.estimate_or_low(), law.coherence.estimate_or_low())
    };
    let (event, thread) = (fitted([2567.0, 4355.0, 5302.0, 6626.0]), fitted([1856.0, 4090.0, 5835.0, 6563.0]));
    assert_eq!(figures(&event), "2722 0.330 0.0000");
    assert_eq!(figures(&thread), "2099 0.051 0.0216");
    assert_eq!(event.peak.unwrap().high, None);
    assert!(covers(thread.peak.unwrap(), 6.6));
}

#[test]
fn the_fits_intervals_cover_the_truth() {
    let mut random = Pcg64Mcg::seed_from_u64(1);
    let covered = (0..100).filter(|_| {
        let point = |size: f64| {
            let truth = 1000.0 * UslFit::shape(0.08, 0.002, size);
            CapacityPoint {
                size,
                capacity: truth * (1.0 + 0.03 * random.sample::<f64, _>(StandardNormal)),
                error: 0.03 * truth,
            }
        };
        let law = fit(&[1.0, 2.0, 4.0, 8.0, 16.0, 32.0].map(point)).unwrap();
        assert!(law.contention.high.unwrap() - law.contention.low < 0.15);
        covers(law.contention, 0.08) && covers(law.coherence, 0.002)
    });
    assert!(covered.count() >= 90);
}

#[test]
fn four_points_that_scatter_beyond_their_errors_still_give_intervals_that_cover_the_truth() {
    let mut random = Pcg64Mcg::seed_from_u64(2);
    let covered = (0..100).filter(|_| {
        let point = |size: f64| {
            let truth = 1000.0 * UslFit::shape(0.08, 0.01, size);
            let capacity = truth * (1.0 + 0.01 * random.sample::<f64, _>(StandardNormal));
            CapacityPoint { size, capacity, error: 0.001 * truth }
        };
        covers(fit(&[1.0, 2.0, 4.0, 8.0].map(point)).unwrap().contention, 0.08)
    });
    // The normal factor would cover it about 70 times.
    assert!(covered.count() >= 90);
}

#[test]
fn the_speedups_interval_covers_the_truth() {
    // Under mean<10ms an M/M/1 queue carries 100 requests a second less than its speed.
    let speedups = (0..40).map(|seed| {
        let result = ask(&question("mean<10ms", &[1, 2], seed), &mut machine(|cores| 600.0 * cores, seed), Vec::new());
        let result = result.unwrap();
        let curve = &found(&result).objectives[0];
        assert!(curve.fit.is_none() && curve.fit_withheld.as_ref().unwrap().contains("has 2") && curve.bend.is_none());
        curve.points[1].speedup.unwrap()
    });
    let speedups: Vec<_> = speedups.collect();
    assert!(speedups.iter().filter(|&&speedup| covers(speedup, 2.2)).count() >= 36, "{speedups:?}");
    assert!(speedups.iter().filter(|speedup| speedup.low > 1.85).count() >= 36, "{speedups:?}");
}

#[test]
fn the_knee_is_found_at_the_second_socket_and_each_size_gets_a_steady_trial() {
    let mut lab = machine(|cores| 800.0 * cores.min(4.0 + cores / 10.0), 1);
    let question = question("mean<5x mean<50ms", &[1, 2, 4, 8], 1);
    let result = ask(&question, &mut lab, Vec::new()).unwrap();
    let (found, history) = (found(&result), &lab.lab.history);
    let bend = found.objectives[1].bend.as_ref().unwrap();
    assert_eq!((&*bend.from, &*bend.to, bend.boundary), ("4 cores", "8 cores", Some(Boundary::Socket)));
    assert!(found.objectives[1].fit.is_some());
    assert!(covers(found.objectives[1].points[3].efficiency.unwrap(), 3820.0 / 780.0 / 8.0));
    // The relative limit is that of one core, where a request takes 1.25 ms and a little.
    assert!(["mean<6", "mean<7", "mean<8"].iter().any(|limit| found.objectives[0].slo.to_string().starts_with(limit)));
    let busy: Vec<_> = found.steady.iter().map(|steady| steady.utilisation.unwrap().0).collect();
    assert!(busy.len() == 4 && busy.iter().all(|busy| (0.74..0.86).contains(busy)), "{busy:?}");
    assert!(found.took.as_secs_f64() < 122.0);
    // The search on two cores starts from twice the capacity of one.
    let second = history
        .iter()
        .find(|trial| trial.spec.purpose == TrialPurpose::Search && trial.spec.deployment.cores == Some(Count(2)));
    assert_eq!(
        second.unwrap().spec.load.level().unwrap().0,
        2.0 * found.points[0].capacity.unwrap().interval.estimate_or_low()
    );
    // A resumed run goes on as the first did.
    for cut in [1, 30, history.len() - 1] {
        assert_eq!(question.next(&history[..cut]).as_ref(), Some(&history[cut].spec));
    }
}

#[test]
fn the_base_is_the_mean_of_dies_that_differ() {
    let covered = (0..10).filter(|&seed| {
        let mut question = ScaleQuestion { die: Some(Count(4)), ..question("mean<10ms", &[4, 4, 8], seed) };
        question.deployments[1].server_cpus = "4-7".parse().ok();
        // The dies carry 900 and 600 requests a second, and both together 1,500.
        let mut lab = machine(|cores| 400.0 + 150.0 * cores, seed);
        let result = ask(&question, &mut lab, Vec::new()).unwrap();
        let ScaleResult { points, steady, .. } = found(&result);
        let [one, two] = &points[..] else { panic!("{points:?}") };
        assert_eq!(Vec::from_iter(steady.iter().map(|steady| &steady.name)), ["1 die", "2 dies"]);
        assert_eq!(Vec::from_iter(one.dies.iter().map(|die| die.cpus.to_string())), ["0-3", "4-7"]);
        assert!(two.dies.is_empty(), "{two:?}");
        covers(one.capacity.unwrap().interval, 750.0) && covers(two.speedup.unwrap(), 2.0)
    });
    assert!(covered.count() >= 8);
}

#[test]
fn a_size_that_meets_no_slo_is_part_of_the_result() {
    let result = ask(&question("mean<3ms", &[1, 8], 1), &mut machine(|cores| 200.0 * cores, 1), Vec::new()).unwrap();
    let points = &found(&result).points;
    assert!(result.error.is_none() && points[0].capacity.is_none() && points[1].speedup.is_none());
    assert!(covers(points[1].capacity.unwrap().interval, 1600.0 - 333.0));
}

#[test]
fn a_size_that_does_not_start_ends_the_run_with_the_points_so_far() {
    let mut lab = machine(|cores| 500.0 * cores, 1);
    lab.lab.inject = |_, spec| {
        (spec.deployment.cores == Some(Count(2))).then(|| TrialOutcome::FailedToStart(server_failure("no", "")))
    };
    let result = ask(&question("mean<20ms", &[1, 2, 4], 1), &mut lab, Vec::new()).unwrap();
    assert_eq!(result.error.as_ref().unwrap().code, ErrorCode::StackFailed);
    assert_eq!(Vec::from_iter(found(&result).points.iter().map(|point| point.capacity.is_some())), [true, false]);
}

#[test]
fn one_quota_leaves_the_sizes_in_cores_and_is_what_cpu_use_is_a_share_of() {
    let cpu_use = |quota: Option<&str>| {
        let mut question = question("mean<10ms", &[1, 2], 1);
        question.deployments.iter_mut().for_each(|it| it.cpu_quota = quota.map(|quota| quota.parse().unwrap()));
        let result = ask(&question, &mut machine(|cores| 600.0 * cores, 1), Vec::new()).unwrap();
        let points = &found(&result).points;
        assert_eq!([&points[0].name, &points[1].name], ["1 core", "2 cores"]);
        points[0].server_cpu.unwrap().0
    };
    assert!((cpu_use(Some("0.5")) / cpu_use(None) - 2.0).abs() < 1e-9);
}

#[test]
fn a_point_that_proves_no_load_has_no_capacity_and_no_speedup() {
    let mut empty = 0;
    for seed in 0..5 {
        let mut question = question("mean<2s", &[1, 2], seed);
        question.search.budget = Span::from_secs(2.0);
        let result = ask(&question, &mut machine(|cores| 4.0 * cores, seed), Vec::new()).unwrap();
        let Some(ResultDetails::Scale(found)) = &result.details else { continue };
        for point in
            found.points.iter().filter(|point| point.capacity.is_none_or(|it| it.interval.estimate_or_low() == 0.0))
        {
            assert_eq!((point.capacity, point.speedup, point.efficiency), (None, None, None));
            empty += 1;
        }
    }
    assert!(empty > 0);
}

#[test]
fn the_steady_trial_keeps_below_a_load_that_overloaded_the_server() {
    // Its first burst sees a server twice as fast as any later trial, which keep it half busy at most.
    let (question, mut lab, mut history) = (question("mean<20ms", &[1], 1), machine(|_| 500.0, 1), Vec::new());
    let steady = loop {
        let spec = question.next(&history).unwrap();
        if spec.purpose == TrialPurpose::Steady {
            break spec.load.level().unwrap().0;
        }
        let is_burst = spec.purpose == TrialPurpose::Saturate;
        lab.speed = if is_burst { |_| 1000.0 } else { |_| 500.0 };
        let mut trial = lab.run(&spec).unwrap();
        if let (TrialOutcome::Measured(measured), false) = (&mut trial.outcome, is_burst) {
            measured.tiers[0].cpu = Reading::Value(Share(measured.server_cpu().unwrap().0 / 2.0));
        }
        history.push(trial);
    };
    assert!((300.0..400.0).contains(&steady), "{steady}");
}

#[test]
fn the_generators_share_of_a_core_is_not_that_of_the_probe() {
    let (question, mut lab, mut history) = (question("mean<20ms", &[1], 1), machine(|_| 500.0, 1), Vec::new());
    while let Some(spec) = question.next(&history) {
        let generator = Share(if spec.purpose == TrialPurpose::Probe { 1.0 } else { 0.25 });
        let doubts = vec![Doubt::shared_cores(&[0].into_iter().collect(), generator)];
        history.push(Trial { doubts, ..lab.run(&spec).unwrap() });
    }
    let doubts = question.conclude(&history).doubts;
    assert!(doubts.iter().any(|doubt| doubt.symptom.ends_with("the generator took 25%.")), "{doubts:?}");
}
