//! A study: everything that the user can say about a load test, by flags or in a TOML file. It is plain data, and
//! nothing in this folder contacts a host.
//!
//! Each field of the four groups is a flag and a key of the file. Its name is the key, and its doc comment is the help.

mod address;
pub mod candidate;
mod check;
mod file;
mod key_forms;
mod redacted;
mod stored;
pub mod target;
pub mod values;
pub mod workload_keys;

use std::ops::Not;
use std::path::PathBuf;

use clap::Args;
use corewise_lab::launch::{Launcher, ServerLauncher};
use corewise_load::Dispatch;
use corewise_model::cpus::CpuList;
use corewise_model::deployment::CpuQuota;
use corewise_model::load_profile::Stage;
use corewise_model::results::compare::Metric;
use corewise_model::results::scale::ScaleStep;
use corewise_model::slo::SloSpec;
use corewise_model::text::BadInput;
use corewise_model::units::{Count, Rate, Span};
use corewise_stack::{EngineKind, Preset};
use corewise_workload::request::{Header, Method, Path};
use corewise_workload::schedule::Arrivals;
use serde::{Deserialize, Serialize};

pub use self::address::{ProtocolName, other_scheme, parse_url, redirected};
use self::key_forms::{bare_if_one, one_or_many, pairs};
use self::values::{pair, title};

/// The values of `--workload` that are not files.
pub const BUILTIN_WORKLOADS: [&str; 4] = ["default", "tcp", "static", "support"];

const REQUESTS: &str = "Requests";
const STREAMS: &str = "Streams, gRPC and WebSocket";
const CONNECTIONS: &str = "Connections";
const CONTAINERS: &str = "Containers";
const HOSTS: &str = "Other hosts (SPEC is ssh://HOST, slurm:OPTIONS, k8s:NAMESPACE/POD or exec:PREFIX)";

#[derive(Args, Clone, Debug, Default, PartialEq, Serialize)]
#[group(skip)]
pub struct Study {
    #[arg(skip)]
    pub format_version: Option<u32>,
    #[command(flatten)]
    #[serde(flatten)]
    pub target: TargetKeys,
    #[command(flatten)]
    #[serde(flatten)]
    pub traffic: TrafficKeys,
    #[command(flatten)]
    #[serde(flatten)]
    pub deployment: DeploymentKeys,
    #[command(flatten)]
    #[serde(flatten)]
    pub run: RunKeys,
}

/// The server under test, and how to reach it.
#[derive(Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[command(next_help_heading = "Target (the built-in server if none is given)")]
#[group(skip)]
#[serde(default)]
pub struct TargetKeys {
    /// The URL of a server that is already running: http://, grpc:// or ws://, with an s for TLS
    pub url: Option<String>,
    /// A stack to start: a name such as nginx, a folder with a stack.toml, or a compose file
    #[arg(long, value_name = "NAME|DIR|FILE")]
    pub stack: Option<String>,
    /// A container image to start; with a compose file, it replaces the other versions of that image, or else the loaded service's
    #[arg(long, value_name = "NAME")]
    pub image: Option<String>,
    /// A command that starts the server, run without a shell; it may use {{port}}, {{address}}, {{workers}}, {{cores}}, {{cpu_list}} and any --set key
    #[arg(long)]
    pub command: Option<String>,
    /// An environment variable for the command or image (repeatable); {{env.NAME}} is filled in but never stored
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    #[serde(with = "pairs", skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<(String, String)>,
    /// The readiness check: the server is ready when a request for this path succeeds [default: any response to /]
    #[arg(long, value_name = "PATH")]
    pub ready: Option<Path>,
    /// A command that stops the server, if a signal does not
    #[arg(long, value_name = "COMMAND")]
    pub stop_command: Option<String>,
    /// Read the CPU use of this process and its children, in place of the one that listens at the URL
    #[arg(long)]
    pub pid: Option<u32>,
    /// Read the CPU use of this cgroup, in place of --pid
    #[arg(long, value_name = "PATH")]
    pub cgroup: Option<PathBuf>,
    /// Connect to this address, keeping the URL's host for TLS and the Host header; several addresses are replicas
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub connect_to: Vec<String>,
    /// How requests are balanced over several addresses: round-robin, fixed or fewest-pending [default: round-robin, or fixed for one name]
    #[arg(long, value_name = "RULE")]
    pub dispatch: Option<Dispatch>,
    /// Trust the certificates in this PEM file instead of the system's
    #[arg(long, value_name = "FILE")]
    pub cacert: Option<PathBuf>,
    /// A client certificate, as a PEM file; it may hold the private key too
    #[arg(long, value_name = "FILE")]
    pub cert: Option<PathBuf>,
    /// The private key of the client certificate, as a PEM file
    #[arg(long, value_name = "FILE")]
    pub key: Option<PathBuf>,
    /// Connect to this Unix socket, keeping the URL's host for the Host header
    #[arg(long, value_name = "PATH")]
    pub unix_socket: Option<PathBuf>,
    /// A .proto file of the gRPC service, or a folder of its imports (repeatable) [default: the server's reflection]
    #[arg(long, value_name = "FILE|DIR", help_heading = STREAMS)]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub proto: Vec<PathBuf>,
    /// Do not verify the server's certificate
    #[arg(short = 'k', long)]
    #[serde(skip_serializing_if = "Not::not")]
    pub insecure: bool,

