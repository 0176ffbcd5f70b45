//! The result of `scale`.

mod charts;

use corewise_model::results::scale::{Boundary, Die, Knee, ScalePoint, ScaleResult, ScaleStep, ScalingCurve, UslFit};
use corewise_model::results::{Capacity, Interval, LimitedBy};
use corewise_model::slo::Slo;
use corewise_model::trial::Trial;
use corewise_model::units::{Share, significant};
use corewise_model::verdict::Verdict;

use crate::charts::chart::Section;
use crate::format::{clauses, cpu_share, list, or_dash, plural, row};
use crate::interval::{self, capacity_parts, confidence, insert_capacity_columns, join, ratio_parts};
use crate::overview::{EXPLAIN, Overview, Sentence, diagnosis_advice, external_limit};
use crate::summary::{Summary, labelled};
use crate::view::ResultView;

/// A server whose whole work would use less than this share of its smallest size does not need more CPUs.
const IDLE_UTILISATION: Share = Share(0.5);

impl ResultView for ScaleResult {
    fn summaries(&self) -> Vec<Summary> {
        self.objectives.iter().map(|curve| summary(curve, self.per)).collect()
    }

    fn overview(&self) -> Option<Overview> {
        let curve = self.objectives.first()?;
        let (first, last) =
            curve.points.first().zip(curve.points.iter().rfind(|point| known_capacity(point).is_some()))?;
        let sentences = match (external_limit(last.capacity.as_ref()), finding(curve)) {
            (Some((limit, remedy)), _) => (format!("With {}: {limit}", last.name).into(), remedy.into()),
            (None, Some((limit, remedy))) => (limit.into(), remedy.into()),
            (None, None) => {
                let limit = curve.bend.as_ref().map_or("None showed in these trials.".to_owned(), knee_text);
                let sizes = match last.cpu_quota {
                    Some(quota) => format!("--cores {} --cpu-quota {quota}", last.cores.0),
                    None => format!("--cores {},{}", first.cores.0, last.cores.0),
                };
                (Sentence::from(limit), diagnosis_advice(format!("{EXPLAIN} {sizes}")))
            }
        };
        Some(Overview::new(summary(curve, self.per), sentences))
    }

    fn sections(&self, trials: &[Trial], slos: &[Slo]) -> Vec<Section> {
        charts::sections(self, trials, slos)
    }
}

fn summary(curve: &ScalingCurve, per: ScaleStep) -> Summary {
    let largest =
        curve.points.iter().skip(1).rev().find_map(|point| Some((point, point.speedup?, ratio_parts(point.speedup?)?)));
    let mut summary = match curve.points.first().zip(largest) {
        Some((first, (last, speedup, (value, bounds)))) => {
            let tone = if speedup.high.is_some() { Verdict::Pass } else { Verdict::Invalid };
            let verb = if last.size > 1.0 { "carry" } else { "carries" };
            let headline = format!("{} {verb} {value} the load of {}", last.name, first.name);
            Summary { aside: bounds.map(confidence), ..Summary::new(tone, headline) }
        }
        None => Summary::new(Verdict::Invalid, "The speedup is unknown"),
    };
    let is_capped = |point: &&ScalePoint| point.capacity.is_some_and(|it| it.limited_by == LimitedBy::Generator);
    // The bottleneck row below already tells of the largest size that has a finding.
    let diagnosed = curve.points.iter().rfind(|point| point.finding.is_some());
    let capped = curve.points.iter().find(is_capped).filter(|&point| Some(point) != diagnosed);
    let capped = capped
        .map(|point| format!("With {} the load generator is the bottleneck, so the server may do more.", point.name));
    let sentences = curve.bend.iter().map(knee_text).chain(capped);
    let sentences = sentences.chain(idle_cpu_note(&curve.points).or_else(|| superlinear_note(&curve.points)));
    let sentences = sentences.chain(missing_cell_notes(&curve.points));
    summary.explanation = sentences.collect();
    let largest = curve.points.last().map_or(0.0, |last| last.size);
    let no_fit = || format!("none: {}", curve.fit_withheld.as_deref().unwrap_or_default());
    let fit = curve.fit.as_ref().map_or_else(no_fit, |fit| fit_text(fit, per, largest));
    let mut facts = vec![("SLO", clauses(&curve.slo)), ("USL fit", fit)];
    if let Some((point, ratio)) = curve.points.iter().rev().find_map(|it| Some((it, it.throughput_speedup?))) {
        facts.push(("Throughput", format!("{} with {}, when saturated", interval::ratio(ratio), point.name)));
    }
    if let Some(first) = curve.points.first().filter(|first| !first.dies.is_empty()) {
        facts.push(("Base", format!("the mean of {}", Vec::from_iter(first.dies.iter().map(die_text)).join("; "))));
    }
    // Only the first note is shown, since larger sizes tend to repeat it.
    if let Some(point) = curve.points.iter().find(|point| !point.notes.is_empty()) {
        facts.push(("Note", format!("With {}: {}", point.name, point.notes.join(" "))));
    }
    facts.extend(finding(curve).into_iter().flat_map(|(limit, remedy)| [("Diagnosis", limit), ("Try", remedy)]));
    summary.table = table(&curve.points);
    Summary { facts: labelled(facts), ..summary }
}

