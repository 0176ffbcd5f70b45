//! HTTP and FastCGI messages. A streaming parser gives the same result however its input is split.

use std::fmt::Debug;
use std::slice::Chunks;

use corewise_http::body::Body;
use corewise_http::cgi::ScriptHead;
use corewise_http::events::{Event, EventReader, Framing};
use corewise_http::fastcgi::RecordReader;
use corewise_http::h2::{Client, Listener, StreamEnd};
use corewise_http::range::{self, ByteRange};
use corewise_http::request::{Request, header_buffer};
use corewise_http::response::ResponseReader;
use corewise_http::target;
use corewise_http::websocket::{FrameReader, Part};

use crate::first_line;

fn assert_split_invariant<T: PartialEq + Debug>(input: &[u8], read: impl Fn(Chunks<u8>) -> Option<T>) -> Option<T> {
    let whole = read(input.chunks(usize::MAX));
    // The chunk size depends on the length, so that the fuzzer varies it while a seed is just a message.
    assert_eq!(read(input.chunks(1 + input.len() % 16 + input.len() / 256)), whole);
    whole
}

pub fn request(input: &[u8]) -> Option<()> {
    let (mut room, mut other_room) = (header_buffer(), header_buffer());
    let request = Request::parse(input, &mut room).ok()??;
    assert_eq!(Request::parse(request.head, &mut other_room).unwrap().as_ref(), Some(&request));
    assert_eq!(Request::parse(&request.head[..request.head.len() - 1], &mut header_buffer()), Ok(None));
    body(request.body, &input[request.head.len()..])
}

pub fn chunks(input: &[u8]) -> Option<()> {
    body(Body::CHUNKED, input)
}

fn body(start: Body, input: &[u8]) -> Option<()> {
    let (end, ..) = assert_split_invariant(input, |pieces| {
        let (mut body, mut content) = (start, Vec::new());
        let used = pieces.map(|piece| body.feed(piece, |bytes| content.extend_from_slice(bytes)).ok());
        let used = used.sum::<Option<usize>>()?;
        Some((body, used, content))
    })?;
    end.is_done().then_some(())
}

pub fn response(input: &[u8]) -> Option<()> {
    let [to_get, _] = [false, true].map(|is_head_request| {
        assert_split_invariant(input, |pieces| {
            let (mut reader, mut content) = (ResponseReader::new(is_head_request), Vec::new());
            let used = pieces.map(|piece| reader.feed(piece, &mut content).ok()).sum::<Option<usize>>()?;
            Some((reader.complete_at_close()?, reader.complete(), used, content))
        })
    });
    to_get.map(drop)
}

/// The input is a line with the document's length, then the value of a Range header.
pub fn range(input: &[u8]) -> Option<()> {
    let (length, value) = first_line(input)?;
    let length = corewise_http::field::decimal(length)?;
    let ByteRange::Part(part) = range::parse(value, length) else { return None };
    assert!(part.start < part.end && part.end <= length);
    Some(())
}

pub fn target(input: &[u8]) -> Option<()> {
    let (path, _) = target::split(str::from_utf8(input).ok()?).ok()?;
    let (mut plain, mut again) = (Vec::new(), Vec::new());
    target::normalise(path, &mut plain).ok()?;
    assert!(plain.starts_with(b"/") && !plain.contains(&0) && !plain.windows(2).any(|pair| pair == b"//"));
    assert!(plain.split(|&byte| byte == b'/').all(|segment| !matches!(segment, b"." | b"..")));
    target::normalise(&target::encode(&plain).to_string(), &mut again).unwrap();
    assert_eq!(again, plain);
    Some(())
}

#[derive(Debug, Default, PartialEq)]
struct RecordedEvents {
    bytes: Vec<u8>,
    ends: Vec<(usize, StreamEnd)>,
}

impl Listener<usize> for RecordedEvents {
    fn reads_headers(&self) -> bool {
        true
    }

    fn header(&mut self, _: &usize, name: &str, value: &[u8]) {
        self.bytes.extend([name.as_bytes(), value].concat());
    }

