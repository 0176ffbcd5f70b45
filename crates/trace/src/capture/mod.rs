//! Reads the HTTP/1 requests in a packet capture: packets, then segments, then streams, then messages.

mod connection;
mod decoder;
mod layers;
mod packets;
mod requests;
mod responses;
mod sink;
mod stream;
mod table;

use corewise_model::text::BadInput;
use jiff::Timestamp;

use self::decoder::Decoder;
use self::packets::PacketReader;
pub(crate) use self::packets::detect;
use self::sink::{CaptureSink, ResponseQueue};
use crate::input::Input;
use crate::source::RecordSource;
use crate::{ReadNotes, Record};

pub(crate) struct CaptureReader {
    name: String,
    packets: PacketReader,
    decoder: Decoder,
    queue: ResponseQueue,
    /// The number and time of the last packet.
    last: (u64, Timestamp),
    ended: bool,
}

impl CaptureReader {
    pub fn new(input: Input) -> Result<Self, BadInput> {
        let (decoder, queue, last) = Default::default();
        Ok(Self { name: input.name.clone(), packets: PacketReader::new(input)?, decoder, queue, last, ended: false })
    }
}

impl RecordSource for CaptureReader {
    fn next(&mut self, notes: &mut ReadNotes) -> Result<Option<Record>, BadInput> {
        let Self { name, packets, decoder, queue, last, ended } = self;
        notes.note_format(packets.format());
        loop {
            let record = queue.pop(if *ended { Timestamp::MAX } else { last.1 });
            if record.is_some() || *ended {
                return Ok(record);
            }
            let mut sink = CaptureSink { queue, notes, file: name, packet: last.0 };
            *ended = !packets.advance(|packet, number| {
                (*last, sink.packet) = ((number, packet.time), number);
                decoder.decode(&packet, &mut sink)
            })?;
            if *ended {
                decoder.finish(&mut sink);
                if packets.is_truncated {
                    notes.note_truncated(name);
                }
            }
        }
    }
}