/// The bottleneck of the largest size that has a finding, and its remedy.
fn finding(curve: &ScalingCurve) -> Option<(String, String)> {
    let (point, top) = curve.points.iter().rev().find_map(|point| Some((point, point.finding.as_ref()?)))?;
    Some((format!("With {}: {}", point.name, top.message), top.remedy.clone()))
}

/// A warning if the largest size is faster although the smallest had enough CPU time for all its work.
fn idle_cpu_note(points: &[ScalePoint]) -> Option<String> {
    let (first, last) = points.first().zip(points.last().filter(|last| last.cpu_quota.is_none()))?;
    let (busy, speedup) = last.server_cpu.zip(last.speedup)?;
    (speedup.low > 1.0 && busy.0 * last.size / first.size < IDLE_UTILISATION.0).then(|| {
        format!(
            "With {} the CPUs are only {busy} busy, so the gain is likely from a setting that grows with them, such as \
             workers. Try that on {}.",
            last.name, first.name
        )
    })
}

/// Says how a speedup can be clearly more than the growth in size.
fn superlinear_note(points: &[ScalePoint]) -> Option<String> {
    let point = points.iter().rfind(|point| point.efficiency.is_some_and(|ratio| ratio.low > 1.0))?;
    Some(format!(
        "With {} the efficiency is over 1. More cores can run closer to saturation within a limit on latency, so do not \
         extrapolate that.",
        point.name
    ))
}

fn die_text(Die { cpus, capacity }: &Die) -> String {
    let capacity = capacity.as_ref().map_or("no capacity".to_owned(), |capacity| join(capacity_parts(capacity)));
    format!("{capacity} on CPU {cpus}")
}

fn known_capacity(point: &ScalePoint) -> Option<&Capacity> {
    point.capacity.as_ref().filter(|capacity| capacity.interval.estimate_or_low() > 0.0)
}

/// Sentences that say why cells of the table are empty.
fn missing_cell_notes(points: &[ScalePoint]) -> impl Iterator<Item = String> {
    let unknown = list(points.iter().filter(|point| known_capacity(point).is_none()).map(|point| &point.name));
    let unknown = (!unknown.is_empty()).then(|| format!("With {unknown}, no load was shown to meet the SLO."));
    let is_unbounded = |it: &Capacity| it.interval.ratio_to(it.interval).is_none();
    let base = points.first().filter(|first| known_capacity(first).is_some_and(is_unbounded));
    let base = base.map(|it| format!("A speedup needs a lower and an upper bound for the capacity of {}.", it.name));
    unknown.into_iter().chain(base)
}

fn table(points: &[ScalePoint]) -> Vec<Vec<String>> {
    let mut table = vec![row(["", "speedup", "efficiency", "CPU"])];
    for point in points {
        // Efficiency is written as a ratio and not as a share, since it can exceed 1.
        let efficiency = point.efficiency.filter(|ratio| ratio.low > 0.0);
        let efficiency = efficiency.map(|ratio| interval::inline(ratio, |value| format!("{value:.2}")));
        let speedup = point.speedup.map(interval::ratio);
        table
            .push([Some(point.name.clone()), speedup, efficiency, point.server_cpu.map(cpu_share)].map(or_dash).into());
    }
    insert_capacity_columns(&mut table, &Vec::from_iter(points.iter().map(|point| known_capacity(point).copied())));
    table
}

fn knee_text(Knee { from, to, marginal, boundary }: &Knee) -> String {
    let place = match boundary {
        Some(Boundary::Generator) => ", where the server begins to share a core with the generator",
        Some(Boundary::Socket) => ", where the server spreads to another socket",
        Some(Boundary::Node) => ", where the server spreads to another NUMA node",
        Some(Boundary::Cache) => ", where the server outgrows a shared cache",
        None => "",
    };
    let effect = match *marginal {
        Interval { high: Some(..0.0), .. } => "the capacity falls".to_owned(),
        Interval { low: ..=0.0, high, .. } => {
            format!("the added size brings at most {} of the earlier gain", Share(high.unwrap_or_default()))
        }
        _ => format!("the added size brings about {} of the earlier gain", Share(marginal.estimate_or_low())),
    };
    format!("Scaling slows between {from} and {to}{place}: {effect}.")
}

