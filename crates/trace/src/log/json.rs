//! Logs of JSON objects, whose keys may be flat (`http_method`), dotted (`http.method`) or nested.

use std::borrow::Cow;

use super::{names, text_line};
use crate::entry::{EntryField, EntrySlot, ParsedLine, RequestEntry};
use crate::json::Json;
use crate::record::MAX_HEAD_BYTES;
use crate::text::{form_encoded, standard_method, status, unescape};

/// Keys that only group others. They are ignored when the name of a nested key is built.
const GROUP_KEYS: [&str; 15] = [
    "http",
    "httprequest",
    "attributes",
    "fields",
    "jsonpayload",
    "properties",
    "context",
    "extra",
    "meta",
    "data",
    "json",
    "message",
    "log",
    "access",
    "nginx",
];
const HEADER_KEYS: [&str; 4] = ["headers", "header", "requestheaders", "reqheaders"];
/// Keys whose content comes from the client or the application, so the names within them mean nothing.
const CONTENT_KEYS: [&str; 4] = ["body", "requestbody", "params", "cookies"];
/// Keys for a size. Within a request object they give the request's size, not the response's.
const SIZE_KEYS: [&str; 5] = ["size", "bytes", "length", "bodybytes", "totalbytes"];
/// Docker, journald and log services keep a program's line under one of these keys.
const WRAPPER_KEYS: [&str; 7] = ["log", "message", "msg", "textpayload", "line", "raw", "body"];
const MAX_DEPTH: usize = 6;
const MAX_KEY_BYTES: usize = 256;
/// The deepest nesting of wrapped lines, such as a line in Docker's JSON in journald's.
const MAX_WRAPPINGS: usize = 2;

#[derive(Clone, Copy, Default, PartialEq)]
enum MessageSide {
    #[default]
    Unstated,
    Request,
    Response,
}

/// The position of a value in a log entry.
#[derive(Clone, Default)]
struct KeyPath {
    side: MessageSide,
    /// The normalised keys that lead to it, concatenated, without leading group keys.
    name: Vec<u8>,
    depth: usize,
}

fn is_among(names: &[&str], name: &[u8]) -> bool {
    names.iter().any(|known| known.as_bytes() == name)
}

impl KeyPath {
    /// The position of `key` within the object at this position.
    fn enter(&self, key: &[u8]) -> Self {
        let (side, before) = match &self.name[..] {
            b"request" | b"req" if self.side != MessageSide::Response => (MessageSide::Request, &[][..]),
            b"response" | b"res" | b"resp" => (MessageSide::Response, &[][..]),
            name if is_among(&GROUP_KEYS, name) => (self.side, &[][..]),
            name => (self.side, name),
        };
        Self {
            side,
            name: before.iter().copied().chain(names::normalise(key)).take(MAX_KEY_BYTES).collect(),
            depth: self.depth + 1,
        }
    }

    /// What the value at this position means. `key` is its own key, as it was written.
    fn field(&self, key: &[u8]) -> Option<EntryField> {
        let within = |side: &str| names::known(&[side.as_bytes(), &self.name].concat());
        let is_own_name = names::normalise(key).count() == self.name.len();
        let field = match (self.side, &self.name[..]) {
            (MessageSide::Response, name) => within("response")
                .or_else(|| names::known(name))
                .filter(|field| matches!(field.slot(), Some(EntrySlot::Status | EntrySlot::Size))),
            (MessageSide::Request, name) if is_among(&SIZE_KEYS, name) => None,
            (MessageSide::Request, b"body" | b"bodycontent" | b"contentlength") => within("request"),
            (_, b"target") => names::known(b"httptarget"),
            // A duration in nginx's logs, and the time in those of API Gateway.
            (_, b"requesttime") => Some(EntryField::fallback(EntrySlot::Time)),
            // Serilog's compact format.
            _ if key == b"@t" => Some(EntryField::fallback(EntrySlot::Time)),
            _ if is_own_name => names::field(key),
            (_, name) => names::known(name),
        };
        // Of two keys with the same name, the outer one wins.
        match field? {
            EntryField::Ranked(slot, rank) => {
                Some(EntryField::Ranked(slot, rank.saturating_mul(16).saturating_add(self.depth)))
            }
            header => Some(header),
        }
    }
}

