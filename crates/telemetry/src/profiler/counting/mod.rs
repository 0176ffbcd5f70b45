//! Exact counts of a few events at a time, for the kernel, each tier, and the memory system.

mod events;
mod groups;
mod pmu;
#[cfg(test)]
mod tests;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use corewise_host::TierProcesses;
use corewise_model::counters::CounterReadings;
use corewise_model::counters::event::*;
use corewise_model::cpus::CpuList;
use corewise_model::reading::Reading;
use corewise_model::refuse;
use corewise_model::text::BadInput;
use corewise_model::units::Span;

use self::events::*;
pub use self::events::{Catalogue, EventSource, cpuinfo, cpuinfo_field};
use self::groups::{CounterGroups, countable};
use crate::profiler::access::{self, InstrumentResult};

const READ_INTERVAL: Duration = Duration::from_secs(1);
/// Each event takes one counter for kernel mode and one for user mode, and a core may have only four.
const EVENTS_PER_PASS: usize = 2;
const MAX_EXTRA_EVENTS: usize = 32;

/// The two sides of a ratio are counted in the same pass.
const PAIRS: [[&str; EVENTS_PER_PASS]; 5] = [
    [CYCLES, INSTRUCTIONS],
    [CACHE_REFERENCES, CACHE_MISSES],
    [LOCAL_LOADS, REMOTE_LOADS],
    [TLB_LOADS, TLB_MISSES],
    [BRANCHES, BRANCH_MISSES],
];
const SINGLES: [&str; 11] = [
    MEMORY_STALLS,
    BRANCH_STALLS,
    REORDER_STALLS,
    SCHEDULER_STALLS,
    LOAD_STALLS,
    STORE_STALLS,
    FRONT_END_STALLS,
    BACK_END_STALLS,
    MEMORY_READ,
    MEMORY_WRITTEN,
    INTERCONNECT,
];

/// Divides the standard events and the user's validated `extra` ones into passes of one trial each. Events that this
/// host cannot count cost no trial: they join the first pass, which records why.
pub fn passes(extra: &[String]) -> Result<Vec<Vec<String>>, BadInput> {
    let catalogue = Catalogue::of_this_host();
    if extra.len() > MAX_EXTRA_EVENTS {
        let count = extra.len();
        return refuse!("{count} events are too many; each pair takes a trial, and the limit is {MAX_EXTRA_EVENTS}");
    }
    extra.iter().try_for_each(|event| catalogue.source(event.trim(), &CpuList::default()).map(drop))?;
    Ok(arrange(extra, |event| matches!(countable(&catalogue, event, &CpuList::default()), Ok(EventSource::Threads(_)))))
}

fn arrange(extra: &[String], takes_counter: impl Fn(&str) -> bool) -> Vec<Vec<String>> {
    // Without cycles there are no counters, and one event is enough to say so.
    let (pairs, mut singles) =
        if takes_counter(CYCLES) { (&PAIRS[..], SINGLES.to_vec()) } else { (&[][..], vec![CYCLES]) };
    for event in extra.iter().map(|event| event.trim()) {
        if !pairs.as_flattened().contains(&event) && !singles.contains(&event) {
            singles.push(event);
        }
    }
    let counted = |events: &[&str]| {
        Vec::from_iter(events.iter().filter(|event| takes_counter(event)).map(|&event| event.to_owned()))
    };
    let mut passes: Vec<_> = pairs.iter().map(|pair| counted(pair)).filter(|pass| !pass.is_empty()).collect();
    passes.extend(counted(&singles).chunks(EVENTS_PER_PASS).map(<[_]>::to_vec));
    passes.resize(passes.len().max(1), Vec::new());
    let rest = pairs.as_flattened().iter().chain(&singles).filter(|event| !takes_counter(event));
    passes[0].extend(rest.map(|&event| event.to_owned()));
    passes
}

pub struct EventCounter {
    /// Each message marks the start or the end of the interval, and is acknowledged once the counters have been read.
    ends: mpsc::Sender<()>,
    acks: mpsc::Receiver<()>,
    reader: JoinHandle<(Vec<Span>, CounterGroups)>,
}

impl EventCounter {
    pub fn new(events: &[String], tiers: &[TierProcesses]) -> Result<Self, String> {
        Self::reading(CounterGroups::open(&Catalogue::of_this_host(), events, tiers)?)
    }

    fn reading(mut groups: CounterGroups) -> Result<Self, String> {
        let ((ends, received), (ack, acks)) = (mpsc::channel(), mpsc::channel());
        let read = move || {
            let (mut times, mut end, mut ends) = (Vec::new(), received.recv().map_err(RecvTimeoutError::from), 0);
            let began = Instant::now();
            while end != Err(RecvTimeoutError::Disconnected) {
                times.push(Span(began.elapsed()));
                groups.read();
                ends += usize::from(end.is_ok() && ack.send(()).is_ok());
                if ends == 2 {
                    break;
                }
                end = received.recv_timeout(READ_INTERVAL);
            }
            (times, groups)
        };
        let reader = thread::Builder::new().name("counters".into()).spawn(read).map_err(|error| error.to_string())?;
        Ok(Self { ends, acks, reader })
    }

    /// Call it at the start of the measured interval, and again at its end.
    pub fn mark(&self) {
        // A reader that has failed is noticed at the finish.
        let _ = self.ends.send(()).map(|()| self.acks.recv());
    }

    pub fn finish(self) -> InstrumentResult<CounterReadings> {
        drop(self.ends);
        let (times, groups) = self.reader.join().map_err(|_| "their reader failed")?;
        let doubts = Vec::from_iter((!groups.with_kernel).then(access::user_only));
        let series = groups.into_series();
        let reasons = series.iter().map(|series| match &series.counts {
            Reading::Unavailable(reason) => Some(reason.clone()),
            Reading::Value(_) => None,
        });
        match reasons.collect::<Option<Vec<_>>>() {
            Some(reasons) => Err(reasons.into_iter().next().unwrap_or_else(|| "no event was asked for".to_owned())),
            None => Ok((CounterReadings { times, series }, doubts)),
        }
    }
}
