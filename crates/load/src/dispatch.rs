//! Chooses one of the target's addresses for each request, and counts those in flight.

use std::time::Duration;

use corewise_model::load::Load;
use corewise_workload::source::ScheduledRequest;

use crate::options::Dispatch;

pub struct Dispatcher {
    rule: Dispatch,
    load: Load,
    /// Whether requests belong to distinct clients.
    has_clients: bool,
    /// The requests in flight, by address.
    pending: Vec<usize>,
    in_flight: usize,
    last: usize,
}

impl Dispatcher {
    pub fn new(rule: Dispatch, load: Load, has_clients: bool, addresses: usize) -> Self {
        Self { rule, load, has_clients, pending: vec![0; addresses], in_flight: 0, last: 0 }
    }

    #[inline]
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    #[inline]
    pub fn begin(&mut self, request: &ScheduledRequest) -> usize {
        let address = self.choose(request.scheduled_at, request.client);
        self.last = self.next_in_turn();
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
    fn next_in_turn(&self) -> usize {
        if self.last + 1 < self.pending.len() { self.last + 1 } else { 0 }
    }

    /// The address that the next request will get.
    #[inline]
    pub fn choose(&self, scheduled_at: Duration, client: usize) -> usize {
        let (count, next) = (self.pending.len(), self.next_in_turn());
        match (self.rule, self.load) {
            _ if count == 1 => 0,
            (Dispatch::RoundRobin, _) => next,
            // In a closed loop the address that has just responded has the fewest pending, so each client keeps its
            // address.
            (Dispatch::FewestPending, _) | (Dispatch::Fixed, Load::Connections(_) | Load::OneOfEach) => {
                let in_turn = (next..next + count).map(|index| index % count);
                in_turn.min_by_key(|&address| self.pending[address]).unwrap_or_default()
            }
            (Dispatch::Fixed, _) if self.has_clients => client % count,
            // Each request is a client of its own, so hash its scheduled time as a balancer would hash its address.
            (Dispatch::Fixed, _) => {
                ((scheduled_at.as_nanos() as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize % count
            }
        }
    }
}
