//! One thread's event loop: it waits until connections are ready, and takes their steps.
//!
//! epoll is level-triggered, and a connection waits for one event at a time. So a kept-alive request costs one receive
//! and one send, and epoll_ctl is called only when a send blocks or a back end is involved.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::io::Errno;
use slab::Slab;

use crate::connection::ClientConnection;
use crate::handler::Handler;
use crate::listener::AcceptResult;
use crate::shared::TICK;
use crate::step::{ConnectionStep, Wait};

const ACCEPT_TOKEN: u64 = u64::MAX;
/// The most connections that one wait reports.
pub const MAX_EVENTS: usize = 128;
/// After this many steps a connection lets the others have their turn.
const MAX_STEPS_PER_TURN: usize = 16;

/// The part of the work that a concurrency model gives to one event loop.
pub trait LoopRole {
    /// Readable while there is a connection to admit.
    fn accept_fd(&self) -> Option<BorrowedFd<'_>>;
    fn admit(&mut self, handler: &Handler) -> AcceptResult;
    /// How many to try to admit when a wait reported `events`.
    fn accept_limit(&self, events: usize) -> usize {
        // A failed accept is expensive, so a quiet loop tries once. A busy one must keep up with arrivals.
        events
    }
    fn takes(&self, step: ConnectionStep) -> bool;
    /// Receives a connection whose next step belongs to another thread.
    fn hand_off(&mut self, connection: ClientConnection);
    /// Called repeatedly once the server is stopping. Returns whether no more connections can arrive.
    fn wind_down(&mut self) -> bool;
}

struct RegisteredConnection {
    connection: ClientConnection,
    /// The events for which the client's socket is registered.
    armed: Option<EventFlags>,
}

struct Reactor<'a, R> {
    handler: Handler<'a>,
    role: R,
    poller: OwnedFd,
    slots: Slab<RegisteredConnection>,
    ready: Vec<usize>,
}

/// Runs an event loop on the calling thread until the server stops.
pub fn run(handler: Handler, role: impl LoopRole) -> io::Result<()> {
    Reactor { handler, role, poller: epoll::create(CreateFlags::CLOEXEC)?, slots: Slab::new(), ready: Vec::new() }.run()
}

