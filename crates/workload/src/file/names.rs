//! Resolves each `{{name}}` in a TOML workload, and picks the encoding that suits the place where it stands.

use std::collections::BTreeSet;

use corewise_model::refuse;
use corewise_model::text::{BadInput, unknown};

use super::input::ParseContext;
use super::list;
use super::schema::Capture;
use crate::capture::Extractor;
use crate::interpolation::{Encoding, Interpolated, ValueRef};
use crate::request::{Header, is_token};

/// The names that a request can use in `{{name}}`.
#[derive(Clone)]
pub struct Names<'a> {
    pub context: &'a ParseContext<'a>,
    pub known: Vec<(String, ValueRef)>,
}

impl Names<'_> {
    pub fn path(&self, path: &str) -> Result<Interpolated, BadInput> {
        let path = path.trim();
        if path.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")).is_some_and(|name| !name.contains('}')) {
            return self.text(path, |_| Ok(Encoding::Target));
        }
        // Spaces within braces would be encoded with the rest.
        let tight: String =
            parts(path)?.map(|(text, name)| name.map_or(text.into(), |name| format!("{text}{{{{{name}}}}}"))).collect();
        self.components(&list::path(&tight)?.to_string())
    }

    /// Text whose values are percent-encoded.
    pub fn components(&self, source: &str) -> Result<Interpolated, BadInput> {
        self.text(source, |_| Ok(Encoding::Component))
    }

    pub fn header(&self, name: &str, value: &str) -> Result<(String, Interpolated), BadInput> {
        let header: Header = format!("{name}: {value}").parse()?;
        if header.name() != name {
            return refuse!("{name:?} is not the name of a header");
        }
        let encoding = if header.is("cookie") { Encoding::Cookie } else { Encoding::Header };
        Ok((name.to_owned(), self.text(header.value(), |_| Ok(encoding))?))
    }

    pub fn body(&self, body: &str, content_type: &str) -> Result<Interpolated, BadInput> {
        let is_json = body.trim_start().starts_with(['{', '[']) && !body.trim_start().starts_with("{{");
        let content_type = match content_type {
            _ if self.context.sends_messages && is_json => "application/json",
            "" if self.context.sends_messages => "text/plain",
            given => given,
        };
        let kind = content_type.split(';').next().unwrap_or_default().trim().to_lowercase();
        let (mut is_quoted, mut is_escaped) = (false, false);
        self.text(body, |before| match kind.as_str() {
            "application/x-www-form-urlencoded" => Ok(Encoding::Component),
            "text/plain" => Ok(Encoding::Plain),
            _ if kind.ends_with("xml") => Ok(Encoding::Xml),
            _ if kind.ends_with("json") => {
                for c in before.chars() {
                    is_quoted ^= c == '"' && !is_escaped;
                    is_escaped = c == '\\' && !is_escaped;
                }
                match (is_escaped, is_quoted) {
                    (true, _) => refuse!("a value cannot follow a backslash"),
                    (_, true) => Ok(Encoding::JsonText),
                    (_, false) => Ok(Encoding::JsonValue),
                }
            }
            _ => refuse!(
                "a body with values needs a Content-Type that says how to encode them: application/json, \
                 application/x-www-form-urlencoded, application/xml or text/plain; for a form with files, use multipart"
            ),
        })
    }

    /// Text whose values are filled in as they are.
    pub fn plain(&self, source: &str) -> Result<Interpolated, BadInput> {
        self.text(source, |_| Ok(Encoding::Plain))
    }

    /// An entry of `one_of`, with its environment variables filled in. `values` are the names in `[values]`.
    pub fn entry(&self, entry: &str, values: &[&str]) -> Result<Vec<u8>, BadInput> {
        let Ok(parts) = parts(entry) else { return Ok(entry.into()) };
        let heads: Vec<_> = parts.filter_map(|(_, name)| name?.split('.').next()).collect();
        match heads.iter().find(|head| values.contains(head)) {
            Some(name) => refuse!("an entry of one_of cannot hold the value '{name}'"),
            None if heads.contains(&"env") => Ok(self.plain(entry)?.fixed().unwrap_or_default().to_vec()),
            None => Ok(entry.into()),
        }
    }

    pub fn extractor(&self, capture: &Capture) -> Result<Extractor<String>, BadInput> {
        match (&capture.header, &capture.cookie, &capture.regex, &capture.json) {
            (Some(name), None, None, None) if is_token(name) => Ok(Extractor::Header(name.clone())),
            (Some(name), None, None, None) => refuse!("{name:?} is not the name of a header"),
            (None, Some(name), None, None) => Ok(Extractor::Cookie(name.clone())),
            (None, None, Some(pattern), None) if pattern.contains("{{") && self.plain(pattern).is_ok() => {
                refuse!("a regex cannot hold values; match their place with a pattern such as \\w+")
            }
            (None, None, Some(pattern), None) => Ok(Extractor::Regex(pattern.clone())),
            (None, None, None, Some(path)) => {
                json_keys(path).iter().map(|key| self.plain(key)).collect::<Result<_, _>>().map(Extractor::Json)
            }
            _ => refuse!("give a capture one of header, cookie, regex and json"),
        }
    }

    /// Resolves each `{{name}}` in `source`. `encoding` chooses a value's encoding from the literal text before it.
    fn text(
        &self,
        source: &str,
        mut encoding: impl FnMut(&str) -> Result<Encoding, BadInput>,
    ) -> Result<Interpolated, BadInput> {
        let mut text = Interpolated::default();
        for (before, name) in parts(source)? {
            text.push(before);
            let Some(name) = name else { break };
            if let Some(variable) = name.strip_prefix("env.") {
                let Some(value) = (self.context.environment)(variable) else {
                    return refuse!("the environment variable {variable} is not set");
                };
                let mut encoded = Vec::new();
                encoding(before)?.write(&value, &mut encoded);
                text.push(encoded);
            } else {
                let in_any_case = || self.known.iter().rfind(|(known, _)| known.eq_ignore_ascii_case(name));
                let known = self.known.iter().rfind(|(known, _)| known == name).or_else(in_any_case);
                let names = self.known.iter().map(|(name, _)| name.as_str());
                text.push_value(known.ok_or_else(|| unknown_value(name, names))?.1, encoding(before)?);
            }
        }
        Ok(text)
    }
}

