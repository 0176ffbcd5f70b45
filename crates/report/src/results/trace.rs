//! The result of `trace info`, and of the commands that write a trace.

use std::collections::BTreeMap;

use corewise_model::results::trace::{RequestGroup, TraceInfo};
use corewise_model::units::{Share, readable_number, significant};
use corewise_model::verdict::Verdict;

use crate::format::{bytes, count, headed, list, plural};
use crate::summary::{Summary, labelled};
use crate::view::ResultView;

const MAX_SHOWN: usize = 8;
const CHART_ROWS: usize = 4;
const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const TIME_FORMAT: &str = "%Y-%m-%d %H:%M:%S";

impl ResultView for TraceInfo {
    fn summaries(&self) -> Vec<Summary> {
        let requests = plural(self.requests, "request");
        let contents =
            if self.span_seconds > 0.0 { format!("{requests} over {}", span(self.span_seconds)) } else { requests };
        let summary = match &self.output {
            Some(output) => Summary::new(Verdict::Pass, format!("Wrote {contents} to {output}")),
            None => Summary { table: types(self), drawing: chart(self), ..Summary::new(Verdict::Pass, contents) },
        };
        vec![Summary { facts: facts(self), ..summary }]
    }
}

fn facts(info: &TraceInfo) -> Vec<(String, String)> {
    let [first, last, peak_time] =
        [info.first_time, info.last_time, info.rate.peak_time].map(|at| at.strftime(TIME_FORMAT));
    let mut facts = vec![("Format", info.format.clone()), ("Time", format!("{first} to {last} UTC"))];
    facts.extend(info.rate.mean.filter(|_| info.span_seconds >= 1.0).map(|mean| {
        let (mean, peak) = (readable_number(mean), count(info.rate.peak));
        ("Rate", format!("{mean}/s on average; {peak} in the busiest second, at {peak_time}"))
    }));
    let hosts = info.hosts.iter().map(|host| (host.name.clone(), host.requests)).collect();
    for (label, counts) in [("Methods", &info.methods), ("Statuses", &info.statuses), ("Hosts", &hosts)] {
        facts.extend((!counts.is_empty()).then(|| (label, most_common(counts))));
    }
    facts.extend(info.sizes.map(|sizes| {
        let [p50, p99, max, total] = [sizes.p50, sizes.p99, sizes.max, sizes.total].map(|size| bytes(size as f64));
        ("Sizes", format!("median {p50}, mean {}, p99 {p99}, largest {max}; {total} in all", bytes(sizes.mean)))
    }));
    facts.extend(
        info.packets.map(|seen| ("Packets", format!("{} captured, {} lost", count(seen.captured), count(seen.lost)))),
    );
    for (reason, &skipped) in &info.skipped {
        let example = info.skipped_examples.get(reason).map(|example| format!(", such as {example}"));
        facts.push(("Skipped", format!("{} {reason}{}", count(skipped), example.unwrap_or_default())));
    }
    labelled(facts)
}

fn most_common(counts: &BTreeMap<String, u64>) -> String {
    let mut counts: Vec<_> = counts.iter().collect();
    counts.sort_by_key(|&(_, &requests)| std::cmp::Reverse(requests));
    let shown = counts.iter().take(MAX_SHOWN).map(|&(name, &requests)| format!("{name} ({})", count(requests)));
    list(shown.chain((counts.len() > MAX_SHOWN).then(|| "…".to_owned())))
}

fn types(info: &TraceInfo) -> Vec<Vec<String>> {
    let row = |group: &RequestGroup| {
        let share = Share::of(group.requests as f64, info.requests as f64);
        vec![group.name.clone(), count(group.requests), share.to_string(), group.mean_size.map_or("-".into(), bytes)]
    };
    headed(["", "requests", "share", "mean size"], info.types.iter().take(MAX_SHOWN).map(row))
}

/// A bar chart of the request rate over time, as lines of text.
fn chart(info: &TraceInfo) -> Vec<String> {
    let (counts, step) = (&info.rate.counts, info.rate.step_seconds as f64);
    let Some(&highest) = counts.iter().max().filter(|_| counts.len() > 2) else { return Vec::new() };
    let eighths = |requests: u64| (requests as f64 / highest as f64 * (CHART_ROWS * 8) as f64).ceil() as usize;
    let row = |row: usize| {
        let bars: String = counts.iter().map(|&count| EIGHTHS[eighths(count).saturating_sub(row * 8).min(8)]).collect();
        bars.trim_end().to_owned()
    };
    let caption = format!("Each bar is {}; the highest is {}/s.", span(step), readable_number(highest as f64 / step));
    (0..CHART_ROWS).rev().map(row).chain([caption]).collect()
}

fn span(seconds: f64) -> String {
    let units = [(2.0 * 86_400.0, 86_400.0, "days"), (3600.0, 3600.0, "h"), (60.0, 60.0, "min")];
    let (_, length, unit) = units.into_iter().find(|(from, ..)| seconds >= *from).unwrap_or((0.0, 1.0, "s"));
    format!("{} {unit}", significant(seconds / length, 3))
}
