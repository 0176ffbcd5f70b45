//! `--export`: a deployment as files that run without corewise.

mod containers;
mod files;
mod folder;
mod readme;
mod service;
#[cfg(test)]
mod tests;
mod values;

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use corewise_lab::{DeploymentSetup, writing};
use corewise_model::refuse;
use corewise_model::results::{CommandError, ErrorCode};
use corewise_model::text::BadInput;
use corewise_stack::{ExportedStack, ResolvedStack, Stack};

use self::files::{APPLY_SCRIPT, FILL_IN, Files, README, UNDO_SCRIPT};
use self::values::SecretValues;
use crate::secrets::private::PrivateFolder;
use crate::secrets::redact::{MASK, Redactor};
use crate::study::Study;

/// The form in which `--export` is stored. It is absolute, since a resumed run changes to the folder where it began.
pub fn absolute(folder: PathBuf) -> PathBuf {
    std::path::absolute(&folder).unwrap_or(folder)
}

/// Refuses, before anything starts, a folder that could not take the files, or whose path does not suit this stack.
pub fn check(study: &Study, setup: &DeploymentSetup, folder: &Path, force: bool) -> Result<(), CommandError> {
    writing::check_room_for_folder(folder)?;
    locate(folder, force)
        .and_then(|path| match setup.server.stack().and_then(ResolvedStack::containers) {
            Some(deployment) => containers::files(study, deployment, &path).map(drop),
            None => render(study, setup, &path, &PrivateFolder(None)).map(drop),
        })
        .map_err(|cause| refused(folder, cause))
}

/// Returns the names of the files.
pub fn write(
    study: &Study,
    setup: &DeploymentSetup,
    folder: &Path,
    force: bool,
    private: &PrivateFolder,
) -> Result<Vec<String>, CommandError> {
    let failed = |error: io::Error| ErrorCode::Internal.with_message(format!("--export {}: {error}", folder.display()));
    let path = locate(folder, force).map_err(|cause| refused(folder, cause))?;
    let scripts = setup.host_settings.as_ref().map(|settings| settings.scripts()).transpose().map_err(failed)?;
    let scripts = scripts.map(|it| [(APPLY_SCRIPT.to_owned(), it.apply), (UNDO_SCRIPT.to_owned(), it.undo)]);
    let mut files = Files::from_iter(scripts.into_iter().flatten());
    let export = if let Some(deployment) = setup.server.stack().and_then(ResolvedStack::containers) {
        files.extend(containers::files(study, deployment, &path).map_err(|cause| refused(folder, cause))?);
        ExportedStack::default()
    } else {
        let (export, own, values) = render(study, setup, &path, private).map_err(|cause| refused(folder, cause))?;
        files.extend(own);
        files.insert(README.to_owned(), readme::text(&export, &files, &path, values.store().as_deref()));
        export
    };
    folder::fill(&path, &files, &export)?;
    Ok(files.into_keys().collect())
}

fn refused(folder: &Path, cause: impl Display) -> CommandError {
    ErrorCode::BadInput.with_message(format!("--export {}: {cause}", folder.display()))
}

/// The full path of a folder that may be filled.
fn locate(folder: &Path, force: bool) -> Result<PathBuf, BadInput> {
    let path = folder::claim(folder, force).map_err(|error| BadInput(error.to_string()))?;
    match path.to_str() {
        Some(text) if !text.contains(|c: char| c.is_control() || "\"\\$`".contains(c)) => Ok(path),
        _ => refuse!("configs cannot hold this path; name one without double quotes, backquotes, backslashes or $"),
    }
}

fn render<'a>(
    study: &Study,
    setup: &DeploymentSetup,
    folder: &Path,
    private: &'a PrivateFolder,
) -> Result<(ExportedStack, Files, SecretValues<'a>), BadInput> {
    let Some(resolved) = setup.server.stack() else {
        return refuse!("a URL has no deployment to export; use --stack or --command");
    };
    let stack = resolved.stack();
    let shown = |name: &str, value: &str| study.shown_setting(Some(stack), name, value, &mut Redactor::default());
    let export = resolved.export(folder, |name, value| match shown(name, value) {
        masked if masked.contains(MASK) => FILL_IN.to_owned(),
        _ => value.to_owned(),
    })?;
    // The user's own stacks and commands may have paths that are relative to the current folder.
    let is_shipped = Stack::is_shipped(stack.name());
    let directory = std::env::current_dir().ok().filter(|_| !is_shipped);
    let addresses = export.addresses.iter().flat_map(|at| [at.to_string(), at.ip().to_string(), at.port().to_string()]);
    let is_known = |word: &str| {
        Path::new(word).starts_with(folder)
            || addresses.clone().any(|known| known == word)
            || resolved.settings().iter().any(|(name, value)| value == word && shown(name, value) == *value)
    };
    let mut values = SecretValues::new(study.environment_values()?, folder, private);
    let mut own =
        service::files(&export, folder, directory.as_deref(), |run| values.command(run, is_shipped, &is_known));
    if export.site.is_some() {
        own.insert("site/index.html".to_owned(), "<!doctype html>\n<p>The server runs.\n".to_owned());
        if stack.is_dynamic() {
            own.insert("site/page.php".to_owned(), "<!doctype html>\n<p>PHP <?= PHP_VERSION ?> runs.\n".to_owned());
        }
    }
    let is_taken =
        |name: &&String| own.contains_key(*name) || [APPLY_SCRIPT, UNDO_SCRIPT, README].contains(&name.as_str());
    if let Some(name) = export.files.keys().find(is_taken) {
        return refuse!("the stack has a file '{name}', and so has an export; rename the stack's");
    }
    own.extend(export.files.clone());
    Ok((export, own, values))
}
