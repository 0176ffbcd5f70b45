//! Compose files and images, on a real Podman with docker-compose.

mod podman;

use corewise_model::measurement::Measurement;
use rustix::process::Signal;

use self::podman::Podman;
use crate::support::{Finished, TestDir, signal, wait_until};

/// Each request writes to the bind mount and the volume, and calls `store` by its container's fixed name. It tries
/// again, since Podman's name server restarts whenever a container exits.
const COMPOSE: &str = r#"
services:
  web:
    image: localhost/web
    container_name: shop-web
    restart: always
    ports: ["8080:80"]
    environment:
      WORKERS: ${WORKERS:-1}
      TOKEN: ${TOKEN}
      ON_REQUEST: |
        echo changed >/data/file; touch /cache/written
        echo "$$WORKERS $$(cat /data/seed /cache/late) $$HTTP_HOST $$(until wget -qO- shop-store.dns.podman; do :; done)"
    volumes: ["./data:/data", "cache:/cache"]
    depends_on:
      store: {condition: service_healthy}
  store:
    image: localhost/web
    container_name: shop-store
    ports: ["6379:6379"]
    command: [sh, -c, "sleep 1; exec httpd -f -h /www"]
    healthcheck: {test: [CMD, wget, -qO-, 127.0.0.1], retries: 1}
volumes:
  cache: {name: shop-cache}
"#;
/// A database without a health check, which listens after `web` does. It exits at the first request.
/// It has a network of its own, since a bridge can change its MAC address when a container leaves, which stalls the others.
const LATE: &str = r#"  late:
    image: localhost/web
    expose: [5432]
    networks: [apart]
    volumes: ["cache:/cache"]
    command: [sh, -c, "sleep 3; echo late >/cache/late; httpd -p 5432; until [ -e /cache/written ]; do sleep 0.1; done"]
"#;
const LOAD: &str = "-c 1 -d 1s --timeout 30s";

/// The user's own copy of the compose file runs already.
fn beside_a_running_copy() -> (Podman, String) {
    let podman = Podman::new();
    std::fs::create_dir(podman.dir.path("data")).unwrap();
    for (name, text) in [("compose.yaml", COMPOSE), (".env", "TOKEN=hush-hush\n"), ("data/seed", "seeded")] {
        podman.dir.write(name, text);
    }
    podman
        .output("podman run -d --name shop-web -p 8080:80 -v shop-cache:/cache -l com.docker.compose.project=shop web");
    let before = podman.contents();
    (podman, before)
}

fn measurement(podman: &Podman, run: &str) -> Measurement {
    serde_json::from_value(podman.dir.trials(run).last().unwrap()["outcome"]["measured"].clone()).unwrap()
}

#[test]
#[ignore = "needs root, Podman and docker-compose"]
fn a_compose_file_is_measured_and_the_users_data_is_left_alone() {
    let (podman, before) = beside_a_running_copy();
    let file = COMPOSE.replace("depends_on:", "depends_on:\n      late: {condition: service_started}");
    let file = file.replace("  store:\n", &format!("{LATE}  store:\n"));
    podman.dir.write("compose.yaml", file + "networks:\n  apart:\n");
    let workload =
        "format_version = 1\n[[request]]\npath = '/cgi-bin/run'\ncontains = '3 seededlate localhost:80 hello'";
    podman.dir.write("load.toml", workload);
    let settings = "--set WORKERS=3 --set store.memory=64m --set web.replicas=2 --cpu-quota 0.5";
    let ran =
        podman.json(&format!("load --stack compose.yaml --workload load.toml {settings} {LOAD} --out run")).exits(0);
    ran.has("requests.failed", 0).within("requests.ok", 1.0..).doubt("container_completed");
    assert!(!["userland_proxy", "setting_did_not_take"].iter().any(|code| ran.out.contains(code)), "{}", ran.out);

    let measured = measurement(&podman, "run");
    let [store, web] = ["store", "web"].map(|tier| measured.tier_cpu()[tier].unwrap().0);
    // The script's five processes count, although this server never collects its children's CPU time.
    assert!(store > 0.0 && web > store * 2.0, "{store} {web}");
    let web = &podman.dir.trials("run").pop().unwrap()["outcome"]["measured"]["telemetry"][0]["tiers"]["web"];
    assert_eq!(web["value"]["throttling"]["value"]["quota"], 0.25, "{web}");

    assert_eq!(podman.contents(), before);
    assert_eq!(podman.output("podman exec shop-web ls /cache"), "");
    assert!(!podman.dir.path("data/file").exists());
    assert_eq!(podman.output("sh -c 'grep -rl hush-hush run; ls tmp'"), "");
}

#[test]
#[ignore = "needs root, Podman and docker-compose"]
fn nothing_is_left_when_every_process_of_corewise_is_killed() {
    let (podman, before) = beside_a_running_copy();
    let run = podman.start("load --stack compose.yaml -c 1 -d 60s");
    // By then the compose program has made the volume and the network, and waits for the health check.
    wait_until("a container runs", || podman.output("podman ps").contains("_store"));
    let is_corewise =
        |pid: &i32| std::fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|it| it.ends_with("corewise"));
    let own: Vec<_> = podman.dir.processes().into_iter().map(|(pid, _)| pid).filter(is_corewise).collect();
    assert!(own.len() > 1, "{own:?}");
    // The agents go first, so that none sees the command end and cleans up.
    own.iter().rev().for_each(|&pid| signal(pid, Signal::KILL));
    drop(Finished::from(run));
    podman.await_contents(&before);
    assert_eq!(podman.output("podman ps --format {{.Names}}"), "shop-web\n");
}

