//! The open connections of a capture, kept within limits of number and memory.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::SocketAddr;

use corewise_model::refuse;
use corewise_model::text::BadInput;

use super::connection::CapturedConnection;
use super::sink::CaptureSink;
use super::stream::{Segment, distance};

const MAX_OPEN: usize = 65_536;
/// Enough for the largest body while its buffer doubles, plus other unfinished messages.
const MAX_BUFFERED_BYTES: usize = 48 << 20;
const MAX_CLOSED: usize = 20_000;
const SWEEP_SECONDS: i64 = 30;
const MAX_IDLE_SECONDS: i64 = 300;
/// How far before a closed connection's final sequence number a late retransmission may start.
const RETRANSMISSION_WINDOW_BYTES: i32 = 16 << 20;

/// The two endpoints, the lower first.
type Endpoints = [SocketAddr; 2];
type ClosedConnections = HashMap<Endpoints, [Option<u32>; 2]>;

#[derive(Default)]
pub struct ConnectionTable {
    open: HashMap<Endpoints, Box<CapturedConnection>>,
    /// The final sequence numbers of recently closed connections, in a newer and an older generation. They keep a late
    /// retransmission from counting as a new request.
    closed: [ClosedConnections; 2],
    opened: u64,
    buffered_bytes: usize,
    last_sweep: i64,
}

impl ConnectionTable {
    pub fn take(&mut self, segment: &Segment, sink: &mut CaptureSink) -> Result<(), BadInput> {
        let side = usize::from(segment.from > segment.to);
        let key = if side == 0 { [segment.from, segment.to] } else { [segment.to, segment.from] };
        self.evict(segment.time.as_second(), sink)?;
        if segment.syn && self.open.get(&key).is_some_and(|open| open.is_replaced_by(side, segment)) {
            self.close(key, sink);
        }
        let connection = match self.open.entry(key) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(_) if !starts_connection(&self.closed, key, side, segment) => return Ok(()),
            Entry::Vacant(place) => {
                self.opened += 1;
                place.insert(Box::new(CapturedConnection::new(self.opened, segment.time)))
            }
        };
        self.buffered_bytes -= connection.memory_bytes();
        if !segment.reset {
            connection.take(side, segment, sink);
        }
        self.buffered_bytes += connection.memory_bytes();
        if segment.reset || connection.is_over() {
            self.close(key, sink);
        }
        Ok(())
    }

    pub fn close_where(&mut self, should_close: impl Fn(&CapturedConnection) -> bool, sink: &mut CaptureSink) {
        let mut keys: Vec<_> =
            self.open.iter().filter(|(_, it)| should_close(it)).map(|(key, it)| (it.last_seen, *key)).collect();
        // The same capture must always give the same trace.
        keys.sort_unstable();
        keys.into_iter().for_each(|(_, key)| self.close(key, sink));
    }

    fn close(&mut self, key: Endpoints, sink: &mut CaptureSink) {
        let Some(mut connection) = self.open.remove(&key) else { return };
        self.buffered_bytes -= connection.memory_bytes();
        if self.closed[0].len() >= MAX_CLOSED {
            self.closed.swap(0, 1);
            self.closed[0].clear();
        }
        self.closed[0].insert(key, connection.close(|| format!("between {} and {}", key[0], key[1]), sink));
    }

    fn evict(&mut self, now: i64, sink: &mut CaptureSink) -> Result<(), BadInput> {
        if now >= self.last_sweep + SWEEP_SECONDS {
            self.last_sweep = now;
            let quiet = |connection: &CapturedConnection| now - connection.last_seen.as_second();
            self.close_where(|it| quiet(it) > if it.has_holes() { SWEEP_SECONDS } else { MAX_IDLE_SECONDS }, sink);
        }
        if self.buffered_bytes > MAX_BUFFERED_BYTES {
            let mean = self.buffered_bytes / self.open.len().max(1);
            self.close_where(|connection| connection.memory_bytes() >= mean, sink);
        }
        if self.open.len() >= MAX_OPEN {
            self.close_where(CapturedConnection::is_idle, sink);
            if self.open.len() > MAX_OPEN - MAX_OPEN / 4 {
                return refuse!(
                    "it has 65,536 connections open at once, most of them in the middle of a request, which is the limit; \
                     capture a share of the clients"
                );
            }
        }
        Ok(())
    }
}

/// Whether a segment that belongs to no open connection starts a new one.
fn starts_connection(closed: &[ClosedConnections], key: Endpoints, side: usize, segment: &Segment) -> bool {
    let late = |end: u32| (1..RETRANSMISSION_WINDOW_BYTES).contains(&distance(segment.sequence, end));
    let is_copy = || closed.iter().find_map(|closed| closed.get(&key)?[side]).is_some_and(late);
    segment.syn || ((!segment.data.is_empty() || segment.missing > 0) && !is_copy())
}
