//! Prepares the scratch folder, and picks a user for the workers that can reach it and the site.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

pub struct Folders {
    pub scratch: PathBuf,
    pub site: PathBuf,
    /// Who the workers should run as. Both are empty unless corewise is root.
    pub user: String,
    pub group: String,
}

impl Folders {
    /// Stand-ins, for checking templates.
    pub fn imagined() -> Self {
        Self { scratch: "/scratch".into(), site: "/site".into(), user: String::new(), group: String::new() }
    }

    pub fn prepare(scratch: &Path, site: &Path) -> io::Result<Self> {
        fs::create_dir_all(scratch)?;
        let mut folders = Self { scratch: scratch.canonicalize()?, site: site.canonicalize()?, ..Self::imagined() };
        fs::create_dir_all(folders.writable())?;
        if rustix::process::geteuid().is_root() {
            fs::set_permissions(scratch, Permissions::from_mode(0o711))?;
            // Opening up a folder such as /root is not for corewise to do, so the workers then stay root.
            (folders.user, folders.group) = folders.admit_nobody().unwrap_or(("root".to_owned(), "root".to_owned()));
        }
        Ok(folders)
    }

    /// The one folder that the workers may write to.
    pub fn writable(&self) -> PathBuf {
        self.scratch.join("writable")
    }

    /// The names of the user `nobody` and its group, if it can use the folders.
    fn admit_nobody(&self) -> Option<(String, String)> {
        let open_to_all = |folder: &Path| fs::metadata(folder).is_ok_and(|metadata| metadata.mode() & 0o001 != 0);
        if !self.scratch.ancestors().chain(self.site.ancestors()).all(open_to_all) {
            return None;
        }
        let user = entry("/etc/passwd", 0, "nobody")?;
        let group = entry("/etc/group", 2, user.get(3)?)?;
        chown(self.writable(), Some(user.get(2)?.parse().ok()?), Some(user.get(3)?.parse().ok()?)).ok()?;
        Some((user.first()?.clone(), group.first()?.clone()))
    }
}

/// The fields of the first line of `file` that has `value` in `column`.
fn entry(file: &str, column: usize, value: &str) -> Option<Vec<String>> {
    let text = fs::read_to_string(file).ok()?;
    let line = text.lines().find(|line| line.split(':').nth(column) == Some(value))?;
    Some(line.split(':').map(str::to_owned).collect())
}
