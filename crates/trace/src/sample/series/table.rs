//! Splits text into rows of cells. No cell of a series spans lines, so a quote that is left open spoils only its own.

/// Stands for any run of white space.
pub const SPACES: char = ' ';
/// Later ones are not read.
const MOST_COLUMNS: usize = 256;

#[derive(Clone, Copy)]
pub struct Table<'a> {
    pub text: &'a str,
    pub delimiter: char,
}

pub struct Row {
    pub line: usize,
    /// Trimmed and unquoted, up to the last that is not empty.
    pub cells: Vec<String>,
    pub has_open_quote: bool,
}

impl Row {
    pub fn cell(&self, index: usize) -> &str {
        self.cells.get(index).map_or("", String::as_str)
    }
}

impl Table<'_> {
    /// Without blank rows and `#` comments.
    pub fn rows(self) -> impl Iterator<Item = Row> {
        let lines = self.text.lines().flat_map(|line| line.split('\r')).zip(1..);
        let lines = lines.map(|(line, number)| (line.trim_start_matches('\u{feff}'), number));
        let rows = lines.filter(|(line, _)| !line.starts_with('#') || line[1..].starts_with([',', ';', '\t']));
        rows.map(move |(line, number)| self.row(line, number)).filter(|row| !row.cells.is_empty())
    }

    fn row(self, line: &str, number: usize) -> Row {
        let (mut cells, mut cell, mut is_quoted) = (Vec::new(), String::new(), false);
        for character in line.chars() {
            if cells.len() == MOST_COLUMNS {
                break;
            }
            let divides = character == self.delimiter || (self.delimiter == SPACES && character == '\t');
            match character {
                '"' if is_quoted || cell.trim().is_empty() || cell == "=" => is_quoted = !is_quoted,
                _ if is_quoted || !divides => cell.push(character),
                _ if self.delimiter == SPACES && cell.is_empty() => {}
                _ => cells.push(std::mem::take(&mut cell)),
            }
        }
        cells.push(cell);
        // Spreadsheets keep a cell as text with `'` or `="..."`.
        let plain = |cell: &String| cell.trim().trim_start_matches('=').trim_matches('\'').to_owned();
        let mut cells: Vec<_> = cells.iter().map(plain).collect();
        cells.truncate(cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1));
        Row { line: number, cells, has_open_quote: is_quoted }
    }
}
