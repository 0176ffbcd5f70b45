//! What more cores buy, in words.

mod charts;

use corewise_model::answer::{Interval, LimitedBy};
use corewise_model::scale::{Bend, Boundary, Curve, Law, Point, ScaleConclusion, Step};
use corewise_model::slo::Slo;
use corewise_model::trial::Trial;
use corewise_model::units::{Share, significant};
use corewise_model::verdict::Verdict;

use super::Told;
use crate::html::chart::Section;
use crate::ratio::{self, times};
use crate::summary::{Summary, clauses, labelled};

impl Told for ScaleConclusion {
    fn summaries(&self) -> Vec<Summary> {
        self.objectives.iter().map(|curve| summary(curve, self.per)).collect()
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
    summary.explanation = curve.bend.iter().map(bend).chain(capped).reduce(|both, more| format!("{both} {more}"));
    let withheld = || format!("withheld: {}", curve.fit_withheld.as_deref().unwrap_or_default());
    let mut facts =
        vec![("SLO", clauses(&curve.slo)), ("USL fit", curve.fit.as_ref().map_or_else(withheld, |fit| law(fit, per)))];
    if let Some((point, top)) = curve.points.iter().rev().find_map(|point| Some((point, point.finding.as_ref()?))) {
        facts.extend([("Limit", format!("With {}: {}", point.name, top.message)), ("Try", top.remedy.clone())]);
    }
    let unit = curve.points.iter().find_map(|point| point.capacity).map(|capacity| capacity.unit);
    let capacity = unit.map_or("capacity".to_owned(), |unit| unit.to_string());
    let heading = ["", &capacity, "speedup", "efficiency", "CPU"].map(str::to_owned).to_vec();
    summary.table = [heading].into_iter().chain(curve.points.iter().map(row)).collect();
    Summary { facts: labelled(facts), ..summary }
}

fn row(point: &Point) -> Vec<String> {
    let capacity = point.capacity.as_ref().map(ratio::capacity);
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

fn law(law: &Law, per: Step) -> String {
    let [contention, coherence] =
        [law.contention, law.coherence].map(|it| ratio::bracketed(it, |value| significant(value, 2)));
    let peak = match law.peak {
        Some(peak) if peak.high.is_some() => {
            format!("peak at {} {per}s", ratio::bracketed(peak, |size| format!("{size:.0}")))
        }
        Some(peak) => format!("no peak before {} {per}s", peak.low.floor()),
        None => "no peak".to_owned(),
    };
    format!("contention {contention}, coherence {coherence}; {peak}")
}
