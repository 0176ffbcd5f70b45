//! The stacks that come with corewise and the example, on the real programs.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{COREWISE, Finished, TestDir, agents, signal, wait_until};

const LIGHT: &str = "-R 60 -d 0.5s --timeout 30s --json";
const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/gunicorn");

/// Checks that all of a light load was served as it was set up, and gives the measurement.
#[track_caller]
fn served(dir: &TestDir, ran: Finished, tiers: &[&str]) -> Value {
    let ran = ran.exits(0);
    ran.within("requests.ok", 10.0..).has("requests.failed", 0);
    assert!(!ran.out.contains("setting_did_not_take") && !ran.out.contains("server_cpu_unavailable"), "{}", ran.out);
    let measurement = dir.trials("run")[0]["outcome"]["measured"].clone();
    let names: Vec<_> = measurement["tiers"].as_array().unwrap().iter().map(|tier| &tier["name"]).collect();
    assert_eq!(names, tiers);
    dir.assert_nothing_left();
    measurement
}

/// Starts a long, light load, and gives the command with the address of the nginx whose config has this name.
fn under_way(dir: &TestDir, arguments: &str, config: &str) -> (std::process::Child, String) {
    let child = dir.start(&format!("load {arguments} -R 1 -d 100s --json"));
    let address = || {
        let scratch = fs::read_dir(dir.path("tmp")).ok()?.next()?.ok()?.path();
        let text = fs::read_to_string(scratch.join(config)).ok()?;
        let address = text.split_once("listen ")?.1.split_whitespace().next()?.to_owned();
        std::net::TcpStream::connect(&address).ok().map(|_| address)
    };
    wait_until("the stack listens", || address().is_some());
    (child, address().unwrap())
}

/// The status and the body.
fn curl(address: &str, path: &str, more: &[&str]) -> (u16, String) {
    let mut curl = Command::new("curl");
    curl.args(["-s", "--noproxy", "*", "-w", "%{http_code}", &format!("http://{address}{path}")]).args(more);
    let mut body = String::from_utf8(curl.output().unwrap().stdout).unwrap();
    (body.split_off(body.len() - 3).parse().unwrap(), body)
}

#[test]
#[ignore = "needs nginx, lighttpd, Apache and PHP-FPM"]
fn each_php_stack_serves_pages_under_each_preset() {
    for stack in ["nginx-php", "lighttpd-php", "apache-php", "builtin --set app=php"] {
        for more in ["--preset stock", "--set opcode_cache=off --set php_children=3"] {
            let dir = TestDir::shared();
            let ran = dir.run(&format!("load --stack {stack} {more} {LIGHT} --out run --seed 1"));
            let measurement =
                served(&dir, ran, &["backend", "php", if stack.contains("app") { "server" } else { "web" }]);
            assert!(
                measurement["tiers"][0]["cpu"]["value"].as_f64().unwrap() > 0.0,
                "{stack} never asked the back end"
            );
        }
    }
}

#[test]
#[ignore = "needs nginx, PHP-FPM and curl"]
fn the_php_page_has_its_size_and_fails_with_its_back_end() {
    let dir = TestDir::shared();
    let (child, address) = under_way(&dir, "--stack nginx-php --path /index.html", "nginx.conf");
    for (id, bytes) in [(i64::MAX, 128), (7, 20_001), (0, 1 << 20)] {
        let (status, page) = curl(&address, &format!("/page.php?id={id}&bytes={bytes}"), &[]);
        assert_eq!((status, page.len()), (200, bytes));
        assert!(page.starts_with("<!doctype html>") && page.ends_with(&format!("<!-- page {id} -->")));
        assert!(bytes - page.rfind("</tr>").unwrap_or(0) < 300, "the rows fill the page");
    }
    assert_eq!(curl(&address, "/page.php?bytes=5", &[]).0, 400);
    // While the agent is stopped, it cannot notice the crash and stop the stack.
    let agent = agents(&child)[0];
    signal(agent, Signal::STOP);
    signal(dir.process("corewise backend"), Signal::KILL);
    wait_until("the page fails", || curl(&address, "/page.php", &[]).0 == 502);
    signal(agent, Signal::CONT);
    Finished::from(child).exits(1).says("was killed");
    dir.assert_nothing_left();
}

#[test]
#[ignore = "needs nginx, PHP-FPM, memcached, MariaDB and two CPUs"]
fn each_tier_of_three_is_placed_and_counted_on_its_own() {
    let (dir, cpus) = (TestDir::shared(), corewise_sys::affinity::allowed().unwrap());
    let (front, back) = (cpus[0], cpus[1]);
    let places = format!("--server-cpus {front},{back} --set web_cpus={front} --set database_cpus={back}");
    let ran = dir.run(&format!("load --stack three-tier {places} {LIGHT} --out run"));
    let measurement = served(&dir, ran, &["cache", "database", "php", "web"]);
    let measurement: corewise_model::measurement::Measurement = serde_json::from_value(measurement).unwrap();
    let placed: Vec<_> = measurement.tiers.iter().map(|tier| tier.cpus.to_vec()).collect();
    assert_eq!(placed, [vec![front, back], vec![back], vec![front], vec![front]]);
    let shares: Vec<_> = measurement.tiers.iter().map(|tier| tier.cpu.value().unwrap().0).collect();
    assert_eq!(measurement.classes.iter().map(|class| &class.name).collect::<Vec<_>>(), ["feed", "profile", "post"]);
    assert!(shares.iter().all(|&share| share > 0.0), "{shares:?}");
    let whole = (2.0 * shares[0] + shares[1] + shares[2] + shares[3]) / 2.0;
    assert!((measurement.server_cpu().unwrap().0 - whole).abs() < 1e-9);
    let outside = format!("load --stack three-tier --server-cpus {front} --set cache_cpus={back}");
    dir.run(&outside).exits(2).says(&format!("cache_cpus is '{back}', but the server has CPU {front}"));
}

