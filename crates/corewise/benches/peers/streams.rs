//! Streams against the known-answer server, and gRPC and WebSocket against k6 and ghz.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use corewise_testkit::behaviour::{ScriptedReply, SeenRequest, delay, exponential};
use corewise_testkit::server::{KnownServer, KnownServerOptions};
use corewise_testkit::streaming::{events, limited, streamed};
use serde_json::Value;

use crate::harness::{
    BenchResult, Harness, interval, is_installed, median, met_or_missed, number, rounds, runs, runs_or, summary,
};

const ROUNDS: usize = 5;
/// Long enough for k6's start to be a small part of its CPU time.
const SECONDS: u32 = 10;
const CONNECTIONS: u32 = 64;
const TARGET: f64 = 5.0;

const PROTO: &str = "syntax = 'proto3'; package shop; service Orders { rpc Get(Order) returns (Order); }
    message Order { int64 id = 1; string customer = 2; }";
const ORDER: &str = r#"{"id": 7, "customer": "ann"}"#;

/// Both servers echo, and print their ports.
const GRPC_SERVER: &str = "
require('http2').createServer().on('sessionError', () => {}).on('stream', stream => {
    stream.on('error', () => {}).respond({'content-type': 'application/grpc'}, {waitForTrailers: true});
    stream.on('wantTrailers', () => stream.sendTrailers({'grpc-status': 0})).pipe(stream);
}).listen(0, '127.0.0.1', function () { console.log(String(this.address().port)) })";
const WEBSOCKET_SERVER: &str = "
new (require('ws').Server)({host: '127.0.0.1', port: 0}, function () { console.log(String(this.address().port)) })
    .on('connection', socket => socket.on('error', () => {}).on('message', data => socket.send(data, {binary: false})))";

/// Each of k6's scripts prints how many responses were ok.
const GRPC_SCRIPT: &str = "
import grpc from 'k6/net/grpc';
const [client, order] = [new grpc.Client(), JSON.parse(open('order.json'))];
client.load(['.'], 'shop.proto');
export default function () {
    if (__ITER == 0) client.connect(__ENV.ADDRESS, {plaintext: true});
    if (client.invoke('shop.Orders/Get', order).status != grpc.StatusOK) throw new Error('a call failed');
}
export const handleSummary = data => ({stdout: String(data.metrics.iterations.values.count)});
";
const WEBSOCKET_SCRIPT: &str = "
import ws from 'k6/ws';
export default function () {
    ws.connect(`ws://${__ENV.ADDRESS}/`, null, socket => {
        socket.on('open', () => Array.from({length: __ENV.PENDING}, () => socket.send('ping')));
        socket.on('message', () => socket.send('ping'));
        socket.setTimeout(() => socket.close(), 1000 * __ENV.SECONDS);
    });
}
export const handleSummary = data => ({stdout: String(data.metrics.ws_msgs_received.values.count)});
";