/// Each COLUMN for which a workload's `text` has `{{table.COLUMN}}`.
pub fn columns_used<'a>(text: &'a str, table: &str) -> Vec<&'a str> {
    let names = text.split("{{").skip(1).filter_map(|rest| rest.split_once("}}")?.0.trim().split_once('.'));
    let columns = names.filter(|(head, _)| head.eq_ignore_ascii_case(table)).map(|(_, column)| column);
    BTreeSet::from_iter(columns).into_iter().collect()
}

/// The keys of a JSON pointer, or of a path such as `$.items[0].id`. A dot in the name of a value separates nothing.
pub fn json_keys(path: &str) -> Vec<String> {
    if let Some(pointer) = path.strip_prefix('/') {
        return pointer.split('/').map(|key| key.replace("~1", "/").replace("~0", "~")).collect();
    }
    let mut is_in_name = false;
    let separates = |c: char| {
        is_in_name = c == '{' || (is_in_name && c != '}');
        !is_in_name && matches!(c, '.' | '[' | ']')
    };
    path.split(separates).filter(|key| !["", "$"].contains(key)).map(str::to_owned).collect()
}

/// Splits text into its literal parts, each with the `{{name}}` that follows it.
fn parts(mut rest: &str) -> Result<impl Iterator<Item = (&str, Option<&str>)>, BadInput> {
    let mut parts = Vec::new();
    while let Some((before, tail)) = rest.split_once("{{") {
        let Some((name, tail)) = tail.split_once("}}") else { return refuse!("a {{{{ is not closed by }}}}") };
        parts.push((before, Some(name.trim())));
        rest = tail;
    }
    Ok(parts.into_iter().chain([(rest, None)]))
}

/// Lists no column of a table, since a file without a header row has data in their place.
fn unknown_value<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> BadInput {
    let (columns, plain): (Vec<_>, Vec<_>) = known.into_iter().partition(|name| name.contains('.'));
    let (table, column) = typed.split_once('.').unwrap_or((typed, ""));
    let own = Vec::from_iter(columns.iter().filter_map(|name| name.strip_prefix(table)?.strip_prefix('.')));
    let hint = match corewise_model::text::nearest_spelling(column, own.iter().copied()) {
        _ if own.is_empty() => {
            let tables = columns.iter().filter_map(|name| name.split('.').next());
            return unknown("value", typed, BTreeSet::from_iter(tables.chain(plain)));
        }
        Some(column) => format!("did you mean '{table}.{column}'?"),
        None => format!("write {table}.COLUMN, with a column that the first row of its file names"),
    };
    BadInput(format!("unknown value '{typed}'; {hint}"))
}
