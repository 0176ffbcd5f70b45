//! A list of URLs or paths, which are requested in order. Their hosts are dropped.

use std::borrow::Cow;

use corewise_model::classes::ALL;
use corewise_model::refuse;
use corewise_model::text::BadInput;

use super::csv::{SEPARATORS, is_padding, named_separator, until_closing_quote};
use super::input::check_request_count;
use crate::Requests;
use crate::pick::Pick;
use crate::request::{Path, without_host};
use crate::step::Step;

/// Column headings that are skipped above the first entry.
const HEADINGS: [&str; 7] = ["url", "urls", "uri", "path", "paths", "address", "page"];

/// Parses a list. The file's `name` matters only for its extension.
pub fn parse(name: &str, text: &str) -> Result<Requests, BadInput> {
    let is_wlog = text.contains('\0');
    let (separator, unit) = if is_wlog { ('\0', "entry") } else { ('\n', "line") };
    let (mut steps, mut lines) = (Vec::new(), Vec::new());
    for (line, number) in text.split(separator).map(|line| line.trim_matches(is_padding)).zip(1..) {
        let placed = |cause: BadInput| cause.within(format!("{unit} {number}"));
        if line.starts_with('#') || named_separator(line).is_some() {
            continue;
        }
        let entry = if is_wlog { line.into() } else { first_cell(line).map_err(placed)? };
        let is_heading = steps.is_empty() && HEADINGS.iter().any(|heading| entry.eq_ignore_ascii_case(heading));
        if !entry.is_empty() && !entry.starts_with('#') && !is_heading {
            steps.push(Step::get(ALL, &single_url(&entry).and_then(literal_path).map_err(placed)?));
            lines.push((line, number));
            check_request_count(steps.len())?;
        }
    }
    check_request_count(steps.len())?;
    if !is_wlog {
        refuse_columns(&lines, name.to_lowercase().ends_with(".csv"))?;
    }
    Ok(Requests { steps, pick: Pick::InTurn })
}

/// A line without what a spreadsheet adds: empty cells after it, and quotes around it.
fn first_cell(line: &str) -> Result<Cow<'_, str>, BadInput> {
    let line = line.trim_end_matches([';', ',', '\t', ' ']);
    match line.strip_prefix('"').map(until_closing_quote).transpose()? {
        None => Ok(line.into()),
        Some((cell, "")) => Ok(cell.trim().to_owned().into()),
        Some(_) => refuse!("text follows the closing quote; a list has one URL or path a line, and no other column"),
    }
}

/// Rejects an entry that holds more than one URL.
fn single_url(entry: &str) -> Result<&str, BadInput> {
    let before_query = entry.split('?').next().unwrap_or_default();
    if entry.contains(char::is_whitespace) {
        refuse!("write one URL or path and nothing else, with %20 for a space")
    } else if [";/", ",/", ";http", ",http"].iter().any(|next| before_query.contains(next)) {
        refuse!("write one URL or path a line; in one, write %3B for a semicolon and %2C for a comma")
    } else {
        Ok(entry)
    }
}

/// Rejects a table, such as `/a,120`. URLs may hold separators too, so most lines must have the separator, and in one
/// it must be unlikely to belong to the URL: in its last segment, or anywhere in a CSV file, and not before
/// `name=value`.
fn refuse_columns(lines: &[(&str, usize)], is_csv: bool) -> Result<(), BadInput> {
    for separator in SEPARATORS {
        let split = lines.iter().filter(|(line, _)| !line.starts_with('"'));
        let split: Vec<_> = split.filter_map(|&(line, number)| Some((line.split_once(separator)?, number))).collect();
        let has_column = |((url, rest), _): &&((&str, &str), usize)| {
            let cell = rest.split(separator).find(|cell| !cell.is_empty()).unwrap_or_default();
            let is_in_folder = cell.contains('/') && cell.contains(['.', '_']);
            !cell.is_empty() && !cell.contains('=') && (is_csv || !(url.contains('?') || is_in_folder))
        };
        if let Some((_, number)) = split.iter().find(has_column).filter(|_| 2 * split.len() > lines.len()) {
            return refuse!(
                "line {number}: a second column seems to follow '{separator}'; remove it, or put each line in double \
                 quotes if the '{separator}' belongs to its URL"
            );
        }
    }
    Ok(())
}

/// Parses a path in a format that has no `{{values}}`.
pub fn literal_path(url: &str) -> Result<Path, BadInput> {
    match url.contains("{{env.") {
        true => refuse!("{{{{env.NAME}}}} is filled in only in a TOML workload"),
        false => path(url),
    }
}

pub fn path(url: &str) -> Result<Path, BadInput> {
    match without_host(url.as_bytes()) {
        rest if rest.len() < url.len() || url.starts_with('/') => Ok(Path::new(&String::from_utf8_lossy(rest))),
        _ => refuse!("this is neither a path, which starts with /, nor a URL, which starts with http:// or https://"),
    }
}
