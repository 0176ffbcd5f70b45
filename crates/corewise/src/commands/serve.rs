//! `corewise serve`: its flags, and how they become one configuration for each replica.

use std::fmt::Display;
use std::io::IsTerminal;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use clap::{ArgAction, Args, ValueEnum};
use corewise_model::cpus::CpuList;
use corewise_model::refuse;
use corewise_model::results::{CommandError, ErrorCode};
use corewise_model::text::BadInput;
use corewise_model::units::{Span, scaled_number};
use corewise_serve::{
    ConcurrencyModel, Config, DispatchPolicy, FastCgiAddress, PhpHandler, ReopenSignal, Replicas, ServeError, Server,
    StageSizes, StopSignal,
};
use signal_hook::consts::{SIGHUP, SIGUSR1};

use crate::output::note;
use crate::signals;

const CONCURRENCY: &str = "Concurrency";
const REPLICAS: &str = "Replicas (give --listen, --cpus and --fastcgi once, or once for each)";

/// Run the built-in server
#[derive(Args)]
#[command(after_help = "\
Examples:
  corewise serve site --listen 8080
  corewise serve site --fastcgi /run/php/php-fpm.sock --fallback /index.php
  corewise serve site --replicas 2 --cpus 0-7 --dispatch fewest-pending")]
pub struct Arguments {
    /// The folder to serve
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The address and port, or only a port on loopback
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080", value_parser = address)]
    listen: Vec<SocketAddr>,
    /// What handles paths that end in .php [default: php with --fastcgi; otherwise they are refused]
    #[arg(long)]
    app: Option<AppName>,
    /// Where PHP-FPM listens: HOST:PORT, or the path of a socket
    #[arg(long, value_name = "ADDRESS")]
    fastcgi: Vec<FastCgiAddress>,
    /// The path that is served when no file matches, such as /index.php
    #[arg(long, value_name = "PATH")]
    fallback: Option<String>,
    /// Keep files open, with their metadata, until inotify reports a change
    #[arg(long, value_name = "on|off", default_value = "on", action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    cache: bool,
    /// Send files over 16 KiB without copying them
    #[arg(long, value_name = "on|off", default_value = "on", action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    sendfile: bool,
    /// Append a line in Combined format for each request; SIGHUP or SIGUSR1 reopens the file
    #[arg(long, value_name = "FILE", default_value = "off")]
    access_log: PathBuf,
    /// Report the server's counts as JSON at this path
    #[arg(long, value_name = "PATH")]
    status: Option<String>,
    /// How long a request's headers or a shutdown may take, and how long a body, a response or PHP may stall
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = time)]
    timeout: Duration,
    /// How long a connection is kept between requests
    #[arg(long, value_name = "TIME", default_value = "75s", value_parser = time)]
    idle_timeout: Duration,
    /// The age at which a connection is closed, after a response with Connection: close
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = time)]
    keepalive_time: Duration,
    /// The longest request body
    #[arg(long, value_name = "BYTES", default_value = "100M", value_parser = bytes)]
    max_body: u64,

    /// The concurrency model
    #[arg(long, default_value = "event", help_heading = CONCURRENCY)]
    model: ModelName,
    /// Worker threads in each replica [default: one for each of --cpus, or 1]
    #[arg(long, value_name = "N", value_parser = count, help_heading = CONCURRENCY)]
    workers: Option<NonZeroUsize>,
    /// Pin each worker to the next of these CPUs; one list is shared out among replicas
    #[arg(long, value_name = "LIST", help_heading = CONCURRENCY)]
    cpus: Vec<CpuList>,
    /// For event: give each loop a listener of its own
    #[arg(long, value_name = "on|off", default_value = "on", action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true, help_heading = CONCURRENCY)]
    reuseport: bool,
    /// For thread: the size of the pool, and so the most connections that are served at once
    #[arg(long, value_name = "N", default_value = "256", value_parser = count, help_heading = CONCURRENCY)]
    threads: NonZeroUsize,
    /// For staged: threads that accept
    #[arg(long, value_name = "N", default_value = "1", value_parser = count, help_heading = CONCURRENCY)]
    accept_threads: NonZeroUsize,
    /// For staged: threads that read and handle requests [default: one a worker]
    #[arg(long, value_name = "N", value_parser = count, help_heading = CONCURRENCY)]
    read_threads: Option<NonZeroUsize>,
    /// For staged: threads that send responses [default: one a worker]
    #[arg(long, value_name = "N", value_parser = count, help_heading = CONCURRENCY)]
    write_threads: Option<NonZeroUsize>,
    /// For staged: how many connections may wait for one thread
    #[arg(long, value_name = "N", default_value = "1024", value_parser = count, help_heading = CONCURRENCY)]
    queue: NonZeroUsize,

    /// Run this many independent processes, and replace any that dies
    #[arg(long, value_name = "N", value_parser = count, help_heading = REPLICAS)]
    replicas: Option<NonZeroUsize>,
    /// How connections are balanced over the replicas [default: address if --listen is repeated, otherwise hash]
    #[arg(long, requires = "replicas", value_parser = dispatch(), help_heading = REPLICAS)]
    dispatch: Option<DispatchPolicy>,
    /// The supervisor starts each replica with its own arguments and this one.
    #[arg(long, hide = true)]
    as_replica: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
