//! The parts of a chart. Positions are in percent of its frame, so that the template only draws.

use corewise_model::results::{Capacity, Interval};
use minijinja::value::{Serde, Value};
use serde::Serialize;

use super::axis::Axis;
use crate::interval::{capacity_parts, join};

/// Charts under one heading.
#[derive(Serialize)]
pub struct Section {
    pub title: String,
    /// How to read the charts, or why there are none.
    pub note: String,
    pub charts: Vec<Chart>,
    /// Tables and diagrams, which are shown below the charts.
    pub figures: Vec<Figure>,
    /// Whether it shows one trial's telemetry over time.
    pub is_telemetry: bool,
}

impl Section {
    pub fn new(title: impl Into<String>, note: impl Into<String>, charts: Vec<Chart>) -> Self {
        Self { title: title.into(), note: note.into(), charts, figures: Vec::new(), is_telemetry: false }
    }

    /// Adds a figure that `template` draws from `data`.
    pub fn with_figure(mut self, template: &'static str, data: &impl Serialize) -> Self {
        self.figures.push(Figure { template, data: Serde(data).into() });
        self
    }
}

#[derive(Serialize)]
pub struct Figure {
    template: &'static str,
    data: Value,
}

#[derive(Serialize)]
pub struct Chart {
    title: String,
    x: Axis,
    y: Axis,
    series: Vec<ChartSeries>,
    /// The height of the SLO's limit, and its clause.
    limit: Option<(f64, String)>,
    band: Option<Band>,
    /// The outline of the confidence band around a line. Points without a verdict are then faint.
    ribbon: Vec<(f64, f64)>,
    /// The stretches of the x axis that are shaded as warm-up, each as its two ends.
    warm_ups: Vec<[f64; 2]>,
    /// Error bars, each as its two ends.
    whiskers: Vec<[(f64, f64); 2]>,
    /// Whether each marker that passes or fails is labelled with the first line of its hover text. Lines are then faint.
    named: bool,
    /// Whether lines show their points.
    dotted: bool,
}

#[derive(Clone, Serialize)]
pub struct ChartSeries {
    pub name: String,
    pub style: SeriesStyle,
    /// The points. A line has a gap between one segment and the next.
    pub segments: Vec<Vec<ChartPoint>>,
}

/// A marker's shape and colour, or a line's dashes and colour.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SeriesStyle {
    Pass,
    Fail,
    Invalid,
    NoVerdict,
    NoResponse,
    Limit,
    Solid,
    Dashed,
    Dotted,
    /// A line in the nth of the [`LINE_STYLES`].
    #[serde(untagged)]
    Nth(u8),
}

/// The number of line styles that the style sheet defines.
pub const LINE_STYLES: usize = 8;

impl SeriesStyle {
    pub fn nth(index: usize) -> Self {
        Self::Nth((index % LINE_STYLES) as u8)
    }
}

#[derive(Clone, Serialize)]
pub struct ChartPoint {
    pub x: f64,
    /// The value, until a chart turns both coordinates into positions. A latency is in seconds.
    pub y: f64,
    pub hover: String,
}

#[derive(Serialize)]
struct Band {
    low: f64,
    high: f64,
    /// The estimate, or the lower bound if that is all there is.
    at: f64,
    name: &'static str,
    hover: String,
}

impl Chart {
    /// A latency chart. It leaves out the points beyond `x`, and fits the y axis to the rest and to the SLO's `limit`.
    pub fn new(title: String, x: Axis, mut series: Vec<ChartSeries>, limit: Option<(f64, String)>) -> Self {
        series
            .iter_mut()
            .flat_map(|series| &mut series.segments)
            .for_each(|points| points.retain(|point| x.holds(point.x)));
        series.retain(|series| series.points().next().is_some());
        let latencies = series.iter().flat_map(ChartSeries::points).map(|point| point.y);
        let y = Axis::latency("Latency (log scale)", latencies.chain(limit.as_ref().map(|limit| limit.0)));
        let limit = limit.map(|(limit, clause)| (y.place(limit), clause));
        Self { limit, ..Self::on_axes(title, x, y, series) }
    }

    pub fn on_axes(title: String, x: Axis, y: Axis, mut series: Vec<ChartSeries>) -> Self {
        for point in series.iter_mut().flat_map(|series| &mut series.segments).flatten() {
            (point.x, point.y) = (x.place(point.x), y.place(point.y));
        }
        let (limit, band, ribbon, warm_ups, whiskers, named, dotted) = Default::default();
        Self { title, x, y, series, limit, band, ribbon, warm_ups, whiskers, named, dotted }
    }

    pub fn with_names(self) -> Self {
        Self { named: true, ..self }
    }

    /// Marks each point of the lines, for measurements that lie far apart.
    pub fn with_dots(self) -> Self {
        Self { dotted: true, ..self }
    }

    /// Adds error bars, each between two points.
    pub fn with_whiskers(mut self, ends: impl IntoIterator<Item = [(f64, f64); 2]>) -> Self {
        self.whiskers = ends.into_iter().map(|ends| ends.map(|(x, y)| (self.x.place(x), self.y.place(y)))).collect();
        self
    }

    /// Adds a confidence band through these intervals, by rising x. One with no upper end reaches the top.
    pub fn with_ribbon(mut self, intervals: impl DoubleEndedIterator<Item = (f64, Interval)> + Clone) -> Self {
        let upper = intervals.clone().rev().map(|(x, interval)| (x, interval.high.unwrap_or(f64::INFINITY)));
        let outline = intervals.map(|(x, interval)| (x, interval.low.max(0.0))).chain(upper);
        self.ribbon = outline.map(|(x, y)| (self.x.place(x), self.y.place(y))).collect();
        self
    }

    pub fn with_warm_ups(mut self, stretches: impl IntoIterator<Item = [f64; 2]>) -> Self {
        self.warm_ups = stretches.into_iter().map(|ends| ends.map(|x| self.x.place(x))).collect();
        self
    }

    pub fn with_capacity(mut self, capacity: Option<Capacity>) -> Self {
        self.band = capacity.map(|capacity| {
            let interval = capacity.interval;
            let [low, high, at] = [None, interval.high, interval.estimate].map(|x| x.unwrap_or(interval.low));
            let name = interval.high.map_or("lower bound of capacity", |_| "capacity and 95% confidence interval");
            let hover = join(capacity_parts(&capacity));
            Band { low: self.x.place(low), high: self.x.place(high), at: self.x.place(at), name, hover }
        });
        self
    }

    pub fn points(&self) -> usize {
        self.series.iter().flat_map(ChartSeries::points).count()
    }
}

impl ChartSeries {
    /// A series of one segment.
    pub fn new(name: impl ToString, style: SeriesStyle, points: impl IntoIterator<Item = ChartPoint>) -> Self {
        Self { name: name.to_string(), style, segments: vec![points.into_iter().collect()] }
    }

    pub fn points(&self) -> impl Iterator<Item = &ChartPoint> + Clone {
        self.segments.iter().flatten()
    }
}
