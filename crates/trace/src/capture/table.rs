//! The open connections of a capture, kept within limits of number and memory.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::SocketAddr;

use corewise_model::refuse;
use corewise_model::text::BadInput;

use super::Sink;
use super::connection::Connection;
use super::segment::Segment;
use super::stream::distance;

const MOST_OPEN: usize = 65_536;
/// Room for the largest body as its buffer doubles, and as much again of other unfinished messages.
const MOST_HELD_BYTES: usize = 48 << 20;
const MOST_CLOSED: usize = 20_000;
const SWEEP_SECONDS: i64 = 30;
const MOST_IDLE_SECONDS: i64 = 300;
/// How far before a closed connection's end a late copy of one of its segments can lie.
const LATE_COPY_BYTES: i32 = 16 << 20;

/// The two ends, the lower first.
type Key = [SocketAddr; 2];
type Closed = HashMap<Key, [Option<u32>; 2]>;

#[derive(Default)]
pub struct Table {
    open: HashMap<Key, Box<Connection>>,
    /// Where the lately closed ones ended, in a newer and an older half, so that a late copy is not a new request.
    closed: [Closed; 2],
    opened: u64,
    held: usize,
    swept: i64,
}

impl Table {
    pub fn take(&mut self, segment: &Segment, sink: &mut Sink) -> Result<(), BadInput> {
        let side = usize::from(segment.from > segment.to);
        let key = if side == 0 { [segment.from, segment.to] } else { [segment.to, segment.from] };
        self.tidy(segment.time.as_second(), sink)?;
        if segment.syn && self.open.get(&key).is_some_and(|open| open.is_replaced_by(side, segment)) {
            self.close(key, sink);
        }
        let connection = match self.open.entry(key) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(_) if !is_news(&self.closed, key, side, segment) => return Ok(()),
            Entry::Vacant(place) => {
                self.opened += 1;
                place.insert(Box::new(Connection::new(self.opened, segment.time)))
            }
        };
        self.held -= connection.weight();
        if !segment.reset {
            connection.take(side, segment, sink);
        }
        self.held += connection.weight();
        if segment.reset || connection.is_over() {
            self.close(key, sink);
        }
        Ok(())
    }

    pub fn close_where(&mut self, wanted: impl Fn(&Connection) -> bool, sink: &mut Sink) {
        let mut keys: Vec<_> =
            self.open.iter().filter(|(_, it)| wanted(it)).map(|(key, it)| (it.last_seen, *key)).collect();
        // The same capture must always give the same trace.
        keys.sort_unstable();
        keys.into_iter().for_each(|(_, key)| self.close(key, sink));
    }

    fn close(&mut self, key: Key, sink: &mut Sink) {
        let Some(mut connection) = self.open.remove(&key) else { return };
        self.held -= connection.weight();
        if self.closed[0].len() >= MOST_CLOSED {
            self.closed.swap(0, 1);
            self.closed[0].clear();
        }
        self.closed[0].insert(key, connection.close(|| format!("between {} and {}", key[0], key[1]), sink));
    }

    fn tidy(&mut self, now: i64, sink: &mut Sink) -> Result<(), BadInput> {
        if now >= self.swept + SWEEP_SECONDS {
            self.swept = now;
            let quiet = |connection: &Connection| now - connection.last_seen.as_second();
            self.close_where(|it| quiet(it) > if it.has_holes() { SWEEP_SECONDS } else { MOST_IDLE_SECONDS }, sink);
        }
        if self.held > MOST_HELD_BYTES {
            let mean = self.held / self.open.len().max(1);
            self.close_where(|connection| connection.weight() >= mean, sink);
        }
        if self.open.len() >= MOST_OPEN {
            self.close_where(Connection::is_idle, sink);
            if self.open.len() > MOST_OPEN - MOST_OPEN / 4 {
                return refuse!(
                    "it has 65,536 connections open at once, most of them within a request, which is the limit; \
                     capture a share of the clients"
                );
            }
        }
        Ok(())
    }
}

/// Whether a segment of no open connection is worth opening one for.
fn is_news(closed: &[Closed], key: Key, side: usize, segment: &Segment) -> bool {
    let late = |end: u32| (1..LATE_COPY_BYTES).contains(&distance(segment.sequence, end));
    let is_copy = || closed.iter().find_map(|closed| closed.get(&key)?[side]).is_some_and(late);
    segment.syn || ((!segment.data.is_empty() || segment.missing > 0) && !is_copy())
}
