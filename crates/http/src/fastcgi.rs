//! The web server's side of FastCGI 1.0, with one request on each connection.

const VERSION: u8 = 1;
const REQUEST_ID: [u8; 2] = [0, 1];
const BEGIN_REQUEST: u8 = 1;
const END_REQUEST: u8 = 3;
const PARAMS: u8 = 4;
const STDIN: u8 = 5;
const STDOUT: u8 = 6;
const STDERR: u8 = 7;
const MAX_CONTENT_BYTES: usize = u16::MAX as usize;

/// Writes the start of a request: its variables, which [`stdin`] must follow.
pub struct ParamsWriter<'a> {
    out: &'a mut Vec<u8>,
    pairs: Vec<u8>,
}

impl<'a> ParamsWriter<'a> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        // The role is responder, and no flag asks to keep the connection.
        record(BEGIN_REQUEST, &[0, 1, 0, 0, 0, 0, 0, 0], out);
        Self { out, pairs: Vec::with_capacity(1024) }
    }

    pub fn variable(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        let (name, value) = (name.as_ref(), value.as_ref());
        // PHP parses each record separately, so avoid splitting a pair across two records.
        if self.pairs.len() + 8 + name.len() + value.len() > MAX_CONTENT_BYTES {
            self.flush();
        }
        for length in [name.len(), value.len()] {
            match length {
                0..128 => self.pairs.push(length as u8),
                _ => self.pairs.extend((length as u32 | 1 << 31).to_be_bytes()),
            }
        }
        self.pairs.extend_from_slice(name);
        self.pairs.extend_from_slice(value);
    }

    pub fn end(mut self) {
        self.flush();
        record(PARAMS, &[], self.out);
    }

    fn flush(&mut self) {
        self.pairs.chunks(MAX_CONTENT_BYTES).for_each(|content| record(PARAMS, content, self.out));
        self.pairs.clear();
    }
}

/// Writes a piece of the request's body. An empty piece ends the body, and the request.
pub fn stdin(piece: &[u8], out: &mut Vec<u8>) {
    if piece.is_empty() {
        record(STDIN, &[], out);
    }
    piece.chunks(MAX_CONTENT_BYTES).for_each(|content| record(STDIN, content, out));
}

fn record(kind: u8, content: &[u8], out: &mut Vec<u8>) {
    let [high, low] = (content.len() as u16).to_be_bytes();
    out.extend([VERSION, kind, REQUEST_ID[0], REQUEST_ID[1], high, low, 0, 0]);
    out.extend_from_slice(content);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the application broke the FastCGI protocol or refused the request")]
pub struct BadRecord;

/// Parses an application's records incrementally, without buffering their content.
#[derive(Debug, Default)]
pub struct RecordReader {
    header: [u8; 8],
    /// How many bytes of the current record have been read.
    position: usize,
    ended: bool,
}

impl RecordReader {
    /// Gives the standard output within `input` to `output`. Standard error, and all that follows the end, is dropped.
    pub fn feed(&mut self, mut input: &[u8], mut output: impl FnMut(&[u8])) -> Result<(), BadRecord> {
        while let (false, Some(&byte)) = (self.ended, input.first()) {
            let (content_end, _) = self.ends();
            let taken = match (self.position, self.header[1]) {
                (position @ 0..8, _) => {
                    self.header[position] = byte;
                    1
                }
                // The protocol status, where anything but zero is a refusal.
                (12, END_REQUEST) if byte != 0 => return Err(BadRecord),
                (position, STDOUT) if position < content_end => {
                    let content = &input[..input.len().min(content_end - position)];
                    output(content);
                    content.len()
                }
                _ => 1,
            };
            input = &input[taken..];
            self.advance(taken)?;
        }
        Ok(())
    }

    /// Whether the application has sent END_REQUEST.
    pub fn has_ended(&self) -> bool {
        self.ended
    }

    fn advance(&mut self, bytes: usize) -> Result<(), BadRecord> {
        self.position += bytes;
        if self.position == self.header.len() {
            match self.header {
                [VERSION, STDOUT | STDERR, 0, 1, ..] | [VERSION, END_REQUEST, 0, 1, 0, 8, ..] => {}
                _ => return Err(BadRecord),
            }
        }
        if self.position == self.ends().1 {
            (self.position, self.ended) = (0, self.header[1] == END_REQUEST);
        }
        Ok(())
    }

    /// Where the current record's content ends, and where its padding does.
    fn ends(&self) -> (usize, usize) {
        let [.., high, low, padding, _] = self.header;
        let content_end = self.header.len() + usize::from(u16::from_be_bytes([high, low]));
        (content_end, content_end + usize::from(padding))
    }
}
