//! `corewise agent`: runs the trials that come on standard input, and stops everything when that closes.

use std::io::{self, BufReader};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{fs, thread};

use corewise_model::answer::{Problem, ProblemCode};
use corewise_model::trial::{Trial, TrialSpec};
use corewise_tuning::{Host, Tuner};

use crate::bench::Bench;
use crate::protocol::{self, Greeting, Order, Report, VERSION};

/// Returns when standard input closes or `cancelled` is set, with the stack stopped, its files removed and the host
/// restored.
pub fn serve(cancelled: &Arc<AtomicBool>) -> io::Result<()> {
    let mut input = BufReader::new(io::stdin());
    let Some(Greeting { protocol, scratch, tunes_host }) = protocol::receive(&mut input)? else { return Ok(()) };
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

    let ending = tunes_host.then(|| Tuner::open(Host::this())).transpose().and_then(|mut tuner| {
        let served = obey(&orders, &scratch, tuner.as_mut(), cancelled);
        // A host that is left changed is the worse news.
        tuner.as_mut().map_or(Ok(()), Tuner::restore).and(served)
    });
    let heard = protocol::send(&mut io::stdout(), &Report::End(ending.clone())).is_ok();
    fs::remove_dir_all(scratch)?;
    // With the lab gone, only standard error is left to tell.
    ending.or_else(|problem| if heard { Ok(()) } else { Err(io::Error::other(problem)) })
}

/// The stack has ended when this returns.
fn obey(
    orders: &Receiver<Order>,
    scratch: &Path,
    mut tuner: Option<&mut Tuner>,
    cancelled: &AtomicBool,
) -> Result<(), Problem> {
    let goes_on = || !cancelled.load(Ordering::Relaxed);
    let mut bench = None;
    while goes_on() {
        let Order { setup, spec } = match orders.recv_timeout(Duration::from_millis(100)) {
            Ok(order) => order,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => break,
        };
        if let Some(setup) = setup {
            // The old stack ends before the host changes, and that before the new stack is pinned.
            drop(bench.take());
            match tuner.as_mut().zip(setup.host.as_ref()).map(|(tuner, wanted)| tuner.apply(wanted, goes_on)) {
                Some(Err(problem)) if problem.code != ProblemCode::Interrupted => return Err(problem),
                Some(Err(_)) => break,
                _ => bench = Some(Bench::new(setup, scratch, cancelled)),
            }
        }
        let bench = bench.as_mut().ok_or_else(|| ProblemCode::Internal.because("the first order has no setup"))?;
        let trial = match &mut tuner {
            Some(tuner) => tuned_trial(bench, &spec, tuner, cancelled)?,
            None => bench.run(&spec, |_| ()).map(|mut trial| {
                trial.doubts.extend(Host::this().doubt());
                trial
            }),
        };
        let report = Report::Trial(Box::new(trial), bench.take_started());
        // A trial that was cut short is no evidence.
        if !goes_on() || protocol::send(&mut io::stdout(), &report).is_err() {
            break;
        }
    }
    Ok(())
}

/// The outer error is that the stack could not be given its limits, which ends the agent.
fn tuned_trial(
    bench: &mut Bench,
    spec: &TrialSpec,
    tuner: &mut Tuner,
    cancelled: &AtomicBool,
) -> Result<Result<Trial, Problem>, Problem> {
    let mut admitted = Ok(());
    let trial = bench.run(spec, |tiers| {
        admitted = tuner.admit(tiers).inspect_err(|_| cancelled.store(true, Ordering::Relaxed));
    });
    admitted?;
    let (host_settings, doubts) = tuner.audit();
    Ok(trial.map(|mut trial| {
        trial.doubts.extend(doubts);
        Trial { host_settings, ..trial }
    }))
}
