//! Where workers run, where their memory is, and where interrupts arrive.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Child;
use std::sync::atomic::AtomicBool;

use corewise_host::{PlacementRequest, PlacementSettings, Topology};
use corewise_stack::DocumentRoots;
use procfs::net::TcpState;
use procfs::process::{FDTarget, Process};
use rustix::process::Signal;

use crate::machine::{read, receive_interrupts, shell, start_load};
use crate::support::{Finished, TestDir, agents, signal};

/// Two cores of each socket, with a replica on each socket.
const TWO_REPLICAS: &str =
    "-d 100s --server-cpus 0,2,4,6 --generator-cpus 7 --set placement.replicas=socket --set placement.pin=core";

/// The kernel moves an interrupt only when it next fires, so the first few still go to the old CPU.
const MAX_STRAY_INTERRUPTS: u64 = 4;

/// The processes of the run that hold a listening socket, with its address.
fn listeners(run: &Child) -> Vec<(i32, SocketAddr)> {
    let listening: Vec<_> = procfs::net::tcp().unwrap().into_iter().filter(|it| it.state == TcpState::Listen).collect();
    let mut found = Vec::new();
    for pid in corewise_host::process::tree(&agents(run)[..1]) {
        for descriptor in Process::new(pid).unwrap().fd().unwrap().flatten() {
            let is_it = |inode| matches!(descriptor.target, FDTarget::Socket(own) if own == inode);
            found.extend(listening.iter().filter(|it| is_it(it.inode)).map(|it| (pid, it.local_address)));
        }
    }
    found
}

/// The lists of CPUs that the threads of a process are allowed.
pub fn affinities(pid: i32) -> BTreeSet<String> {
    let allowed = |thread: i32| {
        let status = read(&format!("/proc/{pid}/task/{thread}/status"));
        status.lines().find_map(|line| Some(line.strip_prefix("Cpus_allowed_list:")?.trim().to_owned()))
    };
    Process::new(pid).unwrap().tasks().unwrap().flatten().filter_map(|thread| allowed(thread.tid)).collect()
}

pub fn stop(run: Child) -> Finished {
    signal(run.id(), Signal::INT);
    Finished::from(run).exits(130)
}

pub fn workers_run_on_their_cores_with_local_memory(dir: &TestDir) {
    for stack in ["nginx", "lighttpd", "builtin"] {
        let run = start_load(dir, &format!("--stack {stack} {TWO_REPLICAS}"));
        let mut seats = BTreeSet::new();
        for (pid, _) in listeners(&run) {
            let maps = read(&format!("/proc/{pid}/numa_maps"));
            let policies: BTreeSet<_> = maps.lines().filter_map(|line| line.split(' ').nth(1)).collect();
            let (own, other_node) = match Vec::from_iter(policies)[..] {
                ["bind:0"] => (["0", "2", "0,2"], " N1="),
                ["bind:1"] => (["4", "6", "4,6"], " N0="),
                ref others => panic!("{stack} has the memory policy {others:?}"),
            };
            let mut private = maps.lines().filter(|line| line.contains(" anon=") && !line.contains(" file="));
            assert!(private.clone().count() > 0 && !private.any(|line| line.contains(other_node)), "{stack}: {maps}");
            assert!(
                affinities(pid).iter().all(|pin| own.contains(&&**pin)),
                "{stack}: {:?} for {own:?}",
                affinities(pid)
            );
            seats.extend(affinities(pid).into_iter().filter(|pin| !pin.contains(',')));
        }
        assert_eq!(Vec::from_iter(seats), ["0", "2", "4", "6"], "{stack}");
        stop(run);
    }
}

/// Maps every file under each folder, and prints the pages of each folder that the kernel has on nodes 0 and 1.
const COUNT_PAGES: &str = r#"
import mmap, os, sys
for folder in sys.argv[1:]:
    paths = [os.path.join(place, name) for place, _, names in os.walk(folder) for name in names]
    maps = [mmap.mmap(os.open(path, os.O_RDONLY), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE, mmap.PROT_READ) for path in paths]
    words = [word for line in open("/proc/self/numa_maps") if folder + "/" in line for word in line.split()]
    print(*(sum(int(word[3:]) for word in words if word.startswith(node)) for node in ("N0=", "N1=")))
