//! Access logs with real-world noise, custom formats and limits.

use corewise_http::request::{Request, header_buffer};
use corewise_trace::{LogFormat, ReadOptions, Record, RecordParts, is_recording, request_type};
use proptest::prelude::*;

use crate::layouts::LAYOUTS;
use crate::support::{assert_refused, describe, gzip, line, read, seeded, try_read, utf16};

#[test]
fn noise_encoding_and_compression_do_not_change_the_records() {
    for (_, log, _) in LAYOUTS {
        let noise =
            b"2026/03/01 12:00:00 [notice] 1#1: start \xff\xfe worker\r\n{\"ts\":1772366400,\"path\":\"/data\"}\r\n";
        let lines = log.replace('\n', "\r\n\r\n");
        assert_eq!(read(gzip(utf16(&lines))).records, read(log).records, "{log}");
        let messy = [b"\xef\xbb\xbf\r\n", &noise[..], b"\0\0\0", lines.as_bytes(), b" \r\n\r\n", noise].concat();
        for compressed in [gzip(&messy), zstd::encode_all(&messy[..], 1).unwrap(), messy] {
            let found = read(compressed);
            assert_eq!((found.skipped(), found.records), (vec![("not_a_request", 4)], read(log).records), "{log}");
        }
    }
}

#[test]
fn bytes_that_are_not_utf8_are_kept() {
    let combined = b"h - - [01/Mar/2026:12:00:05 +0000] \"GET /\xe9 HTTP/1.1\" 200 1 \"-\" \"\xe9\"";
    let json = b"{\"time\":1772366405,\"ip\":\"h\",\"uri\":\"/\xe9\",\"status\":200,\"size\":1,\"ua\":\"\xe9\"}";
    for log in [&combined[..], json] {
        assert_eq!(describe(&read(log).records[0]), r"2026-03-01T12:00:05Z h#- GET /%E9 200 1 [User-Agent: \xe9]");
    }
}

#[test]
fn a_format_string_of_nginx_or_apache_reads_its_lines() {
    for (format, log, expected) in [
        (
            r#"log_format main '$time_local $http_x_forwarded_for $upstream_response_time ' '"$request" $status ${body_bytes_sent}B';"#,
            r#"01/Mar/2026:13:00:05 +0100 10.0.0.1, 10.0.0.2 0.1, 0.2 "GET /a\x22 HTTP/1.1" 200 5B"#,
            r#"2026-03-01T12:00:05Z 10.0.0.1#- GET /a" 200 5 [X-Forwarded-For: 10.0.0.1, 10.0.0.2]"#,
        ),
        (
            r"$msec\t$connection\t$request_method\t$scheme://$host$uri$is_args$args\t$status",
            "1772366405.250\t9\tHEAD\thttps://h/a?b\t200",
            "2026-03-01T12:00:05.25Z #9 HEAD h/a?b 200 -",
        ),
        (
            r#"LogFormat "%v %h %t %D \"%r\" %>s %b \"%{Cookie}i\"" mine"#,
            r#"h 10.0.0.1 [01/Mar/2026:12:00:05 +0000] 77 "GET / HTTP/1.1" 304 - "a=\"1\"""#,
            r#"2026-03-01T12:00:05Z 10.0.0.1#- GET h/ 304 0 [Cookie: a=\"1\"]"#,
        ),
        (
            "%{%d.%m.%Y %T}t.%{msec_frac}t %a %m %U%q 100%% %s",
            "01.03.2026 12:00:05.040 10.0.0.1 GET /a?b 100% 200",
            "2026-03-01T12:00:05.04Z 10.0.0.1#- GET /a?b 200 -",
        ),
        (
            "%{%d/%b/%Y %T}t.%{msec_frac}t %{%z}t %a:%{remote}p %m %U %s",
            "01/Mar/2026 13:00:05.040 +0100 2001:db8::1:4430 GET /a 200",
            "2026-03-01T12:00:05.04Z 2001:db8::1#4430 GET /a 200 -",
        ),
        (
            "%{%F}t %h:%{remote}p %{%T}t %m %U %s",
            "2026-03-01 client.example:4430 12:00:05 GET /a 200",
            "2026-03-01T12:00:05Z client.example#4430 GET /a 200 -",
        ),
    ] {
        let options = ReadOptions { log_format: Some(format.parse().unwrap()), ..ReadOptions::default() };
        let read = try_read(format!("starting\n{log}\n"), &options).unwrap();
        assert_eq!((describe(&read.records[0]).as_str(), read.skipped()), (expected, vec![("not_a_request", 1)]));
    }
}

#[test]
fn a_format_string_that_cannot_work_says_why() {
    for (format, cause) in [
        (" - [] \"\"", "single quotes"),
        ("$remote_addr $request", "no time"),
        ("%t %h", "no request"),
        ("$msec $request $status$body_bytes_sent", "nothing between them"),
        ("%t %r %", "no letter"),
    ] {
        let message = format.parse::<LogFormat>().unwrap_err().0;
        assert!(message.contains(cause), "{format}: {message}");
    }
}