/// Parses a line with one object, which may follow a prefix such as syslog's.
pub fn read(line: &[u8]) -> Option<ParsedLine> {
    let line = line.strip_suffix(b",").unwrap_or(line);
    read_object(Json::first(&line[memchr::memchr(b'{', line)?..]).filter(|_| line.ends_with(b"}"))?)
}

pub fn read_object(object: Json) -> Option<ParsedLine> {
    read_wrapped(object, None, MAX_WRAPPINGS)
}

/// Reads an object, or the line that it wraps. `outer` is the enclosing object, whose time is used if this one has
/// none.
fn read_wrapped(object: Json, outer: Option<&RequestEntry>, wrappings: usize) -> Option<ParsedLine> {
    let mut entry = RequestEntry::default();
    add_members(object, &KeyPath::default(), &mut entry)?;
    if let Some(outer) = outer.filter(|_| entry.stamp().is_err()) {
        entry.time = outer.stamp().ok();
    }
    if is_request(&entry) {
        return Some(ParsedLine::new("json", entry.finish()));
    }
    let is_wrapper = |key| wrappings > 0 && is_among(&WRAPPER_KEYS, &names::normalise(key).collect::<Vec<_>>());
    object.members().filter(|(key, _)| is_wrapper(key)).find_map(|(_, value)| {
        let line = wrapped_line(value);
        match line.trim_ascii() {
            inner @ [b'{', ..] => read_wrapped(Json::first(inner)?, Some(&entry), wrappings - 1),
            inner => text_line::read(inner),
        }
    })
}

/// Whether the entry describes a request. A time and a path are not enough, as a start-up message can have both.
fn is_request(entry: &RequestEntry) -> bool {
    let has = |slots: &[EntrySlot]| slots.iter().any(|&slot| entry.get(slot).is_some());
    let has_status = entry.get(EntrySlot::Status).and_then(status).is_some_and(|status| (100..600).contains(&status));
    let is_method = |word: &[u8]| standard_method(word).is_some() || word.iter().all(u8::is_ascii_uppercase);
    let has_method = entry.get(EntrySlot::Method).is_some_and(is_method);
    has(&[EntrySlot::RequestLine])
        || (has(&[EntrySlot::Target, EntrySlot::Url, EntrySlot::Path, EntrySlot::Route]) && (has_method || has_status))
}

/// journald writes a line that is not printable UTF-8 as a list of its bytes.
fn wrapped_line(value: Json<'_>) -> Cow<'_, [u8]> {
    let bytes: Option<Vec<u8>> = value.items().map(|byte| byte.count()?.try_into().ok()).collect();
    bytes.filter(|bytes| !bytes.is_empty()).map_or_else(|| value.text(), Cow::Owned)
}

/// Adds an object's members to `entry`. None for a line of Caddy's other loggers, which repeat requests of its access
/// log.
fn add_members<'a>(object: Json<'a>, path: &KeyPath, entry: &mut RequestEntry<'a>) -> Option<()> {
    for (key, value) in object.members() {
        if key == b"logger" && value.text().starts_with(b"http.") && !value.text().starts_with(b"http.log.access") {
            return None;
        }
        add_member(key, value, path, entry)?;
    }
    Some(())
}

