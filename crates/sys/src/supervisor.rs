//! Runs a program under a supervisor: a small parent process that stops everything that the program started.
//!
//! A process group loses the children that call `setsid`, and a parent-death signal is cleared when a server changes
//! user. The supervisor is a subreaper, so no process can leave its tree. It holds one end of a socket pair, so it
//! notices when its owner exits, even by SIGKILL.
//!
//! The supervisor is a fork of a threaded process that never calls `exec`. It must not allocate or take a lock.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fmt;
use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags, RawDir};
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions};

use crate::{affinity, descriptors};

/// The time between SIGTERM and SIGKILL.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
/// When to give up on a process that survives SIGKILL: it belongs to another user or is stuck in the kernel.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

/// How many generations of processes are continued before they are stopped. It bounds the supervisor's stack.
const MAX_DEPTH: u32 = 64;

/// A program and all its descendants. Dropping it stops them, and waits until they are gone.
#[derive(Debug)]
pub struct SupervisedProcess {
    supervisor: Child,
    socket: UnixStream,
    status: Option<ExitStatus>,
}

impl SupervisedProcess {
    /// Starts `command` on `cpus`, in its own process group and with its descriptor limit raised to the hard limit.
    pub fn spawn(mut command: Command, cpus: &[usize]) -> io::Result<Self> {
        let cpus = affinity::cpu_set(cpus)?;
        let (socket, far_end) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let prepare = move || {
            rustix::thread::sched_setaffinity(None, &cpus)?;
            descriptors::raise_limit();
            fork_supervisor(far_end.as_raw_fd())
        };
        // SAFETY: `prepare` makes system calls only.
        unsafe { command.pre_exec(prepare) };
        // In a group of its own, the supervisor outlives a SIGKILL sent to its owner's group.
        Ok(Self { supervisor: command.process_group(0).spawn()?, socket, status: None })
    }

    /// The supervisor's PID. Every process of the program descends from it.
    pub fn supervisor_pid(&self) -> i32 {
        self.supervisor.id().cast_signed()
    }

    /// The exit status of the program's first process, once it has exited.
    pub fn status(&mut self) -> Option<ExitStatus> {
        let mut raw = [0; 4];
        if self.socket.read_exact(&mut raw).is_ok() {
            self.status = Some(ExitStatus::from_raw(i32::from_ne_bytes(raw)));
        }
        self.status
    }

    /// Whether no process of the program is left.
    pub fn is_gone(&mut self) -> bool {
        !matches!(self.supervisor.try_wait(), Ok(None))
    }
}

impl Drop for SupervisedProcess {
    fn drop(&mut self) {
        // Either fails only when the supervisor has ended already.
        let _ = self.socket.shutdown(Shutdown::Both);
        let _ = self.supervisor.wait();
    }
}

/// Forks. The child returns, to become the program; the parent stays as its supervisor.
fn fork_supervisor(socket: RawFd) -> io::Result<()> {
    process::set_child_subreaper(Some(process::getpid()))?;
    // The owner's signal handlers must not run in the supervisor.
    block(&signal_set(libc::sigfillset));
    // SAFETY: the default action runs no code of ours. Were SIGCHLD ignored, children could not be waited for.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    // SAFETY: this process has one thread, and both sides go on with system calls only.
    let forked = unsafe { libc::fork() };
    crate::check(forked)?;
    if let Some(program) = Pid::from_raw(forked) {
        supervise(program, socket);
    }
    // Some servers signal their whole group when they stop.
    process::setpgid(None, None)?;
    process::set_parent_process_death_signal(Some(Signal::TERM))?;
    block(&signal_set(libc::sigemptyset));
    Ok(())
}

fn signal_set(fill: unsafe extern "C" fn(*mut libc::sigset_t) -> libc::c_int) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: zeroes are a valid set, and `fill` only writes to it.
    unsafe {
        fill(set.as_mut_ptr());
        set.assume_init()
    }
}

fn block(signals: &libc::sigset_t) {
    // SAFETY: the set outlives the call, and the old one is not asked for.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, signals, std::ptr::null_mut()) };
}

/// The supervisor's main function.
fn supervise(program: Pid, socket: RawFd) -> ! {
    // With its owner's name, `killall -9 corewise` would kill the supervisor too.
    let _ = rustix::thread::set_name(c"stack-keeper");
    let mut supervisor = Supervisor { program: Some(program), socket: close_all_but(socket) };
    supervisor.reap_until_released();
    // The owner may have been killed while it had the program suspended.
    continue_descendants(process::getpid(), MAX_DEPTH);
    supervisor.stop_all();
    // SAFETY: `_exit` runs none of the owner's exit handlers.
    unsafe { libc::_exit(0) }
}

