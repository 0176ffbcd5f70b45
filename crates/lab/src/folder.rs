//! The run folder. Each round of trials is on disk before the next starts, so a crash loses one at most.

pub(crate) mod positions;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::path::{Path, PathBuf};

use corewise_model::FORMAT_VERSION;
use corewise_model::results::{CommandError, CommandResult, ErrorCode};
use corewise_model::run::{Digests, RunMetadata, StoredRun};
use corewise_model::trial::Trial;
use corewise_stack::TierRole;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use self::positions::POSITIONS;
use crate::writing::{self, DRAFT_EXTENSION, Readers, unusable, unwritten};

pub const STUDY: &str = "study.toml";
const METADATA: &str = "facts.json";
const CONFIGS: &str = "configs";
const TRIALS: &str = "trials.jsonl";
const RESULT: &str = "result.json";
const REPORT: &str = "report.html";
const DIGESTS: &str = "digests.json";
const SUMMARY: &str = "summary.md";
/// The extension of a profile's folded stacks.
const FOLDED: &str = "folded";
const OWN_FILES: [&str; 9] = [METADATA, STUDY, DIGESTS, POSITIONS, CONFIGS, TRIALS, RESULT, REPORT, SUMMARY];

/// Whether a file is, or would be, one of those that make up the run in a folder.
pub fn owns(folder: &Path, file: &Path) -> bool {
    let planned = || Some(std::path::absolute(file).ok()?.parent()?.canonicalize().ok()?.join(file.file_name()?));
    let places = folder.canonicalize().ok().zip(file.canonicalize().ok().or_else(planned));
    places.is_some_and(|(folder, file)| OWN_FILES.iter().any(|name| file.starts_with(folder.join(name))))
}

/// A run folder that this process has locked for writing.
pub struct RunFolder {
    path: PathBuf,
    /// Open for appending, and locked.
    trials: File,
}

impl RunFolder {
    /// Makes the folder `out`, or else a new one under `corewise-runs`. With `force`, an earlier run in `out` is
    /// replaced.
    pub fn create(out: Option<&Path>, force: bool, study: &str, metadata: &RunMetadata) -> Result<Self, CommandError> {
        let path = match out {
            Some(path) if force && read_metadata(path).is_ok() => {
                Self::lock(path)?.clear().map(|()| path.to_owned())?
            }
            Some(path) => claim(path).map(|()| path.to_owned())?,
            None => claim_new(metadata).map_err(|error| unusable(Path::new("corewise-runs"), error))?,
        };
        // The metadata is written last, since its presence is what marks a run folder.
        let folder = Self::lock(&path)?;
        folder.save_study(study)?;
        folder.save_metadata(metadata)?;
        Ok(folder)
    }

    /// Opens a folder to resume its run.
    pub fn resume(path: &Path) -> Result<(Self, StoredRun), CommandError> {
        read_metadata(path)?;
        let folder = Self::lock(path)?;
        let files = [path.to_owned(), path.join(CONFIGS)].into_iter().flat_map(fs::read_dir).flatten().flatten();
        files.map(|file| file.path()).filter(|file| is_draft(file)).for_each(|draft| drop(fs::remove_file(draft)));
        Ok((folder, read(path)?))
    }

    /// Removes the run's own files, and leaves any others.
    fn clear(self) -> Result<(), CommandError> {
        let is_own = |file: &PathBuf| {
            OWN_FILES.iter().any(|name| file.ends_with(name)) || file.extension().is_some_and(|it| it == FOLDED)
        };
        for file in fs::read_dir(&self.path).into_iter().flatten().flatten().map(|it| it.path()).filter(is_own) {
            let removed = if file.is_dir() { fs::remove_dir_all(&file) } else { fs::remove_file(&file) };
            removed.map_err(|error| unusable(&file, error))?;
        }
        Ok(())
    }