    /// The service of the compose file that gets the load [default: the one that publishes an HTTP port]
    #[arg(long, value_name = "NAME", help_heading = CONTAINERS)]
    pub service: Option<String>,
    /// The port within the container that gets the load [default: the one that is published or exposed]
    #[arg(long, value_name = "PORT", help_heading = CONTAINERS, value_parser = clap::value_parser!(u16).range(1..))]
    pub container_port: Option<u16>,
    /// What runs the containers: docker or podman [default: the first that responds]
    #[arg(long, value_name = "NAME", help_heading = CONTAINERS)]
    pub engine: Option<EngineKind>,
    /// Let the containers change what corewise cannot copy: external volumes, sockets and large bind mounts
    #[arg(long, help_heading = CONTAINERS)]
    #[serde(skip_serializing_if = "Not::not")]
    pub allow_shared_mounts: bool,

    /// The arguments of `compare`.
    #[arg(skip)]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub candidates: Vec<String>,
}

/// What is sent. Two runs can be compared only if they agree in all of it.
#[derive(Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[command(next_help_heading = REQUESTS)]
#[group(skip)]
#[serde(default)]
pub struct TrafficKeys {
    /// What to send: default, tcp, static, support, a file (TOML, OpenAPI, Postman, curl commands, a list of URLs or httperf sessions) or recorded traffic
    #[arg(long, value_name = "NAME|FILE")]
    pub workload: Option<String>,
    /// The format of an access log, as an nginx log_format or Apache LogFormat string [default: detected]
    #[arg(long, value_name = "FORMAT")]
    pub log_format: Option<String>,
    /// Send only the requests that were recorded at or after this time
    #[arg(long, value_name = "TIME")]
    pub since: Option<String>,
    /// Send only the requests that were recorded before this time
    #[arg(long, value_name = "TIME")]
    pub until: Option<String>,
    /// The methods to send of a recording or an imported file, or all [default: GET,HEAD,OPTIONS; all to a stand-in site]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub methods: Vec<String>,
    /// Request only this path
    #[arg(long)]
    pub path: Option<Path>,
    /// The request method [default: GET, or POST with a body]
    #[arg(short = 'X', long)]
    pub method: Option<Method>,
    /// A request header (repeatable); {{env.NAME}} is filled in but never stored
    #[arg(short = 'H', long, value_name = "NAME: VALUE")]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub header: Vec<Header>,
    /// The request body, or @FILE to read it from a file
    #[arg(long, value_name = "TEXT|@FILE")]
    pub body: Option<String>,
    /// Status codes that count as success besides 2xx and 304
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = status)]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub expect_status: Vec<u16>,
    /// How requests are spaced in an open loop: poisson or uniform [default: poisson]
    #[arg(long, value_name = "KIND")]
    pub arrivals: Option<Arrivals>,

    /// Time the first byte, first event and gaps of streamed responses [default: if the SLO names them, or a request asks for a stream]
    #[arg(long, help_heading = STREAMS)]
    #[serde(skip_serializing_if = "Not::not")]
    pub time_events: bool,
    /// Hold each endless response open for this long and then close it; the capacity is then also a number of open streams
    #[arg(long, value_name = "TIME", help_heading = STREAMS)]
    pub hold: Option<Span>,
    /// What to speak with a command or a stack: http, grpc or websocket [default: what the URL names, or http]
    #[arg(long, value_name = "NAME", help_heading = STREAMS)]
    pub protocol: Option<ProtocolName>,
    /// Match each WebSocket message to the reply that has the same value in this JSON field [default: by their order]
    #[arg(long, value_name = "PATH", help_heading = STREAMS)]
    pub reply_field: Option<String>,

    /// Open a new connection for each request, without keep-alive
    #[arg(long, help_heading = CONNECTIONS)]
    #[serde(skip_serializing_if = "Not::not")]
    pub new_connection: bool,
    /// Use HTTP/2: negotiated by ALPN over TLS, and with prior knowledge otherwise
    #[arg(long, help_heading = CONNECTIONS)]
    #[serde(skip_serializing_if = "Not::not")]
    pub http2: bool,
    /// The most requests at once on an HTTP/2, gRPC or WebSocket connection [default: 1, or 100 for a virtual user]
    #[arg(long, value_name = "N", help_heading = CONNECTIONS)]
    pub streams: Option<Count>,
    /// Make a full TLS handshake on every connection
    #[arg(long, help_heading = CONNECTIONS)]
    #[serde(skip_serializing_if = "Not::not")]
    pub no_resumption: bool,

    /// The arguments of `replay`.
    #[arg(skip)]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub recordings: Vec<String>,
}

