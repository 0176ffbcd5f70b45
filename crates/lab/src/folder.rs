//! The run folder. Each trial is on disk before the next starts, so a crash loses one at most.

pub(crate) mod positions;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use corewise_model::FORMAT_VERSION;
use corewise_model::answer::{Answer, Problem, ProblemCode};
use corewise_model::run::{Facts, Run};
use corewise_model::trial::Trial;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use self::positions::POSITIONS;

const STUDY: &str = "study.toml";
const FACTS: &str = "facts.json";
const CONFIGS: &str = "configs";
const TRIALS: &str = "trials.jsonl";
const RESULT: &str = "result.json";
const REPORT: &str = "report.html";
/// The extension of a file that is being written.
const DRAFT: &str = "part";

/// Whether a file is one of those that make up the run in a folder.
pub fn owns(folder: &Path, file: &Path) -> bool {
    let own = [STUDY, FACTS, CONFIGS, TRIALS, POSITIONS, RESULT, REPORT].map(|name| folder.join(name).canonicalize());
    file.canonicalize().is_ok_and(|file| own.iter().flatten().any(|own| file.starts_with(own)))
}

/// A run folder that this process alone writes to.
pub struct Folder {
    path: PathBuf,
    /// Open for appending, and locked.
    trials: File,
}

impl Folder {
    /// Makes the folder `out`, or else a new one under `corewise-runs`.
    pub fn create(out: Option<&Path>, study: &str, facts: &Facts) -> Result<Self, Problem> {
        let path = match out {
            Some(path) => claim(path).map(|()| path.to_owned())?,
            None => claim_new(facts).map_err(|error| unusable(Path::new("corewise-runs"), error))?,
        };
        // The facts come last, since they are what makes it a run folder.
        let folder = Self::lock(&path)?;
        folder.save_study(study)?;
        folder.save_facts(facts)?;
        Ok(folder)
    }

    /// Opens a folder to go on with it.
    pub fn resume(path: &Path) -> Result<(Self, Run), Problem> {
        read_facts(path)?;
        let folder = Self::lock(path)?;
        folder.keep_first(usize::MAX)?;
        let files = [path.to_owned(), path.join(CONFIGS)].into_iter().flat_map(fs::read_dir).flatten().flatten();
        files.map(|file| file.path()).filter(|file| is_draft(file)).for_each(|draft| drop(fs::remove_file(draft)));
        Ok((folder, read(path)?))
    }

    /// Cuts off the trials after so many, and a last line that is not whole.
    pub fn keep_first(&self, trials: usize) -> Result<(), Problem> {
        let path = self.path.join(TRIALS);
        let bytes = fs::read(&path).map_err(|error| bad(&path, error))?;
        let kept = whole_lines(&bytes).split_inclusive(|&byte| byte == b'\n').take(trials);
        self.trials.set_len(kept.map(|line| line.len() as u64).sum()).map_err(|error| unwritten(&path, error))
    }

