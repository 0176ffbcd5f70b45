//! Orders to a host's agent and the waits for its replies. A line outlasts its links: a lost agent is started again.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::launch::Door;
use corewise_model::answer::{Problem, ProblemCode};
use corewise_model::deployment::Deployment;
use serde::de::DeserializeOwned;

use crate::folder::positions::RunPositions;
use crate::link::{Break, Ending, Link, Outgoing};
use crate::protocol::Order;
use crate::wire::SILENCE;

/// How often a wait looks for an interruption, and at the agents that it is not waiting for.
const GLANCE: Duration = Duration::from_millis(100);
/// From when an agent was found silent to when it has surely cleaned up.
const CLEANING: Duration = Duration::from_secs(4);

/// How an agent is started.
pub enum Way {
    /// As a child, from this program and under this name, which tells the two on one host apart.
    Child(PathBuf, &'static str),
    Through(Door),
}

/// An agent, started when it is needed, and what it has been told.
pub struct Line {
    pub name: String,
    /// It goes before its door does.
    link: RefCell<Option<Link>>,
    way: Way,
    positions: RunPositions,
    pub deployment: RefCell<Option<Deployment>>,
    files: RefCell<BTreeSet<PathBuf>>,
    /// From when another agent may take over from one that did not clean up.
    pub left_dirty: Cell<Option<Instant>>,
}

/// Why a trial cannot go on.
pub enum Trouble {
    Lost { message: String, is_remote: bool },
    Problem(Problem),
}

impl From<Problem> for Trouble {
    fn from(problem: Problem) -> Self {
        Self::Problem(problem)
    }
}

impl From<Trouble> for Problem {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Lost { message, is_remote: true } => ProblemCode::HostFailed.because(message),
            Trouble::Lost { message, .. } => ProblemCode::Internal.because(message),
            Trouble::Problem(problem) => problem,
        }
    }
}

