//! `corewise agent`: obeys the orders that come on standard input, and stops everything when that closes or falls silent.

mod generating;
mod scratch;
mod serving;
mod talk;
mod watching;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use corewise_model::answer::{Problem, ProblemCode};

use self::generating::Generating;
use self::scratch::Scratch;
use self::serving::Serving;
use self::talk::Talk;
use crate::protocol::Order;

/// Returns when the lab has gone or `cancelled` is set, with the stack stopped, its files removed and the host restored.
pub fn serve(cancelled: &Arc<AtomicBool>) -> io::Result<()> {
    let Some(talk) = Talk::open(cancelled)? else { return Ok(()) };
    let scratch = Scratch::default();
    let (mut serving, mut generating) = (Serving::new(&scratch, cancelled), Generating::new(&scratch));
    while let Some(order) = talk.next() {
        match order {
            Order::Ask(query) => talk.reply(query.answer()),
            Order::Restore => talk.reply(serving.restore()),
            Order::Deploy(station) => talk.reply(serving.deploy(station.map(|station| *station))),
            Order::Start(berths) => talk.reply(serving.start(&berths)),
            Order::Watch(spec) => talk.conclude(serving.watch(&spec, &talk)),
            Order::File { path, bytes } => generating.receive(path, &bytes),
            Order::Aim(aim) => talk.reply(generating.aim(*aim)),
            Order::Prepare(spec, loops, start) => talk.conclude(generating.run(*spec, loops, start, &talk)),
            Order::Go(_) => talk.reply::<()>(Err(internal("an agent was told to begin before it was ready"))),
            Order::Ping(_) | Order::Stop { .. } | Order::EndEarly => {}
        }
    }
    let restored = serving.end();
    drop(generating);
    drop(scratch);
    // With the lab gone, only standard error is left to tell.
    if talk.end(restored.clone()) { Ok(()) } else { restored.map_err(io::Error::other) }
}

fn internal(cause: impl ToString) -> Problem {
    ProblemCode::Internal.because(cause)
}
