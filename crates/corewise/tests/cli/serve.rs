//! `corewise serve` as a process: replicas, signals, and limits that bind a whole process.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, ChildStderr};

use corewise_sys::affinity;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::{TestDir, ms, signal, wait_until};

const MODELS: [&str; 3] = ["event", "thread", "staged"];

struct Serving {
    child: Child,
    messages: BufReader<ChildStderr>,
    address: SocketAddr,
}

impl Serving {
    fn new(dir: &TestDir, flags: &str) -> Self {
        Self::under(dir, "exec", flags)
    }

    /// `prefix` is the start of a shell line.
    fn under(dir: &TestDir, prefix: &str, flags: &str) -> Self {
        dir.write("index.html", "home");
        let mut child = dir.shell(&format!("{prefix} \"$COREWISE\" serve --listen 0 --status /status {flags}"));
        let mut messages = BufReader::new(child.stderr.take().unwrap());
        Self { address: announced(&mut messages), child, messages }
    }

    fn get(&self, path: &str) -> String {
        get(self.address, path)
    }

    /// A number of each replica's, from the status page.
    fn each(&self, pointer: &str) -> Vec<u64> {
        let report: Value = serde_json::from_str(self.get("/status").split_once("\r\n\r\n").unwrap().1).unwrap();
        report["replicas"]
            .as_array()
            .unwrap()
            .iter()
            .map(|replica| replica.pointer(pointer).unwrap().as_u64().unwrap())
            .collect()
    }

    fn pids(&self) -> Vec<u64> {
        wait_until("every replica runs", || !self.each("/pid").contains(&0));
        self.each("/pid")
    }

