//! Finds what a request's path names under the document root, through a cache if there is one.

mod cache;
mod document;
mod open;
mod php_source;
mod watches;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

pub use cache::FileCache;
pub use open::{DocumentRoot, Resource};

use crate::metrics::{CounterRows, MetricId};
use crate::shared::ServerState;

/// The cache that a thread uses.
pub enum CacheHandle<'a> {
    Uncached,
    Own(Box<FileCache>),
    Shared(&'a Mutex<FileCache>),
}

impl CacheHandle<'_> {
    /// A cache for one thread alone, out of the server's `caches`.
    pub fn own(shared: &ServerState, caches: usize) -> Self {
        FileCache::new(shared, caches).map_or(Self::Uncached, |cache| Self::Own(Box::new(cache)))
    }

    fn with<T>(&mut self, act: impl FnOnce(&mut FileCache) -> T) -> Option<T> {
        match self {
            Self::Uncached => None,
            Self::Own(cache) => Some(act(cache)),
            Self::Shared(cache) => Some(act(&mut cache.lock().unwrap_or_else(PoisonError::into_inner))),
        }
    }
}

pub struct FileFinder<'a> {
    site: DocumentRoot<'a>,
    cache: CacheHandle<'a>,
    row: CounterRows<'a>,
    now: Instant,
    /// Whether the cache has checked for changes since the current batch of requests was received.
    is_fresh: bool,
}

impl<'a> FileFinder<'a> {
    pub fn new(shared: &'a ServerState<'a>, cache: CacheHandle<'a>, row: CounterRows<'a>) -> Self {
        let site = DocumentRoot { root: &shared.config.root, log: shared.access_log };
        Self { site, cache, row, now: Instant::now(), is_fresh: false }
    }

    pub fn wake(&mut self, now: Instant) {
        (self.now, self.is_fresh) = (now, false);
    }

    pub fn release_stale_files(&mut self) {
        self.cache.with(FileCache::evict_changed);
    }

    /// `path` must be normalised and not end in a slash. An error is the status to respond with.
    pub fn find(&mut self, path: &[u8]) -> Result<Arc<Resource>, u16> {
        let (site, now, is_fresh) = (self.site, self.now, std::mem::replace(&mut self.is_fresh, true));
        let cached = self.cache.with(|cache| {
            if !is_fresh {
                cache.evict_changed();
            }
            cache.get(path, now)
        });
        if let Some(found) = cached.flatten() {
            self.row.add(MetricId::CacheHits, 1);
            return Ok(found);
        }
        self.row.add(MetricId::CacheMisses, 1);
        let found = open::open(site, path)?;
        Ok(self.cache.with(|cache| cache.admit(site, path, &found, now)).flatten().unwrap_or_else(|| Arc::new(found)))
    }
}
