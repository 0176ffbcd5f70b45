//! Visits each value that a request sends, decoded and with its name, and puts replacements back in its encoding.

use std::collections::BTreeMap;

use crate::request::{Body, FORM, Part, Request};
use crate::secret_names::is_secret_group;
use crate::url::{decode, encode_component};

/// The keys of an object such as `{"name":"password","value":"…"}`.
const LABEL_KEYS: [&str; 6] = ["name", "key", "type", "kind", "field", "id"];
const VALUE_KEYS: [&str; 3] = ["value", "values", "val"];
const MAX_GROUP_LENGTH: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// A segment of the path. Its name is the segment before it.
    Segment,
    Header,
    /// A field of a query, a form or a JSON body. Within a secret, its name is as in `password[value]`.
    Field,
    /// A body in no format that has fields.
    Text,
}

/// Gets a value's place, its name and the value, and returns what replaces it, if anything.
pub type Replace<'a> = dyn FnMut(Place, &str, &str) -> Option<String> + 'a;

pub fn rewrite(request: &mut Request, replace: &mut Replace) {
    for (name, value) in &mut request.headers {
        *value = replace(Place::Header, name, value).unwrap_or_else(|| value.clone());
    }
    request.target = match request.target.split_once('?') {
        Some((path, query)) => format!("{}?{}", in_path(path, replace), in_form(query, replace)),
        None => in_path(&request.target, replace),
    };
    let is_form = request.media_type() == FORM;
    match &mut request.body {
        Body::Text(text) if text.trim_start().starts_with(['{', '[']) => *text = in_json(text, replace),
        Body::Text(text) if is_form && !text.starts_with('<') => *text = in_form(text, replace),
        Body::Text(text) => *text = replace(Place::Text, "", text).unwrap_or_else(|| text.clone()),
        Body::Multipart(parts) => {
            for (name, part) in parts {
                if let Part::Text(text) = part {
                    *text = replace(Place::Field, name, text).unwrap_or_else(|| text.clone());
                }
            }
        }
        Body::None | Body::File(_) => {}
    }
}

fn in_path(path: &str, replace: &mut Replace) -> String {
    let mut previous = "";
    let segments = path.split('/').map(|segment| {
        let name = std::mem::replace(&mut previous, segment);
        let (own, parameters) = segment.split_once(';').map_or((segment, None), |(own, rest)| (own, Some(rest)));
        let own = replace(Place::Segment, name, &decode(own)).map_or(own.to_owned(), |new| encode_component(&new));
        let parameters = parameters.into_iter().flat_map(|all| all.split(';')).map(|it| in_form(it, replace));
        [own].into_iter().chain(parameters).collect::<Vec<_>>().join(";")
    });
    segments.collect::<Vec<_>>().join("/")
}

fn in_form(form: &str, replace: &mut Replace) -> String {
    let pairs = form.split('&').map(|pair| {
        let (start, value) = pair.split_at(pair.find('=').map_or(0, |at| at + 1));
        let new = replace(Place::Field, &decode(start.trim_end_matches('=')), &decode(&value.replace('+', " ")));
        new.map_or(pair.to_owned(), |new| format!("{start}{}", encode_component(&new)))
    });
    pairs.collect::<Vec<_>>().join("&")
}

enum Token<'a> {
    Open,
    Close,
    Key(&'a str),
    String,
    Number,
    Other,
}

/// Scans and does not parse, so that the layout is kept and a mark may stand in place of a value.
fn tokens(mut rest: &str) -> impl Iterator<Item = (Token<'_>, &str)> {
    std::iter::from_fn(move || {
        let first = rest.chars().next()?;
        let is_number = first == '-' || first.is_ascii_digit();
        let length = match first {
            '"' | '\'' => string_length(rest, first),
            _ if first.is_ascii_alphanumeric() || is_number => {
                rest.find(|c: char| !c.is_ascii_alphanumeric() && !"+-._".contains(c)).unwrap_or(rest.len())
            }
            _ => first.len_utf8(),
        };
        let text;
        (text, rest) = rest.split_at(length);
        let token = match first {
            '{' | '[' => Token::Open,
            '}' | ']' => Token::Close,
            _ if !first.is_ascii_alphanumeric() && !"\"'-".contains(first) => Token::Other,
            _ if rest.trim_start().starts_with(':') => Token::Key(unquoted(text)),
            '"' | '\'' => Token::String,
            _ if is_number => Token::Number,
            _ => Token::Other,
        };
        Some((token, text))
    })
}

fn unquoted(text: &str) -> &str {
    text.trim_matches(['"', '\''])
}

