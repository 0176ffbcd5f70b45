//! What goes on the wire, and how each kind of response is counted.

use std::net::Ipv6Addr;
use std::time::Duration;

use corewise_testkit::behaviour::{OK, ReplyAction, ScriptedReply, SeenRequest, instant, send_after, send_and_close};
use corewise_testkit::server::{KnownServer, KnownServerOptions};

use crate::support::{Finished, TestDir, ms};

/// Sends ten requests on one connection, 50 ms apart.
fn send_ten(
    dir: &TestDir,
    flags: &str,
    behaviour: impl FnMut(&SeenRequest) -> ScriptedReply + Send + 'static,
) -> (Finished, Vec<SeenRequest>) {
    let mut server = KnownServer::start(behaviour).unwrap();
    let ran = dir.json(&format!("load {} -R 20 -c 1 -d 500ms --arrivals uniform {flags}", server.url()));
    (ran, server.stop().unwrap())
}

fn always(bytes: impl Into<Vec<u8>>) -> impl FnMut(&SeenRequest) -> ScriptedReply + Send {
    let bytes = bytes.into();
    move |_| send_after(Duration::ZERO, &bytes)
}

#[test]
fn head_does_not_wait_for_a_body() {
    let (ran, _) = send_ten(&TestDir::shared(), "-X head", always("HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\n"));
    ran.exits(0).has("requests.ok", 10).has("connections_opened", 1);
}

#[test]
fn a_close_ends_a_body_of_no_length_and_cuts_one_that_has_one() {
    let dir = TestDir::shared();
    for size in [10, 300_000] {
        let reply =
            move |head: &str| send_and_close(format!("HTTP/1.1 200 OK\r\n{head}\r\n{}", "a".repeat(size)).as_bytes());
        send_ten(&dir, "", move |_| reply("")).0.exits(0).has("requests.ok", 10);
        send_ten(&dir, "", move |_| reply("Content-Length: 300001\r\n")).0.exits(1).has("faults.truncated", 10);
    }
}

#[test]
fn large_bodies_end_at_the_right_byte() {
    let (dir, body) = (TestDir::shared(), "a".repeat(3_000_001));
    for response in [
        format!("HTTP/1.1 200 OK\r\nContent-Length: 3000001\r\n\r\n{body}"),
        format!(
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2dc6c1\r\n{body}\r\n2dc6c1\r\n{body}\r\n0\r\n\r\n"
        ),
    ] {
        send_ten(&dir, "", always(response)).0.exits(0).has("requests.ok", 10).has("connections_opened", 1);
    }
}

#[test]
fn an_interim_response_is_not_the_final_one() {
    let dir = TestDir::shared();
    for interim in ["HTTP/1.1 100 Continue\r\n\r\n", "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"] {
        let (ran, _) = send_ten(&dir, "", |_| [send_after(ms(0), interim.as_bytes()), send_after(ms(50), OK)].concat());
        ran.exits(0)
            .has("requests.ok", 10)
            .has("statuses", serde_json::json!({"200": 10}))
            .within("latency_ms.p50", 50.0..);
    }
}

#[test]
fn a_request_on_a_stale_connection_is_retried() {
    let closes_at_second =
        |seen: &SeenRequest| if seen.earlier == 0 { send_after(ms(0), OK) } else { vec![(ms(0), ReplyAction::Close)] };
    let (ran, seen) = send_ten(&TestDir::shared(), "", closes_at_second);
    ran.has("requests.ok", 10).has("retries", 9);
    assert_eq!(seen.len(), 19);
}

#[test]
fn there_is_one_host_header_with_the_port_or_as_given() {
    let dir = TestDir::shared();
    for address in [([127, 0, 0, 1], 0).into(), (Ipv6Addr::LOCALHOST, 0).into()] {
        let mut server =
            KnownServer::start_with(KnownServerOptions { address, ..KnownServerOptions::default() }, instant())
                .unwrap();
        let address = server.address;
        for flags in ["", "-H 'host: shop.test'"] {
            dir.json(&format!("load '{address}/a b?c=d#e' -R 2 -d 500ms --arrivals uniform {flags}")).exits(0);
        }
        let texts: Vec<_> = server.stop().unwrap().iter().map(SeenRequest::text).collect();
        let request = |host| format!("GET /a%20b?c=d HTTP/1.1\r\nHost: {host}\r\nUser-Agent: corewise\r\n\r\n");
        assert_eq!(texts, [request(address.to_string()), request("shop.test".to_owned())]);
    }
}

#[test]
fn a_body_larger_than_the_socket_takes_arrives_whole() {
    let (dir, body) = (TestDir::shared(), (0..=255).cycle().take(5_000_000).collect::<Vec<u8>>());
    dir.write("body", &body);
    for (flags, connections) in [("", 1), ("--new-connection", 10)] {
        let (ran, seen) = send_ten(&dir, &format!("--body @body {flags}"), instant());
        ran.exits(0).has("requests.ok", 10).has("connections_opened", connections);
        assert!(seen.iter().all(|seen| seen.bytes.starts_with(b"POST / ") && seen.bytes.ends_with(&body)));
    }
}

#[test]
fn a_redirect_is_not_followed_and_not_ok_unless_expected() {
    let dir = TestDir::shared();
    let redirect = || always("HTTP/1.1 302 Found\r\nLocation: /login\r\nContent-Length: 0\r\n\r\n");
    let (ran, seen) = send_ten(&dir, "", redirect());
    ran.exits(1).has("requests.failed", 10).has("statuses.302", 10).has("rate.achieved", 0.0);
    assert_eq!(seen.len(), 10);
    send_ten(&dir, "--expect-status 404,302", redirect()).0.exits(0).has("requests.ok", 10);

    let server = KnownServer::start(redirect()).unwrap();
    dir.json(&format!("capacity {}", server.url())).exits(3).has("error.code", "probe_failed").says("302");
    assert_eq!(server.requests(), 1);
}

#[test]
fn what_is_not_http_fails() {
    send_ten(&TestDir::shared(), "", always("SSH-2.0-OpenSSH\r\n")).0.exits(1).has("faults.malformed", 10);
}
