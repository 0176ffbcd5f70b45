//! Picks the part of a recording that stands for the whole. docs/sampling.md gives the method.

mod cluster;
mod series;
mod slice;
mod timeline;
mod windows;

pub use series::read_series;
pub use slice::{Filter, Sliced};
pub use timeline::Timeline;
pub use windows::{Wishes, choose, doubts};

/// The share of one mix that would have to change its kind to make it the other. Each is counts by kind.
fn mix_difference(one: &[f64], other: &[f64]) -> corewise_model::units::Share {
    let totals = [one, other].map(|mix| mix.iter().sum::<f64>().max(f64::MIN_POSITIVE));
    corewise_model::units::Share(
        one.iter().zip(other).map(|(a, b)| (a / totals[0] - b / totals[1]).abs()).sum::<f64>() / 2.0,
    )
}