/// Describes a USL fit. It names no peak beyond the `largest` size, since a fit cannot foresee a cache or socket
/// boundary.
fn fit_text(fit: &UslFit, per: ScaleStep, largest: f64) -> String {
    let [contention, coherence] =
        [fit.contention, fit.coherence].map(|it| interval::inline(it, |value| significant(value, 2)));
    let peak = match fit.peak.filter(|peak| peak.low < largest) {
        Some(peak) if peak.high.is_some() => {
            format!("peak at {} {per}s", interval::inline(peak, |size| format!("{size:.0}")))
        }
        Some(peak) => format!("no peak before {}", plural(peak.low as u64, &per.to_string())),
        None => "no peak within the sizes measured".to_owned(),
    };
    format!("contention {contention}, coherence {coherence}; {peak}")
}

#[cfg(test)]
mod tests {
    use corewise_model::load::LoadUnit;
    use corewise_model::units::Count;

    use super::*;

    fn at_least(low: f64) -> Interval {
        Interval { estimate: None, low, high: None }
    }

    fn point(cores: u32, low: f64, note: Option<&str>) -> ScalePoint {
        ScalePoint {
            cores: Count(cores),
            cpu_quota: None,
            size: cores.into(),
            name: format!("{cores} cores"),
            deployment: Default::default(),
            capacity: Some(Capacity::new(at_least(low), LoadUnit::Users, LimitedBy::Server)),
            speedup: None,
            throughput_speedup: None,
            efficiency: None,
            server_cpu: None,
            generator_cpu: None,
            finding: None,
            notes: note.into_iter().map(str::to_owned).collect(),
            dies: Vec::new(),
        }
    }

    #[test]
    fn a_gain_on_idle_cores_is_not_credited_to_them() {
        let text = |busy, speedup| {
            let larger =
                ScalePoint { server_cpu: Some(Share(busy)), speedup: Some(at_least(speedup)), ..point(2, 90.0, None) };
            idle_cpu_note(&[point(1, 50.0, None), larger])
        };
        assert!(text(0.09, 1.8).unwrap().contains("only 9% busy"));
        assert_eq!([text(0.6, 1.8), text(0.09, 0.9)], [None, None]);
    }

    #[test]
    fn no_peak_is_placed_beyond_the_sizes_measured() {
        let text = |peak| {
            let (contention, coherence) = (Interval::exactly(0.1), Interval::exactly(0.001));
            fit_text(&UslFit { single: 1.0, contention, coherence, peak: Some(peak) }, ScaleStep::Core, 8.0)
        };
        let around = |size: f64| Interval { estimate: Some(size), low: size - 1.0, high: Some(size + 1.0) };
        assert!(text(around(6.0)).ends_with("peak at 6 (5 to 7) cores"));
        assert!(text(at_least(5.5)).ends_with("no peak before 5 cores"));
        for beyond in [around(30.0), at_least(150.0)] {
            assert!(text(beyond).ends_with("no peak within the sizes measured"));
        }
    }

    #[test]
    fn empty_cells_are_explained_and_a_placement_note_is_shown() {
        let mut points = vec![point(2, 50.0, None), point(4, 0.0, Some("CPU 3 is slower."))];
        let die = |(cpus, low): (&str, _)| Die { cpus: cpus.parse().unwrap(), capacity: point(2, low, None).capacity };
        points[0].dies = [("0-1", 60.0), ("2-3", 40.0)].map(die).into();
        let curve = ScalingCurve { slo: "p99<1s".parse().unwrap(), points, fit: None, fit_withheld: None, bend: None };
        let shown = summary(&curve, ScaleStep::Core);
        assert_eq!([&shown.table[1][1], &shown.table[2][1]], ["at least 50", "-"]);
        assert!(
            shown.facts.iter().any(|(_, it)| it
                == "the mean of at least 60 virtual users on CPU 0-1; at least 40 virtual users on CPU 2-3")
        );
        let explanation = shown.explanation.join(" ");
        assert!(
            explanation.contains("With 4 cores, no load")
                && explanation.contains("upper bound for the capacity of 2 cores")
        );
        assert!(shown.facts.contains(&("Note".to_owned(), "With 4 cores: CPU 3 is slower.".to_owned())));
    }
}
