//! Flag values and small configuration files. A value that is stored as text must round-trip.

#[path = "../../crates/corewise/src/study/address.rs"]
mod address;
#[allow(dead_code)]
#[path = "../../crates/corewise/src/commands/cost/file.rs"]
mod cost_file;
#[path = "../../crates/corewise/src/secrets/pattern.rs"]
mod pattern;
#[allow(dead_code)]
#[path = "../../crates/corewise/src/secrets/redact.rs"]
mod redact;
#[allow(dead_code)]
#[path = "../../crates/corewise/src/study/values.rs"]
mod values;

use std::fmt::{Debug, Display};
use std::str::FromStr;

use corewise_lab::launch::{Launcher, ServerLauncher};
use corewise_model::cpus::CpuList;
use corewise_model::deployment::CpuQuota;
use corewise_model::results::compare::Tolerance;
use corewise_model::slo::SloSpec;
use corewise_model::units::{Count, Rate, Span};
use corewise_stack::{ServerCommand, Stack};
use corewise_trace::RecordingTime;
use corewise_workload::request::{Header, Method, Path};

use crate::folder;

fn parse<T: FromStr>(input: &[u8]) -> Option<T> {
    str::from_utf8(input).ok()?.parse().ok()
}

/// Checks the round trip, which matters because a resumed run parses its study again and rejects any change.
fn round_trips<T: FromStr<Err: Debug> + Display>(input: &[u8]) -> Option<()> {
    let stored = parse::<T>(input)?.to_string();
    assert_eq!(stored.parse::<T>().expect(&stored).to_string(), stored);
    Some(())
}

pub fn slo(input: &[u8]) -> Option<()> {
    round_trips::<SloSpec>(input)
}

pub fn units(input: &[u8]) -> Option<()> {
    let stored = [round_trips::<Span>(input), round_trips::<CpuQuota>(input), round_trips::<RecordingTime>(input)];
    let others = [parse::<Rate>(input).map(drop), parse::<Count>(input).map(drop), parse::<Tolerance>(input).map(drop)];
    stored.into_iter().chain(others).flatten().next()
}

pub fn cpu_list(input: &[u8]) -> Option<()> {
    round_trips::<CpuList>(input)
}

/// The values of `-H`, `-X` and `--path`.
pub fn header(input: &[u8]) -> Option<()> {
    round_trips::<Method>(input);
    round_trips::<Path>(input);
    round_trips::<Header>(input)
}

pub fn launcher(input: &[u8]) -> Option<()> {
    round_trips::<Launcher>(input)
}

pub fn on(input: &[u8]) -> Option<()> {
    round_trips::<ServerLauncher>(input)
}

pub fn url(input: &[u8]) -> Option<()> {
    let url = address::parse_url(str::from_utf8(input).ok()?).ok()?;
    assert!(url.has_host() && url.port_or_known_default().is_some());
    assert_eq!(address::parse_url(url.as_str()).unwrap().origin(), url.origin());
    assert!(address::other_scheme(url.as_str()).is_none());
    Some(())
}

/// `--connect-to` changes only the host and the port.
pub fn connect_to(input: &[u8]) -> Option<()> {
    let from = address::parse_url("https://shop.test:8443/a?b").unwrap();
    let to = address::redirected(&from, str::from_utf8(input).ok()?).ok()?;
    assert_eq!((to.scheme(), to.username(), to.path(), to.query()), ("https", "", "/a", Some("b")));
    assert!(to.has_host());
    Some(())
}

/// The values of `--vary` and `--set`.
pub fn vary(input: &[u8]) -> Option<()> {
    let (key, text) = values::pair(str::from_utf8(input).ok()?).ok()?;
    assert!(!key.is_empty() && !key.contains('='));
    let listed = values::list(&key, &text).ok()?;
    assert!((1..=values::MAX_VALUES).contains(&listed.len()));
    assert!(listed.iter().all(|value| !value.is_empty() && !value.contains(',') && value.trim() == value.as_str()));
    Some(())
}

pub fn command(input: &[u8]) -> Option<()> {
    let command = ServerCommand { line: parse(input)?, ..ServerCommand::default() };
    Stack::of_command(&command, &Default::default()).ok().map(drop)
}

/// The input is a stack profile, a NUL, and its template `a.conf`.
pub fn stack(input: &[u8]) -> Option<()> {
    let folder = folder(["stack.toml", "a.conf"].into_iter().zip(input.split(|&byte| byte == 0)));
    Stack::find(folder.path().to_str()?).ok().map(drop)
}

pub fn cost(input: &[u8]) -> Option<()> {
    cost_file::CostFile::parse(str::from_utf8(input).ok()?).ok().map(|file| _ = file.terms())
}

/// A password is masked whatever precedes it.
pub fn secrets(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok().filter(|text| !text.contains("k7q2"))?;
    let mut redactor = redact::Redactor::default();
    // A shell would take the rest of the line for a comment, and never pass it on.
    let command = format!("app {} --password k7q2k7q2", text.replace('#', ""));
    let shown = [
        redactor.command(&command),
        redactor.url(&format!("/{text}?a&password=k7q2k7q2")),
        redactor.data(&format!("{text} k7q2k7q2")),
    ];
    assert!(shown.iter().all(|shown| !shown.contains("k7q2")), "{shown:?}");
    drop([
        redactor.header(text),
        redactor.variable(text),
        redactor.workload(text),
        redactor.request_lines(text),
        redact::recording_refusal(text),
    ]);
    (!redact::is_label(text)).then_some(())
}
