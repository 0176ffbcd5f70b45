//! The source for independent requests. Those that are the same each time are sent from bytes that were built once.

use std::sync::Arc;
use std::time::Duration;

use corewise_model::measurement::Fault;
use rand_pcg::Pcg64Mcg;

use crate::cookies::Jar;
use crate::exchange::Exchanges;
use crate::pick::Picker;
use crate::request::Request;
use crate::schedule::Schedule;
use crate::source::{Aftermath, Ending, Order, Source};
use crate::values::{Dealer, Hand};
use crate::wire::Wire;

/// A ticket is the number of a plain wire, or else that of an exchange, counted on from the last wire.
pub struct Mix {
    wires: Arc<[Wire]>,
    picker: Picker,
    schedule: Schedule,
    random: Pcg64Mcg,
    dealer: Dealer,
    hand: Hand,
    exchanges: Exchanges,
}

impl Mix {
    pub fn new(wires: Arc<[Wire]>, picker: Picker, dealer: Dealer, schedule: Schedule, random: Pcg64Mcg) -> Self {
        Self { wires, picker, schedule, random, dealer, hand: Hand::default(), exchanges: Exchanges::default() }
    }

    #[inline]
    fn exchange(&self, order: &Order) -> Option<usize> {
        order.ticket.checked_sub(self.wires.len())
    }

    fn begin_exchange(&mut self, wire: usize) -> usize {
        self.hand.clear();
        self.dealer.deal(&mut self.hand, &self.wires[wire].variables, &mut self.random);
        self.wires.len() + self.exchanges.begin(&self.wires, wire, &self.dealer, &self.hand, &Jar::default())
    }
}

impl Source for Mix {
    #[inline]
    fn due(&self, end: Duration) -> Option<Duration> {
        self.schedule.due().filter(|&due| due < end)
    }

    #[inline]
    fn take(&mut self, now: Duration, _: Duration) -> Option<Order> {
        let due = self.schedule.take(now, &mut self.random)?;
        let wire = self.picker.next(&mut self.random);
        let Wire { class, pace_class, is_plain, .. } = self.wires[wire];
        Some(Order {
            due,
            class,
            pace_class,
            client: 0,
            ticket: if is_plain { wire } else { self.begin_exchange(wire) },
        })
    }

    #[inline]
    fn request(&self, order: &Order) -> &Request {
        match self.exchange(order) {
            None => &self.wires[order.ticket].request,
            Some(ticket) => &self.exchanges.get(ticket).request,
        }
    }

    fn describe(&self, order: &Order) -> String {
        self.wires[self.exchange(order).map_or(order.ticket, |ticket| self.exchanges.get(ticket).wire)].describe()
    }

    fn reads_headers(&self) -> bool {
        false
    }

    #[inline]
    fn header(&mut self, _: &Order, _: &str, _: &[u8]) {}

    #[inline]
    fn content(&mut self, order: &Order, bytes: &[u8]) {
        if let Some(ticket) = self.exchange(order) {
            self.exchanges.keep(ticket, bytes);
        }
    }

    #[inline]
    fn check(&mut self, order: &Order, status: u16) -> Result<(), Fault> {
        match self.exchange(order).map(|ticket| self.exchanges.get(ticket)) {
            None => self.wires[order.ticket].check_status(status),
            Some(exchange) => exchange.check(&self.wires[exchange.wire], status),
        }
    }

    #[inline]
    fn ended(&mut self, order: &Order, now: Duration, _: Ending) -> Aftermath {
        if let Some(ticket) = self.exchange(order) {
            self.exchanges.end(ticket);
        }
        self.schedule.request_ended(now);
        Aftermath::default()
    }
}
