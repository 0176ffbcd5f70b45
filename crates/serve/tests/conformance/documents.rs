//! Files and rendered pages: what is sent, and what never is.

use corewise_serve::{ConcurrencyModel, PhpHandler};
use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::support::{TestServer, each_model, pattern};

#[test]
fn files_and_their_parts_arrive_intact_with_every_switch() {
    each_model(|model| {
        for (cache, sendfile) in [(true, true), (true, false), (false, true), (false, false)] {
            let server = TestServer::new(model, |config| (config.cache, config.sendfile) = (cache, sendfile));
            let mut client = server.connect();
            for length in [0, 10, 16_384, 16_385, 131_072, 5_000_001] {
                let content = pattern(length);
                server.write("file", &content);
                assert!(client.get("/file").body == content, "{length} bytes, cache {cache}, sendfile {sendfile}");
                let head = client.request("HEAD", "/file", "").read(true).unwrap();
                assert_eq!(head.header("content-length"), Some(&*length.to_string()));
                if length > 0 {
                    let part = client.request("GET", "/file", &format!("Range: bytes=3-{}\r\n", length - 2)).response();
                    assert_eq!(part.header("content-range"), Some(&*format!("bytes 3-{}/{length}", length - 2)));
                    assert!(part.status == 206 && part.body == content[3..length - 1]);
                }
            }
            assert_eq!(server.count("/cache/hits") > 0, cache);
        }
    });
}

#[test]
fn conditions_and_ranges_follow_their_order_of_precedence() {
    each_model(|model| {
        let server = TestServer::plain(model);
        let mut client = server.connect();
        let first = client.get("/");
        let (tag, date) = (first.header("etag").unwrap(), first.header("last-modified").unwrap());
        let past = "Sun, 06 Nov 1994 08:49:37 GMT";
        for (headers, expected) in [
            (format!("If-None-Match: \"other\", W/{tag}"), (304, "")),
            (format!("If-None-Match: \"other\"\r\nIf-Modified-Since: {date}"), (200, "home")),
            (format!("If-Modified-Since: {date}"), (304, "")),
            (format!("If-Modified-Since: {past}"), (200, "home")),
            ("If-Modified-Since: yesterday".into(), (200, "home")),
            (format!("If-Match: W/{tag}"), (412, "Precondition Failed")),
            (format!("If-Match: {tag}\r\nIf-Unmodified-Since: {past}"), (200, "home")),
            (format!("If-Unmodified-Since: {past}"), (412, "Precondition Failed")),
            (format!("Range: bytes=-2\r\nIf-Range: {tag}"), (206, "me")),
            (format!("Range: bytes=1-\r\nIf-Range: {date}"), (206, "ome")),
            ("Range: bytes=1-\r\nIf-Range: \"other\"".into(), (200, "home")),
            ("Range: bytes=4-".into(), (416, "Range Not Satisfiable")),
        ] {
            assert_eq!(
                client.request("GET", "/", &format!("{headers}\r\n")).response().status_and_body(),
                expected,
                "{headers}"
            );
        }
    });
}

#[test]
fn paths_are_decoded_and_folders_have_indexes() {
    each_model(|model| {
        let server = TestServer::plain(model);
        server.write("a b/index.html", "index");
        server.write("a b/é+.CSS", "style");
        server.link("inside", server.path("a b"));
        let mut client = server.connect();
        assert_eq!(client.get("/a%20b/?q").header("content-type"), Some("text/html"));
        assert_eq!(client.get("//inside/./x/../%C3%A9+.CSS").header("content-type"), Some("text/css"));
        assert_eq!(client.get("//other.test/../a%20b?q=1").header("location"), Some("/a%20b/?q=1"));
        assert_eq!(client.get("/index.html/").status, 404);
        assert_eq!(client.request("DELETE", "/", "").response().header("allow"), Some("GET, HEAD"));
        let server = TestServer::new(model, |config| config.fallback = Some("/index.html".into()));
        assert_eq!(server.get("/no/such/page").status_and_body(), (200, "home"));
    });
}

