//! TCP reassembly for one direction of a connection: delivers each byte once, and reports each hole.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use corewise_model::skip::SkipReason;
use jiff::Timestamp;

/// Once this much is buffered behind a hole, no retransmission is expected to fill it.
const MAX_EARLY_BYTES: usize = 4 << 20;
const EARLY_OVERHEAD: usize = 128;

#[derive(Clone, Copy)]
pub struct Segment<'a> {
    pub time: Timestamp,
    pub from: SocketAddr,
    pub to: SocketAddr,
    /// The sequence number of its first data byte, even in a SYN.
    pub sequence: u32,
    pub acknowledged: Option<u32>,
    pub syn: bool,
    pub fin: bool,
    pub reset: bool,
    pub data: &'a [u8],
    /// How many bytes after `data` the snapshot length cut off.
    pub missing: u32,
}

pub enum StreamEvent<'a> {
    Bytes(&'a [u8], SegmentInfo),
    /// A number of bytes that the capture lacks, and why.
    Hole(u64, SkipReason),
}

/// The metadata of the segment that some bytes came in.
#[derive(Clone, Copy)]
pub struct SegmentInfo {
    pub time: Timestamp,
    /// The sequence number of the first of those bytes.
    pub sequence: u32,
    pub acknowledged: Option<u32>,
}

/// A segment that arrived before its predecessors.
struct EarlySegment {
    info: SegmentInfo,
    data: Vec<u8>,
    missing: u32,
}

/// One direction of a connection. Its positions are sequence numbers extended to 64 bits, so that they do not wrap.
#[derive(Default)]
pub struct TcpReassembler {
    /// The position of the next byte, or before it has `begun` that of the first segment seen.
    next: Option<u64>,
    begun: bool,
    end: Option<u64>,
    early: BTreeMap<u64, EarlySegment>,
    early_bytes: usize,
}

impl TcpReassembler {
    /// Adds a segment. A stream begins at its SYN, or if that was not captured, at the first segment that `opens` a
    /// message. Segments that overtook that one are buffered.
    pub fn push(&mut self, segment: &Segment, opens: bool, out: &mut impl FnMut(StreamEvent)) {
        let Segment { time, sequence, acknowledged, data, missing, .. } = *segment;
        self.next.get_or_insert((1 << 32) + u64::from(sequence));
        let (at, info) = (self.position(sequence), SegmentInfo { time, sequence, acknowledged });
        if !self.begun && (segment.syn || opens) {
            (self.next, self.begun) = (Some(at), true);
        }
        if segment.fin {
            self.end = Some(at + data.len() as u64 + u64::from(missing));
        }
        if self.begun && Some(at) <= self.next {
            self.deliver(at, info, data, missing, out);
            self.drain(0, out);
        } else if (!data.is_empty() || missing > 0)
            && self.early.get(&at).is_none_or(|held| held.data.len() < data.len())
        {
            self.early_bytes += data.len() + EARLY_OVERHEAD;
            let replaced = self.early.insert(at, EarlySegment { info, data: data.to_vec(), missing });
            self.early_bytes -= replaced.map_or(0, |held| held.data.len() + EARLY_OVERHEAD);
            if self.early_bytes > MAX_EARLY_BYTES {
                self.flush(out);
            }
        }
    }

    /// The peer has received everything before `sequence`, so holes before it will not be retransmitted.
    pub fn acknowledge(&mut self, sequence: u32, out: &mut impl FnMut(StreamEvent)) {
        if self.begun {
            self.drain(self.position(sequence), out);
        }
    }

    /// Stops waiting for whatever is missing.
    pub fn flush(&mut self, out: &mut impl FnMut(StreamEvent)) {
        if !self.begun {
            (self.early, self.early_bytes) = Default::default();
            return;
        }
        self.drain(u64::MAX, out);
        self.skip_to(self.end.unwrap_or(0), SkipReason::Incomplete, out);
    }

    /// Whether no more data will come: everything up to the FIN has arrived, or this direction was not captured.
    pub fn is_over(&self) -> bool {
        self.next.is_none() || self.is_finished()
    }

    pub fn is_finished(&self) -> bool {
        self.end.is_some() && (self.next >= self.end || (!self.begun && self.early.is_empty()))
    }

    pub fn next_sequence(&self) -> Option<u32> {
        self.next.map(|position| position as u32)
    }

    pub fn memory_bytes(&self) -> usize {
        self.early_bytes
    }

    fn position(&self, sequence: u32) -> u64 {
        let next = self.next.unwrap_or(0);
        next.saturating_add_signed(distance(next as u32, sequence).into())
    }

    /// Delivers the early segments whose turn has come, and those that start before `final_to` in any case.
    fn drain(&mut self, final_to: u64, out: &mut impl FnMut(StreamEvent)) {
        while let Some(first) =
            self.early.first_entry().filter(|it| Some(*it.key()) <= self.next || *it.key() < final_to)
        {
            let (at, EarlySegment { info, data, missing }) = first.remove_entry();
            self.early_bytes -= data.len() + EARLY_OVERHEAD;
            self.skip_to(at, SkipReason::Incomplete, out);
            self.deliver(at, info, &data, missing, out);
        }
    }

    fn deliver(&mut self, at: u64, info: SegmentInfo, data: &[u8], missing: u32, out: &mut impl FnMut(StreamEvent)) {
        let (next, data_end) = (self.next.unwrap_or(at), at + data.len() as u64);
        if data_end > next {
            self.next = Some(data_end);
            out(StreamEvent::Bytes(&data[(next - at) as usize..], SegmentInfo { sequence: next as u32, ..info }));
        }
        self.skip_to(data_end + u64::from(missing), SkipReason::CutPackets, out);
    }

    fn skip_to(&mut self, position: u64, reason: SkipReason, out: &mut impl FnMut(StreamEvent)) {
        if let Some(next) = self.next.filter(|&next| next < position) {
            self.next = Some(position);
            out(StreamEvent::Hole(position - next, reason));
        }
    }
}

/// How far one sequence number lies after another.
pub fn distance(from: u32, to: u32) -> i32 {
    to.wrapping_sub(from).cast_signed()
}
