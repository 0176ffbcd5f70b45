//! Whole trials of one event loop, in virtual time.

use std::sync::atomic::Ordering;

use corewise_model::failure::FailureCause;
use corewise_model::load::Load;
use corewise_model::measurement::SendBlocker;
use corewise_model::units::{Count, Rate};
use rustix::io::Errno;

use super::rig::*;
use super::*;
use crate::Dispatch;
use crate::os::{Reply, Seen};

/// A server that takes 1 ms, and does nothing from 500 to 700 ms.
fn stalling(seen: Seen) -> Reply {
    Reply::Ok(if (ms(500)..ms(700)).contains(&seen.at) { ms(701) - seen.at } else { ms(1) })
}

#[test]
fn requests_are_sent_on_schedule_and_the_last_responses_are_awaited() {
    let Ran { result, observed, seen, elapsed } = Trial::open(100).run(delay(303));
    assert!(seen.iter().zip(0..).all(|(seen, index)| seen.at.abs_diff(ms(5 + 10 * index)).as_micros() == 0));
    assert_eq!((counts(&observed), result.completed, result.connections_opened), ([100, 0, 0, 0], 70, 31));
    assert_millis(observed.ok.max(), 303.0);
    assert_millis(Some(elapsed), 1298.0);
}

#[test]
fn the_warm_up_is_sent_but_not_counted() {
    let slow_at_first = |seen: Seen| Reply::Ok(if seen.at < ms(100) { ms(300) } else { ms(1) });
    let ran = Trial::open(100).with(|trial| trial.spec.warmup = Span(ms(500))).run(slow_at_first);
    assert_eq!((ran.seen.len(), counts(&ran.observed), ran.result.connections_opened), (150, [100, 0, 0, 0], 0));
    assert_millis(ran.observed.ok.max(), 1.0);
}

#[test]
fn a_server_stall_delays_every_request_scheduled_in_it_and_is_not_lag() {
    for cap in [None, Some(Count(10))] {
        let ran = Trial::open(1000).with(|trial| trial.options.connection_cap = cap).run(stalling);
        for tally in [ran.observed, ran.result.lag_corrected(None)] {
            assert!((100..=115).contains(&tally.ok.count_over(ms(100))), "{tally:?}");
            assert_millis(tally.ok.max(), 200.5);
        }
        assert!(ran.result.lag().max() < Some(ms(2)));
    }
}

#[test]
fn a_server_stall_in_a_closed_loop_invents_no_samples() {
    let ran = Trial::closed(1).run(stalling);
    assert_eq!((counts(&ran.observed), ran.seen.len(), ran.observed.ok.count_over(ms(2))), ([800, 0, 0, 0], 800, 1));
}

#[test]
fn a_generator_stall_is_lag_and_is_corrected_for() {
    for trial in [Trial::open(1000), Trial::closed(2)] {
        let ran = trial.with(|trial| trial.world.stall = ms(500)..ms(700)).run(delay(1));
        assert!((ms(190)..ms(205)).contains(&ran.result.lag().max().unwrap()));
        assert_millis(ran.observed.ok.max(), 201.0);
        assert!(ran.result.lag_corrected(None).ok.max() < Some(ms(12)));
    }
}

#[test]
fn a_rate_beyond_the_generator_is_unsent_and_not_held_against_the_server() {
    let Ran { result, observed, seen, .. } =
        Trial::open(10_000).with(|trial| trial.world.send_cost = ms(1)).run(delay(1));
    assert_millis(Some(ms(seen.len() as u64)), 2000.0);
    assert_eq!(counts(&observed), [seen.len() as u64, 0, 0, 10_000 - seen.len() as u64]);
    assert_eq!(
        (result.lag_corrected(None).errors(), result.faults),
        (0, [(FailureCause::GeneratorBehind, observed.unsent)].into())
    );
}

#[test]
fn a_silent_server_gives_timeouts_and_the_trial_ends_on_time() {
    for trial in [Trial::open(100), Trial::open(100).http2(&[1]).with(|it| it.options.streams = Some(Count(200)))] {
        let ran = trial.run(|_| Reply::Never);
        assert_eq!([&ran.observed, &ran.result.lag_corrected(None)].map(counts), [[0, 0, 100, 0]; 2]);
        assert_millis(ran.observed.timed_out.max(), 1000.0);
        assert_millis(Some(ran.elapsed), 2000.0);
    }
}

#[test]
fn a_response_after_the_deadline_is_a_timeout_even_before_the_next_tick() {
    let counts = [999, 1001].map(|millis| counts(&Trial::open(100).run(delay(millis)).observed));
    assert_eq!(counts, [[100, 0, 0, 0], [0, 0, 100, 0]]);
}

