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
        let name = attribute(tag, "name").or_else(|| attribute(tag, "id"));
        let name = name.filter(|name| name.text.is_ascii() && (1..128).contains(&name.text.len()))?;
        let value = attribute(tag, key)?;
        let is_name_first = name.at < value.at;
        let named = match name.quote {
            "" if is_name_first => format!(r"{}={}\s", name.key, escape(name.text)),
            "" => format!(r"{}={}[\s>]", name.key, escape(name.text)),
            quote => format!("{}={quote}{}{quote}", name.key, escape(name.text)),
        };
        let valued = match value.quote {
            "" => format!(r"{key}=([^\s>]*)"),
            quote => format!("{key}={quote}([^{quote}]*){quote}"),
        };
        let pattern = if is_name_first { format!("{named}[^>]*?{valued}") } else { format!("{valued}[^>]*?{named}") };
        Some(HtmlValue { name: name.text.to_owned(), spelling: value.text.to_owned(), pattern })
    })
}

struct Attribute<'a> {
    key: &'static str,
    at: usize,
    /// Empty if the text has none.
    quote: &'static str,
    text: &'a str,
}

fn attribute<'a>(tag: &'a str, key: &'static str) -> Option<Attribute<'a>> {
    let start = format!("{key}=");
    let (at, _) = tag.match_indices(&start).find(|(at, _)| tag[..*at].ends_with(char::is_whitespace))?;
    let rest = &tag[at + start.len()..];
    let (quote, text) = match ["\"", "'"].into_iter().find(|quote| rest.starts_with(quote)) {
        Some(quote) => (quote, rest[1..].split(quote).next()?),
        None => ("", rest.split(char::is_whitespace).next()?),
    };
    Some(Attribute { key, at, quote, text })
}

/// A value that stands after a name anywhere in the page, as in a script's `"nonce":"…"` or a link's `token=…`.
pub fn assigned_value(html: &str, value: &str) -> Option<HtmlValue> {
    let is_in_name = |c: char| c.is_ascii_alphabetic() || "_-".contains(c);
    html.match_indices(value).take(8).find_map(|(at, _)| {
        let before = html[..at].trim_end_matches(['"', '\'', ' ', ':', '=']);
        let (name, separator) = (&before[before.trim_end_matches(is_in_name).len()..], &html[before.len()..at]);
        let pattern = format!(r#"{}{}([^"'&<>\s\\;,]+)"#, escape(name), escape(separator));
        let is_assignment = (1..64).contains(&name.len()) && separator.len() < 8 && separator.contains([':', '=']);
        // Any field of a page has these, so they do not tell which is meant.
        let is_named = !["value", "content"].iter().any(|common| common.eq_ignore_ascii_case(name));
        (is_assignment && is_named).then(|| HtmlValue { name: name.to_owned(), spelling: value.to_owned(), pattern })
    })
}

/// Which match of its pattern the value is.
pub fn position(value: &HtmlValue, html: &str) -> Option<usize> {
    let regex = RegexBuilder::new(&value.pattern).unicode(false).build().ok()?;
    let mut matches = regex.captures_iter(html.as_bytes());
    matches.position(|groups| groups.get(1).is_some_and(|group| group.as_bytes() == value.spelling.as_bytes()))
}
