//! A list of URLs or paths, which are asked for in turn. Their hosts are dropped.

use corewise_model::refuse;
use corewise_model::text::BadInput;

use super::within_limit;
use crate::Requests;
use crate::pick::Pick;
use crate::request::{Path, without_host};
use crate::step::{ALL, Step};

pub fn parse(text: &str) -> Result<Requests, BadInput> {
    let (separator, unit) = if text.contains('\0') { ('\0', "entry") } else { ('\n', "line") };
    let mut steps = Vec::new();
    for (entry, number) in text.split(separator).map(str::trim).zip(1..) {
        let entry = if separator == '\n' { cell(entry) } else { entry };
        if !entry.is_empty() && !entry.starts_with('#') {
            let path = lone(entry).and_then(path).map_err(|cause| cause.within(format!("{unit} {number}")))?;
            steps.push(Step::get(ALL, &path));
            within_limit(steps.len())?;
        }
    }
    within_limit(steps.len())?;
    Ok(Requests { steps, pick: Pick::InTurn })
}

/// A line without what a spreadsheet adds: empty cells after it, and quotes around it.
fn cell(line: &str) -> &str {
    let line = line.trim_end_matches([';', ',', '\t', ' ']);
    line.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(line).trim()
}

fn lone(entry: &str) -> Result<&str, BadInput> {
    let before_query = entry.split('?').next().unwrap_or_default();
    if entry.contains(char::is_whitespace) {
        refuse!("write one URL or path and nothing else, with %20 for a space")
    } else if [";/", ",/", ";http", ",http"].iter().any(|next| before_query.contains(next)) {
        refuse!("write one URL or path a line; in one, write %3B for a semicolon and %2C for a comma")
    } else {
        Ok(entry)
    }
}

pub fn path(url: &str) -> Result<Path, BadInput> {
    match without_host(url.as_bytes()) {
        rest if rest.len() < url.len() || url.starts_with('/') => Ok(Path::new(&String::from_utf8_lossy(rest))),
        _ => refuse!("this is neither a path, which starts with /, nor a URL, which starts with http:// or https://"),
    }
}
