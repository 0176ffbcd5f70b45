//! What more cores buy, in words.

mod charts;

use corewise_model::answer::{Capacity, Interval, LimitedBy};
use corewise_model::scale::{Bend, Boundary, Curve, Die, Law, Point, ScaleConclusion, Step};
use corewise_model::slo::Slo;
use corewise_model::trial::Trial;
use corewise_model::units::{Share, significant};
use corewise_model::verdict::Verdict;

use super::Told;
use crate::html::chart::Section;
use crate::opening::{EXPLAIN, Opening, Sentence, outside_limit, to_find_out};
use crate::ratio::{self, times};
use crate::summary::{Summary, clauses, labelled, list};

/// A server that would use less than this of its smallest size has no need of more CPUs.
const IDLE: Share = Share(0.5);

impl Told for ScaleConclusion {
    fn summaries(&self) -> Vec<Summary> {
        self.objectives.iter().map(|curve| summary(curve, self.per)).collect()
    }

    fn opening(&self) -> Option<Opening> {
        let curve = self.objectives.first()?;
        let (first, last) = curve.points.first().zip(curve.points.iter().rfind(|point| known(point).is_some()))?;
        let sentences = match (outside_limit(last.capacity.as_ref()), finding(curve)) {
            (Some((limit, remedy)), _) => (format!("With {}: {limit}", last.name).into(), remedy.into()),
            (None, Some((limit, remedy))) => (limit.into(), remedy.into()),
            (None, None) => {
                let limit = curve.bend.as_ref().map_or("No limit showed in these trials.".to_owned(), bend);
                let sizes = match last.cpu_quota {
                    Some(quota) => format!("--cores {} --cpu-quota {quota}", last.cores.0),
                    None => format!("--cores {},{}", first.cores.0, last.cores.0),
                };
                (Sentence::from(limit), to_find_out(format!("{EXPLAIN} {sizes}")))
            }
        };
        Some(Opening::under(summary(curve, self.per), sentences))
    }

    fn sections(&self, trials: &[Trial]) -> Vec<Section> {
        charts::sections(self, trials)
    }

    fn slos(&self) -> Vec<Slo> {
        self.objectives.iter().map(|curve| curve.slo.clone()).collect()
    }
}

fn summary(curve: &Curve, per: Step) -> Summary {
    let largest = curve.points.iter().skip(1).rev().find_map(|point| Some((point, point.speedup?)));
    let mut summary = match curve.points.first().zip(largest) {
        Some((first, (last, speedup))) => {
            let tone = if speedup.high.is_some() { Verdict::Pass } else { Verdict::Invalid };
            let (value, bounds) = ratio::split(speedup, times);
            let verb = if last.size > 1.0 { "carry" } else { "carries" };
            let headline = format!("{} {verb} {value} the load of {}", last.name, first.name);
            Summary { aside: bounds.map(|bounds| format!("95% interval {bounds}")), ..Summary::new(tone, headline) }
        }
        None => Summary::new(Verdict::Invalid, "The speedup is unknown"),
    };
    let capped =
        curve.points.iter().find(|point| point.capacity.is_some_and(|it| it.limited_by == LimitedBy::Generator));
    let capped =
        capped.map(|point| format!("With {} the load generator is the limit, so the server may do more.", point.name));
    let sentences = curve.bend.iter().map(bend).chain(capped).chain(idle(&curve.points)).chain(gaps(&curve.points));
    summary.explanation = sentences.reduce(|both, more| format!("{both} {more}"));
    let largest = curve.points.last().map_or(0.0, |last| last.size);
    let withheld = || format!("withheld: {}", curve.fit_withheld.as_deref().unwrap_or_default());
    let fit = curve.fit.as_ref().map_or_else(withheld, |fit| law(fit, per, largest));
    let mut facts = vec![("SLO", clauses(&curve.slo)), ("USL fit", fit)];
    let dies = curve.points.first().map(|first| &first.dies).filter(|dies| !dies.is_empty());
    facts.extend(dies.map(|dies| ("Base", format!("the mean of {}", Vec::from_iter(dies.iter().map(die)).join("; ")))));
    // Larger sizes tend to repeat it.
    if let Some(point) = curve.points.iter().find(|point| !point.notes.is_empty()) {
        facts.push(("Note", format!("With {}: {}", point.name, point.notes.join(" "))));
    }
    facts.extend(finding(curve).into_iter().flat_map(|(limit, remedy)| [("Limit", limit), ("Try", remedy)]));
    let unit = curve.points.iter().find_map(|point| point.capacity).map(|capacity| capacity.unit);
    let capacity = unit.map_or("capacity".to_owned(), |unit| unit.to_string());
    let heading = ["", &capacity, "speedup", "efficiency", "CPU"].map(str::to_owned).to_vec();
    summary.table = [heading].into_iter().chain(curve.points.iter().map(row)).collect();
    Summary { facts: labelled(facts), ..summary }
}

/// The limit of the largest size that has one, and its remedy.
fn finding(curve: &Curve) -> Option<(String, String)> {
    let (point, top) = curve.points.iter().rev().find_map(|point| Some((point, point.finding.as_ref()?)))?;
    Some((format!("With {}: {}", point.name, top.message), top.remedy.clone()))
}

/// The largest size has gained although the smallest had CPU time to spare for all its work.
fn idle(points: &[Point]) -> Option<String> {
    let (first, last) = points.first().zip(points.last().filter(|last| last.cpu_quota.is_none()))?;
    let (busy, speedup) = last.server_cpu.zip(last.speedup)?;
    (speedup.low > 1.0 && busy.0 * last.size / first.size < IDLE.0).then(|| {
        format!(
            "With {} the CPUs are only {busy} busy, so the gain is likely from a setting that grows with them, such as \
             workers. Try that on {}.",
            last.name, first.name
        )
    })
}

