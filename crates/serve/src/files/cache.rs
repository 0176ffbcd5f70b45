//! A bounded cache of what paths lead to: the access check, the metadata, and the open file or its content.
//!
//! Only what is watched is kept. A full cache admits a path only in place of an expired one, and otherwise leaves it to
//! be served uncached: watching a path costs several times more than opening it, so turning entries over would lose.
//! Popular paths are the likeliest to ask first when a place comes free.

use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::document::{Document, Source};
use super::watches::{Changes, Dependency, Watches};
use super::{Found, Site, open};
use crate::shared::Shared;

/// Bounds what inotify cannot see: writes through mmap, mounts, and other machines on a network file system.
const LIFETIME: Duration = Duration::from_secs(60);
/// How long admissions rest after a watch was refused, which mostly means that the user's watches have run out.
const REST: Duration = Duration::from_secs(1);

/// An amount of each thing that the cache is bounded in.
#[derive(Clone, Copy)]
struct Room {
    entries: usize,
    bytes: usize,
    descriptors: usize,
}

impl Room {
    fn taken_by(found: &Found) -> Self {
        let (bytes, descriptors) = match found {
            Found::Document(Document { source: Source::Memory(content), .. }) => (content.len(), 0),
            Found::Document(_) => (0, 1),
            Found::Script(_) | Found::Folder => (0, 0),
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

struct Entry {
    found: Arc<Found>,
    dependencies: Vec<Dependency>,
    expires: Instant,
}

pub struct Cache {
    entries: IndexMap<Box<[u8]>, Entry>,
    watches: Watches,
    free: Room,
    /// The entry that is looked at next when room is needed.
    hand: usize,
    resting_until: Option<Instant>,
}

impl Cache {
    /// One of a server's `caches`. There is none if it is switched off, or if the user has no inotify instance left.
    pub fn new(shared: &Shared, caches: usize) -> Option<Self> {
        // All caches together leave three quarters of the descriptors to clients.
        let descriptors = usize::try_from(shared.most_descriptors / 4).unwrap_or(usize::MAX) / caches;
        shared.config.cache.then(|| Self::with_room(Room { entries: 8192, bytes: 32 << 20, descriptors }))?
    }

    fn with_room(free: Room) -> Option<Self> {
        Some(Self { entries: IndexMap::new(), watches: Watches::new().ok()?, free, hand: 0, resting_until: None })
    }

    /// Drops all that has changed.
    pub fn catch_up(&mut self) {
        let changes = self.watches.changes();
        if matches!(&changes, Changes::These(changed) if changed.is_empty()) {
            return;
        }
        for index in (0..self.entries.len()).rev() {
            match &changes {
                Changes::These(changed)
                    if !self.entries[index].dependencies.iter().any(|one| changed.contains(one)) => {}
                _ => self.evict(index),
            }
        }
    }

    pub fn get(&mut self, path: &[u8], now: Instant) -> Option<Arc<Found>> {
        let (index, _, entry) = self.entries.get_full(path)?;
        if now < entry.expires {
            return Some(Arc::clone(&entry.found));
        }
        self.evict(index);
        None
    }

    /// Keeps `path` if there is room for the likes of `sample`. That was opened before the path was watched and may be
    /// stale already, so the path is opened again.
    pub fn admit(&mut self, site: Site, path: &[u8], sample: &Found, now: Instant) -> Option<Arc<Found>> {
        if matches!(sample, Found::Folder)
            || self.resting_until.is_some_and(|end| now < end)
            || self.entries.contains_key(path)
        {
            return None;
        }
        self.make_room(Room::taken_by(sample), now)?;
        let Ok(dependencies) = self.watches.watch(&site.root.join(open::relative(path))) else {
            self.resting_until = Some(now + REST);
            return None;
        };
        let fitting = open::open(site, path)
            .ok()
            .and_then(|found| Some((self.free.without(Room::taken_by(&found))?, Arc::new(found))));
        let Some((free, found)) = fitting else {
            self.watches.release(&dependencies);
            return None;
        };
        self.free = free;
        self.entries.insert(path.into(), Entry { found: Arc::clone(&found), dependencies, expires: now + LIFETIME });
        Some(found)
    }

    fn make_room(&mut self, needed: Room, now: Instant) -> Option<()> {
        while self.free.without(needed).is_none() {
            self.hand = (self.hand + 1).checked_rem(self.entries.len())?;
            (self.entries[self.hand].expires <= now).then(|| self.evict(self.hand))?;
        }
        Some(())
    }

    fn evict(&mut self, index: usize) {
        if let Some((_, entry)) = self.entries.swap_remove_index(index) {
            self.free = self.free.with(Room::taken_by(&entry.found));
            self.watches.release(&entry.dependencies);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File, Permissions};
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn site(root: &tempfile::TempDir) -> Site<'_> {
        Site { root: root.path(), log: None }
    }

    #[test]
    fn a_full_cache_admits_only_in_place_of_what_has_expired() {
        let (root, start) = (tempfile::tempdir().unwrap(), Instant::now());
        let mut cache = Cache::with_room(Room { entries: 3, bytes: 1000, descriptors: 1 }).unwrap();
        let mut admits = |name: &str, bytes: usize, now| {
            fs::write(root.path().join(name), vec![0; bytes]).unwrap();
            let path = format!("/{name}").into_bytes();
            cache.admit(site(&root), &path, &open::open(site(&root), &path).unwrap(), now);
            cache.get(&path, now).is_some()
        };
        assert!(admits("small", 600, start) && !admits("past-the-bytes", 600, start));
        assert!(admits("large", 20_000, start) && !admits("past-the-descriptors", 20_000, start));
        assert!(admits("third", 1, start) && !admits("past-the-entries", 1, start));
        assert!(admits("later", 1000, start + LIFETIME));
        assert!(cache.get(b"/later", start + LIFETIME * 2).is_none());
    }

    #[test]
    fn a_change_that_is_lost_in_an_overflow_still_empties_the_cache() {
        let (root, now) = (tempfile::tempdir().unwrap(), Instant::now());
        let [page, others @ ..] = ["page", "a", "b"].map(|name| File::create(root.path().join(name)).unwrap());
        let mut cache = Cache::with_room(Room { entries: 3, bytes: 1000, descriptors: 1 }).unwrap();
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
        cache.catch_up();
        assert!(cache.get(b"/page", now).is_some());
        flood(fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap());
        page.set_len(1).unwrap();
        cache.catch_up();
        assert!(cache.get(b"/page", now).is_none());
    }
}
