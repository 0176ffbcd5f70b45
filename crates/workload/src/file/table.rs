//! A CSV file of values, with a row that names the columns.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeSet;

use corewise_model::refuse;
use corewise_model::text::{BadInput, decode};

use super::csv::{CsvReader, SEPARATORS, is_padding, named_separator};
use super::input::line_at;
use crate::rows::Rows;

const MAX_LINES_ABOVE: usize = 30;

pub struct Table {
    pub columns: Vec<String>,
    pub rows: Rows,
}

/// Parses a CSV file, of which the workload uses the columns named in `used`.
pub fn parse(bytes: &[u8], used: &[&str]) -> Result<Table, BadInput> {
    let whole = decode(bytes)?;
    if let Some(at) = whole.find('\0') {
        return refuse!("line {}: it holds a NUL byte; save the file as CSV in UTF-8", line_at(whole.as_bytes(), at));
    }
    let lines_above = lines_above_names(&whole, used);
    let text = &whole[whole.split_inclusive('\n').take(lines_above).map(str::len).sum()..];
    let separator = whole.lines().next().and_then(named_separator).unwrap_or_else(|| separator_of(text));

    let (mut cells, mut row) = (CsvReader::new(text, separator, lines_above + 1), Vec::new());
    let (mut columns, mut rows) = (Vec::<String>::new(), Rows::default());
    while let (line, true) = (cells.line, cells.read_row(&mut row)?) {
        let filled = row.len() - row.iter().rev().take_while(|cell| cell.is_empty()).count();
        let is_blank = row.iter().all(|cell| cell.chars().all(|c| matches!(c, ';' | ',')));
        let trimmed = || row.iter().take(filled).map(|cell| cell.trim());
        match columns.len() {
            _ if is_blank => {}
            0 => columns = trimmed().map(str::to_owned).collect(),
            // Concatenated files repeat their header row.
            2.. if trimmed().eq(&columns) => {}
            width if (filled..=row.len()).contains(&width) => rows.push(row.iter().take(width).map(Cow::as_ref)),
            width => {
                let cells = row.len();
                return refuse!("line {line}: it has {cells} cells, but the first row names {width} columns");
            }
        }
    }
    let mut seen = BTreeSet::new();
    match columns.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
        _ if rows.len() == 0 => refuse!("it needs a row of column names, and then a row of values at least"),
        Some(name) if used.iter().any(|it| it == name) => refuse!("two columns are named '{name}'"),
        // Without a header row, the names are data.
        Some(_) => refuse!("two columns have the same name; the first row must name the columns"),
        None => Ok(Table { columns, rows }),
    }
}

/// How many lines come before the header row: a title, comments or Excel's `sep=;`. The header row is the first that
/// has the most of the `used` names.
fn lines_above_names(text: &str, used: &[&str]) -> usize {
    let names_in = |line: &str| {
        let cells = line.split(SEPARATORS).map(|cell| cell.trim_matches(|c| is_padding(c) || c == '"'));
        cells.filter(|cell| used.iter().any(|name| name.eq_ignore_ascii_case(cell))).count()
    };
    // The closing fence of a Markdown block would be taken for a value.
    let lines = text.lines().take(MAX_LINES_ABOVE).take_while(|line| !line.starts_with("```")).enumerate();
    let candidates = lines.filter(|(_, line)| named_separator(line).is_none());
    candidates.min_by_key(|(_, line)| Reverse(names_in(line))).map_or(0, |(above, _)| above)
}

/// The separator that the row of names has most often outside quotes.
fn separator_of(text: &str) -> char {
    let names = text.lines().find(|line| line.contains(char::is_alphanumeric)).unwrap_or_default();
    let count =
        |separator: &char| names.split('"').step_by(2).map(|part| part.matches(*separator).count()).sum::<usize>();
    SEPARATORS.into_iter().rev().max_by_key(count).unwrap_or(',')
}
