//! Trials on several hosts, whose CPUs all have the same numbers.

use corewise_model::finding::{Finding, FindingCode};
use corewise_model::load::LoadUnit;
use corewise_model::measurement::EventLoopStats;
use corewise_model::reading::Reading;
use corewise_model::results::{Capacity, Interval, LimitedBy};
use corewise_model::telemetry::{DiskSeries, NicQueueSeries, NicSeries, ThreadState, Throttling};
use corewise_model::trial::{Trial, TrialOutcome};
use corewise_model::units::Share;
use corewise_question::diagnosis::{DeploymentTrials, findings};
use corewise_stats::Histogram;

use crate::assert_only;
use crate::synthetic::{Machine, constant};

/// One trial on all `machines`, with the requests of the first. Each of `loops` is a generator's event loop on CPU 0 of
/// that host, with its utilisation.
fn together(machines: &[&Machine], loops: &[(&str, f64)]) -> Trial {
    let mut trial = machines[0].trial();
    let TrialOutcome::Measured(all) = &mut trial.outcome else { panic!() };
    for one in machines[1..].iter().map(|machine| machine.trial().measurement().unwrap().clone()) {
        all.tiers.extend(one.tiers);
        all.telemetry.extend(one.telemetry);
    }
    all.generators.extend(loops.iter().map(|&(host, busy)| EventLoopStats {
        host: host.to_owned(),
        cpus: [0].into_iter().collect(),
        lag: Histogram::COARSE,
        busy: Share(busy),
        started_late: Default::default(),
        cpu_wait: Reading::Value(Share(0.0)),
    }));
    Trial { backend_tiers: Some(["database".to_owned()].into()), ..trial }
}

fn explain(machines: &[&Machine], loops: &[(&str, f64)]) -> Vec<Finding> {
    findings(None, &DeploymentTrials::of([&together(machines, loops)], None))
}

fn web(host: &str, busy: f64) -> Machine {
    Machine::named(host, "web", &[busy; 2])
}

#[test]
fn the_use_of_one_hosts_cpus_is_not_added_to_anothers() {
    let found = explain(&[&web("a", 0.5), &web("b", 0.5)], &[("g", 0.85)]);
    assert_only(&found, FindingCode::NoneFits, "the server used 50% of its 4 CPUs on 2 hosts and");
    let found = explain(&[&web("a", 1.0), &web("b", 1.0)], &[]);
    assert_only(&found, FindingCode::CpuBound, "100% of its 4 CPUs on 2 hosts at 1,000 requests/s, 4 ms per request.");
    assert_only(&explain(&[&web("a", 0.6)], &[("a", 0.7)]), FindingCode::CpuBound, "CPUs (the generator took 35%)");
    assert_only(&explain(&[&web("a", 0.6)], &[("g", 0.7)]), FindingCode::NoneFits, "60% of its 2 CPUs on a and");
}

#[test]
fn a_saturated_generator_is_named_by_its_host() {
    let found = explain(&[&web("a", 0.5)], &[("g1", 0.4), ("g2", 0.97), ("g3", 0.5)]);
    assert_only(&found, FindingCode::Generator, "its busiest event loop on g2 had work 97%");
}

#[test]
fn a_bounded_capacity_clears_a_saturated_generator_but_not_one_on_the_servers_cpus() {
    let found = |server, generator, high| {
        let interval = Interval { estimate: Some(500.0), low: 450.0, high };
        let capacity = Capacity::new(interval, LoadUnit::RequestsPerSecond, LimitedBy::Server);
        findings(None, &DeploymentTrials::of([&together(&[&web("a", server)], &[generator])], Some(capacity)))
    };
    let cleared = found(0.5, ("g", 0.97), Some(550.0));
    assert_only(&cleared, FindingCode::NoneFits, "the load generator was 97% busy");
    assert!(cleared[0].remedy.contains("give the generator more cores"));
    assert_only(&found(0.5, ("g", 0.97), None), FindingCode::Generator, "had work 97%");
    assert_only(&found(0.43, ("a", 1.0), Some(550.0)), FindingCode::Generator, "it shares the server's cores");
}

#[test]
fn a_generator_that_takes_half_of_the_servers_cpus_is_the_bottleneck() {
    let found = explain(&[&web("a", 0.43)], &[("a", 1.0)]);
    assert_only(&found, FindingCode::Generator, "the server used 43% of its 2 CPUs (the generator took 50%)");
}

#[test]
fn a_saturated_host_is_uneven_only_against_hosts_with_the_same_tiers() {
    let found = explain(&[&web("a", 0.5), &web("b", 1.0)], &[]);
    assert_only(
        &found,
        FindingCode::UnevenReplicas,
        "CPU 0-1 on b was 100% busy at 1,000 requests/s, and the one on CPU 0-1 on a",
    );
    let database = |busy| Machine::named("d", "database", &[busy; 2]);
    let found = explain(&[&web("a", 0.6), &web("b", 0.6), &database(1.0)], &[]);
    assert_only(
        &found,
        FindingCode::SaturatedTier,
        "The database tier is the bottleneck: it used 100% of CPU 0-1 on d",
    );
    let found = explain(&[&database(0.5), &web("a", 1.0), &web("b", 1.0)], &[]);
    assert_only(
        &found,
        FindingCode::CpuBound,
        "CPU 0-1 on b was 100% busy at 1,000 requests/s, 5 ms per request, 80% of it in the web",
    );
}

