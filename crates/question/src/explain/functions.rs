//! Ranks a profile's functions by their time with callees, and passes over those that only hand it on.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use corewise_model::application_costs::ApplicationFunction;
use corewise_model::profile::{CodeLayer, CpuProfile, StackFrame};
use corewise_model::units::Share;

const MAX_FUNCTIONS: usize = 20;
/// A function with fewer samples may be there by chance.
const MIN_SAMPLES: u64 = 3;
/// Where the user's code is innermost or calls a library in less of a tier's time, the libraries are ranked too.
const MIN_USER_SHARE: f64 = 0.2;
/// A function hands its time on if one callee has this share of it, or if it keeps less than that share itself.
const CALLEE_SHARE: f64 = 0.5;
const KEPT_SHARE: f64 = 0.1;
/// A function above all others is an entry point if most of its own time is more library calls than this below it.
const MAX_OWN_DEPTH: usize = 5;

/// Call chains, outermost first, with their sample counts.
pub type Stacks<'a> = Vec<(Vec<&'a StackFrame>, u64)>;

#[derive(Default)]
struct Samples<'a> {
    /// With all that it calls.
    total: u64,
    /// Where it is the innermost of the ranked functions.
    own: u64,
    /// Under each ranked function that it calls.
    callees: BTreeMap<&'a StackFrame, u64>,
}

/// Each tier's stacks, with the functions of language runtimes, or else with the native ones of all but the `backends`.
pub fn named_stacks<'a>(profile: &'a CpuProfile, backends: &BTreeSet<String>) -> BTreeMap<&'a str, Stacks<'a>> {
    let has_runtime = profile.has_runtime();
    let mut tiers = BTreeMap::<_, Stacks>::new();
    for (tier, mut frames, samples) in profile.stacks().filter(|(tier, ..)| has_runtime || !backends.contains(*tier)) {
        frames.retain(|frame| {
            if has_runtime {
                frame.source.is_some() && frame.function.is_some()
            } else {
                frame.is_application_function()
            }
        });
        tiers.entry(tier).or_default().push((frames, samples));
    }
    tiers
}

pub fn ranked(profile: &CpuProfile, backends: &BTreeSet<String>) -> Vec<ApplicationFunction> {
    let mut all = Vec::new();
    for (tier, stacks) in named_stacks(profile, backends) {
        let function = |(frame, it): (&StackFrame, Samples)| {
            let most = it.callees.values().copied().max().unwrap_or_default();
            let hands_on =
                most as f64 >= CALLEE_SHARE * it.total as f64 || (it.own as f64) < KEPT_SHARE * it.total as f64;
            let (samples, source) = (if hands_on { it.own } else { it.total }, frame.source.as_ref());
            ApplicationFunction {
                name: frame.name(),
                tier: tier.to_owned(),
                share: Share::of(samples as f64, profile.samples() as f64),
                samples,
                excludes_callees: hands_on,
                layer: frame.layer,
                runtime: source.map(|source| source.runtime),
                file: source.and_then(|source| source.file.clone()),
                line: source.and_then(|source| source.line),
            }
        };
        all.extend(count(users_code(stacks)).into_iter().map(function).filter(|it| it.samples >= MIN_SAMPLES));
    }
    all.sort_by_key(|function| Reverse(function.samples));
    all.truncate(MAX_FUNCTIONS);
    all
}

