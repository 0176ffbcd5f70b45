//! The bounded queue in front of one thread of a stage.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use rustix::event::{EventfdFlags, eventfd};

use crate::shared::{StopSignal, TICK};

pub struct StageQueue<T> {
    items: Mutex<VecDeque<T>>,
    bound: usize,
    not_full: Condvar,
    /// An eventfd that is readable while there are items, so that an event loop can wait for them along with its
    /// sockets.
    not_empty: OwnedFd,
}

impl<T> StageQueue<T> {
    pub fn new(bound: usize) -> io::Result<Self> {
        let not_empty = eventfd(0, EventfdFlags::NONBLOCK | EventfdFlags::CLOEXEC)?;
        Ok(Self { items: Mutex::default(), bound, not_full: Condvar::new(), not_empty })
    }

    /// Blocks while the queue is full, except during a stop, when the consumer may be gone.
    pub fn push(&self, item: T, stop: &StopSignal) {
        let mut items = self.lock();
        while items.len() >= self.bound && !stop.is_requested() {
            items = self.not_full.wait_timeout(items, TICK).unwrap_or_else(PoisonError::into_inner).0;
        }
        self.append(items, item);
    }

    /// Pushes without blocking, for an item that returns to this stage. If both directions of a cycle could block, it
    /// could deadlock.
    pub fn push_unbounded(&self, item: T) {
        self.append(self.lock(), item);
    }

    pub fn pop(&self) -> Option<T> {
        let mut items = self.lock();
        let item = items.pop_front();
        if item.is_none() {
            // This fails only if the eventfd is already clear.
            let _ = rustix::io::read(&self.not_empty, &mut [0; 8]);
        } else if items.len() + 1 == self.bound {
            self.not_full.notify_all();
        }
        item
    }

    fn append(&self, mut items: MutexGuard<VecDeque<T>>, item: T) {
        items.push_back(item);
        let was_empty = items.len() == 1;
        // A consumer on the same CPU may run as soon as it is notified, and must not find the lock held.
        drop(items);
        if was_empty {
            // This fails only if the eventfd's counter is at its maximum, when it is readable anyway.
            let _ = rustix::io::write(&self.not_empty, &1u64.to_ne_bytes());
        }
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<T>> {
        self.items.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> AsFd for StageQueue<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.not_empty.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_blocks_the_producer_and_keeps_the_order() {
        let (queue, stop) = (StageQueue::new(2).unwrap(), StopSignal::default());
        std::thread::scope(|scope| {
            scope.spawn(|| (0..1000).for_each(|number| queue.push(number, &stop)));
            for expected in 0..1000 {
                let number = std::iter::repeat_with(std::thread::yield_now).find_map(|()| queue.pop());
                assert_eq!(number, Some(expected));
                assert!(queue.lock().len() <= 2);
            }
        });
    }
}
