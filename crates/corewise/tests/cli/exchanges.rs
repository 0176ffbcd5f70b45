//! Multipart forms, redirects, checks, captures and compressed bodies, against a server that records what it gets.

use corewise_testkit::behaviour::{self, SeenRequest};
use corewise_testkit::server::KnownServer;

use crate::support::messages::{body, count, header, request_line, response};
use crate::support::{Finished, TestDir, path};

const ORDER: &str = r#"{"state": "paid", "total": 12.50, "gift": false, "items": [{"id": 7}, {"id": 8}, {"id": 9}]}"#;

fn load(dir: &TestDir, server: &KnownServer, workload: &str) -> Finished {
    dir.write("a.toml", workload);
    dir.json(&format!("load {} --workload a.toml -c 1 -d 200ms", server.url()))
}

#[test]
fn a_multipart_form_has_its_values_and_the_files_bytes() {
    let (dir, mut server) = (TestDir::shared(), KnownServer::start(behaviour::instant()).unwrap());
    let photo = [b"{{n}}\r\n--".to_vec(), Vec::from_iter(0..=255)].concat();
    dir.write("photo.png", &photo);
    let fields =
        "multipart.title = 'Photo {{n}} & more'\nmultipart.image = { file = 'photo.png', filename = '{{n}}.png' }";
    load(&dir, &server, &format!("values.n.counter = 1\n[[request]]\npath = '/photos'\n{fields}")).exits(0);
    let seen = server.stop().unwrap();
    assert!(seen.len() > 1);
    for (seen, n) in seen.iter().zip(1..) {
        let content_type = header(seen, "content-type").unwrap();
        let boundary = content_type.strip_prefix("multipart/form-data; boundary=").unwrap();
        let part = format!("--{boundary}\r\nContent-Disposition: form-data; name=");
        let before = format!(
            "{part}\"title\"\r\n\r\nPhoto {n} & more\r\n{part}\"image\"; filename=\"{n}.png\"\r\nContent-Type: image/png\r\n\r\n"
        );
        let expected = [before.as_bytes(), &photo, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
        assert!(request_line(seen) == "POST /photos" && body(seen) == expected, "{}", seen.text());
    }
}

#[test]
fn redirects_are_followed_as_a_browser_does_and_are_part_of_one_request() {
    let dir = TestDir::shared();
    let mut server = KnownServer::start(|seen: &SeenRequest| match path(seen).as_str() {
        "/old" => response(307, &["Location: shop/order"], "moved"),
        "/shop/order" => {
            let location = format!("Location: http://{}/thanks?n=1#top", header(seen, "host").unwrap());
            response(303, &[&location, "Set-Cookie: order=1; Path=/"], "see other")
        }
        _ => response(200, &[], "Thank you"),
    })
    .unwrap();
    let page = "path = '/old'\nbody = 'item=7'\ncontains = 'Thank you'\nnot_contains = 'moved'";
    let ran = load(&dir, &server, &format!("follow_redirects = true\n[[visit]]\n[[visit.page]]\n{page}")).exits(0);
    let seen = server.stop().unwrap();
    let expected =
        [("POST /old", "item=7", None), ("POST /shop/order", "item=7", None), ("GET /thanks?n=1", "", Some("order=1"))];
    for (seen, (line, sent, cookie)) in seen.iter().zip(expected.into_iter().cycle()) {
        assert_eq!(
            (&*request_line(seen), body(seen), header(seen, "cookie").as_deref()),
            (line, sent.as_bytes(), cookie)
        );
    }
    let requests = count(&seen, "/old");
    ran.has("requests.scheduled", requests).has("requests.ok", requests).has("redirects", 2 * requests);
}

#[test]
fn a_redirect_fails_if_it_is_not_asked_for_loops_or_leaves_the_target() {
    let (dir, other) = (TestDir::shared(), KnownServer::start(behaviour::instant()).unwrap());
    for (follows, location, sent, reason) in [
        (false, "/next", 1, "redirects to /next"),
        (true, "/", 11, "at most 10 redirects"),
        (true, &other.url(), 1, "redirects stay on the target"),
    ] {
        let location = format!("Location: {location}");
        let mut server = KnownServer::start(move |_: &_| response(302, &[&location], "")).unwrap();
        let ran = load(&dir, &server, &format!("[[request]]\npath = '/'\nfollow_redirects = {follows}"));
        ran.has("requests.ok", 0).has("failures.0.status", 302).says(reason);
        assert_eq!(ran.number("requests.failed") as usize * sent, server.stop().unwrap().len(), "{reason}");
    }
    assert_eq!(other.requests(), 0);
}

#[test]
fn a_redirect_is_followed_after_the_server_has_closed_the_connection() {
    let dir = TestDir::shared();
    let mut server = KnownServer::start(|seen: &SeenRequest| match path(seen).as_str() {
        "/old" => behaviour::send_and_close(b"HTTP/1.0 302 Found\r\nLocation: /new\r\n\r\n"),
        _ => response(200, &[], ""),
    })
    .unwrap();
    let ran = load(&dir, &server, "[[request]]\npath = '/old'\nfollow_redirects = true").exits(0);
    ran.has("requests.failed", 0).has("requests.ok", count(&server.stop().unwrap(), "/new"));
}

#[test]
fn checks_on_json_values_and_absent_text_decide_which_requests_fail() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(|_: &_| response(200, &[], ORDER)).unwrap());
    let checks = [
        ("expect_json = { state = 'paid', total = 12.5, gift = false, 'items[1].id' = 8 }", true),
        ("expect_json = { 'items[*].id' = 9 }", true),
        ("not_contains = 'error'", true),
        ("expect_json.state = 'pai'", false),
        ("expect_json.gift = 'false'", false),
        ("expect_json.missing = 1", false),
        ("not_contains = 'paid'", false),
    ];
    let requests =
        checks.iter().enumerate().map(|(n, (check, _))| format!("[[request]]\nclass = 'c{n}'\npath = '/'\n{check}\n"));
    dir.write("a.toml", String::from_iter(requests));
    let ran = dir.json(&format!("load {} --workload a.toml -R 1k -d 200ms", server.url()));
    for (n, (_, passes)) in checks.into_iter().enumerate() {
        let (some, none) = if passes { ("ok", "failed") } else { ("failed", "ok") };
        ran.within(&format!("classes.c{n}.requests.{some}"), 1.0..).has(&format!("classes.c{n}.requests.{none}"), 0);
    }
    ran.has("failures.0.cause", "content").says("expect_json missing");
}

