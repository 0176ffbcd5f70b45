//! `corewise host` and `--dry-run`, on this machine and on a made-up one with two sockets.

use std::fs;

use serde_json::json;

use crate::support::TestDir;

/// In the folder `dump`: two sockets of two cores with two threads, numbered where this machine is unlikely to have any.
fn with_dump() -> TestDir {
    let dir = TestDir::shared();
    let write = |path: String, value: String| {
        let path = dir.path("dump/sys/devices/system").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, value).unwrap();
    };
    for cpu in 2000..2008 {
        let (socket, core) = ((cpu - 2000) / 4, cpu / 2 * 2);
        write(format!("cpu/cpu{cpu}/topology/physical_package_id"), socket.to_string());
        write(format!("cpu/cpu{cpu}/topology/thread_siblings_list"), format!("{core}-{}", core + 1));
        write(format!("node/node{socket}/cpulist"), format!("{}-{}", 2000 + 4 * socket, 2003 + 4 * socket));
        write(format!("cpu/cpu{cpu}/cache/index3/level"), "3".to_owned());
        write(format!("cpu/cpu{cpu}/cache/index3/size"), "8192K".to_owned());
        write(format!("cpu/cpu{cpu}/cache/index3/shared_cpu_list"), format!("{}-{}", cpu / 4 * 4, cpu / 4 * 4 + 3));
        write(format!("node/node{socket}/distance"), ["10 21", "21 10"][socket].to_owned());
    }
    dir
}

#[test]
fn show_counts_this_machine_and_draws_a_dump() {
    let dir = with_dump();
    let online = fs::read_to_string("/sys/devices/system/cpu/online").unwrap();
    dir.json("host show").exits(0).has("online", online.trim());
    let dump = dir.json("host show --sysroot dump").exits(0);
    dump.has("counts.packages", 2).has("counts.numa_nodes", 2).has("counts.cores", 4).has("counts.online_cpus", 8);
    let drawn = dir.run("host show --sysroot dump").exits(0);
    drawn.says("1        1     L3 8 MiB  2      2004,2006  2005,2007").says("node 1    21  10");
    dir.json("host show --sysroot tmp").exits(2).says("lists no CPU");
}

#[test]
fn check_reads_this_machines_settings() {
    let somaxconn = fs::read_to_string("/proc/sys/net/core/somaxconn").unwrap();
    let ran = TestDir::shared().json("host check").exits(0);
    let backlog = ran.get("checks").as_array().unwrap().iter().find(|check| check["code"] == "backlog").unwrap();
    assert!(backlog["message"].as_str().unwrap().replace(',', "").contains(somaxconn.trim()), "{backlog}");
}

#[test]
#[ignore = "needs the whole machine"]
fn memory_is_read_at_a_speed_that_memory_can_have() {
    let dir = TestDir::exclusive();
    let ran = dir.json("host memory --cores 1 -d 100ms").exits(0);
    // Loads that a compiler had dropped would come out far faster than any core can read.
    ran.within("points.0.ordinary.estimate", 0.01..200.0).has("points.0.cores", 1);
    assert!(ran.number("points.0.ordinary.low") < ran.number("points.0.ordinary.high"));
    dir.json("host memory --cores 9999").exits(2).says("this machine has");
    dir.json("host memory -d 1ms").exits(2);
}

#[test]
fn a_dry_run_plans_for_the_dump_and_touches_nothing() {
    let dir = with_dump();
    let flags = "scale --dry-run --sysroot dump --out run --set placement.order=spread --set placement.replicas=socket";
    let ran = dir.json(flags).exits(0);
    ran.has("run", json!(null)).has("deployments.1.deployment.cores", 2).has("deployments.1.plan.server", "2000,2004");
    ran.has("deployments.1.plan.replicas.1.nodes", json!([1])).has("deployments.1.plan.loops", json!([2002, 2006]));
    dir.run(flags).exits(0).says("2 cores  [0g][1g]").says("1 on CPU 2004; memory on node 1");
    let mut left: Vec<_> = fs::read_dir(dir.path("")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    left.sort();
    assert_eq!(left, ["dump", "tmp"]);
    dir.assert_nothing_left();
}

#[test]
fn a_die_is_a_whole_one() {
    let (dir, flags) = (with_dump(), "scale --dry-run --sysroot dump --per die --cores 2,4");
    dir.run(flags).exits(0).says("[SS][gg]").says("[gg][SS]").says("2 sizes would take about 90s");
    dir.json(&format!("{flags} --set placement.order=spread")).exits(2).says("it would take 1+1");
    dir.json(&format!("{flags},3")).exits(2).says("--cores 3 is not a whole number of dies");
}

#[test]
fn each_size_carries_the_one_quota_and_quotas_get_the_named_cpus() {
    let (dir, flags) = (with_dump(), "scale --dry-run --sysroot dump --tune-host --cpu-quota 0.5");
    dir.json(&format!("{flags} --cores 1,2")).exits(0).has("deployments.1.deployment.cpu_quota", "0.5");
    dir.json(&format!("{flags},1 --server-cpus 2000,2002")).exits(0).has("deployments.0.plan.server", "2000,2002");
}

#[test]
fn host_settings_that_deployments_share_are_listed_once() {
    let plan = "tune --dry-run --sysroot dump --tune-host --vary workers=1..4 --vary host.sysctls=false";
    let ran = with_dump().run(plan).exits(0);
    ran.says("the same as");
    assert_eq!(ran.out.matches("net.core.somaxconn").count(), 1, "{}", ran.out);
}

#[test]
fn nics_that_are_planned_alike_share_their_lines() {
    let dir = with_dump();
    fs::create_dir(dir.path("dump/proc")).unwrap();
    let lines = (0..9).map(|nic| format!(" 3{nic}:  1  PCI-MSI 7-edge  eth{nic}-TxRx-0\n"));
    dir.write("dump/proc/interrupts", format!("  CPU0\n{}", String::from_iter(lines)));
    let ran = dir.run("capacity --dry-run --sysroot dump --tune-host --set placement.nic_mapping=direct").exits(0);
    ran.says("fed by eth0 and 8 more").says("eth0 and 8 more: 2 queues").says("eth0 and 8 more: XPS");
}

#[test]
fn a_dry_run_starts_no_command_and_shows_no_credential() {
    let dir = TestDir::shared();
    let command = "--command 'touch started {{port}} {{password}}' --set password=hunter2";
    let ran = dir.json(&format!("capacity --dry-run {command}")).exits(0);
    assert!(!ran.out.contains("hunter2") && !dir.path("started").exists(), "{}", ran.out);
    dir.json("load http://127.0.0.1:1/ -R 10 --dry-run").exits(0).has("deployments.0.plan.server", "");
}

#[test]
fn what_cannot_be_planned_is_refused() {
    let dir = with_dump();
    dir.json("capacity --sysroot dump").exits(2).says("needs --dry-run");
    dir.json("capacity --dry-run --tune-host --set host.foo_frequency=1GHz").exits(2).says("unknown tier 'foo'");
    dir.json("scale --dry-run --sysroot dump --cores 1,5").exits(2).says("this machine has 4 cores (CPU 2000-2007)");
    dir.json("capacity --dry-run --set placement.pinn=core").exits(2).says("did you mean 'pin'?");
}

#[test]
fn a_plan_gives_the_slo_and_the_time() {
    let (dir, flags) = (with_dump(), "capacity --dry-run --sysroot dump --slo 'p95<300ms' --budget 40s");
    dir.json(flags).exits(0).has("seconds", 40.0);
    dir.run(flags).exits(0).says("p95<300ms, errors<0.1%").says("about 40 s");
}
