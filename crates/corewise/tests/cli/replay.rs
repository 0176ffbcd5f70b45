//! Recorded traffic, replayed and as a workload.

use std::collections::{BTreeMap, BTreeSet};

use corewise_testkit::behaviour::{self, SeenRequest, send_after};
use corewise_testkit::server::KnownServer;
use serde_json::json;

use crate::nginx::temporary_paths;
use crate::support::{COREWISE, Finished, TestDir, ms, path};

/// A line of a Common log. `rest` is the status and the size.
fn line(client: impl std::fmt::Display, second: u32, request: &str, rest: &str) -> String {
    let time = format!("{:02}:{:02}:{:02}", second / 3600, second / 60 % 60, second % 60);
    format!("h{client}.example - - [01/Mar/2026:{time} +0000] \"{request} HTTP/1.1\" {rest}\n")
}

/// Ten clients ask for `/0`, `/1`... so many times a second.
fn steady(requests: u32, each_second: u32) -> String {
    (0..requests).map(|number| line(number % 10, number / each_second, &format!("GET /{number}"), "200 2")).collect()
}

fn has_doubt(ran: &Finished, code: &str) -> bool {
    ran.get("doubts").as_array().unwrap().iter().any(|doubt| doubt["code"] == code)
}

#[test]
#[ignore = "needs the whole machine"]
fn a_log_is_sent_once_at_its_times_and_clients_keep_their_own_connections() {
    let (dir, mut server) = (TestDir::exclusive(), KnownServer::start(behaviour::instant()).unwrap());
    let log = [("a", 0), ("b", 10), ("a", 20), ("b", 30), ("a", 40)];
    dir.write("log", log.map(|(client, second)| line(client, second, &format!("GET /{client}"), "200 2")).concat());
    let ran = Finished::from(dir.shell(&format!("corewise replay - --to {} --speed 50x --json < log", server.url())));
    ran.exits(0).has("requests.ok", 5).has("fidelity", json!({"status": 1.0, "size": 1.0})).has("duration", "1.00001s");
    let seen = server.stop().unwrap();
    let sent: Vec<_> = seen.iter().map(|seen| (path(seen), seen.connection)).collect();
    assert_eq!(sent, [("/a", 0), ("/b", 1), ("/a", 0), ("/b", 1), ("/a", 0)].map(|(path, on)| (path.to_owned(), on)));
    assert!((ms(600)..ms(1000)).contains(&(seen[4].at - seen[0].at)), "{seen:?}");
    dir.assert_nothing_left();
}

