//! `--prometheus`: serves the latest live figures in Prometheus's text format.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use corewise_model::deployment::Deployment;
use corewise_model::text::BadInput;
use corewise_model::timeline::TimelinePoint;

use crate::output::note;

/// A client that says nothing holds up the others for this long.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REQUEST_BYTES: u64 = 1 << 16;

/// The latest figures of each deployment, by its name.
type Latest = BTreeMap<String, TimelinePoint>;

/// It serves until the program ends.
pub struct MetricsServer(Arc<Mutex<Latest>>);

impl MetricsServer {
    /// A port alone is one of loopback.
    pub fn start(address: &str) -> Result<Self, BadInput> {
        let bound = match address.trim_start_matches(':').parse::<u16>() {
            Ok(port) => TcpListener::bind(("127.0.0.1", port)),
            Err(_) => TcpListener::bind(address),
        };
        let refusal = |error| BadInput(format!("--prometheus: cannot listen on {address}: {error}"));
        let (listener, latest) = (bound.map_err(refusal)?, Arc::<Mutex<Latest>>::default());
        note(&format!("Serving metrics at http://{}/metrics", listener.local_addr().map_err(refusal)?));
        let shared = Arc::clone(&latest);
        std::thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(respond(client, &shared))));
        Ok(Self(latest))
    }

    pub fn publish(&self, deployment: &Deployment, point: &TimelinePoint) {
        let name = if deployment.is_default() { String::new() } else { deployment.to_string() };
        drop(self.0.lock().map(|mut latest| latest.insert(name, point.clone())));
    }
}

fn respond(mut client: TcpStream, latest: &Mutex<Latest>) -> io::Result<()> {
    client.set_read_timeout(Some(CLIENT_TIMEOUT))?;
    client.set_write_timeout(Some(CLIENT_TIMEOUT))?;
    let head = BufReader::new((&client).take(MAX_REQUEST_BYTES)).lines().map_while(Result::ok);
    head.take_while(|line| !line.is_empty()).for_each(drop);
    let body = latest.lock().map(|latest| exposition(&latest)).unwrap_or_default();
    let head = "HTTP/1.1 200 OK\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nConnection: close";
    client.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())
}

fn exposition(latest: &Latest) -> String {
    // Each sample has its quantile, if any, and its value.
    type Samples = fn(&TimelinePoint) -> Vec<(&'static str, Option<f64>)>;
    let metrics: [(&str, &str, &str, Samples); 5] = [
        ("offered_requests_per_second", "gauge", "Requests that were sent", |it| vec![("", Some(it.offered))]),
        ("achieved_requests_per_second", "gauge", "Ok responses that arrived", |it| vec![("", Some(it.achieved))]),
        ("errors_per_second", "gauge", "Requests that failed or timed out", |it| vec![("", Some(it.errors))]),
        ("server_cpu_ratio", "gauge", "The busy share of the server's CPUs", |it| {
            vec![("", it.server_cpu.map(|it| it.0))]
        }),
        // Only a summary may have the label `quantile`.
        (
            "latency_seconds",
            "summary",
            "Latency from the scheduled time",
            |TimelinePoint { latency_ms: it, .. }| {
                let quantiles = [("0.5", it.p50), ("0.9", it.p90), ("0.95", it.p95), ("0.99", it.p99), ("1", it.max)];
                quantiles.map(|(quantile, millis)| (quantile, millis.map(|millis| millis / 1e3))).into()
            },
        ),
    ];
    let mut text = String::new();
    for (name, kind, help, samples) in metrics {
        text +=
            &format!("# HELP corewise_{name} {help}, in the last second or trial.\n# TYPE corewise_{name} {kind}\n");
        for (deployment, point) in latest {
            let deployment = deployment.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            for (quantile, value) in samples(point) {
                let labels = [("deployment", &*deployment), ("quantile", quantile)].into_iter();
                let labels =
                    labels.filter(|(_, value)| !value.is_empty()).map(|(key, value)| format!("{key}=\"{value}\""));
                let labels = labels.reduce(|one, other| format!("{one},{other}")).map(|all| format!("{{{all}}}"));
                text.extend(value.map(|value| format!("corewise_{name}{} {value}\n", labels.unwrap_or_default())));
            }
        }
    }
    text
}
