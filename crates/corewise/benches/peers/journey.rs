//! The generator's speed against k6, on a journey with a JSON capture and a UUID in each request. The server is one
//! nginx worker.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{BenchResult, Harness, median, met_or_missed, number, rounds, runs_or, summary};

const ROUNDS: usize = 7;
/// Long enough for k6's start to be a small part of its CPU time.
const SECONDS: u32 = 10;
const USERS: u32 = 64;
const TARGET: f64 = 5.0;

/// Each response names the file to request next. A visit repeats because k6 too keeps a user's connection open.
const WORKLOAD: &str = r#"
values.id = { uuid = true, per = "request" }
[[visit]]
repeat = 1000
[[visit.page]]
path = "/orders.json?request={{id}}"
capture.order.json = "items[3].id"
[[visit.page]]
path = "/{{order}}.json?request={{id}}"
capture.customer.json = "customer.id"
"#;

/// The `name` tags keep k6 from making a time series of each URL.
const SCRIPT: &str = r"
import http from 'k6/http';
const [list, one] = [{tags: {name: 'list'}}, {tags: {name: 'one'}}];
export default function () {
    const order = http.get(`${__ENV.URL}/orders.json?request=${crypto.randomUUID()}`, list).json('items.3.id');
    http.get(`${__ENV.URL}/${order}.json?request=${crypto.randomUUID()}`, one).json('customer.id');
}
export const handleSummary = data => ({stdout: JSON.stringify(data.metrics)});
";

type Tool = fn(&Harness, &str) -> BenchResult<f64>;

pub fn journey(harness: &Harness) -> BenchResult<()> {
    let version = Command::new("k6").args(["version"]).output().map_err(|_| "k6 is not on the PATH")?.stdout;
    write_files(harness)?;
    let nginx = harness.start("nginx", &[])?;
    let (url, count) = (format!("http://{}", nginx.address), runs_or(ROUNDS)?);
    let costs = rounds(count, &[corewise as Tool, k6], |cost| cost(harness, &url))?;
    let [own, peer] = [0, 1].map(|tool| median(costs.iter().map(|costs| costs[tool])));
    let (ratio, ratio_text) = summary(costs.iter().map(|costs| costs[1] / costs[0]));
    println!("{}", String::from_utf8_lossy(&version).trim());
    println!("CPU µs a request with {USERS} users, and corewise's requests per CPU-second over k6's:");
    println!("the median of {count} rounds, and their range");
    println!(
        "corewise {own:5.1}\nk6       {peer:5.1}  {ratio_text}, target {TARGET}x: {}",
        met_or_missed(ratio >= TARGET)
    );
    Ok(())
}

fn write_files(harness: &Harness) -> BenchResult<()> {
    let order = |n: u32| json!({"id": format!("order-{n}"), "total": n * 7, "customer": {"id": n, "tier": "standard"}});
    let list = json!({"items": Vec::from_iter((0..10).map(order))});
    for (name, text) in [
        ("site/orders.json", list.to_string().as_str()),
        ("site/order-3.json", &order(3).to_string()),
        ("journey.toml", WORKLOAD),
        ("journey.js", SCRIPT),
    ] {
        std::fs::write(harness.folder.path().join(name), text)?;
    }
    Ok(())
}

/// Microseconds of CPU for each response, with the tool's start and end.
fn corewise(harness: &Harness, url: &str) -> BenchResult<f64> {
    let (json, usage) =
        harness.corewise(&format!("load {url} --workload journey.toml --users {USERS} -d {SECONDS}"))?;
    let responses = number(&json, "/requests/ok")?;
    if responses < number(&json, "/requests/scheduled")? {
        return Err(format!("not every response was ok:\n{json:#}").into());
    }
    Ok(usage.cpu.as_secs_f64() * 1e6 / responses)
}

/// The same for k6.
fn k6(harness: &Harness, url: &str) -> BenchResult<f64> {
    let load = format!("--vus {USERS} --duration {SECONDS}s --env URL={url}");
    let usage = harness.run_measured(&format!("k6 run --quiet --no-usage-report --address '' {load} journey.js"))?;
    let metrics: Value = serde_json::from_str(&usage.output)?;
    let responses = number(&metrics, "/http_reqs/values/count")?;
    // An iteration that throws an exception is counted, but lacks a request.
    if number(&metrics, "/http_req_failed/values/rate")? > 0.0
        || responses < 2.0 * number(&metrics, "/iterations/values/count")?
    {
        return Err(format!("not every response was ok:\n{metrics:#}").into());
    }
    Ok(usage.cpu.as_secs_f64() * 1e6 / responses)
}
