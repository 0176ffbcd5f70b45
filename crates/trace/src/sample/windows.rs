//! Sampling in time: one window for each intensity of traffic, and one for the peak.

use std::ops::Range;
use std::time::Duration;

use corewise_model::doubts::Doubt;
use corewise_model::sample::{SampleConclusion, Slice, Stretch, Window};
use corewise_model::units::Share;

use super::cluster::clusters;
use super::mix_difference;
use super::timeline::{Timeline, add};

const USUAL_SECONDS: u64 = 2 * 3600;
/// A window takes at most one part in so many of the recording, unless it has to grow to twice that.
const PARTS: usize = 12;
/// Windows this near to their intensity's mean rate are all good, and the purest of them is taken.
const NEAR: f64 = 0.02;
const COURSE_PARTS: usize = 400;
const MOST_RATE_ERROR: Share = Share(0.05);
const MOST_MIX_DIFFERENCE: Share = Share(0.1);

#[derive(Clone, Copy, Default)]
pub struct Wishes {
    pub clusters: Option<usize>,
    pub length: Option<Duration>,
}

/// The steps of one intensity.
struct Intensity {
    is_member: Vec<bool>,
    weight: f64,
    mean_count: f64,
    mix: Vec<f64>,
}

pub fn choose(timeline: &Timeline, slice: Option<Slice>, wishes: Wishes) -> SampleConclusion {
    let steps = timeline.counts.len();
    let wished =
        wishes.length.map(|length| (length.as_secs().div_ceil(timeline.step_seconds) as usize).clamp(1, steps));
    let wanted = if wished == Some(steps) { Some(1) } else { wishes.clusters };
    let levels = clusters(&Vec::from_iter(timeline.counts.iter().map(|&count| vec![count])), wanted, 0.5);
    let intensities: Vec<_> =
        (0..=levels.iter().copied().max().unwrap_or(0)).map(|level| Intensity::of(timeline, &levels, level)).collect();
    let kinds = type_clusters(timeline);
    let type_clusters = kinds.iter().flatten().max().map(|last| last + 1);

    let pick = |length| Vec::from_iter(intensities.iter().map(|intensity| intensity.window(timeline, length)));
    let holds_every_kind = |picked: &Vec<Range<usize>>| {
        (0..type_clusters.unwrap_or(0))
            .all(|kind| picked.iter().any(|steps| kinds[steps.clone()].contains(&Some(kind))))
    };
    let usual = (USUAL_SECONDS.div_ceil(timeline.step_seconds) as usize).min(steps / PARTS).max(1);
    let longer = || Some(pick((2 * usual).min(steps))).filter(holds_every_kind);
    let picked = pick(wished.unwrap_or(usual));
    let picked = if wished.is_some() || holds_every_kind(&picked) { picked } else { longer().unwrap_or(picked) };

    let window = |steps: &Range<usize>, intensity: Option<&Intensity>| Window {
        start: timeline.time(steps.start),
        end: timeline.time(steps.end),
        weight: intensity.map_or(0.0, |intensity| intensity.weight),
        peak: intensity.is_none(),
        requests: timeline.counts[steps.clone()].iter().sum::<f64>() as u64,
        rate: timeline.rate(&timeline.counts[steps.clone()]),
        stands_for: intensity.map(|intensity| timeline.rate(&[intensity.mean_count])),
        file: None,
    };
    let mut windows: Vec<_> =
        picked.iter().zip(&intensities).map(|(steps, intensity)| window(steps, Some(intensity))).collect();
    let length = picked.first().map_or(steps, Range::len);
    windows.extend((length < steps).then(|| window(&peak(&timeline.counts, length), None)));
    let (whole, mut sampled) = (timeline.mix(0..steps), timeline.mix(0..0));
    picked.iter().zip(&intensities).for_each(|(steps, it)| add(&mut sampled, &timeline.mix(steps.clone()), it.weight));
    SampleConclusion {
        step_seconds: timeline.step_seconds,
        type_clusters,
        requests: timeline.counts.iter().sum::<f64>() as u64,
        mean_rate: timeline.rate(&timeline.counts),
        sampled_rate: windows.iter().map(|window| window.weight * window.rate).sum(),
        peak_rate: timeline.rate(&[timeline.counts.iter().copied().fold(0.0, f64::max)]),
        mix_difference: type_clusters.map(|_| mix_difference(&whole, &sampled)),
        slice,
        course: course(timeline, &levels),
        windows,
    }
}

pub fn doubts(found: &SampleConclusion) -> Vec<Doubt> {
    let error = Share::of((found.sampled_rate - found.mean_rate).abs(), found.mean_rate);
    let too_far = |difference: Option<Share>| difference.filter(|&share| share > MOST_MIX_DIFFERENCE);
    let doubts = [
        too_far(found.slice.map(|slice| slice.mix_difference)).map(Doubt::slice_mix_differs),
        (error > MOST_RATE_ERROR).then_some(Doubt::sample_rate_differs(error)),
        too_far(found.mix_difference).map(Doubt::sample_mix_differs),
    ];
    doubts.into_iter().flatten().collect()
}

impl Intensity {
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

    /// Purity alone would favour the quiet end of an intensity, so the rate comes first.
    fn window(&self, timeline: &Timeline, length: usize) -> Range<usize> {
        let wanted = self.mean_count * length as f64;
        let (mut count, mut members, mut mix) = (0.0, 0.0, timeline.mix(0..0));
        let mut best = ((f64::INFINITY, 0.0), 0..length);
        for last in 0..timeline.counts.len() {
            for (step, sign) in [(last, 1.0)].into_iter().chain(last.checked_sub(length).map(|gone| (gone, -1.0))) {
                count += sign * timeline.counts[step];
                members += sign * f64::from(self.is_member[step]);
                add(&mut mix, timeline.types.get(step).map_or(&[], Vec::as_slice), sign);
            }
            let miss = ((count - wanted).abs() - NEAR * wanted).max(0.0);
            // A mix that is off skews results, while a step of another intensity only blurs them.
            let flaws = (miss, 5.0 * mix_difference(&mix, &self.mix).0 - members / length as f64);
            if last + 1 >= length && flaws < best.0 {
                best = (flaws, last + 1 - length..last + 1);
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

fn course(timeline: &Timeline, levels: &[usize]) -> Vec<Stretch> {
    let each = levels.len().div_ceil(COURSE_PARTS);
    let stretch = |(part, (counts, levels)): (usize, (&[f64], &[usize]))| {
        let mut levels = levels.to_vec();
        levels.sort_unstable();
        Stretch { start: timeline.time(part * each), rate: timeline.rate(counts), window: levels[levels.len() / 2] }
    };
    timeline.counts.chunks(each).zip(levels.chunks(each)).enumerate().map(stretch).collect()
}
