//! The user that a server's workers run as when root starts it, and the folders that this user can reach.

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;
use std::{fs, io};

/// Whether every user may enter the folder and its existing ancestors.
pub fn is_open_to_all(folder: &Path) -> bool {
    folder.ancestors().flat_map(fs::metadata).all(|metadata| metadata.mode() & 0o001 != 0)
}

pub struct Account {
    pub user: String,
    pub group: String,
    ids: (u32, u32),
}

impl Account {
    pub(crate) fn root() -> Self {
        Self { user: "root".to_owned(), group: "root".to_owned(), ids: (0, 0) }
    }

    pub(crate) fn nobody() -> Option<Self> {
        Self::nobody_among(&fs::read("/etc/passwd").ok()?, &fs::read("/etc/group").ok()?)
    }

    /// Finds `nobody` in the contents of /etc/passwd and /etc/group, which need not be UTF-8.
    pub fn nobody_among(users: &[u8], groups: &[u8]) -> Option<Self> {
        let user = entry(users, 0, "nobody")?;
        let group = entry(groups, 2, user.get(3)?)?;
        let ids = (user.get(2)?.parse().ok()?, user.get(3)?.parse().ok()?);
        Some(Self { user: user.first()?.clone(), group: group.first()?.clone(), ids })
    }

    /// Whether this user may enter the folder and its ancestors.
    pub(crate) fn can_enter(&self, folder: &Path) -> bool {
        let search_bit = |metadata: &fs::Metadata| if metadata.gid() == self.ids.1 { 0o010 } else { 0o001 };
        folder.ancestors().flat_map(fs::metadata).all(|metadata| metadata.mode() & search_bit(&metadata) != 0)
    }

    /// Lets this user's group enter the folder, and nobody else but its owner.
    pub(crate) fn restrict_to_group(&self, folder: &Path) -> io::Result<()> {
        chown(folder, None, Some(self.ids.1))?;
        fs::set_permissions(folder, fs::Permissions::from_mode(0o710))
    }

    /// Makes this user the folder's owner.
    pub fn own(&self, folder: &Path) -> io::Result<()> {
        chown(folder, Some(self.ids.0), Some(self.ids.1))
    }
}

/// The fields of the first line of `file` that has `value` in `column`.
fn entry(file: &[u8], column: usize, value: &str) -> Option<Vec<String>> {
    let text = String::from_utf8_lossy(file);
    let line = text.lines().find(|line| line.split(':').nth(column) == Some(value))?;
    Some(line.split(':').map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_name_in_latin_1_does_not_hide_nobody() {
        let users = b"caf:x:1000:1000:Caf\xe9:/home/caf:/bin/sh\nnobody:x:65534:99::/:/bin/false\n";
        let found = Account::nobody_among(users, b"root:x:0:\nnogroup:x:99:\n").unwrap();
        assert_eq!((&*found.user, &*found.group, found.ids), ("nobody", "nogroup", (65534, 99)));
    }
}
