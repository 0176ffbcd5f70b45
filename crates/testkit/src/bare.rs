//! A server and a load generator that parse nothing and record next to nothing. They are the floor for the cost of a
//! request: one send, one receive and a share of one poll.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use corewise_sys::{affinity, cpu_clock};
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;
use rand_pcg::Pcg64;
use rustix::net::{RecvFlags, SendFlags};
use socket2::{Domain, Socket, Type};

const LISTENER: Token = Token(usize::MAX);
const MAX_EVENTS: usize = 256;
/// The generator's connections. A request that finds them all busy waits, and that is its lag.
const CONNECTIONS: usize = 256;
/// A generator with this much lag gives up.
const MAX_LAG: Duration = Duration::from_millis(200);

/// Takes whatever one read returns for a request, and sends the same response to each. It stops when dropped.
pub struct BareServer {
    pub address: SocketAddr,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<io::Result<Duration>>>,
}

impl BareServer {
    pub fn start(cpu: usize, body_bytes: usize) -> io::Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)?;
        socket.set_tcp_nodelay(true)?;
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())?;
        socket.listen(i32::MAX)?;
        let listener = TcpListener::from_std(socket.into());
        let (address, stop) = (listener.local_addr()?, Arc::new(AtomicBool::new(false)));
        let response = format!("HTTP/1.1 200 OK\r\nContent-Length: {body_bytes}\r\n\r\n{}", "x".repeat(body_bytes));
        let for_thread = stop.clone();
        let thread = thread::spawn(move || {
            affinity::pin(&[cpu])?;
            serve(listener, response.as_bytes(), &for_thread).map(|()| cpu_clock::of_this_thread())
        });
        Ok(Self { address, stop, thread: Some(thread) })
    }

    /// Returns all the CPU time that it has used.
    pub fn stop(&mut self) -> io::Result<Duration> {
        self.stop.store(true, Ordering::Relaxed);
        let joined = self.thread.take().map_or(Ok(Ok(Duration::ZERO)), JoinHandle::join);
        joined.map_err(|_| io::Error::other("the bare server panicked"))?
    }
}

impl Drop for BareServer {
    fn drop(&mut self) {
        drop(self.stop());
    }
}

fn serve(mut listener: TcpListener, response: &[u8], stop: &AtomicBool) -> io::Result<()> {
    let (mut poll, mut events, mut input) = (Poll::new()?, Events::with_capacity(MAX_EVENTS), [0; 4096]);
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    // Each connection, with how much of its response is still to be sent.
    let mut peers = slab::Slab::<(TcpStream, usize)>::new();
    while !stop.load(Ordering::Relaxed) {
        wait(&mut poll, &mut events, Duration::from_millis(10))?;
        for event in &events {
            while let Some(Ok((mut stream, _))) = (event.token() == LISTENER).then(|| listener.accept()) {
                let interest = Interest::READABLE | Interest::WRITABLE;
                poll.registry().register(&mut stream, Token(peers.vacant_key()), interest)?;
                peers.insert((stream, 0));
            }
            let Some((stream, unsent)) = peers.get_mut(event.token().0) else { continue };
            if event.is_readable() && rustix::net::recv(&*stream, &mut input, RecvFlags::empty()).is_ok() {
                *unsent = response.len();
            }
            if event.is_read_closed() {
                peers.remove(event.token().0);
            } else if *unsent > 0 {
                *unsent -= rustix::net::send(&*stream, &response[response.len() - *unsent..], SendFlags::NOSIGNAL)
                    .unwrap_or(0);
            }
        }
    }
    Ok(())
}

fn wait(poll: &mut Poll, events: &mut Events, timeout: Duration) -> io::Result<()> {
    poll.poll(events, Some(timeout))
        .or_else(|error| if error.kind() == ErrorKind::Interrupted { Ok(()) } else { Err(error) })
}

/// A Poisson load of one path, whose responses must all have the same length and a `Content-Length`.
pub struct BareLoad<'a> {
    pub address: SocketAddr,
    pub path: &'a str,
    pub requests_per_second: f64,
    pub duration: Duration,
    pub seed: u64,
}

