//! A bounded cache of path lookups: the access check, the metadata, and the open file or its content.
//!
//! Only watched paths are cached. A full cache admits a path only in place of an expired entry, and otherwise serves it
//! uncached, because watching a path costs several times more than opening it. Popular paths are the likeliest to be
//! requested first when an entry expires.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::document::{FileContent, StaticFile};
use super::open::{self, DocumentRoot, Resource};
use super::watches::{Dependency, Watches};
use crate::shared::ServerState;

/// Limits staleness from changes that inotify cannot see: writes through mmap, mounts, and other clients of a network
/// file system.
const TIME_TO_LIVE: Duration = Duration::from_secs(60);
/// How long admissions pause after a watch fails, which usually means that the user has run out of watches.
const WATCH_BACKOFF: Duration = Duration::from_secs(1);

/// An amount of each resource that limits the cache.
#[derive(Clone, Copy)]
struct CacheSpace {
    entries: usize,
    bytes: usize,
    descriptors: usize,
}

impl CacheSpace {
    fn taken_by(resource: &Resource) -> Self {
        let (bytes, descriptors) = match resource {
            Resource::StaticFile(StaticFile { source: FileContent::Memory(content), .. }) => (content.len(), 0),
            Resource::StaticFile(_) => (0, 1),
            Resource::Script(_) | Resource::Folder => (0, 0),
        };
        Self { entries: 1, bytes, descriptors }
    }

    fn without(self, part: Self) -> Option<Self> {
        Some(Self {
            entries: self.entries.checked_sub(part.entries)?,
            bytes: self.bytes.checked_sub(part.bytes)?,
            descriptors: self.descriptors.checked_sub(part.descriptors)?,
        })
    }

    fn with(self, part: Self) -> Self {
        Self {
            entries: self.entries + part.entries,
            bytes: self.bytes + part.bytes,
            descriptors: self.descriptors + part.descriptors,
        }
    }
}

struct CacheEntry {
    resource: Arc<Resource>,
    dependencies: Vec<Dependency>,
    expires: Instant,
}

pub struct FileCache {
    entries: IndexMap<Box<[u8]>, CacheEntry>,
    watches: Watches,
    free: CacheSpace,
    /// The clock hand: the next candidate for eviction.
    clock_hand: usize,
    paused_until: Option<Instant>,
}

impl FileCache {
    /// One of a server's `caches`. None if caching is off, or if the user has no inotify instance left.
    pub fn new(shared: &ServerState, caches: usize) -> Option<Self> {
        // All caches together leave three quarters of the descriptors to clients.
        let descriptors = usize::try_from(shared.max_descriptors / 4).unwrap_or(usize::MAX) / caches;
        shared.config.cache.then(|| Self::with_space(CacheSpace { entries: 8192, bytes: 32 << 20, descriptors }))?
    }

    fn with_space(free: CacheSpace) -> Option<Self> {
        Some(Self { entries: IndexMap::new(), watches: Watches::new().ok()?, free, clock_hand: 0, paused_until: None })
    }

    /// Evicts the entries whose files have changed.
    pub fn evict_changed(&mut self) {
        let changes = self.watches.changes();
        if changes.as_ref().is_some_and(BTreeSet::is_empty) {
            return;
        }
        for index in (0..self.entries.len()).rev() {
            let dependencies = &self.entries[index].dependencies;
            if changes.as_ref().is_none_or(|changed| dependencies.iter().any(|one| changed.contains(one))) {
                self.evict(index);
            }
        }
    }

    pub fn get(&mut self, path: &[u8], now: Instant) -> Option<Arc<Resource>> {
        let (index, _, entry) = self.entries.get_full(path)?;
        if now < entry.expires {
            return Some(Arc::clone(&entry.resource));
        }
        self.evict(index);
        None
    }

