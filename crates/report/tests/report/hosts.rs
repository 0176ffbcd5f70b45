//! Runs on several hosts.

use std::time::Duration;

use corewise_model::measurement::{EventLoopStats, TierCpuUsage};
use corewise_model::reading::Reading;
use corewise_model::run::{HostMetadata, StoredRun};
use corewise_model::trial::TrialOutcome;
use corewise_model::units::Share;
use corewise_report::{TerminalStyle, html, text};

use crate::support::*;

/// The tier is on `servers` hosts. Of the generators, with two loops each, load2 is the busiest and lags most.
fn on_several_hosts(mut run: StoredRun, servers: usize, generators: usize) -> StoredRun {
    let host = run.metadata.hosts.remove(0);
    let web =
        |number| HostMetadata { name: format!("web{number}"), generator_cpus: Default::default(), ..host.clone() };
    let load = |number| HostMetadata { name: format!("load{number}"), server_cpus: Default::default(), ..host.clone() };
    run.metadata.hosts = (1..=servers).map(web).chain((1..=generators).map(load)).collect();
    for trial in run.trials.iter_mut().filter(|trial| matches!(trial.outcome, TrialOutcome::Measured(_))) {
        let measured = measured(trial);
        let (tier, first) = (measured.tiers.remove(0), measured.generators.remove(0));
        let part = |number| TierCpuUsage {
            host: format!("web{number}"),
            cpu: Reading::Value(Share(0.3 * number as f64)),
            ..tier.clone()
        };
        measured.tiers = (1..=servers).map(part).collect();
        let each =
            |number| vec![EventLoopStats { host: format!("load{number}"), busy: Share(0.1), ..first.clone() }; 2];
        measured.generators = (1..=generators).flat_map(each).collect();
        let weak = &mut measured.generators[2];
        (0..weak.lag.count()).for_each(|_| weak.lag.record(Duration::from_millis(7)));
        weak.busy = Share(0.85);
    }
    run
}

fn terminal(run: &StoredRun) -> String {
    text(&load_result(&run.trials[0], "p99<1s"), TerminalStyle { colour: false, width: 100 })
}

#[test]
fn one_host_is_not_listed_as_a_generator() {
    let run = load_run(500.0, "p99<1s", &["page"]);
    assert!(!terminal(&run).contains("web1") && !html(&run).unwrap().contains("generator hosts"));
}

#[test]
fn each_generator_host_has_its_lag_and_cpu_and_the_weak_one_comes_first() {
    let run = on_several_hosts(load_run(500.0, "p99<1s", &["page"]), 1, 3);
    let text = terminal(&run);
    let rows = text.split_once("The load came from 3 hosts").expect(&text).1.lines().skip(3);
    let rows: Vec<Vec<_>> =
        rows.map(|row| row.split("  ").map(str::trim).filter(|it| !it.is_empty()).collect()).collect();
    assert_eq!([rows[0][0], rows[0][1], rows[0][3]], ["load2", "85%", "7 ms"], "{text}");
    assert_eq!([&rows[1][..2], &rows[2][..2]], [["load1", "10%"], ["load3", "10%"]]);

    let page = html(&run).unwrap();
    assert_contains(&page, &["The 3 generator hosts", "load2</th><td>85%", "Host web1", "load1, load2, load3"]);
    assert_eq!([page.matches("<dt>Server CPUs").count(), page.matches("<dt>Generator CPUs").count()], [1, 1]);
}

#[test]
fn sixty_four_generators_take_few_lines_in_a_terminal_and_a_row_each_on_the_page() {
    let run = on_several_hosts(load_run(100.0, "p99<1s", &["page"]), 1, 64);
    let (text, page) = (terminal(&run), html(&run).unwrap());
    assert!(text.lines().count() < 30 && text.contains("The busiest of all was load2, at 85%."), "{text}");
    assert!((1..=64).all(|number| page.contains(&format!(">load{number}</th>"))));
    assert_eq!(page.matches("<dt>Kernel").count(), 2);
}

#[test]
fn a_tier_on_two_hosts_has_a_line_for_each() {
    let page = html(&on_several_hosts(capacity_run(&["page"]), 2, 2)).unwrap();
    assert_contains(&page, &["<b>nginx (on 2 hosts)</b>", "nginx on web1: 30%", "nginx on web2: 60%"]);
}
