//! One process of a running stack, from its start to its stop.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use corewise_host::process;
use corewise_model::doubt::Caveat;
use corewise_model::trial::Mishap;

use crate::launch::Launch;
use crate::program::{Ending, GLANCE, Program};
use crate::readback;

/// A master listens before it forks, so each of its children gets this long to appear.
const FORK_PATIENCE: Duration = Duration::from_secs(2);
/// A readiness check with less time left than this cannot blame the server for its silence.
const FAIR_CHANCE: Duration = Duration::from_secs(1);
/// `docker stop` waits 10 s before it kills.
const STOP_PATIENCE: Duration = Duration::from_secs(15);

pub struct Member {
    pub launch: Launch,
    pub program: Program,
    /// Its children, where their number is fixed.
    pool: Vec<i32>,
}

impl Member {
    pub fn start(launch: Launch) -> Result<Self, Mishap> {
        Ok(Self { program: Program::start(&launch.run, &launch.place)?, launch, pool: Vec::new() })
    }

    /// Waits until it is ready and has all its children.
    pub fn await_start(&mut self, cancelled: &AtomicBool) -> Result<(), Mishap> {
        self.await_ready(cancelled)?;
        let (wanted, mut forked) = (self.launch.children.unwrap_or(0), Instant::now());
        while self.pool.len() < wanted && forked.elapsed() < FORK_PATIENCE && !cancelled.load(Ordering::Relaxed) {
            thread::sleep(GLANCE / 4);
            let children = self.children();
            if children.len() > self.pool.len() {
                forked = Instant::now();
            }
            self.pool = children;
        }
        Ok(())
    }

    fn await_ready(&mut self, cancelled: &AtomicBool) -> Result<(), Mishap> {
        let (check, began) = (&self.launch.ready, Instant::now());
        let in_time = || began.elapsed() < check.patience && !cancelled.load(Ordering::Relaxed);
        let mut amiss = String::new();
        loop {
            let mut ending = || self.program.ending().filter(|ending| !may_leave(&self.launch, ending));
            let asked = began.elapsed();
            match check.attempt(|| in_time() && ending().is_none()) {
                Ok(()) => return Ok(()),
                // An attempt that the deadline cut short at once says less than the one before it.
                Err(_) if !amiss.is_empty() && check.patience.saturating_sub(asked) < FAIR_CHANCE && !in_time() => {}
                Err(found) => amiss = found,
            }
            let what = match ending() {
                Some(Ending::Left) => "exited before it was ready; if it leaves the server to something else, as \
                                       docker run -d does, keep it in the foreground or give a --stop-command"
                    .to_owned(),
                Some(ending) => format!("{ending} before it was ready"),
                None if cancelled.load(Ordering::Relaxed) => "was stopped before it was ready".to_owned(),
                None if !in_time() => format!("was not ready after {} s: {amiss}", check.patience.as_secs()),
                None => {
                    // A slow starter is asked less often, so that its log is not all our requests.
                    thread::sleep((began.elapsed() / 10).clamp(GLANCE / 4, GLANCE * 20));
                    continue;
                }
            };
            return Err(self.program.mishap(&what));
        }
    }

    fn children(&self) -> Vec<i32> {
        process::children(self.program.keeper()).into_iter().flat_map(process::children).collect()
    }

    pub fn read_back(&self) -> impl Iterator<Item = Caveat> {
        let (subject, place, pids) = (self.launch.subject(), &self.launch.place, self.program.pids());
        let cpus = process::cpus(&pids);
        // Where workers are pinned, the other copies of the tier may have the rest of its CPUs.
        let is_fine = cpus.is_empty() || (!place.seats.is_empty() && cpus.without(&place.cpus).is_empty());
        let affinity = readback::compare(&format!("{subject} CPU list"), &place.cpus, &cpus).filter(|_| !is_fine);
        let memory = readback::memory_policy(&format!("{subject} memory policy"), &place.nodes, &pids);
        let count = |wanted| readback::compare(&format!("{subject} worker count"), &wanted, &self.pool.len());
        let backlog = self.launch.backlog.and_then(readback::backlog);
        [affinity, memory, self.launch.children.and_then(count), backlog].into_iter().flatten()
    }

    pub fn crashed(&mut self, owns_listener: bool) -> Option<Mishap> {
        if let Some(ending) = self.program.ending().filter(|ending| owns_listener || !may_leave(&self.launch, ending)) {
            return Some(self.program.mishap(&ending.to_string()));
        }
        // A master replaces a worker that dies, which would otherwise show only as a few broken connections.
        let children = (!self.pool.is_empty()).then(|| self.children())?;
        let lost = self.pool.iter().find(|worker| !children.contains(worker))?;
        Some(self.program.mishap(&format!("lost its worker process {lost}")))
    }
}

/// A program with a stop command may leave the server to something else and exit.
fn may_leave(launch: &Launch, ending: &Ending) -> bool {
    launch.stop.is_some() && matches!(ending, Ending::Left)
}

impl Drop for Member {
    fn drop(&mut self) {
        if let Some(stop) = &self.launch.stop {
            // Whatever comes of it, the signals follow.
            let _ = Program::run(stop, &self.launch.place, STOP_PATIENCE, &AtomicBool::new(false));
        }
    }
}