impl BareLoad<'_> {
    /// Spins on the calling thread. Returns how late each request was sent, or None if it gave up.
    pub fn run(&self) -> io::Result<Option<Vec<Duration>>> {
        let request = format!("GET {} HTTP/1.1\r\nHost: {}\r\n\r\n", self.path, self.address).into_bytes();
        let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(MAX_EVENTS));
        let length = response_length(self.address, &request)?;
        // Each connection, with how much of its response is still to come.
        let mut connections = Vec::new();
        for token in (0..CONNECTIONS).map(Token) {
            let stream = std::net::TcpStream::connect(self.address)?;
            stream.set_nodelay(true).and_then(|()| stream.set_nonblocking(true))?;
            let mut stream = TcpStream::from_std(stream);
            poll.registry().register(&mut stream, token, Interest::READABLE)?;
            connections.push((stream, 0));
        }
        let (mut idle, mut unused) = (Vec::from_iter(0..CONNECTIONS), vec![0; length]);
        let mut random = Pcg64::seed_from_u64(self.seed);
        let mut lags = Vec::with_capacity((1.1 * self.requests_per_second * self.duration.as_secs_f64()) as usize);
        let (start, mut next) = (Instant::now(), Duration::ZERO);
        // Sends one request, if its time has come. Returns whether the load goes on.
        let mut send = |idle: &mut Vec<usize>, connections: &mut [(TcpStream, usize)]| -> io::Result<bool> {
            let lag = start.elapsed().checked_sub(next).filter(|_| next < self.duration);
            if let Some((lag, index)) = lag.and_then(|lag| Some((lag, idle.pop()?))) {
                rustix::net::send(&connections[index].0, &request, SendFlags::NOSIGNAL)?;
                connections[index].1 = length;
                lags.push(lag);
                next += Duration::from_secs_f64(random.sample::<f64, _>(Exp1) / self.requests_per_second);
            }
            Ok(lag.is_none_or(|lag| lag < MAX_LAG) && next < self.duration)
        };
        while send(&mut idle, &mut connections)? {
            wait(&mut poll, &mut events, Duration::ZERO)?;
            for Token(index) in events.iter().map(|event| event.token()) {
                let (stream, left) = &mut connections[index];
                match rustix::net::recv(&*stream, &mut unused[..], RecvFlags::TRUNC) {
                    Ok((0, _)) => return Err(ErrorKind::UnexpectedEof.into()),
                    Ok((count, _)) => *left = left.checked_sub(count).ok_or(ErrorKind::InvalidData)?,
                    Err(_) => continue,
                }
                idle.extend((*left == 0).then_some(index));
                send(&mut idle, &mut connections)?;
            }
        }
        Ok((next >= self.duration).then_some(lags))
    }
}

/// The bytes of a whole response to `request`.
fn response_length(address: SocketAddr, request: &[u8]) -> io::Result<usize> {
    let (mut stream, mut start) = (std::net::TcpStream::connect(address)?, [0; 1024]);
    stream.write_all(request)?;
    let (count, mut headers) = (stream.read(&mut start)?, [httparse::EMPTY_HEADER; 32]);
    let mut response = httparse::Response::new(&mut headers);
    let Ok(httparse::Status::Complete(head)) = response.parse(&start[..count]) else {
        return Err(ErrorKind::InvalidData.into());
    };
    let body = response.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
    Ok(head
        + body.and_then(|header| corewise_http::field::decimal(header.value)).ok_or(ErrorKind::InvalidData)? as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_sends_its_rate_and_gives_up_on_one_that_no_machine_holds() {
        let server = BareServer::start(affinity::allowed().unwrap()[0], 100 << 10).unwrap();
        let (address, duration) = (server.address, Duration::from_millis(250));
        let run = |requests_per_second| BareLoad { address, path: "/", requests_per_second, duration, seed: 1 }.run();
        assert!(run(2e7).unwrap().is_none());
        // The count is Poisson, with a mean of 100, so each request finds an idle connection.
        let short = BareLoad { address, path: "/", requests_per_second: 1e5, duration: duration / 250, seed: 1 };
        assert!(short.run().unwrap().is_some_and(|lags| (70..130).contains(&lags.len())));
    }
}
