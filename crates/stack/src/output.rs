//! Keeps the last lines that a program wrote, in bounded memory and without slowing it.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use corewise_model::cpus::CpuList;
use rustix::event::{PollFd, PollFlags, poll};

const TAIL_BYTES: usize = 8 * 1024;
const TAIL_LINES: usize = 30;
/// The default of /proc/sys/fs/pipe-max-size.
const PIPE_BYTES: usize = 1 << 20;
/// The pause between reads. Without it, a server that logs each request would wake the reader for each line.
const READ_INTERVAL: Duration = Duration::from_millis(20);

pub struct OutputTail(Arc<Tail>);

struct Tail {
    pipe: PipeReader,
    bytes: Mutex<Vec<u8>>,
}

impl OutputTail {
    /// Returns the pipe's write end. A thread on `cpus` reads until every copy of it is closed.
    pub fn capture(cpus: &CpuList) -> io::Result<(Self, PipeWriter)> {
        let (pipe, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&pipe, true)?;
        // A pipe that stays small is read more often.
        let _ = rustix::pipe::fcntl_setpipe_size(&pipe, PIPE_BYTES);
        let capacity = rustix::pipe::fcntl_getpipe_size(&pipe)?;
        let tail = Arc::new(Tail { pipe, bytes: Mutex::default() });
        let (shared, cpus) = (Arc::clone(&tail), cpus.clone());
        thread::Builder::new().name("stack-output".to_owned()).spawn(move || {
            // Where this fails, so does the start of the program, which reports it.
            let _ = corewise_sys::affinity::pin(&cpus);
            while let Some(count) = shared.drain() {
                if count < capacity / 4 {
                    thread::sleep(READ_INTERVAL);
                }
                let _ = poll(&mut [PollFd::new(&shared.pipe, PollFlags::IN)], None);
            }
        })?;
        Ok((Self(tail), writer))
    }

    /// The last lines so far.
    pub fn text(&self) -> String {
        self.0.drain();
        let bytes = self.0.bytes.lock().unwrap_or_else(PoisonError::into_inner);
        last_lines(&String::from_utf8_lossy(&bytes))
    }
}

/// The end of a program's output, without the control characters that could drive a terminal.
pub fn last_lines(output: &str) -> String {
    let text = output.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "");
    let lines: Vec<&str> = text.trim().lines().collect();
    lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
}

impl Tail {
    /// Drains the pipe, and returns the number of bytes read. None at end of file.
    fn drain(&self) -> Option<usize> {
        let mut bytes = self.bytes.lock().unwrap_or_else(PoisonError::into_inner);
        let before = bytes.len();
        let outcome = (&self.pipe).take(PIPE_BYTES as u64).read_to_end(&mut bytes);
        let count = bytes.len() - before;
        bytes.drain(..(before + count).saturating_sub(TAIL_BYTES));
        match outcome {
            Ok(_) => (count > 0).then_some(count),
            Err(error) => (error.kind() == io::ErrorKind::WouldBlock).then_some(count),
        }
    }
}
