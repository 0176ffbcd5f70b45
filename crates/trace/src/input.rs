//! Buffered input from one file or pipe, decompressed, with unlimited lookahead.

use std::fs::File;
use std::io::{self, Cursor, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use corewise_model::text::BadInput;
use encoding_rs_io::DecodeReaderBytesBuilder;

const READ_BYTES: usize = 64 << 10;
/// The largest compression ratio accepted. Logs compress about 20 times, and one repeated line about 300 times.
const MAX_EXPANSION: u64 = 500;
/// The ratio is not checked until this much has been decompressed.
const UNCHECKED_EXPANSION_BYTES: u64 = 64 << 20;

pub(crate) type Stream = Box<dyn Read + Send>;

enum InputKind {
    /// An uncompressed regular file, which supports seeking.
    File(File),
    Pipe(Stream),
    Compressed {
        decoder: Stream,
        bytes_in: Arc<AtomicU64>,
        bytes_out: u64,
    },
}

impl InputKind {
    fn into_stream(self) -> Stream {
        match self {
            Self::File(file) => Box::new(file),
            Self::Pipe(stream) | Self::Compressed { decoder: stream, .. } => stream,
        }
    }
}

pub(crate) struct Input {
    pub name: String,
    /// Whether the compressed stream ended prematurely.
    pub is_truncated: bool,
    kind: InputKind,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    ended: bool,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self, BadInput> {
        if path == Path::new("-") {
            return Self::of_stream("standard input", Box::new(io::stdin()));
        }
        let name = path.display().to_string();
        let file = File::open(path).map_err(|error| BadInput(format!("cannot read {name}: {error}")))?;
        let regular = file.metadata().is_ok_and(|metadata| metadata.is_file());
        Self::new(name, if regular { InputKind::File(file) } else { InputKind::Pipe(Box::new(file)) }).decompressed()
    }

    pub fn of_stream(name: &str, stream: Stream) -> Result<Self, BadInput> {
        Self::new(name.to_owned(), InputKind::Pipe(stream)).decompressed()
    }

    fn new(name: String, kind: InputKind) -> Self {
        Self { name, is_truncated: false, kind, buffer: Vec::new(), start: 0, end: 0, ended: false }
    }

    fn decompressed(mut self) -> Result<Self, BadInput> {
        let gzip = match self.peek(4)? {
            [0x1f, 0x8b, ..] => true,
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => false,
            _ => return Ok(self),
        };
        let read = Cursor::new(self.buffered().to_vec());
        let rest = self.kind.into_stream();
        let bytes_in = Arc::new(AtomicU64::new(0));
        let compressed = CountingReader { stream: Box::new(read.chain(rest)), bytes: Arc::clone(&bytes_in) };
        let decoder: Stream = if gzip {
            Box::new(flate2::read::MultiGzDecoder::new(compressed))
        } else {
            Box::new(zstd::Decoder::new(compressed).map_err(|error| BadInput(error.to_string()))?)
        };
        Ok(Self::new(self.name, InputKind::Compressed { decoder, bytes_in, bytes_out: 0 }))
    }

    /// The remaining input as text. Strips a byte-order mark, and converts UTF-16 to UTF-8. Other bytes pass unchanged.
    pub fn into_text(self) -> Self {
        let (buffered, ended) = (Cursor::new(self.buffered().to_vec()), self.ended);
        let decode = |rest: Stream| -> Stream {
            let bytes = buffered.chain(if ended { Box::new(io::empty()) } else { rest });
            Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes))
        };
        let kind = match self.kind {
            InputKind::Compressed { decoder, bytes_in, .. } => {
                InputKind::Compressed { decoder: decode(decoder), bytes_in, bytes_out: 0 }
            }
            plain => InputKind::Pipe(decode(plain.into_stream())),
        };
        Self { is_truncated: self.is_truncated, ..Self::new(self.name, kind) }
    }

    pub fn is_compressed(&self) -> bool {
        matches!(self.kind, InputKind::Compressed { .. })
    }

    /// What has been read and not yet consumed.
    #[inline]
    pub fn buffered(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Returns at least `min_bytes` bytes, unless the input ends first.
    #[inline]
    pub fn peek(&mut self, min_bytes: usize) -> Result<&[u8], BadInput> {
        while self.end - self.start < min_bytes && !self.ended {
            self.read_more()?;
        }
        Ok(self.buffered())
    }

    #[inline]
    pub fn consume(&mut self, bytes: usize) {
        self.start = (self.start + bytes).min(self.end);
    }

    /// Skips bytes, by seeking where possible.
    pub fn skip(&mut self, mut bytes: usize) -> Result<(), BadInput> {
        while bytes > self.buffered().len() && !self.ended {
            bytes -= self.buffered().len();
            self.start = self.end;
            if let InputKind::File(file) = &mut self.kind {
                let sought = file.seek(SeekFrom::Current(bytes as i64));
                return sought.map(drop).map_err(|error| self.refusal(error));
            }
            self.read_more()?;
        }
        self.consume(bytes);
        Ok(())
    }

    /// An error that names this input.
    pub fn refusal(&self, cause: impl ToString) -> BadInput {
        BadInput(cause.to_string()).within(&self.name)
    }

    fn read_more(&mut self) -> Result<(), BadInput> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        self.buffer.resize(self.buffer.len().max(self.end + READ_BYTES), 0);
        let buffer = &mut self.buffer[self.end..];
        let read = match &mut self.kind {
            InputKind::File(file) => file.read(buffer),
            InputKind::Pipe(stream) | InputKind::Compressed { decoder: stream, .. } => stream.read(buffer),
        };
        match read {
            Ok(0) => self.ended = true,
            Ok(bytes) => {
                self.end += bytes;
                self.limit_expansion(bytes)?;
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => (self.ended, self.is_truncated) = (true, true),
            Err(error) if self.is_compressed() => return Err(self.refusal(format!("cannot decompress it: {error}"))),
            Err(error) => return Err(BadInput(format!("cannot read {}: {error}", self.name))),
        }
        Ok(())
    }

    fn limit_expansion(&mut self, bytes: usize) -> Result<(), BadInput> {
        let InputKind::Compressed { bytes_in, bytes_out, .. } = &mut self.kind else { return Ok(()) };
        *bytes_out += bytes as u64;
        if *bytes_out > UNCHECKED_EXPANSION_BYTES.max(bytes_in.load(Ordering::Relaxed) * MAX_EXPANSION) {
            return Err(self.refusal(format!(
                "it decompresses to more than {MAX_EXPANSION} times its size, which is the limit; if it really is a \
                 recording, decompress it first"
            )));
        }
        Ok(())
    }
}

/// Counts the compressed bytes that a decoder reads.
struct CountingReader {
    stream: Stream,
    bytes: Arc<AtomicU64>,
}

impl Read for CountingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer).inspect(|&bytes| _ = self.bytes.fetch_add(bytes as u64, Ordering::Relaxed))
    }
}