impl TrafficKeys {
    /// Whether they choose no requests, so that a stack sends its own workload.
    pub fn is_left_to_stack(&self) -> bool {
        self.recordings.is_empty() && self.path.is_none() && self.workload.as_ref().is_none_or(|name| name == "default")
    }
}

/// How the server is configured, and where it and the load generators run.
#[derive(Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[command(next_help_heading = "Deployment")]
#[group(skip)]
#[serde(default)]
pub struct DeploymentKeys {
    /// A setting of the stack or command, or workload.*, placement.* or host.* (repeatable); `corewise init STACK` lists them
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    #[serde(with = "pairs", skip_serializing_if = "Vec::is_empty")]
    pub set: Vec<(String, String)>,
    /// The settings to start from: tuned, or stock (the distribution's defaults) [default: tuned]
    #[arg(long)]
    pub preset: Option<Preset>,
    /// Physical cores for the server [default: half of them, or all if other hosts send the load]; scale and explain take a list
    #[arg(long, value_name = "N", value_delimiter = ',')]
    #[serde(with = "bare_if_one", skip_serializing_if = "Vec::is_empty")]
    pub cores: Vec<Count>,
    /// The server's cgroup CPU limit, such as 0.5; scale takes a list; needs --tune-host, except for containers
    #[arg(long, value_name = "CPUS", value_delimiter = ',')]
    #[serde(with = "bare_if_one", skip_serializing_if = "Vec::is_empty")]
    pub cpu_quota: Vec<CpuQuota>,
    /// Change this host's kernel settings for the run, and restore them afterwards
    #[arg(long)]
    #[serde(skip_serializing_if = "Not::not")]
    pub tune_host: bool,
    /// With --dry-run, plan for the machine whose /sys and /proc are copied under this folder
    #[arg(long, value_name = "DIR")]
    pub sysroot: Option<PathBuf>,
    /// The server's CPUs, such as 0-3,8
    #[arg(long, value_name = "LIST")]
    pub server_cpus: Option<CpuList>,
    /// The load generator's CPUs [default: those that the server does not use]
    #[arg(long, value_name = "LIST")]
    pub generator_cpus: Option<CpuList>,
    /// Threads of each load generator, with one event loop each [default: one for each of its cores]
    #[arg(short, long, value_name = "N")]
    pub threads: Option<Count>,
    /// Connect from these addresses, or from those of these NICs; each load generator uses its own
    #[arg(long, value_name = "ADDRESS|NIC,...", value_delimiter = ',', help_heading = CONNECTIONS)]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub source: Vec<String>,

