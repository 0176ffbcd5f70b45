//! Live progress on standard error: a line for each finished trial and, on a terminal, a bar for the one under way.

use std::time::Duration;

use corewise_model::cpus::CpuList;
use corewise_model::run::{HostMetadata, RunMetadata};
use corewise_model::trial::TrialSpec;
use corewise_report::printable;
use indicatif::{ProgressBar, ProgressState, ProgressStyle};

use crate::output::note;

/// Long, because each redraw takes time from the CPUs that are being measured.
const REDRAW_INTERVAL: Duration = Duration::from_millis(500);
const BAR_WIDTH: usize = 24;
const MAX_NAMED_HOSTS: usize = 4;

pub struct Progress(ProgressBar);

impl Progress {
    /// `spent` of the `expected` time has passed already. The CPUs are shown only if the server `has_fixed_cpus`.
    pub fn begin(metadata: &RunMetadata, has_fixed_cpus: bool, spent: Duration, expected: Duration) -> Self {
        note(&printable(&format!("Measuring {} with {}", metadata.target, metadata.workload)));
        let seconds = expected.saturating_sub(spent).as_secs_f64().ceil();
        let mut remarks = if has_fixed_cpus { placements(&metadata.hosts) } else { Vec::new() };
        remarks.extend((seconds > 0.0).then(|| format!("about {seconds} s")));
        if !remarks.is_empty() {
            note(&printable(&format!("({})", remarks.join("; "))));
        }
        let time = move |state: &ProgressState, out: &mut dyn std::fmt::Write| {
            let passed = spent + state.elapsed();
            let full = (passed.div_duration_f64(expected).min(1.0) * BAR_WIDTH as f64) as usize;
            let (done, rest) = ("█".repeat(full), "░".repeat(BAR_WIDTH - full));
            _ = write!(out, "{done}{rest} {}/{} s", passed.as_secs(), expected.as_secs());
        };
        let style =
            ProgressStyle::with_template("{time} {wide_msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = ProgressBar::new_spinner().with_style(style.with_key("time", time));
        if !bar.is_hidden() {
            bar.enable_steady_tick(REDRAW_INTERVAL);
        }
        Self(bar)
    }

    pub fn running(&self, spec: &TrialSpec) {
        self.0.set_message(spec.load.to_string());
    }

    pub fn line(&self, line: &str) {
        self.0.suspend(|| note(line));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
        note("");
    }
}

/// Where the server and the generator run.
fn placements(hosts: &[HostMetadata]) -> Vec<String> {
    let part = |role: &str, cpus: fn(&HostMetadata) -> &CpuList| {
        let used: Vec<_> = hosts.iter().filter(|host| !cpus(host).is_empty()).collect();
        let named: Vec<_> = used.iter().map(|host| format!("{} CPU {}", host.name, cpus(host))).collect();
        Some(match used.len() {
            0 => return None,
            1 if hosts.len() == 1 => format!("{role} on CPU {}", cpus(used[0])),
            1 => format!("{role} on {}", named[0]),
            2..=MAX_NAMED_HOSTS => format!("{role}s on {}", named.join(", ")),
            count => format!("{count} {role}s with {} CPUs", used.iter().map(|host| cpus(host).len()).sum::<usize>()),
        })
    };
    let parts = [part("server", |host| &host.server_cpus), part("generator", |host| &host.generator_cpus)];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    if hosts.len() == 1 { vec![parts.join(", ")] } else { parts }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(name: &str, server: &str, generator: &str) -> HostMetadata {
        let metadata = serde_json::json!({
            "name": name, "kernel": "", "packages": 1, "cores": 8, "cpus": "0-7",
            "server_cpus": server, "generator_cpus": generator,
        });
        serde_json::from_value(metadata).unwrap()
    }

    #[test]
    fn hosts_are_named_if_there_are_several_and_counted_if_there_are_many() {
        assert_eq!(placements(&[host("a", "0", "1")]), ["server on CPU 0, generator on CPU 1"]);
        let mut hosts = vec![host("web", "0-7", ""), host("a", "", "0-1"), host("b", "", "2")];
        assert_eq!(placements(&hosts), ["server on web CPU 0-7", "generators on a CPU 0-1, b CPU 2"]);
        hosts.extend(vec![host("c", "", "0-3"); 3]);
        assert_eq!(placements(&hosts[1..]), ["5 generators with 15 CPUs"]);
    }
}
