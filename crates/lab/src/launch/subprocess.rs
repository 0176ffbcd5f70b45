//! Line-based I/O with a subprocess that may fail, hang or be interrupted, and that never outlives corewise.

use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use corewise_sys::affinity;
use corewise_sys::supervisor::SupervisedProcess;

/// How long to wait for a line of output. It may take a login, or the pulling of an image.
pub const OUTPUT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long the program gets to exit once its input is closed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const MAX_LINE_BYTES: u64 = 8192;
/// How many of the program's last lines an error quotes.
const MAX_QUOTED_LINES: usize = 3;

type InputChunk = Box<dyn Read + Send>;

enum OutputLine {
    Output(String),
    Error(String),
}

/// A running launcher program. Its errors are messages for the user.
#[derive(Debug)]
pub struct Subprocess {
    name: String,
    process: SupervisedProcess,
    input: Option<Sender<InputChunk>>,
    /// The mutex only makes the type `Sync`.
    lines: Mutex<Receiver<OutputLine>>,
    errors: Vec<String>,
    forwarded: &'static [&'static str],
    is_responsive: bool,
}

impl Subprocess {
    pub fn start(mut command: Command) -> Result<Self, String> {
        let name = command.get_program().to_string_lossy().into_owned();
        let start = || -> io::Result<Self> {
            let (input, output, errors) = (io::pipe()?, io::pipe()?, io::pipe()?);
            command.stdin(input.0).stdout(output.1).stderr(errors.1);
            let process = SupervisedProcess::spawn(command, &affinity::allowed()?)?;
            let (sender, lines) = mpsc::sync_channel(1024);
            spawn_reader(output.0, OutputLine::Output, sender.clone())?;
            spawn_reader(errors.0, OutputLine::Error, sender)?;
            let (name, input, lines) = (name.clone(), Some(spawn_writer(input.1)?), Mutex::new(lines));
            Ok(Self { name, process, input, lines, errors: Vec::new(), forwarded: &[], is_responsive: false })
        };
        start().map_err(|error| format!("cannot run {name}: {error}"))
    }

    /// Forwards error lines that contain any of these words to the user, who would otherwise wait without a reason.
    pub fn forward_errors(&mut self, words: &'static [&'static str]) {
        self.forwarded = words;
    }

    /// Queues input and returns at once. If the program does not read it all, its output will show that.
    pub fn send(&self, chunk: impl Read + Send + 'static) {
        if let Some(input) = &self.input {
            drop(input.send(Box::new(chunk)));
        }
    }

    /// The next line of its output.
    pub fn read_line(&mut self, timeout: Duration, cancelled: &AtomicBool) -> Result<String, String> {
        let line = self.next(timeout, cancelled)?.ok_or_else(|| self.describe_exit())?;
        self.is_responsive = true;
        Ok(line)
    }

    /// All its output, if it exits successfully.
    pub fn read_to_end(mut self, timeout: Duration, cancelled: &AtomicBool) -> Result<Vec<String>, String> {
        self.input = None;
        let lines = std::iter::from_fn(|| self.next(timeout, cancelled).transpose()).collect::<Result<_, _>>()?;
        if self.status().is_some_and(|status| status.success()) { Ok(lines) } else { Err(self.describe_exit()) }
    }

    fn next(&mut self, timeout: Duration, cancelled: &AtomicBool) -> Result<Option<String>, String> {
        let began = Instant::now();
        while began.elapsed() < timeout && !cancelled.load(Ordering::Relaxed) {
            match self.lines.get_mut().unwrap_or_else(PoisonError::into_inner).recv_timeout(POLL_INTERVAL) {
                Ok(OutputLine::Output(line)) => return Ok(Some(line)),
                Ok(OutputLine::Error(line)) => self.record_error(line.trim()),
                Err(RecvTimeoutError::Disconnected) => return Ok(None),
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
        self.is_responsive = false;
        let silence = format!("{} did not respond in {} s", self.name, began.elapsed().as_secs());
        Err(if self.errors.is_empty() { silence } else { format!("{silence}, after: {}", self.errors.join(" ")) })
    }

    fn record_error(&mut self, error: &str) {
        if self.forwarded.iter().any(|words| error.contains(words)) {
            drop(writeln!(io::stderr(), "{error}"));
        } else if !error.is_empty() {
            self.errors.push(error.to_owned());
            self.errors.drain(..self.errors.len().saturating_sub(MAX_QUOTED_LINES));
        }
    }

    fn status(&mut self) -> Option<ExitStatus> {
        let began = Instant::now();
        while self.process.status().is_none() && began.elapsed() < EXIT_TIMEOUT {
            thread::sleep(POLL_INTERVAL / 10);
        }
        self.process.status()
    }

    /// Why its output ended too soon.
    fn describe_exit(&mut self) -> String {
        match self.status() {
            _ if !self.errors.is_empty() => self.errors.join(" "),
            Some(status) if !status.success() => format!("{} failed ({status})", self.name),
            _ => format!("{} exited without output", self.name),
        }
    }
}

impl Drop for Subprocess {
    fn drop(&mut self) {
        self.input = None;
        // A responsive program exits by itself, which leaves a Slurm job completed rather than cancelled.
        if self.is_responsive {
            self.status();
        }
    }
}

fn spawn_reader(pipe: PipeReader, kind: fn(String) -> OutputLine, lines: SyncSender<OutputLine>) -> io::Result<()> {
    let mut pipe = BufReader::new(pipe);
    let read = move || {
        let mut line = Vec::new();
        while pipe.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|count| count > 0) {
            let text = String::from_utf8_lossy(&line).trim_end_matches('\n').to_owned();
            if lines.send(kind(text)).is_err() {
                return;
            }
            line.clear();
        }
    };
    thread::Builder::new().spawn(read).map(drop)
}

/// Writes on a thread, since a pipe that nobody reads would block past any timeout.
fn spawn_writer(mut pipe: PipeWriter) -> io::Result<Sender<InputChunk>> {
    let (sender, chunks) = mpsc::channel::<InputChunk>();
    let write = move || chunks.iter().try_for_each(|mut chunk| io::copy(&mut chunk, &mut pipe).map(drop));
    thread::Builder::new().spawn(write).map(|_| sender)
}
