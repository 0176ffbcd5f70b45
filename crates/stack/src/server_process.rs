//! One process of a running stack, from its start to its stop.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use corewise_host::process;
use corewise_model::doubts::Doubt;
use corewise_model::failure::ServerFailure;

use crate::launch::Launch;
use crate::program::{POLL_INTERVAL, Program, ProgramExit};
use crate::readback;
use crate::suspension::Suspension;

/// A master listens before it forks, so each child gets this long to appear.
const FORK_TIMEOUT: Duration = Duration::from_secs(2);
/// A readiness attempt with less time than this may fail only for lack of time.
const MIN_ATTEMPT_TIME: Duration = Duration::from_secs(1);
/// How long a stop command may run. `docker stop` waits 10 s before it kills.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

pub struct ServerProcess {
    pub launch: Launch,
    pub program: Program,
    pub suspension: Suspension,
    /// Its child processes, if their number is fixed.
    pool: Vec<i32>,
}

impl ServerProcess {
    pub fn start(launch: Launch) -> Result<Self, ServerFailure> {
        Ok(Self {
            program: Program::start(&launch.run, &launch.place)?,
            launch,
            suspension: Suspension::default(),
            pool: Vec::new(),
        })
    }

    /// Waits until it is ready and has all its children.
    pub fn await_start(&mut self, cancelled: &AtomicBool) -> Result<(), ServerFailure> {
        self.await_ready(cancelled)?;
        let (expected, mut forked) = (self.launch.children.unwrap_or(0), Instant::now());
        while self.pool.len() < expected && forked.elapsed() < FORK_TIMEOUT && !cancelled.load(Ordering::Relaxed) {
            thread::sleep(POLL_INTERVAL / 4);
            let children = self.children();
            if children.len() > self.pool.len() {
                forked = Instant::now();
            }
            self.pool = children;
        }
        Ok(())
    }

    fn await_ready(&mut self, cancelled: &AtomicBool) -> Result<(), ServerFailure> {
        let (check, began) = (&self.launch.ready, Instant::now());
        let in_time = || began.elapsed() < check.timeout && !cancelled.load(Ordering::Relaxed);
        let mut last_error = String::new();
        loop {
            let mut exit = || self.program.exit().filter(|exit| !may_exit(&self.launch, exit));
            let asked = began.elapsed();
            match check.attempt(|| in_time() && exit().is_none()) {
                Ok(()) => return Ok(()),
                // Keep the previous error if the deadline cut this attempt short.
                Err(_)
                    if !last_error.is_empty()
                        && check.timeout.saturating_sub(asked) < MIN_ATTEMPT_TIME
                        && !in_time() => {}
                Err(found) => last_error = found,
            }
            let what = match exit() {
                Some(ProgramExit::Clean) => {
                    "exited before it was ready; if it leaves the server to something else, as \
                                       docker run -d does, keep it in the foreground or give a --stop-command"
                        .to_owned()
                }
                Some(exit) => format!("{exit} before it was ready"),
                None if cancelled.load(Ordering::Relaxed) => "was stopped before it was ready".to_owned(),
                None if !in_time() => format!("was not ready after {} s: {last_error}", check.timeout.as_secs()),
                None => {
                    // Back off, so that a slow starter's log is not flooded with readiness requests.
                    thread::sleep((began.elapsed() / 10).clamp(POLL_INTERVAL / 4, POLL_INTERVAL * 20));
                    continue;
                }
            };
            return Err(self.program.failure(&what));
        }
    }

    fn children(&self) -> Vec<i32> {
        process::children(self.program.supervisor()).into_iter().flat_map(process::children).collect()
    }

    /// A doubt for each setting that does not read back as it was set.
    pub fn read_back(&self) -> impl Iterator<Item = Doubt> {
        let (subject, place, pids) = (self.launch.subject(), &self.launch.place, self.program.pids());
        let cpus = process::cpus(&pids);
        // If workers are pinned, other copies of the tier may hold the rest of its CPUs.
        let is_fine = cpus.is_empty() || (!place.slots.is_empty() && cpus.without(&place.cpus).is_empty());
        let affinity = readback::compare(&format!("{subject} CPU list"), &place.cpus, &cpus).filter(|_| !is_fine);
        let memory = readback::memory_policy(&format!("{subject} memory policy"), &place.nodes, &pids);
        let count = |expected| readback::compare(&format!("{subject} worker count"), &expected, &self.pool.len());
        let backlog = self.launch.backlog.and_then(readback::backlog);
        [affinity, memory, self.launch.children.and_then(count), backlog].into_iter().flatten()
    }

    pub fn crashed(&mut self, owns_listener: bool) -> Option<ServerFailure> {
        if let Some(exit) = self.program.exit().filter(|exit| owns_listener || !may_exit(&self.launch, exit)) {
            return Some(self.program.failure(&exit.to_string()));
        }
        // A master replaces a worker that dies, which would otherwise show only as a few broken connections.
        let children = (!self.pool.is_empty()).then(|| self.children())?;
        let lost = self.pool.iter().find(|worker| !children.contains(worker))?;
        Some(self.program.failure(&format!("lost its worker process {lost}")))
    }
}

/// A program with a stop command may hand the server to something else, such as a container runtime, and exit.
fn may_exit(launch: &Launch, exit: &ProgramExit) -> bool {
    launch.stop.is_some() && matches!(exit, ProgramExit::Clean)
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        if let Some(stop) = &self.launch.stop {
            // Signals follow, whether or not the stop command succeeds.
            let _ = Program::run(stop, &self.launch.place, STOP_TIMEOUT, &AtomicBool::new(false));
        }
    }
}
