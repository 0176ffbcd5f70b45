//! Capacities and ratios of real applications, at the default budgets.

use corewise_stack::profiling_options;
use serde_json::Value;

use crate::harness::{
    BenchResult, EXAMPLES, Harness, half_width, interval, met_or_missed, number, print_half_width, runs,
};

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

/// A server that groups, sorts and formats a list, on the JDK's own HTTP server.
const JAVA: &str = r#"
import java.util.*;
import java.util.stream.*;
public class Server {
    record Item(int id, String name, double price) {}
    public static void main(String[] arguments) throws Exception {
        var items = IntStream.range(0, 200).mapToObj(id -> new Item(id, "item " + id, id * 7919 % 1000 / 10.0)).toList();
        System.setProperty("sun.net.httpserver.nodelay", "true");
        var address = new java.net.InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0]));
        var server = com.sun.net.httpserver.HttpServer.create(address, 1024);
        server.createContext("/", exchange -> {
            var page = items.stream().sorted(Comparator.comparing(Item::price))
                .map(item -> String.format("%d %s %.2f", item.id(), item.name().replaceAll("(\\w+) (\\w+)", "$2 $1"), item.price()))
                .collect(Collectors.joining("\n")).getBytes();
            exchange.sendResponseHeaders(200, page.length);
            exchange.getResponseBody().write(page);
            exchange.close();
        });
        server.setExecutor(java.util.concurrent.Executors.newFixedThreadPool(4));
        server.start();
    }
}
"#;
const SCRIPTS: [(&str, &str, &str); 2] = [("node", "server.js", NODE), ("python3", "server.py", PYTHON)];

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
        (last, _) = harness.corewise_unpinned(&["capacity", "--stack", &stack, "--slo", slo])?;
        println!(
            "run {run:>2}: {} users, speed wandered by {}, measured for {} of {}",
            interval(&last, "/capacity"),
            last["speed"]["wander"],
            last["measured"],
            last["took"]
        );
        widths.push(half_width(&last, "/capacity"));
    }
    print_half_width("capacity", widths, 0.2);
    for (users, expected) in
        [(number(&last, "/capacity/low")?.floor(), 0), ((1.3 * number(&last, "/capacity/high")?).ceil(), 1)]
    {
        let (held, code) = harness.corewise_unpinned(&[
            "load",
            "--stack",
            &stack,
            "--slo",
            slo,
            "--users",
            &users.to_string(),
            "-d",
            "3m",
        ])?;
        println!(
            "{users} users for 3 minutes: p95 {} ms, exit code {code:?}, target {expected}: {}",
            held["latency_ms"]["p95"],
            met_or_missed(code == Some(expected))
        );
    }
    Ok(())
}

/// A cold JVM against the same process just after that. Another start would have other luck with its compiler.
pub fn jvm(harness: &Harness) -> BenchResult<()> {
    let source = harness.folder.path().join("Server.java");
    std::fs::write(&source, JAVA)?;
    for _ in 0..runs()? {
        let server = harness.start_own("jvm", &[("source", &source.to_string_lossy())])?;
        let (url, cpu) = (format!("http://{}/", server.address), harness.server_cpu.to_string());
        let search = ["capacity", &url, "--server-cpus", &cpu, "--slo", "p99<50ms", "--budget", "90s"];
        let ((cold, _), (warm, _)) = (harness.corewise_unpinned(&search)?, harness.corewise_unpinned(&search)?);
        let ratio = number(&cold, "/capacity/estimate")? / number(&warm, "/capacity/estimate")?;
        println!(
            "cold {} after a warm-up of {} s, warm {}: {ratio:.2}x, target 10%: {}",
            interval(&cold, "/capacity"),
            cold["warm_up_seconds"],
            interval(&warm, "/capacity"),
            met_or_missed((ratio - 1.0).abs() <= 0.1)
        );
    }
    Ok(())
}