enum ModelName {
    Event,
    Thread,
    Staged,
}

#[derive(Clone, Copy, ValueEnum)]
enum AppName {
    Render,
    Php,
}

pub fn run(arguments: Arguments) -> Result<(), CommandError> {
    let refused = |error: ServeError| ErrorCode::BadInput.with_message(error);
    let failed = |error: ServeError| ErrorCode::Internal.with_message(error);
    let (mut configs, stop) = (arguments.configs()?, StopSignal::default());
    signals::watch_except_hangup(&stop.flag())?;
    reopen_on_signals(&mut configs).map_err(|error| failed(error.into()))?;
    match (arguments.as_replica, arguments.replicas) {
        (Some(index), _) => Replicas::join(configs, arguments.dispatch(), index, &stop).map_err(failed),
        (None, Some(_)) => {
            let program = std::env::current_exe().map_err(|error| failed(error.into()))?;
            let replicas = Replicas::bind(configs, arguments.dispatch()).map_err(refused)?;
            replicas.addresses().iter().for_each(announce);
            let command = |index| {
                let mut command = Command::new(&program);
                command.arg("serve").arg(format!("--as-replica={index}")).args(std::env::args_os().skip(2));
                command
            };
            let ended = |index, status| note(&format!("Replica {index} ended ({status}) and is being replaced"));
            replicas.run(&stop, command, ended).map_err(failed)
        }
        (None, None) => {
            let server = Server::bind(configs.remove(0)).map_err(refused)?;
            announce(&server.address());
            server.run(&stop).map_err(failed)
        }
    }
}

/// These are the signals that logrotate sends. A server on a terminal that has no log still ends with that terminal.
fn reopen_on_signals(configs: &mut [Config]) -> std::io::Result<()> {
    let reopen = ReopenSignal::default();
    configs.iter_mut().for_each(|config| config.reopen_log = reopen.clone());
    if configs.iter().any(|config| config.access_log.is_some()) || !std::io::stderr().is_terminal() {
        signal_hook::flag::register(SIGHUP, reopen.flag())?;
    }
    signal_hook::flag::register(SIGUSR1, reopen.flag()).map(drop)
}

fn announce(address: &SocketAddr) {
    note(&format!("Serving on http://{address}/"));
}

impl Arguments {
    fn dispatch(&self) -> DispatchPolicy {
        self.dispatch.unwrap_or(if self.listen.len() > 1 { DispatchPolicy::Address } else { DispatchPolicy::Hash })
    }

    fn configs(&self) -> Result<Vec<Config>, BadInput> {
        let replicas = self.replicas.map_or(1, usize::from);
        for (flag, times) in [("listen", self.listen.len()), ("cpus", self.cpus.len()), ("fastcgi", self.fastcgi.len())]
        {
            if times > 1 && times != replicas {
                return refuse!("--{flag} is given {times} times, which takes --replicas {times}");
            }
        }
        match self.dispatch() {
            DispatchPolicy::Cpu if self.cpus.is_empty() => {
                refuse!("--dispatch cpu needs --cpus, to know each replica's")
            }
            rule if rule != DispatchPolicy::Address && self.listen.len() > 1 => {
                refuse!("only --dispatch address takes more than one --listen")
            }
            _ => (0..replicas).map(|index| self.config(index, replicas)).collect(),
        }
    }

