//! Counts that real machines gave under `perf stat`, with the ratios that were published beside them.
//!
//! Where perf multiplexed an event, the count is the one that it scaled up and printed.

use corewise_model::counters::event::*;
use corewise_model::counters::{CounterRatios, CounterReadings, CounterScope, CounterSeries};
use corewise_model::measurement::Measurement;
use corewise_model::reading::Reading;
use corewise_model::units::{Share, Span};
use corewise_question::signatures::derived;

/// Events that are counted together, each with its count.
type Pass<'a> = &'a [(&'a str, u64)];

/// Each pass becomes a one-second trial with this many requests.
fn ratios(requests: u64, passes: &[Pass]) -> CounterRatios {
    let series = |&(event, count): &(&str, u64)| CounterSeries {
        event: event.to_owned(),
        scope: CounterScope::Tier("server".to_owned()),
        counts: Reading::Value(vec![0, count]),
    };
    let second = Span::from_secs(1.0);
    let measured = |pass: &Pass| {
        let counters =
            CounterReadings { times: vec![Span::default(), second], series: pass.iter().map(series).collect() };
        let counters = Some(Reading::Value(counters));
        Measurement { duration: second, completed: requests, counters, ..Measurement::default() }
    };
    let passes: Vec<_> = passes.iter().map(measured).collect();
    let Reading::Value(found) = derived(&Vec::from_iter(&passes)) else { panic!("unavailable") };
    found.all
}

/// Compares to as many decimal places as were `printed`.
#[track_caller]
fn assert_prints(ours: Option<f64>, printed: &str) {
    let places = printed.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    assert_eq!(format!("{:.places$}", ours.unwrap()), printed);
}

fn percent(share: Option<Share>) -> Option<f64> {
    share.map(|share| 100.0 * share.0)
}

/// `make`, from the examples of the manual page perf-stat(1). Nothing was multiplexed.
#[test]
fn ipc_and_branch_misses_of_a_build() {
    let found = ratios(
        1000,
        &[
            &[(CYCLES, 229_570_665_834), (INSTRUCTIONS, 313_163_853_778)],
            &[(BRANCHES, 69_704_684_856), (BRANCH_MISSES, 2_078_861_393)],
        ],
    );
    assert_prints(found.instructions_per_cycle, "1.36");
    assert_prints(percent(found.branch_miss_ratio), "2.98");
}

/// Arnaldo Carvalho de Melo's test on a Ryzen 5 3600X, in Linux commit 51876bd45263. Each event ran 83% of the time.
#[test]
fn stalls_on_zen_2() {
    let found = ratios(
        1000,
        &[
            &[(CYCLES, 34_551_564_954), (INSTRUCTIONS, 58_712_905_705)],
            &[(BRANCHES, 14_136_433_778), (BRANCH_MISSES, 141_943_217)],
            &[("stalled-cycles-frontend", 1_160_584_308), ("stalled-cycles-backend", 14_974_323_985)],
        ],
    );
    assert_prints(found.instructions_per_cycle, "1.70");
    assert_prints(percent(found.branch_miss_ratio), "1.00");
    assert_prints(percent(found.stalls.get("frontend").copied()), "3.36");
    assert_prints(percent(found.stalls.get("backend").copied()), "43.34");
}

/// plantegg's run on 8 CPUs without transparent huge pages, from the post of 2020-11-15 on huge pages in
/// github.com/plantegg/plantegg.github.io. Each event ran 11% to 18% of the time.
#[test]
fn misses_on_a_numa_server() {
    let found = ratios(
        1000,
        &[
            &[(CYCLES, 114_521_174_305), (INSTRUCTIONS, 48_969_565_344)],
            &[(CACHE_REFERENCES, 4_816_702_013), (CACHE_MISSES, 372_477_068)],
            &[(LOCAL_LOADS, 20_207_143), (REMOTE_LOADS, 68_973_832)],
            &[(TLB_LOADS, 13_739_965_115), (TLB_MISSES, 176_112_524)],
            &[(BRANCHES, 9_145_128_732), (BRANCH_MISSES, 555_518_878)],
        ],
    );
    assert_prints(found.instructions_per_cycle, "0.43");
    assert_prints(percent(found.cache_miss_ratio), "7.733");
    assert_prints(percent(found.tlb_miss_ratio), "1.28");
    assert_prints(percent(found.branch_miss_ratio), "6.07");
    // perf gives no ratio for these. There are more misses than loads, so the loads cannot be the whole.
    assert!(found.remote_share.unwrap() < Share(1.0));
}

/// Counts a second on four Xeon Platinum 8380H, before and after a change to Linux, from Intel's kernel test robot:
/// lore.kernel.org/oe-lkp/202311061616.cd495695-oliver.sang@intel.com. It derives the ratios itself, from perf's counts.
#[test]
fn remote_loads_on_four_sockets() {
    for (cycles, instructions, local, remote, per_cycle, remote_share) in [
        (36_160_000_000, 21_980_000_000, 2_638_928, 10_655_899, "0.61", "80.15"),
        (32_110_000_000, 17_630_000_000, 4_170_441, 12_627_905, "0.55", "75.17"),
    ] {
        let passes: [Pass; 2] =
            [&[(CYCLES, cycles), (INSTRUCTIONS, instructions)], &[(LOCAL_LOADS, local), (REMOTE_LOADS, remote)]];
        let found = ratios(1000, &passes);
        assert_prints(found.instructions_per_cycle, per_cycle);
        assert_prints(percent(found.remote_share), remote_share);
    }
}

/// The same report gives the instructions and the operations of each whole run, and their quotient as its path length.
#[test]
fn instructions_for_each_operation() {
    for (instructions, operations, path_length) in
        [(6_885_000_000_000, 995_200_000, 6918.0), (5_861_000_000_000, 884_600_000, 6625.0)]
    {
        let ours = ratios(operations, &[&[(INSTRUCTIONS, instructions)]]).per_request[INSTRUCTIONS];
        // Both were published to four digits.
        assert!((ours - path_length).abs() < 1.0, "{ours}");
    }
}
