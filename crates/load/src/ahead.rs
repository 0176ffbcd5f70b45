//! Opens connections before the load begins, so that its first handshakes are not taken for the server's latency.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use mio::{Events, Poll, Token};

use crate::growth::Growth;
use crate::pool::Pool;
use crate::transport::BULK_BYTES;

/// So many handshakes are made one by one, to time them on an idle server. The others overlap by so many.
const TIMED: usize = 3;
const OVERLAP: usize = 4;
/// The longest wait for the first handshake, and for all of them.
const FIRST_TIMEOUT: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(10);
/// A server with a worker for each connection stops answering handshakes when all are taken. That shows after so many
/// times the quickest handshake, and this margin.
const STUCK: (u32, Duration) = (10, Duration::from_millis(100));

/// How many connections a load needs.
#[derive(Clone, Copy, Debug)]
pub enum Need {
    Exactly(usize),
    /// For Poisson arrivals at this rate a second, of requests that are expected to take this long.
    ForRate {
        rate: f64,
        latency: Duration,
        most: usize,
    },
}

impl Need {
    /// By Little's law, with three standard deviations to spare. A response is taken to last a handshake longer than
    /// expected, since one of those crosses the network twice and shows how long the server may keep others waiting.
    fn connections(self, handshake: Option<Duration>, pool: &Pool) -> usize {
        match self {
            Self::Exactly(count) => count,
            Self::ForRate { rate, latency, most } => {
                let mean = rate * (latency + handshake.unwrap_or_default()).as_secs_f64();
                let requests = (mean + 3.0 * mean.sqrt()).round() as usize;
                requests.div_ceil(pool.streams()).max(pool.addresses()).min(most)
            }
        }
    }
}

/// It stops at the first connection that fails, whose fault the requests will meet and report.
pub fn open(pool: &mut Pool, poll: &mut Poll, need: Need, abandon: &AtomicBool) -> io::Result<Growth> {
    let (mut events, buffer) = (Events::with_capacity(64), &mut vec![0; BULK_BYTES]);
    let (mut under_way, mut opened, mut quickest) = (Vec::<(Token, Instant)>::new(), 0, None::<Duration>);
    let began = Instant::now();
    let mut deadline = began + FIRST_TIMEOUT;
    'all: while !abandon.load(Ordering::Relaxed) {
        let at_once = if opened < TIMED { 1 } else { OVERLAP * Growth::at_once(quickest) };
        if under_way.len() < at_once && opened < need.connections(quickest, pool) {
            let Ok(token) = pool.open(0, opened % pool.addresses()) else { break };
            under_way.push((token, Instant::now()));
            opened += 1;
            // The socket's first event starts the handshake.
            pool.get(token).map(|connection| connection.transport.watch(poll.registry(), token, true)).transpose()?;
            continue;
        }
        let left = deadline.min(began + TIMEOUT).saturating_duration_since(Instant::now());
        if under_way.is_empty() || left.is_zero() {
            break;
        }
        match poll.poll(&mut events, Some(left.min(STUCK.1))) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            result => result?,
        }
        for token in events.iter().map(|event| event.token()) {
            let Some(connection) = pool.get(token) else { continue };
            if connection.prepare(buffer).is_err() {
                under_way.push((token, began));
                break 'all;
            }
            if let Some(place) = under_way.iter().position(|&(other, _)| other == token && connection.is_ready()) {
                let time = under_way.swap_remove(place).1.elapsed();
                let quickest = quickest.insert(quickest.map_or(time, |known| known.min(time)));
                deadline = Instant::now() + STUCK.0 * *quickest + STUCK.1;
                pool.learn_from(token);
            }
        }
    }
    under_way.into_iter().for_each(|(token, _)| pool.close(token));
    for token in pool.tokens() {
        // Events that were fetched and not handled come again.
        pool.get(token).map(|connection| connection.transport.watch_again(poll.registry(), token)).transpose()?;
        pool.refile(token);
    }
    Ok(Growth::new(pool.connections(), quickest))
}
