//! A study's `max_rate` holds in the commands that apply a given load, too.

use corewise_testkit::behaviour::instant;
use corewise_testkit::server::KnownServer;

use crate::support::TestDir;

#[test]
fn a_closed_loop_is_held_to_it() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(instant()).unwrap());
    dir.write("study.toml", "format_version = 1\nmax_rate = 100");
    let ran = dir.json(&format!("load {} --study study.toml -c 20 -d 500ms", server.url())).exits(0);
    ran.doubt("max_rate");
    assert!((20..=51).contains(&server.requests()), "{}", server.requests());
}

#[test]
fn a_load_above_it_is_refused_before_anything_is_sent() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(instant()).unwrap());
    dir.write("study.toml", format!("format_version = 1\nurl = '{}'\nmax_rate = 100", server.url()));
    let line = |second| format!("a - - [01/Mar/2026:10:00:{second:02} +0000] \"GET / HTTP/1.1\" 200 2\n");
    dir.write("access.log", String::from_iter((0..60).map(line)));
    dir.write("burst.log", line(0).repeat(200) + &line(59));
    let page = "[[visit.page]]\npath = '/'\nembedded = ['/a', '/b', '/c']\nthink = '1s'";
    dir.write("visits.toml", format!("format_version = 1\n[[visit]]\n{page}"));
    for command in [
        "load -R 101",
        "load --workload visits.toml -R 26",
        "load --workload visits.toml --users 26",
        "replay access.log -R 101",
        "replay burst.log",
        "replay access.log --speed 200x",
    ] {
        dir.run(&format!("{command} --study study.toml")).exits(2).says("max_rate");
    }
    assert_eq!(server.requests(), 0);
}
