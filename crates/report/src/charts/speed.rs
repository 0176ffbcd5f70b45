//! The chart of the server's speed over a run.

use corewise_model::results::{SpeedPoint, SpeedRecord};

use super::axis::{Axis, number};
use super::chart::{Chart, ChartPoint, ChartSeries, Section, SeriesStyle};
use crate::format::{milliseconds, seconds, times};
use crate::interval;

/// None if the record has no points.
pub fn over_time(SpeedRecord { points, .. }: &SpeedRecord) -> Option<Section> {
    let point = |SpeedPoint { seconds: at, speed, cpu_ms_per_request, .. }: &SpeedPoint| {
        let mut hover = format!("After {}: {}", seconds(*at), interval::inline(*speed, times));
        hover.extend(cpu_ms_per_request.map(|cpu| format!("\n{} of CPU time per request", milliseconds(cpu))));
        ChartPoint { x: *at, y: speed.estimate_or_low(), hover }
    };
    let line = ChartSeries::new("speed", SeriesStyle::Solid, points.iter().map(point));
    let x = Axis::linear("Time into the run (s)", [0.0, points.last()?.seconds], number);
    let heights = line.points().map(|point| 1.1 * point.y).chain([0.0]);
    let y = Axis::linear("Relative to its mean after the warm-up", heights, |ratio| number(ratio) + "x");
    let chart = Chart::on_axes("Speed".to_owned(), x, y, vec![line])
        .with_ribbon(points.iter().map(|point| (point.seconds, point.speed)))
        .with_warm_ups(warm_ups(points));
    let note = "How fast the server completed requests, for the same number of them waiting. Chance alone moves the \
                line about as far as the band is wide.";
    Some(Section::new("Speed over the run", note, vec![chart]))
}

/// The start and end of each stretch of cold points. It reaches halfway to the warm points beside it.
fn warm_ups(points: &[SpeedPoint]) -> Vec<[f64; 2]> {
    let changes = points.windows(2).filter(|pair| pair[0].warm != pair[1].warm);
    let start = points.first().filter(|first| !first.warm).map(|_| 0.0);
    let end = points.last().filter(|last| !last.warm).map(|last| last.seconds);
    let between = changes.map(|pair| pair[0].seconds.midpoint(pair[1].seconds));
    Vec::from_iter(start.into_iter().chain(between).chain(end)).as_chunks().0.to_vec()
}
