//! Averages the capacities of CPU dies that were each measured alone.

use corewise_model::results::scale::Die;
use corewise_model::results::{Capacity, Interval, LimitedBy};

/// None if any die has no capacity, and only a lower bound if any die has only that.
pub fn mean(dies: &[Die]) -> Option<Capacity> {
    let all: Vec<Capacity> = dies.iter().map(|die| die.capacity).collect::<Option<_>>()?;
    let count = all.len() as f64;
    let sum = |term: fn(Interval) -> Option<f64>| all.iter().map(|it| term(it.interval)).sum::<Option<f64>>();
    let bounded = || {
        // The searches are independent, so their errors add in squares.
        let below = sum(|it| Some((it.estimate? - it.low).powi(2)))?.sqrt();
        let above = sum(|it| Some((it.high? - it.estimate?).powi(2)))?.sqrt();
        let total = sum(|it| it.estimate)?;
        Some(Interval { estimate: Some(total), low: total - below, high: Some(total + above) })
    };
    let total = bounded().unwrap_or(Interval { estimate: None, low: sum(|it| Some(it.low))?, high: None });
    let limiting = all.iter().find(|it| it.limited_by != LimitedBy::Server).or(all.first())?;
    let rate = all.iter().map(|it| Some(it.traffic?.requests_per_second / count)).sum();
    let mean = Capacity { interval: total.map(|total| total / count), ..*limiting };
    Some(mean.with_traffic(rate, limiting.traffic.and_then(|traffic| traffic.think_time)))
}
