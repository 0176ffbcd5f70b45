//! What is needed to repeat a run: its command, its hosts and the stack's configuration files.

use std::collections::{BTreeMap, BTreeSet};

use corewise_model::run::{HostMetadata, StoredRun};
use serde::Serialize;

use crate::format::list;
use crate::summary::labelled;

#[derive(Serialize)]
pub struct Repeat<'a> {
    /// The command that repeats the run. None if the run has no study.
    command: Option<String>,
    /// A heading and facts for each group of identical hosts.
    hosts: Vec<(String, Vec<(String, String)>)>,
    /// The name and text of the first version of each configuration file.
    files: Vec<(&'a str, &'a str)>,
    /// The lines that differ in later versions of those files, each under a heading.
    changes: Vec<(String, String)>,
}

impl<'a> Repeat<'a> {
    pub fn new(run: &'a StoredRun) -> Self {
        let question = &run.metadata.question;
        let flag = if question == "cost" { "" } else { "--study " };
        let command = (!run.study.is_empty()).then(|| format!("corewise {question} {flag}study.toml"));
        let mut repeat = Self { command, hosts: hosts(&run.metadata.hosts), files: Vec::new(), changes: Vec::new() };

        let mut configs: Vec<_> = run.configs.iter().map(|(name, text)| (split(name), name, text)).collect();
        configs.sort();
        let mut firsts = BTreeMap::new();
        for ((trial, file), name, text) in configs {
            let Some(first) = firsts.get(file) else {
                firsts.insert(file, text);
                repeat.files.push((name, text));
                continue;
            };
            let trial = trial.and_then(|number| run.trials.get(number.checked_sub(1)?));
            let heading = trial.map_or(name.clone(), |trial| format!("{name} ({})", trial.spec.deployment));
            repeat.changes.extend(changes(first, text).map(|lines| (heading, lines)));
        }
        repeat
    }
}

/// Splits `trial-007.nginx.conf` into 7 and `nginx.conf`. The number is that of the deployment's first trial.
fn split(name: &str) -> (Option<usize>, &str) {
    let numbered = name.strip_prefix("trial-").and_then(|rest| rest.split_once('.'));
    numbered.and_then(|(number, file)| Some((Some(number.parse().ok()?), file))).unwrap_or((None, name))
}

/// The lines that only one of two files has, since the whole files of a long search would be too large.
fn changes(first: &str, later: &str) -> Option<String> {
    let only_in = |text: &str, other: &str, sign: char| {
        let shared = BTreeSet::from_iter(other.lines());
        text.lines().filter(|line| !shared.contains(line)).map(|line| format!("{sign} {}\n", line.trim())).collect()
    };
    let lines: [String; 2] = [only_in(first, later, '-'), only_in(later, first, '+')];
    Some(lines.concat()).filter(|lines| !lines.is_empty())
}

fn hosts(all: &[HostMetadata]) -> Vec<(String, Vec<(String, String)>)> {
    let mut groups: Vec<(Vec<&str>, _)> = Vec::new();
    for host in all {
        let facts = facts(host);
        match groups.iter_mut().find(|(_, group_facts)| *group_facts == facts) {
            Some((names, _)) => names.push(&host.name),
            None => groups.push((vec![&host.name], facts)),
        }
    }
    let section = |(names, facts): (Vec<&str>, Vec<_>)| match names[..] {
        [name] => (format!("Host {name}"), facts),
        _ => (format!("{} identical hosts", names.len()), [labelled([("Names", list(names))]), facts].concat()),
    };
    groups.into_iter().map(section).collect()
}

fn facts(host: &HostMetadata) -> Vec<(String, String)> {
    let memory = host.memory_bytes.map(|bytes| format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)));
    let facts = [
        ("Kernel", host.kernel.clone()),
        ("Processor", host.cpu_model.clone().unwrap_or_default()),
        ("Packages", host.packages.to_string()),
        ("Cores", host.cores.to_string()),
        ("Memory", memory.unwrap_or_default()),
        ("CPUs allowed", host.cpus.to_string()),
        ("Server CPUs", host.server_cpus.to_string()),
        ("Generator CPUs", host.generator_cpus.to_string()),
    ];
    labelled(facts.into_iter().filter(|(_, value)| !value.is_empty()))
}
