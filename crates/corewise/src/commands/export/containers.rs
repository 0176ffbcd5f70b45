//! The export of a compose file or an image.

use std::path::Path;

use corewise_model::text::BadInput;
use corewise_stack::{ContainerDeployment, ExportedCompose};

use super::files::{APPLY_SCRIPT, Files, README, UNDO_SCRIPT};
use crate::secrets::redact::{MASK, Redactor};
use crate::study::Study;

pub fn files(study: &Study, deployment: &ContainerDeployment, folder: &Path) -> Result<Files, BadInput> {
    let from_environment = study.environment_values()?;
    let is_secret = |name: &str, value: &str| {
        study.shown_setting(None, name, value, &mut Redactor::default()).contains(MASK)
            || from_environment.values().any(|secret| value.contains(secret))
    };
    let ExportedCompose { file_name: name, text, command } = deployment.export(folder, is_secret)?;
    let mut readme = format!(
        "# A deployment from corewise\n\n`{name}` has the settings that were chosen. Start it with:\n\n    {command}\n\n\
         A variable whose value may be secret is not written here; set it in the environment.\n"
    );
    if study.deployment.tune_host {
        readme += &format!("\nAs root, `{APPLY_SCRIPT}` makes the host settings, and `{UNDO_SCRIPT}` undoes them.\n");
    }
    Ok([(name.to_owned(), text), (README.to_owned(), readme)].into())
}
