//! Writes records as a trace.

use std::io::{self, Write};

use zstd::bulk::Compressor;
use zstd::zstd_safe::CParameter;

use super::{BlockHeader, HAS_CONNECTION, HAS_SIZE, HAS_STATUS, MAGIC, SPREAD, VERSION};
use crate::Record;
use crate::record::TimePrecision;

/// Blocks grow from the first size to the full one, so that truncation loses little of a short trace too. A full block
/// decompresses in about 0.1 ms.
const FIRST_BLOCK_BYTES: usize = 512;
const FULL_BLOCK_BYTES: usize = 128 << 10;
/// The zstd level. Stronger compression would take longer than parsing the log.
const LEVEL: i32 = -3;

pub struct TraceWriter<W: Write> {
    out: W,
    compressor: Compressor<'static>,
    block: Vec<u8>,
    block_bytes: usize,
    header: BlockHeader,
}

impl<W: Write> TraceWriter<W> {
    pub fn new(mut out: W) -> io::Result<Self> {
        out.write_all(&[MAGIC, &VERSION.to_le_bytes()].concat())?;
        let mut compressor = Compressor::new(LEVEL)?;
        compressor.include_checksum(true)?;
        // Short matches cost the most time and save the least.
        compressor.set_parameter(CParameter::MinMatch(7))?;
        Ok(Self { out, compressor, block: Vec::new(), block_bytes: FIRST_BLOCK_BYTES, header: BlockHeader::default() })
    }

    /// Records must come in time order.
    pub fn write(&mut self, record: &Record) -> io::Result<()> {
        let time = record.time.as_microsecond();
        if time < self.header.last {
            return Err(io::Error::other(format!("the request at {} is out of order", record.time)));
        } else if self.block.is_empty() {
            (self.header.first, self.header.last) = (time, time);
        }
        encode(record, (time - self.header.last) as u64, &mut self.block);
        self.header.last = time;
        if self.block.len() >= self.block_bytes { self.write_block() } else { Ok(()) }
    }

    /// Writes the end marker, without which the trace reads as truncated.
    pub fn finish(mut self) -> io::Result<W> {
        if !self.block.is_empty() {
            self.write_block()?;
        }
        self.out.write_all(&BlockHeader::default().encode())?;
        self.out.flush()?;
        Ok(self.out)
    }

    fn write_block(&mut self) -> io::Result<()> {
        let compressed = self.compressor.compress(&self.block)?;
        (self.header.compressed_bytes, self.header.uncompressed_bytes) =
            (compressed.len() as u32, self.block.len() as u32);
        self.out.write_all(&self.header.encode())?;
        self.out.write_all(&compressed)?;
        self.block.clear();
        self.block_bytes = (self.block_bytes * 3 / 2).min(FULL_BLOCK_BYTES);
        Ok(())
    }
}

/// Appends a record that came `micros` after the one before.
fn encode(record: &Record, micros: u64, block: &mut Vec<u8>) {
    let optional =
        [(HAS_CONNECTION, record.connection), (HAS_STATUS, record.status.map(u64::from)), (HAS_SIZE, record.size)];
    let present: u8 = optional.iter().filter(|(_, number)| number.is_some()).map(|(flag, _)| flag).sum();
    block.push(present | if record.precision == TimePrecision::Spread { SPREAD } else { 0 });
    push_varint(block, micros);
    optional.iter().filter_map(|(_, number)| *number).for_each(|number| push_varint(block, number));
    for piece in record.pieces() {
        push_varint(block, piece.len() as u64);
        block.extend_from_slice(piece);
    }
}

fn push_varint(block: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        block.push(number as u8 | 0x80);
        number >>= 7;
    }
    block.push(number as u8);
}
