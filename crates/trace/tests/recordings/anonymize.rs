//! No planted secret survives, while lengths, names and equalities do.

use std::collections::BTreeSet;

use corewise_trace::{Anonymizer, Record, RecordParts, request_type};
use proptest::prelude::*;

use crate::support::{describe, read, seeded};

const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data; boundary=\"XyZ\"";

fn record(client: &str, target: &str, headers: &[(&str, &str)], body: &[u8]) -> Record {
    let headers: Vec<_> = headers.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())).collect();
    let (client, target) = (client.as_bytes(), target.as_bytes());
    Record::new(RecordParts { client, method: b"POST", target, headers: &headers, body, ..RecordParts::default() })
        .unwrap()
}

fn anonymous(record: &Record) -> Record {
    Anonymizer::new(b"a key that is long enough").unwrap().anonymize(record).unwrap()
}

fn posted(content_type: &str, body: &str) -> Record {
    record("", "/", &[("Content-Type", content_type)], body.as_bytes())
}

/// A record for each place where `@@` can stand.
fn planted(secret: &str) -> Vec<Record> {
    let targets = [
        "/?a=@@",
        "/?@@",
        "/?a=1&b=x;@@#@@",
        "/a;session=@@/b;c=@@?d",
        "/?next=%2Fb%3Ft%3D@@",
        "http://u:@@@h/",
        "/@@",
        "/a/@@/b",
        "/a/@@.png",
        "/a.@@",
        "/.@@/",
        "/login%3Fpassword=@@",
    ];
    let headers = [
        ("Cookie", "a=@@; b=\"@@\";@@"),
        ("Authorization", "Bearer @@"),
        ("Authorization", "Digest username=\"@@\""),
        ("Authorization", "@@ x"),
        ("Proxy-Authorization", "Basic @@"),
        ("Referer", "https://@@:@@@h/a;s=@@?q=@@#@@"),
        ("Referer", "@@"),
        ("Referer", "https://h:8443/invite/@@"),
        ("Referer", "https://u:x/@@@h/"),
        ("Referer", "@@://h/"),
        ("Origin", "https://@@"),
        ("X-Forwarded-For", "@@, @@"),
        ("Forwarded", "for=@@"),
        ("X-Never-Heard-Of", "@@"),
    ];
    let bodies = [
        (FORM, "a=@@&b[0]=@@&@@"),
        (FORM, r#"{"a": "@@"}"#),
        ("application/json", r#"{"a":["@@",{"b":"x\"@@"}],"@@@mail.test":@@}"#),
        ("application/json", r#"{"cut": "@@"#),
        ("application/json", r#"[{"a":"@@]"#),
        ("text/xml", "<a b=\"@@\">@@</a>"),
        ("", "\0\u{1}@@"),
        (
            MULTIPART,
            "@@\r\n--XyZ\r\nContent-Disposition: form-data; name=\"a\"; filename=\"a;@@\"\r\nX: @@\r\n\r\n@@\r\n--XyZ--\r\n@@",
        ),
        (
            MULTIPART,
            "--XyZ\nContent-Disposition: form-data; name=\"a\"\n\n@@\n--XyZ\r\n\r\nContent-Type: @@\r\n\r\n\r\n--XyZ--",
        ),
    ];
    let fill = |text: &str| text.replace("@@", secret);
    let mut records = vec![record(secret, "/", &[], b"")];
    records.extend(targets.map(|target| record("", &fill(target), &[], b"")));
    records.extend(headers.map(|(name, value)| record("", "/", &[(name, &fill(value))], b"")));
    records.extend(bodies.map(|(content_type, body)| posted(content_type, &fill(body))));
    records
}

#[test]
fn no_planted_secret_survives_and_no_length_changes() {
    for secret in
        ["hunterTwo", "4111111111111111", "203.0.113.77", "ann@mail.test", "c2VjcmV0QQ==", "c2VjcmV0QUI=", "!*~!*~"]
    {
        for record in planted(secret) {
            let after = anonymous(&record);
            assert!(!describe(&after).contains(secret.trim_end_matches('=')), "{secret} is in {after:?}");
            let lengths = |it: &Record| {
                (
                    it.client().len(),
                    it.target().len(),
                    it.body().len(),
                    it.headers().map(|(_, value)| value.len()).sum::<usize>(),
                )
            };
            assert_eq!(lengths(&after), lengths(&record));
        }
    }
}

#[test]
fn a_client_that_a_log_has_in_the_place_of_the_host_does_not_survive() {
    let line = |before: &str| format!("{before} [01/Mar/2026:00:00:01 +0000] \"GET / HTTP/1.1\" 200 5");
    let json = |host: &str| format!(r#"{{"host":"{host}","time":1772323201,"method":"GET","path":"/"}}"#);
    for (log, secret) in [
        (line("203.0.113.77 10.0.0.1 - -"), "203.0.113.77"),
        (line("203.0.113.77:51234 10.0.0.1 - -"), "203.0.113.77"),
        (line("2001:db8::77 ident -"), "2001:db8::77"),
        (line("[2001:db8::77]:51234 10.0.0.1 - -"), "2001:db8::77"),
        (json("203.0.113.77"), "203.0.113.77"),
        (json("laptop.home.test"), "laptop"),
    ] {
        let before = &read(log).records[0];
        let after = anonymous(before);
        assert!(describe(before).contains(secret) && !describe(&after).contains(secret), "{after:?}");
        assert_eq!(after.host().len(), before.host().len());
    }
    assert_eq!(anonymous(&read(line("shop.test:8080 10.0.0.1 - -")).records[0]).host(), "shop.test:8080");
}

#[test]
fn equal_values_stay_equal_wherever_they_stand_and_the_key_decides() {
    let headers = [("Cookie", "user=ann@x"), ("X-User", "ann@x"), ("X-Forwarded-For", "10.0.0.1, 203.0.113.7")];
    let before = record("203.0.113.7", "/a?user=ann%40x&other=bob%40x", &headers, br#"{"user":"ann@x"}"#);
    let after = anonymous(&before);
    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    let user = text(after.header("x-user").unwrap());
    assert_eq!(
        (text(after.header("cookie").unwrap()), text(after.body())),
        (format!("user={user}"), format!(r#"{{"user":"{user}"}}"#))
    );
    let target = percent_encoding::percent_decode_str(after.target()).decode_utf8().unwrap();
    assert!(target.contains(&format!("?user={user}&other=")) && !target.ends_with(&user), "{target}");
    assert!(text(after.client()).parse::<std::net::Ipv4Addr>().is_ok());
    assert!(after.header("x-forwarded-for").unwrap().ends_with(after.client()));
    assert_eq!(anonymous(&before), after);
    assert_ne!(Anonymizer::new(b"another key, long enough").unwrap().anonymize(&before).unwrap().body(), after.body());
}

#[test]
fn what_a_server_needs_to_do_the_same_work_stays() {
    let json = anonymous(&posted("application/json", r#"{"id": 1207, "ok": true, "at": [-0.5e3, null, "a\n\u00e9"]}"#));
    let json: serde_json::Value = serde_json::from_slice(json.body()).unwrap();
    assert!((1000..10_000).contains(&json["id"].as_u64().unwrap()) && json["id"] != 1207 && json["ok"] == true);
    assert!(json["at"][0].is_f64() && json["at"][2].is_string());

    let head = "--XyZ\r\nContent-Disposition: form-data; name=\"photo\"\r\nContent-Type: image/png\r\n\r\n";
    let upload = anonymous(&posted(MULTIPART, &format!("{head}pixels\r\n--XyZ--\r\n")));
    assert!(upload.body().starts_with(head.as_bytes()) && upload.body().ends_with(b"\r\n--XyZ--\r\n"));

    let kept = record("", "/api/v2/index.php?redirect_to=", &[("Accept-Encoding", "gzip")], b"");
    assert_eq!(anonymous(&kept), kept);
    let bearer = anonymous(&record("2001:db8::7", "/", &[("Authorization", "Bearer abc")], b""));
    assert!(bearer.header("authorization").unwrap().starts_with(b"Bearer "));
    assert!(str::from_utf8(bearer.client()).unwrap().parse::<std::net::Ipv6Addr>().is_ok());
}

fn anonymous_path(path: &str) -> String {
    anonymous(&record("", path, &[], b"")).target().to_owned()
}

#[test]
fn paths_keep_their_types_and_their_known_extensions() {
    let paths = [
        "/",
        "/users/7",
        "/users/1207/orders",
        "/users/9f8e7d6c5b4a39281706f5e4d3c2b1a0",
        "/users/one-two-three-four",
        "/users/eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhbm4ifQ.c2lnbmF0dXJl/a",
        "/users/settings2",
        "/users/me",
        "/users/203.0.113.9",
        "/api/v1/carts/3",
        "/api/v1/orders",
        "/shop/cart.php",
        "/shop/checkout-page.php",
        "/a/b.PNG",
        "/logo-1234567890.png",
        "/a.qqq",
        "/long-name-of-a-file.QQQ",
        "/b.rrr",
        "/caf%C3%A9%20noir/a",
        "/.well-known/a",
    ];
    let (before, after) = (paths.map(request_type), paths.map(|path| request_type(&anonymous_path(path))));
    for (one, other) in (0..paths.len()).flat_map(|one| (0..one).map(move |other| (one, other))) {
        assert_eq!(after[one] == after[other], before[one] == before[other], "{} and {}", paths[one], paths[other]);
    }
    assert!(anonymous_path("/files/report.pdf").ends_with(".pdf"));
    assert!(!anonymous_path("/users/ann.smith").contains("smith"));
}

#[test]
fn equal_paths_stay_equal_and_others_stay_apart() {
    let short = (b'a'..=b'z').flat_map(|one| (b'a'..=b'z').map(move |two| format!("/{}{}", one as char, two as char)));
    let paths: Vec<_> = (0..2000).map(|id| format!("/items/{id}")).chain(short).collect();
    assert_eq!(paths.iter().map(|path| anonymous_path(path)).collect::<BTreeSet<_>>().len(), paths.len());

    let after = anonymous(&record("", "/items/1207?id=1207", &[("Referer", "https://h:81/items/1207")], b""));
    let (path, id) = after.target().split_once("?id=").unwrap();
    assert!(path.ends_with(id) && after.header("referer").unwrap().ends_with(format!(":81{path}").as_bytes()));
}

#[test]
fn paths_can_be_kept_but_not_their_parameters() {
    let before = record("", "/a/b;s=hunterTwo?q=hunterTwo", &[("Referer", "https://shop.test/a/ann@x")], b"");
    let after = Anonymizer::new(&[7; 16]).unwrap().keeping_paths().anonymize(&before).unwrap();
    assert!(after.target().starts_with("/a/b;s=") && !after.target().contains("hunterTwo"));
    assert_eq!(after.header("referer"), before.header("referer"));
}

/// A replay of a HAR file picks the site's own requests by these parts.
#[test]
fn a_har_file_keeps_what_tells_its_site_from_third_parties() {
    let requests = [
        ("https://shop.test/", "https://mail.private.test/", "cross-site"),
        ("https://ads.test/a.js", "https://shop.test:443/", "cross-site"),
        ("https://api.shop.test/a", "https://m.shop.test/", "same-site"),
        ("http://10.0.0.5:81/", "http://10.0.0.5:81/", "same-origin"),
    ];
    for anonymizer in [Anonymizer::new(&[7; 16]).unwrap(), Anonymizer::new(&[7; 16]).unwrap().keeping_paths()] {
        for (url, referer, site) in requests {
            let before = record("browser", url, &[("Referer", referer), ("Sec-Fetch-Site", site)], b"");
            let after = anonymizer.anonymize(&before).unwrap();
            assert!(after.is_from_browser() && after.host() == before.host(), "{after:?}");
            assert!(referer.contains("private") || after.header("referer") == before.header("referer"), "{after:?}");
        }
    }
    let arrival = anonymous(&record("browser", requests[0].0, &[("Referer", requests[0].1)], b""));
    assert!(!describe(&arrival).contains("private"), "{arrival:?}");
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn any_text_in_any_place_keeps_its_length(text in r#"([%"\\:;=&?#@/{}\[\] ,.0aé-]|\r\n|--XyZ|::1){0,12}"#) {
        for record in planted(&text) {
            let after = anonymous(&record);
            prop_assert_eq!((after.target().len(), after.body().len()), (record.target().len(), record.body().len()));
        }
    }
}
