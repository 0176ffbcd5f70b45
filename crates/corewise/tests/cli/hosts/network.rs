//! Hosts in namespaces of the test's own, which `network.sh` builds.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use corewise_testkit::behaviour::{ScriptedReply, SeenRequest};
use corewise_testkit::server::{KnownServer, KnownServerOptions};
use procfs::process::Process;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::support::{COREWISE, Finished, TestDir, wait_until};

pub struct Network {
    holder: Child,
    pub dir: TestDir,
}

impl Network {
    /// `hosts` calls the functions of the script.
    pub fn new(dir: TestDir, hosts: &str) -> Self {
        let script = format!("{}\n{hosts}\necho ready; cat", include_str!("network.sh"));
        let mut command = Command::new("unshare");
        command.args(["--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "sh", "-ec", &script, "sh"]);
        command.arg(dir.path("").components().as_path()).arg(Path::new(COREWISE).parent().unwrap());
        let mut holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let ready = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        let network = Self { holder, dir };
        assert_eq!(ready.and_then(Result::ok).as_deref(), Some("ready"), "the network was not built");
        network
    }

    /// Starts a program on the controller's host.
    pub fn shell(&self, line: &str) -> Child {
        let enter = format!("nsenter --target {} --net --mount --uts", self.holder.id());
        self.dir.shell(&format!("exec {enter} env --chdir \"$TEST_DIR\" SLURM_CONF=/run/slurm/slurm.conf {line}"))
    }

    /// What a program that must succeed prints.
    pub fn output(&self, line: &str) -> String {
        Finished::from(self.shell(line)).exits(0).out
    }

    pub fn start(&self, arguments: &str) -> Child {
        self.shell(&format!("\"$COREWISE\" {arguments} --json"))
    }

    pub fn json(&self, arguments: &str) -> Finished {
        Finished::from(self.start(arguments))
    }

    /// The known-answer server, on the controller's host.
    pub fn serve(&self, behaviour: impl FnMut(&SeenRequest) -> ScriptedReply + Send + 'static) -> KnownServer {
        let namespace = File::open(format!("/proc/{}/ns/net", self.holder.id())).unwrap();
        let start = move || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            KnownServer::start_with(
                KnownServerOptions { address: ([10, 9, 0, 1], 0).into(), ..KnownServerOptions::default() },
                behaviour,
            )
            .unwrap()
        };
        std::thread::spawn(start).join().unwrap()
    }

    /// Drops every packet to and from the host, so that neither side is told.
    pub fn cut_off(&self, host: &str) {
        let chain = |hook| format!("chain {hook} {{ type filter hook {hook} priority 0; policy drop; }}; ");
        self.output(&format!("ip netns exec {host} nft 'table inet cut {{ {}{}}}'", chain("input"), chain("output")));
    }

    pub fn join_again(&self, host: &str) {
        self.output(&format!("ip netns exec {host} nft delete table inet cut"));
    }

    /// The ids of the agents that sshd has started on the host.
    pub fn agents_on(&self, host: &str) -> Vec<i32> {
        let is_there = |pid: &i32| {
            let variables = Process::new(*pid).and_then(|process| process.environ()).unwrap_or_default();
            variables.get(OsStr::new("ON")).is_some_and(|name| name == host)
        };
        let agents = self.dir.processes().into_iter().filter(|(_, line)| line.ends_with("corewise agent"));
        agents.map(|(pid, _)| pid).filter(is_there).collect()
    }

    pub fn await_trials(&self, count: usize) {
        wait_until("trials are stored", || self.dir.trials("run").len() >= count);
    }

    pub fn assert_nothing_left(&self) {
        self.dir.assert_nothing_left();
        for host in std::fs::read_dir(self.dir.path("hosts")).unwrap() {
            let scratch = host.unwrap().path().join("tmp");
            assert_eq!(std::fs::read_dir(&scratch).unwrap().count(), 0, "something is left in {scratch:?}");
        }
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // Waiting closes its input, and every process on the hosts ends with it.
        drop(self.holder.wait());
    }
}
