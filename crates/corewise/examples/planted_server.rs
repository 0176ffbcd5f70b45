//! For the tests and benchmarks: a server with a fault planted in it. Run it as `planted_server PORT WORKERS FAULT`.
//!
//! Each worker is an event loop, and each request costs it a few hundred microseconds of arithmetic.

use std::error::Error;
use std::hint::black_box;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::{env, thread};

use corewise_sys::affinity;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

const USAGE: &str = "planted_server PORT WORKERS healthy|spin-lock|sleeping-lock|one-busy-worker|tiny-backlog";
const ROUNDS: u64 = 120_000;

static SPIN_LOCK: AtomicBool = AtomicBool::new(false);
static SLEEPING_LOCK: Mutex<()> = Mutex::new(());

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// The workers share nothing.
    Healthy,
    SpinLock,
    SleepingLock,
    /// The first worker gets every connection.
    OneBusyWorker,
    /// Each connection serves one request, and the next is accepted only after that.
    TinyBacklog,
}

fn main() -> Result<(), Box<dyn Error>> {
    let [port, workers, fault]: [String; 3] = env::args().skip(1).collect::<Vec<_>>().try_into().map_err(|_| USAGE)?;
    let fault = match fault.as_str() {
        "healthy" => Fault::Healthy,
        "spin-lock" => Fault::SpinLock,
        "sleeping-lock" => Fault::SleepingLock,
        "one-busy-worker" => Fault::OneBusyWorker,
        "tiny-backlog" => Fault::TinyBacklog,
        _ => return Err(USAGE.into()),
    };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.parse()?))?;
    rustix::net::listen(&listener, if fault == Fault::TinyBacklog { 1 } else { 4096 })?;
    let numbers = 0..workers.parse::<usize>()?;
    if fault == Fault::TinyBacklog {
        let accept = || listener.incoming().flatten().for_each(|stream| drop(serve(&stream, fault)));
        thread::scope(|scope| numbers.for_each(|_| drop(scope.spawn(accept))));
        return Ok(());
    }
    let workers = numbers.map(|number| Worker::start(number, fault)).collect::<io::Result<Vec<_>>>()?;
    let turns = workers.iter().take(if fault == Fault::OneBusyWorker { 1 } else { workers.len() }).cycle();
    for (stream, worker) in listener.incoming().flatten().zip(turns) {
        worker.take(stream)?;
    }
    Ok(())
}

struct Worker {
    poller: Arc<OwnedFd>,
    arrivals: mpsc::Sender<Arc<TcpStream>>,
}

impl Worker {
    fn start(number: usize, fault: Fault) -> io::Result<Self> {
        let (poller, (arrivals, arrived)) = (Arc::new(epoll::create(CreateFlags::CLOEXEC)?), mpsc::channel());
        let polled = poller.clone();
        // On a busy machine the kernel would stack the workers on one CPU, where they never meet at a lock.
        let cpus = affinity::allowed()?;
        thread::Builder::new()
            .name(format!("worker-{number}"))
            .spawn(move || affinity::pin(&[cpus[number % cpus.len()]]).map(|_| event_loop(&polled, &arrived, fault)))?;
        Ok(Self { poller, arrivals })
    }

    /// The stream is on its way to the worker before an event can name it.
    fn take(&self, stream: TcpStream) -> Result<(), Box<dyn Error>> {
        let stream = Arc::new(stream);
        self.arrivals.send(stream.clone())?;
        Ok(epoll::add(&self.poller, &stream, EventData::new_u64(stream.as_raw_fd() as u64), EventFlags::IN)?)
    }
}

#[inline(never)]
fn event_loop(poller: &OwnedFd, arrived: &mpsc::Receiver<Arc<TcpStream>>, fault: Fault) {
    let (mut streams, mut events) = (std::collections::HashMap::new(), Vec::with_capacity(64));
    loop {
        events.clear();
        let _interrupted = epoll::wait(poller, spare_capacity(&mut events), None);
        streams.extend(arrived.try_iter().map(|stream| (stream.as_raw_fd() as u64, stream)));
        for key in events.iter().map(|event| event.data.u64()) {
            if streams.get(&key).is_some_and(|stream| serve(stream, fault).is_err()) {
                streams.remove(&key);
            }
        }
    }
}

/// Responds to one request, which has no body and comes in one piece.
#[inline(never)]
fn serve(mut stream: &TcpStream, fault: Fault) -> io::Result<()> {
    if stream.read(&mut [0; 4096])? == 0 {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    let sum = match fault {
        Fault::SpinLock => update_shared_ledger(),
        Fault::SleepingLock => SLEEPING_LOCK.lock().map_or(0, |_held| render_page()),
        _ => render_page(),
    };
    let close = if fault == Fault::TinyBacklog { "Connection: close\r\n" } else { "" };
    stream.write_all(format!("HTTP/1.1 200 OK\r\n{close}Content-Length: 16\r\n\r\n{sum:016x}").as_bytes())
}

#[inline(never)]
fn update_shared_ledger() -> u64 {
    acquire_spin_lock();
    let sum = render_page();
    SPIN_LOCK.store(false, Ordering::Release);
    sum
}

/// Unoptimised, the swap is a call. The pause between tries makes none, so the time is this function's own.
#[inline(never)]
fn acquire_spin_lock() {
    while SPIN_LOCK.swap(true, Ordering::Acquire) {
        let mut pause = 0;
        while pause < 400 {
            pause += 1;
        }
    }
}

/// Uses only operators, so that the time is this function's own even when unoptimised.
#[inline(never)]
fn render_page() -> u64 {
    let (mut state, mut round) = (black_box(1_u64), 0);
    while round < ROUNDS {
        state ^= state << 13;
        state ^= state >> 7;
        round += 1;
    }
    state
}
