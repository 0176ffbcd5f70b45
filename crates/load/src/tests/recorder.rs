//! The recorder's accounting. The warm-up lasts one second and the measured interval two, so a time slice is 100 ms.

use corewise_model::failure::{FailureCause, FailureExample};
use corewise_model::load::Load;
use corewise_model::measurement::{EventLoopStats, Measurement, SendBlocker};
use corewise_model::reading::Reading;
use corewise_model::trial::{TrialPurpose, TrialSpec};
use corewise_model::units::{Count, Rate, Share};

use super::*;
use crate::recorder::{Recorder, RequestEnd};

const OPEN: Load = Load::Rate(Rate(1.0));
const TIMED_OUT: RequestEnd = RequestEnd::TimedOut { was_streaming: false };
const OK: RequestEnd = RequestEnd::Ok { bytes: 100 };

/// Records requests, each as its scheduled time, its end time and the lag correction in ms, and how it ended.
fn recorder(load: Load, requests: &[(u64, u64, u64, RequestEnd)]) -> Recorder {
    let spec = TrialSpec::new(TrialPurpose::Light, load, Span(ms(1000)), Span(ms(2000)), 1);
    let mut recorder = Recorder::new(&spec, &workload(), &[address(1)]);
    for &(scheduled, now, correction, end) in requests {
        recorder.ended(&scheduled_at(scheduled), ms(now), ms(correction), end, |_| FailureExample {
            request: format!("GET /{scheduled}"),
            ..FailureExample::default()
        });
    }
    recorder
}

fn finish(recorder: Recorder) -> Measurement {
    let (host, cpus, started_late) = Default::default();
    let cpu_wait = Reading::Value(Share(0.0));
    recorder.finish(|lag| EventLoopStats { host, cpus, lag, busy: Share(0.0), cpu_wait, started_late })
}

fn record(requests: &[(u64, u64, u64, RequestEnd)]) -> Measurement {
    finish(recorder(OPEN, requests))
}

#[test]
fn every_scheduled_request_is_counted_once_with_its_cause() {
    let busy = RequestEnd::Failed(FailureCause::Status, Some(503));
    let result = record(&[
        (1000, 1010, 0, OK),
        (1100, 1110, 0, busy),
        (1200, 1210, 0, busy),
        (1300, 2300, 0, TIMED_OUT),
        (1400, 2400, 0, RequestEnd::Unsent(None)),
        (2500, 2500, 0, RequestEnd::Unsent(Some(SendBlocker::Ports))),
    ]);
    assert_eq!((result.scheduled(), counts(&result.observed(None))), (6, [1, 2, 1, 2]));
    assert_eq!(counts(&Tally::sum(result.batches(None))), [1, 2, 1, 2]);
    assert_eq!(
        result.faults,
        [(FailureCause::Status, 2), (FailureCause::GeneratorBehind, 1), (FailureCause::NoConnection, 1)].into()
    );
    assert_eq!(result.held_back, [(SendBlocker::Ports, 1)].into());
    assert_eq!(result.failures.iter().map(|failure| failure.count).sum::<u64>(), 5);
    assert_eq!((result.failures[0].status, &*result.failures[0].example), (Some(503), "GET /1100"));
}

#[test]
fn latency_goes_by_the_scheduled_time_and_throughput_by_the_completion_time() {
    let result =
        record(&[(500, 600, 0, OK), (900, 1500, 0, OK), (999, 1600, 0, OK), (2999, 3299, 0, OK), (3000, 3300, 0, OK)]);
    assert_eq!((result.scheduled(), result.completed, result.bytes), (1, 2, 200));
    assert_millis(result.observed(None).ok.max(), 300.0);
}

#[test]
fn the_lag_corrected_tally_leaves_out_what_the_generator_may_have_caused() {
    let result = record(&[(1000, 1300, 200, OK)]);
    assert_millis(result.observed(None).ok.max(), 300.0);
    assert_millis(result.lag_corrected(None).ok.max(), 100.0);
    for (correction, end, corrected) in [
        (499, TIMED_OUT, [0, 0, 1, 0]),
        (500, TIMED_OUT, [0; 4]),
        (900, RequestEnd::Failed(FailureCause::Reset, None), [0, 1, 0, 0]),
        (0, RequestEnd::Unsent(None), [0; 4]),
        (0, RequestEnd::Unsent(Some(SendBlocker::Descriptors)), [0; 4]),
        (0, RequestEnd::Unsent(Some(SendBlocker::Connections)), [0, 0, 0, 1]),
    ] {
        let result = record(&[(1000, 2000, correction, end)]);
        assert_eq!((result.scheduled(), counts(&result.lag_corrected(None))), (1, corrected), "{end:?}");
    }
}

#[test]
fn a_request_is_in_the_time_slice_in_which_it_ended_or_else_in_the_drain() {
    let result = record(&[1099, 1100, 1199, 2999, 3250, 3400].map(|now| (1000, now, 0, OK)));
    let timeline = result.by_end_time().into_iter().filter(|(_, tally)| tally.scheduled() > 0);
    let found: Vec<_> = timeline.map(|(time, tally)| (time, tally.scheduled())).collect();
    assert_eq!(found, [(ms(0)..ms(100), 1), (ms(100)..ms(200), 2), (ms(1900)..ms(2000), 1), (ms(2000)..ms(2400), 2)]);
    assert!(record(&[(1000, 3000, 0, OK)]).drain.is_none());
}

#[test]
fn an_interruption_shortens_the_interval_and_its_time_slices() {
    for (now, duration, slices) in [(500, 0, 0), (1250, 250, 3), (3500, 2000, 20)] {
        let mut recorder = recorder(OPEN, &[]);
        recorder.interrupt(ms(now));
        let result = finish(recorder);
        assert_eq!((result.interrupted, *result.duration, result.slices.len()), (true, ms(duration), slices));
    }
}

#[test]
fn a_warm_up_request_that_times_out_in_the_interval_counts_only_in_a_closed_loop() {
    let requests = [(0, 999, 0, TIMED_OUT), (500, 1500, 0, TIMED_OUT)];
    let scheduled = [OPEN, Load::Connections(Count(2))].map(|load| finish(recorder(load, &requests)).scheduled());
    assert_eq!(scheduled, [0, 1]);
}