#[test]
fn clients_that_starve_from_the_warm_up_on_are_not_hidden() {
    let favours_one = |seen: Seen| if seen.connection == 0 { Reply::Ok(ms(1)) } else { Reply::Never };
    let trial = Trial::closed(10).with(|it| (it.spec.warmup, it.spec.duration) = (Span(ms(300)), Span(ms(500))));
    assert_eq!(counts(&trial.run(favours_one).observed), [500, 0, 9, 0]);
}

#[test]
fn a_stale_connection_gets_one_retry_from_the_scheduled_time_but_a_post_gets_none() {
    let closes_at_second = |seen: Seen| if seen.earlier == 0 { Reply::Ok(ms(1)) } else { Reply::Close(ms(30)) };
    let ran = Trial::open(10).run(closes_at_second);
    assert_eq!((counts(&ran.observed), ran.result.retries, ran.seen.len()), ([10, 0, 0, 0], 9, 19));
    assert_millis(ran.observed.ok.quantile(0.5), 31.0);

    let mut trial = Trial::open(10);
    let Traffic::Requests(requests) = &mut trial.workload.traffic else { panic!() };
    requests.send(&"POST".parse().unwrap(), b"").unwrap();
    let ran = trial.run(closes_at_second);
    assert_eq!(
        (counts(&ran.observed), ran.result.faults, ran.seen.len()),
        ([5, 5, 0, 0], [(FailureCause::Reset, 5)].into(), 10)
    );

    // The second request is retried once. The later ones fail on new connections, which cannot be stale.
    let ran = Trial::open(10).run(|seen| if seen.at < ms(100) { Reply::Ok(ms(1)) } else { Reply::Close(ms(1)) });
    assert_eq!((counts(&ran.observed), ran.result.retries, ran.seen.len()), ([1, 9, 0, 0], 1, 11));
}

#[test]
fn a_refused_http2_stream_is_retried_but_not_for_ever() {
    let ran =
        Trial::open(10).http2(&[1]).run(|seen| if seen.earlier % 3 == 2 { Reply::Ok(ms(1)) } else { Reply::Refuse });
    assert_eq!((counts(&ran.observed), ran.result.retries), ([10, 0, 0, 0], 20));
    let ran = Trial::open(10).http2(&[1]).run(|_| Reply::Refuse);
    assert_eq!((counts(&ran.observed), ran.result.retries), ([0, 10, 0, 0], 1000));
}

#[test]
fn the_wait_for_a_capped_connection_counts_against_the_server_and_leaves_the_whole_timeout() {
    let Ran { result, observed, .. } =
        Trial::open(100).with(|it| it.options.connection_cap = Some(Count(2))).run(delay(100));
    // Two connections carry 20 requests a second, until the last request has waited for a second.
    assert_eq!([&observed, &result.lag_corrected(None)].map(counts), [[40, 0, 0, 60]; 2]);
    assert_eq!((result.connections_opened, &result.held_back), (2, &[(SendBlocker::Connections, 98)].into()));
    assert!(observed.ok.max() > Some(ms(1080)) && result.lag().max() < Some(ms(1)));
}

#[test]
fn running_out_of_descriptors_is_not_held_against_the_server() {
    let ran = Trial::open(100).with(|trial| trial.max_connections = 10).run(delay(195));
    assert_eq!([&ran.observed, &ran.result.lag_corrected(None)].map(counts), [[50, 0, 0, 50], [50, 0, 0, 0]]);
    assert_eq!(ran.result.held_back, [(SendBlocker::Descriptors, 50)].into());
}

#[test]
fn a_late_loop_catches_up_on_its_connections_unless_the_server_is_overloaded() {
    let run = |micros| {
        let trial = Trial::open(5000).with(|trial| trial.world.stall = ms(100)..ms(300));
        trial.run(queue(Duration::from_micros(micros)))
    };
    // The stall leaves a backlog of 1,000 requests.
    let (catching_up, overloaded) = (run(100), run(250));
    assert_eq!([&catching_up.observed, &overloaded.observed].map(counts), [[5000, 0, 0, 0]; 2]);
    assert!((128..140).contains(&catching_up.result.connections_opened) && catching_up.result.held_back.is_empty());
    assert_millis(catching_up.observed.ok.max(), 200.0);
    // Against an overloaded server it gets back on schedule, and the backlog waits in the server.
    assert!(overloaded.result.connections_opened > 1000 && overloaded.seen.last().unwrap().at < ms(1005));
}

