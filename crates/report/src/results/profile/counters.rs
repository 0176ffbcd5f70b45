//! The hardware counters as a table.

use std::collections::{BTreeMap, BTreeSet};

use corewise_model::counters::{CounterMetrics, CounterRatios, MemoryTraffic, event};
use corewise_model::reading::Reading;
use corewise_model::units::{Share, readable_number, significant};
use corewise_model::verdict::Verdict;

use crate::format::list;
use crate::summary::Summary;

/// The events that are also shown for each kilobyte sent.
const PER_KILOBYTE_EVENTS: [&str; 3] = [event::CACHE_MISSES, event::TLB_MISSES, event::REMOTE_LOADS];

type TrafficRate = fn(&MemoryTraffic) -> Option<f64>;

/// The counters of the deployment on `many` cores, each after its value on `few` cores, or why there are none.
pub fn counters(few: Option<&Reading<CounterMetrics>>, many: &Reading<CounterMetrics>) -> Summary {
    let many = match many {
        Reading::Value(many) => many,
        Reading::Unavailable(reason) => {
            let explanation = vec![format!("Reason: {reason}.")];
            return Summary { explanation, ..Summary::new(Verdict::Invalid, "Hardware counters are unavailable") };
        }
    };
    let few = if let Some(Reading::Value(few)) = few { Some(few) } else { None };
    let comparison = CounterComparison { few, many };
    let flows: [(&str, TrafficRate); 4] = [
        ("Memory reads", |traffic| traffic.memory_read),
        ("Memory writes", |traffic| traffic.memory_written),
        ("Interconnect", |traffic| traffic.interconnect),
        ("Busiest link", |traffic| traffic.busiest_link),
    ];
    let traffic = flows.iter().filter_map(|(label, flow)| {
        let rates = comparison.cell(|side| Some(significant(flow(&side.traffic)? / 1e9, 3)))?;
        Some(((*label).to_owned(), format!("{rates} GB/s on the whole host")))
    });
    let mut missing = BTreeMap::<_, Vec<_>>::new();
    many.unavailable.iter().for_each(|(event, reason)| missing.entry(reason).or_default().push(event));
    let missing =
        missing.iter().map(|(reason, events)| ("Unavailable".to_owned(), format!("{}: {reason}", list(events))));
    Summary {
        aside: few.map(|_| "first deployment → second".to_owned()),
        explanation: vec!["A tier's column covers its user-space code only.".to_owned()],
        facts: traffic.chain(missing).collect(),
        table: comparison.table(),
        ..Summary::new(Verdict::Pass, "Hardware counters")
    }
}

struct CounterComparison<'a> {
    few: Option<&'a CounterMetrics>,
    many: &'a CounterMetrics,
}

impl CounterComparison<'_> {
    fn cell(&self, figure: impl Fn(&CounterMetrics) -> Option<String>) -> Option<String> {
        let after = figure(self.many)?;
        Some(self.few.and_then(figure).map(|before| format!("{before} → ")).unwrap_or_default() + &after)
    }

    fn table(&self) -> Vec<Vec<String>> {
        let share = |share: Option<Share>| share.map(|share| share.to_string());
        let number = |number: Option<&f64>| number.map(|&number| readable_number(number));
        let parts = || [&self.many.all].into_iter().chain(&self.many.kernel).chain(self.many.tiers.values());
        let causes: BTreeSet<_> = parts().flat_map(|part| part.stalls.keys()).collect();
        let events: BTreeSet<_> = parts().flat_map(|part| part.per_request.keys()).collect();
        let mut rows = vec![
            self.row("Instructions per cycle", |part| Some(significant(part.instructions_per_cycle?, 2))),
            self.row("Cache miss ratio", |part| share(part.cache_miss_ratio)),
            self.row("TLB miss ratio", |part| share(part.tlb_miss_ratio)),
            self.row("Branch miss ratio", |part| share(part.branch_miss_ratio)),
            self.row("Remote loads", |part| share(part.remote_share)),
        ];
        for cause in causes {
            rows.push(self.row(&format!("Stalls: {cause}"), |part| share(part.stalls.get(cause).copied())));
        }
        for name in events.into_iter().filter(|name| !name.starts_with(event::STALLS)) {
            rows.push(self.row(&format!("{name} per request"), |part| number(part.per_request.get(name))));
        }
        for name in PER_KILOBYTE_EVENTS {
            rows.push(self.row(&format!("{name} per kB"), |part| number(part.per_kilobyte.get(name))));
        }
        let names = ["", "all", "kernel"].into_iter().chain(self.many.tiers.keys().map(String::as_str));
        let table: Vec<_> =
            [names.map(str::to_owned).collect()].into_iter().chain(rows.into_iter().flatten()).collect();
        if table.len() > 1 { table } else { Vec::new() }
    }

    /// One figure for the whole server, the kernel and each tier. None if none of them has it.
    fn row(&self, label: &str, figure: impl Fn(&CounterRatios) -> Option<String>) -> Option<Vec<String>> {
        let tiers = self.many.tiers.keys().map(|tier| self.cell(|side| figure(side.tiers.get(tier)?)));
        let whole = [self.cell(|side| figure(&side.all)), self.cell(|side| figure(side.kernel.as_ref()?))];
        let cells: Vec<_> = whole.into_iter().chain(tiers).collect();
        let known = cells.iter().any(Option::is_some);
        let cells = cells.into_iter().map(|cell| cell.unwrap_or_else(|| "unknown".to_owned()));
        known.then(|| [label.to_owned()].into_iter().chain(cells).collect())
    }
}
