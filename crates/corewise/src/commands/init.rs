//! `corewise init`.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use clap::Args;
use corewise_model::answer::{Problem, ProblemCode};
use corewise_stack::Stack;

use crate::output::note;
use crate::study::Study;

/// Write a commented study file
#[derive(Args)]
#[command(after_help = "\
Examples:
  corewise init
  corewise init nginx-php -o shop.toml")]
pub struct Arguments {
    /// The stack to study, whose settings the file lists: a name or a folder
    #[arg(default_value = "builtin")]
    stack: String,
    /// The file to write; it must not exist
    #[arg(short, long, value_name = "FILE", default_value = "study.toml")]
    out: PathBuf,
}

pub fn run(Arguments { stack, out }: &Arguments) -> Result<(), Problem> {
    let found = Stack::find(stack)?;
    // A folder is named in full, since paths in a study file count from that file.
    let is_folder = !Stack::names().any(|name| name == stack);
    let name =
        std::path::absolute(stack).ok().filter(|_| is_folder).map_or(stack.clone(), |path| path.display().to_string());
    let mut text = include_str!("study.toml").replace("\"builtin\"", &toml::Value::from(name).to_string());
    // The values that the settings would have here, where the stack can run here.
    let values =
        Study { stack: Some(stack.clone()), ..Study::default() }.check("init").map(|checked| checked.facts.settings);
    for (name, description) in found.settings() {
        let value = values.as_ref().ok().and_then(|values| values.get(name)).map_or("", String::as_str);
        let value = value.parse::<toml::Value>().unwrap_or_else(|_| value.into());
        text += &format!("\n# {}\n# {name} = {value}\n", description.replace('\n', " "));
    }
    let path = out.display();
    File::create_new(out).and_then(|mut file| file.write_all(text.as_bytes())).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => ProblemCode::BadInput.because(format!("{path} exists; name another file with -o")),
        _ => super::unwritable(out, ProblemCode::BadInput)(error),
    })?;
    note(&format!("Wrote {path}. Run it with: corewise capacity --study {}", shell_words::quote(&path.to_string())));
    Ok(())
}
