//! The source for independent requests, drawn by weight from a fixed set whose bytes are built once.

use std::time::Duration;

use corewise_model::measurement::Fault;
use corewise_model::refuse;
use corewise_model::text::BadInput;
use corewise_model::trial::Load;
use rand::RngExt;
use rand_distr::weighted::WeightedAliasIndex;
use rand_pcg::Pcg64Mcg;
use serde::{Deserialize, Serialize};

use crate::Workload;
use crate::request::{Path, Request};
use crate::schedule::{Part, Schedule};
use crate::source::{Aftermath, Ending, Order, Source};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub class: String,
    pub path: Path,
    pub weight: f64,
}

impl Entry {
    /// The only request of a workload.
    pub fn only(path: Path) -> Self {
        Self { class: "all".to_owned(), path, weight: 1.0 }
    }
}

pub struct Mix {
    requests: Vec<(usize, Request)>,
    expect_status: Vec<u16>,
    choice: Choice,
    schedule: Schedule,
    random: Pcg64Mcg,
}

enum Choice {
    ByWeight(WeightedAliasIndex<f64>),
    /// The first request of the next class.
    ClassByClass(usize),
}

impl Mix {
    pub fn new(workload: &Workload, authority: &str, load: Load, part: Part, seed: u64) -> Result<Self, BadInput> {
        let classes = workload.classes();
        let request = |entry: &Entry| {
            let class = classes.iter().position(|class| class.name == entry.class).unwrap_or_default();
            (class, workload.template.request(authority, &entry.path))
        };
        let choice = match (load, WeightedAliasIndex::new(workload.entries.iter().map(|entry| entry.weight).collect()))
        {
            (_, Err(cause)) => return refuse!("the workload's weights are unusable: {cause}"),
            (Load::OneOfEach, _) => Choice::ClassByClass(0),
            (_, Ok(weights)) => Choice::ByWeight(weights),
        };
        let mut random = part.random(seed);
        let schedule = Schedule::new(load, workload.arrivals, classes.len(), part, &mut random);
        Ok(Self {
            requests: workload.entries.iter().map(request).collect(),
            expect_status: workload.expect_status.clone(),
            choice,
            schedule,
            random,
        })
    }
}

impl Source for Mix {
    #[inline]
    fn due(&self, end: Duration) -> Option<Duration> {
        self.schedule.due().filter(|&due| due < end)
    }

    #[inline]
    fn take(&mut self, now: Duration, _: Duration) -> Option<Order> {
        let due = self.schedule.take(now, &mut self.random)?;
        let ticket = match &mut self.choice {
            Choice::ByWeight(weights) => self.random.sample(&*weights),
            Choice::ClassByClass(next) => {
                *next += 1;
                self.requests.iter().position(|(class, _)| class + 1 == *next)?
            }
        };
        Some(Order { due, class: self.requests[ticket].0, pace_class: None, client: 0, ticket })
    }

    #[inline]
    fn request(&self, order: &Order) -> &Request {
        &self.requests[order.ticket].1
    }

    fn reads_headers(&self) -> bool {
        false
    }

    #[inline]
    fn header(&mut self, _: &Order, _: &str, _: &[u8]) {}

    #[inline]
    fn content(&mut self, _: &Order, _: &[u8]) {}

    #[inline]
    fn check(&mut self, _: &Order, status: u16) -> Result<(), Fault> {
        (matches!(status, 200..300 | 304) || self.expect_status.contains(&status)).then_some(()).ok_or(Fault::Status)
    }

    #[inline]
    fn ended(&mut self, _: &Order, now: Duration, _: Ending) -> Aftermath {
        self.schedule.request_ended(now);
        Aftermath::default()
    }
}
