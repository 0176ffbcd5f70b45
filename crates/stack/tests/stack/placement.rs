//! Stacks under plans that are written out here, on the first two CPUs.

use std::net::{IpAddr, SocketAddr};

use corewise_host::process;
use corewise_model::placement::{Core, NicAssignment, PlacementPlan, ReplicaPlacement, SiteLayout};
use corewise_model::units::Count;
use corewise_stack::DocumentRoots;
use corewise_sys::{affinity, memory_policy};

use super::commands::command;
use super::*;

/// Two slots of one CPU each.
fn slots() -> Vec<CpuList> {
    affinity::allowed().unwrap()[..2].iter().map(|&cpu| [cpu].into_iter().collect()).collect()
}

fn both() -> CpuList {
    slots().iter().map(|slot| slot[0]).collect()
}

fn pinned() -> PlacementPlan {
    PlacementPlan {
        server: both(),
        replicas: vec![ReplicaPlacement { cpus: both(), worker_cpus: slots(), ..ReplicaPlacement::default() }],
        ..PlacementPlan::default()
    }
}

fn replicated() -> PlacementPlan {
    let replica = |cpus| ReplicaPlacement { cpus, ..ReplicaPlacement::default() };
    PlacementPlan { server: both(), replicas: slots().into_iter().map(replica).collect(), ..PlacementPlan::default() }
}

/// The replicas listen on 127.0.0.2 and up, which are loopback too.
fn with_nics(mut plan: PlacementPlan) -> PlacementPlan {
    for (replica, last) in plan.replicas.iter_mut().zip(2..) {
        let address = Some(IpAddr::from([127, 0, 0, last]));
        replica.nics.push(NicAssignment { nic: "lo".into(), address, node: None, queue_cpus: Vec::new() });
    }
    plan
}

fn place(stack: &str, given: &str, plan: &PlacementPlan) -> Result<ResolvedStack, BadInput> {
    Stack::find(stack)?.resolve(&settings(given), Preset::Tuned, plan)
}

fn place_command(line: &str, given: &str, plan: &PlacementPlan) -> Result<ResolvedStack, BadInput> {
    Stack::of_command(&command(line), &settings(given))?.resolve(&settings(given), Preset::Tuned, plan)
}

