//! The limit on open file descriptors.

use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The largest descriptor table that is allocated ahead. It takes 1 MiB of kernel memory.
const MAX_PREALLOCATED: u64 = 1 << 17;

/// The most descriptors that this process could be allowed without privilege.
pub fn hard_limit() -> u64 {
    getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX)
}

/// Raises the soft limit to the hard one, grows the descriptor table to match, and returns the resulting limit.
pub fn raise_limit() -> u64 {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // On failure the old limit stays, and the caller gets that as read back.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    // The kernel doubles its table whenever that is full, and in a process with threads each doubling stops the caller
    // for 5 to 10 ms. One high descriptor gets that over with now, since the table never shrinks.
    drop(fcntl_dupfd_cloexec(std::io::stderr(), limit.min(MAX_PREALLOCATED).saturating_sub(1) as i32));
    limit
}

/// Gives the calling thread a private copy of the descriptor table. It then has the whole limit to itself, and its
/// system calls skip the reference counting of each socket. Returns whether that worked, as it does from Linux 5.9.
///
/// Afterwards the thread must not exchange descriptors with other threads, since their numbers differ.
#[allow(unsafe_code)]
pub fn unshare_table() -> bool {
    // SAFETY: the range holds no descriptor, so nothing is closed. Unlike `unshare`, containers allow this call.
    unsafe { libc::syscall(libc::SYS_close_range, u32::MAX, u32::MAX, libc::CLOSE_RANGE_UNSHARE) == 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_has_room_for_the_limit_at_once() {
        let limit = raise_limit();
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let size = status.lines().find_map(|line| line.strip_prefix("FDSize:")).unwrap();
        assert!(size.trim().parse::<u64>().unwrap() >= limit.min(MAX_PREALLOCATED), "{size} for {limit}");
    }
}
