//! Tests of the diagnosis rules on synthetic telemetry, for bottlenecks that a small machine cannot reproduce.
#![cfg(test)]

mod advice;
mod hosts;
mod synthetic;

use corewise_model::finding::{Finding, FindingCode};
use corewise_model::load::Load;
use corewise_model::reading::Reading;
use corewise_model::telemetry::{DiskSeries, NicQueueSeries, NicSeries, ThreadState, Throttling};
use corewise_model::trial::{Trial, TrialPurpose};
use corewise_model::units::{Count, Rate};
use corewise_question::diagnosis::{DeploymentTrials, findings, top_finding};
use synthetic::{Machine, constant};

fn explain(few: Option<&Machine>, many: &Machine) -> Vec<Finding> {
    let (few, many) = (few.map(Machine::trial), many.trial());
    findings(few.as_ref().map(|few| DeploymentTrials::of([few], None)).as_ref(), &DeploymentTrials::of([&many], None))
}

#[track_caller]
fn assert_only(found: &[Finding], code: FindingCode, words: &str) {
    assert!(matches!(found, [only] if only.code == code && only.message.contains(words)), "{found:#?}");
}

#[test]
fn a_saturated_or_lossy_link_is_the_bottleneck_only_if_the_server_has_spare_cpu() {
    let nic = NicSeries { name: "eth0".to_owned(), speed: Some(1000.0), sent: constant(940.0), ..NicSeries::default() };
    for (busy, code, words) in
        [(0.4, FindingCode::Network, "eth0 carried 940 of its 1,000"), (1.0, FindingCode::CpuBound, "100%")]
    {
        let mut machine = Machine::new(&[busy; 4]);
        machine.telemetry.nics = Reading::Value(vec![nic.clone()]);
        assert_only(&explain(None, &machine), code, words);
    }
    let mut machine = Machine::new(&[0.4; 4]);
    (machine.tcp.segments_sent, machine.tcp.retransmits) = (constant(1e4), constant(500.0));
    assert_only(&explain(None, &machine), FindingCode::Network, "5% of the TCP segments");
}

#[test]
fn a_busy_disk_is_the_bottleneck_only_if_the_server_waits_for_it() {
    let mut machine = Machine::new(&[0.2; 4]);
    let disk =
        DiskSeries { name: "sda".to_owned(), read: constant(120.0), busy: constant(0.99), ..DiskSeries::default() };
    machine.telemetry.disks = Reading::Value(vec![disk]);
    assert_only(&explain(None, &machine), FindingCode::NoneFits, "the server used 20% of its 4 CPUs");
    machine.set_states(&[(ThreadState::Running, 20), (ThreadState::Disk, 30), (ThreadState::Idle, 50)]);
    assert_only(
        &explain(None, &machine),
        FindingCode::Disk,
        "30% of the time at 1,000 requests/s, and sda was 99% busy",
    );
}

#[test]
fn one_core_full_of_interrupts_is_found_and_evenly_spread_ones_are_not() {
    let queue =
        |cpu| NicQueueSeries { nic: "eth0".to_owned(), cpu, interrupts: constant(9e4), ..NicQueueSeries::default() };
    let mut machine = Machine::new(&[0.1, 0.5, 0.5, 0.5]);
    (machine.cpus[0].softirq, machine.telemetry.queues) = (constant(0.9), Reading::Value(vec![queue(0)]));
    assert_only(
        &explain(None, &machine),
        FindingCode::Interrupts,
        "CPU 0 spent 90% of its time on them (90,000 per second",
    );

    // This kernel charges interrupts to no process, but they are still the server's work.
    let mut machine = Machine::new(&[0.45; 4]);
    machine.cpus.iter_mut().for_each(|cpu| cpu.softirq = constant(0.55));
    machine.telemetry.queues = Reading::Value((0..4).map(queue).collect());
    assert_only(&explain(None, &machine), FindingCode::CpuBound, "45% of its 4 CPUs (interrupts took 55%)");
}

