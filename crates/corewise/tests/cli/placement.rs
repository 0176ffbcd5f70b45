//! Stacks under the `placement.*` keys, on the first two CPUs.

use std::fs;

use corewise_host::process;
use corewise_sys::affinity;
use rustix::process::Signal;

use crate::support::{Finished, TestDir, signal, wait_until};

const LIGHT: &str = "-R 100 -d 0.5s --timeout 30s --out run";

fn cpus() -> [usize; 2] {
    affinity::allowed().unwrap()[..2].try_into().unwrap()
}

fn load(arguments: &str) -> String {
    format!("load --server-cpus {},{} {arguments} --json", cpus()[0], cpus()[1])
}

#[track_caller]
fn all_took(ran: Finished) {
    let ran = ran.exits(0);
    ran.within("requests.ok", 10.0..).has("requests.failed", 0);
    for doubt in ["setting_did_not_take", "server_cpu_unavailable", "nothing_to_pin"] {
        assert!(!ran.out.contains(doubt), "{}", ran.out);
    }
}

#[test]
#[ignore = "needs two CPUs"]
fn each_replica_of_a_command_gets_its_share_of_the_load() {
    let dir = TestDir::shared();
    dir.write("index.html", "hello");
    let command = r#"--command "'$COREWISE' serve --listen {{address}} --access-log {{replica}}-{{cpu_list}}.log""#;
    let ran = dir.run(&load(&format!("{command} --set placement.replicas=core --dispatch round-robin {LIGHT}")));
    let sent = ran.number("requests.ok");
    all_took(ran);
    for (replica, cpu) in cpus().into_iter().enumerate() {
        // One more is the check that it is ready, and another may be a probe.
        let served = dir.read(&format!("{replica}-{cpu}.log")).lines().count() as f64 - 1.0;
        assert!((served - sent / 2.0).abs() <= 2.0, "{served} of {sent}");
    }
    dir.assert_nothing_left();
}

#[test]
#[ignore = "needs nginx, PHP-FPM and two CPUs"]
fn replicas_have_their_own_php_and_site_and_are_watched_as_one() {
    let dir = TestDir::shared();
    let keys = "--set placement.replicas=core --set placement.site=copied --set placement.workers_per_core=2";
    all_took(dir.run(&load(&format!("--stack nginx-php {keys} {LIGHT}"))));
    let tiers = dir.trials("run")[0]["outcome"]["measured"]["tiers"].as_array().unwrap().clone();
    assert_eq!(tiers.iter().map(|tier| &tier["name"]).collect::<Vec<_>>(), ["backend", "php", "web"]);
    let config = dir.read("run/configs/replica-1_nginx.conf");
    for part in ["worker_processes 2;", "/replica-1/writable/php-0.sock", "/site-"] {
        assert!(config.contains(part), "no {part} in {config}");
    }
    dir.assert_nothing_left();
}

#[test]
#[ignore = "needs nginx, PHP-FPM, memcached, MariaDB and two CPUs"]
fn three_tiers_replicas_share_the_cache_and_the_database() {
    let dir = TestDir::shared();
    let keys = format!("--set placement.replicas=core --set database_cpus={}", cpus()[1]);
    all_took(dir.run(&load(&format!("--stack three-tier {keys} {LIGHT}"))));
    let ports = |replica| {
        let pool = dir.read(&format!("run/configs/replica-{replica}_php-fpm.conf"));
        pool.lines().filter(|line| line.contains("_PORTS")).map(str::to_owned).collect::<Vec<_>>()
    };
    assert_eq!((ports(0).len(), ports(0)), (2, ports(1)));
    assert_eq!(dir.trials("run")[0]["outcome"]["measured"]["tiers"][1]["cpus"], cpus()[1].to_string());
    dir.assert_nothing_left();
}

