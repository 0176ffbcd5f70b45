//! Many agents under one controller. Each has a network namespace, so that nginx's log tells them apart. Needs root.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use procfs::process::Process;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::harness::{BenchResult, COREWISE, Harness, met_or_missed, number, wait_until};

const AGENTS: usize = 64;
const URL: &str = "http://10.9.0.1/";
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Hosts h0, h1 and so on, each with a link to this one, which runs nginx and forwards between them.
const NETWORK: &str = r#"
mount -t tmpfs -o mode=755 none /run
ip link set lo up
sysctl -qw net.ipv4.ip_forward=1
for n in $(seq 0 "$0"); do
    ip netns add "h$n"
    ip link add "h$n" up type veth peer eth0 netns "h$n"
    ip address add 10.9.0.1 peer "10.9.1.$n" dev "h$n"
    printf '%s\n' 'link set lo up' 'link set eth0 up' "address add 10.9.1.$n peer 10.9.0.1 dev eth0" \
        'route add default via 10.9.0.1' | ip -n "h$n" -batch -
done
cat >/run/nginx.conf <<CONFIG
master_process off; pid /run/nginx.pid; events { worker_connections 1000; }
http {
    log_format arrival '\$msec \$remote_addr'; access_log $PWD/arrivals arrival buffer=64k flush=100ms;
    server { listen 80; return 200 ok; }
}
CONFIG
nginx -e stderr -c /run/nginx.conf
echo ready; cat"#;

pub fn agents(harness: &Harness) -> BenchResult<()> {
    let network = Network::new(harness)?;
    start_and_cost(&network)?;
    for rate in [1000, 16_000] {
        println!("control traffic of one agent, in a 5 s trial at {rate}/s: {} bytes", traffic(&network, rate)?);
    }
    for (ending, signal) in [("killed", Signal::KILL), ("silent", Signal::STOP)] {
        let took = time_to_clean_up(&network, signal)?.as_secs_f64();
        println!("controller {ending}: all is gone after {took:.1} s, target 10 s: {}", met_or_missed(took < 10.0));
    }
    Ok(())
}

