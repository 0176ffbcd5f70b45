//! `--export`: a deployment as files that run without corewise.

mod folder;
mod readme;
mod service;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use corewise_lab::{Server, Setup, writing};
use corewise_model::answer::{Problem, ProblemCode};
use corewise_model::refuse;
use corewise_model::text::BadInput;
use corewise_stack::{Export, Stack};

use crate::study::Study;
use crate::study::secrets::{MASK, Masker};

/// Stands for a credential. Unlike the usual mask, it is a plain word in every config.
const FILL_IN: &str = "FILL_IN";
const README: &str = "README.md";
const APPLY: &str = "host-apply.sh";
const UNDO: &str = "host-undo.sh";

/// Paths within the folder to their text.
type Files = BTreeMap<String, String>;

/// Refuses, before anything starts, a folder that could not take the files, or whose path does not suit this stack.
pub fn rehearse(study: &Study, setup: &Setup, folder: &Path) -> Result<(), Problem> {
    writing::check_room_for_folder(folder)?;
    locate(folder, study.force).and_then(|path| render(setup, &path)).map(drop).map_err(|cause| refused(folder, cause))
}

/// Gives the names of the files.
pub fn write(study: &Study, setup: &Setup, folder: &Path) -> Result<Vec<String>, Problem> {
    let failed = |error: io::Error| ProblemCode::Internal.because(format!("--export {}: {error}", folder.display()));
    let path = locate(folder, study.force).map_err(|cause| refused(folder, cause))?;
    let (export, mut files) = render(setup, &path).map_err(|cause| refused(folder, cause))?;
    if let Some(scripts) = setup.host.as_ref().map(|wanted| wanted.scripts()).transpose().map_err(failed)? {
        files.extend([(APPLY.to_owned(), scripts.apply), (UNDO.to_owned(), scripts.undo)]);
    }
    files.insert(README.to_owned(), readme::text(&export, &files, &path));
    folder::fill(&path, &files, &export)?;
    Ok(files.into_keys().collect())
}

fn refused(folder: &Path, cause: impl Display) -> Problem {
    ProblemCode::BadInput.because(format!("--export {}: {cause}", folder.display()))
}

/// The full path of a folder that may be filled.
fn locate(folder: &Path, force: bool) -> Result<PathBuf, BadInput> {
    let path = folder::claim(folder, force).map_err(|error| BadInput(error.to_string()))?;
    match path.to_str() {
        Some(text) if !text.contains(|c: char| c.is_control() || "\"\\$`".contains(c)) => Ok(path),
        _ => refuse!("configs cannot hold this path; name one without double quotes, backquotes, backslashes or $"),
    }
}

fn render(setup: &Setup, folder: &Path) -> Result<(Export, Files), BadInput> {
    let Server::Stack(description) = &setup.server else {
        return refuse!("a URL has no deployment to export; use --stack or --command");
    };
    let (masker, stack) = (Masker::new()?, description.stack());
    let export = description.export(folder, |name, value| hide(&masker, name, value))?;
    // The user's own stacks and commands may have paths that count from here.
    let is_shipped = Stack::names().any(|name| name == stack.name());
    let directory = std::env::current_dir().ok().filter(|_| !is_shipped);
    let mut own = service::files(&export, folder, directory.as_deref(), &masker);
    if export.site.is_some() {
        own.insert("site/index.html".to_owned(), "<!doctype html>\n<p>The server runs.\n".to_owned());
        if stack.is_dynamic() {
            own.insert("site/page.php".to_owned(), "<!doctype html>\n<p>PHP <?= PHP_VERSION ?> runs.\n".to_owned());
        }
    }
    if let Some(name) =
        export.files.keys().find(|name| own.contains_key(*name) || [APPLY, UNDO, README].contains(&name.as_str()))
    {
        return refuse!("the stack has a file '{name}', and so has an export; rename the stack's");
    }
    own.extend(export.files.clone());
    Ok((export, own))
}

/// A value without its credentials.
fn hide(masker: &Masker, name: &str, value: &str) -> String {
    match masker.mask_named(name, value) {
        masked if masked == value || value.is_empty() => value.to_owned(),
        masked => masked.replace(MASK, FILL_IN),
    }
}
