//! The tiers and functions that gained CPU time from one profile to another.
//!
//! The profiles were taken at different times, so only their shares are compared. The interleaved trials give the ratio
//! of the wholes.

use std::collections::{BTreeMap, BTreeSet};

use corewise_model::application_costs::CpuGain;
use corewise_model::profile::{CodeLayer, CpuProfile, StackFrame};
use corewise_model::results::Interval;
use corewise_model::text::file_name;
use corewise_stats::paired::MeanEstimate;

use crate::explain::functions::{Stacks, named_stacks, users_code};

/// A gain is at least this many half-widths of its 95% interval, since one of many classes or functions would reach one by chance.
const MIN_HALF_WIDTHS: f64 = 1.6;
/// A function only hands its gain on if one function under it has this share of it.
const CALLEE_SHARE: f64 = 0.7;
/// A function whose callers gained less than this share as much has only taken over time, as when it is no longer inlined.
const CALLER_SHARE: f64 = 0.5;

/// A library's function with more of the baseline's time is above nearly all, and its gain only repeats that of the whole.
const MAX_LIBRARY_SHARE: f64 = 0.5;

/// What turns the shares of two profiles into CPU time for each request.
#[derive(Clone, Copy)]
pub struct CpuTotals {
    pub baseline_ms: f64,
    /// The candidate's CPU time over the baseline's.
    pub ratio: Interval,
}

/// A function's name, and as much of its file's path as both builds have. Its line moves with any edit above it.
type FunctionKey<'a> = (Option<&'a str>, Option<&'a str>);

type Functions<'a> = BTreeMap<FunctionKey<'a>, FunctionSamples<'a>>;

#[derive(Default)]
struct FunctionSamples<'a> {
    /// In each profile, with all that it calls.
    total: [u64; 2],
    /// In the second profile, at each place where it is defined.
    frames: BTreeMap<&'a StackFrame, u64>,
    /// In each profile, under each caller.
    callers: [BTreeMap<FunctionKey<'a>, u64>; 2],
}

impl<'a> FunctionSamples<'a> {
    fn main_caller(&self, side: usize) -> Option<FunctionKey<'a>> {
        self.callers[side].iter().max_by_key(|it| it.1).map(|it| *it.0)
    }
}

pub fn is_significant(gain: MeanEstimate) -> bool {
    gain.value > MIN_HALF_WIDTHS * gain.half_width
}

/// The tiers, if there are several, and the functions. Servers with other tiers have nothing to compare.
pub fn gains(both: [&CpuProfile; 2], backends: &BTreeSet<String>, cpu: CpuTotals) -> (Vec<CpuGain>, Vec<CpuGain>) {
    let (tiers, totals) = (&both[1].chains, both.map(CpuProfile::samples));
    if !tiers.keys().any(|tier| both[0].chains.contains_key(tier)) || totals.contains(&0) {
        return Default::default();
    }
    let of_tier = |tier: &String| {
        let samples = both.map(|profile| profile.chains.get(tier).into_iter().flatten().map(|chain| chain.0).sum());
        cpu.significant(tier.clone(), None, samples, totals)
    };
    let [mut before, after] = both.map(|profile| named_stacks(profile, backends));
    let mut functions = Vec::new();
    for (tier, after) in after {
        let before = before.remove(tier).unwrap_or_default();
        let (count, all) = (before.len(), [before, after].concat());
        let gained = |stacks: &Stacks| function_gains([&stacks[..count], &stacks[count..]], totals, cpu);
        let users = gained(&users_code(all.clone()));
        functions.extend(if users.is_empty() { gained(&all) } else { users });
    }
    (tiers.keys().filter(|_| tiers.len() > 1).filter_map(of_tier).collect(), functions)
}

