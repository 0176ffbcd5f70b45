//! The log of Heroku's router, whose lines are in logfmt.

use memchr::{memchr, memmem};

use crate::entry::{EntryField, EntrySlot, ParsedLine, RequestEntry};
use crate::text::{field, unescape};
use crate::time;

/// `time heroku[router]: at=info method=GET path="/a" host=shop.test fwd="192.0.2.1" dyno=web.1 status=200 bytes=5`
///
/// An application's own logfmt lines have no `dyno`. They are not read, as they repeat the router's requests.
pub fn read(line: &[u8]) -> Option<ParsedLine> {
    let (prefix, mut rest) = line.split_at(memmem::find(line, b" at=")?);
    memmem::find(rest, b" dyno=")?;
    let mut entry = RequestEntry::default();
    entry.time = prefix.split(u8::is_ascii_whitespace).find_map(time::parse);
    while let Some(equals) = memchr(b'=', rest) {
        let key = rest[..equals].trim_ascii();
        rest = &rest[equals + 1..];
        let value = unescape(if rest.starts_with(b" ") { b"" } else { field(&mut rest) });
        match key {
            b"method" => entry.set(EntrySlot::Method, value),
            b"path" => entry.set(EntrySlot::Target, value),
            b"host" => entry.set(EntrySlot::Host, value),
            b"fwd" => entry.set(EntryField::header(b"X-Forwarded-For"), value),
            b"status" => entry.set(EntrySlot::Status, value),
            b"bytes" => entry.set(EntrySlot::Size, value),
            _ => {}
        }
    }
    entry.get(EntrySlot::Target).map(|_| ParsedLine::new("heroku", entry.finish()))
}
