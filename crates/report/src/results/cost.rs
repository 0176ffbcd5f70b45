//! The result of `cost`.

use corewise_model::results::cost::{CostResult, PerformanceMeasure, PricedOption};
use corewise_model::results::{Interval, UserTraffic};
use corewise_model::slo::Slo;
use corewise_model::trial::Trial;
use corewise_model::units::{counted, readable_number, significant};
use corewise_model::verdict::Verdict;

use super::sizing;
use crate::charts::axis::{Axis, number};
use crate::charts::chart::{Chart, ChartPoint, ChartSeries, Section, SeriesStyle};
use crate::format::{count, headed, list, or_dash, plural};
use crate::interval::{self, unit_name, user_traffic, with_unit};
use crate::summary::{Summary, labelled};
use crate::view::ResultView;

impl ResultView for CostResult {
    fn summaries(&self) -> Vec<Summary> {
        [value_summary(self), fleet_summary(self)].into_iter().flatten().collect()
    }

    fn sections(&self, _: &[Trial], _: &[Slo]) -> Vec<Section> {
        let series = |name: &str, style, is_optimal: bool| {
            let points = self.options.iter().filter(|option| option.beaten_by.is_none() == is_optimal).map(|option| {
                let [tco, performance] = [option.tco, option.performance].map(readable_number);
                let hover = format!("{}\nTCO {tco}\nperformance {performance}", option.name);
                ChartPoint { x: option.tco, y: option.performance, hover }
            });
            ChartSeries::new(name, style, points)
        };
        let mut series = vec![
            series("Pareto-optimal", SeriesStyle::Pass, true),
            series("another option is cheaper and faster", SeriesStyle::Fail, false),
        ];
        series.retain(|series| series.points().next().is_some());
        let whisker = |option: &PricedOption| {
            let interval = option.performance_interval?;
            Some([(option.tco, interval.low), (option.tco, interval.high?)])
        };
        let whiskers: Vec<_> = self.options.iter().filter_map(whisker).collect();
        let heights = self.options.iter().map(|option| option.performance).chain(whiskers.iter().map(|ends| ends[1].1));
        let y = Axis::linear(&format!("Performance: {}", measure(self)), heights.chain([0.0]), number);
        let costs = self.options.iter().map(|option| option.tco);
        let x = Axis::linear(&format!("TCO over {}", years(self)), costs.chain([0.0]), number);
        let chart = Chart::on_axes("Options".to_owned(), x, y, series).with_whiskers(whiskers).with_names();
        vec![Section::new("Cost against performance", "Higher and further left is better.", vec![chart])]
    }
}

