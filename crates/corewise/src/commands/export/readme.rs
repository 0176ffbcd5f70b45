//! The README of an export.

use std::path::Path;

use corewise_stack::{ExportedStack, Service};
use shell_words::quote;

use super::files::{APPLY_SCRIPT, FILL_IN, Files, UNDO_SCRIPT};
use super::service::{named, nodes, script_name, unit_name};

/// `values` is the private file that the scripts read.
pub fn text(export: &ExportedStack, files: &Files, folder: &Path, values: Option<&Path>) -> String {
    let scheme = if export.certificate.is_some() { "https" } else { "http" };
    let urls: Vec<_> = export.addresses.iter().map(|address| format!("{scheme}://{address}/")).collect();
    let balancer = if urls.len() > 1 { ", one for each replica; spread your clients over them" } else { "" };
    let opening = format!(
        "# An exported deployment\n\nIt listens on {}{balancer}. Its paths are in `{}`, so edit them if you move it.",
        urls.join(" and "),
        folder.display()
    );
    let parts =
        [vec![opening], preparations(export, files, values), running(export, folder), pinning(export), host(files)];
    parts.concat().join("\n\n") + "\n"
}

fn code_block(lines: impl IntoIterator<Item = String>) -> String {
    format!("```sh\n{}\n```", Vec::from_iter(lines).join("\n"))
}

fn shell_word(path: &Path) -> String {
    quote(&path.to_string_lossy()).into_owned()
}

fn listed(names: impl Iterator<Item = impl AsRef<str>>) -> Option<String> {
    Some(names.map(|name| format!("`{}`", name.as_ref())).collect::<Vec<_>>().join(", ")).filter(|it| !it.is_empty())
}

fn preparations(export: &ExportedStack, files: &Files, values: Option<&Path>) -> Vec<String> {
    let site = export.site.as_ref().map(|site| {
        format!("The document root is `{}`. Put your site there, or replace it with a link.", site.display())
    });
    let account = export.account.as_ref().map(|account| match &*account.user {
        "root" => {
            "**The workers run as root**, since this folder is closed to other users. For real clients, export to \
                   one that is open, such as /srv/www."
                .to_owned()
        }
        user => format!("Start it as root. The workers run as `{user}`, who must be able to reach this folder."),
    });
    let unfinished = listed(files.iter().filter(|(_, text)| text.contains(FILL_IN)).map(|(name, _)| name));
    let kept = values.map(|path| format!(" The scripts need no change where they can read `{}`.", path.display()));
    let credentials = unfinished.map(|names| {
        format!("Values that may be secret are left out: replace `{FILL_IN}` in {names}.{}", kept.unwrap_or_default())
    });
    let certificate = export.certificate.as_ref().map(|[certificate, key]| {
        let request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost";
        let command = code_block([format!("{request} -out {} -keyout {}", shell_word(certificate), shell_word(key))]);
        format!("It needs a certificate and its key. Put yours at these paths, or make a pair to try it:\n\n{command}")
    });
    let is_local = export.addresses.iter().all(|address| address.ip().is_loopback());
    let reach = is_local.then(|| {
        "The stacks that come with corewise listen on that address alone, until you change it in their files. A command \
         or a stack of your own listens where it chooses, perhaps on every interface."
            .to_owned()
    });
    [reach, site, account, credentials, certificate].into_iter().flatten().collect()
}

fn running(export: &ExportedStack, folder: &Path) -> Vec<String> {
    let by_hand = |(name, service): (String, &Service)| {
        let memory = if service.nodes.is_empty() { String::new() } else { format!("numactl -m {} ", nodes(service)) };
        let note = if service.once { "  # the first time only" } else { "" };
        format!("taskset -c {} {memory}{}{note}", service.cpus, shell_word(&folder.join(script_name(&name))))
    };
    let units: Vec<_> = named(export).filter(|(_, service)| !service.once).map(|(name, _)| unit_name(&name)).collect();
    let after_setup = if units.len() < export.services.len() { ", once it has been set up by hand" } else { "" };
    vec![
        "## Run it".to_owned(),
        "In this order, each in a terminal of its own:".to_owned(),
        code_block(named(export).map(by_hand)),
        format!("Or under systemd{after_setup}. Each `placement.conf` also works as a drop-in for a unit of your own."),
        code_block([
            format!("sudo cp -r {}/* /etc/systemd/system/", shell_word(&folder.join("systemd"))),
            "sudo systemctl daemon-reload".to_owned(),
            format!("sudo systemctl enable --now {}", units.join(" ")),
        ]),
    ]
}

fn pinning(export: &ExportedStack) -> Vec<String> {
    let those = |itself| {
        let pinned =
            named(export).filter(|(_, service)| !service.worker_cpus.is_empty() && service.pins_itself == itself);
        listed(pinned.map(|(name, _)| name))
    };
    let own = those(true).map(|names| format!("Workers are pinned by the server's own configuration in {names}."));
    let lost = those(false).map(|names| {
        format!(
            "**Workers are not pinned in {names}**, for lack of a directive. They float over its CPUs, whereas corewise \
             pinned them while it measured, so the figures may differ."
        )
    });
    let heading = own.iter().chain(&lost).next().map(|_| "## Pinning".to_owned());
    [heading, own, lost].into_iter().flatten().collect()
}

fn host(files: &Files) -> Vec<String> {
    let text = format!(
        "## Host settings\n\nAs root, `{APPLY_SCRIPT}` sets the sysctls, queues and interrupts until the next boot. `{UNDO_SCRIPT}` \
         goes back to the values that this host had at the export."
    );
    Vec::from_iter(files.contains_key(APPLY_SCRIPT).then_some(text))
}