/// A tool's name, its command line, and how to read the number of ok responses from its output.
type Contender = (&'static str, String, fn(&str) -> BenchResult<f64>);

/// A Node.js server on the server's core.
struct NodeServer(Child);

impl NodeServer {
    fn start(harness: &Harness, script: &str) -> BenchResult<(Self, String)> {
        let mut command = Command::new("taskset");
        command
            .args(["-c", &harness.server_cpu.to_string(), "node", "-e", script])
            .env("NODE_PATH", "/usr/share/nodejs");
        let mut server = Self(command.stdout(Stdio::piped()).spawn()?);
        let port = server.0.stdout.as_mut().and_then(|out| BufReader::new(out).lines().next());
        let port = port.ok_or("the server did not start; try: scripts/install-packages nodejs node-ws")??;
        Ok((server, format!("127.0.0.1:{port}")))
    }
}

impl Drop for NodeServer {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

pub fn grpc(harness: &Harness) -> BenchResult<()> {
    for (name, text) in [("shop.proto", PROTO), ("order.json", ORDER), ("grpc.js", GRPC_SCRIPT)] {
        std::fs::write(harness.folder.path().join(name), text)?;
    }
    let (_server, address) = NodeServer::start(harness, GRPC_SERVER)?;
    let mut peers = vec![k6(&address, &format!("--duration {SECONDS}s grpc.js"))];
    if is_installed("ghz") {
        let load = format!("--concurrency {CONNECTIONS} --connections {CONNECTIONS} --duration {SECONDS}s");
        let line =
            format!("ghz --insecure --proto shop.proto --call shop.Orders/Get --data-file order.json {load} {address}");
        peers.push(("ghz", line, |report| {
            Ok(report
                .split_once("[OK]")
                .and_then(|(_, rest)| rest.split_whitespace().next())
                .ok_or("no call was ok")?
                .parse()?)
        }));
    }
    compare(harness, &format!("grpc://{address}/shop.Orders/Get --proto shop.proto --body @order.json"), &peers)
}

pub fn websocket(harness: &Harness) -> BenchResult<()> {
    std::fs::write(harness.folder.path().join("websocket.js"), WEBSOCKET_SCRIPT)?;
    let (_server, address) = NodeServer::start(harness, WEBSOCKET_SERVER)?;
    for pending in [1, 8] {
        println!("Messages that await a reply on each connection: {pending}");
        let load = format!("--iterations {CONNECTIONS} --env SECONDS={SECONDS} --env PENDING={pending} websocket.js");
        compare(harness, &format!("ws://{address}/ --body ping --streams {pending}"), &[k6(&address, &load)])?;
    }
    Ok(())
}

fn k6(address: &str, rest: &str) -> Contender {
    let line =
        format!("k6 run --quiet --no-usage-report --address '' --vus {CONNECTIONS} --env ADDRESS={address} {rest}");
    ("k6", line, |count| Ok(count.trim().parse()?))
}

/// Prints each tool's CPU time for a response, with its start and end.
fn compare(harness: &Harness, target: &str, peers: &[Contender]) -> BenchResult<()> {
    let cost = |peer: &Option<&Contender>| {
        let (responses, usage) = match peer {
            Some((_, line, count)) => {
                harness.run_measured(line).and_then(|usage| Ok((count(&usage.output)?, usage)))?
            }
            None => {
                let (json, usage) = harness.corewise(&format!("load {target} -c {CONNECTIONS} -d {SECONDS}"))?;
                (all_ok(&json)?, usage)
            }
        };
        Ok(usage.cpu.as_secs_f64() * 1e6 / responses)
    };
    let count = runs_or(ROUNDS)?;
    let costs = rounds(count, &Vec::from_iter([None].into_iter().chain(peers.iter().map(Some))), cost)?;
    println!(
        "CPU µs a response with {CONNECTIONS} connections, and corewise's responses per CPU-second over the peer's:"
    );
    println!("corewise {:6.1}", median(costs.iter().map(|costs| costs[0])));
    for ((name, ..), index) in peers.iter().zip(1..) {
        let (ratio, text) = summary(costs.iter().map(|costs| costs[index] / costs[0]));
        let own = median(costs.iter().map(|costs| costs[index]));
        println!("{name:8} {own:6.1}  {text}, target {TARGET}x: {}", met_or_missed(ratio >= TARGET));
    }
    Ok(())
}

fn all_ok(json: &Value) -> BenchResult<f64> {
    let ok = number(json, "/requests/ok")?;
    if ok < number(json, "/requests/scheduled")? {
        return Err(format!("not every response was ok:\n{:#}", json["failures"]).into());
    }
    Ok(ok)
}

fn known(
    harness: &Harness,
    behaviour: impl FnMut(&SeenRequest) -> ScriptedReply + Send + 'static,
) -> BenchResult<KnownServer> {
    let options = KnownServerOptions { spin_on: Some(harness.server_cpu), keeps_requests: false, ..Default::default() };
    Ok(KnownServer::start_with(options, behaviour)?)
}

/// The times of events against the truth, and the memory of 10,000 open streams.
pub fn streams(harness: &Harness) -> BenchResult<()> {
    let ms = Duration::from_millis;
    let server = known(harness, streamed(delay(ms(50)), ms(20), 100))?;
    let (json, _) = harness.corewise(&format!("load {} -R 100 -d 10 --time-events", server.url()))?;
    for (class, truth) in [("first_event", 50.0), ("event_gap", 20.0)] {
        let [p50, p99] = ["p50", "p99"].map(|key| number(&json, &format!("/classes/{class}/latency_ms/{key}")));
        let (p50, p99) = (p50?, p99?);
        let is_met = (p50 - truth).abs().max((p99 - truth).abs()) < 1.0;
        println!("{class}: p50 {p50:.2} ms and p99 {p99:.2} ms, target {truth} ± 1 ms: {}", met_or_missed(is_met));
    }
    drop(server);

    let server = known(harness, move |_| events(ms(0), ms(1000), ["x"; 12]))?;
    let (json, usage) =
        harness.corewise_memory(&format!("load {} -R 1000 --hold 10s --warmup 10s -d 10", server.url()))?;
    let (open, memory) = (all_ok(&json).and(number(&json, "/streams/mean_open"))?, usage.resident_mib);
    println!("{open:.0} open streams: {memory:.0} MiB, target 200 MiB: {}", met_or_missed(memory < 200.0));
    Ok(())
}

/// The first event waits in an M/M/1 queue. The held streams meet a limit of 500, which by Erlang's B formula refuses 1%
/// of an offered 474.
pub fn capacity(harness: &Harness) -> BenchResult<()> {
    let ms = Duration::from_millis;
    let of_queue = |seed| known(harness, streamed(exponential(500.0, seed), ms(10), 10));
    let of_limit = |_| known(harness, limited(500, ms(500), ms(100)));
    let cases: [(&dyn Fn(u64) -> BenchResult<KnownServer>, _, _, _); 2] = [
        (&of_queue, "--slo first_event:p95<50ms,event_gap:p99<100ms", "/capacity", 500.0 - 20_f64.ln() / 0.05),
        (&of_limit, "--slo errors<1% --hold 500ms", "/objectives/0/open_streams", 474.0),
    ];
    for (start, options, path, truth) in cases {
        let mut errors = Vec::new();
        for seed in 1..=runs()? {
            let server = start(seed)?;
            let (json, _) = harness.corewise(&format!("capacity {} {options}", server.url()))?;
            println!("run {seed:>2}: {}", interval(&json, path));
            errors
                .push(number(&json, &format!("{path}/estimate")).map_or(f64::INFINITY, |it| (it / truth - 1.0).abs()));
        }
        let error = median(errors);
        println!(
            "{options}: truth {truth:.1}, median error {:.1}%, target 5%: {}",
            100.0 * error,
            met_or_missed(error <= 0.05)
        );
    }
    Ok(())
}