fn fetch(address: SocketAddr) -> String {
    let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

/// Waits until a tier's first process is pinned, and `each` of its children are on each slot.
fn await_pinned(running: &mut RunningStack, tier: &str, each: usize) -> Vec<i32> {
    eventually(|| {
        assert_eq!(running.crashed(), None);
        let pids = running.pids()[tier].clone();
        let on = |slot: &CpuList| pids[1..].iter().filter(|&&pid| process::cpus(&[pid]) == *slot).count();
        (process::cpus(&pids[..1]).len() == 1 && slots().iter().all(|slot| on(slot) == each))
            .then(|| pids[1..].to_vec())
    })
}

#[test]
#[ignore = "needs nginx, lighttpd, Apache, two CPUs and the right to set a memory policy"]
fn each_replica_has_its_own_address_cpus_and_memory() {
    let mut plan = PlacementPlan { workers_per_core: Some(Count(3)), ..with_nics(replicated()) };
    plan.replicas[1].nodes = vec![0];
    for name in ["nginx", "lighttpd", "apache"] {
        let fixture = Fixture::new();
        let running = fixture.start(&place(name, "", &plan).unwrap()).unwrap();
        for (address, ip) in running.addresses().into_iter().zip(["127.0.0.2", "127.0.0.3"]) {
            assert!(address.ip().to_string() == ip && fetch(address).ends_with("hello"), "{name} {address}");
        }
        let found = |&pid: &i32| (process::cpus(&[pid]), memory_policy::of_process(pid).unwrap());
        let expected = [0, 1].map(|index| vec![(slots()[index].clone(), ["default", "bind:0"][index].to_owned()); 4]);
        assert_eq!(running.pids()["web"].iter().map(found).collect::<Vec<_>>(), expected.concat(), "{name}");
        assert_eq!((running.doubts_so_far(), running.owns_listener), (Vec::new(), true));
        let watch = &running.tier_processes()[0];
        assert_eq!((running.tier_processes().len(), watch.sample().since(&watch.sample()).cpus), (1, both()));
    }
}

#[test]
#[ignore = "needs nginx, lighttpd, Apache and two CPUs"]
fn workers_are_pinned_evenly_and_one_that_is_moved_is_a_doubt() {
    for name in ["nginx", "lighttpd", "apache"] {
        let fixture = Fixture::new();
        let mut running = fixture.start(&place(name, "workers=4", &pinned()).unwrap()).unwrap();
        let worker = await_pinned(&mut running, "web", 2)[0];
        assert_eq!(running.doubts_so_far(), []);
        affinity::pin_thread(worker, &both()).unwrap();
        let symptom =
            format!("The web tier's pinning of a thread was set to {} but reads back as {}.", slots()[0], both());
        assert_eq!(running.doubts_so_far()[0].symptom, symptom);
    }
}

#[test]
#[ignore = "needs gunicorn and two CPUs"]
fn a_respawned_worker_takes_the_free_slot() {
    let (fixture, line) = (Fixture::new(), "gunicorn -w {{workers}} -b {{address}} wsgiref.simple_server:demo_app");
    let mut running = fixture.start(&place_command(line, "", &with_nics(pinned())).unwrap()).unwrap();
    let workers = await_pinned(&mut running, "server", 1);
    // The other slot is the master's, on which the new worker may start.
    let victim = *workers.iter().find(|&&pid| process::cpus(&[pid]) == slots()[1]).unwrap();
    kill(victim);
    eventually(|| (!exists(&victim)).then_some(()));
    await_pinned(&mut running, "server", 1);
    assert_eq!(running.doubts_so_far(), []);
}

#[test]
#[ignore = "needs nginx, gunicorn and two CPUs"]
fn a_server_with_too_few_workers_keeps_all_its_cpus_and_says_so() {
    let threaded = "gunicorn -w 1 --threads 4 -b {{address}} wsgiref.simple_server:demo_app";
    for resolved in [place("nginx", "workers=1", &pinned()), place_command(threaded, "", &pinned())] {
        let fixture = Fixture::new();
        let running = fixture.start(&resolved.unwrap()).unwrap();
        let mut threads = running.pids().into_values().flatten().flat_map(process::threads);
        assert!(threads.all(|thread| affinity::of_thread(thread).unwrap() == *both()));
        assert_eq!(running.doubts_so_far().iter().map(|it| it.code.as_str()).collect::<Vec<_>>(), ["nothing_to_pin"]);
    }
}

#[test]
#[ignore = "needs nginx, two CPUs and a kernel with NUMA"]
fn a_memory_policy_that_was_not_applied_is_a_doubt() {
    let (fixture, mut plan) = (Fixture::new(), replicated());
    plan.replicas[1].nodes = vec![1000];
    let running = fixture.start(&place("nginx", "", &plan).unwrap()).unwrap();
    let symptom = "In replica 1, the web tier's memory policy was set to bind:1000 but reads back as default.";
    assert_eq!(running.doubts_so_far().iter().map(|it| &*it.symptom).collect::<Vec<_>>(), [symptom]);
}

#[test]
#[ignore = "needs nginx and two CPUs"]
fn each_replica_serves_its_own_copy_of_the_site_until_the_stop() {
    let (fixture, plan, never) =
        (Fixture::new(), PlacementPlan { site: SiteLayout::Copied, ..replicated() }, AtomicBool::new(false));
    let scratch = fixture.path("scratch");
    fs::create_dir(&scratch).unwrap();
    let sites = DocumentRoots::lay_out(&fixture.path(Fixture::SITE), &plan, &scratch, &never).unwrap();
    fs::remove_dir_all(fixture.path(Fixture::SITE)).unwrap();
    let running =
        corewise_stack::start_with(&place("nginx", "", &plan).unwrap(), &scratch, sites, Default::default(), &never)
            .unwrap();
    assert!(running.addresses().into_iter().all(|address| fetch(address).ends_with("hello")));
    let root = |config: &String| {
        config.lines().find_map(|line| line.trim().strip_prefix("root \"")).unwrap().replace("\";", "")
    };
    let roots: Vec<_> = running.configs.values().map(root).collect();
    assert_ne!(roots[0], roots[1]);
    drop(running);
    assert!(!roots.iter().any(|root| Path::new(root).exists()));
}

#[test]
#[ignore = "needs nginx and two CPUs"]
fn nginxs_replicas_retire_old_connections_and_log_requests_to_one_file() {
    let fixture = Fixture::new();
    let given = format!("keepalive_time=0.2s access_log=on request_log={}", fixture.path("requests").display());
    let running = fixture.start(&place("nginx", &given, &replicated()).unwrap()).unwrap();
    assert!(running.addresses().into_iter().all(|address| fetch(address).ends_with("hello")));
    eventually(|| {
        (fs::read_to_string(fixture.path("requests")).unwrap() == "/index.html 200\n".repeat(2)).then_some(())
    });

    let (began, mut stream, mut response) = (Instant::now(), TcpStream::connect(running.address).unwrap(), [0; 1024]);
    eventually(|| {
        stream.write_all(b"HEAD / HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
        let length = stream.read(&mut response).unwrap();
        String::from_utf8_lossy(&response[..length]).contains("Connection: close").then_some(())
    });
    assert!(began.elapsed() > Duration::from_millis(150));
}

#[test]
#[ignore = "needs two CPUs"]
fn a_site_is_spread_only_where_there_are_several_nodes_and_only_once() {
    let (fixture, cancelled) = (Fixture::new(), AtomicBool::new(true));
    let spread = |nodes: [usize; 2], cancelled: &AtomicBool| {
        let core = |(cpus, node)| Core { package: 0, node: Some(node), cache: None, cpus };
        let plan = PlacementPlan { cores: slots().into_iter().zip(nodes).map(core).collect(), ..pinned() };
        DocumentRoots::lay_out(&fixture.path(Fixture::SITE), &plan, fixture.0.path(), cancelled).is_ok()
    };
    // Only work that is begun can be cancelled.
    assert!(spread([0, 0], &cancelled) && !spread([0, 1], &cancelled));
    assert!(spread([0, 1], &AtomicBool::new(false)) && spread([0, 1], &cancelled));
}

/// Two replicas of two CPUs each, which need not exist.
fn fake_plan() -> PlacementPlan {
    let replica = |cpus: &str| ReplicaPlacement { cpus: cpus.parse().unwrap(), ..ReplicaPlacement::default() };
    PlacementPlan {
        server: "0-3".parse().unwrap(),
        replicas: vec![replica("0-1"), replica("2-3")],
        ..PlacementPlan::default()
    }
}

#[test]
fn workers_per_core_counts_a_replicas_cores_and_yields_to_the_user() {
    let core = |cpus: &str| Core { package: 0, node: None, cache: None, cpus: cpus.parse().unwrap() };
    let plan = PlacementPlan { workers_per_core: Some(Count(3)), cores: vec![core("0-1"), core("2-3")], ..fake_plan() };
    let workers = |given, plan| place("builtin", given, plan).unwrap().settings()["workers"].clone();
    assert_eq!([workers("", &fake_plan()), workers("", &plan), workers("workers=5", &plan)], ["2", "3", "5"]);
    assert_contains(&place_command("sh {{port}}", "", &plan).unwrap_err().0, "which 'sh {{port}}' does not use");
}

#[test]
fn a_layout_that_a_stack_cannot_follow_is_refused() {
    assert_contains(&place_command("sh {{port}}", "", &with_nics(fake_plan())).unwrap_err().0, "listen on 127.0.0.2");
    assert!(place_command("sh {{ip}} {{port}}", "", &with_nics(fake_plan())).is_ok());
    // Here it is a setting, as format 1 allows.
    assert!(place_command("sh {{ip}} {{port}}", "ip=::1", &with_nics(fake_plan())).is_err());
    assert!(place_command("sh {{ip}} {{port}}", "ip=::1", &fake_plan()).is_ok());

    let fixture = Fixture::new();
    let place = |shared: &str, cpus: &str| {
        let tiers = "[[processes]]\ntier = 'web'\nprogram = 'sh'\n[[processes]]\ntier = 'store'\nprogram = 'sh'";
        fixture.write(
            "stack.toml",
            &format!("format_version = 1\ndescription = ''\nshared = {shared}\n{tiers}\ncpus = '{cpus}'"),
        );
        place(fixture.0.path().to_str().unwrap(), "", &fake_plan())
    };
    assert_contains(&place("[]", "3").unwrap_err().0, "the store tier is to run on CPU 3, but replica 0 has CPU 0-1");
    assert!(place("[]", "1,3").is_ok() && place("['store']", "3").is_ok());
    assert_contains(&place("['stoer']", "3").unwrap_err().0, "did you mean 'store'?");
}
