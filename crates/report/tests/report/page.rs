//! The HTML report.

use corewise_model::doubts::Doubt;
use corewise_model::failure::ServerFailure;
use corewise_model::finding::FindingCode;
use corewise_model::measurement::{Measurement, TierCpuUsage};
use corewise_model::reading::Reading;
use corewise_model::results::{ErrorCode, LimitedBy};
use corewise_model::run::StoredRun;
use corewise_model::tally::Tally;
use corewise_model::trial::{TrialOutcome, TrialPurpose};

use crate::support::*;

/// The page without its style sheet, script and spans, and with slashes as a browser shows them.
fn page(run: &StoredRun) -> String {
    let page = corewise_report::html(run).unwrap().replace("&#x2f;", "/");
    let page = page.replace("<span class=\"whole\">", "").replace("</span>", "");
    let body = page.split_once("</style>").unwrap().1.split_once("<script>").unwrap().0;
    assert!(!body.contains("NaN") && !body.contains("inf%") && !body.to_lowercase().contains(">none<"), "{body}");
    body.to_owned()
}

fn figure<'a>(page: &'a str, title: &str) -> &'a str {
    page.split_once(&format!("<b>{title}</b>")).expect(title).1.split_once("</figure>").unwrap().0
}

/// The value of the last attribute `name` before `anchor`, in per cent.
fn place(figure: &str, anchor: &str, name: &str) -> f64 {
    let before = figure.split_once(anchor).expect(anchor).0;
    before.rsplit_once(&format!(" {name}=\"")).unwrap().1.split_once('%').unwrap().0.parse().unwrap()
}

#[test]
fn a_capacity_page_has_the_result_then_the_charts_then_the_configuration() {
    let page = page(&capacity_run(&["page"]));
    let mut rest = page.as_str();
    for part in [
        "The capacity is 1,800 requests/s",
        "95% confidence interval 1,770 to 1,840",
        "mean&lt;5ms breaks first",
        "corewise explain --study study.toml",
        "Doubts",
        "The server crashed",
        "Latency against load",
        "mean near the capacity",
        "Server CPU use",
        "nearest the capacity: 1,780/s (trial 13)",
        "light load: 200/s (trial 3)",
        "<h2>Trials",
        "malloc(65536) failed",
        "unexpected status 503",
        "corewise capacity --study study.toml",
        "stack = &quot;nginx&quot;",
        "1.22.1",
        "8.0 GiB",
        "worker_processes 1;",
    ] {
        rest = rest.split_once(part).expect(part).1;
    }
    assert_eq!(page.matches("<tbody>").count(), 15);
}

#[test]
fn the_overview_gives_the_bottleneck_and_the_remedy_once() {
    let finding = Some(FindingCode::SpinLock.finding("A spin lock is the limit.", "Split it."));
    for (limited_by, sentences) in [
        (LimitedBy::Server, ["A spin lock is the limit.", "Split it."]),
        (
            LimitedBy::MaxRate,
            ["The search stopped at --max-rate, so the server may do more.", "Raise --max-rate to find out."],
        ),
    ] {
        let mut found = objective("mean<5ms", None, 1700.0, None, limited_by);
        found.finding = finding.clone();
        let page = page(&StoredRun { result: Some(capacity_result(vec![found])), ..capacity_run(&["page"]) });
        let overview = page.split_once("</section>").unwrap().0;
        for said in sentences.into_iter().chain(["The capacity is at least 1,700 requests/s"]) {
            assert!(overview.contains(said) && page.matches(said).count() == 1, "{said}: {page}");
        }
    }
}

#[test]
fn a_load_opens_with_its_rate_and_names_the_next_command() {
    for (slo, parts) in [
        ("p95<1s", ["and met the SLO", "corewise capacity --study", "SLO p95&lt;1s</text>"]),
        ("mean<1us", ["and missed the SLO", "corewise explain --study", "SLO mean&lt;1us</text>"]),
    ] {
        assert_contains(&page(&load_run(500.0, slo, &["page"])), &parts);
    }
}

#[test]
fn further_deployments_add_only_the_lines_that_differ() {
    let mut run = capacity_run(&["page"]);
    let first = run.configs["nginx.conf"].clone();
    run.trials[4].spec.deployment.settings.insert("sendfile".into(), "off".into());
    run.configs.insert("trial-005.nginx.conf".into(), first.replace("sendfile on", "sendfile off"));
    run.configs.extend([("trial-006.nginx.conf".into(), first), ("trial-006.php.ini".into(), "a = 1".into())]);
    let page = page(&run);
    assert_contains(&page, &["(sendfile=off)</h4><pre>\n- sendfile on;\n+ sendfile off;\n</pre>", "a = 1"]);
    assert!(page.matches("worker_processes").count() == 1 && !page.contains("trial-006.nginx"));
}

