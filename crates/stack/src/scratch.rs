//! Prepares the scratch and data folders for the workers, and removes the data folders afterwards.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use corewise_model::failure::ServerFailure;

use crate::account::Account;
use crate::part::REPLICA_FOLDER;

/// A folder with a link to each data folder, so that they can be found after their creator was killed.
const LINKS: &str = ".data-folders";

#[derive(Default)]
pub struct Folders {
    pub scratch: PathBuf,
    pub site: PathBuf,
    /// A link to a new, empty data folder for each setting of type `folder`. Setup scripts get the link, because some
    /// split a path at a space, and would then act on the user's other files.
    pub data_folders: BTreeMap<String, PathBuf>,
    /// The workers' user and group. Both are empty unless corewise is root.
    pub user: String,
    pub group: String,
    _cleanup: Option<Cleanup>,
}

struct Cleanup(PathBuf);

impl Drop for Cleanup {
    fn drop(&mut self) {
        remove_linked(&self.0);
    }
}

/// Removes the containers and data folders of the stack that ran in `scratch`. Only one that was killed leaves any.
pub fn remove_leftovers(scratch: &Path) {
    crate::containers::remove_abandoned(scratch);
    let entries = fs::read_dir(scratch).into_iter().flatten().flatten();
    let replicas = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(REPLICA_FOLDER));
    replicas.map(|entry| entry.path()).chain([scratch.to_owned()]).for_each(|folder| remove_linked(&folder));
}

fn remove_linked(scratch: &Path) {
    for link in fs::read_dir(scratch.join(LINKS)).into_iter().flatten().flatten().map(|entry| entry.path()) {
        // A server that is still stopping may add a file as the folder is emptied.
        if (0..3).any(|_| fs::read_link(&link).and_then(fs::remove_dir_all).is_ok()) {
            let _ = fs::remove_file(link);
        }
    }
}

impl Folders {
    /// Folder paths for a dry run or an export, which need not exist. Each data folder is named after its setting.
    pub fn unprepared<'a>(
        scratch: PathBuf,
        site: &Path,
        data: impl Iterator<Item = (&'a str, &'a str)>,
        account: Option<&Account>,
    ) -> Self {
        let data_folders = data.map(|(name, _)| (name.to_owned(), scratch.join("data").join(name))).collect();
        let (user, group) = account.map(|it| (it.user.clone(), it.group.clone())).unwrap_or_default();
        Self { scratch, site: site.to_owned(), data_folders, user, group, _cleanup: None }
    }

    /// `data` is the settings of the type `folder`, with their values.
    pub fn prepare<'a>(
        scratch: &Path,
        site: &Path,
        data: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, ServerFailure> {
        let unusable =
            |error| ServerFailure::new(format!("cannot use {} and {}: {error}", scratch.display(), site.display()));
        let mut folders = Self::new(scratch, site).map_err(unusable)?;
        for (name, parent) in data {
            let refused = |error| ServerFailure::new(format!("{name}: cannot make a folder in '{parent}': {error}"));
            folders.data_folders.insert(name.to_owned(), folders.make_data_folder(parent).map_err(refused)?);
        }
        // Rendered configs may hold secrets.
        fs::set_permissions(scratch, Permissions::from_mode(0o700)).map_err(unusable)?;
        if rustix::process::geteuid().is_root() {
            // corewise must not open up a folder such as /root, so in that case the workers stay root.
            Account { user: folders.user, group: folders.group, .. } =
                folders.grant_to_nobody().unwrap_or_else(Account::root);
        }
        Ok(folders)
    }

    fn new(scratch: &Path, site: &Path) -> io::Result<Self> {
        fs::create_dir_all(scratch.join(LINKS))?;
        // Whatever the umask, the workers may follow the links there and no other user may add one.
        fs::set_permissions(scratch.join(LINKS), Permissions::from_mode(0o711))?;
        let (scratch, site) = (scratch.canonicalize()?, site.canonicalize()?);
        let folders = Self { _cleanup: Some(Cleanup(scratch.clone())), scratch, site, ..Self::default() };
        fs::create_dir_all(folders.writable())?;
        Ok(folders)
    }

    fn make_data_folder(&self, parent: &str) -> io::Result<PathBuf> {
        let parent = if parent.is_empty() { self.scratch.clone() } else { fs::canonicalize(parent)? };
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("corewise-").permissions(private).tempdir_in(parent)?;
        let link = self.scratch.join(LINKS).join(folder.path().file_name().unwrap_or_default());
        symlink(folder.path(), &link)?;
        let _ = folder.keep();
        Ok(link)
    }

    /// Writes a file under the scratch folder, for the workers to read whatever the umask.
    pub fn write(&self, name: &str, text: &str) -> io::Result<()> {
        fs::write(self.scratch.join(name), text)?;
        fs::set_permissions(self.scratch.join(name), Permissions::from_mode(0o644))
    }

    /// Where the workers may write, besides the data folders.
    pub fn writable(&self) -> PathBuf {
        self.scratch.join("writable")
    }

    /// Gives the user `nobody` access to the folders, and returns it. None if it cannot reach them.
    fn grant_to_nobody(&self) -> Option<Account> {
        let data: Vec<_> = self.data_folders.values().flat_map(fs::read_link).collect();
        let above_data = data.iter().filter_map(|folder| folder.parent());
        let nobody = Account::nobody()?;
        nobody.restrict_to_group(&self.scratch).ok()?;
        [&*self.scratch, &self.site].into_iter().chain(above_data).all(|it| nobody.can_enter(it)).then_some(())?;
        self.data_folders.values().chain([&self.writable()]).try_for_each(|folder| nobody.own(folder)).ok()?;
        Some(nobody)
    }
}
