//! Capacities and ratios of real applications, at the default budgets.

use std::process::{Command, Stdio};

use serde_json::Value;

use crate::harness::{BenchResult, COREWISE, Harness, half_width, median, met_or_missed, number, runs};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples");

/// Servers that sort and serialise a list as often as their second argument says.
const NODE: &str = "
const [port, times] = process.argv.slice(2).map(Number);
const items = Array.from({length: 30}, (_, id) => ({id, name: `item ${id}`, price: id * 7919 % 1000, tags: ['a', 'b']}));
const render = () => JSON.stringify(items.map(item => ({...item})).sort((one, other) => one.price - other.price));
const page = () => Array.from({length: times}, render).pop();
require('http').createServer((_, response) => response.end(page())).listen(port, '127.0.0.1');
";
const PYTHON: &str = r"
import asyncio, json, sys
port, times = map(int, sys.argv[1:])
items = [{'id': id, 'name': f'item {id}', 'price': id * 7919 % 1000, 'tags': ['a', 'b']} for id in range(10)]
class Server(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport
    def data_received(self, data):
        for _ in range(data.count(b'\r\n\r\n')):
            body = [json.dumps(sorted(map(dict, items), key=lambda item: item['price'])) for _ in range(times)][-1].encode()
            self.transport.write(b'HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s' % (len(body), body))
async def main():
    await (await asyncio.get_running_loop().create_server(Server, '127.0.0.1', port, backlog=4096)).serve_forever()
asyncio.run(main())
";

/// The result and the exit code of a command that has the whole machine.
fn corewise(harness: &Harness, arguments: &[&str]) -> BenchResult<(Value, Option<i32>)> {
    let mut command = Command::new(COREWISE);
    let output =
        command.args(arguments).arg("--json").current_dir(harness.folder.path()).stderr(Stdio::null()).output()?;
    Ok((serde_json::from_slice(&output.stdout)?, output.status.code()))
}

fn text(json: &Value, path: &str) -> String {
    let [estimate, low, high] =
        ["estimate", "low", "high"].map(|key| number(json, &format!("{path}/{key}")).unwrap_or(f64::NAN));
    format!("{estimate:.3} ({low:.3}-{high:.3})")
}

pub fn django(harness: &Harness) -> BenchResult<()> {
    journey(harness, "django", "p95<300ms")
}

pub fn wordpress(harness: &Harness) -> BenchResult<()> {
    journey(harness, "wordpress", "p95<500ms")
}

/// Searches for the capacity, and then holds a load at each side of the last interval.
fn journey(harness: &Harness, example: &str, slo: &str) -> BenchResult<()> {
    let stack = format!("{EXAMPLES}/{example}");
    let (mut widths, mut last) = (Vec::new(), Value::Null);
    for run in 1..=runs()? {
        (last, _) = corewise(harness, &["capacity", "--stack", &stack, "--slo", slo])?;
        println!(
            "run {run:>2}: {} users, measured for {} of {}",
            text(&last, "/capacity"),
            last["measured"],
            last["took"]
        );
        widths.push(half_width(&last, "/capacity"));
    }
    let width = median(widths);
    println!("median half-width {:.1}%, target 20%: {}", 100.0 * width, met_or_missed(width <= 0.2));
    for (users, expected) in
        [(number(&last, "/capacity/low")?.floor(), 0), ((1.3 * number(&last, "/capacity/high")?).ceil(), 1)]
    {
        let (_, code) =
            corewise(harness, &["load", "--stack", &stack, "--slo", slo, "--users", &users.to_string(), "-d", "3m"])?;
        println!(
            "{users} users for 3 minutes: exit code {code:?}, target {expected}: {}",
            met_or_missed(code == Some(expected))
        );
    }
    Ok(())
}

/// A gate of 5% on no change, and on 12% more work in the handler, which is about 10% less throughput.
pub fn gate(harness: &Harness) -> BenchResult<()> {
    for (program, file, source) in [("node", "server.js", NODE), ("python3", "server.py", PYTHON)] {
        std::fs::write(harness.folder.path().join(file), source)?;
        for (times, expected) in [(50, 0), (56, 1)] {
            let [old, new] = [("old", 50), ("new", times)]
                .map(|(name, times)| format!("{name}=command:{program} {file} {{{{port}}}} {times}"));
            let mut right = 0;
            for _ in 0..runs()? {
                let (json, code) = corewise(harness, &["compare", &old, &new, "--max-regression", "5%"])?;
                let [capacity, throughput] =
                    ["ratio", "throughput_ratio"].map(|key| text(&json, &format!("/candidates/0/{key}")));
                println!(
                    "{program}, 50 against {times}: capacity {capacity}, throughput {throughput}, {} starts, exit code {code:?}",
                    json["starts"]
                );
                right += u64::from(code == Some(expected));
            }
            println!(
                "exit code {expected} in {right} of {} runs, target 90%: {}",
                runs()?,
                met_or_missed(10 * right >= 9 * runs()?)
            );
        }
    }
    Ok(())
}
