//! Where workers run, where their memory is, and where interrupts arrive.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::process::Child;

use procfs::net::TcpState;
use procfs::process::{FDTarget, Process};
use rustix::process::Signal;

use crate::machine::{agent_of, loaded, read, receiving};
use crate::support::{Desk, Ran, signal};

/// Two cores of each socket, with a replica on each socket.
const TWO_REPLICAS: &str =
    "-d 100s --server-cpus 0,2,4,6 --generator-cpus 7 --set placement.replicas=socket --set placement.pin=core";

/// The kernel moves an interrupt only as it comes again, so the first few still go to the old CPU.
const STRAYS: u64 = 4;

/// The processes of the run that hold a listening socket, with its address.
fn listeners(run: &Child) -> Vec<(i32, SocketAddr)> {
    let listening: Vec<_> = procfs::net::tcp().unwrap().into_iter().filter(|it| it.state == TcpState::Listen).collect();
    let mut found = Vec::new();
    for pid in corewise_host::process::tree(&[agent_of(run)]) {
        for descriptor in Process::new(pid).unwrap().fd().unwrap().flatten() {
            let is_it = |inode| matches!(descriptor.target, FDTarget::Socket(own) if own == inode);
            found.extend(listening.iter().filter(|it| is_it(it.inode)).map(|it| (pid, it.local_address)));
        }
    }
    found
}

/// The lists of CPUs that the threads of a process are allowed.
pub fn pins(pid: i32) -> BTreeSet<String> {
    let allowed = |thread: i32| {
        let status = read(&format!("/proc/{pid}/task/{thread}/status"));
        status.lines().find_map(|line| Some(line.strip_prefix("Cpus_allowed_list:")?.trim().to_owned()))
    };
    Process::new(pid).unwrap().tasks().unwrap().flatten().filter_map(|thread| allowed(thread.tid)).collect()
}

pub fn stop(run: Child) -> Ran {
    signal(run.id(), Signal::INT);
    Ran::from(run).exits(130)
}

pub fn workers_sit_on_their_cores_with_local_memory(desk: &Desk) {
    for stack in ["nginx", "lighttpd", "builtin"] {
        let run = loaded(desk, &format!("--stack {stack} {TWO_REPLICAS}"));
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
            assert!(pins(pid).iter().all(|pin| own.contains(&&**pin)), "{stack}: {:?} for {own:?}", pins(pid));
            seats.extend(pins(pid).into_iter().filter(|pin| !pin.contains(',')));
        }
        assert_eq!(Vec::from_iter(seats), ["0", "2", "4", "6"], "{stack}");
        stop(run);
    }
}

pub fn interrupts_arrive_on_the_planned_cpus(desk: &Desk) {
    let (first, second) = (["0", "2"], ["4", "6"]);
    for (mapping, served_on) in [("direct", [first, second]), ("indirect", [second, first])] {
        let run =
            loaded(desk, &format!("--stack nginx {TWO_REPLICAS} --tune-host --set placement.nic_mapping={mapping}"));
        assert_eq!(read("/proc/sys/net/ipv4/conf/all/arp_filter"), "1");
        for (link, planned) in [[0, 2], [4, 6]].into_iter().enumerate() {
            let mut behind = listeners(&run);
            behind.retain(|(_, address)| address.ip().to_string() == format!("10.77.{link}.2"));
            let workers: BTreeSet<_> = behind.iter().flat_map(|(pid, _)| pins(*pid)).collect();
            assert_eq!(Vec::from_iter(workers), served_on[link], "{mapping}, eth{link}");

            let before = receiving(&format!("eth{link}"));
            let mut far_end = TcpStream::connect(format!("10.77.{link}.1:7000")).unwrap();
            writeln!(far_end, "http://{}/", behind[0].1).unwrap();
            let said = std::io::read_to_string(far_end).unwrap();
            for (queue, (before, after)) in before.iter().zip(receiving(&format!("eth{link}"))).enumerate() {
                let taken: Vec<u64> = after.1.iter().zip(&before.1).map(|(after, before)| after - before).collect();
                let there = planned.get(queue).map_or(0, |&cpu| taken[cpu]);
                let is_right =
                    taken.iter().sum::<u64>() - there <= STRAYS && (there > STRAYS) == (queue < planned.len());
                assert!(is_right, "{mapping}, queue {queue} of eth{link}: {taken:?}\n{said}");
            }
        }
        stop(run);
    }
}