fn value_summary(result: &CostResult) -> Option<Summary> {
    let best = result.options.iter().reduce(|best, next| if next.per_tco > best.per_tco { next } else { best })?;
    let bounds = |it: &PricedOption| it.performance_interval.unwrap_or(Interval::exactly(it.performance));
    let least = |it: &PricedOption| bounds(it).low / it.tco;
    let most = |it: &PricedOption| bounds(it).high.unwrap_or(f64::INFINITY) / it.tco;
    let rivals =
        list(result.options.iter().filter(|other| other.name != best.name && most(other) >= least(best)).map(quoted));
    let row = |option: &PricedOption| {
        let relative = [option.per_price, option.per_watt, Some(option.per_tco), Some(option.per_tco_squared)];
        let amounts = [option.price, option.watts, Some(option.tco), Some(option.performance)];
        let relative = relative.map(|it| it.map(|it| format!("{it:.3}")));
        let cells = amounts.map(|it| it.map(readable_number)).into_iter().chain(relative);
        let mark = if option.beaten_by.is_none() { " *" } else { "" };
        [format!("{}{mark}", option.name)].into_iter().chain(cells.map(or_dash)).collect()
    };
    let heading = ["", "price", "watts", "TCO", "perf", "/price", "/watt", "/TCO", "/TCO²"];
    let facts = [
        ("TCO", format!("the total cost of ownership over {}", years(result))),
        ("perf", format!("performance, {}", measure(result))),
        ("/price etc.", "performance for that cost, relative to the first option that has the figure".to_owned()),
        ("*", "Pareto-optimal: no other option is both as cheap and as fast".to_owned()),
    ];
    let interval = |option: &PricedOption| {
        let interval = option.performance_interval.filter(|it| it.high != Some(it.low))?;
        Some(format!("{} {}", quoted(option), interval::inline(interval, readable_number)))
    };
    let intervals = result.options.iter().filter_map(interval).reduce(|all, one| format!("{all}; {one}"));
    let intervals = intervals.map(|all| {
        ("Uncertainty", format!("perf with its 95% confidence interval is {all}. The ratios are as uncertain"))
    });
    let traffic = |option: &PricedOption| Some(format!("{} {}", quoted(option), user_traffic(option.traffic?)));
    let traffic = result.options.iter().filter_map(traffic).reduce(|all, one| format!("{all}; {one}"));
    Some(Summary {
        explanation: Vec::from_iter(
            (!rivals.is_empty()).then(|| format!("Within the confidence intervals, {rivals} may give as much.")),
        ),
        facts: labelled(facts.into_iter().chain(intervals).chain(traffic.map(|all| ("Traffic", all)))),
        table: headed(heading, result.options.iter().map(row)),
        ..Summary::new(Verdict::Pass, format!("{} gives the most performance for its total cost", quoted(best)))
    })
}

fn fleet_summary(result: &CostResult) -> Option<Summary> {
    let fleets = || result.options.iter().filter_map(|option| Some((option, option.fleet?)));
    let (cheapest, its_fleet) = fleets().min_by(|one, other| one.1.tco.total_cmp(&other.1.tco))?;
    let rows = fleets().map(|(option, fleet)| {
        let per_million = fleet.cost_per_million_requests.map_or("-".to_owned(), |cost| significant(cost, 3));
        vec![option.name.clone(), count(fleet.copies), count(fleet.machines), readable_number(fleet.tco), per_million]
    });
    let heading = ["", "copies", "machines", "TCO", "per million requests"];
    let load = with_unit(&readable_number(result.target_load?), result.unit?);
    let copies_needed = result.target_load? / cheapest.performance;
    let traffic =
        cheapest.traffic.map(|one| UserTraffic { requests_per_second: one.requests_per_second * copies_needed, ..one });
    let method = format!(
        "Each fleet is sized by the lower bound of its capacity, {} and no spare machine. Its cost assumes this load at \
         all times.",
        sizing::with_headroom(result.headroom)
    );
    let (target, unit) = (result.target_load?, result.unit?);
    let shared = result.options.iter().flat_map(|option| {
        let described =
            move |tier| format!("In {}, {}", quoted(option), sizing::shared_tier(tier, target, result.headroom, unit));
        option.shared_tiers.iter().map(move |tier| ("Shared tier", described(tier)))
    });
    let machines = plural(its_fleet.machines, "machine");
    Some(Summary {
        aside: traffic.map(user_traffic),
        explanation: vec![method],
        facts: labelled(shared),
        table: headed(heading, rows),
        ..Summary::new(Verdict::Pass, format!("For {load}, {} is the cheapest, with {machines}", quoted(cheapest)))
    })
}

fn quoted(option: &PricedOption) -> String {
    format!("'{}'", option.name)
}

fn years(result: &CostResult) -> String {
    counted(result.years, "year")
}

fn measure(result: &CostResult) -> String {
    match (result.measure, result.unit) {
        (PerformanceMeasure::Capacity, Some(unit)) => format!("the capacity in {}", unit_name(unit)),
        (PerformanceMeasure::RelativeLatency, _) => "the first option's latency divided by this one's".to_owned(),
        _ => "as given in the cost file".to_owned(),
    }
}
