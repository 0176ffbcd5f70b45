//! Seeing what failed: the exchanges of `probe`, and the examples of failures in any run.

use corewise_testkit::behaviour::{self, SeenRequest};
use corewise_testkit::server::KnownServer;
use serde_json::json;

use crate::support::messages::{request_line, response};
use crate::support::{Finished, TestDir, free_port, path};

const JOURNEY: &str = r#"
[[setup]]
path = "/token"
headers.Content-Type = "application/json"
body = '{"password": "{{env.PASSWORD}}"}'
capture.token.json = "access_token"
[[visit]]
[[visit.setup]]
path = "/login"
follow_redirects = true
[[visit.page]]
class = "order"
path = "/orders/7"
headers.Authorization = "Bearer {{token}}"
expect_json.state = "paid"
think = "10m"
[[visit.page]]
class = "home"
path = "/home"
"#;

/// The password, the token and the session.
const SECRETS: [&str; 3] = ["correct-horse", "kq83Zr0Vt5LmXw21", "p7Hn4Bc9Ys6Dj0Ga"];

fn shop(state: &'static str) -> KnownServer {
    let behaviour = move |seen: &SeenRequest| match path(seen).as_str() {
        "/token" => response(200, &[], json!({"access_token": SECRETS[1]}).to_string()),
        "/login" => response(302, &["Location: /home", &format!("Set-Cookie: session={}", SECRETS[2])], ""),
        "/home" => response(200, &[], "Welcome back"),
        _ => response(200, &[], json!({"state": state}).to_string()),
    };
    KnownServer::start(behaviour).unwrap()
}

fn run(dir: &TestDir, arguments: &str) -> Finished {
    Finished::from(dir.shell(&format!("export PASSWORD={}; corewise {arguments} --workload a.toml", SECRETS[0])))
}

#[track_caller]
fn assert_no_secret(ran: &Finished) {
    assert!(
        SECRETS.iter().all(|secret| !ran.out.contains(secret) && !ran.err.contains(secret)),
        "{}{}",
        ran.err,
        ran.out
    );
}

#[test]
fn a_probe_sends_each_request_of_a_journey_once_and_lists_what_the_server_saw() {
    let (dir, mut server) = (TestDir::shared(), shop("paid"));
    dir.write("a.toml", JOURNEY);
    let ran = run(&dir, &format!("probe {} --json", server.url())).exits(0);
    let lines = ["POST /token", "GET /login", "GET /home", "GET /orders/7", "GET /home"];
    assert_eq!(Vec::from_iter(server.stop().unwrap().iter().map(request_line)), lines);
    let each = |key| json!(Vec::from_iter(ran.get("exchanges").as_array().unwrap().iter().map(|entry| &entry[key])));
    assert_eq!(each("request"), json!(lines));
    assert_eq!(each("status"), json!([200, 302, 200, 200, 200]));
    assert_eq!(each("class"), json!([null, null, null, "order", "home"]));
    ran.has("exchanges.0.captures.0.name", "token").has("exchanges.4.response_body", "Welcome back");
    ran.has("exchanges.3.checks", json!([{"check": "expect_json state", "passed": true}]));
}

#[test]
fn a_probe_sends_each_independent_request_and_each_visit_once_whatever_their_weights() {
    let dir = TestDir::shared();
    for workload in [
        "[[request]]\nweight = 1000\npath = '/a'\n[[request]]\npath = '/b'",
        "[[visit]]\nweight = 1000\n[[visit.page]]\npath = '/a'\n[[visit]]\n[[visit.page]]\npath = '/b'",
    ] {
        let mut server = KnownServer::start(behaviour::instant()).unwrap();
        dir.write("a.toml", workload);
        run(&dir, &format!("probe {}", server.url())).exits(0).says("GET /a").says("GET /b");
        assert_eq!(Vec::from_iter(server.stop().unwrap().iter().map(path)), ["/a", "/b"]);
    }
}

#[test]
fn a_probe_masks_secrets_unless_it_is_told_to_reveal_them() {
    let (dir, server) = (TestDir::shared(), shop("paid"));
    dir.write("a.toml", JOURNEY);
    for format in ["", "--json"] {
        assert_no_secret(run(&dir, &format!("probe {} {format}", server.url())).exits(0).says("*****"));
        let revealed = run(&dir, &format!("probe {} {format} --reveal", server.url())).exits(0);
        revealed.says(SECRETS[0]).says(SECRETS[1]).says(SECRETS[2]);
    }
}

#[test]
fn a_probe_exits_with_3_and_shows_the_check_that_failed() {
    let (dir, server) = (TestDir::shared(), shop("cancelled"));
    dir.write("a.toml", JOURNEY);
    run(&dir, &format!("probe {}", server.url())).exits(3).says("expect_json state");
    run(&dir, &format!("probe {} --reveal", server.url())).exits(3).says("cancelled");
    let ran = run(&dir, &format!("probe {} --json", server.url())).exits(3);
    ran.has("exchanges.3.failure", "content").has("exchanges.3.checks.0.passed", false);
    dir.run(&format!("probe http://127.0.0.1:{}/", free_port())).exits(3).says("refused");
}

#[test]
fn a_failure_has_examples_with_the_start_of_the_body_and_no_secret_that_was_sent() {
    let dir = TestDir::shared();
    let server = KnownServer::start(|seen: &SeenRequest| match path(seen).as_str() {
        "/token" => response(200, &[], json!({"access_token": SECRETS[1]}).to_string()),
        _ => response(422, &[], format!("Out of stock. You sent {} {}", seen.text(), "and more ".repeat(10_000))),
    })
    .unwrap();
    let request = format!(
        "[[request]]\nclass = 'buy'\npath = '/orders?key={}'\nheaders.Authorization = 'Bearer {{{{token}}}}'\n\
         headers.Content-Type = 'application/x-www-form-urlencoded'\nbody = 'password={{{{env.PASSWORD}}}}'",
        SECRETS[2]
    );
    dir.write("a.toml", format!("{}{request}", JOURNEY.split_once("[[visit]]").unwrap().0));
    let ran = run(&dir, &format!("load {} -c 1 -d 200ms --out run --json", server.url()));
    ran.has("failures.0.class", "buy").has("failures.0.examples.0.request", "POST /orders");
    assert_no_secret(ran.has("failures.0.examples.0.status", 422));
    let body = ran.get("failures.0.examples.0.body").as_str().unwrap();
    assert!(body.starts_with("Out of stock.") && body.contains("*****") && body.len() < 5000, "{body}");
    assert!(dir.read("run/report.html").contains("Out of stock."));
    for file in ["result.json", "trials.jsonl", "report.html"] {
        SECRETS.iter().for_each(|secret| dir.assert_lacks(&format!("run/{file}"), secret));
    }
    for command in ["load -c 1 -d 200ms", "capacity"] {
        assert_no_secret(run(&dir, &format!("{command} {}", server.url())).says("422").says("Out of stock."));
    }
}

#[test]
fn a_plain_request_that_fails_has_an_example_too() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(|_: &_| response(503, &[], "Pool is full")).unwrap());
    let ran = dir.json(&format!("load {}stock -c 2 -d 200ms", server.url()));
    let example = json!({"request": "GET /stock", "status": 503, "reason": null, "body": "Pool is full"});
    ran.has("failures.0.examples", json!([example])).has("failures.0.count", server.requests());
}