#[test]
fn the_trials_and_configs_of_a_long_search_take_under_half_a_megabyte() {
    let mut run = capacity_run(&["page"]);
    let config = |number: usize| format!("listen {number};\n{}", "include /etc/a/long/path.conf;\n".repeat(100));
    run.trials = run.trials.iter().cycle().take(600).cloned().collect();
    for (trial, number) in run.trials.iter_mut().zip(1..) {
        trial.spec.deployment.settings.insert("workers".into(), number.to_string());
        run.configs.insert(format!("trial-{number:03}.site.conf"), config(number));
    }
    let page = page(&run);
    assert!(page.contains("+ listen 600;") && page.len() < 500_000, "{}", page.len());
}

#[test]
fn trials_lie_on_their_side_of_the_slo_and_of_the_capacity() {
    let run = capacity_run(&["page"]);
    let page = page(&run);
    let chart = figure(&page, "mean against load");
    let (line, capacity) = (place(chart, r#"><line x2="100%"/><text x="6""#, "y"), place(chart, "SLO mean", "x1"));
    assert_eq!(capacity, 60.11, "1,803.4 of 3,000");
    for (trial, number) in run.trials.iter().zip(1..).skip(4) {
        let mean = trial.measurement().unwrap().observed(None).latency().mean().unwrap();
        assert_eq!(place(chart, &format!("<title>Trial {number},"), "y") < line, mean.as_secs_f64() > 0.005);
    }
    assert_eq!(place(chart, "<title>Trial 4,", "y"), 0.0, "a crash is drawn at the top");
    assert_contains(chart, &["<g class=\"pass\"", "<g class=\"fail\"", "<g class=\"invalid\""]);

    let near = figure(&page, "mean near the capacity");
    assert!(place(near, "<title>Trial 14,", "x") - place(near, "<title>Trial 15,", "x") >= 5.0);
    assert!(!near.contains("Trial 3,"));
}

#[test]
fn the_curve_is_the_first_chart_and_meets_the_slo_at_the_capacity() {
    let page = page(&curve_run(60));
    let titles = Vec::from_iter(page.split("<figcaption><b>").skip(1).map(|rest| rest.split_once('<').unwrap().0));
    assert_eq!(titles[..3], ["mean against load", "Speed", "mean"]);
    let chart = figure(&page, titles[0]);
    let (line, capacity) = (place(chart, r#"><line x2="100%"/><text x="6""#, "y"), place(chart, "SLO mean", "x1"));
    let at_capacity = "<title>1,800 requests/s\nmean 5 ms (3.33 ms to 10 ms)";
    assert_eq!([place(chart, at_capacity, "x"), place(chart, at_capacity, "y")], [capacity, line]);
    assert_contains(chart, &["<polygon class=\"ribbon\"", "95.0,-100.0 ", "Trial 7,"]);
    assert!(["Trial 6,", "class=\"fail\""].iter().all(|absent| !chart.contains(absent)), "{chart}");
}

#[test]
fn without_a_limit_on_latency_the_curve_is_of_the_mean() {
    let mut run = curve_run(20);
    let found = &mut search_of(&mut run).objectives[0];
    (found.slo, found.curve_of) = (slo("errors<1%"), None);
    assert_contains(figure(&page(&run), "mean against load"), &["<polygon"]);
}

#[test]
fn each_warm_up_is_shaded_in_the_chart_of_speed() {
    let mut run = curve_run(20);
    search_of(&mut run).speed.as_mut().unwrap().points[57..].iter_mut().for_each(|point| point.warm = false);
    let shades = [r#""warm-up" x="0.0%" width="20.83%""#, r#""warm-up" x="95.83%" width="4.17%""#];
    assert_contains(figure(&page(&run), "Speed"), &shades);
}

#[test]
fn a_page_of_thousands_of_trials_is_small_and_lists_a_crash_among_them() {
    let mut run = curve_run(100);
    run.trials = run.trials.iter().cycle().take(3000).cloned().collect();
    for trial in &mut run.trials {
        let tiers = &mut measured(trial).tiers;
        tiers.push(TierCpuUsage { name: "php".into(), ..tiers[0].clone() });
    }
    run.trials[1550].outcome = TrialOutcome::Crashed(crash());
    search_of(&mut run).objectives[0].slo = slo("mean<5ms,p50<5ms,p95<20ms,p99<50ms");
    let page = page(&run);
    assert!(page.len() < 1_000_000, "{}", page.len());
    let parts = ["3000 trials", "1450 not listed", "<td>1551</td>", "malloc(65536)", "<td>3000</td>", "--csv"];
    assert_contains(page.split_once("<h2>Trials").unwrap().1, &parts);
    assert_contains(figure(&page, "mean against load"), &["Trial 1551,"]);
}

#[test]
fn each_latency_clause_and_each_class_has_its_chart() {
    let mut run = capacity_run(&["static", "dynamic"]);
    let bound = |slo| objective(slo, None, 1700.0, None, LimitedBy::MaxRate);
    run.result = Some(capacity_result(vec![bound("mean<9ms,dynamic:p90<1s"), bound("errors<1%")]));
    let page = page(&run);
    for title in ["mean against load", "dynamic:p90 against load", "p99 against load"] {
        assert_contains(figure(&page, title), &["at least 1,700 requests/s"]);
    }
    assert!(figure(&page, "Class dynamic").contains("SLO") && !figure(&page, "Class static").contains("SLO"));
}

#[test]
fn a_percentile_curve_stops_where_samples_run_out() {
    let page = page(&load_run(120.0, "errors<1%", &["page"]));
    let chart = figure(&page, "All requests");
    assert!(chart.contains("Time into the trial"));
    let curve = page.split_once("Latency percentiles").unwrap().1.split_once("<h2>").unwrap().0;
    assert!(curve.contains("\np99 ") && !curve.contains("\np99.5 "), "{curve}");
}

#[test]
fn a_stall_breaks_the_lines_over_time() {
    let mut run = load_run(500.0, "errors<1%", &["page"]);
    let lines = |run: &StoredRun| figure(&page(run), "All requests").matches("preserveAspectRatio").count();
    assert_eq!(lines(&run), 3);
    measured(&mut run.trials[0]).slices[20].classes[0] = Tally::COARSE;
    assert_eq!(lines(&run), 6);
}

#[test]
fn unavailable_cpu_is_explained_and_not_drawn() {
    let mut run = capacity_run(&["page"]);
    run.trials.remove(3);
    for trial in &mut run.trials {
        measured(trial).tiers[0].cpu = Reading::Unavailable("the server is on another host".into());
    }
    let page = page(&run);
    assert!(page.contains("Unavailable: the server is on another host.") && !page.contains("Server CPU use"));
}

#[test]
fn runs_without_a_result_or_without_samples_have_a_page() {
    let mut run = StoredRun { result: None, ..capacity_run(&["page"]) };
    assert_contains(&page(&run), &["unfinished", "p99 against load"]);
    while run.trials.pop().is_some() {
        assert_contains(&page(&run), &["unfinished", "To repeat this run"]);
    }
    run.result = Some(ErrorCode::StackFailed.with_message("nginx did not start").into());
    for purpose in [TrialPurpose::Given, TrialPurpose::Search] {
        run.trials = vec![trial(purpose, 100.0, 1.0, &["page"])];
        *measured(&mut run.trials[0]) = Measurement::default();
        assert_contains(&page(&run), &["without a result", "nginx did not start"]);
    }
}

#[test]
fn hostile_text_stays_text() {
    let hostile = r#"</title></pre></svg>"'><script>{{7*7}}</script><img src=//x onerror=y>"#;
    let class = hostile.replace('<', "");
    let mut run = capacity_run(&[hostile, &class]);
    let failure = ServerFailure { message: hostile.into(), output: hostile.into() };
    let mut result =
        capacity_result(vec![objective(&format!("{class}:p99<1s"), Some(2.0), 1.0, Some(3.0), LimitedBy::Server)]);
    result.doubts.push(Doubt::server_crashed(run.trials[3].spec.load, &failure));
    result.error = Some(ErrorCode::Internal.with_message(hostile));
    run.trials[3].outcome = TrialOutcome::Crashed(failure);
    run.trials[4].doubts = result.doubts.clone();
    run.result = Some(result);
    let facts = &mut run.metadata;
    for text in [&mut run.study, &mut facts.target, &mut facts.workload, &mut facts.question, &mut facts.hosts[0].name]
    {
        *text = hostile.into();
    }
    for map in [&mut run.configs, &mut facts.settings, &mut facts.programs] {
        map.insert(hostile.into(), hostile.into());
    }
    let page = corewise_report::html(&run).unwrap();
    assert!(page.matches("&lt;script&gt;{{7*7}}").count() > 15);
    assert_eq!(page.matches("<script").count(), 1, "the page's own");
    for markup in ["<img", "\"'>", "url(", "@import"] {
        assert!(!page.contains(markup), "{markup}");
    }
}
