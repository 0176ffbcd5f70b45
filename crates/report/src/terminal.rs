//! Lays an answer out for a terminal.

use corewise_model::answer::Answer;
use corewise_model::doubt::Caveat;
use corewise_model::verdict::Verdict;
use textwrap::core::display_width;
use textwrap::{Options, WordSplitter};

use crate::answers::{summaries, told};
use crate::generators;
use crate::summary::Summary;

#[derive(Clone, Copy, Debug)]
pub struct Style {
    pub colour: bool,
    /// Sentences wrap at this many columns. Tables, paths and a server's output are never broken.
    pub width: usize,
}

// Parameters of the escape sequence that selects a colour.
const GREEN: &str = "1;32";
const RED: &str = "1;31";
const YELLOW: &str = "1;33";
const DIM: &str = "2";

/// The answer, its doubts and where its report is, ending in a newline. It leaves out the answer's error, and is empty
/// if there is nothing else.
pub fn text(answer: &Answer, style: Style) -> String {
    let generators = answer.conclusion.as_ref().and_then(generators::summary);
    let summaries = summaries(answer).into_iter().chain(generators).map(|summary| style.summary(&summary));
    let doubts = answer.doubts.iter().map(|doubt| style.doubt(doubt));
    let recap = answer.conclusion.as_ref().and_then(|found| told(found)?.recap()).map(|recap| style.summary(&recap));
    let report = answer.run.iter().map(|folder| {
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

impl Style {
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
        out.extend(summary.explanation.iter().map(|explanation| self.wrap("  ", 2, explanation)));
        let columns = summary.facts.iter().map(|(label, _)| display_width(label) + 2).fold(15, usize::max);
        out.extend(summary.facts.iter().map(|(label, value)| self.labelled(&printable(label), columns, value)));
        let drawing =
            summary.drawing.iter().map(|line| format!("  {}", printable(line)).trim_end().to_owned() + "\n").collect();
        let blocks = [self.table(&summary.table), drawing];
        out.extend(blocks.iter().filter(|block| !block.is_empty()).map(|block| format!("\n{block}")));
        out
    }

    fn doubt(self, doubt: &Caveat) -> String {
        let mut out = self.wrap(&format!("{} ", self.paint(YELLOW, "Doubt:")), 2, &doubt.symptom);
        out += &self.labelled("Cause", 8, &doubt.cause);
        out += &self.labelled("Remedy", 8, &doubt.remedy);
        let output = doubt.output.iter().flat_map(|output| output.lines());
        out.extend(output.map(|line| format!("  {} {}\n", self.paint(DIM, "|"), printable(line))));
        out
    }

    fn table(self, rows: &[Vec<String>]) -> String {
        let rows = rows.iter().filter_map(|row| row.split_first()).map(|(name, cells)| (printable(name), cells));
        let widest = rows.clone().map(|(name, _)| display_width(&name)).fold(13, usize::max);
        let mut widths = Vec::new();
        for (_, cells) in rows.clone() {
            widths.resize(widths.len().max(cells.len()), 9);
            widths.iter_mut().zip(cells).for_each(|(width, cell)| *width = (display_width(cell) + 2).max(*width));
        }
        let line = |(name, cells): (String, &[String])| {
            let cell = |(column, cell): (usize, &String)| format!("{:>1$}", printable(cell), widths[column]);
            let cells: String = cells.iter().enumerate().map(cell).collect();
            let cells = if name.is_empty() { self.paint(DIM, &cells) } else { cells };
            format!("  {}{}{}\n", self.paint(DIM, &name), " ".repeat(widest - display_width(&name)), cells.trim_end())
        };
        rows.map(line).collect()
    }

    fn labelled(self, label: &str, columns: usize, value: &str) -> String {
        self.wrap(&format!("  {}", self.paint(DIM, &format!("{label:columns$}"))), 2 + columns, value)
    }

    /// `start`, then `words`, with further lines indented. Flags and numbers stay whole.
    fn wrap(self, start: &str, indent: usize, words: &str) -> String {
        let indent = " ".repeat(indent);
        let options = Options::new(self.width).word_splitter(WordSplitter::NoHyphenation).break_words(false);
        let words = printable(words);
        let lines = textwrap::wrap(&words, options.initial_indent(start).subsequent_indent(&indent));
        lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
    }

    fn paint(self, colour: &str, text: &str) -> String {
        if self.colour { format!("\x1b[{colour}m{text}\x1b[0m") } else { text.to_owned() }
    }
}
