//! Values that must not repeat, as the server receives them.

use std::collections::BTreeSet;

use corewise_testkit::behaviour;
use corewise_testkit::server::KnownServer;
use regex::Regex;
use rustix::process::Signal;

use crate::support::{Finished, TestDir, path, signal, wait_until};

const UNIQUE: &str = r#"
[values]
number = { counter = 1000 }
id = { uuid = true }
word = { text = 16 }
user = { csv = "users.csv", order = "once" }
[[request]]
path = "/{{number}}/{{id}}/{{word}}/{{user.name}}"
"#;

fn write_workload(dir: &TestDir, rows: usize) {
    dir.write("a.toml", UNIQUE);
    dir.write("users.csv", (0..rows).fold("name\n".to_owned(), |table, row| table + &format!("user{row}\n")));
}

/// Returns the number of requests.
#[track_caller]
fn assert_all_unique(mut server: KnownServer) -> usize {
    let uuid = "[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}";
    let shape = Regex::new(&format!("^/[0-9]{{4,}}/{uuid}/[a-z]{{16}}/user[0-9]+$")).unwrap();
    let (paths, mut values) = (Vec::from_iter(server.stop().unwrap().iter().map(path)), BTreeSet::new());
    for path in &paths {
        assert!(shape.is_match(path), "{path}");
        assert!(path[1..].split('/').all(|value| values.insert(value)), "{path} repeats a value");
    }
    assert!(values.contains("1000") && values.contains("user0"));
    paths.len()
}

#[test]
fn two_threads_send_each_row_once_and_then_the_run_ends_with_the_values_name() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(behaviour::instant()).unwrap());
    write_workload(&dir, 500);
    dir.run(&format!("load {} --workload a.toml -t 2 -c 4 -d 10m", server.url())).exits(2).says("user").says("500");
    assert!((490..=500).contains(&assert_all_unique(server)));
}

#[test]
fn a_search_ends_too_when_the_rows_are_used_up() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(behaviour::instant()).unwrap());
    write_workload(&dir, 20);
    dir.json(&format!("capacity {} --workload a.toml", server.url())).exits(2).says("user").says("20");
    assert!(assert_all_unique(server) <= 20);
}

#[test]
fn no_value_repeats_in_a_run_that_is_interrupted_and_resumed() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(behaviour::instant()).unwrap());
    write_workload(&dir, 50_000);
    let flags = "--workload a.toml --budget 2s --max-rate 200 -t 2 --out run";
    let child = dir.start(&format!("capacity {} {flags}", server.url()));
    wait_until("a trial is under way", || server.requests() > 10);
    signal(child.id(), Signal::INT);
    Finished::from(child).exits(130);
    let before = server.requests();
    let resumed = dir.run("capacity --resume run");
    assert!(assert_all_unique(server) > before + 10, "{resumed:?}");
}

#[test]
fn uuids_differ_between_runs_with_the_same_seed_and_times_are_the_present() {
    let (dir, mut server) = (TestDir::shared(), KnownServer::start(behaviour::instant()).unwrap());
    dir.write("a.toml", "values = { id.uuid = true, now.time = 'unix_ms' }\n[[request]]\npath = '/{{id}}/{{now}}'");
    let began = jiff::Timestamp::now().as_millisecond();
    for _ in 0..2 {
        dir.run(&format!("load {} --workload a.toml --seed 1 -c 1 -d 100ms", server.url())).exits(0);
    }
    let (during, mut ids) = (began..=jiff::Timestamp::now().as_millisecond(), BTreeSet::new());
    for path in server.stop().unwrap().iter().map(path) {
        let (id, time) = path.rsplit_once('/').unwrap();
        assert!(ids.insert(id.to_owned()) && during.contains(&time.parse().unwrap()), "{path}");
    }
    assert!(ids.len() > 1);
}

#[test]
fn a_visit_that_repeats_draws_new_values_and_a_page_that_repeats_keeps_them() {
    let (dir, mut server) = (TestDir::shared(), KnownServer::start(behaviour::instant()).unwrap());
    let pages = "[[visit.page]]\npath = '/a{{n}}'\n[[visit.page]]\npath = '/b{{n}}'\nrepeat = 2";
    dir.write("a.toml", format!("values.n.counter = 1\n[[visit]]\nrepeat = 2\n{pages}"));
    dir.run(&format!("load {} --workload a.toml -c 1 -d 300ms", server.url())).exits(0);
    let seen = server.stop().unwrap();
    let first_visit = Vec::from_iter(seen.iter().filter(|seen| seen.connection == 0).map(path));
    assert_eq!(first_visit, ["/a1", "/b1", "/b1", "/a2", "/b2", "/b2"]);
}