/// Adds one member of the object at `path`. A dotted key is treated like nested keys.
fn add_member<'a>(key: &[u8], value: Json<'a>, path: &KeyPath, entry: &mut RequestEntry<'a>) -> Option<()> {
    if key.len() > MAX_KEY_BYTES {
        return Some(());
    } else if is_among(&HEADER_KEYS, &path.name) {
        let field = match path.side {
            MessageSide::Response => {
                key.eq_ignore_ascii_case(b"content-length").then(|| EntryField::fallback(EntrySlot::Size))
            }
            _ => Some(names::header(key)),
        };
        let values = (!value.is_object()).then(|| value.items().chain([value])).into_iter().flatten();
        values.for_each(|value| field.iter().for_each(|field| entry.set(field.clone(), value.text())));
        return Some(());
    } else if path.depth == MAX_DEPTH {
        return Some(());
    }
    let (first, rest) = memchr::memchr(b'.', key).map_or((key, None), |dot| (&key[..dot], Some(&key[dot + 1..])));
    let inner = path.enter(first);
    if let Some(rest) = rest {
        add_member(rest, value, &inner, entry)?;
    } else if !value.is_object() {
        set(key, value, &inner, entry);
    } else if let Some(EntryField::Ranked(slot @ (EntrySlot::Query | EntrySlot::RewrittenQuery), _)) =
        names::known(&inner.name)
    {
        if inner.side != MessageSide::Response {
            let mut query = String::new();
            push_query(&mut query, "", value, 0);
            entry.set(EntryField::fallback(slot), query.into_bytes());
        }
    } else if inner.name == b"requestbody" && inner.side != MessageSide::Response {
        entry.set(EntryField::fallback(EntrySlot::Body), value.raw());
    } else if is_among(&CONTENT_KEYS, &inner.name) {
        // ECS and OpenTelemetry describe a body in an object of that name.
        let is_about_body = |(key, _): &(&[u8], Json)| inner.side == MessageSide::Response && is_among(&SIZE_KEYS, key);
        value.members().filter(is_about_body).for_each(|(key, value)| set(key, value, &inner.enter(key), entry));
    } else {
        add_members(value, &inner, entry)?;
    }
    Some(())
}

fn set<'a>(key: &[u8], value: Json<'a>, path: &KeyPath, entry: &mut RequestEntry<'a>) {
    let text = value.text();
    match path.field(key) {
        // Proxies' addresses may be a list.
        Some(field) if text.is_empty() => value.items().take(1).for_each(|item| entry.set(field.clone(), item.text())),
        Some(EntryField::Ranked(EntrySlot::Path | EntrySlot::Url, _)) if is_route_template(&text) => {
            entry.set(EntrySlot::Route, text)
        }
        Some(field) => entry.set(field, text),
        // A method under an unknown key is still used, so that a DELETE is never taken for a GET.
        None if path.side != MessageSide::Response && standard_method(&text) == Some(&text) => {
            entry.set(EntryField::fallback(EntrySlot::Method), text);
        }
        None => {}
    }
}

/// Whether a segment of the path is a parameter, as in `/users/:id`, `/users/{id}` or `/users/<int:id>`.
fn is_route_template(target: &[u8]) -> bool {
    let path = &target[..memchr::memchr(b'?', target).unwrap_or(target.len())];
    let is_parameter =
        |segment: &[u8]| matches!(segment, [b':', b'a'..=b'z' | b'_', ..] | [b'{', _, .., b'}'] | [b'<', _, .., b'>']);
    memchr::memchr3(b':', b'{', b'<', path).is_some() && path.split(|&byte| byte == b'/').any(is_parameter)
}

/// Appends a query that was logged as an object: `{"a": [1, 2], "b": {"c": 3}}` is `a=1&a=2&b[c]=3`.
fn push_query(query: &mut String, name: &str, value: Json, depth: usize) {
    match value.raw() {
        // The request will be skipped as too large.
        _ if query.len() > MAX_HEAD_BYTES => {}
        [b'{', ..] if depth < MAX_DEPTH => value.members().for_each(|(key, value)| {
            let key = form_encoded(&unescape(&key[..key.len().min(MAX_KEY_BYTES)]));
            push_query(query, &if name.is_empty() { key } else { format!("{name}%5B{key}%5D") }, value, depth + 1);
        }),
        [b'[', ..] if depth < MAX_DEPTH => value.items().for_each(|item| push_query(query, name, item, depth + 1)),
        _ => query.extend([if query.is_empty() { "" } else { "&" }, name, "=", &form_encoded(&value.text())]),
    }
}
