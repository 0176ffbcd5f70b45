//! A study: all that the user can say, by flags or in a file. A key in the file is its flag's long name with `_`.

mod address;
pub mod check;
mod connections;
pub mod file;
mod hosts;
pub mod inputs;
mod on;
pub mod placement;
pub mod recording;
pub mod shown;
mod stored;
pub mod target;
pub mod values;
pub mod workload;
pub mod workload_keys;

use std::net::IpAddr;
use std::ops::Not;
use std::path::PathBuf;

use clap::Args;
use corewise_lab::launch::Launcher;
use corewise_load::Dispatch;
use corewise_model::cpus::CpuList;
use corewise_model::deployment::Quota;
use corewise_model::scale::Step;
use corewise_model::slo::Goal;
use corewise_model::text::BadInput;
use corewise_model::units::{Count, Rate, Span};
use corewise_stack::Preset;
use corewise_workload::request::{Header, Method, Path};
use corewise_workload::schedule::Arrivals;
use serde::{Deserialize, Serialize};

use self::file::{bare_if_one, one_or_many, pairs};
use self::hosts::Connected;
use self::on::On;
pub use self::values::pair;

const TARGET: &str = "Target (the built-in server if none is given)";
pub const REQUESTS: &str = "Requests";
const CONNECTIONS: &str = "Connections";
pub const DEPLOYMENT: &str = "Deployment";
const HOSTS: &str = "Other hosts (SPEC is ssh://HOST, slurm:OPTIONS, k8s:NAMESPACE/POD or exec:PREFIX)";
pub const RUN: &str = "Run";

