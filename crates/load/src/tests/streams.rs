//! The times of events, in virtual time.

use corewise_model::verdict::Verdict;
use corewise_workload::streams::{StreamOptions, Timing};

use super::rig::{Ran, Trial};
use super::*;
use crate::os::Reply;

/// Ten streams a second, each with an event every 20 ms from 50 ms on.
fn run(events: u32, hold: Option<Span>, change: impl FnOnce(&mut Trial)) -> Ran {
    let trial = Trial::open(10).with(|trial| trial.workload.streams = StreamOptions { timing: Timing::Events, hold });
    trial.with(change).run(move |_| Reply::Events((0..events).map(|index| ms(50) + ms(20) * index).collect()))
}

#[test]
fn each_stream_has_one_first_event_and_a_gap_before_each_other() {
    let Ran { result, observed, .. } = run(5, None, |_| {});
    let [first, gaps] = ["first_event", "event_gap"].map(|class| result.observed(Some(class)));
    assert_eq!([&observed, &first, &gaps].map(counts), [[10, 0, 0, 0], [10, 0, 0, 0], [40, 0, 0, 0]]);
    assert_millis(first.ok.max(), 50.0);
    assert_millis(gaps.ok.mean(), 20.0);
    assert_millis(observed.ok.max(), 130.0);
}

#[test]
fn a_stall_of_the_generator_is_in_the_times_but_never_counts_against_the_server() {
    let Ran { result, .. } = run(20, None, |trial| trial.world.stall = ms(420)..ms(620));
    for slo in ["event_gap:p99<100ms", "first_event:p99<100ms"] {
        assert_eq!(result.verdict(&slo.parse().unwrap()), Verdict::Invalid, "{slo}");
    }
}

#[test]
fn a_hold_replaces_the_timeout_and_only_the_gaps_of_the_interval_count() {
    let Ran { result, observed, .. } = run(999, Some(Span(ms(2000))), |trial| trial.spec.warmup = Span(ms(2000)));
    assert_eq!(counts(&observed), [10, 0, 0, 0]);
    assert_millis(observed.ok.mean(), 2000.0);
    let (rates, gaps) = (result.streams.unwrap().over(1.0), result.observed(Some("event_gap")).ok.count());
    assert!((19.8..20.2).contains(&rates.mean_open.unwrap()) && (960..1000).contains(&gaps), "{rates:?} {gaps}");
}