    /// Keeps only the first `trials` trials, and drops an incomplete last line.
    pub fn keep_first(&self, trials: usize) -> Result<(), CommandError> {
        let path = self.path.join(TRIALS);
        let lengths = complete_lines(&path)?.take(trials).map(|line| line.map(|line| line.len() as u64));
        self.trials.set_len(lengths.sum::<Result<_, _>>()?).map_err(|error| unwritten(&path, error))
    }

    fn lock(path: &Path) -> Result<Self, CommandError> {
        let trials =
            File::options().append(true).create(true).open(path.join(TRIALS)).map_err(|error| unusable(path, error))?;
        match trials.try_lock() {
            Err(fs::TryLockError::WouldBlock) => Err(bad(path, "another corewise is running there")),
            // Some network file systems have no locks, which must not prevent a run.
            _ => Ok(Self { path: path.to_owned(), trials }),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn append(&mut self, trials: &[Trial]) -> Result<(), CommandError> {
        let mut append = || {
            // An earlier result does not include these trials.
            fs::remove_file(self.path.join(RESULT)).or_else(ignore_not_found)?;
            let mut lines = Vec::new();
            for trial in trials {
                serde_json::to_writer(&mut lines, trial)?;
                lines.push(b'\n');
            }
            self.trials.write_all(&lines)?;
            self.trials.sync_data()
        };
        append().map_err(|error| unwritten(&self.path.join(TRIALS), error))
    }

    pub fn save_study(&self, study: &str) -> Result<(), CommandError> {
        replace(&self.path.join(STUDY), study)
    }

    pub fn save_metadata(&self, metadata: &RunMetadata) -> Result<(), CommandError> {
        save_json(&self.path.join(METADATA), metadata)
    }

    /// Only the owner may read them, since they would let others test guesses at a password.
    pub fn save_digests(&self, digests: &Digests) -> Result<(), CommandError> {
        let path = self.path.join(DIGESTS);
        let json = serde_json::to_vec_pretty(digests).map_err(io::Error::from);
        json.and_then(|json| writing::replace(&path, &json, Readers::Owner)).map_err(|error| unwritten(&path, error))
    }

    /// Stores the configs that are not stored yet. Only the owner may read them, since a user's may hold secrets.
    pub fn add_configs(&self, configs: &BTreeMap<String, String>) -> Result<(), CommandError> {
        let folder = self.path.join(CONFIGS);
        fs::create_dir_all(&folder).map_err(|error| unwritten(&folder, error))?;
        let files = configs.iter().map(|(name, text)| (folder.join(name.replace('/', "_")), text));
        files.filter(|(path, _)| !path.exists()).try_for_each(|(path, text)| {
            writing::replace(&path, text.as_bytes(), Readers::Owner).map_err(|error| unwritten(&path, error))
        })
    }

    /// Removes the configs of a run that has no trial left, and so starts again.
    pub fn remove_configs(&self) -> Result<(), CommandError> {
        let folder = self.path.join(CONFIGS);
        fs::remove_dir_all(&folder).or_else(ignore_not_found).map_err(|error| unwritten(&folder, error))
    }

    pub fn save_result(&self, result: &CommandResult) -> Result<(), CommandError> {
        save_result(&self.path, result)
    }
}

pub fn save_json(path: &Path, value: &impl serde::Serialize) -> Result<(), CommandError> {
    replace(path, &(serde_json::to_string_pretty(value).map_err(|error| unwritten(path, error.into()))? + "\n"))
}

/// Rejects a path that exists and is not an empty folder.
fn check_empty(path: &Path) -> Result<(), CommandError> {
    match fs::read_dir(path).map(|mut entries| entries.next()) {
        Ok(Some(_)) if path.join(METADATA).exists() => Err(bad(
            path,
            "the folder is not empty; name a new one, go on with its run with --resume, or replace that with --force",
        )),
        Ok(Some(_)) => Err(bad(path, "the folder is not empty; name a new one")),
        other => other.map(drop).or_else(ignore_not_found).map_err(|error| bad(path, error)),
    }
}

pub fn save_result(folder: &Path, result: &CommandResult) -> Result<(), CommandError> {
    save_json(&folder.join(RESULT), result)
}

pub fn save_summary(folder: &Path, markdown: &str) -> Result<(), CommandError> {
    replace(&folder.join(SUMMARY), markdown)
}

pub fn save_folded(folder: &Path, name: &str, stacks: &str) -> Result<(), CommandError> {
    replace(&folder.join(name).with_added_extension(FOLDED), stacks)
}

pub fn save_report(folder: &Path, html: &str) -> Result<(), CommandError> {
    replace(&folder.join(REPORT), html)
}

/// Reads a run, finished or not.
pub fn read(path: &Path) -> Result<StoredRun, CommandError> {
    let metadata = read_metadata(path)?;
    let text = |path: PathBuf| fs::read_to_string(&path).map_err(|error| bad(&path, error));
    let mut configs = BTreeMap::new();
    for entry in fs::read_dir(path.join(CONFIGS)).into_iter().flatten().flatten().filter(|it| !is_draft(&it.path())) {
        match fs::read_to_string(entry.path()) {
            Ok(text) => drop(configs.insert(entry.file_name().to_string_lossy().into_owned(), text)),
            // The run belongs to another user.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
            Err(error) => return Err(bad(&entry.path(), error)),
        }
    }
    let lines = path.join(TRIALS);
    let trial = |(line, number): (Result<Vec<u8>, CommandError>, usize)| match line? {
        line if line.trim_ascii().is_empty() => Ok(None),
        line => serde_json::from_slice(&line)
            .map(|trial: Option<Trial>| trial.map(with_tier_roles))
            .map_err(|error| bad(&lines, format!("trial {number}: {error}"))),
    };
    let mut run = StoredRun {
        study: text(path.join(STUDY))?,
        metadata,
        configs,
        trials: complete_lines(&lines)?.zip(1..).map(trial).filter_map(Result::transpose).collect::<Result<_, _>>()?,
        result: (path.join(RESULT).exists() && !has_damaged_result(path))
            .then(|| read_json(&path.join(RESULT)))
            .transpose()?,
    };
    run.backfill();
    Ok(run)
}

/// Older runs did not record the roles of their tiers, which then followed from the tiers' names.
fn with_tier_roles(trial: Trial) -> Trial {
    let names = trial.measurement().into_iter().flat_map(|measured| &measured.tiers).map(|tier| &tier.name);
    let by_name: BTreeSet<_> =
        names.filter(|name| TierRole::by_tier_name(name) == TierRole::Backend).cloned().collect();
    Trial { backend_tiers: trial.backend_tiers.or((!by_name.is_empty()).then_some(by_name)), ..trial }
}

/// Whether the run has digests. Those of the first release do not.
pub fn has_digests(folder: &Path) -> bool {
    folder.join(DIGESTS).exists()
}

/// None if the run has no digests, or belongs to another user.
pub fn read_digests(folder: &Path) -> Option<Digests> {
    read_json(&folder.join(DIGESTS)).ok()
}

/// Whether the result exists but is not valid JSON, as after a power cut. It can be recomputed from the trials.
pub fn has_damaged_result(folder: &Path) -> bool {
    fs::read(folder.join(RESULT)).is_ok_and(|bytes| serde_json::from_slice::<IgnoredAny>(&bytes).is_err())
}

/// The directory in which the run was started, if this file is a run's study and that directory still exists.
pub fn origin(study: &Path) -> Option<PathBuf> {
    let folder = study.parent().filter(|_| study.ends_with(STUDY))?;
    read_metadata(folder).ok()?.directory.filter(|origin| origin.is_dir())
}

fn read_metadata(folder: &Path) -> Result<RunMetadata, CommandError> {
    #[derive(Deserialize)]
    struct Versioned {
        format_version: u32,
    }
    let path = folder.join(METADATA);
    if is_half_created(folder) {
        return Err(bad(folder, "the run ended before it had begun; give its command again, without --resume"));
    } else if !path.exists() {
        return Err(bad(folder, format!("this is not a run folder: it has no {METADATA}")));
    }
    match read_json::<Versioned>(&path)?.format_version {
        1..=FORMAT_VERSION => read_json(&path),
        version => Err(bad(folder, format!("it has format version {version}, which needs a newer corewise"))),
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, CommandError> {
    serde_json::from_slice(&fs::read(path).map_err(|error| bad(path, error))?).map_err(|error| bad(path, error))
}

/// The lines with their newlines. A last line without one was truncated by a crash, and is left out.
fn complete_lines(path: &Path) -> Result<impl Iterator<Item = Result<Vec<u8>, CommandError>>, CommandError> {
    let mut reader = BufReader::new(File::open(path).map_err(|error| bad(path, error))?);
    Ok(std::iter::from_fn(move || {
        let mut line = Vec::new();
        match reader.read_until(b'\n', &mut line) {
            Ok(_) => line.ends_with(b"\n").then_some(Ok(line)),
            Err(error) => Some(Err(bad(path, error))),
        }
    }))
}

fn claim(path: &Path) -> Result<(), CommandError> {
    if !is_half_created(path) {
        check_empty(path)?;
    }
    fs::create_dir_all(path).map_err(|error| unusable(path, error))
}

/// Whether a kill or a full disk interrupted this folder's creation, so that it holds nothing worth keeping.
fn is_half_created(folder: &Path) -> bool {
    let is_early =
        |file: fs::DirEntry| file.file_name() == TRIALS || file.file_name() == STUDY || is_draft(&file.path());
    fs::metadata(folder.join(TRIALS)).is_ok_and(|trials| trials.len() == 0)
        && fs::read_dir(folder).is_ok_and(|files| files.flatten().all(is_early))
}

fn is_draft(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == DRAFT_EXTENSION)
}

fn claim_new(metadata: &RunMetadata) -> io::Result<PathBuf> {
    fs::create_dir_all("corewise-runs")?;
    let time = metadata.started.strftime("%Y%m%d-%H%M%S");
    let mut path = PathBuf::from(format!("corewise-runs/{time}-{}", metadata.question));
    for number in 2.. {
        match fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                path.set_file_name(format!("{time}.{number}-{}", metadata.question));
            }
            made => return made.map(|()| path),
        }
    }
    Ok(path)
}

fn replace(path: &Path, text: &str) -> Result<(), CommandError> {
    writing::replace(path, text.as_bytes(), Readers::Anyone).map_err(|error| unwritten(path, error))
}

fn ignore_not_found(error: io::Error) -> io::Result<()> {
    if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) }
}

