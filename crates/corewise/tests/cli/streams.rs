//! Streamed responses, against the known-answer server and Node.js.

use corewise_testkit::behaviour::{OK, ReplyAction, ScriptedReply, delay, exponential, send_after};
use corewise_testkit::server::KnownServer;
use corewise_testkit::streaming::{HEAD, chunk, ended, events, limited, streamed};
use serde_json::json;

use crate::support::peer::Peer;
use crate::support::{Finished, TestDir, ms};

const TEN_REQUESTS: &str = "-R 50 -d 200ms --arrivals uniform -t 1";
const ROLE: &str = r#"{"choices":[{"delta":{"role":"assistant","content":""}}]}"#;
const TOKEN: &str = r#"{"choices":[{"delta":{"content":"a"}}]}"#;
const USAGE: &str = r#"{"choices":[],"usage":{"completion_tokens":7}}"#;

fn load(dir: &TestDir, reply: ScriptedReply, flags: &str) -> Finished {
    let server = KnownServer::start(move |_| reply.clone()).unwrap();
    dir.json(&format!("load {} {flags}", server.url()))
}

#[test]
#[ignore = "needs the machine to itself"]
fn the_first_event_and_the_gaps_are_read_within_a_millisecond() {
    let (dir, server) = (TestDir::exclusive(), KnownServer::start(streamed(delay(ms(50)), ms(20), 11)).unwrap());
    let ran = dir.json(&format!("load {} -R 50 -d 1s --warmup 300ms --arrivals uniform --time-events", server.url()));
    ran.within("classes.first_byte.latency_ms.p50", 0.0..1.0).within("classes.first_event.latency_ms.p50", 50.0..51.0);
    ran.within("classes.event_gap.latency_ms.p50", 19.0..21.0).within("latency_ms.p50", 250.0..252.0);
    ran.has("requests.ok", 50).has("classes.first_event.requests.ok", 50).has("classes.event_gap.requests.ok", 500);
    ran.within("streams.events_per_second", 520.0..580.0).within("streams.mean_open", 12.0..13.0);
}

#[test]
#[ignore = "needs the machine to itself"]
fn the_capacity_within_a_limit_on_the_first_event_is_that_of_its_queue() {
    let (dir, server) = (TestDir::exclusive(), KnownServer::start(streamed(exponential(1000.0, 1), ms(5), 4)).unwrap());
    let ran =
        dir.json(&format!("capacity {} --slo 'first_event:p90<20ms,event_gap:p90<50ms' --budget 6s", server.url()));
    // In theory it is 1000 - ln(10) / 0.02 = 885. The benchmark `stream-capacity` judges the error of a full budget.
    ran.within("capacity.estimate", 720.0..1000.0).has("objectives.0.limiting_clause", "first_event:p90<20ms");
    let events = 4.0 * ran.number("objectives.0.at_capacity.requests_per_second");
    ran.within("objectives.0.at_capacity.streams.events_per_second", events - 1.0..events + 1.0);
}

