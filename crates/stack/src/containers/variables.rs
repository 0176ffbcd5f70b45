//! Where a compose file refers to variables. Only the compose program gives them their values in a run.

use std::ops::Range;

/// `$NAME`, `${NAME}` or `${NAME:-default}` and the like.
#[derive(Debug, PartialEq)]
pub struct Reference<'a> {
    pub name: &'a str,
    /// What follows the name within the braces.
    pub modifier: &'a str,
    pub span: Range<usize>,
}

impl Reference<'_> {
    pub fn default(&self) -> Option<&str> {
        self.modifier.trim_start_matches(':').strip_prefix('-')
    }
}

/// In the order of their starts, including those within another's default.
pub fn references(text: &str) -> Vec<Reference<'_>> {
    let (mut found, mut next) = (Vec::new(), 0);
    while let Some(start) = text[next..].find('$').map(|offset| next + offset) {
        let rest = &text[start + 1..];
        next = start + if rest.starts_with('$') { 2 } else { 1 };
        let inner = rest.strip_prefix('{').unwrap_or(rest);
        let after = inner.trim_start_matches(|letter: char| letter.is_ascii_alphanumeric() || letter == '_');
        let (name, name_end) = (&inner[..inner.len() - after.len()], text.len() - after.len());
        if !name.starts_with(|first: char| !first.is_ascii_digit()) {
            continue;
        }
        if !rest.starts_with('{') {
            found.push(Reference { name, modifier: "", span: start..name_end });
        } else if let Some(length) = closing_brace(after) {
            found.push(Reference { name, modifier: &after[..length], span: start..name_end + length + 1 });
        }
    }
    found
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 1;
    text.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    })
}

/// Text that a compose program reads as `text`.
pub fn escaped(text: &str) -> String {
    text.replace('$', "$$")
}

/// Replaces the references that stand for a known value, and leaves the others.
pub fn fill_in<'a>(text: &str, value_of: impl Fn(&str) -> Option<&'a str>) -> String {
    let (mut filled, mut done) = (String::new(), 0);
    for Reference { name, modifier, span } in references(text) {
        // With `+` or with an empty value, the reference may stand for something else.
        let is_value = |value: &&str| !value.is_empty() && !modifier.trim_start_matches(':').starts_with('+');
        if let Some(value) = value_of(name).filter(is_value).filter(|_| span.start >= done) {
            filled += &(text[done..span.start].to_owned() + &escaped(value));
            done = span.end;
        }
    }
    filled + &text[done..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_found_and_filled_in() {
        let text = "é$A $$B ${C:-${D-4}} $1 ${E:+x} $$$A ${F $";
        let found = references(text);
        let found: Vec<_> = found.iter().map(|it| (it.name, it.default())).collect();
        assert_eq!(found, [("A", None), ("C", Some("${D-4}")), ("D", Some("4")), ("E", None), ("A", None)]);
        assert_eq!(fill_in(text, |_| Some("$")), "é$$ $$B $$ $1 ${E:+x} $$$$ ${F $");
        assert_eq!(fill_in("${C:-${D-4}}", |name| (name == "D").then_some("5")), "${C:-5}");
    }
}