impl<R: LoopRole> Reactor<'_, R> {
    fn run(mut self) -> io::Result<()> {
        let tick = Timespec::try_from(TICK).map_err(io::Error::other)?;
        let (mut events, mut next_sweep) = (Vec::with_capacity(MAX_EVENTS), self.handler.now);
        loop {
            if self.handler.now >= next_sweep {
                next_sweep = self.handler.now + TICK;
                if self.sweep()? {
                    return Ok(());
                }
            }
            match epoll::wait(&self.poller, spare_capacity(&mut events), Some(&tick)) {
                Ok(_) | Err(Errno::INTR) => self.handler.wake(),
                Err(error) => return Err(error.into()),
            }
            self.gather(&events);
            events.clear();
            self.take_turns();
        }
    }

    fn gather(&mut self, events: &[Event]) {
        for event in events {
            match event.data.u64() {
                ACCEPT_TOKEN => self.admit(self.role.accept_limit(events.len())),
                key => self.ready.push(key as usize),
            }
        }
    }

    fn admit(&mut self, limit: usize) {
        for _ in 0..limit {
            match self.role.admit(&self.handler) {
                AcceptResult::Connection(connection) => {
                    self.ready.push(self.slots.insert(RegisteredConnection { connection, armed: None }))
                }
                AcceptResult::Nothing => break,
                AcceptResult::Stalled => return self.pause_accepting(),
            }
        }
    }

    /// Stops accepting until the next sweep. The descriptor may be deregistered already.
    fn pause_accepting(&self) {
        let _ = self.role.accept_fd().map(|accept_fd| epoll::delete(&self.poller, accept_fd));
    }

    /// Checks the timeouts and the stop signal, and returns whether this loop is done.
    fn sweep(&mut self) -> io::Result<bool> {
        let expired =
            self.slots.iter_mut().filter_map(|(key, slot)| slot.connection.tick(&mut self.handler).then_some(key));
        self.ready.extend(expired);
        self.take_turns();
        self.handler.release_stale_files();
        if self.handler.shared.stop.is_requested() {
            self.pause_accepting();
            if (self.role.wind_down() && self.slots.is_empty()) || self.handler.is_grace_period_over() {
                return Ok(true);
            }
        }
        // Where loops share a listener, a new connection wakes only one.
        let (data, flags) = (EventData::new_u64(ACCEPT_TOKEN), EventFlags::IN | EventFlags::EXCLUSIVE);
        match self.role.accept_fd().map(|accept_fd| epoll::add(&self.poller, accept_fd, data, flags)) {
            None | Some(Ok(()) | Err(Errno::EXIST)) => Ok(false),
            Some(Err(error)) => Err(error.into()),
        }
    }

    fn take_turns(&mut self) {
        // Receive on all connections before handling any, so that one check for changed files covers the whole batch.
        for &key in &self.ready {
            if let Some(slot) = self.slots.get_mut(key).filter(|slot| slot.connection.next() == ConnectionStep::Receive)
            {
                slot.connection.step(&mut self.handler);
            }
        }
        for index in 0..self.ready.len() {
            self.take_turn(self.ready[index]);
        }
        self.ready.clear();
        self.handler.flush_log();
    }

    fn take_turn(&mut self, key: usize) {
        // A socket that another process still holds stays in the poller for a moment after it is closed here.
        let Some(slot) = self.slots.get_mut(key) else { return };
        for steps in 0.. {
            let wait = match slot.connection.next() {
                ConnectionStep::Close => break,
                step if !self.role.takes(step) => {
                    if slot.watch_client(&self.poller, key, None).is_err() {
                        break;
                    }
                    return self.role.hand_off(self.slots.remove(key).connection);
                }
                // Let epoll report more input, which saves a receive that would usually find nothing.
                ConnectionStep::Receive => Some(Wait::Readable),
                ConnectionStep::Send if steps > MAX_STEPS_PER_TURN => Some(Wait::Writable),
                _ => slot.connection.step(&mut self.handler),
            };
            match wait.map(|wait| slot.arm(&self.poller, key, wait)) {
                None => {}
                Some(Ok(())) => return,
                Some(Err(_)) => break,
            }
        }
        self.slots.remove(key).connection.close(&mut self.handler);
    }
}

impl RegisteredConnection {
    fn arm(&mut self, poller: &OwnedFd, key: usize, wait: Wait) -> rustix::io::Result<()> {
        let (on_client, on_backend) = match wait {
            Wait::Readable => (Some(EventFlags::IN), None),
            Wait::Writable => (Some(EventFlags::OUT), None),
            Wait::Backend { sending: false } => (None, Some(EventFlags::IN)),
            Wait::Backend { sending: true } => (None, Some(EventFlags::IN | EventFlags::OUT)),
            Wait::Tick => (None, None),
        };
        self.watch_client(poller, key, on_client)?;
        let Some((backend, flags)) = on_backend.and_then(|flags| Some((self.connection.backend()?, flags))) else {
            return Ok(());
        };
        // One-shot, so that a back end with more output does not wake the loop while it waits for a slow client.
        let (data, flags) = (EventData::new_u64(key as u64), flags | EventFlags::ONESHOT);
        match epoll::add(poller, backend, data, flags) {
            Err(Errno::EXIST) => epoll::modify(poller, backend, data, flags),
            added => added,
        }
    }

    fn watch_client(&mut self, poller: &OwnedFd, key: usize, interest: Option<EventFlags>) -> rustix::io::Result<()> {
        let (socket, data) = (self.connection.socket(), EventData::new_u64(key as u64));
        match (std::mem::replace(&mut self.armed, interest), interest) {
            (armed, _) if armed == interest => Ok(()),
            (_, None) => epoll::delete(poller, socket),
            (None, Some(flags)) => epoll::add(poller, socket, data, flags),
            (Some(_), Some(flags)) => epoll::modify(poller, socket, data, flags),
        }
    }
}
