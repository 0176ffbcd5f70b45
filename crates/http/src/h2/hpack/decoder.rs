//! Reads responses' header blocks.

use std::collections::VecDeque;
use std::rc::Rc;

use super::primitives::{ENTRY_OVERHEAD, STATIC_TABLE, StringLiteral, TABLE_BYTES, take_integer};
use crate::field::decimal;
use crate::grpc::{self, Trailers};
use crate::h2::frame::{ProtocolError, Result};

/// Some servers, such as nginx, add the same fields to the table with every response. So many of the newest entries are
/// compared with a new one before it is decompressed.
const RECENT_ENTRIES: usize = 12;
/// The limit on a block's fields once they are decoded. Each byte of a block can stand for a whole entry of the table.
const MAX_DECODED_BYTES: usize = 256 << 10;

/// The fields that frame a response or decide whether it succeeded.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct FramingFields {
    pub status: Option<u64>,
    pub length: Option<u64>,
    pub grpc_status: Option<u16>,
    pub grpc_message: Vec<u8>,
    pub grpc_trailers: Option<Trailers>,
}

impl FramingFields {
    fn is_wanted(name: &str) -> bool {
        matches!(name, ":status" | "content-length" | "content-type" | "grpc-status" | "grpc-message")
    }

    #[inline]
    fn note(&mut self, name: &str, value: &[u8]) {
        match name {
            ":status" => self.status = decimal(value),
            "content-length" => self.length = decimal(value),
            "content-type" => self.grpc_trailers = Trailers::of(value),
            "grpc-status" => self.grpc_status = Some(grpc::status(value)),
            "grpc-message" => self.grpc_message = percent_encoding::percent_decode(value).collect(),
            _ => {}
        }
    }
}

struct Entry {
    name: String,
    value: Vec<u8>,
    /// The bytes that added it. Empty if they refer to the dynamic table, and so may mean something else by now.
    encoded: Vec<u8>,
}

impl Entry {
    fn size(&self) -> usize {
        self.name.len() + self.value.len() + ENTRY_OVERHEAD
    }
}

pub struct Decoder {
    /// The dynamic table, newest first.
    table: VecDeque<Rc<Entry>>,
    used_bytes: usize,
    capacity: usize,
    /// Room for a name and a value as they are decompressed.
    space: [Vec<u8>; 2],
}

impl Default for Decoder {
    fn default() -> Self {
        Self { table: VecDeque::new(), used_bytes: 0, capacity: TABLE_BYTES, space: Default::default() }
    }
}

impl Decoder {
    /// Decodes a header block, and passes its fields to `each`. Without `each`, as little as possible is decompressed.
    /// Every block of a connection must come here, since any may change the table.
    pub fn decode(&mut self, mut block: &[u8], mut each: Option<impl FnMut(&str, &[u8])>) -> Result<FramingFields> {
        let (mut framing, reads_all) = (FramingFields::default(), each.is_some());
        let mut room = MAX_DECODED_BYTES;
        let mut pass = |name: &str, value: &[u8]| {
            room = room.checked_sub(name.len() + value.len()).ok_or(ProtocolError)?;
            framing.note(name, value);
            each.iter_mut().filter(|_| name != ":status").for_each(|each| each(name, value));
            Ok(())
        };
        while let Some(&first) = block.first() {
            let start = block;
            let prefix_bits = match first {
                0x80.. => 7,
                0x40.. => 6,
                0x20.. => 5,
                _ => 4,
            };
            let index = take_integer(&mut block, prefix_bits)?;
            if first >= 0x80 {
                let (name, value) = lookup(&self.table, index)?;
                pass(name, value)?;
                continue;
            } else if (0x20..0x40).contains(&first) {
                self.capacity = Some(index).filter(|&size| size <= TABLE_BYTES).ok_or(ProtocolError)?;
                self.evict();
                continue;
            }
            let name = (index == 0).then(|| StringLiteral::take(&mut block)).transpose()?;
            let (value, is_indexed) = (StringLiteral::take(&mut block)?, first >= 0x40);
            let encoded = &start[..start.len() - block.len()];
            let mut recent = self.table.iter().take(if is_indexed { RECENT_ENTRIES } else { 0 });
            let entry = match recent.find(|entry| entry.encoded == encoded) {
                Some(entry) => entry.clone(),
                None => {
                    let [name_space, value_space] = &mut self.space;
                    let name = match name {
                        Some(name) => str::from_utf8(name.plain(name_space)?).or(Err(ProtocolError))?,
                        None => lookup(&self.table, index)?.0,
                    };
                    if !is_indexed {
                        if reads_all || FramingFields::is_wanted(name) {
                            pass(name, value.plain(value_space)?)?;
                        }
                        continue;
                    }
                    let encoded = if index <= STATIC_TABLE.len() { encoded.to_vec() } else { Vec::new() };
                    Rc::new(Entry { name: name.to_owned(), value: value.plain(value_space)?.to_vec(), encoded })
                }
            };
            pass(&entry.name, &entry.value)?;
            self.used_bytes += entry.size();
            self.table.push_front(entry);
            self.evict();
        }
        Ok(framing)
    }

    fn evict(&mut self) {
        while self.used_bytes > self.capacity
            && let Some(entry) = self.table.pop_back()
        {
            self.used_bytes -= entry.size();
        }
    }
}

#[inline]
fn lookup(table: &VecDeque<Rc<Entry>>, index: usize) -> Result<(&str, &[u8])> {
    match STATIC_TABLE.get(index.checked_sub(1).ok_or(ProtocolError)?) {
        Some((name, value)) => Ok((name, value.as_bytes())),
        None => table.get(index - STATIC_TABLE.len() - 1).map(|it| (&*it.name, &*it.value)).ok_or(ProtocolError),
    }
}
