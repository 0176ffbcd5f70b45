//! Applying, reading back and restoring.

use std::fs;
use std::os::fd::AsRawFd;

use corewise_host::settings::HostTuner;
use corewise_model::results::ErrorCode;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use crate::fake::{FakeHost, JOURNAL, SOMAXCONN, plan};

#[test]
fn it_sets_what_is_wanted_and_nothing_else_and_dropping_it_restores() {
    let fake = FakeHost::new();
    let before = fake.snapshot();
    let mut tuner = fake.tuned("rps=true offline=true").unwrap();
    let mut expected = before.clone();
    for (file, value) in [
        (SOMAXCONN, "200000"),
        ("proc/sys/net/ipv4/tcp_max_syn_backlog", "200000"),
        ("proc/sys/net/core/netdev_max_backlog", "400000"),
        ("proc/sys/net/ipv4/ip_local_port_range", "1024 65535"),
        ("proc/sys/net/ipv4/tcp_fin_timeout", "1"),
        ("proc/sys/net/core/rmem_max", "4194304"),
        ("proc/sys/vm/max_map_count", "786762"),
        ("sys/devices/system/cpu/cpu2/online", "0"),
        ("proc/irq/30/smp_affinity_list", "1"),
        ("proc/irq/31/smp_affinity_list", "33"),
        ("sys/class/net/eth0/queues/rx-0/rps_cpus", "2,2"),
        ("sys/class/net/eth0/queues/rx-1/rps_cpus", "2,2"),
        ("sys/class/net/eth0/queues/tx-0/xps_cpus", "2"),
        ("sys/class/net/eth0/queues/tx-1/xps_cpus", "2,0"),
        (JOURNAL, &fake.read(JOURNAL)),
    ] {
        expected.insert(fake.path(file), format!("{value}\n"));
    }
    assert_eq!(fake.snapshot(), expected);

    let (settings, doubts) = tuner.audit();
    assert_eq!(doubts, []);
    assert!(settings.iter().all(|one| one.found.as_ref() == Some(&one.wanted)));
    assert_eq!((&*settings[0].setting, settings[0].before.as_deref()), ("net.core.somaxconn", Some("4096")));

    // As a driver does when a CPU comes or goes, to a NIC that is not in the study.
    fake.write("proc/irq/41/smp_affinity_list", "3");
    fake.write("sys/class/net/eth1/queues/tx-0/xps_cpus", "3");
    drop(tuner);
    assert_eq!(fake.snapshot(), before);
}

#[test]
fn the_next_deployment_has_none_of_the_last_ones_settings() {
    let fake = FakeHost::new();
    let mut tuner = fake.tuned("").unwrap();
    tuner.apply(&fake.host_settings("sysctls=false", &plan()).unwrap(), || true).unwrap();
    assert_eq!([fake.read(SOMAXCONN), fake.read("proc/irq/30/smp_affinity_list")], ["4096", "1"]);
}

#[test]
fn what_is_overwritten_in_a_trial_is_a_doubt_and_is_set_again() {
    let fake = FakeHost::new();
    let mut tuner = fake.tuned("").unwrap();
    for (program, blamed) in [("sshd", false), ("irqbalance", true)] {
        fake.write("proc/77/comm", program);
        fake.write("proc/irq/31/smp_affinity_list", "2");
        let (settings, doubts) = tuner.audit();
        assert_eq!((doubts.len(), doubts[0].code.as_str()), (1, "host_setting_overwritten"));
        assert!(doubts[0].symptom.contains("interrupt 31 (eth0-TxRx-1) from 33 to 2"), "{doubts:?}");
        assert_eq!(doubts[0].cause.contains("irqbalance"), blamed);
        assert_eq!(settings.iter().filter(|one| one.found.as_ref() != Some(&one.wanted)).count(), 1);
        assert_eq!(tuner.audit().1, []);
    }
}