fn function_gains(sides: [&[(Vec<&StackFrame>, u64)]; 2], totals: [u64; 2], cpu: CpuTotals) -> Vec<CpuGain> {
    let (mut functions, chains) = count(sides);
    match_renamed(&mut functions, totals, cpu);
    let gain = |key: &FunctionKey| cpu.gain(functions[key].total, totals).value;
    let gained = |(key, it): (&FunctionKey<'_>, &FunctionSamples)| {
        let (frame, _) = it.frames.iter().max_by_key(|it| it.1)?;
        let place = frame.source.as_ref().and_then(|source| source.text());
        let found = cpu.significant(frame.name(), place, it.total, totals)?;
        let [before, after] = [0, 1].map(|side| it.total[side] as f64 / totals[side] as f64);
        let stands_out = after > before && (frame.layer == CodeLayer::Application || before <= MAX_LIBRARY_SHARE);
        let callers = BTreeSet::from_iter(it.callers[1].keys().filter_map(|&caller| nearest_known(&functions, caller)));
        let of_callers = callers.iter().map(|caller| gain(caller).max(0.0)).reduce(|one, other| one + other);
        (stands_out && of_callers.is_none_or(|of_callers| of_callers >= CALLER_SHARE * gain(key))).then_some(found)
    };
    let found = BTreeMap::from_iter(functions.iter().filter_map(|it| Some((*it.0, gained(it)?))));
    let mut under = BTreeMap::<_, [u64; 2]>::new();
    for (side, chain, samples) in &chains {
        let chain = Vec::from_iter(chain.iter().filter(|key| found.contains_key(key)));
        for (depth, &callee) in chain.iter().enumerate() {
            chain[..depth].iter().for_each(|&caller| under.entry((caller, callee)).or_default()[*side] += samples);
        }
    }
    let hands_on = |key| {
        let mut own = under.iter().filter(|((caller, _), _)| *caller == key);
        own.any(|((_, callee), &samples)| cpu.gain(samples, totals).value.min(gain(callee)) >= CALLEE_SHARE * gain(key))
    };
    found.iter().filter(|(key, _)| !hands_on(key)).map(|(_, gain)| gain.clone()).collect()
}

/// The function itself, or its nearest caller that the first profile has too.
fn nearest_known<'a>(functions: &Functions<'a>, key: FunctionKey<'a>) -> Option<FunctionKey<'a>> {
    let caller_if_new = |key: &FunctionKey<'a>| functions.get(key).filter(|it| it.total[0] == 0)?.main_caller(1);
    std::iter::successors(Some(key), caller_if_new).take(functions.len()).last()
}

/// A function that only the second profile has takes over the samples of the most similar one that only the first has,
/// under the same caller or its new name. It has been renamed, or has replaced that one.
fn match_renamed(functions: &mut Functions, totals: [u64; 2], cpu: CpuTotals) {
    let gone = functions.iter().filter(|(_, it)| it.total[1] == 0);
    let mut gone = Vec::from_iter(gone.map(|(&key, it)| (key, it.main_caller(0), it.total[0])));
    let mut new = Vec::from_iter(functions.iter_mut().filter(|(_, it)| it.total[0] == 0));
    new.sort_by_key(|(_, it)| std::cmp::Reverse(it.total[1]));
    while let Some((place, old)) = new.iter().enumerate().find_map(|(place, (_, it))| {
        let distance = |&old: &usize| (1e6 * cpu.gain([gone[old].2, it.total[1]], totals).value.abs()) as u64;
        Some((place, (0..gone.len()).filter(|&old| gone[old].1 == it.main_caller(1)).min_by_key(distance)?))
    }) {
        let ((&name, it), (old_name, _, samples)) = (new.remove(place), gone.swap_remove(old));
        it.total[0] = samples;
        gone.iter_mut().filter(|callee| callee.1 == Some(old_name)).for_each(|callee| callee.1 = Some(name));
    }
}

/// The samples of each function, and each stack with its profile's index and its samples.
fn count<'a>(sides: [&[(Vec<&'a StackFrame>, u64)]; 2]) -> (Functions<'a>, Vec<(usize, Vec<FunctionKey<'a>>, u64)>) {
    let paths = |frame: &&'a StackFrame| {
        let path = frame.source.as_ref().and_then(|source| source.file.as_deref());
        path.into_iter().chain(path.map(file_name))
    };
    let files = sides.map(|stacks| BTreeSet::from_iter(stacks.iter().flat_map(|it| &it.0).flat_map(paths)));
    let (mut functions, mut chains) = (BTreeMap::<_, FunctionSamples>::new(), Vec::new());
    for (side, (frames, samples)) in (0..2).flat_map(|side| sides[side].iter().map(move |stack| (side, stack))) {
        // A function that recurs counts once, at its outermost call.
        let (mut seen, mut chain) = (BTreeSet::new(), Vec::new());
        for frame in frames {
            let key = (frame.function.as_deref(), paths(frame).find(|path| files.iter().all(|it| it.contains(path))));
            if seen.insert(key) {
                let it = functions.entry(key).or_default();
                it.total[side] += samples;
                chain.last().into_iter().for_each(|&caller| *it.callers[side].entry(caller).or_default() += samples);
                if side == 1 {
                    *it.frames.entry(frame).or_default() += samples;
                }
                chain.push(key);
            }
        }
        chains.push((side, chain, *samples));
    }
    (functions, chains)
}