impl Line {
    pub fn new(name: String, way: Way, positions: RunPositions) -> Self {
        let (link, deployment, files, left_dirty) = Default::default();
        Self { name, link, way, positions, deployment, files, left_dirty }
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.way, Way::Through(_))
    }

    pub fn is_slurm_task(&self) -> bool {
        matches!(&self.way, Way::Through(door) if door.is_slurm_task())
    }

    pub fn named(&self, message: impl std::fmt::Display) -> String {
        if self.is_remote() { format!("{}: {message}", self.name) } else { message.to_string() }
    }

    pub fn order(&self, order: Order) -> Result<(), Problem> {
        self.send(Outgoing::Order(order))
    }

    /// Ends its part in a trial, if it has one.
    pub fn stop(&self, had_failures: bool) {
        self.link.borrow_mut().iter_mut().for_each(|link| link.send(Outgoing::Order(Order::Stop { had_failures })));
    }

    /// Gives an agent elsewhere a copy of a file, unless it has one.
    pub fn provide(&self, path: &Path) -> Result<(), Problem> {
        if !self.is_remote() || !self.files.borrow_mut().insert(path.to_owned()) {
            return Ok(());
        }
        let file = File::open(path).map_err(|error| ProblemCode::Internal.because(error))?;
        self.send(Outgoing::File(path.to_owned(), file))
    }

    fn send(&self, outgoing: Outgoing) -> Result<(), Problem> {
        match &mut *self.link.borrow_mut() {
            Some(link) => link.send(outgoing),
            vacant => vacant.insert(self.launch()?).send(outgoing),
        }
        Ok(())
    }

    fn launch(&self) -> Result<Link, Problem> {
        let command = match &self.way {
            Way::Through(door) => door.agent(),
            Way::Child(program, name) => {
                let mut command = Command::new(program);
                command.arg0(name).arg("agent");
                command
            }
        };
        let failed = |error| self.lost(format!("cannot start the agent: {error}")).into();
        Link::launch(command, self.is_remote(), self.positions.clone()).map_err(failed)
    }

    fn lost(&self, how: String) -> Trouble {
        Trouble::Lost { message: self.named(how), is_remote: self.is_remote() }
    }

    /// The reply to its last order, if that comes in time.
    pub fn poll<T: DeserializeOwned>(&self, patience: Duration) -> Result<Option<T>, Trouble> {
        let reply = self.link.borrow_mut().as_mut().map_or(Ok(None), |link| link.reply(patience));
        match reply {
            Ok(None) => Ok(None),
            Ok(Some(Ok(value))) => Ok(Some(typed(value)?)),
            Ok(Some(Err(Problem { code, message }))) => Err(code.because(self.named(message)).into()),
            Err(how) => {
                let Ending { status, cleaned } =
                    self.close().unwrap_or(Ending { status: String::new(), cleaned: None });
                if how == Break::Silent {
                    self.left_dirty.set(Some(Instant::now() + CLEANING));
                }
                Err(match (how, cleaned) {
                    (_, Some(Err(Problem { code, message }))) => code.because(self.named(message)).into(),
                    (Break::Silent, _) => self.lost(format!("the agent was silent for {} s", SILENCE.as_secs())),
                    (_, Some(Ok(()))) => {
                        self.lost("the agent gave up, on a signal or because it heard nothing".to_owned())
                    }
                    (Break::Ended, _) => self.lost(format!("the agent ended ({status})")),
                })
            }
        }
    }

    pub fn wait<T: DeserializeOwned>(&self, interrupted: &AtomicBool) -> Result<T, Trouble> {
        self.wait_while(interrupted, || Ok(()))
    }

    /// `look` is called now and then, and ends the wait with its error.
    pub fn wait_while<T: DeserializeOwned, E: From<Trouble>>(
        &self,
        interrupted: &AtomicBool,
        mut look: impl FnMut() -> Result<(), E>,
    ) -> Result<T, E> {
        loop {
            if interrupted.load(Ordering::Relaxed) {
                return Err(Trouble::from(ProblemCode::Interrupted.because("interrupted")).into());
            }
            match self.poll(GLANCE)? {
                Some(reply) => return Ok(reply),
                None => look()?,
            }
        }
    }

    /// Reads something of its link, if it has one.
    pub fn read<T: Default>(&self, read: impl FnOnce(&Link) -> T) -> T {
        self.link.borrow().as_ref().map(read).unwrap_or_default()
    }

    pub fn hang_up(&self) {
        self.link.borrow_mut().iter_mut().for_each(Link::hang_up);
    }

    /// Waits until its agent, if it has one, has ended.
    pub fn close(&self) -> Option<Ending> {
        let ending = self.link.take()?.close();
        drop((self.deployment.take(), self.files.take()));
        self.left_dirty.set(ending.cleaned.is_none().then(Instant::now));
        Some(ending)
    }
}

/// The replies of all `lines` to their last orders. One that is lost is noticed while another is awaited.
pub fn gather<T: DeserializeOwned, E: From<Trouble>>(
    lines: &[&Line],
    interrupted: &AtomicBool,
    mut look: impl FnMut() -> Result<(), E>,
) -> Result<Vec<T>, E> {
    let mut replies: Vec<Option<T>> = lines.iter().map(|_| None).collect();
    while let Some(first) = replies.iter().position(Option::is_none) {
        let reply = lines[first].wait_while(interrupted, || {
            for (line, reply) in lines.iter().zip(&mut replies).skip(first + 1).filter(|(_, reply)| reply.is_none()) {
                *reply = line.poll(Duration::ZERO)?;
            }
            look()
        })?;
        replies[first] = Some(reply);
    }
    Ok(replies.into_iter().flatten().collect())
}

/// Gives each line its order, and gathers the replies.
pub fn order_all<'a, T: DeserializeOwned>(
    orders: impl IntoIterator<Item = (&'a Line, Order)>,
    interrupted: &AtomicBool,
) -> Result<Vec<T>, Trouble> {
    let sent = orders.into_iter().map(|(line, order)| line.order(order).map(|()| line));
    gather(&sent.collect::<Result<Vec<_>, _>>()?, interrupted, || Ok(()))
}

pub fn typed<T: DeserializeOwned>(value: serde_json::Value) -> Result<T, Problem> {
    serde_json::from_value(value).map_err(|error| ProblemCode::Internal.because(format!("an agent's reply: {error}")))
}
