//! Chooses one of the target's addresses for each request, and counts those in flight.

use std::time::Duration;

use corewise_model::trial::Load;
use corewise_workload::source::Order;

use crate::options::Dispatch;

pub struct Dispatcher {
    rule: Dispatch,
    load: Load,
    /// Whether orders tell their clients apart.
    has_clients: bool,
    /// By address.
    pending: Vec<usize>,
    in_flight: usize,
    turn: usize,
}

impl Dispatcher {
    pub fn new(rule: Dispatch, load: Load, has_clients: bool, addresses: usize) -> Self {
        Self { rule, load, has_clients, pending: vec![0; addresses], in_flight: 0, turn: 0 }
    }

    #[inline]
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    #[inline]
    pub fn begin(&mut self, order: &Order) -> usize {
        let address = self.choose(order.due, order.client);
        self.turn = self.next_turn();
        self.pending[address] += 1;
        self.in_flight += 1;
        address
    }

    #[inline]
    pub fn end(&mut self, address: usize) {
        self.pending[address] -= 1;
        self.in_flight -= 1;
    }

    #[inline]
    fn next_turn(&self) -> usize {
        if self.turn + 1 < self.pending.len() { self.turn + 1 } else { 0 }
    }

    /// The address that the next request will get.
    #[inline]
    pub fn choose(&self, due: Duration, client: usize) -> usize {
        let (count, turn) = (self.pending.len(), self.next_turn());
        match (self.rule, self.load) {
            _ if count == 1 => 0,
            (Dispatch::RoundRobin, _) => turn,
            // In a closed loop the address that has just answered has the fewest, so each connection stays put.
            (Dispatch::FewestPending, _) | (Dispatch::Fixed, Load::Connections(_) | Load::OneOfEach) => {
                let in_turn = (turn..turn + count).map(|index| index % count);
                in_turn.min_by_key(|&address| self.pending[address]).unwrap_or_default()
            }
            (Dispatch::Fixed, _) if self.has_clients => client % count,
            // Each request is a client of its own, and a hash of its moment is as good as one of its address.
            (Dispatch::Fixed, _) => {
                ((due.as_nanos() as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize % count
            }
        }
    }
}
