//! The sampling profiler. It runs from before the load, and keeps the samples of the measured interval.
//!
//! A thread reads the kernel's buffers and unwinds each sample at once, so no stack is kept. Addresses get their names
//! afterwards.

mod processes;
mod rings;
mod tally;
pub mod unwind;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use corewise_host::{Watch, process};
use corewise_model::cpus::CpuList;
use corewise_model::profile::{Profile, ProfileDoubt};
use corewise_model::units::{Share, Span};
use corewise_sys::affinity;
use rustix::time::{ClockId, clock_gettime};

use self::processes::Processes;
use self::rings::{Event, Rings};
use self::tally::Tally;
use self::unwind::Walker;
use crate::profiler::{Seen, access};

/// The smallest buffer holds 300 ms of samples.
const READ_EVERY: Duration = Duration::from_millis(50);

pub struct Sampling {
    interval: Arc<Interval>,
    /// A message asks the reader for its profile. Without one, it ends when this is dropped.
    conclude: mpsc::Sender<()>,
    reader: JoinHandle<Option<Seen<Profile>>>,
}

/// In nanoseconds on the clock of the records. An end that has not come yet is the greatest number.
struct Interval {
    from: AtomicU64,
    until: AtomicU64,
}

impl Sampling {
    pub fn new(tiers: &[Watch]) -> Result<Self, String> {
        if !unwind::SUPPORTED {
            return Err("stacks can be unwound on x86-64 and aarch64 only".to_owned());
        }
        let threads = access::threads(tiers)?.concat();
        let cpus = process::cpus(&tiers.iter().flat_map(Watch::pids).collect::<Vec<_>>());
        let rings = Rings::open(&threads, &cpus).map_err(|error| access::refusal(&error, 2))?;
        let interval = Arc::new(Interval { from: u64::MAX.into(), until: u64::MAX.into() });
        let mut reader = Reader {
            rings,
            processes: Processes::new(tiers),
            walker: Walker::default(),
            tally: Tally::new(tiers),
            interval: interval.clone(),
            taken: 0,
            lost: 0,
        };
        let (conclude, asked) = mpsc::channel();
        let read = move || {
            keep_off(&cpus);
            loop {
                match asked.recv_timeout(READ_EVERY) {
                    Err(RecvTimeoutError::Timeout) => reader.read(),
                    asked => return asked.ok().map(|()| reader.conclude()),
                }
            }
        };
        let reader = thread::Builder::new().name("profiler".into()).spawn(read).map_err(|error| error.to_string())?;
        Ok(Self { interval, conclude, reader })
    }

    pub fn start(&self) {
        self.interval.from.store(now(), Ordering::Relaxed);
    }

    pub fn stop(&self) {
        self.interval.until.store(now(), Ordering::Relaxed);
    }

    pub fn finish(self) -> Seen<Profile> {
        let seen = self.conclude.send(()).ok().and_then(|()| self.reader.join().ok().flatten());
        seen.unwrap_or_else(|| Err("the profiler itself failed".to_owned()))
    }
}

fn now() -> u64 {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default().as_nanos() as u64
}

/// Moves this thread off the server's CPUs. Where it has no other, the kernel refuses and it stays.
fn keep_off(server: &CpuList) {
    let others: Vec<_> = affinity::of_thread(0).into_iter().flatten().filter(|cpu| !server.contains(cpu)).collect();
    let _ = affinity::pin(&others);
}

struct Reader {
    rings: Rings,
    processes: Processes,
    walker: Walker,
    tally: Tally,
    interval: Arc<Interval>,
    /// Records of any kind since the interval began, as the kernel does not say which kind it lost.
    taken: u64,
    lost: u64,
}

impl Reader {
    fn bounds(&self) -> [u64; 2] {
        [&self.interval.from, &self.interval.until].map(|end| end.load(Ordering::Relaxed))
    }

    fn read(&mut self) {
        let events = self.rings.until(now());
        let [from, until] = self.bounds();
        for (time, event) in events {
            self.taken += u64::from(time >= from);
            match event {
                Event::Sample(sample) if (from..until).contains(&time) => {
                    if let Some(process) = self.processes.find(sample.pid) {
                        let (tier, places) = (process.tier, self.walker.walk(&sample, process));
                        self.tally.add(tier, places, self.processes.modules());
                    }
                }
                Event::Lost(records) if time >= from => self.lost += records,
                Event::Sample(_) | Event::Lost(_) => {}
                Event::Forked { parent, child } => self.processes.forked(parent, child),
                Event::Executed { pid } => self.processes.executed(pid),
                Event::Mapped { pid, region } => self.processes.mapped(pid, region),
            }
        }
        self.processes.catch_up();
    }

    fn conclude(mut self) -> Seen<Profile> {
        self.read();
        let [from, until] = self.bounds();
        let (unit, period, with_kernel) = (self.rings.unit, self.rings.period as f64, self.rings.with_kernel);
        drop(self.rings);
        let (frames, chains) = self.tally.finish(self.processes.modules());
        let duration = Span(Duration::from_nanos(until.min(now()).saturating_sub(from)));
        let profile = Profile { unit, period, duration, with_kernel, frames, chains };
        // Where all were lost, the doubt below says so.
        if profile.samples() == 0 && self.lost == 0 {
            return Err("it used too little CPU time for a single sample".to_owned());
        }
        let share = Share::of(self.lost as f64, (self.lost + self.taken) as f64);
        let lost = (self.lost > 0).then_some(ProfileDoubt::LostSamples { share });
        let doubts = [(!with_kernel).then(access::user_only), tally::missing_symbols(&profile), lost];
        Ok((profile, doubts.into_iter().flatten().collect()))
    }
}
