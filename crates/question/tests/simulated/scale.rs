//! Scaling, where each size's true capacity is known.

use corewise_model::deployment::Deployment;
use corewise_model::doubts::Doubt;
use corewise_model::reading::Reading;
use corewise_model::results::scale::{Boundary, ScaleResult, UslFit};
use corewise_model::results::{CommandResult, ErrorCode, ResultDetails};
use corewise_model::trial::{TrialOutcome, TrialPurpose};
use corewise_model::units::{Count, Share, Span};
use corewise_question::Question;
use corewise_question::scale::ScaleQuestion;
use corewise_question::scale::usl::{CapacityPoint, fit};
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64Mcg;

use crate::lab::{SimulatedLab, server_failure};
use crate::server::Server;
use crate::{covers, rounds};

/// One queue, whose speed depends on the cores. The second socket is a slower one.
fn machine(speed: fn(f64) -> f64, seed: u64) -> SimulatedLab {
    let server = move |deployment: &Deployment| {
        let socket = if deployment.server_cpus.is_some() { 0.7 } else { 1.0 };
        Some(Server::exponential(socket * speed(f64::from(deployment.cores?.0))))
    };
    SimulatedLab::of(server, seed)
}

fn question(slos: &str, cores: &[u32], seed: u64) -> ScaleQuestion {
    let deployments = cores.iter().map(|&cores| Deployment { cores: Some(Count(cores)), ..Deployment::default() });
    let search = crate::question(slos, 30.0 * cores.len() as f64, seed);
    ScaleQuestion { search, deployments: deployments.collect(), die: None }
}

fn found(result: &CommandResult) -> &ScaleResult {
    match &result.details {
        Some(ResultDetails::Scale(found)) => found,
        _ => panic!("no details in {result:?}"),
    }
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
    let speedups = crate::seeds(30).map(|seed| {
        let (result, _) = machine(|cores| 600.0 * cores, seed).ask(&question("mean<10ms", &[1, 2], seed));
        let curve = &found(&result).objectives[0];
        assert!(curve.fit.is_none() && curve.fit_withheld.as_ref().unwrap().contains("has 2") && curve.bend.is_none());
        curve.points[1].speedup.unwrap()
    });
    let speedups: Vec<_> = speedups.collect();
    assert!(crate::rate("speedups, covered", &speedups, |&speedup| covers(speedup, 2.2)) >= 0.85, "{speedups:?}");
    assert!(crate::rate("speedups, narrow", &speedups, |speedup| speedup.low > 1.85) >= 0.9, "{speedups:?}");
}

#[test]
fn the_knee_is_found_at_the_second_socket_and_each_size_gets_a_steady_trial() {
    let mut lab = machine(|cores| 800.0 * cores.min(4.0 + cores / 10.0), 1);
    let question = question("mean<5x mean<50ms", &[1, 2, 4, 8], 1);
    let (result, history) = lab.ask(&question);
    let found = found(&result);
    let bend = found.objectives[1].bend.as_ref().unwrap();
    assert_eq!((&*bend.from, &*bend.to, bend.boundary), ("4 cores", "8 cores", Some(Boundary::Socket)));
    assert!(found.objectives[1].fit.is_some());
    assert!(covers(found.objectives[1].points[3].efficiency.unwrap(), 3820.0 / 780.0 / 8.0));
    // The relative limit is that of one core, where a request takes 1.25 ms and a little.
    assert!(["mean<6", "mean<7", "mean<8"].iter().any(|limit| found.objectives[0].slo.to_string().starts_with(limit)));
    let busy: Vec<_> = found.steady.iter().map(|steady| steady.utilisation.unwrap().0).collect();
    assert!(busy.len() == 4 && busy.iter().all(|busy| (0.74..0.86).contains(busy)), "{busy:?}");
    assert!(found.took.as_secs_f64() < 122.0);
    // A resumed run goes on as the first did.
    rounds(&history).step_by(7).for_each(|(before, round)| assert_eq!(question.next(before), round));
}

#[test]
fn more_sizes_than_can_run_together_share_the_budget() {
    let (result, _) = machine(|cores| 200.0 * cores, 1).ask(&question("mean<20ms", &[1, 2, 3, 4, 6, 8], 1));
    let found = found(&result);
    assert!((170.0..185.0).contains(&found.took.as_secs_f64()) && found.steady.len() == 6, "{}", found.took);
    for point in &found.points {
        let truth = (200.0 * point.size - 50.0) / 150.0;
        assert!((point.speedup.unwrap().estimate.unwrap() / truth - 1.0).abs() < 0.12, "{point:?}");
    }
}

