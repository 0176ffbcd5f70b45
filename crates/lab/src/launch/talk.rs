//! A conversation in lines with a program that may fail, hang or be interrupted, and that never outlives corewise.

use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use corewise_sys::affinity;
use corewise_sys::keeper::Kept;

/// For an answer. It may take a login, or the pulling of an image.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// For the program to end by itself once its input is closed.
const FAREWELL: Duration = Duration::from_secs(5);
const GLANCE: Duration = Duration::from_millis(20);
const LONGEST_LINE: u64 = 8192;
/// An error quotes so many of the program's last lines.
const QUOTED: usize = 3;

type Speech = Box<dyn Read + Send>;

enum Line {
    Output(String),
    Error(String),
}

/// Errors are causes, in words for the user.
#[derive(Debug)]
pub struct Talk {
    name: String,
    process: Kept,
    input: Option<Sender<Speech>>,
    /// Behind a lock only so that threads can share its owner.
    lines: Mutex<Receiver<Line>>,
    errors: Vec<String>,
    passed_on: &'static [&'static str],
    has_answered: bool,
}

impl Talk {
    pub fn start(mut command: Command) -> Result<Self, String> {
        let name = command.get_program().to_string_lossy().into_owned();
        let start = || -> io::Result<Self> {
            let (input, output, errors) = (io::pipe()?, io::pipe()?, io::pipe()?);
            command.stdin(input.0).stdout(output.1).stderr(errors.1);
            let process = Kept::spawn(command, &affinity::allowed()?)?;
            let (sender, lines) = mpsc::sync_channel(1024);
            listen(output.0, Line::Output, sender.clone())?;
            listen(errors.0, Line::Error, sender)?;
            let (name, input, lines) = (name.clone(), Some(speak(input.1)?), Mutex::new(lines));
            Ok(Self { name, process, input, lines, errors: Vec::new(), passed_on: &[], has_answered: false })
        };
        start().map_err(|error| format!("cannot run {name}: {error}"))
    }

    /// Lets the program's notices with any of these words through to the user, who would else wait without a reason.
    pub fn passes_on(&mut self, words: &'static [&'static str]) {
        self.passed_on = words;
    }

    /// Returns at once. A program that does not take it all shows that by its answer.
    pub fn say(&self, speech: impl Read + Send + 'static) {
        if let Some(input) = &self.input {
            drop(input.send(Box::new(speech)));
        }
    }

    /// The next line of its output.
    pub fn hear(&mut self, patience: Duration, cancelled: &AtomicBool) -> Result<String, String> {
        let line = self.next(patience, cancelled)?.ok_or_else(|| self.ending())?;
        self.has_answered = true;
        Ok(line)
    }

    /// All its output, if it ends well.
    pub fn hear_all(mut self, patience: Duration, cancelled: &AtomicBool) -> Result<Vec<String>, String> {
        self.input = None;
        let lines = std::iter::from_fn(|| self.next(patience, cancelled).transpose()).collect::<Result<_, _>>()?;
        if self.status().is_some_and(|status| status.success()) { Ok(lines) } else { Err(self.ending()) }
    }

    fn next(&mut self, patience: Duration, cancelled: &AtomicBool) -> Result<Option<String>, String> {
        let began = Instant::now();
        while began.elapsed() < patience && !cancelled.load(Ordering::Relaxed) {
            match self.lines.get_mut().unwrap_or_else(PoisonError::into_inner).recv_timeout(GLANCE) {
                Ok(Line::Output(line)) => return Ok(Some(line)),
                Ok(Line::Error(line)) => self.note(line.trim()),
                Err(RecvTimeoutError::Disconnected) => return Ok(None),
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
        self.has_answered = false;
        let silence = format!("{} gave no answer in {} s", self.name, began.elapsed().as_secs());
        Err(if self.errors.is_empty() { silence } else { format!("{silence}, after: {}", self.errors.join(" ")) })
    }

    fn note(&mut self, error: &str) {
        if self.passed_on.iter().any(|words| error.contains(words)) {
            drop(writeln!(io::stderr(), "{error}"));
        } else if !error.is_empty() {
            self.errors.push(error.to_owned());
            self.errors.drain(..self.errors.len().saturating_sub(QUOTED));
        }
    }

    fn status(&mut self) -> Option<ExitStatus> {
        let began = Instant::now();
        while self.process.status().is_none() && began.elapsed() < FAREWELL {
            thread::sleep(GLANCE / 10);
        }
        self.process.status()
    }

    /// Why its output ended too soon.
    fn ending(&mut self) -> String {
        match self.status() {
            _ if !self.errors.is_empty() => self.errors.join(" "),
            Some(status) if !status.success() => format!("{} failed ({status})", self.name),
            _ => format!("{} ended without a word", self.name),
        }
    }
}

impl Drop for Talk {
    fn drop(&mut self) {
        self.input = None;
        // One that is listening ends by itself, which leaves a job completed rather than cancelled.
        if self.has_answered {
            self.status();
        }
    }
}

fn listen(pipe: PipeReader, kind: fn(String) -> Line, lines: SyncSender<Line>) -> io::Result<()> {
    let mut pipe = BufReader::new(pipe);
    let listen = move || {
        let mut line = Vec::new();
        while pipe.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|count| count > 0) {
            let text = String::from_utf8_lossy(&line).trim_end_matches('\n').to_owned();
            if lines.send(kind(text)).is_err() {
                return;
            }
            line.clear();
        }
    };
    thread::Builder::new().spawn(listen).map(drop)
}

/// A thread writes, since a pipe that nobody reads would block beyond any patience.
fn speak(mut pipe: PipeWriter) -> io::Result<Sender<Speech>> {
    let (sender, speeches) = mpsc::channel::<Speech>();
    let speak = move || speeches.iter().try_for_each(|mut speech| io::copy(&mut speech, &mut pipe).map(drop));
    thread::Builder::new().spawn(speak).map(|_| sender)
}
