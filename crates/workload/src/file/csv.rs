//! Splits CSV text into cells. The `csv` crate cannot skip spaces before a quote, and never reports a stray or unclosed
//! one, so it would turn those mistakes into wrong values.

use std::borrow::Cow;

use corewise_model::refuse;
use corewise_model::text::BadInput;

/// The separators that spreadsheets and databases use, the most common first.
pub const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];

pub struct CsvReader<'a> {
    rest: &'a str,
    separator: char,
    /// The line on which the next row starts.
    pub line: usize,
}

impl<'a> CsvReader<'a> {
    pub fn new(text: &'a str, separator: char, line: usize) -> Self {
        Self { rest: text, separator, line }
    }

    /// Replaces `row` with the cells of the next row. Returns false at the end of the text.
    pub fn read_row(&mut self, row: &mut Vec<Cow<'a, str>>) -> Result<bool, BadInput> {
        row.clear();
        if self.rest.is_empty() {
            return Ok(false);
        }
        loop {
            let line = self.line;
            row.push(self.cell().map_err(|cause| cause.within(format!("line {line}")))?);
            match self.rest.strip_prefix(self.separator) {
                Some(rest) => self.rest = rest,
                None => break,
            }
        }
        (self.rest, self.line) = (self.rest.strip_prefix('\n').unwrap_or(self.rest), self.line + 1);
        Ok(true)
    }

    fn cell(&mut self) -> Result<Cow<'a, str>, BadInput> {
        let ends = [self.separator, '\n'];
        let is_space = |c: char| is_padding(c) && !ends.contains(&c);
        let start = self.rest.trim_start_matches(is_space);
        // `="007"` is how exports keep a spreadsheet from dropping the zeros.
        let Some(inside) = start.strip_prefix('"').or_else(|| start.strip_prefix("=\"")) else {
            let cell;
            (cell, self.rest) = start.split_at(start.find(ends).unwrap_or(start.len()));
            return Ok(cell.trim_end_matches(is_padding).into());
        };
        let (cell, after) = until_closing_quote(inside)?;
        self.rest = after.trim_start_matches(is_space);
        let lines = cell.matches('\n').count();
        self.line += lines;
        match lines {
            _ if self.rest.is_empty() || self.rest.starts_with(ends) => Ok(cell),
            0 => refuse!("text follows a closing quote; within quotes, write a quote as \"\""),
            _ => refuse!("a quote is not closed"),
        }
    }
}

/// White space, or the byte-order mark that is left where two files were joined.
pub fn is_padding(c: char) -> bool {
    c.is_whitespace() || c == '\u{feff}'
}

/// Splits the text after an opening quote into the cell, where `""` is a quote, and what follows the closing one.
pub fn until_closing_quote(inside: &str) -> Result<(Cow<'_, str>, &str), BadInput> {
    let mut from = 0;
    loop {
        let Some(quote) = inside[from..].find('"').map(|at| from + at) else { return refuse!("a quote is not closed") };
        let (cell, after) = (&inside[..quote], &inside[quote + 1..]);
        match (after.starts_with('"'), from) {
            (true, _) => from = quote + 2,
            (false, 0) => return Ok((cell.into(), after)),
            (false, _) => return Ok((cell.replace("\"\"", "\"").into(), after)),
        }
    }
}

/// The separator that Excel's hint `sep=;` names, if `line` is that hint.
pub fn named_separator(line: &str) -> Option<char> {
    let mut rest = line.trim_start_matches('"').strip_prefix("sep=")?.chars();
    rest.next().filter(|named| SEPARATORS.contains(named) && rest.all(|c| c == '"' || SEPARATORS.contains(&c)))
}