/// The arguments of `compare` for one of the [`SCRIPTS`], whose new version does its work so many `times` where the old does 50.
fn versions(harness: &Harness, (program, file, source): (&str, &str, &str), times: u32) -> BenchResult<[String; 2]> {
    std::fs::write(harness.folder.path().join(file), source)?;
    Ok([("old", 50), ("new", times)]
        .map(|(name, times)| format!("{name}=command:{program} {file} {{{{port}}}} {times}")))
}

/// The half-widths of the ratios of capacity and of throughput, and the exit code.
fn compare(harness: &Harness, [old, new]: &[String; 2], flags: &[&str]) -> BenchResult<([f64; 2], Option<i32>)> {
    let (json, code) = harness.corewise_unpinned(&[&["compare", old, new], flags].concat())?;
    let paths = ["/candidates/0/ratio", "/candidates/0/throughput_ratio"];
    let [capacity, throughput] = paths.map(|path| interval(&json, path));
    println!("{new}: capacity {capacity}, throughput {throughput}, {} starts, exit code {code:?}", json["starts"]);
    Ok((paths.map(|path| half_width(&json, path)), code))
}

/// Each server against itself.
pub fn ratios(harness: &Harness) -> BenchResult<()> {
    let php = ["old=stack:nginx-php", "new=stack:nginx-php"].map(str::to_owned);
    for both in [versions(harness, SCRIPTS[0], 50)?, versions(harness, SCRIPTS[1], 50)?, php] {
        let each = (0..runs()?).map(|_| Ok(compare(harness, &both, &[])?.0)).collect::<BenchResult<Vec<_>>>()?;
        print_half_width("capacity", each.iter().map(|widths| widths[0]).collect(), 0.03);
        print_half_width("throughput", each.iter().map(|widths| widths[1]).collect(), 0.015);
    }
    Ok(())
}

/// A gate of 5% on no change, and on 12% more work in the handler, which is about 10% less throughput. The runs alternate
/// between the scripts.
pub fn gate(harness: &Harness) -> BenchResult<()> {
    for (times, expected) in [(50, 0), (56, 1)] {
        let mut right = 0;
        for script in SCRIPTS.into_iter().cycle().take(runs()? as usize) {
            let (_, code) = compare(harness, &versions(harness, script, times)?, &["--max-regression", "5%"])?;
            right += u64::from(code == Some(expected));
        }
        let runs = runs()?;
        println!(
            "exit code {expected} in {right} of {runs} runs, target 90%: {}",
            met_or_missed(10 * right >= 9 * runs)
        );
    }
    Ok(())
}

/// What Node.js and the JVM lose by the options that the profiler needs.
pub fn profiling_options(harness: &Harness) -> BenchResult<()> {
    let folder = harness.folder.path();
    std::fs::write(folder.join("server.js"), NODE)?;
    std::fs::write(folder.join("Server.java"), JAVA)?;
    let variables = profiling_options::variables(&profiling_options::write_preload(folder)?);
    for ((name, options), command) in variables.iter().zip(["node server.js {{port}} 50", "java Server.java {{port}}"])
    {
        let profiled = format!("profiled=command:env {name}={} {command}", shell_words::quote(options));
        let (json, _) =
            harness.corewise_unpinned(&["compare", &format!("command:{command}"), &profiled, "--budget", "2m"])?;
        let is_cheap = number(&json, "/candidates/0/throughput_ratio/low")? > 0.95;
        let ratio = interval(&json, "/candidates/0/throughput_ratio");
        println!("{name}: throughput {ratio}, target 0.95: {}", met_or_missed(is_cheap));
    }
    Ok(())
}

/// Whether a search from the stock preset finds a deployment that it can confirm to be better.
pub fn tune(harness: &Harness) -> BenchResult<()> {
    for _ in 0..runs()?.min(3) {
        let (json, _) =
            harness.corewise_unpinned(&["tune", "--stack", "nginx-php", "--workload", "support", "--budget", "5m"])?;
        let is_confirmed = number(&json, "/ratio/low")? > 1.0;
        println!("{} with {}: {}", interval(&json, "/ratio"), json["best"]["settings"], met_or_missed(is_confirmed));
    }
    Ok(())
}