#[test]
fn a_completion_begins_with_its_first_content_and_its_tokens_are_the_servers_figure() {
    let (dir, flags) = (TestDir::shared(), r#"-c 2 -d 500ms --body '{"stream": true}'"#);
    let ran = load(&dir, ended(events(ms(0), ms(30), [ROLE, TOKEN, TOKEN, USAGE, "[DONE]"])), flags).exits(0);
    let (ok, rate) = (ran.number("requests.ok"), ran.number("streams.events_per_second") / 2.0);
    ran.within("classes.first_event.latency_ms.p50", 30.0..).within("classes.event_gap.requests.ok", ok..=ok);
    ran.within("streams.output_tokens_per_second", 6.99 * rate..7.01 * rate);

    let ran = load(&dir, ended(events(ms(0), ms(1), [TOKEN, "[DONE]"])), flags).exits(0);
    ran.has("streams.output_tokens_per_second", json!(null)).within("streams.completions_without_usage", 1.0..);
}

#[test]
fn a_completion_is_sent_as_json_and_retried_if_the_server_closes_after_each_without_saying_so() {
    let server = KnownServer::start(|seen| match seen.earlier {
        0 => ended(events(ms(0), ms(1), [TOKEN, "[DONE]"])),
        _ => vec![(ms(0), ReplyAction::Close)],
    });
    let (dir, server) = (TestDir::shared(), server.unwrap());
    let request = |path| format!(r#"{}{path} --body '{{"stream": true}}'"#, server.url().trim_end_matches('/'));
    dir.json(&format!("load {} -c 1 -d 200ms", request("/v1/chat/completions?a=b"))).exits(0).within("retries", 1.0..);
    dir.json(&format!("load {} -c 1 -d 200ms", request("/orders"))).exits(1).has("retries", 0);
    dir.run(&format!("probe {}", request("/orders"))).says("> Content-Type: application/json");
}

#[test]
fn a_stream_that_breaks_off_fails_and_misses_every_percentile() {
    let (dir, error) = (TestDir::shared(), r#"{"error":{"message":"out of memory"}}"#);
    let then = |reply: ScriptedReply, action| [reply, vec![(ms(5), action)]].concat();
    for (reply, cause) in [
        (then(events(ms(0), ms(1), ["x", "y"]), ReplyAction::Close), "truncated"),
        (ended(then(events(ms(0), ms(1), ["x"]), chunk("data: y"))), "truncated"),
        (ended(events(ms(0), ms(1), [ROLE, TOKEN])), "truncated"),
        (ended(events(ms(0), ms(1), [TOKEN, error, "[DONE]"])), "error_event"),
        (send_after(ms(0), OK), "no_stream"),
    ] {
        let ran = load(&dir, reply, &format!("{TEN_REQUESTS} --slo 'first_event:p50<5s'"));
        ran.has("faults", json!({cause: 10})).has("classes.first_event.requests.failed", 10);
        assert_eq!(ran.out.contains("out of memory"), cause == "error_event");
    }
}

#[test]
fn an_endless_stream_times_out_with_advice_unless_it_is_held() {
    let (dir, endless) = (TestDir::shared(), || events(ms(0), ms(20), ["x"; 200]));
    let server = KnownServer::start(move |_| endless()).unwrap();
    for command in ["capacity", "probe"] {
        dir.run(&format!("{command} {} --timeout 400ms", server.url())).says("or --hold if it never ends");
    }
    let ran = load(&dir, endless(), "-c 30 -d 500ms --hold 1s --timeout 800ms").exits(0);
    ran.has("requests.ok", 30).within("latency_ms.p50", 990.0..).within("classes.event_gap.requests.ok", 30.0..);

    let ran = load(&dir, ended(events(ms(0), ms(1), ["x"])), &format!("{TEN_REQUESTS} --hold 1s"));
    ran.has("faults", json!({"ended_early": 10}));
    // It falls silent after two events.
    load(&dir, events(ms(0), ms(1), ["x"; 2]), "-c 5 -d 400ms --hold 1s --slo 'event_gap:p90<400ms'").exits(1);
}

#[test]
#[ignore = "needs the machine to itself"]
fn the_capacity_of_held_streams_is_also_a_number_of_open_streams() {
    let (dir, server) = (TestDir::exclusive(), KnownServer::start(limited(100, ms(100), ms(25))).unwrap());
    let ran = dir.json(&format!("capacity {} --hold 100ms --slo 'errors<2%' --budget 8s --out run", server.url()));
    // By Erlang's B formula, 2% are refused where 88 are asked for. In simulation, 200 such runs gave 79 to 102.
    ran.within("objectives.0.open_streams.estimate", 65.0..110.0);
    dir.run("report run").says("Open streams");
    dir.run(&format!("capacity {} --hold 1s", server.url())).exits(2).says("give an SLO");
}

#[test]
fn an_event_without_end_is_read_until_the_timeout() {
    let start = [HEAD, b"ffffffffff\r\ndata: "].concat();
    let reply = [send_after(ms(0), &start), vec![(ms(0), ReplyAction::Flood(vec![b'x'; 1 << 16]))]].concat();
    load(&TestDir::shared(), reply, "-c 1 -d 100ms --time-events --timeout 300ms").has("requests.timed_out", 1);
}

#[test]
#[ignore = "needs node"]
fn json_lines_are_timed_over_http2_and_any_response_has_a_first_byte() {
    let dir = TestDir::shared();
    let script = "require('http2').createServer((request, response) => {
        response.writeHead(200, {'content-type': request.url == '/lines' ? 'application/x-ndjson' : 'text/html'});
        response.write('{\"a\":1}\\n{\"a\"');
        setTimeout(() => response.end(':2}\\n{}\\n'), 100);
    }).listen(0, '127.0.0.1', function () { console.log(String(this.address().port)) })";
    let server = Peer::script(&dir, "node", script);
    let load = |rest| dir.json(&format!("load 127.0.0.1:{}/{rest} --http2 --streams 9 {TEN_REQUESTS}", server.port));
    load("lines --time-events").has("classes.first_event.requests.ok", 10).has("classes.event_gap.requests.ok", 20);
    let ran = load("page --slo 'first_byte:p50<5s'");
    ran.has("classes.first_byte.requests.ok", 10);
    assert!(ran.number("classes.first_byte.latency_ms.p50") < ran.number("latency_ms.p50"));
}
