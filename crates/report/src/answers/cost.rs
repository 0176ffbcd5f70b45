//! What hardware options cost, in words and pictures.

use corewise_model::cost::{CostConclusion, Measure, Priced};
use corewise_model::trial::Trial;
use corewise_model::units::{readable_number, significant};
use corewise_model::verdict::Verdict;

use super::Told;
use crate::html::axis::{Axis, number};
use crate::html::chart::{Chart, Look, Point, Section, Series};
use crate::ratio;
use crate::summary::{Summary, count, labelled, list, several};

impl Told for CostConclusion {
    fn summaries(&self) -> Vec<Summary> {
        [value(self), fleet(self)].into_iter().flatten().collect()
    }

    fn sections(&self, _: &[Trial]) -> Vec<Section> {
        let series = |name: &str, look, unbeaten: bool| {
            let points = self.options.iter().filter(|option| option.beaten_by.is_none() == unbeaten).map(|option| {
                let hover = format!(
                    "{}\nTCO {}\nperformance {}",
                    option.name,
                    readable_number(option.tco),
                    readable_number(option.performance)
                );
                Point { x: option.tco, y: option.performance, hover }
            });
            Series { name: name.to_owned(), look, runs: vec![points.collect()] }
        };
        let mut series = vec![series("unbeaten", Look::Pass, true), series("beaten on both", Look::Fail, false)];
        series.retain(|series| series.points().next().is_some());
        let whisker = |option: &Priced| {
            let interval = option.performance_interval?;
            Some([(option.tco, interval.low), (option.tco, interval.high?)])
        };
        let whiskers: Vec<_> = self.options.iter().filter_map(whisker).collect();
        let heights = self.options.iter().map(|option| option.performance).chain(whiskers.iter().map(|ends| ends[1].1));
        let y = Axis::linear(&format!("Performance: {}", measure(self)), heights.chain([0.0]), number);
        let x = Axis::linear(
            &format!("TCO over {}", years(self)),
            self.options.iter().map(|option| option.tco).chain([0.0]),
            number,
        );
        let chart = Chart::on_axes("Options".to_owned(), x, y, series).with_whiskers(whiskers).with_names();
        vec![Section::new("Cost against performance", "Higher and further left is better.", vec![chart])]
    }
}

fn value(found: &CostConclusion) -> Option<Summary> {
    let best = found.options.iter().reduce(|best, next| if next.per_tco > best.per_tco { next } else { best })?;
    let (least, most) = (
        |it: &Priced| it.performance_interval.map_or(it.performance, |it| it.low) / it.tco,
        |it: &Priced| it.performance_interval.map_or(it.performance, |it| it.high.unwrap_or(f64::INFINITY)) / it.tco,
    );
    let rivals =
        list(found.options.iter().filter(|other| other.name != best.name && most(other) >= least(best)).map(quoted));
    let row = |option: &Priced| {
        let relative = [option.per_price, option.per_watt, Some(option.per_tco), Some(option.per_tco_squared)];
        let amounts = [option.price, option.watts, Some(option.tco), Some(option.performance)];
        let cells = amounts
            .map(|it| it.map(readable_number))
            .into_iter()
            .chain(relative.map(|it| it.map(|it| format!("{it:.3}"))));
        let mark = if option.beaten_by.is_none() { " *" } else { "" };
        [format!("{}{mark}", option.name)].into_iter().chain(cells.map(|cell| cell.unwrap_or("-".to_owned()))).collect()
    };
    let heading = ["", "price", "watts", "TCO", "perf", "/price", "/watt", "/TCO", "/TCO²"].map(str::to_owned).to_vec();
    let facts = [
        ("TCO", format!("the total cost of ownership over {}", years(found))),
        ("perf", format!("{}; per cost, it is relative to the first option that has the figure", measure(found))),
        ("*", "no other option is both as cheap and as good".to_owned()),
    ];
    let interval = |option: &Priced| {
        let interval = option.performance_interval.filter(|it| it.high != Some(it.low))?;
        Some(format!("{} {}", quoted(option), ratio::bracketed(interval, readable_number)))
    };
    let intervals = found.options.iter().filter_map(interval).reduce(|all, one| format!("{all}; {one}"));
    let intervals = intervals.map(|all| ("95%", format!("perf of {all}. The figures per cost are as uncertain")));
    Some(Summary {
        explanation: (!rivals.is_empty())
            .then(|| format!("Within what is known of the performance, {rivals} may give as much.")),
        facts: labelled(facts.into_iter().chain(intervals)),
        table: [heading].into_iter().chain(found.options.iter().map(row)).collect(),
        ..Summary::new(Verdict::Pass, format!("{} gives the most performance for its total cost", quoted(best)))
    })
}

fn fleet(found: &CostConclusion) -> Option<Summary> {
    let fleets = || found.options.iter().filter_map(|option| Some((option, option.fleet?)));
    let (cheapest, its) = fleets().min_by(|one, other| one.1.tco.total_cmp(&other.1.tco))?;
    let rows = fleets().map(|(option, fleet)| {
        let per_million = fleet.cost_per_million_requests.map_or("-".to_owned(), |cost| significant(cost, 3));
        vec![option.name.clone(), count(fleet.copies), count(fleet.machines), readable_number(fleet.tco), per_million]
    });
    let heading = ["", "copies", "machines", "TCO", "per million requests"].map(str::to_owned).to_vec();
    let load = format!("{} {}", readable_number(found.target_load?), found.unit?);
    let machines = several(its.machines, "machine");
    Some(Summary {
        explanation: Some("Each fleet is sized on the low end of its capacity, with no machine to spare, and is costed at that load all the time.".to_owned()),
        table: [heading].into_iter().chain(rows).collect(),
        ..Summary::new(Verdict::Pass, format!("For {load}, {} is the cheapest, with {machines}", quoted(cheapest)))
    })
}

fn quoted(option: &Priced) -> String {
    format!("'{}'", option.name)
}

fn years(found: &CostConclusion) -> String {
    format!("{} year{}", found.years, if found.years == 1.0 { "" } else { "s" })
}

fn measure(found: &CostConclusion) -> String {
    match (found.measure, found.unit) {
        (Measure::Capacity, Some(unit)) => format!("the capacity in {unit}"),
        (Measure::RelativeLatency, _) => "the first option's latency over this one's".to_owned(),
        _ => "as the file gives it".to_owned(),
    }
}
