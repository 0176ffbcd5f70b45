//! Watches every component of a path, and its file, through inotify.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

/// The kernel's limit on symbolic links in one path.
const MAX_LINKS: usize = 40;
const FOLDER_EVENTS: WatchFlags =
    WatchFlags::CREATE.union(WatchFlags::DELETE).union(WatchFlags::MOVE).union(WatchFlags::ATTRIB);
/// The file has a watch of its own, since it can be written through a hard link in another folder.
const FILE_EVENTS: WatchFlags = WatchFlags::MODIFY.union(WatchFlags::CLOSE_WRITE).union(WatchFlags::ATTRIB);

/// A watch, and the hash of a name in its folder. Two names with one hash only cost a needless reload.
pub type Dependency = (i32, u64);

pub struct Watches {
    inotify: OwnedFd,
    /// How many paths depend on each.
    reference_counts: BTreeMap<Dependency, usize>,
    hasher: RandomState,
}

impl Watches {
    pub fn new() -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC)?;
        Ok(Self { inotify, reference_counts: BTreeMap::new(), hasher: RandomState::new() })
    }

    /// From here on, any change to where the absolute `path` leads, or to its file, is reported.
    pub fn watch(&mut self, path: &Path) -> io::Result<Vec<Dependency>> {
        let mut dependencies = Vec::new();
        self.walk(path, &mut dependencies).inspect_err(|_| self.release(&dependencies))?;
        Ok(dependencies)
    }

    /// Each folder is watched before it is read, so that no change in between is missed.
    fn walk(&mut self, path: &Path, dependencies: &mut Vec<Dependency>) -> io::Result<()> {
        let (mut reached, mut ahead, mut links) = (PathBuf::new(), path.to_owned(), 0);
        while let Some(component) = ahead.components().next() {
            let mut rest: PathBuf = ahead.components().skip(1).collect();
            match component {
                Component::Normal(name) => {
                    dependencies.push(self.add(&reached, name.as_bytes(), FOLDER_EVENTS)?);
                    match fs::read_link(reached.join(name)) {
                        Ok(_) if links == MAX_LINKS => return Err(Errno::LOOP.into()),
                        Ok(target) => (rest, links) = (target.join(rest), links + 1),
                        Err(_) => reached.push(name),
                    }
                }
                Component::ParentDir => drop(reached.pop()),
                Component::RootDir => reached.push("/"),
                Component::CurDir | Component::Prefix(_) => {}
            }
            ahead = rest;
        }
        dependencies.push(self.add(&reached, b"", FILE_EVENTS)?);
        Ok(())
    }

    fn add(&mut self, path: &Path, name: &[u8], events: WatchFlags) -> io::Result<Dependency> {
        let watch = inotify::add_watch(&self.inotify, path, events | WatchFlags::MASK_ADD | WatchFlags::DONT_FOLLOW)?;
        let dependency = (watch, self.hasher.hash_one(name));
        *self.reference_counts.entry(dependency).or_default() += 1;
        Ok(dependency)
    }

    pub fn release(&mut self, dependencies: &[Dependency]) {
        for dependency in dependencies {
            match self.reference_counts.get_mut(dependency) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.reference_counts.remove(dependency)),
            }
            if self.all_of(dependency.0).next().is_none() {
                // The kernel has removed it already if its file is gone.
                let _ = inotify::remove_watch(&self.inotify, dependency.0);
            }
        }
    }

    /// What has changed since the last call; `None` if events were lost, so that anything may have. An event is queued
    /// before the call that causes it returns.
    pub fn changes(&self) -> Option<BTreeSet<Dependency>> {
        // This is called for each batch of requests, and asking costs less than a read that finds nothing.
        if rustix::io::ioctl_fionread(&self.inotify) == Ok(0) {
            return Some(BTreeSet::new());
        }
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let (mut events, mut changed, mut lost) =
            (inotify::Reader::new(&self.inotify, &mut buffer), BTreeSet::new(), false);
        loop {
            match events.next() {
                Ok(event) if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => lost = true,
                Ok(event) => match event.file_name().map(|name| (event.wd(), self.hasher.hash_one(name.to_bytes()))) {
                    Some(named) => changed.extend(self.reference_counts.contains_key(&named).then_some(named)),
                    None => changed.extend(self.all_of(event.wd())),
                },
                Err(Errno::AGAIN) if !lost => return Some(changed),
                Err(_) => return None,
            }
        }
    }

    fn all_of(&self, watch: i32) -> impl Iterator<Item = Dependency> {
        self.reference_counts.range((watch, 0)..=(watch, u64::MAX)).map(|(&dependency, _)| dependency)
    }
}
