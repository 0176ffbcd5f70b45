//! Runs SQL through a database's own command-line client.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use corewise_model::cpus::CpuList;
use corewise_sys::supervisor::SupervisedProcess;
use tempfile::NamedTempFile;

use super::Database;
use crate::output::OutputTail;
use crate::program::POLL_INTERVAL;

const TIMEOUT: Duration = Duration::from_secs(10);
/// The row that is selected after each request, to mark the end of its result.
const END_MARK: &str = "end of result";

/// A process's `sql_client`.
#[derive(Clone)]
pub struct ClientCommand {
    pub database: &'static Database,
    /// What to do if it cannot read the statistics.
    pub requirements: &'static str,
    program: String,
    arguments: Vec<String>,
    env: BTreeMap<String, String>,
    cpus: CpuList,
}

impl ClientCommand {
    /// None if `words` run no known client.
    pub fn new(words: &[String], env: &BTreeMap<String, String>, cpus: &CpuList) -> Option<Self> {
        let (database, (program, arguments)) = (Database::by_client(words)?, words.split_first()?);
        Some(Self {
            database,
            requirements: database.requirements,
            program: program.clone(),
            arguments: arguments.to_vec(),
            env: env.clone(),
            cpus: cpus.clone(),
        })
    }

    /// The client in the server's own container.
    pub fn in_container(database: &'static Database, engine: String, container: &str, cpus: &CpuList) -> Self {
        let arguments = ["exec", "--interactive", container, "sh", "-c", database.container_client, "sh"];
        let arguments = arguments.map(str::to_owned).into();
        let requirements = database.container_requirements;
        Self { database, requirements, program: engine, arguments, env: BTreeMap::new(), cpus: cpus.clone() }
    }

    pub fn connect(&self) -> Result<Session, String> {
        let start = || -> io::Result<Session> {
            let ((reader, input), (errors, writer)) = (io::pipe()?, OutputTail::capture(&self.cpus)?);
            let file = NamedTempFile::new()?;
            let output = file.reopen()?;
            let mut command = Command::new(&self.program);
            command.args(&self.arguments).args(self.database.client_arguments).envs(&self.env);
            command.stdin(reader).stdout(file.into_file()).stderr(writer);
            let process = SupervisedProcess::spawn(command, &self.cpus)?;
            Ok(Session { input, process, output, errors, unread: Vec::new() })
        };
        start().map_err(|error| format!("cannot run {}: {error}", self.program))
    }
}

/// A running client. Dropping it ends the client.
pub struct Session {
    input: PipeWriter,
    process: SupervisedProcess,
    /// A file without a name, so that the client never waits for corewise to read.
    output: File,
    errors: OutputTail,
    unread: Vec<u8>,
}

impl Session {
    pub fn ask(&mut self, sql: &str) -> Result<Vec<Vec<String>>, String> {
        self.send(sql);
        self.receive()
    }

    pub fn send(&mut self, sql: &str) {
        // This fails only if the client has exited, which `receive` reports.
        let _ = self.input.write_all(format!("{sql}\nSELECT '{END_MARK}';\n").as_bytes());
    }

    /// Waits for the rows of the oldest request that has not been received.
    pub fn receive(&mut self) -> Result<Vec<Vec<String>>, String> {
        let (began, mark) = (Instant::now(), format!("{END_MARK}\n"));
        loop {
            let has_exited = self.process.status().is_some();
            self.output.read_to_end(&mut self.unread).map_err(|error| error.to_string())?;
            if let Some((result, rest)) = String::from_utf8_lossy(&self.unread).split_once(&mark) {
                let rows = result.lines().map(|line| line.split('\t').map(str::to_owned).collect()).collect();
                self.unread = rest.into();
                return Ok(rows);
            }
            if has_exited {
                let errors = self.errors.text();
                let error =
                    errors.lines().rfind(|line| line.to_lowercase().contains("error")).or(errors.lines().next());
                return Err(format!("its client exited{}", error.map(|it| format!(" ({it})")).unwrap_or_default()));
            }
            if began.elapsed() > TIMEOUT {
                return Err(format!("its client gave no result within {} s", TIMEOUT.as_secs()));
            }
            thread::sleep(POLL_INTERVAL);
        }
    }
}