impl CpuTotals {
    /// As a share of the baseline's whole CPU time, from a function's `samples` among each profile's `totals`.
    fn gain(self, samples: [u64; 2], totals: [u64; 2]) -> MeanEstimate {
        let ratio = self.ratio.estimate_or_low();
        let [before, after] = [0, 1].map(|side| MeanEstimate::share(samples[side] as f64, totals[side] as f64));
        let half_width = (ratio * after.half_width).hypot(after.value * (ratio - self.ratio.low));
        MeanEstimate { value: ratio * after.value, half_width }.minus(before)
    }

    fn significant(self, name: String, place: Option<String>, samples: [u64; 2], totals: [u64; 2]) -> Option<CpuGain> {
        let (gain, before) = (self.gain(samples, totals), samples[0] as f64 / totals[0] as f64);
        let [baseline_ms, candidate_ms] = [before, before + gain.value].map(|share| share * self.baseline_ms);
        let found = CpuGain { name, place, baseline_ms, candidate_ms, gain: gain.into() };
        is_significant(gain).then_some(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::explain::functions::tests::profile;

    /// The candidate takes a fifth more CPU time.
    fn gained(before: &[(&str, u64)], after: &[(&str, u64)]) -> String {
        let cpu = CpuTotals { baseline_ms: 10.0, ratio: Interval { estimate: Some(1.2), low: 1.19, high: Some(1.21) } };
        let (_, functions) = gains([&profile(before), &profile(after)], &BTreeSet::new(), cpu);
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
    fn a_caller_is_not_named_though_the_function_between_is_sometimes_inlined() {
        let before = [("list", 9000), ("finish", 100), ("finish publish", 900), ("finish publish hook", 10)];
        let after = [before[0], before[1], before[2], ("finish publish hook", 1010), ("finish hook", 1000)];
        assert_eq!(gained(&before, &after), "hook 0.0 to 2.0");
    }

    #[test]
    fn a_function_is_named_though_its_callee_gained_under_another_caller() {
        let before = [("a dumps", 10_000), ("b dumps", 10_000), ("c", 80_000)];
        let after = [("a dumps", 27_000), ("b", 3000), ("b dumps", 10_000), ("c", 80_000)];
        assert_eq!(gained(&before, &after), "b 1.0 to 1.3, dumps 2.0 to 3.7");
    }

    #[test]
    fn time_that_only_moves_to_a_callee_is_no_gain() {
        let before = [("list", 5000), ("search", 5000)];
        assert_eq!(gained(&before, &[("list", 2000), ("list rows", 3000), ("search", 7000)]), "search 5.0 to 7.0");
    }

    #[test]
    fn a_new_name_is_no_gain() {
        let before = [("_wsgi invoice tax", 4000), ("_wsgi search", 6000)];
        for invoice in ["get_invoice tax", "get_invoice vat", "invoice rows row vat", "get_invoice rows row vat"] {
            let after = [(&*format!("_wsgi {invoice}"), 4000), ("_wsgi search", 6000), ("_wsgi search spell", 2000)];
            assert_eq!(gained(&before, &after), "spell 0.0 to 2.0", "{invoice}");
        }
        let slower = [("_wsgi get_invoice vat", 6000), ("_wsgi search", 6000)];
        assert_eq!(gained(&before, &slower), "vat 4.0 to 6.0");
    }

    #[test]
    fn a_helper_of_many_callers_is_named() {
        let stacks =
            |helper| [("a", 3000), ("a tax", helper), ("b", 3000), ("b tax", helper), ("c", 3400), ("c tax", helper)];
        assert_eq!(gained(&stacks(200), &stacks(867)), "tax 0.6 to 2.6");
    }

    #[test]
    fn a_library_above_everything_is_not_named_for_want_of_samples() {
        assert_eq!(gained(&[("_emit list", 200)], &[("_emit list", 190), ("_emit list spell", 2)]), "");
    }

    #[test]
    fn a_gain_that_may_be_chance_is_not_named() {
        assert_eq!(gained(&[("list", 20), ("search", 20)], &[("list", 20), ("search", 28)]), "");
    }
}
