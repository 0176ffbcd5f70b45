//! Another project's server, which a test starts and which ends when it is dropped.

use std::io::{BufRead, BufReader};
use std::process::Child;

use super::TestDir;

pub struct Peer {
    child: Child,
    pub port: u16,
}

impl Peer {
    /// Runs a shell line whose first line of output is the port, once it listens there.
    pub fn start(dir: &TestDir, line: &str) -> Self {
        let mut peer = Self { child: dir.shell(&format!("exec 2> peer.log; {line}")), port: 0 };
        let first = BufReader::new(peer.child.stdout.as_mut().unwrap()).lines().next();
        peer.port = first.unwrap_or_else(|| panic!("{}", dir.read("peer.log"))).unwrap().parse().unwrap();
        peer
    }

    /// Runs a script with this interpreter.
    pub fn script(dir: &TestDir, interpreter: &str, script: &str) -> Self {
        dir.write("peer", script);
        Self::start(dir, &format!("NODE_PATH=/usr/share/nodejs exec {interpreter} peer"))
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        drop(self.child.kill().and_then(|()| self.child.wait()));
    }
}
