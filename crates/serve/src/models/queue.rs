//! The bounded queue in front of one thread of a stage.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use rustix::event::{EventfdFlags, eventfd};

use crate::Stop;
use crate::stop::TICK;

pub struct Queue<T> {
    items: Mutex<VecDeque<T>>,
    bound: usize,
    room: Condvar,
    /// Readable while there are items, so that a loop can wait for them among its sockets.
    bell: OwnedFd,
}

impl<T> Queue<T> {
    pub fn new(bound: usize) -> io::Result<Self> {
        let bell = eventfd(0, EventfdFlags::NONBLOCK | EventfdFlags::CLOEXEC)?;
        Ok(Self { items: Mutex::default(), bound, room: Condvar::new(), bell })
    }

    /// Holds the caller back while the queue is full. During a stop it does not, as the taker may be gone.
    pub fn push(&self, item: T, stop: &Stop) {
        let mut items = self.lock();
        while items.len() >= self.bound && !stop.is_requested() {
            items = self.room.wait_timeout(items, TICK).unwrap_or_else(PoisonError::into_inner).0;
        }
        self.append(items, item);
    }

    /// Lets in what was in this stage before, full or not. If both ways round a cycle could block, it could deadlock.
    pub fn push_back_in(&self, item: T) {
        self.append(self.lock(), item);
    }

    pub fn pop(&self) -> Option<T> {
        let mut items = self.lock();
        let item = items.pop_front();
        if item.is_none() {
            // It fails only if the bell is quiet already.
            let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        } else if items.len() + 1 == self.bound {
            self.room.notify_all();
        }
        item
    }

    fn append(&self, mut items: MutexGuard<VecDeque<T>>, item: T) {
        items.push_back(item);
        let was_empty = items.len() == 1;
        // A taker on the same CPU may run the moment the bell rings, and must not find the lock held.
        drop(items);
        if was_empty {
            // It fails only if the bell's count is at its highest, when it rings anyway.
            let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
        }
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<T>> {
        self.items.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> AsFd for Queue<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_holds_the_giver_back_and_keeps_the_order() {
        let (queue, stop) = (Queue::new(2).unwrap(), Stop::default());
        std::thread::scope(|scope| {
            scope.spawn(|| (0..1000).for_each(|number| queue.push(number, &stop)));
            for expected in 0..1000 {
                let number = std::iter::repeat_with(|| queue.pop()).find_map(|item| {
                    item.or_else(|| {
                        std::thread::yield_now();
                        None
                    })
                });
                assert_eq!(number, Some(expected));
                assert!(queue.lock().len() <= 2);
            }
        });
    }
}
