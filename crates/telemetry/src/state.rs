//! Classifies a thread's state by the system call that it is blocked in.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;

use corewise_model::telemetry::ThreadState;
use corewise_model::units::Share;
use libc::c_long;

use crate::kernel_file::read;

/// The futex value with which the mutexes of glibc and Rust sleep: locked, with waiters.
const CONTENDED: &str = "0x2";
/// Above this share of running time, the remainder may be interrupts and steal time, not sleep.
const MOSTLY_AWAKE: Share = Share(0.65);
/// Fewer state samples cannot be redistributed in whole numbers.
const MIN_STATE_SAMPLES: u32 = 10;

/// None if the thread has ended.
pub fn of_thread(process: i32, thread: i32) -> Result<Option<ThreadState>, String> {
    let folder = format!("/proc/{process}/task/{thread}");
    match fs::read_to_string(format!("{folder}/syscall")) {
        Ok(call) => Ok(Some(classify(&call, || is_uninterruptible(&folder)))),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            Err("reading /proc/PID/syscall needs the right to trace the server (CAP_SYS_PTRACE)".to_owned())
        }
        Err(_) if !fs::exists("/proc/self/syscall").unwrap_or(false) => {
            Err("this kernel has no /proc/PID/syscall".to_owned())
        }
        Err(_) => Ok(None),
    }
}

/// `call` is `running`, or a number and its arguments.
pub fn classify(call: &str, is_uninterruptible: impl FnOnce() -> bool) -> ThreadState {
    let words: Vec<_> = call.split_ascii_whitespace().collect();
    let Some(number) = words.first().and_then(|number| number.parse::<c_long>().ok()) else {
        return ThreadState::Running;
    };
    // A blocking client polls one socket, perhaps with a pipe to be woken by. An event loop polls many.
    let polling = if matches!(words.get(2), Some(&("0x1" | "0x2"))) { ThreadState::Peer } else { ThreadState::Idle };
    let selecting = if words.get(1) == Some(&"0x0") { ThreadState::Sleep } else { ThreadState::Idle };
    match number {
        libc::SYS_futex if words.get(3) == Some(&CONTENDED) => ThreadState::Lock,
        libc::SYS_futex => ThreadState::Thread,
        libc::SYS_flock | libc::SYS_fcntl | libc::SYS_semop | libc::SYS_semtimedop => ThreadState::Lock,
        libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2 | libc::SYS_io_uring_enter => ThreadState::Idle,
        libc::SYS_accept | libc::SYS_accept4 | libc::SYS_rt_sigsuspend | libc::SYS_rt_sigtimedwait => ThreadState::Idle,
        libc::SYS_nanosleep | libc::SYS_clock_nanosleep => ThreadState::Sleep,
        libc::SYS_fsync | libc::SYS_fdatasync | libc::SYS_pread64 | libc::SYS_pwrite64 => ThreadState::Disk,
        libc::SYS_recvfrom | libc::SYS_recvmsg | libc::SYS_sendto | libc::SYS_sendmsg => ThreadState::Peer,
        libc::SYS_connect => ThreadState::Peer,
        libc::SYS_ppoll => polling,
        libc::SYS_pselect6 => selecting,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => ThreadState::Idle,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll => polling,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_select => selecting,
        // The rest serve files and sockets alike, and only a wait for a file cannot be interrupted.
        _ if is_uninterruptible() => ThreadState::Disk,
        libc::SYS_read | libc::SYS_readv | libc::SYS_write | libc::SYS_writev | libc::SYS_sendfile => ThreadState::Peer,
        _ => ThreadState::Other,
    }
}

/// Corrects sampled states for short sleeps. The kernel reports `running` for a thread that wakes while it is being
/// read, so the share of time `awake` decides how much it slept, and the samples only what it waited for.
pub fn corrected(state_samples: &BTreeMap<ThreadState, u32>, awake: Share) -> BTreeMap<ThreadState, u32> {
    let sleeps = state_samples.iter().filter(|(state, _)| **state != ThreadState::Running);
    let (all, asleep): (u32, u32) = (state_samples.values().sum(), sleeps.clone().map(|(_, count)| count).sum());
    if awake >= MOSTLY_AWAKE || all < MIN_STATE_SAMPLES || asleep == 0 {
        return state_samples.clone();
    }
    let shares = sleeps.map(|(&state, &count)| (state, (1.0 - awake.0) * f64::from(count) / f64::from(asleep)));
    let of_all = |(state, share): (ThreadState, f64)| (state, (share * f64::from(all)).round() as u32);
    shares.chain([(ThreadState::Running, awake.0)]).map(of_all).filter(|&(_, count)| count > 0).collect()
}

fn is_uninterruptible(folder: &str) -> bool {
    let stat = read(format!("{folder}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with('D'))
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::TcpListener;
    use std::sync::{Mutex, mpsc};
    use std::thread;
    use std::time::{Duration, Instant};

    use super::*;

    /// Waits until a new thread that runs `block` is in this state. The thread is never joined.
    fn wait_for_state(expected: ThreadState, block: impl FnOnce() + Send + 'static) {
        let (sender, id) = mpsc::channel();
        thread::spawn(move || {
            sender.send(rustix::thread::gettid().as_raw_pid()).unwrap();
            block();
        });
        let (id, began) = (id.recv().unwrap(), Instant::now());
        while of_thread(std::process::id().cast_signed(), id) != Ok(Some(expected)) {
            assert!(began.elapsed() < Duration::from_secs(30), "it never came to {expected:?}");
            thread::sleep(Duration::from_millis(1));
        }
    }

    #[test]
    fn real_waits_are_told_apart() {
        static LOCK: Mutex<()> = Mutex::new(());
        let (_held, (mut pipe, _silent)) = (LOCK.lock().unwrap(), std::io::pipe().unwrap());
        wait_for_state(ThreadState::Lock, || drop(LOCK.lock()));
        wait_for_state(ThreadState::Thread, thread::park);
        wait_for_state(ThreadState::Idle, || drop(TcpListener::bind("127.0.0.1:0").unwrap().accept()));
        wait_for_state(ThreadState::Peer, move || drop(pipe.read(&mut [0])));
        wait_for_state(ThreadState::Sleep, || thread::sleep(Duration::from_secs(60)));
        assert_eq!(classify("running\n", || true), ThreadState::Running);
        assert_eq!(classify("-1 0x7ffd 0x7fc1", || true), ThreadState::Disk);
    }

    #[test]
    fn short_sleeps_are_weighted_by_scheduler_time() {
        let state_samples = |[running, lock, idle]: [u32; 3]| {
            BTreeMap::from([(ThreadState::Running, running), (ThreadState::Lock, lock), (ThreadState::Idle, idle)])
        };
        assert_eq!(corrected(&state_samples([16, 3, 1]), Share(0.2)), state_samples([4, 12, 4]));
        // Unchanged: already right; too few samples; a busy thread with steal time; no sleep was sampled.
        for (found, awake) in [([4, 15, 1], 0.2), ([1, 1, 0], 0.02), ([99, 1, 0], 0.7), ([20, 0, 0], 0.2)] {
            assert_eq!(corrected(&state_samples(found), Share(awake)), state_samples(found));
        }
    }
}
