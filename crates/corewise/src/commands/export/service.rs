//! For each process of an export: a script that starts it, a systemd unit, and a drop-in that places it.

use std::collections::BTreeMap;
use std::path::Path;

use corewise_model::cpus::CpuList;
use corewise_stack::{ExportedStack, Invocation, Service};

use super::files::Files;

/// Each service with a name that suits a file and a unit, and that no other has.
pub fn named(export: &ExportedStack) -> impl Iterator<Item = (String, &Service)> {
    let mut seen = BTreeMap::<String, usize>::new();
    export.services.iter().map(move |service| {
        let tier = service.tier.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let replica = service.replica.map(|index| format!("-replica-{index}")).unwrap_or_default();
        let name = format!("{tier}{}{replica}", if service.once { "-setup" } else { "" });
        match *seen.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1) {
            1 => (name, service),
            count => (format!("{name}.{count}"), service),
        }
    })
}

pub fn script_name(name: &str) -> String {
    format!("start-{name}.sh")
}

pub fn unit_name(name: &str) -> String {
    format!("corewise-{name}.service")
}

/// The programs start in `directory`, if that matters to them. `command` gives the shell lines that start each.
pub fn files(
    export: &ExportedStack,
    folder: &Path,
    directory: Option<&Path>,
    mut command: impl FnMut(&Invocation) -> String,
) -> Files {
    let (mut files, mut before) = (Files::new(), None);
    for (name, service) in named(export) {
        files.insert(script_name(&name), script(&command(&service.run), directory));
        if !service.once {
            let path = format!("systemd/{}", unit_name(&name));
            files.insert(format!("{path}.d/placement.conf"), drop_in(service));
            files.insert(path, unit(&name, before.replace(unit_name(&name)), folder));
        }
    }
    files
}

fn script(command: &str, directory: Option<&Path>) -> String {
    let enter = directory.map(|path| format!("cd {} || exit\n", shell_words::quote(&path.to_string_lossy())));
    format!("#!/bin/sh\nulimit -n \"$(ulimit -Hn)\"\n{}{command}\n", enter.unwrap_or_default())
}

/// A service's systemd unit. Its output goes to a file, since some servers open /dev/stderr, which fails on the journal's socket.
fn unit(name: &str, before: Option<String>, folder: &Path) -> String {
    let folder = folder.display().to_string().replace('%', "%%");
    let after = before.map(|unit| format!(" {unit}")).unwrap_or_default();
    format!(
        "[Unit]\nDescription={name}, as corewise measured it\nWants=network-online.target\n\
         After=network-online.target{after}\n\n\
         [Service]\nExecStart=/bin/sh \"{folder}/{}\"\nStandardOutput=append:{folder}/{name}.log\nLimitNOFILE={}\n\
         Restart=on-failure\n\n\
         [Install]\nWantedBy=multi-user.target\n",
        script_name(name),
        corewise_sys::descriptors::hard_limit(),
    )
}

fn drop_in(service: &Service) -> String {
    // An empty value clears what the unit may say, which a second one would only add to.
    let mut text = format!("[Service]\nCPUAffinity=\nCPUAffinity={}\n", service.cpus);
    if !service.nodes.is_empty() {
        text += &format!("NUMAPolicy=bind\nNUMAMask=\nNUMAMask={}\n", nodes(service));
    }
    text
}

/// A service's NUMA nodes, which are written in the syntax of a CPU list.
pub fn nodes(service: &Service) -> CpuList {
    service.nodes.iter().copied().collect()
}
