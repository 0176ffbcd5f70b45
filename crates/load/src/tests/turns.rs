//! Trials that are split into turns or continue each other, and their flows, in virtual time.

use corewise_model::flow::{Flow, FlowSpec, LevelCounts};
use corewise_model::load::Load;
use corewise_model::measurement::Measurement;
use corewise_model::trial::{TrialPurpose, TrialSpec};
use corewise_model::units::{Count, Rate};
use corewise_workload::file::{self, ParseContext};
use corewise_workload::request::Method;

use super::rig::*;
use super::*;
use crate::os::{Reply, Seen};

const EIGHT_CONNECTIONS: Load = Load::Connections(Count(8));

fn rate(per_second: f64) -> Load {
    Load::Rate(Rate(per_second))
}

/// A trial with a flow. Its duration and its turns are in ms.
fn spec(load: Load, duration: u64, turn: Option<u64>) -> TrialSpec {
    let whole = TrialSpec::new(TrialPurpose::Pair, load, Span::default(), Span(ms(duration)), 1);
    TrialSpec { flow: Some(FlowSpec::default()), turn: turn.map(Span::from_millis), ..whole }
}

fn poisson(spec: TrialSpec) -> Trial {
    Trial::open(1)
        .with(|it| (it.spec, it.workload.arrivals, it.workload.timeout) = (spec, Arrivals::Poisson, Span(ms(9000))))
}

/// Visits of these pages, in a workload file's syntax.
fn visits(spec: TrialSpec, pages: &str) -> Trial {
    let context = ParseContext {
        folder: ".".as_ref(),
        environment: &|_| None,
        default_think: Span::default(),
        sends_messages: false,
    };
    let text = format!("[[visit]]\npage = [{pages}]");
    poisson(spec)
        .with(|it| it.workload.traffic = file::parse("w.toml", text.as_bytes(), &context).unwrap().workload.traffic)
}

/// A server with one worker, whose service times are exponential with this mean in ms.
fn exponential_queue(mean: f64) -> impl FnMut(Seen) -> Reply {
    let (mut free_at, mut state) = (Duration::ZERO, 1_u64);
    move |seen| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let uniform = ((state >> 11) + 1) as f64 / (1_u64 << 53) as f64;
        free_at = free_at.max(seen.wall_time) + Duration::from_secs_f64(-uniform.ln() * mean / 1e3);
        Reply::Ok(free_at - seen.wall_time)
    }
}

fn flow(result: &Measurement) -> &Flow {
    result.flow.as_ref().unwrap()
}

fn total(result: &Measurement, figure: impl Fn(&LevelCounts) -> f64) -> f64 {
    flow(result).levels.iter().map(|(_, counts)| figure(counts)).sum()
}

/// The number of latencies in a table of the flow.
fn recorded(result: &Measurement, table: usize) -> u64 {
    let buckets = flow(result).latencies[table].by_level.iter().flat_map(|(_, counts)| counts.buckets());
    buckets.map(|(.., count)| count as u64).sum()
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found / expected - 1.0).abs() <= tolerance, "{found} is not within {tolerance} of {expected}");
}

#[test]
fn an_open_schedule_continues_where_its_last_turn_stopped() {
    let [whole, split] = [None, Some(70)].map(|turn| poisson(spec(rate(100.0), 2000, turn)).run(delay(300)));
    assert_eq!((whole.seen.len(), counts(&whole.observed)), (split.seen.len(), counts(&split.observed)));
    for (whole, split) in whole.seen.iter().zip(&split.seen) {
        assert!(split.at.as_micros().abs_diff(whole.at.as_micros() % 70_000) <= 1, "{whole:?} and {split:?}");
    }
    let Ran { result, observed, .. } = split;
    assert_eq!((*result.duration, result.completed, &result.drain), (ms(2000), 0, &None));
    // Neither the waits nor the pauses between turns are lag, latency or a gap in the slices.
    assert_eq!((result.lag().max(), &result.classes[0].lag_corrected), (Some(ms(0)), &observed));
    assert_millis(observed.ok.max(), 300.0);
    assert!(result.slices.len() == 20 && result.slices.iter().all(|slice| slice.classes[0].ok.count() > 0));
}

#[test]
fn an_idle_turn_ends_on_time() {
    assert_eq!(poisson(spec(rate(0.001), 53, Some(53))).run(delay(1)).elapsed, ms(53));
}

#[test]
fn a_closed_loops_throughput_is_unbiased_with_few_requests_in_a_turn() {
    for turn in [None, Some(50), Some(300)] {
        let Ran { result, seen, .. } = poisson(spec(EIGHT_CONNECTIONS, 900, turn)).run(queue(ms(100) / 3));
        assert_near(result.achieved().0, 30.0, 1e-6);
        assert_eq!((result.completed, result.scheduled()), (seen.len() as u64, seen.len() as u64));
        assert_eq!(result.connections_opened, 8);
        assert_millis(result.by_end_time().last().map(|(time, _)| time.end), result.duration.as_secs_f64() * 1e3);
    }
}

