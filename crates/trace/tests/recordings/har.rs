//! HAR files, with the liberties that browsers take.

use crate::rig::{assert_refused, read, told};

const HAR: &str = r#"{
  "log": {
    "version": "1.2",
    "pages": [{"title": "\"entries\": [", "entries": 1}],
    "entries": [
      {
        "startedDateTime": "2026-03-01T13:00:06.5+01:00",
        "request": {
          "method": "POST", "url": "http://ann:secret@shop.test:8080/form#top",
          "postData": {"mimeType": "application/x-www-form-urlencoded", "params": [{"name": "a b", "value": "1&2"}]}
        },
        "response": {"status": 0, "bodySize": -1}
      },
      {"startedDateTime": "2026-03-01T12:00:06Z", "request": {"method": "GET", "url": "data:image/png;base64,AA"}},
      {"startedDateTime": "2026-03-01T12:00:06Z", "request": {"method": "PUT", "url": "http://h/", "bodySize": 9}},
      {
        "startedDateTime": "2026-03-01T12:00:05.250Z",
        "connection": "12",
        "request": {
          "method": "PUT", "url": "https://other.test/a?b",
          "headers": [
            {"name": ":authority", "value": "other.test"},
            {"name": "content-length", "value": "999"},
            {"name": "cookie", "value": "a=1"},
            {"name": "x", "value": "1\r\nInjected: 2"},
            {"name": "cookie", "value": "b=2"}
          ],
          "postData": {"text": "\ud83d\ude00\ud83d", "params": [{"name": "ignored"}]}
        },
        "response": {"status": "200", "bodySize": 0, "content": {"size": 70, "text": "}]"}}
      }
    ]
  }
}"#;

#[test]
fn entries_become_valid_requests_in_time_order() {
    let read = read(format!("\u{feff}{}", HAR.replace('\n', "\r\n")));
    let expected = [
        r"2026-03-01T12:00:05.25Z browser#12 PUT other.test/a?b 200 70 [cookie: a=1; b=2] [x: 1  Injected: 2] \xf0\x9f\x98\x80\xef\xbf\xbd",
        "2026-03-01T12:00:06.5Z browser#- POST shop.test:8080/form - - [Content-Type: application/x-www-form-urlencoded] a%20b=1%262",
    ];
    assert_eq!(read.records.iter().map(told).collect::<Vec<_>>(), expected);
    assert_eq!((read.notes.format(), read.skipped()), ("har".into(), vec![("incomplete", 1), ("not_http", 1)]));
}

#[test]
fn a_cut_file_gives_its_whole_entries() {
    let read = read(&HAR[..HAR.len() - 100]);
    assert_eq!((read.targets(), read.doubts()[0].as_str()), (vec!["/form"], "truncated"));
    assert_refused(r#"{"log": {"version": "1.2"}}"#, "no list of entries");
    assert_refused(r#"{"log": {"entries": []}}"#, "found no request");
}
