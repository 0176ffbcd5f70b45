//! One thread's loop over many connections: it waits until some can go on, and takes their steps.

use std::io;
use std::net::TcpListener;
use std::os::fd::OwnedFd;

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{SocketFlags, accept_with};
use slab::Slab;

use crate::connection::{Connection, Step, Wait};
use crate::handler::Handler;
use crate::stop::TICK;

const LISTENER: u64 = u64::MAX;
/// The most connections that get a turn between two waits.
const BATCH: usize = 128;
/// After this many steps a connection lets the others have their turn.
const STEPS_IN_A_TURN: usize = 16;

struct Slot {
    connection: Connection,
    /// What the poller has been told to report.
    armed: Option<Wait>,
}

pub struct Reactor<'a> {
    handler: Handler<'a>,
    listener: &'a TcpListener,
    poller: OwnedFd,
    slots: Slab<Slot>,
    ready: Vec<usize>,
}

impl<'a> Reactor<'a> {
    pub fn new(handler: Handler<'a>, listener: &'a TcpListener) -> io::Result<Self> {
        let poller = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&poller, listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
        Ok(Self { handler, listener, poller, slots: Slab::new(), ready: Vec::new() })
    }

    pub fn run(mut self) -> io::Result<()> {
        let tick = Timespec::try_from(TICK).map_err(io::Error::other)?;
        let (mut events, mut swept) = (Vec::with_capacity(BATCH), self.handler.now);
        while !(self.handler.stop.is_requested() && self.slots.is_empty()) {
            match epoll::wait(&self.poller, spare_capacity(&mut events), Some(&tick)) {
                Ok(_) | Err(Errno::INTR) => self.handler.read_clock(),
                Err(error) => return Err(error.into()),
            }
            for event in events.drain(..) {
                match event.data.u64() {
                    LISTENER => self.accept(),
                    key => self.ready.push(key as usize),
                }
            }
            if self.handler.now >= swept + TICK {
                swept = self.handler.now;
                let overdue = self
                    .slots
                    .iter_mut()
                    .filter_map(|(key, slot)| slot.connection.expire(&mut self.handler).then_some(key));
                self.ready.extend(overdue);
            }
            while let Some(key) = self.ready.pop() {
                self.take_turn(key);
            }
        }
        Ok(())
    }

    fn accept(&mut self) {
        if let Ok(socket) = accept_with(self.listener, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC) {
            let connection = Connection::new(socket, &self.handler);
            self.ready.push(self.slots.insert(Slot { connection, armed: None }));
        }
    }

    fn take_turn(&mut self, key: usize) {
        let Some(slot) = self.slots.get_mut(key) else { return };
        let mut steps = 0;
        let wait = loop {
            let wait = match slot.connection.next() {
                Step::Close => break None,
                // The poller knows whether more has come, without a call that would mostly find nothing.
                Step::Receive if steps > 0 => Some(Wait::Readable),
                Step::Send if steps > STEPS_IN_A_TURN => Some(Wait::Writable),
                _ => slot.connection.step(&mut self.handler),
            };
            if wait.is_some() {
                break wait;
            }
            steps += 1;
        };
        if wait.is_none_or(|wait| slot.arm(&self.poller, key, wait).is_err()) {
            self.slots.remove(key);
        }
    }
}

impl Slot {
    fn arm(&mut self, poller: &OwnedFd, key: usize, wait: Wait) -> rustix::io::Result<()> {
        let (socket, data) = (self.connection.socket(), EventData::new_u64(key as u64));
        let flags = if wait == Wait::Readable { EventFlags::IN } else { EventFlags::OUT };
        match self.armed.replace(wait) {
            Some(armed) if armed == wait => Ok(()),
            Some(_) => epoll::modify(poller, socket, data, flags),
            None => epoll::add(poller, socket, data, flags),
        }
    }
}
