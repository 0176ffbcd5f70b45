//! Keeps generated sites between runs, in a folder that no other user can change.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::SystemTime;
use std::{env, io};

use rustix::process::geteuid;

use super::{ServedSite, Site, SiteKind, make_folder, stand_in};

/// The limit on the total size of the cached sites that no run is using.
const MAX_IDLE_BYTES: u64 = 1 << 30;
/// The group of `nobody`, which the workers of a server that root starts run as.
const WORKERS_GROUP: u32 = 65534;

/// A site on disk and in the page cache. It is not evicted while this value lives.
pub struct PreparedSite {
    pub folder: PathBuf,
    in_use: Option<File>,
}

impl Drop for PreparedSite {
    fn drop(&mut self) {
        if let Some(site) = self.in_use.as_ref().filter(|site| site.try_lock().is_ok()) {
            close_if_recorded(&self.folder, site);
        }
    }
}

/// Shuts other users out of a site that no run uses, if its names come from a recording. The next run opens it again.
fn close_if_recorded(folder: &Path, locked: &File) {
    if folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(stand_in::NAME_PREFIX.as_bytes())) {
        drop(locked.set_permissions(Permissions::from_mode(0o700)));
    }
}

impl ServedSite {
    /// Writes the site into the cache. A small site goes under `scratch`, as does any if there is no safe cache.
    pub fn prepare(&self, scratch: &Path, cancelled: &AtomicBool) -> io::Result<PreparedSite> {
        if let Some(cache) =
            (!matches!(self, Self::Generated(Site { kind: SiteKind::Small, .. }))).then(cache).flatten()
        {
            let placed = |error: io::Error| {
                io::Error::new(error.kind(), format!("{}: {error}; XDG_CACHE_HOME moves it", cache.display()))
            };
            return self.prepare_in(&cache, MAX_IDLE_BYTES, cancelled).map_err(placed);
        }
        let folder = scratch.join("site");
        self.hide_recorded_names(&folder)?;
        self.write(&folder, cancelled).map(|_| PreparedSite { folder, in_use: None })
    }

    fn prepare_in(&self, cache: &Path, max_idle_bytes: u64, cancelled: &AtomicBool) -> io::Result<PreparedSite> {
        // One run at a time writes or removes sites.
        let cache_lock = File::open(cache)?;
        cache_lock.lock()?;
        // The name has the version, because two versions may differ in a file and must not rewrite each other's.
        let name = match self {
            Self::Generated(Site { kind, scale, seed }) => format!("{kind}-{scale}-{seed}"),
            Self::StandIn(site) => site.name(),
        };
        let folder = cache.join(format!("{name}-v{}", env!("CARGO_PKG_VERSION")));
        make_folder(&folder)?;
        let in_use = File::open(&folder)?;
        in_use.lock_shared()?;
        in_use.set_modified(SystemTime::now())?;
        trim(cache, max_idle_bytes)?;
        self.hide_recorded_names(&folder)?;
        if self.write(&folder, cancelled)? {
            // Flush now, or the kernel would write it out in the middle of a trial.
            rustix::fs::syncfs(&in_use)?;
        }
        Ok(PreparedSite { folder, in_use: Some(in_use) })
    }

    /// Makes the folders of a recording's site so that other users cannot list them. The workers can, since nginx reads
    /// a folder before it redirects to it.
    fn hide_recorded_names(&self, site: &Path) -> io::Result<()> {
        let Self::StandIn(stand_in) = self else { return Ok(()) };
        for name in stand_in.folders() {
            let folder = site.join(name.trim_start_matches('/'));
            fs::create_dir_all(&folder)?;
            let is_for_workers = geteuid().is_root() && chown(&folder, None, Some(WORKERS_GROUP)).is_ok();
            fs::set_permissions(&folder, Permissions::from_mode(if is_for_workers { 0o751 } else { 0o711 }))?;
        }
        Ok(())
    }
}

fn cache() -> Option<PathBuf> {
    // The workers of a server that root starts could not read root's home.
    let usual = match geteuid().is_root() {
        true => Some(PathBuf::from("/var/cache")),
        false => env::home_dir().map(|home| home.join(".cache")),
    };
    let bases = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).into_iter().chain(usual);
    bases.filter(|base| base.is_absolute()).find_map(|base| make_safe_folder(&base.join("corewise/sites")))
}