#[test]
fn the_first_handshakes_are_made_before_the_trial() {
    let ran = Trial::closed(4).http2(&[50]).with(|trial| trial.options.streams = Some(Count(3))).run(delay(10));
    assert_eq!((counts(&ran.observed), ran.result.connections_opened), ([1200, 0, 0, 0], 4));
    assert_millis(ran.observed.ok.max(), 10.0);
}

#[test]
fn slow_handshakes_do_not_cause_a_handshake_storm_and_count_against_the_server() {
    let Ran { result, observed, .. } = Trial::open(1000).http2(&[1, 1, 1, 1, 30]).run(delay(20));
    assert!(result.connections_opened < 20, "{}", result.connections_opened);
    assert_eq!((result.scheduled(), result.held_back.len()), (1000, 0));
    assert!(observed.ok.quantile(0.5) > Some(ms(200)) && result.lag_corrected(None).ok.quantile(0.5) > Some(ms(200)));
}

#[test]
fn the_pool_grows_to_what_slow_responses_need() {
    let ran = Trial::open(300).http2(&[1]).run(delay(200));
    assert!((60..=62).contains(&ran.result.connections_opened), "{}", ran.result.connections_opened);
    assert_millis(ran.observed.ok.quantile(0.99), 201.0);
}

#[test]
fn the_wait_for_a_growing_pool_is_corrected_for_and_a_known_latency_avoids_it() {
    let trial = || Trial::open(5000).http2(&[3]);
    let Ran { result, observed, .. } = trial().run(delay(500));
    let [observed, corrected] = [observed, result.lag_corrected(None)].map(|tally| tally.ok.quantile(0.99).unwrap());
    assert!(observed > ms(600) && corrected < ms(540), "{observed:?} {corrected:?}");
    let sized = trial().with(|trial| trial.min_latency = ms(500)).run(delay(500));
    assert_millis(sized.observed.ok.max(), 500.0);
}

#[test]
fn a_closed_loop_is_throttled_to_max_rate_and_its_pauses_are_not_latency() {
    let ran = Trial::closed(20).with(|trial| trial.options.max_rate = Some(Rate(100.0))).run(delay(1));
    // Each client's first request has no scheduled time to be held back from.
    assert_eq!((ran.seen.len(), ran.result.held_back), (100, [(SendBlocker::MaxRate, 80)].into()));
    assert_millis(ran.observed.ok.max(), 1.0);
}

#[test]
fn each_dispatch_rule_spreads_requests_over_a_fast_and_a_slow_replica() {
    let spread = |trial: Trial, dispatch| {
        let trial =
            trial.with(|it| (it.target.addresses, it.target.dispatch) = (vec![address(2), address(40)], dispatch));
        let seen = trial.run(|seen| Reply::Ok(ms(seen.port.into()))).seen;
        [2, 40].map(|port| seen.iter().filter(|seen| seen.port == port).count())
    };
    assert_eq!(spread(Trial::open(400), Dispatch::RoundRobin), [200, 200]);
    assert!((20..=25).contains(&spread(Trial::open(400), Dispatch::FewestPending)[1]));
    assert!((185..=215).contains(&spread(Trial::open(400), Dispatch::Fixed)[1]));
    assert_eq!(spread(Trial::closed(6), Dispatch::Fixed), [1500, 75]);
}

#[test]
fn a_probe_ends_with_its_response() {
    let ran = Trial::new(Load::OneOfEach).run(delay(7));
    assert_eq!((counts(&ran.observed), ran.elapsed), ([1, 0, 0, 0], ms(7)));
}

#[test]
fn a_trial_against_an_unreachable_server_ends_after_a_second() {
    let trial = Trial::open(100)
        .with(|it| (it.spec.duration, it.world.connect_error) = (Span(ms(600_000)), Some(Errno::CONNREFUSED)));
    let ran = trial.run(delay(1));
    assert_eq!((ran.result.faults, ran.result.connections_opened), ([(FailureCause::Refused, 100)].into(), 0));
    assert_millis(Some(ran.elapsed), 1000.0);
}

#[test]
fn an_interruption_ends_the_interval_and_waits_three_seconds_at_most() {
    let trial =
        Trial::open(10).with(|it| (it.spec.duration, it.workload.timeout) = (Span(ms(60_000)), Span(ms(60_000))));
    let stop = trial.stop.clone();
    let ran = trial.run(move |seen| {
        stop.end_early.store(seen.at > ms(900), Ordering::Relaxed);
        if seen.connection == 0 { Reply::Never } else { Reply::Ok(ms(500)) }
    });
    assert_eq!((ran.result.interrupted, counts(&ran.observed), ran.result.unfinished), (true, [9, 0, 0, 0], 1));
    assert_millis(Some(*ran.result.duration), 955.0);
    assert_millis(Some(ran.elapsed), 3955.0);
}
