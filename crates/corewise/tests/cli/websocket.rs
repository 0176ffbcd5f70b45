//! WebSocket against Node's `ws` and Python's `websockets`.

use serde_json::json;

use crate::support::TestDir;
use crate::support::peer::Peer;

const TWENTY_MESSAGES: &str = "-R 80 -d 250ms --arrivals uniform -t 1";

/// Each path behaves in its own way. `/log` tells how many connections have sent a message, and which close codes came.
const NODE: &str = "
const [senders, codes] = [new Set(), new Set()];
const http = require('http').createServer((_, response) => response.end(JSON.stringify({token: 'sesame'})));
const verifyClient = ({req}) => req.url != '/private' || req.headers.authorization == 'sesame';
const server = new (require('ws').Server)({server: http, verifyClient}).on('headers', (_, req) => req.socket.cork());
server.on('connection', (socket, {url, socket: stream}) => {
    if (url == '/private') socket.send('a greeting, in the same packet as the upgrade');
    stream.uncork();
    socket.on('close', code => codes.add(code)).on('error', () => {});
    if (url == '/push') return setInterval(() => socket.send('tick'), 20);
    socket.on('message', data => {
        const text = String(data);
        if (url == '/log') return socket.send(`${senders.size} senders, codes ${[...codes]}.`);
        senders.add(socket);
        if (url == '/close') return socket.close(1013);
        if (url == '/silent') return;
        if (url != '/chatty') return socket.send(text);
        socket.send('{\"news\": 1}');
        setTimeout(() => socket.send(text), JSON.parse(text).delay);
    });
});
http.listen(0, '127.0.0.1', () => console.log(String(http.address().port)));";

/// It echoes each message in three fragments, once a ping has been answered.
const PYTHON: &str = "
import asyncio, ssl, websockets
async def echo(socket, *_):
    async for message in socket:
        await (await socket.ping())
        await socket.send([message[:1], message[1:2], message[2:]])
async def main():
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain('cert.pem', 'key.pem')
    async with websockets.serve(echo, '127.0.0.1', 0, ssl=tls) as server:
        print(server.sockets[0].getsockname()[1], flush=True)
        await asyncio.Future()
asyncio.run(main())";

fn node(dir: &TestDir) -> (Peer, String) {
    let server = Peer::script(dir, "node", NODE);
    let url = format!("ws://127.0.0.1:{}", server.port);
    (server, url)
}

#[test]
#[ignore = "needs node-ws"]
fn messages_take_turns_on_held_connections_which_are_closed_properly() {
    let dir = TestDir::shared();
    let (_server, url) = node(&dir);
    let ran = dir.json(&format!("load {url}/echo --body ping {TWENTY_MESSAGES} -c 5"));
    ran.has("requests.ok", 20).has("connections_opened", 5);
    dir.run(&format!("probe {url}/log --body ask --reveal")).exits(0).says("5 senders, codes 1000.");
}

#[test]
#[ignore = "needs node-ws"]
fn replies_are_matched_by_a_field_and_matching_by_order_is_doubted() {
    let dir = TestDir::shared();
    let (_server, url) = node(&dir);
    let request = |class, delay| {
        format!(
            "[[request]]\nclass = '{class}'\npath = '/chatty'\nbody = '{{\"id\": {{{{id}}}}, \"delay\": {delay}}}'\n"
        )
    };
    let (slow, quick) = (request("slow", 200), request("quick", 0));
    dir.write("chat.toml", format!("values.id.counter = 1\n{slow}expect_json.id = '{{{{id}}}}'\n{quick}"));
    let ran = dir.json(&format!("load {url} --workload chat.toml --reply-field id -c 1 --streams 8 -d 1s")).exits(0);
    ran.within("classes.slow.latency_ms.p50", 199.0..).has("connections_opened", 1);
    assert!(ran.number("classes.quick.latency_ms.p50") < ran.number("classes.slow.latency_ms.p50"));

    dir.json(&format!(r#"load {url}/chatty --body '{{"delay": 1}}' {TWENTY_MESSAGES}"#)).doubt("unmatched_messages");
    dir.run(&format!("load {url}/chatty --body ping --reply-field id")).exits(2).says("with the field 'id'");
}

#[test]
#[ignore = "needs node-ws"]
fn a_refusal_a_close_and_silence_are_failures() {
    let dir = TestDir::shared();
    let (_server, url) = node(&dir);
    let load = |path| dir.json(&format!("load {url}/{path} --body ping {TWENTY_MESSAGES}"));
    load("private").has("faults", json!({"status": 20})).has("failures.0.status", 401);
    load("close").has("faults", json!({"websocket_closed": 20})).has("failures.0.status", 1013);
    load("silent --timeout 300ms").has("requests.timed_out", 20);
}

#[test]
#[ignore = "needs node-ws"]
fn each_user_logs_in_over_http_and_holds_one_connection_whose_greeting_is_no_reply() {
    let dir = TestDir::shared();
    let (_server, url) = node(&dir);
    let setup = "[[setup]]\npath = '/login'\ncapture.token.json = 'token'";
    let message = "path = '/private'\nheaders.Authorization = '{{token}}'\nbody = 'hello'\ncontains = 'hello'";
    dir.write("users.toml", format!("{setup}\n[[visit]]\n[[visit.page]]\n{message}\nrepeat = 100\nthink = '100ms'"));
    let ran = dir.json(&format!("load {url} --workload users.toml --users 20 -d 1s"));
    // Users begin anywhere in their visits, so a few begin another.
    ran.has("faults", json!({})).within("connections_opened", 20.0..33.0).within("requests.ok", 40.0..);
    dir.write("messages.toml", format!("{setup}\n[[request]]\n{message}"));
    dir.json(&format!("load {url} --workload messages.toml -c 3 -d 300ms")).exits(0).has("connections_opened", 3);
}

#[test]
#[ignore = "needs node-ws"]
fn pushed_messages_are_the_events_of_a_held_connection() {
    let dir = TestDir::shared();
    let (_server, url) = node(&dir);
    let ran = dir.json(&format!("load {url}/push -c 10 -d 500ms --hold 600ms")).exits(0);
    ran.has("classes.first_event.requests.ok", 10).within("classes.event_gap.requests.ok", 20.0..);
    dir.run(&format!("load {url}/push --time-events")).exits(2).says("give --hold");
}

#[test]
#[ignore = "needs python3-websockets and openssl"]
fn pings_fragments_and_long_messages_work_over_tls() {
    let dir = TestDir::shared();
    dir.write("server.py", PYTHON);
    let certificate = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=a";
    let server = Peer::start(&dir, &format!("{certificate} && exec /usr/bin/python3 server.py"));
    for length in [3, 70_000] {
        let body = format!("body = '{{{{text}}}}{0}'\ncontains = '{{{{text}}}}{0}'", "x".repeat(length));
        dir.write("echo.toml", format!("values.text.text = 8\n[[request]]\npath = '/'\n{body}"));
        let load = format!("load wss://127.0.0.1:{} -k --workload echo.toml -c 2 --streams 3 -d 300ms", server.port);
        dir.json(&load).exits(0).has("connections_opened", 2).within("requests.ok", 6.0..);
    }
}
