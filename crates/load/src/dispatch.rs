//! Chooses one of the target's addresses for each request, and counts those in flight.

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
        let address = if self.pending.len() == 1 { 0 } else { self.choose(order) };
        self.pending[address] += 1;
        self.in_flight += 1;
        address
    }

    #[inline]
    pub fn end(&mut self, address: usize) {
        self.pending[address] -= 1;
        self.in_flight -= 1;
    }

    fn choose(&mut self, order: &Order) -> usize {
        let count = self.pending.len();
        self.turn = (self.turn + 1) % count;
        match (self.rule, self.load) {
            (Dispatch::RoundRobin, _) => self.turn,
            // In a closed loop the address that has just answered has the fewest, so each connection stays put.
            (Dispatch::FewestPending, _) | (Dispatch::Fixed, Load::Connections(_) | Load::OneOfEach) => {
                let in_turn = (self.turn..self.turn + count).map(|index| index % count);
                in_turn.min_by_key(|&address| self.pending[address]).unwrap_or_default()
            }
            (Dispatch::Fixed, _) if self.has_clients => order.client % count,
            // Each request is a client of its own, and a hash of its moment is as good as one of its address.
            (Dispatch::Fixed, _) => {
                ((order.due.as_nanos() as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize % count
            }
        }
    }
}
