//! The one place that prints a result or an error, and the exit code that goes with each.

use std::io::{self, Write};
use std::process::ExitCode;

use console::Term;
use corewise_model::results::{CommandResult, ErrorCode, ResultDetails};
use corewise_model::verdict::Verdict;
use corewise_report::{TerminalStyle, printable};

/// Prints the result. Returns an exit code only if that fails.
pub fn show(result: &CommandResult, json: bool) -> Option<ExitCode> {
    let width = Term::stdout().size_checked().map_or(100, |(_, columns)| usize::from(columns).clamp(40, 100));
    let text = if json {
        serde_json::to_string_pretty(result).map(|text| text + "\n").map_err(io::Error::from)
    } else {
        Ok(corewise_report::text(result, TerminalStyle { colour: console::colors_enabled(), width }))
    };
    let printed = text.and_then(|text| print(&text));
    if let Some(error) = &result.error {
        print_error(&error.message);
    }
    printed.err().map(|error| {
        print_error(&format!("cannot write the result: {error}"));
        code_of(ErrorCode::Internal)
    })
}

/// Prints to standard output. A closed pipe, as after `| head`, is not an error.
pub fn print(text: &str) -> io::Result<()> {
    let mut out = io::stdout();
    let written = out.write_all(text.as_bytes()).and_then(|()| out.flush());
    written.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

/// Prints a line to standard error, and ignores any failure to do so.
pub fn note(line: &str) {
    drop(writeln!(io::stderr(), "{line}"));
}

fn print_error(message: &str) {
    let message: Vec<_> = message.lines().map(printable).collect();
    note(&format!("{} {}", console::style("error:").red().bold().for_stderr(), message.join("\n")));
}

pub fn exit_code(result: &CommandResult) -> ExitCode {
    match (&result.error, &result.details) {
        (Some(error), _) => code_of(error.code),
        (None, Some(ResultDetails::Load(load))) if load.verdict == Verdict::Fail => code_of(ErrorCode::NoLoadMeetsSlo),
        (None, Some(ResultDetails::Replay(replay))) if replay.figures.verdict == Verdict::Fail => {
            code_of(ErrorCode::NoLoadMeetsSlo)
        }
        (None, _) => ExitCode::SUCCESS,
    }
}

fn code_of(code: ErrorCode) -> ExitCode {
    use ErrorCode::*;
    ExitCode::from(match code {
        NoLoadMeetsSlo | ServerCrashed | Regression => 1,
        BadInput => 2,
        Unreachable | ProbeFailed | StackFailed | GeneratorLimit | HostFailed => 3,
        Internal => 4,
        Undecided => 5,
        Interrupted => 130,
    })
}
