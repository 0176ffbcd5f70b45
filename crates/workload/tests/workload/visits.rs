//! How visitors behave: their connections, pauses, cookies and captured values.

use corewise_model::failure::FailureCause;
use corewise_model::load::Load;
use corewise_model::units::{Count, Rate};
use corewise_workload::Traffic;
use corewise_workload::source::Completion;

use crate::rig::*;

const ONE_USER: Load = Load::Users(Count(1));

const BROWSING: &str = r#"
[[visit]]
page = [{ path = "/a", embedded = ["/1", "/2", "/3"], think = "2s" }, { path = "/b", think = "1s" }]
"#;

const LOGIN: &str = r#"
[[visit]]
[[visit.page]]
path = "/login"
capture.token = { json = "sessions[0].token" }
capture.next = { header = "location" }
capture.code = { regex = 'code-(\d+)' }
[[visit.page]]
class = "inside"
path = "{{next}}"
headers = { Authorization = "Bearer {{token}} {{code}}", Cookie = "own=1" }
"#;

fn milliseconds(sent: &[Sent]) -> Vec<u128> {
    sent.iter().map(|sent| sent.request.scheduled_at.as_millis()).collect()
}

#[test]
fn embedded_files_share_the_connections_and_a_page_lasts_until_the_last() {
    let mut workload = read(BROWSING);
    let sent = drive(&workload, ONE_USER, 3.0045, |_| ok(""));
    assert_eq!(
        paths(&sent),
        ["/a", "/1", "/2", "/3", "/b", "/a", "/1", "/2", "/3"],
        "the last page is carried through"
    );
    assert_eq!(milliseconds(&sent), [0, 1, 1, 2, 2003, 3004, 3005, 3005, 3006]);
    let pages: Vec<_> = sent.iter().map(|sent| sent.effects.page.map(|page| page.scheduled_at.as_millis())).collect();
    assert_eq!(pages[..5], [None, None, None, Some(0), Some(2003)]);
    assert!(sent.iter().all(|sent| sent.effects.closed_client.is_some() == (sent.path() == "/b")));

    let Traffic::Visits(visits) = &mut workload.traffic else { panic!() };
    (visits.connections, visits.think) = (1, 0.5);
    assert_eq!(milliseconds(&drive(&workload, ONE_USER, 1.2, |_| ok(""))), [0, 1, 2, 3, 1004]);
}

#[test]
fn a_page_fails_with_any_of_its_requests() {
    for (missing, expected) in [("/a", &["/a", "/b"][..]), ("/1", &["/a", "/1", "/2", "/3", "/b"])] {
        let server = |path: &str| Response { status: if path == missing { 404 } else { 200 }, ..ok("") };
        let sent = drive(&read(BROWSING), ONE_USER, 2.5, server);
        assert_eq!(paths(&sent), expected);
        assert!(
            sent.iter().filter_map(|sent| Some(sent.effects.page?.completion)).eq([Completion::Failed, Completion::Ok])
        );
    }
}

#[test]
fn scripts_are_steady_from_the_start_whether_closed_or_partly_open() {
    let script =
        "[[visit]]\npage = [{ path = '/a', think = 4 }, { path = '/b', think = 1 }, { path = '/c', think = 5 }]";
    assert_eq!(read(script).scale().requests_per_level, 0.3);
    for load in [Load::Users(Count(10_000)), Load::Visits(Rate(1000.0))] {
        let sent = drive(&read(script), load, 20.0, |_| ok(""));
        assert_steady(&sent, 3000.0, 20, 0.1);
        let late: Vec<_> = sent.into_iter().filter(|sent| (10.0..12.0).contains(&sent.at())).collect();
        assert_near(share(&late, |sent| sent.path() == "/a"), 1.0 / 3.0, 0.1);
    }
}

#[test]
fn cookies_and_captured_values_stay_within_their_visit() {
    let mut logins = 0;
    let sent = drive(&read(LOGIN), Load::Connections(Count(2)), 0.004, |path| {
        logins += usize::from(path == "/login");
        let location = format!("https://elsewhere.test/home/{logins}?a=b c#top");
        let headers = vec![("Set-Cookie", format!("id={logins}")), ("Location", location)];
        Response { headers, ..ok(format!(r#"{{"sessions": [{{"token": "t{logins}\r\n"}}], "x": "code-{logins}"}}"#)) }
    });
    let (logins, inside): (Vec<_>, Vec<_>) = sent.iter().partition(|sent| sent.path() == "/login");
    assert!(logins.iter().all(|sent| sent.header("Cookie").is_none()));
    assert_eq!(inside.len(), 4);
    for (sent, number) in inside.iter().zip(1..) {
        assert_eq!((sent.path(), sent.header("Host")), (&*format!("/home/{number}?a=b%20c"), Some("host")));
        assert_eq!(sent.header("Authorization").unwrap(), format!("Bearer t{number}%0D%0A {number}"));
        assert_eq!(sent.header("Cookie").unwrap(), format!("own=1; id={number}"));
    }
}

#[test]
fn a_visit_ends_where_a_capture_finds_nothing() {
    let sent = drive(&read(LOGIN), ONE_CONNECTION, 0.003, |_| ok(r#"{"sessions": [{"token": "t"}], "x": "code-1"}"#));
    assert_eq!(paths(&sent), ["/login"; 3]);
    assert!(sent.iter().all(|sent| sent.fault == Some(FailureCause::Content) && sent.effects.closed_client.is_some()));
}

#[test]
fn the_probe_runs_whole_scripts_until_each_class_is_reached() {
    let scripts = [BROWSING, BROWSING, "[[visit]]\npage = [{ path = '/c' }, { path = '/d', class = 'rare' }]"].concat();
    let sent = drive(&read(&scripts), Load::OneOfEach, 1.0, |_| ok(""));
    assert_eq!(paths(&sent), ["/a", "/1", "/2", "/3", "/b", "/c", "/d"]);
}

#[test]
fn a_value_lasts_for_a_visit_unless_it_is_per_request() {
    let workload = read(
        "values = { a = { range = [1, 9], order = 'in_turn' }, b = { range = [-1, 1], order = 'in_turn', per = 'request' } }
         visit = [{ page = [{ path = '/{{a}}/{{b}}' }, { path = '/' }, { path = '/{{ a }}/{{b}}' }] }]",
    );
    assert_eq!(paths(&first(&workload, 6)), ["/1/-1", "/", "/1/0", "/2/1", "/", "/2/-1"]);
}
