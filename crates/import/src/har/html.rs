//! Finds the values that an HTML page hands to later requests, and a regular expression that captures each.

use regex::bytes::RegexBuilder;
use regex::escape;

use crate::placeholders::literal;

pub struct HtmlValue {
    pub name: String,
    /// As the page spells it.
    pub spelling: String,
    pub pattern: String,
}

impl HtmlValue {
    pub fn decoded(&self) -> String {
        literal(&html_escape::decode_html_entities(&self.spelling))
    }
}

/// The values of hidden inputs and of meta tags.
pub fn named_values(html: &str) -> impl Iterator<Item = HtmlValue> {
    html.split('<').filter_map(|tag| {
        let tag = tag.split('>').next()?;
        let key = match tag.split_whitespace().next()? {
            "input" if tag.contains("hidden") => "value",
            "meta" => "content",
            _ => return None,
        };
        let (name_at, name_quote, name) =
            attribute(tag, "name").filter(|(.., name)| name.is_ascii() && name.len() < 128)?;
        let (value_at, quote, value) = attribute(tag, key)?;
        let named = format!("name={name_quote}{}{name_quote}", escape(name));
        let valued = format!("{key}={quote}([^{quote}]*){quote}");
        let pattern =
            if name_at < value_at { format!("{named}[^>]*?{valued}") } else { format!("{valued}[^>]*?{named}") };
        Some(HtmlValue { name: name.to_owned(), spelling: value.to_owned(), pattern })
    })
}

/// The position, the quote and the value of an attribute.
fn attribute<'a>(tag: &'a str, name: &str) -> Option<(usize, char, &'a str)> {
    let key = format!("{name}=");
    let (at, _) = tag.match_indices(&key).find(|(at, _)| tag[..*at].ends_with(char::is_whitespace))?;
    let rest = &tag[at + key.len()..];
    let quote = rest.chars().next().filter(|c| ['"', '\''].contains(c))?;
    Some((at, quote, rest[1..].split(quote).next()?))
}

/// A value that stands after a name anywhere in the page, as in a script's `"nonce":"…"` or a link's `token=…`.
pub fn assigned_value(html: &str, value: &str) -> Option<HtmlValue> {
    let is_in_name = |c: char| c.is_ascii_alphabetic() || "_-".contains(c);
    html.match_indices(value).take(8).find_map(|(at, _)| {
        let before = html[..at].trim_end_matches(['"', '\'', ' ', ':', '=']);
        let (name, separator) = (&before[before.trim_end_matches(is_in_name).len()..], &html[before.len()..at]);
        let pattern = format!(r#"{}{}([^"'&<>\s\\;,]+)"#, escape(name), escape(separator));
        let is_assignment = (1..64).contains(&name.len()) && separator.len() < 8 && separator.contains([':', '=']);
        is_assignment.then(|| HtmlValue { name: name.to_owned(), spelling: value.to_owned(), pattern })
    })
}

/// Which match of its pattern the value is.
pub fn position(value: &HtmlValue, html: &str) -> Option<usize> {
    let regex = RegexBuilder::new(&value.pattern).unicode(false).build().ok()?;
    let mut matches = regex.captures_iter(html.as_bytes());
    matches.position(|groups| groups.get(1).is_some_and(|group| group.as_bytes() == value.spelling.as_bytes()))
}
