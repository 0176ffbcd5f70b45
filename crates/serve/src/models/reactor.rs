//! One thread's loop over many connections: it waits until some can go on, and takes their steps.
//!
//! The poller is level-triggered and a connection waits for one thing at a time. So a kept-alive request costs one
//! receive and one send, and the poller is told of a change only when a send blocks or a back end is involved.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::io::Errno;
use slab::Slab;

use crate::connection::{Connection, Step, Wait};
use crate::handler::Handler;
use crate::listener::Arrival;
use crate::stop::TICK;

const ENTRANCE: u64 = u64::MAX;
/// The most connections that one wait reports.
pub const BATCH: usize = 128;
/// After this many steps a connection lets the others have their turn.
const STEPS_IN_A_TURN: usize = 16;

/// What a model leaves to one loop.
pub trait Role {
    /// Readable while there is a connection to admit.
    fn entrance(&self) -> Option<BorrowedFd<'_>>;
    fn admit(&mut self, handler: &Handler) -> Arrival;
    /// How many to try to admit when a wait reported `events`.
    fn admissions(&self, events: usize) -> usize {
        // An accept that finds nothing is dear, so a quiet loop makes one. A busy one must keep up with arrivals.
        events
    }
    fn takes(&self, step: Step) -> bool;
    /// Is given the connections whose next step it does not take.
    fn pass_on(&mut self, connection: Connection);
    /// Is called again and again once the server stops, and says whether no more connections can come.
    fn wind_down(&mut self) -> bool;
}

struct Slot {
    connection: Connection,
    /// What the poller reports of the client's socket.
    armed: Option<EventFlags>,
}

pub struct Reactor<'a, R> {
    handler: Handler<'a>,
    role: R,
    poller: OwnedFd,
    slots: Slab<Slot>,
    ready: Vec<usize>,
}

impl<'a, R: Role> Reactor<'a, R> {
    pub fn new(handler: Handler<'a>, role: R) -> io::Result<Self> {
        Ok(Self { handler, role, poller: epoll::create(CreateFlags::CLOEXEC)?, slots: Slab::new(), ready: Vec::new() })
    }

    pub fn run(mut self) -> io::Result<()> {
        let tick = Timespec::try_from(TICK).map_err(io::Error::other)?;
        let (mut events, mut next_sweep) = (Vec::with_capacity(BATCH), self.handler.now);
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
                ENTRANCE => self.admit(self.role.admissions(events.len())),
                key => self.ready.push(key as usize),
            }
        }
    }

    fn admit(&mut self, most: usize) {
        for _ in 0..most {
            match self.role.admit(&self.handler) {
                Arrival::Connection(connection) => self.ready.push(self.slots.insert(Slot { connection, armed: None })),
                Arrival::Nothing => break,
                Arrival::Stalled => return self.ignore_entrance(),
            }
        }
    }

    /// Until the next sweep. It may be ignored already.
    fn ignore_entrance(&self) {
        let _ = self.role.entrance().map(|entrance| epoll::delete(&self.poller, entrance));
    }

    /// Looks at deadlines and at the stop, and says whether this loop's work is over.
    fn sweep(&mut self) -> io::Result<bool> {
        let due =
            self.slots.iter_mut().filter_map(|(key, slot)| slot.connection.tick(&mut self.handler).then_some(key));
        self.ready.extend(due);
        self.take_turns();
        self.handler.tidy();
        if self.handler.shared.stop.is_requested() {
            self.ignore_entrance();
            if (self.role.wind_down() && self.slots.is_empty()) || self.handler.is_out_of_grace() {
                return Ok(true);
            }
        }
        // Where loops share an entrance, a new connection wakes only one.
        let (data, flags) = (EventData::new_u64(ENTRANCE), EventFlags::IN | EventFlags::EXCLUSIVE);
        match self.role.entrance().map(|entrance| epoll::add(&self.poller, entrance, data, flags)) {
            None | Some(Ok(()) | Err(Errno::EXIST)) => Ok(false),
            Some(Err(error)) => Err(error.into()),
        }
    }

    fn take_turns(&mut self) {
        // All receive before any is answered, so that one look for changed files is late enough for the whole batch.
        for &key in &self.ready {
            if let Some(slot) = self.slots.get_mut(key).filter(|slot| slot.connection.next() == Step::Receive) {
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
                Step::Close => break,
                step if !self.role.takes(step) => {
                    if slot.watch_client(&self.poller, key, None).is_err() {
                        break;
                    }
                    return self.role.pass_on(self.slots.remove(key).connection);
                }
                // The poller knows whether more has come, without a call that would mostly find nothing.
                Step::Receive => Some(Wait::Readable),
                Step::Send if steps > STEPS_IN_A_TURN => Some(Wait::Writable),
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

impl Slot {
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
        // It reports once, so that a back end with more to say is quiet while a slow client is waited for.
        let (data, flags) = (EventData::new_u64(key as u64), flags | EventFlags::ONESHOT);
        match epoll::add(poller, backend, data, flags) {
            Err(Errno::EXIST) => epoll::modify(poller, backend, data, flags),
            added => added,
        }
    }

    fn watch_client(&mut self, poller: &OwnedFd, key: usize, wanted: Option<EventFlags>) -> rustix::io::Result<()> {
        let (socket, data) = (self.connection.socket(), EventData::new_u64(key as u64));
        match (std::mem::replace(&mut self.armed, wanted), wanted) {
            (armed, _) if armed == wanted => Ok(()),
            (_, None) => epoll::delete(poller, socket),
            (None, Some(flags)) => epoll::add(poller, socket, data, flags),
            (Some(_), Some(flags)) => epoll::modify(poller, socket, data, flags),
        }
    }
}