/// Closes every inherited descriptor except `socket`. Copies of the owner's pipes would keep their readers from seeing
/// EOF.
fn close_all_but(socket: RawFd) -> BorrowedFd<'static> {
    // SAFETY: the supervisor never returns to the code that owns the closed descriptors, and never closes descriptor 0.
    unsafe {
        libc::dup2(socket, 0);
        if libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0) != 0 {
            // Linux before 5.9.
            for descriptor in 1..descriptors::hard_limit().min(1 << 20) {
                libc::close(descriptor as RawFd);
            }
        }
        BorrowedFd::borrow_raw(0)
    }
}

struct Supervisor {
    /// The program's PID; `None` once it is reaped, since the PID may then be reused.
    program: Option<Pid>,
    socket: BorrowedFd<'static>,
}

impl Supervisor {
    /// Reaps children until the owner closes its socket or no process is left.
    fn reap_until_released(&mut self) {
        // SAFETY: the set outlives the call.
        let signals = unsafe { libc::signalfd(-1, &signal_set(libc::sigfillset), 0) };
        if signals < 0 {
            return;
        }
        // SAFETY: it is open, and the supervisor never closes it.
        let signals = unsafe { BorrowedFd::borrow_raw(signals) };
        while self.reap() {
            let mut events = [self.socket, signals].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            if poll(&mut events, None).is_err() {
                continue;
            }
            if !events[0].revents().is_empty() {
                return;
            }
            let _ = rustix::io::read(signals, &mut [0; size_of::<libc::signalfd_siginfo>()]);
        }
    }

    /// Collects the children that have ended, and says whether any is left.
    fn reap(&mut self) -> bool {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if Some(pid) == self.program => {
                    self.program = None;
                    let _ = rustix::io::write(self.socket, &status.as_raw().to_ne_bytes());
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Signals each child's process group. Processes that this orphans become children, and are signalled in the next
    /// round.
    fn stop_all(&mut self) {
        let began = Instant::now();
        // Many servers take a second SIGTERM as an order to skip their cleanup, so each group gets one.
        let mut terminated = [None; 256];
        while self.reap() && began.elapsed() < KILL_TIMEOUT {
            let mut list = [0; 4096];
            for child in self.program.into_iter().chain(children(&mut list)) {
                let Ok(group) = process::getpgid(Some(child)) else { continue };
                if began.elapsed() > GRACE_PERIOD {
                    signal(child, group, Signal::KILL);
                } else if let Some(slot @ None) = terminated.iter_mut().find(|slot| slot.is_none_or(|id| id == group)) {
                    *slot = Some(group);
                    signal(child, group, Signal::TERM);
                }
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

fn signal(child: Pid, group: Pid, signal: Signal) {
    // An error means that the process has just exited or belongs to another user. Neither can be helped.
    let _ = if group == process::getpgrp() {
        process::kill_process(child, signal)
    } else {
        process::kill_process_group(group, signal)
    };
}

/// Sends SIGCONT to all descendants of a process, each before its parent.
fn continue_descendants(parent: Pid, depth: u32) {
    let parent = parent.as_raw_nonzero();
    let Some(threads) = open(format_args!("/proc/{parent}/task\0")).filter(|_| depth > 0) else { return };
    let mut entries = [MaybeUninit::uninit(); 1024];
    let mut threads = RawDir::new(threads, &mut entries);
    while let Some(Ok(thread)) = threads.next() {
        let thread = thread.file_name().to_str().unwrap_or_default();
        let Some(list) = open(format_args!("/proc/{parent}/task/{thread}/children\0")) else { continue };
        let (mut chunk, mut id) = ([0; 512], 0_i32);
        while let Ok(length @ 1..) = rustix::io::read(&list, &mut chunk) {
            for byte in &chunk[..length] {
                if byte.is_ascii_digit() {
                    id = id.saturating_mul(10).saturating_add((byte - b'0').into());
                } else if let Some(child) = Pid::from_raw(std::mem::take(&mut id)) {
                    continue_descendants(child, depth - 1);
                    let _ = process::kill_process(child, Signal::CONT);
                }
            }
        }
    }
}

/// Opens a short path, which ends with a zero byte, without allocating.
fn open(path: fmt::Arguments) -> Option<OwnedFd> {
    let mut buffer = [0; 64];
    buffer.as_mut_slice().write_fmt(path).ok()?;
    rustix::fs::open(CStr::from_bytes_until_nul(&buffer).ok()?, OFlags::RDONLY, Mode::empty()).ok()
}

/// As many of this process's children as `list` can hold.
fn children(list: &mut [u8]) -> impl Iterator<Item = Pid> {
    let file = rustix::fs::open(c"/proc/thread-self/children", OFlags::RDONLY, Mode::empty());
    let length = file.and_then(|file| rustix::io::read(file, &mut *list)).unwrap_or(0);
    // A space ends each PID. One without it was truncated, and could name an unrelated process.
    let ids = list[..length].split_inclusive(|&byte| byte == b' ').filter_map(|id| id.strip_suffix(b" "));
    ids.filter_map(|id| Pid::from_raw(str::from_utf8(id).ok()?.parse().ok()?))
}
