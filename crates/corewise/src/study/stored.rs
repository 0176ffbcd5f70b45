//! A study as its run folder keeps it: with masks, and with the masked values encrypted in a comment at its end. Only
//! the user who made the run has the key, so the file can be passed on and still repeats the run for that user.

use std::fs::File;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use corewise_lab::folder;
use corewise_model::refuse;
use corewise_model::text::{BadInput, read_text_file};

use super::Study;
use super::redacted::{Masked, each_text};
use crate::output::note;
use crate::secrets::private::PrivateFolder;
use crate::secrets::redact::MASK;

const EXPLANATION: &str = "# The masked values, encrypted with the key of the user who made this run.";
const ENCRYPTED: &str = "# encrypted: ";
/// The values are padded to a multiple of this, so that their length does not show.
const BLOCK_BYTES: usize = 192;

impl Study {
    /// Reads a study file, which may be a run's.
    pub fn read(path: &Path) -> Result<Self, BadInput> {
        let read = || {
            let text = File::open(path).and_then(read_text_file).map_err(|error| BadInput(error.to_string()))?;
            Ok(Self::restored(&text, &PrivateFolder::of_user())?.relative_to(&base_folder(path)))
        };
        read().map_err(|cause: BadInput| cause.within(path.display()))
    }

    /// The text of a run's study.toml.
    pub fn stored(&self, private: &PrivateFolder) -> Result<String, BadInput> {
        let mut study = self.clone();
        study.run.out = None;
        let redacted = study.redacted(Path::new(""))?;
        let text = redacted.study.text()?;
        if redacted.masked.is_empty() {
            return Ok(text);
        }
        let mut values = serde_json::to_vec(&redacted.masked).map_err(|error| BadInput(error.to_string()))?;
        values.resize(values.len().next_multiple_of(BLOCK_BYTES), b' ');
        Ok(match private.encrypt(values) {
            Ok(encrypted) => format!("{text}\n{EXPLANATION}\n{ENCRYPTED}{}\n", BASE64_STANDARD.encode(encrypted)),
            Err(error) => {
                note(&format!(
                    "Cannot store an encryption key ({error}), so --resume will ask for the masked values again."
                ));
                text
            }
        })
    }

    /// Reads a study, and puts back the masked values that this user can decrypt. A line that was edited stays as it is.
    pub fn restored(text: &str, private: &PrivateFolder) -> Result<Self, BadInput> {
        let decrypted = || {
            let encrypted = text.lines().rev().find_map(|line| line.strip_prefix(ENCRYPTED))?;
            serde_json::from_slice::<Vec<Masked>>(&private.decrypt(BASE64_STANDARD.decode(encrypted.trim()).ok()?)?)
                .ok()
        };
        let study = Self::parse(text)?;
        let Some(mut masked) = decrypted() else { return Ok(study) };
        let mut table = study.table()?;
        each_text(&mut table, |key, name, text| {
            if let Some(at) = masked.iter().position(|it| (&*it.key, &*it.name, &it.shown) == (key, name, &*text)) {
                *text = masked.remove(at).typed;
            }
        });
        Self::from_table(&table)
    }

    /// Refuses a stored study whose masked values have been neither decrypted nor given again.
    pub fn refuse_masks(&self) -> Result<(), BadInput> {
        let (mut table, mut missing) = (self.table()?, Vec::new());
        each_text(&mut table, |key, name, text| {
            let header = text.split(':').next().filter(|_| key == "header");
            let is_masked = text.contains(MASK) && key != "title";
            missing.extend(is_masked.then(|| format!("{key} {}", header.unwrap_or(name)).trim().to_owned()));
        });
        match missing[..] {
            [] => Ok(()),
            _ => refuse!(
                "values that may be secret are stored only for the user who made the run, on that host; give these again \
                 as flags, or in place of each {MASK}: {}",
                missing.join(", ")
            ),
        }
    }
}

/// The folder that the paths in a study file are relative to. For a run's copy, that is where the run was made.
fn base_folder(file: &Path) -> PathBuf {
    match folder::origin(file) {
        // The paths then keep their spelling, which is part of the workload's description.
        Some(origin) if std::env::current_dir().is_ok_and(|here| here == origin) => PathBuf::new(),
        origin => origin.unwrap_or_else(|| file.parent().unwrap_or(file).to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STUDY: &str =
        "command = 'app {{port}} hush1'\nheader = ['A: hush2', 'A: hush3', 'Accept: */*']\nenv.B = 'hush4'";

    #[test]
    fn only_the_user_who_stored_a_study_gets_its_values_back() {
        let homes = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [own, other] = homes.each_ref().map(|home| PrivateFolder(Some(home.path().join("private"))));
        let study = Study::parse(STUDY).unwrap();
        let text = study.stored(&own).unwrap();
        assert!(!text.contains("hush") && text.contains("Accept: */*"), "{text}");
        assert_eq!(Study::restored(&text, &own).unwrap(), study);

        let edited = Study::restored(&text.replace("B = \"*****\"", "B = 'new'"), &own).unwrap();
        assert_eq!(edited, Study::parse(&STUDY.replace("hush4", "new")).unwrap());

        study.stored(&other).unwrap();
        let refusal = Study::restored(&text, &other).unwrap().refuse_masks().unwrap_err().0;
        assert!(refusal.ends_with("command, env B, header A, header A"), "{refusal}");
    }
}
