//! Visitors from one trial to the next, while the load changes.

use std::collections::BTreeSet;

use corewise_model::load::Load;
use corewise_model::units::{Count, Rate};
use corewise_workload::Workload;

use crate::rig::*;

/// A login, and then so many pages that no visit ends soon.
fn session() -> Workload {
    let page = r#"{ path = "/in?t={{token}}", think = "1s" },"#;
    let login = r#"{ path = "/login", think = "1s", capture.token = { regex = '(\d+)' } }"#;
    read(&format!("[[visit]]\npage = [{login}, {}]", page.repeat(50)))
}

/// Gives each login a new number, as its cookie and its token.
fn server() -> impl FnMut(&str) -> Response {
    let mut logins = 0;
    move |path| {
        logins += usize::from(path == "/login");
        let headers = Vec::from_iter((path == "/login").then(|| ("set-cookie", format!("t={logins}"))));
        Response { headers, ..ok(logins.to_string()) }
    }
}

fn users(count: u32) -> Load {
    Load::Users(Count(count))
}

fn logins(sent: &[Sent]) -> usize {
    sent.iter().filter(|sent| sent.path() == "/login").count()
}

#[test]
fn parked_visitors_are_taken_back_with_their_cookies_and_captured_values() {
    let three = Load::Connections(Count(3));
    let trials =
        [(three, 0.003), (users(1), 2.0), (users(2), 2.0), (three, 0.003), (Load::Connections(Count(5)), 0.003)];
    let all = drive_each(&session(), trials, server());
    assert_eq!(all.each_ref().map(|sent| logins(sent)), [3, 0, 0, 0, 2]);
    let cookies = |sent: &Vec<Sent>| BTreeSet::from_iter(sent.iter().filter_map(|sent| sent.header("Cookie"))).len();
    assert_eq!(all.each_ref().map(cookies), [3, 1, 2, 3, 5]);
    let mut inside = all.iter().flatten().filter(|sent| sent.path() != "/login");
    assert!(inside.all(|sent| sent.path().strip_prefix("/in?") == sent.header("Cookie")));
}

#[test]
fn users_are_staggered_after_a_closed_loop_and_when_they_are_added() {
    let trials =
        [(Load::Connections(Count(2000)), 0.002), (users(2000), 0.25), (users(4000), 0.25), (users(1000), 0.25)];
    let [_, rest @ ..] = drive_each(&session(), trials, server());
    for (sent, count) in rest.iter().zip([2000.0, 4000.0, 1000.0]) {
        assert_near(sent.len() as f64, count / 4.0, 0.15);
        assert_near(share(sent, |sent| sent.at() < 0.125), 0.5, 0.2);
    }
}

#[test]
fn think_times_run_on_from_one_trial_to_the_next() {
    let all = drive_each(&session(), [(users(1), 0.4); 6], server());
    let times = all.map(|sent| sent.first().map(|sent| sent.request.scheduled_at.as_millis()));
    assert_eq!(times, [Some(0), None, Some(201), None, None, Some(2)]);
}

#[test]
fn an_open_load_has_its_steady_rate_at_once_after_any_other() {
    let workload = read(r#"visit = [{ page = [{ path = "/a", think = "2s" }, { path = "/b", think = "9s" }] }]"#);
    let visits = |rate| Load::Visits(Rate(rate));
    let trials =
        [(Load::Connections(Count(50)), 0.01), (visits(2000.0), 1.0), (visits(500.0), 1.0), (visits(3000.0), 1.0)];
    let [_, rest @ ..] = drive_each(&workload, trials, |_| ok(""));
    for (sent, rate) in rest.iter().zip([2000.0, 500.0, 3000.0]) {
        assert_near(sent.len() as f64, 2.0 * rate, 0.1);
    }
}
