//! Visits each value that a request sends, decoded and with its name, and puts replacements back in its encoding.

use crate::request::{Body, FORM, Part, Request};
use crate::url::{decode, encode_component};

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// A segment of the path. Its name is the segment before it.
    Segment,
    Header,
    /// A field of a query, a form or a JSON body.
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

/// Scans and does not parse, so that the layout is kept and a mark may stand in place of a value.
fn in_json(mut rest: &str, replace: &mut Replace) -> String {
    let (mut json, mut key, mut outer_keys) = (String::new(), "", Vec::new());
    while let Some(first) = rest.chars().next() {
        let is_number = first == '-' || first.is_ascii_digit();
        let length = match first {
            '"' | '\'' => string_length(rest, first),
            _ if first.is_ascii_alphanumeric() || is_number => {
                rest.find(|c: char| !c.is_ascii_alphanumeric() && !"+-._".contains(c)).unwrap_or(rest.len())
            }
            _ => first.len_utf8(),
        };
        let token;
        (token, rest) = rest.split_at(length);
        let mut new = None;
        match first {
            '{' | '[' => outer_keys.push(key),
            '}' | ']' => key = outer_keys.pop().unwrap_or_default(),
            _ if !first.is_ascii_alphanumeric() && !"\"'-".contains(first) => {}
            _ if rest.trim_start().starts_with(':') => key = token.trim_matches(['"', '\'']),
            '"' | '\'' => {
                let value = serde_json::from_str(token).unwrap_or_else(|_| token.trim_matches(first).to_owned());
                // An escape may spell a mark, which is text here.
                let is_forged = token.to_ascii_lowercase().contains("\\udb");
                let value = if is_forged { crate::placeholders::literal(&value) } else { value };
                new = replace(Place::Field, key, &value).map(|new| serde_json::Value::from(new).to_string());
            }
            _ if is_number => new = replace(Place::Field, key, token),
            _ => {}
        }
        json.push_str(new.as_deref().unwrap_or(token));
    }
    json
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
