//! Reads the HTTP/1 requests in a packet capture: packets, then segments, then streams, then messages.

mod connection;
mod layers;
mod packets;
mod queue;
mod requests;
mod responses;
mod segment;
mod stream;
mod table;

use corewise_model::text::BadInput;
use corewise_model::trace::Skip;
use jiff::Timestamp;

use self::packets::Packets;
pub(crate) use self::packets::starts_like_one;
use self::queue::Queue;
use self::segment::Decoder;
use self::table::Table;
use crate::input::Input;
use crate::source::Source;
use crate::{Notes, Record};

pub(crate) struct Reader {
    name: String,
    packets: Packets,
    decoder: Decoder,
    table: Table,
    queue: Queue,
    /// The number and time of the last packet.
    last: (u64, Timestamp),
    ended: bool,
}

/// Where connections put their requests and what they skip.
struct Sink<'a> {
    queue: &'a mut Queue,
    notes: &'a mut Notes,
    file: &'a str,
    packet: u64,
}

impl Sink<'_> {
    fn skip(&mut self, reason: Skip, text: &[u8]) {
        self.notes.skip(reason, format_args!("{}, by packet {}", self.file, self.packet), text);
    }
}

impl Reader {
    pub fn new(input: Input) -> Result<Self, BadInput> {
        let (decoder, table, queue, last) = Default::default();
        Ok(Self { name: input.name.clone(), packets: Packets::new(input)?, decoder, table, queue, last, ended: false })
    }
}

impl Source for Reader {
    fn next(&mut self, notes: &mut Notes) -> Result<Option<Record>, BadInput> {
        let Self { name, packets, decoder, table, queue, last, ended } = self;
        notes.found(packets.format());
        loop {
            let record = queue.pop(if *ended { Timestamp::MAX } else { last.1 });
            if record.is_some() || *ended {
                return Ok(record);
            }
            let mut sink = Sink { queue, notes, file: name, packet: last.0 };
            *ended = !packets.advance(|packet, number| {
                (*last, sink.packet) = ((number, packet.time), number);
                decoder.decode(&packet, table, &mut sink)
            })?;
            if *ended {
                decoder.drop_fragments(&mut sink);
                table.close_where(|_| true, &mut sink);
                if packets.cut {
                    notes.cut(name);
                }
            }
        }
    }
}
