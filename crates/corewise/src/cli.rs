//! The table of commands: parses the arguments, runs the command and prints its result.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use corewise_model::results::{CommandError, CommandResult, ErrorCode};

use crate::commands::{
    adapt, capacity, compare, cost, explain, generate, hidden, host, init, load, replay, report, scale, serve, site,
    survey, trace, tune,
};
use crate::secrets::redact::Redactor;
use crate::{help, output};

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

#[derive(Subcommand)]
enum Command {
    Capacity(capacity::Arguments),
    Load(load::Arguments),
    Scale(scale::Arguments),
    Explain(explain::Arguments),
    Tune(tune::Arguments),
    Compare(compare::Arguments),
    Survey(survey::Arguments),
    Cost(cost::Arguments),
    Replay(replay::Arguments),
    Trace(trace::Arguments),
    Host(host::Arguments),
    Adapt(adapt::Arguments),
    Report(report::Arguments),
    Init(init::Arguments),
    Serve(serve::Arguments),
    Site(site::Arguments),
    Generate(generate::Arguments),
    /// Run trials for another corewise, which controls it over standard input and output
    #[command(hide = true)]
    Agent,
    /// Respond to the queries of a generated site's PHP page
    #[command(hide = true)]
    Backend {
        address: SocketAddr,
    },
}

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
fn without_secrets(error: clap::Error) -> clap::Error {
    let text = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let (argument, value, mut redactor) =
        (text(ContextKind::InvalidArg), text(ContextKind::InvalidValue), Redactor::default());
    let (typed, shown) = match (error.kind(), argument.split(' ').next().unwrap_or_default()) {
        (ErrorKind::UnknownArgument, _) => (&argument, redactor.arguments(std::slice::from_ref(&argument)).concat()),
        (ErrorKind::ValueValidation, "--header") => (&value, redactor.header(&value)),
        (ErrorKind::ValueValidation, "--env" | "--set") => (&value, redactor.data(&value)),
        (ErrorKind::ValueValidation, "--path" | "--ready") => (&value, redactor.url(&value)),
        _ => return error,
    };
    if *typed == shown {
        return error;
    }
    // Its tip has the word after a space, as in '-- -word'.
    let hidden = |message: String, start| message.replace(&format!("{start}{typed}'"), &format!("{start}{shown}'"));
    clap::Error::raw(error.kind(), ["'", " "].into_iter().fold(refusal(&error).message, hidden) + "\n")
}

fn refusal(error: &clap::Error) -> CommandError {
    ErrorCode::BadInput.with_message(error.to_string().trim_start_matches("error: ").trim_end())
}

/// None for a command that has no result to print.
fn execute(chosen: Command) -> Result<Option<CommandResult>, CommandError> {
    match chosen {
        Command::Capacity(arguments) => capacity::run(arguments).map(Some),
        Command::Load(arguments) => load::run(arguments).map(Some),
        Command::Scale(arguments) => scale::run(arguments).map(Some),
        Command::Explain(arguments) => explain::run(arguments).map(Some),
        Command::Tune(arguments) => tune::run(arguments).map(Some),
        Command::Compare(arguments) => compare::run(arguments).map(Some),
        Command::Survey(arguments) => survey::run(arguments).map(Some),
        Command::Cost(arguments) => cost::run(arguments).map(Some),
        Command::Replay(arguments) => replay::run(arguments).map(Some),
        Command::Trace(arguments) => trace::run(arguments).map(Some),
        Command::Host(arguments) => host::run(arguments).map(Some),
        Command::Adapt(arguments) => adapt::run(arguments).map(Some),
        Command::Report(arguments) => report::run(&arguments).map(Some),
        Command::Init(arguments) => init::run(&arguments).map(|()| None),
        Command::Serve(arguments) => serve::run(arguments).map(|()| None),
        Command::Site(arguments) => site::run(&arguments).map(|()| None),
        Command::Generate(arguments) => generate::run(arguments, command()).map(|()| None),
        Command::Agent => hidden::agent().map(|()| None),
        Command::Backend { address } => hidden::backend(address).map(|()| None),
    }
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
    fn each_stored_command_name_is_a_command() {
        use crate::run_command::RunCommand::*;
        for stored in [Capacity, Load, Replay, Scale, Explain, Tune, Compare, Survey, Cost] {
            assert!(command().find_subcommand(stored.to_string()).is_some());
        }
    }

    #[test]
    fn each_command_in_the_manual_parses() {
        let commands = manual::commands();
        assert!(commands.len() > 50);
        commands.iter().for_each(|(page, words)| assert_parses(page, words));
    }
}
