//! The value of a variable for a compose program: from the environment, or else from the `.env` beside its file.
//!
//! It serves the few plain values that the program's `config` does not report. References within them are not filled in.

use std::fs::File;
use std::path::Path;

use corewise_model::text::read_text_file;

pub fn value(folder: &Path, name: &str) -> Option<String> {
    let of_file = || assigned(&File::open(folder.join(".env")).and_then(read_text_file).ok()?, name);
    std::env::var(name).ok().or_else(of_file)
}

fn assigned(text: &str, name: &str) -> Option<String> {
    let mut lines = text.split(['\n', '\r']).filter_map(|line| line.split_once(['=', ':']));
    let value = lines.rfind(|(key, _)| key.trim().trim_start_matches("export ").trim() == name)?.1.trim();
    let quoted = ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.split(quote).next());
    Some(quoted.or(value.split(" #").next().map(str::trim)).unwrap_or(value).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_assignment_counts_however_it_is_written() {
        for line in ["N=4", "N = 4 ", "export N=4", "N=\"4\"", "N='4' # five", "N=4 # five", "N: 4", "N=4\r\n# N=5"] {
            assert_eq!(assigned(&format!("N=1\n{line}\nMIN=2"), "N").as_deref(), Some("4"), "{line}");
        }
        assert_eq!(assigned("# N=5\nURL=http://a?N=1", "N"), None);
    }
}
