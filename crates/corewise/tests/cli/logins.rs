//! Set-ups, for the run and for each user, as the server sees them.

use std::collections::{BTreeMap, BTreeSet};

use corewise_testkit::behaviour::{ScriptedReply, SeenRequest};
use corewise_testkit::server::KnownServer;
use rustix::process::Signal;

use crate::support::messages::{body, count, header, response};
use crate::support::{Finished, TestDir, ms, path, signal, wait_until};

const TOKEN: &str = r#"
[[request]]
class = "orders"
path = "/orders"
headers.Authorization = "Bearer {{token}}"
[[setup]]
path = "/token"
body = "password=correct-horse"
capture.token.json = "token"
"#;

const LOGIN: &str = r#"
values.customer = { range = [1, 100000], order = "in_turn" }
[[visit]]
[[visit.setup]]
path = "/form"
capture.csrf.regex = 'csrf=(\w+)'
[[visit.setup]]
path = "/login"
headers.Content-Type = "text/plain"
body = "{{csrf}} customer{{customer}}"
status = 302
[[visit.page]]
class = "account"
path = "/account"
contains = "customer{{customer}}."
think = "20ms"
[[visit.page]]
class = "basket"
path = "/basket"
contains = "customer{{customer}}."
think = "20ms"
"#;

