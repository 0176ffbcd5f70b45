//! Findings that need a CPU profile or a second core count: whether more cores do useful work and, if not, where their
//! time goes.

use std::collections::BTreeMap;

use corewise_model::finding::{Finding, FindingCode};
use corewise_model::profile::{CodeLayer, CpuProfile, StackFrame};
use corewise_model::profile_costs::FunctionCost;
use corewise_model::reading::Reading;
use corewise_model::units::Share;

use super::tiers::in_tier;
use super::view::{TrialView, max_by_value, seconds};

/// The growth in CPU time per request at which a quarter of the cores' time is wasted.
const MAX_COST_GROWTH: f64 = 4.0 / 3.0;
/// Added cores count as useful if they bring this share of the ideal gain in throughput.
const MIN_EFFICIENCY: f64 = 0.5;
/// The share of all CPU time that spinning must take to be the bottleneck.
const MIN_SPIN_SHARE: Share = Share(0.2);
/// The growth in a function's cost per request that marks it as spinning. An uncontended lock costs almost nothing, and
/// work that only waits longer for memory does not grow this much.
const MIN_SPIN_GROWTH: f64 = 4.0;
/// With fewer profile samples than this, a function can lead by chance.
const MIN_SAMPLES: u64 = 3;

fn spin_remedy(view: &TrialView) -> String {
    view.lock_remedy() + "; more cores will not help."
}

pub fn spin_lock(few: Option<&TrialView>, many: &TrialView, functions: &[FunctionCost]) -> Option<Finding> {
    if !may_be_spinning(many) || few.is_some_and(|few| scales(few, many)) {
        return None;
    }
    few.and_then(|few| by_behaviour(few, many, functions)).or_else(|| by_name(many, functions))
}

/// Spinning threads are always on a CPU. This rules out threads that sleep on a lock, which also cost more on many
/// cores because of their wake-ups.
fn may_be_spinning(view: &TrialView) -> bool {
    let workers = view.tiers.iter().filter_map(|tier| tier.threads).flat_map(|threads| &threads.workers);
    !view.has_spare_cpu() || workers.filter(|worker| worker.demand() >= view.full_threshold()).count() > 1
}

/// Whether the added cores did useful work. Throughput is checked too, since between close core counts the cost per
/// request barely grows even if they add nothing.
fn scales(few: &TrialView, many: &TrialView) -> bool {
    let cpus = |view: &TrialView| view.measured.server_cpu_count() as f64;
    let possible = cpus(many) / cpus(few) - 1.0;
    let costs = few.measured.cpu_per_request().zip(many.measured.cpu_per_request());
    costs.is_some_and(|(before, after)| after < before * MAX_COST_GROWTH)
        && possible > 0.0
        && speedup(few, many) - 1.0 >= MIN_EFFICIENCY * possible
}

/// Finds a spin lock as one function, with its callees, that consumes most of the added CPU time.
fn by_behaviour(few: &TrialView, many: &TrialView, functions: &[FunctionCost]) -> Option<Finding> {
    let top = functions.first().filter(|top| top.potential_gain.is_some())?;
    // A spinning loop may call helpers, or the kernel to yield.
    let grown = || functions.iter().filter(|function| function.potential_gain.is_some());
    let place: Vec<_> = grown().filter(|function| owner(function) == owner(top)).collect();
    let sum =
        |figure: fn(&FunctionCost) -> Option<f64>| place.iter().map(|function| figure(function)).sum::<Option<f64>>();
    let gain = Share(sum(|function| Some(function.potential_gain?.0))?);
    let (before, after) = (sum(|function| function.few?.per_request)?, sum(|function| function.many.per_request)?);
    let lost = 1.0 - few.measured.cpu_per_request()? / many.measured.cpu_per_request()?;
    let spins =
        gain >= MIN_SPIN_SHARE && gain.0 > lost / 2.0 && (after > MIN_SPIN_GROWTH * before || has_spin_name(top));
    let [before, after] = [before, after].map(|cost| top.unit.readable(cost));
    (spins && lost >= MIN_SPIN_SHARE.0).then(|| {
        let callees = if place.len() > 1 { " and its callees" } else { "" };
        let message = format!(
            "A spin lock is the bottleneck: {}, while the cost of {}{callees} rose from {before} to {after} per request, which wastes {gain} of the CPU time.",
            describe_scaling(few, many), with_caller(many, top)
        );
        FindingCode::SpinLock.finding(message, spin_remedy(many))
    })
}

