//! What an event loop keeps from one trial to the next.

use std::io;
use std::time::Duration;

use crate::connection::ResponseSink;
use crate::job::GeneratorJob;
use crate::os::{Events, Poller};
use crate::pool::Pool;
use crate::throttle::Throttle;

pub const MAX_EVENTS_PER_POLL: usize = 256;

/// What outlives a trial: the connections, and the clients with their cookies.
pub struct LoopState {
    pub pool: Pool,
    pub poller: Poller,
    /// None before the first trial.
    pub sink: Option<ResponseSink>,
    pub throttle: Throttle,
    pub fastest_handshake: Option<Duration>,
}

impl LoopState {
    pub fn new(job: &GeneratorJob, max_connections: usize) -> io::Result<Self> {
        let (pool, poller) = (Pool::new(job.connector(max_connections)), Poller::new()?);
        let (sink, throttle, fastest_handshake) = Default::default();
        Ok(Self { pool, poller, sink, throttle, fastest_handshake })
    }
}

/// Handles what happened to idle connections while nothing was sent, so that none is used after the server closed it.
pub fn close_stale(pool: &mut Pool, poller: &mut Poller, sink: &mut ResponseSink, buffer: &mut [u8]) -> io::Result<()> {
    let mut events = Events::with_capacity(MAX_EVENTS_PER_POLL);
    for _ in 0..=pool.connections() / MAX_EVENTS_PER_POLL {
        poller.poll(&mut events, Some(Duration::ZERO))?;
        for event in events.iter() {
            let Some(connection) = pool.get(event.token()) else { continue };
            match connection.on_ready(event.is_read_closed() || event.is_error(), buffer, sink) {
                // The server sends without end.
                true => pool.close(event.token()),
                false => _ = pool.update(event.token()),
            }
        }
    }
    Ok(())
}
