//! The result of `trace sample`.

use corewise_model::results::sample::{RatePoint, SampleResult, SampleWindow};
use corewise_model::slo::Slo;
use corewise_model::trial::Trial;
use corewise_model::units::{Share, readable_number};
use corewise_model::verdict::Verdict;

use crate::charts::axis::{Axis, number};
use crate::charts::chart::{Chart, ChartPoint, ChartSeries, Section, SeriesStyle};
use crate::format::{count, headed, plural, time_unit, timestamp};
use crate::summary::{Summary, labelled};
use crate::view::ResultView;

impl ResultView for SampleResult {
    fn summaries(&self) -> Vec<Summary> {
        let weighted = self.windows.iter().filter(|window| !window.peak).count();
        let stand = if weighted == 1 { "1 window stands".to_owned() } else { format!("{weighted} windows stand") };
        let error = Share::of((self.sampled_rate - self.mean_rate).abs(), self.mean_rate);
        let slice = self.slice.map(|slice| {
            format!("{} of the recording, with a request mix that differs by {}", slice.share, slice.mix_difference)
        });
        let mix = self.mix_difference.zip(self.type_clusters).map(|(difference, clusters)| {
            let clusters = plural(clusters, "cluster");
            format!("differs from the recording's by {difference}, over request types in {clusters}")
        });
        let [mean, sampled, peak] = [self.mean_rate, self.sampled_rate, self.peak_rate].map(readable_number);
        let facts = [
            ("Slice", slice),
            ("Mean rate", Some(format!("{mean} requests/s, and {sampled} by the weighted windows: {error} off"))),
            ("Peak rate", Some(format!("{peak} requests/s, over {} s", self.step_seconds))),
            ("Mix", mix),
            ("Window", self.windows.first().map(|window| format!("{:#}", window.end.duration_since(window.start)))),
        ];
        let row = |(index, window): (usize, &SampleWindow)| {
            let start = window.start.strftime("%F %T").to_string();
            let weight = Share(window.weight).to_string();
            vec![name(index, window), start, weight, readable_number(window.rate), count(window.requests)]
        };
        let heading = ["", "start (UTC)", "weight", "requests/s", "requests"];
        vec![Summary {
            facts: labelled(facts),
            table: headed(heading, self.windows.iter().enumerate().map(row)),
            ..Summary::new(Verdict::Pass, format!("{stand} for {}", plural(self.requests, "request")))
        }]
    }

    fn sections(&self, _: &[Trial], _: &[Slo]) -> Vec<Section> {
        let Some((first, last)) = self.timeline.first().zip(self.timeline.last()) else { return Vec::new() };
        let span = last.start.duration_since(first.start).as_secs_f64();
        let (unit, seconds) = time_unit(span);
        let point = |time, rate, what: &str| {
            let hover = format!("{what}\n{time}\n{} requests/s", readable_number(rate));
            ChartPoint { x: first.start.duration_until(time).as_secs_f64() / seconds, y: rate, hover }
        };
        let chart = |title: &str, series: Vec<ChartSeries>| {
            let points = || series.iter().flat_map(ChartSeries::points);
            let x_title = format!("Time from {} ({unit})", timestamp(first.start));
            let x = Axis::linear(&x_title, points().map(|point| point.x), number);
            let y = Axis::linear("Requests/s", points().map(|point| point.y).chain([0.0]), number);
            Chart::on_axes(title.to_owned(), x, y, series)
        };
        let placed = |it: &RatePoint| point(it.start, it.rate, "traffic");
        let cluster = |(index, window): (usize, &SampleWindow)| {
            // Each point is joined to the next, so that the line is unbroken.
            let own = self.timeline.windows(2).filter(|pair| pair[0].window == index);
            let segments = own.map(|pair| pair.iter().map(placed).collect()).collect();
            ChartSeries { name: name(index, window), style: SeriesStyle::nth(index), segments }
        };
        let clusters = self.windows.iter().enumerate().filter(|(_, window)| !window.peak).map(cluster).collect();

        let chosen = |title: &str, style, peak: bool| {
            let windows = self.windows.iter().enumerate().filter(|(_, window)| window.peak == peak);
            let middle = |window: &SampleWindow| window.start + window.end.duration_since(window.start) / 2;
            ChartSeries::new(title, style, windows.map(|(index, it)| point(middle(it), it.rate, &name(index, it))))
        };
        let windows = vec![
            ChartSeries::new("traffic", SeriesStyle::Dashed, self.timeline.iter().map(placed)),
            chosen("window", SeriesStyle::Pass, false),
            chosen("peak window", SeriesStyle::NoResponse, true),
        ];
        let note = "The traffic is coloured by the window that stands for it. Each window is marked at its middle and its own rate.";
        let charts = vec![chart("Clusters by request rate", clusters), chart("Chosen windows", windows).with_names()];
        vec![Section::new("Traffic over time", note, charts)]
    }
}

fn name(index: usize, window: &SampleWindow) -> String {
    if window.peak { "peak".to_owned() } else { format!("window {}", index + 1) }
}
