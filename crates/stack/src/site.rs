//! Puts a site's files into the memory of the NUMA nodes that will serve them.
//!
//! A page of a file stays on the node where it was first read, whoever reads it later. So the files are read by threads
//! that run where their pages belong.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use corewise_model::cpus::CpuList;
use corewise_model::doubts::Doubt;
use corewise_model::placement::{PlacementPlan, SiteLayout};
use corewise_sys::pinned_threads;
use procfs::{Current, Meminfo};
use rustix::fs::{Advice, FsWord, fadvise, statfs, syncfs};
use tempfile::TempDir;

/// A file in the scratch folder that records how the site was last spread, so that a restart can skip that.
const LAST_SPREAD: &str = ".site-spread";
const TMPFS_MAGIC: FsWord = 0x0102_1994;

/// The document root of each replica. Dropping it removes the copies.
pub struct DocumentRoots {
    original: PathBuf,
    copies: Vec<TempDir>,
    /// Why the files are not on the planned nodes.
    pub(crate) doubt: Option<Doubt>,
}

/// A file's path within the site, and its length.
type SiteFile = (PathBuf, u64);

impl DocumentRoots {
    /// All replicas serve this folder, wherever its pages are.
    pub(crate) fn shared(site: &Path) -> Self {
        Self { original: site.to_owned(), copies: Vec::new(), doubt: None }
    }

    /// Copies the site for each replica, or spreads its pages over the server's NUMA nodes, as the plan says.
    pub fn lay_out(site: &Path, plan: &PlacementPlan, scratch: &Path, cancelled: &AtomicBool) -> io::Result<Self> {
        let mut sites = Self::shared(site);
        if plan.site == SiteLayout::Copied && plan.replicas.len() > 1 {
            sites.copies = copy(site, plan, scratch, cancelled)?;
        } else if plan.cores.windows(2).any(|pair| pair[0].node != pair[1].node) {
            let nodes = nodes_of(plan, &plan.server);
            let (record, layout) = (scratch.join(LAST_SPREAD), format!("{site:?} {:?}", nodes.keys()));
            sites.doubt = tmpfs_doubt(site);
            if sites.doubt.is_none() && fs::read_to_string(&record).ok().as_ref() != Some(&layout) {
                spread(site, &nodes, cancelled)?;
                fs::write(record, layout)?;
            }
        }
        Ok(sites)
    }

    pub(crate) fn of(&self, replica: usize) -> &Path {
        self.copies.get(replica).map_or(&self.original, TempDir::path)
    }
}

/// The nodes that `cpus` are on, each with its share of them.
fn nodes_of(plan: &PlacementPlan, cpus: &CpuList) -> BTreeMap<usize, Vec<usize>> {
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for (node, used) in plan.cores.iter().filter_map(|core| Some((core.node?, core.cpus.common(cpus)))) {
        used.iter().for_each(|&cpu| nodes.entry(node).or_default().push(cpu));
    }
    nodes
}

/// A doubt if the site is on a tmpfs, whose pages cannot be evicted and read again on another node.
fn tmpfs_doubt(site: &Path) -> Option<Doubt> {
    statfs(site).is_ok_and(|found| found.f_type == TMPFS_MAGIC).then(|| Doubt::site_not_spread(site))
}

fn spread(site: &Path, nodes: &BTreeMap<usize, Vec<usize>>, cancelled: &AtomicBool) -> io::Result<()> {
    // Dirty pages would not be evicted.
    syncfs(File::open(site)?)?;
    let shares = even_shares(list(site, Path::new(""))?, nodes.len());
    let jobs = nodes.iter().zip(&shares).map(|((&node, cpus), files)| {
        let read_anew = move || {
            each(files, cancelled, |name| {
                let file = File::open(site.join(name))?;
                fadvise(&file, 0, None, Advice::DontNeed)?;
                read(file)
            })
        };
        (cpus.clone(), vec![node], read_anew)
    });
    pinned_threads::run(jobs).map(drop)
}

