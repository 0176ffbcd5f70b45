//! Workloads from end to end: generated sites on real servers, and users' files as a server receives them.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use corewise_testkit::behaviour::{self, SeenRequest, send_after};
use corewise_testkit::server::KnownServer;
use rustix::process::Signal;

use crate::support::{Finished, TestDir, ms, path, signal, wait_until};

const SMALL: &str = "--set workload.scale=0.05 --set workload.think=0.02";

const LOGIN: &str = r#"
values.user = { csv = "users.csv" }
[[visit]]
[[visit.page]]
path = "/login?name={{user.name}}"
headers.X-Api-Key = "literal-credential"
capture.token = { json = "token" }
think = "10ms"
[[visit.page]]
class = "inside"
path = "/inside/{{token}}"
"#;

#[test]
fn the_generated_sites_are_served_without_failures_and_cached() {
    let dir = TestDir::shared();
    for workload in ["support", "static"] {
        let ran = dir.json(&format!("load --workload {workload} {SMALL} -c 4 -d 500ms")).exits(0);
        ran.within("requests.ok", 40.0..).has("requests.failed", 0);
    }
    assert_eq!(std::fs::read_dir(dir.path("cache/corewise/sites")).unwrap().count(), 2);
    dir.assert_nothing_left();
}

#[test]
fn an_error_page_with_status_200_is_not_measured() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(behaviour::instant()).unwrap());
    let ran = dir.json(&format!("capacity {} --workload support", server.url())).exits(3);
    ran.has("error.code", "probe_failed").says("'dynamic', 'static', 'download'");
}

#[test]
#[ignore = "needs python3"]
fn a_written_site_suits_any_server_but_php_source_is_not_measured() {
    let dir = TestDir::shared();
    dir.run("site support -o www --set workload.scale=0.05").exits(0);
    dir.run("site static -o www").exits(2).says("not empty");
    // Python picks its own port. One picked for it could be taken by another test while Python starts.
    let mut server = dir.shell("exec python3 -u -m http.server -b 127.0.0.1 -d www 0");
    let banner = BufReader::new(server.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let url = banner.split(['(', ')']).nth(1).unwrap();
    let ran = dir.json(&format!("capacity {url} --workload support {SMALL}"));
    server.kill().unwrap();
    server.wait().unwrap();
    let ran = ran.exits(3);
    assert!(!ran.says("request of class 'dynamic' failed").says("unexpected content (1)").out.contains("'static'"));
}

#[test]
fn a_visit_carries_its_token_and_cookie_and_the_run_folder_keeps_no_credential() {
    let dir = TestDir::shared();
    let mut server = KnownServer::start(|seen: &SeenRequest| {
        let (number, content) = (seen.connection, format!(r#"{{"token": "t{}"}}"#, seen.connection));
        let head = format!("HTTP/1.1 200 OK\r\nSet-Cookie: id={number}\r\nContent-Length: {}\r\n\r\n", content.len());
        send_after(ms(0), (head + &content).as_bytes())
    })
    .unwrap();
    dir.write("login.toml", LOGIN);
    dir.write("users.csv", "\u{feff}name;city\r\nAnn Lee;Rome\r\n");
    dir.json(&format!("load {} --workload login.toml -c 3 -d 500ms --out run", server.url())).exits(0);
    let seen = server.stop().unwrap();
    assert!(seen.iter().any(|seen| seen.earlier == 1));
    for seen in seen {
        let (number, cookie) =
            (seen.connection, seen.text().lines().find_map(|line| line.strip_prefix("Cookie: id=")?.parse().ok()));
        let expected = [("/login?name=Ann%20Lee".to_owned(), None), (format!("/inside/t{number}"), Some(number))];
        assert_eq!((path(&seen), cookie), expected[seen.earlier]);
    }
    assert!(dir.read("run/configs/workload.toml").contains("/inside/{{token}}"));
    for file in ["configs/workload.toml", "facts.json", "report.html"] {
        dir.assert_lacks(&format!("run/{file}"), "literal-credential");
    }
}

#[test]
fn a_search_takes_new_users_to_their_places_in_the_visit_or_says_that_it_had_no_time() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(behaviour::queue(|| ms(5))).unwrap());
    dir.write("long.toml", "[[visit]]\n".to_owned() + &"[[visit.page]]\npath = '/'\nthink = '60s'\n".repeat(10));
    let ran = dir.json(&format!("capacity {} --workload long.toml --slo 'p50<1s' --budget 2s --out run", server.url()));
    ran.doubt("visits_too_long");
    assert!(dir.trials("run").iter().any(|trial| trial["fast_forward"].is_string()));
}

#[test]
fn a_run_is_not_resumed_with_another_workload() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(behaviour::instant()).unwrap());
    let requests = "values.user.csv = 'users.csv'\n[[request]]\npath = '/{{user.name}}'\n";
    let write = |requests: &str, users: &str| {
        [("a.toml", requests), ("users.csv", users)].map(|(name, text)| dir.write(name, text))
    };
    write(requests, "name\nAnn");
    dir.run(&format!("capacity {} --workload a.toml --budget 1s --max-rate 100 --out run", server.url()));
    for (requests, users) in [(&*requests.replace('/', "/a/"), "name\nAnn"), (requests, "name\nBo")] {
        write(requests, users);
        dir.run("capacity --resume run").exits(2).says("the workload has changed");
    }
    write(requests, "name\nAnn");
    // It gets as far as a result, whichever a busy machine gives.
    let resumed = dir.run("capacity --resume run");
    assert!(matches!(resumed.code, Some(0 | 1 | 3)), "{resumed:?}");
}

