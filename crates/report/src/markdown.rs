//! Renders a result as Markdown, for a pull request.

use corewise_model::results::{CommandResult, ErrorCode};

use crate::results::summaries;
use crate::summary::Summary;
use crate::terminal::printable;

/// The same content as the terminal shows, with the error and the doubts.
pub fn markdown(result: &CommandResult, title: Option<&str>) -> String {
    let summaries = summaries(result);
    let heading = title.map(|title| format!("## {}", escaped(title)));
    let mut blocks: Vec<_> = heading.into_iter().chain(summaries.iter().flat_map(blocks)).collect();
    blocks.extend(summaries.is_empty().then(|| "### The comparison has no result".to_owned()));
    // A failed gate has a summary of its own.
    let error = result.error.iter().filter(|error| error.code != ErrorCode::Regression);
    blocks.extend(error.map(|error| format!("**Error:** {}", escaped(&error.message))));
    blocks.extend(result.doubts.iter().map(|doubt| format!("> **Doubt:** {}", escaped(&doubt.message))));
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n\n") + "\n"
}

fn blocks(summary: &Summary) -> [String; 4] {
    let aside = summary.aside.as_ref().map_or(String::new(), |aside| format!(" ({})", escaped(aside)));
    let facts = summary.facts.iter().map(|(label, value)| format!("- {}: {}", escaped(label), escaped(value)));
    let row =
        |cells: &Vec<String>| format!("| {} |", Vec::from_iter(cells.iter().map(|cell| escaped(cell))).join(" | "));
    let rule = summary.table.first().map(|heading| format!("|---{}|", "|--:".repeat(heading.len() - 1)));
    let table = summary.table.iter().take(1).map(row).chain(rule).chain(summary.table.iter().skip(1).map(row));
    [
        format!("### {}{aside}", escaped(&summary.headline)),
        escaped(&summary.explanation.join(" ")),
        Vec::from_iter(facts).join("\n"),
        Vec::from_iter(table).join("\n"),
    ]
}

/// The text on one line, with Markdown's special characters escaped.
fn escaped(text: &str) -> String {
    let plain = |c: char| if r"\`*_[]<>|&~$#".contains(c) { format!("\\{c}") } else { c.to_string() };
    printable(&text.replace('\n', " ")).chars().map(plain).collect()
}