/// The stacks with only the user's functions, unless those say too little about the tier.
pub fn users_code(stacks: Stacks) -> Stacks {
    let is_users = |frame: &&StackFrame| frame.layer == CodeLayer::Application;
    let samples =
        |has: &dyn Fn(&[&StackFrame]) -> bool| stacks.iter().filter(|it| has(&it.0)).map(|it| it.1).sum::<u64>();
    // An entry script or a middleware is above everything, and says nothing about where the time goes.
    let (whole, mut own) = (samples(&|frames| !frames.is_empty()), stacks.clone());
    own.iter_mut().for_each(|(frames, _)| frames.retain(is_users));
    let is_above_all = |frame: &StackFrame| samples(&|frames| frames.contains(&frame)) as f64 > 0.9 * whole as f64;
    let is_far_above = |frame: &StackFrame| {
        let depth = |frames: &[&StackFrame]| frames.iter().rev().position(|it| *it == frame).unwrap_or_default();
        samples(&|frames| frames.iter().rfind(|it| is_users(it)) == Some(&frame) && depth(frames) > MAX_OWN_DEPTH) * 2
            > samples(&|frames| frames.iter().rfind(|it| is_users(it)) == Some(&frame))
    };
    let outermost = BTreeSet::from_iter(own.iter().filter_map(|(frames, _)| frames.first().copied()));
    let has_callees = |frame: &StackFrame| own.iter().any(|(frames, _)| frames.len() > 1 && frames[0] == frame);
    let is_entry = |frame: &&StackFrame| is_above_all(frame) && is_far_above(frame) && has_callees(frame);
    let entries = BTreeSet::from_iter(outermost.into_iter().filter(is_entry));
    own.iter_mut().for_each(|(frames, _)| frames.retain(|frame| !entries.contains(frame)));
    let covered: u64 = own.iter().filter(|(frames, _)| !frames.is_empty()).map(|it| it.1).sum();
    if covered as f64 >= MIN_USER_SHARE * whole as f64 { own } else { stacks }
}

fn count(stacks: Stacks<'_>) -> BTreeMap<&StackFrame, Samples<'_>> {
    let mut functions = BTreeMap::<_, Samples>::new();
    for (frames, samples) in stacks {
        // A function that recurs counts once, at its innermost call.
        let (mut seen, mut callee) = (BTreeSet::new(), None);
        for &frame in frames.iter().rev() {
            if seen.insert(frame) {
                let it = functions.entry(frame).or_default();
                it.total += samples;
                match callee {
                    Some(callee) => *it.callees.entry(callee).or_default() += samples,
                    None => it.own += samples,
                }
            }
            callee = Some(frame);
        }
    }
    functions
}

#[cfg(test)]
pub mod tests {
    use corewise_model::profile::{CallChain, CostUnit, Runtime, SourcePlace};

    use super::*;

    /// Each stack is names from the outermost in. A library's begin with `_`.
    pub fn profile(stacks: &[(&str, u64)]) -> CpuProfile {
        let names = Vec::from_iter(BTreeSet::from_iter(stacks.iter().flat_map(|it| it.0.split(' '))));
        let frame = |name: &&str| StackFrame {
            function: Some((*name).to_owned()),
            module: "python".to_owned(),
            layer: if name.starts_with('_') { CodeLayer::Library } else { CodeLayer::Application },
            source: Some(SourcePlace { runtime: Runtime::Python, file: None, line: None }),
        };
        let chain = |&(stack, samples): &(&str, u64)| {
            CallChain(samples, stack.split(' ').map(|name| names.binary_search(&name).unwrap() as u32).collect())
        };
        CpuProfile {
            unit: CostUnit::Cycles,
            period: 1.0,
            duration: Default::default(),
            with_kernel: true,
            forks: [].into(),
            frames: names.iter().map(frame).collect(),
            chains: [("app".to_owned(), stacks.iter().map(chain).collect())].into(),
        }
    }

    fn ranking(stacks: &[(&str, u64)]) -> String {
        let shown =
            ranked(&profile(stacks), &BTreeSet::new()).into_iter().map(|it| format!("{} {}", it.name, it.share));
        Vec::from_iter(shown).join(", ")
    }

    #[test]
    fn the_costly_function_is_first_and_not_the_view_or_the_wrappers_above_it() {
        let stacks = [
            ("_wsgi list outer inner costly _json", 30),
            ("_wsgi list outer inner costly costly", 10),
            ("_wsgi list _template", 25),
            ("_wsgi search _sql", 15),
            ("_wsgi _session", 20),
        ];
        assert_eq!(ranking(&stacks), "costly 40%, list 25%, search 15%");
    }

    #[test]
    fn a_middleware_is_not_blamed_for_the_framework_below_it() {
        let below = "_a _b _c _d _e _f";
        let stacks = [(&*format!("middleware {below} _g"), 60), (&format!("middleware {below} view _sql"), 40)];
        assert_eq!(ranking(&stacks), "view 40%");
    }

    #[test]
    fn where_the_users_code_has_little_time_the_libraries_are_ranked() {
        assert_eq!(
            ranking(&[("_main _hooks _styles _merge", 60), ("_main _hooks _query", 35), ("_main theme", 5)]),
            "_merge 60%, _query 35%, theme 5%"
        );
    }
}
