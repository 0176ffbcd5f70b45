//! Metrics derived from hardware counters, and the patterns in them that show a bottleneck in the memory system.

use std::collections::BTreeMap;

use corewise_model::counters::{CounterMetrics, CounterRatios, CounterScope, MemoryTraffic, event};
use corewise_model::finding::{Finding, FindingCode};
use corewise_model::measurement::Measurement;
use corewise_model::reading::Reading;
use corewise_model::units::{Share, readable_number, significant};

/// The smallest drop in instructions per cycle (IPC) that counts. Published cases lost 21% to remote memory and 10% to
/// cache contention, and 5% once fixed.
const MIN_SLOWDOWN: f64 = 0.07;
/// In a published case, a saturated memory system lost 46% of its IPC, with 40% of the cycles stalled on memory.
const SATURATED_SLOWDOWN: f64 = 0.2;
const SATURATED_STALLS: Share = Share(0.3);
/// The rise in the share of remote loads that counts. A published case went from 21% to 67%, and to 27% once fixed.
const MIN_REMOTE_RISE: Share = Share(0.15);
/// A count per request must grow by this factor to exceed the noise between two trials.
const MIN_GROWTH: f64 = 1.15;
/// No access to memory stalls a core for longer, so fewer accesses than this allows cannot explain lost cycles.
const MAX_CYCLES_PER_ACCESS: f64 = 1000.0;

/// One event in one scope, summed over the passes that counted it.
#[derive(Clone, Copy, Default)]
struct Total {
    count: f64,
    seconds: f64,
    requests: f64,
    kilobytes: f64,
}

type Totals<'a> = BTreeMap<(&'a str, &'a CounterScope), Total>;

/// The metrics of one deployment from its counter passes. Events of different passes are compared per request.
pub fn derived(passes: &[&Measurement]) -> Reading<CounterMetrics> {
    let (totals, mut unavailable) = totals(passes);
    if totals.is_empty() {
        let refused = passes.iter().find_map(|pass| match &pass.counters {
            Some(Reading::Unavailable(reason)) => Some(reason.clone()),
            _ => None,
        });
        let reason = refused.or(unavailable.pop_first().map(|(_, reason)| reason));
        return Reading::Unavailable(reason.unwrap_or_else(|| "no trial counted events".to_owned()));
    }
    let tier = |(_, scope): &(&str, &CounterScope)| match scope {
        CounterScope::Tier(name) => Some((name.clone(), ratios(&totals, |other| other == *scope))),
        _ => None,
    };
    let kernel = ratios(&totals, |scope| *scope == CounterScope::Kernel);
    // An event that is missing in one scope is left out of the totals, which would otherwise be too low.
    let whole: Totals =
        totals.clone().into_iter().filter(|((event, _), _)| !unavailable.contains_key(*event)).collect();
    Reading::Value(CounterMetrics {
        all: ratios(&whole, |_| true),
        kernel: Some(kernel).filter(|kernel| *kernel != CounterRatios::default()),
        tiers: totals.keys().filter_map(tier).collect(),
        traffic: traffic(&whole),
        unavailable,
    })
}

/// The totals, and the events that could not be counted in some scope, each with its reason.
fn totals<'a>(passes: &[&'a Measurement]) -> (Totals<'a>, BTreeMap<String, String>) {
    let (mut totals, mut unavailable) = (Totals::new(), BTreeMap::new());
    for pass in passes {
        let Some(Reading::Value(counters)) = &pass.counters else { continue };
        let (Some(first), Some(last)) = (counters.times.first(), counters.times.last()) else { continue };
        let seconds = last.saturating_sub(**first).as_secs_f64();
        for series in counters.series.iter().filter(|_| seconds > 0.0) {
            match &series.counts {
                Reading::Value(counts) => {
                    let total = totals.entry((&series.event, &series.scope)).or_default();
                    total.count +=
                        counts.last().zip(counts.first()).map_or(0, |(to, from)| to.saturating_sub(*from)) as f64;
                    total.seconds += seconds;
                    total.requests += pass.achieved().0 * seconds;
                    total.kilobytes += pass.per_second(pass.bytes).0 * seconds / 1e3;
                }
                Reading::Unavailable(reason) => drop(unavailable.insert(series.event.clone(), reason.clone())),
            }
        }
    }
    (totals, unavailable)
}

