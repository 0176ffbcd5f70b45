//! The user's private folder, for what must not be passed on with a run folder or an export, and the key in it.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use corewise_lab::writing::{self, Readers};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

const KEY_FILE: &str = "key";

/// A folder that only its owner can enter. It is made when something is first written to it.
pub struct PrivateFolder(pub Option<PathBuf>);

impl PrivateFolder {
    /// Under `$XDG_STATE_HOME` or `~/.local/state`. Under sudo those may be another user's, whose folder is left alone.
    pub fn of_user() -> Self {
        let absolute = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let state = absolute("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        let user = fs::metadata("/proc/self").map(|own| own.uid()).ok();
        let is_open_to_user = |state: &PathBuf| {
            let existing = state.ancestors().find_map(|folder| folder.metadata().ok());
            existing.is_some_and(|folder| Some(folder.uid()) == user || folder.uid() == 0)
        };
        let of_root = || (user == Some(0)).then(|| PathBuf::from("/root/.local/state"));
        Self(state.filter(is_open_to_user).or_else(of_root).map(|state| state.join("corewise/private")))
    }

    fn ensure_folder(&self) -> io::Result<&Path> {
        let folder =
            self.0.as_deref().ok_or_else(|| io::Error::other("there is no home folder; set XDG_STATE_HOME"))?;
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map(|()| folder)
    }

    /// Returns the file's path.
    pub fn save(&self, name: &str, text: &str) -> io::Result<PathBuf> {
        let path = self.ensure_folder()?.join(name);
        writing::replace(&path, text.as_bytes(), Readers::Owner).map(|()| path)
    }

    fn key(&self) -> Option<LessSafeKey> {
        let bytes = fs::read(self.0.as_ref()?.join(KEY_FILE)).ok()?;
        UnboundKey::new(&CHACHA20_POLY1305, &bytes).ok().map(LessSafeKey::new)
    }

    /// If two commands make a key at once, both use the one that is stored first.
    fn make_key(&self) -> io::Result<LessSafeKey> {
        let mut draft = tempfile::NamedTempFile::new_in(self.ensure_folder()?)?;
        draft.write_all(&rand::random::<[u8; 32]>())?;
        draft.as_file().sync_all()?;
        match draft.persist_noclobber(self.ensure_folder()?.join(KEY_FILE)) {
            Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => Err(failed.error),
            _ => self.key().ok_or_else(|| io::Error::other("the key in the private folder is damaged; remove it")),
        }
    }

    /// Encrypts with the user's key, and puts the nonce first.
    pub fn encrypt(&self, mut bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        let (key, nonce) = (self.key().map_or_else(|| self.make_key(), Ok)?, rand::random::<[u8; NONCE_LEN]>());
        key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes)
            .map_err(|_| io::Error::other("it is too long to encrypt"))?;
        Ok([&nonce[..], &bytes].concat())
    }

    /// None if the bytes were encrypted with another key.
    pub fn decrypt(&self, mut bytes: Vec<u8>) -> Option<Vec<u8>> {
        let (nonce, rest) = bytes.split_first_chunk_mut()?;
        let plain = self.key()?.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), rest).ok()?;
        Some(plain.to_vec())
    }
}
