//! Dumps and interrupt listings of real machines, compared with the output of lstopo and lscpu.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use corewise_host::interrupts::{Interrupt, Interrupts};
use corewise_host::{Topology, nics};

use crate::machine::Machine;
use crate::properties;

/// Each file whose name holds `part`, with its expected keys, values and the tools that gave them.
fn expected(part: &str) -> BTreeMap<PathBuf, Vec<[String; 3]>> {
    let corpus = PathBuf::from(std::env::var_os("COREWISE_CORPUS").expect("COREWISE_CORPUS names the corpus"));
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for line in fs::read_to_string(corpus.join("expected.tsv")).unwrap().lines() {
        if let [file, key, value, tool] = line.split('\t').collect::<Vec<_>>()[..]
            && file.starts_with("topology/")
            && file.contains(part)
        {
            files.entry(corpus.join(file)).or_default().push([key, value, tool].map(str::to_owned));
        }
    }
    assert!(!files.is_empty(), "the corpus has no {part}");
    files
}

fn unpacked(archive: &Path) -> Topology {
    let folder = tempfile::tempdir().unwrap();
    assert!(Command::new("tar").arg("xf").arg(archive).arg("-C").arg(folder.path()).status().unwrap().success());
    let inner = fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
    Topology::read(if folder.path().join("sys").exists() { folder.path() } else { &inner }).unwrap()
}

#[test]
#[ignore = "needs COREWISE_CORPUS, tar and bzip2"]
fn corpus_dumps_have_the_expected_counts_and_get_valid_plans() {
    for (archive, metadata) in expected(".tar.") {
        let topology = unpacked(&archive);
        let counts = topology.report().counts;
        // lstopo hides the nodes that hold a GPU's memory.
        let with_cpus = topology.nodes.iter().filter(|node| !node.cpus.is_empty()).map(|node| node.id.to_string());
        for [key, value, tool] in &metadata {
            let found = match key.as_str() {
                "numa_node_ids" => Vec::from_iter(with_cpus.clone()).join(","),
                "numa_nodes" if tool.starts_with("lstopo") => with_cpus.clone().count().to_string(),
                "numa_nodes" => counts.numa_nodes.to_string(),
                "packages" => counts.packages.to_string(),
                "l3_groups" => counts.l3_groups.unwrap().to_string(),
                "cores" => counts.cores.to_string(),
                "online_cpus" => counts.online_cpus.to_string(),
                "allowed_cpus" => counts.allowed_cpus.to_string(),
                "cpu_kinds" => counts.cpu_kinds.to_string(),
                _ => panic!("{key}"),
            };
            assert_eq!(found, *value, "{key} of {}", archive.display());
        }
        let lists = |key: &str| metadata.iter().any(|entry| entry[0] == key);
        assert_eq!(counts.allowed_cpus < counts.online_cpus, lists("allowed_cpus"), "{}", archive.display());
        assert_eq!(counts.cpu_kinds > 1, lists("cpu_kinds"), "{}", archive.display());
        properties::check_random_plans(&topology, 200);
    }
}

#[test]
#[ignore = "needs COREWISE_CORPUS"]
fn corpus_interrupt_listings_have_their_queues() {
    for (file, metadata) in expected("interrupts-") {
        let text = fs::read_to_string(&file).unwrap();
        let listing = Interrupts::parse(&text);
        let queues = listing.lines.iter().filter_map(Interrupt::queue).count();
        for [key, value, _] in metadata {
            let found = match key.as_str() {
                "cpus" => listing.cpus.len(),
                "numbered_irqs" => listing.lines.len(),
                "nic_queue_irqs" => queues,
                _ => panic!("{key}"),
            };
            assert_eq!(found.to_string(), value, "{key} of {}", file.display());
        }
        let machine = Machine::empty();
        machine.write("proc/interrupts", &text);
        let owned: usize = nics(machine.0.path()).iter().map(|nic| nic.interrupts.len()).sum();
        assert_eq!(owned, queues - text.matches(":fdir-").count(), "{}", file.display());
    }
}
