//! The thread model: a pool in which each thread serves one connection at a time, and blocks in its receives and sends.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread::sleep;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::net::sockopt::{Timeout, set_socket_timeout};

use super::thread_group::ThreadGroup;
use crate::connection::ClientConnection;
use crate::files::{CacheHandle, FileCache};
use crate::handler::Handler;
use crate::listener::{ConnectionSource, is_ready};
use crate::shared::{ServerState, TICK};
use crate::step::{ConnectionStep, Wait};

struct ThreadPool {
    /// One free thread holds this and waits for a connection, while the others wait for it.
    listener: Mutex<Option<Arc<ConnectionSource>>>,
    /// The same listener, which busy threads poll to see whether a client is waiting.
    backlog: Weak<ConnectionSource>,
    free_threads: AtomicUsize,
}

pub fn run(shared: &ServerState, mut listeners: Vec<Arc<ConnectionSource>>, threads: usize) -> io::Result<()> {
    let listener = listeners.pop();
    let backlog = listener.as_ref().map_or_else(Weak::new, Arc::downgrade);
    let pool = &ThreadPool { listener: Mutex::new(listener), backlog, free_threads: threads.into() };
    // A cache for each thread would be cold, and a user may have only 128 inotify instances by default.
    let workers = shared.config.workers.get();
    let caches: &Vec<_> = &(0..workers).map(|_| FileCache::new(shared, workers).map(Mutex::new)).collect();
    let mut group = ThreadGroup::new(shared);
    for index in 0..threads {
        group.add("pool", index, move |worker| {
            let cache = caches[worker].as_ref().map_or(CacheHandle::Uncached, CacheHandle::Shared);
            let mut handler = Handler::new(shared, worker, cache);
            while let Some(mut connection) = pool.accept(&mut handler) {
                pool.free_threads.fetch_sub(1, Relaxed);
                pool.serve(&mut connection, &mut handler);
                connection.close(&mut handler);
                handler.flush_log();
                pool.free_threads.fetch_add(1, Relaxed);
            }
            Ok(())
        });
    }
    group.run()
}

impl ThreadPool {
    /// Gives `None` once the server stops.
    fn accept(&self, handler: &mut Handler) -> Option<ClientConnection> {
        let mut listener = self.listener.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            listener.take_if(|_| handler.shared.stop.is_requested());
            if let Some(connection) = listener.as_ref()?.wait_and_accept(handler) {
                return Some(connection);
            }
        }
    }

    fn serve(&self, connection: &mut ClientConnection, handler: &mut Handler) {
        // A blocking call times out after a tick, so that timeouts and the stop signal are checked.
        let limit = |direction| set_socket_timeout(connection.socket(), direction, Some(TICK));
        if limit(Timeout::Recv).and_then(|()| limit(Timeout::Send)).is_err() {
            return;
        }
        let mut next_tick = handler.now + TICK;
        while connection.next() != ConnectionStep::Close {
            match (connection.step(handler), connection.backend()) {
                (Some(Wait::Backend { sending }), Some(backend)) => {
                    is_ready(backend, if sending { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN }, TICK);
                }
                (Some(Wait::Tick), _) => sleep(TICK),
                _ => handler.flush_log(),
            }
            handler.wake();
            if handler.now >= next_tick {
                next_tick = handler.now + TICK;
                if self.has_waiting_client() {
                    handler.shared.overload.note(handler.now);
                }
                connection.tick(handler);
                if handler.is_grace_period_over() {
                    return;
                }
            }
        }
    }

    fn has_waiting_client(&self) -> bool {
        self.free_threads.load(Relaxed) == 0
            && self.backlog.upgrade().is_some_and(|listener| is_ready(&*listener, PollFlags::IN, Duration::ZERO))
    }
}
