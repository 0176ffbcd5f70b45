//! What is kept of recorded clients, in bounded space however many there are: their connections and their cookies.

use std::collections::HashMap;

use jiff::Timestamp;
use rustix::process::{Resource, getrlimit};
use slab::Slab;

use super::IDLE;
use crate::cookies::{Jar, RequestUrl};
use crate::schedule::Part;

/// Over all loops, beyond which idle ones are closed. They also keep to half the descriptors.
const MOST_CONNECTIONS: u64 = 10_000;
/// Seats looked at for each request that ends. Each request opens one connection at most.
const LOOKS: usize = 8;
const GENERATION_BYTES: usize = 8 << 20;

struct Seat {
    client: u64,
    in_flight: usize,
    /// The most that it has had in flight.
    connections: usize,
    /// The recorded time of its last request.
    last: u64,
}

/// Gives each client that is connected the small number that its connections go by.
pub struct Seats {
    seats: Slab<Seat>,
    by_client: HashMap<u64, usize>,
    connections: usize,
    most: usize,
    /// The recorded time, and the seat that was last looked at.
    now: u64,
    hand: usize,
    /// One more than the highest seat so far.
    span: usize,
}

impl Seats {
    pub fn new(part: Part) -> Self {
        let most =
            getrlimit(Resource::Nofile).current.map_or(MOST_CONNECTIONS, |limit| MOST_CONNECTIONS.min(limit / 2));
        let most = part.share(most as usize);
        Self {
            seats: Slab::with_capacity(most),
            by_client: HashMap::with_capacity(most),
            connections: 0,
            most,
            now: 0,
            hand: 0,
            span: 1,
        }
    }

    pub fn begin(&mut self, client: u64, micros: u64) -> usize {
        let number = *self
            .by_client
            .entry(client)
            .or_insert_with(|| self.seats.insert(Seat { client, in_flight: 0, connections: 0, last: 0 }));
        let seat = &mut self.seats[number];
        (seat.in_flight, seat.last) = (seat.in_flight + 1, micros);
        if seat.in_flight > seat.connections {
            (seat.connections, self.connections) = (seat.in_flight, self.connections + 1);
        }
        (self.now, self.span) = (micros, self.span.max(number + 1));
        number
    }

    /// Returns a seat that is given up: one that has long been idle, or any idle one if there are too many connections.
    pub fn end(&mut self, number: usize) -> Option<usize> {
        self.seats[number].in_flight -= 1;
        let is_full = self.connections > self.most;
        let leaves = |seat: &Seat| seat.in_flight == 0 && (is_full || seat.last + (IDLE.as_micros() as u64) < self.now);
        let mut round = (0..LOOKS).map(|_| {
            self.hand = if self.hand + 1 < self.span { self.hand + 1 } else { 0 };
            self.hand
        });
        let number = round.find(|&number| self.seats.get(number).is_some_and(leaves))?;
        let seat = self.seats.remove(number);
        self.by_client.remove(&seat.client);
        self.connections -= seat.connections;
        Some(number)
    }
}

/// The cookies that the target has set. When a generation is full, those who have not asked during it are forgotten.
#[derive(Default)]
pub struct Jars {
    young: HashMap<u64, Jar>,
    old: HashMap<u64, Jar>,
    bytes: usize,
    /// The last value that [`Self::cookie_header`] gave.
    header: Vec<u8>,
}

impl Jars {
    /// The value of the Cookie header of `head`. What the target has set replaces the `recorded` cookie of that name,
    /// which another server gave.
    #[inline]
    pub fn cookie_header<'a>(&'a mut self, client: u64, recorded: &'a [u8], head: &[u8], is_tls: bool) -> &'a [u8] {
        if self.get(client).is_none() {
            return recorded;
        }
        let (jar, url) = (&self.young[&client], RequestUrl::of(head, is_tls));
        self.header.clear();
        jar.add_recorded(&mut self.header, recorded, &url);
        jar.add_to(&mut self.header, &url, Timestamp::now());
        &self.header
    }

    fn get(&mut self, client: u64) -> Option<&Jar> {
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
        let before = self.get(client).map_or(0, Jar::bytes);
        let jar = self.young.entry(client).or_default();
        jar.set(header, url, Timestamp::now());
        self.bytes = (self.bytes + jar.bytes()).saturating_sub(before);
    }

    pub fn forget(&mut self, client: u64) {
        let jar = self.young.remove(&client);
        self.bytes = self.bytes.saturating_sub(jar.as_ref().map_or(0, Jar::bytes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_clients_take_bounded_seats_and_memory_and_an_active_one_keeps_its_cookie() {
        let (mut seats, mut jars) = (Seats::new(Part::WHOLE), Jars::default());
        let url = &RequestUrl::of(b"GET / HTTP/1.1\r\nHost: host\r\n", false);
        jars.set(0, b"mine=1", url);
        for client in 1..1_000_000 {
            let seat = seats.begin(client, 0);
            assert!(seat <= MOST_CONNECTIONS as usize + LOOKS);
            seats.end(seat);
            jars.set(client, b"session=0123456789", url);
            assert!(client % 1000 > 0 || jars.get(0).is_some());
        }
        assert!(jars.young.values().chain(jars.old.values()).map(Jar::bytes).sum::<usize>() < 3 * GENERATION_BYTES);
    }
}
