//! HTTPS against real nginx.

use corewise_testkit::behaviour::delay;
use corewise_testkit::server::KnownServer;

use crate::nginx::Nginx;
use crate::support::{TestDir, ms};

const TEN_REQUESTS: &str = "-R 20 -c 1 -d 500ms --arrivals uniform";

#[test]
#[ignore = "needs nginx and openssl"]
fn the_address_the_server_name_and_the_host_are_set_separately() {
    let dir = TestDir::shared();
    let nginx = Nginx::start(
        &dir,
        "server { LISTEN ssl default_server; ssl_reject_handshake on; root .; } server { LISTEN; server_name shop.test other.test; }",
    );
    let address = format!("127.0.0.1:{}", nginx.port);
    dir.json(&format!("load https://{address} -k {TEN_REQUESTS}"))
        .exits(3)
        .has("faults.tls", 10)
        .says("UnrecognisedName");

    let ran = dir.json(&format!(
        "load https://shop.test --connect-to {address} -H 'Host: other.test' --cacert cert.pem {TEN_REQUESTS}"
    ));
    ran.exits(0).has("requests.ok", 10).has("tls.full_handshakes", 1).says("TLS13");
    assert!(nginx.log(&dir, 10).iter().all(|line| line[..4] == ["HTTP/1.1", "200", "other.test", "shop.test"]));
}

#[test]
#[ignore = "needs nginx and openssl"]
fn certificates_are_verified_unless_the_user_says_not() {
    let dir = TestDir::shared();
    let nginx = Nginx::start(&dir, "server { LISTEN ssl; }");
    let run =
        |question: &str, flags: &str| dir.json(&format!("{question} --connect-to 127.0.0.1:{} {flags}", nginx.port));
    for question in [&format!("load {TEN_REQUESTS}"), "capacity"] {
        run(question, "https://shop.test").exits(3).says("invalid peer certificate");
        run(question, "https://other.test --cacert cert.pem").exits(3).says("not valid for name");
    }
    run("load", "https://shop.test --cacert key.pem").exits(2).says("no certificate");
    nginx.log(&dir, 0);
    run(&format!("load {TEN_REQUESTS}"), "https://other.test --insecure").exits(0).has("requests.ok", 10);
}

#[test]
#[ignore = "needs nginx and openssl"]
fn sessions_are_resumed_unless_the_user_says_not() {
    let dir = TestDir::shared();
    let nginx = Nginx::start(&dir, "server { LISTEN ssl; }");
    for (flag, resumed) in [("", 9), ("--no-resumption", 0)] {
        let ran = dir
            .json(&format!("load https://127.0.0.1:{} -k --new-connection {TEN_REQUESTS} {flag}", nginx.port))
            .exits(0);
        ran.has("tls.resumed_handshakes", resumed).has("tls.full_handshakes", 10 - resumed);
        assert_eq!(nginx.log(&dir, 10).iter().filter(|line| line[4] == "r").count(), resumed as usize);
    }
}

#[test]
#[ignore = "needs nginx and openssl"]
fn large_bodies_pass_whole_in_both_directions_in_every_protocol() {
    let dir = TestDir::exclusive();
    for (scheme, listen, flags) in
        [("https", "ssl", "-k"), ("https", "ssl http2", "-k --http2"), ("http", "http2", "--http2")]
    {
        let nginx = Nginx::start(&dir, &format!("server {{ LISTEN {listen}; dav_methods PUT; }}"));
        let run = |rest| {
            dir.json(&format!("load {flags} {TEN_REQUESTS} {scheme}://127.0.0.1:{}/{rest}", nginx.port)).exits(0)
        };
        run("large").has("requests.ok", 10).has("connections_opened", 1);
        run("large -X HEAD").has("requests.ok", 10);
        run("copy -X PUT --body @large").has("requests.ok", 10).has("connections_opened", 1);
        assert!(dir.read("copy") == dir.read("large"));
        std::fs::remove_file(dir.path("copy")).unwrap();
    }
}

#[test]
#[ignore = "needs nginx and openssl"]
fn a_server_without_tls_is_named_as_such() {
    let dir = TestDir::shared();
    let nginx = Nginx::start(&dir, "server { LISTEN; }");
    dir.json(&format!("load https://127.0.0.1:{} -k {TEN_REQUESTS}", nginx.port)).exits(3).says("TLS failed");
}

#[test]
#[ignore = "needs nginx and openssl"]
fn requests_that_come_during_handshakes_do_not_each_open_a_connection() {
    let dir = TestDir::exclusive();
    for (listen, flags) in [("ssl", ""), ("ssl http2", "--http2")] {
        let nginx = Nginx::start(&dir, &format!("server {{ LISTEN {listen}; access_log off; }}"));
        let ran =
            dir.json(&format!("load https://127.0.0.1:{} -k --no-resumption {flags} -t 1 -R 2k -d 1s", nginx.port));
        ran.exits(0).within("connections_opened", ..100.0).within("latency_ms.p50", ..10.0);
    }
}

#[test]
#[ignore = "needs nginx and openssl"]
fn a_slow_server_behind_tls_gets_the_connections_that_its_latency_takes() {
    let (dir, back_end) = (TestDir::exclusive(), KnownServer::start(delay(ms(200))).unwrap());
    let nginx =
        Nginx::start(&dir, &format!("server {{ LISTEN ssl; location / {{ proxy_pass {}; }} }}", back_end.url()));
    let ran = dir.json(&format!("load https://127.0.0.1:{} -k -t 1 -R 300 -d 1s", nginx.port)).exits(0);
    ran.within("connections_opened", 55.0..130.0).within("latency_ms.p90", 200.0..280.0);
}