fn start_and_cost(network: &Network) -> BenchResult<()> {
    let began = Instant::now();
    // Each agent sends every 10 ms, so its first request comes at most so long after its start.
    let mut controller =
        network.start(&format!("{URL} -R {} -d 20s --arrivals uniform {}", AGENTS * 100, all_agents()))?;
    let (process, mut peak_kib) = (Process::new(controller.0.id().cast_signed())?, 0);
    // A process that has ended but is not yet waited for has no memory, and still has its CPU time.
    while let Some(kib) = process.status()?.vmhwm {
        peak_kib = peak_kib.max(kib);
        sleep(POLL_INTERVAL);
    }
    let (stat, took) = (process.stat()?, began.elapsed().as_secs_f64());
    let ok = number(&network.result(&mut controller)?, "/requests/ok")?;

    sleep(Duration::from_millis(200));
    let (log, mut first) = (fs::read_to_string(network.harness.folder.path().join("arrivals"))?, BTreeMap::new());
    for (time, source) in log.lines().filter_map(|line| line.split_once(' ')) {
        first.entry(source).or_insert(time.parse::<f64>()? * 1e3);
    }
    let times = || first.values().copied();
    let spread = times().fold(f64::MIN, f64::max) - times().fold(f64::MAX, f64::min);
    let met = met_or_missed(first.len() == AGENTS && spread < 50.0);
    println!("first requests of {} agents: within {spread:.0} ms, target 50 ms: {met}", first.len());
    let logged = log.lines().count() as f64;
    println!("ok: {ok}, logged: {logged}, target equal: {}", met_or_missed(ok == logged));
    let share = (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64 / took * 100.0;
    println!("controller's CPU: {share:.1}% of a core, target 5%: {}", met_or_missed(share < 5.0));
    let mib = peak_kib as f64 / 1024.0;
    println!("controller's memory: {mib:.0} MiB, target 200 MiB: {}", met_or_missed(mib < 200.0));
    Ok(())
}

/// The bytes that one agent's control connection carries in both directions, from its launch to its end.
fn traffic(network: &Network, rate: u32) -> BenchResult<u64> {
    let tapped = format!(r#"exec:sh -c 'tee -a tap{rate} | "$@" | tee -a tap{rate}' sh ip netns exec h1"#);
    network.result(&mut network.start(&format!("{URL} -R {rate} -d 5s --agent {}", shell_words::quote(&tapped)))?)?;
    Ok(fs::metadata(network.harness.folder.path().join(format!("tap{rate}")))?.len())
}

/// To its agents, a controller that is stopped is one that is cut off: its pipes stay open, and nothing comes.
fn time_to_clean_up(network: &Network, signal: Signal) -> BenchResult<Duration> {
    let stack = "--stack nginx --on 'exec:ip netns exec h0'";
    let controller = network.start(&format!("{stack} -R {} -d 10m {}", AGENTS * 20, all_agents()))?;
    let connections = || network.output("ip netns exec h0 ss -Htn state established");
    wait_until("the load flows", POLL_INTERVAL, || Ok(connections()?.lines().count() >= AGENTS))?;
    let below = corewise_host::process::tree(&[controller.0.id().cast_signed()]);
    let others = below.into_iter().filter(|&pid| pid != controller.0.id().cast_signed());
    let processes: Vec<_> = others.filter_map(|pid| Process::new(pid).ok()).collect();
    kill_process(Pid::from_child(&controller.0), signal)?;
    let is_gone = |process: &Process| process.stat().map_or(true, |stat| stat.state == 'Z');
    wait_until("all is gone", POLL_INTERVAL, || Ok(processes.iter().all(is_gone)))
}

fn all_agents() -> String {
    (1..=AGENTS).map(|n| format!("--agent 'exec:ip netns exec h{n}' ")).collect::<String>() + "-t 1"
}

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

struct Network<'a> {
    harness: &'a Harness,
    holder: KillOnDrop,
}

impl<'a> Network<'a> {
    fn new(harness: &'a Harness) -> BenchResult<Self> {
        let mut command = Command::new("unshare");
        command.args([
            "--net",
            "--mount",
            "--pid",
            "--fork",
            "--kill-child",
            "sh",
            "-ec",
            NETWORK,
            &AGENTS.to_string(),
        ]);
        let mut holder =
            command.current_dir(harness.folder.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let ready = holder.stdout.take().and_then(|output| BufReader::new(output).lines().next());
        let network = Self { harness, holder: KillOnDrop(holder) };
        ready.map(|_| network).ok_or_else(|| "cannot build the network; this needs root, ip and nginx".into())
    }

    fn command(&self, line: &str) -> BenchResult<Command> {
        let mut command = Command::new("nsenter");
        command.args(["--target", &self.holder.0.id().to_string(), "--net", "--mount", "env", "--chdir"]);
        command.arg(self.harness.folder.path()).args(shell_words::split(line)?);
        Ok(command)
    }

    fn output(&self, line: &str) -> BenchResult<String> {
        Ok(String::from_utf8(self.command(line)?.output()?.stdout)?)
    }

    fn start(&self, arguments: &str) -> BenchResult<KillOnDrop> {
        let mut command = self.command(&format!("{} load {arguments} --json", shell_words::quote(COREWISE)))?;
        command.stdout(File::create(self.harness.folder.path().join("output"))?).stderr(Stdio::null());
        Ok(KillOnDrop(command.spawn()?))
    }

    fn result(&self, controller: &mut KillOnDrop) -> BenchResult<Value> {
        controller.0.wait()?;
        let result: Value = serde_json::from_slice(&fs::read(self.harness.folder.path().join("output"))?)?;
        number(&result, "/requests/ok").map(|_| result)
    }
}
