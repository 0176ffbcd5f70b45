//! The site that a started stack serves, and the requests that go with it.

mod cache;
mod file_name;
pub(crate) mod fileset;
pub mod stand_in;
pub(crate) mod support;

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering};

use corewise_model::text::BadInput;
use corewise_model::{choice, refuse};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use serde::{Deserialize, Serialize};

pub use self::cache::Prepared;
use self::stand_in::StandIn;
use crate::Requests;
use crate::pick::Pick;
use crate::request::Path;
use crate::step::{ALL, Step};

const STATIC: &str = "static";
const DYNAMIC: &str = "dynamic";

const PAGE_START: &str = "<!doctype html>";
const TEXT_FILES: [(&str, usize); 4] =
    [("/index.html", 1 << 10), ("/10k.html", 10 << 10), ("/100k.html", 100 << 10), ("/1m.html", 1 << 20)];

choice! {
    pub enum Kind("site") {
        /// Only the few files that every site has.
        Small = "default",
        Static = "static",
        Support = "support",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub kind: Kind,
    /// Multiplies the number of files.
    pub scale: f64,
    pub seed: u64,
}

impl Default for Site {
    fn default() -> Self {
        Self { kind: Kind::Small, scale: 1.0, seed: 1 }
    }
}

/// What a started stack serves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Served {
    Generated(Site),
    StandIn(StandIn),
}

impl Default for Served {
    fn default() -> Self {
        Self::Generated(Site::default())
    }
}

/// What a file holds, or what a request is answered with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Content {
    Text {
        bytes: usize,
    },
    /// Like an image or an archive, it does not compress.
    Noise {
        seed: u64,
        bytes: usize,
    },
    /// The server renders it, so only its length and its two ends are known.
    Page {
        id: usize,
        bytes: usize,
    },
    Script,
}

impl Content {
    fn generate(self) -> Vec<u8> {
        match self {
            Self::Text { bytes } | Self::Page { bytes, .. } => {
                let line = "<p>A line of a page that corewise generated.\n";
                let mut text = format!("{PAGE_START}\n{}", line.repeat(bytes / line.len())).into_bytes();
                text.resize(bytes, b' ');
                text
            }
            Self::Noise { seed, bytes } => {
                let mut noise = vec![0; bytes];
                Pcg64Mcg::seed_from_u64(seed).fill_bytes(&mut noise);
                noise
            }
            Self::Script => include_bytes!("../../assets/page.php").to_vec(),
        }
    }

    /// Whether load can spoil it: a program that fails halfway has sent its status already.
    pub fn is_fragile(self) -> bool {
        matches!(self, Self::Page { .. })
    }

    pub fn matches(self, answer: &[u8]) -> bool {
        let Self::Page { id, bytes } = self else { return answer == self.generate() };
        let before_end = ["<!-- page ", itoa::Buffer::new().format(id), " -->"]
            .iter()
            .try_rfold(answer, |rest, part| rest.strip_suffix(part.as_bytes()));
        answer.len() == bytes && before_end.is_some_and(|rest| rest.starts_with(PAGE_START.as_bytes()))
    }
}

struct File {
    /// As it is asked for.
    path: String,
    content: Content,
}

impl File {
    fn step(&self, class: &str) -> Step {
        Step { content: Some(self.content), ..Step::get(class, &Path::new(&self.path)) }
    }
}

fn page(id: usize, bytes: usize) -> Step {
    File { path: format!("/page.php?id={id}&bytes={bytes}"), content: Content::Page { id, bytes } }.step(DYNAMIC)
}

fn text_files() -> [File; 4] {
    TEXT_FILES.map(|(path, bytes)| File { path: path.to_owned(), content: Content::Text { bytes } })
}

impl Site {
    fn files(self) -> Vec<File> {
        let mut files = match self.kind {
            Kind::Small => Vec::new(),
            Kind::Static => fileset::files(self),
            Kind::Support => support::files(self),
        };
        files.extend(text_files());
        files.push(File { path: "/page.php".to_owned(), content: Content::Script });
        files
    }

    /// How many there are of a thing of which the site at scale 1 has `usual`.
    fn count(self, usual: usize) -> usize {
        ((usual as f64 * self.scale).round() as usize).max(1)
    }

    fn bytes(self) -> u64 {
        let bytes = |file: &File| match file.content {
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

    pub fn write(self, folder: &std::path::Path, cancelled: &AtomicBool) -> io::Result<bool> {
        Served::Generated(self).write(folder, cancelled)
    }
}

impl Served {
    /// Reads each file, which brings it into memory, and writes those that are missing or wrong. So a folder that was
    /// left half written is mended. Returns whether it wrote any.
    pub fn write(&self, folder: &std::path::Path, cancelled: &AtomicBool) -> io::Result<bool> {
        let files = match self {
            Self::Generated(site) => site.files(),
            Self::StandIn(site) => site.files(),
        };
        make_folder(folder)?;
        let mut wrote = false;
        for File { path, content } in files {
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
fn make_folder(folder: &std::path::Path) -> io::Result<()> {
    let missing = folder.ancestors().take_while(|folder| !folder.exists() && !folder.as_os_str().is_empty());
    for folder in missing.collect::<Vec<_>>().into_iter().rev() {
        fs::create_dir_all(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    Ok(())
}

/// The 1 KiB file.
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