    fn config(&self, index: usize, replicas: usize) -> Result<Config, BadInput> {
        let cpus = self.cpus_of(index, replicas);
        let workers = self.workers.or(NonZeroUsize::new(cpus.len())).unwrap_or(NonZeroUsize::MIN);
        let model = match self.model {
            ModelName::Event => ConcurrencyModel::Event { shared_listener: !self.reuseport },
            ModelName::Thread => ConcurrencyModel::Thread { threads: self.threads },
            ModelName::Staged => {
                let [read, write] = [self.read_threads, self.write_threads].map(|threads| threads.unwrap_or(workers));
                ConcurrencyModel::Staged(StageSizes { accept: self.accept_threads, read, write, queue: self.queue })
            }
        };
        let app = match (self.app, self.fastcgi.get(index).or(self.fastcgi.first())) {
            (None, None) => PhpHandler::None,
            (Some(AppName::Render), None) => PhpHandler::Render,
            (None | Some(AppName::Php), Some(backend)) => PhpHandler::Php(backend.clone()),
            (Some(AppName::Php), None) => return refuse!("--app php needs --fastcgi, the address of PHP-FPM"),
            (Some(AppName::Render), Some(_)) => return refuse!("--fastcgi is for --app php, not render"),
        };
        Ok(Config {
            root: self.dir.clone(),
            listen: self.address_of(index)?,
            model,
            workers,
            cpus,
            app,
            fallback: self.fallback.clone(),
            cache: self.cache,
            sendfile: self.sendfile,
            access_log: Some(self.access_log.clone()).filter(|file| file.as_os_str() != "off"),
            reopen_log: ReopenSignal::default(),
            status_path: self.status.clone(),
            timeout: self.timeout,
            idle_timeout: self.idle_timeout,
            keepalive_time: self.keepalive_time,
            max_body_bytes: self.max_body,
        })
    }

    /// A single list is cut into runs of neighbouring CPUs, which are the likeliest to share a cache.
    fn cpus_of(&self, index: usize, replicas: usize) -> Vec<usize> {
        match &self.cpus[..] {
            [all] => {
                let [start, end] = [index, index + 1].map(|place| place * all.len() / replicas);
                all.iter().copied().skip(start).take((end - start).max(1)).collect()
            }
            each => each.get(index).map_or_else(Vec::new, |list| list.to_vec()),
        }
    }

    /// Replicas that need an address each and were given one take the ports that follow it.
    fn address_of(&self, index: usize) -> Result<SocketAddr, BadInput> {
        match self.listen[..] {
            [first] if self.dispatch() != DispatchPolicy::Address || first.port() == 0 => Ok(first),
            [first] => match u16::try_from(usize::from(first.port()) + index) {
                Ok(port) => Ok(SocketAddr::new(first.ip(), port)),
                Err(_) => refuse!("there are too few ports after {first} for each replica to have one"),
            },
            _ => Ok(self.listen[index]),
        }
    }
}

fn dispatch() -> impl TypedValueParser<Value = DispatchPolicy> {
    use DispatchPolicy::*;
    const RULES: [(&str, DispatchPolicy); 5] = [
        ("hash", Hash),
        ("cpu", Cpu),
        ("address", Address),
        ("round-robin", RoundRobin),
        ("fewest-pending", FewestPending),
    ];
    PossibleValuesParser::new(RULES.map(|(name, _)| name))
        .map(|typed| RULES.iter().find(|(name, _)| *name == typed).map_or(Hash, |(_, rule)| *rule))
}

fn address(text: &str) -> Result<SocketAddr, BadInput> {
    let port = text.trim_start_matches(':').parse().map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    let resolved = || text.to_socket_addrs().ok()?.next();
    port.ok().or_else(resolved).ok_or_else(|| expected("an address and port, such as 127.0.0.1:8080 or [::]:80"))
}

fn count(text: &str) -> Result<NonZeroUsize, BadInput> {
    let count = text.parse::<NonZeroUsize>().ok().filter(|count| count.get() <= 65_536);
    count.ok_or_else(|| expected("a whole number from 1 to 65536"))
}

fn time(text: &str) -> Result<Duration, BadInput> {
    Some(text.parse::<Span>()?.0).filter(|time| !time.is_zero()).ok_or_else(|| expected("a time above zero"))
}

fn bytes(text: &str) -> Result<u64, BadInput> {
    Ok(scaled_number(text)? as u64)
}

fn expected(what: impl Display) -> BadInput {
    BadInput(format!("write {what}"))
}