#[test]
#[ignore = "needs the whole machine"]
fn a_url_gets_safe_methods_and_a_recorded_error_is_none() {
    let missing = |_: &SeenRequest| send_after(ms(0), b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n");
    let (dir, mut server) = (TestDir::exclusive(), KnownServer::start(missing).unwrap());
    dir.write("log", line(1, 0, "GET /gone", "404 0") + &line(1, 1, "DELETE /order", "200 0"));
    let replay = format!("replay log --to {} --speed 100x", server.url());
    let ran = dir.json(&replay).exits(0);
    ran.has("requests.ok", 1).has("skipped", json!({"method": 1})).doubt("methods_skipped");
    let ran = dir.json(&format!("{replay} --methods all")).exits(1);
    ran.has("requests.failed", 1).has("verdict", "fail").has("fidelity.status", 0.5).doubt("low_fidelity");
    assert_eq!(server.stop().unwrap().iter().map(path).collect::<Vec<_>>(), ["/gone", "/gone", "/order"]);
}

#[test]
#[ignore = "needs the whole machine"]
fn a_browser_s_requests_go_to_the_target_alone_with_its_cookies_and_no_added_line() {
    let login =
        |_: &SeenRequest| send_after(ms(0), b"HTTP/1.1 200 OK\r\nSet-Cookie: sid=new\r\nContent-Length: 0\r\n\r\n");
    let (dir, mut server) = (TestDir::exclusive(), KnownServer::start(login).unwrap());
    let mut recorded = KnownServer::start(behaviour::instant()).unwrap();
    let entry = |second: u32, method: &str, body: &str| {
        let headers = [
            (":authority", "shop.test"),
            ("Host", "shop.test"),
            ("Content-Length", "999"),
            ("Connection", "close"),
            ("Authorization", "old"),
            ("Cookie", "sid=old; theme=dark"),
            ("X-Note", "a\r\nX-Added: b\r\n\r\nGET /added HTTP/1.1"),
        ];
        let request = json!({
            "method": method, "url": format!("{}cart?n={second}", recorded.url()), "postData": {"text": body},
            "headers": headers.map(|(name, value)| json!({"name": name, "value": value})),
        });
        json!({"startedDateTime": format!("2026-03-01T00:00:0{second}.000Z"), "request": request, "response": {"status": 200}})
    };
    dir.write("a.har", json!({"log": {"entries": [entry(0, "POST", "x=1"), entry(4, "GET", "")]}}).to_string());
    let flags = "--methods get,post --speed 10x -H 'Authorization: new' --out run";
    dir.json(&format!("replay a.har --to {} {flags}", server.url())).exits(0);
    let same = format!(
        "HTTP/1.1\r\nHost: {}\r\nAuthorization: new\r\nX-Note: a  X-Added: b    GET /added HTTP/1.1\r\n",
        server.address
    );
    let expected = [
        format!("POST /cart?n=0 {same}Cookie: sid=old; theme=dark\r\nContent-Length: 3\r\n\r\nx=1"),
        format!("GET /cart?n=4 {same}Cookie: theme=dark; sid=new\r\n\r\n"),
    ];
    assert_eq!(server.stop().unwrap().iter().map(SeenRequest::text).collect::<Vec<_>>(), expected);
    assert!(recorded.stop().unwrap().is_empty());
    Finished::from(dir.shell("grep -r -e sid= -e theme run")).exits(1);
}

#[test]
fn writes_go_unasked_only_to_a_stand_in_on_a_stack_that_comes_with_corewise() {
    let dir = TestDir::shared();
    dir.write("log", line(1, 0, "GET /a", "200 2") + &line(1, 1, "DELETE /a", "200 0"));
    std::fs::create_dir(dir.path("own")).unwrap();
    dir.write("own/stack.toml", "format_version = 1\ndescription = \"own\"\nextends = [\"builtin\"]\n");
    std::fs::create_dir(dir.path("files")).unwrap();
    dir.write("files/a", "ok");
    let command = format!("--command '{COREWISE} serve files --listen 127.0.0.1:{{{{port}}}}'");
    for target in ["--stack ./own", "--stack builtin --set workload.stand_in=false", &command] {
        let ran = dir.json(&format!("replay log {target} --speed 100x"));
        ran.has("requests.scheduled", 1).has("skipped", json!({"method": 1})).doubt("methods_skipped");
    }
    let load = format!("load --workload log {command} -R 100 -d 200ms");
    dir.run(&load).says("method (1); writes are sent only if --methods names them");
    dir.json("replay log --stack builtin --speed 100x").has("requests.scheduled", 2).has("skipped", json!({}));
}

#[test]
fn a_recorded_size_may_include_the_headers() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(behaviour::instant()).unwrap());
    let sizes = [2, behaviour::OK.len(), 20, 200];
    dir.write("log", sizes.map(|size| line(1, 0, "POST /", &format!("200 {size}"))).concat());
    let ran = dir.json(&format!("replay log --to {} --speed 100x --methods post", server.url()));
    ran.has("fidelity.size", 0.5).doubt("bodies_missing");
}

#[test]
fn a_part_is_sent_whole_at_a_fixed_rate_by_several_loops() {
    let (dir, mut server) = (TestDir::shared(), KnownServer::start(behaviour::instant()).unwrap());
    dir.write("log", steady(3000, 10));
    let ran =
        dir.json(&format!("replay log --to {} -R 2000 -t 3 --since 100s --until 2026-03-01T00:03:20Z", server.url()));
    ran.has("requests.ok", 1000).within("rate.offered", 1999.0..=2000.0);
    let sent: BTreeSet<_> = server.stop().unwrap().iter().map(path).collect();
    assert_eq!(sent, (1000..2000).map(|number| format!("/{number}")).collect());
}

