//! Opens connections before the load begins, so that its first handshakes are not taken for the server's latency.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mio::Token;

use crate::os::{Events, Poller};
use crate::pool::Pool;
use crate::pool_growth::PoolGrowth;
use crate::transport::BULK_READ_BYTES;

/// The first handshakes are made one at a time, to time them on an idle server.
const TIMED_HANDSHAKES: usize = 3;
/// The later handshakes overlap by this many times what a growing pool allows.
const OVERLAP_FACTOR: usize = 4;
/// The timeouts for the first handshake, and for all of them.
const FIRST_TIMEOUT: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(10);
/// A server with a worker for each connection stops completing handshakes when all are taken. It counts as stuck after
/// this multiple of the fastest handshake, plus this margin.
const STUCK_AFTER: (u32, Duration) = (10, Duration::from_millis(100));

/// How many connections a load needs.
#[derive(Clone, Copy, Debug)]
pub enum PoolSize {
    Exactly(usize),
    /// Enough for Poisson arrivals at `rate` requests/s with this expected latency, but at most `max`.
    ForRate {
        rate: f64,
        latency: Duration,
        max: usize,
    },
}

impl PoolSize {
    /// Applies Little's law, with three standard deviations to spare. Half of a handshake's time is added to the
    /// expected latency. That is one round trip, and on a local network about as long as a handshake keeps others waiting.
    fn connections(self, handshake: Option<Duration>, pool: &Pool) -> usize {
        match self {
            Self::Exactly(count) => count,
            Self::ForRate { rate, latency, max } => {
                let mean = rate * (latency + handshake.unwrap_or_default() / 2).as_secs_f64();
                let requests = (mean + 3.0 * mean.sqrt()).round() as usize;
                requests.div_ceil(pool.streams()).max(pool.addresses()).min(max)
            }
        }
    }
}

/// Opens the connections that the pool lacks, and returns the fastest handshake's time. It stops at the first failure, which the requests
/// will then meet and report.
pub fn open(
    pool: &mut Pool,
    poller: &mut Poller,
    size: PoolSize,
    mut upgrade_requests: impl Iterator<Item = Vec<u8>>,
    abandon: &AtomicBool,
) -> io::Result<Option<Duration>> {
    let kept = pool.connections();
    if kept > 0 && kept >= size.connections(None, pool) {
        return Ok(None);
    }
    let (mut events, buffer) = (Events::with_capacity(64), &mut vec![0; BULK_READ_BYTES]);
    let (mut in_progress, mut opened, mut fastest) = (Vec::<(Token, Duration)>::new(), 0, None::<Duration>);
    let began = poller.now();
    let mut deadline = began + FIRST_TIMEOUT;
    'all: while !abandon.load(Ordering::Relaxed) {
        let max_in_progress =
            if opened < TIMED_HANDSHAKES { 1 } else { OVERLAP_FACTOR * PoolGrowth::concurrent_handshakes(fastest) };
        if in_progress.len() < max_in_progress && kept + opened < size.connections(fastest, pool) {
            let Ok(token) = pool.open(0, (kept + opened) % pool.addresses()) else { break };
            in_progress.push((token, poller.now()));
            opened += 1;
            pool.get(token).into_iter().for_each(|connection| connection.upgrade(&mut upgrade_requests));
            // The socket's first event starts the handshake.
            pool.get(token)
                .map(|connection| poller.register(&mut connection.transport.socket, token, true))
                .transpose()?;
            continue;
        }
        let left = deadline.min(began + TIMEOUT).saturating_sub(poller.now());
        if in_progress.is_empty() || left.is_zero() {
            break;
        }
        poller.poll(&mut events, Some(left.min(STUCK_AFTER.1)))?;
        for token in events.iter().map(|event| event.token()) {
            let Some(connection) = pool.get(token) else { continue };
            if connection.prepare(buffer).is_err() {
                in_progress.push((token, began));
                break 'all;
            }
            if let Some(index) = in_progress.iter().position(|&(other, _)| other == token && connection.is_ready()) {
                let time = poller.now() - in_progress.swap_remove(index).1;
                let fastest = fastest.insert(fastest.map_or(time, |known| known.min(time)));
                deadline = poller.now() + STUCK_AFTER.0 * *fastest + STUCK_AFTER.1;
                pool.learn_stream_limit(token);
            }
        }
    }
    in_progress.into_iter().for_each(|(token, _)| pool.close(token));
    for token in pool.tokens() {
        // Rearm the socket, since events that were fetched here were not all handled.
        pool.get(token).map(|connection| poller.rearm(&mut connection.transport.socket, token)).transpose()?;
        pool.update(token);
    }
    Ok(fastest)
}
