//! Journals that another process has left.

use std::fs;

use crate::fake::{BOOT, Fake, JOURNAL, SOMAXCONN};

/// Every later version must open this.
const FIRST: &str = include_str!("fixtures/v1-journal.json");

fn left_with(journal: &str) -> Fake {
    let fake = Fake::new();
    fake.write(JOURNAL, journal);
    fake.write(SOMAXCONN, "200000");
    fake
}

#[test]
fn a_journal_of_the_first_format_is_played_in_order() {
    let fake = left_with(FIRST);
    fake.write("sys/fs/cgroup/cgroup.subtree_control", "memory");
    fake.write("sys/devices/system/cpu/cpu2/online", "0");
    fake.write("sys/devices/system/cpu/cpufreq/policy1/scaling_max_freq", "800000");
    let restored = fake.host().restore().unwrap().settings;
    let told: Vec<_> = restored.iter().map(|one| (&*one.setting, one.found.as_deref())).collect();
    let expected = [
        ("CPU 2", Some("on")),
        ("the frequency cap of cpufreq policy 1 (kHz)", Some("3000000")),
        // A folder has no drivers.
        ("eth0 queues", None),
        ("eth0 RSS table", None),
        ("interrupt 99 (eth0-TxRx-1)", Some("2-3")),
        ("eth0 rx-1 RPS", Some("33")),
        ("eth0 tx-0 XPS", Some("none")),
        ("net.core.somaxconn", Some("4096")),
    ];
    assert_eq!(told, expected);
    assert_eq!(fake.read("proc/irq/31/smp_affinity_list"), "2-3", "it is found by its name");
}

#[test]
fn a_journal_from_before_a_reboot_is_only_removed() {
    let fake = left_with(FIRST);
    fake.write(BOOT, "another-boot");
    let restored = fake.host().restore().unwrap();
    assert!(restored.rebooted && restored.settings.is_empty() && !fake.path(JOURNAL).exists());
    assert_eq!(fake.read(SOMAXCONN), "200000");
}

#[test]
fn a_journal_that_is_not_understood_is_kept_and_named() {
    for (journal, words) in [
        (FIRST.replace("\"format_version\": 1", "\"format_version\": 2"), "a later version"),
        (FIRST.replace("\"network_namespace\": \"\"", "\"network_namespace\": \"net:[7]\""), "namespace net:[7]"),
        (FIRST[..100].to_owned(), "line"),
    ] {
        let fake = left_with(&journal);
        let before = fake.snapshot();
        for message in [fake.host().restore().unwrap_err().message, fake.tuned("").err().unwrap().message] {
            assert!(message.contains(words) && message.contains(JOURNAL), "{message}");
        }
        assert_eq!(fake.snapshot(), before);
    }
}

#[test]
fn the_files_as_they_stand_before_any_write_restore_the_host() {
    let fake = Fake::new();
    let (before, mut moments) = (fake.snapshot(), Vec::new());
    let mut tuner = fake.tuned("sysctls=false queues=false irq=false xps=false").unwrap();
    let wanted = fake.wanted("rps=true offline=true", &crate::fake::plan()).unwrap();
    let note = || {
        moments.push(fake.snapshot());
        true
    };
    tuner.apply(&wanted, note).unwrap();
    moments.push(fake.snapshot());
    drop(tuner);
    assert_eq!(moments.len(), 15);
    // Each write against the journal that was on disk before it.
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
