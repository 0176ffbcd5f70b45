//! Client certificates and Unix sockets, against real nginx.

use crate::nginx::Nginx;
use crate::support::{Finished, TestDir};

const TEN_REQUESTS: &str = "-R 50 -c 1 -d 200ms --arrivals uniform";

#[test]
#[ignore = "needs nginx and openssl"]
fn a_server_that_demands_a_client_certificate_gets_it() {
    let dir = TestDir::shared();
    for name in ["client", "stranger"] {
        let key = format!("-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key");
        Finished::from(dir.shell(&format!("openssl req -x509 {key} -out {name}.pem -subj /CN={name}"))).exits(0);
    }
    let nginx = Nginx::start(&dir, "server { LISTEN ssl; ssl_client_certificate client.pem; ssl_verify_client on; }");
    let load = |flags: &str| dir.json(&format!("load https://127.0.0.1:{} -k {TEN_REQUESTS} {flags}", nginx.port));
    dir.write("both.pem", dir.read("client.pem") + &dir.read("client.key"));
    for (flags, status) in [
        ("--cert client.pem --key client.key --out run", "200"),
        ("--cert both.pem", "200"),
        ("--cert stranger.pem --key stranger.key", "400"),
        ("", "400"),
    ] {
        load(flags).has(&format!("statuses.{status}"), 10);
        assert!(nginx.log(&dir, 10).iter().all(|line| line[1] == status), "{flags}");
    }
    let key = dir.read("client.key");
    Finished::from(dir.shell(&format!("grep -rqF -e '{}' run", key.lines().nth(1).unwrap()))).exits(1);
    load("--cert client.pem").exits(2).says("key");
    load("--cert client.pem --key stranger.key").exits(2).says("key");
    load("--cert absent.pem --key client.key").exits(2).says("absent.pem");
    nginx.log(&dir, 0);
}

#[test]
#[ignore = "needs nginx and openssl"]
fn a_unix_socket_gets_the_requests_for_the_url_in_every_protocol() {
    let dir = TestDir::shared();
    let servers = "server { listen unix:plain.sock; listen unix:tls.sock ssl; listen unix:h2.sock http2; }";
    let nginx = Nginx::start(&dir, servers);
    for (target, protocol) in [
        ("http://shop.test --unix-socket plain.sock", "HTTP/1.1"),
        ("http://shop.test --unix-socket plain.sock --new-connection", "HTTP/1.1"),
        ("https://shop.test --unix-socket tls.sock --cacert cert.pem", "HTTP/1.1"),
        ("http://shop.test --unix-socket \"$PWD/h2.sock\" --http2", "HTTP/2.0"),
    ] {
        dir.json(&format!("load {target} {TEN_REQUESTS}")).has("requests.ok", 10);
        assert!(nginx.log(&dir, 10).iter().all(|line| line[..3] == [protocol, "200", "shop.test"]), "{target}");
    }
    dir.run("probe http://shop.test --unix-socket plain.sock").exits(0).says("hello");
    nginx.log(&dir, 1);
    for path in ["absent.sock", "index.html"] {
        dir.run(&format!("load http://shop.test --unix-socket {path} {TEN_REQUESTS}")).exits(3).says(path);
    }
}
