//! Suspends a stack's processes while another stack is measured on the same CPUs.

use std::fs::File;
use std::io::Read;
use std::thread;
use std::time::{Duration, Instant};

use corewise_host::process;
use corewise_sys::cpu_clock;
use rustix::process::{Pid, Signal, kill_process};

/// The longest wait for threads to stop or to go back to sleep: in total, and for each thread. One that takes longer
/// has work of its own to do.
const SETTLE_TIME: Duration = Duration::from_millis(1);
const SETTLE_TIME_PER_THREAD: Duration = Duration::from_micros(100);

/// The processes of one program, while they are stopped. Parents stop first and continue last, so that none sees a
/// stopped child.
#[derive(Default)]
pub struct Suspension {
    /// The first processes, then their children, and so on. Empty while the program runs.
    generations: Vec<Vec<Process>>,
    /// The CPU time that stopping and continuing has cost the processes so far.
    pub cost: Duration,
}

struct Process {
    pid: i32,
    threads: Vec<i32>,
}

impl Suspension {
    /// Stops these processes and their descendants, unless they are stopped already.
    pub fn suspend(&mut self, roots: impl FnOnce() -> Vec<i32>) {
        if !self.generations.is_empty() {
            return;
        }
        let mut next = roots();
        while !next.is_empty() {
            let with_threads = |pid| Process { pid, threads: process::threads(pid).collect() };
            let generation: Vec<_> = next.into_iter().map(with_threads).collect();
            self.cost += signal_and_wait(&generation, Signal::STOP, |state| matches!(state, b'R' | b'S'));
            // A process that has stopped cannot fork, so its list of children is complete.
            next = threads(&generation).flat_map(|(pid, thread)| process::children_of_thread(pid, thread)).collect();
            self.generations.push(generation);
        }
    }

    /// The signal wakes every thread, and expired timers fire. This waits for that, so that it delays no request.
    pub fn resume(&mut self) {
        while let Some(generation) = self.generations.pop() {
            self.cost += signal_and_wait(&generation, Signal::CONT, |state| state == b'R');
        }
    }
}

fn threads(processes: &[Process]) -> impl Iterator<Item = (i32, i32)> {
    processes.iter().flat_map(|process| process.threads.iter().map(|&thread| (process.pid, thread)))
}

/// Returns the CPU time that the processes took meanwhile, as far as the signal can explain it.
fn signal_and_wait(processes: &[Process], signal: Signal, is_unsettled: impl Fn(u8) -> bool) -> Duration {
    let cpu_time = |process: &Process| cpu_clock::of_process(process.pid).ok();
    let before: Vec<_> = processes.iter().map(cpu_time).collect();
    // An error means that the process has just exited or belongs to another user.
    processes.iter().filter_map(|process| Pid::from_raw(process.pid)).for_each(|pid| _ = kill_process(pid, signal));
    let deadline = Instant::now() + SETTLE_TIME + SETTLE_TIME_PER_THREAD * threads(processes).count() as u32;
    for (pid, thread) in threads(processes) {
        while Instant::now() < deadline && state(pid, thread).is_some_and(&is_unsettled) {
            thread::yield_now();
        }
    }
    let cost = |(process, before): (&Process, Option<Duration>)| {
        Some(cpu_time(process)?.saturating_sub(before?).min(SETTLE_TIME_PER_THREAD * process.threads.len() as u32))
    };
    processes.iter().zip(before).filter_map(cost).sum()
}

/// The letter for a thread's state, as `ps` shows it.
fn state(pid: i32, thread: i32) -> Option<u8> {
    let mut start = [0; 64];
    let length = File::open(format!("/proc/{pid}/task/{thread}/stat")).ok()?.read(&mut start).ok()?;
    start[..length].iter().rposition(|&byte| byte == b')').and_then(|name_end| start.get(name_end + 2).copied())
}