    fn lock(path: &Path) -> Result<Self, Problem> {
        let trials =
            File::options().append(true).create(true).open(path.join(TRIALS)).map_err(|error| unusable(path, error))?;
        match trials.try_lock() {
            Err(fs::TryLockError::WouldBlock) => Err(bad(path, "another corewise is running there")),
            // Some network file systems have no locks, and a run is worth more than this check.
            _ => Ok(Self { path: path.to_owned(), trials }),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn append(&mut self, trial: &Trial) -> Result<(), Problem> {
        let mut append = || {
            // A result from before this trial no longer speaks for the folder.
            fs::remove_file(self.path.join(RESULT)).or_else(absent_is_fine)?;
            self.trials.write_all(&[serde_json::to_vec(trial)?, vec![b'\n']].concat())?;
            self.trials.sync_data()
        };
        append().map_err(|error| unwritten(&self.path.join(TRIALS), error))
    }

    pub fn save_study(&self, study: &str) -> Result<(), Problem> {
        replace(&self.path.join(STUDY), study)
    }

    pub fn save_facts(&self, facts: &Facts) -> Result<(), Problem> {
        save_json(&self.path.join(FACTS), facts)
    }

    pub fn save_configs(&self, configs: &BTreeMap<String, String>) -> Result<(), Problem> {
        let folder = self.path.join(CONFIGS);
        fs::create_dir_all(&folder).map_err(|error| unwritten(&folder, error))?;
        configs.iter().try_for_each(|(name, text)| replace(&folder.join(name.replace('/', "_")), text))
    }

    pub fn save_answer(&self, answer: &Answer) -> Result<(), Problem> {
        save_json(&self.path.join(RESULT), answer)
    }
}

pub fn save_json(path: &Path, value: &impl serde::Serialize) -> Result<(), Problem> {
    replace(path, &(serde_json::to_string_pretty(value).map_err(|error| unwritten(path, error.into()))? + "\n"))
}

/// Refuses a path that is neither free nor an empty folder.
pub fn refuse_filled(path: &Path) -> Result<(), Problem> {
    match fs::read_dir(path).map(|mut entries| entries.next()) {
        Ok(Some(_)) if path.join(FACTS).exists() => {
            Err(bad(path, "the folder is not empty; name a new one, or go on with its run with --resume"))
        }
        Ok(Some(_)) => Err(bad(path, "the folder is not empty; name a new one")),
        other => other.map(drop).or_else(absent_is_fine).map_err(|error| bad(path, error)),
    }
}

pub fn save_report(folder: &Path, html: &str) -> Result<(), Problem> {
    replace(&folder.join(REPORT), html)
}

/// Reads a run, finished or not.
pub fn read(path: &Path) -> Result<Run, Problem> {
    let facts = read_facts(path)?;
    let text = |path: PathBuf| fs::read_to_string(&path).map_err(|error| bad(&path, error));
    let mut configs = BTreeMap::new();
    for entry in fs::read_dir(path.join(CONFIGS)).into_iter().flatten().flatten().filter(|it| !is_draft(&it.path())) {
        configs.insert(entry.file_name().to_string_lossy().into_owned(), text(entry.path())?);
    }
    let lines = fs::read(path.join(TRIALS)).map_err(|error| bad(&path.join(TRIALS), error))?;
    let trials = serde_json::Deserializer::from_slice(whole_lines(&lines)).into_iter().collect::<Result<_, _>>();
    Ok(Run {
        study: text(path.join(STUDY))?,
        facts,
        configs,
        trials: trials.map_err(|error| bad(&path.join(TRIALS), error))?,
        answer: path.join(RESULT).exists().then(|| read_json(&path.join(RESULT))).transpose()?,
    })
}

/// Where the run was made, if this file is a run's study and that folder is still there.
pub fn origin(study: &Path) -> Option<PathBuf> {
    let folder = study.parent().filter(|_| study.ends_with(STUDY))?;
    read_facts(folder).ok()?.directory.filter(|origin| origin.is_dir())
}

fn read_facts(folder: &Path) -> Result<Facts, Problem> {
    #[derive(Deserialize)]
    struct Versioned {
        format_version: u32,
    }
    let path = folder.join(FACTS);
    if is_stillborn(folder) {
        return Err(bad(folder, "the run ended before it had begun; give its command again, without --resume"));
    } else if !path.exists() {
        return Err(bad(folder, format!("this is not a run folder: it has no {FACTS}")));
    }
    match read_json::<Versioned>(&path)?.format_version {
        1..=FORMAT_VERSION => read_json(&path),
        version => Err(bad(folder, format!("it has format version {version}, which needs a newer corewise"))),
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Problem> {
    serde_json::from_slice(&fs::read(path).map_err(|error| bad(path, error))?).map_err(|error| bad(path, error))
}

/// A last line without its end was cut by a crash.
fn whole_lines(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1)]
}

fn claim(path: &Path) -> Result<(), Problem> {
    if !is_stillborn(path) {
        refuse_filled(path)?;
    }
    fs::create_dir_all(path).map_err(|error| unusable(path, error))
}

/// Whether a kill or a full disk stopped the making of this folder, so that it holds nothing worth keeping.
fn is_stillborn(folder: &Path) -> bool {
    let is_early =
        |file: fs::DirEntry| file.file_name() == TRIALS || file.file_name() == STUDY || is_draft(&file.path());
    fs::metadata(folder.join(TRIALS)).is_ok_and(|trials| trials.len() == 0)
        && fs::read_dir(folder).is_ok_and(|files| files.flatten().all(is_early))
}

fn is_draft(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == DRAFT)
}

fn claim_new(facts: &Facts) -> io::Result<PathBuf> {
    fs::create_dir_all("corewise-runs")?;
    let time = facts.started.strftime("%Y%m%d-%H%M%S");
    let mut path = PathBuf::from(format!("corewise-runs/{time}-{}", facts.question));
    for number in 2.. {
        match fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                path.set_file_name(format!("{time}.{number}-{}", facts.question));
            }
            made => return made.map(|()| path),
        }
    }
    Ok(path)
}

/// A reader sees the old file or the new, never part of one.
fn replace(path: &Path, text: &str) -> Result<(), Problem> {
    let draft = path.with_added_extension(DRAFT);
    fs::write(&draft, text).and_then(|()| fs::rename(&draft, path)).map_err(|error| {
        drop(fs::remove_file(&draft));
        unwritten(path, error)
    })
}

fn absent_is_fine(error: io::Error) -> io::Result<()> {
    if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) }
}

fn bad(path: &Path, cause: impl std::fmt::Display) -> Problem {
    ProblemCode::BadInput.because(format!("{}: {cause}", path.display()))
}

/// The user has named a place that will not do, unless it is only out of room.
fn unusable(path: &Path, error: io::Error) -> Problem {
    if is_full(&error) { unwritten(path, error) } else { bad(path, error) }
}

fn unwritten(path: &Path, error: io::Error) -> Problem {
    let cause = if is_full(&error) { "the disk is full".to_owned() } else { error.to_string() };
    ProblemCode::Internal.because(format!("cannot write {}: {cause}", path.display()))
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}
