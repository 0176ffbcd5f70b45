//! The client side of an HTTP/2 connection (RFC 9113), over byte slices. The caller attaches a tag to each stream.

mod frame;
mod hpack;

use std::collections::VecDeque;

pub use self::frame::ProtocolError;
use self::frame::*;
use crate::grpc::{StatusScanner, Trailers};
use crate::response::MAX_HEAD_BYTES;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// No pushes, and a window of 1 GiB for each stream.
const OUR_SETTINGS: &[u8] = &[0, 2, 0, 0, 0, 0, 0, 4, 0x40, 0, 0, 0];
const SETTING_TABLE_SIZE: u16 = 1;
const SETTING_MAX_STREAMS: u16 = 3;
const SETTING_WINDOW: u16 = 4;
const INITIAL_WINDOW: i64 = 65_535;
/// The size of each WINDOW_UPDATE, sent whenever this much has been received, so that flow control never slows the
/// server.
const WINDOW_INCREMENT: u32 = 1 << 29;
const REFUSED_STREAM: u32 = 7;
const CANCEL: u32 = 8;
/// Request bodies are framed only while the output holds fewer bytes than this.
const BODY_OUTPUT_BYTES: usize = 64 * 1024;
/// The limit on unsent output, against a server that sends PING or SETTINGS frames and never reads the replies.
const MAX_OUTPUT_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamEnd {
    Response {
        status: u16,
        bytes: u64,
        grpc_status: Option<u16>,
        /// Whether the server took all of the request's body.
        is_uploaded: bool,
    },
    /// The server guarantees that it has not processed the request, so a retry is safe.
    Unprocessed,
    /// The stream or the connection ended before any of the response arrived.
    NoResponse,
    Truncated,
    /// The server sent GOAWAY with an error code.
    ConnectionError,
}

/// Receives the parts of each response, with the tag of its stream.
pub trait Listener<T> {
    fn reads_headers(&self) -> bool {
        false
    }
    fn header(&mut self, _tag: &T, _name: &str, _value: &[u8]) {}
    /// It comes after the headers.
    fn status(&mut self, _tag: &T, _status: u16) {}
    fn content(&mut self, _tag: &T, _bytes: &[u8]) {}
    /// The message that comes with a `grpc-status` other than 0.
    fn grpc_error(&mut self, _tag: &T, _status: u16, _message: &[u8]) {}
    fn ended(&mut self, _tag: T, _end: StreamEnd) {}
}

/// Ignores everything, for a connection that has no stream yet.
impl<T> Listener<T> for () {}

struct Stream<T> {
    id: u32,
    tag: T,
    is_head: bool,
    /// The unsent part of the request body.
    body: VecDeque<u8>,
    /// The flow-control window for sending on this stream.
    window: i64,
    status: Option<u16>,
    grpc_status: Option<u16>,
    /// Present if the content type is that of a gRPC call.
    grpc: Option<StatusScanner>,
    /// Whether the response has ended.
    has_response_ended: bool,
    length: Option<u64>,
    content: u64,
    bytes: u64,
}

pub struct Client<T> {
    /// The bytes to send. The caller removes those that it has sent.
    pub output: Vec<u8>,
    secure: bool,
    /// In order of id.
    streams: VecDeque<Stream<T>>,
    next_id: u32,
    max_streams: usize,
    /// The server's limit, once its settings have come.
    allowed_streams: Option<usize>,
    is_going_away: bool,
    window: i64,
    stream_window: i64,
    received: u64,
    frame_reader: FrameReader,
    /// The header block that is being received, and the flags of its first frame.
    block: (Vec<u8>, u8),
    encoder: hpack::Encoder,
    decoder: hpack::Decoder,
}

impl<T> Client<T> {
    pub fn new(secure: bool, max_streams: usize) -> Self {
        let mut output = PREFACE.to_vec();
        Frame { kind: SETTINGS, flags: 0, stream: 0, payload: OUR_SETTINGS }.write(&mut output);
        write_control_frame(WINDOW_UPDATE, 0, 2 * WINDOW_INCREMENT, &mut output);
        Self {
            output,
            secure,
            streams: VecDeque::new(),
            next_id: 1,
            max_streams,
            allowed_streams: None,
            is_going_away: false,
            window: INITIAL_WINDOW,
            stream_window: INITIAL_WINDOW,
            received: 0,
            frame_reader: FrameReader::default(),
            block: (Vec::new(), 0),
            encoder: hpack::Encoder::default(),
            decoder: hpack::Decoder::default(),
        }
    }

