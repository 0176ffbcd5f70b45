//! One process of a profile with its templates filled in and its programs found.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use corewise_model::cpus::CpuList;
use corewise_model::refuse;
use corewise_model::text::BadInput;

use crate::part::PartRole;
use crate::profile::{ProcessSpec, ReadinessSpec};
use crate::ready::{Endpoint, ReadinessCheck, ReadyStatus};
use crate::setting::TemplateText;
use crate::statements::Database;
use crate::template::{self, Variables};

/// The kernel's limit on a Unix socket's path. Servers silently truncate longer ones.
const MAX_SOCKET_PATH_BYTES: usize = 107;
/// Long enough for a JVM, or for a container whose image is already pulled.
const DEFAULT_READY_SECONDS: u32 = 60;

pub struct Launch {
    pub tier: String,
    pub place: ProcessPlacement,
    /// Its config file, relative to the stack's scratch folder.
    pub config: Option<String>,
    pub once: bool,
    pub run: Invocation,
    pub version: Option<Invocation>,
    pub stop: Option<Invocation>,
    /// The command that connects to it if it is a database, or no words.
    pub sql_client: Vec<String>,
    pub ready: ReadinessCheck,
    pub children: Option<usize>,
    pub backlog: Option<u64>,
}

/// Where and when a process runs.
pub struct ProcessPlacement {
    pub role: PartRole,
    /// The process's index in the profile, and its copy number. Processes with equal values start together.
    pub start_order: (usize, usize),
    pub cpus: CpuList,
    /// Two or more CPU sets that divide `cpus` among its workers. Empty if they are not pinned.
    pub slots: Vec<CpuList>,
    pub nodes: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Invocation {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub env: BTreeMap<String, String>,
}

impl Invocation {
    pub fn name(&self) -> String {
        self.program.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

impl Launch {
    /// `address` is where clients connect to its part of the stack, and `ip` is the address of its tier's own ports.
    pub fn new(
        process: &ProcessSpec,
        variables: &Variables,
        place: ProcessPlacement,
        address: SocketAddr,
        ip: IpAddr,
    ) -> Result<Self, BadInput> {
        let finder = template::finder(variables);
        let word = |text: &TemplateText| template::word(&text.0, variables);
        // A word that is entirely a conditional is dropped when it renders empty.
        let is_given = |text: &&TemplateText| !text.0.starts_with("{%") || word(text).as_deref() != Ok("");
        let words = |texts: &[TemplateText]| texts.iter().filter(is_given).map(word).collect::<Result<Vec<_>, _>>();
        if let Some(name) = process.env.keys().find(|name| name.is_empty() || name.contains('=')) {
            return refuse!("'{name}' cannot be the name of an environment variable");
        }
        let env = process.env.iter().map(|(name, value)| Ok((name.clone(), word(value)?)));
        let env = env.collect::<Result<_, _>>()?;
        let program =
            finder.program(&template::word(&process.program, variables)?, process.package.as_deref(), &env)?;
        let run = Invocation { program, arguments: words(&process.arguments)?, env };
        let version = Invocation { arguments: words(&process.version_arguments)?, ..run.clone() };
        let mut stop = None;
        if let Some((program, arguments)) = words(&process.stop_command)?.split_first() {
            let program = finder.program(program, None, &run.env)?;
            stop = Some(Invocation { program, arguments: arguments.to_vec(), ..run.clone() });
        }
        let sql_client = words(&process.sql_client)?;
        if !sql_client.is_empty() && Database::by_client(&sql_client).is_none() {
            return refuse!("the sql_client of the {} tier must run psql, mariadb or mysql", process.tier);
        }
        let children = process.children.as_ref().filter(is_given);
        Ok(Self {
            place,
            config: None,
            once: process.once,
            tier: process.tier.clone(),
            version: Some(version).filter(|version| !version.arguments.is_empty()),
            stop,
            sql_client,
            run,
            ready: check(&process.ready, variables, address, ip)?,
            children: children.map(|text| number("children", &text.0, variables)).transpose()?,
            backlog: process.backlog.as_ref().map(|text| number("backlog", &text.0, variables)).transpose()?,
        })
    }

    /// The start of a sentence about this process's tier, such as "The web tier's".
    pub fn subject(&self) -> String {
        match self.place.role {
            PartRole::Replica(index) => format!("In replica {index}, the {} tier's", self.tier),
            PartRole::Whole | PartRole::Shared => format!("The {} tier's", self.tier),
        }
    }
}

fn number<T: FromStr>(key: &str, source: &str, variables: &Variables) -> Result<T, BadInput> {
    let text = template::word(source, variables)?;
    text.parse().map_err(|_| BadInput(format!("'{text}' is not a valid number for a process's {key}")))
}

fn check(
    ready: &ReadinessSpec,
    variables: &Variables,
    address: SocketAddr,
    ip: IpAddr,
) -> Result<ReadinessCheck, BadInput> {
    let socket = ready.socket.as_ref().map(|socket| template::word(socket, variables)).transpose()?;
    let endpoint = match socket.filter(|path| !path.is_empty()) {
        Some(path) if path.len() <= MAX_SOCKET_PATH_BYTES => Endpoint::Socket(path.into()),
        Some(path) => {
            return refuse!("{path} is too long for a Unix socket; set TMPDIR, or --export, to a shorter path");
        }
        None => match ready.port.as_ref().map(|port| number("ready.port", &port.0, variables)).transpose()? {
            Some(port) if port != address.port() => Endpoint::Address(SocketAddr::new(ip, port)),
            _ => Endpoint::Address(address),
        },
    };
    let path = ready.path.as_ref().map(|path| template::word(path, variables)).transpose()?;
    if let Some(path) =
        path.as_ref().filter(|path| !path.starts_with('/') || !path.bytes().all(|b| b.is_ascii_graphic()))
    {
        return refuse!("the readiness path {path:?} must start with / and hold no spaces, as in /health");
    }
    let timeout = Duration::from_secs(ready.seconds.unwrap_or(DEFAULT_READY_SECONDS).into());
    let status = if ready.any_status { ReadyStatus::Any } else { ReadyStatus::Success };
    Ok(ReadinessCheck { endpoint, path, host: None, status, timeout })
}
