//! Runs a program under a keeper: a small parent process that ends all that the program started.
//!
//! A process group loses the children that call `setsid`, and a parent-death signal is cleared when a server changes
//! user. The keeper is a subreaper, so nothing can leave its tree, and it holds one end of a socket, so it learns of
//! its owner's end however that comes.
//!
//! The keeper is a fork of a threaded process that never calls `exec`. It must not allocate or take a lock.
#![allow(unsafe_code)]

use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions};

use crate::{affinity, descriptors};

/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
/// What outlives SIGKILL this long belongs to another user or is stuck in the kernel.
const PATIENCE: Duration = Duration::from_secs(10);

/// A program and all its descendants. Dropping it ends them, and returns when they are gone.
#[derive(Debug)]
pub struct Kept {
    keeper: Child,
    line: UnixStream,
    status: Option<ExitStatus>,
}

impl Kept {
    /// Starts `command` on `cpus`, in a process group of its own and with as many descriptors as it may have.
    pub fn spawn(mut command: Command, cpus: &[usize]) -> io::Result<Self> {
        let cpus = affinity::cpu_set(cpus)?;
        let (line, far_end) = UnixStream::pair()?;
        line.set_nonblocking(true)?;
        let prepare = move || {
            rustix::thread::sched_setaffinity(None, &cpus)?;
            descriptors::raise_limit();
            split(far_end.as_raw_fd())
        };
        // SAFETY: `prepare` makes system calls only.
        unsafe { command.pre_exec(prepare) };
        // In a group of its own, the keeper outlives a SIGKILL sent to its owner's group.
        Ok(Self { keeper: command.process_group(0).spawn()?, line, status: None })
    }

    /// The keeper's id. Every process of the program is below it.
    pub fn keeper(&self) -> i32 {
        self.keeper.id().cast_signed()
    }

    /// How the program's first process ended, once it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        let mut raw = [0; 4];
        if self.line.read_exact(&mut raw).is_ok() {
            self.status = Some(ExitStatus::from_raw(i32::from_ne_bytes(raw)));
        }
        self.status
    }

    /// Whether no process of the program is left.
    pub fn is_gone(&mut self) -> bool {
        !matches!(self.keeper.try_wait(), Ok(None))
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        // Either fails only when the keeper has ended already.
        let _ = self.line.shutdown(Shutdown::Both);
        let _ = self.keeper.wait();
    }
}

/// Forks. The child returns, to become the program; the parent stays as its keeper.
fn split(line: RawFd) -> io::Result<()> {
    process::set_child_subreaper(Some(process::getpid()))?;
    // The owner's signal handlers must not run in the keeper.
    block(&signal_set(libc::sigfillset));
    // SAFETY: the default action runs no code of ours. Were SIGCHLD ignored, children could not be waited for.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    // SAFETY: this process has one thread, and both sides go on with system calls only.
    let forked = unsafe { libc::fork() };
    if forked < 0 {
        return Err(io::Error::last_os_error());
    }
    if let Some(program) = Pid::from_raw(forked) {
        keep(program, line);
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

/// The keeper's whole life.
fn keep(program: Pid, line: RawFd) -> ! {
    // Under its owner's name, `killall -9 corewise` would take the keeper too.
    let _ = rustix::thread::set_name(c"stack-keeper");
    let mut keeper = Keeper { program: Some(program), line: close_all_but(line) };
    keeper.reap_until_released();
    keeper.end_all();
    // SAFETY: `_exit` runs none of the owner's exit handlers.
    unsafe { libc::_exit(0) }
}

/// A copy of the owner's pipes and sockets would keep their other ends waiting.
fn close_all_but(line: RawFd) -> BorrowedFd<'static> {
    // SAFETY: the keeper never returns to the code that owns the closed descriptors, and never closes descriptor 0.
    unsafe {
        libc::dup2(line, 0);
        if libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0) != 0 {
            // Linux before 5.9.
            for descriptor in 1..descriptors::hard_limit().min(1 << 20) {
                libc::close(descriptor as RawFd);
            }
        }
        BorrowedFd::borrow_raw(0)
    }
}

struct Keeper {
    /// None once it is reaped, since its id may then be given to a stranger.
    program: Option<Pid>,
    line: BorrowedFd<'static>,
}

impl Keeper {
    /// Returns when the owner lets go or no process is left.
    fn reap_until_released(&mut self) {
        // SAFETY: the set outlives the call.
        let signals = unsafe { libc::signalfd(-1, &signal_set(libc::sigfillset), 0) };
        if signals < 0 {
            return;
        }
        // SAFETY: it is open, and the keeper never closes it.
        let signals = unsafe { BorrowedFd::borrow_raw(signals) };
        while self.reap() {
            let mut events = [self.line, signals].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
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
                    let _ = rustix::io::write(self.line, &status.as_raw().to_ne_bytes());
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Signals each child's group. The orphans that this makes become children, and have their turn next.
    fn end_all(&mut self) {
        let began = Instant::now();
        // Many servers take a second SIGTERM as an order to skip their cleanup, so each group gets one.
        let mut asked = [None; 256];
        while self.reap() && began.elapsed() < PATIENCE {
            let mut list = [0; 4096];
            for child in self.program.into_iter().chain(children(&mut list)) {
                let Ok(group) = process::getpgid(Some(child)) else { continue };
                if began.elapsed() > GRACE {
                    signal(child, group, Signal::KILL);
                } else if let Some(slot @ None) = asked.iter_mut().find(|slot| slot.is_none_or(|id| id == group)) {
                    *slot = Some(group);
                    signal(child, group, Signal::TERM);
                }
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

fn signal(child: Pid, group: Pid, signal: Signal) {
    // A refusal means that it has just ended, or is another user's; the keeper can do nothing about either.
    let _ = if group == process::getpgrp() {
        process::kill_process(child, signal)
    } else {
        process::kill_process_group(group, signal)
    };
}

/// As many of this process's children as `list` can hold.
fn children(list: &mut [u8]) -> impl Iterator<Item = Pid> {
    let file = rustix::fs::open(c"/proc/thread-self/children", OFlags::RDONLY, Mode::empty());
    let length = file.and_then(|file| rustix::io::read(file, &mut *list)).unwrap_or(0);
    // A space ends each id. One without it was cut short, and would name a stranger.
    let ids = list[..length].split_inclusive(|&byte| byte == b' ').filter_map(|id| id.strip_suffix(b" "));
    ids.filter_map(|id| Pid::from_raw(str::from_utf8(id).ok()?.parse().ok()?))
}