    pub fn has_room(&self) -> bool {
        !self.is_going_away && self.streams.len() < self.max_streams.min(self.allowed_streams.unwrap_or(100))
    }

    /// Whether the connection has no open stream and can open no more.
    pub fn is_finished(&self) -> bool {
        self.streams.is_empty() && !self.has_room()
    }

    /// Whether the server's SETTINGS have arrived, which shows that it speaks HTTP/2.
    pub fn has_settings(&self) -> bool {
        self.allowed_streams.is_some()
    }

    /// The server's limit on concurrent streams, once its SETTINGS have arrived.
    pub fn allowed_streams(&self) -> Option<usize> {
        self.allowed_streams
    }

    pub fn tags(&self) -> impl Iterator<Item = &T> {
        self.streams.iter().map(|stream| &stream.tag)
    }

    /// Opens a stream for a request in HTTP/1.1 form. With `last`, the connection accepts no further request.
    pub fn request(&mut self, tag: T, request: &[u8], last: bool) {
        let (id, (block, mut body)) = (self.next_id, self.encoder.encode(request, self.secure));
        let pieces = block.len().div_ceil(MAX_PAYLOAD);
        for (index, payload) in block.chunks(MAX_PAYLOAD).enumerate() {
            let (kind, ends) = if index == 0 { (HEADERS, body.is_empty()) } else { (CONTINUATION, false) };
            let flags = if ends { END_STREAM } else { 0 } | if index + 1 == pieces { END_HEADERS } else { 0 };
            Frame { kind, flags, stream: id, payload }.write(&mut self.output);
        }
        // A body that fits one frame need not be copied and kept.
        if (1..=self.window.min(self.stream_window).min(MAX_PAYLOAD as i64)).contains(&(body.len() as i64))
            && self.output.len() < BODY_OUTPUT_BYTES
        {
            Frame { kind: DATA, flags: END_STREAM, stream: id, payload: body }.write(&mut self.output);
            self.window -= std::mem::take(&mut body).len() as i64;
        }
        self.next_id += 2;
        self.is_going_away |= last || self.next_id >= 1 << 31;
        let (is_head, body, window) = (request.starts_with(b"HEAD "), body.to_vec().into(), self.stream_window);
        self.streams.push_back(Stream {
            id,
            tag,
            is_head,
            body,
            window,
            status: None,
            grpc_status: None,
            grpc: None,
            has_response_ended: false,
            length: None,
            content: 0,
            bytes: 0,
        });
    }

    /// Frames as much of the request bodies as flow control allows, and ends the streams that waited only for that.
    pub fn frame_bodies(&mut self, listener: &mut impl Listener<T>) {
        for stream in self.streams.iter_mut().filter(|stream| !stream.body.is_empty()) {
            while let count @ 1.. =
                stream.body.len().min(MAX_PAYLOAD).min(stream.window.min(self.window).max(0) as usize)
                && self.output.len() < BODY_OUTPUT_BYTES
            {
                let flags = if count == stream.body.len() { END_STREAM } else { 0 };
                let payload = &stream.body.make_contiguous()[..count];
                Frame { kind: DATA, flags, stream: stream.id, payload }.write(&mut self.output);
                stream.body.drain(..count);
                (stream.window, self.window) = (stream.window - count as i64, self.window - count as i64);
            }
        }
        while let Some(index) =
            self.streams.iter().position(|stream| stream.has_response_ended && stream.body.is_empty())
        {
            self.end(index, self.streams[index].outcome(), listener);
        }
    }

