//! Reads a trace, as far as it goes if it is truncated. Its records are validated like those of any other recording.

use corewise_model::text::BadInput;
use jiff::Timestamp;
use zstd::bulk::Decompressor;

use super::{BlockHeader, HAS_CONNECTION, HAS_SIZE, HAS_STATUS, MAGIC, SPREAD, VERSION};
use crate::input::Input;
use crate::record::TimePrecision;
use crate::source::RecordSource;
use crate::{ReadNotes, Record, RecordParts};

pub(crate) struct TraceReader {
    input: Input,
    decompressor: Decompressor<'static>,
    block: Vec<u8>,
    used: usize,
    /// The time of the last record, in microseconds.
    time: i64,
    skip_before: i64,
}

impl TraceReader {
    pub fn new(mut input: Input) -> Result<Self, BadInput> {
        let version = input.peek(MAGIC.len() + 4)?[MAGIC.len()..].first_chunk().copied().map(u32::from_le_bytes);
        if let Some(version) = version.filter(|&version| version != VERSION) {
            return Err(input.refusal(format!("it is a trace of version {version}, which needs a newer corewise")));
        }
        input.consume(MAGIC.len() + 4);
        let decompressor = Decompressor::new().map_err(|error| input.refusal(error))?;
        Ok(Self { input, decompressor, block: Vec::new(), used: 0, time: 0, skip_before: 0 })
    }

    /// Decompresses the next block in the requested time range. False at the end.
    fn next_block(&mut self, notes: &mut ReadNotes) -> Result<bool, BadInput> {
        notes.note_format("trace");
        while let Some(bytes) = self.input.peek(BlockHeader::BYTES)?.first_chunk() {
            let header = BlockHeader::decode(bytes).ok_or_else(|| self.damaged())?;
            let compressed_bytes = header.compressed_bytes as usize;
            self.input.consume(BlockHeader::BYTES);
            if compressed_bytes == 0 && self.input.peek(1)?.is_empty() {
                return Ok(false);
            } else if compressed_bytes == 0 {
                return Err(self.input.refusal("more follows the end of the trace; join traces with `trace import`"));
            } else if header.last < self.skip_before {
                self.input.skip(compressed_bytes)?;
                continue;
            }
            let Some(compressed) = self.input.peek(compressed_bytes)?.get(..compressed_bytes) else { break };
            self.block.resize(header.uncompressed_bytes as usize, 0);
            let decompressed = self.decompressor.decompress_to_buffer(compressed, &mut self.block[..]);
            if decompressed.ok() != Some(self.block.len()) || header.first < self.time {
                return Err(self.damaged());
            }
            self.input.consume(compressed_bytes);
            (self.used, self.time) = (0, header.first);
            return Ok(true);
        }
        notes.note_truncated(&self.input.name);
        Ok(false)
    }

    fn damaged(&self) -> BadInput {
        self.input.refusal(match Timestamp::from_microsecond(self.time) {
            Ok(time) if self.time > 0 => format!("the trace is damaged after {time}"),
            _ => "the trace is damaged at its start".to_owned(),
        })
    }

    fn decode(&mut self) -> Option<Record> {
        let (&flags, mut rest) = self.block[self.used..].split_first()?;
        let time = self.time.checked_add_unsigned(varint(&mut rest)?)?;
        let mut optional = |flag: u8| if flags & flag == 0 { Some(None) } else { varint(&mut rest).map(Some) };
        let (connection, status, size) = (optional(HAS_CONNECTION)?, optional(HAS_STATUS)?, optional(HAS_SIZE)?);
        let mut piece = || varint(&mut rest).and_then(|length| rest.split_off(..usize::try_from(length).ok()?));
        let [client, method, host, target, lines, body] = [piece()?, piece()?, piece()?, piece()?, piece()?, piece()?];
        let mut record = Record::new(RecordParts {
            time: Timestamp::from_microsecond(time).ok()?,
            status: status.and_then(|status| status.try_into().ok()),
            headers: &headers(lines)?,
            client,
            connection,
            method,
            host,
            target,
            body,
            size,
        })
        .ok()?;
        if flags & SPREAD != 0 {
            record.precision = TimePrecision::Spread;
        }
        (self.used, self.time) = (self.block.len() - rest.len(), time);
        Some(record)
    }
}

impl RecordSource for TraceReader {
    fn next(&mut self, notes: &mut ReadNotes) -> Result<Option<Record>, BadInput> {
        if self.used == self.block.len() && !self.next_block(notes)? {
            return Ok(None);
        }
        self.decode().map(Some).ok_or_else(|| self.damaged())
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn seek(&mut self, time: Timestamp) {
        self.skip_before = time.as_microsecond();
    }
}

fn varint(rest: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *rest.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

fn headers(mut lines: &[u8]) -> Option<Vec<(&[u8], &[u8])>> {
    let mut headers = Vec::new();
    while let Some(end) = memchr::memchr(b'\n', lines) {
        let line = lines.split_off(..end + 1)?.trim_ascii_end();
        let colon = memchr::memchr(b':', line)?;
        headers.push((&line[..colon], &line[colon + 1..]));
    }
    Some(headers)
}
