//! A man page for each command.

use std::io;
use std::path::Path;

use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use corewise_lab::writing::{OutputFolder, Overwrite, unwritten};
use corewise_model::results::CommandError;

pub fn write(root: Command, folder: &Path, force: bool) -> Result<(), CommandError> {
    let mut root = root.disable_help_subcommand(true);
    root.build();
    let output = OutputFolder::begin(folder)?;
    write_tree(&root, output.draft()).map_err(|error| unwritten(folder, error))?;
    output.keep(Overwrite { force, inputs: &[] })
}

fn write_tree(command: &Command, folder: &Path) -> io::Result<()> {
    let source = concat!("corewise ", env!("CARGO_PKG_VERSION"));
    let man = Man::new(command.clone().after_help(None::<&str>)).source(source).manual("User Commands");
    let mut page = Vec::new();
    man.render(&mut page)?;
    page.extend(notes_and_examples(command).to_roff().bytes());
    std::fs::write(folder.join(man.get_filename()), page)?;
    command.get_subcommands().filter(|inner| !inner.is_hide_set()).try_for_each(|inner| write_tree(inner, folder))
}

/// The end of `--help`, which clap_mangen would run together in one paragraph.
fn notes_and_examples(command: &Command) -> Roff {
    let (text, mut roff) = (command.get_after_help().map(ToString::to_string).unwrap_or_default(), Roff::new());
    let (notes, examples) = text.split_once("Examples:\n").unwrap_or((&text, ""));
    if !notes.is_empty() {
        roff.control("SH", ["NOTES"]).text([roman(notes.trim())]);
    }
    roff.control("SH", ["EXAMPLES"]).control("nf", []);
    for line in examples.lines() {
        roff.text([roman(line.trim())]);
    }
    roff.control("fi", []);
    roff
}
