//! Potential gains, callers and sampling noise.

use corewise_model::measurement::Measurement;
use corewise_model::profile::{CallChain, CodeLayer, CostUnit, CpuProfile, StackFrame};
use corewise_model::reading::Reading;
use corewise_model::units::{Share, Span};
use corewise_question::gain::functions;
use rand::{RngExt, SeedableRng};
use rand_distr::Poisson;

/// A trial of ten seconds whose samples stand for 1,000 cycles each. Paths are folded: `k:` marks the kernel's
/// functions, `l:` a library's, and `?` code of the application without a symbol.
fn trial(requests: u64, paths: &[(&str, u64)]) -> Measurement {
    let mut frames = Vec::new();
    let mut place = |name: &str| {
        let (layer, module, name) = match name.split_once(':') {
            Some(("k", name)) => (CodeLayer::Kernel, "kernel", name),
            Some((_, name)) => (CodeLayer::Library, "libc", name),
            None => (CodeLayer::Application, "server", name),
        };
        frames.push(StackFrame {
            function: (name != "?").then(|| name.to_owned()),
            module: module.to_owned(),
            layer,
            source: None,
        });
        frames.len() as u32 - 1
    };
    let chains =
        paths.iter().map(|(path, samples)| CallChain(*samples, path.split(' ').map(&mut place).collect())).collect();
    let (duration, chains) = (Span::from_secs(10.0), [("web".to_owned(), chains)].into());
    let profile = CpuProfile {
        unit: CostUnit::Cycles,
        period: 1000.0,
        duration,
        with_kernel: true,
        frames,
        chains,
        forks: [].into(),
    };
    Measurement { duration, completed: requests, profile: Some(Reading::Value(profile)), ..Measurement::default() }
}

#[test]
fn two_to_ten_cycles_at_a_fifth_of_all_is_a_gain_of_16_per_cent() {
    let few = trial(100_000, &[("main walk k:lookup", 200), ("main send", 4000)]);
    let many = trial(200_000, &[("main walk k:lookup", 2000), ("main send", 8000)]);
    let [lookup, send] = &functions(Some(&few), &many)[..] else { panic!() };
    assert_eq!((lookup.few.unwrap().per_request, lookup.many.per_request), (Some(2.0), Some(10.0)));
    assert_eq!((&*lookup.name, lookup.many.share, lookup.potential_gain), ("lookup", Share(0.2), Some(Share(0.16))));
    assert_eq!((&*send.name, send.many.share, send.potential_gain), ("send", Share(0.8), None));
}

#[test]
fn callers_are_the_nearest_named_functions_of_the_application() {
    let paths = [
        ("main walk ? l:stat k:entry k:lookup", 45),
        ("main open l:open k:lookup", 30),
        ("k:lookup", 25),
        ("main parse parse parse", 10),
    ];
    let found = functions(None, &trial(100, &paths));
    let callers = |at: usize| Vec::from_iter(found[at].callers.iter().map(|caller| (&*caller.name, caller.share.0)));
    assert_eq!((callers(0), callers(1)), (vec![("walk", 0.45), ("open", 0.3)], vec![("main", 1.0)]));
    assert!(found.iter().all(|function| function.potential_gain.is_none() && function.few.is_none()));
}

#[test]
fn noise_is_seldom_taken_for_a_gain_and_a_lock_never_missed() {
    let mut random = rand_pcg::Pcg64::seed_from_u64(6);
    let names: Vec<_> = (1..=200).map(|rank| format!("main f{rank}")).collect();
    let mut drawn = |requests: u64, lock: f64| {
        let means = (1..).map(|rank| 0.08 / f64::from(rank)).zip(names.iter().map(String::as_str));
        let draw = |(mean, path)| (path, random.sample(Poisson::new(mean * requests as f64).unwrap()) as u64);
        trial(requests, &Vec::from_iter(means.chain([(lock, "main serve lock")]).map(draw).filter(|path| path.1 > 0)))
    };
    let mut false_alarms = 0;
    for requests in [1000, 2000, 16_000].repeat(50) {
        let found = functions(Some(&drawn(1000, 0.005)), &drawn(requests, 0.15));
        assert_eq!((&*found[0].name, &*found[0].callers[0].name), ("lock", "serve"));
        assert!((0.17..0.31).contains(&found[0].potential_gain.unwrap().0), "{:?}", found[0]);
        false_alarms += usize::from(found[1].potential_gain.is_some());
    }
    assert!(false_alarms <= 7, "{false_alarms} of 150");
}

#[test]
fn profiles_that_cannot_be_compared_give_no_gain() {
    let (few, many) = (trial(1000, &[("lock", 10)]), trial(1000, &[("lock", 1000)]));
    assert!(functions(Some(&few), &many)[0].potential_gain.is_some());
    let mut timed = few.clone();
    let Some(Reading::Value(profile)) = &mut timed.profile else { panic!() };
    profile.unit = CostUnit::Nanoseconds;
    for few in [timed, Measurement { completed: 0, ..few.clone() }, Measurement::default()] {
        assert_eq!(functions(Some(&few), &many), functions(None, &many));
    }
    assert_eq!(functions(Some(&few), &Measurement { completed: 0, ..many })[0].many.per_request, None);
    assert_eq!(functions(Some(&few), &Measurement::default()), []);
}

#[test]
fn a_name_cannot_break_a_folded_line() {
    let Some(Reading::Value(profile)) = trial(1, &[("a;b\nc ? k:copy", 2), ("a;b\nc ? k:copy", 3)]).profile else {
        panic!()
    };
    assert_eq!(profile.folded(), "web;a:b c;[server];copy_[k] 5\n");
}