fn is_among(keys: &[&str], key: &str) -> bool {
    keys.iter().any(|known| known.eq_ignore_ascii_case(key))
}

fn is_group(name: &str) -> bool {
    name.len() <= MAX_GROUP_LENGTH && is_secret_group(name)
}

/// The secret names of the objects that pair a name with a value, by the number of the token that opens each.
fn secret_pairs(json: &str) -> BTreeMap<usize, &str> {
    let (mut pairs, mut open, mut key) = (BTreeMap::new(), Vec::new(), "");
    for (number, (token, text)) in tokens(json).enumerate() {
        match (token, open.last_mut()) {
            (Token::Open, _) => open.push((number, None, false)),
            (Token::Close, _) => {
                if let Some((number, Some(label), true)) = open.pop() {
                    pairs.insert(number, label);
                }
            }
            (Token::Key(own), Some((_, _, has_value))) => {
                key = own;
                *has_value |= is_among(&VALUE_KEYS, own);
            }
            (Token::String, Some((_, label, _))) if is_among(&LABEL_KEYS, key) && is_group(unquoted(text)) => {
                *label = Some(unquoted(text));
            }
            _ => {}
        }
    }
    pairs
}

/// Where a scan is within an object or a list.
#[derive(Clone, Copy, Default)]
struct Scope<'a> {
    key: &'a str,
    /// The secret name that encloses it.
    group: Option<&'a str>,
    /// The secret name that the object pairs with a value.
    label: Option<&'a str>,
}

impl<'a> Scope<'a> {
    fn secret_name(self) -> Option<&'a str> {
        self.label.filter(|_| is_among(&VALUE_KEYS, self.key)).or(self.group)
    }

    fn is_label(self, value: &str) -> bool {
        self.label == Some(value) && is_among(&LABEL_KEYS, self.key) && !value.contains(|c: char| c.is_ascii_digit())
    }

    fn visit(self, value: &str, replace: &mut Replace) -> Option<String> {
        match self.secret_name() {
            _ if self.is_label(value) => None,
            Some(group) => {
                let key = if self.key == group || self.key.len() > MAX_GROUP_LENGTH { "" } else { self.key };
                replace(Place::Field, &format!("{group}[{key}]"), value)
            }
            None => replace(Place::Field, self.key, value),
        }
    }
}

pub fn in_json(source: &str, replace: &mut Replace) -> String {
    let pairs = secret_pairs(source);
    let (mut json, mut scope, mut outer) = (String::new(), Scope::default(), Vec::new());
    for (number, (token, text)) in tokens(source).enumerate() {
        let mut new = None;
        match token {
            Token::Open => {
                outer.push(scope);
                scope.group = scope.secret_name().or_else(|| Some(scope.key).filter(|key| is_group(key)));
                scope.label = pairs.get(&number).copied();
            }
            Token::Close => scope = outer.pop().unwrap_or_default(),
            Token::Key(key) => scope.key = key,
            Token::String => {
                let value = serde_json::from_str(text).unwrap_or_else(|_| unquoted(text).to_owned());
                // An escape may spell a mark, which is text here.
                let is_forged = text.to_ascii_lowercase().contains("\\udb");
                let value = if is_forged { crate::placeholders::literal(&value) } else { value };
                new = scope.visit(&value, replace).map(|new| serde_json::Value::from(new).to_string());
            }
            Token::Number => new = scope.visit(text, replace),
            Token::Other => {}
        }
        json.push_str(new.as_deref().unwrap_or(text));
    }
    json
}

/// JSON without its `//` and `/* */` comments.
pub fn without_comments(mut rest: &str) -> String {
    let mut json = String::new();
    while let Some(at) = rest.find(['"', '/']) {
        json.push_str(&rest[..at]);
        rest = &rest[at..];
        if rest.starts_with("//") {
            rest = &rest[rest.find(['\r', '\n']).unwrap_or(rest.len())..];
        } else if let Some(comment) = rest.strip_prefix("/*") {
            rest = comment.split_once("*/").map_or("", |(_, after)| after);
        } else {
            let length = if rest.starts_with('"') { string_length(rest, '"') } else { 1 };
            json.push_str(&rest[..length]);
            rest = &rest[length..];
        }
    }
    json + rest
}

/// The length of the string at the start of `text`, with its quotes.
fn string_length(text: &str, quote: char) -> usize {
    let mut is_escaped = false;
    for (at, c) in text.char_indices().skip(1) {
        if c == quote && !is_escaped {
            return at + 1;
        }
        is_escaped = c == '\\' && !is_escaped;
    }
    text.len()
}
