//! `corewise init`.

use std::path::{Path, PathBuf};

use clap::Args;
use corewise_lab::writing::{OutputFile, Overwrite, Readers};
use corewise_model::results::CommandError;
use corewise_stack::Stack;

use crate::experiment::ExperimentBuilder;
use crate::output::note;
use crate::run_command::RunCommand;
use crate::study::Study;
use crate::study::target::BUILTIN_STACK;

/// Write a study file to start from: a load test's configuration, with comments
#[derive(Args)]
#[command(after_help = "\
Examples:
  corewise init
  corewise init nginx-php -o shop.toml")]
pub struct Arguments {
    /// The stack to study, whose settings the file lists: a name or a folder
    #[arg(default_value = BUILTIN_STACK)]
    stack: String,
    /// The file to write
    #[arg(short, long, value_name = "FILE", default_value = "study.toml")]
    out: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

pub fn run(Arguments { ref stack, ref out, force }: Arguments) -> Result<(), CommandError> {
    let inputs = [stack.into(), Path::new(stack).join("stack.toml")];
    let file = OutputFile::claim(out, Overwrite { force, inputs: &inputs }, Readers::Anyone)?;
    let found = Stack::find(stack)?;
    // A folder is named in full, since paths in a study file are relative to that file.
    let is_folder = !Stack::is_shipped(stack);
    let name =
        std::path::absolute(stack).ok().filter(|_| is_folder).map_or(stack.clone(), |path| path.display().to_string());
    let mut text = include_str!("study_template.toml").replace("{{stack}}", &toml::Value::from(name).to_string());
    // The values that the settings would have here, where the stack can run here.
    let mut study = Study::default();
    study.target.stack = Some(stack.clone());
    let values =
        ExperimentBuilder::new(study).build(RunCommand::Capacity).map(|experiment| experiment.metadata.settings);
    for (name, description) in found.settings() {
        let value = values.as_ref().ok().and_then(|values| values.get(name)).map_or("", String::as_str);
        let value = value.parse::<toml::Value>().unwrap_or_else(|_| value.into());
        text += &format!("\n# {}\n# {name} = {value}\n", description.replace('\n', " "));
    }
    let path = out.display();
    file.write(text.as_bytes())?;
    note(&format!("Wrote {path}. Run it with: corewise capacity --study {}", shell_words::quote(&path.to_string())));
    Ok(())
}
