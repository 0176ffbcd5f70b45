//! A CSV file of values, whose first row names the columns.

use std::borrow::Cow;
use std::collections::BTreeSet;

use corewise_model::refuse;
use corewise_model::text::{BadInput, decode};

use super::cells::{Cells, SEPARATORS, named_separator};
use super::line_at;
use crate::rows::Rows;

pub struct Table {
    pub columns: Vec<String>,
    pub rows: Rows,
}

pub fn parse(bytes: &[u8]) -> Result<Table, BadInput> {
    let whole = decode(bytes)?;
    if let Some(at) = whole.find('\0') {
        return refuse!("line {}: it holds a NUL byte; save the file as CSV in UTF-8", line_at(whole.as_bytes(), at));
    }
    let first = whole.lines().next().unwrap_or_default();
    // The end of the hint's line stays, so that the other lines keep their numbers.
    let (text, separator) = match named_separator(first) {
        Some(separator) => (&whole[first.len()..], separator),
        None => (&*whole, separator_of(&whole)),
    };

    let (mut cells, mut row) = (Cells::new(text, separator), Vec::new());
    let (mut columns, mut rows) = (Vec::<String>::new(), Rows::default());
    while let (line, true) = (cells.line, cells.read_row(&mut row)?) {
        let filled = row.len() - row.iter().rev().take_while(|cell| cell.is_empty()).count();
        let is_blank = row.iter().all(|cell| cell.chars().all(|c| matches!(c, ';' | ',')));
        let trimmed = || row.iter().take(filled).map(|cell| cell.trim());
        match columns.len() {
            _ if is_blank => {}
            0 => columns = trimmed().map(str::to_owned).collect(),
            // Files that were joined have their names again.
            2.. if trimmed().eq(&columns) => {}
            wanted if (filled..=row.len()).contains(&wanted) => rows.push(row.iter().take(wanted).map(Cow::as_ref)),
            wanted => {
                let cells = row.len();
                return refuse!("line {line}: it has {cells} cells, but the first row names {wanted} columns");
            }
        }
    }
    let mut seen = BTreeSet::new();
    match columns.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
        _ if rows.len() == 0 => refuse!("it needs a row of column names, and then a row of values at least"),
        Some(name) => refuse!("two columns are named '{name}'"),
        None => Ok(Table { columns, rows }),
    }
}

/// The separator that the row of names has most often outside quotes.
fn separator_of(text: &str) -> char {
    let names = text.lines().find(|line| line.contains(char::is_alphanumeric)).unwrap_or_default();
    let count =
        |separator: &char| names.split('"').step_by(2).map(|part| part.matches(*separator).count()).sum::<usize>();
    SEPARATORS.into_iter().rev().max_by_key(count).unwrap_or(',')
}
