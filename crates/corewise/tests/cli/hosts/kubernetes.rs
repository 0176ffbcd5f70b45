//! What corewise asks of kubectl and makes of its answers. A script stands in for kubectl, so no cluster is tested.

use corewise_testkit::behaviour::instant;
use corewise_testkit::server::KnownServer;

use super::generators;
use crate::support::{Desk, Ran};

const KUBECTL: &str = r#"#!/bin/sh
echo "$*" >>"$DESK/calls"
[ "$1" = get ] && exec cat "$DESK/pods"
while [ "$1" != -- ]; do shift; done
shift && exec "$@"
"#;

fn load(desk: &Desk, server: &KnownServer, pods: &str, arguments: &str) -> Ran {
    desk.write("pods", pods);
    let install = format!("printf %s {} >kubectl; chmod +x kubectl", shell_words::quote(KUBECTL));
    let load = format!("load {} -R 400 -d 300ms --json {arguments}", server.url());
    Ran::from(desk.shell(&format!("{install}; export PATH=$DESK:$PATH; corewise {load}")))
}

#[test]
fn each_running_pod_of_a_selector_gets_an_agent() {
    let (desk, mut server) = (Desk::shared(), KnownServer::start(instant()).unwrap());
    let pods = "a Running \nb Running \nleaving Running 2026-01-01T00:00:00Z\nevicted Failed \n";
    let ran = load(&desk, &server, pods, "--agent k8s:lab/app=load --out run").exits(0);
    ran.has("requests.ok", server.stop().unwrap().len() as u64);
    assert_eq!(generators(&desk.trials("run")[0]), ["a", "b"].into());
    let calls = desk.read("calls");
    assert!(calls.starts_with("get pods --namespace=lab --selector=app=load "), "{calls}");
    assert!(calls.contains("exec --stdin --quiet --namespace=lab b -- "), "{calls}");
    desk.assert_nothing_left();
}

#[test]
fn a_pod_that_is_missing_or_not_yet_running_stops_the_run() {
    let (desk, server) = (Desk::shared(), KnownServer::start(instant()).unwrap());
    load(&desk, &server, "", "--agent k8s:lab/a").exits(3).says("k8s:lab/a: no such pod is running");
    load(&desk, &server, "a Running \nb Pending \n", "--agent k8s:lab/app=load").exits(3).says("pod b is Pending");
    assert_eq!(server.requests(), 0);
}