#[test]
fn the_base_is_the_mean_of_dies_that_differ() {
    let covered = (0..5).filter(|&seed| {
        let mut question = ScaleQuestion { die: Some(Count(4)), ..question("mean<10ms", &[4, 4, 8], seed) };
        question.deployments[1].server_cpus = "4-7".parse().ok();
        // The dies carry 900 and 600 requests a second, and both together 1,500.
        let mut lab = machine(|cores| 400.0 + 150.0 * cores, seed);
        let (result, _) = lab.ask(&question);
        let ScaleResult { points, steady, .. } = found(&result);
        let [one, two] = &points[..] else { panic!("{points:?}") };
        assert_eq!(Vec::from_iter(steady.iter().map(|steady| &steady.name)), ["1 die", "2 dies"]);
        assert_eq!(Vec::from_iter(one.dies.iter().map(|die| die.cpus.to_string())), ["0-3", "4-7"]);
        assert!(two.dies.is_empty(), "{two:?}");
        covers(one.capacity.unwrap().interval, 750.0) && covers(two.speedup.unwrap(), 2.0)
    });
    assert!(covered.count() >= 4);
}

#[test]
fn a_size_that_meets_no_slo_is_part_of_the_result() {
    let (result, _) = machine(|cores| 200.0 * cores, 1).ask(&question("mean<3ms", &[1, 8], 1));
    let points = &found(&result).points;
    assert!(result.error.is_none() && points[0].capacity.is_none() && points[1].speedup.is_none());
    assert!(covers(points[1].capacity.unwrap().interval, 1600.0 - 333.0));
}

#[test]
fn a_size_that_does_not_start_is_an_error_that_keeps_the_smaller_ones() {
    let mut lab = machine(|cores| 500.0 * cores, 1);
    lab.inject = |_, spec| {
        (spec.deployment.cores == Some(Count(2))).then(|| TrialOutcome::FailedToStart(server_failure("no", "")))
    };
    let (result, _) = lab.ask(&question("mean<20ms", &[1, 2, 4], 1));
    assert_eq!(result.error.as_ref().unwrap().code, ErrorCode::StackFailed);
    let points = &found(&result).points;
    let smallest = points[0].capacity.unwrap().interval.estimate.unwrap();
    assert!((425.0..475.0).contains(&smallest) && points[1].capacity.is_none(), "{points:?}");
}

#[test]
fn one_quota_leaves_the_sizes_in_cores_and_is_what_cpu_use_is_a_share_of() {
    let cpu_use = |quota: Option<&str>| {
        let mut question = question("mean<10ms", &[1, 2], 1);
        question.deployments.iter_mut().for_each(|it| it.cpu_quota = quota.map(|quota| quota.parse().unwrap()));
        let (result, _) = machine(|cores| 600.0 * cores, 1).ask(&question);
        let points = &found(&result).points;
        assert_eq!([&points[0].name, &points[1].name], ["1 core", "2 cores"]);
        points[0].server_cpu.unwrap().0 / points[0].capacity.unwrap().interval.estimate_or_low()
    };
    let [half, whole] = [Some("0.5"), None].map(cpu_use);
    assert!((half / whole - 2.0).abs() < 0.1, "{half} {whole}");
}

#[test]
fn a_point_that_proves_no_load_has_no_capacity_and_no_speedup() {
    let mut empty = 0;
    for seed in 0..5 {
        let mut question = question("mean<100ms", &[1, 2], seed);
        question.search.budget = Span::from_secs(2.0);
        let (result, _) = machine(|cores| 4.0 * cores, seed).ask(&question);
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
    // Its CPU is half busy at most.
    let (question, mut lab, mut history) = (question("mean<20ms", &[1], 1), machine(|_| 500.0, 1), Vec::new());
    while let [spec] = &question.next(&history)[..] {
        let mut trial = lab.run_one(spec.clone());
        if let TrialOutcome::Measured(measured) = &mut trial.outcome {
            measured.tiers[0].cpu = Reading::Value(Share(measured.server_cpu().unwrap().0 / 2.0));
        }
        history.push(trial);
    }
    let steady = found(&question.conclude(&history)).steady[0].load.level().unwrap().0;
    assert!((300.0..400.0).contains(&steady), "{steady}");
}

#[test]
fn the_generators_share_of_a_core_is_not_that_of_the_probe() {
    let question = question("mean<20ms", &[1], 1);
    let (_, mut history) = machine(|_| 500.0, 1).ask(&question);
    for trial in &mut history {
        let generator = Share(if trial.spec.purpose == TrialPurpose::Probe { 1.0 } else { 0.25 });
        trial.doubts = vec![Doubt::shared_cores(&[0].into_iter().collect(), generator)];
    }
    let doubts = question.conclude(&history).doubts;
    assert!(doubts.iter().any(|doubt| doubt.symptom.ends_with("the generator took 25%.")), "{doubts:?}");
}
