//! Where the load generator connects, and how.

use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use corewise_lab::Cluster;
use corewise_load::{GeneratorOptions, Tls, Trust};
use corewise_model::refuse;
use corewise_model::results::{CommandError, ErrorCode};
use corewise_model::text::{BadInput, nearest_spelling};
use corewise_stack::Stack;
use url::{Host, Url};

use crate::study::{Study, TargetKeys, redirected};

const MAX_CERTIFICATE_BYTES: u64 = 4 << 20;

pub fn options(study @ Study { target, traffic, run, .. }: &Study) -> Result<GeneratorOptions, BadInput> {
    let trust = match &target.cacert {
        None if target.insecure => Trust::Anyone,
        None => Trust::System,
        Some(path) => Trust::Only(read_pem("--cacert", path)?),
    };
    let parts = [("--cert", &target.cert), ("--key", &target.key)];
    let parts = parts.into_iter().filter_map(|(flag, path)| Some(read_pem(flag, path.as_ref()?)));
    let identity = parts.collect::<Result<Vec<_>, _>>()?.into_iter().reduce(|chain, key| format!("{chain}\n{key}"));
    Ok(GeneratorOptions {
        connection_cap: run.connections,
        dispatch: target.dispatch,
        max_rate: run.max_rate,
        http2: study.uses_http2(),
        streams: traffic.streams,
        trust,
        resumption: !traffic.no_resumption,
        unix_socket: target.unix_socket.clone(),
        identity,
    })
}

fn read_pem(flag: &str, path: &Path) -> Result<String, BadInput> {
    let pem = std::fs::File::open(path).and_then(|file| std::io::read_to_string(file.take(MAX_CERTIFICATE_BYTES)));
    pem.map_err(|error| BadInput(format!("{flag}: cannot read {} as PEM text: {error}", path.display())))
}

/// The addresses of each replica of the server at `url`.
pub fn replicas(hosts: &Cluster, target: &TargetKeys, url: &Url) -> Result<Vec<Vec<SocketAddr>>, CommandError> {
    let resolve = |url: &Url| resolve(url, &hosts.generators[0]);
    let replica = |text: &String| resolve(&redirected(url, text).map_err(|cause| cause.within("--connect-to"))?);
    let replicas = match target.connect_to.is_empty() {
        true if let Some(path) = &target.unix_socket => vec![vec![unix_address(path)?]],
        true => vec![resolve(url)?],
        false => target.connect_to.iter().map(replica).collect::<Result<_, _>>()?,
    };
    if target.dispatch.is_some() && replicas.concat().len() < 2 {
        let several = "a name that has several, several --connect-to, or a stack's replicas";
        return Err(BadInput(format!("--dispatch goes with several addresses: {several}")).into());
    }
    Ok(replicas)
}

/// The address that stands for a Unix socket: the server is on this host, and no process listens on port 0.
fn unix_address(path: &Path) -> Result<SocketAddr, CommandError> {
    let cause = match path.metadata() {
        Ok(file) if file.file_type().is_socket() => return Ok((Ipv4Addr::LOCALHOST, 0).into()),
        Ok(_) => "it is another kind of file".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(ErrorCode::Unreachable.with_message(format!("cannot find the socket {}: {cause}", path.display())))
}

/// The name that the server's certificate must have, if it uses TLS.
pub fn tls_name(url: &Url, options: &GeneratorOptions) -> Result<Option<String>, BadInput> {
    let name = match url.host() {
        _ if url.scheme() != "https" && options.identity.is_some() => return refuse!("--cert goes with an https URL"),
        _ if url.scheme() != "https" => return Ok(None),
        Some(Host::Ipv6(address)) => address.to_string(),
        _ => url.host_str().unwrap_or_default().to_owned(),
    };
    Tls::new(&name, options).map(|_| Some(name))
}

/// Resolves the URL's host on the `generator`, since the name may be known only in its network.
fn resolve(url: &Url, generator: &corewise_lab::ClusterHost) -> Result<Vec<SocketAddr>, CommandError> {
    let host = url.host_str().unwrap_or_default();
    let found = generator.resolve(host.trim_matches(['[', ']']), url.port_or_known_default().unwrap_or_default());
    found.map_err(|CommandError { code, message }| {
        let hint = nearest_spelling(host, Stack::names()).map(|name| format!("; did you mean --stack {name}?"));
        code.with_message(format!("cannot find the host {host}: {message}{}", hint.unwrap_or_default()))
    })
}
