//! Chooses the service and the port that get the load.

use std::collections::BTreeMap;

use corewise_model::refuse;
use corewise_model::text::{BadInput, unknown};
use serde_json::Value;

use super::project::{Keys, Project, list, scalar};

/// The usual ports of databases, caches and queues.
pub const DATA_STORE_PORTS: [u16; 12] = [1433, 1521, 1883, 2181, 3306, 4222, 5432, 5672, 6379, 9092, 11211, 27017];
/// The usual ports of TLS, SSH, mail and debuggers.
const OTHER_PORTS: [u16; 9] = [22, 25, 443, 587, 1025, 5005, 5678, 8443, 9229];

fn may_be_http(port: &u16) -> bool {
    !DATA_STORE_PORTS.contains(port) && !OTHER_PORTS.contains(port)
}

/// The service, and its port within the container. Either may be `chosen` by the user.
pub fn choose(project: &Project, service: Option<&str>, port: Option<u16>) -> Result<(String, u16), BadInput> {
    if let Some(name) = service.filter(|name| !project.services.contains_key(*name)) {
        return Err(unknown("service", name, project.services.keys().map(String::as_str)));
    } else if let Some((name, port)) = service.zip(port) {
        return Ok((name.to_owned(), port));
    }
    let services = project.services.iter().filter(|(name, _)| service.is_none_or(|chosen| chosen == *name));
    let mut ports: BTreeMap<_, _> = services.map(|(name, keys)| (name.as_str(), ports_under(keys, "ports"))).collect();
    if service.is_none() {
        let may_serve = |own: &u16| port.map_or(may_be_http(own), |port| port == *own);
        ports.retain(|_, ports| ports.iter().any(may_serve));
    }
    match Vec::from_iter(ports.clone()).as_slice() {
        [] => refuse!("no service publishes an HTTP port; name one with --service and --container-port"),
        [(name, published)] => {
            let exposed = project.services.get(*name).map(|keys| ports_under(keys, "expose")).unwrap_or_default();
            let own = if published.is_empty() { &exposed } else { published };
            Ok((name.to_string(), port.map_or_else(|| http_port(name, own), Ok)?))
        }
        _ => {
            let names = Vec::from_iter(ports.into_keys()).join(", ");
            refuse!("several services publish a port ({names}); name the one to load with --service")
        }
    }
}

/// The only one of `ports`, or else the only one that may speak HTTP.
pub fn http_port(owner: &str, ports: &[u16]) -> Result<u16, BadInput> {
    let likely: Vec<_> = ports.iter().filter(|port| ports.len() == 1 || may_be_http(port)).collect();
    match likely[..] {
        [&port] => Ok(port),
        _ if ports.is_empty() => refuse!("{owner} declares no port; give the one it listens on with --container-port"),
        _ => refuse!("{owner} has the ports {ports:?}; choose one with --container-port"),
    }
}

/// The TCP ports within the container. A range stands for its first.
fn ports_under(service: &Keys, key: &str) -> Vec<u16> {
    let port = |entry: &Value| match entry.get("target") {
        Some(target) if entry.get("protocol").is_none_or(|protocol| protocol == "tcp") => tcp_port(&scalar(target)?),
        _ => tcp_port(scalar(entry)?.rsplit(':').next()?),
    };
    let mut ports: Vec<u16> = list(service, key).iter().filter_map(port).collect();
    ports.sort_unstable();
    ports.dedup();
    ports
}

/// Reads `80`, `80/tcp` or `80-81`.
pub fn tcp_port(text: &str) -> Option<u16> {
    let (number, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
    number.split('-').next().filter(|_| protocol == "tcp")?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::super::project::tests::read;
    use super::*;

    #[test]
    fn the_target_is_the_one_service_with_an_http_port() {
        let choose = |more: &str, service, port| {
            let text = format!(
                "services:\n  web: {{ports: ['[::1]:8080:80', '443:443', '53:53/udp']}}\n  \
                 db: {{ports: [{{target: 5432, published: '5432'}}]}}\n  api: {{expose: [3000]}}\n  job: {{}}\n{more}"
            );
            let chosen = choose(&read(&text, "/".as_ref()).unwrap(), service, port);
            chosen.map_or_else(|cause| cause.0, |(name, port)| format!("{name}:{port}"))
        };
        assert_eq!(choose("", None, None), "web:80");
        assert_eq!(choose("", Some("api"), None), "api:3000");
        assert_eq!(choose("", Some("job"), Some(81)), "job:81");
        assert_eq!(choose("  admin: {ports: [81]}", None, Some(81)), "admin:81");
        assert!(choose("  admin: {ports: [81]}", None, None).contains("(admin, web)"));
        assert!(choose("  admin: {ports: [81, 82]}", Some("admin"), None).contains("[81, 82]"));
        assert!(choose("", Some("job"), None).contains("declares no port"));
        assert!(choose("", Some("wbe"), None).contains("did you mean 'web'"));
    }
}