#[test]
fn what_is_skipped_is_counted_by_reason_with_an_example() {
    let with = |request: &str| line(1, "/").replace("GET / HTTP/1.1", request);
    let error = r#"{"ts":1772366405,"logger":"http.log.error","request":{"method":"GET","uri":"/"},"status":502}"#;
    let requests = ["GET / HTTP/1.1", "-", r"\x16\x03\x01", "PRI * HTTP/2.0", "CONNECT h:443 HTTP/1.1"].map(with);
    let long = line(1, &"/a".repeat(40_000));
    let read = read(format!("{}{long}{error}\n{{\"method\":\"GET\",\"uri\":\"/\"}}", requests.concat()));
    let counts = [("not_a_request", 1), ("bad_request", 3), ("bad_time", 1), ("tunnel", 1), ("head_too_large", 1)];
    assert_eq!(
        (read.targets(), read.skipped(), read.doubts()),
        (vec!["/"], counts.into(), vec!["much_skipped".into()])
    );
    assert_eq!(read.notes.skipped().nth(1).unwrap().2, format!("test:2: {}", with("-").trim_end()));
}

#[test]
fn a_truncated_compressed_log_gives_its_complete_lines_and_a_doubt() {
    let log: String = (0..20_000).map(|second| line(second, "/")).collect();
    for compressed in [gzip(&log), zstd::encode_all(log.as_bytes(), 1).unwrap()] {
        let read = read(&compressed[..compressed.len() / 2]);
        assert!((5000..15_000).contains(&read.records.len()), "{}", read.records.len());
        assert_eq!((read.skipped(), read.doubts()), (vec![], vec!["truncated".into()]));
    }
}

#[test]
fn input_that_is_not_a_log_or_over_a_limit_is_refused_with_the_cause() {
    assert_refused("", "found no request in test");
    assert_refused("hello\n", "--log-format");
    assert_refused("hello\n".repeat(10_000) + &line(0, "/"), "the first 10,000 lines");
    assert_refused(line(0, "/") + &"x".repeat(2 << 20), "line 2 is longer than 1 MiB");
    assert_refused(line(0, "/").replace('\n', "\r").repeat(2), "end in CR alone");
    assert_refused(b"BZh91AY&SY", "bzcat");
    let blank = zstd::encode_all(format!("{:1023}\n", "").repeat(1024).as_bytes(), 1).unwrap();
    assert_refused(blank.repeat(100), "more than 500 times its size");
}

#[test]
fn a_recording_is_told_from_other_workloads() {
    let folder = tempfile::tempdir().unwrap();
    let judged = |bytes: &[u8]| {
        std::fs::write(folder.path().join("file"), bytes).unwrap();
        is_recording(&folder.path().join("file"))
    };
    LAYOUTS.iter().for_each(|(_, log, _)| assert!(judged(format!("starting\n{log}").as_bytes()), "{log}"));
    assert!(judged(&gzip(line(0, "/"))) && judged(br#"{"log": {"version": "1.2"}}"#));
    let toml = "[[request]]\npath = \"/\"\nbody = '{\"method\":\"GET\",\"path\":\"/\"}'\n";
    for other in [toml, "/a\nhttp://h/b\n", "# session\n/a think=2\n  /b method=POST\n", "/a\0/b\0", ""] {
        assert!(!judged(other.as_bytes()), "{other}");
    }
}

#[test]
fn types_come_from_the_extension_or_the_start_of_the_path() {
    for (target, expected) in [
        ("/?a=b.c", "/"),
        ("/img/2026/A.PNG?v=1", "*.png"),
        ("/shop/cart.php?id=1", "/shop/cart.php"),
        ("/users/17/orders", "/users/*"),
        ("/api/v2/orders/9f1c22ab", "/api/v2/orders/*"),
        ("/blog/why-caches-go-cold/", "/blog/*"),
        ("/v1.2/docs;s=1", "/v1.2/docs"),
    ] {
        assert_eq!(request_type(target), expected);
    }
}

fn hostile() -> impl Strategy<Value = Vec<u8>> {
    let pieces = ["\r\n", "\n", "\r", "\0", " ", ":", "/", "a", "é", "X: 1", "Content-Length", "http://", " HTTP/1.1"];
    prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..6).prop_map(|pieces| pieces.concat().into_bytes())
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn no_text_adds_a_header_or_a_request([suffix, host, target, name, value] in [(); 5].map(|()| hostile())) {
        let method = [b"GET", &suffix[..suffix.len() / 4]].concat();
        let headers = [(&name[..], &value[..]), (b"Plain", &value[..])];
        let parts = RecordParts { method: &method, host: &host, target: &target, headers: &headers, ..RecordParts::default() };
        let Ok(record) = Record::new(parts) else { return Ok(()) };
        let mut wire = format!("{} {} HTTP/1.1\r\nHost: {}\r\n", record.method(), record.target(), record.host()).into_bytes();
        record.headers().for_each(|(name, value)| wire.extend([name.as_bytes(), b": ", value, b"\r\n"].concat()));
        wire.extend(b"\r\n");
        let mut room = header_buffer();
        let request = Request::parse(&wire, &mut room).unwrap().unwrap();
        prop_assert_eq!(request.head.len(), wire.len());
        prop_assert!(request.body.is_done());
        prop_assert!(request.headers.iter().all(|it| ["Host", "Plain"].contains(&it.name) || it.name.as_bytes() == name));
    }

    #[test]
    fn a_mangled_line_gives_at_most_one_request(
        layout in 0..LAYOUTS.len(), at: prop::sample::Index, cut in 0..20_usize, junk in r#"[\\"\[\]{}:, u0#%é-]{0,4}"#,
    ) {
        let mut log = LAYOUTS[layout].1.as_bytes().to_vec();
        let at = at.index(log.len());
        log.splice(at..log.len().min(at + cut), junk.bytes());
        prop_assert!(try_read(log, &ReadOptions::default()).ok().is_none_or(|read| read.records.len() == 1));
    }
}
