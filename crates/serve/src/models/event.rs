//! The event model: each worker is one loop that takes every step of the connections that it accepted.

use std::net::TcpListener;
use std::{io, thread};

use super::Crew;
use crate::handler::Handler;
use crate::reactor::Reactor;
use crate::{Config, Stop};

pub fn run(config: &Config, listeners: &[TcpListener], stop: &Stop) -> io::Result<()> {
    thread::scope(|scope| {
        let mut crew = Crew::new(scope, config, stop);
        for (worker, listener) in listeners.iter().enumerate() {
            crew.spawn("event", worker, || Reactor::new(Handler::new(config, stop), listener)?.run())?;
        }
        crew.join()
    })
}
