//! Chooses time windows: one for each traffic level, and one for the peak.

use std::ops::Range;
use std::time::Duration;

use corewise_model::doubts::Doubt;
use corewise_model::results::sample::{RatePoint, SampleResult, SampleSlice, SampleWindow};
use corewise_model::units::Share;

use super::cluster::clusters;
use super::timeline::{Timeline, add, mix_difference};

const DEFAULT_WINDOW_SECONDS: u64 = 2 * 3600;
/// By default a window is at most the recording's length divided by this, or twice that if it must grow.
const WINDOW_DIVISOR: usize = 12;
/// Windows within this share of their level's mean rate are equally good, and the best mix decides among them.
const RATE_TOLERANCE: f64 = 0.02;
/// The most points in the result's rate chart.
const MAX_CHART_POINTS: usize = 400;
const MAX_RATE_ERROR: Share = Share(0.05);
const MAX_MIX_DIFFERENCE: Share = Share(0.1);

#[derive(Clone, Copy, Default)]
pub struct SampleOptions {
    pub clusters: Option<usize>,
    pub length: Option<Duration>,
}

/// The time steps in one cluster of request rates.
struct TrafficLevel {
    is_member: Vec<bool>,
    weight: f64,
    mean_count: f64,
    mix: Vec<f64>,
}

pub fn choose_windows(timeline: &Timeline, slice: Option<SampleSlice>, options: SampleOptions) -> SampleResult {
    let steps = timeline.counts.len();
    let requested =
        options.length.map(|length| (length.as_secs().div_ceil(timeline.step_seconds) as usize).clamp(1, steps));
    let level_count = if requested == Some(steps) { Some(1) } else { options.clusters };
    let levels = clusters(&Vec::from_iter(timeline.counts.iter().map(|&count| vec![count])), level_count, 0.5);
    let traffic_levels: Vec<_> = (0..=levels.iter().copied().max().unwrap_or(0))
        .map(|level| TrafficLevel::of(timeline, &levels, level))
        .collect();
    let kinds = type_clusters(timeline);
    let kind_count = kinds.iter().flatten().max().map(|last| last + 1);

    let pick = |length| Vec::from_iter(traffic_levels.iter().map(|level| level.window(timeline, length)));
    let holds_every_kind = |picked: &Vec<Range<usize>>| {
        (0..kind_count.unwrap_or(0)).all(|kind| picked.iter().any(|steps| kinds[steps.clone()].contains(&Some(kind))))
    };
    let default_length =
        (DEFAULT_WINDOW_SECONDS.div_ceil(timeline.step_seconds) as usize).min(steps / WINDOW_DIVISOR).max(1);
    let longer = || Some(pick((2 * default_length).min(steps))).filter(holds_every_kind);
    let picked = pick(requested.unwrap_or(default_length));
    let picked = if requested.is_some() || holds_every_kind(&picked) { picked } else { longer().unwrap_or(picked) };

    let window = |steps: &Range<usize>, level: Option<&TrafficLevel>| SampleWindow {
        start: timeline.time(steps.start),
        end: timeline.time(steps.end),
        weight: level.map_or(0.0, |level| level.weight),
        peak: level.is_none(),
        requests: timeline.counts[steps.clone()].iter().sum::<f64>() as u64,
        rate: timeline.rate(&timeline.counts[steps.clone()]),
        stands_for: level.map(|level| timeline.rate(&[level.mean_count])),
        file: None,
    };
    let mut windows: Vec<_> =
        picked.iter().zip(&traffic_levels).map(|(steps, level)| window(steps, Some(level))).collect();
    let length = picked.first().map_or(steps, Range::len);
    windows.extend((length < steps).then(|| window(&peak(&timeline.counts, length), None)));
    let (whole, mut sampled) = (timeline.mix(0..steps), timeline.mix(0..0));
    for (steps, level) in picked.iter().zip(&traffic_levels) {
        add(&mut sampled, &timeline.mix(steps.clone()), level.weight);
    }
    SampleResult {
        step_seconds: timeline.step_seconds,
        type_clusters: kind_count,
        requests: timeline.counts.iter().sum::<f64>() as u64,
        mean_rate: timeline.rate(&timeline.counts),
        sampled_rate: windows.iter().map(|window| window.weight * window.rate).sum(),
        peak_rate: timeline.rate(&[timeline.counts.iter().copied().fold(0.0, f64::max)]),
        mix_difference: kind_count.map(|_| mix_difference(&whole, &sampled)),
        slice,
        timeline: rate_chart(timeline, &levels),
        windows,
    }
}