    fn content(&mut self, _: &usize, bytes: &[u8]) {
        self.bytes.extend(bytes);
    }

    fn ended(&mut self, tag: usize, end: StreamEnd) {
        self.ends.push((tag, end));
    }
}

/// Each stream ends exactly once, whatever the server sends.
pub fn http2(input: &[u8]) -> Option<()> {
    const REQUESTS: [&[u8]; 4] = [
        b"GET / HTTP/1.1\r\nHost: h\r\n\r\n",
        b"HEAD / HTTP/1.1\r\nHost: h\r\n\r\n",
        b"PUT / HTTP/1.1\r\nHost: h\r\n\r\nbody",
        b"GET /last HTTP/1.1\r\nHost: h\r\n\r\n",
    ];
    let (is_valid, ..) = assert_split_invariant(input, |mut pieces| {
        let (mut client, mut events) = (Client::new(false, REQUESTS.len()), RecordedEvents::default());
        REQUESTS.iter().enumerate().for_each(|(tag, request)| client.request(tag, request, false));
        let is_valid = pieces.all(|piece| client.feed(piece, &mut events).is_ok());
        client.frame_bodies(&mut events);
        events.ends.extend(client.abandon());
        events.ends.sort_by_key(|(tag, _)| *tag);
        assert!(events.ends.iter().map(|(tag, _)| *tag).eq(0..REQUESTS.len()));
        Some((is_valid, events, client.output))
    })?;
    is_valid.then_some(())
}

/// The input is a header block. It is sent after empty settings, in a frame that ends the first stream.
pub fn hpack(block: &[u8]) -> Option<()> {
    let length = u16::try_from(block.len()).ok()?.to_be_bytes();
    http2(&[&[0, 0, 0, 4, 0, 0, 0, 0, 0, 0][..], &length, &[1, 5, 0, 0, 0, 1], block].concat())
}

pub fn events(input: &[u8]) -> Option<()> {
    let read = |framing| {
        assert_split_invariant(input, |pieces| {
            let (mut reader, mut events) = (EventReader::new(framing), Vec::new());
            let mut each = |event: Event| events.push((event.data.to_vec(), event.kind));
            pieces.for_each(|piece| reader.feed(piece, &mut each));
            Some((reader.finish(each), events))
        })
    };
    let all = [Framing::ServerSent, Framing::JsonLines, Framing::Grpc].map(read);
    all.into_iter().flatten().any(|(is_whole, events)| is_whole && !events.is_empty()).then_some(())
}

pub fn websocket(input: &[u8]) -> Option<()> {
    let seen = assert_split_invariant(input, |mut pieces| {
        let (mut reader, mut content, mut seen) = (FrameReader::default(), Vec::new(), Vec::new());
        let mut each = |part: Part| match part {
            Part::Data(bytes, is_last) => {
                content.extend_from_slice(bytes);
                seen.extend(is_last.then(|| content.len().to_string()));
            }
            control => seen.push(format!("{control:?}")),
        };
        pieces.try_for_each(|piece| reader.feed(piece, &mut each)).ok()?;
        Some((seen, content))
    })?;
    (!seen.0.is_empty()).then_some(())
}

pub fn fastcgi(input: &[u8]) -> Option<()> {
    let (has_ended, _) = assert_split_invariant(input, |mut pieces| {
        let (mut reader, mut output) = (RecordReader::default(), Vec::new());
        pieces.try_for_each(|piece| reader.feed(piece, |bytes| output.extend_from_slice(bytes))).ok()?;
        Some((reader.has_ended(), output))
    })?;
    has_ended.then_some(())
}

/// No header that is passed on can split the response.
pub fn cgi(input: &[u8]) -> Option<()> {
    let head = ScriptHead::parse(input).ok()??;
    assert!((200..600).contains(&head.status) && input.ends_with(head.content));
    let mut bytes = head.headers.iter().flat_map(|header| header.name.as_bytes().iter().chain(header.value));
    assert!(!bytes.any(|byte| b"\r\n\0".contains(byte)));
    Some(())
}
