//! Holds requests in their order until each has its answer, or has waited too long for it.

use std::collections::VecDeque;

use jiff::Timestamp;

use crate::Record;

const MOST_WAIT_SECONDS: i64 = 120;
const MOST_BYTES: usize = 32 << 20;

#[derive(Clone, Copy)]
pub struct Ticket(u64);

#[derive(Default)]
pub struct Queue {
    /// Each with whether it is settled.
    waiting: VecDeque<(Record, bool)>,
    gone: u64,
    weight: usize,
}

impl Queue {
    pub fn push(&mut self, record: Record) -> Ticket {
        self.weight += record.weight();
        self.waiting.push_back((record, false));
        Ticket(self.gone + self.waiting.len() as u64 - 1)
    }

    /// `answer` is a status and a size.
    pub fn settle(&mut self, Ticket(number): Ticket, answer: Option<(u16, u64)>) {
        let index = number.checked_sub(self.gone);
        if let Some((record, settled)) = index.and_then(|index| self.waiting.get_mut(index as usize)) {
            ((record.status, record.size), *settled) = (answer.unzip(), true);
        }
    }

    pub fn pop(&mut self, now: Timestamp) -> Option<Record> {
        let (first, settled) = self.waiting.front()?;
        if !settled && self.weight <= MOST_BYTES && now.as_second() - first.time.as_second() <= MOST_WAIT_SECONDS {
            return None;
        }
        self.gone += 1;
        self.weight -= first.weight();
        self.waiting.pop_front().map(|(record, _)| record)
    }
}
