//! Finds what a request's path names under the document root, through a cache if there is one.

mod cache;
mod document;
mod open;
mod php_source;
mod watches;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

pub use cache::Cache;
use document::Document;

use crate::board::{Count, Rows};
use crate::log::LogFile;

/// The folder that is served, and the access log, which is not even if it lies there.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub root: &'a Path,
    pub log: Option<&'a LogFile>,
}

pub enum Found {
    Document(Document),
    /// A PHP file, by its real path. It may be run and is never sent.
    Script(PathBuf),
    Folder,
}

/// The cache that a thread uses.
pub enum Files<'a> {
    Uncached,
    Own(Box<Cache>),
    Shared(&'a Mutex<Cache>),
}

impl Files<'_> {
    fn with<T>(&mut self, act: impl FnOnce(&mut Cache) -> T) -> Option<T> {
        match self {
            Self::Uncached => None,
            Self::Own(cache) => Some(act(cache)),
            Self::Shared(cache) => Some(act(&mut cache.lock().unwrap_or_else(PoisonError::into_inner))),
        }
    }
}

pub struct Finder<'a> {
    site: Site<'a>,
    files: Files<'a>,
    row: Rows<'a>,
    now: Instant,
    /// Whether changes have been looked for since the requests at hand were received.
    caught_up: bool,
}

impl<'a> Finder<'a> {
    pub fn new(site: Site<'a>, files: Files<'a>, row: Rows<'a>) -> Self {
        Self { site, files, row, now: Instant::now(), caught_up: false }
    }

    pub fn wake(&mut self, now: Instant) {
        (self.now, self.caught_up) = (now, false);
    }

    pub fn tidy(&mut self) {
        self.files.with(Cache::catch_up);
    }

    /// `path` is normalised and does not end in a slash. An error is the status of the refusal.
    pub fn find(&mut self, path: &[u8]) -> Result<Arc<Found>, u16> {
        let (site, now, caught_up) = (self.site, self.now, std::mem::replace(&mut self.caught_up, true));
        let cached = self.files.with(|cache| {
            if !caught_up {
                cache.catch_up();
            }
            cache.get(path, now)
        });
        if let Some(found) = cached.flatten() {
            self.row.add(Count::CacheHits, 1);
            return Ok(found);
        }
        self.row.add(Count::CacheMisses, 1);
        let found = open::open(site, path)?;
        Ok(self.files.with(|cache| cache.admit(site, path, &found, now)).flatten().unwrap_or_else(|| Arc::new(found)))
    }
}
