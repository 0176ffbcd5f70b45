//! The `host.*` keys.

use corewise_host::settings::{HostSettings, choices};
use corewise_model::placement::PlacementPlan;

use crate::fake::{FakeHost, plan};

fn on_loopback() -> PlacementPlan {
    let mut plan = plan();
    plan.replicas[0].nics.clear();
    plan
}

#[test]
fn what_would_be_set_is_described() {
    let fake = FakeHost::new();
    let described = |settings, plan| fake.host_settings(settings, &plan).unwrap().describe();
    let bare = described("", on_loopback());
    assert_eq!((bare.len(), &*bare[0]), (10, "net.core.somaxconn 200000 or more"));
    assert_eq!(
        described("sysctls=off xps=false rps=true offline=true frequency=800mhz php_frequency=off", plan()),
        [
            "CPU 2 offline",
            "eth0: up to 2 queues, and an even RSS table",
            "eth0: each queue's interrupt on one of CPU 1,33",
            "eth0: RPS from each queue to CPU 1,33",
            "CPU 1,33 at 0.8 GHz or less",
        ]
    );
}

#[test]
fn bad_keys_and_values_are_refused() {
    let fake = FakeHost::new();
    for (settings, words) in [
        ("sysctl=true", "did you mean 'sysctls'?"),
        ("aslr=false", "use one of: sysctls, queues"),
        ("offline=2", "host.offline must be true or false"),
        ("frequency=1.8", "such as 1.8GHz"),
        ("web_frequency=nanGHz", "host.web_frequency: 'nanGHz' is not"),
        ("irq=true", "name them with placement.nics"),
    ] {
        let error = fake.host_settings(settings, &on_loopback()).unwrap_err().0;
        assert!(error.contains(words), "{error}");
    }
    let error = HostSettings::new(&Default::default(), "2.5".parse().ok(), &fake.topology(), &plan()).unwrap_err();
    assert!(error.0.contains("raise --cores"));
}

#[test]
fn the_first_of_each_choice_leaves_the_host_alone() {
    let fake = FakeHost::new();
    let offered = |plan| choices(&fake.topology(), &plan);
    let keys = |plan| offered(plan).into_iter().map(|(key, _)| key).collect::<Vec<_>>();
    assert_eq!(keys(on_loopback()), ["host.sysctls"]);
    assert_eq!(keys(plan()), ["host.sysctls", "host.irq", "host.rps", "host.xps"]);

    let first: Vec<_> = offered(plan()).iter().map(|(key, values)| format!("{}={}", &key[5..], values[0])).collect();
    let before = fake.snapshot();
    let _tuner = fake.tuned(&first.join(" ")).unwrap();
    assert_eq!(fake.snapshot(), before);
}