pub fn sample_doubts(result: &SampleResult) -> Vec<Doubt> {
    let error = Share::of((result.sampled_rate - result.mean_rate).abs(), result.mean_rate);
    let too_far = |difference: Option<Share>| difference.filter(|&share| share > MAX_MIX_DIFFERENCE);
    let doubts = [
        too_far(result.slice.map(|slice| slice.mix_difference)).map(Doubt::slice_mix_differs),
        (error > MAX_RATE_ERROR).then_some(Doubt::sample_rate_differs(error)),
        too_far(result.mix_difference).map(Doubt::sample_mix_differs),
    ];
    doubts.into_iter().flatten().collect()
}

impl TrafficLevel {
    fn of(timeline: &Timeline, levels: &[usize], level: usize) -> Self {
        let members = || (0..levels.len()).filter(|&step| levels[step] == level);
        let count = members().count() as f64;
        Self {
            is_member: levels.iter().map(|&its| its == level).collect(),
            weight: count / levels.len() as f64,
            mean_count: members().map(|step| timeline.counts[step]).sum::<f64>() / count.max(1.0),
            mix: timeline.mix(members()),
        }
    }

    /// The window that best represents this level. The rate comes first, since membership alone would favour the
    /// level's quiet end.
    fn window(&self, timeline: &Timeline, length: usize) -> Range<usize> {
        let expected = self.mean_count * length as f64;
        let (mut count, mut members, mut mix) = (0.0, 0.0, timeline.mix(0..0));
        let mut best = ((f64::INFINITY, 0.0), 0..length);
        for last in 0..timeline.counts.len() {
            for (step, sign) in [(last, 1.0)].into_iter().chain(last.checked_sub(length).map(|gone| (gone, -1.0))) {
                count += sign * timeline.counts[step];
                members += sign * f64::from(self.is_member[step]);
                add(&mut mix, timeline.types.get(step).map_or(&[], Vec::as_slice), sign);
            }
            let rate_error = ((count - expected).abs() - RATE_TOLERANCE * expected).max(0.0);
            // A wrong mix biases results, while a step from another level only adds noise.
            let score = (rate_error, 5.0 * mix_difference(&mix, &self.mix).0 - members / length as f64);
            if last + 1 >= length && score < best.0 {
                best = (score, last + 1 - length..last + 1);
            }
        }
        best.1
    }
}

/// The cluster of each step by its shares of the request types; none for a step with no request.
fn type_clusters(timeline: &Timeline) -> Vec<Option<usize>> {
    let busy = timeline.types.iter().zip(&timeline.counts).filter(|(_, count)| **count > 0.0);
    let shares: Vec<_> = busy.map(|(mix, count)| Vec::from_iter(mix.iter().map(|part| part / count))).collect();
    // One request more or less moves a share by this much.
    let resolution = (shares.len() as f64 / timeline.counts.iter().sum::<f64>()).max(0.01);
    let mut found = clusters(&shares, None, resolution).into_iter();
    timeline.counts.iter().map(|&count| (count > 0.0).then(|| found.next()).flatten()).collect()
}

/// The busiest window among those that hold the busiest step.
fn peak(counts: &[f64], length: usize) -> Range<usize> {
    let busiest = (0..counts.len()).max_by(|&one, &other| counts[one].total_cmp(&counts[other])).unwrap_or(0);
    let (mut best, mut gain) = ((0.0, (busiest + 1).saturating_sub(length)), 0.0);
    for start in best.1 + 1..=busiest.min(counts.len() - length) {
        gain += counts[start + length - 1] - counts[start - 1];
        best = if gain > best.0 { (gain, start) } else { best };
    }
    best.1..best.1 + length
}

fn rate_chart(timeline: &Timeline, levels: &[usize]) -> Vec<RatePoint> {
    let each = levels.len().div_ceil(MAX_CHART_POINTS);
    let point = |(part, (counts, levels)): (usize, (&[f64], &[usize]))| {
        let mut levels = levels.to_vec();
        levels.sort_unstable();
        RatePoint { start: timeline.time(part * each), rate: timeline.rate(counts), window: levels[levels.len() / 2] }
    };
    timeline.counts.chunks(each).zip(levels.chunks(each)).enumerate().map(point).collect()
}
