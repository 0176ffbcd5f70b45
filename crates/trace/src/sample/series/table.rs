//! Splits text into rows of cells. A cell never spans lines, so an unclosed quote affects only its own row.

/// The delimiter that matches any run of spaces and tabs.
pub const SPACES: char = ' ';
/// Further columns are ignored.
const MAX_COLUMNS: usize = 256;

#[derive(Clone, Copy)]
pub struct SeriesTable<'a> {
    pub text: &'a str,
    pub delimiter: char,
}

pub struct SeriesRow {
    pub line: usize,
    /// Trimmed and unquoted, up to the last that is not empty.
    pub cells: Vec<String>,
    pub has_open_quote: bool,
}

impl SeriesRow {
    pub fn cell(&self, index: usize) -> &str {
        self.cells.get(index).map_or("", String::as_str)
    }
}

impl SeriesTable<'_> {
    /// The rows, without blank ones and `#` comments.
    pub fn rows(self) -> impl Iterator<Item = SeriesRow> {
        let lines = self.text.lines().flat_map(|line| line.split('\r')).zip(1..);
        let lines = lines.map(|(line, number)| (line.trim_start_matches('\u{feff}'), number));
        let rows = lines.filter(|(line, _)| !line.starts_with('#') || line[1..].starts_with([',', ';', '\t']));
        rows.map(move |(line, number)| self.row(line, number)).filter(|row| !row.cells.is_empty())
    }

    fn row(self, line: &str, number: usize) -> SeriesRow {
        let (mut cells, mut cell, mut is_quoted) = (Vec::new(), String::new(), false);
        for character in line.chars() {
            if cells.len() == MAX_COLUMNS {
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
        SeriesRow { line: number, cells, has_open_quote: is_quoted }
    }
}
