//! The tiers and functions that gained CPU time from one profile to another.
//!
//! The profiles were taken at different times, so only their shares are compared. The interleaved trials give the ratio
//! of the wholes.

use std::collections::{BTreeMap, BTreeSet};

use corewise_model::application_costs::CpuGain;
use corewise_model::profile::{CpuProfile, StackFrame};
use corewise_model::results::Interval;
use corewise_stats::paired::MeanEstimate;

use crate::explain::functions::{Stacks, named_stacks, users_code};

/// A gain is at least this many half-widths of its 95% interval, since one of hundreds of functions would reach one by chance.
const MIN_HALF_WIDTHS: f64 = 1.6;
/// A function only hands its gain on if one callee has this share of it.
const CALLEE_SHARE: f64 = 0.7;
/// A function whose main caller gained less than this share as much has only taken over time, as when it is no longer inlined.
const CALLER_SHARE: f64 = 0.5;

/// What turns the shares of two profiles into CPU time for each request.
#[derive(Clone, Copy)]
pub struct Scale {
    pub baseline_ms: f64,
    /// The candidate's CPU time over the baseline's.
    pub ratio: Interval,
}

/// A function's name, and its file if both builds have that. Its line moves with any edit above it.
type FunctionKey<'a> = (Option<&'a str>, Option<&'a str>);

#[derive(Default)]
struct FunctionSamples<'a> {
    /// In each profile, with all that it calls.
    total: [u64; 2],
    /// In the second profile: at each place where it is defined, and under each caller.
    frames: BTreeMap<&'a StackFrame, u64>,
    callers: BTreeMap<FunctionKey<'a>, u64>,
}

/// The tiers, if there are several, and the functions. Servers with other tiers have nothing to compare.
pub fn gains(both: [&CpuProfile; 2], backends: &BTreeSet<String>, scale: Scale) -> (Vec<CpuGain>, Vec<CpuGain>) {
    let (tiers, totals) = (&both[1].chains, both.map(CpuProfile::samples));
    if !tiers.keys().any(|tier| both[0].chains.contains_key(tier)) || totals.contains(&0) {
        return Default::default();
    }
    let of_tier = |tier: &String| {
        let samples = both.map(|profile| profile.chains.get(tier).into_iter().flatten().map(|chain| chain.0).sum());
        scale.significant(tier.clone(), None, samples, totals)
    };
    let [mut before, after] = both.map(|profile| named_stacks(profile, backends));
    let mut functions = Vec::new();
    for (tier, after) in after {
        let before = before.remove(tier).unwrap_or_default();
        let (count, all) = (before.len(), [before, after].concat());
        let gained = |stacks: &Stacks| function_gains([&stacks[..count], &stacks[count..]], totals, scale);
        let users = gained(&users_code(all.clone()));
        functions.extend(if users.is_empty() { gained(&all) } else { users });
    }
    (tiers.keys().filter(|_| tiers.len() > 1).filter_map(of_tier).collect(), functions)
}

fn function_gains(sides: [&[(Vec<&StackFrame>, u64)]; 2], totals: [u64; 2], scale: Scale) -> Vec<CpuGain> {
    let functions = count(sides);
    let gain = |key: &FunctionKey| scale.gain(functions[key].total, totals).value;
    let main_caller = |key: &FunctionKey| functions[key].callers.iter().max_by_key(|it| it.1).map(|it| *it.0);
    let gained = |(key, it): (&FunctionKey<'_>, &FunctionSamples)| {
        let (frame, _) = it.frames.iter().max_by_key(|it| it.1)?;
        let place = frame.source.as_ref().and_then(|source| source.text());
        let found = scale.significant(frame.name(), place, it.total, totals)?;
        main_caller(key).is_none_or(|caller| gain(&caller) >= CALLER_SHARE * gain(key)).then_some(found)
    };
    let found = BTreeMap::from_iter(functions.iter().filter_map(|it| Some((*it.0, gained(it)?))));
    let hands_on = |key: &FunctionKey| {
        found.keys().any(|callee| main_caller(callee) == Some(*key) && gain(callee) >= CALLEE_SHARE * gain(key))
    };
    found.iter().filter(|(key, _)| !hands_on(key)).map(|(_, gain)| gain.clone()).collect()
}