    /// Resets one stream whose tag is `unwanted`, if there is one. Returns its tag, and whether a successful response
    /// of unknown length had begun.
    pub fn cancel(&mut self, unwanted: impl Fn(&T) -> bool) -> Option<(T, bool)> {
        let stream = self.streams.remove(self.streams.iter().position(|stream| unwanted(&stream.tag))?)?;
        write_control_frame(RST_STREAM, stream.id, CANCEL, &mut self.output);
        Some((stream.tag, matches!((stream.status, stream.length), (Some(200..300), None))))
    }

    /// Ends every stream, because the connection has gone.
    pub fn abandon(&mut self) -> impl Iterator<Item = (T, StreamEnd)> {
        self.is_going_away = true;
        self.streams.drain(..).map(|stream| (stream.outcome(), stream.tag)).map(|(end, tag)| (tag, end))
    }

    pub fn feed(&mut self, input: &[u8], listener: &mut impl Listener<T>) -> Result<()> {
        let mut frame_reader = std::mem::take(&mut self.frame_reader);
        let result = frame_reader.feed(input, |frame| self.receive(&frame, listener));
        self.frame_reader = frame_reader;
        if self.output.len() > MAX_OUTPUT_BYTES { Err(ProtocolError) } else { result }
    }

    fn receive(&mut self, frame: &Frame, listener: &mut impl Listener<T>) -> Result<()> {
        // Frames may still come for a stream that was cancelled.
        let index = self.streams.binary_search_by_key(&frame.stream, |stream| stream.id).ok();
        match (frame.kind, index) {
            (SETTINGS, _) if frame.flags & ACK == 0 => self.settings(frame.payload),
            _ if !self.has_settings() => return Err(ProtocolError),
            (DATA, _) => self.data(frame, index, listener)?,
            (HEADERS | CONTINUATION, _) => self.headers(frame, index, listener)?,
            (RST_STREAM, Some(index)) => {
                let end = if frame.number()? == REFUSED_STREAM {
                    StreamEnd::Unprocessed
                } else {
                    self.streams[index].outcome()
                };
                self.end(index, end, listener);
            }
            (PING, _) if frame.flags & ACK == 0 => Frame { flags: ACK, ..*frame }.write(&mut self.output),
            (GOAWAY, _) if frame.payload.get(4..8).ok_or(ProtocolError)? != [0; 4] => {
                self.abandon().for_each(|(tag, _)| listener.ended(tag, StreamEnd::ConnectionError));
            }
            (GOAWAY, _) => {
                let last = frame.number()?;
                self.is_going_away = true;
                let unprocessed = self.streams.drain(self.streams.partition_point(|stream| stream.id <= last)..);
                unprocessed.for_each(|stream| listener.ended(stream.tag, StreamEnd::Unprocessed));
            }
            (WINDOW_UPDATE, _) if frame.stream == 0 => self.window = self.window.saturating_add(frame.number()?.into()),
            (WINDOW_UPDATE, Some(index)) => {
                self.streams[index].window = self.streams[index].window.saturating_add(frame.number()?.into());
            }
            (PUSH_PROMISE, _) => return Err(ProtocolError),
            _ => {}
        }
        Ok(())
    }

    fn settings(&mut self, payload: &[u8]) {
        self.allowed_streams.get_or_insert(usize::MAX);
        self.encoder.on_settings(None);
        for &[high, low, a, b, c, d] in payload.as_chunks().0 {
            match (u16::from_be_bytes([high, low]), u32::from_be_bytes([a, b, c, d])) {
                (SETTING_TABLE_SIZE, size) => self.encoder.on_settings(Some(size as usize)),
                (SETTING_MAX_STREAMS, count) => self.allowed_streams = Some(count as usize),
                (SETTING_WINDOW, size) => {
                    let change = i64::from(size) - std::mem::replace(&mut self.stream_window, size.into());
                    self.streams.iter_mut().for_each(|stream| stream.window = stream.window.saturating_add(change));
                }
                _ => {}
            }
        }
        Frame { kind: SETTINGS, flags: ACK, stream: 0, payload: &[] }.write(&mut self.output);
    }

