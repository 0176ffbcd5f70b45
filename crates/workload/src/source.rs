//! The seam between a workload and the generator. A source may be a fixed mix, visitors who think between pages, or a
//! recording read as it goes: the generator only asks what is due next, and says when it has ended.

use std::time::Duration;

use crate::request::Request;

/// One request that has fallen due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Order {
    pub due: Duration,
    /// Its place in [`crate::Workload::classes`].
    pub class: usize,
    /// What the source knows it by.
    pub ticket: usize,
}

pub trait Source {
    /// When the next request is due, or `None` if that waits for one to end.
    fn due(&self) -> Option<Duration>;

    /// Takes the request that [`Self::due`] announced.
    fn take(&mut self, now: Duration) -> Option<Order>;

    /// The request behind an order that has not ended.
    fn request(&self, order: &Order) -> &Request;

    fn ended(&mut self, order: &Order, now: Duration);
}
