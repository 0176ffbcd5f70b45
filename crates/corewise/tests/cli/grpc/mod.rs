//! gRPC against grpcio and etcd.

use serde_json::json;

use crate::support::peer::Peer;
use crate::support::{TestDir, free_port, wait_until};

const TEN_CALLS: &str = "-R 40 -d 250ms --arrivals uniform -t 1";
const SERVER: &str = concat!("/usr/bin/python3 ", env!("CARGO_MANIFEST_DIR"), "/tests/cli/grpc/server.py");

/// The server, and its URL up to the method.
fn grpcio(dir: &TestDir) -> (Peer, String) {
    dir.write("shop.proto", include_str!("shop.proto"));
    let server = Peer::start(dir, &format!("exec {SERVER} 0"));
    let url = format!("grpc://127.0.0.1:{}/shop.Orders", server.port);
    (server, url)
}

#[test]
#[ignore = "needs grpcio"]
fn a_call_is_ok_or_counted_by_its_status_with_reflection_or_a_file() {
    let dir = TestDir::shared();
    let (_server, url) = grpcio(&dir);
    for schema in ["", "--proto shop.proto"] {
        let body = r#"'{"id": 7, "placed": "2026-01-01T00:00:00Z"}'"#;
        dir.json(&format!("load {url}/Get --body {body} -c 2 --streams 4 -d 300ms {schema}"))
            .exits(0)
            .has("retries", 0);
        let ran = dir.run(&format!(r#"load {url}/Get --body '{{"id": 404}}' {TEN_CALLS} {schema}"#));
        ran.says("gRPC status 5 NOT_FOUND (10)").says("no such order");
    }
    dir.run(&format!(r#"probe {url}/Get --body '{{"id": 7}}' -H 'Customer: ann' --reveal"#))
        .says(r#""id":8,"customer":"ann""#);
}

#[test]
#[ignore = "needs grpcio"]
fn a_wrong_service_method_or_field_is_refused_before_the_load() {
    let dir = TestDir::shared();
    let (_server, url) = grpcio(&dir);
    for schema in ["", "--proto shop.proto"] {
        let refuses = |call: String, advice| _ = dir.run(&format!("load {call} {schema}")).exits(2).says(advice);
        refuses(format!("{url}s/Get"), "did you mean 'shop.Orders'?");
        refuses(format!("{url}/Wacth"), "did you mean 'Watch'?");
        refuses(format!(r#"{url}/Get --body '{{"custmer": "ann"}}'"#), "did you mean 'customer'?");
    }
}

#[test]
#[ignore = "needs grpcio"]
fn the_messages_of_a_server_stream_are_events() {
    let dir = TestDir::shared();
    let (_server, url) = grpcio(&dir);
    let watch = |body, flags| dir.json(&format!("load {url}/Watch --body '{body}' {TEN_CALLS} --time-events {flags}"));
    watch(r#"{"id": 4}"#, "").has("classes.first_event.requests.ok", 10).has("classes.event_gap.requests.ok", 30);
    watch(r#"{"id": 2, "customer": "a"}"#, "").has("requests.failed", 10).has("failures.0.status", 14);
    let ran = dir.run(&format!(r#"probe {url}/Watch --body '{{"id": 9999}}' --timeout 400ms"#));
    ran.says("or --hold if it never ends");
    watch(r#"{"id": 9999}"#, "--hold 500ms --streams 20").has("requests.ok", 10).has("connections_opened", 1);
}

#[test]
#[ignore = "needs grpcio and openssl"]
fn a_visit_has_values_checks_and_captures_over_tls() {
    let dir = TestDir::shared();
    let certificate = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem \
                       -subj /CN=test -addext subjectAltName=IP:127.0.0.1";
    let server = Peer::start(&dir, &format!("{certificate} && exec {SERVER} tls"));
    let workload = r#"
        values.name = { text = 8 }
        [[visit]]
        [[visit.page]]
        path = "/shop.Orders/Get"
        body = '{"id": 1, "customer": "{{name}}"}'
        expect_json.customer = "{{name}}"
        capture.next.json = "id"
        [[visit.page]]
        path = "/shop.Orders/Watch"
        body = '{"id": {{next}}}'
        expect_json."[1].id" = 1
    "#;
    let load = |workload: &str| {
        dir.write("visit.toml", workload);
        dir.json(&format!(
            "load grpcs://127.0.0.1:{} --cacert cert.pem --workload visit.toml -c 2 -d 500ms",
            server.port
        ))
    };
    load(workload).exits(0).within("requests.ok", 4.0..).within("tls.full_handshakes", 1.0..);
    load(&workload.replace("\" = 1", "\" = 2")).exits(1).has("failures.0.cause", "content");
    load(&workload.replace("{{next}}", "{{name}}")).exits(2).says("is not a valid shop.Order");
}

#[test]
#[ignore = "needs grpcio"]
fn a_command_that_speaks_only_grpc_is_started_and_loaded() {
    let flags = "--protocol grpc --path /shop.Orders/Get -c 2 -d 300ms";
    TestDir::shared().json(&format!("load --command '{SERVER} {{{{port}}}}' {flags}")).exits(0);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_returns_what_was_put() {
    let (dir, [port, peer_port]) = (TestDir::shared(), [free_port(), free_port()]);
    let (client, peer) = (format!("http://127.0.0.1:{port}"), format!("http://127.0.0.1:{peer_port}"));
    let flags = format!(
        "--listen-client-urls {client} --advertise-client-urls {client} --listen-peer-urls {peer} \
         --initial-advertise-peer-urls {peer} --initial-cluster default={peer} --heartbeat-interval 20 --election-timeout 200"
    );
    let _etcd = Peer::start(&dir, &format!("echo {port}; exec etcd {flags}"));
    let schema = "syntax = 'proto3'; package etcdserverpb;
        service KV { rpc Put(Entry) returns (Entries); rpc Range(Entry) returns (Entries); }
        message Entry { bytes key = 1; bytes value = 2; }
        message Stored { bytes key = 1; bytes value = 5; }
        message Entries { repeated Stored kvs = 2; }";
    dir.write("kv.proto", schema);
    let workload = r#"
        [[setup]]
        path = "/etcdserverpb.KV/Put"
        body = '{"key": "YQ==", "value": "Yg=="}'
        [[request]]
        path = "/etcdserverpb.KV/Range"
        body = '{"key": "YQ=="}'
        expect_json."kvs[0].value" = "Yg=="
    "#;
    dir.write("kv.toml", workload);
    let target = format!("grpc://127.0.0.1:{port} --workload kv.toml");
    wait_until("etcd serves", || dir.run(&format!("probe {target} --proto kv.proto")).code == Some(0));
    dir.json(&format!("load {target} --proto kv.proto -c 2 --streams 8 -d 200ms")).exits(0).has("faults", json!({}));
    dir.run(&format!("load {target}")).exits(2).says("--proto");
}
