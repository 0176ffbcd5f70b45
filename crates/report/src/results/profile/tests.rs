//! The flame graph as its template draws it, and the table of counters.

use corewise_model::counters::{CounterMetrics, CounterRatios};
use corewise_model::measurement::Measurement;
use corewise_model::profile::{CallChain, CodeLayer, CostUnit, CpuProfile, Runtime, SourcePlace, StackFrame};
use corewise_model::reading::Reading;
use corewise_model::units::Span;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior, context};

use super::{counters, flame};

fn trial(completed: u64, paths: &[(&str, u64)]) -> Measurement {
    let mut frames = Vec::new();
    let mut place = |name: &str| {
        frames.push(StackFrame {
            source: None,
            function: Some(name.to_owned()),
            module: "app".to_owned(),
            layer: CodeLayer::Application,
        });
        frames.len() as u32 - 1
    };
    let chains = paths.iter().map(|(path, samples)| CallChain(*samples, path.split(';').map(&mut place).collect()));
    let (duration, chains) = (Span::from_secs(10.0), [("web".to_owned(), chains.collect())].into());
    let profile = CpuProfile {
        unit: CostUnit::Nanoseconds,
        period: 1e7,
        duration,
        with_kernel: true,
        frames,
        chains,
        forks: [].into(),
    };
    Measurement { duration, completed, profile: Some(Reading::Value(profile)), ..Measurement::default() }
}

fn rendered(few: Option<&Measurement>, many: &Measurement) -> String {
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    templates.add_template("flame.html", include_str!("../../../templates/flame.html")).unwrap();
    let page = "{% with data = section.figures[0].data %}{% include 'flame.html' %}{% endwith %}";
    templates.render_str(page, context! { section => Serde(flame(few, many).unwrap()) }).unwrap()
}

#[test]
fn a_box_is_as_wide_as_its_share_and_coloured_by_its_cost_per_request() {
    let few = trial(1000, &[("main;lock", 10), ("main;parse", 400), ("main;send", 290), ("main;gone", 300)]);
    let many = trial(2000, &[("main;lock", 1200), ("main;parse", 200), ("main;send", 600)]);
    let page = rendered(Some(&few), &many);
    for part in [
        r#"class="application" x="0.0%" y="17" width="100.0%" height="17"><title>main"#,
        r#"class="application doubled" data-mark="▲▲ " x="0.0%" y="34" width="60.0%" height="17"><title>lock"#,
        "60% of the samples, 100 µs → 6 ms per request",
        r#"class="application cheaper" data-mark="▼ " x="60.0%" y="34" width="10.0%" height="17"><title>parse"#,
        "2.9 ms → 3 ms per request (within sampling noise)",
    ] {
        assert!(page.contains(part), "no {part} in {page}");
    }
    assert!(rendered(None, &many).contains(r#"class="application" x="70.0%""#));
    assert!(flame(Some(&few), &Measurement::default()).is_none());
}

#[test]
fn names_are_escaped_and_the_graph_stays_small() {
    let deep = |path| (0..150).map(|depth| format!("{path}-{depth}{};", "x".repeat(300))).collect::<String>();
    let paths: Vec<_> = (0..100).map(|path| deep(path) + "leaf").collect();
    let hostile = ("</title><script>alert(1)</script>", 50);
    let page = rendered(
        None,
        &trial(1, &Vec::from_iter(paths.iter().map(|path| (&**path, 1)).chain([hostile, (&paths[0], 9)]))),
    );
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
    assert!(page.len() < 500_000 && page.contains(">leaf\n"), "{}", page.len());
}

#[test]
fn the_users_code_stands_out_with_its_file_and_the_end_of_its_name() {
    let own = format!("{}render_rows", "shop.".repeat(40));
    let mut measured = trial(1, &[(&format!("first;a;b;c;last;{own};interpreter"), 100)]);
    let Some(Reading::Value(profile)) = &mut measured.profile else { unreachable!() };
    let place = SourcePlace { runtime: Runtime::Python, file: Some("views.py".to_owned()), line: Some(88) };
    profile.frames[..6].iter_mut().for_each(|frame| frame.source = Some(place.clone()));
    profile.frames[..5].iter_mut().for_each(|frame| frame.layer = CodeLayer::Library);
    // Equal costs leave the colours to the layers.
    let page = rendered(Some(&measured), &measured);
    let classes = page.split("<g>\n<svg class=\"").skip(1).map(|row| row.split('"').next().unwrap());
    assert_eq!(Vec::from_iter(classes), ["plain", "library", "plain", "library", "application", "library"]);
    assert!(page.contains("shop.render_rows\nviews.py:88\n") && page.contains("shop.render_rows</text>"), "{page}");
}

#[test]
fn counters_are_shown_side_by_side_and_never_as_zero_when_unknown() {
    let side = |per_cycle| {
        let all = CounterRatios { instructions_per_cycle: Some(per_cycle), ..CounterRatios::default() };
        let unavailable = ["node-loads", "r01"].map(|event| (event.to_owned(), "no such event".to_owned())).into();
        Reading::Value(CounterMetrics {
            tiers: [("php".to_owned(), all.clone())].into(),
            all,
            unavailable,
            ..CounterMetrics::default()
        })
    };
    let summary = counters(Some(&side(0.38)), &side(0.3));
    assert_eq!(
        summary.table,
        [["", "all", "kernel", "php"], ["Instructions per cycle", "0.38 → 0.3", "unknown", "0.38 → 0.3"]]
    );
    assert_eq!(summary.facts, [("Unavailable".to_owned(), "node-loads, r01: no such event".to_owned())]);
    let none = counters(None, &Reading::Unavailable("this host has none".to_owned()));
    assert!(none.table.is_empty() && none.explanation[0].contains("this host has none"));
}