#[test]
fn nothing_outside_the_root_no_dot_file_and_no_php_source_is_sent() {
    let refused: [(u16, &[&str]); 3] = [
        (
            400,
            &["/../outside", "/%2e%2e/outside", "/..%2foutside", "/a/../../outside", "/page.php%00.txt", "../outside"],
        ),
        (
            404,
            &["/out", "/absolute", "/up/outside", "/sibling", "/loop", "/pipe", "/%252e%252e/outside", "/..\\outside"],
        ),
        (404, &["/.env", "/%2eenv", "/.git/config", "/dotted", "/page.php/", "/page.php/.", "/page.php%20"]),
    ];
    let sources = ["page.php", "a.PHP", "a.php~", "a.php.bak", "a.php5", "a.phtml", "a.pht", "a.inc"];
    each_model(|model| {
        let server = TestServer::plain(model);
        ["../outside", "../release-2/file", ".env", ".git/config"]
            .iter()
            .chain(&sources)
            .for_each(|name| server.write(name, "secret"));
        for (name, target) in [("out", "../outside"), ("up", ".."), ("sibling", "../release-2/file"), ("loop", "loop")]
        {
            server.link(name, target);
        }
        server.link("absolute", server.path("../outside"));
        server.link("dotted", ".env");
        server.link("source.txt", "page.php");
        mknodat(CWD, server.path("pipe"), FileType::Fifo, Mode::RWXU, 0).unwrap();
        let mut client = server.connect();
        for (status, targets) in refused {
            targets.iter().for_each(|target| assert_eq!(client.get(target).status, status, "{target}"));
        }
        for name in sources.iter().chain(&["source.txt", "page%2Ephp"]) {
            assert_eq!(client.get(&format!("/{name}")).status_and_body(), (403, "Forbidden"), "{name}");
        }
    });
}

#[test]
fn a_name_that_only_resembles_source_is_sent_and_so_is_the_well_known_folder() {
    let server = TestServer::plain(ConcurrencyModel::Event { shared_listener: false });
    for (name, content, status) in [
        ("Acme.Inc.pdf", "%PDF-1.7", 200),
        ("Acme.Inc.zip", "PK", 200),
        ("Acme.Inc-2026.txt", "Annual report", 200),
        ("jquery.inc.js", "let a;", 200),
        ("intro.php.html", "&lt;?php", 200),
        ("logo.php.svg", "<?xml version='1.0'?>", 200),
        ("page.php.html", "<p><?PHP echo $password;", 403),
        ("Settings.Inc.bak", "<?\n$password = 1;", 403),
        ("config.php.gz", "compressed", 403),
        ("config.inc.20260301", "", 403),
        ("config.php.save", "", 403),
        (".well-known/security.txt", "Contact:", 200),
        (".well-known/acme-challenge/token", "token", 200),
        (".well-known/.env", "secret", 404),
        (".well-known/a.inc", "secret", 403),
        (".well-known.bak/file", "secret", 404),
        ("folder/.well-known/file", "secret", 404),
    ] {
        server.write(name, content);
        let response = server.get(&format!("/{name}"));
        assert_eq!(response.status, status, "{name}");
        assert!(status != 200 || response.status_and_body().1 == content, "{name}");
    }
}

#[test]
fn a_rendered_page_follows_from_its_id_and_has_exactly_its_size() {
    each_model(|model| {
        let server = TestServer::new(model, |config| config.app = PhpHandler::Render);
        let mut client = server.connect();
        for (query, bytes, id) in [("id=7", 20_000, 7), ("bytes=128&id=18446744073709551615", 128, u64::MAX)] {
            let response = client.get(&format!("/any/page.php?{query}"));
            let (status, page) = response.status_and_body();
            assert_eq!((status, page.len()), (200, bytes));
            assert!(page.starts_with("<!doctype html>") && page.ends_with(&format!("<!-- page {id} -->")));
        }
        let [one, again, two] =
            [1, 1, 2].map(|id| client.get(&format!("/page.php?id={id}")).status_and_body().1.to_owned());
        assert!(one == again && one[100..200] != two[100..200]);
        assert!(one.contains("&lt;beta&gt;") && !one.contains("<beta>") && one.matches("<tr>").count() > 100);
        for query in ["bytes=127", "bytes=1048577", "id=x"] {
            assert_eq!(client.get(&format!("/page.php?{query}")).status, 400);
        }
    });
}