    fn data(&mut self, frame: &Frame, index: Option<usize>, listener: &mut impl Listener<T>) -> Result<()> {
        let mut count = |total: &mut u64, id| {
            let before = std::mem::replace(total, *total + frame.payload.len() as u64);
            if *total / u64::from(WINDOW_INCREMENT) > before / u64::from(WINDOW_INCREMENT) {
                write_control_frame(WINDOW_UPDATE, id, WINDOW_INCREMENT, &mut self.output);
            }
        };
        count(&mut self.received, 0);
        let Some(index) = index else { return Ok(()) };
        let (stream, content) = (&mut self.streams[index], frame.content()?);
        count(&mut stream.bytes, stream.id);
        stream.content += content.len() as u64;
        if let Some(grpc) = &mut stream.grpc {
            grpc.feed(Trailers::Content, content);
        }
        listener.content(&stream.tag, content);
        self.end_if_flagged(index, frame.flags, listener)
    }

    fn headers(&mut self, frame: &Frame, index: Option<usize>, listener: &mut impl Listener<T>) -> Result<()> {
        if frame.kind == HEADERS {
            self.block.0.clear();
            self.block.1 = frame.flags;
        }
        self.block.0.extend_from_slice(frame.content()?);
        if self.block.0.len() > MAX_HEAD_BYTES {
            return Err(ProtocolError);
        }
        if frame.flags & END_HEADERS == 0 {
            return Ok(());
        }
        let Some(index) = index else { return self.decoder.decode(&self.block.0, None::<fn(&str, &[u8])>).map(drop) };
        let stream = &mut self.streams[index];
        let each =
            listener.reads_headers().then_some(|name: &str, value: &[u8]| listener.header(&stream.tag, name, value));
        let framing = self.decoder.decode(&self.block.0, each)?;
        stream.bytes += self.block.0.len() as u64;
        stream.grpc_status = framing.grpc_status.or(stream.grpc_status);
        // Anything else is an interim response, or trailers.
        if let (None, Some(status @ 200..1000)) = (stream.status, framing.status) {
            (stream.status, stream.grpc) = (Some(status as u16), framing.grpc_trailers.map(StatusScanner::new));
            listener.status(&stream.tag, status as u16);
            stream.length = framing.length.filter(|_| !stream.is_head && status != 304);
        }
        if let Some(status @ 1..) = framing.grpc_status {
            listener.grpc_error(&stream.tag, status, &framing.grpc_message);
        }
        self.end_if_flagged(index, self.block.1, listener)
    }

    fn end_if_flagged(&mut self, index: usize, flags: u8, listener: &mut impl Listener<T>) -> Result<()> {
        if flags & END_STREAM == 0 {
            return Ok(());
        }
        let stream = &mut self.streams[index];
        stream.has_response_ended = true;
        match (stream.status.ok_or(ProtocolError)?, stream.body.is_empty()) {
            (_, true) => {}
            // An early success counts only if the server goes on to read the rest of the request body.
            (200..300, false) if stream.grpc_status.unwrap_or(0) == 0 => return Ok(()),
            (_, false) => write_control_frame(RST_STREAM, stream.id, CANCEL, &mut self.output),
        }
        self.end(index, self.streams[index].outcome(), listener);
        Ok(())
    }

    fn end(&mut self, index: usize, end: StreamEnd, listener: &mut impl Listener<T>) {
        if let Some(stream) = self.streams.remove(index) {
            listener.ended(stream.tag, end);
        }
    }
}

impl<T> Stream<T> {
    /// How the stream ends if nothing more is sent or received.
    fn outcome(&self) -> StreamEnd {
        let is_complete = self.has_response_ended && self.length.is_none_or(|length| length == self.content);
        let (bytes, grpc_status) = (self.bytes, self.grpc_status.or(self.grpc.map(|grpc| grpc.status())));
        match self.status.filter(|_| is_complete) {
            Some(status) => StreamEnd::Response { status, bytes, grpc_status, is_uploaded: self.body.is_empty() },
            None if bytes == 0 => StreamEnd::NoResponse,
            None => StreamEnd::Truncated,
        }
    }
}

/// Writes a frame whose payload is one number.
fn write_control_frame(kind: u8, stream: u32, number: u32, out: &mut Vec<u8>) {
    Frame { kind, flags: 0, stream, payload: &number.to_be_bytes() }.write(out);
}
