//! Suspends a stack's processes while another stack is measured on the same CPUs.

use std::fs::File;
use std::io::Read;
use std::thread;
use std::time::{Duration, Instant};

use corewise_host::process;
use rustix::process::{Pid, Signal, kill_process};

/// The longest wait for threads to stop or to go back to sleep: in total, and for each thread. One that takes longer
/// has work of its own to do.
const SETTLE_TIME: Duration = Duration::from_millis(1);
const SETTLE_TIME_PER_THREAD: Duration = Duration::from_micros(100);

/// Processes that have been sent SIGSTOP. Dropping this continues them, and waits until their threads have settled.
///
/// Parents stop first and continue last, so that none sees a stopped child.
pub struct Suspension {
    /// The children of the supervisors, then their children, and so on.
    generations: Vec<Vec<Process>>,
}

struct Process {
    pid: i32,
    threads: Vec<i32>,
}

impl Suspension {
    /// Suspends the descendants of these supervisors, and waits until they have stopped.
    pub fn of(supervisors: impl Iterator<Item = i32>) -> Self {
        let mut next: Vec<_> = supervisors.flat_map(|pid| process::children_of_thread(pid, pid)).collect();
        let mut generations = Vec::new();
        while !next.is_empty() {
            next.iter().for_each(|&pid| signal(pid, Signal::STOP));
            let with_threads = |pid| Process { pid, threads: process::threads(pid).collect() };
            let generation: Vec<_> = next.into_iter().map(with_threads).collect();
            // A process that has stopped cannot fork, so its list of children is complete.
            wait_while(&generation, |state| matches!(state, b'R' | b'S'));
            next = threads(&generation).flat_map(|(pid, thread)| process::children_of_thread(pid, thread)).collect();
            generations.push(generation);
        }
        Self { generations }
    }
}

impl Drop for Suspension {
    fn drop(&mut self) {
        for generation in self.generations.iter().rev() {
            generation.iter().for_each(|process| signal(process.pid, Signal::CONT));
            // The signal wakes every thread, and expired timers fire. That must not delay the first requests.
            wait_while(generation, |state| state == b'R');
        }
    }
}

fn signal(pid: i32, signal: Signal) {
    // An error means that the process has just exited or belongs to another user.
    Pid::from_raw(pid).map(|pid| kill_process(pid, signal));
}

fn threads(processes: &[Process]) -> impl Iterator<Item = (i32, i32)> {
    processes.iter().flat_map(|process| process.threads.iter().map(|&thread| (process.pid, thread)))
}

fn wait_while(processes: &[Process], is_unsettled: impl Fn(u8) -> bool) {
    let deadline = Instant::now() + SETTLE_TIME + SETTLE_TIME_PER_THREAD * threads(processes).count() as u32;
    for (pid, thread) in threads(processes) {
        while Instant::now() < deadline && state(pid, thread).is_some_and(&is_unsettled) {
            thread::yield_now();
        }
    }
}

/// The letter for a thread's state, as `ps` shows it.
fn state(pid: i32, thread: i32) -> Option<u8> {
    let mut start = [0; 64];
    let length = File::open(format!("/proc/{pid}/task/{thread}/stat")).ok()?.read(&mut start).ok()?;
    start[..length].iter().rposition(|&byte| byte == b')').and_then(|name_end| start.get(name_end + 2).copied())
}
