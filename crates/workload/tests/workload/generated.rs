//! The generated workloads against their stated shapes.

use std::collections::BTreeMap;
use std::fs;

use corewise_model::failure::FailureCause;
use corewise_model::load::{Load, LoadUnit};
use corewise_model::units::{Count, Rate, Span};
use corewise_workload::browsing::Browsing;
use corewise_workload::site::{Site, SiteKind};
use corewise_workload::{Traffic, Visits, Workload};
use tempfile::TempDir;

use crate::rig::*;

const STATIC: Site = Site { kind: SiteKind::Static, scale: 0.5, seed: 1 };
const SUPPORT: Site = Site { kind: SiteKind::Support, scale: 0.1, seed: 1 };

fn files() -> Workload {
    Workload::new(Traffic::Visits(Visits::new(Browsing::Static(STATIC), false)), Span::default())
}

fn support(replaced: f64) -> Workload {
    Workload::new(Traffic::Visits(Visits::new(Browsing::Support { site: SUPPORT, replaced }, true)), Span::default())
}

fn written(site: Site) -> TempDir {
    let folder = TempDir::new().unwrap();
    site.write(folder.path(), &false.into()).unwrap();
    folder
}

/// The id and the length that a path asks to have rendered.
fn rendered(path: &str) -> Option<(&str, usize)> {
    let (id, bytes) = path.strip_prefix("/page.php?id=")?.split_once("&bytes=")?;
    Some((id, bytes.parse().unwrap()))
}

fn render(path: &str) -> Response {
    let Some((id, bytes)) = rendered(path) else { return ok("") };
    let end = format!("<!-- page {id} -->");
    ok(["<!doctype html>", &" ".repeat(bytes - 15 - end.len()), &end].concat())
}

fn size(site: &TempDir, path: &str) -> usize {
    rendered(path)
        .map_or_else(|| fs::metadata(site.path().join(&path[1..])).unwrap().len() as usize, |(_, bytes)| bytes)
}

#[test]
fn static_has_its_size_classes_and_its_zipf_slope() {
    let (site, sent) = (written(STATIC), drive(&files(), Load::Visits(Rate(2000.0)), 10.0, |_| ok("")));
    let (mut by_size, mut by_folder) = (BTreeMap::<_, f64>::new(), BTreeMap::<u32, f64>::new());
    for request in &sent {
        *by_size.entry(size(&site, request.path())).or_default() += 1.0 / sent.len() as f64;
        *by_folder.entry(request.path().split('/').nth(2).unwrap().parse().unwrap()).or_default() += 1.0;
    }
    let sizes =
        [0.1, 1.0, 10.0, 100.0].map(|unit| (1..=9).map(move |times| (unit * 1024.0 * f64::from(times)).round()));
    assert!(by_size.keys().map(|&size| size as f64).eq(sizes.into_iter().flatten()));
    let shares: Vec<_> = by_size.into_values().collect();
    for (class, expected) in shares.chunks(9).zip([0.35, 0.5, 0.14, 0.01]) {
        assert_near(class.iter().sum(), expected, 0.06);
    }

    assert_eq!(by_folder.len(), 10);
    let mean = |of: &dyn Fn(f64, f64) -> f64| {
        by_folder.iter().map(|(&x, y)| of(f64::from(x).ln(), y.ln())).sum::<f64>() / 10.0
    };
    let (x, y) = (mean(&|x, _| x), mean(&|_, y| y));
    assert_near(mean(&|a, b| (a - x) * (b - y)) / mean(&|a, _| (a - x).powi(2)), -1.0, 0.02);
}

#[test]
fn static_visits_arrive_steadily_and_keep_their_pauses() {
    let (scale, sent) = (files().scale(), drive(&files(), Load::Visits(Rate(2000.0)), 10.0, |_| ok("")));
    assert_eq!((scale.unit, scale.requests_per_level), (LoadUnit::VisitsPerSecond, 7.5));
    // The embedded files of pages from before the trial are missing from its first second.
    assert_steady(&sent, 15_000.0, 1, 0.25);
    assert_near(share(&sent, |sent| (1.0..10.0).contains(&sent.at())) * sent.len() as f64, 9.0 * 15_000.0, 0.03);

    let visitor: Vec<_> = sent.iter().filter(|sent| sent.request.client < 100).collect();
    let mut gaps = std::collections::BTreeSet::new();
    for client in 0..100 {
        let own: Vec<_> = visitor.iter().filter(|sent| sent.request.client == client).collect();
        let within_visit = own.windows(2).filter(|pair| pair[0].effects.closed_client.is_none());
        gaps.extend(within_visit.map(|pair| ((pair[1].at() - pair[0].at()) * 1e3).round() as u32));
    }
    assert_eq!(Vec::from_iter(gaps), [0, 1, 344, 3001]);
}