#[test]
#[ignore = "needs nginx, PHP-FPM, memcached, MariaDB and curl"]
fn a_post_reaches_its_followers_across_shards_and_no_data_outlives_a_killed_agent() {
    let dir = TestDir::shared();
    fs::create_dir(dir.path("a disk")).unwrap();
    dir.write("a disk/ibdata1", "theirs");
    let spread = "--set web_servers=2 --set caches=2 --set shards=2 --set 'database_folder=a disk'";
    let (child, address) = under_way(&dir, &format!("--stack three-tier {spread}"), "balancer.conf");
    // Member 1 follows members 13 and 46, who are on different shards.
    let feed = || curl(&address, "/feed?member=1", &[]).1;
    assert_eq!(feed().matches("<article>").count(), 30);
    for author in [13, 46] {
        assert_eq!(curl(&address, &format!("/post?member={author}"), &["-d", &format!("<b>'{author}")]).0, 200);
        assert!(feed().contains(&format!("&lt;b&gt;&#039;{author}")));
    }
    assert_eq!(curl(&address, "/profile?member=5001", &[]).0, 404);
    assert_eq!(fs::read_dir(dir.path("a disk")).unwrap().count(), 2);
    signal(agents(&child)[0], Signal::KILL);
    Finished::from(child).says("the agent ended");
    dir.assert_nothing_left();
    assert_eq!((fs::read_dir(dir.path("a disk")).unwrap().count(), dir.read("a disk/ibdata1")), (1, "theirs".into()));
}

#[test]
#[ignore = "needs nginx and gunicorn"]
fn the_example_runs_and_the_manual_shows_it_as_it_is() {
    let dir = TestDir::shared();
    let ran = dir.run(&format!("load --stack '{EXAMPLE}' --set app_workers=2 {LIGHT} --out run"));
    assert_eq!(served(&dir, ran, &["app", "web"])["classes"][0]["name"], "dynamic");
    for file in ["stack.toml", "nginx.conf"] {
        let text = fs::read_to_string(format!("{EXAMPLE}/{file}")).unwrap();
        assert!(include_str!("../../../../docs/guides/size-your-application.md").contains(&text), "{file}");
    }
}

#[test]
#[ignore = "needs root, setpriv and the programs of every stack"]
fn an_ordinary_user_can_run_every_stack() {
    let php = ["backend", "php", "web"];
    for (stack, tiers) in [
        ("nginx-php", &php[..]),
        ("lighttpd-php", &php),
        ("apache-php --set mpm=prefork --preset stock", &php),
        ("apache --set mpm=worker --preset stock", &["web"]),
        ("three-tier --preset stock", &["cache", "database", "php", "web"]),
        ("./gunicorn", &["app", "web"]),
    ] {
        let dir = TestDir::shared();
        let ran = Finished::from(dir.shell(&format!(
            "cp '{COREWISE}' ./copy && cp -r '{EXAMPLE}' . && chown -R 65534 . && HOME=. PATH=/usr/bin:/bin \
             exec setpriv --reuid 65534 --regid 65534 --clear-groups ./copy load --stack {stack} {LIGHT} --out run"
        )));
        served(&dir, ran, tiers);
    }
}

#[test]
#[ignore = "needs the programs of every stack, and lighttpd-mod-openssl"]
fn pages_are_served_over_tls_and_http2() {
    for stack in ["nginx-php", "lighttpd-php", "apache-php", "three-tier --set web_servers=2"] {
        let ran = TestDir::exclusive().run(&format!("load --stack {stack} --set tls=true --http2 {LIGHT}")).exits(0);
        ran.within("requests.ok", 10.0..).has("requests.failed", 0);
    }
}

#[test]
#[ignore = "needs the programs of every PHP stack"]
fn the_support_site_has_a_capacity_in_users_with_its_classes_apart() {
    let dir = TestDir::shared();
    let support = "--workload support --set workload.think=0.05 --set workload.scale=0.1";
    for stack in ["lighttpd-php", "apache-php", "builtin --set model=staged", "builtin --set app=php"] {
        let ran = dir.json(&format!("load --stack {stack} {support} --users 10 -d 1s")).exits(0);
        ran.within("classes.dynamic.requests.ok", 5.0..).within("classes.page.requests.ok", 5.0..);
    }
    let ran =
        dir.json(&format!("capacity --stack nginx-php {support} --slo 'page:p50<1s' --budget 15s --out run")).exits(0);
    ran.has("capacity.unit", "users")
        .within("capacity.low", 5.0..)
        .within("objectives.0.at_capacity.megabits_per_second", 1.0..);
    for class in ["static", "dynamic", "page"] {
        ran.within(&format!("objectives.0.at_capacity.latency_ms.{class}.p50"), 0.0..);
    }
    let report = dir.read("run/report.html");
    for part in ["Offered load (users)", "CPU per tier", "Latency against response size", "Class dynamic"] {
        assert!(report.contains(part), "{part}");
    }
}
