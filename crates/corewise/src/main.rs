//! The command line: arguments, progress and exit codes. This is the only crate that prints or exits.

mod cli;
mod commands;
mod help;
mod inquiry;
mod output;
mod progress;
mod resume;
mod secrets;
mod session;
mod signals;
mod study;

fn main() -> std::process::ExitCode {
    cli::run()
}
