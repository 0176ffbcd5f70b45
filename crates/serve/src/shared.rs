//! What all the threads of one server have in common.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::board::{Board, Rows};
use crate::log::LogFile;
use crate::{Config, Stop};

/// How long the server counts as crowded after it last lacked room for a client.
const CROWDED_FOR: Duration = Duration::from_secs(1);

pub struct Shared<'a> {
    pub config: &'a Config,
    pub stop: &'a Stop,
    pub board: &'a Board,
    /// This process's part of the board.
    pub rows: Rows<'a>,
    pub access_log: Option<&'a LogFile>,
    pub most_descriptors: u64,
    pub crowding: Crowding,
}

/// Whether clients have lately found no free descriptor or thread, so that idle connections should make way.
pub struct Crowding {
    origin: Instant,
    until_millis: AtomicU64,
}

impl Crowding {
    pub fn new() -> Self {
        Self { origin: Instant::now(), until_millis: AtomicU64::new(0) }
    }

    pub fn note(&self, now: Instant) {
        self.until_millis.store(self.millis(now + CROWDED_FOR), Relaxed);
    }

    pub fn holds(&self, now: Instant) -> bool {
        self.millis(now) < self.until_millis.load(Relaxed)
    }

    fn millis(&self, time: Instant) -> u64 {
        time.duration_since(self.origin).as_millis() as u64
    }
}