fn stand_in_answers_as_recorded(stacks: &[&str]) {
    let (dir, long) = (TestDir::shared(), format!("GET /{}", "n".repeat(300)));
    let like = [
        ("GET /", "200 700"),
        ("GET /docs", "200 3000"),
        ("GET /docs/", "200 5000"),
        ("GET /docs/a%20b.png?v=1", "200 70000"),
        ("GET /docs/a%20b.png", "304 -"),
        ("GET /docs/a%20b.png", "206 1234"),
        ("HEAD /docs/", "200 0"),
        ("GET /../../../outside", "200 900"),
        ("GET /%2e%2e/%2e%2e/%2e%2e/outside", "200 900"),
        (&long, "200 20000"),
        ("GET /missing", "404 -"),
    ];
    let unlike = [("GET /old", "302 -"), ("POST /form", "201 -"), ("GET /admin", "403 -")];
    dir.write(
        "log",
        like.iter().chain(&unlike).zip(0..).map(|((request, rest), at)| line(1, at, request, rest)).collect::<String>(),
    );
    for stack in stacks {
        let ran = dir.json(&format!("replay log --stack {stack} --speed 30x")).exits(0);
        ran.has("requests.ok", 14).has("fidelity.status", 11.0 / 14.0).has("recording.stand_in.moved", 4);
        ran.has("recording.stand_in.not_reproduced", json!({"method": 1, "redirect": 1, "status": 1}));
        // A dash for a size may be read as 0, which the four responses that have one then miss.
        ran.within("fidelity.size", 8.0 / 12.0..).doubt("stand_in_differs");
    }
    dir.run("site log -o a/b/c/site").exits(0);
    assert_eq!(dir.read("a/b/c/site/docs/index.html").len(), 5000);
    assert_eq!(Finished::from(dir.shell("find . -name outside")).out, "");
}

#[test]
fn a_stand_in_answers_as_recorded_and_what_it_cannot_is_no_error() {
    stand_in_answers_as_recorded(&["builtin"]);
}

#[test]
#[ignore = "needs nginx and lighttpd"]
fn other_servers_take_a_stand_in_alike() {
    stand_in_answers_as_recorded(&["nginx", "lighttpd"]);
}

#[test]
#[ignore = "needs the whole machine"]
fn a_warm_up_finds_how_much_traffic_fills_a_cache() {
    let mut count = 0;
    let warming = move |_: &SeenRequest| {
        count += 1;
        send_after(ms(if count <= 200 { 25 } else { 8 }), behaviour::OK)
    };
    let (dir, mut server) = (TestDir::exclusive(), KnownServer::start(warming).unwrap());
    dir.write("log", steady(1100, 1));
    let ran =
        dir.json(&format!("replay log --to {} --since 1050s --warmup 1000s --speed 200x --out run", server.url()));
    ran.has("requests.scheduled", 50).has("warmup.requests", 1000).within("warmup.blocks.3.distance", 0.8..);
    // A noisy machine can blur where the warm blocks begin, but cannot make a cold one warm.
    assert!(ran.get("warmup.needed_requests").as_u64().is_none_or(|needed| needed >= 200), "{}", ran.out);
    let seen: BTreeSet<_> = server.stop().unwrap().iter().map(path).collect();
    assert_eq!(seen, (50..1100).map(|number| format!("/{number}")).collect());
    for title in ["Traffic over time", "Kolmogorov-Smirnov distance", "Fidelity", "Latency percentiles"] {
        assert!(dir.read("run/report.html").contains(title), "{title}");
    }
}

