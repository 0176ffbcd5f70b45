//! `corewise generate`: what shells, `man` and editors need, all derived from the flags.

mod choices;
mod man;
mod schema;

use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use clap::{Arg, Args, Subcommand, ValueEnum};
use clap_complete::Shell;
use corewise_model::results::{CommandError, ErrorCode};
use corewise_stack::Stack;

use self::choices::choices;
use crate::output;

/// Write shell completions, man pages, or the JSON Schema of a study or a workload
#[derive(Args)]
#[command(after_help = "\
Examples:
  corewise generate completions bash > ~/.local/share/bash-completion/completions/corewise
  corewise generate man -o ~/.local/share/man/man1
  corewise generate schema > study.schema.json")]
pub struct Arguments {
    #[command(subcommand)]
    artifact: Artifact,
}

#[derive(Subcommand)]
enum Artifact {
    /// Print a shell's completion script
    #[command(after_help = "\
Examples:
  corewise generate completions bash > ~/.local/share/bash-completion/completions/corewise
  corewise generate completions fish > ~/.config/fish/completions/corewise.fish")]
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Write a man page for each command
    #[command(after_help = "Examples:\n  corewise generate man -o ~/.local/share/man/man1")]
    Man {
        /// The folder to write them to
        #[arg(short, long, value_name = "DIR")]
        out: PathBuf,
        /// Replace pages that are there, such as those of an earlier version
        #[arg(long)]
        force: bool,
    },
    /// Print the JSON Schema of a study or a workload file, for an editor
    #[command(after_help = "\
Examples:
  corewise generate schema > study.schema.json
  corewise generate schema workload > workload.schema.json")]
    Schema {
        /// The kind of file
        #[arg(default_value = "study")]
        kind: FileKind,
    },
}

#[derive(Clone, ValueEnum)]
enum FileKind {
    Study,
    Workload,
}

/// `root` is the definition of the whole command line.
pub fn run(arguments: Arguments, root: clap::Command) -> Result<(), CommandError> {
    let text = match arguments.artifact {
        Artifact::Completions { shell } => completions(shell, &root),
        Artifact::Schema { kind: FileKind::Workload } => {
            include_str!("../../../../../docs/workload.schema.json").to_owned()
        }
        Artifact::Schema { kind: FileKind::Study } => format!("{:#}\n", schema::of_study(&root)),
        Artifact::Man { out, force } => return man::write(root, &out, force),
    };
    output::print(&text).map_err(|error| ErrorCode::Internal.with_message(format!("cannot write the result: {error}")))
}

fn completions(shell: Shell, root: &clap::Command) -> String {
    // clap_complete would offer the hidden commands too.
    let shown = root.get_subcommands().filter(|command| !command.is_hide_set());
    let shown = shown.map(|command| command.clone().mut_args(with_names));
    let mut root = clap::Command::new("corewise").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut root, "corewise", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// Tells clap the names that a flag takes, so that they are completed.
fn with_names(flag: Arg) -> Arg {
    let names = match flag.get_id().as_str() {
        _ if !flag.get_possible_values().is_empty() => None,
        "stack" => Some(Stack::names().collect()),
        key => choices(key).map(<[_]>::to_vec),
    };
    names.into_iter().fold(flag, |flag, names| flag.value_parser(PossibleValuesParser::new(names)))
}