    /// Run the server on another host; repeat it to spread the stack over hosts, or name a tier to move only that tier
    #[arg(long, value_name = "[TIER=]SPEC", help_heading = HOSTS)]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub on: Vec<ServerLauncher>,
    /// Send the load from another host instead of this one (repeatable)
    #[arg(long, value_name = "SPEC", help_heading = HOSTS)]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub agent: Vec<Launcher>,

    // Only some commands take these, and declare the flags themselves.
    #[arg(skip)]
    pub per: Option<ScaleStep>,
    #[arg(skip)]
    #[serde(with = "pairs", skip_serializing_if = "Vec::is_empty")]
    pub vary: Vec<(String, String)>,
    #[arg(skip)]
    #[serde(with = "pairs", skip_serializing_if = "Vec::is_empty")]
    pub across: Vec<(String, String)>,
}

/// How hard and how long the server is loaded, how it is judged, and where the results go.
#[derive(Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[command(next_help_heading = "Run")]
#[group(skip)]
#[serde(default)]
pub struct RunKeys {
    /// A service level objective such as 'p99<20ms' or 'mean<5x,errors<1%' (repeatable); each gets its own result
    #[arg(long)]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub slo: Vec<SloSpec>,
    /// How long to wait for a response [default: 5s, 30s for a whole stream, or more if the SLO allows more]
    #[arg(long, value_name = "TIME", help_heading = REQUESTS)]
    pub timeout: Option<Span>,
    /// Load the server for at least this long before anything is measured [default: a search waits until its speed has settled; load does not wait]
    #[arg(long, value_name = "TIME")]
    pub warmup: Option<Span>,
    /// The random seed [default: a new one, which is stored in the run folder]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(..=i64::MAX as u64))]
    pub seed: Option<u64>,
    /// Print the plan, without starting or changing anything
    #[arg(long)]
    #[serde(skip_serializing_if = "Not::not")]
    pub dry_run: bool,
    /// The heading of the HTML and Markdown reports
    #[arg(long, value_name = "TEXT", value_parser = title)]
    pub title: Option<String>,
    /// The run folder [default: corewise-runs/TIME-COMMAND; none for load and replay]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Serve the live figures to Prometheus at this address, such as 127.0.0.1:9464
    #[arg(long, value_name = "ADDRESS")]
    pub prometheus: Option<String>,

    // Only some commands take these, and declare the flags themselves.
    #[arg(skip)]
    pub rate: Option<Rate>,
    #[arg(skip)]
    pub connections: Option<Count>,
    #[arg(skip)]
    pub users: Option<Count>,
    #[arg(skip)]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub stage: Vec<Stage>,
    #[arg(skip)]
    pub speed: Option<String>,
    #[arg(skip)]
    pub duration: Option<Span>,
    #[arg(skip)]
    pub budget: Option<Span>,
    #[arg(skip)]
    pub max_rate: Option<Rate>,
    #[arg(skip)]
    pub target_load: Option<Rate>,
    #[arg(skip)]
    pub headroom: Option<String>,
    #[arg(skip)]
    pub max_regression: Option<String>,
    #[arg(skip)]
    pub metric: Option<Metric>,
    #[arg(skip)]
    #[serde(skip_serializing_if = "Not::not")]
    pub allow_size_change: bool,
    #[arg(skip)]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<String>,
    #[arg(skip)]
    pub export: Option<PathBuf>,
}

fn status(text: &str) -> Result<u16, BadInput> {
    text.trim().parse().map_err(|_| BadInput("write statuses as numbers: 302,404".to_owned()))
}