#[test]
fn captures_pick_a_match_undo_an_encoding_and_read_cookies() {
    let dir = TestDir::shared();
    let mut server = KnownServer::start(|seen: &SeenRequest| match path(seen).as_str() {
        "/order" => response(200, &["Set-Cookie: xsrf=a%3D%3D"], ORDER),
        _ => response(200, &[], "<i>one</i> <i>salt &amp; pepper</i> <i>three</i>"),
    })
    .unwrap();
    let workload = r#"
        [[visit]]
        [[visit.page]]
        path = "/order"
        capture = { last = { json = "items[*].id", pick = "last" }, xsrf = { cookie = "xsrf", decode = "url" } }
        [[visit.page]]
        path = "/list"
        capture.name = { regex = "<i>(.*?)</i>", pick = 1, decode = "html" }
        [[visit.page]]
        path = "/items/{{last}}"
        headers = { X-Xsrf = "{{xsrf}}", X-Name = "{{name}}" }
    "#;
    load(&dir, &server, workload).exits(0);
    let last = &server.stop().unwrap()[2];
    let sent = [path(last), header(last, "x-xsrf").unwrap(), header(last, "x-name").unwrap()];
    assert_eq!(sent, ["/items/9", "a==", "salt & pepper"]);
}

#[test]
#[ignore = "needs gzip, brotli and zstd"]
fn compressed_bodies_are_unpacked_for_checks_and_captures_only() {
    let dir = TestDir::shared();
    dir.write("order", format!("{}{ORDER}", " ".repeat(100_000)));
    let workload = "[[visit]]\n[[visit.page]]\npath = '/whole'\nexpect_json.state = 'paid'\ncapture.id.json = 'items[2].id'\n\
                    [[visit.page]]\nclass = 'unread'\npath = '/cut/{{id}}'\n\
                    [[visit.page]]\nclass = 'read'\npath = '/cut/{{id}}'\nnot_contains = 'error'";
    for (program, coding) in [("gzip", "gzip"), ("brotli", "br"), ("zstd", "zstd")] {
        Finished::from(dir.shell(&format!("{program} -c order >packed"))).exits(0);
        let (packed, coding) = (std::fs::read(dir.path("packed")).unwrap(), format!("Content-Encoding: {coding}"));
        let mut server = KnownServer::start(move |seen: &SeenRequest| {
            response(200, &[&coding], if path(seen) == "/whole" { &packed } else { &packed[..packed.len() / 2] })
        })
        .unwrap();
        let ran = load(&dir, &server, workload);
        assert_eq!(path(&server.stop().unwrap()[1]), "/cut/9", "{program}");
        ran.has("classes.read.requests.ok", 0).says("the body can be decompressed");
        ran.within("requests.failed", 1.0..).has("requests.failed", ran.number("classes.read.requests.failed"));
    }
}

#[test]
#[ignore = "needs gzip"]
fn the_start_of_a_compressed_body_is_checked_even_if_its_end_is_not_kept() {
    let dir = TestDir::shared();
    Finished::from(dir.shell("{ echo start; head -c 5000000 /dev/urandom; } | gzip -1 >packed")).exits(0);
    let packed = std::fs::read(dir.path("packed")).unwrap();
    let server = KnownServer::start(move |_: &_| response(200, &["Content-Encoding: gzip"], &packed)).unwrap();
    dir.write("a.toml", "[[request]]\npath = '/'\ncontains = 'start'");
    dir.run(&format!("probe {} --workload a.toml", server.url())).exits(0);
}