/// The CPUs of each thread below `pid` whose name starts with `name`, sorted.
fn whereabouts(pid: i32, name: &str) -> Vec<Vec<usize>> {
    let named = |pid| {
        let has_name =
            move |thread: &i32| process::thread_name(pid, *thread).is_some_and(|it| it.starts_with(name.as_bytes()));
        process::threads(pid).filter(has_name)
    };
    let mut found: Vec<_> = process::tree(&[pid]).into_iter().flat_map(named).flat_map(affinity::of_thread).collect();
    found.sort();
    found
}

#[test]
#[ignore = "needs two CPUs"]
fn the_built_in_servers_threads_are_pinned_only_on_request() {
    let ([first, second], both) = (cpus().map(|cpu| vec![cpu]), cpus().to_vec());
    for (settings, thread, wanted) in [
        ("placement.pin=off", "event-", vec![both.clone(); 2]),
        ("placement.pin=core", "event-", vec![first.clone(), second.clone()]),
        (
            "placement.pin=core --set model=thread --set threads=4",
            "pool-",
            vec![first.clone(), first, second.clone(), second],
        ),
    ] {
        let dir = TestDir::shared();
        let child = dir.start(&load(&format!("--set {settings} -R 1 -d 100s")));
        wait_until(settings, || whereabouts(child.id().cast_signed(), thread) == wanted);
        signal(child.id(), Signal::INT);
        Finished::from(child).exits(130);
    }
}

#[test]
#[ignore = "needs nginx, PHP-FPM and two CPUs"]
fn a_php_child_that_respawns_during_a_trial_takes_the_free_seat() {
    let (dir, seats) = (TestDir::shared(), cpus().map(|cpu| vec![cpu]));
    let keys = "--set placement.pin=core --set php_fixed_pool=false --set php_children=2";
    let child = dir.start(&load(&format!("--stack nginx-php {keys} --path /index.html -R 1 -d 100s")));
    let is_php =
        |pid: &i32| fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.contains("pool pages"));
    let pool = || {
        let pids = process::tree(&[child.id().cast_signed()]).into_iter().filter(is_php);
        let mut pool: Vec<_> = pids.map(|pid| (process::cpus(&[pid]).to_vec(), pid)).collect();
        pool.sort();
        pool.into_iter().unzip::<_, _, Vec<_>, Vec<_>>()
    };
    wait_until("each child has a seat", || pool().0 == seats);
    // The other seat is the master's, on which the new child starts.
    let victim = pool().1[1];
    signal(victim, Signal::KILL);
    wait_until("a new child has its seat", || {
        let (cpus, pids) = pool();
        cpus == seats && !pids.contains(&victim)
    });
    signal(child.id(), Signal::INT);
    Finished::from(child).exits(130);
    dir.assert_nothing_left();
}

#[test]
#[ignore = "needs root, unshare and ip"]
fn load_from_this_host_to_a_nic_raises_a_doubt() {
    let dir = TestDir::shared();
    let network = "mount -t sysfs sysfs /sys; ip link set lo up; ip link add near type veth peer name far; \
                   ip address add 192.0.2.1/24 dev near; ip link set near up; ip link set far up";
    let run = format!("exec \"$COREWISE\" load --set placement.nics=near {LIGHT} --json");
    let ran = Finished::from(dir.shell(&format!("unshare --net --mount sh -ec '{network}; {run}'")));
    assert_eq!(ran.doubt("nics_not_crossed")["symptom"], "The load did not pass through near.");
    all_took(ran);
}

#[test]
#[ignore = "needs root and two cores"]
fn a_plan_that_needs_more_than_the_containers_cpu_quota_is_doubted() {
    let dir = TestDir::shared();
    for (quota, is_doubted) in [("100000", true), ("max", false)] {
        // The quota is only a file, in a mount namespace of the test's own.
        let setup = format!("mount -t tmpfs none /sys/fs/cgroup; echo {quota} 100000 >/sys/fs/cgroup/cpu.max");
        let load = "exec \"$COREWISE\" load --stack builtin -c 1 -d 200ms --json";
        let ran = Finished::from(dir.shell(&format!("exec unshare --mount sh -ec '{setup}; {load}'"))).exits(0);
        assert_eq!(ran.out.contains("over_cpu_quota"), is_doubted, "{}", ran.out);
    }
}
