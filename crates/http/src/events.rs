//! Splits the content of a streamed response into events. Memory is bounded however long an event is.

/// The most bytes of an event that are kept. The last event of a completion may repeat its whole text.
const MAX_KEPT_BYTES: usize = 256 << 10;
/// What is kept of each line once the data is not wanted: enough for a field's name and a short marker.
const MIN_KEPT_BYTES: usize = 32;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const JSON_LINES_TYPES: [&str; 8] =
    ["x-ndjson", "ndjson", "jsonl", "x-jsonl", "jsonlines", "x-jsonlines", "json-seq", "stream+json"];

/// How a response's content marks where an event ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// Server-sent events, as the HTML standard defines them.
    ServerSent,
    /// A JSON value on each line.
    JsonLines,
    /// gRPC's messages, each of which begins with a flag and its length.
    Grpc,
}

impl Framing {
    /// None if a response with this Content-Type is no stream.
    pub fn of(content_type: &[u8]) -> Option<Self> {
        let essence = content_type.split(|&byte| byte == b';').next()?.trim_ascii();
        let (_, subtype) = essence.split_at_checked(memchr::memchr(b'/', essence)? + 1)?;
        let is = |name: &str| subtype.eq_ignore_ascii_case(name.as_bytes());
        match subtype {
            _ if is("event-stream") => Some(Self::ServerSent),
            _ if JSON_LINES_TYPES.into_iter().any(is) => Some(Self::JsonLines),
            _ => (is("grpc") || subtype.starts_with(b"grpc+")).then_some(Self::Grpc),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event<'a> {
    /// The start of its data. It is empty for a gRPC message.
    pub data: &'a [u8],
    pub kind: EventKind,
}

/// What a server-sent event's `event` field says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EventKind {
    #[default]
    Unnamed,
    Error,
    Ping,
    /// Any other name, and every event that is not server-sent.
    Other,
}

impl EventKind {
    fn of(name: &[u8]) -> Self {
        match name {
            b"" | b"message" => Self::Unnamed,
            b"error" => Self::Error,
            b"ping" => Self::Ping,
            _ => Self::Other,
        }
    }
}

#[derive(Debug)]
pub struct EventReader {
    framing: Framing,
    max_kept: usize,
    /// The start of the line that is being read, or of a gRPC message's prefix.
    line: Vec<u8>,
    /// Whether the last byte was a carriage return, so that a line feed belongs to it.
    is_after_return: bool,
    last_byte: u8,
    /// The data lines of the present event, each with a line feed.
    data: Vec<u8>,
    kind: EventKind,
    /// The bytes of a gRPC message that are still to come.
    message_left: usize,
}

impl EventReader {
    pub fn new(framing: Framing) -> Self {
        let (line, is_after_return, last_byte, data, kind, message_left) = Default::default();
        Self { framing, max_kept: MAX_KEPT_BYTES, line, is_after_return, last_byte, data, kind, message_left }
    }

    /// From now on, only the first few bytes of each event are kept.
    pub fn skip_data(&mut self) {
        self.max_kept = MIN_KEPT_BYTES;
        [&mut self.line, &mut self.data].into_iter().for_each(|kept| kept.shrink_to(MIN_KEPT_BYTES));
    }

    pub fn feed(&mut self, mut input: &[u8], mut each: impl FnMut(Event)) {
        if self.framing == Framing::Grpc {
            return self.feed_messages(input, each);
        }
        self.last_byte = input.last().copied().unwrap_or(self.last_byte);
        while !input.is_empty() {
            if std::mem::take(&mut self.is_after_return) {
                input = input.strip_prefix(b"\n").unwrap_or(input);
            }
            let end = memchr::memchr2(b'\r', b'\n', input);
            let part = &input[..end.unwrap_or(input.len())];
            let is_indent = self.framing == Framing::JsonLines && self.line.is_empty();
            keep(&mut self.line, if is_indent { part.trim_ascii_start() } else { part }, self.max_kept);
            let Some(end) = end else { return };
            (self.is_after_return, input) = (input[end] == b'\r', &input[end + 1..]);
            self.end_line(&mut each);
        }
    }

    /// Ends the content, whose last event may lack its final line break. Returns false if it ends within an event.
    pub fn finish(&mut self, mut each: impl FnMut(Event)) -> bool {
        let is_whole = match self.framing {
            Framing::Grpc => return self.line.is_empty(),
            Framing::ServerSent => self.line.is_empty(),
            Framing::JsonLines => self.line.is_empty() || matches!(self.last_byte, b'}' | b']'),
        };
        if is_whole {
            self.end_line(&mut each);
        }
        is_whole
    }

    fn end_line(&mut self, each: &mut impl FnMut(Event)) {
        let line = self.line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.line);
        match (self.framing, line) {
            (Framing::ServerSent, []) => {
                if let Some((_, data)) = self.data.split_last() {
                    each(Event { data, kind: self.kind });
                }
                self.data.clear();
                self.kind = EventKind::Unnamed;
            }
            (Framing::ServerSent, _) => {
                let (name, value) =
                    memchr::memchr(b':', line).map_or((line, &[][..]), |at| (&line[..at], &line[at + 1..]));
                let value = value.strip_prefix(b" ").unwrap_or(value);
                match name {
                    b"data" => [value, b"\n"].into_iter().for_each(|part| keep(&mut self.data, part, self.max_kept)),
                    b"event" => self.kind = EventKind::of(value),
                    _ => {}
                }
            }
            (_, []) => {}
            (_, data) => each(Event { data, kind: EventKind::Other }),
        }
        self.line.clear();
    }

    fn feed_messages(&mut self, mut input: &[u8], mut each: impl FnMut(Event)) {
        while !input.is_empty() {
            if self.line.len() < 5 {
                self.line.extend(input.split_off(..input.len().min(5 - self.line.len())).unwrap_or_default());
                let [_, a, b, c, d] = self.line[..] else { return };
                self.message_left = u32::from_be_bytes([a, b, c, d]) as usize;
            }
            let count = self.message_left.min(input.len());
            (self.message_left, input) = (self.message_left - count, &input[count..]);
            if self.message_left == 0 {
                self.line.clear();
                each(Event { data: &[], kind: EventKind::Other });
            }
        }
    }
}

/// Appends as much of `bytes` as fits within `max`.
fn keep(kept: &mut Vec<u8>, bytes: &[u8], max: usize) {
    kept.extend_from_slice(&bytes[..bytes.len().min(max.saturating_sub(kept.len()))]);
}
