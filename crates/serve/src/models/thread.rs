//! The thread model: a pool in which each thread serves one connection at a time, and blocks in its receives and sends.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread::sleep;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::net::sockopt::{Timeout, set_socket_timeout};

use super::Crew;
use crate::connection::{Connection, Step, Wait};
use crate::files::{Cache, Files};
use crate::handler::Handler;
use crate::listener::{Listener, is_ready};
use crate::shared::Shared;
use crate::stop::TICK;

struct Pool {
    /// One free thread holds this and waits for a connection, while the others wait for it.
    listener: Mutex<Option<Arc<Listener>>>,
    /// The same listener, for busy threads to see whether anyone is kept waiting.
    backlog: Weak<Listener>,
    free_threads: AtomicUsize,
}

pub fn run(shared: &Shared, mut listeners: Vec<Arc<Listener>>, threads: usize) -> io::Result<()> {
    let listener = listeners.pop();
    let backlog = listener.as_ref().map_or_else(Weak::new, Arc::downgrade);
    let pool = &Pool { listener: Mutex::new(listener), backlog, free_threads: threads.into() };
    // A cache for each thread would be cold, and a user may have only 128 inotify instances by default.
    let workers = shared.config.workers.get();
    let caches: &Vec<_> = &(0..workers).map(|_| Cache::new(shared, workers).map(Mutex::new)).collect();
    let mut crew = Crew::new(shared);
    for index in 0..threads {
        crew.add("pool", index, move |worker| {
            let mut handler =
                Handler::new(shared, worker, caches[worker].as_ref().map_or(Files::Uncached, Files::Shared));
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
    crew.run()
}

impl Pool {
    /// Gives `None` once the server stops.
    fn accept(&self, handler: &mut Handler) -> Option<Connection> {
        let mut listener = self.listener.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            listener.take_if(|_| handler.shared.stop.is_requested());
            if let Some(connection) = listener.as_ref()?.wait_and_accept(handler) {
                return Some(connection);
            }
        }
    }

    fn serve(&self, connection: &mut Connection, handler: &mut Handler) {
        // A call that blocks comes back after a tick, which is when deadlines and the stop are seen.
        let limit = |way| set_socket_timeout(connection.socket(), way, Some(TICK));
        if limit(Timeout::Recv).and_then(|()| limit(Timeout::Send)).is_err() {
            return;
        }
        let mut next_tick = handler.now + TICK;
        while connection.next() != Step::Close {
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
                if self.keeps_someone_waiting() {
                    handler.shared.crowding.note(handler.now);
                }
                connection.tick(handler);
                if handler.is_out_of_grace() {
                    return;
                }
            }
        }
    }

    fn keeps_someone_waiting(&self) -> bool {
        self.free_threads.load(Relaxed) == 0
            && self.backlog.upgrade().is_some_and(|listener| is_ready(&*listener, PollFlags::IN, Duration::ZERO))
    }
}
