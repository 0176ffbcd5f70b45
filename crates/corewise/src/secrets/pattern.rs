//! Regular expressions for masking.

use regex::bytes::Regex;

/// An ASCII pattern, which is compiled once.
macro_rules! pattern {
    ($pattern:expr) => {{
        static COMPILED: std::sync::LazyLock<Option<regex::bytes::Regex>> =
            std::sync::LazyLock::new(|| regex::bytes::Regex::new(concat!("(?-u)", $pattern)).ok());
        Pattern(COMPILED.as_ref())
    }};
}
pub(super) use pattern;

/// A pattern that does not compile matches nothing, so that more is masked rather than less.
pub struct Pattern(pub Option<&'static Regex>);

impl Pattern {
    pub fn matches(&self, text: &str) -> bool {
        self.0.is_some_and(|regex| regex.is_match(text.as_bytes()))
    }

    pub fn replaced(&self, text: &str, with: &str) -> String {
        let replaced = self.0.map(|regex| regex.replace_all(text.as_bytes(), with.as_bytes()));
        replaced.map_or(text.to_owned(), |bytes| String::from_utf8_lossy(&bytes).into_owned())
    }
}
