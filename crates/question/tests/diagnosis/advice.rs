//! Remedies name only the flags that the target accepts.

use corewise_model::controls::{NumericSetting, ServerControls};
use corewise_model::reading::Reading;
use corewise_model::telemetry::{NicQueueSeries, ThreadState};
use corewise_model::trial::Trial;
use corewise_question::diagnosis::top_finding;

use crate::synthetic::{Machine, constant};

fn remedy(machine: &Machine, controls: Option<&ServerControls>) -> String {
    top_finding(&[&Trial { controls: controls.cloned(), ..machine.trial() }], None).unwrap().remedy
}

fn with_pool(settings: &[(&str, u64, u64)]) -> ServerControls {
    let settings = settings.iter().map(|&(key, value, most)| NumericSetting { key: key.to_owned(), value, max: most });
    ServerControls { pools: [("server".to_owned(), settings.collect())].into(), ..ServerControls::default() }
}

fn waiting_pool() -> Machine {
    let mut machine = Machine::new(&[0.1; 4]);
    machine.set_states(&[(ThreadState::Running, 10), (ThreadState::Peer, 90)]);
    machine
}

#[test]
fn a_setting_is_named_only_to_a_target_that_has_it() {
    let (mut disk, mut lock) = (Machine::new(&[0.2; 4]), Machine::new(&[0.25; 4]));
    disk.set_states(&[(ThreadState::Running, 20), (ThreadState::Disk, 80)]);
    lock.set_states(&[(ThreadState::Running, 25), (ThreadState::Lock, 75)]);
    let mut backlog = Machine::new(&[0.2; 4]);
    (backlog.slow, backlog.tcp.listen_overflows) = (50, constant(50.0));
    let mut interrupts = Machine::new(&[0.1, 0.5, 0.5, 0.5]);
    let queue = NicQueueSeries { nic: "eth0".to_owned(), interrupts: constant(9e4), ..NicQueueSeries::default() };
    (interrupts.cpus[0].softirq, interrupts.telemetry.queues) = (constant(0.9), Reading::Value(vec![queue]));
    let all = ServerControls {
        backlog: Some(NumericSetting { key: "backlog".to_owned(), value: 511, max: 65_535 }),
        can_add_reuseport: true,
        can_drop_access_log: true,
        takes_address: true,
        ..with_pool(&[("app_workers", 2, 1024)])
    };
    for (machine, flags) in [
        (Machine::new(&[1.0, 1.0, 0.0, 0.0]), "(--set app_workers=4)"),
        (Machine::new(&[1.0, 0.1, 0.1, 0.1]), "(--set reuseport=true)"),
        (waiting_pool(), "(--set app_workers=8)"),
        (disk, "(--set access_log=false)"),
        (backlog, "(--set backlog=4096)"),
        (interrupts, "(--tune-host --set placement.nics=eth0)"),
    ] {
        let [stack, command, url] = [Some(&all), Some(&ServerControls::default()), None].map(|it| remedy(&machine, it));
        assert!(stack.contains(flags), "{stack}");
        assert!(!command.contains("--") && !url.contains("--"), "{command} {url}");
    }
    assert!(remedy(&lock, Some(&ServerControls::default())).contains("(--set placement.replicas=core)"));
    assert!(!remedy(&lock, None).contains("placement"));
}

#[test]
fn a_pool_is_enlarged_by_the_setting_that_sizes_it_and_within_its_range() {
    let advised = |settings| remedy(&waiting_pool(), Some(&with_pool(settings)));
    assert!(advised(&[("workers", 1, 1024), ("threads", 4, 1024)]).contains("(--set threads=16)"));
    assert!(advised(&[("workers", 4, 10)]).contains("(--set workers=10)"));
    assert!(!advised(&[("workers", 4, 4)]).contains("--set"));
}