#[test]
fn a_finding_has_no_share_over_100_percent_no_plural_of_one_and_no_ratio_of_zero() {
    let mut machine = Machine::new(&[0.4; 4]);
    (machine.tcp.segments_sent, machine.tcp.retransmits) = (constant(100.0), constant(130.0));
    assert_only(&explain(None, &machine), FindingCode::Network, ": 100% of the TCP segments");
    let idle = Machine { latency_ms: 1, ..Machine::new(&[0.1; 4]) };
    assert_only(&explain(None, &idle), FindingCode::NoneFits, "with 1 request in flight");
    let collapsed = Machine { rate: 2, ..Machine::new(&[1.0; 4]) };
    let found = explain(Some(&Machine::new(&[1.0])), &collapsed);
    assert_only(&found, FindingCode::Contention, "4 CPUs served 2 requests/s, against 1,000 requests/s on 1");
}

#[test]
fn a_quota_that_runs_out_is_found() {
    for (throttled, code, words) in
        [(0.8, FindingCode::Throttling, "quota of 1.5 CPU and was throttled in 80%"), (0.01, FindingCode::NoneFits, "")]
    {
        let mut machine = Machine::new(&[0.375; 4]);
        machine.tier.throttling = Reading::Value(Some(Throttling { quota: 1.5, throttled: constant(throttled) }));
        assert_only(&explain(None, &machine), code, words);
    }
}

#[test]
fn replicas_that_round_robin_leaves_15_percent_idle_are_uneven() {
    let mut machine = Machine::new(&[1.0, 1.0, 0.85, 0.85]);
    assert_only(&explain(None, &machine), FindingCode::CpuBound, "");
    machine.telemetry.replicas = vec!["0-1".parse().unwrap(), "2-3".parse().unwrap()];
    assert_only(&explain(None, &machine), FindingCode::UnevenReplicas, "the one on CPU 2-3 only 85%");
}

#[test]
fn saturated_workers_are_too_few_if_all_are_and_uneven_if_some_are() {
    assert_only(
        &explain(None, &Machine::new(&[1.0, 1.0, 0.0, 0.0])),
        FindingCode::PoolTooSmall,
        "all 2 workers of the server",
    );
    assert_only(&explain(None, &Machine::new(&[1.0, 1.0, 0.3, 0.2])), FindingCode::UnevenWorkers, "the top 4 only 20%");
}

#[test]
fn a_worker_that_waits_only_for_its_cpu_is_not_too_small_a_pool() {
    let mut machine = Machine::new(&[0.7]);
    machine.set_states(&[(ThreadState::Running, 100)]);
    assert_only(&explain(None, &machine), FindingCode::NoneFits, "");
    machine.set_states(&[(ThreadState::Running, 70), (ThreadState::Peer, 30)]);
    assert_only(&explain(None, &machine), FindingCode::PoolTooSmall, "30% waiting on a back end");
}

#[test]
fn other_programs_count_only_while_the_server_waits_for_them() {
    let mut machine = Machine::new(&[0.5; 2]);
    machine.cpus.iter_mut().for_each(|cpu| cpu.user = constant(1.0));
    assert_only(&explain(None, &machine), FindingCode::NoneFits, "");
    machine.tier.run_queue = constant(1.0);
    assert_eq!(top_finding(&[&machine.trial()], None).unwrap().code, FindingCode::OtherPrograms);
}