#[test]
fn no_row_is_sent_twice_in_a_run_that_is_interrupted_and_resumed() {
    let (dir, mut server) = (TestDir::shared(), KnownServer::start(behaviour::instant()).unwrap());
    dir.write("a.toml", "values.id = { range = [1, 1000000], order = 'in_turn' }\n[[request]]\npath = '/{{id}}'");
    let flags = "--workload a.toml --budget 3s --max-rate 200 -t 2 --out run";
    let child = dir.start(&format!("capacity {} {flags}", server.url()));
    wait_until("a trial is under way", || server.requests() > 10);
    signal(child.id(), Signal::INT);
    Finished::from(child).exits(130);
    let before = server.requests();
    dir.run("capacity --resume run");
    let ids: Vec<usize> = server.stop().unwrap().iter().map(|seen| path(seen)[1..].parse().unwrap()).collect();
    assert!(ids.len() > before + 10, "the resumed run sent {}", ids.len() - before);
    assert_eq!(BTreeSet::from_iter(&ids).len(), ids.len(), "{ids:?}");
}

#[test]
fn a_stacks_workload_file_has_any_name_and_format() {
    let dir = TestDir::shared();
    std::fs::create_dir(dir.path("own")).unwrap();
    dir.write("own/stack.toml", "format_version = 1\ndescription = ''\nextends = ['builtin']\nworkload = 'urls.txt'\n");
    dir.write("own/urls.txt", "/missing\n");
    dir.run("probe --stack ./own").says("own/urls.txt").says("/missing");
}

#[test]
fn a_study_may_be_utf_16() {
    let dir = TestDir::shared();
    let study = "\u{feff}url = 'http://127.0.0.1:1/'\r\n'wörkload' = 'a'\r\n";
    dir.write("study.toml", study.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>());
    dir.run("load --study study.toml").exits(2).says("line 2: unknown key 'wörkload'");
}

#[test]
fn flags_that_do_not_suit_the_workload_are_refused() {
    let dir = TestDir::shared();
    dir.write("bad.toml", "[[request]]\npaht = '/'");
    dir.write("id.toml", "values.id.range = [1, 9]\n[[request]]\npath = '/'");
    for (flags, message) in [
        ("--workload id.toml -H 'X-Id: {{id}}'", "X-Id has a workload's value"),
        ("--workload suport", "did you mean 'support'?"),
        ("--workload bad.toml", "bad.toml: line 2: unknown key 'paht'"),
        ("--workload gone.txt", "cannot read gone.txt"),
        ("--workload support --stack nginx", "--set workload.replaced=1"),
        ("--workload support --set workload.replaced=20", "not a number from 0 to 1"),
        ("--workload support --set workload.thnik=1", "did you mean 'think'?"),
        ("--workload static --set workload.replaced=1", "goes with --workload support"),
        ("--set workload.think=1", "goes with a workload of visits"),
        ("--workload static --path /a", "leave out --path"),
        ("--workload static -X POST", "leave out --method"),
        ("--workload static http://127.0.0.1:1/app", "end the URL after its host"),
    ] {
        dir.run(&format!("load {flags}")).exits(2).says(message);
    }
}

#[test]
#[ignore = "needs COREWISE_CORPUS"]
fn corpus_files_send_what_httperf_sent() {
    let corpus = PathBuf::from(std::env::var_os("COREWISE_CORPUS").expect("COREWISE_CORPUS names the corpus"));
    let table = std::fs::read_to_string(corpus.join("expected.tsv")).unwrap();
    let mut files = BTreeMap::<_, BTreeMap<_, _>>::new();
    for row in table.lines().filter(|row| row.starts_with("httperf/")).map(|row| row.split('\t').collect::<Vec<_>>()) {
        files.entry(row[0]).or_default().insert(row[1], row[2]);
    }
    assert!(!files.is_empty());
    let dir = TestDir::exclusive();
    for (file, expected) in files {
        let mut server = KnownServer::start(behaviour::instant()).unwrap();
        dir.run(&format!("load {} --workload '{}' -c 1 -d 1s", server.url(), corpus.join(file).display())).exits(0);
        let seen = server.stop().unwrap();
        if let Some(count) = expected.get("uris") {
            let (paths, count): (Vec<_>, usize) = (seen.iter().map(path).collect(), count.parse().unwrap());
            let listed = std::fs::read_to_string(corpus.join(file)).unwrap();
            assert_eq!(paths[..count].join("\0"), listed.trim_end_matches('\0'), "{file}");
            assert_eq!(paths[..count], paths[count..2 * count], "{file}");
            assert_eq!(BTreeSet::from_iter(paths).len().to_string(), expected["distinct_uris"], "{file}");
            continue;
        }
        // Each session has connections of its own.
        assert_eq!(expected["sessions"], "1", "{file}");
        let (mut requests, mut methods, mut body_bytes) = (0, BTreeMap::<_, usize>::new(), 0);
        for seen in seen.iter().filter(|seen| seen.connection == 0) {
            requests += 1;
            *methods.entry(seen.text().split(' ').next().unwrap().to_owned()).or_default() += 1;
            body_bytes += seen.text().split_once("\r\n\r\n").unwrap().1.len();
        }
        let methods: Vec<_> = methods.iter().map(|(method, count)| format!("{method}={count}")).collect();
        let found = [requests.to_string(), methods.join(","), body_bytes.to_string()];
        assert_eq!(found, ["requests", "methods", "body_bytes"].map(|key| expected[key]), "{file}");
    }
}
