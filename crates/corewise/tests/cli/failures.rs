//! Failed requests are counted correctly, and come first in the result.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};

use corewise_testkit::behaviour::{OK, ScriptedReply, SeenRequest, send_after};
use corewise_testkit::server::KnownServer;
use serde_json::json;

use crate::support::peer::Peer;
use crate::support::{Finished, TestDir, ms, path};

const TWENTY_REQUESTS: &str = "-R 40 -d 500ms --arrivals uniform -t 1";

/// Fails every `nth` request for /pay.
fn failing(nth: usize) -> impl FnMut(&SeenRequest) -> ScriptedReply + Send {
    let mut count = 0;
    move |seen| {
        count += usize::from(path(seen).starts_with("/pay"));
        let fails = path(seen).starts_with("/pay") && count % nth == 0;
        send_after(ms(0), if fails { b"HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n" } else { OK })
    }
}

#[test]
fn a_class_that_always_fails_leads_the_result_and_keeps_its_row() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(failing(1)).unwrap());
    let pay = "[[request]]\nclass = 'pay'\nmethod = 'POST'\npath = '/pay/{{order}}?card=4111'";
    let values = "[values]\norder = { range = [70000, 79999] }";
    dir.write("shop.toml", format!("format_version = 1\n{values}\n[[request]]\nclass = 'home'\npath = '/'\n{pay}"));
    let ran = dir.json(&format!("load {} --workload shop.toml {TWENTY_REQUESTS} --out run", server.url())).exits(1);
    let count = ran.get("classes.pay.requests.failed");
    assert_eq!(ran.get("failures").as_array().unwrap().len(), 1);
    ran.has("failures.0.class", "pay").has("failures.0.cause", "status").has("failures.0.status", 503);
    ran.has("failures.0.count", count.clone()).has("failures.0.example", "POST /pay/{value}");
    ran.has("failures.0.examples.0.request", "POST /pay/{value}").has("failures.0.examples.0.status", 503);

    let text = dir.run("report run").out;
    let first_fact = text.lines().find(|line| line.starts_with("  Errors") || line.starts_with("  SLO")).unwrap();
    assert!(first_fact.contains("pay: unexpected status 503"), "{text}");
    let row = text.lines().find(|line| line.starts_with("  pay ")).unwrap();
    assert!(row.split_whitespace().rev().take(2).eq([&*count.to_string(), "0"]), "{text}");
}

#[test]
fn a_search_under_errors_at_any_load_names_them_and_gives_no_capacity() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(failing(2)).unwrap());
    // With one class and even arrivals, even the shortest trial meets an error.
    dir.write("pay.toml", "format_version = 1\n[[request]]\nclass = 'pay'\nmethod = 'POST'\npath = '/pay'");
    let flags = "--workload pay.toml --slo 'p50<1s' --max-rate 100 --budget 5s --arrivals uniform";
    let ran = dir.json(&format!("capacity {} {flags}", server.url())).exits(1);
    ran.has("capacity", json!(null)).has("objectives.0.limiting_clause", "errors<0.1%");
    ran.has("objectives.0.failures.0.class", "pay").has("objectives.0.failures.0.status", 503);
}

/// Sends this response as soon as a request's head has come. Then it reads the body, or closes without.
fn responding_early(response: &'static str, reads_body: bool) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut peer in listener.incoming().flatten() {
            let mut reader = BufReader::new(peer.try_clone().unwrap());
            reader.by_ref().lines().map_while(Result::ok).find(String::is_empty);
            drop(peer.write_all(
                format!("HTTP/1.1 {response}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").as_bytes(),
            ));
            drop(reads_body.then(|| std::io::copy(&mut reader, &mut std::io::sink())));
        }
    });
    address
}

#[test]
fn a_response_that_comes_before_the_end_of_an_upload_is_counted() {
    let dir = TestDir::shared();
    dir.write("upload", vec![b'x'; 16 << 20]);
    let upload = |response, reads_body| {
        dir.json(&format!(
            "load {} --body @upload -R 8 -d 1s --arrivals uniform",
            responding_early(response, reads_body)
        ))
    };
    upload("413 Too Large", false)
        .has("statuses.413", 8)
        .has("faults", json!({"status": 8}))
        .has("connections_opened", 8);
    upload("200 OK", false).has("statuses.200", 8).has("faults", json!({"upload_cut_off": 8}));
    upload("200 OK", true).has("requests.ok", 8);
}

/// Runs a load against Node's HTTP/2 server with these options and this handler of a `stream`.
fn node(dir: &TestDir, options: &str, handler: &str, flags: &str) -> Finished {
    let server = format!("require('http2').createServer({options}).on('stream', stream => {{ {handler} }})");
    let listen = "listen(0, '127.0.0.1', function () { console.log(String(this.address().port)) })";
    let server = Peer::script(dir, "node", &format!("{server}.on('sessionError', () => {{}}).{listen}"));
    dir.json(&format!("load 127.0.0.1:{} --http2 {flags}", server.port))
}

#[test]
#[ignore = "needs node"]
fn a_grpc_call_is_ok_only_with_the_status_zero() {
    let dir = TestDir::shared();
    let trailer = |code| {
        let trailers = format!("stream.on('wantTrailers', () => stream.sendTrailers({{'grpc-status': {code}}}))");
        format!("stream.respond({{}}, {{waitForTrailers: true}}); {trailers}; stream.end('x')")
    };
    node(&dir, "{}", &trailer(0), TWENTY_REQUESTS).has("requests.ok", 20);
    let typed =
        |kind, content| format!("stream.respond({{'content-type': 'application/{kind}'}}); stream.end('{content}')");
    node(&dir, "{}", &typed("grpc", "x"), TWENTY_REQUESTS).has("requests.failed", 20).has("failures.0.status", 2);
    let in_head = "stream.respond({'grpc-status': 14}, {endStream: true})".to_owned();
    for handler in [trailer(14), in_head, typed("grpc-web", "grpc-status:14")] {
        let ran = node(&dir, "{}", &handler, TWENTY_REQUESTS);
        ran.has("requests.failed", 20).has("failures.0.cause", "grpc_status").has("failures.0.status", 14);
    }
}

#[test]
#[ignore = "needs node"]
fn a_server_without_a_header_table_is_served() {
    let options = "{settings: {headerTableSize: 0}}";
    node(&TestDir::shared(), options, "stream.respond(); stream.end('x')", TWENTY_REQUESTS)
        .has("requests.ok", 20)
        .has("retries", 0);
}
