//! HAR files, including the ways in which browsers deviate from the format.

use serde_json::{Value, json};

use crate::support::{assert_refused, describe, read, utf16};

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
          "postData": {"text": "\ud83d\ude00", "params": [{"name": "ignored"}]}
        },
        "response": {"status": "200", "bodySize": 0, "content": {"size": 70, "text": "}]"}}
      }
    ]
  }
}"#;

#[test]
fn entries_become_valid_requests_in_time_order() {
    assert_eq!(read(utf16(HAR)).records, read(HAR).records);
    let read = read(format!("\u{feff}{}", HAR.replace('\n', "\r\n")));
    let expected = [
        r"2026-03-01T12:00:05.25Z browser#12 PUT other.test/a?b 200 70 [cookie: a=1; b=2] [x: 1  Injected: 2] \xf0\x9f\x98\x80",
        "2026-03-01T12:00:06.5Z browser#- POST shop.test:8080/form - - [Content-Type: application/x-www-form-urlencoded] a%20b=1%262",
    ];
    assert_eq!(read.records.iter().map(describe).collect::<Vec<_>>(), expected);
    assert_eq!((read.notes.format(), read.skipped()), ("har".into(), vec![("incomplete", 1), ("not_http", 1)]));
}

#[test]
fn a_truncated_file_gives_its_complete_entries() {
    let read = read(&HAR[..HAR.len() - 100]);
    assert_eq!((read.targets(), read.doubts()[0].as_str()), (vec!["/form"], "truncated"));
    assert_refused(r#"{"log": {"version": "1.2"}}"#, "no list of entries");
    assert_refused(r#"{"log": {"entries": []}}"#, "found no request");
}

/// The body that is read of one request; none if it is skipped as incomplete.
fn body(method: &str, length: Option<usize>, size: i64, posted: &Value) -> Option<Vec<u8>> {
    let headers: Vec<_> = length.iter().map(|it| json!({"name": "Content-Length", "value": it.to_string()})).collect();
    let entries = [
        json!({"method": "GET", "url": "http://h/"}),
        json!({"method": method, "url": "http://h/", "headers": headers, "bodySize": size, "postData": posted}),
    ];
    let entries = entries.map(|request| json!({"startedDateTime": "2026-03-01T12:00:05.1Z", "request": request}));
    let read = read(json!({"log": {"entries": entries}}).to_string());
    assert_eq!(read.skipped(), Vec::from_iter((read.records.len() == 1).then_some(("incomplete", 1))));
    read.records.get(1).map(|record| record.body().to_vec())
}

#[test]
fn a_body_is_reconstructed_to_the_length_that_was_sent() {
    let form = json!({"mimeType": "application/x-www-form-urlencoded", "params": [{"name": "a", "value": "b c&"}]});
    for (length, size, posted, expected) in [
        (Some(3), 2, json!({"text": "\u{e9}x"}), &b"\xc3\xa9x"[..]),
        (Some(2), 2, json!({"text": "\u{e9}x"}), b"\xe9x"),
        (None, 2, json!({"text": "\u{e9}x", "mimeType": "application/json"}), b"\xc3\xa9x"),
        (Some(2), 2, json!({"text": "/wA=", "encoding": "base64"}), b"\xff\0"),
        (Some(3), 47, json!({"text": "Content-Type: a/b\r\nContent-Length: 3\r\n\r\na=1"}), b"a=1"),
        (Some(8), 8, form, b"a=b+c%26"),
        (Some(1), 1, json!({"text": "-"}), b"-"),
    ] {
        assert_eq!(body("POST", length, size, &posted).as_deref(), Some(expected), "{posted}");
    }
    assert_eq!(body("GET", None, 3, &json!({"text": "a=1"})), Some(Vec::new()));
}

#[test]
fn a_body_that_the_browser_did_not_keep_whole_is_skipped() {
    let upload = "--b\r\nContent-Disposition: form-data; name=\"f\"; filename=\"a\"\r\n\r\n\r\n--b--\r\n";
    let upload = json!({"mimeType": "multipart/form-data; boundary=b", "text": upload});
    for (length, size, posted) in [
        (Some(2000), 74, &upload),
        (None, -1, &upload),
        (Some(55), 0, &Value::Null),
        (Some(9000), 3, &json!({"text": "a=1"})),
        (None, 9000, &json!({"text": "a=1"})),
        (None, -1, &json!({"text": "a\u{fffd}"})),
    ] {
        assert_eq!(body("POST", length, size, posted), None, "{length:?} {size} {posted}");
    }
}
