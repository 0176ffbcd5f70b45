//! For the tests: a server of about 1,000 requests/s that dies when too many are waiting.
//! Its arguments are its port and the most that may wait.

use std::io::{self, Write};
use std::time::Duration;

use corewise_testkit::behaviour::{SeenRequest, queue};
use corewise_testkit::server::{KnownServer, KnownServerOptions};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let port: u16 = std::env::args().nth(1).ok_or("give a port")?.parse()?;
    let max_waiting: u64 = std::env::args().nth(2).ok_or("give the most that may wait")?.parse()?;
    let mut serve = queue(|| Duration::from_millis(1));
    let behaviour = move |seen: &SeenRequest| {
        let reply = serve(seen);
        if reply.iter().any(|(wait, _)| *wait > Duration::from_millis(max_waiting)) {
            drop(writeln!(io::stderr(), "fatal: the queue is full"));
            std::process::exit(70);
        }
        reply
    };
    let _server = KnownServer::start_with(
        KnownServerOptions { address: ([127, 0, 0, 1], port).into(), ..KnownServerOptions::default() },
        behaviour,
    )?;
    loop {
        std::thread::park();
    }
}