fn ratios(totals: &Totals, includes: impl Fn(&CounterScope) -> bool) -> CounterRatios {
    let per = |work: fn(&Total) -> f64| {
        let mut sums = BTreeMap::<String, f64>::new();
        for ((event, _), total) in totals.iter().filter(|((_, scope), total)| includes(scope) && work(total) > 0.0) {
            *sums.entry((*event).to_owned()).or_default() += total.count / work(total);
        }
        sums
    };
    let per_request = per(|total| total.requests);
    let of = |event: &str| per_request.get(event).copied();
    let ratio = |part: &str, whole: Option<f64>| Some(of(part)? / whole.filter(|&whole| whole > 0.0)?);
    let loads = of(event::LOCAL_LOADS).zip(of(event::REMOTE_LOADS)).map(|(local, remote)| local + remote);
    let stall =
        |name: &String| Some((name.strip_prefix(event::STALLS)?.to_owned(), Share(ratio(name, of(event::CYCLES))?)));
    CounterRatios {
        instructions_per_cycle: ratio(event::INSTRUCTIONS, of(event::CYCLES)),
        cache_miss_ratio: ratio(event::CACHE_MISSES, of(event::CACHE_REFERENCES)).map(Share),
        tlb_miss_ratio: ratio(event::TLB_MISSES, of(event::TLB_LOADS)).map(Share),
        branch_miss_ratio: ratio(event::BRANCH_MISSES, of(event::BRANCHES)).map(Share),
        remote_share: ratio(event::REMOTE_LOADS, loads).map(Share),
        stalls: per_request.keys().filter_map(stall).collect(),
        per_kilobyte: per(|total| total.kilobytes),
        per_request,
    }
}

fn traffic(totals: &Totals) -> MemoryTraffic {
    let rates = |name: &'static str| {
        totals.iter().filter(move |((event, _), _)| *event == name).map(|(_, total)| total.count / total.seconds)
    };
    let sum = |event| rates(event).reduce(|sum, rate| sum + rate);
    MemoryTraffic {
        memory_read: sum(event::MEMORY_READ),
        memory_written: sum(event::MEMORY_WRITTEN),
        interconnect: sum(event::INTERCONNECT),
        busiest_link: rates(event::INTERCONNECT).reduce(f64::max),
    }
}

/// Why the same work takes more cycles in `many` than in `few`, likeliest cause first.
pub fn findings(few: &[&Measurement], many: &[&Measurement]) -> Vec<Finding> {
    let (Reading::Value(few), Reading::Value(many)) = (derived(few), derived(many)) else { return Vec::new() };
    let Some(slowdown) = Slowdown::between(&few, &many) else { return Vec::new() };
    // Remote accesses stall for longer too, so they leave no evidence of saturation.
    let slower_memory = slowdown.remote_memory().or_else(|| slowdown.memory_saturated());
    slower_memory.into_iter().chain(slowdown.cache_contention()).collect()
}

/// Two deployments that run the same instructions per request, the second in more cycles.
struct Slowdown<'a> {
    few: &'a CounterMetrics,
    many: &'a CounterMetrics,
    instructions_per_cycle: (f64, f64),
    /// The extra cycles per request.
    lost_cycles: f64,
}