#[test]
fn threads_that_wait_for_one_another_are_a_lock_unless_they_may_be_idle() {
    let with = |busy, states: &[_], latency_ms| {
        let mut machine = Machine { latency_ms, ..Machine::new(&[busy; 4]) };
        machine.set_states(states);
        top_finding(&[&machine.trial()], None).map(|top| top.code)
    };
    // An interpreter's global lock, and a lock that is held while sleeping.
    assert_eq!(
        with(0.26, &[(ThreadState::Running, 26), (ThreadState::Thread, 64), (ThreadState::Idle, 10)], 60),
        Some(FindingCode::SleepingLock)
    );
    assert_eq!(with(0.01, &[(ThreadState::Sleep, 25), (ThreadState::Thread, 75)], 60), Some(FindingCode::SleepingLock));
    // A runtime's spare threads while its event loop waits for a back end, and a database that runs SLEEP().
    assert_eq!(with(0.01, &[(ThreadState::Idle, 25), (ThreadState::Thread, 75)], 60), None);
    assert_eq!(with(0.01, &[(ThreadState::Running, 1), (ThreadState::Thread, 99)], 60), None);
    // Idle workers in line for the next connection.
    assert_eq!(with(0.1, &[(ThreadState::Running, 10), (ThreadState::Lock, 65), (ThreadState::Idle, 25)], 1), None);
}

#[test]
fn a_lock_is_not_hidden_by_its_waiters_waiting_for_a_cpu_too() {
    let mut machine = Machine::new(&[0.48; 2]);
    machine.set_states(&[(ThreadState::Running, 85), (ThreadState::Lock, 15)]);
    assert_only(&explain(None, &machine), FindingCode::NoneFits, "");
    machine.tier.run_queue = constant(0.7);
    assert_only(&explain(None, &machine), FindingCode::SleepingLock, "15% of the time");
}

#[test]
fn an_interpreters_lock_is_known_by_the_profile_even_on_a_busy_machine() {
    let with = |module: &str, inject: fn(&mut Machine)| {
        let mut machine = Machine::new(&[0.44; 2]).with_profile(&[("send", 280), ("evaluate", 600)]);
        machine.profile.iter_mut().for_each(|profile| profile.frames[1].module = module.to_owned());
        machine.cpus.iter_mut().for_each(|cpu| cpu.user = constant(1.0));
        machine.tier.run_queue = constant(2.6);
        machine.set_states(&[(ThreadState::Running, 34), (ThreadState::Thread, 66)]);
        inject(&mut machine);
        explain(None, &machine).remove(0)
    };
    assert!(
        with("libpython3.12.so.1.0", |_| ()).message.starts_with("Python's global interpreter lock is the bottleneck")
    );
    assert!(with("libruby-3.1.so.3.1.2", |_| ()).message.starts_with("Ruby's global VM lock is the bottleneck"));
    for module in ["_queue.cpython-311.so", "python3.13t"] {
        assert_eq!(with(module, |_| ()).code, FindingCode::OtherPrograms);
    }
    assert_eq!(with("python3.11", |machine| machine.tier.workers[1].process = 2).code, FindingCode::OtherPrograms);
}

#[test]
fn a_server_that_uses_one_cpu_of_two_has_a_lock_unless_it_is_kept_from_the_other() {
    let top = |on_one: f64, on_two: f64, run_queue| {
        let mut many = Machine::new(&[on_two / 2.0; 2]);
        many.tier.run_queue = constant(run_queue);
        many.set_states(&[(ThreadState::Running, 45), (ThreadState::Thread, 27), (ThreadState::Idle, 28)]);
        explain(Some(&Machine::new(&[on_one])), &many).remove(0)
    };
    assert!(top(1.0, 0.96, 0.37).message.ends_with("its 2 threads together used only 0.96 CPU."));
    for (on_one, on_two, run_queue) in [(1.0, 0.96, 0.9), (0.85, 0.85, 0.0), (1.0, 1.4, 0.0)] {
        assert_eq!(top(on_one, on_two, run_queue).code, FindingCode::NoneFits);
    }
}

