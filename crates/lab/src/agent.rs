//! `corewise agent`: runs the trials that come on standard input, and stops everything when that closes.

use std::io::{self, BufReader};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, thread};

use crate::bench::Bench;
use crate::protocol::{self, Greeting, Order, Report, VERSION};

/// Returns when standard input closes or `cancelled` is set, with the stack stopped and its files removed.
pub fn serve(cancelled: &Arc<AtomicBool>) -> io::Result<()> {
    let mut input = BufReader::new(io::stdin());
    let Some(Greeting { protocol, scratch }) = protocol::receive(&mut input)? else { return Ok(()) };
    if protocol != VERSION {
        return Err(io::Error::other(format!("this agent speaks protocol {VERSION}, not {protocol}")));
    }
    let (sender, orders) = mpsc::channel::<Order>();
    let closed = cancelled.clone();
    // A thread of its own notices the end of input in the middle of a trial too.
    thread::Builder::new().spawn(move || {
        while let Ok(Some(order)) = protocol::receive(&mut input) {
            drop(sender.send(order));
        }
        closed.store(true, Ordering::Relaxed);
    })?;

    let mut bench = None;
    while !cancelled.load(Ordering::Relaxed) {
        let Order { setup, spec } = match orders.recv_timeout(Duration::from_millis(100)) {
            Ok(order) => order,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => break,
        };
        if let Some(setup) = setup {
            // The old stack ends before the new one begins.
            drop(bench.take());
            bench = Some(Bench::new(setup, &scratch, cancelled));
        }
        let bench = bench.as_mut().ok_or_else(|| io::Error::other("the first order has no setup"))?;
        let trial = bench.run(&spec, |_started_tiers| ());
        // A trial that was cut short is no evidence.
        let report = Report { trial, started: bench.take_started() };
        if cancelled.load(Ordering::Relaxed) || protocol::send(&mut io::stdout(), &report).is_err() {
            break;
        }
    }
    drop(bench);
    fs::remove_dir_all(scratch)
}