#[test]
fn an_overloaded_servers_throughput_is_what_it_served_and_not_what_it_was_sent() {
    for turn in [None, Some(500)] {
        let Ran { result, .. } = poisson(spec(rate(200.0), 2000, turn)).run(queue(ms(10)));
        assert_near(result.offered().0, 200.0, 0.15);
        assert_near(result.achieved().0, 100.0, 0.05);
    }
}

/// Each page is a class of its own.
const FOUR_PAGES: &str = r#"{ class = "a", path = "/", think = "1s" }, { class = "b", path = "/", think = "1s" },
    { class = "c", path = "/", think = "1s" }, { class = "d", path = "/", think = "1s" }"#;

fn fast_forwarded(load: Load, limit: u64) -> TrialSpec {
    let flow = FlowSpec { fast_forward: Some(Span(ms(limit))), ..FlowSpec::default() };
    TrialSpec { flow: Some(flow), ..spec(load, 1000, None) }
}

#[test]
fn new_visitors_are_fast_forwarded_so_that_the_mix_of_pages_is_steady_at_once() {
    for loads in [[1000, 2000].map(|count| Load::Users(Count(count))), [250.0, 500.0].map(|it| Load::Visits(Rate(it)))]
    {
        let specs = loads.map(|load| fast_forwarded(load, 60_000));
        for Ran { result, observed, .. } in visits(specs[0].clone(), FOUR_PAGES).run_each(&specs, delay(1)) {
            for class in ["a", "b", "c", "d"] {
                assert_near(result.observed(Some(class)).ok.count() as f64, observed.ok.count() as f64 / 4.0, 0.17);
            }
        }
    }
}

#[test]
fn a_fast_forward_keeps_to_its_time_and_to_the_highest_rate() {
    let trial = visits(fast_forwarded(Load::Users(Count(1000)), 2000), FOUR_PAGES);
    let Ran { observed, seen, .. } = trial.with(|it| it.options.max_rate = Some(Rate(50.0))).run(delay(1));
    assert_eq!((observed.ok.count(), seen.len()), (1000, 1000 + 100));
}