/// Gives each file, largest first, to the share with the fewest bytes. Files of equal size therefore alternate.
fn even_shares(mut files: Vec<SiteFile>, count: usize) -> Vec<Vec<SiteFile>> {
    files.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    let mut shares = vec![(0, Vec::new()); count];
    for file in files {
        if let Some((bytes, share)) = shares.iter_mut().min_by_key(|(bytes, _)| *bytes) {
            *bytes += file.1;
            share.push(file);
        }
    }
    shares.into_iter().map(|(_, share)| share).collect()
}

fn copy(site: &Path, plan: &PlacementPlan, scratch: &Path, cancelled: &AtomicBool) -> io::Result<Vec<TempDir>> {
    let (files, count) = (&list(site, Path::new(""))?, plan.replicas.len());
    let needed = files.iter().map(|file| file.1).sum::<u64>() * count as u64;
    if Meminfo::current().ok().and_then(|memory| memory.mem_available).is_some_and(|free| free < needed) {
        let gigabytes = needed as f64 / 1e9;
        return Err(io::Error::other(format!("{count} copies take {gigabytes:.1} GB, which would not fit in memory")));
    }
    let new = |_| tempfile::Builder::new().prefix("site-").tempdir_in(scratch);
    let copies = (0..count).map(new).collect::<io::Result<Vec<_>>>()?;
    pinned_threads::run(plan.replicas.iter().zip(&copies).map(|(replica, copy)| {
        let fill = move || each(files, cancelled, |name| copy_file(site, copy.path(), name));
        (replica.cpus.to_vec(), replica.nodes.clone(), fill)
    }))?;
    // Flush now, or the kernel would write the copies back during a trial.
    syncfs(File::open(scratch)?)?;
    Ok(copies)
}

fn copy_file(site: &Path, copy: &Path, name: &Path) -> io::Result<()> {
    fs::create_dir_all(copy.join(name.parent().unwrap_or(Path::new(""))))?;
    // Whatever the umask, the workers may be another user. Only those who can list the original can list the copy.
    let open_up = |folder| {
        let original = fs::metadata(site.join(folder))?;
        // Only root can give a folder to any group, and only its workers need that.
        drop(chown(copy.join(folder), None, Some(original.gid())));
        fs::set_permissions(copy.join(folder), Permissions::from_mode(0o711 | original.mode() & 0o044))
    };
    name.ancestors().skip(1).try_for_each(open_up)?;
    fs::copy(site.join(name), copy.join(name))?;
    // A file system may copy a file without bringing it into memory.
    read(File::open(copy.join(name))?)
}

fn each(files: &[SiteFile], cancelled: &AtomicBool, act: impl Fn(&Path) -> io::Result<()>) -> io::Result<()> {
    let check_cancelled =
        || if cancelled.load(Ordering::Relaxed) { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) };
    files.iter().try_for_each(|(name, _)| check_cancelled().and_then(|()| act(name)))
}

fn read(mut file: File) -> io::Result<()> {
    io::copy(&mut file, &mut io::sink()).map(drop)
}

fn list(site: &Path, folder: &Path) -> io::Result<Vec<SiteFile>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(site.join(folder))? {
        match entry.and_then(|entry| Ok((folder.join(entry.file_name()), entry.metadata()?)))? {
            (name, found) if found.is_dir() => files.extend(list(site, &name)?),
            (name, found) => files.push((name, found.len())),
        }
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_site_on_a_tmpfs_is_doubted() {
        assert_eq!(tmpfs_doubt(Path::new("/dev/shm")).unwrap().code.as_str(), "site_not_spread");
        assert_eq!(tmpfs_doubt(Path::new("/proc")), None);
    }

    #[test]
    fn each_node_gets_as_many_bytes_and_as_many_small_files() {
        let files = [1, 1, 100, 1, 50, 1, 50].iter().enumerate().map(|(name, &bytes)| (name.to_string().into(), bytes));
        let lengths = |share: Vec<SiteFile>| share.iter().map(|file| file.1).collect::<Vec<_>>();
        let shares: Vec<_> = even_shares(files.collect(), 2).into_iter().map(lengths).collect();
        assert_eq!(shares, [vec![100, 1, 1], vec![50, 50, 1, 1]]);
    }
}
