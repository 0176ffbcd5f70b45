//! The staged model: accept, read and write stages, each with its own threads, joined by bounded queues.
//!
//! The read stage receives and handles requests, and the write stage sends the responses. A connection alternates
//! between the same two threads. A full queue applies backpressure to the stage before it, and finally to the listener.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::queue::StageQueue;
use super::reactor::{self, LoopRole};
use super::thread_group::ThreadGroup;
use crate::StageSizes;
use crate::connection::ClientConnection;
use crate::files::CacheHandle;
use crate::handler::Handler;
use crate::listener::{AcceptResult, ConnectionSource};
use crate::metrics::MetricId;
use crate::shared::ServerState;
use crate::step::ConnectionStep;

struct Pipeline<'a> {
    shared: &'a ServerState<'a>,
    readers: Vec<StageQueue<ClientConnection>>,
    writers: Vec<StageQueue<ClientConnection>>,
    accepting_threads: AtomicUsize,
}

pub fn run(shared: &ServerState, listeners: Vec<Arc<ConnectionSource>>, stages: StageSizes) -> io::Result<()> {
    let [accept, read, write, queue] = [stages.accept, stages.read, stages.write, stages.queue].map(usize::from);
    let queues = |threads| (0..threads).map(|_| StageQueue::new(queue)).collect::<io::Result<_>>();
    let pipeline =
        &Pipeline { shared, readers: queues(read)?, writers: queues(write)?, accepting_threads: accept.into() };
    let mut group = ThreadGroup::new(shared);
    for (index, listener) in listeners.into_iter().cycle().take(accept).enumerate() {
        group.add("accept", index, move |worker| {
            pipeline.accept(&listener, Handler::new(shared, worker, CacheHandle::Uncached));
            Ok(())
        });
    }
    for (stage, queues, writes) in [("read", &pipeline.readers, false), ("write", &pipeline.writers, true)] {
        for (index, queue) in queues.iter().enumerate() {
            group.add(stage, index, move |worker| {
                let cache = if writes { CacheHandle::Uncached } else { CacheHandle::own(shared, read) };
                reactor::run(Handler::new(shared, worker, cache), StageThread { pipeline, queue, writes })
            });
        }
    }
    group.run()
}

impl Pipeline<'_> {
    fn accept(&self, listener: &ConnectionSource, mut handler: Handler) {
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
struct StageThread<'a> {
    pipeline: &'a Pipeline<'a>,
    queue: &'a StageQueue<ClientConnection>,
    writes: bool,
}

impl LoopRole for StageThread<'_> {
    fn accept_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.queue.as_fd())
    }

    fn admit(&mut self, _: &Handler) -> AcceptResult {
        self.queue.pop().map_or(AcceptResult::Nothing, AcceptResult::Connection)
    }

    fn accept_limit(&self, _: usize) -> usize {
        reactor::MAX_EVENTS
    }

    fn takes(&self, step: ConnectionStep) -> bool {
        self.writes == (step == ConnectionStep::Send)
    }

    fn hand_off(&mut self, connection: ClientConnection) {
        let Pipeline { readers, writers, shared, .. } = self.pipeline;
        if self.writes {
            readers[connection.lane % readers.len()].push_unbounded(connection);
        } else {
            writers[connection.lane % writers.len()].push(connection, shared.stop);
        }
    }

    fn wind_down(&mut self) -> bool {
        self.pipeline.accepting_threads.load(Ordering::Acquire) == 0
            && self.pipeline.shared.rows.sum(MetricId::Open) == 0
    }
}
