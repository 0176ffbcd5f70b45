//! A CSV file of values, whose first row names the columns.

use corewise_model::refuse;
use corewise_model::text::BadInput;

use super::{line_at, text_of};

pub struct Table {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

pub fn parse(bytes: &[u8]) -> Result<Table, BadInput> {
    let whole = text_of(bytes)?;
    // Excel's hint at the separator. Its line stays, so that the others keep their numbers.
    let text = whole.strip_prefix("sep=").and_then(|rest| rest.get(1..)).unwrap_or(&whole);
    // A spreadsheet separates by what its language leaves free. The names have none of these outside quotes.
    let names = text.lines().find(|line| line.contains(char::is_alphanumeric)).unwrap_or_default();
    let count = |delimiter: &u8| names.split('"').step_by(2).flat_map(str::bytes).filter(|c| c == delimiter).count();
    let delimiter = [b'\t', b';', b','].into_iter().max_by_key(count).unwrap_or(b',');

    let mut reader = csv::ReaderBuilder::new();
    reader.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
    let (mut columns, mut rows) = (Vec::<String>::new(), Vec::new());
    for record in reader.from_reader(text.as_bytes()).records() {
        let record = record.map_err(|error| BadInput(error.to_string()))?;
        let filled = record.len() - record.iter().rev().take_while(|cell| cell.is_empty()).count();
        let is_blank = record.iter().all(|cell| cell.chars().all(|c| matches!(c, ';' | ',')));
        match columns.len() {
            _ if is_blank => {}
            0 => columns = record.iter().take(filled).map(str::to_owned).collect(),
            wanted if (filled..=record.len()).contains(&wanted) => {
                rows.push(record.iter().take(wanted).map(str::to_owned).collect());
            }
            wanted => {
                // A record's position is before the empty lines that lead to it.
                let start = record.position().map_or(0, |position| position.byte() as usize);
                let empty = text.bytes().skip(start).take_while(|&byte| byte == b'\n').count();
                let (line, cells) = (line_at(text.as_bytes(), start) + empty, record.len());
                return refuse!("line {line}: it has {cells} cells, but the first row names {wanted} columns");
            }
        }
    }
    match columns.iter().enumerate().find(|&(at, name)| !name.is_empty() && columns[..at].contains(name)) {
        _ if rows.is_empty() => refuse!("it needs a row of column names, and then a row of values at least"),
        Some((_, name)) => refuse!("two columns are named '{name}'"),
        None => Ok(Table { columns, rows }),
    }
}