#[test]
#[ignore = "needs the whole machine"]
fn a_capacity_is_a_multiple_of_the_busiest_minute_and_each_trial_has_the_mix_of_the_whole() {
    let (dir, mut server) = (TestDir::exclusive(), KnownServer::start(behaviour::queue(|| ms(2))).unwrap());
    let night = (0..600).map(|second| line(second, second, "GET /night", "200 2"));
    let day = (0..1200).map(|number| line(number / 4, 600 + number / 20, "GET /day", "200 2"));
    dir.write("log", night.chain(day).collect::<String>());
    let ran =
        dir.json(&format!("capacity {} --workload log --slo 'mean<50ms' --budget 6s --out run", server.url())).exits(0);
    // The server takes 500 a second, and the busiest minute has 20.
    ran.has("capacity.unit", "speed").has("recording.peak_rate", 20.0).within("capacity.low", 10.0..25.5);
    ran.within("recording.mean_rate", 2.7..2.75);
    assert!(!has_doubt(&ran, "low_fidelity"));
    let seen = server.stop().unwrap();
    let by_day = |stretch: &[SeenRequest]| stretch.iter().filter(|seen| path(seen) == "/day").count();
    let counts: Vec<_> = seen.chunks_exact(400).map(by_day).collect();
    // Two thirds of the requests are the day's, but one third of those that begin a visit.
    assert!(!counts.is_empty() && counts.iter().all(|count| (230..300).contains(count)), "{counts:?} of 400");
    dir.run("report run").says("This stack carries").says("times your traffic").says("times its mean rate");
}

#[test]
fn what_is_measured_under_a_slice_says_so_and_keeps_the_sample_s_doubts() {
    let (dir, server) =
        (TestDir::shared(), KnownServer::start(|_: &SeenRequest| send_after(ms(0), behaviour::OK)).unwrap());
    let log =
        (0..40).map(|number| line(number, number / 4, if number % 4 == 0 { "GET /a" } else { "GET /b" }, "200 2"));
    dir.write("access.log", log.collect::<String>());
    dir.run("trace sample access.log --prefix /a --window all -o sample").exits(0);
    let ran = dir.json(&format!("replay sample --to {} --speed 100x", server.url()));
    ran.doubt("slice_mix_differs");
    ran.doubt("sample_is_slice");
    assert!(ran.out.contains("taken from 25% of"), "{}", ran.out);
}

#[test]
#[ignore = "needs the whole machine"]
fn a_sample_s_windows_count_by_their_weights() {
    let by_path = |seen: &SeenRequest| send_after(ms(if path(seen) == "/slow" { 100 } else { 0 }), behaviour::OK);
    let (dir, mut server) = (TestDir::exclusive(), KnownServer::start(by_path).unwrap());
    std::fs::create_dir(dir.path("sample")).unwrap();
    let windows = [("slow", 10, 0.9), ("quick", 30, 0.1), ("peak", 60, 0.0)].map(|(name, requests, weight)| {
        let log = (0..requests).map(|number| line(number, number * 10 / requests, &format!("GET /{name}"), "200 2"));
        dir.write(&format!("sample/{name}"), log.collect::<String>());
        json!({"start": "2026-03-01T00:00:00Z", "end": "2026-03-01T00:00:10Z", "weight": weight, "file": name})
    });
    dir.write("sample/sample.json", json!({"windows": windows}).to_string());
    let ran = dir.json(&format!("replay sample --to {} --speed 20x", server.url()));
    // Of the whole, 1.2 come a second, and three in four of those are slow.
    ran.has("requests.ok", 100).within("sample.rate.offered", 23.9..24.1).within("sample.latency_ms.mean", 75.0..120.0);
    ran.within("sample.latency_ms.p50", 99.0..).within("latency_ms.p50", ..99.0).has("recording.peak_rate", 6.0);

    dir.json(&format!("load {} --workload sample -R 400 -d 1s --arrivals uniform", server.url()))
        .has("requests.ok", 400);
    let mut drawn = BTreeMap::<_, u32>::new();
    server.stop().unwrap()[100..].iter().for_each(|seen| *drawn.entry(path(seen)).or_default() += 1);
    assert!(drawn.len() == 2 && drawn["/slow"].abs_diff(300) <= 5, "{drawn:?}");
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let dir = TestDir::shared();
    dir.write("log", steady(10, 1));
    dir.write("posts", line(1, 0, "POST /", "200 2"));
    let server = KnownServer::start(behaviour::instant()).unwrap();
    for (arguments, cause) in [
        ("replay", "name the recording"),
        ("replay absent.log", "absent.log"),
        ("replay log --speed fast", "not a speed such as 10x"),
        ("replay log --speed 0x", "not a speed"),
        ("replay log --speed 2x -R 5", "not both"),
        ("replay log --speed 1e9x", "over 20 million"),
        ("replay log --speed 0.000001x", "over 30 days"),
        ("replay log --since 1h", "no request lies within"),
        ("replay log --since soon", "--since"),
        ("replay log --warmup 1h", "no request is left to measure"),
        ("replay log --warmup 1h --since 0s", "no request comes in that time"),
        (&format!("replay log {}", server.url()), "name the server with --to"),
        (&format!("replay posts --to {}", server.url()), "--methods all"),
        ("load --since 1h", "--since goes with a recording"),
        ("load --workload log --users 5", "a workload of visits"),
    ] {
        dir.json(arguments).exits(2).says(cause);
    }
    assert_eq!(server.requests(), 0);
}