/// Finds a spin lock by a function's name. This serves a single profile, or a server that spins on few cores too.
fn by_name(view: &TrialView, functions: &[FunctionCost]) -> Option<Finding> {
    let named = functions.iter().filter(|function| has_spin_name(function) && function.many.share >= MIN_SPIN_SHARE);
    let top = max_by_value(named, |function| function.many.share.0)?;
    let (name, share, rate) = (with_caller(view, top), top.many.share, view.describe_rate());
    let message = format!(
        "A spin lock is probably the bottleneck: {name} takes {share} of the CPU time at {rate}, though only its name suggests that it spins."
    );
    Some(FindingCode::SpinLock.finding(message, spin_remedy(view)))
}

/// Whether a function's name says that it spins. Unlock functions are excluded: where the timer cannot interrupt the
/// kernel, they collect the samples of the whole critical section.
fn has_spin_name(function: &FunctionCost) -> bool {
    let mut name = String::new();
    for (before, letter) in " ".chars().chain(function.name.chars()).zip(function.name.chars()) {
        name.extend((before.is_lowercase() && letter.is_uppercase()).then_some(' '));
        name.push(letter.to_ascii_lowercase());
    }
    // Match whole words, since the same letters are in `isPinned` and `spinner`.
    let is_spin_word =
        |word: &str| matches!(word, "spin" | "spinning") || word.ends_with("spinlock") || word == "spinwait";
    name.split(|letter: char| !letter.is_alphabetic()).any(is_spin_word) && !name.contains("unlock")
}

/// The application function that a function's cost is attributed to: itself, or its main caller.
fn owner(function: &FunctionCost) -> &str {
    let caller = function.callers.first().filter(|_| function.layer != CodeLayer::Application);
    caller.map_or(&function.name, |caller| &caller.name)
}

fn with_caller(view: &TrialView, function: &FunctionCost) -> String {
    let caller = function.callers.first().map(|caller| format!(" (called from {})", caller.name));
    let name = without_symbols(function).unwrap_or_else(|| function.name.clone());
    format!("{name}{}{}", in_tier(view, function), caller.unwrap_or_default())
}

/// A description of the entry that stands for all of a module's code without symbols. None for a named function.
fn without_symbols(function: &FunctionCost) -> Option<String> {
    let module = function.module.as_str();
    (function.name == format!("[{module}]")).then(|| match (module, function.layer) {
        ("kernel" | "jit" | "unknown", _) => format!("{module} code without symbols"),
        (_, CodeLayer::Application) => format!("the program {module} (without symbols)"),
        _ => format!("the library {module} (without symbols)"),
    })
}

fn describe_costliest(top: &FunctionCost) -> String {
    match without_symbols(top) {
        Some(code) => format!(" The costliest part is {code}, at {}.", top.many.share),
        None => format!(" The costliest function is {}, at {}.", top.name, top.many.share),
    }
}

fn speedup(few: &TrialView, many: &TrialView) -> f64 {
    Share::of(many.measured.achieved().0, few.measured.achieved().0).0
}

/// `2 CPUs served 1.02 times the throughput of 1 (2,450 requests/s against 2,400 requests/s)`.
pub fn describe_scaling(few: &TrialView, many: &TrialView) -> String {
    let [fewer, more] = [few, many].map(|view| view.measured.server_cpu_count());
    match speedup(few, many) {
        ratio if ratio < 0.01 => {
            format!("{more} CPUs served {}, against {} on {fewer}", many.describe_rate(), few.describe_rate())
        }
        ratio => format!(
            "{more} CPUs served {ratio:.2} times the throughput of {fewer} ({} against {})",
            many.describe_rate(),
            few.describe_rate()
        ),
    }
}