impl<'a> Slowdown<'a> {
    fn between(few: &'a CounterMetrics, many: &'a CounterMetrics) -> Option<Self> {
        let (before, after) = few.all.instructions_per_cycle.zip(many.all.instructions_per_cycle)?;
        let (earlier, later) = counts_per_request(few, many, event::INSTRUCTIONS)?;
        // A spinning lock adds instructions. With a pause in its loop it also lowers the IPC, through no fault of memory.
        let holds = after < before * (1.0 - MIN_SLOWDOWN) && later < earlier * MIN_GROWTH;
        let lost_cycles = later / after - later / before;
        holds.then_some(Self { few, many, instructions_per_cycle: (before, after), lost_cycles })
    }

    /// An event's counts per request, if they grew by enough to matter.
    fn grown(&self, event: &str) -> Option<(f64, f64)> {
        counts_per_request(self.few, self.many, event).filter(|(before, after)| {
            *after > before * MIN_GROWTH && (after - before) * MAX_CYCLES_PER_ACCESS > self.lost_cycles
        })
    }

    fn remote_memory(&self) -> Option<Finding> {
        let (before, after) = self.few.all.remote_share.zip(self.many.all.remote_share)?;
        let (earlier, later) = self.grown(event::REMOTE_LOADS).filter(|_| after.0 - before.0 > MIN_REMOTE_RISE.0)?;
        let (earlier, later) = (readable_number(earlier), readable_number(later));
        Some(self.finding(
            FindingCode::RemoteMemory,
            format!(
                "Remote memory is the bottleneck: loads from another node rose from {before} to {after} of those from \
                 memory ({earlier} to {later} per request)"
            ),
            "Run one replica on each NUMA node, with its memory and its NIC on that node.",
        ))
    }

    fn memory_saturated(&self) -> Option<Finding> {
        let (before, after) = self.instructions_per_cycle;
        let stalled = *self.many.all.stalls.get(event::MEMORY_STALLS.strip_prefix(event::STALLS)?)?;
        // Each miss must stall for longer. More misses at the same cost each mean cache contention.
        let growth = |event| counts_per_request(self.few, self.many, event).map(|(earlier, later)| later / earlier);
        let misses_cost_more =
            growth(event::MEMORY_STALLS)? > growth(event::CACHE_MISSES).unwrap_or(1.0).max(1.0) * MIN_GROWTH;
        let MemoryTraffic { memory_read, memory_written, .. } = self.many.traffic;
        let traffic = memory_read.zip(memory_written).map(|(read, written)| significant((read + written) / 1e9, 3));
        let traffic = traffic.map(|gigabytes| format!(" at {gigabytes} GB/s")).unwrap_or_default();
        (misses_cost_more && stalled > SATURATED_STALLS && after < before * (1.0 - SATURATED_SLOWDOWN)).then(|| {
            self.finding(
                FindingCode::SaturatedMemory,
                format!(
                    "The memory system is the bottleneck: {} of the cycles stall on memory{traffic}",
                    Share(stalled.0.min(1.0))
                ),
                "Touch less memory per request, or spread the cores over more nodes; `corewise host memory` shows \
                 this host's memory bandwidth.",
            )
        })
    }

    fn cache_contention(&self) -> Option<Finding> {
        let (before, after) = self.grown(event::CACHE_MISSES)?;
        let (before, after) = (readable_number(before), readable_number(after));
        Some(self.finding(
            FindingCode::CacheContention,
            format!("Cache contention is the bottleneck: cache misses rose from {before} to {after} per request"),
            "Run fewer workers or replicas on each last-level cache, or spread the cores over more caches.",
        ))
    }

    fn finding(&self, code: FindingCode, evidence: String, remedy: &str) -> Finding {
        let (before, after) = self.instructions_per_cycle;
        let (before, after) = (significant(before, 2), significant(after, 2));
        let message = format!("{evidence}, and instructions per cycle fell from {before} to {after}.");
        code.finding(message, remedy)
    }
}

fn counts_per_request(few: &CounterMetrics, many: &CounterMetrics, event: &str) -> Option<(f64, f64)> {
    Some((*few.all.per_request.get(event)?, *many.all.per_request.get(event)?))
}
