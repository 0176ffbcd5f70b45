//! Exact counts of a few events at a time, for the kernel, each tier, and the memory system.

mod events;
mod meters;
mod pmu;
#[cfg(test)]
mod tests;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use corewise_host::Watch;
use corewise_model::counters::Counters;
use corewise_model::counters::event::*;
use corewise_model::cpus::CpuList;
use corewise_model::measurement::Reading;
use corewise_model::refuse;
use corewise_model::text::BadInput;
use corewise_model::units::Span;

use self::events::*;
pub use self::events::{Catalogue, Source, cpu_fact, cpuinfo};
use self::meters::{Meters, countable};
use crate::profiler::{Seen, access};

const READ_EVERY: Duration = Duration::from_secs(1);
/// Each takes a counter for the kernel and one for the tier, and a core may have no more than four.
const EVENTS_PER_PASS: usize = 2;
const MOST_EXTRA: usize = 32;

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

/// The events of each trial that counts, with a user's `extra` ones, which it checks. Events that this host cannot count
/// cost no trial: they go with the first, which records why.
pub fn passes(extra: &[String]) -> Result<Vec<Vec<String>>, BadInput> {
    let catalogue = Catalogue::of_this_host();
    if extra.len() > MOST_EXTRA {
        return refuse!("{} events are too many; each two take a trial, and {MOST_EXTRA} is the most", extra.len());
    }
    extra.iter().try_for_each(|event| catalogue.source(event.trim(), &CpuList::default()).map(drop))?;
    Ok(arrange(extra, |event| matches!(countable(&catalogue, event, &CpuList::default()), Ok(Source::Threads(_)))))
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

pub struct Counting {
    /// Each message marks an end of the interval, and is answered once the counters have been read.
    ends: mpsc::Sender<()>,
    answers: mpsc::Receiver<()>,
    reader: JoinHandle<(Vec<Span>, Meters)>,
}

impl Counting {
    pub fn new(events: &[String], tiers: &[Watch]) -> Result<Self, String> {
        Self::reading(Meters::open(&Catalogue::of_this_host(), events, tiers)?)
    }

    fn reading(mut meters: Meters) -> Result<Self, String> {
        let ((ends, heard), (answer, answers)) = (mpsc::channel(), mpsc::channel());
        let read = move || {
            let (mut times, mut end, mut ends) = (Vec::new(), heard.recv().map_err(RecvTimeoutError::from), 0);
            let began = Instant::now();
            while end != Err(RecvTimeoutError::Disconnected) {
                times.push(Span(began.elapsed()));
                meters.read();
                ends += usize::from(end.is_ok() && answer.send(()).is_ok());
                if ends == 2 {
                    break;
                }
                end = heard.recv_timeout(READ_EVERY);
            }
            (times, meters)
        };
        let reader = thread::Builder::new().name("counters".into()).spawn(read).map_err(|error| error.to_string())?;
        Ok(Self { ends, answers, reader })
    }

    /// At the start of the measured interval, and again at its end.
    pub fn mark(&self) {
        // A reader that has failed is noticed at the finish.
        let _ = self.ends.send(()).map(|()| self.answers.recv());
    }

    pub fn finish(self) -> Seen<Counters> {
        drop(self.ends);
        let (times, meters) = self.reader.join().map_err(|_| "their reader failed")?;
        let doubts = Vec::from_iter((!meters.with_kernel).then(access::user_only));
        let series = meters.into_series();
        let reasons = series.iter().map(|series| match &series.counts {
            Reading::Unavailable(reason) => Some(reason.clone()),
            Reading::Value(_) => None,
        });
        match reasons.collect::<Option<Vec<_>>>() {
            Some(reasons) => Err(reasons.into_iter().next().unwrap_or_else(|| "no event was asked for".to_owned())),
            None => Ok((Counters { times, series }, doubts)),
        }
    }
}
