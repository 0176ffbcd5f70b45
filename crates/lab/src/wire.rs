//! Frames messages as JSON lines, and tracks when the peer last sent anything.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// How often the controller pings an idle agent.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// After this long without data, each side assumes that the other is gone. An agent then cleans up within 4 s.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(6);
/// The capacity of a pipe.
const PIPE_BYTES: usize = 64 << 10;

pub fn send(output: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    // A workload with its tables can be large, so it is streamed.
    let mut output = BufWriter::with_capacity(PIPE_BYTES, output);
    serde_json::to_writer(&mut output, message)?;
    output.write_all(b"\n")?;
    output.flush()
}

/// The next message, or `None` when the other side has gone.
pub fn receive<T: DeserializeOwned>(input: &mut impl BufRead) -> io::Result<Option<T>> {
    let mut line = Vec::new();
    input.read_until(b'\n', &mut line)?;
    Ok(line.ends_with(b"\n").then(|| serde_json::from_slice(&line)).transpose()?)
}

/// When bytes last arrived, even if they were only part of a long message.
#[derive(Clone, Default)]
pub struct LastReceived(Arc<Mutex<Option<Instant>>>);

struct TrackingReader<R>(R, LastReceived);

impl LastReceived {
    pub fn listen<R: Read>(&self, input: R) -> impl BufRead + use<R> {
        BufReader::new(TrackingReader(input, self.clone()))
    }

    /// None before the first byte.
    pub fn last(&self) -> Option<Instant> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<R: Read> Read for TrackingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        if count > 0 {
            *self.1.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
        }
        Ok(count)
    }
}