#[test]
fn backlog_overflows_count_only_if_requests_suffer_and_the_server_is_not_overloaded() {
    let with = |slow, latency_ms, busy| {
        let mut machine = Machine { slow, latency_ms, ..Machine::new(&[busy; 4]) };
        machine.tcp.listen_overflows = constant(50.0);
        top_finding(&[&machine.trial()], None).map(|top| top.code)
    };
    assert_eq!([with(50, 1, 0.33), with(50, 2000, 0.33), with(50, 1, 1.0)], [Some(FindingCode::BacklogTooSmall); 3]);
    assert_eq!([with(0, 1, 0.33), with(50, 2000, 1.0)], [None, Some(FindingCode::CpuBound)]);
}

#[test]
fn a_second_core_count_tells_good_scaling_from_contention() {
    let (few, on_four) = (Machine::new(&[1.0]), |rate| Machine { rate, ..Machine::new(&[1.0; 4]) });
    assert_only(
        &explain(Some(&few), &on_four(3800)),
        FindingCode::CpuBound,
        "4 CPUs served 3.80 times the throughput of 1",
    );
    assert_only(
        &explain(Some(&few), &on_four(1000)),
        FindingCode::Contention,
        "CPU time per request rose from 1 ms to 4 ms",
    );
}

#[test]
fn spinning_is_known_by_its_behaviour_whatever_its_name() {
    let profiled = |cpus: &[f64], chains: &[_]| Machine::new(cpus).with_profile(chains);
    let few = profiled(&[1.0], &[("main;serve;work", 990), ("main;serve;enter", 10)]);
    let many = profiled(&[1.0; 2], &[("main;serve;work", 990), ("main;serve;enter", 1010)]);
    let found = explain(Some(&few), &many);
    assert_only(
        &found,
        FindingCode::SpinLock,
        "enter (called from serve) rose from 10 µs to 1.01 ms per request, which wastes 50%",
    );

    // Work that has become slower may as well be waiting for memory.
    let many = profiled(&[1.0; 2], &[("main;serve;work", 1990), ("main;serve;enter", 10)]);
    assert_only(&explain(Some(&few), &many), FindingCode::Contention, "mostly in work (called from serve)");

    // A finding that rests only on a name says so.
    let alone = profiled(&[1.0; 2], &[("main;work", 1000), ("main;spin_lock", 1000)]);
    assert_only(&explain(None, &alone), FindingCode::SpinLock, "only its name suggests");
}

#[test]
fn more_cores_are_said_to_help_only_if_throughput_rose() {
    let on_five = |rate| explain(Some(&Machine::new(&[1.0; 4])), &Machine { rate, ..Machine::new(&[1.0; 5]) });
    assert_only(&on_five(1240), FindingCode::CpuBound, "more cores help");
    let flat = on_five(1000);
    assert_only(&flat, FindingCode::CpuBound, "CPU time is the bottleneck: ");
    assert!(flat[0].remedy.contains("did not clearly help: 5 CPUs served 1.00 times the throughput of 4"), "{flat:?}");
}

#[test]
fn a_function_name_suggests_spinning_only_as_a_whole_word_and_not_if_the_server_scales() {
    let top = |name| explain(None, &Machine::new(&[1.0; 2]).with_profile(&[(name, 2000)]))[0].code;
    for name in ["pthread_spin_lock", "SpinLock::Acquire", "ObjectMonitor::TrySpin", "take_rwspinlock"] {
        assert_eq!(top(name), FindingCode::SpinLock, "{name}");
    }
    for name in ["isPinned", "draw_spinner", "DNSPing", "_raw_spin_unlock_irq"] {
        assert_eq!(top(name), FindingCode::CpuBound, "{name}");
    }
    let few = Machine::new(&[1.0]).with_profile(&[("spin_wheel", 1000)]);
    let many = Machine { rate: 2000, ..Machine::new(&[1.0; 2]) }.with_profile(&[("spin_wheel", 2000)]);
    assert_only(&explain(Some(&few), &many), FindingCode::CpuBound, "more cores help");
}