"#;

pub fn site_pages_are_on_the_planned_nodes(dir: &TestDir) {
    // What the guest writes is held in its memory, and cannot be evicted as the host's files can.
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let (whole, spread) = (crates.join("telemetry/src"), crates.join("host/src/settings"));
    let lay_out = |site: &Path, cpus: &str, settings: &[(&str, &str)]| {
        let settings = settings.iter().map(|(key, value)| (format!("placement.{key}"), (*value).to_owned())).collect();
        let request = PlacementRequest {
            server_cpus: cpus.parse().ok(),
            layout: PlacementSettings::new(&settings).unwrap(),
            ..PlacementRequest::default()
        };
        let plan = corewise_host::plan(&Topology::of_this_host().unwrap(), &request).unwrap();
        DocumentRoots::lay_out(site, &plan, &dir.path(""), &AtomicBool::new(false)).unwrap()
    };
    // Each begins on node 0.
    for (site, cpus) in [(&whole, "0"), (&whole, "4"), (&spread, "0"), (&spread, "0,4")] {
        lay_out(site, cpus, &[]);
    }
    let _copies = lay_out(&whole, "0,4", &[("replicas", "socket"), ("site", "copied")]);
    dir.write("count.py", COUNT_PAGES);
    let (own, folders) = (dir.path(""), format!("{} {} site-*", spread.display(), whole.display()));
    let printed = shell(&format!("cd {}; /usr/bin/python3 -IS count.py {folders}", own.display()));
    let pages = |line: &str| line.split(' ').map(|pages| pages.parse().unwrap()).collect::<Vec<u64>>();
    let mut found: Vec<_> = printed.lines().map(pages).collect();
    let (spread, all) = (found.remove(0), found[0][1]);
    assert!(spread[0] > 2 && spread[0].abs_diff(spread[1]) <= spread[0] / 2, "{printed}");
    found[1..].sort();
    assert!(all > 5 && found == [[0, all], [0, all], [all, 0]], "{printed}");
}

pub fn interrupts_arrive_on_the_planned_cpus(dir: &TestDir) {
    let (first, second) = (["0", "2"], ["4", "6"]);
    for (mapping, served_on) in [("direct", [first, second]), ("indirect", [second, first])] {
        let run =
            start_load(dir, &format!("--stack nginx {TWO_REPLICAS} --tune-host --set placement.nic_mapping={mapping}"));
        assert_eq!(read("/proc/sys/net/ipv4/conf/all/arp_filter"), "1");
        for (link, planned) in [[0, 2], [4, 6]].into_iter().enumerate() {
            let mut behind = listeners(&run);
            behind.retain(|(_, address)| address.ip().to_string() == format!("10.77.{link}.2"));
            let workers: BTreeSet<_> = behind.iter().flat_map(|(pid, _)| affinities(*pid)).collect();
            assert_eq!(Vec::from_iter(workers), served_on[link], "{mapping}, eth{link}");

            let before = receive_interrupts(&format!("eth{link}"));
            let mut far_end = TcpStream::connect(format!("10.77.{link}.1:7000")).unwrap();
            writeln!(far_end, "http://{}/", behind[0].1).unwrap();
            let said = std::io::read_to_string(far_end).unwrap();
            for (queue, (before, after)) in before.iter().zip(receive_interrupts(&format!("eth{link}"))).enumerate() {
                let taken: Vec<u64> = after.1.iter().zip(&before.1).map(|(after, before)| after - before).collect();
                let there = planned.get(queue).map_or(0, |&cpu| taken[cpu]);
                let is_right = taken.iter().sum::<u64>() - there <= MAX_STRAY_INTERRUPTS
                    && (there > MAX_STRAY_INTERRUPTS) == (queue < planned.len());
                assert!(is_right, "{mapping}, queue {queue} of eth{link}: {taken:?}\n{said}");
            }
        }
        stop(run);
    }
}
