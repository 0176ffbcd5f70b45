//! `explain` finds what each request class costs and `compare` which of them gained, on a server that spends a known CPU time on each.

use crate::support::TestDir;

/// It spends so many milliseconds of CPU time as the path says. `/pay` needs the token of the `/form` before it. With a
/// second argument, `/item` spends that much more in a function of its own.
const SERVER: &str = "
import http.server, sys, time
def check_stock():
    until = time.thread_time() + float(sys.argv[2]) / 1e3
    while time.thread_time() < until: pass
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = 'HTTP/1.1'
    disable_nagle_algorithm = True
    def do_GET(self):
        token = self.rfile.read(int(self.headers.get('Content-Length', 0)))
        until = time.thread_time() + float(self.path.partition('ms=')[2] or 0) / 1e3
        while time.thread_time() < until: pass
        if self.path.startswith('/item') and sys.argv[2:]: check_stock()
        self.send_response(403 if self.path.startswith('/pay') and token != b'abc' else 200)
        self.send_header('Token', 'abc')
        self.send_header('Content-Length', '0')
        self.end_headers()
    do_POST = do_GET
    def log_message(self, *words): pass
http.server.ThreadingHTTPServer.request_queue_size = 1000
http.server.ThreadingHTTPServer(('127.0.0.1', int(sys.argv[1])), Handler).serve_forever()
";

const JOURNEY: &str = "
[[visit]]
[[visit.page]]
class = 'list'
path = '/?ms=12'
[[visit.page]]
class = 'item'
path = '/item?ms=1'
repeat = 2
[[visit.page]]
class = 'form'
path = '/form?ms=2'
capture.token = { header = 'Token' }
[[visit.page]]
class = 'pay'
path = '/pay?ms=4'
headers = { Content-Type = 'text/plain' }
body = '{{token}}'
";

#[test]
#[ignore = "needs python3 and the whole machine"]
fn each_page_of_a_journey_gets_its_share_of_the_cpu_time() {
    let dir = TestDir::exclusive();
    dir.write("server.py", SERVER);
    dir.write("journey.toml", JOURNEY);
    let flags = "--workload journey.toml --cores 1 --slo 'p95<500ms' --budget 12s --out run";
    let ran = dir.json(&format!("explain --command 'python3 server.py {{{{port}}}}' {flags}")).exits(0);
    ran.has("endpoints.0.class", "list");
    let endpoints = ran.get("endpoints").as_array().unwrap();
    for (class, requests, cpu) in [("list", 0.2, 0.6), ("pay", 0.2, 0.2), ("form", 0.2, 0.1), ("item", 0.4, 0.1)] {
        let found = endpoints.iter().find(|it| it["class"] == class).unwrap();
        let is_near = |key: &str, truth: f64| (found[key].as_f64().unwrap() - truth).abs() < 0.06;
        assert!(is_near("request_share", requests) && is_near("cpu_share", cpu), "{found}");
    }
    assert!(dir.run("report run").out.starts_with("'list' takes"));
}

#[test]
#[ignore = "needs python3, root and the whole machine"]
fn a_failed_gate_names_the_endpoint_and_the_function_that_gained() {
    let dir = TestDir::exclusive();
    dir.write("server.py", SERVER);
    dir.write("journey.toml", JOURNEY);
    let [old, new] = ["", "5"].map(|more| format!("'command:/usr/bin/python3 server.py {{{{port}}}} {more}'"));
    let flags = "--workload journey.toml --slo 'p95<500ms' --metric cpu --max-regression 5% --budget 24s --out run";
    let ran = dir.json(&format!("compare {old} {new} {flags}")).exits(1);
    // Two more calls of 5 ms, in a visit of 20 ms.
    for (list, name) in [("endpoints", "item"), ("functions", "check_stock")] {
        let top = format!("candidates.0.cpu_gains.{list}.0");
        ran.has(&format!("{top}.name"), name).within(&format!("{top}.gain.estimate"), 0.3..0.65);
    }
    let sentence = "The endpoint that gained most is 'item'. The function that gained most is check";
    assert!(dir.read("run/summary.md").contains(sentence) && dir.read("run/report.html").contains("check_stock"));
}