fn count<'a>(sides: [&[(Vec<&'a StackFrame>, u64)]; 2]) -> BTreeMap<FunctionKey<'a>, FunctionSamples<'a>> {
    let file = |frame: &&'a StackFrame| frame.source.as_ref()?.file.as_deref();
    let files = sides.map(|stacks| BTreeSet::from_iter(stacks.iter().flat_map(|it| &it.0).filter_map(file)));
    let mut functions = BTreeMap::<_, FunctionSamples>::new();
    for (side, (frames, samples)) in (0..2).flat_map(|side| sides[side].iter().map(move |stack| (side, stack))) {
        // A function that recurs counts once, at its outermost call.
        let (mut seen, mut caller) = (BTreeSet::new(), None);
        for frame in frames {
            let key = (frame.function.as_deref(), file(frame).filter(|file| files.iter().all(|it| it.contains(file))));
            if seen.insert(key) {
                let it = functions.entry(key).or_default();
                it.total[side] += samples;
                if side == 1 {
                    *it.frames.entry(frame).or_default() += samples;
                    caller.into_iter().for_each(|caller| *it.callers.entry(caller).or_default() += samples);
                }
                caller = Some(key);
            }
        }
    }
    functions
}

impl Scale {
    /// As a share of the baseline's whole CPU time, from a function's `samples` among each profile's `totals`.
    fn gain(self, samples: [u64; 2], totals: [u64; 2]) -> MeanEstimate {
        let ratio = self.ratio.estimate_or_low();
        let [before, after] = [0, 1].map(|side| {
            let (share, count) = (samples[side] as f64 / totals[side] as f64, totals[side] as f64);
            // One more sample keeps the error of a share of 0 or 1 above zero.
            MeanEstimate { value: share, half_width: 1.96 * ((share * (1.0 - share) + 1.0 / count) / count).sqrt() }
        });
        let half_width = (ratio * after.half_width).hypot(after.value * (ratio - self.ratio.low));
        MeanEstimate { value: ratio * after.value, half_width }.minus(before)
    }

    fn significant(self, name: String, place: Option<String>, samples: [u64; 2], totals: [u64; 2]) -> Option<CpuGain> {
        let (gain, before) = (self.gain(samples, totals), samples[0] as f64 / totals[0] as f64);
        let [baseline_ms, candidate_ms] = [before, before + gain.value].map(|share| share * self.baseline_ms);
        let found = CpuGain { name, place, baseline_ms, candidate_ms, gain: gain.into() };
        (gain.value > MIN_HALF_WIDTHS * gain.half_width).then_some(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::explain::functions::tests::profile;

    /// The candidate takes a fifth more CPU time.
    fn gained(before: &[(&str, u64)], after: &[(&str, u64)]) -> String {
        let scale = Scale { baseline_ms: 10.0, ratio: Interval { estimate: Some(1.2), low: 1.19, high: Some(1.21) } };
        let (_, functions) = gains([&profile(before), &profile(after)], &BTreeSet::new(), scale);
        let shown = functions.iter().map(|it| format!("{} {:.1} to {:.1}", it.name, it.baseline_ms, it.candidate_ms));
        Vec::from_iter(shown).join(", ")
    }

    #[test]
    fn the_function_that_gained_is_named_and_not_its_callers_or_the_costliest() {
        let before = [("_wsgi list rows _json", 1000), ("_wsgi list", 1000), ("_wsgi search _sql", 8000)];
        // This profile is half as long.
        let after = [("_wsgi list rows _json", 1500), ("_wsgi list", 500), ("_wsgi search _sql", 4000)];
        assert_eq!(gained(&before, &after), "rows 1.0 to 3.0");
        let after = [("_wsgi list rows _json", 500), ("_wsgi list", 500), ("_wsgi search _sql", 4000), ("_log", 1000)];
        assert_eq!(gained(&before, &after), "_log 0.0 to 2.0");
    }

    #[test]
    fn time_that_only_moves_to_a_callee_is_no_gain() {
        let before = [("list", 5000), ("search", 5000)];
        assert_eq!(gained(&before, &[("list", 2000), ("list rows", 3000), ("search", 7000)]), "search 5.0 to 7.0");
    }

    #[test]
    fn a_gain_that_may_be_chance_is_not_named() {
        assert_eq!(gained(&[("list", 20), ("search", 20)], &[("list", 20), ("search", 28)]), "");
    }
}
