//! The part of a study that says where the generator connects, and how.

use std::io::Read;
use std::net::SocketAddr;

use corewise_load::{Options, Tls, Trust};
use corewise_model::answer::Problem;
use corewise_model::refuse;
use corewise_model::text::{BadInput, nearest};
use corewise_stack::Stack;
use url::{Host, Url};

use super::Study;
use super::address::redirected;

const MOST_CERTIFICATE_BYTES: u64 = 4 << 20;

impl Study {
    pub(super) fn options(&self) -> Result<Options, BadInput> {
        let trust = match (&self.cacert, self.insecure) {
            (Some(_), true) => return refuse!("give --cacert or --insecure, not both"),
            (None, true) => Trust::Anyone,
            (None, false) => Trust::System,
            (Some(path), false) => {
                let pem = std::fs::File::open(path)
                    .and_then(|file| std::io::read_to_string(file.take(MOST_CERTIFICATE_BYTES)));
                Trust::Only(pem.map_err(|error| {
                    BadInput(format!("--cacert: cannot read {} as PEM text: {error}", path.display()))
                })?)
            }
        };
        if self.streams.is_some() && !self.http2 {
            return refuse!("--streams goes with --http2");
        }
        Ok(Options {
            connection_cap: self.connections,
            dispatch: self.dispatch,
            max_rate: self.max_rate,
            http2: self.http2,
            streams: self.streams,
            trust,
            resumption: !self.no_resumption,
        })
    }

    /// The addresses of each replica.
    pub(super) fn replicas(&self, url: &Url) -> Result<Vec<Vec<SocketAddr>>, Problem> {
        let generator = &self.cluster()?.generators[0];
        let resolve = |url: &Url| resolve(url, generator);
        let replica = |text: &String| resolve(&redirected(url, text).map_err(|cause| cause.within("--connect-to"))?);
        let replicas = match self.connect_to.is_empty() {
            true => vec![resolve(url)?],
            false => self.connect_to.iter().map(replica).collect::<Result<_, _>>()?,
        };
        if self.dispatch.is_some() && replicas.concat().len() < 2 {
            let several = "a name that has several, several --connect-to, or a stack's replicas";
            return Err(BadInput(format!("--dispatch goes with several addresses: {several}")).into());
        }
        Ok(replicas)
    }
}

/// The name that the server's certificate must have, if it speaks TLS.
pub(super) fn tls_name(url: &Url, options: &Options) -> Result<Option<String>, BadInput> {
    let name = match url.host() {
        _ if url.scheme() != "https" => return Ok(None),
        Some(Host::Ipv6(address)) => address.to_string(),
        _ => url.host_str().unwrap_or_default().to_owned(),
    };
    Tls::new(&name, options).map(|_| Some(name))
}

/// As the first `generator` does, since the name may be one that only its network knows.
fn resolve(url: &Url, generator: &corewise_lab::Host) -> Result<Vec<SocketAddr>, Problem> {
    let host = url.host_str().unwrap_or_default();
    let found = generator.resolve(host.trim_matches(['[', ']']), url.port_or_known_default().unwrap_or_default());
    found.map_err(|Problem { code, message }| {
        let hint = nearest(host, Stack::names()).map(|name| format!("; did you mean --stack {name}?"));
        code.because(format!("cannot find the host {host}: {message}{}", hint.unwrap_or_default()))
    })
}
