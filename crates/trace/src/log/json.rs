//! Logs of JSON objects, whose keys may be flat (`http_method`), dotted (`http.method`) or nested.

use std::borrow::Cow;

use super::{Reading, names, text_line};
use crate::entry::{Entry, Field, Slot};
use crate::json::Json;
use crate::record::MOST_HEAD_BYTES;
use crate::text::{form_encoded, standard_method, status, unescape};

/// Keys that only group others, so that a name means the same within them as without.
const GROUPS: [&str; 15] = [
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
const HEADER_GROUPS: [&str; 4] = ["headers", "header", "requestheaders", "reqheaders"];
/// What these hold was written by the client or the application, and may have any names.
const CONTENTS: [&str; 4] = ["body", "requestbody", "params", "cookies"];
/// Of a request, these give its own size and not the response's.
const SIZES: [&str; 5] = ["size", "bytes", "length", "bodybytes", "totalbytes"];
/// Docker, journald and log services keep a program's line under one of these keys.
const WRAPPERS: [&str; 7] = ["log", "message", "msg", "textpayload", "line", "raw", "body"];
const MOST_DEPTH: usize = 6;
const MOST_KEY_BYTES: usize = 256;
/// journald around Docker around the line.
const MOST_WRAPPINGS: usize = 2;

#[derive(Clone, Copy, Default, PartialEq)]
enum Side {
    #[default]
    Unstated,
    Request,
    Response,
}

/// Where in an object a value is.
#[derive(Clone, Default)]
struct Place {
    side: Side,
    /// The plain names that lead to it, joined, without the groups that they begin with.
    name: Vec<u8>,
    depth: usize,
}

fn is_among(names: &[&str], name: &[u8]) -> bool {
    names.iter().any(|known| known.as_bytes() == name)
}

impl Place {
    /// The place of a key within the object that is here.
    fn enter(&self, key: &[u8]) -> Self {
        let (side, before) = match &self.name[..] {
            b"request" | b"req" if self.side != Side::Response => (Side::Request, &[][..]),
            b"response" | b"res" | b"resp" => (Side::Response, &[][..]),
            name if is_among(&GROUPS, name) => (self.side, &[][..]),
            name => (self.side, name),
        };
        Self {
            side,
            name: before.iter().copied().chain(names::plain(key)).take(MOST_KEY_BYTES).collect(),
            depth: self.depth + 1,
        }
    }

    /// `key` is the last one as it was written.
    fn field(&self, key: &[u8]) -> Option<Field> {
        let within = |side: &str| names::known(&[side.as_bytes(), &self.name].concat());
        let is_own_name = names::plain(key).count() == self.name.len();
        let field = match (self.side, &self.name[..]) {
            (Side::Response, name) => within("response")
                .or_else(|| names::known(name))
                .filter(|field| matches!(field.slot(), Some(Slot::Status | Slot::Size))),
            (Side::Request, name) if is_among(&SIZES, name) => None,
            (Side::Request, b"body" | b"bodycontent" | b"contentlength") => within("request"),
            (_, b"target") => names::known(b"httptarget"),
            // A duration in nginx's logs, and the time in those of API Gateway.
            (_, b"requesttime") => Some(Field::fallback(Slot::Time)),
            // Serilog's compact format.
            _ if key == b"@t" => Some(Field::fallback(Slot::Time)),
            _ if is_own_name => names::field(key),
            (_, name) => names::known(name),
        };
        // Of two keys with one name, the outer counts.
        match field? {
            Field::Ranked(slot, rank) => Some(Field::Ranked(slot, rank.saturating_mul(16).saturating_add(self.depth))),
            header => Some(header),
        }
    }
}

/// The object may follow a prefix, such as syslog's.
pub fn read(line: &[u8]) -> Option<Reading> {
    let line = line.strip_suffix(b",").unwrap_or(line);
    read_object(Json::first(&line[memchr::memchr(b'{', line)?..]).filter(|_| line.ends_with(b"}"))?)
}

pub fn read_object(object: Json) -> Option<Reading> {
    unwrap(object, None, MOST_WRAPPINGS)
}

/// `outer` is what the object around this one gave, whose time counts if this has none.
fn unwrap(object: Json, outer: Option<&Entry>, wrappings: usize) -> Option<Reading> {
    let mut entry = Entry::default();
    gather(object, &Place::default(), &mut entry)?;
    if let Some(outer) = outer.filter(|_| entry.stamp().is_err()) {
        entry.time = outer.stamp().ok();
    }
    if is_request(&entry) {
        return Some(Reading::new("json", entry.finish()));
    }
    let is_wrapper = |key| wrappings > 0 && is_among(&WRAPPERS, &names::plain(key).collect::<Vec<_>>());
    object.members().filter(|(key, _)| is_wrapper(key)).find_map(|(_, value)| {
        let line = wrapped_line(value);
        match line.trim_ascii() {
            inner @ [b'{', ..] => unwrap(Json::first(inner)?, Some(&entry), wrappings - 1),
            inner => text_line(inner),
        }
    })
}

/// A start-up message can have a time and a path too.
fn is_request(entry: &Entry) -> bool {
    let has = |slots: &[Slot]| slots.iter().any(|&slot| entry.get(slot).is_some());
    let has_status = entry.get(Slot::Status).and_then(status).is_some_and(|status| (100..600).contains(&status));
    let is_method = |word: &[u8]| standard_method(word).is_some() || word.iter().all(u8::is_ascii_uppercase);
    let has_method = entry.get(Slot::Method).is_some_and(is_method);
    has(&[Slot::RequestLine])
        || (has(&[Slot::Target, Slot::Url, Slot::Path, Slot::Route]) && (has_method || has_status))
}

/// journald writes a line that is not printable UTF-8 as a list of its bytes.
fn wrapped_line(value: Json<'_>) -> Cow<'_, [u8]> {
    let bytes: Option<Vec<u8>> = value.items().map(|byte| byte.count()?.try_into().ok()).collect();
    bytes.filter(|bytes| !bytes.is_empty()).map_or_else(|| value.text(), Cow::Owned)
}

/// None for a line of Caddy's other loggers, which repeat a request that the access log has too.
fn gather<'a>(object: Json<'a>, place: &Place, entry: &mut Entry<'a>) -> Option<()> {
    for (key, value) in object.members() {
        if key == b"logger" && value.text().starts_with(b"http.") && !value.text().starts_with(b"http.log.access") {
            return None;
        }
        take(key, value, place, entry)?;
    }
    Some(())
}

/// Takes one member of the object at `place`. A dotted key is the same as nested ones.
fn take<'a>(key: &[u8], value: Json<'a>, place: &Place, entry: &mut Entry<'a>) -> Option<()> {
    if key.len() > MOST_KEY_BYTES {
        return Some(());
    } else if is_among(&HEADER_GROUPS, &place.name) {
        let field = match place.side {
            Side::Response => key.eq_ignore_ascii_case(b"content-length").then(|| Field::fallback(Slot::Size)),
            _ => Some(names::header(key)),
        };
        let values = (!value.is_object()).then(|| value.items().chain([value])).into_iter().flatten();
        values.for_each(|value| field.iter().for_each(|field| entry.set(field.clone(), value.text())));
        return Some(());
    } else if place.depth == MOST_DEPTH {
        return Some(());
    }
    let (first, rest) = memchr::memchr(b'.', key).map_or((key, None), |dot| (&key[..dot], Some(&key[dot + 1..])));
    let inner = place.enter(first);
    if let Some(rest) = rest {
        take(rest, value, &inner, entry)?;
    } else if !value.is_object() {
        set(key, value, &inner, entry);
    } else if let Some(Field::Ranked(slot @ (Slot::Query | Slot::RewrittenQuery), _)) = names::known(&inner.name) {
        if inner.side != Side::Response {
            let mut query = String::new();
            push_query(&mut query, "", value, 0);
            entry.set(Field::fallback(slot), query.into_bytes());
        }
    } else if inner.name == b"requestbody" && inner.side != Side::Response {
        entry.set(Field::fallback(Slot::Body), value.raw());
    } else if is_among(&CONTENTS, &inner.name) {
        // ECS and OpenTelemetry describe a body in an object of that name.
        let is_about_body = |(key, _): &(&[u8], Json)| inner.side == Side::Response && is_among(&SIZES, key);
        value.members().filter(is_about_body).for_each(|(key, value)| set(key, value, &inner.enter(key), entry));
    } else {
        gather(value, &inner, entry)?;
    }
    Some(())
}

