//! Renders a result for a terminal.

use std::ops::Range;

use corewise_model::doubts::Doubt;
use corewise_model::results::{CommandResult, ErrorCode};
use corewise_model::verdict::Verdict;
use textwrap::core::display_width;
use textwrap::{Options, WordSplitter};

use crate::results::{generators, recap, summaries};
use crate::summary::Summary;

#[derive(Clone, Copy, Debug)]
pub struct TerminalStyle {
    pub colour: bool,
    /// Sentences wrap and tables are split to fit this many columns. Paths and a server's output are never broken.
    pub width: usize,
}

/// The narrowest that labels and table columns are, with their two spaces of margin, while the table fits.
const MIN_LABEL_WIDTH: usize = 15;
const MIN_COLUMN_WIDTH: usize = 9;

// Parameters of the escape sequence that selects a colour.
const GREEN: &str = "1;32";
const RED: &str = "1;31";
const YELLOW: &str = "1;33";
const DIM: &str = "2";

/// The result, its doubts and the path of its report, ending in a newline. It leaves out the error, and is empty if
/// there is nothing else.
pub fn text(result: &CommandResult, style: TerminalStyle) -> String {
    let generators = result.details.as_ref().and_then(generators::summary);
    let summaries = summaries(result).into_iter().chain(generators).map(|summary| style.summary(&summary));
    let doubts = result.doubts.iter().map(|doubt| style.doubt(doubt));
    let recap = recap(result).map(|recap| style.summary(&recap));
    // After such an error, as on a full disk, the report may be missing or of an earlier result.
    let is_stored = result.error.as_ref().is_none_or(|error| error.code != ErrorCode::Internal);
    let report = result.run.iter().filter(|_| is_stored).map(|folder| {
        format!("{} {}/report.html\n", style.paint(DIM, "Report:"), printable(folder.trim_end_matches('/')))
    });
    summaries.chain(doubts).chain(recap).chain(report).collect::<Vec<_>>().join("\n")
}

/// One line of text with each character that could drive a terminal or reorder the line written as its escape.
pub fn printable(line: &str) -> String {
    let shown = |c: char| match c {
        '\t' => "    ".to_owned(),
        '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => c.escape_default().to_string(),
        _ if c.is_control() => c.escape_default().to_string(),
        _ => c.to_string(),
    };
    line.chars().map(shown).collect()
}

impl TerminalStyle {
    fn summary(self, summary: &Summary) -> String {
        let colour = match summary.tone {
            Verdict::Pass => GREEN,
            Verdict::Fail => RED,
            Verdict::Invalid => YELLOW,
        };
        let headline = self.paint(colour, &printable(&summary.headline));
        let mut out = match summary.aside.as_deref().map(printable) {
            Some(aside) if summary.headline.len() + aside.len() + 3 <= self.width => format!("{headline} ({aside})\n"),
            Some(aside) => format!("{headline}\n  ({aside})\n"),
            None => format!("{headline}\n"),
        };
        out.extend((!summary.explanation.is_empty()).then(|| self.wrap("  ", 2, &summary.explanation.join(" "))));
        let columns = summary.facts.iter().map(|(label, _)| display_width(label) + 2).fold(MIN_LABEL_WIDTH, usize::max);
        out.extend(summary.facts.iter().map(|(label, value)| self.labelled(&printable(label), columns, value)));
        let drawing =
            summary.drawing.iter().map(|line| format!("  {}", printable(line)).trim_end().to_owned() + "\n").collect();
        let blocks = [self.table(&summary.table), drawing];
        out.extend(blocks.iter().filter(|block| !block.is_empty()).map(|block| format!("\n{block}")));
        out
    }

    fn doubt(self, doubt: &Doubt) -> String {
        let mut out = self.wrap(&format!("{} ", self.paint(YELLOW, "Doubt:")), 2, &doubt.symptom);
        out += &self.labelled("Cause", 8, &doubt.cause);
        out += &self.labelled("Remedy", 8, &doubt.remedy);
        let output = doubt.output.iter().flat_map(|output| output.lines());
        out.extend(output.map(|line| format!("  {} {}\n", self.paint(DIM, "|"), printable(line))));
        out
    }

    /// A table that is too wide loses its padding first, and is then split into blocks of columns.
    fn table(self, rows: &[Vec<String>]) -> String {
        let rows: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
        let width =
            |column| rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| 2 + display_width(cell)).max();
        let tight: Vec<_> = (0..).map_while(width).collect();
        let minimum = [MIN_LABEL_WIDTH].into_iter().chain(std::iter::repeat(MIN_COLUMN_WIDTH));
        let padded: Vec<_> = tight.iter().zip(minimum).map(|(&width, minimum)| width.max(minimum)).collect();
        let widths = if padded.iter().sum::<usize>() <= self.width { padded } else { tight };
        let block = |columns: Range<usize>| {
            let line = |row: &Vec<String>| {
                let name = row.first().map_or("", String::as_str);
                let cell = |column: usize| Some(format!("{:>1$}", row.get(column)?, widths[column]));
                let cells: String = columns.clone().filter_map(cell).collect();
                let cells = if name.is_empty() { self.paint(DIM, &cells) } else { cells };
                let padding = " ".repeat(widths[0] - 2 - display_width(name));
                format!("  {}{padding}{}\n", self.paint(DIM, name), cells.trim_end())
            };
            rows.iter().map(line).collect::<String>()
        };
        Vec::from_iter(column_blocks(&widths, self.width).into_iter().map(block)).join("\n")
    }

    fn labelled(self, label: &str, columns: usize, value: &str) -> String {
        self.wrap(&format!("  {}", self.paint(DIM, &format!("{label:columns$}"))), 2 + columns, value)
    }

    /// `start`, then `text`, with further lines indented. Flags and numbers stay whole.
    fn wrap(self, start: &str, indent: usize, text: &str) -> String {
        let indent = " ".repeat(indent);
        let options = Options::new(self.width).word_splitter(WordSplitter::NoHyphenation).break_words(false);
        let text = printable(text);
        let lines = textwrap::wrap(&text, options.initial_indent(start).subsequent_indent(&indent));
        lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
    }

    fn paint(self, colour: &str, text: &str) -> String {
        if self.colour { format!("\x1b[{colour}m{text}\x1b[0m") } else { text.to_owned() }
    }
}

/// Divides the columns after the first into blocks that each fit beside it. If one column alone does not fit, dividing
/// would not help, and there is one block.
fn column_blocks(widths: &[usize], line_width: usize) -> Vec<Range<usize>> {
    let fits = |columns: Range<usize>| widths[0] + widths[columns].iter().sum::<usize>() <= line_width;
    let can_fit = (1..widths.len()).all(|column| fits(column..column + 1));
    let mut blocks: Vec<Range<usize>> = Vec::new();
    for column in 1..widths.len() {
        match blocks.last_mut() {
            Some(block) if !can_fit || fits(block.start..column + 1) => block.end += 1,
            _ => blocks.push(column..column + 1),
        }
    }
    blocks
}