#[test]
fn support_has_its_shares_and_is_steady_from_the_start() {
    let (site, scale) = (written(SUPPORT), support(0.0).scale());
    assert_eq!((scale.unit, scale.think_cycle), (LoadUnit::Users, Span::from_millis(6500)));
    assert_near(scale.requests_per_level, 3.0, 0.05);

    let sent = drive(&support(0.0), Load::Users(Count(10_000)), 7.0, render);
    assert!(sent.iter().all(|sent| sent.fault.is_none()));
    assert_steady(&sent, 10_000.0 * scale.requests_per_level, 7, 0.08);
    let of = |class| share(&sent, |sent| sent.class == class);
    assert_near(of("dynamic"), 0.05, 0.02);
    assert_near(of("static") / of("dynamic"), 19.0, 0.02);
    assert_near(of("download") / of("dynamic"), 0.05, 0.15);
    assert_eq!(share(&sent, |sent| sent.effects.page.is_some()), of("dynamic"));
    assert_eq!(share(&sent, |sent| sent.request.per_mb_class.is_some()), of("download"));
    for (class, sizes) in [("dynamic", 10_000..=100_000), ("download", 100_000..=3_000_000)] {
        assert!(sent.iter().filter(|sent| sent.class == class).all(|sent| sizes.contains(&size(&site, sent.path()))));
    }
}

#[test]
fn replacing_pages_changes_the_mix_and_keeps_the_bytes() {
    let site = written(SUPPORT);
    let run = |replaced| drive(&support(replaced), Load::Users(Count(1000)), 13.0, render);
    let sizes = |sent: &[Sent]| sent.iter().map(|sent| size(&site, sent.path())).collect::<Vec<_>>();
    let (original, dynamic) = (run(0.0), |sent: &[Sent]| share(sent, |sent| sent.class == "dynamic"));
    for replaced in [0.2, 0.6, 1.0] {
        let sent = run(replaced);
        assert!(sizes(&sent) == sizes(&original));
        assert_near(1.0 - dynamic(&sent) / dynamic(&original), replaced, 0.1);
    }
    let classes = |replaced| support(replaced).classes().into_iter().map(|class| class.name).collect::<Vec<_>>();
    assert_eq!(classes(0.5), ["dynamic", "static", "download", "page", "download/MB"]);
    assert_eq!(classes(1.0), classes(0.5)[1..]);
}

#[test]
fn the_probe_takes_only_the_right_content() {
    let (site, other) = (written(SUPPORT), written(Site { seed: 2, ..SUPPORT }));
    let file =
        |site: &TempDir, path: &str| ok(fs::read(site.path().join(path[1..].split('?').next().unwrap())).unwrap());
    let right = |path: &str| if rendered(path).is_some() { render(path) } else { file(&site, path) };
    let failing = |server: &dyn Fn(&str) -> Response| {
        let sent = drive(&support(0.0), Load::OneOfEach, 60.0, server);
        assert!(sent.iter().map(|sent| &sent.class).eq(["dynamic", "static", "download"]));
        sent.iter().map(|sent| sent.fault == Some(FailureCause::Content)).collect::<Vec<_>>()
    };
    assert_eq!(failing(&right), [false; 3]);
    assert_eq!(failing(&|path| file(&site, path)), [true, false, false], "PHP source");
    assert_eq!(failing(&|path| file(&other, path)), [true; 3], "another site");
    assert_eq!(failing(&|_| ok("<!doctype html>Sorry")), [true; 3], "an error page");
    assert_eq!(
        failing(&|path| ok(right(path).content.into_iter().rev().collect::<Vec<_>>())),
        [true; 3],
        "same length"
    );
}