    /// Caches `path` if there is room for an entry like `sample`. That was opened before the path was watched and may
    /// already be stale, so the path is opened again.
    pub fn admit(&mut self, site: DocumentRoot, path: &[u8], sample: &Resource, now: Instant) -> Option<Arc<Resource>> {
        if matches!(sample, Resource::Folder)
            || self.paused_until.is_some_and(|end| now < end)
            || self.entries.contains_key(path)
        {
            return None;
        }
        self.make_room(CacheSpace::taken_by(sample), now)?;
        let Ok(dependencies) = self.watches.watch(&site.root.join(open::relative(path))) else {
            self.paused_until = Some(now + WATCH_BACKOFF);
            return None;
        };
        let fitting = open::open(site, path)
            .ok()
            .and_then(|resource| Some((self.free.without(CacheSpace::taken_by(&resource))?, Arc::new(resource))));
        let Some((free, resource)) = fitting else {
            self.watches.release(&dependencies);
            return None;
        };
        self.free = free;
        self.entries.insert(
            path.into(),
            CacheEntry { resource: Arc::clone(&resource), dependencies, expires: now + TIME_TO_LIVE },
        );
        Some(resource)
    }

    fn make_room(&mut self, needed: CacheSpace, now: Instant) -> Option<()> {
        while self.free.without(needed).is_none() {
            self.clock_hand = (self.clock_hand + 1).checked_rem(self.entries.len())?;
            (self.entries[self.clock_hand].expires <= now).then(|| self.evict(self.clock_hand))?;
        }
        Some(())
    }

    fn evict(&mut self, index: usize) {
        if let Some((_, entry)) = self.entries.swap_remove_index(index) {
            self.free = self.free.with(CacheSpace::taken_by(&entry.resource));
            self.watches.release(&entry.dependencies);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File, Permissions};
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn site(root: &tempfile::TempDir) -> DocumentRoot<'_> {
        DocumentRoot { root: root.path(), log: None }
    }

    #[test]
    fn a_full_cache_admits_only_in_place_of_what_has_expired() {
        let (root, start) = (tempfile::tempdir().unwrap(), Instant::now());
        let mut cache = FileCache::with_space(CacheSpace { entries: 3, bytes: 1000, descriptors: 1 }).unwrap();
        let mut admits = |name: &str, bytes: usize, now| {
            fs::write(root.path().join(name), vec![0; bytes]).unwrap();
            let path = format!("/{name}").into_bytes();
            cache.admit(site(&root), &path, &open::open(site(&root), &path).unwrap(), now);
            cache.get(&path, now).is_some()
        };
        assert!(admits("small", 600, start) && !admits("past-the-bytes", 600, start));
        assert!(admits("large", 20_000, start) && !admits("past-the-descriptors", 20_000, start));
        assert!(admits("third", 1, start) && !admits("past-the-entries", 1, start));
        assert!(admits("later", 1000, start + TIME_TO_LIVE));
        assert!(cache.get(b"/later", start + TIME_TO_LIVE * 2).is_none());
    }

    #[test]
    fn a_change_that_is_lost_in_an_overflow_still_empties_the_cache() {
        let (root, now) = (tempfile::tempdir().unwrap(), Instant::now());
        let [page, others @ ..] = ["page", "a", "b"].map(|name| File::create(root.path().join(name)).unwrap());
        let mut cache = FileCache::with_space(CacheSpace { entries: 3, bytes: 1000, descriptors: 1 }).unwrap();
        cache.admit(site(&root), b"/page", &open::open(site(&root), b"/page").unwrap(), now).unwrap();
        // Two files take turns, since the kernel merges an event with an equal one before it.
        let flood = |events| {
            others
                .iter()
                .cycle()
                .take(events)
                .for_each(|file| file.set_permissions(Permissions::from_mode(0o600)).unwrap())
        };
        flood(10);
        cache.evict_changed();
        assert!(cache.get(b"/page", now).is_some());
        flood(fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap());
        page.set_len(1).unwrap();
        cache.evict_changed();
        assert!(cache.get(b"/page", now).is_none());
    }
}
