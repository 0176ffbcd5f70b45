//! The command line: arguments, progress and exit codes. This is the only crate that prints or exits.
//!
//! Each module uses only those after it: `cli`, `commands`, `run`, `experiment`, `study`, `secrets`.

mod cli;
mod command_table;
mod commands;
mod experiment;
mod help;
mod output;
mod run;
mod run_command;
mod secrets;
mod signals;
mod study;

fn main() -> std::process::ExitCode {
    corewise_sys::name_service::avoid_plugins();
    cli::run()
}
