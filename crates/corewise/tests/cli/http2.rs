//! HTTP/2 against real nginx.

use std::collections::BTreeSet;

use crate::nginx::Nginx;
use crate::support::TestDir;

#[test]
#[ignore = "needs nginx and openssl"]
fn after_a_goaway_the_unprocessed_streams_are_sent_again_and_counted_once() {
    let dir = TestDir::shared();
    let nginx = Nginx::start(&dir, "server { LISTEN http2; keepalive_requests 10; location / { return 200 ok; } }");
    for method in ["GET", "POST"] {
        let load = format!(
            "load 127.0.0.1:{} --http2 --streams 50 -X {method} -R 1000 -d 100ms --arrivals uniform",
            nginx.port
        );
        dir.json(&load).has("requests.scheduled", 100).has("requests.ok", 100).within("connections_opened", 10.0..);
        assert!(nginx.log(&dir, 100).iter().all(|line| line[..2] == ["HTTP/2.0", "200"]));

        let ran =
            dir.json(&format!("load 127.0.0.1:{} --http2 -c 1 --streams 25 -X {method} -d 200ms", nginx.port)).exits(0);
        ran.within("retries", 15.0..).has("requests.failed", 0);
        nginx.log(&dir, ran.number("requests.ok") as usize);
    }
}

#[test]
#[ignore = "needs nginx and openssl"]
fn the_connections_stay_as_many_as_given_whatever_the_servers_limit_on_streams() {
    let dir = TestDir::shared();
    for limit in [128, 4] {
        let block =
            format!("server {{ LISTEN ssl http2; keepalive_requests 9999999; http2_max_concurrent_streams {limit}; }}");
        let nginx = Nginx::start(&dir, &block);
        let ran =
            dir.json(&format!("load https://127.0.0.1:{} -k --http2 -c 3 --streams 8 -d 300ms", nginx.port)).exits(0);
        let log = nginx.log(&dir, ran.has("requests.failed", 0).number("requests.ok") as usize);
        assert_eq!(log.iter().map(|line| &line[5]).collect::<BTreeSet<_>>().len(), 3);
        assert_eq!(ran.has("retries", 0).out.contains("limits each HTTP/2 connection to 4 streams"), limit == 4);
    }
}

#[test]
#[ignore = "needs nginx and openssl"]
fn statuses_and_timeouts_count_as_in_http1() {
    let dir = TestDir::shared();
    let nginx = Nginx::start(
        &dir,
        "server { LISTEN http2; location /busy { return 503; } location /large { limit_rate 20k; } }",
    );
    let run = |path| {
        dir.json(&format!(
            "load 127.0.0.1:{}/{path} --http2 --streams 9 -R 10 -d 500ms --timeout 1s --arrivals uniform",
            nginx.port
        ))
    };
    run("busy").exits(1).has("statuses.503", 5);
    run("large").exits(1).has("requests.timed_out", 5).has("connections_opened", 1);
}

#[test]
#[ignore = "needs nginx and openssl"]
fn a_server_without_http2_is_never_measured_in_http1_instead() {
    let dir = TestDir::shared();
    for (scheme, listen) in [("http", ""), ("https", "ssl")] {
        let nginx = Nginx::start(&dir, &format!("server {{ LISTEN {listen}; }}"));
        let ran =
            dir.json(&format!("load {scheme}://127.0.0.1:{} -k --http2 -R 10 -d 500ms --arrivals uniform", nginx.port));
        ran.exits(3).says("does not speak HTTP/2");
    }
}