/// Gives out the tokens 1, 2 and so on. It accepts each unless `is_revoked` says otherwise for it and its number of uses.
fn token_server(is_revoked: fn(usize, usize) -> bool) -> KnownServer {
    let mut uses = Vec::new();
    let behaviour = move |seen: &SeenRequest| {
        if path(seen) == "/token" {
            uses.push(0);
            return response(200, &[], format!(r#"{{"token": "{}"}}"#, uses.len()));
        }
        let is_accepted = token(seen).is_some_and(|token| {
            uses[token - 1] += 1;
            !is_revoked(token, uses[token - 1])
        });
        response(if is_accepted { 200 } else { 401 }, &[], "")
    };
    KnownServer::start(behaviour).unwrap()
}

fn token(seen: &SeenRequest) -> Option<usize> {
    header(seen, "authorization")?.strip_prefix("Bearer ")?.parse().ok()
}

/// A site with a login form, whose sessions each last for so many pages.
fn shop(pages: usize) -> impl FnMut(&SeenRequest) -> ScriptedReply + Send {
    let mut sessions: Vec<(Option<String>, usize)> = Vec::new();
    move |seen| {
        let id = header(seen, "cookie").and_then(|cookie| cookie.strip_prefix("session=")?.parse::<usize>().ok());
        match (path(seen).as_str(), id) {
            ("/form", _) => {
                let id = sessions.len();
                sessions.push((None, pages));
                response(200, &[&format!("Set-Cookie: session={id}")], format!("csrf=c{id}"))
            }
            ("/login", Some(id)) => {
                sessions[id].0 = str::from_utf8(body(seen)).unwrap().strip_prefix(&format!("c{id} ")).map(Into::into);
                response(if sessions[id].0.is_some() { 302 } else { 403 }, &["Location: /account"], "")
            }
            (_, Some(id)) if sessions[id].1 > 0 && sessions[id].0.is_some() => {
                sessions[id].1 -= 1;
                response(200, &[], format!("Hello, {}.", sessions[id].0.as_ref().unwrap()))
            }
            _ => response(401, &[], ""),
        }
    }
}

/// How often each customer has logged in.
fn logins(seen: &[SeenRequest]) -> BTreeMap<String, usize> {
    let mut logins = BTreeMap::new();
    for seen in seen.iter().filter(|seen| path(seen) == "/login") {
        *logins.entry(seen.text().rsplit(' ').next().unwrap().to_owned()).or_default() += 1;
    }
    logins
}

/// Runs a load until the server has seen so many requests.
fn load_until(dir: &TestDir, server: &KnownServer, flags: &str, requests: usize) -> Finished {
    let mut child = dir.start(&format!("load {} {flags} -d 1m --json", server.url()));
    wait_until("the server has seen enough", || server.requests() >= requests || child.try_wait().unwrap().is_some());
    assert!(server.requests() >= requests, "{:?}", Finished::from(child));
    signal(child.id(), Signal::INT);
    Finished::from(child)
}

#[test]
fn a_shared_setup_runs_once_for_all_threads_and_is_in_no_figure() {
    let (dir, mut server) = (TestDir::shared(), token_server(|_, _| false));
    dir.write("a.toml", TOKEN);
    let ran = dir.json(&format!("load {} --workload a.toml -t 2 -c 4 -d 300ms", server.url())).exits(0);
    let seen = server.stop().unwrap();
    assert_eq!((path(&seen[0]).as_str(), count(&seen, "/token")), ("/token", 1));
    assert!(seen.len() > 4 && seen[1..].iter().all(|seen| token(seen) == Some(1)));
    ran.has("setup_requests", 1).has("requests.scheduled", seen.len() - 1).has("requests.ok", seen.len() - 1);
    assert_eq!(Vec::from_iter(ran.get("classes").as_object().unwrap().keys()), ["orders"]);
}

#[test]
fn a_shared_setup_is_kept_across_the_steps_of_a_search() {
    let (dir, mut server) = (TestDir::shared(), token_server(|_, _| false));
    dir.write("a.toml", TOKEN);
    let flags = "--workload a.toml -t 2 --budget 1s --max-rate 200 --slo 'p50<5s' --out run";
    let ran = dir.json(&format!("capacity {} {flags}", server.url()));
    assert!(dir.trials("run").len() > 1, "{ran:?}");
    let seen = server.stop().unwrap();
    assert!(seen.len() > 4 && seen[1..].iter().all(|seen| token(seen) == Some(1)));
    for file in ["trials.jsonl", "result.json", "report.html", "configs/workload.toml"] {
        dir.assert_lacks(&format!("run/{file}"), "correct-horse");
    }
}

#[test]
fn a_shared_setup_runs_again_on_its_period_from_the_request_that_has_one() {
    let (dir, mut server) = (TestDir::shared(), token_server(|_, _| false));
    let first = "[[setup]]\npath = '/register'\nstatus = 401\n";
    dir.write("a.toml", format!("{first}{TOKEN}every = '300ms'\n"));
    let ran = load_until(&dir, &server, "--workload a.toml -t 2 -R 100", 150);
    ran.has("requests.failed", 0);
    let seen = server.stop().unwrap();
    let runs = Vec::from_iter(seen.iter().filter(|seen| path(seen) == "/token").map(|seen| seen.at));
    assert!(runs.len() >= 3 && runs.windows(2).all(|pair| pair[1] - pair[0] >= ms(300)), "{runs:?}");
    assert!(BTreeSet::from_iter(seen.iter().filter_map(token)).len() >= 3);
    assert_eq!(count(&seen, "/register"), 1);
    ran.has("setup_requests", runs.len() + 1);
}

#[test]
fn a_shared_setup_runs_again_once_after_a_status_that_the_file_names() {
    let (dir, mut server) = (TestDir::shared(), token_server(|token, uses| token == 1 && uses > 10));
    dir.write("a.toml", format!("setup_again = 401\n{TOKEN}"));
    let ran = load_until(&dir, &server, "--workload a.toml -t 2 -R 100", 150);
    let seen = server.stop().unwrap();
    assert_eq!((count(&seen, "/token"), token(seen.last().unwrap())), (2, Some(2)));
    let refused = seen.iter().filter(|seen| token(seen) == Some(1)).count() - 10;
    ran.has("setup_requests", 2).has("requests.failed", refused).has("failures.0.status", 401);
}

#[test]
fn a_status_that_the_file_does_not_name_runs_no_setup() {
    let (dir, mut server) = (TestDir::shared(), token_server(|_, uses| uses > 3));
    dir.write("a.toml", TOKEN);
    dir.json(&format!("load {} --workload a.toml -c 1 -d 300ms", server.url())).has("requests.ok", 3);
    assert_eq!(count(&server.stop().unwrap(), "/token"), 1);
}

#[test]
fn a_shared_setup_that_fails_ends_the_run_before_any_load() {
    let dir = TestDir::shared();
    dir.write("a.toml", TOKEN);
    for command in ["load -t 2 -c 4 -d 1m", "capacity", "probe"] {
        let mut server = KnownServer::start(|_: &_| response(403, &[], "Wrong password correct-horse")).unwrap();
        let ran = dir.run(&format!("{command} {} --workload a.toml", server.url())).exits(3);
        ran.says("POST /token").says("403").says("Wrong password");
        assert!(!format!("{ran:?}").contains("correct-horse"), "{ran:?}");
        assert_eq!(Vec::from_iter(server.stop().unwrap().iter().map(path)), ["/token"], "{command}");
    }
}

#[test]
fn each_user_logs_in_once_before_the_measurement_and_keeps_its_session() {
    let (dir, mut server) = (TestDir::shared(), KnownServer::start(shop(usize::MAX)).unwrap());
    dir.write("a.toml", LOGIN);
    let ran = dir.json(&format!("load {} --workload a.toml -t 2 --users 6 -d 600ms", server.url())).exits(0);
    let seen = server.stop().unwrap();
    assert_eq!(Vec::from_iter(logins(&seen).into_values()), [1; 6]);
    assert_eq!((count(&seen[..12], "/form"), count(&seen[..12], "/login")), (6, 6));
    assert!(count(&seen, "/account") > 6, "no user has visited twice");
    ran.has("setup_requests", 12).has("requests.failed", 0).has("requests.ok", seen.len() - 12);
    ran.has("classes.account.requests.scheduled", count(&seen, "/account"));
    assert!(ran.get("statuses").get("302").is_none(), "{ran:?}");
}

#[test]
fn arriving_visits_take_the_sessions_of_users_who_have_left() {
    let (dir, mut server) = (TestDir::shared(), KnownServer::start(shop(usize::MAX)).unwrap());
    dir.write("a.toml", LOGIN);
    let ran = load_until(&dir, &server, "--workload a.toml -R 200", 300);
    let seen = server.stop().unwrap();
    let logins = logins(&seen);
    assert!(logins.values().all(|&times| times == 1) && logins.len() < count(&seen, "/account") / 2, "{logins:?}");
    ran.has("requests.failed", 0);
}

#[test]
fn users_stay_logged_in_across_the_steps_of_a_search() {
    let (dir, mut server) = (TestDir::shared(), KnownServer::start(shop(usize::MAX)).unwrap());
    dir.write("a.toml", LOGIN);
    let flags = "--workload a.toml --budget 2s --max-rate 500 --slo 'p50<5s' --out run";
    let ran = dir.json(&format!("capacity {} {flags}", server.url()));
    let (trials, seen) = (dir.trials("run"), server.stop().unwrap());
    let loads = trials.iter().map(|trial| &trial["spec"]["load"]);
    let users = Vec::from_iter(loads.filter_map(|load| load["users"].as_u64().or(load["connections"].as_u64())));
    assert!(users.len() > 1, "{ran:?}");
    assert_eq!(
        Vec::from_iter(logins(&seen).into_values()),
        vec![1; *users.iter().max().unwrap() as usize],
        "{users:?}"
    );
}

#[test]
fn a_user_whose_session_has_expired_logs_in_again_as_the_same_customer() {
    let (dir, mut server) = (TestDir::shared(), KnownServer::start(shop(3)).unwrap());
    dir.write("a.toml", format!("setup_again = [401, 419]\n{LOGIN}"));
    let ran = load_until(&dir, &server, "--workload a.toml --users 2", 60);
    let logins = logins(&server.stop().unwrap());
    assert!(logins.len() == 2 && logins.values().all(|&times| times > 1), "{logins:?}");
    // Each session but a user's last has ended with exactly one failure.
    let sessions = logins.values().sum::<usize>() as f64;
    ran.within("requests.failed", sessions - 2.0..=sessions).within("requests.ok", 3.0 * (sessions - 2.0)..);
}

#[test]
fn a_login_that_fails_is_reported_and_its_pages_are_not_sent() {
    let (dir, mut server) = (TestDir::shared(), KnownServer::start(shop(usize::MAX)).unwrap());
    dir.write("a.toml", LOGIN.replace("{{csrf}} ", "stale "));
    let ran = dir.run(&format!("load {} --workload a.toml --users 2 -d 500ms", server.url())).exits(1);
    ran.says("POST /login (set-up)").says("403");
    let seen = server.stop().unwrap();
    assert_eq!(count(&seen, "/form") + count(&seen, "/login"), seen.len());
}

#[test]
fn a_users_setup_can_use_what_the_shared_one_has_captured() {
    let (dir, mut server) = (TestDir::shared(), token_server(|_, _| false));
    let workload = "[[setup]]\npath = '/token'\ncapture.admin.json = 'token'\n[[visit]]\n\
                    [[visit.setup]]\npath = '/token'\nheaders.Content-Type = 'text/plain'\nbody = 'by {{admin}}'\n\
                    capture.own.json = 'token'\n\
                    [[visit.page]]\npath = '/'\nheaders.Authorization = 'Bearer {{own}}'\nthink = '10ms'";
    dir.write("a.toml", workload);
    dir.json(&format!("load {} --workload a.toml --users 3 -d 500ms", server.url())).exits(0).has("setup_requests", 4);
    let seen = server.stop().unwrap();
    assert_eq!(Vec::from_iter(seen[1..4].iter().map(body)), [b"by 1"; 3]);
    assert_eq!(BTreeSet::from_iter(seen[4..].iter().map(token)), [2, 3, 4].map(Some).into());
}

#[test]
fn each_url_of_a_comparison_gets_the_setup_once_for_all_its_rounds() {
    let (dir, mut servers) = (TestDir::shared(), [(); 2].map(|()| token_server(|_, _| false)));
    dir.write("a.toml", TOKEN);
    let flags = "--workload a.toml --metric throughput --budget 5s --max-rate 200 --slo 'p50<5s'";
    let ran = dir.run(&format!("compare {} {} {flags}", servers[0].url(), servers[1].url()));
    for seen in servers.iter_mut().map(|server| server.stop().unwrap()) {
        assert!(seen.len() > 4 && seen[1..].iter().all(|seen| token(seen) == Some(1)), "{ran:?}");
    }
}
