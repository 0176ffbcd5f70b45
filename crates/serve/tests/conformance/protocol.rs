//! Framing: where requests and connections end, and what is refused.

use std::io::Read;
use std::net::Shutdown;

use corewise_serve::PhpHandler;

use crate::support::{TestServer, each_model, pattern};

#[test]
fn pipelined_requests_get_their_responses_in_order() {
    each_model(|model| {
        let server = TestServer::new(model, |config| config.app = PhpHandler::Render);
        server.write("large", pattern(50_000));
        let round =
            ["GET / ", "GET /large ", "POST / ", "GET /none ", "GET /a.php?bytes=300 "].map(|start| match start {
                "POST / " => format!("{start}HTTP/1.1\r\nHost: a\r\nContent-Length: 18\r\n\r\nGET / HTTP/1.0\r\n\r\n"),
                _ => format!("{start}HTTP/1.1\r\nHost: a\r\n\r\n"),
            });
        let mut client = server.connect();
        client.send(round.concat().repeat(100)).0.get_ref().shutdown(Shutdown::Write).unwrap();
        for expected in [(200, 4), (200, 50_000), (405, 18), (404, 9), (200, 300)].repeat(100) {
            let response = client.response();
            assert_eq!((response.status, response.body.len()), expected);
        }
        assert!(client.is_closed());
    });
}

#[test]
fn a_request_may_come_a_byte_at_a_time() {
    each_model(|model| {
        let server = TestServer::plain(model);
        let mut client = server.connect();
        for byte in
            "\r\nGET / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2;x=y\r\nab\r\n0\r\nA: b\r\n\r\n"
                .bytes()
        {
            client.send([byte]);
            std::thread::yield_now();
        }
        assert_eq!(client.response().status_and_body(), (200, "home"));
        assert_eq!(client.get("http://site.test").status_and_body(), (200, "home"));
        assert_eq!(client.request("OPTIONS", "*", "").response().status, 200);
    });
}

#[test]
fn the_version_and_the_connection_header_decide_whether_it_is_kept() {
    each_model(|model| {
        let server = TestServer::plain(model);
        for last in ["HTTP/1.0\r\n", "HTTP/1.1\r\nHost: a\r\nConnection: TE, Close\r\n"] {
            let mut client = server.connect();
            let kept = client.send("GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n").response();
            assert_eq!(kept.header("connection"), Some("keep-alive"));
            assert!(kept.header("date").is_some_and(|date| httpdate::parse_http_date(date).is_ok()));
            let ended = client.send(format!("GET / {last}\r\nGET /ignored HTTP/1.0\r\n\r\n")).response();
            assert_eq!((ended.status_and_body(), ended.keep_alive), ((200, "home"), false));
            assert!(client.is_closed());
        }
    });
}

#[test]
fn a_client_that_expects_it_is_told_to_continue() {
    each_model(|model| {
        let server = TestServer::plain(model);
        let (mut client, mut interim) = (server.connect(), [0; 25]);
        client.request("GET", "/", "Expect: 100-continue\r\nContent-Length: 2\r\n").0.read_exact(&mut interim).unwrap();
        assert_eq!(&interim, b"HTTP/1.1 100 Continue\r\n\r\n");
        assert_eq!(client.send("ab").response().status_and_body(), (200, "home"));
    });
}

#[test]
fn a_bad_request_gets_its_status_and_ends_the_connection() {
    let post = |rest: &str| format!("POST / HTTP/1.1\r\nHost: a\r\n{rest}");
    let chunked = |body: &str| post(&format!("Transfer-Encoding: chunked\r\n\r\n{body}"));
    let cases = [
        (400, "\x16\x03\x01 hello\r\n\r\n".into()),
        (400, "GET / HTTP/1.1\r\n\r\n".into()),
        (400, post("Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n")),
        (400, post("Content-Length: 1\r\nContent-Length: 2\r\n\r\nab")),
        (400, chunked("zz\r\n")),
        (400, chunked("1\r\nab\r\n0\r\n\r\n")),
        (400, chunked("11111111111111111\r\n")),
        (413, post("Expect: 100-continue\r\nContent-Length: 1001\r\n\r\n")),
        (413, chunked(&"1\r\na\r\n".repeat(500))),
        (413, chunked(&format!("1;{}", "x".repeat(5000)))),
        (414, format!("GET /{} HTTP/1.1\r\n\r\n", "a".repeat(100_000))),
        (417, post("Expect: more\r\n\r\n")),
        (431, post(&format!("Cookie: {}\r\n\r\n", "a".repeat(100_000)))),
        (501, post("Transfer-Encoding: gzip, chunked\r\n\r\n")),
        (505, "GET / HTTP/2.0\r\n\r\n".into()),
    ];
    each_model(|model| {
        let server = TestServer::new(model, |config| config.max_body_bytes = 1000);
        for (status, request) in &cases {
            let mut client = server.connect();
            let response = client.send(format!("{request}GET / HTTP/1.0\r\n\r\n")).response();
            assert_eq!(
                (response.status, response.keep_alive, client.is_closed()),
                (*status, false, true),
                "{request:.80}"
            );
        }
    });
}
