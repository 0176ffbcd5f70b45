//! Reads back from the kernel the settings that a started stack really has.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use corewise_host::listener;
use corewise_model::cpus::CpuList;
use corewise_model::doubts::Doubt;
use corewise_sys::memory_policy;

/// A doubt, unless `found` equals `expected`.
pub fn compare<T: PartialEq + ToString>(setting: &str, expected: &T, found: &T) -> Option<Doubt> {
    (expected != found).then(|| Doubt::setting_did_not_take(setting, &expected.to_string(), &found.to_string()))
}

/// A doubt, unless every process that can be inspected has its memory bound to `nodes`.
pub fn memory_policy(setting: &str, nodes: &[usize], pids: &[i32]) -> Option<Doubt> {
    // The kernel writes a list of nodes as it does one of CPUs.
    let expected = (!nodes.is_empty()).then(|| format!("bind:{}", nodes.iter().copied().collect::<CpuList>()))?;
    pids.iter().flat_map(|&pid| memory_policy::of_process(pid)).find_map(|found| compare(setting, &expected, &found))
}

/// A doubt if the kernel silently caps the backlog at `somaxconn`.
pub fn backlog(expected: u64) -> Option<Doubt> {
    let cap: u64 = fs::read_to_string("/proc/sys/net/core/somaxconn").ok()?.trim().parse().ok()?;
    compare("backlog (which net.core.somaxconn caps)", &expected, &expected.min(cap))
}

/// Whether one of `pids` holds a socket that listens on `port`.
pub fn listens(pids: &[i32], port: u16) -> bool {
    let on_port = listener::tcp_listeners().into_iter().filter(|(address, _)| address.port() == port);
    let sockets: Vec<PathBuf> = on_port.map(|(_, link)| link).collect();
    // In a container, root cannot inspect a process that has changed user. Servers do that, and launchers do not.
    let is_root = rustix::process::geteuid().is_root();
    let mut descriptors = pids.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd"))).flatten().flatten();
    descriptors.any(|descriptor| match fs::read_link(descriptor.path()) {
        Ok(target) => sockets.contains(&target),
        Err(error) => is_root && error.kind() == ErrorKind::PermissionDenied,
    })
}