/// Makes the folder, unless another user could put files there, which a server would then run as ours.
fn make_safe_folder(folder: &Path) -> Option<PathBuf> {
    let is_safe = |folder: &Path| {
        fs::metadata(folder).is_ok_and(|metadata| {
            let (is_open, is_sticky) = (metadata.mode() & 0o022 != 0, metadata.mode() & 0o1000 != 0);
            [0, geteuid().as_raw()].contains(&metadata.uid()) && (!is_open || is_sticky)
        })
    };
    let safe_path = |folder: &Path| folder.canonicalize().ok().filter(|real| real.ancestors().all(is_safe));
    safe_path(folder.ancestors().find(|folder| folder.exists())?)?;
    make_folder(folder).ok()?;
    let is_ours = fs::metadata(folder).is_ok_and(|metadata| metadata.mode() & 0o022 == 0)
        && rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok();
    safe_path(folder).filter(|_| is_ours)
}

/// Of the sites that no run uses, keeps the most recently used ones that fit.
fn trim(cache: &Path, mut room: u64) -> io::Result<()> {
    let mut sites = Vec::new();
    for entry in fs::read_dir(cache)? {
        let (path, metadata) = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?)))?;
        if let Some(site) = metadata.is_dir().then(|| File::open(&path)).transpose()?.filter(|it| it.try_lock().is_ok())
        {
            // A run that was killed has left its site open.
            close_if_recorded(&path, &site);
            sites.push((metadata.modified()?, path));
        }
    }
    sites.sort();
    for (_, site) in sites.iter().rev() {
        match room.checked_sub(bytes_under(site)?) {
            Some(left) => room = left,
            None => fs::remove_dir_all(site)?,
        }
    }
    Ok(())
}

fn bytes_under(folder: &Path) -> io::Result<u64> {
    let bytes = |entry: fs::DirEntry| match entry.metadata()? {
        metadata if metadata.is_dir() => bytes_under(&entry.path()),
        metadata => Ok(metadata.len()),
    };
    fs::read_dir(folder)?.map(|entry| bytes(entry?)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prepare(cache: &Path, seed: u64, room_for: u64) -> PreparedSite {
        let site = Site { kind: SiteKind::Support, scale: 0.01, seed };
        ServedSite::Generated(site).prepare_in(cache, room_for * site.bytes(), &AtomicBool::new(false)).unwrap()
    }

    #[test]
    fn a_cached_site_is_repaired_and_otherwise_left_alone() {
        let cache = tempfile::tempdir().unwrap();
        let folder = prepare(cache.path(), 1, 1).folder.clone();
        let [kept, cut, lost] = [1, 2, 3].map(|id| folder.join(format!("support/images/{id}.png")));
        let whole = [&cut, &lost].map(|file| fs::read(file).unwrap());
        File::open(&kept).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        fs::write(&cut, &whole[0][..50]).unwrap();
        fs::remove_file(&lost).unwrap();

        std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(|| prepare(cache.path(), 1, 1)))));
        assert_eq!([&cut, &lost].map(|file| fs::read(file).unwrap()), whole);
        assert_eq!(fs::metadata(kept).unwrap().modified().unwrap(), SystemTime::UNIX_EPOCH);
    }

    #[test]
    fn old_sites_make_room_unless_a_run_uses_them() {
        let cache = tempfile::tempdir().unwrap();
        let in_use = prepare(cache.path(), 1, 1);
        let others = [2, 3, 4].map(|seed| prepare(cache.path(), seed, 1).folder.clone());
        assert!(in_use.folder.exists());
        assert_eq!(others.map(|folder| folder.exists()), [false, true, true]);
    }

    #[test]
    fn other_users_never_list_a_recorded_site_and_enter_it_only_during_a_run() {
        let cache = tempfile::tempdir().unwrap();
        let left_open = cache.path().join("recorded-0-v0.1.0");
        make_folder(&left_open).unwrap();
        let site = ServedSite::StandIn(serde_json::from_str(r#"{"/reset/token/a": 1}"#).unwrap());
        let open = || site.prepare_in(cache.path(), 1 << 20, &AtomicBool::new(false)).unwrap();
        let for_others = |folder: &Path| fs::metadata(folder).unwrap().mode() & 0o007;
        let (first, second) = (open(), open());
        let folder = first.folder.clone();
        drop(first);
        assert_eq!(["", "reset", "reset/token"].map(|name| for_others(&folder.join(name))), [1; 3]);
        drop(second);
        assert_eq!([for_others(&folder), for_others(&left_open)], [0, 0]);
        assert_eq!(for_others(&open().folder), 1);
    }

    #[test]
    fn a_folder_that_others_can_write_to_is_no_cache() {
        let base = tempfile::tempdir().unwrap();
        let folder = base.path().join("corewise/sites");
        let set = |folder: &Path, mode| fs::set_permissions(folder, fs::Permissions::from_mode(mode)).unwrap();
        set(base.path(), 0o777);
        assert_eq!((make_safe_folder(&folder), folder.exists()), (None, false));
        set(base.path(), 0o1777);
        assert!(make_safe_folder(&folder).is_some());
        set(&folder, 0o1777);
        assert_eq!(make_safe_folder(&folder), None);
    }
}
