//! Parses the arguments, runs the command and prints its result.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use corewise_model::results::{CommandError, CommandResult, ErrorCode};
use corewise_workload::request::Path;

use crate::command_table::with_commands;
use crate::secrets::redact::Redactor;
use crate::{commands, help, output};

/// Load testing for web stacks: the capacity of a server within a latency SLO, how it scales, and its bottleneck
#[derive(Parser)]
#[command(
    version,
    max_term_width = 120,
    after_help = "\
Examples:
  corewise capacity
  corewise capacity http://127.0.0.1:8080/ --slo 'p99<20ms'
  corewise survey --stack nginx --budget 30m"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

macro_rules! define_command {
    (
        make_a_run: [$($run:ident($run_module:ident) = $name:literal,)+]
        have_a_result: [$($other:ident($other_module:ident)),+]
        have_no_result: [$($quiet:ident($quiet_module:ident $(, $more:expr)?)),+]
    ) => {
        #[derive(Subcommand)]
        enum Command {
            $(#[command(name = $name)] $run(commands::$run_module::Arguments),)+
            $($other(commands::$other_module::Arguments),)+
            $($quiet(commands::$quiet_module::Arguments),)+
            /// Run trials for another corewise, which controls it over standard input and output
            #[command(hide = true)]
            Agent,
            /// Respond to the queries of a generated site's PHP page
            #[command(hide = true)]
            Backend { address: SocketAddr },
        }

        /// None for a command that has no result to print.
        fn execute(chosen: Command) -> Result<Option<CommandResult>, CommandError> {
            match chosen {
                $(Command::$run(arguments) => commands::$run_module::run(arguments).map(Some),)+
                $(Command::$other(arguments) => commands::$other_module::run(arguments).map(Some),)+
                $(Command::$quiet(arguments) => commands::$quiet_module::run(arguments $(, $more)?).map(|()| None),)+
                Command::Agent => commands::hidden::agent().map(|()| None),
                Command::Backend { address } => commands::hidden::backend(address).map(|()| None),
            }
        }
    };
}
with_commands!(define_command);

pub fn command() -> clap::Command {
    help::laid_out(Cli::command())
}

pub fn run() -> ExitCode {
    // Looked for before parsing, so that a mistake among the other flags is reported in JSON too.
    let json = std::env::args_os().any(|argument| argument == "--json");
    let outcome = match parse(std::env::args_os()) {
        Ok(command @ Command::Report(_)) => match execute(command) {
            // Whatever the run found, reporting it has worked.
            Ok(Some(result)) => return output::show(&result, json).unwrap_or(ExitCode::SUCCESS),
            other => other,
        },
        Ok(command) => execute(command),
        Err(error) if json && error.use_stderr() => Err(refusal(&error)),
        Err(error) => error.exit(),
    };
    match outcome.unwrap_or_else(|error| Some(CommandResult::from(error))) {
        Some(result) => output::show(&result, json).unwrap_or_else(|| output::exit_code(&result)),
        None => ExitCode::SUCCESS,
    }
}

fn parse(words: impl IntoIterator<Item = OsString>) -> Result<Command, clap::Error> {
    Cli::from_arg_matches_mut(&mut command().try_get_matches_from(words).map_err(without_secrets)?)
        .map(|cli| cli.command)
}

/// clap quotes the word that it refuses, which may be a header's value or the like.
fn without_secrets(mut error: clap::Error) -> clap::Error {
    let text = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let (argument, value, mut redactor) =
        (text(ContextKind::InvalidArg), text(ContextKind::InvalidValue), Redactor::default());
    let (quoted, shown) = match (error.kind(), argument.split(' ').next().unwrap_or_default()) {
        (ErrorKind::UnknownArgument, _) => {
            (ContextKind::InvalidArg, redactor.arguments(std::slice::from_ref(&argument)).concat())
        }
        (ErrorKind::ValueValidation, "--header") => (ContextKind::InvalidValue, redactor.header(&value)),
        (ErrorKind::ValueValidation, "--env" | "--set") => (ContextKind::InvalidValue, redactor.data(&value)),
        // The cause quotes the path too, so it is made again from the masked one.
        (ErrorKind::ValueValidation, "--path" | "--ready") => {
            let cause = redactor.url(&value).parse::<Path>().err().map(|cause| format!(": {cause}"));
            let message = format!("invalid value for '{argument}'{}\n", cause.unwrap_or_default());
            return clap::Error::raw(error.kind(), message);
        }
        _ => return error,
    };
    let shown = ContextValue::String(shown);
    if error.insert(quoted, shown.clone()) != Some(shown) {
        // The tip on passing the word as a value repeats it.
        error.remove(ContextKind::Suggested);
    }
    error
}

fn refusal(error: &clap::Error) -> CommandError {
    ErrorCode::BadInput.with_message(error.to_string().trim_start_matches("error: ").trim_end())
}

#[cfg(test)]
#[path = "../tests/cli/manual.rs"]
mod manual;

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_parses(place: &str, words: &[String]) {
        match Cli::try_parse_from(words.iter().skip_while(|word| *word == "sudo")) {
            Err(error) if error.use_stderr() => panic!("{place}: {words:?}: {error}"),
            _ => {}
        }
    }

    /// Returns the commands that have no example.
    fn check_examples(command: &clap::Command, path: &str) -> Vec<String> {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples = manual::commands_in(help.split_once("Examples:\n").unwrap_or_default().1);
        examples.iter().for_each(|words| assert_parses(path, words));
        let has_own = examples.iter().any(|words| words.join(" ").contains(path));
        let shown = command.get_subcommands().filter(|inner| !inner.is_hide_set());
        let missing = shown.flat_map(|inner| check_examples(inner, &format!("{path} {}", inner.get_name())));
        missing.chain((!has_own).then(|| path.to_owned())).collect()
    }

    #[test]
    fn each_commands_help_ends_with_examples_that_parse() {
        assert_eq!(check_examples(&command(), "corewise"), [""; 0]);
    }

    #[test]
    fn a_refusal_masks_the_value_and_still_says_what_is_wrong() {
        for (words, cause) in [
            (["-H", "Bearer hush1"], "write a header as"),
            (["--env", "hush1"], "write it as NAME=VALUE"),
            (["--path", "http://localhost/?a=hush1"], "is a URL"),
            (["localhost:1", "hush1"], "unexpected argument"),
            (["-k", "-- hush1"], "unexpected argument"),
        ] {
            let refused = parse(["corewise", "load"].into_iter().chain(words).map(OsString::from)).err().unwrap();
            let message = refusal(&refused).message;
            assert!(message.contains(cause) && !message.contains("hush"), "{message}");
        }
    }

    #[test]
    fn each_command_in_the_manual_parses() {
        let commands = manual::commands();
        assert!(commands.len() > 50);
        commands.iter().for_each(|(page, words)| assert_parses(page, words));
    }
}
