//! What the real web servers do on the wire: TLS, HTTP/2, and holding idle connections.

use std::process::Command;

use super::*;

const SERVERS: [&str; 3] = ["nginx", "lighttpd", "apache"];

fn run(fixture: &Fixture, line: &str) -> String {
    let output = Command::new("sh").args(["-c", line]).current_dir(fixture.0.path()).output().unwrap();
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}

#[test]
#[ignore = "needs nginx, lighttpd, lighttpd-mod-openssl, Apache, curl and openssl"]
fn each_server_speaks_the_protocols_that_are_set_and_resumes_sessions() {
    for name in SERVERS {
        for (given, flag, version) in [
            ("tls=on", "--http2", "1.1"),
            ("tls=on http2=on", "--http2", "2"),
            ("http2=on", "--http2-prior-knowledge", "2"),
        ] {
            let fixture = Fixture::new();
            let running = fixture.start(&resolve(name, given).unwrap()).unwrap();
            let (port, scheme) = (running.address.port(), if given.contains("tls") { "https" } else { "http" });
            fixture.write("trusted.pem", running.certificate.as_deref().unwrap_or_default());
            for host in ["localhost", "127.0.0.1"] {
                let curl = "curl -4sS --noproxy '*' --cacert trusted.pem -w ' %{http_version}'";
                let response = run(&fixture, &format!("{curl} {flag} {scheme}://{host}:{port}/"));
                assert_eq!(response, format!("hello {version}"), "{name} {given}");
            }
            if given == "tls=on" {
                let request = r"printf 'GET / HTTP/1.0\r\n\r\n'";
                let client = format!("{request} | openssl s_client -ign_eof -connect 127.0.0.1:{port}");
                assert_contains(&run(&fixture, &format!("{client} -sess_out session")), "New, TLSv1.3");
                assert_contains(&run(&fixture, &format!("{client} -sess_in session")), "Reused, TLSv1.3");
            }
        }
    }
}

#[test]
#[ignore = "needs nginx, lighttpd, Apache and 20,000 descriptors"]
fn the_tuned_servers_keep_ten_thousand_idle_connections() {
    fn ask(mut stream: &TcpStream) -> std::io::Result<()> {
        stream.write_all(b"GET /index.html HTTP/1.1\r\nHost: a\r\n\r\n")?;
        let (mut response, mut buffer) = (Vec::new(), [0; 1024]);
        while !response.ends_with(b"hello") {
            match stream.read(&mut buffer)? {
                0 => return Err(std::io::ErrorKind::UnexpectedEof.into()),
                count => response.extend(&buffer[..count]),
            }
        }
        Ok(())
    }
    corewise_sys::descriptors::raise_limit();
    for (name, given) in SERVERS.map(|name| (name, "")).into_iter().chain([("apache", "mpm=worker")]) {
        let fixture = Fixture::new();
        let running = fixture.start(&resolve(name, given).unwrap()).unwrap();
        let open = |number| {
            let stream = TcpStream::connect(running.address).unwrap();
            // A reset leaves no port in TIME_WAIT for the tests that follow.
            socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
            stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
            ask(&stream).unwrap_or_else(|error| panic!("{name} {given}, connection {number}: {error}"));
            stream
        };
        let streams: Vec<_> = (0..10_000).map(open).collect();
        assert!(streams.iter().step_by(50).all(|stream| ask(stream).is_ok()), "{name} {given}");
    }
}

#[test]
#[ignore = "needs Apache"]
fn apache_gets_the_pool_that_was_asked_for_or_refuses() {
    for (given, workers, threads) in
        [("workers=20 threads=70", 20, 70), ("mpm=worker workers=3 threads=5", 3, 5), ("mpm=prefork workers=30", 30, 1)]
    {
        let fixture = Fixture::new();
        let mut running = fixture.start(&resolve("apache", given).unwrap()).unwrap();
        let pids = running.pids()["web"].clone();
        assert_eq!(pids.len(), workers + 1, "{given}");
        // A threaded worker also has its first thread and one that listens.
        let expected = if threads > 1 { threads + 2 } else { 1 };
        eventually(|| (fs::read_dir(format!("/proc/{}/task", pids[1])).unwrap().count() == expected).then_some(()));
        assert!(get(&running, 1).ends_with("hello") && running.doubts.is_empty() && running.crashed().is_none());
    }
    for (given, error) in [
        ("mpm=prefork http2=on", "cannot serve HTTP/2"),
        ("mpm=prefork threads=2", "each worker has one"),
        ("mpm=worker connections=1000", "one for each of its 256 threads"),
        ("connections=1000", "two or more times threads"),
    ] {
        assert_contains(&resolve("apache", given).unwrap_err().0, error);
    }
}

#[test]
#[ignore = "needs nginx"]
fn nginx_leaves_out_sendfile_only_where_it_would_delay_each_response() {
    for (given, sendfile) in [("", "true"), ("http2=on tls=on", "true"), ("http2=on", "false")] {
        assert_eq!(resolve("nginx", given).unwrap().settings()["sendfile"], sendfile, "{given}");
    }
}
