//! What corewise asks of kubectl and makes of its answers. A script stands in for kubectl, so no cluster is tested.

use corewise_testkit::behaviour::instant;
use corewise_testkit::server::KnownServer;

use super::generators;
use crate::support::{Finished, TestDir};

const KUBECTL: &str = r#"#!/bin/sh
echo "$*" >>"$TEST_DIR/calls"
[ "$1" = get ] && exec cat "$TEST_DIR/pods"
while [ "$1" != -- ]; do shift; done
shift && exec "$@"
"#;

fn load(dir: &TestDir, server: &KnownServer, pods: &str, arguments: &str) -> Finished {
    dir.write("pods", pods);
    let install = format!("printf %s {} >kubectl; chmod +x kubectl", shell_words::quote(KUBECTL));
    let load = format!("load {} -R 400 -d 300ms --json {arguments}", server.url());
    Finished::from(dir.shell(&format!("{install}; export PATH=$TEST_DIR:$PATH; corewise {load}")))
}

#[test]
fn each_running_pod_of_a_selector_gets_an_agent() {
    let (dir, mut server) = (TestDir::shared(), KnownServer::start(instant()).unwrap());
    let pods = "a Running \nb Running \nleaving Running 2026-01-01T00:00:00Z\nevicted Failed \n";
    let ran = load(&dir, &server, pods, "--agent k8s:lab/app=load --out run").exits(0);
    ran.has("requests.ok", server.stop().unwrap().len() as u64);
    assert_eq!(generators(&dir.trials("run")[0]), ["a", "b"].into());
    let calls = dir.read("calls");
    assert!(calls.starts_with("get pods --namespace=lab --selector=app=load "), "{calls}");
    assert!(calls.contains("exec --stdin --quiet --namespace=lab b -- "), "{calls}");
    dir.assert_nothing_left();
}

#[test]
fn a_pod_that_is_missing_or_not_yet_running_stops_the_run() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(instant()).unwrap());
    load(&dir, &server, "", "--agent k8s:lab/a").exits(3).says("k8s:lab/a: no such pod is running");
    load(&dir, &server, "a Running \nb Pending \n", "--agent k8s:lab/app=load").exits(3).says("pod b is Pending");
    assert_eq!(server.requests(), 0);
}
