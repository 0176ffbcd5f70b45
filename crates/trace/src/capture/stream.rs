//! Puts the segments of one direction of a connection back in order: each byte once, and each hole named.

use std::collections::BTreeMap;

use corewise_model::trace::Skip;
use jiff::Timestamp;

use super::segment::Segment;

/// With so much waiting behind a hole, no retransmission will fill it.
const MOST_EARLY_BYTES: usize = 4 << 20;
const EARLY_OVERHEAD: usize = 128;

pub enum Piece<'a> {
    Bytes(&'a [u8], Origin),
    /// So many bytes that the capture lacks, and why.
    Hole(u64, Skip),
}

/// Of the segment that some bytes came in.
#[derive(Clone, Copy)]
pub struct Origin {
    pub time: Timestamp,
    /// That of the first of those bytes.
    pub sequence: u32,
    pub acknowledged: Option<u32>,
}

struct Early {
    origin: Origin,
    data: Vec<u8>,
    missing: u32,
}

/// Positions are sequence numbers that do not wrap.
#[derive(Default)]
pub struct Stream {
    /// The position of the next byte, or before it has `begun` that of the first segment seen.
    next: Option<u64>,
    begun: bool,
    end: Option<u64>,
    early: BTreeMap<u64, Early>,
    early_bytes: usize,
}

impl Stream {
    /// A stream begins at its SYN. If that was not captured it begins at the first segment that `opens` a message,
    /// and those that overtook that one wait for it.
    pub fn push(&mut self, segment: &Segment, opens: bool, out: &mut impl FnMut(Piece)) {
        let Segment { time, sequence, acknowledged, data, missing, .. } = *segment;
        self.next.get_or_insert((1 << 32) + u64::from(sequence));
        let (at, origin) = (self.position(sequence), Origin { time, sequence, acknowledged });
        if !self.begun && (segment.syn || opens) {
            (self.next, self.begun) = (Some(at), true);
        }
        if segment.fin {
            self.end = Some(at + data.len() as u64 + u64::from(missing));
        }
        if self.begun && Some(at) <= self.next {
            self.deliver(at, origin, data, missing, out);
            self.drain(0, out);
        } else if (!data.is_empty() || missing > 0)
            && self.early.get(&at).is_none_or(|held| held.data.len() < data.len())
        {
            self.early_bytes += data.len() + EARLY_OVERHEAD;
            let replaced = self.early.insert(at, Early { origin, data: data.to_vec(), missing });
            self.early_bytes -= replaced.map_or(0, |held| held.data.len() + EARLY_OVERHEAD);
            if self.early_bytes > MOST_EARLY_BYTES {
                self.give_up(out);
            }
        }
    }

    /// The peer has all before `sequence`, so what is missing there will not be sent again.
    pub fn acknowledge(&mut self, sequence: u32, out: &mut impl FnMut(Piece)) {
        if self.begun {
            self.drain(self.position(sequence), out);
        }
    }

    /// Stops waiting for whatever is missing.
    pub fn give_up(&mut self, out: &mut impl FnMut(Piece)) {
        if !self.begun {
            (self.early, self.early_bytes) = Default::default();
            return;
        }
        self.drain(u64::MAX, out);
        self.pass_to(self.end.unwrap_or(0), Skip::Incomplete, out);
    }

    /// Whether nothing more is to come: all up to its FIN is here, or this direction was not captured.
    pub fn is_over(&self) -> bool {
        self.next.is_none() || self.is_finished()
    }

    pub fn is_finished(&self) -> bool {
        self.end.is_some() && (self.next >= self.end || (!self.begun && self.early.is_empty()))
    }

    pub fn next_sequence(&self) -> Option<u32> {
        self.next.map(|position| position as u32)
    }

    pub fn weight(&self) -> usize {
        self.early_bytes
    }

    fn position(&self, sequence: u32) -> u64 {
        let next = self.next.unwrap_or(0);
        next.saturating_add_signed(distance(next as u32, sequence).into())
    }

    /// Delivers the early segments whose turn has come, and those that start before `final_to` in any case.
    fn drain(&mut self, final_to: u64, out: &mut impl FnMut(Piece)) {
        while let Some(first) =
            self.early.first_entry().filter(|it| Some(*it.key()) <= self.next || *it.key() < final_to)
        {
            let (at, Early { origin, data, missing }) = first.remove_entry();
            self.early_bytes -= data.len() + EARLY_OVERHEAD;
            self.pass_to(at, Skip::Incomplete, out);
            self.deliver(at, origin, &data, missing, out);
        }
    }

    fn deliver(&mut self, at: u64, origin: Origin, data: &[u8], missing: u32, out: &mut impl FnMut(Piece)) {
        let (next, data_end) = (self.next.unwrap_or(at), at + data.len() as u64);
        if data_end > next {
            self.next = Some(data_end);
            out(Piece::Bytes(&data[(next - at) as usize..], Origin { sequence: next as u32, ..origin }));
        }
        self.pass_to(data_end + u64::from(missing), Skip::CutPackets, out);
    }

    fn pass_to(&mut self, position: u64, reason: Skip, out: &mut impl FnMut(Piece)) {
        if let Some(next) = self.next.filter(|&next| next < position) {
            self.next = Some(position);
            out(Piece::Hole(position - next, reason));
        }
    }
}

/// How far one sequence number lies after another.
pub fn distance(from: u32, to: u32) -> i32 {
    to.wrapping_sub(from).cast_signed()
}
