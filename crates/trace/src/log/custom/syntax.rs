//! Parses a format string of nginx or Apache, bare or pasted with its directive.

use std::str::FromStr;

use corewise_model::refuse;
use corewise_model::text::BadInput;

use super::{FormatVariable, LogFormat};
use crate::entry::{EntryField, EntrySlot};
use crate::log::names;

impl FromStr for LogFormat {
    type Err = BadInput;

    fn from_str(original: &str) -> Result<Self, BadInput> {
        let text = unquoted(original.trim()).replace("\\\"", "\"").replace("\\t", "\t");
        // These combinations form a whole target, with no separator to split them at.
        let text =
            text.replace("$uri$is_args$args", "$request_uri").replace("$uri$is_args$query_string", "$request_uri");
        let text = text.replace("%U%q", "%U").replace("%t", "[%{}t]");
        let mut format = Self { original: original.to_owned(), prefix: String::new(), variables: Vec::new() };
        let (mut rest, sign) = (text.trim(), if text.contains('$') { '$' } else { '%' });
        while let Some(character) = rest.chars().next() {
            rest = &rest[character.len_utf8()..];
            if character == sign && !rest.starts_with('%') {
                let variable = if sign == '$' { nginx(&mut rest) } else { apache(&mut rest)? };
                push(&mut format.variables, variable)?;
            } else {
                rest = if character == sign { &rest[1..] } else { rest };
                format.variables.last_mut().map_or(&mut format.prefix, |last| &mut last.suffix).push(character);
            }
        }
        let has = |slots: &[EntrySlot]| {
            format.variables.iter().filter_map(FormatVariable::slot).any(|slot| slots.contains(&slot))
        };
        if format.variables.is_empty() {
            refuse!("it has no variable; put it in single quotes, or leave it out for a well-known layout")
        } else if !has(&[EntrySlot::Time]) {
            refuse!("it has no time, such as $time_local, $time_iso8601, $msec or %t")
        } else if !has(&[EntrySlot::RequestLine, EntrySlot::Target, EntrySlot::Url, EntrySlot::Path]) {
            refuse!("it has no request, such as $request, $request_uri, %r or %U")
        } else {
            Ok(format)
        }
    }
}

/// The quoted strings of a whole directive, joined.
fn unquoted(text: &str) -> String {
    if !["log_format ", "LogFormat ", "'"].iter().any(|start| text.starts_with(start)) {
        return text.to_owned();
    }
    let (mut joined, mut quote, mut characters) = (String::new(), None, text.chars());
    while let Some(character) = characters.next() {
        match (quote, character) {
            (None, '\'' | '"') => quote = Some(character),
            (None, _) => {}
            (Some(_), '\\') => joined.extend(['\\'].into_iter().chain(characters.next())),
            (Some(open), _) if character == open => quote = None,
            (Some(_), _) => joined.push(character),
        }
    }
    joined
}

fn push(variables: &mut Vec<FormatVariable>, variable: FormatVariable) -> Result<(), BadInput> {
    match variables.last().filter(|last| last.suffix.is_empty()) {
        Some(last) if last.field.is_none() && variable.field.is_none() => {}
        Some(_) if !matches!(variable.slot(), Some(EntrySlot::Target | EntrySlot::Url | EntrySlot::Path)) => {
            return refuse!("two variables have nothing between them, so their values cannot be told apart");
        }
        _ => variables.push(variable),
    }
    Ok(())
}

/// Parses `$name` or `${name}`. Modules and maps add variables, so an unknown name is not an error.
fn nginx(rest: &mut &str) -> FormatVariable {
    let name = braced(rest).unwrap_or_else(|| {
        let name;
        (name, *rest) =
            rest.split_at(rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len()));
        name
    });
    // In nginx this is the request's length, though other logs use the name for the response's.
    let name = if name == "content_length" { "http_content_length" } else { name };
    FormatVariable { field: names::field(name.as_bytes()), ..FormatVariable::default() }
}

/// `%h`, `%>s` or `%400,501{User-Agent}i`.
fn apache(rest: &mut &str) -> Result<FormatVariable, BadInput> {
    *rest = rest.trim_start_matches(|c: char| c.is_ascii_digit() || "<>!,".contains(c));
    let argument = braced(rest).unwrap_or_default();
    let length = if rest.starts_with('^') { 3 } else { 1 };
    let Some(letter) = rest.get(..length).filter(|letter| letter.ends_with(|c: char| c.is_ascii_alphabetic())) else {
        return refuse!("a % has no letter after it; write %% for the sign itself");
    };
    *rest = &rest[length..];
    let argument = argument.trim_start_matches("begin:").trim_start_matches("end:");
    let field = match (letter, argument) {
        ("t", "msec_frac" | "usec_frac") => EntrySlot::Fraction.into(),
        ("t", "" | "sec" | "msec" | "usec") => EntrySlot::Time.into(),
        ("t", pattern) => {
            let field = Some(EntrySlot::Time.into());
            return Ok(FormatVariable { field, pattern: Some(pattern.into()), suffix: String::new() });
        }
        ("i", name) => EntryField::header(name.as_bytes()),
        ("a" | "h", _) => EntrySlot::Client.into(),
        ("p", "remote") => EntrySlot::Connection.into(),
        ("v" | "V", _) => EntryField::Ranked(EntrySlot::Host, 1),
        ("r", _) => EntrySlot::RequestLine.into(),
        ("m", _) => EntrySlot::Method.into(),
        ("U", _) => EntrySlot::Path.into(),
        ("q", _) => EntrySlot::Query.into(),
        ("s", _) => EntrySlot::Status.into(),
        ("b" | "B", _) => EntrySlot::Size.into(),
        ("O", _) => EntryField::Ranked(EntrySlot::Size, 1),
        _ => return Ok(FormatVariable::default()),
    };
    Ok(FormatVariable { field: Some(field), ..FormatVariable::default() })
}

fn braced<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let inner;
    (inner, *rest) = rest.strip_prefix('{')?.split_once('}')?;
    Some(inner)
}
