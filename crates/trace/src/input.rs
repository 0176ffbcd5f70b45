//! The bytes of one file or pipe, unpacked and buffered, with a look ahead of any length.

use std::fs::File;
use std::io::{self, Cursor, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use corewise_model::text::BadInput;
use encoding_rs_io::DecodeReaderBytesBuilder;

const READ_BYTES: usize = 64 << 10;
/// Logs pack about twentyfold, and one line repeated for ever about three hundredfold.
const MOST_EXPANSION: u64 = 500;
const FREE_EXPANSION_BYTES: u64 = 64 << 20;

pub(crate) type Stream = Box<dyn Read + Send>;

enum Origin {
    /// A regular file that is not packed, in which one can seek.
    File(File),
    Pipe(Stream),
    Packed {
        decoder: Stream,
        taken: Arc<AtomicU64>,
        given: u64,
    },
}

impl Origin {
    fn into_stream(self) -> Stream {
        match self {
            Self::File(file) => Box::new(file),
            Self::Pipe(stream) | Self::Packed { decoder: stream, .. } => stream,
        }
    }
}

pub(crate) struct Input {
    pub name: String,
    /// Whether it is packed and ends before its packing does.
    pub cut: bool,
    origin: Origin,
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
        let regular = file.metadata().is_ok_and(|about| about.is_file());
        Self::new(name, if regular { Origin::File(file) } else { Origin::Pipe(Box::new(file)) }).unpacked()
    }

    pub fn of_stream(name: &str, stream: Stream) -> Result<Self, BadInput> {
        Self::new(name.to_owned(), Origin::Pipe(stream)).unpacked()
    }

    fn new(name: String, origin: Origin) -> Self {
        Self { name, cut: false, origin, buffer: Vec::new(), start: 0, end: 0, ended: false }
    }

    fn unpacked(mut self) -> Result<Self, BadInput> {
        let gzip = match self.peek(4)? {
            [0x1f, 0x8b, ..] => true,
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => false,
            _ => return Ok(self),
        };
        let read = Cursor::new(self.held().to_vec());
        let rest = self.origin.into_stream();
        let taken = Arc::new(AtomicU64::new(0));
        let packed = Counted { stream: Box::new(read.chain(rest)), bytes: Arc::clone(&taken) };
        let decoder: Stream = if gzip {
            Box::new(flate2::read::MultiGzDecoder::new(packed))
        } else {
            Box::new(zstd::Decoder::new(packed).map_err(|error| BadInput(error.to_string()))?)
        };
        Ok(Self::new(self.name, Origin::Packed { decoder, taken, given: 0 }))
    }

    /// The rest as text: without its byte-order mark, and in UTF-8 if that mark is UTF-16's. Other bytes pass unchanged.
    pub fn into_text(self) -> Self {
        let (held, ended) = (Cursor::new(self.held().to_vec()), self.ended);
        let decode = |rest: Stream| -> Stream {
            let bytes = held.chain(if ended { Box::new(io::empty()) } else { rest });
            Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes))
        };
        let origin = match self.origin {
            Origin::Packed { decoder, taken, .. } => Origin::Packed { decoder: decode(decoder), taken, given: 0 },
            plain => Origin::Pipe(decode(plain.into_stream())),
        };
        Self { cut: self.cut, ..Self::new(self.name, origin) }
    }

    pub fn is_packed(&self) -> bool {
        matches!(self.origin, Origin::Packed { .. })
    }

    /// What has been read and not yet consumed.
    #[inline]
    pub fn held(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// At least `wanted` bytes, unless the input ends first.
    #[inline]
    pub fn peek(&mut self, wanted: usize) -> Result<&[u8], BadInput> {
        while self.end - self.start < wanted && !self.ended {
            self.read_more()?;
        }
        Ok(self.held())
    }

    #[inline]
    pub fn consume(&mut self, bytes: usize) {
        self.start = (self.start + bytes).min(self.end);
    }

    /// Passes over bytes, without reading them where it can.
    pub fn skip(&mut self, mut bytes: usize) -> Result<(), BadInput> {
        while bytes > self.held().len() && !self.ended {
            bytes -= self.held().len();
            self.start = self.end;
            if let Origin::File(file) = &mut self.origin {
                let sought = file.seek(SeekFrom::Current(bytes as i64));
                return sought.map(drop).map_err(|error| self.refusal(error));
            }
            self.read_more()?;
        }
        self.consume(bytes);
        Ok(())
    }

    pub fn refusal(&self, cause: impl ToString) -> BadInput {
        BadInput(cause.to_string()).within(&self.name)
    }

    fn read_more(&mut self) -> Result<(), BadInput> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        self.buffer.resize(self.buffer.len().max(self.end + READ_BYTES), 0);
        let room = &mut self.buffer[self.end..];
        let read = match &mut self.origin {
            Origin::File(file) => file.read(room),
            Origin::Pipe(stream) | Origin::Packed { decoder: stream, .. } => stream.read(room),
        };
        match read {
            Ok(0) => self.ended = true,
            Ok(bytes) => {
                self.end += bytes;
                self.limit_expansion(bytes)?;
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => (self.ended, self.cut) = (true, true),
            Err(error) if self.is_packed() => return Err(self.refusal(format!("cannot unpack it: {error}"))),
            Err(error) => return Err(BadInput(format!("cannot read {}: {error}", self.name))),
        }
        Ok(())
    }

    fn limit_expansion(&mut self, bytes: usize) -> Result<(), BadInput> {
        let Origin::Packed { taken, given, .. } = &mut self.origin else { return Ok(()) };
        *given += bytes as u64;
        if *given > FREE_EXPANSION_BYTES.max(taken.load(Ordering::Relaxed) * MOST_EXPANSION) {
            return Err(self.refusal(format!(
                "it unpacks to more than {MOST_EXPANSION} times its size, which is the limit; if it really is a \
                 recording, unpack it first"
            )));
        }
        Ok(())
    }
}

/// Counts the bytes that a decoder takes.
struct Counted {
    stream: Stream,
    bytes: Arc<AtomicU64>,
}

impl Read for Counted {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        self.stream.read(room).inspect(|&bytes| _ = self.bytes.fetch_add(bytes as u64, Ordering::Relaxed))
    }
}
