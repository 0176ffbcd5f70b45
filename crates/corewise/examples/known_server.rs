//! For the tests: a single queue with exponential service. Its arguments are its port and its requests a second.

use std::num::NonZeroU32;

use corewise_testkit::behaviour::exponential;
use corewise_testkit::server::{KnownServer, KnownServerOptions};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let argument = |index| std::env::args().nth(index).ok_or("give a port and a rate");
    let (port, rate): (u16, NonZeroU32) = (argument(1)?.parse()?, argument(2)?.parse()?);
    let options = KnownServerOptions {
        address: ([127, 0, 0, 1], port).into(),
        keeps_requests: false,
        ..KnownServerOptions::default()
    };
    let _server = KnownServer::start_with(options, exponential(rate.get().into(), port.into()))?;
    loop {
        std::thread::park();
    }
}
