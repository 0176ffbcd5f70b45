//! A user's workload file, in any of its forms.

mod cells;
mod httperf;
mod list;
mod names;
mod script;
mod spelling;
mod table;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use corewise_model::refuse;
use corewise_model::text::{BadInput, decode};
use corewise_model::units::Span;

use crate::Traffic;
use crate::values::Variable;

const MOST_BYTES: u64 = 16 << 20;
const MOST_REQUESTS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Toml,
    /// URLs or paths on lines, or between NUL bytes as httperf's `--wlog` has them.
    List,
    /// As httperf's `--wsesslog` has them.
    Sessions,
}

#[derive(Debug)]
pub struct Loaded {
    pub format: Format,
    pub traffic: Traffic,
    pub variables: Vec<Variable>,
    pub text: String,
    /// The files that it names, each with its content.
    pub attachments: Vec<(String, Vec<u8>)>,
}

/// What a file's meaning depends on beside its text.
pub struct Surroundings<'a> {
    /// Where the files that it names are.
    pub folder: &'a Path,
    pub environment: &'a dyn Fn(&str) -> Option<Vec<u8>>,
    /// After a page of a script that gives no time.
    pub default_think: Span,
}

/// `name` is the file's, for its extension.
pub fn parse(name: &str, bytes: &[u8], surroundings: &Surroundings) -> Result<Loaded, BadInput> {
    let text = decode(bytes)?.into_owned();
    let (format, mut variables, mut attachments) = (format_of(name, &text)?, Vec::new(), Vec::new());
    let traffic = match format {
        Format::Toml => script::parse(&text, surroundings, &mut variables, &mut attachments)?,
        Format::List => Traffic::Requests(list::parse(name, &text)?),
        Format::Sessions => Traffic::Visits(httperf::parse(&text, surroundings.default_think)?),
    };
    Ok(Loaded { format, traffic, variables, text, attachments })
}

pub fn read(path: &Path) -> Result<Vec<u8>, BadInput> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes)) {
        Ok(length) if length as u64 > MOST_BYTES => refuse!("{} is over the limit of 16 MiB", path.display()),
        Ok(_) => Ok(bytes),
        Err(error) => refuse!("cannot read {}: {error}", path.display()),
    }
}

fn line_at(text: &[u8], offset: usize) -> usize {
    text.iter().take(offset).filter(|&&byte| byte == b'\n').count() + 1
}

fn format_of(name: &str, text: &str) -> Result<Format, BadInput> {
    let is_remark = |line: &str| line.is_empty() || line.starts_with('#') || cells::named_separator(line).is_some();
    let lines = || text.lines().zip(1..).filter(|(line, _)| !is_remark(line.trim()));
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

fn within_limit(requests: usize) -> Result<(), BadInput> {
    match requests {
        0 => refuse!("there is no request in it"),
        1..=MOST_REQUESTS => Ok(()),
        _ => refuse!("it is over the limit of 100,000 requests"),
    }
}
