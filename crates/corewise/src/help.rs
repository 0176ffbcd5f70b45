//! Lays out the end of each `--help` so that clap, which wraps every line at the terminal's width, does not spoil it.

use clap::Command;

const EXAMPLES: &str = "Examples:\n";
/// The width at which an example is wrapped, so that a line and its ` \` fit a terminal of 80 columns.
const MAX_COLUMNS: usize = 77;

/// Each paragraph becomes one line, and a long example several that a shell joins again.
pub fn laid_out(command: Command) -> Command {
    let command = command.mut_subcommands(laid_out);
    let text = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let Some((notes, examples)) = text.split_once(EXAMPLES) else { return command };
    let notes: String = notes.split_terminator("\n\n").map(|note| note.replace('\n', " ") + "\n\n").collect();
    command.after_help(notes + EXAMPLES + &Vec::from_iter(examples.lines().map(folded)).join("\n"))
}

/// Breaks a long example before a flag, a quoted word or a redirection, and never within quotes.
fn folded(example: &str) -> String {
    let may_break = |&at: &usize| {
        example[at + 1..].starts_with(['-', '\'', '>']) && example[..at].matches('\'').count().is_multiple_of(2)
    };
    let breaks = example.match_indices(' ').map(|(at, _)| at).filter(may_break);
    // The indent of a further line ends in the space at which it was broken.
    match breaks.take_while(|&at| at <= MAX_COLUMNS).filter(|&at| !example[..at].trim().is_empty()).last() {
        Some(at) if example.len() > MAX_COLUMNS + 2 => {
            format!("{} \\\n{}", &example[..at], folded(&format!("     {}", &example[at..])))
        }
        _ => example.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_example_is_wrapped_in_a_terminal_of_80_columns() {
        let mut commands = vec![crate::cli::command()];
        while let Some(command) = commands.pop() {
            let text = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples = text.split_once(EXAMPLES).unwrap_or_default().1;
            examples.lines().for_each(|line| assert!(line.len() < 80, "{line}"));
            commands.extend(command.get_subcommands().cloned());
        }
    }

    #[test]
    fn a_folded_example_has_the_same_words() {
        let example =
            "  corewise tune --command 'gunicorn -w {{workers}} -b 127.0.0.1:{{port}} -k gthread app:app' -c 8";
        let folded = folded(example);
        assert!(folded.contains("--command \\\n") && shell_words::split(&folded) == shell_words::split(example));
    }
}
