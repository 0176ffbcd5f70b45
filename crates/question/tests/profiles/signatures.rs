//! The arithmetic on counter readings, and the findings of published cases.

use corewise_model::counters::event::*;
use corewise_model::counters::{CounterMetrics, CounterReadings, CounterScope, CounterSeries};
use corewise_model::finding::FindingCode;
use corewise_model::measurement::Measurement;
use corewise_model::reading::Reading;
use corewise_model::units::{Share, Span};
use corewise_question::signatures::{derived, findings};

/// A trial of four seconds with 10 kB responses, whose counters were read for two seconds. The counts do not start at
/// zero.
fn pass(rate: u64, per_request: &[(&str, CounterScope, f64)]) -> Measurement {
    let series = per_request.iter().map(|(event, scope, each)| CounterSeries {
        event: (*event).to_owned(),
        scope: scope.clone(),
        counts: Reading::Value([0.0, 1.0, 2.0].map(|seconds| 777 + (each * rate as f64 * seconds) as u64).to_vec()),
    });
    let counters = CounterReadings { times: [1.0, 2.0, 3.0].map(Span::from_secs).to_vec(), series: series.collect() };
    let (duration, counters) = (Span::from_secs(4.0), Some(Reading::Value(counters)));
    Measurement { duration, completed: rate * 4, bytes: rate * 40_000, counters, ..Measurement::default() }
}

fn tier(name: &str) -> CounterScope {
    CounterScope::Tier(name.to_owned())
}

fn figures(passes: &[&Measurement]) -> CounterMetrics {
    let Reading::Value(figures) = derived(passes) else { panic!("unavailable") };
    figures
}

#[test]
fn ratios_hold_across_passes_at_different_rates_and_for_each_part() {
    let split = |event, [kernel, web, php]: [f64; 3]| {
        [(event, CounterScope::Kernel, kernel), (event, tier("web"), web), (event, tier("php"), php)]
    };
    let link = |name: &str, bytes| (INTERCONNECT, CounterScope::Device(name.to_owned()), bytes);
    let found = figures(&[
        &pass(1000, &[split(CYCLES, [5e4, 1e4, 4e4]), split(INSTRUCTIONS, [2e4, 1e4, 6e4])].concat()),
        &pass(500, &[split(MEMORY_STALLS, [2e4, 1e3, 4e3]), split(CACHE_MISSES, [70.0, 10.0, 20.0])].concat()),
        &pass(800, &[split(CACHE_REFERENCES, [700.0, 100.0, 1200.0]), split(REMOTE_LOADS, [30.0, 0.0, 10.0])].concat()),
        &pass(900, &[split(LOCAL_LOADS, [10.0, 20.0, 90.0]), split(TLB_MISSES, [1.0, 1.0, 3.0])].concat()),
        &pass(
            100,
            &[&split(TLB_LOADS, [100.0, 100.0, 300.0])[..], &[link("first", 3e3), link("second", 1e3)]].concat(),
        ),
    ]);
    let (all, kernel, php) = (&found.all, found.kernel.as_ref().unwrap(), &found.tiers["php"]);
    assert_eq!([all, kernel, php].map(|part| part.instructions_per_cycle), [Some(0.9), Some(0.4), Some(1.5)]);
    assert_eq!([all, kernel, php].map(|part| part.stalls["memory"].0), [0.25, 0.4, 0.1]);
    assert_eq!([all, kernel, php].map(|part| part.remote_share.unwrap().0), [0.25, 0.75, 0.1]);
    assert_eq!((all.cache_miss_ratio, all.tlb_miss_ratio), (Some(Share(0.05)), Some(Share(0.01))));
    assert_eq!((all.per_request[REMOTE_LOADS], all.per_kilobyte[REMOTE_LOADS]), (40.0, 4.0));
    assert_eq!((found.traffic.interconnect, found.traffic.busiest_link), (Some(4e5), Some(3e5)));
    assert_eq!((all.per_request[INTERCONNECT], kernel.per_request.get(INTERCONNECT)), (4e3, None));
    assert_eq!((all.branch_miss_ratio, found.traffic.memory_read), (None, None));
}

#[test]
fn what_was_not_counted_in_full_is_unknown() {
    let events = [(CYCLES, tier("web"), 10.0), (CYCLES, tier("php"), 10.0), (INSTRUCTIONS, tier("web"), 5.0)];
    let mut partial = pass(1000, &events);
    let Some(Reading::Value(counters)) = &mut partial.counters else { panic!() };
    let counts = Reading::Unavailable("multiplexed".to_owned());
    counters.series.push(CounterSeries { event: INSTRUCTIONS.to_owned(), scope: tier("php"), counts });
    let found = figures(&[&partial]);
    assert_eq!((found.all.instructions_per_cycle, found.tiers["web"].instructions_per_cycle), (None, Some(0.5)));
    assert_eq!((&*found.unavailable[INSTRUCTIONS], found.kernel), ("multiplexed", None));

    let none = Measurement { counters: Some(Reading::Unavailable("no counters".into())), ..Measurement::default() };
    assert_eq!(derived(&[&none]), Reading::Unavailable("no counters".into()));
    assert_eq!(findings(&[&none], &[&partial]), []);
}

/// Instructions per request, IPC, cache misses per request, and the shares of remote loads and of stalled cycles.
type Server = (f64, f64, f64, f64, f64);

fn codes(few: Server, many: Server) -> Vec<FindingCode> {
    let [few, many] = [few, many].map(|(instructions, per_cycle, misses, remote, stalled)| {
        let cycles = instructions / per_cycle;
        let events = [
            (INSTRUCTIONS, instructions),
            (CYCLES, cycles),
            (CACHE_MISSES, misses),
            (REMOTE_LOADS, misses * remote),
            (LOCAL_LOADS, misses * (1.0 - remote)),
            (MEMORY_STALLS, cycles * stalled),
        ];
        pass(1000, &events.map(|(event, count)| (event, tier("web"), count)))
    });
    findings(&[&few], &[&many]).into_iter().map(|finding| finding.code).collect()
}

#[test]
fn the_published_signatures_give_their_findings() {
    // 4 and 14 remote accesses per kB.
    let one_die = (5e4, 0.38, 200.0, 0.21, 0.25);
    assert_eq!(codes(one_die, (5e4, 0.30, 205.0, 0.67, 0.4)), [FindingCode::RemoteMemory]);
    assert_eq!(codes(one_die, (5e4, 0.36, 200.0, 0.27, 0.28)), []);
    assert_eq!(codes((5e4, 1.0, 100.0, 0.0, 0.2), (5e4, 0.9, 140.0, 0.0, 0.27)), [FindingCode::CacheContention]);
    let one_core = (5e4, 1.0 / 2.1, 200.0, 0.0, 0.15);
    assert_eq!(codes(one_core, (5e4, 1.0 / 3.9, 210.0, 0.0, 0.4)), [FindingCode::SaturatedMemory]);
}

#[test]
fn spinning_and_good_scaling_give_none() {
    let few = (5e4, 1.0, 100.0, 0.1, 0.2);
    for many in [
        (5e4, 0.98, 104.0, 0.12, 0.21),
        // A tight loop, one with a pause, and one that bounces its lock's line between nodes.
        (2e5, 2.0, 130.0, 0.1, 0.1),
        (6e4, 0.4, 130.0, 0.1, 0.1),
        (9e4, 0.5, 400.0, 0.6, 0.45),
        // Too few misses to explain the lost cycles.
        (5e4, 0.5, 120.0, 0.1, 0.1),
    ] {
        assert_eq!(codes(few, many), [], "{many:?}");
    }
}
