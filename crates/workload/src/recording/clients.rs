//! The connections and cookies of recorded clients, in bounded memory however many clients there are.

use std::collections::HashMap;

use jiff::Timestamp;
use rustix::process::{Resource, getrlimit};
use slab::Slab;

use super::IDLE_TIMEOUT;
use crate::cookies::{CookieJar, RequestUrl};
use crate::schedule::LoadShare;

/// The connections of all event loops beyond which idle ones are closed. Half the descriptor limit applies too.
const MAX_CONNECTIONS: u64 = 10_000;
/// The slots that are checked for eviction whenever a request ends. Each request opens at most one connection.
const EVICTION_CHECKS: usize = 8;
const GENERATION_BYTES: usize = 8 << 20;

struct ClientSlot {
    client: u64,
    in_flight: usize,
    /// The most requests that it has had in flight, which is how many connections it holds.
    connections: usize,
    /// The recorded time of its last request.
    last: u64,
}

/// A slot whose connections are to be closed, and the cookie jar to drop with it.
pub struct ClosedClient {
    pub slot: usize,
    pub jar: Option<u64>,
}

/// Assigns each connected client a slot, whose number identifies its connections in the pool.
pub struct ClientSlots {
    slots: Slab<ClientSlot>,
    by_client: HashMap<u64, usize>,
    connections: usize,
    max_connections: usize,
    /// The recorded time of the latest request.
    now: u64,
    /// The slot that was last checked for eviction.
    cursor: usize,
    /// One more than the highest slot so far.
    span: usize,
}

impl ClientSlots {
    pub fn new(share: LoadShare) -> Self {
        let max_connections =
            getrlimit(Resource::Nofile).current.map_or(MAX_CONNECTIONS, |limit| MAX_CONNECTIONS.min(limit / 2));
        let max_connections = share.share(max_connections as usize);
        Self {
            slots: Slab::with_capacity(max_connections),
            by_client: HashMap::with_capacity(max_connections),
            connections: 0,
            max_connections,
            now: 0,
            cursor: 0,
            span: 1,
        }
    }

    pub fn begin(&mut self, client: u64, micros: u64) -> usize {
        let number = *self
            .by_client
            .entry(client)
            .or_insert_with(|| self.slots.insert(ClientSlot { client, in_flight: 0, connections: 0, last: 0 }));
        let slot = &mut self.slots[number];
        (slot.in_flight, slot.last) = (slot.in_flight + 1, micros);
        if slot.in_flight > slot.connections {
            (slot.connections, self.connections) = (slot.in_flight, self.connections + 1);
        }
        (self.now, self.span) = (micros, self.span.max(number + 1));
        number
    }

    /// Ends a request, and returns an evicted slot if any: one that has long been idle, or any idle one if there are
    /// too many connections.
    pub fn end(&mut self, number: usize) -> Option<usize> {
        self.slots[number].in_flight -= 1;
        let is_full = self.connections > self.max_connections;
        let leaves = |slot: &ClientSlot| {
            slot.in_flight == 0 && (is_full || slot.last + (IDLE_TIMEOUT.as_micros() as u64) < self.now)
        };
        let mut round = (0..EVICTION_CHECKS).map(|_| {
            self.cursor = if self.cursor + 1 < self.span { self.cursor + 1 } else { 0 };
            self.cursor
        });
        let number = round.find(|&number| self.slots.get(number).is_some_and(leaves))?;
        let slot = self.slots.remove(number);
        self.by_client.remove(&slot.client);
        self.connections -= slot.connections;
        Some(number)
    }
}

/// The cookies that the target has set, by client, in two generations. When the young one is full, the clients that
/// made no request during it are forgotten.
#[derive(Default)]
pub struct CookieJars {
    young: HashMap<u64, CookieJar>,
    old: HashMap<u64, CookieJar>,
    bytes: usize,
    /// The last value that [`Self::cookie_header`] gave.
    header: Vec<u8>,
}

impl CookieJars {
    /// The value of the Cookie header of `head`. What the target has set replaces the `recorded` cookie of that name,
    /// which another server gave.
    #[inline]
    pub fn cookie_header<'a>(&'a mut self, client: u64, recorded: &'a [u8], head: &[u8], is_tls: bool) -> &'a [u8] {
        if self.get(client).is_none() {
            return recorded;
        }
        let (jar, url) = (&self.young[&client], RequestUrl::of(head, is_tls));
        self.header.clear();
        jar.add_unreplaced(&mut self.header, recorded, &url);
        jar.add_to(&mut self.header, &url, Timestamp::now());
        &self.header
    }

    fn get(&mut self, client: u64) -> Option<&CookieJar> {
        if self.bytes > GENERATION_BYTES {
            (self.old, self.bytes) = (std::mem::take(&mut self.young), 0);
        }
        if let Some(jar) = (!self.old.is_empty()).then(|| self.old.remove(&client)).flatten() {
            self.bytes += jar.bytes();
            self.young.insert(client, jar);
        }
        self.young.get(&client)
    }

    pub fn set(&mut self, client: u64, header: &[u8], url: &RequestUrl) {
        let before = self.get(client).map_or(0, CookieJar::bytes);
        let jar = self.young.entry(client).or_default();
        jar.set(header, url, Timestamp::now());
        self.bytes = (self.bytes + jar.bytes()).saturating_sub(before);
    }

    pub fn forget(&mut self, client: u64) {
        let jar = self.young.remove(&client);
        self.bytes = self.bytes.saturating_sub(jar.as_ref().map_or(0, CookieJar::bytes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_clients_take_bounded_seats_and_memory_and_an_active_one_keeps_its_cookie() {
        let (mut slots, mut jars) = (ClientSlots::new(LoadShare::WHOLE), CookieJars::default());
        let url = &RequestUrl::of(b"GET / HTTP/1.1\r\nHost: host\r\n", false);
        jars.set(0, b"mine=1", url);
        for client in 1..1_000_000 {
            let slot = slots.begin(client, 0);
            assert!(slot <= MAX_CONNECTIONS as usize + EVICTION_CHECKS);
            slots.end(slot);
            jars.set(client, b"session=0123456789", url);
            assert!(client % 1000 > 0 || jars.get(0).is_some());
        }
        assert!(
            jars.young.values().chain(jars.old.values()).map(CookieJar::bytes).sum::<usize>() < 3 * GENERATION_BYTES
        );
    }
}