#[test]
fn what_the_host_lacks_is_a_doubt_and_the_rest_is_set() {
    let fake = FakeHost::new();
    fs::remove_file(fake.path("proc/sys/net/core/rmem_max")).unwrap();
    fake.write("proc/interrupts", "CPU0");
    fake.write("sys/fs/cgroup/cpuset/docker/tasks", "");
    let (_, doubts) =
        fake.tuned("offline=true").inspect(|_| assert_eq!(fake.read(SOMAXCONN), "200000")).unwrap().audit();
    assert_eq!(doubts[0].code.as_str(), "host_not_tuned");
    let unset = "the interrupts of eth0 to 1,33; net.core.rmem_max to 4194304; CPU 2 to off";
    assert_eq!(doubts[0].symptom, format!("corewise would have set {unset}."));
    assert!(doubts[0].cause.contains("version 1 cpusets"));
}

#[test]
fn without_a_journal_nothing_is_written() {
    for blocked in ["run/corewise.lock/folder", "var/lib/corewise/host-journal.new/folder"] {
        let fake = FakeHost::new();
        fake.write(blocked, "");
        let before = fake.snapshot();
        let mut tuner = fake.tuned("offline=true").unwrap();
        assert_eq!(fake.snapshot(), before);
        assert!(tuner.audit().1[0].symptom.contains("net.core.somaxconn to 200000"));
    }
}

#[test]
fn a_second_run_is_refused_until_the_first_has_ended() {
    let fake = FakeHost::new();
    let first = fake.tuned("").unwrap();
    assert_eq!(fake.host().doubt().unwrap().code.as_str(), "host_tuned_by_another_run");
    assert_eq!(fake.host().restore().unwrap_err().code, ErrorCode::BadInput);
    assert_eq!(fake.read(SOMAXCONN), "200000");
    drop(first);
    assert!(HostTuner::open(fake.host()).is_ok() && fake.host().doubt().is_none());
}

#[test]
fn a_failed_restore_stays_in_the_journal_with_all_that_a_retry_would_reset() {
    let (fake, online) = (FakeHost::new(), "sys/devices/system/cpu/cpu2/online");
    let before = fake.snapshot();
    let mut tuner = fake.tuned("offline=true").unwrap();
    fs::remove_file(fake.path(online)).and_then(|()| fs::create_dir(fake.path(online))).unwrap();
    let error = tuner.restore().unwrap_err();
    assert!(error.code == ErrorCode::Internal && error.message.contains("cannot restore CPU 2 to on"));
    assert_eq!(fake.read(SOMAXCONN), "4096");
    drop(tuner);
    assert!(HostTuner::open(fake.host()).is_err());

    fs::remove_dir(fake.path(online)).unwrap();
    fake.write(online, "0");
    fake.write("proc/irq/40/smp_affinity_list", "1");
    assert_eq!(fake.host().restore().unwrap().settings.len(), 2);
    assert_eq!(fake.snapshot(), before);
}

#[test]
fn an_interrupt_that_only_the_kernel_may_move_does_not_fail_the_restoring() {
    let (fake, file) = (FakeHost::new(), "proc/irq/40/smp_affinity_list");
    let mut tuner = fake.tuned("offline=true").unwrap();
    // A sealed file refuses even root, with EPERM.
    let moved = memfd_create("affinity", MemfdFlags::ALLOW_SEALING).unwrap();
    rustix::io::write(&moved, b"0\n").unwrap();
    fcntl_add_seals(&moved, SealFlags::SHRINK | SealFlags::WRITE).unwrap();
    fs::remove_file(fake.path(file)).unwrap();
    std::os::unix::fs::symlink(format!("/proc/self/fd/{}", moved.as_raw_fd()), fake.path(file)).unwrap();
    fake.write("proc/irq/41/smp_affinity_list", "0");
    tuner.restore().unwrap();
    assert_eq!([fake.read(file), fake.read("proc/irq/41/smp_affinity_list")], ["0", "0-3"]);
    assert!(!fake.path(JOURNAL).exists());
}