#[test]
#[ignore = "needs root, Podman and slirp4netns"]
fn images_are_compared_through_a_proxy_and_a_lack_of_memory_is_named() {
    let podman = Podman::new();
    podman.output("podman tag web web:new");
    let before = podman.contents();
    // This is how a rootless Podman connects its containers.
    let config = podman.output("cat /run/containers.conf");
    podman.dir.write("slirp.conf", config.replace("[containers]", "[containers]\nnetns = 'slirp4netns'"));
    let line = "CONTAINERS_CONF=\"$TEST_DIR/slirp.conf\" \"$COREWISE\" compare image:web image:web:new \
                --engine podman --budget 4s --warmup 0s --timeout 30s --out run --json";
    Finished::from(podman.shell(line)).exits(0).has("candidates.0.name", "web:new").doubt("userland_proxy");
    assert!(podman.dir.trials("run").iter().all(|trial| trial["outcome"]["measured"].is_object()));

    let hungry = "--env 'ON_REQUEST=tail /dev/zero' --path /cgi-bin/run --set server.memory=32m";
    podman.json(&format!("load --image web {hungry} {LOAD}")).says("the server container ran out of memory");
    assert_eq!(podman.contents(), before);

    // The run is resumed as if `web:new` had been another image then.
    let mut facts: serde_json::Value = serde_json::from_str(&podman.dir.read("run/facts.json")).unwrap();
    assert!(facts["programs"]["image web:new"].is_string(), "{facts}");
    facts["programs"]["image web:new"] = "older".into();
    podman.dir.write("run/facts.json", facts.to_string());
    podman.json("compare --resume run --budget 60s").exits(2).says("image web:new has changed from older");
}

#[test]
#[ignore = "needs root, Podman and docker-compose"]
fn tune_exports_an_override_that_the_compose_program_reads() {
    let podman = Podman::new();
    let service = "{image: localhost/web, ports: ['80:80'], environment: ['POOL=${WORKERS:-1}', 'KEY=${TOKEN}$MORE']}";
    podman.dir.write("compose.yaml", format!("services:\n  web: {service}"));
    let settings = "--set WORKERS=7 --set TOKEN=sql://a:hush@db --vary web.memory=48m,64m --set web.memory=48m";
    podman
        .json(&format!("tune --stack compose.yaml {settings} --budget 4s --timeout 30s --export best --out run"))
        .exits(0);
    let merged = podman.output("docker-compose --file compose.yaml --file best/compose.override.yaml config");
    assert!(merged.contains("POOL: '7'") && merged.contains("mem_limit: "), "{merged}");
    ["best/README.md", "best/compose.override.yaml"].into_iter().for_each(|name| podman.dir.assert_lacks(name, "hush"));

    podman.dir.write(".env", "MORE=1");
    podman.json("tune --resume run").exits(2).says("has changed (the resolved compose file)");

    podman.dir.write("compose.yaml", "services:\n  web: {image: web, ports: ['80:80'], command: 'httpd ${FLAG:-f}'}");
    podman.json("tune --stack compose.yaml --vary FLAG=f --dry-run").exits(2).says("no deployment but the baseline");
}

#[test]
#[ignore = "needs root, Podman and docker-compose"]
fn a_dry_run_plans_and_refuses_without_starting_anything() {
    let podman = Podman::new();
    podman.dir.write("compose.yaml", COMPOSE.replace("localhost/web", "localhost/absent"));
    podman.dir.write("compose.override.yml", "services: {}");
    let before = podman.contents();
    let plan = podman.json("scale --stack compose.yaml --cpu-quota 0.25,0.5 --dry-run").exits(0);
    assert_eq!(plan.get("deployments.1.settings")["web.cpus"], "0.5");
    plan.has("deployments.1.settings.WORKERS", "1");
    plan.says("start empty, without your data: cache.").says("compose.override.yml is not read");
    podman.json("capacity --stack compose.yaml --set WORKER=2 --dry-run").exits(2).says("did you mean 'WORKERS'");
    assert!(podman.contents() == before && !podman.dir.path("data").exists());
}

#[test]
fn flags_for_containers_are_refused_elsewhere() {
    let dir = TestDir::shared();
    dir.write("compose.yaml", COMPOSE);
    for (flags, cause) in [
        ("--stack nginx --image web", "--image goes alone"),
        ("--image web --service web", "--service goes with a compose file"),
        ("--engine podman", "--engine goes with"),
        ("--image=-v", "not the name of an image"),
        ("--stack compose.yaml --env A=b", "--env goes with"),
        ("--stack absent.yaml", "cannot read absent.yaml"),
    ] {
        dir.run(&format!("capacity {flags} --dry-run")).exits(2).says(cause);
    }
}