/// Refines the `plain` finding that the CPUs are saturated, using the profile and the trial on fewer cores.
pub fn refine_cpu_bound(
    plain: Finding,
    few: Option<&TrialView>,
    many: &TrialView,
    functions: &[FunctionCost],
) -> Finding {
    let costliest = max_by_value(functions, |function| function.many.share.0);
    // In a language runtime, self time is spread thin. The ranking by time with callees says where to look.
    let has_runtime = matches!(&many.measured.profile, Some(Reading::Value(profile)) if profile.has_runtime());
    let costliest = costliest.filter(|_| !has_runtime).map(describe_costliest).unwrap_or_default();
    // Below saturation a request costs more, since fewer requests share each wake-up.
    let is_saturated = |view: &TrialView| !view.load.is_paced() || view.is_exhausted();
    let compared = few.filter(|few| !few.has_spare_cpu() && is_saturated(few) && is_saturated(many));
    let Some((few, (before, after))) =
        compared.and_then(|few| Some((few, few.measured.cpu_per_request().zip(many.measured.cpu_per_request())?)))
    else {
        let hint = " To see whether more cores would help, run corewise explain without --cores.";
        let next = if few.is_none() && many.controls.is_some() { hint } else { "" };
        return Finding { remedy: plain.remedy + next + &costliest, ..plain };
    };
    let (scaling, costs) = (describe_scaling(few, many), format!("from {} to {}", seconds(before), seconds(after)));
    if scales(few, many) {
        let used = many.server().map(|server| server.describe()).unwrap_or_default();
        return FindingCode::CpuBound.finding(
            format!("CPU time is the bottleneck, and more cores help: {used}, {scaling}, and the CPU time per request went {costs}."),
            format!("Add cores, or make requests cheaper.{costliest}"),
        );
    }
    if after < before * MAX_COST_GROWTH {
        let remedy = format!("Make requests cheaper. More cores did not clearly help: {scaling}.{costliest}");
        return Finding { remedy, ..plain };
    }
    let top = functions.first().and_then(|top| Some((top, top.potential_gain?)));
    let place = top.map(|(top, gain)| format!(", mostly in {}, which wastes {gain} of it", with_caller(many, top)));
    let remedy = match functions {
        [] => "Run corewise explain on the server itself: its profile tells a spin lock from contention for caches and memory.".to_owned(),
        _ => format!("Look in the costliest functions for a lock or for data that cores share, or try {}.", many.separate_replicas()),
    };
    let message = format!(
        "Contention is the bottleneck: {scaling}, as the CPU time per request rose {costs}{}.",
        place.unwrap_or_default()
    );
    FindingCode::Contention.finding(message, remedy)
}

/// The application function in which threads most often sleep on a lock, or wake others from one.
pub fn locking_function(profile: &CpuProfile) -> Option<&str> {
    let is_locking = |frame: &&StackFrame| {
        let name = frame.function.as_deref().unwrap_or_default();
        frame.layer != CodeLayer::Application && ["futex", "flock", "semtimedop"].iter().any(|word| name.contains(word))
    };
    let mut samples = BTreeMap::<&str, u64>::new();
    for (_, frames, count) in profile.stacks().filter(|(_, frames, _)| frames.iter().any(is_locking)) {
        let mut application = frames.iter().rev().filter(|frame| frame.layer == CodeLayer::Application);
        if let Some(name) = application.find_map(|frame| frame.function.as_deref()) {
            *samples.entry(name).or_default() += count;
        }
    }
    let all: u64 = samples.values().sum();
    samples.into_iter().find(|&(_, count)| count >= MIN_SAMPLES && 2 * count > all).map(|(name, _)| name)
}

#[cfg(test)]
mod tests {
    use corewise_model::profile::CostUnit;
    use corewise_model::profile_costs::SampledCost;

    use super::*;

    #[test]
    fn code_without_symbols_is_not_called_a_function() {
        for (name, module, layer, words) in [
            (Some("serve"), "caddy", CodeLayer::Application, "function is serve,"),
            (None, "caddy", CodeLayer::Application, "part is the program caddy (without symbols),"),
            (None, "libc.so.6", CodeLayer::Library, "part is the library libc.so.6 (without symbols),"),
            (None, "kernel", CodeLayer::Kernel, "part is kernel code without symbols,"),
        ] {
            let frame =
                StackFrame { function: name.map(str::to_owned), module: module.to_owned(), layer, source: None };
            let sentence = describe_costliest(&FunctionCost {
                name: frame.name(),
                module: frame.module,
                layer,
                potential_gain: None,
                unit: CostUnit::Cycles,
                few: None,
                many: SampledCost { samples: 6, share: Share(0.6), per_request: None },
                callers: Vec::new(),
            });
            assert!(sentence.contains(words), "{sentence}");
        }
    }
}
