//! Logs with a JSON object a line: those of nginx, Caddy and Traefik, and others that name their keys as these do.

use super::{Reading, combined, names};
use crate::entry::{Entry, Field, Slot};
use crate::json::Json;

/// The keys under which a request's fields may be nested.
const PARTS: [&[u8]; 6] = [b"request", b"req", b"http", b"httpRequest", b"response", b"res"];
const MOST_DEPTH: usize = 2;

/// The object may follow a prefix, such as syslog's.
pub fn read(line: &[u8]) -> Reading {
    let object = Json::first(&line[memchr::memchr(b'{', line)?..]).filter(|_| line.ends_with(b"}"))?;
    read_object(object).or_else(|| {
        // Docker stores each line of a container's output in an object of its own.
        let inner = object.get("log").text();
        let inner = inner.trim_ascii();
        if inner.starts_with(b"{") { read_object(Json::first(inner)?) } else { combined::read(inner) }
    })
}

fn read_object(object: Json) -> Reading {
    let mut entry = Entry::default();
    gather(object, true, 0, &mut entry)?;
    // A start-up message can have a time and a path too.
    let has = |slots: &[Slot]| slots.iter().any(|&slot| entry.get(slot).is_some());
    let whole = has(&[Slot::RequestLine]) || (has(&[Slot::Target, Slot::Path]) && has(&[Slot::Method, Slot::Status]));
    whole.then(|| ("json", entry.finish()))
}

/// None for a line of Caddy's other loggers, which repeat a request that the access log has too.
fn gather<'a>(object: Json<'a>, of_request: bool, depth: usize, entry: &mut Entry<'a>) -> Option<()> {
    for (key, value) in object.members() {
        if key == b"logger" && value.text().starts_with(b"http.") && !value.text().starts_with(b"http.log.access") {
            return None;
        } else if !value.is_object() {
            names::field(key).into_iter().for_each(|field| entry.set(field, value.text()));
        } else if key == b"headers" && of_request {
            for (name, values) in value.members() {
                values.items().chain([values]).for_each(|value| entry.set(Field::header(name), value.text()));
            }
        } else if PARTS.contains(&key) && depth < MOST_DEPTH {
            gather(value, !key.starts_with(b"res"), depth + 1, entry)?;
        }
    }
    Some(())
}
