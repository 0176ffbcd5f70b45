//! The doubts about several deployments that were measured against each other.

use corewise_model::doubts::{Doubt, DoubtCode};
use corewise_model::results::compare::Metric;
use corewise_model::results::{Interval, LimitedBy};
use corewise_model::trial::Trial;
use corewise_model::units::Share;

use crate::capacity::doubts::{longer_budget, of_side};
use crate::capacity::found::Found;
use crate::driver::replicate::trials_of;

/// An undecided ratio with a larger relative half-width gets a doubt.
const MAX_HALF_WIDTH: f64 = 0.03;
/// A doubt lists at most this many deployments by name.
const MAX_NAMES: usize = 2;

/// The doubts about each named deployment, prefixed with its name. One that all share has no prefix, unless it is a crash.
pub fn of_each(named: &[(String, &Found)], history: &[&Trial]) -> Vec<Doubt> {
    let own = |found: &Found| {
        let trials = found.evidence.trials.first().map(|first| trials_of(history, &first.spec.deployment));
        of_side(&trials.unwrap_or_default(), found)
    };
    let each: Vec<_> = named.iter().map(|(name, found)| (name, own(found))).collect();
    let is_common = |doubt: &Doubt| {
        let is_same = |other: &Doubt| (&other.code, &other.subject) == (&doubt.code, &doubt.subject);
        doubt.code != DoubtCode::SERVER_CRASHED && each.iter().all(|(_, others)| others.iter().any(is_same))
    };
    let place = |name, doubt: &Doubt| if is_common(doubt) { doubt.clone() } else { doubt.clone().within(name) };
    let placed = each.iter().flat_map(|(name, doubts)| doubts.iter().map(move |doubt| place(name, doubt)));
    [LimitedBy::Generator, LimitedBy::MaxRate].into_iter().filter_map(|by| capped(named, by)).chain(placed).collect()
}

/// Names the deployments whose capacity the generator or `--max-rate` capped.
fn capped(named: &[(String, &Found)], by: LimitedBy) -> Option<Doubt> {
    let names = named.iter().filter(|(_, found)| found.capacity.is_some_and(|it| it.limited_by == by));
    let name = match Vec::from_iter(names.map(|(name, _)| name.as_str())) {
        names if names.is_empty() => return None,
        names if names.len() == named.len() => "every deployment".to_owned(),
        names if names.len() > MAX_NAMES => format!("{} of the {} deployments", names.len(), named.len()),
        names => names.join(" and for "),
    };
    Some(if by == LimitedBy::MaxRate { Doubt::capped_by_max_rate(&name) } else { Doubt::capped_by_generator(&name) })
}

/// Doubts a ratio of `metric` whose wide interval includes `threshold`, after a run of `seconds`. It names a budget only if
/// that would make it about narrow enough. No budget narrows the `model_error`.
pub fn wide(metric: Metric, ratio: Interval, model_error: f64, threshold: f64, seconds: f64) -> Option<Doubt> {
    let includes_threshold = ratio.high.is_some_and(|high| (ratio.low..=high).contains(&threshold));
    let width = ratio.half_width().filter(|&width| includes_threshold && width > MAX_HALF_WIDTH)?;
    let sampling = (width * width - model_error * model_error).max(0.0).sqrt();
    let (budget, then) = longer_budget(seconds, sampling, MAX_HALF_WIDTH);
    let then = then.hypot(model_error);
    Some(match then < 1.5 * MAX_HALF_WIDTH {
        true => Doubt::wide_ratio(Share(width), budget, Share(then)),
        false => Doubt::ratio_stays_wide(Share(width), matches!(metric, Metric::Throughput | Metric::Cpu)),
    })
}
