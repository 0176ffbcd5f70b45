//! What a profile and a second core count add: whether more cores do useful work, and if not, where they spend it.

use std::collections::BTreeMap;

use corewise_model::explain::{Code, Finding};
use corewise_model::profile::{Frame, Function, Layer, Profile};
use corewise_model::units::Share;

use super::seen::{Seen, greatest, seconds};

/// The growth of a request's cost at which a quarter of the cores' time is lost.
const DEARER: f64 = 4.0 / 3.0;
/// Of what the added cores could have given, enough to say that they give more.
const WORTHWHILE: f64 = 0.5;
/// Of all CPU time.
const MUCH: Share = Share(0.2);
/// A lock that nobody contends for costs next to nothing. Work that waits longer for memory does not grow so much.
const SPINNING_GROWTH: f64 = 4.0;
/// Fewer samples name a function by chance.
const ENOUGH_SAMPLES: u64 = 3;

fn spin_remedy(seen: &Seen) -> String {
    seen.lock_remedy() + "; more cores will not help."
}

pub fn spin_lock(few: Option<&Seen>, many: &Seen, functions: &[Function]) -> Option<Finding> {
    if !may_be_spinning(many) || few.is_some_and(|few| scales(few, many)) {
        return None;
    }
    few.and_then(|few| by_behaviour(few, many, functions)).or_else(|| by_name(many, functions))
}

/// Threads that spin never rest. Those that sleep on a lock also cost more on many cores, for being woken.
fn may_be_spinning(seen: &Seen) -> bool {
    let workers = seen.tiers.iter().filter_map(|tier| tier.threads).flat_map(|threads| &threads.workers);
    !seen.has_room() || workers.filter(|worker| worker.demand() >= seen.full()).count() > 1
}

/// Whether the added cores were seen to do useful work. Between close counts, a cost that barely grows can mean none.
fn scales(few: &Seen, many: &Seen) -> bool {
    let cpus = |seen: &Seen| seen.measured.server_cpu_count() as f64;
    let possible = cpus(many) / cpus(few) - 1.0;
    let costs = few.measured.cpu_per_request().zip(many.measured.cpu_per_request());
    costs.is_some_and(|(before, after)| after < before * DEARER)
        && possible > 0.0
        && speedup(few, many) - 1.0 >= WORTHWHILE * possible
}

/// One place takes most of what the added cores give.
fn by_behaviour(few: &Seen, many: &Seen, functions: &[Function]) -> Option<Finding> {
    let top = functions.first().filter(|top| top.potential_gain.is_some())?;
    // A spinning loop may call helpers, or the kernel to yield.
    let grown = || functions.iter().filter(|function| function.potential_gain.is_some());
    let place: Vec<_> = grown().filter(|function| owner(function) == owner(top)).collect();
    let sum = |figure: fn(&Function) -> Option<f64>| place.iter().map(|function| figure(function)).sum::<Option<f64>>();
    let gain = Share(sum(|function| Some(function.potential_gain?.0))?);
    let (before, after) = (sum(|function| function.few?.per_request)?, sum(|function| function.many.per_request)?);
    let lost = 1.0 - few.measured.cpu_per_request()? / many.measured.cpu_per_request()?;
    let spins = gain >= MUCH && gain.0 > lost / 2.0 && (after > SPINNING_GROWTH * before || is_named_so(top));
    let [before, after] = [before, after].map(|cost| top.unit.readable(cost));
    (spins && lost >= MUCH.0).then(|| {
        let helpers = if place.len() > 1 { " and its helpers" } else { "" };
        let message = format!(
            "A spin lock is the limit: {}, while the cost of {}{helpers} rose from {before} to {after} a request and wastes {gain} of the CPU time.",
            scaling(few, many), with_caller(top)
        );
        Code::SpinLock.finding(message, spin_remedy(many))
    })
}

/// For a single profile, or a server that spins on few cores too.
fn by_name(seen: &Seen, functions: &[Function]) -> Option<Finding> {
    let named = functions.iter().filter(|function| is_named_so(function) && function.many.share >= MUCH);
    let top = greatest(named, |function| function.many.share.0)?;
    let message = format!(
        "A spin lock is probably the limit: {} takes {} of the CPU time at {}, though only its name says that it spins.",
        with_caller(top),
        top.many.share,
        seen.rate()
    );
    Some(Code::SpinLock.finding(message, spin_remedy(seen)))
}

/// Where the clock cannot interrupt the kernel, its samples land on the unlocking that follows.
fn is_named_so(function: &Function) -> bool {
    let mut name = String::new();
    for (before, letter) in " ".chars().chain(function.name.chars()).zip(function.name.chars()) {
        name.extend((before.is_lowercase() && letter.is_uppercase()).then_some(' '));
        name.push(letter.to_ascii_lowercase());
    }
    // As a word, since the same letters are in `isPinned` and `spinner`.
    let says_so = |word: &str| matches!(word, "spin" | "spinning") || word.ends_with("spinlock") || word == "spinwait";
    name.split(|letter: char| !letter.is_alphabetic()).any(says_so) && !name.contains("unlock")
}

/// The function of the application that answers for it.
fn owner(function: &Function) -> &str {
    let caller = function.callers.first().filter(|_| function.layer != Layer::Application);
    caller.map_or(&function.name, |caller| &caller.name)
}

fn with_caller(function: &Function) -> String {
    let caller = function.callers.first().map(|caller| format!(" (called from {})", caller.name));
    let name = without_symbols(function).unwrap_or_else(|| function.name.clone());
    format!("{name}{}", caller.unwrap_or_default())
}