/// In a network namespace of its own, where nothing else is on loopback.
const RECORD_AND_REPLAY: &str = r#"
set -e
PATH=$PATH:/usr/sbin
ip link set lo up
nginx -p "$TEST_DIR" -e errors -c nginx.conf & nginx=$!
tcpdump -i lo -B 65536 -U --immediate-mode -w - port 8080 > capture 2> listening & tcpdump=$!
trap 'kill $nginx $tcpdump' EXIT
until_true() { for _ in $(seq 600); do eval "$1" && return; sleep 0.05; done; exit 9; }
until_true 'test -s pid && grep -q listening listening'
echo 'function delay() return 5 end' > slowly.lua
wrk -t 1 -c 4 -d 1s -s slowly.lua 'http://127.0.0.1:8080/wrk?a=1'
curl -s -b 'sid=1; b=2' -e http://shop.test/ -d 'name=value' http://127.0.0.1:8080/form
curl -s -X PUT -H 'Transfer-Encoding: chunked' -d 'in chunks' http://127.0.0.1:8080/caf%C3%A9
curl -s -I http://127.0.0.1:8080/head http://127.0.0.1:8080/last
until_true 'grep -q /last log && grep -qa "HEAD /last" capture'
kill -INT $tcpdump; wait $tcpdump; trap 'kill $nginx' EXIT
cp log recorded; : > log
"$COREWISE" replay capture --to 127.0.0.1:8080 --methods all --speed 2x --json > result || true
until_true 'test $(wc -l < log) -ge $(wc -l < recorded)'
"#;

#[test]
#[ignore = "needs root, nginx, tcpdump, wrk and curl"]
fn a_captured_run_of_wrk_and_curl_leaves_the_same_access_log_again() {
    let dir = TestDir::exclusive();
    let config = format!(
        "daemon off; master_process off; pid pid; events {{}} http {{ {} \
         log_format own '$request $status $body_bytes_sent $http_user_agent $http_referer $http_cookie $request_body'; \
         server {{ listen 127.0.0.1:8080; access_log log own; location / {{ proxy_pass http://127.0.0.1:8081; }} }} \
         server {{ listen 127.0.0.1:8081; access_log off; return 200 hello; }} }}",
        temporary_paths()
    );
    dir.write("nginx.conf", config);
    dir.write("script", RECORD_AND_REPLAY);
    Finished::from(dir.shell("unshare --net bash script")).exits(0);
    let sorted = |name| {
        let mut lines: Vec<_> = dir.read(name).lines().map(str::to_owned).collect();
        lines.sort();
        lines
    };
    // wrk leaves its last requests unanswered, so their status and size are left out.
    let requests = |name| sorted(name).iter().map(|line| line.replace(" 499 0 ", " 200 5 ")).collect::<Vec<_>>();
    assert!(sorted("recorded").len() > 20 && dir.read("recorded").contains("in chunks"), "{}", dir.read("recorded"));
    assert_eq!(requests("log"), requests("recorded"), "{}", dir.read("result"));
}
