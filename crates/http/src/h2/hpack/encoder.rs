//! Writes requests' heads as header blocks. As browsers and gRPC's clients do, it indexes the fields that repeat.

use std::collections::VecDeque;

use super::primitives::{ENTRY_OVERHEAD, STATIC_TABLE, TABLE_BYTES, put_integer, put_string};

/// Fields that belong to an HTTP/1.1 connection, and make an HTTP/2 request malformed.
const HOP_BY_HOP: [&str; 5] = ["connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade"];

#[derive(Default)]
pub struct Encoder {
    /// The names and values in the dynamic table, newest first.
    table: VecDeque<(Vec<u8>, Vec<u8>)>,
    used_bytes: usize,
    /// None until the server's settings have come. Nothing is indexed before, since they may allow no table.
    capacity: Option<usize>,
    /// The lowest size that the server has set since the last block, which the next must announce (section 4.2).
    lowest_size: Option<usize>,
    block: Vec<u8>,
    /// The head of that block, if writing it changed nothing, so that the same head gives the same block again.
    repeatable_head: Vec<u8>,
    has_changed: bool,
}

impl Encoder {
    /// Takes the server's settings, with the size of its table if they have one.
    pub fn on_settings(&mut self, size: Option<usize>) {
        let size = size.map(|size| size.min(TABLE_BYTES));
        self.capacity = size.or(self.capacity).or(Some(TABLE_BYTES));
        self.lowest_size = self.lowest_size.into_iter().chain(size).min();
        self.make_room(0);
        self.repeatable_head.clear();
    }

    /// Returns the header block of an HTTP/1.1 request whose first field is Host, and the request's body.
    pub fn encode<'a>(&mut self, request: &'a [u8], secure: bool) -> (&[u8], &'a [u8]) {
        if let Some(body) = request.strip_prefix(&self.repeatable_head[..]).filter(|_| !self.repeatable_head.is_empty())
        {
            return (&self.block, body);
        }
        self.block.clear();
        self.has_changed = self.lowest_size.is_some();
        if let (Some(lowest), Some(last)) = (self.lowest_size.take(), self.capacity) {
            put_integer(0x20, 5, lowest, &mut self.block);
            (last > lowest).then(|| put_integer(0x20, 5, last, &mut self.block));
        }
        let mut rest = request;
        let mut line = || {
            let end = memchr::memchr(b'\n', rest)?;
            let line = rest[..end].trim_ascii_end();
            rest = &rest[end + 1..];
            (!line.is_empty()).then_some(line)
        };
        let mut words = line().unwrap_or_default().split(|&byte| byte == b' ');
        self.field(b":method", words.next().unwrap_or_default(), true);
        self.field(b":scheme", if secure { b"https" } else { b"http" }, true);
        let path = words.next().unwrap_or_default();
        self.field(b":path", path, !path.contains(&b'?'));
        while let Some((name, value)) = line().and_then(|line| line.split_at_checked(memchr::memchr(b':', line)?)) {
            let (is, value) = (|known: &str| name.eq_ignore_ascii_case(known.as_bytes()), value[1..].trim_ascii());
            if is("host") {
                self.field(b":authority", value, true);
            } else if !HOP_BY_HOP.into_iter().any(is) {
                self.field(name, value, !is("content-length"));
            }
        }
        self.repeatable_head.clear();
        if !self.has_changed {
            self.repeatable_head.extend_from_slice(&request[..request.len() - rest.len()]);
        }
        (&self.block, rest)
    }

    fn field(&mut self, name: &[u8], value: &[u8], may_repeat: bool) {
        let fixed = STATIC_TABLE.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()));
        let entries = fixed.chain(self.table.iter().map(|(name, value)| (&name[..], &value[..])));
        let mut name_index = 0;
        for ((_, own_value), index) in entries.zip(1..).filter(|((own, _), _)| own.eq_ignore_ascii_case(name)) {
            if own_value == value {
                return put_integer(0x80, 7, index, &mut self.block);
            }
            name_index = if name_index == 0 { index } else { name_index };
        }
        // One large field would push out all the others.
        let size = name.len() + value.len() + ENTRY_OVERHEAD;
        let is_indexed = may_repeat && size <= self.capacity.unwrap_or(0) * 3 / 4;
        let (prefix, bits) = if is_indexed { (0x40, 6) } else { (0, 4) };
        put_integer(prefix, bits, name_index, &mut self.block);
        if name_index == 0 {
            put_string(&name.to_ascii_lowercase(), &mut self.block);
        }
        put_string(value, &mut self.block);
        if is_indexed {
            self.make_room(size);
            self.table.push_front((name.to_vec(), value.to_vec()));
            (self.used_bytes, self.has_changed) = (self.used_bytes + size, true);
        }
    }

    fn make_room(&mut self, size: usize) {
        while self.used_bytes + size > self.capacity.unwrap_or(0)
            && let Some((name, value)) = self.table.pop_back()
        {
            self.used_bytes -= name.len() + value.len() + ENTRY_OVERHEAD;
        }
    }
}
