//! Parses a user's workload file, in any of its formats.

mod builder;
mod csv;
mod httperf;
mod input;
mod list;
mod multipart;
mod names;
mod schema;
mod script;
mod steps;
mod table;
mod variables;

use corewise_model::refuse;
use corewise_model::text::{BadInput, decode};
use corewise_model::units::Span;

pub use self::input::{ParseContext, read};
pub use self::names::json_keys;
use crate::{Traffic, Workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Toml,
    /// URLs or paths, one on each line or separated by NUL bytes as for httperf's `--wlog`.
    List,
    /// Sessions in the format of httperf's `--wsesslog`.
    Sessions,
}

#[derive(Debug)]
pub struct WorkloadFile {
    pub format: Format,
    /// It has nothing yet of what flags set, such as the timeout.
    pub workload: Workload,
    pub text: String,
    /// The files that it names, each with its content.
    pub attachments: Vec<(String, Vec<u8>)>,
}

/// Parses a workload file. Its `name` matters only for its extension.
pub fn parse(name: &str, bytes: &[u8], context: &ParseContext) -> Result<WorkloadFile, BadInput> {
    let text = decode(bytes)?.into_owned();
    let (format, mut attachments) = (format_of(name, &text)?, Vec::new());
    let plain = |traffic| Workload::new(traffic, Span::default());
    let workload = match format {
        Format::Toml => script::parse(&text, context, &mut attachments)?,
        Format::List => plain(Traffic::Requests(list::parse(name, &text)?)),
        Format::Sessions => plain(Traffic::Visits(httperf::parse(&text, context.default_think)?)),
    };
    Ok(WorkloadFile { format, workload, text, attachments })
}

fn format_of(name: &str, text: &str) -> Result<Format, BadInput> {
    let is_comment = |line: &str| line.is_empty() || line.starts_with('#') || csv::named_separator(line).is_some();
    let lines = || text.lines().zip(1..).filter(|(line, _)| !is_comment(line.trim()));
    let is_toml = |line: &str| {
        let key = line.split_once('=').map(|(key, _)| key.trim());
        line.trim().starts_with('[')
            || key.is_some_and(|key| key.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '.')))
    };
    let has_option = |line: &str| line.split_whitespace().skip(1).any(httperf::is_option);
    let is_indented = |line: &str| line.starts_with([' ', '\t']);
    let Some((first, _)) = lines().next() else { return refuse!("there is no request in it") };
    let name = name.to_lowercase();
    if name.ends_with(".toml") || is_toml(first) {
        Ok(Format::Toml)
    } else if name.ends_with(".wsesslog") || lines().any(|(line, _)| has_option(line)) {
        Ok(Format::Sessions)
    } else if let Some((_, number)) = lines().find(|(line, _)| is_indented(line) && !is_indented(first)) {
        refuse!(
            "line {number} is indented; for httperf's sessions end the file's name in .wsesslog, and for a list of \
             URLs remove the indent"
        )
    } else {
        Ok(Format::List)
    }
}
