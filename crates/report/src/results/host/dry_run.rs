//! The result of `--dry-run`: what all deployments share, a map of the cores for each, then how each differs.

use std::collections::{BTreeMap, BTreeSet};

use corewise_model::cpus::CpuList;
use corewise_model::placement::{NicAssignment, PlacementPlan, ReplicaPlacement, SiteLayout, nic_names};
use corewise_model::results::host::{DryRunResult, PlannedDeployment};
use corewise_model::units::Count;
use corewise_model::verdict::Verdict;

use super::{aligned, short_cpu_list, show};
use crate::charts::placement::{CoreRole, nested};
use crate::format::{clauses, headed, list, plural, seconds};
use crate::summary::{Summary, labelled};
use crate::view::ResultView;

/// If the table is wider than this, the core maps and the CPU lists become separate tables.
const MAX_WIDTH: usize = 98;
/// A deployment's own settings are shown in its table row if they fit in this many columns.
const MAX_SETTINGS_WIDTH: usize = 40;
const HOST_SETTINGS: &str = "Host settings";

type Fact = (&'static str, String);

impl ResultView for DryRunResult {
    fn summaries(&self) -> Vec<Summary> {
        let are_short = self.deployments.iter().all(|one| own_settings(self, one).len() <= MAX_SETTINGS_WIDTH);
        let details = |one| {
            let settings = Some(own_settings(self, one)).filter(|own| !are_short && !own.is_empty());
            settings.map(|own| ("Settings", own)).into_iter().chain(details(one)).collect::<Vec<_>>()
        };
        let all: Vec<_> = self.deployments.iter().map(details).collect();
        let is_common = |fact: &Fact| all.iter().all(|facts| facts.contains(fact));
        let common = all.iter().take(1).flatten().filter(|fact| is_common(fact)).cloned();
        let top = Summary {
            aside: Some("nothing was started or changed".to_owned()),
            facts: labelled(without_repeated_labels(common_facts(self).into_iter().chain(common))),
            drawing: drawing(self, are_short),
            ..Summary::new(Verdict::Pass, format!("The plan for {}", self.command))
        };
        let per_deployment = self.deployments.iter().zip(&all).filter_map(|(one, facts)| {
            let mut own: Vec<_> = facts.iter().filter(|fact| !is_common(fact)).cloned().collect();
            let first = &self.deployments.iter().find(|other| other.host_settings == one.host_settings)?.deployment;
            if *first != one.deployment && own.extract_if(.., |fact| fact.0 == HOST_SETTINGS).count() > 0 {
                own.push((HOST_SETTINGS, format!("the same as '{first}'")));
            }
            let facts = labelled(without_repeated_labels(own.into_iter()));
            (!facts.is_empty()).then(|| Summary { facts, ..Summary::new(Verdict::Pass, one.deployment.to_string()) })
        });
        [top].into_iter().chain(per_deployment).collect()
    }
}

/// Blanks a label that repeats the one before.
fn without_repeated_labels(facts: impl Iterator<Item = Fact>) -> impl Iterator<Item = Fact> {
    facts.scan("", |last, (label, value)| {
        Some((if std::mem::replace(last, label) == label { "" } else { label }, value))
    })
}

fn common_facts(run: &DryRunResult) -> Vec<Fact> {
    let host = &run.host;
    let allowed =
        (host.allowed != host.online).then(|| format!("; corewise may use CPU {}", short_cpu_list(&host.allowed)));
    let settings = run.deployments.iter().take(1).flat_map(|first| &first.settings);
    let common = settings.filter(|(key, value)| is_common(run, key, value) && !value.is_empty());
    let has_several_targets = run.deployments.iter().any(|one| one.deployment.candidate.is_some());
    let facts = [
        ("Target", if has_several_targets { String::new() } else { run.target.clone() }),
        ("Workload", run.workload.clone()),
        ("SLO", Vec::from_iter(run.slos.iter().map(clauses)).join("; ")),
        ("Time", run.seconds.map(|time| format!("about {}", seconds(time))).unwrap_or_default()),
        ("Machine", show::counts(host) + &allowed.unwrap_or_default()),
        ("Settings", list(common.map(|(key, value)| format!("{key}={value}")))),
    ];
    facts.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

fn is_common(run: &DryRunResult, key: &str, value: &String) -> bool {
    run.deployments.iter().all(|one| one.settings.get(key) == Some(value))
}

/// The settings of a deployment that are neither common to all deployments nor part of its name.
fn own_settings(run: &DryRunResult, one: &PlannedDeployment) -> String {
    let own = one.settings.iter().filter(|(key, value)| !is_common(run, key, value) && !value.is_empty());
    let unnamed = own.filter(|(key, _)| !one.deployment.settings.contains_key(*key));
    list(unnamed.map(|(key, value)| format!("{key}={value}")))
}

fn drawing(run: &DryRunResult, with_settings: bool) -> Vec<String> {
    let line = |one: &PlannedDeployment| {
        let is_unnamed = run.deployments.len() == 1 && one.deployment.is_default();
        let name = if is_unnamed { String::new() } else { one.deployment.to_string() };
        let (plan, cpus) = (&one.plan, one.plan.generator_cpus());
        let loops =
            if plan.loops.len() > cpus.len() { format!(" ({} loops)", plan.loops.len()) } else { String::new() };
        let settings = if with_settings { own_settings(run, one) } else { String::new() };
        vec![name, core_map(plan), short_cpu_list(&plan.server), short_cpu_list(&cpus) + &loops, settings]
    };
    let rows = headed(["", "Cores", "Server CPUs", "Generator CPUs", "Settings"], run.deployments.iter().map(line));
    let columns = |kept: &[usize]| {
        aligned(&Vec::from_iter(rows.iter().map(|row| kept.iter().map(|&at| row[at].clone()).collect())))
    };
    let whole = aligned(&rows);
    let blocks = if whole.iter().all(|line| line.len() <= MAX_WIDTH) {
        vec![whole, vec![legend(run)]]
    } else {
        vec![columns(&[0, 1]), vec![legend(run)], columns(&[0, 2, 3, 4])]
    };
    blocks.join(&String::new())
}

fn core_map(plan: &PlacementPlan) -> String {
    let node = |caches: &Vec<Vec<char>>| Vec::from_iter(caches.iter().map(String::from_iter)).join(" ");
    let package = |nodes: &Vec<_>| format!("[{}]", Vec::from_iter(nodes.iter().map(node)).join("|"));
    nested(&plan.cores, |core| CoreRole::of(core, plan).mark()).iter().map(package).collect()
}

fn legend(run: &DryRunResult) -> String {
    let entry = |role: CoreRole| match role {
        CoreRole::Replica(_) => "0, 1, 2... replicas".to_owned(),
        _ => format!("{} {}", role.mark(), role.name()),
    };
    let packages = nested(&run.host.cores, |_| ());
    let divisions = [
        Some("[ ] a package"),
        packages.iter().any(|nodes| nodes.len() > 1).then_some("| between nodes"),
        packages.iter().flatten().any(|caches| caches.len() > 1).then_some("a gap between caches"),
    ];
    let roles = CoreRole::used(run.deployments.iter().map(|one| &one.plan)).into_iter().map(entry);
    format!("{}; {}", list(roles), list(divisions.into_iter().flatten()))
}

fn details(PlannedDeployment { plan, host_settings, .. }: &PlannedDeployment) -> Vec<Fact> {
    let mut facts = Vec::new();
    if plan.replicas.len() > 1 || plan.replicas.iter().any(|it| !it.nodes.is_empty() || !it.nics.is_empty()) {
        facts.extend(replicas(&plan.replicas).map(|line| ("Replicas", line)));
    }
    let mut alike = BTreeMap::<_, BTreeSet<_>>::new();
    for one in plan.replicas.iter().flat_map(|replica| &replica.nics) {
        alike.entry(nic_details(one)).or_default().insert(one.nic.as_str());
    }
    let nic_lines = BTreeSet::from_iter(alike.into_iter().map(|(text, names)| nic_names(names) + &text));
    facts.extend(nic_lines.into_iter().map(|line| ("NICs", line)));
    facts.extend(plan.workers_per_core.map(|Count(count)| ("Workers", format!("{count} for each core"))));
    facts.extend(pinning(plan).map(|text| ("Pinning", text.to_owned())));
    facts.extend((plan.site == SiteLayout::Copied).then(|| ("Site", "a copy on each replica's nodes".to_owned())));
    facts.extend(host_settings.iter().map(|line| (HOST_SETTINGS, line.clone())));
    let shared = format!("The generator shares a core with the server, on CPU {}.", plan.shared);
    let notes = plan.notes.iter().cloned().chain((!plan.shared.is_empty()).then_some(shared));
    facts.extend(notes.map(|note| ("Note", note)));
    facts
}

/// A line for each group of consecutive replicas with the same memory nodes and NICs.
fn replicas(all: &[ReplicaPlacement]) -> impl Iterator<Item = String> {
    all.chunk_by(|a, b| (&a.nodes, &a.nics) == (&b.nodes, &b.nics)).map(|alike| {
        let cpus: CpuList = alike.iter().flat_map(|replica| replica.cpus.to_vec()).collect();
        let ReplicaPlacement { nodes, nics, .. } = &alike[0];
        let parts = [
            Some(format!("{} on CPU {}", alike.len(), short_cpu_list(&cpus))),
            (!nodes.is_empty()).then(|| format!("memory on node {}", short_cpu_list(nodes))),
            (!nics.is_empty()).then(|| format!("fed by {}", nic_names(nics.iter().map(|one| one.nic.as_str())))),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
    })
}

/// The text after a NIC's name: its address, its node and its queues.
fn nic_details(NicAssignment { address, node, queue_cpus, .. }: &NicAssignment) -> String {
    let address = address.map_or(String::new(), |address| format!(" ({address})"));
    let node = node.map_or(String::new(), |node| format!(" on node {node}"));
    let cpus: CpuList = queue_cpus.iter().copied().collect();
    format!("{address}{node}: {} for CPU {}", plural(queue_cpus.len(), "queue"), short_cpu_list(&cpus))
}

fn pinning(plan: &PlacementPlan) -> Option<&'static str> {
    let mut worker_cpus = plan.replicas.iter().flat_map(|replica| &replica.worker_cpus).peekable();
    worker_cpus.peek()?;
    let is_one_core = |cpus: &CpuList| plan.cores.iter().filter(|core| core.holds_any(cpus)).count() == 1;
    Some(if worker_cpus.all(is_one_core) { "each worker to one core" } else { "each worker to the cores of one cache" })
}
