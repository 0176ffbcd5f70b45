//! Visits that are drawn from a recording, against a server that falls ever further behind.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use corewise_model::load::Load;
use corewise_model::units::{Rate, Span};
use corewise_workload::recording::{Import, Methods, RecordingSelection, ReplayOptions};
use corewise_workload::schedule::LoadShare;
use corewise_workload::source::{Completion, Source};
use corewise_workload::{Traffic, Workload};
use serde_json::json;

use crate::rig::ORIGIN;

const REQUESTS: usize = 10_000;

/// Visits ask for `/0` to `/9`, and one response comes for every two requests. Gives those that were sent, and how
/// many connections were closed.
fn overload(sets_cookie: bool) -> (Vec<String>, usize) {
    let line = |n| format!("h{} - - [01/Mar/2026:00:00:00 +0000] \"GET /{} HTTP/1.1\" 200 2\n", n / 10, n % 10);
    let log = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&log, (0..200).map(line).collect::<String>()).unwrap();
    let import =
        Import::new(&RecordingSelection { files: vec![log.path().into()], ..RecordingSelection::default() }).unwrap();
    let sending = ReplayOptions { in_order: false, methods: Methods::All, replaced: Vec::new(), to_stand_in: false };
    let laid_out = import.write_playlist(&sending).unwrap();
    let workload = Workload::new(Traffic::Recorded(laid_out.playlist.clone().into()), Span::default());
    let load = Load::Rate(Rate(1000.0));
    let mut source = workload
        .source_factory(ORIGIN, &Default::default(), Default::default(), &crate::rig::spec(load))
        .unwrap()
        .source(load, LoadShare::WHOLE, 7)
        .unwrap();

    let (mut sent, mut closed, mut queue, mut busy) = (Vec::new(), 0, VecDeque::new(), BTreeSet::new());
    while sent.len() < REQUESTS {
        let request = source.take(Duration::ZERO, Duration::MAX).unwrap();
        assert!(busy.insert(request.client), "two requests are in flight on one connection");
        sent.push(String::from_utf8_lossy(&source.encoded(&request).bytes).into_owned());
        queue.push_back(request);
        if let Some(request) = queue.pop_front_if(|_| sent.len() % 2 == 0) {
            if sets_cookie {
                source.header(&request, "Set-Cookie", b"session=1");
            }
            source.check(&request, 200).unwrap();
            busy.remove(&request.client);
            closed += usize::from(source.ended(&request, Duration::ZERO, Completion::Ok).closed_client.is_some());
        }
    }
    (sent, closed)
}

#[test]
fn a_growing_queue_keeps_the_mix_and_closes_one_connection_a_visit() {
    let (sent, closed) = overload(false);
    let asking_for = |sent: &[String], page| sent.iter().filter(|it| it.starts_with(&format!("GET /{page} "))).count();
    for page in 0..10 {
        let count = asking_for(&sent, page);
        assert!(count.abs_diff(REQUESTS / 10) <= REQUESTS / 100, "{count} for /{page}");
    }
    assert_eq!(closed, asking_for(&sent[..REQUESTS / 2], 9));
}

#[test]
fn a_visit_waits_for_the_cookies_that_the_target_sets() {
    for request in overload(true).0 {
        assert_eq!(request.contains("Cookie: session=1"), !request.starts_with("GET /0 "), "{request}");
    }
}

/// A URL, the status of its response, and the request's headers.
type Fetch<'a> = (&'a str, u16, &'a [(&'a str, &'a str)]);

/// The paths that are sent of a HAR file with these requests, and what its doubt about other sites says.
fn sent_of_har(requests: &[Fetch], host: Option<&str>) -> (Vec<String>, String) {
    let entry = |(&(url, status, headers), number): (&Fetch, u32)| {
        let headers: Vec<_> = headers.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
        json!({
            "startedDateTime": format!("2026-03-01T00:00:00.{number}Z"),
            "request": {"method": "GET", "url": url, "headers": headers},
            "response": {"status": status},
        })
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    let entries: Vec<_> = requests.iter().zip(0..).map(entry).collect();
    std::fs::write(&file, json!({"log": {"entries": entries}}).to_string()).unwrap();
    let selection = RecordingSelection {
        files: vec![file.path().into()],
        host: host.map(Into::into),
        ..RecordingSelection::default()
    };
    let sending = ReplayOptions { in_order: true, methods: Methods::Safe, replaced: Vec::new(), to_stand_in: false };
    let laid_out = Import::new(&selection).unwrap().write_playlist(&sending).unwrap();
    let (workload, load) =
        (Workload::new(Traffic::Recorded(laid_out.playlist.clone().into()), Span::default()), Load::Speed(1.0));
    let mut source = workload
        .source_factory(ORIGIN, &Default::default(), Default::default(), &crate::rig::spec(load))
        .unwrap()
        .source(load, LoadShare::WHOLE, 7)
        .unwrap();
    let mut paths = Vec::new();
    while source.next_time(Duration::MAX).is_some() {
        let Some(request) = source.take(Duration::ZERO, Duration::MAX) else { continue };
        paths.extend(String::from_utf8_lossy(&source.encoded(&request).bytes).split(' ').nth(1).map(str::to_owned));
    }
    assert_eq!(laid_out.playlist.recorded.skipped.values().sum::<u64>() as usize, requests.len() - paths.len());
    let about_other_sites = laid_out.playlist.doubts.iter().filter(|doubt| doubt.code.as_str() == "other_sites");
    (paths, about_other_sites.map(|doubt| doubt.message.clone()).collect())
}

#[test]
fn of_a_har_file_only_the_site_s_own_reads_are_sent() {
    let from_page = ("Referer", "https://app.shop.test/page");
    let requests: [Fetch; 7] = [
        ("https://login.test/form", 200, &[("Sec-Fetch-Dest", "document")]),
        ("https://app.shop.test/page", 200, &[("Sec-Fetch-Dest", "document"), ("Referer", "https://login.test/")]),
        ("https://api.shop.test/api", 200, &[from_page, ("Sec-Fetch-Site", "same-site")]),
        ("https://img.app.shop.test/a.png", 200, &[from_page]),
        ("https://pay.test/me", 200, &[from_page, ("Authorization", "Bearer t"), ("X-Forwarded-For", "192.0.2.1")]),
        ("https://notapp.shop.test/alike", 200, &[]),
        ("https://app.shop.test/delete", 200, &[("X-HTTP-Method-Override", "delete")]),
    ];
    let (paths, doubts) = sent_of_har(&requests, Some("127.0.0.1:8080"));
    assert_eq!(paths, ["/page", "/api", "/a.png"]);
    assert!(doubts.contains("than app.shop.test (3): login.test, pay.test, notapp.shop.test."), "{doubts}");
    assert_eq!(sent_of_har(&requests, Some("PAY.test:8080")).0, ["/me"]);
    let bare: [Fetch; 4] = [
        ("http://short.test/r", 302, &[]),
        ("http://www.shop.test/", 200, &[]),
        ("http://other.test/1", 200, &[]),
        ("http://other.test/2", 200, &[]),
    ];
    assert_eq!(sent_of_har(&bare, None).0, ["/"]);
}