    /// How many requests each replica has answered after `count` more, each on a new connection.
    fn spread(&self, count: usize) -> Vec<u64> {
        (0..count).for_each(|_| assert!(self.get("/").ends_with("home")));
        self.each("/requests/static")
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

fn announced(messages: &mut impl BufRead) -> SocketAddr {
    let line = messages.lines().next().unwrap().unwrap();
    line.strip_prefix("Serving on http://").expect(&line).trim_end_matches('/').parse().unwrap()
}

fn sent(address: SocketAddr, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(ms(30_000))).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

fn get(address: SocketAddr, path: &str) -> String {
    std::io::read_to_string(sent(address, &format!("GET {path} HTTP/1.0\r\n\r\n"))).unwrap()
}

#[test]
fn the_hash_reaches_every_replica_and_round_robin_takes_exact_turns() {
    let dir = TestDir::shared();
    for model in MODELS {
        let hashed = Serving::new(&dir, &format!("--model {model} --threads 4 --replicas 3 --workers 2"));
        assert!(hashed.spread(90).iter().all(|&requests| requests > 0), "{model}");
        assert_eq!(BTreeSet::from_iter(hashed.pids()).len(), 3);
        let in_turn = Serving::new(&dir, &format!("--model {model} --threads 4 --replicas 3 --dispatch round-robin"));
        assert_eq!(in_turn.spread(30), [10, 10, 10], "{model}");
    }
}

#[test]
fn each_replica_can_have_its_own_address_and_pool() {
    let dir = TestDir::shared();
    dir.write("a.php", "");
    let pool = std::os::unix::net::UnixListener::bind(dir.path("second")).unwrap();
    let mut serving = Serving::new(&dir, "--replicas 2 --dispatch address --fastcgi ./first --fastcgi ./second");
    let second = announced(&mut serving.messages);
    assert!(get(second, "/").ends_with("home"));
    assert_eq!(serving.spread(3), [3, 1]);
    assert!(serving.get("/a.php").starts_with("HTTP/1.1 502"));
    let _asking = sent(second, "GET /a.php HTTP/1.0\r\n\r\n");
    pool.set_nonblocking(true).unwrap();
    wait_until("the second pool is asked", || pool.accept().is_ok());
}

#[test]
#[ignore = "needs two CPUs"]
fn a_connection_goes_to_the_replica_on_the_cpu_that_received_it() {
    let (dir, cpus) = (TestDir::exclusive(), affinity::allowed().unwrap());
    // In this order a replica's number is not its CPU's.
    let serving = Serving::new(&dir, &format!("--replicas 2 --dispatch cpu --cpus {} --cpus {}", cpus[1], cpus[0]));
    let pinned: Vec<_> = serving.pids().into_iter().map(|pid| affinity::of_thread(pid as i32).unwrap()).collect();
    assert_eq!(pinned, [[cpus[1]], [cpus[0]]]);
    // On loopback, a packet is received on the CPU that sent it.
    for (cpu, expected) in [(cpus[0], [0, 10]), (cpus[1], [10, 10])] {
        affinity::pin(&[cpu]).unwrap();
        assert_eq!(serving.spread(10), expected);
    }
    affinity::pin(&cpus).unwrap();
}

#[test]
fn fewest_pending_passes_over_a_replica_with_unanswered_requests() {
    let dir = TestDir::shared();
    let serving = Serving::new(&dir, "--replicas 2 --dispatch fewest-pending");
    serving.pids();
    let mut unfinished: Vec<_> = (0..12).map(|_| sent(serving.address, "GET / HTTP/1.0\r\n")).collect();
    wait_until("all are in", || serving.each("/requests/pending").iter().sum::<u64>() == 13);
    // Finish those of one replica, which are known by whose count they raise.
    let mut before = 0;
    for stream in &mut unfinished {
        stream.write_all(b"Connection: keep-alive\r\n\r\nGET / HTTP/1.0\r\n").unwrap();
        stream.read_exact(&mut [0; 1]).unwrap();
        let now = serving.each("/requests/static")[0];
        if std::mem::replace(&mut before, now) < now {
            stream.shutdown(std::net::Shutdown::Both).unwrap();
        }
    }
    wait_until("the first replica has at most the one that asks", || serving.each("/requests/pending")[0] <= 1);
    let start = serving.spread(0);
    assert_eq!(serving.spread(20), [start[0] + 20, start[1]]);
}

#[test]
fn a_dead_replica_is_replaced_and_its_waiting_connections_are_kept() {
    let dir = TestDir::shared();
    for dispatch in ["hash", "round-robin"] {
        let mut serving = Serving::new(&dir, &format!("--replicas 2 --dispatch {dispatch}"));
        let before = serving.pids();
        signal(before[1], Signal::KILL);
        assert!((&mut serving.messages).lines().next().unwrap().unwrap().contains("Replica 1 ended (signal: 9"));
        assert!(serving.spread(60).iter().all(|&requests| requests > 0));
        let after = serving.pids();
        assert!(after[0] == before[0] && after[1] != before[1]);
    }
    // Each supervisor was killed outright.
    dir.assert_nothing_left();
}

#[test]
fn a_signal_lets_a_request_finish_and_leaves_no_process() {
    let dir = TestDir::shared();
    for flags in ["", "--replicas 2 --dispatch fewest-pending"] {
        let mut serving = Serving::new(&dir, flags);
        let mut unfinished = sent(serving.address, "GET / HTTP/1.0\r\n");
        wait_until("it is in", || serving.each("/connections/open").iter().sum::<u64>() == 2);
        signal(serving.child.id(), Signal::TERM);
        wait_until("the port is closed", || TcpStream::connect(serving.address).is_err());
        unfinished.write_all(b"\r\n").unwrap();
        assert!(std::io::read_to_string(unfinished).unwrap().ends_with("home"));
        assert!(serving.child.wait().unwrap().success() && dir.processes().is_empty());
    }
}

#[test]
fn running_out_of_descriptors_sheds_load_and_idle_connections_make_way() {
    let dir = TestDir::shared();
    for flags in ["--model event", "--model thread", "--model staged", "--replicas 1 --dispatch round-robin"] {
        let serving = Serving::under(&dir, "ulimit -n 64; exec", flags);
        let mut held = Vec::new();
        wait_until("a client is shed", || {
            let (stream, mut start) =
                (held.push_mut(sent(serving.address, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")), [0; 12]);
            stream.read_exact(&mut start).unwrap();
            assert!([b"HTTP/1.1 200", b"HTTP/1.1 503"].contains(&&start));
            &start == b"HTTP/1.1 503"
        });
        assert!(held.len() > 32, "{flags}");
        wait_until("it serves again", || serving.get("/").ends_with("home"));
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn without_inotify_watches_files_are_served_uncached_and_current() {
    let dir = TestDir::shared();
    // These limits belong to the new namespace alone.
    for limit in ["max_inotify_watches", "max_inotify_instances"] {
        let allowed = usize::from(limit.ends_with("watches"));
        dir.write("limited", format!("echo {allowed} > /proc/sys/user/{limit} && exec \"$@\""));
        let serving = Serving::under(&dir, "exec unshare -Ur sh limited", "");
        for content in ["one", "one", "two"] {
            dir.write("index.html", content);
            assert!(serving.get("/").ends_with(content) && serving.get("/").ends_with(content));
        }
        assert_eq!(serving.each("/cache/hits"), [0]);
    }
}

#[test]
fn flags_that_cannot_work_are_refused() {
    let dir = TestDir::shared();
    for (flags, words) in [
        ("--model stagd", "staged"),
        ("--replicas 2 --dispatch roundrobin", "round-robin"),
        ("--dispatch hash", "--replicas"),
        ("--replicas 2 --dispatch cpu", "needs --cpus"),
        ("--cpus 0 --cpus 1", "takes --replicas 2"),
        ("--replicas 2 --listen 0 --listen 0 --dispatch hash", "only --dispatch address"),
        ("--replicas 2 --listen 65535 --dispatch address", "too few ports"),
        ("--replicas 2 --listen 0 missing", "cannot serve the folder missing"),
        ("--app php", "needs --fastcgi"),
        ("--fastcgi 9000", "127.0.0.1:9000"),
        ("--workers 0", "from 1 to"),
        ("--timeout 0", "above zero"),
    ] {
        dir.run(&format!("serve {flags}")).exits(2).says(words);
    }
}

#[test]
fn the_stack_runs_each_model() {
    let dir = TestDir::shared();
    for settings in
        ["model=event --set cache=off", "model=thread --set sendfile=off", "model=staged --set access_log=on"]
    {
        let ran = dir.json(&format!("load --stack builtin --set {settings} -R 100 -d 500ms")).exits(0);
        ran.within("requests.ok", 10.0..).has("requests.failed", 0);
    }
    dir.assert_nothing_left();
}

#[test]
#[ignore = "needs php-fpm"]
fn the_stack_starts_and_stops_php() {
    let dir = TestDir::shared();
    let ran = dir.json("load --stack builtin --set app=php --path '/page.php?id=1' -R 100 -d 500ms").exits(0);
    ran.within("requests.ok", 10.0..).has("requests.failed", 0);
    dir.assert_nothing_left();
}

#[test]
fn the_access_log_is_never_served_and_is_reopened_on_a_signal() {
    let ways = MODELS.map(|model| format!("--model {model}")).into_iter().chain(["--replicas 2".to_owned()]);
    for flags in ways {
        let dir = TestDir::shared();
        let server = Serving::new(&dir, &format!("--access-log access.log {flags}"));
        server.pids();
        for (rotated, sent) in [("access.log.1", Signal::HUP), ("access-2026.log", Signal::USR1)] {
            std::fs::rename(dir.path("access.log"), dir.path(rotated)).unwrap();
            signal(server.child.id(), sent);
            wait_until("there is a new log", || dir.path("access.log").exists());
            wait_until("it is written to", || {
                server.get("/?new").ends_with("home") && dir.read("access.log").contains("?new")
            });
        }
        std::os::unix::fs::symlink("access.log.1", dir.path("link.txt")).unwrap();
        dir.write("access.log.2.gz", "old");
        for name in ["access.log", "access.log.1", "access-2026.log", "access.log.2.gz", "link.txt"] {
            assert!(server.get(&format!("/{name}")).starts_with("HTTP/1.1 404"), "{name} with {flags}");
        }
        std::fs::create_dir(dir.path("samples")).unwrap();
        for name in ["access.html", "samples/access.log"] {
            dir.write(name, "public");
            assert!(server.get(&format!("/{name}")).ends_with("public"), "{name} with {flags}");
        }
    }
}
