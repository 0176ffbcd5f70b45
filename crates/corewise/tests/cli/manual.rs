//! Finds the `corewise` commands in the manual's code blocks.

use std::fs::read_to_string;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Each command's page and words.
pub fn commands() -> Vec<(String, Vec<String>)> {
    let pages = ["README.md", "docs/**/*.md", "examples/github/*.yml"];
    let mut commands = Vec::new();
    for page in pages.iter().flat_map(|pattern| glob::glob(&format!("{ROOT}/{pattern}")).unwrap().flatten()) {
        let (name, text) = (page.file_name().unwrap().display().to_string(), read_to_string(&page).unwrap());
        let blocks = text.split("```").skip(usize::from(name.ends_with(".md"))).step_by(2);
        // A block of `text` is output or a synopsis.
        let found = blocks.filter(|block| !block.starts_with("text")).flat_map(commands_in);
        commands.extend(found.map(|words| (name.clone(), words)));
    }
    commands
}

/// The words of each line that starts with `corewise` or `sudo corewise`, up to a pipe or a redirection.
pub fn commands_in(block: &str) -> Vec<Vec<String>> {
    let words = |line: &str| {
        let all = shell_words::split(line).unwrap_or_else(|error| panic!("{line}: {error}"));
        all.into_iter().take_while(|word| !["|", "||", "&", "&&", "<", ">", ">>", "2>"].contains(&&**word)).collect()
    };
    let joined = block.replace("\\\n", " ");
    let lines = joined.lines().map(|line| line.trim().trim_start_matches("$ "));
    lines.filter(|line| line.trim_start_matches("sudo ").starts_with("corewise ")).map(words).collect()
}