fn die(Die { cpus, capacity }: &Die) -> String {
    format!("{} on CPU {cpus}", capacity.as_ref().map_or("no capacity".to_owned(), ratio::capacity))
}

fn known(point: &Point) -> Option<&Capacity> {
    point.capacity.as_ref().filter(|capacity| capacity.interval.level() > 0.0)
}

/// Why cells of the table are empty.
fn gaps(points: &[Point]) -> impl Iterator<Item = String> {
    let unknown = list(points.iter().filter(|point| known(point).is_none()).map(|point| &point.name));
    let unknown = (!unknown.is_empty()).then(|| format!("With {unknown}, no load was shown to meet the SLO."));
    let vague = points.first().filter(|first| known(first).is_some_and(|it| it.interval.over(it.interval).is_none()));
    let vague = vague.map(|first| format!("A speedup needs the capacity of {} bounded on both sides.", first.name));
    unknown.into_iter().chain(vague)
}

fn row(point: &Point) -> Vec<String> {
    let capacity = known(point).map(ratio::capacity);
    let share = |share: f64| format!("{:.0}%", share * 100.0);
    let cells = [
        capacity,
        point.speedup.map(|speedup| ratio::bracketed(speedup, times)),
        point.efficiency.map(|efficiency| ratio::bracketed(efficiency, share)),
        point.server_cpu.as_ref().map(Share::to_string),
    ];
    [point.name.clone()].into_iter().chain(cells.map(|cell| cell.unwrap_or("-".to_owned()))).collect()
}

fn bend(Bend { from, to, marginal, boundary }: &Bend) -> String {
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
            format!("what is added yields at most {} as much as before", Share(high.unwrap_or_default()))
        }
        _ => format!("what is added yields about {} as much as before", Share(marginal.level())),
    };
    format!("Scaling bends between {from} and {to}{place}: {effect}.")
}

/// The law cannot foresee a boundary beyond the `largest` size, so no peak is placed there.
fn law(law: &Law, per: Step, largest: f64) -> String {
    let [contention, coherence] =
        [law.contention, law.coherence].map(|it| ratio::bracketed(it, |value| significant(value, 2)));
    let peak = match law.peak.filter(|peak| peak.low < largest) {
        Some(peak) if peak.high.is_some() => {
            format!("peak at {} {per}s", ratio::bracketed(peak, |size| format!("{size:.0}")))
        }
        Some(peak) => format!("no peak before {} {per}s", peak.low.floor()),
        None => "no peak within the sizes measured".to_owned(),
    };
    format!("contention {contention}, coherence {coherence}; {peak}")
}

#[cfg(test)]
mod tests {
    use corewise_model::answer::Unit;
    use corewise_model::units::Count;

    use super::*;

    fn at_least(low: f64) -> Interval {
        Interval { estimate: None, low, high: None }
    }

    fn point(cores: u32, low: f64, note: Option<&str>) -> Point {
        Point {
            cores: Count(cores),
            cpu_quota: None,
            size: cores.into(),
            name: format!("{cores} cores"),
            deployment: Default::default(),
            capacity: Some(Capacity::new(at_least(low), Unit::Users, LimitedBy::Server)),
            speedup: None,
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
        let told = |busy, speedup| {
            let larger =
                Point { server_cpu: Some(Share(busy)), speedup: Some(at_least(speedup)), ..point(2, 90.0, None) };
            idle(&[point(1, 50.0, None), larger])
        };
        assert!(told(0.09, 1.8).unwrap().contains("only 9% busy"));
        assert_eq!([told(0.6, 1.8), told(0.09, 0.9)], [None, None]);
    }

    #[test]
    fn no_peak_is_placed_beyond_the_sizes_measured() {
        let told = |peak| {
            let (contention, coherence) = (Interval::exactly(0.1), Interval::exactly(0.001));
            law(&Law { single: 1.0, contention, coherence, peak: Some(peak) }, Step::Core, 8.0)
        };
        let around = |size: f64| Interval { estimate: Some(size), low: size - 1.0, high: Some(size + 1.0) };
        assert!(told(around(6.0)).ends_with("peak at 6 (5 to 7) cores"));
        assert!(told(at_least(5.5)).ends_with("no peak before 5 cores"));
        for beyond in [around(30.0), at_least(150.0)] {
            assert!(told(beyond).ends_with("no peak within the sizes measured"));
        }
    }

    #[test]
    fn empty_cells_are_explained_and_a_plans_note_is_told() {
        let mut points = vec![point(2, 50.0, None), point(4, 0.0, Some("CPU 3 is slower."))];
        let die = |(cpus, low): (&str, _)| Die { cpus: cpus.parse().unwrap(), capacity: point(2, low, None).capacity };
        points[0].dies = [("0-1", 60.0), ("2-3", 40.0)].map(die).into();
        let curve = Curve { slo: "p99<1s".parse().unwrap(), points, fit: None, fit_withheld: None, bend: None };
        let told = summary(&curve, Step::Core);
        assert_eq!([&told.table[1][1], &told.table[2][1]], ["at least 50", "-"]);
        assert!(told.facts.iter().any(|(_, it)| it == "the mean of at least 60 on CPU 0-1; at least 40 on CPU 2-3"));
        let explanation = told.explanation.unwrap();
        assert!(explanation.contains("With 4 cores, no load") && explanation.contains("of 2 cores bounded"));
        assert!(told.facts.contains(&("Note".to_owned(), "With 4 cores: CPU 3 is slower.".to_owned())));
    }
}
