//! Timeouts, metrics, the access log and graceful shutdown.

use std::fs;
use std::io::{BufRead, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use corewise_serve::{ConcurrencyModel, Config, PhpHandler, ServeError, Server};

use crate::support::{RawClient, TestServer, count, each_model, eventually};

/// More than the socket buffers at both ends hold.
const HUGE_FILE_BYTES: u64 = 64 << 20;

/// A client in the middle of a download that it is not reading.
fn downloading(server: &TestServer) -> RawClient {
    fs::File::options().create(true).append(true).open(server.path("huge")).unwrap().set_len(HUGE_FILE_BYTES).unwrap();
    let mut client = server.connect();
    client.request("GET", "/huge", "").0.fill_buf().unwrap();
    client
}

#[test]
fn stalled_clients_time_out() {
    let timeout = Duration::from_secs(1);
    each_model(|model| {
        let server = TestServer::new(model, |config| (config.timeout, config.idle_timeout) = (timeout, timeout));
        let (start, mut stalled) = (Instant::now(), downloading(&server));
        let [mut silent, mut idle, mut in_head, mut in_body, mut dripping] = [(); 5].map(|()| server.connect());
        idle.get("/");
        in_head.send("GET / HT");
        in_body.request("POST", "/", "Content-Length: 5\r\n").send("a");
        let mut drip = dripping.send("GET /").0.get_ref().try_clone().unwrap();
        eventually("the dripping client is cut off", || drip.write_all(b"a").is_err());
        assert!(start.elapsed() >= timeout && silent.is_closed() && idle.is_closed());
        assert_eq!([in_head.response().status, in_body.response().status], [408; 2]);
        eventually("only the status request is open", || server.count("/connections/open") == 1);
        assert!(stalled.read(false).is_none());
    });
}

#[test]
fn an_old_connection_ends_with_connection_close() {
    let age = Duration::from_millis(300);
    each_model(|model| {
        let server = TestServer::new(model, |config| config.keepalive_time = age);
        let (start, mut client) = (Instant::now(), server.connect());
        eventually("it is told to close", || !client.get("/").keep_alive);
        assert!(start.elapsed() >= age && client.is_closed());
    });
}

#[test]
fn a_slow_download_does_not_time_out() {
    each_model(|model| {
        let server = TestServer::new(model, |config| config.timeout = Duration::from_secs(2));
        let (mut client, mut piece) = (downloading(&server), vec![0; 32 << 10]);
        for _ in 0..40 {
            client.0.read_exact(&mut piece).unwrap();
            std::thread::sleep(Duration::from_millis(80));
        }
        let rest = HUGE_FILE_BYTES - 40 * piece.len() as u64;
        assert_eq!(std::io::copy(&mut client.0.take(rest), &mut std::io::sink()).unwrap(), rest);
    });
}

#[test]
fn slow_clients_do_not_hold_up_others() {
    each_model(|model| {
        let server = TestServer::plain(model);
        let mut slow: Vec<RawClient> = (0..8).map(|_| downloading(&server)).collect();
        for _ in 0..20 {
            slow.push_mut(server.connect()).send("GET / HTTP/1.1\r\nHo");
        }
        (0..20).for_each(|_| assert_eq!(server.get("/").status_and_body(), (200, "home")));
        eventually("they and the status request are pending", || server.count("/requests/pending") == 29);
    });
}

#[test]
fn an_idle_connection_gives_up_its_thread_to_one_that_waits() {
    let server = TestServer::plain(ConcurrencyModel::Thread { threads: count(1) });
    let mut idle = server.connect();
    idle.get("/");
    assert_eq!(server.get("/").status, 200);
    assert!(idle.is_closed());
}

#[test]
fn a_file_that_shrinks_on_its_way_breaks_the_connection() {
    each_model(|model| {
        for sendfile in [true, false] {
            let server = TestServer::new(model, |config| config.sendfile = sendfile);
            let mut client = downloading(&server);
            server.write("huge", "");
            assert!(client.read(false).is_none());
        }
    });
}

#[test]
fn a_stop_finishes_what_has_begun_and_takes_nothing_new() {
    each_model(|model| {
        let mut server = TestServer::plain(model);
        let (mut idle, mut in_head, mut download) = (server.connect(), server.connect(), downloading(&server));
        idle.get("/");
        in_head.send("GET / HTTP/1.1\r\n");
        eventually("the half request is in", || {
            server.count("/connections/open") == 4 && server.count("/requests/pending") == 3
        });
        server.stop.request();
        assert!(idle.is_closed());
        eventually("the port is closed", || TcpStream::connect(server.address).is_err());
        let last = in_head.send("Host: a\r\n\r\n").response();
        assert_eq!((last.status_and_body(), last.keep_alive), ((200, "home"), false));
        assert_eq!(download.response().body.len() as u64, HUGE_FILE_BYTES);
        drop(in_head);
        server.finish();
    });
}

#[test]
fn requests_are_counted_by_class_and_logged_in_combined_format() {
    each_model(|model| {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut server = TestServer::new(model, |config| {
            (config.app, config.access_log) = (PhpHandler::Render, Some(log.path().into()))
        });
        let mut client = server.connect();
        client.request("GET", "/?it's", "Referer: http://site.test/\r\nUser-Agent: a\" \"é\r\n").response();
        client.get("/page.php?bytes=500");
        client.request("HEAD", "/none", "").read(true);
        client.send("?\r\n\r\n").response();
        drop(client);
        let pointers = ["/requests/static", "/requests/dynamic", "/statuses/2xx", "/statuses/4xx"];
        assert_eq!(pointers.map(|pointer| server.count(pointer)), [3, 1, 2, 2]);
        server.finish();
        let lines = fs::read_to_string(log.path()).unwrap();
        let after_time = lines.lines().map(|line| {
            let (time, rest) = line.strip_prefix("127.0.0.1 - - [").unwrap().split_once("] ").unwrap();
            let age =
                jiff::Timestamp::now().duration_since(jiff::Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", time).unwrap());
            assert!((0..600).contains(&age.as_secs()));
            rest
        });
        let expected = [
            r#""GET /?it's HTTP/1.1" 200 4 "http://site.test/" "a\" \"\xc3\xa9""#,
            r#""GET /page.php?bytes=500 HTTP/1.1" 200 500 "-" "-""#,
            r#""HEAD /none HTTP/1.1" 404 0 "-" "-""#,
            r#""-" 400 11 "-" "-""#,
        ];
        assert_eq!(after_time.collect::<Vec<_>>(), expected);
    });
}

#[test]
fn an_invalid_configuration_is_refused_at_bind() {
    let server = TestServer::plain(ConcurrencyModel::Event { shared_listener: false });
    let good = || Config::new(server.path(""), ([127, 0, 0, 1], 0).into());
    let refusal = |config| Server::bind(config).err().unwrap();
    assert!(matches!(refusal(Config { listen: server.address, workers: count(2), ..good() }), ServeError::Listen(..)));
    assert!(matches!(refusal(Config { root: server.path("index.html"), ..good() }), ServeError::Root(..)));
    assert!(matches!(refusal(Config { cpus: vec![8000], ..good() }), ServeError::Cpu(8000)));
    assert!(matches!(refusal(Config { access_log: Some(server.path("no/log")), ..good() }), ServeError::Log(..)));
    assert!(matches!(refusal(Config { fallback: Some("/../a".into()), ..good() }), ServeError::Path(_)));
    assert!(matches!(refusal(Config { status_path: Some("status".into()), ..good() }), ServeError::Path(_)));
}
