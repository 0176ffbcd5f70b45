//! Frequency caps, which the emulated guest machine cannot test.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};

use corewise_host::settings::HostTuner;
use corewise_host::{TierProcesses, process};
use corewise_model::placement::PlacementPlan;
use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::fake::FakeHost;

fn cap(policy: usize) -> String {
    format!("sys/devices/system/cpu/cpufreq/policy{policy}/scaling_max_freq")
}

/// A host with a cpufreq policy for each of these CPU lists.
fn with_policies(clocks: &[&str]) -> FakeHost {
    let fake = FakeHost::new();
    for (policy, cpus) in clocks.iter().enumerate() {
        let file = |name| cap(policy).replace("scaling_max_freq", name);
        fake.write(&cap(policy), "3000000");
        fake.write(&file("affected_cpus"), cpus);
        fake.write(&file("cpuinfo_min_freq"), "800000");
        fake.write(&file("cpuinfo_max_freq"), "3000000");
    }
    fake
}

#[test]
fn the_servers_clocks_are_capped_and_restored() {
    let fake = with_policies(&["0 1", "2 3", "33"]);
    let before = fake.snapshot();
    let tuner = fake.tuned("frequency=1.8GHz").unwrap();
    assert_eq!([0, 1, 2].map(|policy| fake.read(&cap(policy))), ["1800000", "3000000", "1800000"]);
    drop(tuner);
    assert_eq!(fake.snapshot(), before);
}

/// What the kernel requests for a policy that nobody has capped.
const UNCAPPED: u64 = i32::MAX as u64;

/// Mocks the kernel for policy 0: each request is reported, and the file then shows the lesser of it and `other_limit`.
/// The governor's file is a pipe, so that reading it waits for the update.
fn apply_requests(fake: &FakeHost, other_limit: Arc<Mutex<u64>>) -> Receiver<u64> {
    let (file, governor) = (fake.path(&cap(0)), fake.path(&cap(0)).with_file_name("scaling_governor"));
    mknodat(CWD, &governor, FileType::Fifo, Mode::RWXU, 0).unwrap();
    let (report, requests) = mpsc::channel();
    std::thread::spawn(move || {
        while let Ok(pipe) = fs::File::options().write(true).open(&governor) {
            let request: u64 = fs::read_to_string(&file).unwrap().trim().parse().unwrap();
            fs::write(&file, request.min(*other_limit.lock().unwrap()).to_string()).unwrap();
            report.send(request).unwrap();
            drop(pipe);
            drop(fs::read(&governor));
        }
    });
    requests
}

#[test]
fn the_request_is_restored_and_not_the_limit_that_was_shown() {
    // Turbo is off at first and then on; the CPU is hot afterwards; an administrator has a cap, hot or not.
    for (request, other_limits) in [
        (UNCAPPED, [2_400_000, 3_000_000]),
        (UNCAPPED, [3_000_000, 2_000_000]),
        (2_600_000, [3_000_000, 3_000_000]),
        (2_600_000, [3_000_000, 2_000_000]),
    ] {
        let (fake, other_limit) = (with_policies(&["1 33"]), Arc::new(Mutex::new(other_limits[0])));
        fake.write(&cap(0), &request.min(other_limits[0]).to_string());
        let requests = apply_requests(&fake, other_limit.clone());
        let mut tuner = fake.tuned("frequency=1GHz").unwrap();
        assert_eq!(fake.read(&cap(0)), "1000000");
        *other_limit.lock().unwrap() = other_limits[1];
        tuner.restore().unwrap();
        assert_eq!(requests.try_iter().last(), Some(request), "{other_limits:?}");
    }
}

#[test]
fn a_driver_with_a_table_gets_one_of_its_entries() {
    let fake = with_policies(&["1 33"]);
    fake.write(&cap(0).replace("max_freq", "available_frequencies"), "3000000 2201000 1500000 ");
    let error = fake.tuned("frequency=1.8GHz").err().unwrap().message;
    assert!(error.ends_with("run at 1.5 GHz, 2.201 GHz, 3 GHz"), "{error}");
    let _tuner = fake.tuned("frequency=2.2GHz").unwrap();
    assert_eq!(fake.read(&cap(0)), "2201000");
}

#[test]
fn an_unattainable_cap_fails() {
    let error = |fake: FakeHost, settings| fake.tuned(settings).err().unwrap().message;
    assert!(error(with_policies(&["1"]), "frequency=1GHz").contains("no frequency control (cpufreq) for CPU 33"));
    assert!(error(with_policies(&["1 33"]), "frequency=4GHz").contains("run at 0.8 GHz to 3 GHz"));
    let fake = with_policies(&["1 33"]);
    fake.write("run/corewise.lock/folder", "");
    assert!(error(fake, "frequency=1GHz").contains("the figures would be wrong"));
}

/// A process that exits when it is dropped, because its input closes.
fn tier(name: &str) -> (Child, TierProcesses) {
    let child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let watch = TierProcesses::processes(name, &[child.id().cast_signed()]).unwrap();
    (child, watch)
}

#[test]
fn a_tier_is_capped_on_its_own_cpus_unless_it_shares_them() {
    let ((_web, web), (_php, php)) = (tier("web"), tier("php"));
    let cpus: Vec<_> = process::cpus(&web.pids()).iter().map(usize::to_string).collect();
    let fake = with_policies(&[&cpus.join(" "), "8000"]);
    let admitted = |settings, tiers: &[TierProcesses]| {
        let mut tuner = HostTuner::open(fake.host())?;
        tuner.apply(&fake.host_settings(settings, &PlacementPlan::default())?, || true)?;
        tuner.limit_tiers(tiers).map(|()| [0, 1].map(|policy| fake.read(&cap(policy))))
    };
    let both = [web, php];
    assert_eq!(admitted("web_frequency=900MHz", &both[..1]).unwrap(), ["900000", "3000000"]);
    assert_eq!(admitted("web_frequency=1GHz php_frequency=1GHz", &both).unwrap(), ["1000000", "3000000"]);
    assert!(admitted("web_frequency=1GHz", &both).unwrap_err().message.contains("would also cap the php tier"));
    assert!(admitted("wep_frequency=1GHz", &both).unwrap_err().message.contains("did you mean 'web'?"));
    assert_eq!(fake.read(&cap(0)), "3000000");
}
