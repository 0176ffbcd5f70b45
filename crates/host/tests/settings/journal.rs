//! Journals that another process has left.

use std::fs;

use crate::fake::{BOOT, FakeHost, JOURNAL, SOMAXCONN};

/// A version 1 journal, which every later version must be able to read.
const V1_JOURNAL: &str = include_str!("fixtures/v1-journal.json");

fn with_journal(journal: &str) -> FakeHost {
    let fake = FakeHost::new();
    fake.write(JOURNAL, journal);
    fake.write(SOMAXCONN, "200000");
    fake
}

#[test]
fn a_version_1_journal_is_restored_in_order() {
    let fake = with_journal(V1_JOURNAL);
    fake.write("sys/fs/cgroup/cgroup.subtree_control", "memory");
    fake.write("sys/devices/system/cpu/cpu2/online", "0");
    fake.write("sys/devices/system/cpu/cpufreq/policy1/scaling_max_freq", "800000");
    let restored = fake.host().restore().unwrap().settings;
    let reported: Vec<_> = restored.iter().map(|one| (&*one.setting, one.found.as_deref())).collect();
    let expected = [
        ("CPU 2", Some("on")),
        ("the frequency cap of cpufreq policy 1 (kHz)", Some("3000000")),
        // A host in a folder has no NIC drivers.
        ("eth0 queues", None),
        ("eth0 RSS table", None),
        ("interrupt 99 (eth0-TxRx-1)", Some("2-3")),
        ("eth0 rx-1 RPS", Some("33")),
        ("eth0 tx-0 XPS", Some("none")),
        ("net.core.somaxconn", Some("4096")),
    ];
    assert_eq!(reported, expected);
    assert_eq!(fake.read("proc/irq/31/smp_affinity_list"), "2-3", "it is found by its name");
}

#[test]
fn a_journal_from_before_a_reboot_is_only_removed() {
    let fake = with_journal(V1_JOURNAL);
    fake.write(BOOT, "another-boot");
    let restored = fake.host().restore().unwrap();
    assert!(restored.rebooted && restored.settings.is_empty() && !fake.path(JOURNAL).exists());
    assert_eq!(fake.read(SOMAXCONN), "200000");
}

#[test]
fn a_journal_that_is_not_understood_is_kept_and_named() {
    for (journal, words) in [
        (V1_JOURNAL.replace("\"format_version\": 1", "\"format_version\": 2"), "a later version"),
        (V1_JOURNAL.replace("\"network_namespace\": \"\"", "\"network_namespace\": \"net:[7]\""), "namespace net:[7]"),
        (V1_JOURNAL[..100].to_owned(), "line"),
    ] {
        let fake = with_journal(&journal);
        let before = fake.snapshot();
        for message in [fake.host().restore().unwrap_err().message, fake.tuned("").err().unwrap().message] {
            assert!(message.contains(words) && message.contains(JOURNAL), "{message}");
        }
        assert_eq!(fake.snapshot(), before);
    }
}

#[test]
fn the_journal_on_disk_before_each_write_restores_the_host() {
    let fake = FakeHost::new();
    let (before, mut moments) = (fake.snapshot(), Vec::new());
    let mut tuner = fake.tuned("sysctls=false queues=false irq=false xps=false").unwrap();
    let settings = fake.host_settings("rps=true offline=true", &crate::fake::plan()).unwrap();
    let note = || {
        moments.push(fake.snapshot());
        true
    };
    tuner.apply(&settings, note).unwrap();
    moments.push(fake.snapshot());
    drop(tuner);
    assert_eq!(moments.len(), 15);
    // Restore the state after each write with the journal that was on disk before it.
    for (earlier, later) in moments.iter().zip(&moments[1..]) {
        later
            .iter()
            .filter(|(path, _)| before.contains_key(*path))
            .for_each(|(path, text)| fs::write(path, text).unwrap());
        fake.write(JOURNAL, &earlier[&fake.path(JOURNAL)]);
        assert!(!fake.host().restore().unwrap().settings.is_empty());
        assert_eq!(fake.snapshot(), before);
    }
}