fn set<'a>(key: &[u8], value: Json<'a>, place: &Place, entry: &mut Entry<'a>) {
    let text = value.text();
    match place.field(key) {
        // Proxies' addresses may be a list.
        Some(field) if text.is_empty() => value.items().take(1).for_each(|item| entry.set(field.clone(), item.text())),
        Some(Field::Ranked(Slot::Path | Slot::Url, _)) if is_route_template(&text) => entry.set(Slot::Route, text),
        Some(field) => entry.set(field, text),
        // Whatever its key is called, `DELETE` must not be taken for a GET.
        None if place.side != Side::Response && standard_method(&text) == Some(&text) => {
            entry.set(Field::fallback(Slot::Method), text);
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
        _ if query.len() > MOST_HEAD_BYTES => {}
        [b'{', ..] if depth < MOST_DEPTH => value.members().for_each(|(key, value)| {
            let key = form_encoded(&unescape(&key[..key.len().min(MOST_KEY_BYTES)]));
            push_query(query, &if name.is_empty() { key } else { format!("{name}%5B{key}%5D") }, value, depth + 1);
        }),
        [b'[', ..] if depth < MOST_DEPTH => value.items().for_each(|item| push_query(query, name, item, depth + 1)),
        _ => query.extend([if query.is_empty() { "" } else { "&" }, name, "=", &form_encoded(&value.text())]),
    }
}