#[derive(Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Study {
    #[arg(skip)]
    pub format_version: Option<u32>,

    /// A server that is already running
    #[arg(help_heading = TARGET)]
    pub url: Option<String>,
    /// A stack to start: a name such as nginx, or a folder with a stack.toml
    #[arg(long, value_name = "NAME|DIR", help_heading = TARGET)]
    pub stack: Option<String>,
    /// A server to start, without a shell; it may use {{port}}, {{workers}}, {{cores}}, {{cpu_list}} and any --set key
    #[arg(long, help_heading = TARGET)]
    pub command: Option<String>,
    /// An environment variable for the command (repeatable); {{env.NAME}} is filled in but never stored
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair, help_heading = TARGET)]
    #[serde(with = "pairs", skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<(String, String)>,
    /// The command is ready when this path answers [default: any answer to /]
    #[arg(long, value_name = "PATH", help_heading = TARGET)]
    pub ready: Option<Path>,
    /// What stops the command, if a signal does not
    #[arg(long, value_name = "COMMAND", help_heading = TARGET)]
    pub stop_command: Option<String>,
    /// The server's process, to read its CPU use (with its children) where corewise did not start it
    #[arg(long, help_heading = TARGET)]
    pub pid: Option<u32>,
    /// The server's cgroup, for the same
    #[arg(long, value_name = "PATH", help_heading = TARGET)]
    pub cgroup: Option<PathBuf>,

    /// What to send: default, tcp, static, support, a file (TOML, a list of URLs, httperf's) or a recording
    #[arg(long, value_name = "NAME|FILE", help_heading = REQUESTS)]
    pub workload: Option<String>,
    /// The format of an access log, as nginx's log_format or Apache's LogFormat has it [default: detected]
    #[arg(long, value_name = "FORMAT", help_heading = REQUESTS)]
    pub log_format: Option<String>,
    /// Of a recording, only what came from this time on
    #[arg(long, value_name = "TIME", help_heading = REQUESTS)]
    pub since: Option<String>,
    /// Of a recording, only what came before this time
    #[arg(long, value_name = "TIME", help_heading = REQUESTS)]
    pub until: Option<String>,
    /// The recorded methods to send, or all [default: GET,HEAD,OPTIONS; all to a stand-in site]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = REQUESTS)]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub methods: Vec<String>,
    /// Ask for this path only
    #[arg(long, help_heading = REQUESTS)]
    pub path: Option<Path>,
    /// The method [default: GET, or POST with a body]
    #[arg(short = 'X', long, help_heading = REQUESTS)]
    pub method: Option<Method>,
    /// A header (repeatable); {{env.NAME}} is filled in but never stored
    #[arg(short = 'H', long, value_name = "NAME: VALUE", help_heading = REQUESTS)]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub header: Vec<Header>,
    /// The body, or @FILE to read it from a file
    #[arg(long, value_name = "TEXT|@FILE", help_heading = REQUESTS)]
    pub body: Option<String>,
    /// Statuses that are ok besides 2xx and 304
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = status, help_heading = REQUESTS)]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub expect_status: Vec<u16>,
    /// How long to wait for an answer [default: 5s, or more if the SLO allows more]
    #[arg(long, value_name = "TIME", help_heading = REQUESTS)]
    pub timeout: Option<Span>,
    /// The gaps between requests at a rate: poisson or uniform [default: poisson]
    #[arg(long, value_name = "KIND", help_heading = REQUESTS)]
    pub arrivals: Option<Arrivals>,

    /// Open a connection for each request
    #[arg(long, help_heading = CONNECTIONS)]
    #[serde(skip_serializing_if = "Not::not")]
    pub new_connection: bool,
    /// Speak HTTP/2: agreed by ALPN over TLS, and from the first byte otherwise
    #[arg(long, help_heading = CONNECTIONS)]
    #[serde(skip_serializing_if = "Not::not")]
    pub http2: bool,
    /// The most requests at once on an HTTP/2 connection [default: 1, or 100 for a visitor]
    #[arg(long, value_name = "N", help_heading = CONNECTIONS)]
    pub streams: Option<Count>,
    /// Connect here instead of to the URL's host, which stays the server name and Host; several are replicas
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', help_heading = CONNECTIONS)]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub connect_to: Vec<String>,
    /// Connect from these addresses, or from those of these NICs; each generator takes its own
    #[arg(long, value_name = "ADDRESS|NIC,...", value_delimiter = ',', help_heading = CONNECTIONS)]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub source: Vec<String>,
    /// How requests are spread over several addresses: round-robin, fixed or fewest-pending [default: round-robin, or fixed for one name]
    #[arg(long, value_name = "RULE", help_heading = CONNECTIONS)]
    pub dispatch: Option<Dispatch>,
    /// Trust the certificates in this PEM file, and not the system's
    #[arg(long, value_name = "FILE", help_heading = CONNECTIONS)]
    pub cacert: Option<PathBuf>,
    /// Do not verify the server's certificate
    #[arg(short = 'k', long, help_heading = CONNECTIONS)]
    #[serde(skip_serializing_if = "Not::not")]
    pub insecure: bool,
    /// Make a full TLS handshake on every connection
    #[arg(long, help_heading = CONNECTIONS)]
    #[serde(skip_serializing_if = "Not::not")]
    pub no_resumption: bool,

    /// A setting of the stack or command, or workload.*, placement.* or host.* (repeatable); `corewise init STACK` lists them
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair, help_heading = DEPLOYMENT)]
    #[serde(with = "pairs", skip_serializing_if = "Vec::is_empty")]
    pub set: Vec<(String, String)>,
    /// The settings to start from: tuned, or stock (the distribution's) [default: tuned]
    #[arg(long, help_heading = DEPLOYMENT)]
    pub preset: Option<Preset>,
    /// Physical cores for the server [default: half of them, or all if the load comes from elsewhere]; scale and explain take a list
    #[arg(long, value_name = "N", value_delimiter = ',', help_heading = DEPLOYMENT)]
    #[serde(with = "bare_if_one", skip_serializing_if = "Vec::is_empty")]
    pub cores: Vec<Count>,
    /// The CPU time that the server may take, such as 0.5; scale takes a list; needs --tune-host
    #[arg(long, value_name = "CPUS", value_delimiter = ',', help_heading = DEPLOYMENT)]
    #[serde(with = "bare_if_one", skip_serializing_if = "Vec::is_empty")]
    pub cpu_quota: Vec<Quota>,
    /// Change this host's settings for the run, and restore them afterwards
    #[arg(long, help_heading = DEPLOYMENT)]
    #[serde(skip_serializing_if = "Not::not")]
    pub tune_host: bool,
    /// Print the plan, and start and change nothing
    #[arg(long, help_heading = DEPLOYMENT)]
    #[serde(skip_serializing_if = "Not::not")]
    pub dry_run: bool,
    /// With --dry-run, plan for the machine whose /sys and /proc are copied under this folder
    #[arg(long, value_name = "DIR", help_heading = DEPLOYMENT)]
    pub sysroot: Option<PathBuf>,
    /// The server's CPUs, such as 0-3,8
    #[arg(long, value_name = "LIST", help_heading = DEPLOYMENT)]
    pub server_cpus: Option<CpuList>,
    /// The generator's CPUs [default: those that the server leaves]
    #[arg(long, value_name = "LIST", help_heading = DEPLOYMENT)]
    pub generator_cpus: Option<CpuList>,
    /// Each generator's event loops [default: one for each of its cores]
    #[arg(short, long, value_name = "N", help_heading = DEPLOYMENT)]
    pub threads: Option<Count>,

    /// Run the server there; repeat it to spread the stack over hosts, or name a tier to move only that
    #[arg(long, value_name = "[TIER=]SPEC", help_heading = HOSTS)]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub on: Vec<On>,
    /// Send the load from there, and not from this host (repeatable)
    #[arg(long, value_name = "SPEC", help_heading = HOSTS)]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub agent: Vec<Launcher>,

    /// An objective such as 'p99<20ms' or 'mean<5x,errors<1%'; each one given gets its own answer
    #[arg(long, help_heading = RUN)]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub slo: Vec<Goal>,
    /// How long the server is under load before anything is measured
    #[arg(long, value_name = "TIME", help_heading = RUN)]
    pub warmup: Option<Span>,
    /// The seed of all that is random [default: a new one, which the run folder keeps]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(..=i64::MAX as u64), help_heading = RUN)]
    pub seed: Option<u64>,
    /// The run folder [default: corewise-runs/TIME-COMMAND; none for load and replay]
    #[arg(long, value_name = "DIR", help_heading = RUN)]
    pub out: Option<PathBuf>,
    /// Replace an earlier run in the --out folder, and files in the --export folder
    #[arg(long, help_heading = RUN)]
    #[serde(skip)]
    pub force: bool,
    /// Run nothing, and conclude from the trials in this run folder
    #[arg(long, value_name = "RUN", hide = true)]
    #[serde(skip)]
    pub conclude: Option<PathBuf>,

    /// Where a stack listens for real clients, in place of loopback.
    #[arg(skip)]
    #[serde(skip)]
    pub listen: Option<IpAddr>,
    #[arg(skip)]
    #[serde(skip)]
    pub connected: Connected,

    // Each command has its own flags for these.
    #[arg(skip)]
    pub rate: Option<Rate>,
    #[arg(skip)]
    pub connections: Option<Count>,
    #[arg(skip)]
    pub users: Option<Count>,
    #[arg(skip)]
    pub duration: Option<Span>,
    #[arg(skip)]
    pub budget: Option<Span>,
    #[arg(skip)]
    pub max_rate: Option<Rate>,
    #[arg(skip)]
    pub per: Option<Step>,
    #[arg(skip)]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub candidates: Vec<String>,
    #[arg(skip)]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<String>,
    #[arg(skip)]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub recordings: Vec<String>,
    #[arg(skip)]
    #[serde(with = "pairs", skip_serializing_if = "Vec::is_empty")]
    pub vary: Vec<(String, String)>,
    #[arg(skip)]
    #[serde(with = "pairs", skip_serializing_if = "Vec::is_empty")]
    pub across: Vec<(String, String)>,
    #[arg(skip)]
    pub export: Option<PathBuf>,
    #[arg(skip)]
    pub max_regression: Option<String>,
    #[arg(skip)]
    pub speed: Option<String>,
}

fn status(text: &str) -> Result<u16, BadInput> {
    text.trim().parse().map_err(|_| BadInput("write statuses as numbers: 302,404".to_owned()))
}