#[test]
fn workers_that_sleep_are_not_spinning() {
    let few = Machine::new(&[1.0]).with_profile(&[("serve;work", 1000)]);
    let mut asleep = Machine::new(&[0.4; 4]).with_profile(&[("serve;work", 1000), ("serve;wake", 600)]);
    asleep.set_states(&[(ThreadState::Running, 40), (ThreadState::Lock, 60)]);
    assert_only(&explain(Some(&few), &asleep), FindingCode::SleepingLock, "");

    // Two workers on four CPUs are not too few if one of them spins.
    let two = Machine::new(&[1.0, 1.0, 0.0, 0.0]).with_profile(&[("serve;work", 1000), ("serve;spin_lock", 1000)]);
    assert_only(&explain(None, &two), FindingCode::SpinLock, "spin_lock (called from serve)");
}

#[test]
fn one_odd_trial_near_the_capacity_does_not_decide() {
    let paced = |busy: &[f64]| {
        let trial = Machine::new(busy).trial();
        let spec = corewise_model::trial::TrialSpec {
            purpose: TrialPurpose::Search,
            load: Load::Rate(Rate(1e3)),
            ..trial.spec
        };
        Trial { spec, ..trial }
    };
    let (even, odd) = (paced(&[0.8, 0.8]), paced(&[0.95, 0.4]));
    assert_eq!(top_finding(&[&odd], None).unwrap().code, FindingCode::UnevenWorkers);
    assert_eq!(top_finding(&[&even, &even, &odd, &even, &even], None).unwrap().code, FindingCode::CpuBound);
}

#[test]
fn a_burst_with_less_throughput_than_the_search_does_not_count_as_saturation() {
    let searched = |machine: Machine| {
        let mut trial = machine.trial();
        (trial.spec.purpose, trial.spec.load) = (TrialPurpose::Search, Load::Users(Count(100)));
        trial
    };
    let (few, burst) = (Machine::new(&[1.0]).trial(), Machine { rate: 2000, ..Machine::new(&[0.55; 4]) }.trial());
    let search = searched(Machine { rate: 3800, ..Machine::new(&[0.98; 4]) });
    let found = findings(Some(&DeploymentTrials::of([&few], None)), &DeploymentTrials::of([&burst, &search], None));
    assert_only(&found, FindingCode::CpuBound, "4 CPUs served 3.80 times the throughput of 1");
    let search = searched(Machine { rate: 1900, ..Machine::new(&[0.5; 4]) });
    assert_eq!(DeploymentTrials::of([&burst, &search], None).representative(), Some(&burst));
}

#[test]
fn a_stalled_trial_is_not_the_representative_one() {
    let [healthy, stalled] = [1000, 0].map(|rate| Machine { rate, ..Machine::new(&[1.0]) }.trial());
    assert_eq!(DeploymentTrials::of([&stalled, &healthy, &stalled], None).representative(), Some(&healthy));
}

#[test]
fn a_tier_that_keeps_starting_processes_is_named() {
    let message = |forks| {
        let mut machine = Machine::new(&[1.0; 2]).with_profile(&[("work", 2000)]);
        machine.profile.as_mut().unwrap().forks = [("server".to_owned(), forks)].into();
        explain(None, &machine).remove(0).message
    };
    assert!(
        message(400).ends_with("The server tier keeps starting processes: 0.4 for each request."),
        "{}",
        message(400)
    );
    assert!(!message(8).contains("processes"));
    let mut few = Machine::new(&[1.0]).with_profile(&[("work", 1000)]);
    few.profile.as_mut().unwrap().forks = [("server".to_owned(), 400)].into();
    let many = Machine { rate: 2000, ..Machine::new(&[1.0; 2]) }.with_profile(&[("work", 2000)]);
    let message = explain(Some(&few), &many).remove(0).message;
    assert!(message.contains("keeps starting processes under the lighter load on fewer cores"), "{message}");
}