/// What it is, if it is no function but all the nameless code of a module.
fn without_symbols(function: &Function) -> Option<String> {
    let module = function.module.as_str();
    (function.name == format!("[{module}]")).then(|| match (module, function.layer) {
        ("kernel" | "jit" | "unknown", _) => format!("{module} code without symbols"),
        (_, Layer::Application) => format!("the program {module} (without symbols)"),
        _ => format!("the library {module} (without symbols)"),
    })
}

fn as_costliest(top: &Function) -> String {
    match without_symbols(top) {
        Some(code) => format!(" The costliest part is {code}, at {}.", top.many.share),
        None => format!(" The costliest function is {}, at {}.", top.name, top.many.share),
    }
}

fn speedup(few: &Seen, many: &Seen) -> f64 {
    Share::of(many.measured.achieved().0, few.measured.achieved().0).0
}

/// `2 CPUs serve 1.02 times as much as 1 (2,450 requests/s)`.
pub fn scaling(few: &Seen, many: &Seen) -> String {
    let [fewer, more] = [few, many].map(|seen| seen.measured.server_cpu_count());
    format!("{more} CPUs serve {:.2} times as much as {fewer} ({})", speedup(few, many), many.rate())
}

/// What becomes of the `plain` finding that the CPUs are full, now that more is known.
pub fn judged(plain: Finding, few: Option<&Seen>, many: &Seen, functions: &[Function]) -> Finding {
    let costliest = greatest(functions, |function| function.many.share.0);
    let costliest = costliest.map(as_costliest).unwrap_or_default();
    // Short of saturation, a request costs more for the wakings that it does not share.
    let is_saturated = |seen: &Seen| !seen.load.is_paced() || seen.is_spent();
    let compared = few.filter(|few| !few.has_room() && is_saturated(few) && is_saturated(many));
    let Some((few, (before, after))) =
        compared.and_then(|few| Some((few, few.measured.cpu_per_request().zip(many.measured.cpu_per_request())?)))
    else {
        let next = if few.is_none() && many.controls.is_some() {
            " corewise explain, without --cores, tells whether they would do useful work."
        } else {
            ""
        };
        return Finding { remedy: plain.remedy + next + &costliest, ..plain };
    };
    let (scaling, costs) = (scaling(few, many), format!("from {} to {}", seconds(before), seconds(after)));
    if scales(few, many) {
        let used = many.server().map(|server| server.in_words()).unwrap_or_default();
        return Code::CpuBound.finding(
            format!("CPU time is the limit, and more cores give more: {used}, {scaling}, and a request's CPU time went {costs}."),
            format!("Add cores, or make requests cheaper.{costliest}"),
        );
    }
    if after < before * DEARER {
        let remedy = format!("Make requests cheaper. More cores were not seen to help: {scaling}.{costliest}");
        return Finding { remedy, ..plain };
    }
    let top = functions.first().and_then(|top| Some((top, top.potential_gain?)));
    let place = top.map(|(top, gain)| format!(", most in {}, which wastes {gain} of it", with_caller(top)));
    let remedy = match functions.is_empty() {
        true => {
            "Run corewise explain on the server itself: its profile tells a spin lock from contention for caches and memory.".to_owned()
        }
        false => {
            format!("Look there for a lock or for data that cores share, or try {}.", many.separate_replicas())
        }
    };
    let message = format!(
        "Contention is the limit: {scaling}, as a request's CPU time rose {costs}{}.",
        place.unwrap_or_default()
    );
    Code::Contention.finding(message, remedy)
}

/// The function of the application under which threads most often go to sleep on a lock, or wake others from one.
pub fn locker(profile: &Profile) -> Option<&str> {
    let is_locking = |frame: &&Frame| {
        let name = frame.function.as_deref().unwrap_or_default();
        frame.layer != Layer::Application && ["futex", "flock", "semtimedop"].iter().any(|word| name.contains(word))
    };
    let mut samples = BTreeMap::<&str, u64>::new();
    for (_, frames, count) in profile.stacks().filter(|(_, frames, _)| frames.iter().any(is_locking)) {
        let mut application = frames.iter().rev().filter(|frame| frame.layer == Layer::Application);
        if let Some(name) = application.find_map(|frame| frame.function.as_deref()) {
            *samples.entry(name).or_default() += count;
        }
    }
    let all: u64 = samples.values().sum();
    samples.into_iter().find(|&(_, count)| count >= ENOUGH_SAMPLES && 2 * count > all).map(|(name, _)| name)
}

#[cfg(test)]
mod tests {
    use corewise_model::profile::{Cost, CostUnit};

    use super::*;

    #[test]
    fn code_without_symbols_is_not_called_a_function() {
        for (name, module, layer, words) in [
            (Some("serve"), "caddy", Layer::Application, "function is serve,"),
            (None, "caddy", Layer::Application, "part is the program caddy (without symbols),"),
            (None, "libc.so.6", Layer::Library, "part is the library libc.so.6 (without symbols),"),
            (None, "kernel", Layer::Kernel, "part is kernel code without symbols,"),
        ] {
            let frame = Frame { function: name.map(str::to_owned), module: module.to_owned(), layer };
            let said = as_costliest(&Function {
                name: frame.name(),
                module: frame.module,
                layer,
                potential_gain: None,
                unit: CostUnit::Cycles,
                few: None,
                many: Cost { samples: 6, share: Share(0.6), per_request: None },
                callers: Vec::new(),
            });
            assert!(said.contains(words), "{said}");
        }
    }
}
