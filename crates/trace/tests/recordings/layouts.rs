//! The fields that each log layout gives, and the lines that must not match one.

use crate::support::{assert_refused, describe, line, read};

/// A format's name, a log in it, and what that holds.
pub const LAYOUTS: &[(&str, &str, &str)] = &[
    (
        "common",
        r#"10.0.0.1 - Ann Lee [01/Mar/2026:13:00:05 +0100] "GET /a b"c HTTP/1.0" 304 -"#,
        r#"2026-03-01T12:00:05Z 10.0.0.1#- GET /a%20b"c 304 0"#,
    ),
    (
        "combined",
        r#"shop.test:443 ::1 - - [01/Mar/2026:07:00:05 -0500] "POST /caf\xC3\xA9?q=1 HTTP/2.0" 201 17 "http://r/" "A \"B\" C" 0.1"#,
        r#"2026-03-01T12:00:05Z ::1#- POST shop.test/caf%C3%A9?q=1 201 17 [Referer: http://r/] [User-Agent: A \"B\" C]"#,
    ),
    (
        "combined",
        r#"Mar  1 12:00:05 web nginx[7]: 10.0.0.1 - - [01/Mar/2026:12:00:05 +0000] "GET / HTTP/1.1" 200 1 "-" "-" "10.9.9.9, 10.0.0.2""#,
        "2026-03-01T12:00:05Z 10.9.9.9#- GET / 200 1 [X-Forwarded-For: 10.9.9.9, 10.0.0.2]",
    ),
    (
        "json",
        r#"{"time_local":"01/Mar/2026:12:00:05 +0000","msec":"1772366405.250","remote_addr":"10.0.0.1","uri":"/a","request_uri":"\/a?b=1","request_method":"PUT","status":"200","bytes_sent":"300","body_bytes_sent":"9","http_accept_language":"d\u00e9","http_referer":"","request_body":"{\x22n\x22:1}"}"#,
        r#"2026-03-01T12:00:05.25Z 10.0.0.1#- PUT /a?b=1 200 9 [Accept-Language: d\xc3\xa9] {\"n\":1}"#,
    ),
    (
        "json",
        r#"{"ts":1772366405.5000006,"logger":"http.log.access","request":{"remote_ip":"10.0.0.2","remote_port":"7","client_ip":"10.0.0.1","method":"GET","host":"h:8","uri":"/a","headers":{"Cookie":["a=1","b=2"]}},"size":3,"status":200,"resp_headers":{"Server":["x"]}}"#,
        "2026-03-01T12:00:05.500001Z 10.0.0.1#7 GET h:8/a 200 3 [Cookie: a=1; b=2]",
    ),
    (
        "json",
        r#"{"ClientAddr":"10.0.0.1:7","ClientHost":"10.0.0.1","ClientPort":"7","DownstreamContentSize":3,"DownstreamStatus":404.0,"RequestHost":"h","RequestMethod":"GET","RequestPath":"/a?b","StartUTC":"2026-03-01T12:00:05.123456789Z","request_User-Agent":"u","time":"2026-03-01T12:00:09Z"}"#,
        "2026-03-01T12:00:05.123457Z 10.0.0.1#7 GET h/a?b 404 3 [User-Agent: u]",
    ),
    (
        "common",
        r#"{"log":"10.0.0.1 - - [01/Mar/2026:12:00:05 +0000] \"GET /docker HTTP/1.1\" 200 1\n","stream":"stdout"}"#,
        "2026-03-01T12:00:05Z 10.0.0.1#- GET /docker 200 1",
    ),
    (
        "w3c",
        "#Fields: date time cs-method cs-uri-stem cs-uri-query c-ip cs(User-Agent) cs(Cookie) sc-status\n\
         2026-03-01 12:00:05 GET /a b=1+2 10.0.0.1 A+B a=x+y;+b=2 200",
        "2026-03-01T12:00:05Z 10.0.0.1#- GET /a?b=1+2 200 - [User-Agent: A B] [Cookie: a=x+y; b=2]",
    ),
    (
        "w3c",
        "#Fields: date time x-edge-location sc-bytes cs-method cs(Host) cs-uri-stem cs(User-Agent) x-host-header\n\
         2026-03-01\t12:00:05\tFRA\t7\tGET\tcdn.test\t/a%2520b\tA%20B\tshop.test",
        "2026-03-01T12:00:05Z #- GET shop.test/a%20b - 7 [User-Agent: A B]",
    ),
    (
        "aws",
        r#"h2 2026-03-01T12:00:05.000001Z app/x/1 2001:db8::1:7 - -1 -1 -1 503 - 34 366 "GET https://h:443/a HTTP/2.0" "u" - -"#,
        "2026-03-01T12:00:05.000001Z 2001:db8::1#7 GET h/a 503 366 [User-Agent: u]",
    ),
    (
        "aws",
        r#"2026-03-01T12:00:05.5Z classic 10.0.0.1:7 10.0.0.9:80 0.1 0.1 0.1 200 200 0 29 "GET http://h:80/ HTTP/1.1""#,
        "2026-03-01T12:00:05.5Z 10.0.0.1#7 GET h/ 200 29",
    ),
    (
        "haproxy",
        r#"Mar  1 12:00:06 lb haproxy[3]: 10.0.0.1:7 [01/Mar/2026:12:00:05.250] in~ out/one 0/0/1/2/3 200 40 - - ---- 1/1/0/0/0 0/0 {a b} "GET /a#22b HTTP/1.1""#,
        r#"2026-03-01T12:00:05.25Z 10.0.0.1#7 GET /a"b 200 40"#,
    ),
    (
        "aws",
        r#"http 2026-03-01T12:00:09.5Z app/x/1 10.0.0.1:7 10.0.0.9:80 0.1 4.0 0.1 200 200 34 366 "GET http://h:80/ HTTP/1.1" "u" - - arn:group "Root=1" "-" "-" 0 2026-03-01T12:00:05.3Z "forward""#,
        "2026-03-01T12:00:05.3Z 10.0.0.1#7 GET h/ 200 366 [User-Agent: u]",
    ),
    (
        "haproxy",
        r#"::ffff:10.0.0.1:7 [01/Mar/2026:12:00:05.250] in out/one 0/0/1/2/3 200 40 - - ---- 1/1/0/0/0 0/0 {h|192.0.2.1} "GET / HTTP/1.1""#,
        "2026-03-01T12:00:05.25Z 192.0.2.1#7 GET / 200 40 [X-Forwarded-For: 192.0.2.1]",
    ),
    (
        "envoy",
        r#"[2026-03-01T12:00:05.250Z] "POST /a HTTP/2" 200 - 154 5000 12 11 "192.0.2.1,10.0.0.2" "u 1" "id" "h" "10.0.0.5:80""#,
        "2026-03-01T12:00:05.25Z 192.0.2.1#- POST h/a 200 5000 [User-Agent: u 1] [X-Forwarded-For: 192.0.2.1,10.0.0.2]",
    ),
    (
        "envoy",
        r#"[2026-03-01T12:00:05.250Z] "GET /a HTTP/1.1" 503 UF,URX upstream_reset{x} - "TLS error: 1" 0 91 3 - "-" "u" "id" "h:8" "10.0.0.5:80" inbound|80|| - 10.0.0.5:80 10.0.0.1:7 - default"#,
        "2026-03-01T12:00:05.25Z 10.0.0.1#7 GET h:8/a 503 91 [User-Agent: u]",
    ),
    (
        "envoy",
        r#"[2026-03-01T12:00:05.250Z] "GET /a HTTP/1.1" 0 DC "-" "-" 0 0 3 - "-" "u" "id" "h" "-""#,
        "2026-03-01T12:00:05.25Z #- GET h/a - 0 [User-Agent: u]",
    ),
    (
        "s3",
        r#"79a5 bucket [01/Mar/2026:12:00:05 +0000] 192.0.2.1 - 3E57 REST.GET.OBJECT a.png "GET /a.png HTTP/1.1" 206 - 100 9000 7 6 "http://r/" "u" - id= SigV4 cipher AuthHeader h TLSv1.3"#,
        "2026-03-01T12:00:05Z 192.0.2.1#- GET h/a.png 206 100 [Referer: http://r/] [User-Agent: u]",
    ),
    ("python", r#"[01/Mar/2026 12:00:05,250] "GET /a HTTP/1.1" 200 17"#, "2026-03-01T12:00:05.25Z #- GET /a 200 17"),
    (
        "python",
        "10.0.0.1 - - [01/Mar/2026 12:00:05] \"\x1b[33mGET /a HTTP/1.1\x1b[0m\" 404 -",
        "2026-03-01T12:00:05Z 10.0.0.1#- GET /a 404 -",
    ),
    (
        "combined",
        r#"10.0.0.1 - - [2026-03-01 13:00:05 +0100] "GET / HTTP/1.1" 200 9 0.004 "curl/8" "http://r/""#,
        "2026-03-01T12:00:05Z 10.0.0.1#- GET / 200 9 [Referer: http://r/] [User-Agent: curl/8]",
    ),
    (
        "common",
        r#"{"__REALTIME_TIMESTAMP":"1772366409000000","MESSAGE":"10.0.0.1 - - [01/Mar/2026:12:00:05 +0000] \"GET / HTTP/1.1\" 200 1 730"}"#,
        "2026-03-01T12:00:05Z 10.0.0.1#- GET / 200 1",
    ),
    (
        "json",
        r#"{"__REALTIME_TIMESTAMP":"1772366405250000","MESSAGE":"{\"method\":\"PUT\",\"path\":\"/a\"}"}"#,
        "2026-03-01T12:00:05.25Z #- PUT /a - -",
    ),
    (
        "json",
        r#"{"start_time":"2026-03-01T12:00:05.250Z","method":"GET","path":"/a","response_code":200,"bytes_received":3,"bytes_sent":9,"authority":"h","upstream_host":"10.0.0.5:80","x_forwarded_for":null,"downstream_remote_address":"[2001:db8::1]:7"}"#,
        "2026-03-01T12:00:05.25Z 2001:db8::1#7 GET h/a 200 9",
    ),
    (
        "json",
        r#"{"ClientIP":"192.0.2.1","ClientSrcPort":7,"ClientRequestHost":"h","ClientRequestMethod":"PUT","ClientRequestPath":"/a","ClientRequestURI":"/a?b","ClientRequestUserAgent":"u","EdgeEndTimestamp":1772366409000000000,"EdgeStartTimestamp":1772366405250000000,"EdgeResponseBytes":900,"EdgeResponseBodyBytes":9,"OriginResponseStatus":0,"EdgeResponseStatus":200,"RequestHeaders":{"user-agent":"u"},"ResponseHeaders":{"allow":"GET"}}"#,
        "2026-03-01T12:00:05.25Z 192.0.2.1#7 PUT h/a?b 200 9 [User-Agent: u]",
    ),
    (
        "json",
        r#"{"timestamp":"2026-03-01 13:00:05 +0100 CET","status":"info","http.method":"DELETE","http.url":"https://h/a?b","http.status_code":204,"network.client.ip":"10.0.0.1"}"#,
        "2026-03-01T12:00:05Z 10.0.0.1#- DELETE h/a?b 204 -",
    ),
    (
        "json",
        r#"{"@timestamp":"2026-03-01T12:00:05Z","url":{"path":"/a","query":"b"},"source":{"ip":"10.0.0.1"},"user_agent":{"original":"u"},"http":{"request":{"method":"put","body":{"bytes":77}},"response":{"status_code":201,"body":{"bytes":9}}}}"#,
        "2026-03-01T12:00:05Z 10.0.0.1#- PUT /a?b 201 9 [User-Agent: u]",
    ),
    (
        "json",
        r#"{"time":1.772366405e9,"request":{"method":"GET","uri":"/a","size":77,"body":{"path":"/no"}},"upstream":{"status":502},"response":{"status":200,"size":9,"time":3}}"#,
        "2026-03-01T12:00:05Z #- GET /a 200 9",
    ),
    (
        "json",
        r#"{"time":"Sun, 01 Mar 2026 12:00:05 GMT","op":"DELETE","http_path":"/a","http_status_code":204}"#,
        "2026-03-01T12:00:05Z #- DELETE /a 204 -",
    ),
    (
        "w3c",
        "#Fields: date time cs-ip cs-method cs-uri sc-status sc-bytes cs(Referrer) cs(User-Agent)\n\
         2026-03-01\t12:00:05\t10.0.0.1\tGET\t/a?b\t200\t9\t\"http://r/\"\t\"-\"",
        "2026-03-01T12:00:05Z 10.0.0.1#- GET /a?b 200 9 [Referer: http://r/]",
    ),
    (
        "w3c",
        "#Date: 01-Mar-2026 00:00:00\n#Fields:time c-ip cs-method cs-host cs-uri-path cs-uri-query sc-status\n\
         12:00:05 10.0.0.1 GET h /a ?b 200",
        "2026-03-01T12:00:05Z 10.0.0.1#- GET h/a?b 200 -",
    ),
    (
        "json",
        r#"{"@t":"2026-03-01T12:00:05Z","RequestMethod":"POST","RequestPath":"/a","StatusCode":200,"Elapsed":3}"#,
        "2026-03-01T12:00:05Z #- POST /a 200 -",
    ),
    (
        "json",
        r#"{"request":{"method":"GET","uri":"/a","size":99},"response":{"status":200,"size":9},"started_at":1772366405250}"#,
        "2026-03-01T12:00:05.25Z #- GET /a 200 9",
    ),
    (
        "heroku",
        r#"2026-03-01T12:00:05.25+00:00 heroku[router]: at=error code=H12 desc="Request timeout" method=GET path="/a?b=1" host=h fwd="192.0.2.1" dyno= connect=1ms status=503 bytes=9"#,
        "2026-03-01T12:00:05.25Z 192.0.2.1#- GET h/a?b=1 503 9 [X-Forwarded-For: 192.0.2.1]",
    ),
];

#[test]
fn each_layout_gives_its_fields() {
    for (format, log, expected) in LAYOUTS {
        let read = read(log);
        assert_eq!(read.records.iter().map(describe).collect::<Vec<_>>(), [*expected]);
        assert_eq!((read.notes.format().as_str(), read.skipped(), read.doubts()), (*format, vec![], vec![]));
    }
}

#[test]
fn a_line_that_only_resembles_a_layout_gives_no_size_and_a_doubt() {
    for log in [
        r#"[2026-03-01T12:00:05Z] "GET /a HTTP/1.1" 200 0 5000 12"#,
        r#"[2026-03-01T12:00:05Z] "GET /a HTTP/1.1" 200 - via_upstream 5000 "u""#,
        r#"10.0.0.1 - - [01/Mar/2026:12:00:05 +0000] "GET /a HTTP/1.1" 200 - 0 5000 12"#,
        r#"10.0.0.1 - - [01/Mar/2026:12:00:05 +0000] "GET /a HTTP/1.1" 200 730 5000 "-" "u""#,
        r#"10.0.0.1 - - [01/Mar/2026:12:00:05 +0000] "GET /a HTTP/1.1" 200 0.004 5000"#,
    ] {
        let read = read(log);
        assert_eq!(
            (read.targets(), read.records[0].status, read.records[0].size),
            (vec!["/a"], Some(200), None),
            "{log}"
        );
        assert_eq!((read.notes.format(), read.doubts()), ("other".into(), vec!["unknown_fields".into()]));
    }
    let shifted =
        "#Fields: date time cs-uri cs(User-Agent) cs(Referer) sc-status sc-bytes\n2026-03-01 12:00:05 /a A B - 200 9";
    let not_a_balancer = r#"2026-03-01T12:00:05Z web 10.0.0.1:7 a b c d e f g h "GET / HTTP/1.1""#;
    [shifted, not_a_balancer].iter().for_each(|log| assert_refused(log, "lines of no known layout"));
}

#[test]
fn the_client_is_found_however_a_proxy_writes_it() {
    let combined = |before: &str, after: &str| line(0, "/").replace("10.0.0.1", before).replace('\n', after);
    let json = |name: &str, value: &str| {
        let request =
            serde_json::json!({"method": "GET", "uri": "/", "remote_ip": "10.0.0.2", "headers": {name: [value]}});
        serde_json::json!({"ts": 1_772_366_405, "request": request}).to_string()
    };
    for log in [
        combined("192.0.2.1:50000", ""),
        combined("::ffff:192.0.2.1", ""),
        combined("192.0.2.1,10.0.0.2", ""),
        combined("web nginx: 192.0.2.1, 10.0.0.3 10.0.0.2", ""),
        combined("192.0.2.1 10.0.0.2", ""),
        combined("10.0.0.2 (192.0.2.1)", ""),
        combined("192.0.2.1 (-)", ""),
        combined("<14>1 2026-03-01T12:00:05Z web nginx - - - 192.0.2.1", ""),
        combined("2026-03-01T12:00:05.1Z 192.0.2.1", ""),
        combined("10.0.0.2", r#" "-" "u" "192.0.2.1:50000""#),
        combined("10.0.0.2", r#" "-" "u" "unknown, 192.0.2.1""#),
        combined("10.0.0.2", r#" "-" "u" rt=0.1 xff="192.0.2.1""#),
        combined("192.0.2.1", r#" "-" "u" "10.0.0.5:8080""#),
        json("X-Forwarded-For", "192.0.2.1:50000, 10.0.0.3"),
        json("Forwarded", "proto=https;For=\"192.0.2.1:7\", for=10.0.0.3"),
        json("Cf-Connecting-Ip", "192.0.2.1"),
        json("X-Real-Ip", "192.0.2.1"),
    ] {
        let record = &read(&log).records[0];
        assert_eq!((record.client(), record.host()), (&b"192.0.2.1"[..], ""), "{log}");
    }
    assert_eq!(read(json("Forwarded", "for=\"[2001:db8::1]:7\"")).records[0].client(), b"2001:db8::1");
}

#[test]
fn json_entries_may_be_in_an_array_or_take_several_lines() {
    let entries = serde_json::json!([
        {"time": 1_772_366_405, "method": "GET", "path": "/1"},
        {"message": "starting"},
        {"message": line(50_000, "/2")},
    ]);
    let export = serde_json::json!({"events": entries, "next": {"token": [1]}});
    let apart: String = entries.as_array().unwrap().iter().map(|entry| format!("{entry:#}\n")).collect();
    for log in [entries.to_string(), format!("\u{feff}\n{entries:#}"), format!("{export:#}"), apart] {
        let read = read(&log);
        assert_eq!((read.targets(), read.skipped()), (vec!["/1", "/2"], vec![("not_a_request", 1)]), "{log}");
        assert_eq!(read.doubts(), ["much_skipped"]);
    }
    assert_eq!(read(entries.to_string().trim_end_matches(']')).doubts()[0], "truncated");
    let bytes = serde_json::json!({"MESSAGE": line(0, "/bytes").into_bytes()});
    assert_eq!(read(bytes.to_string()).targets(), ["/bytes"]);
}

#[test]
fn a_time_is_read_only_if_it_can_mean_one_moment() {
    let log = |time: &str| format!(r#"{{"time":"{time}","method":"GET","path":"/"}}"#);
    for time in [
        "2026/03/13 12:00:05",
        "13.03.2026 13:00:05 +01:00",
        "3/13/2026 12:00:05 PM",
        "20260313120005",
        "Fri Mar 13 12:00:05 UTC 2026",
    ] {
        assert_eq!(read(log(time)).records[0].time.to_string(), "2026-03-13T12:00:05Z", "{time}");
    }
    assert_refused(log("03/04/2026 12:00:05"), "ambiguous date");
    assert_eq!(read(log("2026/03/13 12:00:05") + "\n" + &log("03/04/2026 12:00:05")).doubts(), ["ambiguous_date"]);
    assert_refused(line(0, "/").replace("01/Mar/2026:", "03/04/2026 "), "ambiguous date");
    for time in ["2026-03-01", "2099030110", "2026-03-01 12:00:05 CET"] {
        assert_refused(log(time), "no readable time");
    }
}

#[test]
fn what_a_logger_hid_or_left_out_is_not_made_up() {
    let log =
        |more: &str| format!(r#"{{"time":1772366405,"path":"/a?q=HIDDEN&key=%5BFILTERED%5D","status":200,{more}}}"#);
    let headers = r#""Cookie":["REDACTED"],"Authorization":"Bearer MASKED","X-Token":"***","X-Key":"[Filtered]","X-Panel":"hidden","Accept":"*/*""#;
    let found = read(log(&format!(r#""headers":{{{headers}}},"http_cookie":"sid=REDACTED; a=1""#)));
    assert_eq!(
        describe(&found.records[0]),
        "2026-03-01T12:00:05Z #- GET /a?q=HIDDEN 200 - [X-Panel: hidden] [Accept: */*] [Cookie: a=1]"
    );
    assert_eq!(found.doubts(), ["method_unknown", "redacted"]);
    assert_eq!(read(log(r#""request_body":"a=1","http_content_length":"3""#)).records[0].body(), b"a=1");
    assert_eq!(read(log(r#""method":"GET","request_body":"{}""#)).records[0].body(), b"");
    for body in [r#""a=1","http_content_length":"9000""#, r#""password=[FILTERED]""#, r#""REDACTED""#] {
        assert_refused(log(&format!(r#""request_body":{body}"#)), "bytes missing");
    }
}

/// A JSON log of one POST with these further members.
fn json_post(members: &str) -> String {
    format!(r#"{{"time":1772366405,"method":"POST","status":200,{members}}}"#)
}

#[test]
fn a_json_body_is_sent_only_if_it_is_complete() {
    for members in [r#""request_body":"a=lon","content_length":"900""#, r#""request_body":"{\"a\":\"lon...""#] {
        assert_refused(json_post(&format!(r#""path":"/a",{members}"#)), "bytes missing");
    }
    for members in [r#""request_body":"{\"a\":1}","content_length":7"#, r#""request_body":{"a":1}"#] {
        assert_eq!(read(json_post(&format!(r#""path":"/a",{members}"#))).records[0].body(), br#"{"a":1}"#);
    }
}

#[test]
fn a_route_template_is_never_the_target() {
    for route in ["/users/:id", "/users/{id}", "/users/<int:id>"] {
        assert_eq!(read(json_post(&format!(r#""path":"{route}","url":"/users/17?x=1""#))).targets(), ["/users/17?x=1"]);
        assert_refused(json_post(&format!(r#""path":"{route}""#)), "malformed requests");
    }
    assert_eq!(read(json_post(r#""path":"/wiki/Help:links?a=/:b""#)).targets(), ["/wiki/Help:links?a=/:b"]);
}

#[test]
fn a_query_in_a_field_of_its_own_is_part_of_the_target() {
    for (members, target) in [
        (r#""properties":{"requestUri":"/a","requestQuery":"x=1"}"#, "/a?x=1"),
        (r#""path":"/a","rawQuery":"x=1""#, "/a?x=1"),
        (r#""path":"/a","qs":"x=1""#, "/a?x=1"),
        (r#""path":"/a","query_params":"x=1""#, "/a?x=1"),
        (r#""path":"/a","query_params":{"x":"1"}"#, "/a?x=1"),
        (r#""path":"/a","query":{"x":[1,"b &"],"y":{"path":"z"}}"#, "/a?x=1&x=b%20%26&y%5Bpath%5D=z"),
        (r#""path":"/a","query":{}"#, "/a"),
        (r#""url":"/a?x=1","query":{"x":"1"}"#, "/a?x=1"),
        (r#""uri":"/a","args":"x=1""#, "/a?x=1"),
        (r#""request_uri":"/a","query_string":"rewritten=/a""#, "/a"),
    ] {
        assert_eq!(read(json_post(members)).targets(), [target], "{members}");
    }
}
