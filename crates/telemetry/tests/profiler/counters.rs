//! The code that reads counters, driven by software events, which every kernel has.

use corewise_model::counters::{CounterReadings, CounterScope};
use corewise_model::reading::Reading;
use corewise_model::trial::Instrument;
use corewise_telemetry::profiler::passes;

use crate::rig::{Subject, as_nobody, observe};

fn count(counters: &CounterReadings, event: &str, scope: CounterScope) -> u64 {
    let series = counters.series.iter().find(|series| series.event == event && series.scope == scope);
    let Some(Reading::Value(counts)) = series.map(|series| &series.counts) else { panic!("{counters:?}") };
    assert_eq!(counts.len(), counters.times.len());
    counts[counts.len() - 1] - counts[0]
}

fn instrument(events: &[&str]) -> Instrument {
    Instrument::Counters(events.iter().map(|&event| event.to_owned()).collect())
}

#[test]
#[ignore = "needs root"]
fn events_are_counted_by_tier_and_for_the_kernel_within_the_interval_only() {
    let mut tiers =
        ["web", "php"].map(|tier| Subject::start(tier, &format!("{}; exec ./subject fault", crate::rig::BUILD)));
    let watches = tiers.each_ref().map(|tier| tier.watch.clone());
    let mut attached = corewise_telemetry::profiler::AttachedInstrument::new(
        &instrument(&["page-faults", "context-switches"]),
        &watches,
    );
    tiers[0].ask();
    attached.start();
    [0, 1, 1, 1].into_iter().for_each(|tier| tiers[tier].ask());
    attached.stop();
    tiers[1].ask();
    let mut measured = Default::default();
    assert_eq!(attached.finish(&mut measured), []);
    let Some(Reading::Value(counters)) = measured.counters else { panic!("{:?}", measured.counters) };
    // Starting a thread and a process takes a few dozen faults of its own.
    let faults = |scope| count(&counters, "page-faults", scope);
    assert!((2000..2150).contains(&faults(CounterScope::Tier("web".into()))), "{counters:?}");
    assert!((6000..6450).contains(&faults(CounterScope::Tier("php".into()))), "{counters:?}");
    assert!(faults(CounterScope::Kernel) < 100, "{counters:?}");
    assert!(count(&counters, "context-switches", CounterScope::Kernel) >= 4, "{counters:?}");
    assert_eq!(count(&counters, "context-switches", CounterScope::Tier("php".into())), 0);
}

#[test]
#[ignore = "needs root"]
fn without_privilege_the_kernel_is_left_out_with_a_doubt() {
    as_nobody(|| {
        let mut subject = Subject::doing("fault");
        let (measured, doubts) = observe(&instrument(&["page-faults"]), &[subject.watch.clone()], || subject.ask());
        match measured.counters.unwrap() {
            Reading::Unavailable(reason) => assert!(reason.contains("sysctl kernel.perf_event_paranoid"), "{reason}"),
            Reading::Value(counters) => {
                assert!((2000..2150).contains(&count(&counters, "page-faults", CounterScope::Tier("app".into()))));
                let has_kernel = counters.series.iter().any(|series| series.scope == CounterScope::Kernel);
                assert_eq!(doubts.iter().any(|doubt| doubt.code.as_str() == "kernel_not_observed"), !has_kernel);
            }
        }
    });
}

#[test]
#[ignore = "needs root"]
fn cycles_are_counted_or_else_unavailable_and_never_zero() {
    let (mut subject, passes) = (Subject::doing("fault"), passes(&[]).unwrap());
    let (measured, _) = observe(&Instrument::Counters(passes[0].clone()), &[subject.watch.clone()], || subject.ask());
    match measured.counters.unwrap() {
        Reading::Value(counters) => assert!(count(&counters, "cycles", CounterScope::Kernel) > 100_000),
        Reading::Unavailable(reason) => {
            assert!(passes.len() == 1 && reason.contains("no hardware counters"), "{reason}")
        }
    }
}