#[test]
fn a_tiers_role_comes_from_the_trial_and_not_from_its_name() {
    let trial = together(&[&web("a", 0.5), &Machine::named("b", "api", &[1.0; 2])], &[]);
    let top_with_backend = |tier: &str| {
        let trial = Trial { backend_tiers: Some([tier.to_owned()].into()), ..trial.clone() };
        findings(None, &DeploymentTrials::of([&trial], None))[0].code
    };
    assert_eq!(["api", "web"].map(top_with_backend), [FindingCode::SaturatedTier, FindingCode::CpuBound]);
}

#[test]
fn a_fault_is_found_on_whichever_host_it_is() {
    type Inject = fn(&mut Machine);
    let faults: [(FindingCode, &str, Inject); 9] = [
        (FindingCode::Network, "eth0 on b carried", |host| {
            let nic =
                NicSeries { name: "eth0".to_owned(), speed: Some(100.0), sent: constant(94.0), ..NicSeries::default() };
            host.telemetry.nics = Reading::Value(vec![nic]);
        }),
        (FindingCode::Network, "segments on b", |host| {
            (host.tcp.segments_sent, host.tcp.retransmits) = (constant(1e4), constant(500.0));
        }),
        (FindingCode::Disk, "the server on b waited for it 15% of the time at 1,000 requests/s, and sdb was", |host| {
            host.telemetry.disks =
                Reading::Value(vec![DiskSeries { name: "sdb".into(), busy: constant(1.0), ..DiskSeries::default() }]);
            host.cpus.iter_mut().for_each(|cpu| cpu.iowait = constant(0.15));
        }),
        (FindingCode::Interrupts, "CPU 1 on b spent 60%", |host| {
            host.cpus[1].softirq = constant(0.6);
            host.telemetry.queues = Reading::Value(vec![NicQueueSeries { cpu: 1, ..NicQueueSeries::default() }]);
        }),
        (FindingCode::Throttling, "the server on b used up", |host| {
            host.tier.throttling = Reading::Value(Some(Throttling { quota: 0.8, throttled: constant(0.9) }));
        }),
        (FindingCode::SleepingLock, "the 2 workers of the server on b", |host| {
            host.set_states(&[(ThreadState::Running, 5), (ThreadState::Lock, 5)])
        }),
        (FindingCode::PoolTooSmall, "the 2 workers of the server on b", |host| {
            host.set_states(&[(ThreadState::Peer, 10)])
        }),
        (FindingCode::BacklogTooSmall, "50 connections per second on b", |host| {
            host.tcp.listen_overflows = constant(50.0)
        }),
        (
            FindingCode::OtherPrograms,
            "took 60% of the CPUs while the server waited, so at 1,000 requests/s the server used 40% of its 2 CPUs on b",
            |host| {
                host.cpus.iter_mut().for_each(|cpu| cpu.steal = constant(0.6));
            },
        ),
    ];
    for (code, words, inject) in faults {
        let [healthy, mut faulty] = ["a", "b"].map(|host| Machine { slow: 50, ..web(host, 0.4) });
        inject(&mut faulty);
        assert_only(&explain(&[&healthy, &faulty], &[]), code, words);
        assert_only(&explain(&[&faulty, &healthy], &[]), code, words);
    }
}

#[test]
fn a_pool_is_as_large_as_its_parts_on_all_hosts() {
    // Four requests are in flight.
    let [mut one, mut other] = ["a", "b"].map(|host| Machine { latency_ms: 4, ..web(host, 0.2) });
    one.set_states(&[(ThreadState::Peer, 10)]);
    other.set_states(&[(ThreadState::Peer, 10)]);
    assert_only(&explain(&[&one], &[]), FindingCode::PoolTooSmall, "the 2 workers of the server had");
    assert_only(&explain(&[&one, &other], &[]), FindingCode::NoneFits, "");
}

#[test]
fn more_cores_are_counted_on_every_host() {
    let on = |busy: &[f64], rate| {
        let [one, other] = ["a", "b"].map(|host| Machine { rate, ..Machine::named(host, "web", busy) });
        together(&[&one, &other], &[])
    };
    let (few, many) = (on(&[1.0], 1000), on(&[1.0; 2], 1900));
    let found = findings(Some(&DeploymentTrials::of([&few], None)), &DeploymentTrials::of([&many], None));
    assert_only(&found, FindingCode::CpuBound, "4 CPUs served 1.90 times the throughput of 2");
}

#[test]
fn a_finding_about_the_whole_server_names_its_busiest_tier() {
    let found = explain(&[&web("a", 0.1), &Machine::named("b", "php", &[0.3; 2])], &[]);
    assert_only(&found, FindingCode::NoneFits, "Of all tiers' CPU time, the php tier used the most, 75%.");
}
