//! The staged model: accept, read and write stages, each with its own threads, joined by bounded queues.
//!
//! The read stage receives and handles requests, and the write stage sends the answers. A connection goes back and
//! forth between the same two threads. A full queue holds back the stage before it, and in the end the listener.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Crew;
use super::queue::Queue;
use super::reactor::{Reactor, Role};
use crate::Stages;
use crate::board::Count;
use crate::connection::{Connection, Step};
use crate::files::{Cache, Files};
use crate::handler::Handler;
use crate::listener::{Arrival, Listener};
use crate::shared::Shared;

struct Pipeline<'a> {
    shared: &'a Shared<'a>,
    readers: Vec<Queue<Connection>>,
    writers: Vec<Queue<Connection>>,
    accepting_threads: AtomicUsize,
}

pub fn run(shared: &Shared, listeners: Vec<Arc<Listener>>, stages: Stages) -> io::Result<()> {
    let [accept, read, write, queue] = [stages.accept, stages.read, stages.write, stages.queue].map(usize::from);
    let queues = |threads| (0..threads).map(|_| Queue::new(queue)).collect::<io::Result<_>>();
    let pipeline =
        &Pipeline { shared, readers: queues(read)?, writers: queues(write)?, accepting_threads: accept.into() };
    let mut crew = Crew::new(shared);
    for (index, listener) in listeners.into_iter().cycle().take(accept).enumerate() {
        crew.add("accept", index, move |worker| {
            pipeline.accept(&listener, Handler::new(shared, worker, Files::Uncached));
            Ok(())
        });
    }
    for (index, queue) in pipeline.readers.iter().enumerate() {
        crew.add("read", index, move |worker| {
            let files = Cache::new(shared, read).map_or(Files::Uncached, |cache| Files::Own(Box::new(cache)));
            Reactor::new(Handler::new(shared, worker, files), Stage { pipeline, queue, writes: false })?.run()
        });
    }
    for (index, queue) in pipeline.writers.iter().enumerate() {
        crew.add("write", index, move |worker| {
            Reactor::new(Handler::new(shared, worker, Files::Uncached), Stage { pipeline, queue, writes: true })?.run()
        });
    }
    crew.run()
}

impl Pipeline<'_> {
    fn accept(&self, listener: &Listener, mut handler: Handler) {
        let mut lane = 0;
        while !self.shared.stop.is_requested() {
            if let Some(mut connection) = listener.wait_and_accept(&mut handler) {
                connection.lane = lane;
                self.readers[lane % self.readers.len()].push(connection, self.shared.stop);
                lane = lane.wrapping_add(1);
            }
        }
        self.accepting_threads.fetch_sub(1, Ordering::Release);
    }
}

/// One thread of the read stage or of the write stage.
struct Stage<'a> {
    pipeline: &'a Pipeline<'a>,
    queue: &'a Queue<Connection>,
    writes: bool,
}

impl Role for Stage<'_> {
    fn entrance(&self) -> Option<BorrowedFd<'_>> {
        Some(self.queue.as_fd())
    }

    fn admit(&mut self, _: &Handler) -> Arrival {
        self.queue.pop().map_or(Arrival::Nothing, Arrival::Connection)
    }

    fn admissions(&self, _: usize) -> usize {
        super::reactor::BATCH
    }

    fn takes(&self, step: Step) -> bool {
        self.writes == (step == Step::Send)
    }

    fn pass_on(&mut self, connection: Connection) {
        let Pipeline { readers, writers, shared, .. } = self.pipeline;
        if self.writes {
            readers[connection.lane % readers.len()].push_back_in(connection);
        } else {
            writers[connection.lane % writers.len()].push(connection, shared.stop);
        }
    }

    fn wind_down(&mut self) -> bool {
        self.pipeline.accepting_threads.load(Ordering::Acquire) == 0 && self.pipeline.shared.rows.sum(Count::Open) == 0
    }
}