#[test]
fn pages_that_the_highest_rate_cuts_off_leave_nothing_for_the_next_trial() {
    let pages = [r#"{ path = "/", embedded = ["/1", "/2", "/3", "/4", "/5", "/6"], think = "1s" }"#; 3].join(",");
    let specs = [spec(EIGHT_CONNECTIONS, 500, None), fast_forwarded(Load::Users(Count(50)), 500)];
    let ran =
        visits(specs[0].clone(), &pages).with(|it| it.options.max_rate = Some(Rate(50.0))).run_each(&specs, delay(1));
    assert_near(ran[1].result.observed(Some("page")).ok.count() as f64, 50.0, 0.05);
    assert!(ran[1].elapsed < ms(1010), "{:?}", ran[1].elapsed);
}

#[test]
fn the_turns_of_a_warm_up_are_not_counted() {
    for turn in [None, Some(100)] {
        let spec = TrialSpec { warmup: Span(ms(250)), ..spec(rate(100.0), 1000, turn) };
        let Ran { result, observed, seen, .. } = Trial::open(1).with(|it| it.spec = spec).run(delay(42));
        assert_eq!((seen.len(), observed.ok.count(), recorded(&result, 0)), (125, 100, 100));
        // Of the ten requests of a turn, six are answered before it ends.
        assert_eq!(result.completed, if turn.is_some() { 60 } else { 100 });
        assert_eq!((*result.duration, total(&result, |at| at.arrivals)), (ms(1000), 100.0));
        assert_near(total(&result, |at| at.seconds), 1.0, 1e-3);
    }
}

#[test]
fn connections_are_kept_while_the_load_changes_its_level_and_kind() {
    let two = Load::Connections(Count(2));
    let specs = [EIGHT_CONNECTIONS, rate(100.0), two, EIGHT_CONNECTIONS].map(|load| spec(load, 1000, None));
    for trial in [Trial::open(1), Trial::open(1).http2(&[3])] {
        let ran = trial.run_each(&specs, delay(10));
        let figures = ran.iter().map(|ran| (ran.result.connections_opened, ran.observed.ok.count()));
        assert_eq!(Vec::from_iter(figures), [(8, 800), (0, 100), (0, 200), (6, 800)]);
    }
}

#[test]
fn the_seed_alone_sets_a_trials_arrivals() {
    let times = |first: Load, seed| {
        let specs = [spec(first, 500, None), TrialSpec { seed, ..spec(rate(50.0), 1000, None) }];
        Vec::from_iter(poisson(specs[0].clone()).run_each(&specs, delay(3))[1].seen.iter().map(|seen| seen.at))
    };
    assert_eq!(times(EIGHT_CONNECTIONS, 5), times(rate(700.0), 5));
    assert_ne!(times(EIGHT_CONNECTIONS, 5), times(EIGHT_CONNECTIONS, 6));
}

#[test]
fn a_connection_that_was_closed_between_turns_fails_no_request() {
    let mut trial = Trial::open(1);
    let Traffic::Requests(requests) = &mut trial.workload.traffic else { panic!() };
    // It could not be sent again.
    requests.send(&"POST".parse::<Method>().unwrap(), b"").unwrap();
    let spec = spec(Load::Connections(Count(1)), 300, Some(100));
    for Ran { result, observed, .. } in trial.run_each(&[spec.clone(), spec], |_| Reply::OkThenClose(ms(10), ms(2000)))
    {
        assert_eq!((counts(&observed), result.retries, result.connections_opened), ([30, 0, 0, 0], 0, 3));
    }
}

#[test]
fn short_turns_and_trials_keep_to_the_highest_rate() {
    let trial = Trial::open(1).with(|it| it.options.max_rate = Some(Rate(2.0)));
    let ran = trial.run_each(&vec![spec(EIGHT_CONNECTIONS, 200, Some(50)); 25], delay(1));
    assert_eq!(ran.iter().map(|ran| ran.seen.len()).sum::<usize>(), 10);
}

#[test]
fn the_flow_of_an_exponential_queue_agrees_with_theory() {
    // With one connection the queue is in the generator, and must count all the same.
    for (turn, cap) in [(None, None), (Some(100), None), (Some(100), Some(Count(1)))] {
        let trial = poisson(spec(rate(70.0), 400_000, turn)).with(|it| it.options.connection_cap = cap);
        let Ran { result, observed, .. } = trial.run(exponential_queue(10.0));
        let count = observed.ok.count();
        assert_eq!([total(&result, |at| at.arrivals) as u64, recorded(&result, 0)], [count; 2]);
        assert_near(total(&result, |at| at.seconds), 400.0, 1e-3);
        for level in 0..5 {
            let ((_, at), (_, latencies)) = (flow(&result).levels[level], &flow(&result).latencies[0].by_level[level]);
            assert_near(at.arrivals / at.seconds, 70.0, 0.07);
            assert!(level == 0 || (at.departures / at.seconds - 100.0).abs() < 7.0, "{level}: {at:?}");
            // A request waits for those that it finds, and then for its own service.
            assert_near(latencies.sum() / at.arrivals, 0.01 * (level + 1) as f64, 0.07);
        }
    }
}

#[test]
fn users_who_come_due_in_the_wait_refill_the_queue_and_are_not_tallied() {
    let users = |turn| {
        let spec = spec(Load::Users(Count(40)), 60_000, turn);
        visits(spec, r#"{ path = "/", think = "1s" }"#).run(queue(ms(100) / 3))
    };
    let Ran { result, observed, seen, .. } = users(Some(500));
    // The server is saturated, as it is without turns.
    assert_near(result.achieved().0, users(None).result.achieved().0, 0.03);
    let refills = seen.iter().filter(|seen| seen.at.is_zero()).count() as u64;
    assert!(refills > 100, "{refills}");
    assert_eq!(result.completed, seen.len() as u64);
    assert_near(total(&result, |at| at.departures), 30.0 * 60.0, 0.05);
    let tallied = [observed.ok.count(), result.observed(Some("page")).ok.count(), recorded(&result, 0)];
    assert_eq!((tallied, total(&result, |at| at.arrivals) as u64), ([result.completed - refills; 3], tallied[0]));
}

#[test]
fn a_visitor_departs_where_it_would_think_whatever_the_load() {
    let pages = r#"{ path = "/a", embedded = ["/1", "/2"], think = "0s" }, { path = "/b", think = "1s" }"#;
    for load in [EIGHT_CONNECTIONS, Load::Visits(Rate(10.0)), Load::Users(Count(10))] {
        let flow = Some(FlowSpec { classes: vec!["page".to_owned()], ..FlowSpec::default() });
        let Ran { result, observed, seen, .. } =
            visits(TrialSpec { flow, ..spec(load, 60_000, Some(100)) }, pages).run(queue(ms(10)));
        // Four requests are one time of being active, even if the end of a turn comes between its pages.
        if load.is_paced() {
            assert_near(total(&result, |at| at.arrivals), seen.len() as f64 / 4.0, 0.2);
        }
        assert_eq!(recorded(&result, 0), observed.ok.count());
        assert_eq!(recorded(&result, 1), result.observed(Some("page")).ok.count());
        assert_near(recorded(&result, 1) as f64, observed.ok.count() as f64 / 2.0, 0.1);
    }
}
