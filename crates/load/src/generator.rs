//! Runs each event loop of a trial on a pinned thread, and merges their results.

use std::io;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, ScopedJoinHandle};
use std::time::Instant;

use corewise_model::measurement::Measurement;
use corewise_sys::{affinity, descriptors};

use crate::event_loop::EventLoop;
use crate::job::{GeneratorJob, StopFlags};
use crate::pool::max_connections;

/// Event loops that are ready for a trial, or running it. Dropping this stops the load.
pub struct Generator<'a> {
    loops: Vec<ScopedJoinHandle<'a, io::Result<Measurement>>>,
    starts: Vec<Sender<Instant>>,
    stop: &'a StopFlags,
}

impl GeneratorJob<'_> {
    /// Prepares the event loops, and then calls `control` to start the load and wait for it.
    pub fn run<T>(&self, control: impl FnOnce(Generator) -> T) -> io::Result<T> {
        let (sources, stop) = (&self.source_factory().map_err(io::Error::other)?, &StopFlags::default());
        let limit = descriptors::raise_limit();
        thread::scope(|scope| {
            let mut generator = Generator { loops: Vec::new(), starts: Vec::new(), stop };
            let (preparing, prepared) = mpsc::channel::<()>();
            for (index, &assignment) in self.loops.iter().enumerate() {
                let (preparing, (start, start_time)) = (preparing.clone(), mpsc::channel());
                let run = move || {
                    // Every descriptor that the thread opens from here on must be closed in this thread.
                    let sharers = if descriptors::unshare_table() { 1 } else { self.loops.len() as u64 };
                    let cpus = affinity::pin(&[assignment.cpu])?.into_iter().collect();
                    let event_loop = EventLoop::new(self, assignment, sources, max_connections(limit / sharers), stop)?;
                    drop(preparing);
                    event_loop.run(start_time.recv().map_err(io::Error::other)?, cpus)
                };
                generator.loops.push(thread::Builder::new().name(format!("load-{index}")).spawn_scoped(scope, run)?);
                generator.starts.push(start);
            }
            drop(preparing);
            // This returns once every loop has dropped its sender.
            _ = prepared.recv();
            Ok(control(generator))
        })
    }
}

impl Generator<'_> {
    /// Starts the warm-up at `time`.
    pub fn start(&self, time: Instant) {
        self.starts.iter().for_each(|start| _ = start.send(time));
    }

    /// Ends the trial now. Its result covers the time so far.
    pub fn end_early(&self) {
        self.stop.end_early.store(true, Ordering::Relaxed);
    }

    pub fn is_finished(&self) -> bool {
        self.loops.iter().all(ScopedJoinHandle::is_finished)
    }

    /// Waits for the end. The result says nothing of the server's side: its tiers and hosts are empty.
    pub fn finish(mut self) -> io::Result<Measurement> {
        let mut merged = Measurement::default();
        for handle in std::mem::take(&mut self.loops) {
            merged.merge(handle.join().map_err(|_| io::Error::other("an event loop panicked"))??);
        }
        Ok(merged)
    }
}

impl Drop for Generator<'_> {
    fn drop(&mut self) {
        self.stop.abandon.store(true, Ordering::Relaxed);
    }
}
