//! Parses the numbers of a series, with the thousands and decimal separators of any locale.

use corewise_model::refuse;
use corewise_model::text::BadInput;

/// Thousands separators, besides dots and commas.
const THOUSANDS_SEPARATORS: [char; 7] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’', '_'];
/// No step has more requests than this.
const MAX_COUNT: f64 = 1e13;

pub fn is_number(cell: &str) -> bool {
    let is_part = |it: char| it.is_ascii_digit() || matches!(it, '.' | ',') || THOUSANDS_SEPARATORS.contains(&it);
    let is_grouped = cell.starts_with(|it: char| it.is_ascii_digit()) && cell.chars().all(is_part);
    is_grouped || cell.replace(',', ".").parse::<f64>().is_ok_and(f64::is_finite)
}

/// The decimal separator of a column.
#[derive(Clone, Copy, PartialEq)]
pub enum DecimalMark {
    Known(char),
    /// No number reveals it. A comma is then a thousands separator, unless the delimiter is a semicolon.
    Unknown {
        comma_groups: bool,
    },
}

impl DecimalMark {
    pub fn of<'a>(mut numbers: impl Iterator<Item = &'a str>, delimiter: char) -> Self {
        numbers.find_map(shown_mark).map_or(Self::Unknown { comma_groups: delimiter != ';' }, Self::Known)
    }
}

fn other(mark: char) -> char {
    if mark == '.' { ',' } else { '.' }
}

/// The decimal mark, if this number can be read in only one way.
fn shown_mark(number: &str) -> Option<char> {
    let at = number.rfind(['.', ','])?;
    let (whole, mark, after) = (&number[..at], char::from(number.as_bytes()[at]), &number[at + 1..]);
    if whole.contains(mark) {
        return Some(other(mark));
    }
    (after.len() != 3 || whole.len() > 3 || whole.starts_with('0')).then_some(mark)
}

/// Parses a count or a rate. Only a rate may have a fraction.
pub fn parse(text: &str, mark: DecimalMark, is_rate: bool) -> Result<f64, BadInput> {
    let mark = match mark {
        DecimalMark::Known(mark) => mark,
        DecimalMark::Unknown { comma_groups } if text.contains('.') || (text.contains(',') && !comma_groups) => {
            return refuse!(
                "'{text}' is not a count that can be read: its separator is ambiguous, as it may mark thousands or a \
                 fraction; save the numbers without separators"
            );
        }
        DecimalMark::Unknown { .. } => '.',
    };
    let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
    let groups: Vec<_> = whole.split(|it| it == other(mark) || THOUSANDS_SEPARATORS.contains(&it)).collect();
    // India has groups of two before the last.
    let is_group = |(index, group): (usize, &&str)| group.len() == 3 || (index > 0 && group.len() == 2);
    let is_grouped = groups[1..].iter().rev().enumerate().all(is_group);
    let plain = if fraction.is_empty() { groups.concat() } else { format!("{}.{fraction}", groups.concat()) };
    match plain.parse::<f64>().ok().filter(|number| is_grouped && (0.0..=MAX_COUNT).contains(number)) {
        Some(number) if is_rate || number.fract() == 0.0 => Ok(number),
        Some(_) => {
            refuse!("'{text}' is not a count, as it has a fraction; for rates, give the column the heading requests/s")
        }
        None => refuse!("'{text}' is not a count of requests"),
    }
}