fn bad(path: &Path, cause: impl std::fmt::Display) -> CommandError {
    ErrorCode::BadInput.with_message(format!("{}: {cause}", path.display()))
}

#[cfg(test)]
mod tests {
    use corewise_model::load::Load;
    use corewise_model::measurement::{Measurement, TierCpuUsage};
    use corewise_model::reading::Reading;
    use corewise_model::trial::{TrialOutcome, TrialPurpose, TrialSpec};
    use corewise_model::units::Span;

    use super::*;

    #[test]
    fn tier_roles_come_from_names_only_if_the_run_recorded_none() {
        let tier = |name: &str| {
            let cpu = Reading::Unavailable(String::new());
            TierCpuUsage { name: name.to_owned(), host: String::new(), cpus: Default::default(), cpu }
        };
        let measured = Measurement { tiers: ["web", "php", "database"].map(tier).into(), ..Measurement::default() };
        let spec = TrialSpec::new(TrialPurpose::Probe, Load::OneOfEach, Span::default(), Span::default(), 0);
        let old = Trial::new(spec, TrialOutcome::Measured(measured.into()), Span::default());
        let recorded = Trial { backend_tiers: Some(BTreeSet::new()), ..old.clone() };
        assert_eq!(with_tier_roles(old).backend_tiers, Some(["database".to_owned()].into()));
        assert_eq!(with_tier_roles(recorded.clone()), recorded);
    }
}
