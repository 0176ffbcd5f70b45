//! The site that a started stack serves, and the requests that go with it.

mod cache;
pub(crate) mod content;
mod file;
mod file_name;
pub(crate) mod fileset;
pub(crate) mod spec;
pub mod stand_in;
pub(crate) mod support;

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use corewise_model::classes::ALL;
use corewise_model::refuse;
use corewise_model::text::BadInput;
use serde::{Deserialize, Serialize};

pub use self::cache::PreparedSite;
use self::content::Content;
use self::file::{STATIC, SiteFile, page};
pub use self::spec::{Site, SiteKind};
use self::stand_in::StandIn;
use crate::Requests;
use crate::pick::Pick;

const TEXT_FILES: [(&str, usize); 4] =
    [("/index.html", 1 << 10), ("/10k.html", 10 << 10), ("/100k.html", 100 << 10), ("/1m.html", 1 << 20)];

/// What a started stack serves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ServedSite {
    Generated(Site),
    StandIn(StandIn),
}

impl Default for ServedSite {
    fn default() -> Self {
        Self::Generated(Site::default())
    }
}

fn text_files() -> [SiteFile; 4] {
    TEXT_FILES.map(|(path, bytes)| SiteFile { path: path.to_owned(), content: Content::Text { bytes } })
}

impl Site {
    fn files(self) -> Vec<SiteFile> {
        let mut files = match self.kind {
            SiteKind::Small => Vec::new(),
            SiteKind::Static => fileset::files(self),
            SiteKind::Support => support::files(self),
        };
        files.extend(text_files());
        files.push(SiteFile { path: "/page.php".to_owned(), content: Content::Script });
        files
    }

    fn bytes(self) -> u64 {
        let bytes = |file: &SiteFile| match file.content {
            Content::Text { bytes } | Content::Noise { bytes, .. } | Content::Page { bytes, .. } => bytes as u64,
            Content::Script => Content::Script.generate().len() as u64,
        };
        self.files().iter().map(bytes).sum()
    }

    pub fn fits_in_memory(self) -> Result<(), BadInput> {
        let host = rustix::system::sysinfo();
        match (self.bytes() as f64, host.totalram as f64 * f64::from(host.mem_unit)) {
            (bytes, memory) if bytes < memory => Ok(()),
            (bytes, _) => refuse!("the site's {:.1} GB would not fit in memory; lower workload.scale", bytes / 1e9),
        }
    }

    pub fn write(self, folder: &Path, cancelled: &AtomicBool) -> io::Result<bool> {
        ServedSite::Generated(self).write(folder, cancelled)
    }
}

impl ServedSite {
    /// Reads each file, which loads it into the page cache, and writes those that are missing or wrong. That also
    /// repairs a half-written folder. Returns whether it wrote any.
    pub fn write(&self, folder: &Path, cancelled: &AtomicBool) -> io::Result<bool> {
        let files = match self {
            Self::Generated(site) => site.files(),
            Self::StandIn(site) => site.files(),
        };
        make_folder(folder)?;
        let mut wrote = false;
        for SiteFile { path, content } in files {
            if cancelled.load(Ordering::Relaxed) {
                return Err(io::ErrorKind::Interrupted.into());
            }
            let (path, content) = (folder.join(path.trim_start_matches('/')), content.generate());
            if !fs::read(&path).is_ok_and(|found| found == content) {
                make_folder(path.parent().unwrap_or(folder))?;
                fs::write(&path, content)?;
                fs::set_permissions(&path, Permissions::from_mode(0o644))?;
                wrote = true;
            }
        }
        Ok(wrote)
    }
}

/// Makes the folders that are missing, readable whatever the umask, since a server's workers may be another user.
fn make_folder(folder: &Path) -> io::Result<()> {
    let missing = folder.ancestors().take_while(|folder| !folder.exists() && !folder.as_os_str().is_empty());
    for folder in missing.collect::<Vec<_>>().into_iter().rev() {
        fs::create_dir_all(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    Ok(())
}

/// Requests for the 1 KiB file.
pub fn small_file() -> Requests {
    Requests::only(text_files()[0].step(ALL))
}

/// Four requests in five for the small file, and one for a 20 kB page that the server renders.
pub fn files_and_pages() -> Requests {
    const PAGES: usize = 64;
    let pages = (1..=PAGES).map(|id| (page(id, 20_000), 0.2 / PAGES as f64));
    let (steps, weights) = std::iter::once((text_files()[0].step(STATIC), 0.8)).chain(pages).unzip();
    Requests { steps, pick: Pick::ByWeight(weights) }
}
