//! All that an event loop asks of the kernel: sockets, the poller and clocks.
//!
//! Unit tests replace this file with `tests/simulated_os.rs`, so the rest of a loop must make no system call of its own.

use std::fs::File;
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU64;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use corewise_sys::cpu_clock;
use corewise_sys::sockets::{connect_from, skip_time_wait};
use corewise_sys::timer::Timer;
pub use mio::Events;
pub use mio::event::Event;
use mio::net::{TcpStream, UnixStream};
use mio::{Interest, Poll, Token};
use rustix::net::{RecvFlags, SendFlags};

/// The timer's token, which no connection has.
const TIMER: Token = Token(usize::MAX);
const READ_AND_WRITE: Interest = Interest::READABLE.add(Interest::WRITABLE);

/// A non-blocking stream socket. A Unix socket takes the same calls as a TCP one, so it is held in the same type.
pub struct Socket {
    stream: TcpStream,
    is_tcp: bool,
}

impl Socket {
    /// Starts a non-blocking connect. Nothing is sent until it completes, and if it fails then so does the next send.
    pub fn connect(source: Option<IpAddr>, address: SocketAddr) -> io::Result<Self> {
        let stream = match source {
            Some(source) => TcpStream::from_std(connect_from(source, address)?),
            None => TcpStream::connect(address)?,
        };
        Ok(Self { stream, is_tcp: true })
    }

    /// A listener whose queue is full refuses at once, where TCP would try again.
    pub fn connect_unix(path: &Path) -> io::Result<Self> {
        match UnixStream::connect(path) {
            Ok(stream) => Ok(Self { stream: OwnedFd::from(stream).into(), is_tcp: false }),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(io::ErrorKind::ConnectionRefused.into()),
            Err(error) => Err(error),
        }
    }

    #[inline]
    pub fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // The C library's send is a cancellation point, which costs 1% of a request.
        Ok(rustix::net::send(&self.stream, bytes, SendFlags::NOSIGNAL)?)
    }

    /// Reads into `buffer`, or with `discard` drops as many bytes without copying them.
    #[inline]
    pub fn receive(&mut self, buffer: &mut [u8], discard: bool) -> io::Result<usize> {
        Ok(rustix::net::recv(
            &self.stream,
            buffer,
            if discard && self.is_tcp { RecvFlags::TRUNC } else { RecvFlags::empty() },
        )?
        .0)
    }

    pub fn writer(&mut self) -> &mut impl Write {
        &mut self.stream
    }

    /// A socket that refuses this only holds its port for longer.
    pub fn skip_time_wait(&self) {
        if self.is_tcp {
            drop(skip_time_wait(self.stream.as_fd()));
        }
    }
}

/// An epoll instance with a precise timer and a clock.
pub struct Poller {
    poll: Poll,
    timer: Timer,
    epoch: Instant,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        // By default the kernel may add 50 µs to any sleep of this thread.
        rustix::thread::set_current_timer_slack(Some(NonZeroU64::MIN))?;
        let poll = Poll::new()?;
        Ok(Self { timer: Timer::new(poll.registry(), TIMER)?, poll, epoch: Instant::now() })
    }

    /// Sleeps until `epoch`, from which the clock then counts.
    pub fn start_at(&mut self, epoch: Instant) {
        self.epoch = epoch;
        self.sleep(epoch.saturating_duration_since(Instant::now()));
    }

    #[inline]
    pub fn now(&self) -> Duration {
        self.epoch.elapsed()
    }

    pub fn sleep(&self, length: Duration) {
        std::thread::sleep(length);
    }

    /// Makes [`Self::poll`] return at `time`.
    pub fn set_timer(&self, time: Duration) -> io::Result<()> {
        self.timer.set(time.saturating_sub(self.now()))
    }

    #[inline]
    pub fn poll(&mut self, events: &mut Events, timeout: Option<Duration>) -> io::Result<()> {
        match self.poll.poll(events, timeout) {
            // A process that is stopped and continued gets this.
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(()),
            result => result,
        }
    }

    /// Events are edge-triggered and stay as set here, so a request costs no call to change the poller.
    pub fn register(
        &self,
        Socket { stream: socket, is_tcp }: &mut Socket,
        token: Token,
        will_send: bool,
    ) -> io::Result<()> {
        if will_send && *is_tcp {
            socket.set_nodelay(true)?;
        }
        self.poll.registry().register(socket, token, if will_send { READ_AND_WRITE } else { Interest::READABLE })
    }

    /// Asks for another event if the socket is still ready.
    pub fn rearm(&self, Socket { stream: socket, .. }: &mut Socket, token: Token) -> io::Result<()> {
        self.poll.registry().reregister(socket, token, READ_AND_WRITE)
    }
}

/// The scheduler's figures for the thread that opened this.
pub struct ThreadTimes {
    schedstat: Option<File>,
}

impl ThreadTimes {
    pub fn open() -> Self {
        Self { schedstat: File::open("/proc/thread-self/schedstat").ok() }
    }

    pub fn cpu_time(&self) -> Duration {
        cpu_clock::of_this_thread()
    }

    /// How long the thread has been runnable without a CPU, if the kernel reports that.
    pub fn run_queue_wait(&self) -> Option<Duration> {
        let mut line = [0; 64];
        let length = self.schedstat.as_ref()?.read_at(&mut line, 0).ok()?;
        str::from_utf8(&line[..length]).ok()?.split(' ').nth(1)?.parse().ok().map(Duration::from_nanos)
    }
}
